//! Removes nodes and control edges that order nothing, without adding edges or device crossings.
//!
//! With nothing fetched or kept, any node might be wanted, so none is converted or removed.
//!
//! ```
//! use tfgraph_graph_ir::{Graph, NoEvaluator};
//! use tfgraph_optimizer_core::{Context, Item, Pass};
//!
//! let graph: Graph = "
//!     input x: f32[3]
//!     copy = Identity(x)
//!     y = Abs(copy)
//! ".parse()?;
//! let (y, mut item) = (graph.output_named("y")?, Item::new(graph));
//! item.fetch(y);
//! tfgraph_dependency::Dependency.run(&mut item, &mut Context::new(&NoEvaluator))?;
//! assert_eq!(item.graph.find("copy"), None);
//! # Ok::<(), tfgraph_graph_ir::Error>(())
//! ```
#![forbid(unsafe_code)]
#![warn(missing_docs)]

mod bypass;
mod edges;

use tfgraph_graph_ir::Result;
use tfgraph_optimizer_core::{Context, Guards, Item, Pass, Stage};

/// The dependency pass.
#[derive(Clone, Copy, Debug, Default)]
pub struct Dependency;

impl Pass for Dependency {
    fn name(&self) -> &'static str {
        "dependency"
    }

    fn stages(&self) -> Vec<Stage> {
        vec![
            edges::FROM_CONSTANTS,
            edges::FROM_ARITHMETIC,
            bypass::TO_NO_OP,
            bypass::NO_OPS,
            bypass::IDENTITIES,
            edges::IMPLIED,
            edges::CROSS_DEVICE,
        ]
    }

    fn run(&self, item: &mut Item, context: &mut Context<'_>) -> Result<()> {
        // Each stage can make work for the others, but hardly ever for more than a second round.
        const ROUNDS: usize = 4;
        for _ in 0..ROUNDS {
            let (order, before) = (item.graph.best_effort_order(), context.changes());
            let mut guards = Guards::new(&item.graph, &order)?;
            edges::drop_idle(item, &guards, &order, context);
            if item.has_roots() {
                bypass::demote_control_only(item, &mut guards, &order, context);
                bypass::bypass_all(item, &guards, &order, context);
            }
            edges::drop_implied(&mut *item, context);
            if context.changes() == before {
                break;
            }
        }
        edges::group_cross_device(&mut item.graph, context);
        Ok(())
    }
}
