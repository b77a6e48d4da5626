//! `tfgraph optimize`.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};
use clap::Args;
use serde_json::json;
use tfgraph_graph_ir::Graph;
use tfgraph_session::optimizer::{Options, Report, all_passes, optimize};
use tfgraph_session::{Depth, Format, KernelEvaluator, Model, TABLE_INITIALIZER};

use crate::args::{FileArgs, ModelArgs};
use crate::inspect::op_counts;
use crate::request::{RequestArgs, Resolved};
use crate::shrink::shrink;
use crate::{output, progress, save, verify};

/// Write a smaller, faster model that stock TensorFlow runs too.
///
/// Feeds and fetches keep their names. Name with --feed every tensor that will be fed, placeholders aside: any other
/// may be folded away. A SavedModel needs no --fetch, since its signatures say what to keep.
#[derive(Args)]
#[command(after_help = "Examples:
  tfgraph optimize model.pb -o small.pb --fetch scores --verify
  tfgraph optimize saved_model/ -o optimized/ --passes function,constant-folding --explain")]
pub(crate) struct Optimize {
    #[command(flatten)]
    model: ModelArgs,
    /// Where to write: a folder for a SavedModel, else a file; .pbtxt gives text, and .tfgraph compact text.
    #[arg(short, long, value_name = "OUT")]
    output: PathBuf,
    #[command(flatten)]
    request: RequestArgs,
    #[command(flatten)]
    files: FileArgs,
    /// Run only these passes or stages. Write +NAME to add one to the default, or -NAME to leave one out.
    #[arg(long, value_name = "NAMES", value_delimiter = ',', allow_hyphen_values = true, long_help = passes_help())]
    passes: Vec<String>,
    /// Make no change that alters how floats are rounded.
    #[arg(long)]
    strict_arithmetic: bool,
    /// Run both graphs, on the given feeds or made-up ones, and write nothing if their results differ.
    #[arg(long)]
    verify: bool,
    /// List each rule that fired and where, and why a near match did not.
    #[arg(long)]
    explain: bool,
    /// Stop after this many changes, to find one that goes wrong.
    #[arg(long, value_name = "N")]
    max_changes: Option<usize>,
    /// In a SavedModel, keep the names of the nodes within functions, which are otherwise replaced by short ones.
    #[arg(long)]
    keep_names: bool,
    /// Print the summary as JSON, on standard output.
    #[arg(long)]
    json: bool,
}

fn passes_help() -> String {
    let names: Vec<_> = all_passes().iter().map(|pass| pass.name()).collect();
    format!(
        "Run only these passes or stages. Write +NAME to add one to the default, or -NAME to leave one out.\n\nThe passes: {}.",
        names.join(", ")
    )
}

impl Optimize {
    pub(crate) fn execute(self) -> Result<()> {
        output::check_destination(&self.output)?;
        let options = self.options()?;
        let mut model = self.model.open()?;
        let before = Summary::of(&model.graph);
        let is_saved_model = model.format() == Format::SavedModel;
        let by_signature = is_saved_model && self.request.fetches.is_empty() && self.request.feeds.is_empty();
        let resolved = if by_signature && self.request.targets.is_empty() {
            Resolved::default()
        } else {
            self.request.resolve(&mut model, Depth::Calls)?
        };
        let original = self.verify.then(|| model.clone());

        progress::step("optimizing");
        let (model, report) = if is_saved_model {
            self.optimize_saved_model(&model, &resolved, options)?
        } else {
            self.optimize_graph(model, &resolved, &options)?
        };

        let verified =
            original.map(|original| verify::compare(&original, &model, &resolved, &self.files)).transpose()?;
        save::model(&model, &self.output, None)?;
        self.summarize(&before, &Summary::of(&model.graph), &report, verified)
    }

    fn optimize_graph(&self, mut model: Model, resolved: &Resolved, options: &Options) -> Result<(Model, Report)> {
        let keys = resolved.kept_keys(&model.graph).filter(|_| model.format() == Format::GraphDef);
        let mut item = model.take_item()?;
        resolved.feeds.iter().for_each(|(tensor, _)| item.feed(*tensor));
        resolved.fetches.iter().for_each(|(_, tensor)| item.fetch(*tensor));
        resolved.targets.iter().for_each(|&id| item.keep(id));
        if let Some(initializer) = item.graph.find(TABLE_INITIALIZER).filter(|_| keys.is_some()) {
            // A frozen signature needs its tables filled.
            item.keep(initializer);
        }
        item.graph.verify().with_context(|| self.model.source.path.display().to_string())?;
        let report = optimize(&mut item, options, &KernelEvaluator)?;
        model.graph = Arc::new(item.graph.sorted());
        if let Some((name, signature)) = keys {
            model.set_keys(&name, &signature);
        }
        Ok((model, report))
    }

    fn optimize_saved_model(
        &self,
        model: &Model,
        resolved: &Resolved,
        mut options: Options,
    ) -> Result<(Model, Report)> {
        let attempt = |options: &Options| -> Result<_> {
            let (mut optimized, report) = self.optimize_graph(model.clone(), resolved, options)?;
            shrink(Arc::make_mut(&mut optimized.graph), model, self.keep_names)?;
            Ok((optimized.encoded()?.len(), (optimized, report)))
        };
        let (size, inlined) = attempt(&options)?;
        let is_tuned = !self.passes.is_empty() || self.max_changes.is_some() || self.keep_names;
        if is_tuned || size < model.encoded()?.len() {
            return Ok(inlined);
        }

        // Each signature that calls a function got a copy of it.
        options.switch("inline-calls", false)?;
        options.switch("optimize-bodies", false)?;
        let (size_with_calls, with_calls) = attempt(&options)?;
        if size_with_calls >= size {
            return Ok(inlined);
        }
        output::report("calls stay, since inlining would make the file larger; --passes +inline-calls inlines them");
        Ok(with_calls)
    }

    fn options(&self) -> Result<Options> {
        let is_adjustment = |name: &String| name.starts_with(['+', '-']);
        let mut options = if self.passes.iter().all(is_adjustment) { Options::default() } else { Options::none() };
        for name in &self.passes {
            options.switch(name.trim_start_matches(['+', '-']), !name.starts_with('-'))?;
        }
        (options.explain, options.max_changes) = (self.explain, self.max_changes);
        options.strict_arithmetic = self.strict_arithmetic;
        Ok(options)
    }

    fn summarize(&self, before: &Summary, after: &Summary, report: &Report, verified: Option<usize>) -> Result<()> {
        if self.json {
            let events = report
                .events
                .iter()
                .map(|event| json!({"stage": event.stage, "node": *event.node, "refusal": event.refusal}));
            let side =
                |summary: &Summary| json!({"nodes": summary.nodes, "functions": summary.functions, "ops": summary.ops});
            return output::print_json(&json!({
                "before": side(before), "after": side(after), "changes": report.changes, "settled": report.settled,
                "verified_tensors": verified, "events": events.collect::<Vec<_>>(),
            }));
        }
        for event in &report.events {
            match event.refusal {
                None => output::report(format_args!("{} fired at {}", event.stage, event.node)),
                Some(reason) => output::report(format_args!("{} left {}: {reason}", event.stage, event.node)),
            }
        }
        let row =
            |label: &str, before: usize, after: usize| output::report(format_args!("{label:<32}{before:>9}{after:>9}"));
        output::report(format_args!("{:<32}{:>9}{:>9}", "", "before", "after"));
        row("nodes", before.nodes, after.nodes);
        if before.functions + after.functions > 0 {
            row("functions", before.functions, after.functions);
        }
        for op in before.ops.keys().chain(after.ops.keys().filter(|op| !before.ops.contains_key(*op))) {
            let [before, after] = [before, after].map(|summary| summary.ops.get(op).copied().unwrap_or(0));
            if before != after {
                row(&format!("  {op}"), before, after);
            }
        }
        if !report.settled {
            output::report("stopped at the limit of rounds; optimizing the result again may find more");
        }
        verified.into_iter().for_each(|count| output::report(format_args!("verified: {count} tensors agree")));
        Ok(())
    }
}

struct Summary {
    nodes: usize,
    functions: usize,
    ops: BTreeMap<String, usize>,
}

impl Summary {
    fn of(graph: &Graph) -> Self {
        let ops = op_counts(graph);
        Self { nodes: ops.values().sum(), functions: graph.library.functions().len(), ops }
    }
}
