//! The functions that kernels call, such as a dataset's. Each is a plan of its own, which may outlive its caller's.

use std::any::Any;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use hashbrown::HashMap;
use tfgraph_functions::Runtime;
use tfgraph_graph_ir::{DType, FuncRef, Graph, Name, Result, Tensor, require};
use tfgraph_kernels::{Callback, Callbacks, Context, Interrupts};

use crate::code::Program;
use crate::compile::compile_with;
use crate::machine::Machine;
use crate::plan::{Executor, RunControl};

/// Unlike other calls, these nest on the thread's stack.
const MAX_NESTING: usize = 16;

impl Interrupts for RunControl {
    fn check(&self) -> Result<()> {
        Self::check(self)
    }
}

/// Compiles each function once for a plan.
pub(crate) struct CallbackCompiler<'a> {
    executor: &'a Executor,
    control: &'a RunControl,
    runtime: Runtime,
    compiled: Mutex<HashMap<FuncRef, Arc<dyn Callback>>>,
    nesting: AtomicUsize,
}

impl<'a> CallbackCompiler<'a> {
    pub(crate) fn new(executor: &'a Executor, control: &'a RunControl, graph: &Graph) -> Self {
        Self { executor, control, runtime: Runtime::new(graph), compiled: Mutex::default(), nesting: 0.into() }
    }

    fn compiled(&self) -> MutexGuard<'_, HashMap<FuncRef, Arc<dyn Callback>>> {
        self.compiled.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Callbacks for CallbackCompiler<'_> {
    fn compile(&self, func: &FuncRef) -> Result<Arc<dyn Callback>> {
        if let Some(callback) = self.compiled().get(func) {
            return Ok(callback.clone());
        }
        let nesting = self.nesting.load(Relaxed);
        require!(nesting < MAX_NESTING, "the functions of datasets are nested beyond the limit of {MAX_NESTING}");
        let body = self.runtime.instantiate(func)?;
        let arg_types = body.arg_types()?;

        self.nesting.store(nesting + 1, Relaxed);
        let compiled = compile_with(self.executor, (Some(func.name.clone()), body), self.control, self);
        self.nesting.store(nesting, Relaxed);
        let callback = Arc::new(Compiled { name: func.name.clone(), arg_types, programs: compiled?.0 });
        self.compiled().insert(func.clone(), callback.clone());
        Ok(callback)
    }
}

struct Compiled {
    name: Name,
    arg_types: Vec<DType>,
    programs: Vec<Program>,
}

impl Callback for Compiled {
    fn call(&self, context: &Context<'_>, args: Vec<Tensor>) -> Result<Vec<Tensor>> {
        let given = || args.iter().map(Tensor::dtype);
        let (name, takes) = (&self.name, &self.arg_types);
        require!(
            given().eq(takes.iter().copied()),
            "function {name:?} takes {takes:?}, but is given {:?}",
            Vec::from_iter(given())
        );

        let endless = RunControl::default();
        let control = context.interrupts().and_then(|control| (control as &dyn Any).downcast_ref()).unwrap_or(&endless);
        let mut machine = Machine::new(&self.programs, &self.programs[0].code, *context, control, None);
        machine.run(args).map_err(|error| machine.locate(error))
    }
}
