//! Where the handles of variables go.

use std::sync::Arc;

use hashbrown::{HashMap, HashSet};
use tfgraph_graph_ir::{FuncRef, Graph, Node, NodeId, Output, Role};

use crate::{Body, Runtime, callee};

/// Follows handles through graphs and calls, to see whether anything but a read gets them.
#[derive(Debug)]
pub struct HandleFlows {
    runtime: Runtime,
    /// For a function's argument: the results that it reaches, or none if it may be written.
    summaries: HashMap<(*const Body, usize), Option<Vec<usize>>>,
    depth: usize,
}

impl HandleFlows {
    const MAX_DEPTH: usize = 64;

    /// For the functions of this graph.
    pub fn new(graph: &Graph) -> Self {
        Self { runtime: Runtime::new(graph), summaries: HashMap::new(), depth: 0 }
    }

    /// Whether nothing in the graph can write a variable through this node.
    pub fn is_only_read(&mut self, graph: &Graph, variable: NodeId) -> bool {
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
    pub(crate) fn follow(&mut self, graph: &Graph, handle: Output) -> Option<Vec<usize>> {
        let mut pending = vec![handle];
        let mut seen = HashSet::new();
        let mut results = Vec::new();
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
        match node.role() {
            Role::While => {
                self.summary(node.attr("cond").ok()?, slot)?;
                self.summary(node.attr("body").ok()?, slot)?.iter().all(|&result| result == slot).then(|| vec![slot])
            }
            Role::If | Role::Case => {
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
