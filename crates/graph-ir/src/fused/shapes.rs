//! The shape functions of the fused ops.

use super::{Attention, Contraction, IntegerLayer, Layer, Product, SeparableBlock, View};
use crate::infer::Inference;
use crate::op::Registry;
use crate::ops::nn::{convolved, pooled, slid};
use crate::{Dim, PartialShape, Result, require};

pub(super) fn register(ops: &mut Registry) {
    ops.shape("_ConvLayer _DenseLayer", |c| layer(c, &Layer::read(c.node)?));
    ops.shape("_IntegerLayer", |c| layer(c, &IntegerLayer::read(c.node)?.layer));
    ops.shape("_SeparableBlock", separable);
    ops.shape("_BandedConv", super::BandedConvolution::shape);
    ops.shape("_EmbeddingBag", super::EmbeddingBag::shape);
    ops.shape("_DenseEmbeddingBag", super::DenseEmbeddingBag::shape);
    ops.shape("_TopProducts", super::TopProducts::shape);
    ops.shape("_ZeroPaddedMaxPool", |c| c.set(0, pooled(c, 2)?));
    ops.shape("_Elementwise", |c| c.set(0, broadcast_with_inputs(c, PartialShape::scalar(), 0)?));
    ops.shape("_Attention", attention);
    ops.shape("_LayerNorm _ToLevels _FromLevels", |c| c.set(0, c.shape(0).clone()));
}

fn broadcast_with_inputs(c: &Inference<'_>, shape: PartialShape, first: usize) -> Result<PartialShape> {
    (first..c.input_count()).try_fold(shape, |shape, input| c.broadcast(&shape, c.shape(input)))
}

fn layer(c: &mut Inference<'_>, layer: &Layer) -> Result<()> {
    let product = match layer.product {
        Product::Dense(contraction) => contracted(c, contraction)?,
        Product::Convolution(ref window) => convolved(c, window.axes(), false)?,
        Product::Depthwise(_) => convolved(c, 2, true)?,
    };
    let viewed = match (&layer.view, product.dims()) {
        (View::Reshape, _) => reshaped(&product, c.input(2).as_shape()),
        (View::Squeeze(axes), Some(dims)) => {
            dims.iter().enumerate().filter(|(axis, _)| !axes.contains(axis)).map(|(_, &dim)| dim).collect()
        }
        _ => product,
    };
    c.set(0, broadcast_with_inputs(c, viewed, layer.first_addend())?)
}

/// Fills in the one unknown size of `target`, if it follows from the sizes of `source`.
fn reshaped(source: &PartialShape, mut target: PartialShape) -> PartialShape {
    let split = |shape: &PartialShape| {
        let (known, open): (Vec<Dim>, Vec<Dim>) = shape.dims()?.iter().partition(|dim| dim.known().is_some());
        Some((known.into_iter().fold(Dim::Known(1), |count, dim| count * dim).known()?, open))
    };
    let missing = match split(source).zip(split(&target)) {
        Some(((count, open), (part @ 1.., gaps))) if gaps == [Dim::Unknown] => match open[..] {
            [] => Dim::Known(count / part),
            [size] if count == part => size,
            _ => Dim::Unknown,
        },
        _ => Dim::Unknown,
    };
    target.dims_mut().into_iter().flatten().filter(|dim| **dim == Dim::Unknown).for_each(|dim| *dim = missing);
    target
}

fn contracted(c: &Inference<'_>, Contraction { axes, rank, is_transposed, .. }: Contraction) -> Result<PartialShape> {
    let input = rank.map_or_else(|| Ok(c.shape(0).clone()), |rank| c.shape(0).with_rank(rank))?;
    let (Some(input), Some(weights)) = (input.dims(), c.shape(1).dims()) else { return Ok(PartialShape::unknown()) };
    require!(input.len() >= axes && weights.len() >= axes.max(1), "the operands have fewer than {axes} axes");
    let outputs = if is_transposed { &weights[..1] } else { &weights[axes..] };
    Ok(input[..input.len() - axes].iter().chain(outputs).copied().collect())
}

fn attention(c: &mut Inference<'_>) -> Result<()> {
    let Attention { labels, output, .. } = Attention::read(c.node)?;
    let size = |letter: char| {
        let mut size = PartialShape::from([1]);
        for (input, own) in labels.iter().enumerate() {
            if let Some(axis) = own.find(letter) {
                size = c.broadcast(&size, &PartialShape::from_iter([c.shape(input).dim(axis as i64)]))?;
            }
        }
        Ok(size.dim(0))
    };
    let shape = output.chars().map(size).collect::<Result<PartialShape>>()?;
    c.set(0, shape)
}

fn separable(c: &mut Inference<'_>) -> Result<()> {
    let block = SeparableBlock::read(c.node)?;
    let (last, depthwise) = (block.stages.len(), 1 + usize::from(block.expands));
    let filter = c.shape(depthwise);
    let channels = if depthwise == last { filter.dim(2) } else { c.shape(last).dim(3) };
    let shape = slid(&block.window.sliding()?, c.shape(0), &[filter.dim(0), filter.dim(1)], channels)?;
    c.set(0, broadcast_with_inputs(c, shape, 1 + last)?)
}
