//! Folds and fuses the layers of networks.
//!
//! [`Remapper`] leaves stock ops. [`Fusion`] makes the fused ops that only a tfgraph session runs. For a session,
//! a scale is not multiplied into the weights but handed to the fused op, which applies it while packing them.
//!
//! ```
//! use tfgraph_graph_ir::{Graph, NoEvaluator};
//! use tfgraph_optimizer_core::{Context, Item, Pass};
//!
//! let graph: Graph = "
//!     input x: f32[1,2]
//!     product = MatMul(x, f32[2,2]{1, 2, 3, 4})
//!     y = Relu(product)
//! ".parse()?;
//! let (y, mut item) = (graph.output_named("y")?, Item::new(graph));
//! item.fetch(y);
//! tfgraph_remapper::Fusion.run(&mut item, &mut Context::new(&NoEvaluator))?;
//! assert!(item.graph.nodes().any(|(_, node)| node.op() == "_DenseLayer"));
//! # Ok::<(), tfgraph_graph_ir::Error>(())
//! ```
#![forbid(unsafe_code)]
#![warn(missing_docs)]

mod activation;
mod affine;
mod attention;
mod banded;
mod chain;
mod channels_first;
mod embedding;
mod fold;
mod integer;
mod layer;
mod layer_norm;
mod levels;
mod padding;
mod precision;
mod product;
mod separable;
mod top_products;

use tfgraph_graph_ir::Result;
use tfgraph_optimizer_core::{Context, Item, Pass, Rule, Stage, rewrite};

/// The pass that folds padding, batch norm, scales and biases into convolutions and matrix products.
///
/// For a session, it first brings them into the form that the fusions know: `f32`, with the channels last.
#[derive(Clone, Copy, Debug, Default)]
pub struct Remapper;

const FOLDS: &[Rule] = &[
    precision::RULE,
    channels_first::RULE,
    embedding::SKIP_UNIQUE,
    padding::INTO_CONVOLUTION,
    fold::RULE,
    integer::LOOKUP,
];

impl Pass for Remapper {
    fn name(&self) -> &'static str {
        "remapper"
    }

    fn stages(&self) -> Vec<Stage> {
        FOLDS.iter().map(|rule| rule.stage).collect()
    }

    fn run(&self, item: &mut Item, context: &mut Context<'_>) -> Result<()> {
        rewrite(item, context, FOLDS)
    }
}

/// The pass that makes a session's fused ops.
#[derive(Clone, Copy, Debug, Default)]
pub struct Fusion;

/// Each group sweeps the whole graph before the next, which would otherwise take its patterns apart.
const FUSIONS: &[&[Rule]] = &[
    &[
        attention::RULE,
        attention::CACHE,
        attention::TRANSPOSED_INPUTS,
        attention::TRANSPOSED_OUTPUT,
        layer_norm::RULE,
        activation::SWISH,
        activation::HARD_SWISH,
        activation::GELU,
        layer::EINSUM,
        layer::AFFINE,
        layer::ADDEND,
        layer::ACTIVATION,
        padding::INTO_MAX_POOL,
        embedding::BAG,
        embedding::DENSE_BAG,
        top_products::RULE,
    ],
    &[integer::LAYER],
    &[levels::PASS, levels::INTO_LAYER, integer::EXPAND],
    &[separable::RULE],
    &[banded::INPUT, banded::POOL],
    &[banded::MERGE_CONCATENATIONS],
    &[chain::RULE],
];

impl Pass for Fusion {
    fn name(&self) -> &'static str {
        "fusion"
    }

    fn stages(&self) -> Vec<Stage> {
        FUSIONS.concat().iter().map(|rule| rule.stage).collect()
    }

    fn run(&self, item: &mut Item, context: &mut Context<'_>) -> Result<()> {
        FUSIONS.iter().try_for_each(|rules| rewrite(item, context, rules))
    }
}
