//! Reading and writing files in a process whose address space is capped.

use std::fs;
use std::process::Command;

use tfgraph_checkpoint::Writer;
use tfgraph_graph_ir::{DType, Graph, Node, Tensor};

use crate::Scratch;

const WEIGHT_BYTES: usize = 24 << 20;

/// The exit status, unless a signal ended it, and standard error.
fn capped(mebibytes: usize, arguments: &[&str]) -> (Option<i32>, String) {
    let script = format!("ulimit -v {}; exec \"$@\"", mebibytes << 10);
    let mut command = Command::new("sh");
    command.args(["-c", &script, "sh", env!("CARGO_BIN_EXE_tfgraph")]).args(arguments);
    let output = command.env("TF_NUM_INTRAOP_THREADS", "1").env_remove("RUST_BACKTRACE").output().unwrap();
    (output.status.code(), String::from_utf8_lossy(&output.stderr).into_owned())
}

/// A cap in MiB that leaves little room once the program is loaded.
fn least_cap() -> usize {
    (16..1024).step_by(4).find(|&cap| capped(cap, &["--version"]).0 == Some(0)).unwrap() + 8
}

/// Runs the command under five caps, of which the lowest must be too low and the highest enough.
fn ends_cleanly(scratch: &Scratch, arguments: &[&str]) {
    let least = least_cap();
    let statuses = [0, 24, 48, 72, 1024].map(|more| {
        let (status, reported) = capped(least + more, arguments);
        let is_refusal = reported.contains("RESOURCE_EXHAUSTED") || reported.contains("out of memory");
        assert!(status == Some(0) || status == Some(1) && is_refusal, "{status:?} at {more} MiB more: {reported}");
        status
    });
    assert_eq!((statuses[0], statuses[4]), (Some(1), Some(0)));
    assert_no_drafts(scratch);
}

fn assert_no_drafts(scratch: &Scratch) {
    for entry in fs::read_dir(scratch.path("")).unwrap() {
        assert!(!entry.unwrap().file_name().to_string_lossy().starts_with('.'));
    }
}

fn weight() -> Tensor {
    let mut weight = Tensor::zeros(DType::I64, &[WEIGHT_BYTES / 8]).unwrap();
    weight.as_mut_slice::<i64>().unwrap()[1] = 1;
    weight
}

#[test]
fn loading_and_optimizing() {
    let scratch = Scratch::new();
    let mut graph = Graph::new();
    graph.add_unique(Node::constant("weight", weight()), &[]);
    let model = scratch.file("model.pb", graph.encode().unwrap());
    ends_cleanly(&scratch, &["optimize", &model, "--fetch", "weight", "-o", &scratch.path("small.pb")]);
}

#[test]
fn freezing() {
    let scratch = Scratch::new();
    let prefix = scratch.path("saved");
    let mut writer = Writer::create(&prefix).unwrap();
    writer.add("table", &weight()).unwrap();
    writer.finish().unwrap();
    let source = format!(
        r#"input ids: i32[?]; table = VarHandleOp() dtype=i64 shape=shape[{}] shared_name="table"
        found = ResourceGather(table, ids) dtype=i64"#,
        WEIGHT_BYTES / 8
    );
    let (model, frozen) = (scratch.file("model.tfgraph", source), scratch.path("frozen.pb"));
    ends_cleanly(&scratch, &["freeze", &model, "--checkpoint", &prefix, "--fetch", "found", "-o", &frozen]);
}

#[test]
fn feeding_an_array() {
    let scratch = Scratch::new();
    let header = format!("{{'descr': '<i8', 'fortran_order': False, 'shape': ({},), }}\n", WEIGHT_BYTES / 8);
    let array = [b"\x93NUMPY\x01\x00", &[header.len() as u8, 0][..], header.as_bytes(), weight().bytes()].concat();
    let feed = format!("x={}", scratch.file("x.npy", array));
    let model = scratch.file("model.tfgraph", "input x: i64[?]; size = Size(x)");
    ends_cleanly(&scratch, &["run", &model, "--feed", &feed, "-o", &scratch.path("size.npz")]);
}

#[test]
fn an_allocation_that_cannot_fail_ends_the_command_with_an_error() {
    let scratch = Scratch::new();
    let source: String = (0..200_000).map(|index| format!("n{index} = NoOp()\n")).collect();
    let (model, binary) = (scratch.file("model.tfgraph", source), scratch.path("model.pb"));
    let (status, reported) = capped(least_cap(), &["convert", &model, "-o", &binary]);
    assert!(status == Some(1) && reported.contains("RESOURCE_EXHAUSTED"), "{status:?}: {reported}");
    assert_no_drafts(&scratch);
}
