//! Folding scales and shifts into weights and biases, with stock ops.

use tfgraph_graph_ir::{Node, Tensor};
use tfgraph_optimizer_core::{NodeRef, Patch, Rule, Skip, Source, Target};

use crate::affine::{self, Affine, Channels, check_scale, has_channels_last};

pub(crate) const RULE: Rule = Rule::rounding(
    "fold-scale-and-shift",
    "(conv(x, w) + b) * s + t => conv(x, w * s) + (b * s + t), also for a batch norm and a matrix product",
    affine::OPS,
    fold,
);

const PRODUCTS: &[&str] = &["Conv2D", "DepthwiseConv2dNative", "MatMul"];

fn fold(root: NodeRef<'_>) -> Result<Patch, Skip> {
    Skip::unless(root.target() == Target::Portable)?;
    let x = affine::operand(root)?;
    let bias = if x.op() == "BiasAdd" { Some(x.solely_produced_by(&["BiasAdd"])?) } else { None };
    let product = bias.map_or(x, |bias| bias.input(0)).solely_produced_by(PRODUCTS)?;
    Skip::unless(has_channels_last(product) && (bias.is_some() || root.op() != "BiasAdd"))?;
    let channels = Channels::of(x.shape(), x.shape().dim(-1))?;
    let before = bias.map_or(Ok(Affine::default()), |bias| Affine::of(bias, &channels))?;
    let Affine { scale, shift } = before.then(Affine::of(root, &channels)?)?;

    let mut patch = Patch::new();
    let mut result = Source::from(product.output(0));
    if let Some(scale) = scale {
        let weights = product.input(1);
        Skip::require(weights.consumers()?.len() == 1, "the weights are shared")?;
        check_scale(weights.constant()?, &scale)?;
        let plain = weights.constant()?;
        let mut scaled = Tensor::copied_from(plain.dtype(), plain.shape(), plain.bytes())?;
        let run = if product.attr("transpose_b").unwrap_or(false) { scaled.len() / scale.len() } else { 1 };
        for (weights, factor) in scaled.as_mut_slice::<f32>()?.chunks_exact_mut(run.max(1)).zip(scale.iter().cycle()) {
            weights.iter_mut().for_each(|weight| *weight *= factor);
        }
        let scaled = patch.constant(scaled);
        result = patch.like(product, [product.input(0).into(), scaled]);
    }
    Ok(match shift {
        Some(shift) => {
            let shift = patch.constant(shift);
            patch.finish_with(Node::new("", "BiasAdd"), [result, shift])
        }
        None => patch.finish(result),
    })
}
