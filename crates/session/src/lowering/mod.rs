//! The ops that run by being translated into others, before a graph is optimized or compiled.

mod grappler;

use tfgraph_functions::{Reach, lower_ops};
use tfgraph_graph_ir::{Error, FuncRef, Graph, Result};

/// It would gather the requests of several runs. Each run is a batch of its own here, so it is a call.
const BATCH_FUNCTION: &str = "BatchFunction";

/// Whether a session runs the op: by a kernel, in its executor, or by translating it.
pub fn runs_op(op: &str) -> bool {
    #[cfg(feature = "jax")]
    if tfgraph_stablehlo::lowers(op) {
        return true;
    }
    op == BATCH_FUNCTION || grappler::lowers(op) || tfgraph_executor::runs_op(op)
}

/// Translates what the graph's nodes reach, all of which is needed.
pub(crate) fn lower_needed(graph: &mut Graph) -> Result<()> {
    lower_reached(graph).into_iter().next().map_or(Ok(()), Err)
}

/// Translates what the graph's nodes reach, and gives the errors of the nodes that stay as they are.
pub(crate) fn lower_reached(graph: &mut Graph) -> Vec<Error> {
    let mut refusals = lower_ops(graph, Reach::Called, |op| op == BATCH_FUNCTION, &mut |place| {
        place.graph[place.id].attr::<&FuncRef>("f").cloned()
    });
    refusals.extend(lower(graph, Reach::Called));
    refusals
}

/// Translates all that can be, for a graph that is written out. TensorFlow Serving still has a use for its batching.
pub(crate) fn lower_all(graph: &mut Graph) {
    for refusal in lower(graph, Reach::Library) {
        tracing::warn!("a node stays as it is: {refusal}");
    }
}

fn lower(graph: &mut Graph, reach: Reach) -> Vec<Error> {
    let refusals = lower_ops(graph, reach, grappler::lowers, &mut grappler::function_for);
    #[cfg(feature = "jax")]
    let refusals = [refusals, tfgraph_stablehlo::lower_within(graph, reach, &crate::KernelEvaluator)].concat();
    refusals
}
