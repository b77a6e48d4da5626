//! Making a function from part of a graph, with TensorFlow's names and messages.

use std::collections::{HashMap, HashSet};
use std::hash::{DefaultHasher, Hash, Hasher};

use tfgraph_functions::output_reference;
use tfgraph_graph_ir::{
    Arg, AttrValue, Code, DType, Error, Function, Graph, Name, NodeDef, NodeId, Output, Result, Signature,
    invalid_argument, require,
};

use crate::graph::attrs_with_defaults;

/// Whose rules apply: in 2017 inputs chose their names before outputs, and three errors differed.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum Rules {
    #[default]
    Today,
    Of2017,
}

#[derive(Default)]
pub(crate) struct Outline<'a> {
    pub(crate) rules: Rules,
    pub(crate) name: &'a str,
    pub(crate) appends_hash: bool,
    pub(crate) description: Option<&'a str>,
    /// By default, all nodes but those of the inputs.
    pub(crate) body: Option<Vec<NodeId>>,
    /// `None` stands for a NULL operation.
    pub(crate) inputs: Vec<Option<Output>>,
    pub(crate) outputs: Vec<Option<Output>>,
    pub(crate) output_names: Option<Vec<&'a str>>,
    pub(crate) control_outputs: Vec<NodeId>,
    pub(crate) control_output_names: Option<Vec<&'a str>>,
}

/// One set of names covers a function's arguments, results and nodes.
#[derive(Default)]
struct Names(HashSet<Name>);

impl Names {
    fn claim(&mut self, wanted: &str) -> Name {
        let mut candidates =
            [wanted.into()].into_iter().chain((0..).map(|suffix| Name::from(format!("{wanted}_{suffix}"))));
        candidates.find(|name| self.0.insert(name.clone())).unwrap_or_default()
    }

    fn claim_for(&mut self, graph: &Graph, tensors: &[Output]) -> Vec<Name> {
        tensors.iter().map(|tensor| self.claim(&normalize(graph[tensor.node].name()))).collect()
    }
}

fn normalize(name: &str) -> String {
    match name.trim_start_matches(|c: char| !c.is_ascii_alphabetic()) {
        "" => "unknown".into(),
        rest => rest.chars().map(|c| if c.is_ascii_alphanumeric() { c.to_ascii_lowercase() } else { '_' }).collect(),
    }
}

fn value_type(graph: &Graph, tensor: Output) -> Result<DType> {
    let (port, name) = (graph.output_type(tensor)?, graph[tensor.node].name());
    let spelling = port.dtype.tensorflow_name().trim_start_matches("DT_").to_lowercase();
    require!(!port.is_ref, "Output {} of node '{name}' has a reference type {spelling}_ref", tensor.port);
    Ok(port.dtype)
}

fn within(error: Error, context: impl std::fmt::Display) -> Error {
    Error::new(error.code(), format!("{}\n\tEncountered while {context}", error.message()))
}

fn spelled(graph: &Graph, tensor: Output) -> String {
    format!("{}:{}", graph[tensor.node].name(), tensor.port)
}

/// Where each tensor and node of the graph is found within the function.
struct Places<'a> {
    graph: &'a Graph,
    arguments: HashMap<Output, Name>,
    nodes: HashMap<NodeId, Name>,
}

impl Places<'_> {
    fn tensor(&self, tensor: Output) -> Option<String> {
        let argument = self.arguments.get(&tensor).map(Name::to_string);
        argument.or_else(|| output_reference(self.graph, tensor, self.nodes.get(&tensor.node)?).ok())
    }
}

impl Outline<'_> {
    pub(crate) fn function(&self, graph: &Graph) -> Result<Function> {
        let inputs = self.tensors(graph, &self.inputs, "input", "into")?;
        let outputs = self.tensors(graph, &self.outputs, "output", "from")?;
        let body = self.body(graph, &inputs)?;

        let mut names = Names::default();
        let early_names = (self.rules == Rules::Of2017).then(|| names.claim_for(graph, &inputs));
        let output_names = self.name_outputs(graph, &outputs, &mut names)?;
        let input_names = early_names.unwrap_or_else(|| names.claim_for(graph, &inputs));
        let places = Places {
            graph,
            arguments: inputs.iter().copied().zip(input_names.iter().cloned()).collect(),
            nodes: body.iter().map(|&id| (id, names.claim(graph[id].name()))).collect(),
        };

        let args = |tensors: &[Output], names: &[Name]| {
            tensors
                .iter()
                .zip(names)
                .map(|(&tensor, name)| Ok(Arg::new(name.clone(), value_type(graph, tensor)?)))
                .collect::<Result<_>>()
        };
        let mut function = Function::new(Signature::new(self.name));
        let creating = |error| within(error, format_args!("creating function '{}'", self.name));
        function.signature.inputs = args(&inputs, &input_names)?;
        function.signature.outputs = args(&outputs, &output_names).map_err(creating)?;
        body.iter().try_for_each(|&id| self.copy_node(&places, id, &mut function))?;
        for (&tensor, name) in outputs.iter().zip(output_names) {
            let outside = || {
                self.mistake(format_args!(
                    "TF_Output {} is neither in the function body nor among function inputs",
                    spelled(graph, tensor)
                ))
            };
            function.returns.insert(name, places.tensor(tensor).ok_or_else(outside)?);
        }
        self.add_control_outputs(&places, &mut function)?;
        if self.appends_hash {
            let mut hasher = DefaultHasher::new();
            function.encode()?.hash(&mut hasher);
            function.signature.name = format!("{}_{:x}", self.name, hasher.finish()).into();
        }
        self.description.into_iter().for_each(|description| function.signature.set_description(description));
        Ok(function)
    }

    fn mistake(&self, what: impl std::fmt::Display) -> Error {
        invalid_argument!("{what}. Encountered while creating function '{}'", self.name)
    }

    fn tensors(&self, graph: &Graph, given: &[Option<Output>], role: &str, direction: &str) -> Result<Vec<Output>> {
        let check = |tensor: Option<Output>| {
            let tensor = tensor.ok_or_else(|| invalid_argument!("Node is null"))?;
            let (node, count) = (&graph[tensor.node], graph.output_count(tensor.node)?);
            if tensor.port as usize >= count {
                let code = if self.rules == Rules::Today { Code::OutOfRange } else { Code::InvalidArgument };
                let (name, op, port) = (node.name(), node.op(), tensor.port as i32);
                return Err(Error::new(
                    code,
                    format!("Node '{name}' (type: '{op}', num of outputs: {count}) does not have output {port}"),
                ));
            }
            if role == "input" { value_type(graph, tensor).map(|_| tensor) } else { Ok(tensor) }
        };
        let place = |index, error| {
            within(error, format_args!("processing {role} {index} {direction} function '{}'", self.name))
        };
        given.iter().enumerate().map(|(index, &tensor)| check(tensor).map_err(|error| place(index, error))).collect()
    }

    fn body(&self, graph: &Graph, inputs: &[Output]) -> Result<Vec<NodeId>> {
        let mut seen = HashSet::new();
        for &input in inputs {
            require!(
                seen.insert(input),
                "TF_Output {} appears more than once in the input list",
                spelled(graph, input)
            );
            let (name, count) = (graph[input.node].name(), graph.output_count(input.node)?);
            if self.body.is_none() && count != 1 {
                let rule = "When `num_opers` is set to -1, nodes referenced in `inputs` must have a single output";
                return Err(self.mistake(format_args!("{rule}. Node {name} has {count} outputs")));
            }
        }
        let mut listed = HashSet::new();
        let all_others = || graph.ids().into_iter().filter(|id| !seen.contains(&id.output(0))).collect();
        Ok(self.body.clone().unwrap_or_else(all_others).into_iter().filter(|&id| listed.insert(id)).collect())
    }

    fn name_outputs(&self, graph: &Graph, outputs: &[Output], names: &mut Names) -> Result<Vec<Name>> {
        let Some(given) = &self.output_names else { return Ok(names.claim_for(graph, outputs)) };
        let take = |&name: &&str| {
            require!(
                names.0.insert(name.into()),
                "Cannot have duplicate output names. Name '{name}' appears more than once in 'output_names' array."
            );
            Ok(name.into())
        };
        given.iter().map(take).collect()
    }

    fn copy_node(&self, places: &Places<'_>, id: NodeId, function: &mut Function) -> Result<()> {
        let (graph, node, mut inputs) = (places.graph, &places.graph[id], Vec::new());
        for (slot, &input) in node.inputs().iter().enumerate() {
            inputs.push(places.tensor(input).ok_or_else(|| {
                let (source, name) = (spelled(graph, input), node.name());
                let advice = "You might need to include it in inputs or include its source node in the body";
                invalid_argument!(
                    "Input {slot}, '{source}', of node '{name}' in function '{}' is not available. {advice}",
                    self.name
                )
            })?);
        }
        for &control in node.controls() {
            let argument = || {
                places
                    .arguments
                    .iter()
                    .filter(|(input, _)| input.node == control && self.rules == Rules::Today)
                    .min()
                    .map(|(_, name)| name)
            };
            let Some(name) = places.nodes.get(&control).or_else(argument) else {
                // TensorFlow numbers edges from 1 in order of creation.
                let earlier: usize = graph
                    .nodes()
                    .take_while(|&(other, _)| other < id)
                    .map(|(_, node)| node.predecessors().count())
                    .sum();
                let edge =
                    format!("[id={} {}:-1 -> {}:-1]", earlier + inputs.len() + 1, graph[control].name(), node.name());
                return Err(self.mistake(format_args!("The source of control edge {edge} is not in the body")));
            };
            inputs.push(format!("^{name}"));
        }
        let signature = graph.signature(node)?;
        function.signature.is_stateful |= signature.is_stateful;
        for (attr, value) in node.attrs.iter() {
            if let (AttrValue::Placeholder(name), Some(declared)) = (value, signature.attr(attr))
                && function.signature.attr(name).is_none()
            {
                let mut parameter = declared.clone();
                (parameter.name, parameter.default) = (name.clone(), None);
                function.signature.attrs.push(parameter);
            }
        }
        let mut copy = node.copy_as(places.nodes[&id].clone());
        copy.attrs = attrs_with_defaults(graph, id);
        function.body.push(NodeDef { node: copy, inputs });
        Ok(())
    }

    fn add_control_outputs(&self, places: &Places<'_>, function: &mut Function) -> Result<()> {
        for (index, id) in self.control_outputs.iter().enumerate() {
            let own_name = places.graph[*id].name();
            let name = self.control_output_names.as_ref().map_or_else(|| own_name.clone(), |names| names[index].into());
            let node = places
                .nodes
                .get(id)
                .ok_or_else(|| self.mistake(format_args!("Control output {own_name} is not in the body")))?;
            require!(
                function.control_returns.insert(name.clone(), node.clone()).is_none(),
                "Repeated control output name: {name}"
            );
            function.signature.control_outputs.push(name);
        }
        function.signature.control_outputs.sort();
        Ok(())
    }
}
