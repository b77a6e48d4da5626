//! Treating the variables that a plan only reads as constants.

use std::sync::Arc;

use hashbrown::{HashMap, HashSet};
use tfgraph_functions::{Body, Runtime, callee};
use tfgraph_graph_ir::{DType, FuncRef, Graph, Node, NodeId, Object, Output, PartialShape, Result, Tensor};
use tfgraph_kernels::{Context, Environment, Serial, Site, Variable, make_kernel};

/// A variable whose value a plan holds, and its version at that time.
pub(crate) struct Frozen {
    variable: Arc<Variable>,
    version: u64,
}

impl Frozen {
    pub(crate) fn is_current(&self) -> bool {
        self.variable.version() == self.version
    }

    /// The same variable, as it is now.
    pub(crate) fn renewed(&self) -> Self {
        Self { variable: self.variable.clone(), version: self.variable.version() }
    }
}

/// A variable whose declared shape a plan relies on. Another plan's assignment may give it any other.
pub(crate) struct Declared {
    variable: Arc<Variable>,
    shape: PartialShape,
}

impl Declared {
    pub(crate) fn holds(&self) -> bool {
        self.variable.get().is_none_or(|value| self.shape.admits(value.shape()))
    }
}

/// Drops the declared shapes that the variables' values contradict, and lists the others.
pub(crate) fn check_declared_shapes(graph: &mut Graph, environment: &Environment) -> Result<Vec<Declared>> {
    let nodes: Vec<NodeId> = graph.nodes().filter(|(_, node)| node.is_variable()).map(|(id, _)| id).collect();
    let mut holding = Vec::new();
    for id in nodes {
        let Some(variable) = variable_of(&graph[id], environment)? else { continue };
        let declared = Declared { variable, shape: graph[id].attr("shape")? };
        if declared.holds() {
            holding.push(declared);
        } else {
            graph.attrs_mut(id).set("shape", PartialShape::unknown());
        }
    }
    Ok(holding)
}

/// The session's variable that a node stands for.
pub(crate) fn variable_of(node: &Node, environment: &Environment) -> Result<Option<Arc<Variable>>> {
    let (context, mut outputs) = (Context::new(environment, &Serial), Vec::new());
    make_kernel(&Site::new(node, context, Vec::new())?)?.compute(&context, &mut [], &mut outputs)?;
    Ok(outputs.first().and_then(|handle| handle.item::<Object>().ok()?.downcast().ok()))
}

/// Replaces each variable that the body never writes by a constant: its value if it is a reference variable, and
/// otherwise a handle to a copy that nobody else can reach. Constant folding then reads through that handle.
pub(crate) fn freeze_read_only(body: &mut Body, environment: &Environment) -> Result<Vec<Frozen>> {
    let graph = &mut body.graph;
    let nodes: Vec<NodeId> = graph.nodes().filter(|(_, node)| node.is_variable()).map(|(id, _)| id).collect();
    // A handle from elsewhere could be any variable's.
    let has_other_handles = || {
        let functions = graph.library.reachable_from(graph.nodes().map(|(_, node)| node));
        functions.iter().flat_map(|function| &function.body).any(|item| item.node.is_variable())
            || body.args.iter().any(|&id| graph.dtype(id.into()) == Some(DType::Resource))
    };
    if nodes.is_empty() || has_other_handles() {
        return Ok(Vec::new());
    }

    let mut flows = HandleFlows::new(graph);
    let (mut found, mut written) = (Vec::new(), HashSet::new());
    for id in nodes {
        let Some(variable) = variable_of(&graph[id], environment)? else { continue };
        if !flows.is_only_read(graph, id) {
            written.insert(Arc::as_ptr(&variable));
        }
        found.push((id, variable));
    }
    let mut frozen = Vec::new();
    for (id, variable) in found.into_iter().filter(|(_, variable)| !written.contains(&Arc::as_ptr(variable))) {
        let version = variable.version();
        if let Some(value) = variable.get().filter(|value| graph[id].attr("dtype") == Ok(value.dtype())) {
            let constant = if graph[id].op() == "VarHandleOp" { private_handle(variable.name(), value) } else { value };
            graph.redefine(id, Node::constant("", constant));
            frozen.push(Frozen { variable, version });
        }
    }
    Ok(frozen)
}

fn private_handle(name: &str, value: Tensor) -> Tensor {
    let copy = Arc::new(Variable::new(name));
    *copy.write() = Some(value);
    copy.handle()
}

/// Follows handles through graphs and calls, to see whether anything but a read gets them.
pub(crate) struct HandleFlows {
    runtime: Runtime,
    /// For a function's argument: the results that it reaches, or none if it may be written.
    summaries: HashMap<(*const Body, usize), Option<Vec<usize>>>,
    depth: usize,
}

impl HandleFlows {
    const MAX_DEPTH: usize = 64;

    pub(crate) fn new(graph: &Graph) -> Self {
        Self { runtime: Runtime::new(graph), summaries: HashMap::new(), depth: 0 }
    }

    pub(crate) fn is_only_read(&mut self, graph: &Graph, variable: NodeId) -> bool {
        if graph[variable].op() == "VarHandleOp" {
            return self.follow(graph, variable.into()).is_some_and(|results| results.is_empty());
        }
        graph[variable].uses().iter().all(|input| {
            let node = &graph[input.node];
            let port = graph.signature(node).and_then(|op| op.port_type(&op.inputs, &node.attrs, input.slot as usize));
            port.is_ok_and(|port| !port.is_ref)
        })
    }

    /// The indices of the `_Retval` nodes that a handle reaches, or none if it may be written.
    fn follow(&mut self, graph: &Graph, handle: Output) -> Option<Vec<usize>> {
        let (mut pending, mut seen, mut results) = (vec![handle], HashSet::new(), Vec::new());
        while let Some(handle) = pending.pop() {
            if !seen.insert(handle) {
                continue;
            }
            for input in graph.uses_of(handle) {
                let (node, slot) = (&graph[input.node], input.slot as usize);
                let onward = match node.op() {
                    "ReadVariableOp" | "ResourceGather" | "ResourceGatherNd" | "VariableShape"
                    | "VarIsInitializedOp" => vec![],
                    "Identity" | "Enter" | "Exit" | "Merge" | "NextIteration" => vec![0],
                    "IdentityN" => vec![slot],
                    "Switch" => vec![0, 1],
                    "_Retval" => {
                        results.push(node.attr("index").ok()?);
                        vec![]
                    }
                    _ => self.through_call(node, slot)?,
                };
                pending.extend(onward.into_iter().map(|port| input.node.output(port)));
            }
        }
        Some(results)
    }

    /// The outputs of a call that the handle in one of its inputs reaches.
    fn through_call(&mut self, node: &Node, slot: usize) -> Option<Vec<usize>> {
        match node.op().trim_start_matches("Stateless") {
            "While" => {
                self.summary(node.attr("cond").ok()?, slot)?;
                self.summary(node.attr("body").ok()?, slot)?.iter().all(|&result| result == slot).then(|| vec![slot])
            }
            "If" | "Case" => {
                let branches = node.attrs.iter().flat_map(|(_, value)| value.funcs());
                branches
                    .map(|branch| self.summary(branch, slot.checked_sub(1)?))
                    .collect::<Option<Vec<_>>>()
                    .map(|all| all.concat())
            }
            _ => self.summary(&callee(self.runtime.library(), node)?, slot),
        }
    }

    fn summary(&mut self, func: &FuncRef, arg: usize) -> Option<Vec<usize>> {
        let body = self.runtime.instantiate(func).ok().filter(|_| self.depth < Self::MAX_DEPTH)?;
        let key = (Arc::as_ptr(&body), arg);
        if let Some(known) = self.summaries.get(&key) {
            return known.clone();
        }
        // A recursive call finds this, and counts as a write.
        self.summaries.insert(key, None);
        self.depth += 1;
        let results = body.args.get(arg).and_then(|&id| self.follow(&body.graph, id.into()));
        self.depth -= 1;
        self.summaries.insert(key, results.clone());
        results
    }
}
