//! Nodes that compute nothing that is used.

use tfgraph_functions::Purity;
use tfgraph_graph_ir::{Flow, Graph, Node, NodeId, Output};
use tfgraph_optimizer_core::{Context, Guards, Item, Stage};

pub(crate) const TO_NO_OP: Stage = Stage::exact("control-only-to-no-op", "A pure node that is only waited for => NoOp");
pub(crate) const NO_OPS: Stage =
    Stage::exact("bypass-no-ops", "a -> NoOp -> b => a -> b, if that adds no edge or device crossing");
pub(crate) const IDENTITIES: Stage =
    Stage::exact("bypass-identities", "Identity(x), IdentityN(xs) => x, if that adds no edge or device crossing");

fn reads_reference(graph: &Graph, guards: &Guards, node: &Node) -> bool {
    node.inputs()
        .iter()
        .any(|&input| guards.matters(input.node) && graph.output_type(input).is_ok_and(|port| port.is_ref))
}

/// Whether a control edge from the node says something that one from its input's producer would not.
fn is_anchor(item: &Item, node: &Node) -> bool {
    let needs_anchor =
        |input: &Output| item.graph[input.node].flow() == Some(Flow::Switch) || item.has_fed_output(input.node);
    node.control_users().len() > 0 && node.inputs().iter().any(needs_anchor)
}

/// Consumers come first, so that a whole unused chain goes in one sweep.
pub(crate) fn demote_control_only(item: &mut Item, guards: &mut Guards, order: &[NodeId], context: &mut Context<'_>) {
    for &id in order.iter().rev() {
        let node = &item.graph[id];
        let is_idle = node.uses().is_empty()
            && !item.is_preserved(id)
            && node.flow().is_none()
            && guards.purity(node) == Purity::Pure;
        if !is_idle || !context.is_enabled(&TO_NO_OP) || matches!(node.op(), "_Arg" | "_Retval" | "NoOp") {
            continue;
        }
        let is_awaited = node.control_users().len() > 0;
        let is_needed_anchor = node.op() == "Identity" && is_anchor(item, node);
        if is_needed_anchor || is_awaited && (node.role().is_input() || reads_reference(&item.graph, guards, node)) {
            continue;
        }
        context.fired(&TO_NO_OP, node.name());
        if !is_awaited {
            item.remove(&[id]);
            continue;
        }
        let no_op = Node::new("", "NoOp").on(node.device.clone());
        for input in node.inputs().to_vec() {
            let anchor = guards.anchor(item, input, id);
            item.graph.add_control(anchor, id);
        }
        item.graph.set_inputs(id, &[]);
        item.graph.redefine(id, no_op);
    }
}

pub(crate) fn bypass_all(item: &mut Item, guards: &Guards, order: &[NodeId], context: &mut Context<'_>) {
    for &id in order {
        let Some(node) = item.graph.get(id).filter(|_| !item.is_preserved(id)) else { continue };
        let stage = match node.op() {
            "NoOp" => &NO_OPS,
            "Identity" | "IdentityN" => &IDENTITIES,
            _ => continue,
        };
        if !context.is_enabled(stage) {
            continue;
        }
        match obstacle(item, guards, node) {
            Some(reason) => context.refused(stage, node.name(), reason),
            None => {
                context.fired(stage, node.name());
                bypass(item, id);
            }
        }
    }
}

fn obstacle(item: &Item, guards: &Guards, node: &Node) -> Option<&'static str> {
    let graph = &item.graph;
    let readers = || node.uses().iter().map(|input| &graph[input.node]);
    if node.uses().iter().any(|&input| graph.source(input).port as usize >= node.inputs().len()) {
        return Some("it lacks an input");
    }
    if reads_reference(graph, guards, node) {
        return Some("it reads a reference variable");
    }
    if is_anchor(item, node) {
        return Some("it anchors control edges on one output of a Switch or a fed tensor");
    }
    if node.inputs().len() > 1 && node.inputs().iter().any(|input| guards.matters(input.node)) {
        return Some("each output waits for all inputs");
    }
    if !node.controls().is_empty()
        && readers().any(|reader| reader.flow() == Some(Flow::Merge) || reader.op() == "_Retval")
    {
        return Some("a reader cannot take over its control inputs");
    }
    let (data_in, control_in) = (node.inputs().len(), node.controls().len());
    let (data_out, control_out) = (node.uses().len(), node.control_users().len());
    if data_out * (1 + control_in) + control_out * (data_in + control_in)
        > data_in + control_in + data_out + control_out
    {
        return Some("that would add edges");
    }

    let crosses = |a: NodeId, b: &Node| usize::from(graph[a].device != b.device);
    let crossings_in: usize = node.predecessors().map(|source| crosses(source, node)).sum();
    let crossings_out: usize = node.successors().map(|user| crosses(user, node)).sum();
    if crossings_in + crossings_out == 0 {
        return None;
    }
    let after: usize =
        node.successors().flat_map(|user| node.predecessors().map(move |source| crosses(source, &graph[user]))).sum();
    // An Identity between two other devices was put there to route the tensor.
    let is_relay = data_in > 0 && crossings_in > 0 && crossings_out > 0 && after > 0;
    (after > crossings_in + crossings_out || is_relay).then_some("that would add or reroute device crossings")
}

fn bypass(item: &mut Item, id: NodeId) {
    let graph = &mut item.graph;
    let (inputs, controls) = (graph[id].inputs().to_vec(), graph[id].controls().to_vec());
    for reader in graph[id].uses().to_vec() {
        controls.iter().for_each(|&before| graph.add_control(before, reader.node));
    }
    for user in graph[id].control_users().collect::<Vec<_>>() {
        inputs
            .iter()
            .map(|input| input.node)
            .chain(controls.iter().copied())
            .for_each(|before| graph.add_control(before, user));
    }
    graph.redirect_uses(id, |port| inputs.get(port as usize).copied());
    item.remove(&[id]);
}
