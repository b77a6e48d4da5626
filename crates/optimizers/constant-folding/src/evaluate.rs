//! Nodes whose outputs are the same in every run.

use tfgraph_graph_ir::{DType, Dim, Node, Properties, Tensor};
use tfgraph_optimizer_core::{NodeRef, Patch, Rule, Skip, Target};

use crate::bytes;

pub(crate) const RULES: &[Rule] = &[
    Rule::exact(
        "fold-default",
        "PlaceholderWithDefault(x) => x, if it is never fed",
        &["PlaceholderWithDefault"],
        |node| Ok(Patch::forward(node.input(0))),
    ),
    bytes::FROM_TRAINING,
    Rule::exact("fold-constants", "f(constants) => constant, up to a size limit", &[], fold_constants),
    Rule::exact(
        "fold-broadcast-args",
        "BroadcastGradientArgs(s, t) => constants, where shapes say which axes broadcast",
        &["BroadcastGradientArgs"],
        fold_broadcast_args,
    ),
    Rule::exact(
        "fold-shapes",
        "Shape, Rank, Size and what is computed from them => constant, where shapes say so",
        &[],
        fold_inferred,
    ),
    Rule::exact(
        "fold-frozen-gather",
        "ResourceGather(frozen variable, i) => GatherV2(its value, i)",
        &["ResourceGather", "ResourceGatherNd"],
        gather_from_value,
    ),
];

/// How much larger than its inputs a folded constant may be. A file should not grow; memory may, a little.
fn allowed_growth(target: Target) -> usize {
    if target == Target::Session { 16 << 20 } else { 256 << 10 }
}

fn constants(values: impl IntoIterator<Item = Tensor>) -> Patch {
    let mut patch = Patch::new();
    let outputs: Vec<_> = values.into_iter().map(|value| patch.constant(value)).collect();
    patch.finish_all(outputs)
}

/// An Identity of anything but a constant may be what tells a branch or loop from the rest.
fn is_foldable(node: NodeRef<'_>) -> bool {
    !node.inputs().is_empty() && !node.role().is_input() && (node.op() != "Identity" || node.input(0).op() == "Const")
}

fn fold_constants(node: NodeRef<'_>) -> Result<Patch, Skip> {
    // The only constant resources are the variables that a session has frozen.
    let reads_frozen = || node.has(Properties::ONLY_READS) && node.input(0).dtype() == DType::Resource;
    Skip::unless(is_foldable(node) && (node.is_pure() || reads_frozen()))?;
    Skip::unless(node.operands().all(|input| input.op() == "Const" || input.fact().value().is_some()))?;
    Skip::require(!bytes::stays(node), "a layer can read these weights as bytes")?;

    let inputs = node.constant_inputs()?;
    let input_bytes: usize = inputs.iter().map(|input| input.byte_len()).sum();
    let limit = input_bytes + allowed_growth(node.target());
    // Kernels may need scratch space beyond their results.
    let outputs = node.evaluate(&node, &inputs, 4 * limit)?;
    let can_hold = |output: &Tensor| output.dtype() == DType::Resource || !output.dtype().is_handle();
    Skip::unless(!outputs.is_empty() && outputs.iter().all(can_hold))?;
    let output_bytes: usize = outputs.iter().map(|output| output.byte_len()).sum();
    Skip::require(output_bytes <= limit || node.op() == "ReadVariableOp", "the constant would be too large")?;
    Ok(constants(outputs))
}

/// A file cannot hold a handle, and shape inference does not see behind a constant one.
fn gather_from_value(gather: NodeRef<'_>) -> Result<Patch, Skip> {
    let read = Node::new("", "ReadVariableOp").with("dtype", gather.output(0).dtype());
    let mut value = gather.evaluate(&read, &[gather.input(0).constant()?.clone()], usize::MAX)?;
    let mut patch = Patch::new();
    let table = patch.constant(value.pop().ok_or(Skip::NoMatch)?);
    let indices = gather.input(1).into();
    if gather.op() == "ResourceGatherNd" {
        return Ok(patch.finish_with(Node::new("", "GatherNd"), [table, indices]));
    }
    let batch_dims: i64 = gather.attr("batch_dims")?;
    Skip::unless(batch_dims >= 0)?;
    let axis = patch.constant(Tensor::from(batch_dims));
    Ok(patch.finish_with(Node::new("", "GatherV2").with("batch_dims", batch_dims), [table, indices, axis]))
}

fn fold_inferred(node: NodeRef<'_>) -> Result<Patch, Skip> {
    Skip::unless(node.output(0).fact().value().is_some() && node.is_pure() && is_foldable(node))?;
    let values = (0..node.output_count()).map(|port| node.output(port).fact().value().cloned());
    Ok(constants(values.collect::<Option<Vec<_>>>().ok_or(Skip::NoMatch)?))
}

/// Summing over an axis of size 1 changes nothing, but the axes themselves could be fetched, so they must be exact.
fn fold_broadcast_args(node: NodeRef<'_>) -> Result<Patch, Skip> {
    let [a, b] = [0, 1].map(|slot| node.input(slot).fact().elements());
    let (a, b) = a.zip(b).ok_or(Skip::NoMatch)?;
    let same = a.len() == b.len() && a.iter().zip(&b).all(|(a, &b)| a.same_as(b));
    let mut axes = [Vec::new(), Vec::new()];
    let rank = if same { 0 } else { a.len().max(b.len()) };
    for axis in 0..rank {
        let size = |shape: &[Dim]| (axis + shape.len()).checked_sub(rank).map_or(Dim::Known(1), |index| shape[index]);
        for (size, axes) in [size(&a), size(&b)].into_iter().zip(&mut axes) {
            let size = size.known().ok_or(Skip::Because("an unknown size might be 1"))?;
            if size == 1 {
                axes.push(axis as i64);
            }
        }
    }
    let dtype = node.output(0).dtype();
    Ok(constants(axes.iter().map(|axes| Tensor::from_i64s(dtype, &[axes.len()], axes)).collect::<Result<Vec<_>, _>>()?))
}
