//! Computes ahead of time what does not depend on the feeds, and simplifies what constants make trivial.
//!
//! ```
//! use tfgraph_graph_ir::{Graph, NoEvaluator};
//! use tfgraph_optimizer_core::{Context, Item, Pass};
//!
//! let graph: Graph = "
//!     input x: f32[3]
//!     y = Size(x)
//! ".parse()?;
//! let (y, mut item) = (graph.output_named("y")?, Item::new(graph));
//! item.fetch(y);
//! tfgraph_constant_folding::ConstantFolding.run(&mut item, &mut Context::new(&NoEvaluator))?;
//! assert_eq!(item.graph[y.node].op(), "Const");
//! # Ok::<(), tfgraph_graph_ir::Error>(())
//! ```
#![forbid(unsafe_code)]
#![warn(missing_docs)]

mod branches;
mod bytes;
mod evaluate;
mod neutral;
mod no_ops;

use tfgraph_graph_ir::Result;
use tfgraph_optimizer_core::{Context, Item, Pass, Rule, Stage, rewrite};

/// The constant folding pass.
#[derive(Clone, Copy, Debug, Default)]
pub struct ConstantFolding;

fn rules() -> Vec<Rule> {
    [evaluate::RULES, neutral::RULES, no_ops::RULES].concat()
}

impl Pass for ConstantFolding {
    fn name(&self) -> &'static str {
        "constant-folding"
    }

    fn stages(&self) -> Vec<Stage> {
        rules().iter().map(|rule| rule.stage).chain([branches::CONSTANT_BRANCH]).collect()
    }

    fn run(&self, item: &mut Item, context: &mut Context<'_>) -> Result<()> {
        rewrite(item, context, &rules())?;
        branches::fold(item, context)
    }
}
