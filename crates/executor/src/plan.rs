//! The executor of one session, and its plans.

use std::fmt;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use hashbrown::HashMap;
use tfgraph_functions::Body;
use tfgraph_graph_ir::{Attrs, DType, Name, Node, Op, Result, Shape, Tensor, error, require};
use tfgraph_kernels::{
    Context, Environment, FlushDenormals, Kernel, Parallel, Site, catching_panics, has_kernel, make_kernel,
};

use crate::code::{Action, Code, Program};
use crate::compile::compile;
use crate::engine::Engine;
use crate::machine::{Machine, Observer};
use crate::pool::Pool;
use crate::reschedule::Reorderable;
use crate::timing::{SerialTimes, Stopwatch};
use crate::watch::{Computed, Watcher};

/// How deep calls may nest. A conditional or loop in functional form counts as a call.
pub const MAX_CALL_DEPTH: usize = 10_000;

/// Whether the op has a kernel or is one that the executor runs itself.
pub fn runs_op(op: &str) -> bool {
    has_kernel(op) || Op::find(op).is_some_and(Op::is_run_by_executor)
}

/// Stops runs from another thread. Clones share their state.
#[derive(Clone, Debug, Default)]
pub struct Cancellation(Arc<AtomicBool>);

impl Cancellation {
    /// Makes every run that was given this fail with `CANCELLED` before its next node, now and in future.
    pub fn cancel(&self) {
        self.0.store(true, Relaxed);
    }

    /// Whether [`cancel`](Self::cancel) was called.
    #[inline]
    pub fn is_cancelled(&self) -> bool {
        self.0.load(Relaxed)
    }
}

/// What may end a run early. A kernel that has started always finishes.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct RunControl {
    /// When the run fails with `DEADLINE_EXCEEDED`.
    pub deadline: Option<Instant>,
    /// Any of these stops the run.
    pub cancellations: [Option<Cancellation>; 2],
}

impl RunControl {
    /// Fails if the run is to end.
    #[inline(always)]
    pub fn check(&self) -> Result<()> {
        if self.cancellations.iter().flatten().any(Cancellation::is_cancelled) {
            return Err(error!(Cancelled, "the run was cancelled"));
        }
        if self.deadline.is_some_and(|deadline| Instant::now() >= deadline) {
            return Err(error!(DeadlineExceeded, "the run timed out"));
        }
        Ok(())
    }
}

/// One run of one kernel.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct NodeTiming {
    /// The node's name, after optimization.
    pub name: Name,
    /// That name after those of the loops, branches and calls that it ran in, each followed by `/`.
    pub path: Name,
    /// Its op.
    pub op: &'static str,
    /// When the kernel began.
    pub start: Instant,
    /// How long it took.
    pub duration: Duration,
    /// The shapes of its inputs; a weight that the kernel has packed shows as `[0]`.
    pub inputs: Vec<Shape>,
    /// The shapes of its outputs.
    pub outputs: Vec<Shape>,
    /// The multiply-adds of a product or convolution by its definition, however few it took; zero for other ops.
    pub multiply_adds: u64,
}

/// A graph compiled for one set of feeds, fetches and targets. Many threads may run it at once.
pub struct Plan {
    programs: Vec<Program>,
    arg_types: Vec<DType>,
    runs: AtomicUsize,
    reorderable: Mutex<Option<Reorderable>>,
    rescheduled: OnceLock<Code>,
}

impl Plan {
    /// How many steps a run takes, unless it has a loop or a call.
    #[doc(hidden)]
    pub fn step_count(&self) -> Option<usize> {
        let steps = &self.programs[0].code.steps;
        let repeats = steps.iter().any(|step| matches!(step.action, Action::Repeat(_)));
        (self.programs.len() == 1 && !repeats).then_some(steps.len())
    }
}

impl fmt::Debug for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Plan").field("arg_types", &self.arg_types).finish_non_exhaustive()
    }
}

impl fmt::Debug for Executor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Executor").field("engine", &self.engine).finish_non_exhaustive()
    }
}

type KernelKey = (Option<Name>, Name, Name, Attrs);

/// The threads and state that the plans of one session share.
pub struct Executor {
    engine: Engine,
    environment: Environment,
    /// A stateful kernel, such as a random stream, goes on where it was whichever plan runs it.
    stateful_kernels: Mutex<HashMap<KernelKey, Arc<dyn Kernel>>>,
    /// Whether a kernel is still given the constants that it has packed.
    pub(crate) shows_constants: bool,
}

impl Executor {
    /// An executor that works on up to `threads` threads for each run, the caller's included.
    pub fn new(threads: usize, environment: Environment) -> Self {
        Self::with_engine(Engine::new(threads.max(1)), environment)
    }

    /// An executor that shares its threads and weights with others.
    pub fn with_engine(engine: Engine, environment: Environment) -> Self {
        Self { engine, environment, stateful_kernels: Mutex::default(), shows_constants: false }
    }

    /// Lets [`watch`](Self::watch) see the weights that kernels have packed, which are then held twice.
    #[doc(hidden)]
    #[must_use]
    pub fn showing_constants(self, shows_constants: bool) -> Self {
        Self { shows_constants, ..self }
    }

    /// The threads and weights.
    pub fn engine(&self) -> &Engine {
        &self.engine
    }

    /// The resources and limits.
    pub fn environment(&self) -> &Environment {
        &self.environment
    }

    pub(crate) fn threads(&self) -> usize {
        self.engine.threads()
    }

    pub(crate) fn context(&self) -> Context<'_> {
        Context::new(&self.environment, self.engine.pool())
    }

    pub(crate) fn stateful_kernel(&self, function: Option<Name>, node: &Node) -> Result<Arc<dyn Kernel>> {
        let mut kernels = self.stateful_kernels.lock().unwrap_or_else(PoisonError::into_inner);
        let key = (function, node.name().clone(), node.op().into(), node.attrs.clone());
        if let Some(kernel) = kernels.get(&key) {
            return Ok(kernel.clone());
        }
        let kernel: Arc<dyn Kernel> = make_kernel(&Site::new(node, self.context(), Vec::new())?)?.into();
        kernels.insert(key, kernel.clone());
        Ok(kernel)
    }

    /// Verifies and compiles a body, all of whose nodes will run, and the functions that it reaches.
    pub fn compile(&self, body: Body) -> Result<Plan> {
        self.compile_within(body, &RunControl::default())
    }

    /// As [`compile`](Self::compile), for a run that may end meanwhile.
    pub fn compile_within(&self, body: Body, control: &RunControl) -> Result<Plan> {
        let (arg_types, _flush) = (body.arg_types()?, FlushDenormals::new());
        let (programs, reorderable) = catching_panics(|| compile(self, body, control))?;
        Ok(Plan {
            programs,
            arg_types,
            runs: AtomicUsize::new(0),
            reorderable: Mutex::new(reorderable),
            rescheduled: OnceLock::new(),
        })
    }

    /// Runs a plan that this executor compiled, and gives its results.
    pub fn run(&self, plan: &Plan, args: Vec<Tensor>, control: &RunControl) -> Result<Vec<Tensor>> {
        // The first run pays for page faults and lazy packing, so the second is the one to measure.
        let is_second = plan.runs.load(Relaxed) < 2 && plan.runs.fetch_add(1, Relaxed) == 1;
        let reorderable = is_second.then(|| plan.reorderable.lock().unwrap_or_else(PoisonError::into_inner).take());
        let Some(reorderable) = reorderable.flatten() else {
            let code = plan.rescheduled.get().unwrap_or(&plan.programs[0].code);
            return self.interpret(plan, code, args, control, self.context(), None);
        };
        let code = &plan.programs[0].code;
        let counting = CountingForks { pool: self.engine.pool(), forks: AtomicUsize::new(0) };
        let mut probe = SerialTimes { forks: &counting.forks, times: vec![Duration::ZERO; code.steps.len()] };
        let context = Context::new(&self.environment, &counting);
        let results = self.interpret(plan, code, args, control, context, Some(&mut probe))?;
        if let Some(code) = reorderable.reschedule(&probe.times, self.threads()) {
            plan.rescheduled.get_or_init(|| code);
        }
        Ok(results)
    }

    /// Runs a plan one kernel at a time, and tells `report` of each.
    pub fn profile(
        &self,
        plan: &Plan,
        args: Vec<Tensor>,
        control: &RunControl,
        report: &mut dyn FnMut(NodeTiming),
    ) -> Result<Vec<Tensor>> {
        let multiply_adds = &AtomicU64::new(0);
        let (context, mut stopwatch) = (self.context().counting(multiply_adds), Stopwatch { report, multiply_adds });
        self.interpret(plan, &plan.programs[0].code, args, control, context, Some(&mut stopwatch))
    }

    /// Runs a plan one kernel at a time, and shows `look` what each took and gave. An error of `look` ends the run.
    #[doc(hidden)]
    pub fn watch(
        &self,
        plan: &Plan,
        args: Vec<Tensor>,
        control: &RunControl,
        look: &mut dyn FnMut(Computed<'_>) -> Result<()>,
    ) -> Result<Vec<Tensor>> {
        self.interpret(plan, &plan.programs[0].code, args, control, self.context(), Some(&mut Watcher(look)))
    }

    fn interpret<'a>(
        &'a self,
        plan: &'a Plan,
        code: &'a Code,
        args: Vec<Tensor>,
        control: &'a RunControl,
        context: Context<'a>,
        observer: Option<&'a mut dyn Observer>,
    ) -> Result<Vec<Tensor>> {
        let fits = args.iter().map(Tensor::dtype).eq(plan.arg_types.iter().copied());
        require!(
            fits,
            "the plan takes {:?}, but is given {:?}",
            plan.arg_types,
            args.iter().map(Tensor::dtype).collect::<Vec<_>>()
        );
        let _flush = FlushDenormals::new();
        let mut machine = Machine::new(&plan.programs, code, context.interrupted_by(control), control, observer);
        let _caller = self.engine.pool().enter();
        let results = catching_panics(|| machine.run(args)).map_err(|error| machine.locate(error));
        drop(machine);
        self.environment.buffers().end_run();
        results
    }
}

struct CountingForks<'a> {
    pool: &'a Pool,
    forks: AtomicUsize,
}

impl Parallel for CountingForks<'_> {
    fn threads(&self) -> usize {
        self.pool.threads()
    }

    fn for_each(&self, tasks: usize, task: &(dyn Fn(usize) + Sync)) {
        self.forks.fetch_add(usize::from(tasks > 1), Relaxed);
        self.pool.for_each(tasks, task);
    }
}
