//! Optimizing, freezing and quantizing. Each gives the main file of a new model.

use std::collections::BTreeMap;
use std::sync::Arc;

use pyo3::prelude::*;
use pyo3::types::PyBytes;
use tfgraph_quantize::Sample;
use tfgraph_session::{KernelEvaluator, Model, Request, optimizer};

use crate::error::Result;
use crate::interrupt::detached;
use crate::session::Session;
use crate::warnings;

/// With no fetches, a model without signatures keeps the tensors that no node reads.
fn request(model: &Model, feeds: &[String], fetches: &[String]) -> tfgraph_session::Result<Request> {
    let graph = &model.graph;
    let is_target = |name: &&str| graph.find(name).is_some_and(|id| graph.output_count(id) == Ok(0));
    let (targets, tensors): (Vec<_>, Vec<_>) = fetches.iter().map(String::as_str).partition(is_target);
    let named = Request::named(graph, &feeds.iter().map(String::as_str).collect::<Vec<_>>(), &tensors, &targets)?;
    if !fetches.is_empty() || !model.signatures().is_empty() {
        return Ok(named);
    }
    let likely = model.likely_outputs();
    tfgraph_graph_ir::require!(!likely.is_empty(), "the graph has no obvious output; name one in fetches=");
    Ok(Request::new(named.feeds().iter().copied(), likely, []))
}

#[pyfunction]
pub(crate) fn optimize<'py>(
    py: Python<'py>,
    session: &Session,
    feeds: Vec<String>,
    fetches: Vec<String>,
    strict_arithmetic: bool,
) -> Result<Bound<'py, PyBytes>> {
    let encoded = detached(py, || {
        let mut model = session.model().model().clone();
        let request = request(&model, &feeds, &fetches)?;
        let mut item = model.take_item()?;
        for &tensor in request.feeds() {
            item.feed(tensor);
        }
        for &tensor in request.fetches() {
            item.fetch(tensor);
        }
        for node in request.targets().iter().copied().chain(item.graph.find(tfgraph_session::TABLE_INITIALIZER)) {
            item.keep(node);
        }
        item.graph.verify()?;

        let mut options = optimizer::Options::default();
        options.strict_arithmetic = strict_arithmetic;
        optimizer::optimize(&mut item, &options, &KernelEvaluator)?;
        model.graph = Arc::new(item.graph.sorted());
        model.encode()
    })?;
    Ok(PyBytes::new(py, &encoded))
}

#[pyfunction]
pub(crate) fn freeze<'py>(
    py: Python<'py>,
    session: &Session,
    feeds: Vec<String>,
    fetches: Vec<String>,
) -> Result<Bound<'py, PyBytes>> {
    let model = session.model();
    let freeze = || detached(py, || model.freeze(&request(model.model(), &feeds, &fetches)?)?.encode());
    Ok(PyBytes::new(py, &warnings::forwarding(py, freeze)??))
}

/// Also gives the closeness of each output.
#[pyfunction]
pub(crate) fn quantize<'py>(
    py: Python<'py>,
    session: &Session,
    samples: Vec<BTreeMap<String, Bound<'py, PyAny>>>,
    fetches: Vec<String>,
    weights_only: bool,
    least_closeness: Option<f64>,
) -> Result<(Bound<'py, PyBytes>, BTreeMap<String, f64>)> {
    let model = session.model();
    let mut converted = Vec::new();
    for (index, sample) in samples.iter().enumerate() {
        let mut inputs = Vec::new();
        for (key, value) in sample {
            let input = model.signatures().values().find_map(|signature| signature.inputs.get(key));
            inputs.push((key, session.feed(input.map_or(key, |input| &input.name), key, value)?.1));
        }
        converted.push(Sample::new(format!("sample {index}"), inputs));
    }

    let mut options = tfgraph_quantize::Options::default();
    options.fetches = fetches;
    options.weights_only = weights_only;
    options.least_closeness = least_closeness.unwrap_or(options.least_closeness);
    let quantize = || -> tfgraph_session::Result<_> {
        let (small, report) = tfgraph_quantize::quantize(model, &converted, &options)?;
        Ok((small.encode()?, report.closeness))
    };
    let (encoded, closeness) = warnings::forwarding(py, || detached(py, quantize))??;
    Ok((PyBytes::new(py, &encoded), closeness))
}
