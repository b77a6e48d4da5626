//! A function's body, readied to be run a second time within its gradient, and the functions that are made from it.
//!
//! TensorFlow's Python rewrites the forward nodes to keep their intermediate values. Nodes that a session may have run
//! cannot change, so we compute those values again. That is right only if nothing on the way draws or changes state.

use std::sync::Arc;

use tfgraph_cc_ops::Scope;
use tfgraph_graph_ir::{
    DType, FuncRef, Function, Graph, Node, NodeId, Output, Properties, Result, Role, error, require,
};

use crate::{Body, HandleFlows, Inliner, Runtime, allow_inlining, callee};

/// The attribute of an `_Arg` that is a variable's handle: the dtype of its value.
const VARIABLE_TYPE: &str = "_variable_type";
/// Beyond this, calls stay calls.
const MAX_INLINED_NODES: usize = 100_000;

/// The dtype of the variable that a handle stands for, if it is known to be a variable's.
pub(super) fn variable_type(graph: &Graph, mut handle: Output) -> Option<DType> {
    for _ in 0..graph.len() {
        let node = &graph[handle.node];
        handle = match node.op() {
            "VarHandleOp" => return node.attr("dtype").ok(),
            "_Arg" => return node.attr(VARIABLE_TYPE).ok(),
            "Identity" | "IdentityN" | "While" | "StatelessWhile" => *node.inputs().get(handle.port as usize)?,
            _ => return None,
        };
    }
    None
}

#[derive(Clone)]
pub(super) struct Replay {
    pub(super) body: Body,
    /// The arguments that are variables which the function may write.
    written: Vec<NodeId>,
}

impl Replay {
    /// The body of a function that is called with `args`.
    pub(super) fn new(scope: &Scope, func: &FuncRef, args: &[Output]) -> Result<Self> {
        let runtime = scope.with_graph(Runtime::new);
        let mut body = Arc::unwrap_or_clone(runtime.instantiate(func)?);
        body.graph.verify()?;
        let given: Vec<DType> = args.iter().filter_map(|&arg| scope.dtype(arg)).collect();
        require!(body.arg_types()? == given, "function {:?} does not take {given:?}", func.name);

        let mut flows = HandleFlows::new(&body.graph);
        let mut written = Vec::new();
        for (&arg, &outer) in body.args.iter().zip(args) {
            let Some(dtype) = scope.with_graph(|graph| variable_type(graph, outer)) else { continue };
            body.graph.attrs_mut(arg).set(VARIABLE_TYPE, dtype);
            if flows.follow(&body.graph, arg.into()).is_none() {
                written.push(arg);
            }
        }

        inline_calls(&mut body.graph)?;
        body.graph.verify()?;
        // Without its writes, nothing needs ordering.
        for id in body.graph.ids() {
            body.graph.clear_controls(id);
        }
        body.control_results.clear();
        Ok(Self { body, written })
    }

    /// Adds the body, with only the nodes that its results need, to the library.
    pub(super) fn define(mut self, scope: &Scope, purpose: &str) -> Result<FuncRef> {
        self.prune();
        let graph = &self.body.graph;
        let called = graph.library.reachable_from(graph.nodes().map(|(_, node)| node));
        let nested = called.iter().flat_map(|function| &function.body).map(|item| &item.node);
        let refuse =
            |reason: String| error!(Unimplemented, "its gradient needs the function's values again, but {reason}");
        if let Some(node) = graph.nodes().map(|(_, node)| node).chain(nested).find(|node| !is_repeatable(node)) {
            return Err(refuse(format!("{node} would give others, or would have its effect twice")));
        }
        if let Some(&arg) = self.written.iter().find(|&&arg| !graph[arg].uses().is_empty()) {
            return Err(refuse(format!(
                "the function changes the variable {:?} that they follow from",
                graph[arg].name()
            )));
        }
        add_function(scope, &self.body, purpose)
    }

    pub(super) fn prune(&mut self) {
        self.body.graph.retain_needed([&self.body.args[..], &self.body.results].concat());
    }
}

fn is_repeatable(node: &Node) -> bool {
    let is_harmless = matches!(
        node.op(),
        "_Arg"
            | "_Retval"
            | "Assert"
            | "CheckNumerics"
            | "CheckNumericsV2"
            | "LookupTableFindV2"
            | "LookupTableSizeV2"
            | "SymbolicGradient"
    );
    let calls =
        node.registered_op().is_none() || matches!(node.role(), Role::Call | Role::If | Role::Case | Role::While);
    // A random stream counts as only read, since it may go if nothing uses it.
    let only_reads = node.has(Properties::ONLY_READS) && node.attr_value("seed").is_none();
    node.is_pure() || only_reads || is_harmless || calls
}

/// One flat body is computed again once; nested ones would be at every level.
fn inline_calls(graph: &mut Graph) -> Result<()> {
    let library = graph.library.clone();
    allow_inlining(graph);
    let (runtime, mut inliner) = (Runtime::new(graph), Inliner::default());
    let is_plain_call = |node: &Node| {
        node.op() != "SymbolicGradient"
            && callee(&library, node).is_some_and(|func| library.gradient(&func.name).is_none())
    };
    let mut pending: Vec<NodeId> = graph.nodes().filter(|(_, node)| is_plain_call(node)).map(|(id, _)| id).collect();
    while let Some(id) = pending.pop().filter(|_| graph.id_bound() < MAX_INLINED_NODES) {
        let Some(body) = Inliner::inlinable(&runtime, graph, id) else { continue };
        let first_new = graph.id_bound();
        inliner.inline(&runtime, graph, id, &body, false, false)?;
        pending.extend(graph.nodes_since(first_new).filter(|(_, node)| is_plain_call(node)).map(|(id, _)| id));
    }
    graph.library = library;
    Ok(())
}

/// Adds a body to the scope's library under a free name, with the functions that it has brought along.
fn add_function(scope: &Scope, body: &Body, purpose: &str) -> Result<FuncRef> {
    let known = scope.with_graph(|graph| graph.library.clone());
    for function in body.graph.library.functions().filter(|function| known.get(function.name()).is_none()) {
        scope.define(Function::clone(function));
    }
    let name = scope.with_graph(|graph| graph.library.free_name(&format!("{purpose}_")));
    scope.define(body.to_function(&*name)?);
    Ok(FuncRef::new(name))
}

/// Goes on building a body: `build` gives its results, in place of any that it had.
pub(super) fn with_results(body: &mut Body, build: impl FnOnce(&Scope) -> Result<Vec<Output>>) -> Result<()> {
    body.graph.remove(&std::mem::take(&mut body.results));
    let scope = Scope::over(std::mem::take(&mut body.graph));
    let results: Vec<Output> = build(&scope)?.into_iter().map(|result| scope.identity(result)).collect();
    body.graph = scope.into_graph()?;
    for result in results {
        let dtype = body.graph.output_type(result)?.dtype;
        body.add_result("result", result, dtype);
    }
    Ok(())
}

/// Adds a new function, whose arguments have the dtypes of `like`, to the library.
pub(super) fn function_of(
    scope: &Scope,
    purpose: &str,
    like: &[Output],
    build: impl FnOnce(&Scope, &[Output]) -> Result<Vec<Output>>,
) -> Result<FuncRef> {
    let mut body = Body::new(scope.with_graph(Graph::without_nodes));
    let args: Vec<Output> = dtypes(scope, like).into_iter().map(|dtype| body.add_arg("arg", dtype)).collect();
    with_results(&mut body, |scope| build(scope, &args))?;
    add_function(scope, &body, purpose)
}

pub(super) fn dtypes(scope: &Scope, tensors: &[Output]) -> Vec<DType> {
    tensors.iter().filter_map(|&tensor| scope.dtype(tensor)).collect()
}

/// The results of a function that has no attributes.
pub(super) fn call(scope: &Scope, func: &FuncRef, args: &[Output]) -> Result<Vec<Output>> {
    let results = scope.with_graph(Runtime::new).instantiate(func)?.result_types()?;
    let node = Node::new(scope.name_for("StatefulPartitionedCall"), "StatefulPartitionedCall");
    let node = node.with("f", func.clone()).with("Tin", dtypes(scope, args)).with("Tout", results);
    Ok(scope.outputs(scope.add_node(node, args)))
}
