//! Keras passes all of a model's state through the module and assigns it back, changed or not. An assignment of the
//! value that was read would keep its variable from being frozen, and so batch norm from being folded.

use std::sync::Arc;

use hashbrown::HashSet;
use tfgraph_functions::{Runtime, callee};
use tfgraph_graph_ir::{FuncRef, Function, Graph, Name, Node, Output};

/// An export wraps its module in fewer calls than this.
const MAX_DEPTH: usize = 8;

/// Turns each such assignment in the graph's functions into a `NoOp`.
pub(crate) fn remove(graph: &mut Graph) {
    let runtime = Runtime::new(graph);
    let has = |function: &Function, op: &str| function.body.iter().any(|item| item.node.op() == op);
    for function in runtime.library().functions() {
        if !has(function, "AssignVariableOp") || !has(function, "ReadVariableOp") {
            continue;
        }
        let Ok(body) = runtime.instantiate(&FuncRef::new(function.name().clone())) else { continue };
        let nodes = body.graph.nodes().map(|(_, node)| node);
        let idle: HashSet<&Name> = nodes.filter(|node| is_idle(&runtime, &body.graph, node)).map(Node::name).collect();
        if idle.is_empty() {
            continue;
        }

        let mut function = Function::clone(function);
        for item in function.body.iter_mut().filter(|item| idle.contains(item.node.name())) {
            item.node = Node::new(item.node.name().clone(), "NoOp");
            item.inputs.retain(|input| input.starts_with('^'));
        }
        Arc::make_mut(&mut graph.library).replace(function);
    }
}

/// Whether a node assigns a variable its own value, with no other write in the function that could come between.
fn is_idle(runtime: &Runtime, graph: &Graph, node: &Node) -> bool {
    let ("AssignVariableOp", &[handle, value]) = (node.op(), node.inputs()) else { return false };
    let source = &graph[origin(runtime, graph, value, 0).node];
    let other_uses = graph.uses_of(handle).filter(|input| graph[input.node].op() != "ReadVariableOp");
    source.op() == "ReadVariableOp" && source.inputs() == [handle] && other_uses.count() == 1
}

/// The tensor that `value` is a copy of, also by way of calls that return an argument.
fn origin(runtime: &Runtime, graph: &Graph, mut value: Output, depth: usize) -> Output {
    // A faulty graph may have a cycle.
    for _ in 0..graph.len() {
        let node = &graph[value.node];
        let slot = match node.op() {
            "Identity" | "IdentityN" | "EnsureShape" | "StopGradient" | "PreventGradient" => Some(value.port as usize),
            _ => returned_argument(runtime, node, value.port as usize, depth),
        };
        let Some(&input) = slot.and_then(|slot| node.inputs().get(slot)) else { break };
        value = input;
    }
    value
}

fn returned_argument(runtime: &Runtime, call: &Node, port: usize, depth: usize) -> Option<usize> {
    let function = callee(runtime.library(), call).filter(|_| depth < MAX_DEPTH)?;
    let body = runtime.instantiate(&function).ok().filter(|body| port < body.results.len())?;
    let source = origin(runtime, &body.graph, body.result(port), depth + 1);
    body.args.iter().position(|&arg| arg == source.node)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn assignments_left(steps: &str) -> usize {
        let text = format!(
            "function Model(state: f32) -> (same: f32, changed: f32) {{
                next = Neg(state) T=f32; return same = state; return changed = next
            }}
            function Serve(v: resource, w: resource) -> (y: f32) {{
                read = ReadVariableOp(v) dtype=f32; call = Model(read); {steps}; return y = read
            }}"
        );
        let mut graph: Graph = text.parse().unwrap();
        remove(&mut graph);
        graph.library.get("Serve").unwrap().body.iter().filter(|item| item.node.op() == "AssignVariableOp").count()
    }

    #[test]
    fn only_an_assignment_that_changes_nothing_goes() {
        assert_eq!(assignments_left("set = AssignVariableOp(v, call:same:0) dtype=f32"), 0);
        assert_eq!(assignments_left("set = AssignVariableOp(v, call:changed:0) dtype=f32"), 1);
        assert_eq!(assignments_left("set = AssignVariableOp(w, call:same:0) dtype=f32"), 1);
        let restores = "a = AssignVariableOp(v, call:changed:0) dtype=f32; b = AssignVariableOp(v, read) dtype=f32 ^a";
        assert_eq!(assignments_left(restores), 2);
    }
}
