//! Inlining calls and `SymbolicGradient`, down to the last level.

use hashbrown::{HashMap, HashSet};
use tfgraph_functions::{Body, Inliner, Runtime, callee};
use tfgraph_graph_ir::{Attrs, Library, Name, Node, Result};
use tfgraph_optimizer_core::{Context, Guards, Item, Stage, Target};

pub(crate) const INLINE: Stage = Stage::exact("inline-calls", "A call or SymbolicGradient => the body of its function");

/// Functions that each call the next one twice would otherwise grow the graph exponentially.
const MAX_NODES: usize = 1_000_000;

/// The functions from which a chain of calls can go on for ever.
pub(crate) fn recursive_functions(library: &Library) -> HashSet<Name> {
    let mut callers: HashMap<&Name, Vec<&Name>> = HashMap::new();
    let mut open_callees: HashMap<&Name, usize> = HashMap::new();
    for function in library.functions() {
        let callees: HashSet<&Name> =
            function.body.iter().flat_map(|item| library.named_by(&item.node)).map(|callee| callee.name()).collect();
        open_callees.insert(function.name(), callees.len());
        callees.into_iter().for_each(|callee| callers.entry(callee).or_default().push(function.name()));
    }
    let mut finite: Vec<&Name> = open_callees.iter().filter(|(_, open)| **open == 0).map(|(name, _)| *name).collect();
    while let Some(name) = finite.pop() {
        for &caller in callers.get(name).into_iter().flatten() {
            open_callees.entry(caller).and_modify(|open| *open -= 1);
            finite.extend((open_callees[caller] == 0).then_some(caller));
        }
    }
    open_callees.into_iter().filter(|(_, open)| *open > 0).map(|(name, _)| name.clone()).collect()
}

pub(crate) fn asks_for_xla(attrs: &Attrs) -> bool {
    attrs.get("_XlaMustCompile").is_some_and(|value| value.get() == Ok(true))
}

/// Such a resource goes by its node's name, which inlining would change.
fn has_anonymous_resource(body: &Body) -> bool {
    body.graph.nodes().any(|(_, node)| !node.is_pure() && node.attr("shared_name") == Ok(""))
}

pub(crate) fn inline_calls(item: &mut Item, context: &mut Context<'_>) -> Result<()> {
    let library = item.graph.library.clone();
    let is_call = |node: &Node| !node.is_pure() && callee(&library, node).is_some();
    if !context.is_enabled(&INLINE) || !item.graph.nodes().any(|(_, node)| is_call(node)) {
        return Ok(());
    }
    let order = item.graph.best_effort_order();
    let guards = Guards::new(&item.graph, &order)?;
    let runtime = Runtime::new(&item.graph);
    let recursive = recursive_functions(&library);
    let calls = order.into_iter().rev().filter(|&id| is_call(&item.graph[id]));
    let mut pending: Vec<_> = calls.map(|id| (id, guards.is_conditional(id))).collect();
    let mut inliner = Inliner::default();
    let before = context.changes();
    while let Some((id, may_be_dead)) = pending.pop() {
        (context.proceed)()?;
        let node = &item.graph[id];
        let name = item.graph[id].name().clone();
        let named = library.named_by(node);
        let body = Inliner::inlinable(&runtime, &item.graph, id);
        let obstacle = match &body {
            _ if item.has_fed_output(id) => "an output may be fed",
            _ if named.iter().any(|function| recursive.contains(function.name())) => "it is recursive",
            _ if context.target == Target::Portable
                && (asks_for_xla(&node.attrs) || named.iter().any(|function| asks_for_xla(&function.attrs))) =>
            {
                "it asks for XLA"
            }
            None => "it is marked _noinline, has dataflow control flow or cannot be instantiated",
            Some(body) if has_anonymous_resource(body) => "it makes a resource that has no shared_name",
            Some(body) if item.graph.len() + body.graph.len() > MAX_NODES || !context.is_enabled(&INLINE) => {
                "the graph would be too large"
            }
            Some(body) => {
                let (first_new, keeps_name) = (item.graph.id_bound(), item.is_preserved(id));
                if inliner.inline(&runtime, &mut item.graph, id, body, may_be_dead, keeps_name).is_ok() {
                    let added = item.graph.nodes_since(first_new).rev();
                    pending.extend(added.filter(|(_, node)| is_call(node)).map(|(id, _)| (id, may_be_dead)));
                    context.fired(&INLINE, &name);
                    continue;
                }
                "it does not fit its function"
            }
        };
        context.refused(&INLINE, &name, obstacle);
    }
    if context.changes() > before {
        item.forget_shapes();
    }
    Ok(())
}
