//! Algebraic simplification. No rule changes where NaN or infinity appears, except that the ones which regroup a sum
//! or product may move an intermediate overflow.
//!
//! ```
//! use tfgraph_graph_ir::{Graph, NoEvaluator};
//! use tfgraph_optimizer_core::{Context, Item, Pass};
//!
//! let graph: Graph = "
//!     input x: f32[3]
//!     negated = Neg(x)
//!     y = Abs(negated)
//! ".parse()?;
//! let (y, mut item) = (graph.output_named("y")?, Item::new(graph));
//! item.fetch(y);
//! tfgraph_arithmetic::Arithmetic.run(&mut item, &mut Context::new(&NoEvaluator))?;
//! assert_eq!(item.graph[y.node].inputs(), [item.graph.output_named("x")?]);
//! # Ok::<(), tfgraph_graph_ir::Error>(())
//! ```
#![forbid(unsafe_code)]
#![warn(missing_docs)]

mod algebra;
mod hoist;
mod layout;
mod regroup;
mod slices;

use tfgraph_functions::{Protection, deduplicate};
use tfgraph_graph_ir::{DType, Result};
use tfgraph_optimizer_core::{Context, Item, Pass, Rule, Stage, rewrite};

const COMMON_SUBEXPRESSIONS: Stage =
    Stage::exact("common-subexpressions", "Pure nodes with equal op, attributes and inputs => one");

/// The arithmetic pass.
#[derive(Clone, Copy, Debug, Default)]
pub struct Arithmetic;

fn rules() -> Vec<Rule> {
    [algebra::RULES, layout::RULES, hoist::RULES, regroup::RULES, slices::RULES].concat()
}

/// The types for which every TensorFlow has a CPU kernel of each arithmetic op that we introduce.
fn is_common(dtype: DType) -> bool {
    matches!(dtype, DType::F32 | DType::F64 | DType::I32 | DType::I64)
}

impl Pass for Arithmetic {
    fn name(&self) -> &'static str {
        "arithmetic"
    }

    fn stages(&self) -> Vec<Stage> {
        [COMMON_SUBEXPRESSIONS].into_iter().chain(rules().iter().map(|rule| rule.stage)).collect()
    }

    fn run(&self, item: &mut Item, context: &mut Context<'_>) -> Result<()> {
        if context.is_enabled(&COMMON_SUBEXPRESSIONS) {
            let mut graph = std::mem::take(&mut item.graph);
            let merged = deduplicate(&mut graph, |id| match item.is_preserved(id) {
                false => Protection::None,
                true if item.has_fed_output(id) => Protection::Isolated,
                true => Protection::Kept,
            });
            item.graph = graph;
            for (id, twin) in merged {
                item.forget(id);
                context.fired(&COMMON_SUBEXPRESSIONS, &twin);
            }
        }
        rewrite(item, context, &rules())
    }
}
