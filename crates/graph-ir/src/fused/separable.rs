//! A depthwise layer with a pointwise one before it, after it, or both.

use super::{Function, Window};
use crate::{Node, Result, Tensor, require};

/// The inputs are the image, each stage's weights, and the addends of the last stage.
#[derive(Clone, Debug)]
pub struct SeparableBlock {
    /// That of the depthwise stage.
    pub window: Window,
    /// Whether a pointwise stage comes first.
    pub expands: bool,
    /// Two or three.
    pub stages: Vec<Stage>,
    /// How many addends there are.
    pub addends: usize,
}

/// What is done to each channel before or after a product.
#[derive(Clone, Debug, Default)]
pub struct Stage {
    /// A factor for each channel.
    pub scale: Option<Tensor>,
    /// A term for each channel.
    pub bias: Option<Tensor>,
    /// Applied last.
    pub activation: Option<Function>,
}

impl Stage {
    /// Each attribute has an entry for each stage. An empty one stands for none.
    pub(super) fn read_all(node: &Node, count: usize) -> Result<Vec<Self>> {
        let scales: Vec<Tensor> = node.attr("scales")?;
        let biases: Vec<Tensor> = node.attr("biases")?;
        let names: Vec<&str> = node.attr("activations")?;
        let alphas: Vec<f32> = node.attr("alphas")?;
        let is_listed = [scales.len(), biases.len(), names.len(), alphas.len()] == [count; 4];
        require!(is_listed, "each of {count} stages needs its attributes");

        let unless_empty = |values: &Tensor| (!values.is_empty()).then(|| values.clone());
        let stage = |index: usize| Self {
            scale: unless_empty(&scales[index]),
            bias: unless_empty(&biases[index]),
            activation: Function::optional(names[index], alphas[index]),
        };
        Ok((0..count).map(stage).collect())
    }

    pub(super) fn write_all(node: Node, stages: &[Self]) -> Node {
        let (names, alphas): (Vec<_>, Vec<_>) =
            stages.iter().map(|stage| Function::parts(stage.activation.as_ref())).unzip();
        node.with("scales", Vec::from_iter(stages.iter().map(|stage| stage.scale.clone().unwrap_or_default())))
            .with("biases", Vec::from_iter(stages.iter().map(|stage| stage.bias.clone().unwrap_or_default())))
            .with("activations", names)
            .with("alphas", alphas)
    }
}

impl SeparableBlock {
    pub(super) const DECLARATION: &str = "_SeparableBlock(input: f32, weights: K*f32, addends: N*f32) -> (output: f32) \
        [K: int >= 2, N: int >= 0 = 0, expands: bool, scales: list(tensor), biases: list(tensor), \
        activations: list(string), alphas: list(float), strides: list(int), dilations: list(int) = [], \
        padding: string, explicit_paddings: list(int) = []]";

    /// Reads a node of this op.
    pub fn read(node: &Node) -> Result<Self> {
        let count: usize = node.attr("K")?;
        let expands: bool = node.attr("expands")?;
        require!(count <= 2 + usize::from(expands), "a block has at most three stages");
        Ok(Self { window: Window::of(node), expands, stages: Stage::read_all(node, count)?, addends: node.attr("N")? })
    }

    /// A node with no name.
    pub fn to_node(&self) -> Node {
        let node = self.window.node("_SeparableBlock").with("K", self.stages.len()).with("N", self.addends);
        Stage::write_all(node.with("expands", self.expands), &self.stages)
    }
}
