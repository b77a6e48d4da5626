//! What the executor and the optimizers spend on a node, on one thread. An element is one node run or optimized.

use criterion::{BatchSize, Criterion, Throughput, criterion_group, criterion_main};
use tfgraph_graph_ir::{Graph, Tensor};
use tfgraph_kernels::KernelEvaluator;
use tfgraph_optimizer::{Item, Options, Target, optimize};
use tfgraph_session::{Session, SessionOptions};
use tfgraph_tests::{graph, tensor};

const TRIPS: usize = 1000;
const LAYERS: usize = 500;

const SWITCHED_LOOP: &str = r#"
    input x: i32[]
    enter = Enter(x) frame_name="loop"
    merge = Merge(enter, next) T=i32 N=2
    zero = Enter(0) frame_name="loop" is_constant=true
    one = Enter(1) frame_name="loop" is_constant=true
    more = Greater(merge, zero) T=i32
    go = LoopCond(more)
    switch = Switch(merge, go) T=i32
    less = Sub(switch:1, one) T=i32
    next = NextIteration(less) T=i32
    y = Exit(switch) T=i32
"#;

const FUNCTIONAL_LOOP: &str = "
    function More(i: i32) -> (go: bool) { more = Greater(i, 0) T=i32; return go = more }
    function Lower(i: i32) -> (next: i32) { less = Sub(i, 1) T=i32; return next = less }
    input x: i32[]
    y = While(x) cond=@More body=@Lower
";

/// Layers of four nodes from `x` to `y`, with something for the pruner, the folder and the fuser in each.
fn layers(shape: &str) -> Graph {
    let layer = |at: usize| {
        format!(
            "copy{at} = Identity(x{at}); factor{at} = Sqrt({at}.5)
             scaled{at} = Mul(copy{at}, factor{at}); x{} = Abs(scaled{at})\n",
            at + 1
        )
    };
    let layers: String = (0..LAYERS).map(layer).collect();
    graph(&format!("input x: f32[{shape}]; x0 = Neg(x)\n{layers}y = Neg(x{LAYERS})"))
}

fn executor(criterion: &mut Criterion) {
    let cases = [
        ("scalars", layers(""), tensor("0.0"), 3 * LAYERS),
        ("small tensors", layers("16"), Tensor::vector(vec![0f32; 16]), 3 * LAYERS),
        ("loop of switches", graph(SWITCHED_LOOP), Tensor::from(TRIPS as i32), 6 * TRIPS),
        ("loop of functions", graph(FUNCTIONAL_LOOP), Tensor::from(TRIPS as i32), 2 * TRIPS),
    ];
    let mut group = criterion.benchmark_group("executor");
    for (name, graph, x, nodes) in cases {
        let mut options = SessionOptions::default();
        (options.threads, options.optimizer) = (Some(1), None);
        let session = Session::new(graph, options);
        group.throughput(Throughput::Elements(nodes as u64));
        group.bench_function(name, |bencher| bencher.iter(|| session.run(&[("x", x.clone())], &["y"]).unwrap()));
    }
}

fn optimizers(criterion: &mut Criterion) {
    let graph = layers("16");
    let item = || {
        let mut item = Item::new(graph.clone());
        item.fetch(graph.output_named("y").unwrap());
        item
    };
    let mut group = criterion.benchmark_group("optimizers");
    group.throughput(Throughput::Elements(graph.len() as u64));
    for (name, target) in [("for a file", Target::Portable), ("for a session", Target::Session)] {
        let mut options = Options::default();
        options.target = target;
        let run = |item: &mut Item| optimize(item, &options, &KernelEvaluator).unwrap();
        group.bench_function(name, |bencher| bencher.iter_batched_ref(item, run, BatchSize::LargeInput));
    }
}

criterion_group!(benches, executor, optimizers);
criterion_main!(benches);
