//! Edits to the modules that the tests keep: each is refused, or gives functions that pass the verifier.

use std::sync::LazyLock;

use tfgraph_graph_ir::{Bytes, Graph, Node};
use tfgraph_kernels::KernelEvaluator;

/// Random bytes would seldom get past the tables at a module's start.
static CALLS: LazyLock<Vec<Node>> = LazyLock::new(|| {
    let graph = Graph::decode(include_bytes!("../../crates/tests/models/jax/cases.pb")).expect("the cases are a graph");
    graph.nodes().filter(|(_, node)| node.op() == "XlaCallModule").map(|(_, node)| node.copy_as("call")).collect()
});

/// The first byte chooses a module. Of each three after it, two are a position and one is what to write there.
pub fn check(input: &[u8]) {
    let Some((&choice, edits)) = input.split_first() else { return };
    let call = &CALLS[usize::from(choice) % CALLS.len()];
    let mut module = call.attr::<Bytes>("module").expect("a call has a module").to_vec();
    for &[low, high, byte] in edits.as_chunks().0 {
        let position = usize::from(u16::from_le_bytes([low, high])) % module.len();
        module[position] = byte;
    }

    let mut graph = Graph::new();
    graph.add_unique(call.clone().with("module", Bytes::from(module)), &[]);
    if tfgraph_stablehlo::lower(&mut graph, &KernelEvaluator).is_empty() {
        for function in graph.library.functions() {
            let body = function.instantiate(&Default::default(), &graph.without_nodes());
            body.and_then(|body| body.graph.verify()).expect("what was translated is sound");
        }
    }
}
