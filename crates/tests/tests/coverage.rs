//! Every kernel has a case with TensorFlow's results.

use std::collections::BTreeSet;
use std::path::Path;

use tfgraph_graph_ir::Op;
use tfgraph_kernels::has_kernel;
use tfgraph_session::Model;

#[test]
fn every_kernel_has_a_recorded_case() {
    tfgraph_text::register().unwrap();
    let here = Path::new(env!("CARGO_MANIFEST_DIR"));
    let families = here.join("../kernels/tests/families");
    let tables = families.join("cases").read_dir().unwrap().map(|entry| entry.unwrap().path());

    // The first two do nothing but fail, for want of a feed. TensorFlow cannot run the third, so it is tested below.
    let mut covered = BTreeSet::from(["Placeholder", "PlaceholderV2", "TopK"]);
    for table in tables.chain([families.join("images/recorded.txt")]) {
        // A case that only fails shows nothing of its kernel.
        let succeeds =
            |line: &&str| line.rsplit_once(" => ").is_none_or(|(_, result)| !result.starts_with(char::is_uppercase));
        let text = std::fs::read_to_string(table).unwrap();
        for line in text.lines().filter(|line| !line.starts_with('#')).filter(succeeds) {
            covered.extend(line.split([' ', '(']).filter_map(Op::find).map(Op::name));
        }
    }
    for kind in ["datasets", "text", "files"] {
        let graph = Model::open(here.join("models").join(kind).join("cases.pb")).unwrap().graph;
        let in_functions = graph.library.functions().flat_map(|function| &function.body).map(|item| &item.node);
        let nodes = graph.nodes().map(|(_, node)| node).chain(in_functions);
        covered.extend(nodes.filter_map(|node| node.registered_op()).map(Op::name));
    }

    // TensorFlow does not have the fused ops. They are held to the graphs that they replace.
    let kernels = Op::all().into_iter().filter(|op| has_kernel(op.name()) && !op.is_fused()).map(Op::name);
    let missing: Vec<&str> = kernels.filter(|op| !covered.contains(op)).collect();
    assert!(
        missing.is_empty(),
        "add a line for each to crates/kernels/tests/families/cases, and run `cargo xtask record`: {}",
        missing.join(" ")
    );
}

#[test]
fn the_first_top_k_is_the_second_with_an_attribute() {
    let text = "x = f32[2,3]{1, -2, 3, 4, 0.5, -6}; first = TopK(x) k=2; second = TopKV2(x, 2)";
    let session = tfgraph_tests::session(tfgraph_tests::graph(text), false);
    assert_eq!(session.run(&[], &["first", "first:1"]).unwrap(), session.run(&[], &["second", "second:1"]).unwrap());
}
