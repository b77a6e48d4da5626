//! Runs every family of optimizers, in order and to a fixed point, over a graph and the functions that it calls.
//!
//! ```
//! use tfgraph_graph_ir::{Graph, NoEvaluator};
//! use tfgraph_optimizer::{Item, Options, optimize};
//!
//! let graph: Graph = "
//!     input x: f32[3]
//!     negated = Neg(x)
//!     y = Square(negated)
//! ".parse()?;
//! let (y, mut item) = (graph.output_named("y")?, Item::new(graph));
//! item.fetch(y);
//! // With `KernelEvaluator` from `tfgraph-kernels`, constants would be folded too.
//! optimize(&mut item, &Options::default(), &NoEvaluator)?;
//! assert_eq!(item.graph.len(), 2);
//! # Ok::<(), tfgraph_graph_ir::Error>(())
//! ```
#![forbid(unsafe_code)]
#![warn(missing_docs)]

mod options;
mod passes;

use std::sync::Arc;

use tfgraph_function_optimizer::specialize;
use tfgraph_graph_ir::{Evaluator, Graph, Node, Result, catching_panics, error};
use tfgraph_optimizer_core::Context;
pub use tfgraph_optimizer_core::{Event, Item, Pass, Stage, Target};

pub use self::options::Options;
use self::passes::Pipeline;
pub use self::passes::{Phase, all_passes};

/// Real graphs settle in two or three rounds.
const MAX_ROUNDS: usize = 12;

/// Functions that are nested deeper are left as they are.
const MAX_BODY_DEPTH: usize = 16;

/// What an optimization did.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Report {
    /// How many changes were made.
    pub changes: usize,
    /// Whether a last round found nothing more to do.
    pub settled: bool,
    /// With [`Options::explain`]: each stage that fired or nearly did, in order and without repeats.
    pub events: Vec<Event>,
}

/// Optimizes a graph. It must pass the verifier, and so will the result.
pub fn optimize(item: &mut Item, options: &Options, evaluator: &dyn Evaluator) -> Result<Report> {
    optimize_while(item, options, evaluator, &|| Ok(()))
}

/// As [`optimize`], but asks `proceed` between steps, and ends with its error. The item is then of no use.
pub fn optimize_while(
    item: &mut Item,
    options: &Options,
    evaluator: &dyn Evaluator,
    proceed: &dyn Fn() -> Result<()>,
) -> Result<Report> {
    let must_stay_portable = options.target == Target::Portable && fused_op(&item.graph).is_none();
    let report = catching_panics(|| run_passes(item, options, evaluator, proceed))?;
    if must_stay_portable && let Some(node) = fused_op(&item.graph) {
        return Err(error!(Internal, "a pass made {node}, which TensorFlow cannot run"));
    }
    Ok(report)
}

/// A node whose op exists only inside a session.
fn fused_op(graph: &Graph) -> Option<&Node> {
    let in_functions = graph.library.functions().flat_map(|function| &function.body).map(|item| &item.node);
    let mut nodes = graph.nodes().map(|(_, node)| node).chain(in_functions);
    nodes.find(|node| node.registered_op().is_some_and(|op| op.is_fused()))
}

fn run_passes(
    item: &mut Item,
    options: &Options,
    evaluator: &dyn Evaluator,
    proceed: &dyn Fn() -> Result<()>,
) -> Result<Report> {
    let mut context = Context::new(evaluator);
    context.proceed = proceed;
    context.strict_arithmetic = options.strict_arithmetic;
    context.target = options.target;
    context.switches = options.switches.iter().map(|(&name, &on)| (name.into(), on)).collect();
    context.events = options.explain.then(Vec::new);
    context.max_changes = options.max_changes.unwrap_or(usize::MAX);

    let library = item.graph.library.clone();
    let settled = optimize_item(item, &options.pipeline, &mut context, 0)?;
    if !item.kept_functions().is_empty() {
        let kept = library.subset(library.closure(item.kept_functions().iter().collect()));
        Arc::make_mut(&mut item.graph.library).extend(&kept)?;
    }

    let mut seen = std::collections::HashSet::new();
    let mut events = context.events.take().unwrap_or_default();
    events.retain(|event| event.refusal.is_none() || seen.insert(event.clone()));
    for event in events.iter().filter(|event| event.refusal.is_none()) {
        tracing::debug!(fired = event.stage, "explain");
    }
    Ok(Report { changes: context.changes(), settled, events })
}

/// `depth` counts the function bodies around the item.
fn optimize_item(item: &mut Item, pipeline: &Pipeline, context: &mut Context<'_>, depth: usize) -> Result<bool> {
    let mut settled = run_to_fixed_point(&pipeline.before_fusion(), item, context)?;
    let before = context.changes();
    if depth < MAX_BODY_DEPTH {
        specialize(item, context, &mut |body, context| optimize_item(body, pipeline, context, depth + 1).map(drop))?;
    }
    if context.changes() > before {
        settled = run_to_fixed_point(&pipeline.before_fusion(), item, context)?;
    }
    if context.target == Target::Session {
        // Fused ops hide their parts from the other passes, so they come last.
        run_to_fixed_point(&passes::session_only(), item, context)?;
        run_to_fixed_point(&Vec::from_iter(pipeline.added(Phase::AfterFusion)), item, context)?;
        item.prune();
    }
    drop_dangling_colocations(&mut item.graph);
    Ok(settled)
}

/// TensorFlow refuses a node that asks to be placed with one that is gone.
fn drop_dangling_colocations(graph: &mut Graph) {
    for id in graph.ids() {
        let Some(Ok(groups)) = graph[id].attrs.get("_class").map(|value| value.get::<Vec<String>>()) else { continue };
        let is_dangling = |group: &String| group.strip_prefix("loc:@").is_some_and(|name| graph.find(name).is_none());
        if groups.iter().any(is_dangling) {
            graph.attrs_mut(id).retain(|name, _| name != "_class");
        }
    }
}

/// Stops when every pass has run since the last change.
fn run_to_fixed_point(passes: &[&dyn Pass], item: &mut Item, context: &mut Context<'_>) -> Result<bool> {
    let mut idle = 0;
    for pass in passes.iter().cycle().take(MAX_ROUNDS * passes.len()) {
        let _span = tracing::debug_span!("pass", name = pass.name()).entered();
        (context.proceed)()?;
        let before = context.changes();
        pass.run(item, context)?;
        tracing::debug!(changes = context.changes() - before, nodes = item.graph.len());
        if cfg!(debug_assertions) && context.changes() > before {
            item.graph.verify().map_err(|error| error.about(format_args!("after pass {}", pass.name())))?;
        }
        idle = if context.changes() == before { idle + 1 } else { 0 };
        if idle == passes.len() {
            break;
        }
    }
    Ok(idle == passes.len())
}
