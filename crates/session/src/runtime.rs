//! The parts of a session that its runs and its compiling in the background share.

use std::sync::{Arc, PoisonError, RwLock};
use std::time::Instant;

use tfgraph_executor::{Cancellation, Engine, Executor, RunControl};
use tfgraph_graph_ir::{Graph, Result, error};
use tfgraph_kernels::Environment;

use crate::{RunOptions, SessionOptions};

pub(crate) struct Runtime {
    graph: RwLock<Arc<Graph>>,
    pub(crate) options: SessionOptions,
    pub(crate) executor: Executor,
    pub(crate) closing: Cancellation,
    /// An errand holds this for reading while it uses the runtime.
    errands: Arc<RwLock<()>>,
    process: u32,
}

impl Runtime {
    pub(crate) fn new(graph: Arc<Graph>, mut options: SessionOptions) -> Self {
        options.settle_strictness();
        let engine = options.engine.clone().unwrap_or_else(|| Engine::shared(options.threads.unwrap_or(0)));
        let environment =
            Environment::new(options.files.clone(), options.memory_limit).with_precision(options.precision);
        Self {
            graph: RwLock::new(graph),
            executor: Executor::with_engine(engine, environment.with_strict_arithmetic(options.strict_arithmetic))
                .showing_constants(options.shows_constants),
            options,
            closing: Cancellation::default(),
            errands: Arc::default(),
            process: std::process::id(),
        }
    }

    pub(crate) fn graph(&self) -> Arc<Graph> {
        self.graph.read().unwrap_or_else(PoisonError::into_inner).clone()
    }

    pub(crate) fn set_graph(&self, graph: Arc<Graph>) {
        *self.graph.write().unwrap_or_else(PoisonError::into_inner) = graph;
    }

    pub(crate) fn environment(&self) -> &Environment {
        self.executor.environment()
    }

    pub(crate) fn control(&self, options: &RunOptions) -> Result<RunControl> {
        if self.closing.is_cancelled() {
            return Err(error!(Cancelled, "Session has been closed."));
        }
        let timeout = options.timeout.or(self.options.timeout);
        let mut control = RunControl::default();
        control.deadline = timeout.and_then(|timeout| Instant::now().checked_add(timeout));
        control.cancellations = [Some(self.closing.clone()), options.cancellation.clone()];
        Ok(control)
    }

    /// Has a worker do `errand`, if the engine has one. Only closing the session ends it early.
    pub(crate) fn detach(self: &Arc<Self>, errand: impl FnOnce(&Self, &RunControl) + Send + 'static) {
        let (runtime, errands) = (Arc::downgrade(self), self.errands.clone());
        let mut control = RunControl::default();
        control.cancellations[0] = Some(self.closing.clone());
        let _ = self.executor.engine().detach(move || {
            let _busy = errands.read().unwrap_or_else(PoisonError::into_inner);
            if let Some(runtime) = control.check().ok().and_then(|()| runtime.upgrade()) {
                errand(&runtime, &control);
            }
        });
    }

    /// Waits until no errand uses the runtime, so that dropping it frees everything there and then.
    pub(crate) fn end_errands(&self) {
        self.closing.cancel();
        // In a child process, the thread that holds the lock may be gone.
        if self.process == std::process::id() {
            drop(self.errands.write());
        }
    }
}
