//! Compiles a graph to a [`Plan`] and runs it. This crate knows nothing of optimizers.
//!
//! A plan is flat code over numbered slots, in an order fixed at compile time, so running it takes no atomics and
//! no queue. A dead tensor is an empty slot; a loop of either form is a backward jump, and so runs in constant
//! memory; a call pushes an activation on a heap-allocated stack. Iterations run one after another, which honours
//! every `parallel_iterations`. Threads come in twice, through one [`Pool`]: a kernel shares out its own work, and
//! independent nodes that were measured to be slow and single-threaded run side by side.
#![warn(missing_docs)]

mod code;
mod compile;
mod layout;
mod machine;
mod plan;
mod pool;
mod reschedule;
mod slot;
mod sync;

pub use self::plan::{Cancellation, Executor, MAX_CALL_DEPTH, NodeTiming, Plan, RunControl, runs_op};
pub use self::pool::Pool;
