//! Removes what the fetches do not need, and ops that matter only to training or debugging.
//!
//! ```
//! use tfgraph_graph_ir::{Graph, NoEvaluator};
//! use tfgraph_optimizer_core::{Context, Item, Pass};
//!
//! let graph: Graph = "
//!     input x: f32[3]
//!     unused = Neg(x)
//!     y = Abs(x)
//! ".parse()?;
//! let (y, mut item) = (graph.output_named("y")?, Item::new(graph));
//! item.fetch(y);
//! tfgraph_pruner::Pruner.run(&mut item, &mut Context::new(&NoEvaluator))?;
//! assert_eq!(item.graph.find("unused"), None);
//! # Ok::<(), tfgraph_graph_ir::Error>(())
//! ```
#![forbid(unsafe_code)]
#![warn(missing_docs)]

use tfgraph_graph_ir::{Name, Result};
use tfgraph_optimizer_core::{Context, Item, NodeRef, Pass, Patch, Rule, Skip, Source, Stage, rewrite};

const UNREACHABLE: Stage = Stage::exact("prune-unreachable", "Nodes that no fetch, feed or target needs go");

const RULES: [Rule; 2] = [
    Rule::exact(
        "strip-gradient-markers",
        "StopGradient(x), PreventGradient(x) => x",
        &["StopGradient", "PreventGradient"],
        pass_through,
    ),
    Rule::exact(
        "strip-debug-ops",
        "Print(x, ...), CheckNumerics(x) => x; Assert, PrintV2 => NoOp",
        &["Assert", "Print", "PrintV2", "CheckNumerics", "CheckNumericsV2"],
        pass_through,
    )
    .off_by_default(),
];

/// The pruning pass.
#[derive(Clone, Copy, Debug, Default)]
pub struct Pruner;

impl Pass for Pruner {
    fn name(&self) -> &'static str {
        "pruner"
    }

    fn stages(&self) -> Vec<Stage> {
        [UNREACHABLE].into_iter().chain(RULES.map(|rule| rule.stage)).collect()
    }

    fn run(&self, item: &mut Item, context: &mut Context<'_>) -> Result<()> {
        if context.is_enabled(&UNREACHABLE) {
            let removed = item.prune();
            if removed > 0 {
                context.fired(&UNREACHABLE, &Name::from(format!("({removed} nodes)")));
            }
        }
        rewrite(item, context, &RULES)
    }
}

fn pass_through(node: NodeRef<'_>) -> Result<Patch, Skip> {
    Ok(if node.output_count() == 0 {
        Patch::new().finish_all([] as [Source; 0])
    } else {
        Patch::forward(node.input(0))
    })
}
