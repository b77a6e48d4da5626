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

/// What follows one product of a [`SeparableBlock`].
#[derive(Clone, Debug)]
pub struct Stage {
    /// A factor for each channel.
    pub scale: Option<Tensor>,
    /// A term for each channel.
    pub bias: Option<Tensor>,
    /// Applied last.
    pub activation: Option<Function>,
}

impl SeparableBlock {
    /// Each list has an entry for each stage. An empty one stands for none.
    pub(super) const DECLARATION: &str = "_SeparableBlock(input: f32, weights: K*f32, addends: N*f32) -> (output: f32) \
        [K: int >= 2, N: int >= 0 = 0, expands: bool, scales: list(tensor), biases: list(tensor), \
        activations: list(string), alphas: list(float), strides: list(int), dilations: list(int) = [], \
        padding: string, explicit_paddings: list(int) = []]";

    /// Reads a node of this op.
    pub fn read(node: &Node) -> Result<Self> {
        let (count, expands): (usize, bool) = (node.attr("K")?, node.attr("expands")?);
        let (scales, biases): (Vec<Tensor>, Vec<Tensor>) = (node.attr("scales")?, node.attr("biases")?);
        let (names, alphas): (Vec<&str>, Vec<f32>) = (node.attr("activations")?, node.attr("alphas")?);
        let is_listed = [scales.len(), biases.len(), names.len(), alphas.len()] == [count; 4];
        require!(is_listed && count <= 2 + usize::from(expands), "each of at most three stages needs its attributes");

        let unless_empty = |values: &Tensor| (!values.is_empty()).then(|| values.clone());
        let stage = |index: usize| Stage {
            scale: unless_empty(&scales[index]),
            bias: unless_empty(&biases[index]),
            activation: Function::optional(names[index], alphas[index]),
        };
        Ok(Self {
            window: Window::of(node),
            expands,
            stages: (0..count).map(stage).collect(),
            addends: node.attr("N")?,
        })
    }

    /// A node with no name.
    pub fn to_node(&self) -> Node {
        let stages = || self.stages.iter();
        let (names, alphas): (Vec<_>, Vec<_>) =
            stages().map(|stage| Function::parts(stage.activation.as_ref())).unzip();
        (self.window.node("_SeparableBlock"))
            .with("K", self.stages.len())
            .with("N", self.addends)
            .with("expands", self.expands)
            .with("scales", Vec::from_iter(stages().map(|stage| stage.scale.clone().unwrap_or_default())))
            .with("biases", Vec::from_iter(stages().map(|stage| stage.bias.clone().unwrap_or_default())))
            .with("activations", names)
            .with("alphas", alphas)
    }
}
