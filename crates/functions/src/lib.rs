//! What can be done with a graph's functions short of running them: instantiation, inlining, clean-up,
//! differentiation, and making a function from a graph. This crate knows nothing of execution.
#![forbid(unsafe_code)]
#![warn(missing_docs)]

mod backprop;
mod body;
mod cleanup;
mod deduplicate;
mod gradients;
mod inline;
mod instantiate;
mod purity;
mod runtime;

pub use self::backprop::{add_gradients, add_weighted_gradients, symbolic_gradient};
pub use self::body::Body;
pub use self::cleanup::{optimize_graph, remove_dead_nodes, remove_identity_nodes, remove_list_array_converters};
pub use self::deduplicate::{Protection, deduplicate};
pub use self::gradients::has_gradient;
pub use self::inline::Inliner;
pub use self::purity::Purity;
pub use self::runtime::{Runtime, callee};
