//! The two text forms: whatever is read can be printed, and that reads back the same.

use tfgraph_graph_ir::{Graph, Shapes};
use tfgraph_proto::text;
use tfgraph_session::Model;

/// Text protos of each kind of model. The input is also printed as if it were the binary form.
pub fn text_proto(input: &[u8]) {
    for message in ["GraphDef", "MetaGraphDef", "SavedModel"] {
        let parsed = str::from_utf8(input).ok().and_then(|source| text::parse(message, source).ok());
        if let Some(bytes) = &parsed {
            let printed = text::print(message, bytes).expect("what was parsed is printed");
            let again = text::parse(message, &printed).expect("what was printed is parsed");
            assert!(text::print(message, &again).as_ref() == Ok(&printed), "the text changes\n{printed}");
        }
        let _ = text::print(message, input);
    }
    if let Ok(model) = Model::from_bytes(input, None) {
        examine(&model.graph);
        let _ = (model.to_text_proto(), model.entry_points());
    }
}

/// The compact text form.
pub fn compact_text(input: &[u8]) {
    if let Some(graph) = str::from_utf8(input).ok().and_then(|source| source.parse().ok()) {
        examine(&graph);
    }
}

fn examine(graph: &Graph) {
    let printed = graph.to_string();
    Shapes::infer(graph, None);
    if graph.verify().is_ok() {
        let again: Graph = printed.parse().unwrap_or_else(|error| panic!("the listing is refused\n{error}\n{printed}"));
        assert!(again.to_string() == printed, "the listing changes\n{printed}\n{again}");
    }
    if let Ok(encoded) = graph.encode() {
        let _ = Graph::decode(&encoded);
    }
}
