//! `tfgraph run`.

mod calls;
mod numerics;
mod saving;

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::Args;
use serde_json::{Value, json};
use tfgraph_graph_ir::{Output, Tensor};
use tfgraph_session::{Depth, Error, Model, RunOptions, SavedModel};

use self::calls::Calls;
use self::saving::SavingArgs;
use crate::args::{ModelArgs, SessionArgs, start_with};
use crate::request::{Resolved, resolve_all, with_full_name};
use crate::{describe, ending, inspect, npy, output};

/// How many elements of each result are printed.
const ELEMENTS_SHOWN: usize = 32;

/// Optimize a model, run it, and print or save the results.
///
/// It can make several calls, each of which sees the variables as the one before left them, and then save those.
#[derive(Args)]
#[command(after_help = "Examples:
  tfgraph run model.pb --feed image=cat.npy --fetch scores
  tfgraph run saved_model/ --feed text='a dull film' -o scores.npz
  tfgraph run saved_model/ --feed image=cat.npy --check-numerics
  tfgraph run saved_model/ --signature train --batches data/*.npz --repeat 5 \\
      --then --feed x=test.npy --save-checkpoint tuned")]
pub(crate) struct Run {
    #[command(flatten)]
    model: ModelArgs,
    #[command(flatten)]
    calls: Calls,
    /// Save the last call's results, one array for each fetch in order, and print only their shapes.
    #[arg(short, long, value_name = "OUT.npz")]
    output: Option<PathBuf>,
    #[command(flatten)]
    saving: SavingArgs,
    /// Stop at the first node that makes a NaN or an infinity from finite inputs. It implies --no-optimize.
    #[arg(long)]
    check_numerics: bool,
    /// Print the results as JSON, with every value.
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    session: SessionArgs,
}

type Results = Vec<(String, Tensor)>;

impl Run {
    pub(crate) fn execute(mut self) -> Result<()> {
        if let Some(path) = &self.output {
            output::check_destination(path)?;
        }
        let mut model = self.model.open_with(self.session.mapping())?;
        let saver = self.saving.prepare(&model)?;
        self.calls.name_batch_feeds()?;
        let requests: Vec<_> = self.calls.0.iter().map(|call| &call.request).collect();
        let resolved = resolve_all(&requests, &mut model, Depth::Loops)?;
        for (call, resolved) in self.calls.0.iter().zip(&resolved) {
            call.check(&model, resolved)?;
        }
        inspect::warn_of_unknown_attrs(&model.graph);

        let mut options = self.session.options();
        options.files.writable.extend(saver.iter().map(|saver| saver.folder().into()));
        if self.check_numerics {
            options.optimizer = None;
        }
        options.shows_constants = self.check_numerics;
        let started = start_with(model, options)?;
        let (earlier, last) = self.make_calls(&started, &resolved, saver.is_some())?;
        if let Some(saver) = saver {
            saver.save(&started)?;
        }
        self.finish(earlier, &last)
    }

    /// Gives the last call's results, and with `--json` the earlier ones too. Without it, those are printed as they come.
    fn make_calls(
        &self,
        started: &SavedModel,
        resolved: &[Resolved],
        will_save: bool,
    ) -> Result<(Vec<Value>, Results)> {
        let total = self.calls.0.iter().fold(0, |total: usize, call| total.saturating_add(call.count()));
        let (mut earlier, mut made) = (Vec::new(), 0);
        for (call, resolved) in self.calls.0.iter().zip(resolved) {
            for index in 0..call.count() {
                made += 1;
                let results =
                    call.feeds(started.model(), resolved, index).and_then(|feeds| self.call(started, resolved, &feeds));
                if made == total {
                    let results = if total == 1 { results } else { results.context("the last call") };
                    return Ok((earlier, results?));
                }
                let results = results.with_context(|| format!("call {made} of {total}"))?;
                if self.json {
                    earlier.push(json!({"results": to_json(&results, true)}));
                    continue;
                }
                match print_values(&results) {
                    // That nobody reads the losses any more is no reason to lose the training.
                    Err(error) if will_save && output::is_closed_pipe(&error) => {}
                    printed => printed?,
                }
            }
        }
        Ok((earlier, Vec::new()))
    }

    fn call(&self, started: &SavedModel, resolved: &Resolved, feeds: &[(Output, Tensor)]) -> Result<Results> {
        let (request, values) = resolved.request_with(feeds);
        let results = if self.check_numerics {
            numerics::run_checked(started.session(), &request, values)?
        } else {
            started.session().run_request(&request, values, &RunOptions::default())
        };
        let results = results.map_err(|error| explained(error, started.model(), resolved, feeds))?;
        Ok(resolved.fetches.iter().map(|(name, _)| name.clone()).zip(results).collect())
    }

    fn finish(&self, mut calls: Vec<Value>, results: &Results) -> Result<()> {
        if let Some(path) = &self.output {
            ending::warn_unless(path, &["npz", "zip"], "NumPy's .npz archive");
            output::write_file(path, |file| npy::write_npz(file, results))?;
        }
        if self.json {
            let mut report = json!({"results": to_json(results, self.output.is_none())});
            if !calls.is_empty() {
                calls.push(report.clone());
                report["calls"] = calls.into();
            }
            return output::print_json(&report);
        }
        if self.output.is_none() {
            return print_values(results);
        }
        for (name, tensor) in results {
            output::print(output::one_line(&format!("{name}: {}", tensor.describe())))?;
        }
        Ok(())
    }
}

fn print_values(results: &Results) -> Result<()> {
    for (name, tensor) in results {
        output::print(output::one_line(&format!("{name} = {tensor:.ELEMENTS_SHOWN$}")))?;
    }
    Ok(())
}

fn to_json(results: &Results, with_values: bool) -> Value {
    let entry = |(name, tensor): &(String, Tensor)| {
        let values = with_values.then(|| describe::json_values(tensor));
        json!({"name": name, "dtype": tensor.dtype().name(), "shape": tensor.shape(), "values": values})
    };
    results.iter().map(entry).collect()
}

/// A run stops at the first placeholder that it misses, and does not know its key.
fn explained(error: Error, model: &Model, resolved: &Resolved, feeds: &[(Output, Tensor)]) -> Error {
    let graph = &model.graph;
    let mut error = with_full_name(error, graph);
    let unfed = resolved.unfed(graph).into_iter().map(Output::from);
    for tensor in unfed.filter(|tensor| feeds.iter().all(|(fed, _)| fed != tensor)) {
        let name = resolved.input_name(graph, tensor);
        let wanted = describe::tensor_type(graph.dtype(tensor), &resolved.input_shape(model, tensor));
        error = error.at(format_args!("missing: --feed {name}=VALUE, of type {wanted}"));
    }
    error
}
