//! What is drawn of a graph or function, whatever the form.

use std::collections::HashMap;

use tfgraph_graph_ir::{ArgType, Attrs, DType, Function, Graph, Node, NodeId, Output, PartialShape, Shapes};
use tfgraph_session::KernelEvaluator;

use crate::{describe, inspect};

/// Scopes that nest deeper are part of the node's label.
const MAX_SCOPE_DEPTH: usize = 16;

pub(super) struct Picture {
    pub(super) title: String,
    /// Its nodes are in topological order, as far as it has one.
    pub(super) graph: Graph,
    shapes: Shapes,
    /// For each node, whether it is a constant or a variable, or only hands one on.
    is_stored: Vec<bool>,
}

impl Picture {
    pub(super) fn of_graph(graph: &Graph) -> Self {
        Self::new("whole graph", graph)
    }

    fn new(title: &str, graph: &Graph) -> Self {
        let graph = graph.sorted();
        let mut is_stored = vec![false; graph.id_bound()];
        for (id, node) in graph.nodes() {
            is_stored[id.index()] = match (node.op(), node.inputs()) {
                ("Const", _) => true,
                ("_Arg", _) => graph.dtype(id.into()) == Some(DType::Resource),
                ("Identity" | "ReadVariableOp", [input]) => is_stored[input.node.index()],
                _ => inspect::is_variable(node),
            };
        }
        Self { title: title.into(), shapes: Shapes::infer(&graph, Some(&KernelEvaluator)), graph, is_stored }
    }

    /// Unlike instantiating a function, this needs no values for its attributes and accepts unknown ops.
    pub(super) fn of_function(function: &Function, within: &Graph) -> Self {
        let mut graph = within.without_nodes();
        let mut ids = HashMap::new();
        let boundary = |name: &str, op: &str, dtype: &ArgType| match dtype {
            ArgType::Fixed(dtype) => Node::new(name, op).with("T", *dtype),
            _ => Node::new(name, op),
        };
        for (position, arg) in (0..).zip(&function.signature.inputs) {
            let mut node = boundary(&arg.name, "_Arg", &arg.dtype);
            for (name, value) in function.arg_attrs.get(&position).into_iter().flat_map(Attrs::iter) {
                node.attrs.set(name, value.clone());
            }
            let declared = function.attrs.get("_input_shapes").and_then(|shapes| shapes.get::<&[_]>().ok());
            if let Some(shape) = declared.and_then(|shapes| shapes.get(position as usize)) {
                node.attrs.set("_shape", shape.clone());
            }
            ids.insert(&*arg.name, graph.add_unique(node, &[]));
        }
        let body: Vec<_> = function.body.iter().map(|item| graph.add_unique(item.node.clone(), &[])).collect();
        let in_body: HashMap<_, _> = function.body.iter().map(|item| &**item.node.name()).zip(body.clone()).collect();
        let connect = |graph: &mut Graph, id: NodeId, reference: &str| {
            let mut parts = reference.trim_start_matches('^').split(':');
            let (name, output) = (parts.next().unwrap_or_default(), parts.next());
            let Some(&source) = ids.get(name).filter(|_| output.is_none()).or(in_body.get(name)) else { return };
            if reference.starts_with('^') {
                return graph.add_control(source, id);
            }
            let index: u32 = parts.next().and_then(|index| index.parse().ok()).unwrap_or(0);
            let first = output.and_then(|output| first_port(graph, source, output)).unwrap_or(0);
            graph.push_input(id, source.output(first + index as usize));
        };
        for (item, &id) in function.body.iter().zip(&body) {
            item.inputs.iter().for_each(|reference| connect(&mut graph, id, reference));
        }
        for result in &function.signature.outputs {
            let id = graph.add_unique(boundary(&result.name, "_Retval", &result.dtype), &[]);
            function.returns.get(&result.name).inspect(|reference| connect(&mut graph, id, reference));
        }
        Self::new(function.name(), &graph)
    }

    /// Whether a node is a weight or setting of the nodes that read it, and is better shown with them.
    pub(super) fn is_attached(&self, id: NodeId) -> bool {
        self.is_stored[id.index()] && !self.graph[id].uses().is_empty()
    }

    pub(super) fn shape_of(&self, output: Output) -> PartialShape {
        describe::known_shape(&self.graph, &self.shapes, output)
    }

    /// A tensor's dtype and shape, as briefly as can be.
    pub(super) fn type_of(&self, output: Output) -> String {
        describe::tensor_type(self.graph.dtype(output), &self.shape_of(output))
    }
}

/// The port at which a node's output argument with this name begins.
fn first_port(graph: &Graph, id: NodeId, output: &str) -> Option<usize> {
    let signature = graph.signature(&graph[id]).ok()?;
    let position = signature.outputs.iter().position(|arg| *arg.name == *output)?;
    signature.port_count(&signature.outputs[..position], &graph[id].attrs).ok()
}

/// A node's scopes, outermost first, and then the rest of its name.
pub(super) fn name_parts(node: &Node) -> Vec<&str> {
    node.name().splitn(MAX_SCOPE_DEPTH + 1, '/').collect()
}
