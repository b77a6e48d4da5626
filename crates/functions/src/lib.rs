//! What can be done with a graph's functions short of running them: instantiation, inlining, clean-up,
//! differentiation, and making a function from a graph. This crate knows nothing of execution.
//!
//! ```
//! use tfgraph_cc_ops::Scope;
//! use tfgraph_functions::{Runtime, add_gradients};
//! use tfgraph_graph_ir::{DType, FuncRef, Graph};
//!
//! let scope = Scope::new();
//! let x = scope.input("x", DType::F32, [3]);
//! let gradients = add_gradients(&scope, &[scope.tanh(x)], &[x])?;
//! assert_eq!(scope.into_graph()?.dtype(gradients[0]), Some(DType::F32));
//!
//! let graph: Graph = "function Twice(a: T) -> (b: T) [T: type] { sum = AddV2(a, a) T=$T; return b = sum }".parse()?;
//! let body = Runtime::new(&graph).instantiate(&FuncRef::new("Twice").with("T", DType::I64))?;
//! assert_eq!(body.result_types()?, [DType::I64]);
//! # Ok::<(), tfgraph_graph_ir::Error>(())
//! ```
#![forbid(unsafe_code)]
#![warn(missing_docs)]

mod backprop;
mod body;
mod called;
mod cleanup;
mod deduplicate;
mod gradients;
mod handles;
mod inline;
mod lowering;
mod marks;
mod purity;
mod runtime;
mod streams;
mod writer;

pub use self::backprop::{add_gradients, add_weighted_gradients, symbolic_gradient};
pub use self::body::Body;
#[doc(hidden)]
pub use self::called::{Called, bodies_of, functions_of};
pub use self::cleanup::{optimize_graph, remove_dead_nodes, remove_identity_nodes, remove_list_array_converters};
pub use self::deduplicate::{Protection, deduplicate};
pub use self::gradients::{Backward, has_gradient, register_gradient};
#[doc(hidden)]
pub use self::handles::HandleFlows;
pub use self::inline::Inliner;
#[doc(hidden)]
pub use self::lowering::{Place, Reach, lower_ops};
#[doc(hidden)]
pub use self::marks::{allow_inlining, asks_for_xla};
pub use self::purity::Purity;
pub use self::runtime::{Runtime, callee};
#[doc(hidden)]
pub use self::streams::name_random_streams;
#[doc(hidden)]
pub use self::writer::{FunctionWriter, Outside};
