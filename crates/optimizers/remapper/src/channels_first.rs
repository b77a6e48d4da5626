//! Computing a network whose channels come first with its channels last.
//!
//! A convolution or pooling is put between two transpositions. Each node that follows then moves in front of the second
//! one, until that meets the first of the next convolution and both go. So only those at the borders stay.

use tfgraph_graph_ir::{DType, Dim, Node, Tensor, resolve_axis};
use tfgraph_optimizer_core::{NodeRef, Patch, Rule, Skip, Source, Target, Value};

use crate::precision::marked_template;

pub(crate) const RULE: Rule = Rule::exact(
    "move-channels-last",
    "In a session, NCHW layers and the arithmetic between them => NHWC, transposed only at the borders",
    OPS,
    move_channels,
);

const WINDOWS: &[&str] = OPS.split_at(7).0;

#[rustfmt::skip]
const OPS: &[&str] = &[
    "Conv2D", "Conv3D", "DepthwiseConv2dNative", "MaxPool", "MaxPool3D", "AvgPool", "AvgPool3D",
    "BiasAdd", "FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3",
    "Add", "AddV2", "AddN", "Sub", "Mul", "RealDiv", "Maximum", "Minimum",
    "Identity", "Neg", "Tanh", "Sigmoid", "Erf", "Erfc", "Relu", "Relu6", "LeakyRelu", "Elu", "Selu", "Softplus",
    "ConcatV2", "Pad", "Mean",
];

/// The permutation that moves the channels of this rank last.
fn to_last(rank: usize) -> Vec<i32> {
    [0].into_iter().chain(2..rank as i32).chain([1]).collect()
}

/// The inverse of [`to_last`]. So it also gives the place that each axis moves to.
fn to_first(rank: usize) -> Vec<i32> {
    [0, rank as i32 - 1].into_iter().chain(1..rank as i32 - 1).collect()
}

fn transpose(patch: &mut Patch, x: impl Into<Source>, order: Vec<i32>) -> Source {
    let order = patch.constant(Tensor::vector(order));
    patch.op("Transpose", [x.into(), order])
}

/// What a value is transposed from, if that has its channels last.
fn transposed_from(value: Value<'_>, rank: usize) -> Result<Value<'_>, Skip> {
    let transpose = value.produced_by(&["Transpose"])?;
    Skip::unless(transpose.input(1).ints()?.into_iter().eq(to_first(rank).into_iter().map(i64::from)))?;
    Ok(transpose.input(0))
}

/// Whether a value is transposed only for nodes that can do without.
fn can_skip_transpose(value: Value<'_>, rank: usize) -> bool {
    const MOST_USERS: usize = 32;
    let can_follow =
        |user: &NodeRef<'_>| OPS.contains(&user.op()) || matches!(user.op(), "Transpose" | "Shape" | "Cast");
    transposed_from(value, rank).is_ok()
        && value.producer().is_ok_and(|transpose| transpose.uses().len() <= MOST_USERS)
        && value.consumers().is_ok_and(|users| users.iter().all(can_follow))
}

/// A list with `each` entries for every axis, with those of the channels moved last.
fn moved(mut list: Vec<i64>, each: usize, rank: usize) -> Result<Vec<i64>, Skip> {
    Skip::unless(list.len() == each * rank)?;
    list[each..].rotate_left(each);
    Ok(list)
}

/// An operand of an op that broadcasts, with its channels last, if that costs no pass over an image.
fn operand(patch: &mut Patch, root: NodeRef<'_>, value: Value<'_>, rank: usize) -> Result<Source, Skip> {
    if let Ok(source) = transposed_from(value, rank) {
        return Ok(source.into());
    }
    let dims = value.shape().dims().filter(|dims| dims.len() <= rank).ok_or(Skip::NoMatch)?;
    if dims.is_empty() {
        return Ok(value.into());
    }
    if let Ok(constant) = value.constant() {
        let full = constant.clone().reshaped(&[&vec![1; rank - dims.len()], constant.shape()].concat())?;
        return Ok(patch.constant(root.compute("Transpose", &[full, Tensor::vector(to_last(rank))])?));
    }
    Skip::unless(dims.len() == rank && dims[2..].iter().all(|&dim| dim == Dim::Known(1)))?;
    Ok(transpose(patch, value, to_last(rank)))
}

/// The places that these axes move to.
fn moved_axes(axes: Value<'_>, rank: usize) -> Result<Vec<i32>, Skip> {
    axes.ints()?.into_iter().map(|axis| Ok(to_first(rank)[resolve_axis(axis, rank)?])).collect()
}

/// The node for channels that come last, in place of one that has them first by its data format.
fn with_format_last(mut node: Node, rank: usize) -> Result<Node, Skip> {
    let format: &str = node.attr("data_format")?;
    let is_first = match format {
        "NCHW" => rank == 4 || node.op() == "BiasAdd",
        "NCDHW" => rank == 5,
        _ => false,
    };
    Skip::unless(is_first)?;

    let format = if format == "NCHW" { "NHWC" } else { "NDHWC" };
    for (name, each) in [("strides", 1), ("dilations", 1), ("ksize", 1), ("explicit_paddings", 2)] {
        if let Some(list) = node.attr::<Vec<i64>>(name).ok().filter(|list| !list.is_empty()) {
            node.attrs.set(name, moved(list, each, rank)?);
        }
    }
    Ok(node.with("data_format", format))
}

fn move_channels(root: NodeRef<'_>) -> Result<Patch, Skip> {
    let is_window = WINDOWS.contains(&root.op());
    Skip::unless(root.target() == Target::Session && (is_window || root.operands().any(|it| it.op() == "Transpose")))?;
    let x = root.input(0);
    let rank = root.operands().filter_map(|input| input.shape().rank()).max().ok_or(Skip::NoMatch)?;
    Skip::unless(matches!(rank, 4 | 5) && x.dtype() == DType::F32)?;
    Skip::unless(is_window || root.operands().any(|input| can_skip_transpose(input, rank)))?;

    let mut patch = Patch::new();
    let mut node = marked_template(&root);
    let inputs: Vec<Source> = match root.op() {
        _ if root.attr_value("data_format").is_some() => {
            node = with_format_last(node, rank)?;
            let x = transposed_from(x, rank).map_or_else(|_| transpose(&mut patch, x, to_last(rank)), Source::from);
            [x].into_iter().chain(root.operands().skip(1).map(Source::from)).collect()
        }
        "Pad" => {
            Skip::unless(root.input(1).constant()?.shape() == [rank, 2])?;
            let sizes = Tensor::from_vec(&[rank, 2], moved(root.input(1).ints()?, 2, rank)?)?;
            vec![transposed_from(x, rank)?.into(), patch.constant(sizes)]
        }
        "Mean" => {
            let mut axes = moved_axes(root.input(1), rank)?;
            axes.sort_unstable();
            let is_global = axes.iter().copied().eq(1..rank as i32 - 1);
            let inputs = vec![transposed_from(x, rank)?.into(), patch.constant(Tensor::vector(axes))];
            if !root.attr("keep_dims")? {
                // Only the batch and the channels are left, in their old order.
                Skip::unless(is_global)?;
                return Ok(patch.finish_with(node, inputs));
            }
            inputs
        }
        "ConcatV2" => {
            let count = root.inputs().len() - 1;
            let &[axis] = &moved_axes(root.input(count), rank)?[..] else { return Err(Skip::NoMatch) };
            let parts = root.operands().take(count).map(|part| transposed_from(part, rank).map(Source::from));
            parts.chain([Ok(patch.constant(Tensor::scalar(axis)))]).collect::<Result<_, _>>()?
        }
        "AddN" => {
            root.operands().map(|term| transposed_from(term, rank).map(Source::from)).collect::<Result<_, _>>()?
        }
        _ => root.operands().map(|value| operand(&mut patch, root, value, rank)).collect::<Result<_, _>>()?,
    };
    let result = patch.node(node, inputs);
    let result = transpose(&mut patch, result, to_first(rank));
    Ok(patch.finish(result))
}
