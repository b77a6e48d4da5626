//! The plans of one request, and when to compile another.
//!
//! A plan is first made for exactly the shapes that are fed, so that all shape arithmetic folds away. When other
//! shapes come, it is made again for what all of them had in common. It also holds the variables that it only
//! reads as constants; when one is assigned, a plan that does not takes over until they have been still for a while.

use std::sync::{Arc, Mutex, PoisonError};

use tfgraph_executor::{Executor, Plan, RunControl};
use tfgraph_functions::name_random_streams;
use tfgraph_graph_ir::{DType, Graph, PartialShape, Result, Tensor, require};
use tfgraph_kernels::{FlushDenormals, KernelEvaluator};
use tfgraph_optimizer::{Item, Options, Target, optimize_while};

use crate::Request;
use crate::inlining::{allow_inlining, asks_for_xla};
use crate::request::wrong_dtype;
use crate::variables::{Declared, Frozen, check_declared_shapes, freeze_read_only};

/// How many runs without an assignment it takes to freeze variables again. It grows each time that was in vain.
const FIRST_PATIENCE: usize = 8;

#[derive(Default)]
pub(crate) struct Plans(Mutex<State>);

#[derive(Default)]
struct State {
    feeds: Vec<(DType, PartialShape)>,
    /// Valid while `watched` is current.
    frozen: Option<Arc<Plan>>,
    /// Valid whatever the variables hold.
    general: Option<Arc<Plan>>,
    watched: Vec<Frozen>,
    /// What both plans assume of the other variables.
    declared: Vec<Declared>,
    still_runs: usize,
    patience: usize,
}

/// What compiling needs.
#[derive(Clone, Copy)]
pub(crate) struct Compiler<'a> {
    pub(crate) graph: &'a Graph,
    pub(crate) executor: &'a Executor,
    pub(crate) optimizer: Option<&'a Options>,
    pub(crate) request: &'a Request,
    pub(crate) control: &'a RunControl,
}

impl Plans {
    /// A plan that is right for these feeds and the variables as they are now.
    pub(crate) fn select(&self, compiler: Compiler<'_>, values: &[Tensor]) -> Result<Arc<Plan>> {
        let state = &mut *self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if state.frozen.is_none() && state.general.is_none() {
            state.feeds = values.iter().map(|value| (value.dtype(), value.shape().into())).collect();
        }
        for (((dtype, shape), value), &feed) in state.feeds.iter_mut().zip(values).zip(&compiler.request.feeds) {
            require!(*dtype == value.dtype(), "{}", wrong_dtype(compiler.graph, feed, value.dtype()));
            if !shape.admits(value.shape()) && compiler.optimizer.is_some() {
                *shape = shape.relax(&value.shape().into());
                (state.frozen, state.general) = (None, None);
            }
        }
        if !state.declared.iter().all(Declared::holds) {
            (state.frozen, state.general, state.declared) = (None, None, Vec::new());
        }
        if !state.watched.iter().all(Frozen::is_current) {
            if state.frozen.take().is_some() {
                state.patience = (4 * state.patience).max(FIRST_PATIENCE);
            }
            state.watched = state.watched.iter().map(Frozen::renewed).collect();
            state.still_runs = 0;
        }
        if let Some(plan) = &state.frozen {
            return Ok(plan.clone());
        }
        state.still_runs += 1;
        let freezes = state.still_runs > state.patience && (state.general.is_none() || !state.watched.is_empty());
        if let Some(plan) = state.general.as_ref().filter(|_| !freezes) {
            return Ok(plan.clone());
        }
        let (plan, watched, declared) = compiler.compile(&state.feeds, freezes)?;
        state.declared.extend(declared);
        let place = if watched.is_empty() { &mut state.general } else { &mut state.frozen };
        let plan = place.insert(Arc::new(plan)).clone();
        if freezes {
            state.watched = watched;
        }
        Ok(plan)
    }
}

impl Compiler<'_> {
    fn compile(self, feeds: &[(DType, PartialShape)], freezes: bool) -> Result<(Plan, Vec<Frozen>, Vec<Declared>)> {
        let _span = tracing::debug_span!("plan").entered();
        let _mode = FlushDenormals::suspended();
        let dtypes: Vec<_> = feeds.iter().map(|(dtype, _)| *dtype).collect();
        let mut body = self.request.extract(self.graph, &dtypes)?;
        name_random_streams(&mut body.graph);
        let (mut frozen, mut declared) = (Vec::new(), Vec::new());
        if let Some(options) = self.optimizer {
            body.graph.verify()?;
            if asks_for_xla(&body.graph) {
                allow_inlining(&mut body.graph);
            }
            if freezes {
                frozen = freeze_read_only(&mut body, self.executor.environment())?;
            }
            declared = check_declared_shapes(&mut body.graph, self.executor.environment())?;
            body.args
                .iter()
                .zip(feeds)
                .for_each(|(&id, (_, shape))| body.graph.attrs_mut(id).set("_shape", shape.clone()));
            let mut item = Item::new(std::mem::take(&mut body.graph));
            body.args.iter().chain(&body.results).chain(&body.control_results).for_each(|&id| item.keep(id));
            let mut options = options.clone();
            options.target = Target::Session;
            optimize_while(&mut item, &options, &KernelEvaluator, &|| self.control.check())?;
            body.graph = item.graph;
        }
        tracing::trace!("compiling\n{:.4}", body.graph);
        let _span = tracing::debug_span!("compile", nodes = body.graph.len()).entered();
        Ok((self.executor.compile_within(body, self.control)?, frozen, declared))
    }
}
