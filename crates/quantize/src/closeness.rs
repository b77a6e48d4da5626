//! Runs the samples, and measures how far a graph's outputs are from the original's.

use std::collections::BTreeMap;

use tfgraph_graph_ir::{Graph, Output, Result, Tensor};
use tfgraph_session::{Engine, Session, SessionOptions, TABLE_INITIALIZER};

use crate::samples::{Call, Interface};

/// By output.
#[derive(Clone, Default)]
pub(crate) struct Closeness {
    pub(crate) values: BTreeMap<String, f64>,
    /// How far the worst output is from 1. Labels and tokens count only if there are no floats, as they jump.
    pub(crate) error: f64,
}

pub(crate) struct Bench<'a> {
    calls: &'a [Call],
    engine: Engine,
    /// The original's outputs, by call.
    expected: Vec<Vec<Tensor>>,
}

impl<'a> Bench<'a> {
    pub(crate) fn new(interface: &'a Interface, engine: &Engine, original: &Graph) -> Result<Self> {
        let _span = tracing::info_span!("running the samples").entered();
        let mut bench = Self { calls: &interface.calls, engine: engine.clone(), expected: Vec::new() };
        if bench.has_samples() {
            bench.expected = bench.outputs(&bench.start(original.clone())?)?;
        }
        Ok(bench)
    }

    pub(crate) fn has_samples(&self) -> bool {
        !self.calls.is_empty()
    }

    fn start(&self, graph: Graph) -> Result<Session> {
        let mut options = SessionOptions::default();
        options.engine = Some(self.engine.clone());
        options.specializes = false;
        let has_tables = graph.find(TABLE_INITIALIZER).is_some();
        let session = Session::new(graph, options);
        if has_tables {
            session.run_targets(&[], &[], &[TABLE_INITIALIZER])?;
        }
        Ok(session)
    }

    fn outputs(&self, session: &Session) -> Result<Vec<Vec<Tensor>>> {
        let outputs = |call: &Call| run(session, call, call.fetches.iter().map(|(_, name)| &**name).collect());
        self.calls.iter().map(outputs).collect()
    }

    /// Shows the values of those of these `f32` tensors that each sample computes or feeds.
    pub(crate) fn observe(
        &self,
        graph: &Graph,
        tensors: &[Output],
        show: &mut dyn FnMut(Output, &[f32]),
    ) -> Result<()> {
        if !self.has_samples() {
            return Ok(());
        }
        let session = self.start(graph.clone())?;
        for call in self.calls {
            let roots = call.fetches.iter().map(|(_, name)| Ok(graph.output_named(name)?.node));
            let is_fed = |tensor| call.feeds.contains_key(&graph.output_name(tensor));
            let needed = graph.needed_by(roots.collect::<Result<Vec<_>>>()?, is_fed);
            let mut computed = Vec::new();
            for &tensor in tensors {
                let name = graph.output_name(tensor);
                match call.feeds.get(&name) {
                    Some(value) => show(tensor, value.as_slice()?),
                    None if needed[tensor.node.index()] => computed.push((tensor, name)),
                    None => {}
                }
            }
            let values = run(&session, call, computed.iter().map(|(_, name)| &**name).collect())?;
            for ((tensor, _), value) in computed.iter().zip(&values) {
                show(*tensor, value.as_slice()?);
            }
        }
        Ok(())
    }

    pub(crate) fn measure(&self, graph: Graph) -> Result<Closeness> {
        let outputs = self.outputs(&self.start(graph)?)?;
        let mut pairs = BTreeMap::<&String, Vec<[&Tensor; 2]>>::new();
        for ((call, new), old) in self.calls.iter().zip(&outputs).zip(&self.expected) {
            for (((label, _), new), old) in call.fetches.iter().zip(new).zip(old) {
                pairs.entry(label).or_default().push([new, old]);
            }
        }

        let is_float = |pairs: &[[&Tensor; 2]]| pairs[0][1].dtype().is_float();
        let has_floats = pairs.values().any(|pairs| is_float(pairs));
        let mut closeness = Closeness::default();
        for (label, pairs) in pairs {
            let value = if is_float(&pairs) { of_floats(&pairs)? } else { share_equal(&pairs)? };
            closeness.values.insert(label.clone(), value);
            if is_float(&pairs) || !has_floats {
                closeness.error = closeness.error.max(1.0 - value);
            }
        }
        Ok(closeness)
    }
}

fn run(session: &Session, call: &Call, fetches: Vec<&str>) -> Result<Vec<Tensor>> {
    if fetches.is_empty() {
        return Ok(Vec::new());
    }
    let feeds: Vec<_> = call.feeds.iter().map(|(name, value)| (&**name, value.clone())).collect();
    session.run(&feeds, &fetches).map_err(|error| error.about(&call.name))
}

fn of_floats(pairs: &[[&Tensor; 2]]) -> Result<f64> {
    // For each example, the squared lengths of the difference and of the original.
    let mut examples = Vec::new();
    for [new, old] in pairs {
        if new.shape() != old.shape() {
            examples.push([f64::INFINITY, 0.0]);
            continue;
        }
        let width = old.shape().iter().skip(1).product::<usize>().max(1);
        let (new, old) = (new.to_f64s()?, old.to_f64s()?);
        for (new, old) in new.chunks(width).zip(old.chunks(width)) {
            let finite = || new.iter().zip(old).filter(|(_, old)| old.is_finite());
            examples.push([finite().map(|(a, b)| (a - b).powi(2)).sum(), finite().map(|(_, b)| b * b).sum()]);
        }
    }
    if examples.is_empty() {
        return Ok(1.0);
    }
    // An example that is nearly zero is measured against the usual ones.
    let floor = examples.iter().map(|[_, size]| size).sum::<f64>() / examples.len() as f64 / 4.0;
    let one =
        |&[error, size]: &[f64; 2]| if error == 0.0 { 1.0 } else { (1.0 - error / (2.0 * size.max(floor))).max(0.0) };
    Ok(examples.iter().map(one).sum::<f64>() / examples.len() as f64)
}

fn share_equal(pairs: &[[&Tensor; 2]]) -> Result<f64> {
    let (mut equal, mut all) = (0, 0);
    for [new, old] in pairs {
        all += old.len().max(new.len());
        if new.shape() != old.shape() {
            continue;
        }
        for index in 0..old.len() {
            equal += usize::from(new.section(index, &[])? == old.section(index, &[])?);
        }
    }
    Ok(if all == 0 { 1.0 } else { equal as f64 / all as f64 })
}
