//! Convolution, pooling, normalization, activations and losses.

use crate::infer::Inference;
use crate::op::Registry;
use crate::{Dim, PartialShape, Properties, Result, Sliding, require};

pub(super) fn register(ops: &mut Registry) {
    const ACTIVATIONS: &str = "Relu Relu6 LeakyRelu Elu Selu Softplus Softsign";
    let like_input = |c: &mut Inference<'_>| c.set(0, c.shape(0).clone());
    ops.properties(ACTIVATIONS, Properties::UNARY_ELEMENTWISE);
    ops.shape(ACTIVATIONS, like_input);
    ops.shape("Softmax LogSoftmax DataFormatDimMap DataFormatVecPermute", like_input);
    ops.shape("ReluGrad Relu6Grad LeakyReluGrad EluGrad SeluGrad SoftplusGrad SoftsignGrad", |c| {
        c.set(0, c.shape(0).merge(c.shape(1))?)
    });
    ops.shape("BiasAdd BiasAddV1", bias_add);
    ops.shape("BiasAddGrad", |c| c.set(0, vector(c.shape(0).dim(channel_axis(c)))));

    ops.shape("Conv2D", |c| c.set(0, convolved(c, 2, false)?));
    ops.shape("FusedPadConv2D FusedResizeAndPadConv2D", |c| {
        let filter = c.shape(c.input_count().saturating_sub(1));
        c.set(0, PartialShape::from_iter([Dim::Unknown, Dim::Unknown, Dim::Unknown, filter.dim(3)]))
    });
    ops.shape("Conv3D", |c| c.set(0, convolved(c, 3, false)?));
    ops.shape("DepthwiseConv2dNative", |c| c.set(0, convolved(c, 2, true)?));
    ops.shape("Conv2DBackpropInput", |c| {
        // The sizes may be the spatial ones alone.
        let shape = c.input(0).as_shape();
        c.set(0, if shape.rank() == Some(4) { shape } else { PartialShape::of_rank(4) })
    });
    ops.shape("DepthwiseConv2dNativeBackpropInput AvgPoolGrad", |c| c.set(0, c.input(0).as_shape().with_rank(4)?));
    ops.shape("Conv3DBackpropInputV2 AvgPool3DGrad", |c| c.set(0, c.input(0).as_shape().with_rank(5)?));
    ops.shape("Conv2DBackpropFilter DepthwiseConv2dNativeBackpropFilter", |c| {
        c.set(0, c.input(1).as_shape().with_rank(4)?)
    });
    ops.shape("Conv3DBackpropFilterV2", |c| c.set(0, c.input(1).as_shape().with_rank(5)?));
    ops.shape("Dilation2D", |c| {
        let (filter, sliding) = (c.shape(1).with_rank(3)?, Sliding::of(c.node, 2)?);
        c.set(0, slid(&sliding, c.shape(0), &[filter.dim(0), filter.dim(1)], c.shape(0).dim(3).merge(filter.dim(2))?)?)
    });
    ops.shape("Dilation2DBackpropFilter", |c| c.set(0, c.shape(1).clone()));

    ops.shape("MaxPool AvgPool MaxPoolWithArgmax", |c| c.set_all(pooled(c, 2)?));
    ops.shape("MaxPool3D AvgPool3D", |c| c.set(0, pooled(c, 3)?));
    ops.shape("MaxPoolV2", |c| match c.input(1).ints().zip(c.input(2).ints()) {
        Some((sizes, strides)) => c.set(0, pooled_with(c, 2, &sizes, &strides)?),
        None => c.set(0, PartialShape::of_rank(4)),
    });
    ops.shape("MaxPoolGrad MaxPoolGradV2 Dilation2DBackpropInput LRN LRNGrad BatchNormWithGlobalNormalization", |c| {
        c.set(0, c.shape(0).with_rank(4)?)
    });
    ops.shape("MaxPool3DGrad", |c| c.set(0, c.shape(0).with_rank(5)?));

    ops.shape("FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3", |c| batch_norm(c, 1, 4));
    ops.shape("FusedBatchNormGrad FusedBatchNormGradV2 FusedBatchNormGradV3", |c| batch_norm(c, 2, 2));

    ops.shape("SoftmaxCrossEntropyWithLogits", |c| {
        let shape = c.shape(0).broadcast(c.shape(1))?.with_rank(2)?;
        c.set(0, vector(shape.dim(0)))?;
        c.set(1, shape)
    });
    ops.shape("SparseSoftmaxCrossEntropyWithLogits", |c| {
        let batch = batch_of_scores(c)?;
        c.set(0, vector(batch))?;
        c.set(1, PartialShape::from_iter([batch, c.shape(0).dim(1)]))
    });
    ops.shape("InTopK InTopKV2", |c| c.set(0, vector(batch_of_scores(c)?)));
    ops.shape("L2Loss", |c| c.set(0, PartialShape::scalar()));
    ops.shape("CTCGreedyDecoder CTCBeamSearchDecoder", |c| {
        let paths = c.output_count() / 3;
        let parts = [PartialShape::from([-1, 2]), PartialShape::from([-1]), PartialShape::from([2])];
        (0..3 * paths).try_for_each(|port| c.set(port, parts[port / paths].clone()))?;
        c.set(3 * paths, PartialShape::from_iter([c.shape(0).with_rank(3)?.dim(1), paths.into()]))
    });
}

fn vector(len: Dim) -> PartialShape {
    PartialShape::from_iter([len])
}

fn channel_axis(c: &Inference<'_>) -> i64 {
    if c.attr::<&str>("data_format").is_ok_and(|format| format.starts_with("NC")) { 1 } else { -1 }
}

fn bias_add(c: &mut Inference<'_>) -> Result<()> {
    let (mut shape, axis) = (c.shape(0).clone(), channel_axis(c));
    let channels = shape.dim(axis).merge(c.shape(1).with_rank(1)?.dim(0))?;
    if let Some(dims) = shape.dims_mut() {
        require!(dims.len() >= 2, "Shape must be at least rank 2 but is rank {}", dims.len());
        dims[if axis == 1 { 1 } else { dims.len() - 1 }] = channels;
    }
    c.set(0, shape)
}

/// The shape of what a window of `taps` makes of `input`.
pub(crate) fn slid(sliding: &Sliding, input: &PartialShape, taps: &[Dim], channels: Dim) -> Result<PartialShape> {
    let input = input.with_rank(taps.len() + 2)?;
    let mut dims = vec![input.dim(0)];
    for (axis, taps) in taps.iter().enumerate() {
        let size = input.dim((sliding.first_spatial_axis() + axis) as i64);
        let taps = if sliding.padding.is_none() { Some(1) } else { taps.known() };
        let unpadded = sliding.padding.as_ref().is_none_or(|padding| padding[axis] == [0, 0]);
        dims.push(match size.known().zip(taps) {
            Some((size, taps)) => sliding.extent(axis, size as usize, taps as usize)?.0.into(),
            None if taps == Some(1) && sliding.strides[axis] == 1 && unpadded => size,
            None => Dim::Unknown,
        });
    }
    dims.insert(sliding.channel_axis(), channels);
    Ok(dims.into_iter().collect())
}

/// The shape of input 0 convolved with input 1.
pub(crate) fn convolved(c: &Inference<'_>, axes: usize, depthwise: bool) -> Result<PartialShape> {
    let (sliding, filter) = (Sliding::of(c.node, axes)?, c.shape(1).with_rank(axes + 2)?);
    let (inputs, per_group) = (c.shape(0).dim(sliding.channel_axis() as i64), filter.dim(-2));
    if let Some((inputs, per_group @ 1..)) = inputs.known().zip(per_group.known()) {
        require!(
            inputs % per_group == 0,
            "Depth of input ({inputs}) is not a multiple of input depth of filter ({per_group})"
        );
    }
    let channels = if depthwise { inputs.merge(per_group)? * filter.dim(-1) } else { filter.dim(-1) };
    slid(&sliding, c.shape(0), &filter.dims().unwrap_or_default()[..axes], channels)
}

pub(crate) fn pooled(c: &Inference<'_>, axes: usize) -> Result<PartialShape> {
    pooled_with(c, axes, &c.attr::<Vec<i64>>("ksize")?, &c.attr::<Vec<i64>>("strides")?)
}

fn pooled_with(c: &Inference<'_>, axes: usize, sizes: &[i64], strides: &[i64]) -> Result<PartialShape> {
    // A pooling across the channels is none of the usual form.
    let Ok(sliding) = Sliding::with_strides(c.node, axes, strides) else { return Ok(PartialShape::of_rank(axes + 2)) };
    let Ok(taps) = sliding.spatial("ksize", sizes) else { return Ok(PartialShape::of_rank(axes + 2)) };
    let taps: Vec<Dim> = taps.into_iter().map(Dim::from).collect();
    slid(&sliding, c.shape(0), &taps, c.shape(0).dim(sliding.channel_axis() as i64))
}

/// Output 0 is like input 0, and the next `vectors` outputs have a value for each channel.
fn batch_norm(c: &mut Inference<'_>, scale: usize, vectors: usize) -> Result<()> {
    // The kernel takes either rank in either format, so an unknown rank stays unknown.
    c.shape(0).with_rank(c.attr::<&str>("data_format")?.len())?;
    let shape = c.shape(0).clone();
    let channels = shape.dim(channel_axis(c)).merge(c.shape(scale).with_rank(1)?.dim(0))?;
    (1..=vectors).try_for_each(|port| c.set(port, vector(channels)))?;
    c.set(0, shape)
}

/// The batch size of a matrix of scores and a vector of labels.
fn batch_of_scores(c: &Inference<'_>) -> Result<Dim> {
    c.shape(0).with_rank(2)?.dim(0).merge(c.shape(1).with_rank(1)?.dim(0))
}
