//! A graph with its state, threads and compiled plans.

use std::sync::{Arc, PoisonError, RwLock};
use std::time::Instant;

use hashbrown::HashMap;
use tfgraph_executor::{Cancellation, Executor, NodeTiming, Plan, RunControl};
use tfgraph_graph_ir::{Graph, PartialShape, Result, Tensor, error, require};
use tfgraph_kernels::Environment;

use crate::plans::{Compiler, Plans};
use crate::{Request, RunOptions, SessionOptions};

/// Beyond this many different requests, the cache starts afresh.
const MAX_CACHED_REQUESTS: usize = 1024;

/// Runs a graph. Variables and tables last from run to run, and many threads may run one session at once.
///
/// Only the nodes that a run needs are checked, optimized and compiled, when it first comes.
pub struct Session {
    graph: RwLock<Arc<Graph>>,
    options: SessionOptions,
    executor: Executor,
    plans: RwLock<HashMap<Request, Arc<Plans>>>,
    closing: Cancellation,
}

impl Session {
    /// A session over a graph.
    pub fn new(graph: impl Into<Arc<Graph>>, mut options: SessionOptions) -> Self {
        options.settle_strictness();
        let environment = Environment::new(options.files.clone(), options.memory_limit);
        let executor =
            Executor::new(options.thread_count(), environment.with_strict_arithmetic(options.strict_arithmetic));
        Self {
            graph: RwLock::new(graph.into()),
            options,
            executor,
            plans: RwLock::default(),
            closing: Cancellation::default(),
        }
    }

    pub(crate) fn has_strict_arithmetic(&self) -> bool {
        self.options.strict_arithmetic
    }

    /// The graph.
    pub fn graph(&self) -> Arc<Graph> {
        self.graph.read().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// Goes on with a graph that has more nodes and functions. The nodes that it had must be unchanged.
    pub fn extend(&self, graph: Arc<Graph>) {
        *self.graph.write().unwrap_or_else(PoisonError::into_inner) = graph;
    }

    /// Goes on with any other graph, and the same variables and tables. No run may be in progress.
    #[doc(hidden)]
    pub fn replace(&self, graph: Arc<Graph>) {
        self.extend(graph);
        self.plans.write().unwrap_or_else(PoisonError::into_inner).clear();
    }

    /// Computes the tensors named in `fetches` from the given ones. A name is `node` or `node:port`.
    pub fn run(&self, feeds: &[(&str, Tensor)], fetches: &[&str]) -> Result<Vec<Tensor>> {
        self.run_targets(feeds, fetches, &[])
    }

    /// As [`run`](Self::run), and also runs the nodes named in `targets`, such as a train op.
    pub fn run_targets(&self, feeds: &[(&str, Tensor)], fetches: &[&str], targets: &[&str]) -> Result<Vec<Tensor>> {
        let (names, values): (Vec<&str>, Vec<Tensor>) = feeds.iter().cloned().unzip();
        self.run_request(&Request::named(&self.graph(), &names, fetches, targets)?, values, &RunOptions::default())
    }

    /// Runs a request, with one value for each of its feeds.
    pub fn run_request(&self, request: &Request, values: Vec<Tensor>, options: &RunOptions) -> Result<Vec<Tensor>> {
        let control = self.control(options)?;
        self.executor.run(&*self.plan(request, &values, &control)?, values, &control)
    }

    /// Runs a request one kernel at a time, and tells `report` how long each took.
    pub fn profile(
        &self,
        request: &Request,
        values: Vec<Tensor>,
        mut report: impl FnMut(NodeTiming),
    ) -> Result<Vec<Tensor>> {
        let control = self.control(&RunOptions::default())?;
        self.executor.profile(&*self.plan(request, &values, &control)?, values, &control, &mut report)
    }

    /// Runs a request that will not come again, so its plan is neither optimized nor kept.
    pub fn run_once(&self, request: &Request, values: Vec<Tensor>) -> Result<Vec<Tensor>> {
        self.run_once_in(&self.graph(), request, values, &RunOptions::default())
    }

    pub(crate) fn run_once_in(
        &self,
        graph: &Graph,
        request: &Request,
        values: Vec<Tensor>,
        options: &RunOptions,
    ) -> Result<Vec<Tensor>> {
        let control = self.control(options)?;
        check_feed_count(request, &values)?;
        let compiler = Compiler { graph, executor: &self.executor, optimizer: None, request, control: &control };
        self.executor.run(&*Plans::default().select(compiler, &values)?, values, &control)
    }

    /// Cancels the runs in progress and refuses later ones.
    pub fn close(&self) {
        self.closing.cancel();
    }

    /// The most bytes that large tensors made by kernels took at one time.
    pub fn peak_memory(&self) -> usize {
        self.environment().buffers().peak_bytes()
    }

    pub(crate) fn environment(&self) -> &Environment {
        self.executor.environment()
    }

    fn control(&self, options: &RunOptions) -> Result<RunControl> {
        if self.closing.is_cancelled() {
            return Err(error!(Cancelled, "Session has been closed."));
        }
        let mut control = RunControl::default();
        control.deadline =
            options.timeout.or(self.options.timeout).and_then(|timeout| Instant::now().checked_add(timeout));
        control.cancellations = [Some(self.closing.clone()), options.cancellation.clone()];
        Ok(control)
    }

    fn plan(&self, request: &Request, values: &[Tensor], control: &RunControl) -> Result<Arc<Plan>> {
        let graph = self.graph();
        check_feed_count(request, values)?;
        if self.options.checks_feed_shapes {
            check_feed_shapes(&graph, request, values)?;
        }
        let cached = self.plans.read().unwrap_or_else(PoisonError::into_inner).get(request).cloned();
        let plans = cached.unwrap_or_else(|| {
            let mut plans = self.plans.write().unwrap_or_else(PoisonError::into_inner);
            if plans.len() >= MAX_CACHED_REQUESTS {
                plans.clear();
            }
            plans.entry(request.clone()).or_default().clone()
        });
        let optimizer = self.options.optimizer.as_ref();
        plans.select(Compiler { graph: &graph, executor: &self.executor, optimizer, request, control }, values)
    }
}

fn check_feed_count(request: &Request, values: &[Tensor]) -> Result<()> {
    require!(
        request.feeds.len() == values.len(),
        "{} values are given for {} feeds",
        values.len(),
        request.feeds.len()
    );
    Ok(())
}

fn check_feed_shapes(graph: &Graph, request: &Request, values: &[Tensor]) -> Result<()> {
    for (feed, value) in request.feeds.iter().zip(values) {
        let Some(node) = graph.get(feed.node).filter(|node| node.op().starts_with("Placeholder")) else { continue };
        let declared: PartialShape = node.attr("shape")?;
        require!(declared.admits(value.shape()), "{node} has shape {declared}, but is fed {}", value.describe());
    }
    Ok(())
}
