//! Completes the kernels' cases with what an installed TensorFlow gives.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use tfgraph_graph_ir::{Graph, Tensor};

use crate::{header, root, run};

const CASES: &str = "crates/kernels/tests/families/cases";
const ARROW: &str = " => ";

/// A case's graph, whose nodes run in the order in which they are written, as they do in the test.
fn encoded_graph(source: &str) -> Result<Vec<u8>> {
    let (before, last) = source.rsplit_once("; ").unwrap_or(("", source));
    let mut graph: Graph = format!("{}\nlast = {last}", before.replace("; ", "\n")).parse()?;
    for pair in graph.ids().windows(2) {
        graph.add_control(pair[0], pair[1]);
    }
    Ok(graph.encode()?)
}

/// The outputs or status code that the script left for a graph. A failure's message is shown, in case it is a slip.
fn outcome(graph_file: &Path, source: &str) -> Result<String> {
    if let Ok(failure) = std::fs::read_to_string(graph_file.with_extension("code")) {
        let (code, message) = failure.split_once('\n').unwrap_or_default();
        let name = header::CODES.split_whitespace().nth(code.parse()?).context("an unknown status code")?;
        eprintln!("{source}\n  {name}: {}", message.lines().next().unwrap_or_default());
        return Ok(name.into());
    }
    let results = Graph::decode(&std::fs::read(graph_file.with_extension("out"))?)?;
    let values = results.nodes().map(|(_, node)| Ok(node.attr::<Tensor>("value")?.to_string()));
    Ok(values.collect::<Result<Vec<_>>>()?.join(", "))
}

/// Records the lines that have no result yet, or all.
pub(crate) fn write(python: &Path, all: bool) -> Result<()> {
    let scratch = tempfile::tempdir()?;
    let mut files = Vec::new();
    for (number, entry) in std::fs::read_dir(root().join(CASES))?.enumerate() {
        let path = entry?.path();
        let mut lines = Vec::new();
        for (index, line) in std::fs::read_to_string(&path)?.lines().enumerate() {
            if line.starts_with('#') || !all && line.contains(ARROW) {
                lines.push((line.to_owned(), None));
                continue;
            }
            let source = line.rsplit_once(ARROW).map_or(line, |(source, _)| source);
            let graph_file = scratch.path().join(format!("{number}_{index}.pb"));
            let graph = encoded_graph(source).with_context(|| format!("{}:{}", path.display(), index + 1))?;
            std::fs::write(&graph_file, graph)?;
            lines.push((source.to_owned(), Some(graph_file)));
        }
        files.push((path, lines));
    }

    let mut script = Command::new(python);
    // The oracle is TensorFlow's plain kernels, whatever the processor.
    script.env("TF_ENABLE_ONEDNN_OPTS", "0").env("TF_CPP_MIN_LOG_LEVEL", "3");
    // Only that device has kernels for XLA's ops.
    script.env("TF_XLA_FLAGS", "--tf_xla_enable_xla_devices");
    run(script.arg(root().join("xtask/derive/src/record.py")).arg(scratch.path()))?;

    for (path, lines) in files {
        let mut text = String::new();
        for (line, graph_file) in lines {
            let result = graph_file.map(|file| outcome(&file, &line)).transpose()?;
            text += &format!("{line}{}\n", result.map(|result| format!("{ARROW}{result}")).unwrap_or_default());
        }
        tfgraph_checkpoint::write_whole(&path, text.as_bytes())?;
    }
    Ok(())
}
