//! What all optimizers share: the [`Item`] to optimize, the [`Pass`] trait, and a driver for rewrite [`Rule`]s.
//!
//! A rule reads the graph through [`NodeRef`] and [`Value`] and proposes a [`Patch`]; only the driver edits. So no
//! rule needs to think of feeds, fetches, control edges, devices, frames or deadness:
//!
//! - A fed tensor has no producer and no value, and a node with a fed output is never rewritten.
//! - The rewritten node keeps its name if it is fetched, and whatever waited for it still does.
//! - The replacement waits for whatever could have made the old nodes dead or late.
//! - Nodes on another device are not looked through, and new nodes go on the device of the one they replace.
//! - A patch that changes a dtype or shape is refused.
//!
//! ```
//! use tfgraph_optimizer_core::{NodeRef, Patch, Rule, Skip};
//!
//! fn cancel_negations(outer: NodeRef<'_>) -> Result<Patch, Skip> {
//!     let inner = outer.input(0).produced_by(&["Neg"])?;
//!     Ok(Patch::forward(inner.input(0)))
//! }
//! const RULE: Rule = Rule::exact("cancel-negations", "-(-x) => x", &["Neg"], cancel_negations);
//! ```
#![forbid(unsafe_code)]
#![warn(missing_docs)]

mod driver;
mod guards;
mod item;
mod matcher;
#[doc(hidden)]
pub mod offsets;
mod pass;
mod patch;

pub use self::driver::rewrite;
#[doc(hidden)]
pub use self::guards::Guards;
pub use self::item::Item;
pub use self::matcher::{NodeRef, Value};
pub use self::pass::{Context, Event, Pass, Rule, RulePass, Skip, Stage, Target};
pub use self::patch::{Patch, Source};
