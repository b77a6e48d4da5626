//! Tensors that are rounded to eight bits pass between integer layers as bytes.

use tfgraph_graph_ir::DType;
use tfgraph_graph_ir::fused::{Grid, IntegerLayer, Rounding};
use tfgraph_optimizer_core::{NodeRef, Patch, Rule, Skip, Value};

use crate::product::scalar;

const ROUNDINGS: &[&str] =
    &["QuantizeAndDequantizeV2", "QuantizeAndDequantizeV4", "FakeQuantWithMinMaxArgs", "FakeQuantWithMinMaxVars"];
/// The ops whose output holds only values of their first input, and zeros.
const SELECTIONS: &[&str] =
    &["Identity", "Reshape", "Squeeze", "ExpandDims", "Transpose", "Pad", "MaxPool", "_ZeroPaddedMaxPool"];

pub(crate) const PASS: Rule = Rule::rounding(
    "round-to-levels",
    "A rounding to eight bits beside an integer layer => bytes, which that layer writes if it comes first",
    ROUNDINGS,
    pass_levels,
);
pub(crate) const INTO_LAYER: Rule = Rule::exact(
    "read-levels",
    "An integer layer reads its input and residual as bytes where they exist",
    &[IntegerLayer::OP],
    read_levels,
);

/// The grid of a node that rounds a whole tensor to a fixed range.
fn grid_of(node: NodeRef<'_>) -> Result<Grid, Skip> {
    Skip::unless(node.attr("num_bits") == Ok(8i64) && node.input(0).dtype() == DType::F32)?;
    let [min, max] = match node.inputs().len() {
        1 => [node.attr("min")?, node.attr("max")?],
        _ => [scalar(node.input(1)).ok_or(Skip::NoMatch)?, scalar(node.input(2)).ok_or(Skip::NoMatch)?],
    };
    let is_narrow: bool = node.attr("narrow_range")?;
    Skip::unless(min < max)?;

    let grid = if node.op().starts_with("FakeQuant") {
        nudged_grid(min, max, is_narrow)
    } else {
        scaled_grid(node, min, max, is_narrow)?
    };
    Skip::unless(grid.step.is_normal() && grid.levels_per_unit.is_normal())?;
    Ok(grid)
}

/// `FakeQuant` shifts its range until zero is on a level.
fn nudged_grid(min: f32, max: f32, is_narrow: bool) -> Grid {
    let lowest = f32::from(is_narrow);
    let step = (max - min) / (255.0 - lowest);
    let zero = (lowest - min / step).clamp(lowest, 255.0).round() as u8;
    Grid { step, levels_per_unit: (255.0 - lowest) / (max - min), zero, lowest: is_narrow.into() }
}

/// `QuantizeAndDequantize` has a fixed level for zero, and widens its step until the range fits.
fn scaled_grid(node: NodeRef<'_>, min: f32, max: f32, is_narrow: bool) -> Result<Grid, Skip> {
    let is_fixed = node.attr("range_given")? && node.attr("axis") == Ok(-1i64);
    Skip::unless(is_fixed && node.attr("round_mode") == Ok("HALF_TO_EVEN") && max > 0.0)?;
    let is_signed: bool = node.attr("signed_input")?;
    Skip::unless(if is_signed { min < 0.0 } else { min == 0.0 })?;

    let (zero, lowest) = if is_signed { (128, is_narrow.into()) } else { (0, 0) };
    let first = f32::from(lowest) - f32::from(zero);
    let last = 255.0 - f32::from(zero);
    // The side that needs the wider step decides it.
    let (level, end) = if is_signed && first / min < last / max { (first, min) } else { (last, max) };
    Ok(Grid { step: end / level, levels_per_unit: level / end, zero, lowest })
}

/// The grid that all of a tensor's values lie on.
pub(crate) fn grid_behind(mut value: Value<'_>) -> Result<Grid, Skip> {
    const FARTHEST: usize = 6;
    for _ in 0..FARTHEST {
        match value.produced_by(SELECTIONS) {
            Ok(selection) => value = selection.input(0),
            Err(_) => break,
        }
    }
    grid_of(value.produced_by(ROUNDINGS)?)
}

fn pass_levels(node: NodeRef<'_>) -> Result<Patch, Skip> {
    let grid = grid_of(node)?;
    let mut patch = Patch::new();
    let levels = if let Ok(producer) = node.input(0).solely_produced_by(&[IntegerLayer::OP]) {
        let layer = IntegerLayer { output: Some(grid), ..IntegerLayer::read(&producer)? };
        let levels = patch.node(layer.to_node(), producer.operands());
        patch.reuse_name(levels, producer);
        levels
    } else {
        // `FakeQuant` rounds halves up. That shows in given values such as pixels, and not in sums.
        Skip::unless(!node.op().starts_with("FakeQuant"))?;
        Skip::unless(node.output(0).consumers()?.iter().any(|consumer| consumer.op() == IntegerLayer::OP))?;
        patch.node(grid.to_node(Grid::TO_LEVELS), [node.input(0)])
    };
    Ok(patch.finish_with(grid.to_node(Grid::FROM_LEVELS), [levels]))
}

/// The bytes that a tensor was made from.
fn levels_of(value: Value<'_>) -> Result<(Value<'_>, Grid), Skip> {
    let node = value.produced_by(&[Grid::FROM_LEVELS])?;
    Ok((node.input(0), Grid::read(&node)?))
}

fn read_levels(node: NodeRef<'_>) -> Result<Patch, Skip> {
    let mut layer = IntegerLayer::read(&node)?;
    let mut inputs = Vec::from_iter(node.operands());
    if let Ok((levels, grid)) = levels_of(inputs[0])
        && layer.input == Rounding::To(grid)
    {
        inputs[0] = levels;
    }
    for addend in &mut inputs[layer.layer.first_addend()..] {
        if let (Ok((levels, grid)), None) = (levels_of(*addend), layer.residual) {
            *addend = levels;
            layer.residual = Some(grid);
        }
    }
    Skip::unless(!inputs.iter().copied().eq(node.operands()))?;
    Ok(Patch::new().finish_with(layer.to_node(), inputs))
}
