//! Decides what becomes of each layer.

use std::collections::BTreeMap;

use tfgraph_graph_ir::Result;

use crate::closeness::Bench;
use crate::layers::{Kind, Layer, Network};
use crate::{LayerReport, Options, Treatment, write};

/// The share of the allowed error that weights may take, if inputs are to be rounded too.
const WEIGHTS_SHARE: f64 = 0.7;

/// What becomes of each layer, and why not more.
#[derive(Clone)]
pub(crate) struct Plan {
    pub(crate) treatments: Vec<Treatment>,
    reasons: Vec<Option<String>>,
}

impl Plan {
    /// As much as each layer allows.
    fn boldest(network: &Network, weights_only: bool) -> Self {
        let choose = |layer: &Layer| match (&network.weights[layer.weights].rounded, layer.kind, layer.range) {
            (Err(reason), ..) => (Treatment::Float, Some(*reason)),
            _ if weights_only => (Treatment::Weights, None),
            (_, Kind::Lookup, _) => (Treatment::Weights, None),
            (_, Kind::Other(reason), _) => (Treatment::Weights, Some(reason)),
            (_, Kind::Dense { .. }, Some(range)) if range.suits_rows => (Treatment::FixedRange, None),
            (_, Kind::Dense { .. }, _) => (Treatment::RangeByRow, None),
            (_, Kind::Convolution, Some(_)) => (Treatment::FixedRange, None),
            (_, Kind::Convolution, None) => (Treatment::Weights, Some("no sample gives its input a range")),
        };
        let chosen = network.layers.iter().map(choose);
        let (treatments, reasons) = chosen.map(|(treatment, reason)| (treatment, reason.map(String::from))).unzip();
        Self { treatments, reasons }
    }

    /// The plan with each layer's treatment no more than `most` gives for its index.
    fn limited(&self, most: impl Fn(usize) -> Treatment) -> Self {
        let treatments = self.treatments.iter().enumerate().map(|(layer, &own)| own.min(most(layer))).collect();
        Self { treatments, reasons: Vec::new() }
    }

    pub(crate) fn report(self, network: &Network) -> Vec<LayerReport> {
        let report = |((layer, treatment), reason): ((&Layer, _), _)| {
            let weights = network.weights[layer.weights].len;
            LayerReport { name: layer.name.clone(), op: layer.op.clone(), weights, treatment, reason }
        };
        network.layers.iter().zip(self.treatments).zip(self.reasons).map(report).collect()
    }
}

/// The boldest plan that is close enough on the samples, and how close it is.
pub(crate) fn plan(network: &Network, bench: &Bench<'_>, options: &Options) -> Result<(Plan, BTreeMap<String, f64>)> {
    let mut plan = Plan::boldest(network, options.weights_only);
    if !bench.has_samples() {
        return Ok((plan, BTreeMap::new()));
    }
    let measure = |plan: &Plan| bench.measure(write::graph(network, plan)?);
    let allowed = 1.0 - options.least_closeness;
    let boldest = tracing::info_span!("measuring").in_scope(|| measure(&plan))?;
    if boldest.error <= allowed {
        return Ok((plan, boldest.values));
    }

    let _span = tracing::info_span!("finding the layers that cost too much").entered();
    let weights_of = |layer: usize| network.layers[layer].weights;
    let rounded = (0..network.weights.len()).filter(|&weights| network.weights[weights].rounded.is_ok()).collect();
    let error_of = |chosen: &[usize]| {
        let most = |layer| if chosen.contains(&weights_of(layer)) { Treatment::Weights } else { Treatment::Float };
        Ok(measure(&plan.limited(most))?.error)
    };
    let has_integers = plan.treatments.iter().any(|&treatment| treatment > Treatment::Weights);
    for (weights, cost) in costliest(rounded, allowed * if has_integers { WEIGHTS_SHARE } else { 1.0 }, error_of)? {
        for layer in (0..network.layers.len()).filter(|&layer| weights_of(layer) == weights) {
            plan.treatments[layer] = Treatment::Float;
            plan.reasons[layer] = Some(format!("rounding its weights would cost {cost:.1e} of closeness"));
        }
    }

    let in_integers = (0..network.layers.len()).filter(|&layer| plan.treatments[layer] > Treatment::Weights).collect();
    let error_of = |chosen: &[usize]| {
        let most = |layer| if chosen.contains(&layer) { Treatment::FixedRange } else { Treatment::Weights };
        Ok(measure(&plan.limited(most))?.error)
    };
    for (layer, cost) in costliest(in_integers, allowed, error_of)? {
        plan.treatments[layer] = Treatment::Weights;
        plan.reasons[layer] = Some(format!("rounding its input would cost {cost:.1e} of closeness"));
    }
    let closeness = measure(&plan)?.values;
    Ok((plan, closeness))
}

/// The changes to leave out, each with its cost, so that the error of the others is at most `allowed`.
///
/// Errors roughly add up. So it halves the costliest group until that is one change, which takes few measurements.
fn costliest(
    changes: Vec<usize>,
    allowed: f64,
    error_of: impl Fn(&[usize]) -> Result<f64>,
) -> Result<Vec<(usize, f64)>> {
    let mut error = error_of(&changes)?;
    if error <= allowed {
        return Ok(Vec::new());
    }
    let base = error_of(&[])?;
    let (mut groups, mut left_out) = (vec![(error - base, changes)], Vec::new());
    while error > allowed {
        groups.sort_by(|a, b| a.0.total_cmp(&b.0));
        let Some((cost, mut group)) = groups.pop() else { break };
        match group[..] {
            [] => {}
            [change] => {
                left_out.push((change, cost.max(0.0)));
                let others: Vec<usize> = groups.iter().flat_map(|(_, group)| group.iter().copied()).collect();
                error = error_of(&others)?;
            }
            _ => {
                let second = group.split_off(group.len() / 2);
                for half in [group, second] {
                    groups.push((error_of(&half)? - base, half));
                }
            }
        }
    }
    Ok(left_out)
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    #[test]
    fn finds_the_few_costly_changes_in_few_measurements() {
        let trials = Cell::new(0);
        let error_of = |chosen: &[usize]| {
            trials.set(trials.get() + 1);
            Ok(chosen.iter().map(|change| if [70, 800].contains(change) { 1.0 } else { 1e-4 }).sum::<f64>())
        };
        let mut found: Vec<_> = costliest((0..1000).collect(), 0.5, error_of).unwrap().iter().map(|it| it.0).collect();
        found.sort_unstable();
        assert_eq!(found, [70, 800]);
        assert!(trials.get() < 50);
    }
}
