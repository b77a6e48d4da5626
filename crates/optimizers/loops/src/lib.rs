//! Optimizes dataflow control flow: Switch, Merge and loop frames.
//!
//! The pass works on structure, so it tolerates missing inputs and attributes. It keeps the order of the nodes, and
//! removes none just for being unfetched.
//!
//! ```
//! use tfgraph_graph_ir::{Graph, NoEvaluator};
//! use tfgraph_optimizer_core::{Context, Item, Pass};
//!
//! let graph: Graph = "
//!     input x: f32[3]
//!     gate = Switch(x, true)
//!     never = Neg(gate)
//!     always = Abs(gate:1)
//!     either = Merge(never, always)
//!     y = Exp(either)
//! ".parse()?;
//! let (y, mut item) = (graph.output_named("y")?, Item::new(graph));
//! item.fetch(y);
//! tfgraph_loops::Loops.run(&mut item, &mut Context::new(&NoEvaluator))?;
//! assert_eq!(item.graph.find("never"), None);
//! # Ok::<(), tfgraph_graph_ir::Error>(())
//! ```
#![forbid(unsafe_code)]
#![warn(missing_docs)]

mod dead_branches;
mod invariants;
mod stacks;

use tfgraph_graph_ir::Result;
use tfgraph_optimizer_core::{Context, Item, Pass, Stage};

/// The loop pass.
#[derive(Clone, Copy, Debug, Default)]
pub struct Loops;

impl Pass for Loops {
    fn name(&self) -> &'static str {
        "loops"
    }

    fn stages(&self) -> Vec<Stage> {
        vec![
            stacks::UNPOPPED,
            dead_branches::DEAD_BRANCHES,
            dead_branches::SINGLE_PASS,
            invariants::HOIST,
            invariants::HOIST_UNPROVEN,
        ]
    }

    fn run(&self, item: &mut Item, context: &mut Context<'_>) -> Result<()> {
        stacks::remove_unpopped_pushes(item, context);
        if item.graph.nodes().any(|(_, node)| node.flow().is_some()) {
            dead_branches::remove(item, context)?;
            invariants::hoist(item, context)?;
        }
        Ok(())
    }
}
