//! Running two models on the same inputs, to show where their values part.

use anyhow::{Context, Result, ensure};
use clap::Args;
use tfgraph_graph_ir::{Output, Tensor, split_tensor_name};
use tfgraph_session::{Computed, Depth, Model, Precision, RunOptions, SessionOptions};

use super::report::Report;
use super::trace::{Matcher, Recording};
use crate::args::{FileArgs, PrecisionArg, SessionArgs, start_with};
use crate::made_up::{self, Inputs, Sizes};
use crate::request::{Feed, RequestArgs, Resolved, with_full_name};
use crate::{feed, progress};

/// Above the rounding of `f32` that reordering a sum brings.
const USUAL_TOLERANCE: f64 = 1e-4;

#[derive(Args)]
pub(super) struct ValueArgs {
    /// Compare values, on made-up inputs as far as none are fed. Each of the flags below implies it.
    #[arg(long)]
    values: bool,
    #[command(flatten)]
    request: RequestArgs,
    /// List a tensor if its largest difference, over its largest magnitude, is more than this [default: 0.0001, or 0
    /// with --strict-arithmetic].
    #[arg(long, value_name = "SHARE", value_parser = parse_tolerance)]
    tolerance: Option<f64>,
    /// Run only the first model as it is written, and the second optimized: this shows what speed costs in rounding.
    #[arg(long)]
    strict_arithmetic: bool,
    /// Run the second model optimized, with weights of this type.
    #[arg(long, value_enum)]
    precision: Option<PrecisionArg>,
    #[command(flatten)]
    files: FileArgs,
}

fn parse_tolerance(text: &str) -> Result<f64> {
    let tolerance: f64 = text.parse()?;
    ensure!(tolerance >= 0.0, "it must be zero or more");
    Ok(tolerance)
}

impl ValueArgs {
    pub(super) fn are_asked_for(&self) -> bool {
        self.values || !self.request.is_empty() || self.tolerance.is_some() || self.optimizes_second()
    }

    fn optimizes_second(&self) -> bool {
        self.strict_arithmetic || self.precision.is_some()
    }

    pub(super) fn compare(&self, mut first: Model, mut second: Model) -> Result<Report> {
        let mut as_written = SessionArgs::with_files(&self.files).options();
        let mut second_options = as_written.clone();
        as_written.optimizer = None;
        if !self.optimizes_second() {
            second_options.optimizer = None;
        }
        second_options.precision = self.precision.map_or(Precision::Full, Into::into);

        let mut resolved = self.request.resolve(&mut first, Depth::Loops).context("the first model")?;
        let inputs = complete_feeds(&first, &resolved, &as_written)?;
        inputs.report();
        let counterpart = self.counterpart(&first, &mut resolved, &inputs.feeds, &mut second);
        let (second_resolved, second_feeds) = counterpart.context("the second model")?;

        let mut recording = Recording::default();
        let second_results = watch(second, second_options, &second_resolved, &second_feeds, |node| recording.add(node));
        let second_results = second_results.context("the second model")?;
        if recording.is_cut_short() {
            tracing::warn!("only the results and the first 4 GiB of tensors are compared; feed less to see the rest");
        }
        let tolerance = self.tolerance.unwrap_or(if self.strict_arithmetic { 0.0 } else { USUAL_TOLERANCE });
        let mut matcher = Matcher::new(recording, tolerance, self.optimizes_second());
        let results = watch(first, as_written, &resolved, &inputs.feeds, |node| matcher.add(node));
        let results = results.context("the first model")?;

        if matcher.matches.is_empty() && matcher.computed > results.len() {
            tracing::warn!(
                "no inner tensor has one name in both; for a SavedModel, `optimize --keep-names` keeps them"
            );
        }
        for ((name, _), (before, after)) in resolved.fetches.iter().zip(results.iter().zip(&second_results)) {
            matcher.add_result(name, before, after);
        }
        Ok(Report { matches: matcher.matches, tolerance, made_up: inputs.to_json() })
    }

    /// The same request of the second model, and its feeds. A key that it lacks stands for the first model's tensor.
    /// An input or a default output that it lacks altogether is left out.
    fn counterpart(
        &self,
        first: &Model,
        resolved: &mut Resolved,
        feeds: &[(Output, Tensor)],
        second: &mut Model,
    ) -> Result<(Resolved, Vec<(Output, Tensor)>)> {
        let (key, signature) = resolved.signature.clone().unwrap_or_default();
        let signatures = second.signatures();
        let only = signatures.first_key_value().filter(|_| signatures.len() == 1);
        let chosen = signatures.get_key_value(&key).or(only);
        let own_key = chosen.map(|(key, _)| key.clone());
        let own = chosen.map(|(_, own)| own.clone()).unwrap_or_default();
        let is_node = |name: &str| second.graph.find(split_tensor_name(name).0).is_some();

        let mut request =
            RequestArgs { signature: own_key, targets: self.request.targets.clone(), ..Default::default() };
        let mut values = Vec::new();
        for (tensor, value) in feeds {
            let name = resolved.input_name(&first.graph, *tensor);
            let is_key = own.inputs.contains_key(&name);
            let name = signature.inputs.get(&name).filter(|_| !is_key).map_or(&name, |input| &input.name);
            if is_key || is_node(name) || !first.graph[tensor.node].role().is_input() || self.is_fed(name) {
                request.feeds.push(Feed::of(name));
                values.push(value.clone());
            }
        }
        let translated = |name: &String| match signature.outputs.get(name) {
            Some(output) if !own.outputs.contains_key(name) => output.name.clone(),
            _ => name.clone(),
        };
        if self.request.fetches.is_empty() && self.request.targets.is_empty() {
            resolved.fetches.retain(|(name, _)| own.outputs.contains_key(name) || is_node(&translated(name)));
            ensure!(!resolved.fetches.is_empty(), "it has none of the first model's outputs; name one with --fetch");
            request.fetches = resolved.fetches.iter().map(|(name, _)| translated(name)).collect();
        } else {
            request.fetches = self.request.fetches.iter().map(translated).collect();
        }

        let counterpart = request.resolve(second, Depth::Loops)?;
        ensure!(counterpart.fetches.len() == resolved.fetches.len(), "a fetch has an output in only one of the models");
        let mut values = values.into_iter();
        let mut feeds = Vec::new();
        for (tensor, default) in &counterpart.feeds {
            if let Some(value) = values.next().or_else(|| default.clone()) {
                feeds.push((*tensor, feed::convert(value, second.graph.dtype(*tensor))?));
            }
        }
        Ok((counterpart, feeds))
    }

    fn is_fed(&self, name: &str) -> bool {
        self.request.feeds.iter().any(|feed| feed.name == name)
    }
}

/// Inputs are tried in a session of their own, so that both models start from their stored variables.
fn complete_feeds(model: &Model, resolved: &Resolved, options: &SessionOptions) -> Result<Inputs> {
    let needs_trial = !resolved.unfed(&model.graph).is_empty();
    let trial = needs_trial.then(|| start_with(model.clone(), options.clone())).transpose()?;
    let attempt = |feeds: &[(Output, Tensor)]| {
        let (request, values) = resolved.request_with(feeds);
        let run = trial.as_ref().map(|trial| trial.session().run_request(&request, values, &RunOptions::default()));
        Ok(run.transpose())
    };
    Ok(made_up::until_accepted(model, resolved, Sizes::COMPARING, attempt)?.0)
}

fn watch(
    model: Model,
    options: SessionOptions,
    resolved: &Resolved,
    feeds: &[(Output, Tensor)],
    mut look: impl FnMut(&Computed<'_>),
) -> Result<Vec<Tensor>> {
    let started = start_with(model, options)?;
    let (request, values) = resolved.request_with(feeds);
    progress::step("comparing");
    let results = started.session().watch(&request, values, |node| {
        look(&node);
        Ok(())
    });
    Ok(results.map_err(|error| with_full_name(error, &started.model().graph))?)
}
