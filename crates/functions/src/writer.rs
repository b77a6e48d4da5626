//! Writing a part of a graph as a function's definition.

use hashbrown::HashMap;
use tfgraph_graph_ir::{Attrs, Function, Graph, Name, NodeDef, NodeId, Output, Signature};

/// Writes a definition under names that its user chooses: first name all arguments and nodes, then add them.
#[derive(Debug)]
pub struct FunctionWriter<'a> {
    /// The definition so far.
    pub function: Function,
    graph: &'a Graph,
    arguments: HashMap<Output, Name>,
    /// What a control edge from each node is called.
    nodes: HashMap<NodeId, Name>,
    argument_nodes: HashMap<NodeId, (u32, Name)>,
}

/// The edge into a node whose source is no part of the function.
#[derive(Clone, Copy, Debug)]
pub enum Outside {
    /// The input in this slot.
    Input(usize),
    /// The control edge in this position.
    Control(usize),
}

impl<'a> FunctionWriter<'a> {
    /// Begins a function whose nodes are in `graph`.
    pub fn new(graph: &'a Graph, signature: Signature) -> Self {
        let (arguments, nodes, argument_nodes) = Default::default();
        Self { function: Function::new(signature), graph, arguments, nodes, argument_nodes }
    }

    /// Says that a tensor is the signature's argument with this index.
    pub fn name_argument(&mut self, tensor: Output, index: usize) {
        let name = &self.function.signature.inputs[index].name;
        self.arguments.insert(tensor, name.clone());
        if self.argument_nodes.get(&tensor.node).is_none_or(|(port, _)| tensor.port < *port) {
            self.argument_nodes.insert(tensor.node, (tensor.port, name.clone()));
        }
    }

    /// Says that a node is in the body.
    pub fn name_node(&mut self, id: NodeId, name: Name) {
        self.nodes.insert(id, name);
    }

    /// Whether a node is in the body.
    pub fn has_node(&self, id: NodeId) -> bool {
        self.nodes.contains_key(&id)
    }

    /// The name of a node of the body, or else of the first argument that it gives.
    pub(crate) fn name_of(&self, id: NodeId) -> Option<&Name> {
        self.nodes.get(&id).or_else(|| Some(&self.argument_nodes.get(&id)?.1))
    }

    /// `argument`, or `node:output:index`.
    fn reference(&self, tensor: Output) -> Option<String> {
        if let Some(argument) = self.arguments.get(&tensor) {
            return Some(argument.to_string());
        }
        let (name, node) = (self.nodes.get(&tensor.node)?, &self.graph[tensor.node]);
        let signature = self.graph.signature(node).ok()?;
        let (output, index) = signature.locate(&signature.outputs, &node.attrs, tensor.port as usize).ok()?;
        Some(format!("{name}:{}:{index}", output.name))
    }

    /// Appends a node that has been named, with these attributes.
    pub fn add_node(&mut self, id: NodeId, attrs: Attrs) -> Result<(), Outside> {
        let node = &self.graph[id];
        let mut inputs = Vec::new();
        for (slot, &input) in node.inputs().iter().enumerate() {
            inputs.push(self.reference(input).ok_or(Outside::Input(slot))?);
        }
        for (position, &control) in node.controls().iter().enumerate() {
            inputs.push(format!("^{}", self.name_of(control).ok_or(Outside::Control(position))?));
        }

        let mut copy = node.copy_as(self.nodes[&id].clone());
        copy.attrs = attrs;
        self.function.signature.is_stateful |= self.graph.signature(node).map_or(true, |op| op.is_stateful);
        self.function.body.push(NodeDef { node: copy, inputs });
        Ok(())
    }

    /// Returns a tensor as the signature's result with this index; none if it is no part of the function.
    pub fn add_result(&mut self, index: usize, tensor: Output) -> Option<()> {
        let reference = self.reference(tensor)?;
        self.function.returns.insert(self.function.signature.outputs[index].name.clone(), reference);
        Some(())
    }

    /// Makes a named node run in every call. Says whether `name` was free.
    pub fn add_control_result(&mut self, id: NodeId, name: Name) -> bool {
        let Some(node) = self.name_of(id).filter(|_| !self.function.control_returns.contains_key(&name)) else {
            return false;
        };
        self.function.control_returns.insert(name.clone(), node.clone());
        self.function.signature.control_outputs.push(name);
        true
    }
}
