//! Computing the layers of a 16-bit network in `f32`.
//!
//! A product is widened first, and then each node that follows a widened one. Every one ends in a cast back, which the
//! next skips. So only the casts at the borders stay, and whatever is not listed here sees rounded values.

use tfgraph_graph_ir::fused::Layer;
use tfgraph_graph_ir::{DType, Node};
use tfgraph_optimizer_core::{NodeRef, Patch, Rule, Skip, Source, Target, Value};

pub(crate) const RULE: Rule = Rule::rounding(
    "widen-16-bit-layers",
    "In a session, a product in f16 or bf16 and the arithmetic after it => f32, rounded only where it leaves",
    OPS,
    widen,
);

/// Marks the nodes that this rule made.
const WIDENED: &str = "_widened";

const PRODUCTS: &[&str] = OPS.split_at(7).0;

#[rustfmt::skip]
const OPS: &[&str] = &[
    "Conv2D", "Conv3D", "DepthwiseConv2dNative", "MatMul", "BatchMatMulV2", "BatchMatMulV3", "Einsum",
    "Conv2DBackpropInput", "BiasAdd", "FusedBatchNormV2", "FusedBatchNormV3", "MaxPool", "MaxPool3D", "AvgPool", "AvgPool3D",
    "Add", "AddV2", "AddN", "Sub", "Mul", "RealDiv", "Maximum", "Minimum", "SquaredDifference",
    "Neg", "Square", "Sqrt", "Rsqrt", "Tanh", "Sigmoid", "Erf", "Erfc", "Relu", "Relu6", "LeakyRelu", "Elu", "Selu",
    "Softmax", "Mean", "Max", "SelectV2",
    "Identity", "StopGradient", "Reshape", "Squeeze", "ExpandDims", "Transpose", "ConcatV2", "Pad", "Shape", "Cast",
];

/// How many nodes are searched for a widened one. A normalization that Keras keeps in `f32` has fewer.
const MOST_SEARCHED: usize = 32;
/// Adding and subtracting so large a number is a way to round.
const LEAST_ROUNDING_TERM: f64 = 128.0;

/// As [`Patch::template`], but with this rule's marks.
pub(crate) fn marked_template(model: &Node) -> Node {
    let marks = [WIDENED, Layer::FROM_BFLOATS].into_iter().filter(|mark| model.attrs.get(mark).is_some());
    marks.fold(Patch::template(model), |node, mark| node.with(mark, true))
}

fn is_half(dtype: DType) -> bool {
    matches!(dtype, DType::F16 | DType::BF16)
}

/// Whether an `f32` value comes from a widened node by arithmetic alone.
fn follows_widened(value: Value<'_>) -> bool {
    let mut pending = std::collections::VecDeque::from([value]);
    for _ in 0..MOST_SEARCHED {
        let Some(value) = pending.pop_front() else { break };
        let Ok(node) = value.produced_by(OPS) else { continue };
        if node.attrs.get(WIDENED).is_some() {
            return true;
        }
        pending.extend(node.operands().filter(|input| input.dtype() == DType::F32 && input.op() != "Const"));
    }
    false
}

/// What a 16-bit value was rounded from, if that rounding lies within the network.
fn unrounded(value: Value<'_>) -> Result<Value<'_>, Skip> {
    Skip::unless(is_half(value.dtype()))?;
    let cast = value.produced_by(&["Cast"])?;
    Skip::unless(cast.input(0).dtype() == DType::F32 && !cast.attr("Truncate")? && follows_widened(cast.input(0)))?;
    Ok(cast.input(0))
}

fn cast(patch: &mut Patch, source: impl Into<Source>, dtype: DType) -> Source {
    patch.node(Node::new("", "Cast").with("DstT", dtype), [source])
}

fn is_rounding_term(value: Value<'_>) -> bool {
    let scalar = value.constant().ok().filter(|constant| constant.len() == 1);
    scalar.and_then(|scalar| scalar.to_f64s().ok()).is_some_and(|values| values[0].abs() >= LEAST_ROUNDING_TERM)
}

/// An input of `root`, in `f32` if it has 16 bits.
fn wide_input(patch: &mut Patch, root: NodeRef<'_>, input: Value<'_>) -> Result<Source, Skip> {
    if !is_half(input.dtype()) {
        return Ok(input.into());
    }
    if let Ok(wide) = unrounded(input) {
        return Ok(wide.into());
    }
    let Ok(constant) = input.constant() else { return Ok(cast(patch, input, DType::F32)) };

    let node = Node::new("", "Cast").with("DstT", DType::F32);
    let mut wide = root.evaluate(&node, std::slice::from_ref(constant), 4 * constant.byte_len() + (1 << 16))?;
    Ok(patch.constant(wide.pop().ok_or(Skip::NoMatch)?))
}

fn widen(root: NodeRef<'_>) -> Result<Patch, Skip> {
    Skip::unless(root.target() == Target::Session && root.operands().any(|input| is_half(input.dtype())))?;
    let output = root.output(0);
    if root.op() == "Cast" {
        let is_arithmetic = |user: &NodeRef<'_>| OPS.contains(&user.op()) && user.op() != "Identity";
        Skip::unless(output.dtype() == DType::F32 && !root.is_preserved())?;
        Skip::unless(output.consumers()?.iter().all(is_arithmetic))?;
        return Ok(Patch::forward(unrounded(root.input(0))?));
    }
    Skip::unless(PRODUCTS.contains(&root.op()) || root.operands().any(|input| unrounded(input).is_ok()))?;
    Skip::unless(root.op() == "Shape" || root.operands().any(|input| input.dtype() == output.dtype()))?;
    let is_sum = matches!(root.op(), "Add" | "AddV2" | "Sub");
    Skip::require(!is_sum || !root.operands().any(is_rounding_term), "the sum may be meant to round")?;

    let mut patch = Patch::new();
    let inputs = root.operands().map(|input| wide_input(&mut patch, root, input)).collect::<Result<Vec<_>, _>>()?;
    let mut node = Patch::template(&root).with(WIDENED, true);
    if PRODUCTS.contains(&root.op()) && root.operands().all(|input| input.dtype() == DType::BF16) {
        node.attrs.set(Layer::FROM_BFLOATS, true);
    }
    if root.op() == "BatchMatMulV3" {
        node.attrs.set("Tout", DType::F32);
    }
    let mut result = patch.node(node, inputs);
    if is_half(output.dtype()) {
        result = cast(&mut patch, result, output.dtype());
    }
    Ok(patch.finish(result))
}
