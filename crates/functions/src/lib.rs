//! What can be done with a graph's functions short of running them: instantiation, inlining, clean-up,
//! differentiation, and making a function from a graph. This crate knows nothing of execution.
#![forbid(unsafe_code)]
#![warn(missing_docs)]

mod body;
mod deduplicate;
mod inline;
mod instantiate;
mod purity;
mod runtime;

pub use self::body::Body;
pub use self::deduplicate::{Protection, deduplicate};
pub use self::inline::Inliner;
pub use self::purity::Purity;
pub use self::runtime::{Runtime, callee};
