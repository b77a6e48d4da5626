//! `tfgraph diff`.

mod compare;
mod gap;
mod report;
mod trace;
mod values;

use std::fmt::{self, Display};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::Args;
use serde_json::{Value, json};

pub(crate) use self::compare::compare_graphs;
use self::compare::{Change, Detail, Kind, compare_signatures};
use self::values::ValueArgs;
use crate::args::TagArgs;
use crate::output::{self, one_line};
use crate::{inspect, progress};

const EXIT_DIFFERENT: u8 = 3;

/// Show how two graphs differ, or with --feed, where the values that they compute part.
///
/// Nodes, functions and signatures are matched by name. Their order does not count, nor whether an attribute's default
/// is spelled out, nor the form of the files. The exit status is 0 if nothing differs, and else 3.
///
/// To compare values, both models run as they are written, and each tensor that both compute under one name is compared.
/// With --strict-arithmetic or --precision, the second runs as `tfgraph run` would run it, and may be left out.
#[derive(Args)]
#[command(after_help = "Examples:
  tfgraph diff model.pb small.pb
  tfgraph diff old/ new/ --ignore-attr _output_shapes --json
  tfgraph diff saved_model/ quantized/ --feed image=cat.npy --tolerance 0.01
  tfgraph diff saved_model/ --feed image=cat.npy --strict-arithmetic")]
pub(crate) struct Diff {
    /// A GraphDef, a MetaGraphDef or a SavedModel.
    before: PathBuf,
    /// The model to compare it with.
    #[arg(required_unless_present_any = ["strict_arithmetic", "precision"])]
    after: Option<PathBuf>,
    #[command(flatten)]
    tags: TagArgs,
    /// Do not compare the attributes with these names.
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    ignore_attr: Vec<String>,
    /// Print JSON.
    #[arg(long)]
    json: bool,
    #[command(flatten, next_help_heading = "Comparing values")]
    values: ValueArgs,
}

impl Diff {
    pub(crate) fn execute(self) -> Result<ExitCode> {
        let before = self.tags.open(&self.before)?;
        let after = self.after.as_ref().map_or_else(|| Ok(before.clone()), |path| self.tags.open(path))?;
        if self.values.are_asked_for() {
            let report = self.values.compare(before, after)?;
            return exit_status(report.print(self.json), report.is_empty());
        }
        progress::step("comparing");
        let mut changes = compare_signatures(&before, &after);
        changes.extend(compare_graphs(&before.graph, &after.graph, &self.ignore_attr));
        if [&before, &after].iter().all(|model| model.graph.nodes().any(|(_, node)| inspect::is_variable(node))) {
            tracing::warn!(
                "the values of variables are not compared; for that, add --values, or freeze both models first"
            );
        }
        exit_status(self.print(&changes), changes.is_empty())
    }

    fn print(&self, changes: &[Change]) -> Result<()> {
        let [added, removed, changed] = [Kind::Added, Kind::Removed, Kind::Changed]
            .map(|kind| changes.iter().filter(|change| change.kind == kind).count());
        if self.json {
            let changes: Value = changes.iter().map(to_json).collect();
            return output::print_json(
                &json!({"added": added, "removed": removed, "changed": changed, "changes": changes}),
            );
        }
        changes.iter().try_for_each(output::print)?;
        match changes.len() {
            0 => output::report("the graphs are the same"),
            _ => output::report(format_args!("{added} added, {removed} removed, {changed} changed")),
        }
        Ok(())
    }
}

fn exit_status(printed: Result<()>, is_same: bool) -> Result<ExitCode> {
    match printed {
        Err(error) if !output::is_closed_pipe(&error) => Err(error),
        _ => Ok(if is_same { ExitCode::SUCCESS } else { EXIT_DIFFERENT.into() }),
    }
}

fn to_json(change: &Change) -> Value {
    let kind = match change.kind {
        Kind::Added => "added",
        Kind::Removed => "removed",
        Kind::Changed => "changed",
    };
    let detail = |Detail { part, before, after, note }: &Detail| json!({"part": part, "before": before, "after": after, "note": note});
    json!({
        "change": kind, "subject": change.subject, "name": change.name, "function": change.function, "op": change.op,
        "details": change.details.iter().map(detail).collect::<Value>(),
    })
}

impl Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mark = match self.kind {
            Kind::Added => '+',
            Kind::Removed => '-',
            Kind::Changed => '~',
        };
        write!(f, "{mark} {}", self.subject)?;
        self.name.iter().try_for_each(|name| write!(f, " {}", one_line(name)))?;
        self.op.iter().try_for_each(|op| write!(f, " ({})", one_line(op)))?;
        self.function.iter().try_for_each(|function| write!(f, " in {}", one_line(function)))?;
        for Detail { part, before, after, note } in &self.details {
            let [before, after] = [before, after].map(|side| side.as_deref().unwrap_or("(none)"));
            write!(f, "\n    {}", one_line(&format!("{part}: {before} -> {after}")))?;
            note.iter().try_for_each(|note| write!(f, "\n      {note}"))?;
        }
        Ok(())
    }
}
