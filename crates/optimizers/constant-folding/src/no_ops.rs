//! Array ops that shapes and constants show to change nothing.

use tfgraph_graph_ir::{Dim, Node, Tensor, resolve_axis};
use tfgraph_optimizer_core::{NodeRef, Patch, Rule, Skip};

pub(crate) const RULES: &[Rule] = &[
    Rule::exact(
        "no-op-array-ops",
        "A reshape, slice, pad, tile, broadcast or reversal that keeps every element in its place => x",
        &[
            "Reshape",
            "Squeeze",
            "BroadcastTo",
            "Slice",
            "StridedSlice",
            "Pad",
            "PadV2",
            "MirrorPad",
            "Tile",
            "ReverseV2",
            "EnsureShape",
        ],
        no_op,
    ),
    Rule::exact(
        "single-operand",
        "AddN(x), Concat(x), Split(x) into one part => x",
        &["AddN", "ConcatV2", "Split"],
        single_operand,
    ),
    Rule::exact(
        "no-op-reductions",
        "A reduction over axes of size 1 => x, reshaped",
        &["Sum", "Prod", "Mean", "Max", "Min", "All", "Any"],
        no_op_reduction,
    ),
    Rule::exact(
        "constant-reshape-target",
        "Reshape(x, s) => Reshape(x, [2, -1]), if all but one size in s is known",
        &["Reshape"],
        constant_target,
    ),
];

fn no_op(node: NodeRef<'_>) -> Result<Patch, Skip> {
    let x = node.input(0);
    let dims = x.shape().dims().ok_or(Skip::NoMatch)?;
    let keeps_shape = x.shape().same_as(node.output(0).shape());
    let per_axis = |slot: usize, each: usize| {
        node.input(slot).ints().ok().filter(|values| values.len() == each * dims.len()).ok_or(Skip::NoMatch)
    };
    let changes_nothing = match node.op() {
        "Reshape" => keeps_shape || agrees_but_for_one_size(node),
        "Slice" => {
            let takes_all = |(&size, dim): (&i64, &Dim)| size == -1 || dim.known() == Some(size);
            per_axis(1, 1)?.iter().all(|&begin| begin == 0)
                && (keeps_shape || per_axis(2, 1)?.iter().zip(dims).all(takes_all))
        }
        "StridedSlice" => {
            let adds_or_drops_axes =
                node.attr("new_axis_mask") != Ok(0i64) || node.attr("shrink_axis_mask") != Ok(0i64);
            keeps_shape && !adds_or_drops_axes && node.input(3).ints()?.iter().all(|&stride| stride == 1)
        }
        "Pad" | "PadV2" | "MirrorPad" => {
            per_axis(1, 2)?.iter().all(|&padding| padding == 0) && node.input(1).shape().dim(1) == Dim::Known(2)
        }
        "Tile" => per_axis(1, 1)?.iter().all(|&multiple| multiple == 1),
        "ReverseV2" => unit_axes(node)?.is_some(),
        "EnsureShape" => {
            let wanted: tfgraph_graph_ir::PartialShape = node.attr("shape")?;
            wanted.dims().is_none_or(|wanted| {
                wanted.len() == dims.len()
                    && wanted.iter().zip(dims).all(|(wanted, dim)| *wanted == Dim::Unknown || wanted == dim)
            })
        }
        _ => keeps_shape,
    };
    Skip::unless(changes_nothing).map(|()| Patch::forward(x))
}

/// The one size that is `-1` must then be the input's too, since the number of elements stays.
fn agrees_but_for_one_size(reshape: NodeRef<'_>) -> bool {
    let (Ok(target), Some(dims)) = (reshape.input(1).ints(), reshape.input(0).shape().dims()) else { return false };
    let agrees = |(&size, dim): (&i64, &Dim)| size == -1 || size > 0 && dim.known() == Some(size);
    target.len() == dims.len()
        && target.iter().filter(|&&size| size == -1).count() == 1
        && target.iter().zip(dims).all(agrees)
}

/// How many axes input 1 lists, if they are all different and of size 1.
fn unit_axes(node: NodeRef<'_>) -> Result<Option<usize>, Skip> {
    let dims = node.input(0).shape().dims().ok_or(Skip::NoMatch)?;
    let mut axes =
        node.input(1).ints()?.into_iter().map(|axis| resolve_axis(axis, dims.len())).collect::<Result<Vec<_>, _>>()?;
    axes.sort_unstable();
    let are_distinct = axes.windows(2).all(|pair| pair[0] != pair[1]);
    Ok((are_distinct && axes.iter().all(|&axis| dims[axis] == Dim::Known(1))).then_some(axes.len()))
}

fn single_operand(node: NodeRef<'_>) -> Result<Patch, Skip> {
    let has_axis = |x: usize, axis: usize| {
        node.input(x)
            .shape()
            .rank()
            .zip(node.input(axis).fact().int().known())
            .is_some_and(|(rank, axis)| resolve_axis(axis, rank).is_ok())
    };
    match (node.op(), node.inputs().len()) {
        ("AddN", 1) => Ok(Patch::forward(node.input(0))),
        ("ConcatV2", 2) if has_axis(0, 1) => Ok(Patch::forward(node.input(0))),
        ("Split", _) if node.output_count() == 1 && has_axis(1, 0) => Ok(Patch::forward(node.input(1))),
        _ => Err(Skip::NoMatch),
    }
}

fn reshaped(node: NodeRef<'_>, target: Vec<i32>) -> Patch {
    let mut patch = Patch::new();
    let target = patch.constant(Tensor::vector(target));
    patch.finish_with(Node::new("", "Reshape"), [node.input(0).into(), target])
}

fn no_op_reduction(node: NodeRef<'_>) -> Result<Patch, Skip> {
    if node.input(1).constant()?.is_empty() {
        return Ok(Patch::forward(node.input(0)));
    }
    unit_axes(node)?.ok_or(Skip::NoMatch)?;
    Ok(if node.attr("keep_dims")? {
        Patch::forward(node.input(0))
    } else {
        reshaped(node, node.output(0).reshape_target()?)
    })
}

fn constant_target(reshape: NodeRef<'_>) -> Result<Patch, Skip> {
    Skip::unless(reshape.input(1).constant().is_err() && reshape.input(1).producer().is_ok())?;
    // A size that is fed might be -1, or wrong; one that comes from a shape is neither.
    Skip::unless(reshape.input(1).fact().elements().is_some_and(|sizes| !sizes.contains(&Dim::Unknown)))?;
    Ok(reshaped(reshape, reshape.output(0).reshape_target()?))
}
