//! Kernels in a process whose address space is capped. They end with a result or an error, never a signal.

use std::process::Command;

use crate::Scratch;

/// Whether the run succeeds within this many MiB. If not, it must be for want of memory.
fn fits(mebibytes: usize, arguments: &[&str]) -> bool {
    let script = format!(r#"ulimit -v {} && exec "$@""#, mebibytes << 10);
    let mut shell = Command::new("sh");
    shell.args(["-c", &script, "sh", env!("CARGO_BIN_EXE_tfgraph"), "run", "--threads", "1"]).args(arguments);
    let output = shell.output().unwrap();
    let reported = String::from_utf8_lossy(&output.stderr);
    let is_refused = output.status.code() == Some(1) && reported.contains("RESOURCE_EXHAUSTED");
    assert!(output.status.success() || is_refused, "at {mebibytes} MiB: {}: {reported}", output.status);
    output.status.success()
}

/// Runs `y` under five caps, of which at least the lowest is too low.
fn assert_survives(scratch: &Scratch, text: &str) {
    let size = std::fs::metadata(env!("CARGO_BIN_EXE_tfgraph")).unwrap().len() as usize >> 20;
    let (model, folder) = (scratch.file("model.tfgraph", text), scratch.path(""));
    let arguments = [&model, "--fetch", "y", "--no-optimize", "--allow-read", &folder];
    let outcomes = [16, 29, 47, 71, 100].map(|spare| fits(size + spare, &arguments));
    assert!(!outcomes[0], "{outcomes:?}");
}

#[test]
fn a_vocabulary_of_a_million_lines() {
    let scratch = Scratch::new();
    let lines: Vec<String> = (0..1_000_000).map(|number| format!("word{number}")).collect();
    let file = scratch.file("vocabulary.txt", lines.join("\n"));
    let text = format!(
        "table = HashTableV2() key_dtype=str value_dtype=i64
        fill = InitializeTableFromTextFileV2(table, {file:?}) key_index=-2 value_index=-1
        y = LookupTableSizeV2(table) ^fill"
    );
    assert_survives(&scratch, &text);
}

#[test]
fn a_list_that_grows_without_end() {
    for width in [100, 5_000] {
        let text = format!(
            "function Always(list: variant) -> (go: bool) {{ yes = true; return go = yes }}
            function Push(list: variant) -> (longer: variant) {{
                len = TensorListLength(list); item = Fill([{width}], len) T=i32
                pushed = TensorListPushBack(list, item) element_dtype=i32; return longer = pushed }}
            empty = EmptyTensorList(-1, -1) element_dtype=i32
            all = While(empty) cond=@Always body=@Push; y = TensorListLength(all)"
        );
        assert_survives(&Scratch::new(), &text);
    }
}

#[test]
fn millions_of_tokens() {
    let text = r#"texts = Fill([300000], "a b c d e f g h i j"); parts = StringSplit(texts, " "); y = Size(parts:1)"#;
    assert_survives(&Scratch::new(), text);
}
