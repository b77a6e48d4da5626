//! Weights in eight bits are not folded into floats, since layers can read them as they are.

use tfgraph_graph_ir::fused::holds_byte_weights;
use tfgraph_graph_ir::{DType, Node, Role, Tensor};
use tfgraph_optimizer_core::{NodeRef, Patch, Rule, Skip, Target};

pub(crate) const FROM_TRAINING: Rule = Rule::rounding(
    "trained-weights-to-bytes",
    "In a session, FakeQuant(constant weights) => Dequantize(bytes), if the range is symmetric",
    &["FakeQuantWithMinMaxArgs", "FakeQuantWithMinMaxVars", "FakeQuantWithMinMaxVarsPerChannel"],
    to_bytes,
);

const READERS: &[&str] =
    &["Conv2D", "DepthwiseConv2dNative", "MatMul", "BatchMatMulV2", "BatchMatMulV3", "Einsum", "GatherV2", "Identity"];

/// Whether the node gives a matrix or filter to a layer, a lookup or a function.
fn gives_weights(node: NodeRef<'_>) -> bool {
    let is_reader = |user: &NodeRef<'_>| {
        READERS.contains(&user.op()) || matches!(user.role(), Role::While | Role::If | Role::Case | Role::Call)
    };
    node.input(0).shape().rank() >= Some(2) && node.output(0).consumers().is_ok_and(|users| users.iter().any(is_reader))
}

pub(crate) fn stays(node: NodeRef<'_>) -> bool {
    holds_byte_weights(&node) && gives_weights(node)
}

fn to_bytes(node: NodeRef<'_>) -> Result<Patch, Skip> {
    Skip::unless(node.target() == Target::Session && node.attr("num_bits") == Ok(8i64))?;
    let inputs = node.constant_inputs()?;
    Skip::unless(gives_weights(node) && !inputs[0].is_empty())?;
    let rounded = node.evaluate(&node, &inputs, usize::MAX)?.pop().ok_or(Skip::NoMatch)?;

    let intervals = if node.attr("narrow_range")? { 254.0 } else { 255.0 };
    let spans: Vec<f32> = match &inputs[1..] {
        [min, max] => min.as_slice::<f32>()?.iter().zip(max.as_slice::<f32>()?).map(|(min, max)| max - min).collect(),
        _ => vec![node.attr::<f32>("max")? - node.attr::<f32>("min")?],
    };
    let mut levels = Vec::with_capacity(rounded.len());
    for (weight, span) in rounded.as_slice::<f32>()?.iter().zip(spans.iter().cycle()) {
        let level = if *weight == 0.0 { 0.0 } else { (weight / (span / intervals)).round() };
        Skip::require((-128.0..=127.0).contains(&level) && *span >= 0.0, "its levels do not fit signed bytes")?;
        levels.push(level as i8);
    }

    let is_by_channel = node.op().ends_with("PerChannel");
    let (axis, range_shape) = if is_by_channel { (rounded.rank() as i64 - 1, vec![spans.len()]) } else { (-1, vec![]) };
    let end = |level: f32| Tensor::from_vec(&range_shape, spans.iter().map(|span| span / intervals * level).collect());
    let mut patch = Patch::new();
    let levels = patch.constant(Tensor::vector(levels).bitcast(DType::QI8, rounded.shape())?);
    let min = patch.constant(end(-128.0)?);
    let max = patch.constant(end(127.0)?);
    let dequantize = Node::new("", "Dequantize").with("mode", "SCALED").with("axis", axis).with("dtype", DType::F32);
    Ok(patch.finish_with(dequantize, [levels, min, max]))
}
