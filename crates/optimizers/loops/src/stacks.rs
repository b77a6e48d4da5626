//! Pushes that save values for a gradient that is never computed.

use hashbrown::HashSet;
use tfgraph_graph_ir::{Flow, Node, NodeId};
use tfgraph_optimizer_core::{Context, Item, Stage};

pub(crate) const UNPOPPED: Stage = Stage::exact("remove-unpopped-pushes", "StackPush(s, x) => x, if nothing pops s");

pub(crate) fn remove_unpopped_pushes(item: &mut Item, context: &mut Context<'_>) {
    let stacks: Vec<_> =
        item.graph.nodes().filter(|(_, node)| matches!(node.op(), "StackV2" | "Stack")).map(|(id, _)| id).collect();
    for stack in stacks {
        for push in unpopped_pushes(item, stack).filter(|_| context.is_enabled(&UNPOPPED)).unwrap_or_default() {
            let node = &item.graph[push];
            // A Switch cannot stand for one of its outputs in a control edge; an Identity between them can.
            let (mut handle, value) = (node.inputs()[0], node.inputs()[1]);
            let mut identity = Node::new("", "Identity").on(node.device.clone());
            node.attrs.get("T").into_iter().for_each(|dtype| identity.attrs.set("T", dtype.clone()));
            context.fired(&UNPOPPED, node.name());
            if item.graph[handle.node].flow() == Some(Flow::Switch) {
                let anchor = Node::new(format!("{}/anchor", node.name()), "Identity").on(node.device.clone());
                handle = item.graph.add_unique(item.graph.with_inferred_attrs(anchor, &[handle]), &[handle]).into();
            }
            item.graph.redefine(push, identity);
            item.graph.set_inputs(push, &[value]);
            item.graph.add_control(handle.node, push);
        }
    }
}

/// None if a pop is used, or the handle gets anywhere that we cannot follow.
fn unpopped_pushes(item: &Item, stack: NodeId) -> Option<Vec<NodeId>> {
    let (mut pending, mut seen, mut pushes) = (vec![stack], HashSet::new(), Vec::new());
    while let Some(holder) = pending.pop() {
        if item.is_preserved(holder) {
            return None;
        }
        for input in item.graph[holder].uses().iter().filter(|input| seen.insert(**input)) {
            let node = &item.graph[input.node];
            match node.op() {
                "StackPushV2" | "StackPush" if input.slot == 0 && node.inputs().len() == 2 => pushes.push(input.node),
                "StackPopV2" | "StackPop" if node.successors().next().is_none() && !item.is_preserved(input.node) => {}
                "StackCloseV2" | "StackClose" => {}
                "Identity" | "RefIdentity" => pending.push(input.node),
                _ if matches!(node.flow(), Some(Flow::Enter | Flow::Switch | Flow::Exit)) => pending.push(input.node),
                _ => return None,
            }
        }
    }
    Some(pushes)
}
