//! Replacing nodes by calls of functions that compute the same from other ops.

use std::cell::OnceCell;
use std::sync::Arc;

use hashbrown::HashMap;
use tfgraph_graph_ir::{
    Attrs, DType, Error, FuncRef, Function, Graph, Library, Name, Node, NodeId, PortType, Result, Shapes,
};

/// Which of a graph's functions are lowered, beside its own nodes.
#[derive(Clone, Copy, Debug)]
pub enum Reach {
    /// All.
    Library,
    /// Those that its nodes can call.
    Called,
}

/// A node in the graph or function body that holds it.
#[derive(Debug)]
pub struct Place<'a> {
    /// The graph or body.
    pub graph: &'a Graph,
    /// The node.
    pub id: NodeId,
    /// The shapes in that graph, once something has inferred them.
    pub shapes: &'a OnceCell<Shapes>,
    /// A name that no function has.
    pub free_name: String,
    library: &'a mut Arc<Library>,
}

impl Place<'_> {
    /// Adds functions to the library, and gives a reference to the last.
    pub fn define(&mut self, functions: Vec<Function>) -> Result<FuncRef> {
        let last = FuncRef::new(functions.last().map(|function| function.name().clone()).unwrap_or_default());
        functions.into_iter().try_for_each(|function| Arc::make_mut(self.library).add(function))?;
        Ok(last)
    }
}

/// Replaces each node of an op that `lowers` by a call, with the same name, of the function that `function_for` gives.
/// Those ops have one output or list of outputs. A node stays if that fails, and its error is among those returned.
pub fn lower_ops(
    graph: &mut Graph,
    reach: Reach,
    lowers: fn(&str) -> bool,
    function_for: &mut dyn FnMut(Place<'_>) -> Result<FuncRef>,
) -> Vec<Error> {
    let holds_one = |function: &&Arc<Function>| function.body.iter().any(|item| lowers(item.node.op()));
    let mut functions: Vec<_> = graph.library.functions().filter(holds_one).cloned().collect();
    if matches!(reach, Reach::Called) && !functions.is_empty() {
        let called = graph.library.reachable_from(graph.nodes().map(|(_, node)| node));
        functions = called.into_iter().filter(holds_one).cloned().collect();
    }

    let mut lowering = Lowering { lowers, function_for, library: graph.library.clone(), refusals: Vec::new() };
    for (id, call) in lowering.calls_for(graph) {
        graph.redefine(id, call);
    }
    for function in functions {
        if let Err(error) = lowering.lower_function(&function, &graph.without_nodes()) {
            lowering.refusals.push(error);
        }
    }
    graph.library = lowering.library;
    lowering.refusals
}

struct Lowering<'a> {
    lowers: fn(&str) -> bool,
    function_for: &'a mut dyn FnMut(Place<'_>) -> Result<FuncRef>,
    library: Arc<Library>,
    refusals: Vec<Error>,
}

impl Lowering<'_> {
    fn lower_function(&mut self, function: &Function, empty: &Graph) -> Result<()> {
        let mut body = function.instantiate(&function.bind(&Attrs::default())?, empty)?;
        for (&index, attrs) in &function.arg_attrs {
            if let Some((&arg, shapes)) = body.args.get(index as usize).zip(attrs.get("_output_shapes")) {
                body.graph.attrs_mut(arg).set("_output_shapes", shapes.clone());
            }
        }
        let calls = self.calls_for(&body.graph);
        let calls: HashMap<Name, Node> = calls.into_iter().map(|(_, call)| (call.name().clone(), call)).collect();

        // A reference is `node:output` or `node:output:index`, and a call's list is named `output`.
        let respell = |reference: &mut String| {
            let mut parts: Vec<&str> = reference.split(':').collect();
            if parts.len() > 1 && calls.contains_key(parts[0]) {
                parts[1] = "output";
                *reference = parts.join(":");
            }
        };
        let mut lowered = function.clone();
        for item in &mut lowered.body {
            item.inputs.iter_mut().for_each(respell);
            if let Some(call) = calls.get(item.node.name()) {
                item.node = call.clone();
            }
        }
        lowered.returns.values_mut().for_each(respell);
        Arc::make_mut(&mut self.library).replace(lowered);
        Ok(())
    }

    fn calls_for(&mut self, graph: &Graph) -> Vec<(NodeId, Node)> {
        let (shapes, lowers) = (OnceCell::new(), self.lowers);
        let mut calls = Vec::new();
        for (id, node) in graph.nodes().filter(|(_, node)| lowers(node.op())) {
            match self.call_for(graph, id, &shapes) {
                Ok(call) => calls.push((id, call)),
                Err(error) => self.refusals.push(error.at(format_args!("at {node}"))),
            }
        }
        calls
    }

    fn call_for(&mut self, graph: &Graph, id: NodeId, shapes: &OnceCell<Shapes>) -> Result<Node> {
        let free_name = self.library.free_name("lowered");
        let function = (self.function_for)(Place { graph, id, shapes, free_name, library: &mut self.library })?;

        let node = &graph[id];
        let dtypes = |ports: Vec<PortType>| ports.iter().map(|port| port.dtype).collect::<Vec<DType>>();
        let is_stateful = self.library.get(&function.name).is_some_and(|function| function.signature.is_stateful);
        let op = if is_stateful { "StatefulPartitionedCall" } else { "PartitionedCall" };
        let mut call = Node::new(node.name().clone(), op)
            .with("Tin", dtypes(graph.input_types(id)?))
            .with("Tout", dtypes(graph.output_types(id)?))
            .with("f", function)
            .on(node.device.clone());
        // Notes such as `_output_shapes` and `_gradient_op_type` hold for the call too.
        for (name, value) in node.attrs.iter().filter(|(name, _)| name.starts_with('_') && !name.starts_with("_Xla")) {
            call.attrs.set(name, value.clone());
        }
        Ok(call)
    }
}
