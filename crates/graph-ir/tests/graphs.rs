//! Reading, writing, checking and inferring graphs.

use tfgraph_graph_ir::proto::GraphDef;
use tfgraph_graph_ir::{Graph, ImportOptions, Shapes};

/// The example in the manual.
fn sample() -> Graph {
    include_str!("../../../docs/text-form.md").split("```").nth(1).unwrap().trim_start_matches("text").parse().unwrap()
}

#[test]
fn every_file_form_gives_the_graph_back() {
    let graph = sample();
    graph.verify().unwrap();
    let copies = [
        Graph::decode(&graph.encode().unwrap()),
        Graph::from_text_proto(&graph.to_text_proto().unwrap()),
        graph.to_string().parse(),
    ];
    for copy in copies {
        assert_eq!(copy.unwrap().first_difference(&graph), None);
    }
}

#[test]
fn damaged_bytes_are_read_or_refused_without_a_panic() {
    let whole = sample().encode().unwrap();
    let mut refused = 0;
    for position in 0..whole.len() {
        let flipped = |bits: u8| [&whole[..position], &[whole[position] ^ bits], &whole[position + 1..]].concat();
        for bytes in [whole[..position].to_vec(), flipped(1), flipped(0x80)] {
            let checked = Graph::decode(&bytes).and_then(|graph| {
                Shapes::infer(&graph, None);
                graph.verify()
            });
            refused += usize::from(checked.is_err());
        }
    }
    assert!(refused > whole.len());
}

#[test]
fn the_verifier_names_the_faulty_node() {
    for node in ["AddV2(x, 1) T=f32", "Neg(x, x)", "Neg(x:1) T=f32", "Split(0, x)", "Neg(bad) T=f32", "Assign(x, x)"] {
        let error =
            format!("input x: f32\nbad = {node}").parse::<Graph>().and_then(|graph| graph.verify()).unwrap_err();
        assert!(error.message().contains("bad"), "{node}: {error}");
    }
}

#[test]
fn an_unknown_size_is_followed_through_computed_shapes() {
    let graph: Graph = "input x: f32[?,6]; input other: f32[?,6]; input any: f32
        shape = Shape(x); like_x = Reshape(any, shape); product = MatMul(x, x) transpose_a=true"
        .parse()
        .unwrap();
    let shapes = Shapes::infer(&graph, None);
    let of = |name| shapes.shape(graph.output_named(name).unwrap());
    assert!(of("like_x").same_as(of("x")) && !of("other").same_as(of("x")));
    assert_eq!(of("product").to_string(), "[6,6]");
}

#[test]
fn a_failed_import_changes_nothing() {
    let (mut graph, mut options) = (sample(), ImportOptions::default());
    let clashing: Graph = "fresh = NoOp(); x = NoOp() ^fresh".parse().unwrap();
    assert!(graph.import(GraphDef::from(&clashing), &options).is_err());
    assert_eq!(graph.first_difference(&sample()), None);
    options.prefix = "copy".into();
    graph.import(GraphDef::from(&clashing), &options).unwrap();
    assert!(graph.has_control(graph.find("copy/fresh").unwrap(), graph.find("copy/x").unwrap()));
}
