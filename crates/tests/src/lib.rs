//! What the tests of several layers share.

use tfgraph_graph_ir::{Complex32, Complex64, DType, Graph, Listing, Output, Result, Tensor, element_count};
use tfgraph_optimizer::{Item, Options, all_passes};
use tfgraph_optimizer_core::Context;
use tfgraph_session::{KernelEvaluator, Request, RunOptions, Session, SessionOptions};

/// A graph from its compact text form.
pub fn graph(text: &str) -> Graph {
    text.parse().unwrap_or_else(|error| panic!("{error}"))
}

/// A tensor from its compact text form.
pub fn tensor(text: &str) -> Tensor {
    text.parse().unwrap_or_else(|error| panic!("{error}"))
}

/// A session with the optimizers on or off.
pub fn session(graph: impl Into<std::sync::Arc<Graph>>, optimizes: bool) -> Session {
    let mut options = SessionOptions::default();
    options.optimizer = optimizes.then(Options::default);
    Session::new(graph, options)
}

/// Evenly spread, distinct values between `low` and `high`.
pub fn spread(dtype: DType, shape: &[usize], [low, high]: [f64; 2], seed: usize) -> Tensor {
    let value = |index: usize| low + (high - low) * ((index + 1 + 13 * seed) as f64 * 0.618_033_988_749_895).fract();
    Tensor::from_f64s(dtype, shape, &(0..element_count(shape).unwrap()).map(value).collect::<Vec<_>>()).unwrap()
}

/// Whether floats agree to a relative tolerance, and anything else exactly.
pub fn agree(actual: &Tensor, expected: &Tensor, tolerance: f64) -> bool {
    let numbers = |tensor: &Tensor| match tensor.dtype() {
        DType::C64 => tensor.as_slice::<Complex32>().unwrap().iter().flat_map(|z| [z.re.into(), z.im.into()]).collect(),
        DType::C128 => tensor.as_slice::<Complex64>().unwrap().iter().flat_map(|z| [z.re, z.im]).collect(),
        _ => tensor.to_f64s().unwrap(),
    };
    if actual.describe() != expected.describe() || !(actual.dtype().is_float() || actual.dtype().is_complex()) {
        return actual == expected;
    }
    let is_near = |(a, b): (f64, f64)| {
        a == b || a.is_nan() && b.is_nan() || b.is_finite() && (a - b).abs() <= tolerance * (1.0 + b.abs())
    };
    numbers(actual).into_iter().zip(numbers(expected)).all(is_near)
}

/// They must [`agree`].
pub fn assert_close(actual: &Tensor, expected: &Tensor, tolerance: f64) {
    assert!(agree(actual, expected, tolerance), "{actual:?} is not {expected:?}");
}

/// A listing after some passes or stages have run on it.
#[derive(Debug)]
pub struct Optimized {
    /// The listing as it was.
    pub before: Listing,
    /// The listing as it is.
    pub after: Listing,
    /// The stages that fired, in order.
    pub fired: Vec<&'static str>,
}

fn item_of(listing: &Listing) -> Item {
    let mut item = Item::new(listing.graph.clone());
    listing.feeds.iter().for_each(|&id| item.feed(id.into()));
    for &id in &listing.fetches {
        if listing.graph.output_count(id) == Ok(0) { item.keep(id) } else { item.fetch(id.into()) }
    }
    item
}

/// Runs the named passes and stages alone, to a fixed point, on a graph that need not pass the verifier.
pub fn run_stages(names: &[&str], text: &str) -> Optimized {
    let before: Listing = text.parse().unwrap_or_else(|error| panic!("{error}"));
    let (mut item, mut context) = (item_of(&before), Context::new(&KernelEvaluator));
    context.events = Some(Vec::new());
    for pass in all_passes() {
        let is_on = |stage: &tfgraph_optimizer::Stage| {
            names.contains(&stage.name) || names.contains(&pass.name()) && stage.is_default
        };
        context.switches.extend(pass.stages().iter().map(|stage| (stage.name.into(), is_on(stage))));
    }
    let settled = (0..8).any(|_| {
        let changes = context.changes();
        all_passes().iter().for_each(|pass| pass.run(&mut item, &mut context).unwrap());
        context.changes() == changes
    });
    assert!(settled, "the passes keep changing\n{}", item.graph);
    let fired =
        context.events.unwrap().iter().filter(|event| event.refusal.is_none()).map(|event| event.stage).collect();
    Optimized { after: Listing { graph: item.graph, ..before.clone() }, before, fired }
}

/// Runs the whole optimizer.
pub fn run_all(text: &str) -> Optimized {
    let before: Listing = text.parse().unwrap_or_else(|error| panic!("{error}"));
    let (mut item, mut options) = (item_of(&before), Options::default());
    options.explain = true;
    let report = tfgraph_optimizer::optimize(&mut item, &options, &KernelEvaluator).unwrap();
    assert!(report.settled);
    let fired = report.events.iter().filter(|event| event.refusal.is_none()).map(|event| event.stage).collect();
    Optimized { after: Listing { graph: item.graph, ..before.clone() }, before, fired }
}

impl Optimized {
    /// The result's text, in topological order.
    pub fn sorted(&self) -> String {
        let graph = self.after.graph.sorted();
        let renumbered = |ids: &[_]| ids.iter().map(|&id| graph.find(self.after.graph[id].name()).unwrap()).collect();
        Listing { feeds: renumbered(&self.after.feeds), fetches: renumbered(&self.after.fetches), graph: graph.clone() }
            .to_string()
    }

    /// Whether the result has a node of this name.
    pub fn has(&self, name: &str) -> bool {
        self.after.graph.find(name).is_some()
    }

    /// A node's op, and its inputs as a GraphDef spells them, with control inputs sorted.
    #[track_caller]
    pub fn node(&self, name: &str) -> String {
        let mut def = self.after.graph.node_def(self.after.graph.node_named(name).unwrap());
        let data = def.inputs.iter().filter(|input| !input.starts_with('^')).count();
        def.inputs[data..].sort();
        format!("{}({})", def.node.op(), def.inputs.join(", "))
    }

    /// Asserts that nothing changed.
    #[track_caller]
    pub fn assert_unchanged(&self) {
        assert_eq!(self.after.to_string(), self.before.to_string());
    }

    /// Asserts that the result passes the verifier and that, for several feeds, both graphs give the same values
    /// or both fail. Booleans are tried both ways, and floats include NaN, infinity and zero.
    #[track_caller]
    pub fn assert_same_values(&self) -> &Self {
        self.after.graph.verify().unwrap();
        let mut succeeded = false;
        for trial in 0..4 {
            match [&self.before, &self.after].map(|listing| self.run(listing, trial)) {
                [Ok(before), Ok(after)] => {
                    after.iter().zip(&before).for_each(|(after, before)| assert_close(after, before, 1e-5));
                    succeeded = true;
                }
                [Ok(_), Err(error)] => panic!("the result fails: {error}\n{}", self.after),
                [Err(_), after] => assert!(after.is_err(), "only the result succeeds\n{}", self.after),
            }
        }
        assert!(succeeded, "the graph never runs: {:?}", self.run(&self.before, 0));
        self
    }

    fn run(&self, listing: &Listing, trial: usize) -> Result<Vec<Tensor>> {
        let original = &self.before.graph;
        let is_fed = |id, node: &tfgraph_graph_ir::Node| node.op() == "Placeholder" || self.before.feeds.contains(&id);
        let feeds: Vec<Output> = original
            .nodes()
            .filter(|&(id, node)| is_fed(id, node) && listing.graph.get(id).is_some())
            .map(|(id, _)| id.into())
            .collect();
        let shapes = tfgraph_graph_ir::Shapes::infer(original, None);
        let value = |&feed: &Output| {
            let dims = shapes.shape(feed).dims().unwrap_or_default().iter();
            let shape: Vec<usize> = dims.map(|dim| dim.known().map_or(1 + trial, |size| size as usize)).collect();
            let (dtype, seed) = (original.dtype(feed).unwrap(), feed.node.index() + trial);
            let mut values = spread(DType::F64, &shape, if dtype.is_float() { [-2.0, 3.0] } else { [0.0, 5.0] }, seed)
                .to_f64s()
                .unwrap();
            if dtype == DType::Bool {
                values.fill((seed % 2) as f64);
            } else if dtype.is_float() && trial == 3 {
                values
                    .iter_mut()
                    .zip([f64::NAN, f64::INFINITY, 0.0, f64::NEG_INFINITY].iter().cycle().skip(seed))
                    .take(4)
                    .for_each(|(value, special)| *value = *special);
            }
            Tensor::from_f64s(dtype, &shape, &values).unwrap()
        };
        let (targets, fetches): (Vec<_>, Vec<_>) =
            listing.fetches.iter().partition(|&&id| original.output_count(id) == Ok(0));
        let request = Request::new(feeds.clone(), fetches.into_iter().map(Output::from), targets);
        session(listing.graph.clone(), false).run_request(
            &request,
            feeds.iter().map(value).collect(),
            &RunOptions::default(),
        )
    }
}
