//! The arguments that say what to feed, fetch and run, and what their names stand for in a model.

use std::collections::BTreeMap;

use anyhow::{Context, Result, anyhow, ensure};
use clap::Args;
use tfgraph_graph_ir::{Graph, NodeId, Output, PartialShape, Role, Tensor, split_tensor_name, suggestion};
use tfgraph_session::{Depth, Error, Exposer, Model, NodeNames, Request, SignatureDef, TensorInfo};

use crate::feed::{declared_shape, is_data_file, read_value};

#[derive(Args, Clone, Default)]
pub(crate) struct RequestArgs {
    /// Feed a tensor. VALUE is a .npy, .npz or .json file, FILE.npz:ARRAY, a list as Python or JSON writes it, or a
    /// literal such as 0.5 or f32[8,8]{0}; for a string tensor it is also plain text, or @FILE for that file's bytes.
    #[arg(long = "feed", value_name = "NAME[=VALUE]", value_parser = parse_feed)]
    pub(crate) feeds: Vec<Feed>,
    /// Fetch a tensor, or run a node that has no outputs [default: the signature's outputs].
    #[arg(long = "fetch", value_name = "NAME")]
    pub(crate) fetches: Vec<String>,
    /// Run a node for its effects.
    #[arg(long = "target", value_name = "NAME")]
    pub(crate) targets: Vec<String>,
    /// The SavedModel signature whose keys are meant [default: serving_default].
    #[arg(long, value_name = "KEY")]
    pub(crate) signature: Option<String>,
}

#[derive(Clone)]
pub(crate) struct Feed {
    pub(crate) name: String,
    value: Option<String>,
}

impl Feed {
    /// A feed whose value comes later.
    pub(crate) fn of(name: &str) -> Self {
        Self { name: name.into(), value: None }
    }
}

fn parse_feed(text: &str) -> Result<Feed> {
    let (name, value) = text.split_once('=').map_or((text, None), |(name, value)| (name, Some(value.into())));
    ensure!(value.is_some() || !is_data_file(name), "say which tensor it feeds: --feed NAME={name}");
    Ok(Feed { name: name.into(), value })
}

/// What the names of a [`RequestArgs`] stand for.
#[derive(Default)]
pub(crate) struct Resolved {
    /// Those that were named, in order, and then the signature's other inputs that have a default.
    pub(crate) feeds: Vec<(Output, Option<Tensor>)>,
    pub(crate) fetches: Vec<(String, Output)>,
    pub(crate) targets: Vec<NodeId>,
    /// The signature whose keys were meant, with its name.
    pub(crate) signature: Option<(String, SignatureDef)>,
    feed_names: Vec<String>,
}

impl Resolved {
    /// A call of a signature, with no feeds.
    pub(crate) fn of_signature(model: &Model, key: &str) -> Result<Self> {
        RequestArgs { signature: Some(key.into()), ..RequestArgs::default() }.resolve(&mut model.clone(), Depth::Calls)
    }

    pub(crate) fn request_with(&self, feeds: &[(Output, Tensor)]) -> (Request, Vec<Tensor>) {
        let (tensors, values): (Vec<_>, _) = feeds.iter().cloned().unzip();
        (Request::new(tensors, self.fetches.iter().map(|fetch| fetch.1), self.targets.iter().copied()), values)
    }

    /// The placeholders that the run needs and that have no value.
    pub(crate) fn unfed(&self, graph: &Graph) -> Vec<NodeId> {
        let is_given = |tensor: Output| self.feeds.iter().any(|(fed, value)| *fed == tensor && value.is_some());
        let roots = self.fetches.iter().map(|(_, tensor)| tensor.node).chain(self.targets.iter().copied());
        let needed = graph.needed_by(roots, is_given);
        let placeholders =
            graph.nodes().filter(|(_, node)| node.role() == Role::Input { has_default: false }).map(|(id, _)| id);
        placeholders.filter(|&id| needed[id.index()] && !is_given(id.into())).collect()
    }

    /// The signature's inputs.
    pub(crate) fn keyed_inputs(&self, graph: &Graph) -> impl Iterator<Item = (String, Output)> {
        let inputs = self.signature.iter().flat_map(|(_, signature)| &signature.inputs);
        inputs.filter_map(|(key, input)| Some((key.clone(), graph.output_named(&input.name).ok()?)))
    }

    /// What to call a tensor in `--feed`: as it was named, or by its key, or else as the graph does.
    pub(crate) fn input_name(&self, graph: &Graph, tensor: Output) -> String {
        let given = self.feed_names.iter().cloned().zip(self.feeds.iter().map(|feed| feed.0));
        let mut known = given.chain(self.keyed_inputs(graph));
        known.find(|(_, input)| *input == tensor).map_or_else(|| graph.output_name(tensor), |(name, _)| name)
    }

    /// What its placeholder and the signature say of an input's shape.
    pub(crate) fn input_shape(&self, model: &Model, tensor: Output) -> PartialShape {
        let declared = declared_shape(model, tensor);
        let mut inputs = self.signature.iter().flat_map(|(_, signature)| signature.inputs.values());
        let stated = inputs.find(|input| model.graph.output_named(&input.name) == Ok(tensor));
        stated.and_then(|input| declared.merge(&input.shape).ok()).unwrap_or(declared)
    }

    /// The signature without the outputs that are not fetched, which optimizing may remove or change.
    pub(crate) fn kept_keys(&self, graph: &Graph) -> Option<(String, SignatureDef)> {
        let (name, mut signature) = self.signature.clone()?;
        let is_fetched = |tensor| self.fetches.iter().any(|fetch| fetch.1 == tensor);
        signature.outputs.retain(|_, output| graph.output_named(&output.name).is_ok_and(is_fetched));
        Some((name, signature))
    }
}

impl RequestArgs {
    pub(crate) fn is_empty(&self) -> bool {
        self.feeds.is_empty() && self.fetches.is_empty() && self.targets.is_empty() && self.signature.is_none()
    }

    fn signature(&self, model: &Model) -> Result<Option<(String, SignatureDef)>> {
        let signatures = model.signatures();
        let needs_none = signatures.is_empty() || !self.fetches.is_empty() || !self.targets.is_empty();
        let key = match (&self.signature, signatures.keys().next()) {
            (Some(key), _) => key,
            (None, Some(only)) if signatures.len() == 1 => only,
            (None, _) => "serving_default",
        };
        match model.signature(key) {
            Ok(signature) => Ok(Some((key.into(), signature.clone()))),
            Err(error) if self.signature.is_some() => Err(error.into()),
            Err(_) if needs_none => Ok(None),
            Err(error) => Err(error.at("choose one with --signature").into()),
        }
    }

    /// With no fetch or target, it fetches the signature's outputs, or else whatever no node reads. The model's graph
    /// changes if a name leads into a function or a loop.
    pub(crate) fn resolve(&self, model: &mut Model, depth: Depth) -> Result<Resolved> {
        Ok(resolve_all(&[self], model, depth)?.swap_remove(0))
    }

    fn resolve_by(&self, exposer: &mut Exposer, model: &mut Model, likely: &[Output]) -> Result<Resolved> {
        let mut resolved = Resolved { signature: self.signature(model)?, ..Resolved::default() };
        let signature = resolved.signature.clone().unwrap_or_default().1;
        let node_of = |output: &TensorInfo| model.graph.find(split_tensor_name(&output.name).0);
        let outputs: Vec<NodeId> = signature.outputs.values().filter_map(node_of).collect();

        for Feed { name, value } in &self.feeds {
            let tensor = match signature.inputs.get(name) {
                Some(input) => model.graph.output_named(&input.name),
                None => exposer.feed(&mut model.graph, name, &outputs),
            };
            let tensor = tensor.map_err(|error| with_keys(error, name, &signature.inputs))?;
            let value = value
                .as_ref()
                .map(|value| read_value(model, tensor, name, value).with_context(|| format!("--feed {name}")));
            resolved.feeds.push((tensor, value.transpose()?));
            resolved.feed_names.push(name.clone());
        }
        for input in signature.inputs.values().filter(|input| input.default.is_some()) {
            let tensor = model.graph.output_named(&input.name)?;
            if resolved.feeds.iter().all(|(fed, _)| *fed != tensor) {
                resolved.feeds.push((tensor, input.default.clone()));
            }
        }

        for name in &self.targets {
            resolved.targets.push(match model.graph.find(split_tensor_name(name).0) {
                Some(id) => id,
                None => exposer.fetch(&mut model.graph, name, &outputs)?.node,
            });
        }
        let mut fetches = self.fetches.clone();
        if fetches.is_empty() && self.targets.is_empty() {
            fetches = signature.outputs.keys().cloned().collect();
            if fetches.is_empty() {
                resolved.fetches = likely.iter().map(|&output| (model.graph.output_name(output), output)).collect();
                ensure!(!likely.is_empty(), "the graph has no obvious output; name one with --fetch");
            }
        }
        for name in fetches {
            let tensor = match signature.outputs.get(&name) {
                Some(output) => model.graph.output_named(&output.name),
                None => exposer.fetch(&mut model.graph, &name, &outputs),
            };
            let tensor = tensor.map_err(|error| with_keys(error, &name, &signature.outputs))?;
            if model.graph.output_count(tensor.node) == Ok(0) {
                resolved.targets.push(tensor.node);
            } else {
                resolved.fetches.push((name, tensor));
            }
        }
        Ok(resolved)
    }
}

/// As [`RequestArgs::resolve`], for several requests of one session.
pub(crate) fn resolve_all(requests: &[&RequestArgs], model: &mut Model, depth: Depth) -> Result<Vec<Resolved>> {
    // Found first, since inlining a call leaves nodes that nothing reads.
    let has_keyed_outputs =
        |request: &RequestArgs| matches!(request.signature(model), Ok(Some((_, it))) if !it.outputs.is_empty());
    let takes_likely = |request: &&RequestArgs| {
        request.fetches.is_empty() && request.targets.is_empty() && !has_keyed_outputs(request)
    };
    let likely = if requests.iter().any(takes_likely) { model.likely_outputs() } else { Vec::new() };

    let mut exposer = Exposer::new(depth);
    let all = requests.iter().map(|request| request.resolve_by(&mut exposer, model, &likely));
    let all = all.collect::<Result<Vec<_>>>()?;
    let feeds = all.iter().flat_map(|each| &each.feeds).map(|feed| feed.0);
    let fetches = all.iter().flat_map(|each| &each.fetches).map(|fetch| fetch.1);
    exposer.finish(&mut model.graph, Request::new(feeds, fetches, all.iter().flat_map(|each| each.targets.clone())));
    Ok(all)
}

fn with_keys(error: Error, name: &str, keys: &BTreeMap<String, TensorInfo>) -> anyhow::Error {
    if keys.is_empty() {
        return error.into();
    }
    let hint = suggestion(name, keys.keys().map(String::as_str));
    anyhow!("{error}\n  the signature's keys are {:?}{hint}", keys.keys().collect::<Vec<_>>())
}

/// A run's error with the full name of the model's node, which can be fetched, in place of the name that the node has
/// within its function or that the optimizer gave it.
pub(crate) fn with_full_name(error: Error, graph: &Graph) -> Error {
    let quoted_after = |start: &str| -> Vec<&str> {
        let rests = error.message().lines().filter_map(|line| line.trim_start().strip_prefix(start));
        rests.filter_map(|rest| Some(rest.split_once('"')?.0)).collect()
    };
    // The error lists only the innermost calls, and none if it arose while a function was compiled.
    let lacks_calls = error.message().lines().last().is_some_and(|line| line.contains("in function \""));
    if lacks_calls {
        return error;
    }
    let &[node] = &quoted_after("at node \"")[..] else { return error };

    let mut path = quoted_after("called from node \"");
    path.reverse();
    path.push(node);
    let path = path.join("/");
    match NodeNames::new(graph).origin(&path) {
        Some(origin) if origin != node => {
            let [old, new] = [node, origin].map(|name| format!("at node \"{name}\""));
            Error::new(error.code(), error.message().replacen(&old, &new, 1))
        }
        _ => error,
    }
}
