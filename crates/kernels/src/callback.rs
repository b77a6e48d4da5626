//! What a kernel may ask of the executor that runs it: to call a function of the graph, and whether to go on.

use std::any::Any;
use std::sync::Arc;

use tfgraph_graph_ir::{FuncRef, Result, Tensor};

use crate::Context;

/// A function of the graph, compiled for a kernel by [`Site::function`](crate::Site::function). It may outlive its plan.
pub trait Callback: Send + Sync {
    /// Runs the function on this thread. Fails if the arguments are not of its dtypes.
    fn call(&self, context: &Context<'_>, args: Vec<Tensor>) -> Result<Vec<Tensor>>;
}

/// Compiles functions for the kernels of one plan. It is `Sync` so that a `Site` is `Send`.
#[doc(hidden)]
pub trait Callbacks: Sync {
    fn compile(&self, func: &FuncRef) -> Result<Arc<dyn Callback>>;
}

/// What may end a run early.
#[doc(hidden)]
pub trait Interrupts: Any + Sync {
    fn check(&self) -> Result<()>;
}
