//! The functions that a node runs: listing them, inlining one, and putting a changed copy in one's place.

use std::sync::Arc;

use tfgraph_functions::{Body, Inliner, Runtime, allow_inlining, callee};
use tfgraph_graph_ir::{
    AttrValue, Attrs, FuncRef, Graph, Library, Node, NodeId, Output, Result, Role, Use, invalid_argument,
};

/// Functions that each call the next one twice would otherwise grow the graph exponentially.
const MAX_NODES: usize = 1_000_000;
pub(super) const MAX_DEPTH: usize = 32;

/// In the order of the node's attributes, so a loop's body comes before its condition.
pub(super) fn funcs_of(library: &Library, node: &Node) -> Vec<FuncRef> {
    if node.registered_op().is_none() {
        return Vec::from_iter(callee(library, node));
    }
    let attrs = node.attrs.iter().filter(|(name, _)| !name.starts_with('_'));
    attrs.flat_map(|(_, value)| value.funcs()).cloned().collect()
}

/// A node that gives `input` as it is.
pub(super) fn add_identity(graph: &mut Graph, name: &str, input: Output) -> NodeId {
    let node = graph.with_inferred_attrs(Node::new(name, "Identity"), &[input]);
    graph.add_unique(node, &[input])
}

/// Gives each argument and result a node of its name, which outlasts inlining and being written as a function.
fn name_ports(body: &mut Body) {
    let graph = &mut body.graph;
    for &arg in &body.args {
        let name = graph[arg].name().clone();
        let readers = graph[arg].uses().to_vec();
        graph.rename(arg, "_arg");
        let named = add_identity(graph, &name, arg.into());
        for reader in readers {
            graph.set_input(reader, named.into());
        }
    }
    for &result in &body.results {
        let name = graph[result].name().trim_end_matches("_RetVal").to_owned();
        let named = add_identity(graph, &name, graph[result].inputs()[0]);
        graph.set_input(Use { node: result, slot: 0 }, named.into());
    }
}

/// Inlines calls, and leaves under each one's name a node with its outputs.
#[derive(Debug)]
pub(super) struct Opener {
    inliner: Inliner,
    runtime: Runtime,
    may_be_dead: bool,
}

impl Opener {
    pub(super) fn new(graph: &mut Graph) -> Self {
        allow_inlining(graph);
        let may_be_dead = graph.nodes().any(|(_, node)| node.flow().is_some());
        Self { inliner: Inliner::default(), runtime: Runtime::new(graph), may_be_dead }
    }

    /// Says whether the node was a call that could be inlined.
    pub(super) fn open(&mut self, graph: &mut Graph, call: NodeId) -> bool {
        let Some(body) = Inliner::inlinable(&self.runtime, graph, call) else { return false };
        // Such a resource goes by its node's name, which inlining would change.
        let is_anonymous = |node: &Node| !node.is_pure() && node.attr("shared_name") == Ok("");
        if body.graph.nodes().any(|(_, node)| is_anonymous(node)) || graph.len() + body.graph.len() > MAX_NODES {
            return false;
        }
        let mut body = Arc::unwrap_or_clone(body);
        name_ports(&mut body);
        self.inliner.inline(&self.runtime, graph, call, &body, self.may_be_dead, true).is_ok()
    }
}

/// Inlines every call that can be, so that the graph shows what depends on what. A recursive one stays.
pub fn open_calls(graph: &mut Graph) {
    let mut opener = Opener::new(graph);
    let calls_since = |graph: &Graph, bound| -> Vec<_> {
        graph.nodes_since(bound).filter_map(|(id, node)| Some((id, callee(&graph.library, node)?.name))).collect()
    };
    // Each call, with the functions that it came from.
    let mut pending: Vec<_> = calls_since(graph, 0).into_iter().map(|call| (call, Vec::new())).collect();
    while let Some(((call, function), mut outer)) = pending.pop() {
        let first_new = graph.id_bound();
        if outer.len() < MAX_DEPTH && !outer.contains(&function) && opener.open(graph, call) {
            outer.push(function);
            pending.extend(calls_since(graph, first_new).into_iter().map(|inner| (inner, outer.clone())));
        }
    }
}

/// Gives `caller` a copy of one of its functions, which `change` edits. The copy may have effects.
pub(super) fn change_function<T>(
    graph: &mut Graph,
    caller: NodeId,
    position: usize,
    change: impl FnOnce(&mut Body) -> Result<T>,
) -> Result<T> {
    let func = funcs_of(&graph.library, &graph[caller]).into_iter().nth(position);
    let func = func.ok_or_else(|| invalid_argument!("{} does not run the function", graph[caller]))?;
    let mut body = Arc::unwrap_or_clone(Runtime::new(graph).instantiate(&func)?);
    name_ports(&mut body);
    let outcome = change(&mut body)?;

    let mut library = body.graph.library.clone();
    let mut copy = body.to_function(library.free_name(&format!("{}_tapped_", func.name)))?;
    copy.signature.is_stateful = true;
    let node = with_function(&graph[caller], position, FuncRef::new(copy.name().clone()));
    Arc::make_mut(&mut library).add(copy)?;
    graph.library = library;
    graph.redefine(caller, node);
    Ok(outcome)
}

fn with_function(caller: &Node, position: usize, new: FuncRef) -> Node {
    let mut node = caller.copy_as("");
    if caller.registered_op().is_none() {
        node.set_op(&new.name);
        node.attrs = Attrs::default();
        return node;
    }
    match caller.role() {
        Role::Call => node.set_op("StatefulPartitionedCall"),
        Role::If => node.set_op("If"),
        Role::Case => node.set_op("Case"),
        Role::While => node.set_op("While"),
        _ => {}
    }

    let mut seen = 0;
    let mut replaced = |value: &AttrValue| {
        let AttrValue::Func(_) = value else { return value.clone() };
        seen += 1;
        if seen == position + 1 { new.clone().into() } else { value.clone() }
    };
    for (name, value) in caller.attrs.iter().filter(|(name, _)| !name.starts_with('_')) {
        match value {
            AttrValue::List(items) => node.attrs.set(name, AttrValue::List(items.iter().map(&mut replaced).collect())),
            _ => node.attrs.set(name, replaced(value)),
        }
    }
    node
}
