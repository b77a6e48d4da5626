//! A graph with its state, threads and compiled plans.

use std::fmt;
use std::sync::Arc;

use tfgraph_executor::{Computed, Engine, NodeTiming};
use tfgraph_graph_ir::{Graph, Result, Tensor};
use tfgraph_kernels::Environment;

use crate::callable::{Cache, Route, check_feed_count};
use crate::plans::compile_once;
use crate::runtime::Runtime;
use crate::{Callable, Request, RunOptions, SessionOptions};

/// Runs a graph. Variables and tables last from run to run, and many threads may run one session at once.
///
/// Only the nodes that a run needs are checked, optimized and compiled, when it first comes.
pub struct Session {
    requests: Cache,
    runtime: Arc<Runtime>,
}

impl Session {
    /// A session over a graph.
    pub fn new(graph: impl Into<Arc<Graph>>, options: SessionOptions) -> Self {
        Self { requests: Cache::default(), runtime: Arc::new(Runtime::new(graph.into(), options)) }
    }

    pub(crate) fn has_strict_arithmetic(&self) -> bool {
        self.runtime.options.strict_arithmetic
    }

    /// The graph.
    pub fn graph(&self) -> Arc<Graph> {
        self.runtime.graph()
    }

    /// The threads and weights that it shares with other sessions.
    pub fn engine(&self) -> &Engine {
        self.runtime.executor.engine()
    }

    /// Goes on with a graph that has more nodes and functions. The nodes that it had must be unchanged.
    pub fn extend(&self, graph: Arc<Graph>) {
        self.runtime.set_graph(graph);
    }

    /// Goes on with any other graph, and the same variables and tables. No run may be in progress.
    #[doc(hidden)]
    pub fn replace(&self, graph: Arc<Graph>) {
        self.extend(graph);
        self.requests.clear();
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
        self.follow(&self.requests.route(&self.runtime, request)?, values, options)
    }

    /// Resolves a request once, for any number of [`call`](Self::call)s. The first of those compiles it.
    ///
    /// ```
    /// use tfgraph_session::{Graph, Request, RunOptions, Session, SessionOptions, Tensor};
    ///
    /// let graph: Graph = "input x: f32[?]; y = Square(x)".parse()?;
    /// let request = Request::named(&graph, &["x"], &["y"], &[])?;
    /// let session = Session::new(graph, SessionOptions::default());
    /// let square = session.prepare(&request)?;
    /// let outputs = session.call(&square, vec![Tensor::from([3f32])], &RunOptions::default())?;
    /// assert_eq!(outputs, [Tensor::from([9f32])]);
    /// # Ok::<(), tfgraph_session::Error>(())
    /// ```
    pub fn prepare(&self, request: &Request) -> Result<Arc<Callable>> {
        Ok(Arc::new(Callable::new(&self.runtime, self.requests.route(&self.runtime, request)?)))
    }

    /// Runs a request that this session has [`prepare`](Self::prepare)d, with one value for each of its feeds.
    pub fn call(&self, callable: &Callable, values: Vec<Tensor>, options: &RunOptions) -> Result<Vec<Tensor>> {
        self.follow(callable.route_in(&self.runtime)?, values, options)
    }

    /// Compiles what a [`call`](Self::call) with values of these dtypes and ranks would, and runs nothing. So the first
    /// call is as quick as later ones, and no variable or table is touched before it.
    pub fn compile(&self, callable: &Callable, samples: &[Tensor], options: &RunOptions) -> Result<()> {
        callable.route_in(&self.runtime)?.compile(&self.runtime, samples, &self.runtime.control(options)?)
    }

    fn follow(&self, route: &Route, values: Vec<Tensor>, options: &RunOptions) -> Result<Vec<Tensor>> {
        let control = self.runtime.control(options)?;
        route.run(&self.runtime, values, &control, |plan, values| self.runtime.executor.run(plan, values, &control))
    }

    /// Runs a request one kernel at a time, and tells `report` how long each took.
    pub fn profile(
        &self,
        request: &Request,
        values: Vec<Tensor>,
        report: impl FnMut(NodeTiming),
    ) -> Result<Vec<Tensor>> {
        self.profile_with(request, values, &RunOptions::default(), report)
    }

    /// As [`profile`](Self::profile), with a timeout or a way to cancel.
    pub fn profile_with(
        &self,
        request: &Request,
        values: Vec<Tensor>,
        options: &RunOptions,
        mut report: impl FnMut(NodeTiming),
    ) -> Result<Vec<Tensor>> {
        let control = self.runtime.control(options)?;
        self.requests.route(&self.runtime, request)?.run(&self.runtime, values, &control, |plan, values| {
            self.runtime.executor.profile(plan, values, &control, &mut report)
        })
    }

    /// Runs a request one kernel at a time, and shows `look` what each took and gave. An error of `look` ends the run.
    #[doc(hidden)]
    pub fn watch(
        &self,
        request: &Request,
        values: Vec<Tensor>,
        mut look: impl FnMut(Computed<'_>) -> Result<()>,
    ) -> Result<Vec<Tensor>> {
        let control = self.runtime.control(&RunOptions::default())?;
        self.requests.route(&self.runtime, request)?.run(&self.runtime, values, &control, |plan, values| {
            self.runtime.executor.watch(plan, values, &control, &mut look)
        })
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
        let (executor, control) = (&self.runtime.executor, self.runtime.control(options)?);
        check_feed_count(request.feeds.len(), &values)?;
        executor.run(&compile_once(executor, graph, request, &values, &control)?, values, &control)
    }

    /// Cancels the runs in progress and refuses later ones.
    pub fn close(&self) {
        self.runtime.closing.cancel();
    }

    /// The most bytes that counted against the [memory limit](SessionOptions::memory_limit) at one time. Without a
    /// limit, small tensors are left out.
    pub fn peak_memory(&self) -> usize {
        self.environment().buffers().peak_bytes()
    }

    /// As [`peak_memory`](Self::peak_memory), now.
    pub fn memory_in_use(&self) -> usize {
        self.environment().buffers().live_bytes()
    }

    pub(crate) fn environment(&self) -> &Environment {
        self.runtime.environment()
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.runtime.end_errands();
    }
}

impl fmt::Debug for Session {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Session")
            .field("nodes", &self.graph().len())
            .field("engine", self.engine())
            .finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn plans_after(text: &str, set: fn(&mut SessionOptions), runs: impl FnOnce(&Session)) -> usize {
        let mut options = SessionOptions { threads: Some(1), ..SessionOptions::default() };
        set(&mut options);
        let session = Session::new(text.parse::<Graph>().unwrap(), options);
        runs(&session);
        let request = Request::named(&session.graph(), &["x"], &["y"], &[]).unwrap();
        session.requests.route(&session.runtime, &request).unwrap().plans().count()
    }

    fn double(session: &Session, len: usize) {
        let outputs = session.run(&[("x", Tensor::vector(vec![3; len]))], &["y"]);
        assert_eq!(outputs.unwrap(), [Tensor::vector(vec![6; len])]);
    }

    const DOUBLE: &str = "input x: i32[?]; y = AddV2(x, x)";

    #[test]
    fn a_new_length_compiles_nothing() {
        assert_eq!(plans_after(DOUBLE, |_| {}, |session| (0..100).for_each(|len| double(session, len))), 1);
    }

    #[test]
    fn compiling_ahead_makes_the_plan_that_runs_then_take() {
        let compile = |session: &Session| {
            let callable = session.prepare(&Request::named(&session.graph(), &["x"], &["y"], &[]).unwrap()).unwrap();
            session.compile(&callable, &[Tensor::vector(Vec::<i32>::new())], &RunOptions::default()).unwrap();
        };
        let compile_and_run = |session: &Session| {
            compile(session);
            double(session, 7);
        };
        assert_eq!([plans_after(DOUBLE, |_| {}, compile), plans_after(DOUBLE, |_| {}, compile_and_run)], [1, 1]);
    }

    #[test]
    fn a_frequent_shape_earns_a_plan_unless_that_is_turned_off() {
        let session = Session::new(DOUBLE.parse::<Graph>().unwrap(), SessionOptions::default());
        let request = Request::named(&session.graph(), &["x"], &["y"], &[]).unwrap();
        let route = session.requests.route(&session.runtime, &request).unwrap();
        let mut runs = 0;
        while route.plans().count() < 2 {
            double(&session, 5);
            runs += 1;
        }
        double(&session, 5);
        double(&session, 6);

        let as_often = |session: &Session| (0..10 * runs.min(5000)).for_each(|_| double(session, 5));
        assert_eq!(plans_after(DOUBLE, |options| options.specializes = false, as_often), 1);
    }

    #[test]
    fn a_variable_that_comes_to_rest_is_frozen_again() {
        let text = r#"input x: i32[1]
            v = VarHandleOp() dtype=i32 shape=shape[1] shared_name="v"
            set = AssignVariableOp(v, x); read = ReadVariableOp(v) dtype=i32; y = AddV2(x, read)"#;
        let runs = |count| {
            move |session: &Session| {
                for value in [1, 3] {
                    session.run_targets(&[("x", Tensor::from([value]))], &[], &["set"]).unwrap();
                    assert_eq!(session.run(&[("x", Tensor::from([3]))], &["y"]).unwrap(), [Tensor::from([3 + value])]);
                }
                (0..count).for_each(|_| double(session, 1));
            }
        };
        assert_eq!([2, 40].map(|count| plans_after(text, |_| {}, runs(count))), [1, 2]);
    }
}
