//! Generated graphs are imported, optimized and run. Set `FUZZ_SHOW` to see each one.

mod builder;
mod control_flow;
mod layers;
mod ops;

use std::sync::LazyLock;
use std::time::Duration;

use tfgraph_graph_ir::{Code, Graph, Result, Shapes, Tensor};
use tfgraph_session::optimizer::{Item, Options, all_passes, optimize};
use tfgraph_session::{KernelEvaluator, Session, SessionOptions};

use self::builder::{Builder, Case};
use crate::choices::Choices;

const MEMORY_LIMIT: usize = 256 << 10;

static SHOWS: LazyLock<bool> = LazyLock::new(|| std::env::var_os("FUZZ_SHOW").is_some());

/// Builds the graph that the input describes. Where its results are well defined, optimizing must keep them.
pub fn check(input: &[u8]) {
    let mut choices = Choices(input);
    let (keeps_rounding, is_portable, damages_file) = (!choices.one_in(3), choices.one_in(4), choices.one_in(32));
    let mut case = Builder::new(&mut choices).build();
    let Ok(mut file) = case.graph.encode() else { return };
    if damages_file {
        (file, case.is_deterministic) = (Choices(&input[input.len() / 2..]).damaged(&file), false);
    }
    let Ok(graph) = Graph::decode(&file) else { return };
    if *SHOWS {
        eprintln!("{case}");
    }

    let mut options = Options::default();
    for stage in all_passes().iter().flat_map(|pass| pass.stages()) {
        if keeps_rounding && !stage.is_exact {
            options.switch(stage.name, false).unwrap();
        }
    }
    let plain = run(graph.clone(), &case, None);
    let optimized = if is_portable {
        optimized_file(graph.clone(), &case, &options).and_then(|graph| run(graph, &case, None))
    } else {
        run(graph.clone(), &case, Some(options))
    };
    let (Ok(plain), true) = (plain, case.is_deterministic) else { return };
    let shapes = Shapes::infer(&graph, Some(&KernelEvaluator));
    for (name, value) in case.fetches.iter().zip(&plain) {
        let output = graph.output_named(name).unwrap();
        let (op, shape) = (graph[output.node].op(), shapes.shape(output));
        assert!(shape.admits(value.shape()), "{op} is inferred wrongly\n{name}: {shape}, but {value:?}\n{case}");
    }
    match optimized {
        Ok(_) if !keeps_rounding && has_huge_floats(&graph, &case) => {}
        Ok(optimized) => {
            for ((name, plain), optimized) in case.fetches.iter().zip(&plain).zip(&optimized) {
                let op = graph[graph.output_named(name).unwrap().node].op();
                let agrees = agree(plain, optimized, keeps_rounding);
                assert!(agrees, "{op} differs, exact={keeps_rounding}\n{name}: {plain:?}, but {optimized:?}\n{case}");
            }
        }
        Err(error) if matches!(error.code(), Code::DeadlineExceeded | Code::ResourceExhausted) => {}
        Err(error) => {
            let kind: String = error.message().chars().filter(|c| c.is_ascii_alphabetic()).take(24).collect();
            panic!("only the optimized graph fails: {kind}\n{error}\n{case}");
        }
    }
}

fn run(graph: Graph, case: &Case, optimizer: Option<Options>) -> Result<Vec<Tensor>> {
    let mut options = SessionOptions::default();
    options.threads = Some(1);
    options.memory_limit = Some(MEMORY_LIMIT);
    options.timeout = Some(Duration::from_millis(200));
    options.optimizer = optimizer;
    let feeds: Vec<_> = case.feeds.iter().map(|(name, value)| (&**name, value.clone())).collect();
    let [fetches, targets] =
        [&case.fetches, &case.targets].map(|names| Vec::from_iter(names.iter().map(|name| &**name)));
    Session::new(graph, options).run_targets(&feeds, &fetches, &targets)
}

/// What `tfgraph optimize` would write, read back.
fn optimized_file(graph: Graph, case: &Case, options: &Options) -> Result<Graph> {
    graph.verify()?;
    let mut item = Item::new(graph);
    for (name, _) in &case.feeds {
        item.feed(item.graph.output_named(name)?);
    }
    for name in &case.fetches {
        item.fetch(item.graph.output_named(name)?);
    }
    for name in &case.targets {
        item.keep(item.graph.node_named(name)?);
    }
    optimize(&mut item, options, &KernelEvaluator)?;
    Graph::decode(&item.graph.encode()?)
}

/// Such numbers swallow the others in a sum, so regrouping it may change the result entirely.
fn has_huge_floats(graph: &Graph, case: &Case) -> bool {
    let inner = graph.library.functions().flat_map(|function| &function.body).map(|item| &item.node);
    let nodes = graph.nodes().map(|(_, node)| node).chain(inner);
    let constants = nodes.filter_map(|node| node.const_value()?.tensor_within(MEMORY_LIMIT));
    let floats = constants.chain(case.feeds.iter().map(|(_, value)| value)).filter(|value| value.dtype().is_float());
    floats.flat_map(|value| value.to_f64s().unwrap_or_default()).any(|x| x.is_finite() && x.abs() > 1e6)
}

/// Rules that change rounding may also move an overflow, so with them only moderate floats are compared. An exact
/// rule may change the sign of a zero, and so of an infinity.
fn agree(plain: &Tensor, optimized: &Tensor, keeps_rounding: bool) -> bool {
    if plain.describe() != optimized.describe() {
        return false;
    }
    if !plain.dtype().is_float() {
        return plain == optimized || plain.dtype().is_complex() || plain.dtype().is_handle();
    }
    let tolerance = if plain.dtype().size() < 4 { 0.05 } else { 1e-3 };
    let pairs = plain.to_f64s().unwrap_or_default().into_iter().zip(optimized.to_f64s().unwrap_or_default());
    pairs.into_iter().all(|(a, b)| match a.is_finite() && b.is_finite() {
        true => (a - b).abs() <= tolerance * (1.0 + a.abs()) || !keeps_rounding && a.abs().max(b.abs()) > 1e6,
        false => !keeps_rounding || a.is_nan() && b.is_nan() || a.abs() == b.abs(),
    })
}
