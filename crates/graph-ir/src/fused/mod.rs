//! The fused ops that exist only inside a session. All are for `f32`, and channels come last.
//!
//! Only this module spells their attributes. Rules, shape functions and kernels go through its types.

mod attention;
mod banded;
mod elementwise;
mod integer;
mod layer;
mod ranking;
mod separable;
mod shapes;

pub use self::attention::Attention;
pub use self::banded::BandedConvolution;
pub use self::elementwise::{Elementwise, Function};
pub use self::integer::{Grid, IntegerLayer, Rounding, holds_byte_weights};
pub use self::layer::{Contraction, Layer, Product, View};
pub use self::ranking::{Combiner, DenseEmbeddingBag, EmbeddingBag, TopProducts};
pub use self::separable::{SeparableBlock, Stage};
use crate::op::Registry;
use crate::{Attrs, Node, Result};

pub(crate) fn register(ops: &mut Registry) {
    Layer::declare(ops);
    IntegerLayer::declare(ops);
    ops.declare(SeparableBlock::DECLARATION);
    ops.declare(BandedConvolution::DECLARATION);
    ops.declare(EmbeddingBag::DECLARATION);
    ops.declare(DenseEmbeddingBag::DECLARATION);
    ops.declare(TopProducts::DECLARATION);
    ops.declare(Elementwise::DECLARATION);
    ops.declare(Attention::DECLARATION);
    ops.declare("_LayerNorm(x: f32, scale: f32, offset: f32) -> (y: f32) [epsilon: float]");
    // MaxPool, with its attributes, of an input that is padded with zeros.
    ops.declare(
        "_ZeroPaddedMaxPool(input: f32) -> (output: f32) [ksize: list(int), strides: list(int), padding: string, \
         explicit_paddings: list(int)]",
    );
    shapes::register(ops);
}

/// The attributes that say how a window slides, as a stock convolution has them.
#[derive(Clone, Debug)]
pub struct Window(Attrs);

impl Window {
    /// The window of a convolution, stock or fused.
    pub fn of(node: &Node) -> Self {
        let names = ["strides", "dilations", "padding", "explicit_paddings"];
        Self(names.into_iter().filter_map(|name| Some((name.into(), node.attr_value(name)?.clone()))).collect())
    }

    /// What the attributes mean.
    pub fn sliding(&self) -> Result<crate::Sliding> {
        crate::Sliding::of(&self.node("_ConvLayer"), self.axes())
    }

    /// How many spatial axes there are: three for a volume, and otherwise two.
    pub fn axes(&self) -> usize {
        let strides = self.0.get("strides").and_then(|strides| strides.get::<Vec<i64>>().ok());
        if strides.is_some_and(|strides| strides.len() == 5) { 3 } else { 2 }
    }

    fn node(&self, op: &str) -> Node {
        let mut node = Node::new("", op);
        node.attrs = self.0.clone();
        node
    }
}

/// Normalizes the last axis of its first input. The others are a scale and an offset.
#[derive(Clone, Copy, Debug)]
pub struct LayerNorm {
    /// Added to the variance.
    pub epsilon: f32,
}

impl LayerNorm {
    /// Reads a node of this op.
    pub fn read(node: &Node) -> Result<Self> {
        Ok(Self { epsilon: node.attr("epsilon")? })
    }

    /// A node with no name.
    pub fn to_node(self) -> Node {
        Node::new("", "_LayerNorm").with("epsilon", self.epsilon)
    }
}
