//! Results that differ by more than rounding if an optimization takes one liberty too many.

use std::time::Duration;

use tfgraph_graph_ir::{Code, DType, Graph, Node, Result, Tensor};
use tfgraph_optimizer::{Item, Options, optimize, optimize_while};
use tfgraph_session::{KernelEvaluator, Model, RunOptions, SavedModel, Session, SessionOptions};
use tfgraph_tests::{graph, session, spread, tensor};

#[test]
fn a_large_offset_cancels_before_a_small_term_is_added() {
    let cases = [
        ("centred = Sub(x, 1.7e9); y = Sub(centred, 3.0)", 1_700_000_768.0, 765.0),
        ("centred = AddV2(x, -1.7e9); y = AddV2(centred, -3.0)", 1_700_000_768.0, 765.0),
        ("y = AddN(x, f32[1,1]{-1.7e9}, f32[1,1]{-3})", 1_700_000_768.0, 765.0),
        ("p = MatMul(x, f32[1,1]{1}); centred = BiasAdd(p, [-1.7e9]); y = Sub(centred, 3.0)", 1_700_000_768.0, 765.0),
        ("p = MatMul(x, f32[1,1]{1}); centred = BiasAdd(p, [-1.7e9]); y = Mul(centred, 3.0)", 1_700_000_768.0, 2304.0),
        ("shifted = AddV2(x, 12582912.0); y = Sub(shifted, 12582912.0)", 2.25, 2.0),
        ("rest = Sub(1.0, x); y = AddV2(rest, 1e-8)", 1.0, 1e-8),
    ];
    for (nodes, x, y) in cases {
        let feed = [("x", Tensor::from_vec::<f32>(&[1, 1], vec![x]).unwrap())];
        let outputs = session(graph(&format!("input x: f32[1,1]; {nodes}")), true).run(&feed, &["y"]).unwrap();
        assert_eq!(outputs[0].as_slice::<f32>().unwrap(), [y], "{nodes}");
    }
}

#[test]
fn strict_arithmetic_gives_the_bits_of_a_session_without_optimizers() {
    let weights = spread(DType::F32, &[3, 3, 32, 32], [-1.0, 1.0], 0);
    let text = format!(
        r#"input x: f32[1,24,24,32]
        conv = Conv2D(x, {weights}) strides=[1,1,1,1] padding="SAME"
        scaled = Mul(conv, 0.3); again = Mul(scaled, 0.7); y = Relu(again)"#
    );
    let run = |set: fn(&mut SessionOptions)| {
        let mut options = SessionOptions::default();
        set(&mut options);
        let x = spread(DType::F32, &[1, 24, 24, 32], [-1.0, 1.0], 1);
        Session::new(graph(&text), options).run(&[("x", x)], &["y"]).unwrap()
    };
    let strict = run(|options| options.strict_arithmetic = true);
    assert!(strict == run(|options| options.optimizer = None));
    assert!(strict == run(|options| options.optimizer = Some(Options::none())));
    assert!(strict != run(|_| {}), "the graph gives the defaults nothing to regroup");
}

#[test]
fn a_dilated_mask_has_no_stray_bits() {
    let text = r#"input x: f32[1,24,24,32]
        counts = Conv2D(x, f32[3,3,32,32]{1}) strides=[1,1,1,1] padding="SAME"
        near = Greater(counts, 0.0); ones = Cast(near) DstT=i32; y = Sum(ones, [0, 1, 2, 3])"#;
    let mut x = Tensor::zeros(DType::F32, &[1, 24, 24, 32]).unwrap();
    x.as_mut_slice::<f32>().unwrap()[(10 * 24 + 13) * 32] = 1.0;
    assert_eq!(session(graph(text), true).run(&[("x", x)], &["y"]).unwrap(), [Tensor::from(9 * 32)]);
}

#[test]
fn attention_broadcasts_only_what_its_products_do() {
    let products = [
        ("BatchMatMulV2(q, k) adj_y=true", "BatchMatMulV2(odds, v)", true),
        (r#"Einsum(q, k) equation="bth,bsh->bts""#, r#"Einsum(odds, v) equation="bts,bsv->btv""#, false),
    ];
    for (first, second, batches_broadcast) in products {
        let inputs = "input q: f32[?,?,?]; input k: f32[?,?,?]; input v: f32[?,?,?]";
        let text = format!("{inputs}; scores = {first}; odds = Softmax(scores); y = {second}");
        let cases = [
            ([[2, 3, 8], [2, 5, 8], [2, 5, 4]], true),
            ([[2, 3, 8], [2, 5, 8], [2, 1, 4]], false),
            ([[2, 3, 8], [2, 1, 8], [2, 5, 4]], false),
            ([[2, 3, 1], [2, 5, 8], [2, 5, 4]], false),
            ([[2, 3, 8], [1, 5, 8], [2, 5, 4]], batches_broadcast),
            ([[2, 3, 8], [2, 5, 8], [1, 5, 4]], batches_broadcast),
        ];
        for (shapes, fits) in cases {
            let values = shapes.map(|shape| spread(DType::F32, &shape, [0.0, 1.0], 0));
            let feeds: Vec<_> = ["q", "k", "v"].into_iter().zip(values).collect();
            assert_eq!(session(graph(&text), true).run(&feeds, &["y"]).is_ok(), fits, "{first} of {shapes:?}");
        }
    }
}

const DRAW: &str = "function Draw(n: i32) -> (b: f32) {
    r = RandomUniform([1]) T=i32 dtype=f32 seed=1 seed2=2; return b = r }";

/// The first draws of that stream in TensorFlow, in thousandths.
const DRAWS: [i32; 3] = [406, 432, 604];

fn thousandths(draw: &Tensor) -> i32 {
    (draw.item::<f32>().unwrap() * 1000.0).round() as i32
}

#[test]
fn a_seeded_stream_outlives_its_plan() {
    let text = format!(
        "{DRAW}\ninput x: f32[?]; n = Size(x); has = Greater(n, 0)
        y = If(has, n) Tout=[f32] then_branch=@Draw else_branch=@Draw"
    );
    for optimizes in [false, true] {
        let session = session(graph(&text), optimizes);
        let draw = |x| thousandths(&session.run(&[("x", tensor(x))], &["y"]).unwrap()[0]);
        assert_eq!(["[1.0]", "[1.0, 2.0]", "[1.0]"].map(draw), DRAWS);
    }
}

#[test]
fn each_call_has_its_own_seeded_stream() {
    for optimizes in [false, true] {
        let session = session(graph(&format!("{DRAW}\na = Draw(1); b = Draw(1)")), optimizes);
        let draws = |fetches| session.run(&[], fetches).unwrap().iter().map(thousandths).collect::<Vec<_>>();
        assert_eq!(draws(&["a"]), [DRAWS[0]]);
        assert_eq!(draws(&["a", "b"]), [DRAWS[1], DRAWS[0]]);
    }
}

fn foldable() -> Item {
    let graph = graph("y = Neg(2.0)");
    let (y, mut item) = (graph.output_named("y").unwrap(), Item::new(graph));
    item.fetch(y);
    item
}

#[test]
fn a_panic_while_optimizing_is_an_error() {
    struct Broken;
    impl tfgraph_graph_ir::Evaluator for Broken {
        fn evaluate(&self, _: &Node, _: &[Tensor], _: usize) -> Result<Vec<Tensor>> {
            panic!("out of order")
        }
    }
    let error = optimize(&mut foldable(), &Options::default(), &Broken).unwrap_err();
    assert!(error.code() == Code::Internal && error.message().contains("out of order"), "{error}");
}

#[test]
fn optimizing_can_be_interrupted() {
    let stop = || Err(tfgraph_graph_ir::error!(Cancelled, "enough"));
    let error = optimize_while(&mut foldable(), &Options::default(), &KernelEvaluator, &stop).unwrap_err();
    assert_eq!(error.code(), Code::Cancelled);
}

#[test]
fn the_options_given_at_load_bound_the_initializer() {
    let endless: Graph = graph(
        "function Always(a: i32) -> (go: bool) { yes = true; return go = yes }
        function Flip(a: i32) -> (b: i32) { flipped = Neg(a) T=i32; return b = flipped }
        init_all_tables = While(1) cond=@Always body=@Flip",
    );
    let mut options = RunOptions::default();
    options.timeout = Some(Duration::from_millis(10));
    let model = Model::from_bytes(&endless.encode().unwrap(), None).unwrap();
    let error = SavedModel::start_with(model, SessionOptions::default(), &options).err().unwrap();
    assert_eq!(error.code(), Code::DeadlineExceeded);
}
