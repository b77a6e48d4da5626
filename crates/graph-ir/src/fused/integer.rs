//! Layers with weights in eight bits, and the tensors of levels that pass between them.
//!
//! Such a tensor is declared `u8`. No level stands for NaN, so in a run where one would be needed, the tensor holds
//! the rounded values as `f32`.

use super::Layer;
use crate::op::Registry;
use crate::{DType, Node, Result, invalid_argument};

/// Whether the node is a `Dequantize` of the kind that a layer can take its weights from.
pub fn holds_byte_weights(node: &Node) -> bool {
    node.op() == "Dequantize"
        && node.attr("T") == Ok(DType::QI8)
        && node.attr("dtype") == Ok(DType::F32)
        && node.attr("mode") == Ok("SCALED")
}

/// Evenly spaced values that include zero. A byte `level` stands for `(level - zero) * step`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Grid {
    /// From one level to the next.
    pub step: f32,
    /// Its inverse, as the op that the grid comes from computes it.
    pub levels_per_unit: f32,
    /// The level of zero.
    pub zero: u8,
    /// The lowest level in use. The highest is 255.
    pub lowest: u8,
}

impl Grid {
    /// The op that rounds floats to levels.
    pub const TO_LEVELS: &str = "_ToLevels";
    /// The op that gives the values of levels.
    pub const FROM_LEVELS: &str = "_FromLevels";

    /// The grid of a node of one of those two ops.
    pub fn read(node: &Node) -> Result<Self> {
        Self::from_attr(node, "grid")?.ok_or_else(|| invalid_argument!("the grid is missing"))
    }

    /// A node of one of those two ops, with no name.
    pub fn to_node(self, op: &str) -> Node {
        Node::new("", op).with("grid", Self::to_attr(Some(self)))
    }

    fn from_attr(node: &Node, name: &str) -> Result<Option<Self>> {
        match node.attr::<Vec<f32>>(name)?[..] {
            [] => Ok(None),
            [step, levels_per_unit, zero, lowest] => {
                Ok(Some(Self { step, levels_per_unit, zero: zero as u8, lowest: lowest as u8 }))
            }
            _ => Err(invalid_argument!("{name} must have four numbers")),
        }
    }

    fn to_attr(grid: Option<Self>) -> Vec<f32> {
        grid.map_or_else(Vec::new, |it| vec![it.step, it.levels_per_unit, it.zero.into(), it.lowest.into()])
    }
}

/// How a layer's input becomes bytes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Rounding {
    /// It stays in floats.
    None,
    /// Each row of a matrix product takes the levels from -127 to 127 that span its own greatest magnitude.
    ByRow,
    /// It takes these levels, or holds them already.
    To(Grid),
}

/// A [`Layer`] whose weights are a `qi8` constant. Its scale has the step of each output channel.
#[derive(Clone, Debug)]
pub struct IntegerLayer {
    /// What it computes.
    pub layer: Layer,
    /// How its input is rounded.
    pub input: Rounding,
    /// The grid of the addend that holds levels, if one does.
    pub residual: Option<Grid>,
    /// The grid of its output, if that holds levels.
    pub output: Option<Grid>,
}

impl IntegerLayer {
    /// The name of its op.
    pub const OP: &str = "_IntegerLayer";
    /// The most products that one of its sums of 32 bits can hold.
    pub const DEEPEST_SUM: usize = 1 << 16;

    pub(super) fn declare(ops: &mut Registry) {
        ops.declare("_ToLevels(values: f32) -> (levels: u8) [grid: list(float)]");
        ops.declare("_FromLevels(levels: u8) -> (values: f32) [grid: list(float)]");
        ops.declare(
            "_IntegerLayer(input: T, weights: qi8, shape: S*i32, addends: Taddends) -> (output: Tout) [T: {f32, u8}, \
             Tout: {f32, u8}, Taddends: list(type) >= 0 = [], S: int >= 0 = 0, N: int = 0, float_op: string, \
             by_row: bool, input_grid: list(float), residual_grid: list(float), output_grid: list(float), \
             scale: list(tensor) = [], squeeze_dims: list(int) = [], activation: string = \"\", alpha: float = 0.0, \
             depthwise: bool = false, strides: list(int) = [], dilations: list(int) = [], padding: string = \"\", \
             explicit_paddings: list(int) = [], axes: int = 1, rank: int = 0, weights_rank: int = 2, \
             transpose_b: bool = false]",
        );
    }

    /// Reads a node of this op.
    pub fn read(node: &Node) -> Result<Self> {
        let mut in_floats = node.copy_as("");
        in_floats.set_op(node.attr("float_op")?);
        let input = match Grid::from_attr(node, "input_grid")? {
            Some(grid) => Rounding::To(grid),
            None if node.attr("by_row")? => Rounding::ByRow,
            None => Rounding::None,
        };
        let residual = Grid::from_attr(node, "residual_grid")?;
        let output = Grid::from_attr(node, "output_grid")?;
        Ok(Self { layer: Layer::read(&in_floats)?, input, residual, output })
    }

    /// A node with no name, and without the attributes that follow from its inputs.
    pub fn to_node(&self) -> Node {
        let mut node = self.layer.to_node();
        let float_op = node.op().to_owned();
        node.set_op(Self::OP);
        let input_grid = if let Rounding::To(grid) = self.input { Some(grid) } else { None };
        node.with("float_op", &*float_op)
            .with("by_row", self.input == Rounding::ByRow)
            .with("input_grid", Grid::to_attr(input_grid))
            .with("residual_grid", Grid::to_attr(self.residual))
            .with("output_grid", Grid::to_attr(self.output))
            .with("Tout", if self.output.is_some() { DType::U8 } else { DType::F32 })
    }
}
