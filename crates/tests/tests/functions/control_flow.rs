//! Gradients through calls, branches and loops: against TensorFlow's, and on a loaded model against finite differences.

use std::path::Path;
use std::sync::Arc;

use tfgraph_cc_ops::Scope;
use tfgraph_functions::add_gradients;
use tfgraph_graph_ir::{Code, DType, Graph, Output, Result, Tensor};
use tfgraph_session::{Model, Request, RunOptions, SavedModel};
use tfgraph_tests::{assert_close, graph, session, spread};

fn model(name: &str) -> Model {
    Model::open(Path::new(env!("CARGO_MANIFEST_DIR")).join("models").join(name)).unwrap()
}

fn with_gradients(graph: &Graph, y: Output, xs: &[Output]) -> Result<(Graph, Vec<Output>)> {
    let scope = Scope::over(graph.clone());
    let gradients = add_gradients(&scope.sub_scope("gradients"), &[y], xs)?;
    Ok((scope.into_graph()?, gradients))
}

#[test]
fn they_are_those_of_tensorflow() {
    let recorded = model("gradients/cases.pb").graph;
    let cases: Vec<&str> = recorded.nodes().filter_map(|(_, node)| node.name().strip_suffix(".y0")).collect();
    assert!(cases.len() >= 7);
    for case in cases {
        let numbered = |letter: char| {
            Vec::from_iter((0..).map_while(|number| recorded.output_named(&format!("{case}.{letter}{number}")).ok()))
        };
        let value = |&constant: &Output| recorded[constant.node].attr::<Tensor>("value").unwrap();
        let xs = numbered('x');
        let (graph, gradients) = with_gradients(&recorded, recorded.output_named(case).unwrap(), &xs).unwrap();
        // What is written to a file must hold the new functions too.
        let names: Vec<String> = gradients.iter().map(|&gradient| graph.output_name(gradient)).collect();
        let graph = Arc::new(Graph::decode(&graph.encode().unwrap()).unwrap());

        let feeds: Vec<_> = xs.iter().map(|x| (&**recorded[x.node].name(), value(x))).collect();
        for optimizes in [false, true] {
            let results =
                session(graph.clone(), optimizes).run(&feeds, &Vec::from_iter(names.iter().map(String::as_str)));
            for (result, expected) in
                results.unwrap_or_else(|error| panic!("{case}: {error}")).iter().zip(numbered('y'))
            {
                assert_close(result, &value(&expected), 1e-10);
            }
        }
    }
}

#[test]
fn a_loaded_recurrent_model_can_be_tuned() {
    let loaded = SavedModel::start(model("recurrent"), Default::default()).unwrap();
    let (forward, signature) = (&loaded.model().graph, &loaded.signatures()["serving_default"]);
    let [x, y] = [&signature.inputs, &signature.outputs]
        .map(|infos| forward.output_named(&infos.values().next().unwrap().name).unwrap());
    let is_weight =
        |&input: &Output| forward[input.node].attr("dtype") == Ok(DType::F32) && forward[input.node].is_variable();
    let weights: Vec<Output> = forward[y.node].inputs().iter().copied().filter(is_weight).collect();
    assert_eq!(weights.len(), 5);

    let (graph, gradients) = with_gradients(forward, y, &weights).unwrap();
    let scope = Scope::over(graph);
    let rate = scope.input("rate", DType::F32, tfgraph_graph_ir::PartialShape::scalar());
    let steps = weights
        .iter()
        .zip(&gradients)
        .map(|(&weight, &gradient)| scope.resource_apply_gradient_descent(weight, rate, gradient));
    let steps: Vec<_> = steps.collect();
    let session = loaded.session();
    session.extend(Arc::new(scope.into_graph().unwrap()));

    let batch = spread(DType::F32, &[2, 3, 2], [-1.0, 1.0], 0);
    let run =
        |request: Request, values: Vec<Tensor>| session.run_request(&request, values, &RunOptions::default()).unwrap();
    let total = || run(Request::new([x], [y], []), vec![batch.clone()])[0].to_f64s().unwrap().iter().sum::<f64>();
    let slopes = run(Request::new([x], gradients, []), vec![batch.clone()]);
    let steepness: f64 = slopes.iter().flat_map(|slope| slope.to_f64s().unwrap()).map(|slope| slope * slope).sum();

    let before = total();
    run(Request::new([x, rate], [], steps), vec![batch.clone(), Tensor::scalar(1e-3f32)]);
    let fall = (before - total()) / 1e-3;
    assert!(steepness > 1.0 && (fall / steepness - 1.0).abs() < 0.01, "it fell by {fall}, and not by {steepness}");
}

#[test]
fn what_has_no_gradient_is_refused_at_once() {
    let bodies = [
        ("b = Digamma(a) T=f32", Code::NotFound, "Digamma"),
        (
            "size = Shape(a) T=f32; noise = RandomUniform(size) T=i32 dtype=f32; b = Mul(a, noise) T=f32",
            Code::Unimplemented,
            "RandomUniform",
        ),
        (
            "old = ReadVariableOp(v) dtype=f32; b = Mul(a, old) T=f32; set = AssignVariableOp(v, b) dtype=f32",
            Code::Unimplemented,
            "changes the variable",
        ),
    ];
    for (body, code, cause) in bodies {
        let graph = graph(&format!(
            r#"function Inner(a: f32, v: resource) -> (y: f32) {{ {body}; return y = b }}
            function Outer(a: f32, v: resource) -> (y: f32) {{ b = Inner(a, v); return y = b }}
            input x: f32[2]; state = VarHandleOp() dtype=f32 shape=shape[2] shared_name="state"; y = Outer(x, state)"#
        ));
        let [x, y] = ["x", "y"].map(|name| graph.output_named(name).unwrap());
        let error = with_gradients(&graph, y, &[x]).map(drop).expect_err(body);
        assert!(error.code() == code && error.message().contains(cause), "{error}");
    }
}
