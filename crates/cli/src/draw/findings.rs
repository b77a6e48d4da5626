//! What `bench` and `diff` found, for the page to show on its nodes.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::Args;
use serde_json::{Value, json};
use tfgraph_graph_ir::Graph;
use tfgraph_session::NodeNames;

use crate::output::one_line;
use crate::statistics::short;

#[derive(Args)]
pub(super) struct FindingArgs {
    /// Colour the page's nodes by the times that `tfgraph bench --json` wrote to this file.
    #[arg(long, value_name = "FILE.json")]
    bench: Option<PathBuf>,
    /// Mark the page's nodes that `tfgraph diff --json` wrote of to this file.
    #[arg(long, value_name = "FILE.json")]
    diff: Option<PathBuf>,
}

impl FindingArgs {
    pub(super) fn are_none(&self) -> bool {
        self.bench.is_none() && self.diff.is_none()
    }

    /// findings.js reads this.
    pub(super) fn read(&self, graph: &Graph) -> Result<Value> {
        let times = self.bench.as_deref().map(|path| read_report(path, "bench", |report| times(report, graph)));
        let marks = self.diff.as_deref().map(|path| read_report(path, "diff", marks));
        Ok(json!({"times": times.transpose()?, "marks": marks.transpose()?}))
    }
}

fn read_report(path: &Path, command: &str, convert: impl FnOnce(&Value) -> Result<Value>) -> Result<Value> {
    let attempt = || {
        let text = std::fs::read_to_string(path)?;
        convert(&serde_json::from_str(text.trim_start_matches('\u{feff}'))?)
    };
    attempt().with_context(|| format!("cannot read {} as the output of `tfgraph {command} --json`", path.display()))
}

fn text(value: &Value) -> Option<String> {
    value.as_str().map(one_line)
}

/// Each node's full name, its milliseconds, and whether its kernel computes a product or a convolution.
fn times(report: &Value, graph: &Graph) -> Result<Value> {
    let rows = report["nodes"].as_array().context("it has no list of \"nodes\"")?;
    let time =
        |row: &Value| Some(json!([text(&row["name"])?, row["ms"].as_f64()?.max(0.0), row["gflops"].is_number()]));
    let times = rows.iter().map(time).collect::<Option<_>>().context("a node lacks its \"name\" or its \"ms\"")?;
    let names = NodeNames::new(graph);
    let is_of_model = rows.is_empty() || rows.iter().filter_map(|row| row["name"].as_str()).any(|name| names.has(name));
    ensure!(is_of_model, "it is of another model, since none of its nodes is in this one");
    Ok(times)
}

/// For each difference, what it is of, and lines that describe it.
fn marks(report: &Value) -> Result<Value> {
    let marks: Option<Value> = match (report["tensors"].as_array(), report["changes"].as_array()) {
        (Some(tensors), _) => tensors.iter().map(parted_tensor).collect(),
        (_, changes) => changes.context("it has no list of \"tensors\" or \"changes\"")?.iter().map(change).collect(),
    };
    marks.context("an entry lacks its name or what differs")
}

fn parted_tensor(tensor: &Value) -> Option<Value> {
    let number = |key: &str| tensor[key].as_f64().map(short).or_else(|| text(&tensor[key]));
    let mut lines = vec![
        format!("differs by up to {}, or {} of its largest magnitude", number("difference")?, number("relative")?),
        format!("{} of {} elements differ", number("differing")?, number("elements")?),
    ];
    lines.extend(text(&tensor["note"]));
    let subject = if tensor["is_result"] == true { "result" } else { "tensor" };
    Some(json!({"subject": subject, "name": text(&tensor["name"])?, "lines": lines}))
}

fn change(change: &Value) -> Option<Value> {
    let mut lines = vec![text(&change["change"])?];
    for detail in change["details"].as_array()? {
        let [before, after] = ["before", "after"].map(|side| text(&detail[side]).unwrap_or_else(|| "(none)".into()));
        lines.push(format!("{}: {before} → {after}", text(&detail["part"])?));
        lines.extend(text(&detail["note"]));
    }
    let name = text(&change["name"]).unwrap_or_default();
    let function = text(&change["function"]);
    Some(json!({"subject": text(&change["subject"])?, "name": name, "function": function, "lines": lines}))
}
