//! What a model's loading sets up for training alone: input pipelines and summary writers.

use std::sync::Arc;

use tfgraph_functions::Runtime;
use tfgraph_graph_ir::{FuncRef, Graph, Node};

use crate::Model;

fn is_setup(node: &Node) -> bool {
    matches!(node.op(), "MakeIterator" | "DeserializeIterator" | "CreateSummaryFileWriter" | "CreateSummaryDbWriter")
}

/// Whether it makes or uses a dataset, an iterator or a summary writer.
fn is_related(node: &Node) -> bool {
    let kinds = ["Dataset", "Iterator", "SeedGenerator", "MemoryCache", "SummaryWriter"];
    node.registered_op().is_some() && kinds.iter().any(|kind| node.op().contains(kind))
}

/// The model's graph in which that setup does nothing, if it has any and no signature needs it.
pub(crate) fn without_setup(model: &Model) -> Option<Graph> {
    let mut graph = Graph::clone(&model.graph);
    let tensors = |wants_inputs: bool| {
        let signatures =
            model.signatures().iter().filter(|(key, _)| !key.starts_with("__")).map(|(_, signature)| signature);
        let infos = signatures
            .flat_map(move |signature| if wants_inputs { &signature.inputs } else { &signature.outputs }.values());
        infos.filter_map(|info| model.graph.output_named(&info.name).ok())
    };
    let feeds: Vec<_> = tensors(true).collect();
    let needed = graph.needed_by(tensors(false).map(|output| output.node), |input| feeds.contains(&input));
    let is_passed_in = |node: &Node| matches!(node.op(), "Iterator" | "IteratorV2" | "SummaryWriter");
    if graph.nodes().any(|(id, node)| needed[id.index()] && is_passed_in(node)) {
        return None;
    }

    let mut has_changed = silence(&mut graph);
    let runtime = Runtime::new(&model.graph);
    for function in
        model.graph.library.functions().filter(|function| function.body.iter().any(|item| is_setup(&item.node)))
    {
        let mut body = Arc::unwrap_or_clone(runtime.instantiate(&FuncRef::new(function.name().clone())).ok()?);
        has_changed |= silence(&mut body.graph);
        Arc::make_mut(&mut graph.library).replace(body.to_function(function.name().clone()).ok()?);
    }
    has_changed.then_some(graph)
}

/// Turns the setup, and what only it reads, into `NoOp` nodes. Says whether there was any.
fn silence(graph: &mut Graph) -> bool {
    let has_setup = graph.nodes().any(|(_, node)| is_setup(node));
    for id in graph.best_effort_order().into_iter().rev() {
        if is_setup(&graph[id]) || is_related(&graph[id]) && graph[id].uses().is_empty() {
            graph.set_inputs(id, &[]);
            graph.redefine(id, Node::new("", "NoOp"));
        }
    }
    has_setup
}
