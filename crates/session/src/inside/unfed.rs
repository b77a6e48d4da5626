//! Running a part of a model without the inputs of the other parts.

use tfgraph_functions::{Purity, Runtime};
use tfgraph_graph_ir::{Graph, Node, NodeId, Output, Role};

use crate::Request;

/// Drops the control edges through which alone a request needs a placeholder that it does not feed. An inlined call
/// waits for all its arguments, and its results for all that it ran, whatever they are computed from.
///
/// What can still run keeps its order. A warning names what changes state and no longer runs.
pub fn skip_unfed(graph: &mut Graph, request: &Request) {
    let is_fed = |tensor: Output| request.feeds.contains(&tensor);
    let needed = graph.needed_by(request.roots(), is_fed);
    let required = required_by(graph, request);
    let order: Vec<_> = graph.best_effort_order().into_iter().filter(|id| needed[id.index()]).collect();
    let sources = |graph: &Graph, id: NodeId| -> Vec<NodeId> {
        let inputs = graph[id].inputs().iter().filter(|&&input| !is_fed(input)).map(|input| input.node);
        inputs.chain(graph[id].controls().iter().copied()).collect()
    };

    let runtime = Runtime::new(graph);
    let mut states = vec![State::default(); graph.id_bound()];
    for &id in &order {
        let node = &graph[id];
        let is_missing =
            node.role() == Role::Input { has_default: false } && !is_fed(id.into()) && !required[id.index()];
        let state_of = |source: NodeId| states[source.index()];
        let lacks_data = node.inputs().iter().any(|&input| !is_fed(input) && state_of(input.node).is_stuck);
        // Without its control edge, a node of a branch would run whichever way is taken.
        let lacks_guard = node.controls().iter().any(|&id| state_of(id).is_stuck && state_of(id).is_conditional);
        let before = sources(graph, id);
        states[id.index()] = State {
            is_stuck: is_missing || lacks_data || lacks_guard,
            is_conditional: node.flow().is_some() || before.iter().any(|&id| state_of(id).is_conditional),
            is_stateful: runtime.purity(node) > Purity::Pure || before.iter().any(|&id| state_of(id).is_stateful),
        };
    }
    let writes = |node: &Node| runtime.purity(node) == Purity::Writes && node.op() != "Assert" && !node.is_variable();
    let order_matters = order.iter().any(|id| !states[id.index()].is_stuck && writes(&graph[*id]));

    // For each node that cannot run, a NoOp that waits for what it waited for.
    let mut stand_ins: Vec<Option<NodeId>> = vec![None; graph.id_bound()];
    for &id in &order {
        if states[id.index()].is_stuck {
            if writes(&graph[id]) && !required[id.index()] {
                tracing::warn!("{} is left out, since it needs an input that is not fed", graph[id]);
            }
            if order_matters && states[id.index()].is_stateful {
                let stand_in = graph.add_unique(Node::new("skipped", "NoOp"), &[]);
                for source in sources(graph, id) {
                    let State { is_stuck, is_conditional, is_stateful } = states[source.index()];
                    let awaited = if is_stuck { stand_ins[source.index()] } else { Some(source) };
                    if let Some(awaited) = awaited.filter(|_| is_stateful && !is_conditional) {
                        graph.add_control(awaited, stand_in);
                    }
                }
                stand_ins[id.index()] = Some(stand_in);
            }
            continue;
        }
        for control in graph[id].controls().to_vec().into_iter().filter(|control| states[control.index()].is_stuck) {
            graph.remove_control(control, id);
            if let Some(stand_in) = stand_ins[control.index()] {
                graph.add_control(stand_in, id);
            }
        }
    }
}

/// What holds of a node because of itself or of those before it.
#[derive(Clone, Copy, Default)]
struct State {
    /// It cannot run without a placeholder that the request need not feed.
    is_stuck: bool,
    is_conditional: bool,
    is_stateful: bool,
}

/// The nodes that the fetches are computed from, and all that the targets wait for.
fn required_by(graph: &Graph, request: &Request) -> Vec<bool> {
    let mut required = graph.needed_by(request.targets.iter().copied(), |tensor| request.feeds.contains(&tensor));
    let mut pending: Vec<Output> = request.fetches.to_vec();
    while let Some(tensor) = pending.pop() {
        if !request.feeds.contains(&tensor) && !std::mem::replace(&mut required[tensor.node.index()], true) {
            pending.extend(graph[tensor.node].inputs());
        }
    }
    required
}
