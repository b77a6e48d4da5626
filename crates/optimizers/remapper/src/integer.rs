//! Layers and lookups whose weights are stored in eight bits.

use tfgraph_graph_ir::fused::{self, IntegerLayer, Product, Rounding, holds_byte_weights};
use tfgraph_graph_ir::{DType, Dim, Node, Tensor};
use tfgraph_optimizer_core::{NodeRef, Patch, Rule, Skip, Source, Value};

use crate::embedding::require_whole_rows;
use crate::layer::Layer;
use crate::levels::grid_behind;

pub(crate) const LAYER: Rule = Rule::rounding(
    "fuse-integer-layer",
    "layer(x, Dequantize(bytes)) => a layer that reads the bytes, in integers if x is rounded to eight bits",
    &["Conv2D", "DepthwiseConv2dNative", "MatMul", "BatchMatMulV2", "BatchMatMulV3", "_ConvLayer", "_DenseLayer"],
    fuse_layer,
);
pub(crate) const EXPAND: Rule = Rule::exact(
    "expand-byte-weights",
    "Dequantize(constants) => constant, where no layer reads the bytes",
    &["Dequantize"],
    expand,
);
pub(crate) const LOOKUP: Rule = Rule::exact(
    "look-up-bytes",
    "GatherV2(Dequantize(table), ids) => Dequantize(GatherV2(table, ids))",
    &["GatherV2"],
    look_up,
);

/// The most products that a depthwise layer sums exactly.
const DEEPEST_DEPTHWISE: usize = 512;

/// Constant weights behind a `Dequantize`.
pub(crate) struct ByteWeights<'a> {
    source: Value<'a>,
    pub(crate) levels: &'a Tensor,
    /// The axis along which the step changes, if any.
    axis: Option<usize>,
    steps: Vec<f32>,
}

impl<'a> ByteWeights<'a> {
    pub(crate) fn of(value: Value<'a>) -> Result<Self, Skip> {
        let node = value.produced_by(&["Dequantize"])?;
        Skip::unless(holds_byte_weights(&node))?;
        let levels = node.input(0).constant()?;
        let axis: i64 = node.attr("axis")?;
        let min = node.input(1).constant()?.as_slice::<f32>()?;
        let max = node.input(2).constant()?.as_slice::<f32>()?;
        let count = if axis == -1 { Some(&1) } else { levels.shape().get(axis as usize) };
        Skip::unless(count == Some(&min.len()) && min.len() == max.len() && !levels.is_empty())?;

        let lowest = if node.attr("narrow_range")? { -127.0 } else { -128.0 };
        let steps: Vec<f32> = min.iter().zip(max).map(|(min, max)| (min / lowest).max(max / 127.0)).collect();
        Skip::unless(steps.iter().all(|step| step.is_finite()))?;
        Ok(Self { source: node.input(0), levels, axis: usize::try_from(axis).ok(), steps })
    }

    /// The least and greatest magnitudes that each channel's weights can have, zero aside.
    pub(crate) fn extremes(&self) -> impl Iterator<Item = f32> {
        self.steps.iter().flat_map(|&step| [step, 128.0 * step])
    }

    /// The step of each output, if those are the elements of these axes.
    fn steps_by_output(&self, outputs: std::ops::Range<usize>) -> Result<Vec<f32>, Skip> {
        let shape = self.levels.shape();
        let axis = self.axis.filter(|&axis| shape.get(axis) != Some(&1));
        Skip::unless(outputs.end <= shape.len())?;
        Skip::require(axis.is_none_or(|axis| outputs.contains(&axis)), "the step of its weights changes within a sum")?;
        let run: usize = axis.map_or(1, |axis| shape[axis + 1..outputs.end].iter().product());
        let count = shape[outputs].iter().product();
        Ok((0..count).map(|output| self.steps[output / run % self.steps.len()]).collect())
    }
}

/// The rows that a `QuantizeAndDequantize` rounds, each to its own symmetric range.
fn rounded_by_row(value: Value<'_>, depth: usize) -> Result<Value<'_>, Skip> {
    let node = value.produced_by(&["QuantizeAndDequantizeV2", "QuantizeAndDequantizeV4"])?;
    let is_symmetric = node.attr("signed_input")? && node.attr("narrow_range")? && node.attr("num_bits") == Ok(8i64);
    let is_by_row = !node.attr::<bool>("range_given")? && node.attr("axis") == Ok(0i64);
    let shape = node.input(0).shape();
    let has_rows = shape.rank() == Some(2) && shape.dim(1) == Dim::from(depth);
    Skip::unless(is_symmetric && is_by_row && has_rows && node.attr("round_mode") == Ok("HALF_TO_EVEN"))?;
    Ok(node.input(0))
}

/// A dense layer's input before it was rounded by row.
fn before_rounding(patch: &mut Patch, input: Value<'_>, depth: usize) -> Result<Source, Skip> {
    let Ok(reshape) = input.produced_by(&["Reshape"]) else { return rounded_by_row(input, depth).map(Source::from) };
    let rows = rounded_by_row(reshape.input(0), depth)?;
    Ok(patch.like(reshape, [rows, reshape.input(1)]))
}

fn fuse_layer(node: NodeRef<'_>) -> Result<Patch, Skip> {
    Skip::unless(node.operands().nth(1).is_some_and(|weights| weights.op() == "Dequantize"))?;
    let Layer { parts, input, weights, shape, addends } = Layer::of(node)?;
    let weights = ByteWeights::of(weights)?;
    let sizes = weights.levels.shape();
    let output_axes = match parts.product {
        Product::Dense(contraction) if contraction.is_transposed => 0..1,
        Product::Dense(contraction) => contraction.axes.min(sizes.len())..sizes.len(),
        Product::Convolution(ref window) => window.axes() + 1..window.axes() + 2,
        Product::Depthwise(_) => 2..4,
    };

    let mut steps = weights.steps_by_output(output_axes)?;
    let depth = weights.levels.len() / steps.len();
    Skip::require(depth <= IntegerLayer::DEEPEST_SUM, "its sums could overflow")?;
    if let Some(scale) = &parts.scale {
        for (step, factor) in steps.iter_mut().zip(scale.as_slice::<f32>()?) {
            *step *= factor;
        }
    }

    let mut patch = Patch::new();
    let (rounding, source) = match (grid_behind(input), &parts.product) {
        (Ok(grid), _) => (Rounding::To(grid), input.into()),
        (Err(_), Product::Dense(_)) => match before_rounding(&mut patch, input, depth) {
            Ok(source) => (Rounding::ByRow, source),
            Err(_) => (Rounding::None, input.into()),
        },
        // Winograd's method in floats is faster than widening bytes.
        (Err(_), _) => return Err(Skip::Because("its input is not rounded to eight bits")),
    };
    let has_kernel = match parts.product {
        Product::Dense(_) => true,
        Product::Convolution(_) => sizes.len() == 4 && input.shape().dim(3) == sizes[2].into(),
        Product::Depthwise(_) => sizes.len() == 4 && sizes[3] == 1 && depth <= DEEPEST_DEPTHWISE,
    };
    Skip::require(has_kernel, "convolutions in groups or of volumes have no integer kernel")?;

    let layer = fused::Layer { scale: Some(Tensor::vector(steps)), addends: addends.len(), ..parts };
    let node = IntegerLayer { layer, input: rounding, residual: None, output: None }.to_node();
    let others = [weights.source].into_iter().chain(shape).chain(addends).map(Source::from);
    Ok(patch.finish_with(node, [source].into_iter().chain(others)))
}

fn expand(node: NodeRef<'_>) -> Result<Patch, Skip> {
    Skip::unless(holds_byte_weights(&node) && node.output(0).is_used())?;
    let inputs = node.constant_inputs()?;
    let mut outputs = node.evaluate(&node, &inputs, usize::MAX)?;
    outputs.pop().map(Patch::fold).ok_or(Skip::NoMatch)
}

fn look_up(gather: NodeRef<'_>) -> Result<Patch, Skip> {
    let table = ByteWeights::of(gather.input(0))?;
    require_whole_rows(gather)?;
    Skip::require(table.axis.is_none_or(|axis| axis == 0), "the step of its table changes within a row")?;

    let mut patch = Patch::new();
    let rows = patch.like(gather, [table.source, gather.input(1), gather.input(2)]);
    // This range makes the step one.
    let min = patch.constant(-127f32);
    let max = patch.constant(127f32);
    let widen = Node::new("", "Dequantize").with("mode", "SCALED").with("narrow_range", true).with("dtype", DType::F32);
    let levels = patch.node(widen, [rows, min, max]);
    let steps = if table.axis.is_some() {
        let mut shape = vec![1; table.levels.rank()];
        shape[0] = table.steps.len();
        let steps = patch.constant(Tensor::from_vec(&shape, table.steps)?);
        patch.like(gather, [steps, gather.input(1).into(), gather.input(2).into()])
    } else {
        patch.constant(table.steps[0])
    };
    Ok(patch.finish_with(Node::new("", "Mul"), [levels, steps]))
}
