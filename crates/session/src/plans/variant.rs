//! One plan of a request, with what it assumes.

use std::sync::Weak;
use std::time::{Duration, Instant};

use hashbrown::HashSet;
use tfgraph_executor::{Executor, Plan, RunControl};
use tfgraph_functions::{Body, allow_inlining, asks_for_xla, name_random_streams};
use tfgraph_graph_ir::{DType, Graph, PartialShape, Result, Tensor, catching_panics};
use tfgraph_kernels::{FlushDenormals, Holder, KernelEvaluator};
use tfgraph_optimizer::{Item, Options, Target, optimize_while};

use super::usage::Usage;
use crate::Request;
use crate::lowering::lower_needed;
use crate::runtime::Runtime;
use crate::variables::{Assumptions, VariableId, Watched, check_declared_shapes, freeze, read_only_variables};

/// What to compile.
#[derive(Clone)]
pub(super) struct Recipe {
    pub(super) feeds: Vec<(DType, PartialShape)>,
    /// The variables that are read in each run although the plan never writes them; all of them if none is given.
    pub(super) unfrozen: Option<HashSet<VariableId>>,
}

pub(super) struct Variant {
    pub(super) plan: Plan,
    pub(super) feeds: Vec<(DType, PartialShape)>,
    pub(super) assumed: Assumptions,
    pub(super) usage: Usage,
    pub(super) made: Instant,
    pub(super) compile_time: Duration,
}

impl Variant {
    /// `holder` is told when a variable that the plan holds is to be written.
    pub(super) fn compile(
        runtime: &Runtime,
        request: &Request,
        Recipe { feeds, unfrozen }: Recipe,
        holder: Weak<dyn Holder>,
        control: &RunControl,
    ) -> Result<Self> {
        let _span = tracing::debug_span!("plan").entered();
        let _mode = FlushDenormals::suspended();
        let start = Instant::now();
        let mut assumed = Assumptions::default();
        let mut loose = Vec::new();

        let plan = catching_panics(|| {
            let mut body = extract(&runtime.graph(), request, &feeds)?;
            if let Some(options) = &runtime.options.optimizer {
                body.graph.verify()?;
                if asks_for_xla(&body.graph) {
                    allow_inlining(&mut body.graph);
                }
                for (id, variable) in read_only_variables(&body, runtime.environment())? {
                    if unfrozen.as_ref().is_none_or(|unfrozen| unfrozen.contains(&VariableId::of(&variable))) {
                        loose.push(Watched::new(variable));
                    } else {
                        assumed.frozen.extend(freeze(&mut body.graph, id, variable, Some(&holder)));
                    }
                }
                assumed.declared = check_declared_shapes(&mut body.graph, runtime.environment())?;
                optimize_for(&mut body, options, control)?;
            }
            tracing::trace!("compiling\n{:.4}", body.graph);
            let _span = tracing::debug_span!("compile", nodes = body.graph.len()).entered();
            runtime.executor.compile_within(body, control)
        })?;

        let usage = Usage::new(runtime, is_exact(&feeds), loose);
        Ok(Self { plan, feeds, assumed, usage, made: Instant::now(), compile_time: start.elapsed() })
    }

    #[inline]
    pub(super) fn takes(&self, values: &[Tensor]) -> bool {
        let mut pairs = self.feeds.iter().zip(values);
        pairs.all(|((dtype, shape), value)| *dtype == value.dtype() && shape.admits(value.shape()))
    }

    /// Of the plans that fit a run, the one with the least of this is likely the fastest.
    pub(super) fn rank(&self) -> (usize, bool) {
        (self.usage.loose_count(), !is_exact(&self.feeds))
    }
}

fn is_exact(feeds: &[(DType, PartialShape)]) -> bool {
    feeds.iter().all(|(_, shape)| shape.to_shape().is_some())
}

fn extract(graph: &Graph, request: &Request, feeds: &[(DType, PartialShape)]) -> Result<Body> {
    let dtypes: Vec<_> = feeds.iter().map(|(dtype, _)| *dtype).collect();
    let mut body = request.extract(graph, &dtypes)?;
    for ((&id, (_, shape)), feed) in body.args.iter().zip(feeds).zip(request.feeds()) {
        body.graph.attrs_mut(id).set("_shape", shape.clone());
        // Translating an op may need a rank that the plan does not depend on.
        if let (None, Ok(declared)) = (shape.rank(), graph[feed.node].attr::<PartialShape>("shape")) {
            body.graph.attrs_mut(id).set("_declared_shape", declared);
        }
    }
    lower_needed(&mut body.graph)?;
    name_random_streams(&mut body.graph);
    Ok(body)
}

fn optimize_for(body: &mut Body, options: &Options, control: &RunControl) -> Result<()> {
    let mut item = Item::new(std::mem::take(&mut body.graph));
    for &id in body.args.iter().chain(&body.results).chain(&body.control_results) {
        item.keep(id);
    }

    let mut options = options.clone();
    options.target = Target::Session;
    optimize_while(&mut item, &options, &KernelEvaluator, &|| control.check())?;
    body.graph = item.graph;
    Ok(())
}

/// A plan that is not optimized, and so assumes nothing.
pub(crate) fn compile_once(
    executor: &Executor,
    graph: &Graph,
    request: &Request,
    values: &[Tensor],
    control: &RunControl,
) -> Result<Plan> {
    let feeds: Vec<_> = values.iter().map(|value| (value.dtype(), value.shape().into())).collect();
    executor.compile_within(catching_panics(|| extract(graph, request, &feeds))?, control)
}
