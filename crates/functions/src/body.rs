//! An instantiated function, and the way back to a definition.

use hashbrown::HashSet;
use tfgraph_graph_ir::{
    Arg, DType, Function, Graph, Name, Node, NodeDef, NodeId, Output, Properties, Result, Signature, invalid_argument,
};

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
        let id = self.graph.add_unique(Node::new(name, "_Arg").with("T", dtype).with("index", self.args.len()), &[]);
        self.args.push(id);
        id.into()
    }

    /// Appends a result.
    pub fn add_result(&mut self, name: &str, value: Output, dtype: DType) -> NodeId {
        let node = Node::new(name, "_Retval").with("T", dtype).with("index", self.results.len());
        let id = self.graph.add_unique(node, &[value]);
        self.results.push(id);
        id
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
        let mut names: Vec<Option<Name>> = vec![None; graph.id_bound()];
        self.args.iter().zip(&signature.inputs).for_each(|(id, arg)| names[id.index()] = Some(arg.name.clone()));
        let name_of = |id: NodeId| names[id.index()].as_ref().unwrap_or(graph[id].name());
        let reference = |output: Output| match &names[output.node.index()] {
            Some(argument) => Ok(argument.to_string()),
            None => output_reference(graph, output, name_of(output.node)),
        };

        let mut function = Function::new(signature);
        for (_, node) in graph.nodes().filter(|(_, node)| !matches!(node.op(), "_Arg" | "_Retval")) {
            let controls = node.controls().iter().map(|&control| Ok(format!("^{}", name_of(control))));
            let inputs = node.inputs().iter().map(|&input| reference(input)).chain(controls).collect::<Result<_>>()?;
            function.signature.is_stateful |= graph.signature(node).map_or(true, |signature| signature.is_stateful);
            function.body.push(NodeDef { node: node.copy_as(node.name().clone()), inputs });
        }
        for (index, &id) in self.results.iter().enumerate() {
            if !graph[id].controls().is_empty() {
                return Err(invalid_argument!("{} has a control input, which a function cannot express", graph[id]));
            }
            function.returns.insert(function.signature.outputs[index].name.clone(), reference(self.result(index))?);
        }
        for id in self.effects() {
            if function.control_returns.insert(name_of(id).clone(), name_of(id).clone()).is_none() {
                function.signature.control_outputs.push(name_of(id).clone());
            }
        }
        Ok(function)
    }
}

/// How a function body spells a tensor whose producer it calls `name`: `name:output:index`.
pub fn output_reference(graph: &Graph, output: Output, name: &str) -> Result<String> {
    let node = &graph[output.node];
    let signature = graph.signature(node)?;
    let (arg, index) = signature.locate(&signature.outputs, &node.attrs, output.port as usize)?;
    Ok(format!("{name}:{}:{index}", arg.name))
}
