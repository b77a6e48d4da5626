//! Making a function from part of a graph, with TensorFlow's names and messages.

use std::collections::HashSet;
use std::hash::{DefaultHasher, Hash, Hasher};

use tfgraph_functions::{FunctionWriter, Outside};
use tfgraph_graph_ir::{
    Arg, AttrValue, Code, DType, Error, Function, Graph, Name, NodeId, Output, Result, Signature, invalid_argument,
    require,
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

impl Outline<'_> {
    pub(crate) fn function(&self, graph: &Graph) -> Result<Function> {
        let inputs = self.tensors(graph, &self.inputs, "input", "into")?;
        let outputs = self.tensors(graph, &self.outputs, "output", "from")?;
        let body = self.body(graph, &inputs)?;

        let mut names = Names::default();
        let early_names = (self.rules == Rules::Of2017).then(|| names.claim_for(graph, &inputs));
        let output_names = self.name_outputs(graph, &outputs, &mut names)?;
        let input_names = early_names.unwrap_or_else(|| names.claim_for(graph, &inputs));
        let args = |tensors: &[Output], names: &[Name]| {
            tensors
                .iter()
                .zip(names)
                .map(|(&tensor, name)| Ok(Arg::new(name.clone(), value_type(graph, tensor)?)))
                .collect::<Result<_>>()
        };
        let mut signature = Signature::new(self.name);
        let creating = |error| within(error, format_args!("creating function '{}'", self.name));
        signature.inputs = args(&inputs, &input_names)?;
        signature.outputs = args(&outputs, &output_names).map_err(creating)?;

        let mut writer = FunctionWriter::new(graph, signature);
        inputs.iter().enumerate().for_each(|(index, &tensor)| writer.name_argument(tensor, index));
        body.iter().for_each(|&id| writer.name_node(id, names.claim(graph[id].name())));
        body.iter().try_for_each(|&id| self.copy_node(graph, id, &mut writer))?;
        for (index, &tensor) in outputs.iter().enumerate() {
            writer.add_result(index, tensor).ok_or_else(|| {
                let tensor = spelled(graph, tensor);
                self.mistake(format_args!(
                    "TF_Output {tensor} is neither in the function body nor among function inputs"
                ))
            })?;
        }
        self.add_control_outputs(graph, &mut writer)?;

        let mut function = writer.function;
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

    fn copy_node(&self, graph: &Graph, id: NodeId, writer: &mut FunctionWriter<'_>) -> Result<()> {
        let node = &graph[id];
        let declared = graph.signature(node)?;
        writer.add_node(id, attrs_with_defaults(graph, id)).map_err(|edge| self.outside(graph, id, edge))?;
        // In 2017, a control edge could not come from an argument.
        let from_argument = node.controls().iter().position(|&control| !writer.has_node(control));
        if let Some(position) = from_argument.filter(|_| self.rules == Rules::Of2017) {
            return Err(self.outside(graph, id, Outside::Control(position)));
        }

        let signature = &mut writer.function.signature;
        for (attr, value) in node.attrs.iter() {
            if let (AttrValue::Placeholder(name), Some(declared)) = (value, declared.attr(attr))
                && signature.attr(name).is_none()
            {
                let mut parameter = declared.clone();
                (parameter.name, parameter.default) = (name.clone(), None);
                signature.attrs.push(parameter);
            }
        }
        Ok(())
    }

    fn outside(&self, graph: &Graph, id: NodeId, edge: Outside) -> Error {
        let (node, name) = (&graph[id], graph[id].name());
        match edge {
            Outside::Input(slot) => {
                let source = spelled(graph, node.inputs()[slot]);
                let advice = "You might need to include it in inputs or include its source node in the body";
                invalid_argument!(
                    "Input {slot}, '{source}', of node '{name}' in function '{}' is not available. {advice}",
                    self.name
                )
            }
            Outside::Control(position) => {
                // TensorFlow numbers edges from 1 in order of creation.
                let earlier =
                    graph.nodes().take_while(|&(other, _)| other < id).flat_map(|(_, node)| node.predecessors());
                let number = earlier.count() + node.inputs().len() + position + 1;
                let edge = format!("[id={number} {}:-1 -> {name}:-1]", graph[node.controls()[position]].name());
                self.mistake(format_args!("The source of control edge {edge} is not in the body"))
            }
        }
    }

    fn add_control_outputs(&self, graph: &Graph, writer: &mut FunctionWriter<'_>) -> Result<()> {
        for (index, &id) in self.control_outputs.iter().enumerate() {
            let own_name = graph[id].name();
            let name = self.control_output_names.as_ref().map_or_else(|| own_name.clone(), |names| names[index].into());
            if !writer.has_node(id) {
                return Err(self.mistake(format_args!("Control output {own_name} is not in the body")));
            }
            require!(writer.add_control_result(id, name.clone()), "Repeated control output name: {name}");
        }
        writer.function.signature.control_outputs.sort();
        Ok(())
    }
}
