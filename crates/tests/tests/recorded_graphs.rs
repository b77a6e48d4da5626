//! Graphs that hold their own expected results, as `models/jax/record.py` describes.

use std::path::Path;
use std::sync::Arc;

use tfgraph_graph_ir::{Bytes, Code, Graph, Node, Tensor};
use tfgraph_session::{KernelEvaluator, Model, Session, SessionOptions, TABLE_INITIALIZER};
use tfgraph_tests::{agree, session};

const TOLERANCE: f64 = 1e-4;

fn recorded(kind: &str) -> Arc<Graph> {
    tfgraph_text::register().unwrap();
    Model::open(Path::new(env!("CARGO_MANIFEST_DIR")).join("models").join(kind).join("cases.pb")).unwrap().graph
}

/// The name and value of each constant `{case}.{letter}{number}`.
fn constants<'a>(graph: &'a Graph, case: &str, letter: char) -> Vec<(&'a str, Tensor)> {
    let prefix = format!("{case}.{letter}");
    let nodes = graph.nodes().map(|(_, node)| node).filter(|node| node.name().starts_with(&prefix));
    nodes.map(|node| (&**node.name(), node.attr("value").unwrap())).collect()
}

/// Both tensors from their first difference on.
fn difference(result: &Tensor, wanted: &Tensor) -> String {
    let part = |tensor: &Tensor, start: usize, len: usize| tensor.section(start, &[len]).unwrap();
    let common = result.len().min(wanted.len());
    let start = (0..common).find(|&at| !agree(&part(result, at, 1), &part(wanted, at, 1), TOLERANCE)).unwrap_or(common);
    let [rest, wanted_rest] = [result, wanted].map(|tensor| part(tensor, start, tensor.len() - start));
    format!(
        "{} from element {start} on is {rest:.6}, and not {wanted_rest:.6} of {}",
        result.describe(),
        wanted.describe()
    )
}

fn check(graph: &Arc<Graph>) {
    let cases = graph.nodes().filter_map(|(_, node)| node.name().strip_suffix(".y0")).filter(|&case| case != "refused");
    let cases: Vec<&str> = cases.collect();
    assert!(cases.len() >= 10);
    let mut faults = Vec::new();
    for optimizes in [false, true] {
        let folder = tempfile::tempdir().unwrap();
        let mut options = SessionOptions::default();
        options.optimizer = optimizes.then(Default::default);
        options.files.writable.push(folder.path().into());
        let session = Session::new(graph.clone(), options);
        if graph.find(TABLE_INITIALIZER).is_some() {
            session.run_targets(&[], &[], &[TABLE_INITIALIZER]).unwrap();
        }
        for &case in &cases {
            let expected = constants(graph, case, 'y');
            let fetches: Vec<String> = (0..expected.len()).map(|port| format!("{case}:{port}")).collect();
            let mut feeds = constants(graph, case, 'x');
            for (_, path) in feeds.iter_mut().filter(|(_, value)| *value == Tensor::from("file")) {
                *path = folder.path().join(case).to_str().unwrap().into();
            }
            match session.run(&feeds, &Vec::from_iter(fetches.iter().map(String::as_str))) {
                Ok(results) => {
                    let wrong =
                        results.iter().zip(&expected).filter(|(result, (_, wanted))| !agree(result, wanted, TOLERANCE));
                    faults.extend(
                        wrong.map(|(result, (name, wanted))| format!("{name}: {}", difference(result, wanted))),
                    );
                }
                Err(error) => faults.push(format!("{case}: {error}")),
            }
        }
        assert!(faults.is_empty(), "with optimizers: {optimizes}\n{}", faults.join("\n"));
    }
}

#[test]
fn jax_functions_give_the_results_of_jax() {
    check(&recorded("jax"));
}

#[test]
fn tokenizers_give_the_results_of_tensorflow_text() {
    check(&recorded("text"));
}

#[test]
fn datasets_give_the_results_of_tensorflow() {
    check(&recorded("datasets"));
}

#[test]
fn files_and_grapplers_fused_ops_give_the_results_of_tensorflow() {
    check(&recorded("files"));
}

#[test]
fn an_endless_dataset_ends_with_its_run() {
    let text = "function Total(a: i64, b: i64) -> (y: i64) { sum = AddV2(a, b) T=i64; return y = sum }
        zero = i64[]{0}; one = TensorDataset(zero) output_shapes=[shape[]]
        all = RepeatDataset(one, i64[]{-1}) output_types=[i64] output_shapes=[shape[]]
        y = ReduceDataset(all, zero) f=@Total Tstate=[i64] Targuments=[] output_types=[i64] output_shapes=[shape[]]";
    let mut options = SessionOptions::default();
    options.timeout = Some(std::time::Duration::from_millis(200));
    let error = Session::new(tfgraph_tests::graph(text), options).run(&[], &["y"]).unwrap_err();
    assert_eq!(error.code(), Code::DeadlineExceeded, "{error}");
}

#[test]
fn what_cannot_be_translated_is_named_at_once_and_stays() {
    let graph = recorded("jax");
    let error = session(graph.clone(), true).run(&[], &["refused"]).unwrap_err();
    assert_eq!(error.code(), Code::Unimplemented);
    assert!(["lapack_sgeqrf_ffi", "lapack_sgeev_ffi"].iter().all(|call| error.message().contains(call)), "{error}");

    let item = Model::from(Graph::clone(&graph)).take_item().unwrap();
    let left = item.graph.nodes().filter(|(_, node)| node.op().starts_with("Xla")).map(|(_, node)| &**node.name());
    assert_eq!(Vec::from_iter(left), ["refused"]);
    item.graph.verify().unwrap();
}

#[test]
fn an_input_of_another_shape_is_refused() {
    let session = session(recorded("jax"), true);
    let zeros = |shape: &[usize]| Tensor::zeros(tfgraph_graph_ir::DType::F32, shape).unwrap();
    assert_eq!(session.run(&[("softmax.x0", zeros(&[3, 5]))], &["softmax"]).unwrap_err().code(), Code::InvalidArgument);
    let unequal =
        session.run(&[("solve.x0", zeros(&[2, 4, 4])), ("solve.x1", zeros(&[1, 4, 2]))], &["solve"]).unwrap_err();
    assert!(unequal.message().contains("polymorphic shapes"), "{unequal}");
}

#[test]
fn a_damaged_module_is_refused_or_translated_without_a_panic() {
    let graph = recorded("jax");
    let modules = graph.nodes().map(|(_, node)| node).filter(|node| node.op() == "XlaCallModule");
    let mut refused = 0;
    for (index, node) in modules.enumerate() {
        let module: Bytes = node.attr("module").unwrap();
        for turn in 0..12 {
            let mut damaged = module.to_vec();
            let at = (index * 7919 + turn * 104_729) % damaged.len();
            if turn == 0 {
                damaged.truncate(at)
            } else {
                damaged[at] ^= 1 << (turn % 4)
            }
            let mut graph = Graph::new();
            graph.add_unique(Node::copy_as(node, "call").with("module", Bytes::from(damaged)), &[]);
            refused += tfgraph_stablehlo::lower(&mut graph, &KernelEvaluator).len();
        }
    }
    assert!(refused > 100);
}
