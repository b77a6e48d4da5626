//! An instantiated function, and the way back to a definition.

use hashbrown::HashSet;
use tfgraph_graph_ir::{
    Arg, Callee, DType, Function, Graph, Instance, Name, Node, NodeId, Output, Properties, Result, Signature,
    invalid_argument,
};

use crate::FunctionWriter;

/// A function with all its attributes bound, as a graph.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Body {
    /// The nodes, with the library that they may call.
    pub graph: Graph,
    /// The `_Arg` nodes, by index.
    pub args: Vec<NodeId>,
    /// The `_Retval` nodes, by index.
    pub results: Vec<NodeId>,
    /// The nodes that run in every call although no result needs them.
    pub control_results: Vec<NodeId>,
}

impl Body {
    /// A body with no arguments or results yet.
    pub fn new(graph: Graph) -> Self {
        Self { graph, ..Self::default() }
    }

    /// Appends an argument.
    pub fn add_arg(&mut self, name: &str, dtype: DType) -> Output {
        self.graph.add_arg(&mut self.args, name, dtype).into()
    }

    /// Appends a result.
    pub fn add_result(&mut self, name: &str, value: Output, dtype: DType) -> NodeId {
        self.graph.add_result(&mut self.results, name, value, dtype)
    }

    pub(crate) fn of(Instance { graph, args, results, control_results }: Instance) -> Self {
        Self { graph, args, results, control_results }
    }

    /// The body, for shape inference.
    #[doc(hidden)]
    pub fn callee(&self) -> Callee<'_> {
        Callee { graph: &self.graph, args: &self.args, results: &self.results }
    }

    /// The tensor that a result returns.
    pub fn result(&self, index: usize) -> Output {
        self.graph[self.results[index]].inputs()[0]
    }

    /// The dtypes of the arguments.
    pub fn arg_types(&self) -> Result<Vec<DType>> {
        self.args.iter().map(|&id| self.graph[id].attr("T")).collect()
    }

    /// The dtypes of the results.
    pub fn result_types(&self) -> Result<Vec<DType>> {
        self.results.iter().map(|&id| self.graph[id].attr("T")).collect()
    }

    /// The control results, and the nodes with a side effect that neither those nor the results need.
    pub fn effects(&self) -> Vec<NodeId> {
        let needed = self.graph.needed_by(self.results.iter().chain(&self.control_results).copied(), |_| false);
        let stray = self.graph.nodes().filter(|(id, node)| !needed[id.index()] && self.has_effect(node));
        self.control_results.iter().copied().chain(stray.map(|(id, _)| id)).collect()
    }

    /// Whether a node must run in every call, even if no result needs it.
    pub fn has_effect(&self, node: &Node) -> bool {
        let is_stateful = self.graph.signature(node).is_ok_and(|signature| signature.is_stateful);
        is_stateful && !matches!(node.op(), "_Arg" | "_Retval") && !node.has(Properties::ONLY_READS)
    }

    /// The nodes that keep all others alive: arguments, results and [`effects`](Self::effects).
    pub fn roots(&self) -> Vec<NodeId> {
        [&self.args[..], &self.results, &self.effects()].concat()
    }

    /// A definition without attributes that instantiates to this body, but for the names of arguments and results.
    pub fn to_function(&self, name: impl Into<Name>) -> Result<Function> {
        let graph = &self.graph;
        let mut taken: HashSet<String> = graph.nodes().map(|(_, node)| node.name().to_string()).collect();
        let mut fresh = |prefix: &str, index: usize| {
            let mut name = format!("{prefix}{index}");
            while !taken.insert(name.clone()) {
                name.push('_');
            }
            name
        };
        let mut signature = Signature::new(name);
        signature.inputs =
            (self.arg_types()?.into_iter().enumerate()).map(|(i, dtype)| Arg::new(fresh("arg", i), dtype)).collect();
        signature.outputs =
            (self.result_types()?.into_iter().enumerate()).map(|(i, dtype)| Arg::new(fresh("ret", i), dtype)).collect();
        let inner = || graph.nodes().filter(|(_, node)| !matches!(node.op(), "_Arg" | "_Retval"));
        let mut writer = FunctionWriter::new(graph, signature);
        for (index, &id) in self.args.iter().enumerate() {
            writer.name_argument(id.into(), index);
        }
        for (id, node) in inner() {
            writer.name_node(id, node.name().clone());
        }

        let dangling = |id: NodeId| invalid_argument!("{} reads what a function cannot name", graph[id]);
        for (id, node) in inner() {
            writer.add_node(id, node.attrs.clone()).map_err(|_| dangling(id))?;
        }
        for (index, &id) in self.results.iter().enumerate() {
            if !graph[id].controls().is_empty() {
                return Err(invalid_argument!("{} has a control input, which a function cannot express", graph[id]));
            }
            writer.add_result(index, self.result(index)).ok_or_else(|| dangling(id))?;
        }
        for id in self.effects() {
            // A node that is listed twice runs once all the same.
            writer.add_control_result(id, writer.name_of(id).ok_or_else(|| dangling(id))?.clone());
        }
        Ok(writer.function)
    }
}
