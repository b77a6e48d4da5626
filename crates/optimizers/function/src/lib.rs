//! Inlines calls, and specializes the functions that remain to the nodes that use them.
#![forbid(unsafe_code)]

mod inline;
mod sequences;
mod specialize;

use std::sync::Arc;

use hashbrown::HashSet;
use tfgraph_graph_ir::{Name, Result};
use tfgraph_optimizer_core::{Context, Item, Pass, Stage};

pub use self::specialize::{OptimizeBody, specialize};

const UNUSED_FUNCTIONS: Stage = Stage::exact("remove-unused-functions", "A function that no node can reach goes");

/// The function pass. Running it inlines calls and drops unused functions; [`specialize`] has its other stages,
/// since they need the other passes.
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
