//! Control edges that order nothing, or that others imply.

use std::collections::BTreeMap;

use tfgraph_graph_ir::{Flow, Graph, Name, Node, NodeId};
use tfgraph_optimizer_core::{Context, Guards, Item, Stage};

pub(crate) const FROM_CONSTANTS: Stage =
    Stage::exact("drop-edges-from-constants", "A control edge from a constant that waits for nothing goes");
pub(crate) const FROM_ARITHMETIC: Stage =
    Stage::exact("drop-edges-from-arithmetic", "A control edge goes if neither state nor a branch comes before it");
pub(crate) const IMPLIED: Stage =
    Stage::exact("transitive-reduction", "A control edge goes if another path joins its ends");
pub(crate) const CROSS_DEVICE: Stage =
    Stage::exact("group-cross-device-edges", "Control edges from one other device => one edge from a NoOp there");

pub(crate) fn drop_idle(item: &mut Item, guards: &Guards, order: &[NodeId], context: &mut Context<'_>) {
    for &id in order {
        let node = &item.graph[id];
        let is_source_constant = node.op() == "Const" && node.controls().is_empty();
        let stage = if is_source_constant { &FROM_CONSTANTS } else { &FROM_ARITHMETIC };
        if node.control_users().len() > 0 && !guards.matters(id) && context.is_enabled(stage) {
            context.fired(stage, node.name());
            item.graph.clear_control_users(id);
        }
    }
}

/// Whether the node is dead or late whenever one of its predecessors is. TensorFlow may inline a call, whose
/// outputs then need not wait for all its inputs.
fn passes_on_waiting(node: &Node) -> bool {
    node.registered_op().is_some()
        && !matches!(
            node.flow(),
            Some(Flow::Merge | Flow::ControlTrigger | Flow::Enter | Flow::Exit | Flow::NextIteration)
        )
        && (node.is_pure() || node.attrs.iter().all(|(_, value)| value.funcs().next().is_none()))
}

/// Searches backward from each node that has control inputs, but only so far, which keeps the pass linear.
pub(crate) fn drop_implied(item: &mut Item, context: &mut Context<'_>) {
    const EDGES_SEARCHED: usize = 256;
    if !context.is_enabled(&IMPLIED) || item.graph.nodes().all(|(_, node)| node.controls().is_empty()) {
        return;
    }
    let order = item.graph.best_effort_order();
    let mut position = vec![0; item.graph.id_bound()];
    order.iter().enumerate().for_each(|(index, id)| position[id.index()] = index);
    let mut reached_from: Vec<Option<NodeId>> = vec![None; position.len()];
    let mut queue = std::collections::VecDeque::new();
    for &target in &order {
        let graph = &item.graph;
        let node = &graph[target];
        let Some(earliest) = node.controls().iter().map(|control| position[control.index()]).min() else { continue };
        if node.flow() == Some(Flow::Merge) || node.predecessors().nth(1).is_none() {
            continue;
        }
        let mut budget = EDGES_SEARCHED + 8 * node.predecessors().count();
        let data = |node: &Node| {
            node.inputs().iter().filter(|&&input| !item.is_fed(input)).map(|input| input.node).collect::<Vec<_>>()
        };
        let reads_all = node.flow().is_some() || passes_on_waiting(node);
        let direct = if reads_all { data(node) } else { Vec::new() };
        direct.iter().for_each(|source| reached_from[source.index()] = Some(target));
        queue.clear();
        queue.extend(direct.iter().chain(node.controls()));
        while let Some(id) = queue.pop_front().filter(|_| budget > 0) {
            let through = &graph[id];
            if position[id.index()] <= earliest || !passes_on_waiting(through) {
                continue;
            }
            let sources = through.inputs().iter().filter(|&&input| !item.is_fed(input)).map(|input| input.node);
            for source in sources.chain(through.controls().iter().copied()).take(budget) {
                budget -= 1;
                if reached_from[source.index()].replace(target) != Some(target) {
                    queue.push_back(source);
                }
            }
        }
        let implied: Vec<_> =
            node.controls().iter().copied().filter(|control| reached_from[control.index()] == Some(target)).collect();
        if !implied.is_empty() {
            context.fired(&IMPLIED, node.name());
            implied.into_iter().for_each(|before| item.graph.remove_control(before, target));
        }
    }
}

pub(crate) fn group_cross_device(graph: &mut Graph, context: &mut Context<'_>) {
    for id in graph.ids() {
        let node = &graph[id];
        if node.device.is_none() || node.controls().len() < 2 || !context.is_enabled(&CROSS_DEVICE) {
            continue;
        }
        let mut by_device: BTreeMap<Name, Vec<NodeId>> = BTreeMap::new();
        for &control in node.controls() {
            if let Some(device) = graph[control].device.clone().filter(|device| Some(device) != node.device.as_ref()) {
                by_device.entry(device).or_default().push(control);
            }
        }
        for (index, (device, sources)) in by_device.into_iter().filter(|(_, sources)| sources.len() > 1).enumerate() {
            let name = format!("GroupCrossDeviceControlEdges_{index}/{}", graph[id].name());
            let group = graph.add_unique(Node::new(name, "NoOp").on(Some(device)), &[]);
            for source in sources {
                graph.remove_control(source, id);
                graph.add_control(source, group);
            }
            graph.add_control(group, id);
            context.fired(&CROSS_DEVICE, graph[id].name());
        }
    }
}
