//! `--check-numerics`: finding the node at which numbers stop being finite.

use std::fmt::Write;

use anyhow::{Result, bail};
use tfgraph_graph_ir::{Op, Properties, Tensor, error};
use tfgraph_session::{Computed, Request, Session};

use crate::output::one_line;
use crate::statistics::{Statistics, chunks};

const TENSORS_SHOWN: usize = 8;

/// Runs a request. The outer error is a finding, and the inner one is the run's own.
///
/// A NaN that comes of an infinity, as in a mask's `0 * -inf`, or that was fed or stored, is often discarded later. So it
/// is reported only if a result has a NaN.
pub(super) fn run_checked(
    session: &Session,
    request: &Request,
    values: Vec<Tensor>,
) -> Result<tfgraph_session::Result<Vec<Tensor>>> {
    let (mut fault, mut first_nan) = (None, None);
    let results = session.watch(request, values, |node| {
        let outputs = Unfinite::among(node.outputs);
        if !outputs.has_nan && !outputs.has_infinity {
            return Ok(());
        }
        if let Some(made) = made_from_finite(&node, outputs) {
            fault = Some(describe(&node, &format!("made {made} from finite inputs")));
            return Err(error!(Aborted, "--check-numerics stopped the run"));
        }
        if outputs.has_nan && first_nan.is_none() {
            let inputs = Unfinite::among(node.inputs.iter().flatten());
            let deed = match inputs {
                Unfinite { has_nan: true, .. } => "is the first to read one, from a feed, a constant or a variable",
                Unfinite { has_infinity: true, .. } => "made the first, from an infinity",
                _ => "is the first to give one, which was stored",
            };
            first_nan = Some(describe(&node, deed));
        }
        Ok(())
    });

    if let Some(fault) = fault {
        bail!("--check-numerics: {fault}");
    }
    if results.as_ref().is_ok_and(|results| Unfinite::among(results).has_nan) {
        let origin = first_nan.unwrap_or_else(|| "no node computed it: it was fed or stored".into());
        bail!("--check-numerics: a result has a NaN, and {origin}");
    }
    Ok(results)
}

#[derive(Clone, Copy, Default)]
struct Unfinite {
    has_nan: bool,
    has_infinity: bool,
}

impl Unfinite {
    fn among<'a>(tensors: impl IntoIterator<Item = &'a Tensor>) -> Self {
        let mut found = Self::default();
        let floats = tensors.into_iter().filter(|tensor| tensor.dtype().is_float() || tensor.dtype().is_complex());
        for statistics in floats.filter_map(Statistics::of) {
            found.has_nan |= statistics.nans > 0;
            found.has_infinity |= statistics.infinities > 0;
        }
        found
    }
}

/// What the node made from finite numbers, if anything. One that reads a variable, a table or a list makes nothing.
fn made_from_finite(node: &Computed<'_>, outputs: Unfinite) -> Option<&'static str> {
    let kind = |is_nan| if is_nan { "a NaN" } else { "an infinity" };
    let inputs: Vec<&Tensor> = node.inputs.iter().map(Option::as_ref).collect::<Option<_>>()?;
    let is_finite = |input: &&Tensor| Statistics::of(input).is_none_or(|statistics| statistics.is_finite());
    let unfinite: Vec<&Tensor> = inputs.iter().copied().filter(|input| !is_finite(input)).collect();
    if unfinite.is_empty() {
        return (!inputs.is_empty()).then(|| kind(outputs.has_nan));
    }

    // Beside the infinities of a mask, other elements may still overflow.
    let elementwise = Properties::UNARY_ELEMENTWISE | Properties::BINARY_ELEMENTWISE;
    let output = node.outputs.first().filter(|output| output.dtype().is_float())?;
    let lines_up = |input: &&Tensor| input.shape() == output.shape() && input.dtype().is_float();
    if !Op::find(node.op)?.has(elementwise) || !unfinite.iter().all(lines_up) {
        return None;
    }
    let mut sources: Vec<_> = unfinite.into_iter().filter_map(|input| Some(chunks(input)?.flatten())).collect();
    chunks(output)?.flatten().find_map(|number| {
        let unfinite_sources =
            sources.iter_mut().filter_map(Iterator::next).filter(|source| !source.is_finite()).count();
        (!number.is_finite() && unfinite_sources == 0).then(|| kind(number.is_nan()))
    })
}

fn describe(node: &Computed<'_>, deed: &str) -> String {
    let mut text = format!("node \"{}\" ({}) {deed}", one_line(&node.path), node.op);
    let inputs = node.inputs.iter().map(Option::as_ref).enumerate().map(|(slot, input)| ("input", slot, input));
    let outputs = node.outputs.iter().enumerate().map(|(port, output)| ("output", port, Some(output)));
    for (side, position, tensor) in inputs.take(TENSORS_SHOWN).chain(outputs.take(TENSORS_SHOWN)) {
        let kind = tensor.map_or_else(|| "a handle".into(), Tensor::describe);
        let range = tensor.and_then(Statistics::of).map(|statistics| format!(", {statistics}")).unwrap_or_default();
        let _ = write!(text, "\n  {side} {position}: {kind}{range}");
    }
    text
}
