//! Models whose files are mapped into memory.

use std::fs;
use std::path::Path;

use tfgraph_checkpoint::{Checkpoint, Writer};
use tfgraph_graph_ir::{Graph, Node};
use tfgraph_session::{
    Code, FileAccess, Mapping, Model, Request, Result, RunOptions, SavedModel, SessionOptions, Tensor,
};

use crate::{Scratch, tfgraph};

const ROWS: i32 = 600_000;
const TABLE: &str = r#"table = VarHandleOp() dtype=i32 shape=shape[600000] shared_name="table"
    found = ResourceGather(table, i32[2]{1, 599999}) dtype=i32
    bump = ResourceScatterAdd(table, i32[1]{1}, i32[1]{10})"#;

/// Saves the table's values after `padding` bytes of another tensor, and gives the prefix.
fn checkpoint(scratch: &Scratch, padding: usize) -> String {
    let mut writer = Writer::create(scratch.path("saved")).unwrap();
    writer.add("padding", &Tensor::vector(vec![0u8; padding])).unwrap();
    writer.add("table", &Tensor::vector((0..ROWS).collect())).unwrap();
    writer.finish().unwrap();
    scratch.path("saved")
}

fn leave() -> Option<Mapping> {
    // SAFETY: the tests that call this change their files only by saving.
    Some(unsafe { Mapping::allow() })
}

fn start(prefix: &str, mapping: Option<Mapping>, memory_limit: Option<usize>) -> Result<SavedModel> {
    let mut model = Model::from(TABLE.parse::<Graph>()?);
    model.checkpoint = Some(prefix.into());
    let mut options = SessionOptions::default();
    options.files = FileAccess::anywhere();
    options.files.mapping = mapping;
    options.memory_limit = memory_limit;
    SavedModel::start(model, options)
}

fn found(model: &SavedModel) -> Tensor {
    model.session().run(&[], &["found"]).unwrap().remove(0)
}

#[test]
fn a_mapped_variable_is_written_and_saved_over_its_own_file() {
    let scratch = Scratch::new();
    let prefix = checkpoint(&scratch, 4);
    let [writer, reader] = [(); 2].map(|()| start(&prefix, leave(), None).unwrap());
    reader.save_checkpoint(&prefix).unwrap();

    let bump = Request::named(&writer.model().graph, &[], &[], &["bump"]).unwrap();
    assert_eq!(found(&writer), Tensor::from([1, ROWS - 1]));
    writer.session().run_request(&bump, Vec::new(), &RunOptions::default()).unwrap();
    assert_eq!(found(&writer), Tensor::from([11, ROWS - 1]));
    writer.save_checkpoint(&prefix).unwrap();

    assert_eq!(found(&reader), Tensor::from([1, ROWS - 1]));
    assert_eq!(found(&start(&prefix, None, None).unwrap()), Tensor::from([11, ROWS - 1]));
}

#[test]
fn restored_variables_count_against_the_limit_unless_mapped() {
    let scratch = Scratch::new();
    let refusal = |prefix: &str, mapping| start(prefix, mapping, Some(1 << 20)).err().map(|error| error.code());
    let aligned = checkpoint(&scratch, 4);
    assert_eq!(refusal(&aligned, leave()), None);
    assert_eq!(refusal(&aligned, None), Some(Code::ResourceExhausted));
    assert!(start(&aligned, None, None).unwrap().session().peak_memory() >= 4 * ROWS as usize);

    let misaligned = checkpoint(&scratch, 3);
    assert_eq!(refusal(&misaligned, leave()), Some(Code::ResourceExhausted));
    assert_eq!(found(&start(&misaligned, leave(), None).unwrap()), Tensor::from([1, ROWS - 1]));
    assert!(!Checkpoint::open(&misaligned).unwrap().with_mapping(leave()).read("table").unwrap().is_mapped());
}

#[test]
fn the_flag_skips_checksums_but_refuses_a_truncated_shard() {
    let scratch = Scratch::new();
    let (graph, prefix) = (scratch.file("table.tfgraph", TABLE), checkpoint(&scratch, 4));
    let run =
        |flags: &[&str]| tfgraph(&[&["run", &graph, "--checkpoint", &prefix, "--fetch", "found"], flags].concat());
    let expected = run(&[]).unwrap();

    let shard = Path::new(&prefix).with_extension("data-00000-of-00001");
    let mut bytes = fs::read(&shard).unwrap();
    bytes[5000] ^= 1;
    fs::write(&shard, &bytes).unwrap();
    assert!(run(&[]).unwrap_err().contains("checksum"));
    assert_eq!(run(&["--map"]).unwrap(), expected);

    fs::write(&shard, &bytes[..bytes.len() / 2]).unwrap();
    assert!(run(&["--map"]).unwrap_err().contains("truncated"));
}

#[test]
fn a_mapped_graph_is_the_same_wherever_its_constants_lie() {
    let scratch = Scratch::new();
    let mut graph = Graph::new();
    for name in ["a", "ab", "abc", "abcd"] {
        graph.add_unique(Node::constant(name, Tensor::vector((0..5000).collect::<Vec<i32>>())), &[]);
    }
    let bytes = graph.encode().unwrap();
    let mapped = Model::open_with(scratch.file("graph.pb", &bytes), None, leave()).unwrap();
    assert!(mapped.encode().unwrap() == bytes);
}
