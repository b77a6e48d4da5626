//! Compiles a graph to a [`Plan`] and runs it. This crate knows nothing of optimizers.
//!
//! A plan is flat code over numbered slots, in an order fixed at compile time, so running it takes no atomics and
//! no queue. A dead tensor is an empty slot; a loop of either form is a backward jump, and so runs in constant
//! memory; a call pushes an activation on a heap-allocated stack. Iterations run one after another, which honours
//! every `parallel_iterations`. Threads come in twice, through one pool: a kernel shares out its own work, and
//! independent nodes that were measured to be slow and single-threaded run side by side.
//!
//! ```
//! use tfgraph_executor::{Executor, RunControl};
//! use tfgraph_functions::Body;
//! use tfgraph_graph_ir::{DType, Graph, Node, Tensor};
//! use tfgraph_kernels::{Environment, FileAccess};
//!
//! let mut body = Body::new(Graph::new());
//! let x = body.add_arg("x", DType::I32);
//! let square = body.graph.add(Node::new("square", "Square").with("T", DType::I32), &[x])?;
//! body.add_result("y", square.into(), DType::I32);
//!
//! let executor = Executor::new(1, Environment::new(FileAccess::default(), None));
//! let plan = executor.compile(body)?;
//! assert_eq!(executor.run(&plan, vec![Tensor::scalar(7)], &RunControl::default())?, [Tensor::scalar(49)]);
//! # Ok::<(), tfgraph_graph_ir::Error>(())
//! ```
#![warn(missing_docs)]

mod callback;
mod code;
mod compile;
mod engine;
mod layout;
mod machine;
mod mapping;
mod plan;
mod pool;
mod reschedule;
mod slot;
mod spread;
mod sync;
mod tape;
mod timing;
mod watch;

pub use self::engine::Engine;
pub use self::plan::{Cancellation, Executor, MAX_CALL_DEPTH, NodeTiming, Plan, RunControl, runs_op};
#[doc(hidden)]
pub use self::watch::Computed;
