//! From a definition and attribute values to a graph.

use std::fmt::Display;
use std::ops::Range;

use hashbrown::HashMap;

use crate::{
    Arg, AttrValue, Attrs, Callee, DType, Error, FuncRef, Function, Graph, Node, NodeId, Output, Result, error,
    invalid_argument, require,
};

/// A function with all its attributes bound, as a graph.
#[derive(Clone, Debug, Default)]
pub struct Instance {
    /// The nodes.
    pub graph: Graph,
    /// The `_Arg` nodes, by index.
    pub args: Vec<NodeId>,
    /// The `_Retval` nodes, by index.
    pub results: Vec<NodeId>,
    /// The nodes that run in every call.
    pub control_results: Vec<NodeId>,
}

impl Instance {
    pub(crate) fn callee(&self) -> Callee<'_> {
        Callee { graph: &self.graph, args: &self.args, results: &self.results }
    }
}

#[doc(hidden)]
impl Graph {
    /// Adds an `_Arg` node, and appends it to the function's others.
    pub fn add_arg(&mut self, args: &mut Vec<NodeId>, name: &str, dtype: DType) -> NodeId {
        let node = Node::new(name, "_Arg").with("T", dtype).with("index", args.len());
        *args.push_mut(self.add_unique(node, &[]))
    }

    /// Adds a `_Retval` node, and appends it to the function's others.
    pub fn add_result(&mut self, results: &mut Vec<NodeId>, name: &str, value: Output, dtype: DType) -> NodeId {
        let node = Node::new(name, "_Retval").with("T", dtype).with("index", results.len());
        *results.push_mut(self.add_unique(node, &[value]))
    }
}

#[doc(hidden)]
impl Function {
    /// Its own attributes, from `given` or their defaults.
    pub fn bind(&self, given: &Attrs) -> Result<Attrs> {
        let bound = self.signature.attrs.iter().map(|attr| {
            let value = given.get(&attr.name).or(attr.default.as_ref());
            let value =
                value.ok_or_else(|| error!(NotFound, "Attr {} is not found from {}", attr.name, self.signature))?;
            attr.check(value).map_err(|error| error.about(format_args!("function {:?}", self.name())))?;
            Ok((attr.name.clone(), value.clone()))
        });
        bound.collect()
    }

    /// `empty` supplies the library and versions; `attrs` comes from [`bind`](Self::bind).
    pub fn instantiate(&self, attrs: &Attrs, empty: &Graph) -> Result<Instance> {
        let body = Instance { graph: empty.clone(), ..Instance::default() };
        let mut builder = Builder { function: self, attrs, body, arguments: HashMap::new() };
        builder.build().map_err(|error| error.at(format_args!("in function {:?}", self.name())))?;
        Ok(builder.body)
    }
}

struct Builder<'a> {
    function: &'a Function,
    attrs: &'a Attrs,
    body: Instance,
    /// The positions in `body.args` of each argument's tensors.
    arguments: HashMap<&'a str, Range<usize>>,
}

/// The name of one tensor of an argument or a result.
fn element_name(arg: &Arg, index: usize) -> String {
    if arg.is_list() { format!("{}_{index}", arg.name) } else { arg.name.to_string() }
}

impl<'a> Builder<'a> {
    fn build(&mut self) -> Result<()> {
        self.add_args()?;
        let nodes = self.add_nodes()?;
        self.add_results(&nodes)
    }

    fn add_args(&mut self) -> Result<()> {
        let signature = &self.function.signature;
        for arg in &signature.inputs {
            let start = self.body.args.len();
            for (index, port) in signature.port_types(std::slice::from_ref(arg), self.attrs)?.into_iter().enumerate() {
                self.body.graph.add_arg(&mut self.body.args, &element_name(arg, index), port.dtype);
            }
            let earlier = self.arguments.insert(&arg.name, start..self.body.args.len());
            require!(earlier.is_none(), "Duplicated arg name: {}", arg.name);
        }

        Ok(())
    }

    /// Adds the body's nodes with their edges, and gives them by name.
    fn add_nodes(&mut self) -> Result<HashMap<&'a str, NodeId>> {
        let function = self.function;
        let mut nodes = HashMap::with_capacity(function.body.len());
        for item in &function.body {
            require!(!matches!(item.node.op(), "_Arg" | "_Retval"), "{} cannot be part of a function body", item.node);
            let mut node = item.node.clone();
            node.attrs = substitute(&node.attrs, self.attrs).map_err(|error| error.about(&item.node))?;
            if node.op() == "VarHandleOp" {
                // From within a function, nothing shows whether a caller assigns the variable another shape.
                node.attrs.set("shape", crate::PartialShape::unknown());
            }
            if node.is_private_table() && node.attrs.get(Node::OWNER).is_none() {
                node.attrs.set(Node::OWNER, &**function.name());
            }
            let earlier = nodes.insert(&**item.node.name(), self.body.graph.add_unique(node, &[]));
            require!(earlier.is_none(), "two nodes are named {:?}", item.node.name());
        }
        for item in &function.body {
            let id = nodes[&**item.node.name()];
            for input in &item.inputs {
                self.link(id, input, &nodes)?;
            }
        }

        Ok(nodes)
    }

    fn add_results(&mut self, nodes: &HashMap<&str, NodeId>) -> Result<()> {
        let function = self.function;
        let signature = &function.signature;
        for arg in &signature.outputs {
            let source =
                function.returns.get(&arg.name).ok_or_else(|| invalid_argument!("Return {} missing.", arg.name))?;
            let values = self.resolve(source, &format_args!("result {:?}", arg.name), nodes)?;
            let ports = signature.port_types(std::slice::from_ref(arg), self.attrs)?;
            let fits = |(&value, port): (&Output, &crate::PortType)| {
                self.body.graph.dtype(value).is_none_or(|dtype| dtype == port.dtype)
            };
            require!(
                values.len() == ports.len() && values.iter().zip(&ports).all(fits),
                "Invalid ret types {}: {source:?} does not have the declared number and types of tensors",
                arg.name
            );
            for (index, (value, port)) in values.into_iter().zip(ports).enumerate() {
                let name = format!("{}_RetVal", element_name(arg, index));
                self.body.graph.add_result(&mut self.body.results, &name, value, port.dtype);
            }
        }
        for name in function.control_returns.values() {
            let id = nodes.get(&**name).ok_or_else(|| invalid_argument!("control output {name:?} is not a node"))?;
            self.body.control_results.push(*id);
        }
        Ok(())
    }

    fn link(&mut self, id: NodeId, input: &str, nodes: &HashMap<&str, NodeId>) -> Result<()> {
        let Some(control) = input.strip_prefix('^') else {
            for source in self.resolve(input, &self.body.graph[id], nodes)? {
                self.body.graph.push_input(id, source);
            }
            return Ok(());
        };
        if let Some(&before) = nodes.get(control) {
            self.body.graph.add_control(before, id);
            return Ok(());
        }
        for argument in self.resolve(control, &self.body.graph[id], nodes)? {
            self.body.graph.add_control(argument.node, id);
        }
        Ok(())
    }

    /// The tensors that `argument`, `argument:index`, `node:output` or `node:output:index` stands for. A wrong reference
    /// is the fault of `reader`; an unknown op or a missing attribute is that of the node that is read.
    fn resolve(&self, reference: &str, reader: &dyn Display, nodes: &HashMap<&str, NodeId>) -> Result<Vec<Output>> {
        let (list, index) = crate::split_tensor_name(reference);
        let not_found = || invalid_argument!("input {reference:?} is not found").about(reader);
        let pick = |range: Range<usize>| match index.map(|index| range.start + index as usize) {
            Some(position) if range.contains(&position) => Ok(position..position + 1),
            Some(_) => Err(not_found()),
            None => Ok(range),
        };
        let Some((node, output)) = list.split_once(':') else {
            let range = pick(self.arguments.get(list).ok_or_else(not_found)?.clone())?;
            return Ok(self.body.args[range].iter().map(|&id| id.into()).collect());
        };
        let id = *nodes.get(node).ok_or_else(not_found)?;
        let node = &self.body.graph[id];
        let blame = |error: Error| error.about(node);
        let signature = self.body.graph.signature(node).map_err(blame)?;
        let position = signature.outputs.iter().position(|arg| *arg.name == *output).ok_or_else(not_found)?;
        let start = signature.port_count(&signature.outputs[..position], &node.attrs).map_err(blame)?;
        let len = signature.arg_len(&signature.outputs[position], &node.attrs).map_err(blame)?;
        Ok(pick(start..start + len)?.map(|port| id.output(port)).collect())
    }
}

fn has_placeholder(value: &AttrValue) -> bool {
    matches!(value, AttrValue::Placeholder(_))
        || value.funcs().any(|func| func.attrs.iter().any(|(_, value)| has_placeholder(value)))
}

fn substitute(attrs: &Attrs, bound: &Attrs) -> Result<Attrs> {
    if !attrs.iter().any(|(_, value)| has_placeholder(value)) {
        return Ok(attrs.clone());
    }
    attrs.iter().map(|(name, value)| Ok((name.clone(), substitute_value(value, bound)?))).collect()
}

fn substitute_value(value: &AttrValue, bound: &Attrs) -> Result<AttrValue> {
    Ok(match value {
        AttrValue::Placeholder(name) => bound
            .get(name)
            .cloned()
            .ok_or_else(|| invalid_argument!("Failed to bind all placeholders: no attr ${name}"))?,
        AttrValue::Func(func) => FuncRef { name: func.name.clone(), attrs: substitute(&func.attrs, bound)? }.into(),
        AttrValue::List(items) => {
            AttrValue::List(items.iter().map(|item| substitute_value(item, bound)).collect::<Result<_>>()?)
        }
        _ => value.clone(),
    })
}
