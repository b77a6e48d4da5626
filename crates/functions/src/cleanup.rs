//! Small passes over a function's graph, and the loop that runs them all.

use tfgraph_graph_ir::{DType, Evaluator, Flow, Graph, Node, NodeId, Output, Tensor};

use crate::inline::Glue;
use crate::{Body, Inliner, Protection, Runtime, deduplicate};

/// The only device that there is, under the name that TensorFlow gives the constants it folds.
const CPU: &str = "/job:localhost/replica:0/task:0/cpu:0";
const MAX_FOLDED_BYTES: usize = 10 << 20;

/// Removes the nodes that neither `roots` nor a stateful node needs. Says whether any went.
pub fn remove_dead_nodes(graph: &mut Graph, roots: &[NodeId]) -> bool {
    let stateful =
        graph.nodes().filter(|(_, node)| graph.signature(node).map_or(true, |signature| signature.is_stateful));
    let roots: Vec<_> = stateful.map(|(id, _)| id).chain(roots.iter().copied()).collect();
    graph.retain_needed(roots) > 0
}

/// Bypasses each Identity that has users and no control input, unless it reads a reference or a Switch, or is among
/// `roots`. Says whether any went.
pub fn remove_identity_nodes(graph: &mut Graph, roots: &[NodeId]) -> bool {
    let before = graph.len();
    for id in graph.ids() {
        let node = &graph[id];
        let ("Identity", &[source], []) = (node.op(), node.inputs(), node.controls()) else { continue };
        let is_special =
            graph[source.node].flow() == Some(Flow::Switch) || graph.output_type(source).is_ok_and(|port| port.is_ref);
        if !is_special && source.node != id && node.successors().next().is_some() && !roots.contains(&id) {
            graph.redirect_uses(id, |_| Some(source));
            graph.redirect_control_users(id, source.node);
            graph.remove(&[id]);
        }
    }
    graph.len() < before
}

/// Replaces each `_ListToArray` and `_ArrayToList` by Identity nodes. Says whether there was any.
pub fn remove_list_array_converters(graph: &mut Graph, names: &mut Inliner) -> bool {
    let is_converter = |id: &NodeId| {
        matches!(graph[*id].op(), "_ListToArray" | "_ArrayToList")
            && graph.output_count(*id) == Ok(graph[*id].inputs().len())
    };
    let converters: Vec<_> = graph.ids().into_iter().filter(is_converter).collect();
    for &id in &converters {
        let (inputs, controls, device) =
            (graph[id].inputs().to_vec(), graph[id].controls().to_vec(), graph[id].device.clone());
        let dtypes: Vec<DType> =
            graph.output_types(id).unwrap_or_default().into_iter().map(|port| port.dtype).collect();
        let mut glue = Glue { inliner: names, graph, device };
        let outputs: Vec<_> =
            inputs.into_iter().zip(&dtypes).map(|(input, &dtype)| glue.identity(input, dtype, None)).collect();
        let start = glue.group(&controls);
        outputs
            .iter()
            .zip(start.iter().cycle())
            .for_each(|(output, &start)| glue.graph.add_control(start, output.node));
        glue.finish(id, &outputs, dtypes, start, false);
    }
    !converters.is_empty()
}

/// Replaces each pure node that reads only unconditional constants by its value. Says whether there was any.
fn fold_constants(graph: &mut Graph, evaluator: &dyn Evaluator, folded: &mut usize) -> bool {
    let before = *folded;
    for id in graph.best_effort_order() {
        let node = &graph[id];
        let constant = |input: &Output| {
            graph[input.node]
                .const_value()
                .filter(|_| graph[input.node].controls().is_empty())?
                .tensor_within(MAX_FOLDED_BYTES)
                .cloned()
        };
        let is_foldable = node.is_pure()
            && node.flow().is_none()
            && node.controls().is_empty()
            && !node.inputs().is_empty()
            && !node.uses().is_empty();
        let inputs: Option<Vec<Tensor>> = if is_foldable { node.inputs().iter().map(constant).collect() } else { None };
        let Some(values) = inputs.and_then(|inputs| evaluator.evaluate(node, &inputs, MAX_FOLDED_BYTES).ok()) else {
            continue;
        };
        if values.iter().all(|value| !value.dtype().is_handle()) {
            let name = node.name().clone();
            let constants = values.into_iter().map(|value| {
                *folded += 1;
                graph.add_unique(
                    Node::constant(format!("{name}/_{}__cf__{folded}", id.index()), value).on(Some(CPU.into())),
                    &[],
                )
            });
            let constants: Vec<_> = constants.collect();
            graph.redirect_uses(id, |port| constants.get(port as usize).map(|&constant| constant.into()));
        }
    }
    *folded > before
}

/// Inlines, folds constants and merges duplicates in a function's graph, until nothing changes.
///
/// `names` goes on from any inlining that was done before. Recursion is unrolled a few times and then left.
pub fn optimize_graph(runtime: &Runtime, body: &mut Body, names: &mut Inliner, evaluator: &dyn Evaluator) {
    const MAX_ROUNDS: usize = 32;
    const MAX_NODES: usize = 100_000;
    body.control_results = body.effects();
    let (roots, graph, mut folded) = (body.roots(), &mut body.graph, 0);
    for _ in 0..MAX_ROUNDS {
        let mut changed = remove_list_array_converters(graph, names);
        changed |= remove_dead_nodes(graph, &roots);
        changed |= remove_identity_nodes(graph, &roots);
        changed |= fold_constants(graph, evaluator, &mut folded);
        changed |= remove_dead_nodes(graph, &roots);
        changed |=
            !deduplicate(graph, |id| if roots.contains(&id) { Protection::Kept } else { Protection::None }).is_empty();
        changed |= graph.len() < MAX_NODES && names.expand_keeping(runtime, graph, &roots);
        if !changed {
            break;
        }
    }
}
