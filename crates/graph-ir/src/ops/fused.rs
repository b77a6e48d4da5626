//! The fused ops that exist only inside a session. All are for `f32`, and images are NHWC.

use super::nn::{convolved, pooled, slid};
use crate::infer::Inference;
use crate::op::Registry;
use crate::{Dim, PartialShape, Result, Sliding, require};

/// A layer is `activation(view(product(input, weights * scale)) + addends...)`.
///
/// `scale` holds a factor for each output channel, or is left out. The view is a Reshape to `shape` if there is
/// one, or else a Squeeze of `squeeze_dims`. The addends broadcast.
macro_rules! layer {
    ($name:literal, $attrs:literal) => {
        concat!(
            $name,
            "(input: f32, weights: f32, shape: S*i32, addends: N*f32) -> (output: f32) [S: int >= 0 = 0, ",
            "N: int >= 0 = 0, scale: list(tensor) = [], squeeze_dims: list(int) = [], activation: string = \"\", ",
            "alpha: float = 0.0, ",
            $attrs,
            "]"
        )
    };
}

pub(super) fn register(ops: &mut Registry) {
    ops.declare(layer!(
        "_ConvLayer",
        "depthwise: bool = false, strides: list(int), dilations: list(int) = [], padding: string, \
         explicit_paddings: list(int) = []"
    ));
    ops.shape("_ConvLayer", |c| layer(c, convolved(c, 2, c.attr("depthwise")?)?));

    // The product contracts the input's last `axes` axes with the weights' first. `rank` is the input's, if fixed.
    ops.declare(layer!(
        "_DenseLayer",
        "axes: int = 1, rank: int = 0, weights_rank: int = 2, transpose_b: bool = false"
    ));
    ops.shape("_DenseLayer", dense);

    // A depthwise layer with a pointwise one before it, after it, or both. Each list has an entry for each stage;
    // an empty scale or bias is none. The addends belong to the last stage.
    ops.declare(
        "_SeparableBlock(input: f32, weights: K*f32, addends: N*f32) -> (output: f32) [K: int >= 2, N: int >= 0 = 0, \
         expands: bool, scales: list(tensor), biases: list(tensor), activations: list(string), alphas: list(float), \
         strides: list(int), dilations: list(int) = [], padding: string, explicit_paddings: list(int) = []]",
    );
    ops.shape("_SeparableBlock", separable);

    // MaxPool of an input that is padded with zeros.
    ops.declare(
        "_ZeroPaddedMaxPool(input: f32) -> (output: f32) [ksize: list(int), strides: list(int), padding: string, \
         explicit_paddings: list(int)]",
    );
    ops.shape("_ZeroPaddedMaxPool", |c| c.set(0, pooled(c, 2)?));

    // A program of elementwise steps. Each has an op, an alpha and two operands, which number the inputs and then
    // the steps; a unary step ignores its second. The last step is the output.
    ops.declare(
        "_Elementwise(inputs: N*f32) -> (output: f32) [N: int >= 1, ops: list(string), operands: list(int), \
         alphas: list(float)]",
    );
    ops.shape("_Elementwise", |c| c.set(0, broadcast_with_inputs(c, PartialShape::scalar(), 0)?));

    // Each input and the output has a letter for every axis: T for queries, S for keys, H for the depth that they
    // share, V for that of the values, and others for the batch. A float mask is added to the scaled scores; a
    // bool one chooses between them and `filler`. Axes of size one broadcast, but for those that
    // `matched` lists for the first product and for the second.
    ops.declare(
        "_Attention(queries: f32, keys: f32, values: f32, mask: Tmask) -> (output: f32) [Tmask: list(type) >= 0, \
         labels: list(string), output_labels: string, scale: float, filler: float, \
         matched: list(string) = [\"H\", \"S\"]]",
    );
    ops.shape("_Attention", attention);

    // Normalizes the last axis.
    ops.declare("_LayerNorm(x: f32, scale: f32, offset: f32) -> (y: f32) [epsilon: float]");
    ops.shape("_LayerNorm", |c| c.set(0, c.shape(0).clone()));
}

fn broadcast_with_inputs(c: &Inference<'_>, shape: PartialShape, first: usize) -> Result<PartialShape> {
    (first..c.input_count()).try_fold(shape, |shape, input| shape.broadcast(c.shape(input)))
}

fn layer(c: &mut Inference<'_>, product: PartialShape) -> Result<()> {
    let (reshapes, squeezed): (usize, Vec<usize>) = (c.attr("S")?, c.attr("squeeze_dims")?);
    let viewed = match product.dims() {
        _ if reshapes > 0 => reshaped(&product, c.input(2).as_shape()),
        Some(dims) => {
            dims.iter().enumerate().filter(|(axis, _)| !squeezed.contains(axis)).map(|(_, &dim)| dim).collect()
        }
        None => product,
    };
    c.set(0, broadcast_with_inputs(c, viewed, 2 + reshapes)?)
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

fn dense(c: &mut Inference<'_>) -> Result<()> {
    let (axes, rank): (usize, usize) = (c.attr("axes")?, c.attr("rank")?);
    let input = if rank > 0 { c.shape(0).with_rank(rank)? } else { c.shape(0).clone() };
    let (Some(input), Some(weights)) = (input.dims(), c.shape(1).dims()) else {
        return layer(c, PartialShape::unknown());
    };
    require!(input.len() >= axes && weights.len() >= axes.max(1), "the operands have fewer than {axes} axes");
    let outputs = if c.attr("transpose_b")? { &weights[..1] } else { &weights[axes..] };
    layer(c, input[..input.len() - axes].iter().chain(outputs).copied().collect())
}

fn attention(c: &mut Inference<'_>) -> Result<()> {
    let (labels, output): (Vec<&str>, &str) = (c.attr("labels")?, c.attr("output_labels")?);
    let size = |letter: char| {
        let sizes =
            labels.iter().enumerate().filter_map(|(input, own)| Some(c.shape(input).dim(own.find(letter)? as i64)));
        sizes.into_iter().try_fold(Dim::Known(1), Dim::broadcast)
    };
    let shape = output.chars().map(size).collect::<Result<PartialShape>>()?;
    c.set(0, shape)
}

fn separable(c: &mut Inference<'_>) -> Result<()> {
    let (stages, depthwise) = (c.attr::<usize>("K")?, 1 + usize::from(c.attr::<bool>("expands")?));
    let filter = c.shape(depthwise);
    let channels = if depthwise == stages { filter.dim(2) } else { c.shape(stages).dim(3) };
    let shape = slid(&Sliding::of(c.node, 2)?, c.shape(0), &[filter.dim(0), filter.dim(1)], channels)?;
    c.set(0, broadcast_with_inputs(c, shape, 1 + stages)?)
}
