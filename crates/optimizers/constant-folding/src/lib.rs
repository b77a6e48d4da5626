//! Computes ahead of time what does not depend on the feeds, and simplifies what constants make trivial.
#![forbid(unsafe_code)]

mod branches;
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
