//! One CPU kernel per op, and the resources that kernels share. This crate knows nothing of scheduling.
//!
//! A kernel is made once per node and plan, by its op's factory, from a [`Site`]: that is when attributes are
//! parsed and constant weights packed. It may then run on many threads at once. It can rely on the number and
//! dtypes of its inputs, which the verifier has checked, and on nothing else about them.
//!
//! The ops that steer execution (Switch, Merge, calls and the like) belong to the executor.
//!
//! ```
//! use tfgraph_graph_ir::{DType, Node, Tensor};
//! use tfgraph_kernels::{Context, Environment, FileAccess, Serial, Site, make_kernel};
//!
//! let environment = Environment::new(FileAccess::default(), None);
//! let (context, node) = (Context::new(&environment, &Serial), Node::new("y", "Neg").with("T", DType::I32));
//! let (kernel, mut outputs) = (make_kernel(&Site::new(&node, context, Vec::new())?)?, Vec::new());
//! kernel.compute(&context, &mut [Tensor::vector(vec![1, -2])], &mut outputs)?;
//! assert_eq!(outputs, [Tensor::vector(vec![-1, 2])]);
//! # Ok::<(), tfgraph_graph_ir::Error>(())
//! ```

#![warn(missing_docs)]

mod callback;
mod environment;
mod evaluator;
mod kernel;
mod ops;
mod prepared;
mod registry;
mod scalar;
mod support;
mod variable;
mod wide;

pub use tfgraph_compute::{FlushDenormals, Parallel, Serial};
#[doc(hidden)]
pub use tfgraph_graph_ir::catching_panics;

pub use self::callback::Callback;
#[doc(hidden)]
pub use self::callback::{Callbacks, Interrupts};
pub use self::environment::{Environment, FileAccess, Precision};
pub use self::evaluator::KernelEvaluator;
pub use self::kernel::{Context, Kernel, Site, kernel, kernel_with_outputs};
#[cfg(feature = "regex")]
pub use self::ops::text::regex::Pattern;
pub use self::prepared::Form;
pub use self::registry::{has_kernel, make_kernel, register_kernel};
#[doc(hidden)]
pub use self::scalar::ScalarForm;
#[doc(hidden)]
pub use self::variable::Holder;
pub use self::variable::Variable;
