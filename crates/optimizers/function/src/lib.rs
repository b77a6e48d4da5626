//! Inlines calls, and specializes the functions that remain to the nodes that use them.
//!
//! ```
//! use tfgraph_graph_ir::{Graph, NoEvaluator};
//! use tfgraph_optimizer_core::{Context, Item, Pass};
//!
//! let graph: Graph = "
//!     function Twice(a: f32) -> (b: f32) { sum = AddV2(a, a) T=f32; return b = sum }
//!     input x: f32[3]
//!     y = Twice(x)
//! ".parse()?;
//! let (y, mut item) = (graph.output_named("y")?, Item::new(graph));
//! item.fetch(y);
//! tfgraph_function_optimizer::Functions.run(&mut item, &mut Context::new(&NoEvaluator))?;
//! assert!(item.graph.nodes().any(|(_, node)| node.op() == "AddV2"));
//! # Ok::<(), tfgraph_graph_ir::Error>(())
//! ```
#![forbid(unsafe_code)]
#![warn(missing_docs)]

mod inline;
mod sequences;
mod specialize;

use std::sync::Arc;

use hashbrown::HashSet;
use tfgraph_graph_ir::{Name, Result};
use tfgraph_optimizer_core::{Context, Item, Pass, Stage};

#[doc(hidden)]
pub use self::specialize::{OptimizeBody, specialize};

const UNUSED_FUNCTIONS: Stage = Stage::exact("remove-unused-functions", "A function that no node can reach goes");

/// The function pass. Running it inlines calls and drops unused functions. Its other stages need the other passes, so
/// `tfgraph-optimizer` runs them.
#[derive(Clone, Copy, Debug, Default)]
pub struct Functions;

impl Pass for Functions {
    fn name(&self) -> &'static str {
        "function"
    }

    fn stages(&self) -> Vec<Stage> {
        vec![
            inline::INLINE,
            specialize::OPTIMIZE_BODIES,
            specialize::CONSTANT_ARGUMENTS,
            specialize::TRIM,
            sequences::HOIST_PRODUCTS,
            UNUSED_FUNCTIONS,
        ]
    }

    fn run(&self, item: &mut Item, context: &mut Context<'_>) -> Result<()> {
        inline::inline_calls(item, context)?;
        if item.graph.library.functions().len() > 0 && item.has_roots() && context.is_enabled(&UNUSED_FUNCTIONS) {
            let reached = item.graph.library.reachable_from(item.graph.nodes().map(|(_, node)| node));
            let reached: HashSet<Name> = reached.into_iter().map(|function| function.name().clone()).collect();
            if reached.len() < item.graph.library.functions().len() {
                let unused = item.graph.library.functions().filter(|function| !reached.contains(function.name()));
                unused.for_each(|function| context.fired(&UNUSED_FUNCTIONS, function.name()));
                Arc::make_mut(&mut item.graph.library).retain(|name| reached.contains(name));
            }
        }
        Ok(())
    }
}
