//! A convolution or a matrix product with what follows it.

use super::{Function, Window};
use crate::op::Registry;
use crate::{Node, Result, Tensor};

/// `activation(view(product(input, weights * scale)) + addends...)`.
///
/// The inputs are the input, the weights, the shape of a [`View::Reshape`], and the addends, which broadcast.
#[derive(Clone, Debug)]
pub struct Layer {
    /// How the input meets the weights.
    pub product: Product,
    /// A factor for each output channel.
    pub scale: Option<Tensor>,
    /// How the product changes its shape.
    pub view: View,
    /// How many addends there are.
    pub addends: usize,
    /// Applied last.
    pub activation: Option<Function>,
    /// Whether the graph has this product in `bfloat16`, so that its operands may be rounded to that.
    pub is_from_bfloats: bool,
}

/// The linear part of a [`Layer`].
#[derive(Clone, Debug)]
pub enum Product {
    /// A matrix product.
    Dense(Contraction),
    /// A `Conv2D` or a `Conv3D`.
    Convolution(Window),
    /// A `DepthwiseConv2dNative`.
    Depthwise(Window),
}

/// Which axes a dense layer sums over.
#[derive(Clone, Copy, Debug)]
pub struct Contraction {
    /// So many last axes of the input meet as many first axes of the weights.
    pub axes: usize,
    /// The rank that the input must have, if any.
    pub rank: Option<usize>,
    /// The rank that the weights must have.
    pub weights_rank: usize,
    /// Whether the weights are a matrix with a row for each output.
    pub is_transposed: bool,
}

impl Contraction {
    /// The last axis of an input of any rank, with a matrix.
    pub fn with_matrix(is_transposed: bool) -> Self {
        Self { axes: 1, rank: None, weights_rank: 2, is_transposed }
    }
}

/// A change of shape between a layer's product and its addends.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum View {
    /// None.
    Same,
    /// To the sizes in the third input.
    Reshape,
    /// Without these axes, in ascending order.
    Squeeze(Vec<usize>),
}

macro_rules! declaration {
    ($name:literal, $attrs:literal) => {
        concat!(
            $name,
            "(input: f32, weights: f32, shape: S*i32, addends: N*f32) -> (output: f32) [S: int >= 0 = 0, ",
            "N: int >= 0 = 0, scale: list(tensor) = [], squeeze_dims: list(int) = [], activation: string = \"\", ",
            "alpha: float = 0.0, ",
            $attrs,
            "]"
        )
    };
}

impl Layer {
    /// The names of the ops that are layers.
    pub const OPS: &[&str] = &["_ConvLayer", "_DenseLayer"];

    pub(super) fn declare(ops: &mut Registry) {
        ops.declare(declaration!(
            "_ConvLayer",
            "depthwise: bool = false, strides: list(int), dilations: list(int) = [], padding: string, \
             explicit_paddings: list(int) = []"
        ));
        ops.declare(declaration!(
            "_DenseLayer",
            "axes: int = 1, rank: int = 0, weights_rank: int = 2, transpose_b: bool = false"
        ));
    }

    /// Marks a product, stock or fused, as one that the graph has in `bfloat16`.
    pub const FROM_BFLOATS: &str = "_from_bfloats";

    /// Whether a node has that mark.
    pub fn is_from_bfloats(node: &Node) -> bool {
        node.attrs.get(Self::FROM_BFLOATS).is_some()
    }

    /// A layer that is just its product.
    pub fn of(product: Product) -> Self {
        Self { product, scale: None, view: View::Same, addends: 0, activation: None, is_from_bfloats: false }
    }

    /// Reads a node of one of these [ops](Self::OPS).
    pub fn read(node: &Node) -> Result<Self> {
        let product = match node.op() {
            "_ConvLayer" if node.attr("depthwise")? => Product::Depthwise(Window::of(node)),
            "_ConvLayer" => Product::Convolution(Window::of(node)),
            _ => Product::Dense(Contraction {
                axes: node.attr("axes")?,
                rank: Some(node.attr("rank")?).filter(|&rank| rank > 0),
                weights_rank: node.attr("weights_rank")?,
                is_transposed: node.attr("transpose_b")?,
            }),
        };
        let view = match node.attr::<Vec<usize>>("squeeze_dims")? {
            _ if node.attr::<usize>("S")? > 0 => View::Reshape,
            axes if axes.is_empty() => View::Same,
            axes => View::Squeeze(axes),
        };
        let scale = node.attr::<Vec<Tensor>>("scale")?.pop();
        let activation = Function::optional(node.attr("activation")?, node.attr("alpha")?);
        Ok(Self {
            product,
            scale,
            view,
            addends: node.attr("N")?,
            activation,
            is_from_bfloats: Self::is_from_bfloats(node),
        })
    }

    /// The position of the first addend among the inputs.
    pub fn first_addend(&self) -> usize {
        2 + usize::from(self.view == View::Reshape)
    }

    /// A node with no name.
    pub fn to_node(&self) -> Node {
        let mut node = match &self.product {
            Product::Convolution(window) => window.node("_ConvLayer"),
            Product::Depthwise(window) => window.node("_ConvLayer").with("depthwise", true),
            Product::Dense(contraction) => Node::new("", "_DenseLayer")
                .with("axes", contraction.axes)
                .with("rank", contraction.rank.unwrap_or(0))
                .with("weights_rank", contraction.weights_rank)
                .with("transpose_b", contraction.is_transposed),
        };
        if let Some(scale) = &self.scale {
            node.attrs.set("scale", [scale.clone()]);
        }
        if self.is_from_bfloats {
            node.attrs.set(Self::FROM_BFLOATS, true);
        }
        if let View::Squeeze(axes) = &self.view {
            node.attrs.set("squeeze_dims", axes.clone());
        }
        if let Some(Function { name, alpha }) = &self.activation {
            node = node.with("activation", &**name).with("alpha", *alpha);
        }
        node.with("S", self.first_addend() - 2).with("N", self.addends)
    }
}
