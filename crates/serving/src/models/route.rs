//! A choice of a signature's inputs and outputs, resolved once.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use tfgraph_graph_ir::{DType, Graph, Node, Output, PartialShape, Properties, Result, Role, Shape, Tensor, require};
use tfgraph_graph_ir::{catching_panics, invalid_argument};
use tfgraph_session::{Callable, Request, RunOptions, SavedModel, SignatureDef, TensorInfo};

use super::Servable;
use crate::runs::Trust;

/// What a request gives and wants, by a signature's keys, in sorted order.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Wish {
    pub(crate) signature: String,
    pub(crate) inputs: Vec<String>,
    pub(crate) outputs: Vec<String>,
}

impl Wish {
    pub(super) fn whole(key: &str, signature: &SignatureDef) -> Self {
        let keys = |side: &BTreeMap<String, TensorInfo>| side.keys().cloned().collect();
        Self { signature: key.into(), inputs: keys(&signature.inputs), outputs: keys(&signature.outputs) }
    }
}

/// Turns one value for each input of a [`Wish`] into one for each of its outputs.
pub(crate) struct Route {
    /// None if all outputs are inputs handed back, which a run cannot fetch.
    callable: Option<Arc<Callable>>,
    inputs: Vec<(Option<DType>, PartialShape)>,
    feeds: Vec<Origin>,
    outputs: Vec<Origin>,
    first_shapes: OnceLock<Vec<Shape>>,
    /// None if requests must never run as one.
    pub(crate) trust: Option<Trust>,
}

#[derive(Clone)]
enum Origin {
    Input(usize),
    Default(Tensor),
    Fetch(usize),
}

impl Origin {
    fn value(&self, inputs: &[Tensor], fetched: &[Tensor]) -> Tensor {
        match self {
            Self::Input(index) => inputs[*index].clone(),
            Self::Default(value) => value.clone(),
            Self::Fetch(index) => fetched[*index].clone(),
        }
    }
}

fn listed<'a>(keys: impl IntoIterator<Item = &'a String>) -> String {
    format!("{{{}}}", keys.into_iter().map(String::as_str).collect::<Vec<_>>().join(","))
}

/// The tensors to feed, and where their values come from.
fn feeds_for(graph: &Graph, signature: &SignatureDef, given: &[String]) -> Result<BTreeMap<Output, Origin>> {
    if let Some(key) = given.iter().find(|key| !signature.inputs.contains_key(*key)) {
        let expected = listed(signature.inputs.keys());
        return Err(invalid_argument!(
            "input tensor alias not found in signature: {key}. Inputs expected to be in the set {expected}."
        ));
    }
    let mut feeds = BTreeMap::new();
    let mut missing = Vec::new();
    for (key, input) in &signature.inputs {
        let tensor = graph.output_named(&input.name)?;
        match given.binary_search(key).ok().map(Origin::Input).or_else(|| input.default.clone().map(Origin::Default)) {
            Some(origin) => drop(feeds.insert(tensor, origin)),
            None if graph[tensor.node].role() == Role::Input { has_default: true } => {}
            None => missing.push(key),
        }
    }
    require!(
        missing.is_empty(),
        "input size does not match signature: {}!={}. Missing but required: {}.",
        given.len(),
        signature.inputs.len(),
        listed(missing)
    );
    Ok(feeds)
}

impl Route {
    pub(super) fn new(model: &SavedModel, wish: &Wish) -> Result<Self> {
        let graph = &model.model().graph;
        let signature = model.model().signature(&wish.signature)?;
        let feeds = feeds_for(graph, signature, &wish.inputs)?;

        let mut fetches = Vec::new();
        let mut outputs = Vec::new();
        for key in &wish.outputs {
            let output = signature.outputs.get(key).ok_or_else(|| {
                let expected = listed(signature.outputs.keys());
                invalid_argument!(
                    "output tensor alias not found in signature: {key} Outputs expected to be in the set {expected}."
                )
            })?;
            let tensor = graph.output_named(&output.name)?;
            outputs.push(feeds.get(&tensor).cloned().unwrap_or_else(|| {
                fetches.push(tensor);
                Origin::Fetch(fetches.len() - 1)
            }));
        }

        let request = Request::new(feeds.keys().copied(), fetches, []);
        let callable = (!request.fetches().is_empty()).then(|| model.session().prepare(&request)).transpose()?;
        let inputs = wish.inputs.iter().map(|key| &signature.inputs[key]);
        let may_batch = has_shapes_for_batching(signature, wish) && is_repeatable(graph, &request);
        Ok(Self {
            callable,
            inputs: inputs.map(|input| (input.dtype, input.shape.clone())).collect(),
            feeds: feeds.into_values().collect(),
            outputs,
            first_shapes: OnceLock::new(),
            trust: may_batch.then(Trust::default),
        })
    }

    fn feed_values(&self, inputs: &[Tensor]) -> Vec<Tensor> {
        self.feeds.iter().map(|origin| origin.value(inputs, &[])).collect()
    }

    pub(crate) fn run(&self, servable: &Servable, inputs: &[Tensor], options: &RunOptions) -> Result<Vec<Tensor>> {
        let session = servable.model.session();
        let fetched = match &self.callable {
            Some(callable) => catching_panics(|| session.call(callable, self.feed_values(inputs), options))?,
            None => Vec::new(),
        };
        self.first_shapes.get_or_init(|| inputs.iter().map(|input| input.shape().into()).collect());
        Ok(self.outputs.iter().map(|origin| origin.value(inputs, &fetched)).collect())
    }

    pub(super) fn first_shapes(&self) -> Option<&[Shape]> {
        self.first_shapes.get().map(Vec::as_slice)
    }

    /// Compiles for inputs of these shapes, or else of the declared ones. An unknown rank is taken to be one.
    pub(super) fn compile(&self, servable: &Servable, shapes: Option<&[Shape]>, options: &RunOptions) -> Result<()> {
        let Some(callable) = &self.callable else { return Ok(()) };
        let mut samples = Vec::new();
        for (index, (dtype, declared)) in self.inputs.iter().enumerate() {
            // No client can send such an input.
            let Some(dtype) = dtype.filter(|dtype| !dtype.is_handle()) else { return Ok(()) };
            let shape = match (shapes, declared.dims()) {
                (Some(shapes), _) => shapes[index].clone(),
                (None, Some(dims)) => dims.iter().map(|dim| dim.known().unwrap_or(0) as usize).collect(),
                (None, None) => Shape::from_slice(&[0]),
            };
            samples.push(Tensor::zeros(dtype, &shape)?);
        }
        servable.model.session().compile(callable, &self.feed_values(&samples), options)?;
        if let Some(shapes) = shapes {
            // So that the next version hears of it too.
            self.first_shapes.get_or_init(|| shapes.to_vec());
        }
        Ok(())
    }
}

/// Whether every tensor may have a batch of any size along its first axis, and nothing says that an output is as wide
/// as the batch's longest row.
fn has_shapes_for_batching(signature: &SignatureDef, wish: &Wish) -> bool {
    let inputs = || wish.inputs.iter().map(|key| &signature.inputs[key].shape);
    let outputs = || wish.outputs.iter().map(|key| &signature.outputs[key].shape);
    let has_open_batch =
        |shape: &PartialShape| shape.dims().is_none_or(|dims| dims.first().is_some_and(|dim| dim.known().is_none()));
    let has_open_width =
        |shape: &PartialShape| shape.dims().is_some_and(|dims| dims.iter().skip(1).any(|dim| dim.known().is_none()));

    !wish.inputs.is_empty()
        && inputs().chain(outputs()).all(has_open_batch)
        && (inputs().any(has_open_width) || !outputs().any(has_open_width))
}

/// Whether running it once more, or once less, leaves the model as it would have been.
fn is_repeatable(graph: &Graph, request: &Request) -> bool {
    let needed = graph.needed_by(request.fetches().iter().map(|fetch| fetch.node), |it| request.feeds().contains(&it));
    let nodes = || graph.nodes().filter(|(id, _)| needed[id.index()]).map(|(_, node)| node);
    let functions = graph.library.reachable_from(nodes());
    let inner_nodes = functions.iter().flat_map(|function| &function.body).map(|item| &item.node);

    let leaves_no_trace = |node: &Node| {
        let only_runs_functions = node.role() != Role::Other || graph.library.get(node.op()).is_some();
        // A tensor array lasts for one run.
        let ends_with_the_run = node.op() == "Assert" || node.op().starts_with("TensorArray");
        let is_inert = node.is_pure() || node.has(Properties::ONLY_READS) || node.has(Properties::CONTROL_FLOW);
        is_inert || only_runs_functions || ends_with_the_run
    };
    nodes().chain(inner_nodes).all(leaves_no_trace)
}
