//! The tensors that must keep their names, and the samples as calls on them.

use std::collections::{BTreeMap, BTreeSet};

use tfgraph_graph_ir::{
    DType, Error, Graph, Output, PartialShape, Result, Role, Tensor, invalid_argument, require, suggestion,
};
use tfgraph_session::optimizer::Item;
use tfgraph_session::{Model, Request, SignatureDef, TABLE_INITIALIZER, TensorInfo};

use crate::Sample;

/// A sample, by the names of its tensors.
pub(crate) struct Call {
    pub(crate) name: String,
    pub(crate) feeds: BTreeMap<String, Tensor>,
    /// What the report calls each output, and its tensor.
    pub(crate) fetches: Vec<(String, String)>,
}

#[derive(Default)]
pub(crate) struct Interface {
    feeds: BTreeSet<String>,
    fetches: BTreeSet<String>,
    pub(crate) calls: Vec<Call>,
}

impl Interface {
    pub(crate) fn new(model: &Model, fetches: &[String], samples: &[Sample]) -> Result<Self> {
        let graph = &model.graph;
        let mut asked = Vec::new();
        for name in fetches {
            let output = model.signatures().values().find_map(|signature| signature.outputs.get(name));
            if output.is_none() {
                asked.push((name.clone(), graph.output_name(graph.output_named(name)?)));
            }
        }
        if asked.is_empty() && model.signatures().is_empty() {
            let names = model.likely_outputs().into_iter().map(|output| graph.output_name(output));
            asked = names.map(|name| (name.clone(), name)).collect();
            require!(!asked.is_empty(), "the graph has no obvious output; name one to fetch");
        }

        let mut interface = Self::default();
        interface.fetches.extend(asked.iter().map(|(_, tensor)| tensor.clone()));
        for signature in model.signatures().values() {
            interface.feeds.extend(signature.inputs.values().map(|input| input.name.clone()));
            interface.fetches.extend(signature.outputs.values().map(|output| output.name.clone()));
        }
        for sample in samples {
            for (key, signature) in signatures_for(model, sample) {
                let call =
                    call_of(model, (&key, &signature), sample, &asked).map_err(|error| error.about(&sample.name))?;
                interface.feeds.extend(call.feeds.keys().cloned());
                interface.calls.push(call);
            }
        }
        // Whoever feeds a placeholder today must be able to go on.
        let roots = outputs(graph, &interface.fetches)?;
        let needed = graph.needed_by(roots.iter().map(|output| output.node), |_| false);
        if model.signatures().is_empty() {
            let placeholders = model.likely_inputs().into_iter().filter(|input| needed[input.node.index()]);
            interface.feeds.extend(placeholders.map(|input| graph.output_name(input)));
        }
        Ok(interface)
    }

    pub(crate) fn request(&self, model: &Model) -> Result<Request> {
        let feeds = outputs(&model.graph, &self.feeds)?;
        let computed = outputs(&model.graph, &self.fetches)?.into_iter().filter(|output| !feeds.contains(output));
        Ok(Request::new(feeds.clone(), computed, []))
    }

    /// The graph, with these tensors protected.
    pub(crate) fn item(&self, graph: Graph) -> Result<Item> {
        let (feeds, fetches) = (outputs(&graph, &self.feeds)?, outputs(&graph, &self.fetches)?);
        let initializer = graph.find(TABLE_INITIALIZER);
        let mut item = Item::new(graph);
        for feed in feeds {
            item.feed(feed);
        }
        for fetch in fetches {
            item.fetch(fetch);
        }
        if let Some(initializer) = initializer {
            item.keep(initializer);
        }
        Ok(item)
    }
}

fn outputs(graph: &Graph, names: &BTreeSet<String>) -> Result<BTreeSet<Output>> {
    names.iter().map(|name| graph.output_named(name)).collect()
}

/// The signature that has the most of the sample's inputs, and of those the one that lacks the fewest.
fn signature_for<'a>(model: &'a Model, sample: &Sample) -> Option<(&'a String, &'a SignatureDef)> {
    let fit = |(key, signature): &(&String, &SignatureDef)| {
        let tensor = |name: &str| model.graph.output_named(name).ok();
        let is_given = |(key, input): &(&String, &TensorInfo)| {
            sample.inputs.iter().any(|(name, _)| name == *key || tensor(name) == tensor(&input.name))
        };
        let given = signature.inputs.iter().filter(is_given).count();
        (given, given == signature.inputs.len(), *key == "serving_default")
    };
    model.signatures().iter().max_by_key(fit)
}

/// The signatures to call with a sample: the best one, or an empty one, and its twins. Keras exports such twins.
fn signatures_for(model: &Model, sample: &Sample) -> Vec<(String, SignatureDef)> {
    let Some((best_key, best)) = signature_for(model, sample) else { return vec![Default::default()] };
    let describe = |infos: &BTreeMap<String, TensorInfo>| {
        Vec::from_iter(infos.iter().map(|(key, info)| (key.clone(), info.dtype, info.shape.to_string())))
    };
    let is_twin = |own: &SignatureDef| {
        describe(&own.inputs) == describe(&best.inputs) && describe(&own.outputs) == describe(&best.outputs)
    };
    // Arrays with the names of one signature's tensors are given to that one alone.
    let goes_by_key = sample.inputs.iter().all(|(name, _)| best.inputs.contains_key(name));
    let chosen = model.signatures().iter().filter(|(key, own)| *key == best_key || goes_by_key && is_twin(own));
    chosen.map(|(key, signature)| (key.clone(), signature.clone())).collect()
}

fn call_of(
    model: &Model,
    (key, signature): (&str, &SignatureDef),
    sample: &Sample,
    asked: &[(String, String)],
) -> Result<Call> {
    let graph = &model.graph;
    let mut feeds = BTreeMap::new();
    for (name, value) in &sample.inputs {
        let tensor = match signature.inputs.get(name) {
            Some(input) => graph.output_named(&input.name)?,
            None => graph.output_named(name).map_err(|_| no_such_input(model, signature, name))?,
        };
        check_value(graph, tensor, value).map_err(|error| error.about(format_args!("input {name:?}")))?;
        require!(feeds.insert(tensor, value.clone()).is_none(), "input {name:?} is given under two names");
    }
    for input in signature.inputs.values() {
        if let Some(default) = &input.default {
            feeds.entry(graph.output_named(&input.name)?).or_insert_with(|| default.clone());
        }
    }

    let label = |output: &String| if model.signatures().len() > 1 { format!("{key}/{output}") } else { output.clone() };
    let own = signature.outputs.iter().map(|(output, info)| (label(output), info.name.clone()));
    let (mut fetches, mut roots) = (Vec::new(), Vec::new());
    for (label, name) in own.chain(asked.iter().cloned()) {
        let tensor = graph.output_named(&name)?;
        if !feeds.contains_key(&tensor) {
            fetches.push((label, name));
            roots.push(tensor.node);
        }
    }

    let needed = graph.needed_by(roots, |tensor| feeds.contains_key(&tensor));
    for (id, node) in graph.nodes().filter(|(_, node)| node.role() == Role::Input { has_default: false }) {
        let key = signature.inputs.iter().find(|(_, input)| graph.output_named(&input.name) == Ok(id.into()));
        let name = key.map_or(&**node.name(), |(key, _)| key);
        require!(!needed[id.index()] || feeds.contains_key(&id.into()), "the input {name:?} is missing");
    }
    let feeds = feeds.into_iter().map(|(tensor, value)| (graph.output_name(tensor), value)).collect();
    Ok(Call { name: sample.name.clone(), feeds, fetches })
}

fn no_such_input(model: &Model, signature: &SignatureDef, name: &str) -> Error {
    let inputs: Vec<String> = if signature.inputs.is_empty() {
        model.likely_inputs().into_iter().map(|input| model.graph.output_name(input)).collect()
    } else {
        signature.inputs.keys().cloned().collect()
    };
    let hint = suggestion(name, inputs.iter().map(String::as_str));
    invalid_argument!("the model has no input {name:?}; its inputs are {inputs:?}{hint}")
}

fn check_value(graph: &Graph, tensor: Output, value: &Tensor) -> Result<()> {
    let dtype = graph.dtype(tensor).unwrap_or(value.dtype());
    require!(dtype == value.dtype(), "it must be {dtype}, but is {}", value.describe());
    if graph[tensor.node].role().is_input() {
        let declared: PartialShape = graph[tensor.node].attr("shape").unwrap_or_default();
        require!(declared.admits(value.shape()), "it must have shape {declared}, but has {:?}", value.shape());
    }
    let first_nan = match dtype {
        DType::F32 => value.as_slice::<f32>()?.iter().position(|value| value.is_nan()),
        _ if dtype.is_float() => value.to_f64s()?.iter().position(|value| value.is_nan()),
        _ => None,
    };
    match first_nan {
        Some(index) => Err(invalid_argument!("element {index} is NaN")),
        None => Ok(()),
    }
}
