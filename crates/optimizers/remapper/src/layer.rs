//! Growing a convolution or a matrix product into a layer, one consumer at a time.

use tfgraph_graph_ir::fused::{self, Contraction, Elementwise, Function, Product, View, Window};
use tfgraph_graph_ir::{DType, Dim, Equation, Tensor};
use tfgraph_optimizer_core::{NodeRef, Patch, Rule, Skip, Source, Value};

use crate::affine::{self, Affine, Channels, check_range, check_scale, has_channels_last, is_plain_bias_add};
use crate::integer::ByteWeights;

pub(crate) const EINSUM: Rule =
    Rule::exact("fuse-einsum", "Einsum(x, constant) => a dense layer with packed weights", &["Einsum"], |einsum| {
        Ok(Layer::product(einsum)?.into_patch(None))
    });
pub(crate) const AFFINE: Rule = Rule::rounding(
    "fuse-scale-and-shift",
    "layer(x) * s + t => layer(x), for constants by channel or a batch norm",
    affine::OPS,
    fuse_affine,
);
pub(crate) const ADDEND: Rule = Rule::rounding(
    "fuse-addend",
    "layer(x) + y => layer(x, y), for a bias or a residual",
    &["Add", "AddV2", "AddN", "BiasAdd"],
    fuse_addend,
);
pub(crate) const ACTIVATION: Rule = Rule::exact(
    "fuse-activation",
    "activation(layer(x)) => layer(x)",
    &["Relu", "Relu6", "LeakyRelu", "Elu", "Selu", "Softplus", "Softsign", "Tanh", "Sigmoid", "_Elementwise"],
    fuse_activation,
);

const PRODUCTS: &[&str] =
    &["Conv2D", "Conv3D", "DepthwiseConv2dNative", "MatMul", "BatchMatMulV2", "BatchMatMulV3", "Einsum"];
const LAYERS: &[&str] = fused::Layer::OPS;
/// The kernels add a bias and a residual at no cost.
const MOST_ADDENDS: usize = 2;

/// A `_ConvLayer` or a `_DenseLayer`, in the graph or in the making.
pub(crate) struct Layer<'a> {
    pub(crate) parts: fused::Layer,
    pub(crate) input: Value<'a>,
    pub(crate) weights: Value<'a>,
    pub(crate) shape: Option<Value<'a>>,
    pub(crate) addends: Vec<Value<'a>>,
}

impl<'a> Layer<'a> {
    /// The layer that gives `value`, if nothing else needs any part of it.
    pub(crate) fn behind(value: Value<'a>) -> Result<Self, Skip> {
        if let Ok(view) = value.solely_produced_by(&["Reshape", "Squeeze"]) {
            return Self::product(view.input(0).solely_produced_by(PRODUCTS)?)?.viewed(view);
        }
        Self::of(value.solely_produced_by(if LAYERS.contains(&value.op()) { LAYERS } else { PRODUCTS })?)
    }

    pub(crate) fn of(node: NodeRef<'a>) -> Result<Self, Skip> {
        if !LAYERS.contains(&node.op()) {
            return Self::product(node);
        }
        let parts = fused::Layer::read(&node)?;
        let shape = (parts.view == View::Reshape).then(|| node.input(2));
        let addends = node.operands().skip(parts.first_addend()).collect();
        Ok(Self { parts, input: node.input(0), weights: node.input(1), shape, addends })
    }

    fn product(product: NodeRef<'a>) -> Result<Self, Skip> {
        let is_float = product.operands().chain([product.output(0)]).all(|value| value.dtype() == DType::F32);
        Skip::unless(is_float && product.inputs().len() == 2 && has_channels_last(product))?;
        let (input, weights) = (product.input(0), product.input(1));
        let kind = match product.op() {
            "MatMul" => {
                Skip::unless(!product.attr("transpose_a")?)?;
                Product::Dense(Contraction { rank: Some(2), ..Contraction::with_matrix(product.attr("transpose_b")?) })
            }
            "BatchMatMulV2" | "BatchMatMulV3" => {
                let ranks_fit = weights.shape().rank() == Some(2) && input.shape().rank() >= Some(2);
                Skip::unless(ranks_fit && !product.attr("adj_x")?)?;
                Product::Dense(Contraction::with_matrix(product.attr("adj_y")?))
            }
            "Einsum" => {
                let ranks = [input.shape().rank().ok_or(Skip::NoMatch)?, stored(weights)?.rank()];
                let axes =
                    contracted_axes(&Equation::resolve(product.attr("equation")?, &ranks)?).ok_or(Skip::NoMatch)?;
                Product::Dense(Contraction { axes, rank: None, weights_rank: ranks[1], is_transposed: false })
            }
            "Conv2D" | "Conv3D" => Product::Convolution(Window::of(&product)),
            _ => Product::Depthwise(Window::of(&product)),
        };
        let parts = fused::Layer { is_from_bfloats: fused::Layer::is_from_bfloats(&product), ..fused::Layer::of(kind) };
        Ok(Self { parts, input, weights, shape: None, addends: Vec::new() })
    }

    fn viewed(mut self, view: NodeRef<'a>) -> Result<Self, Skip> {
        if view.op() == "Reshape" {
            Skip::unless(view.input(1).dtype() == DType::I32 && view.input(1).shape().rank() == Some(1))?;
            self.parts.view = View::Reshape;
            return Ok(Self { shape: Some(view.input(1)), ..self });
        }
        let rank = view.input(0).shape().rank().ok_or(Skip::NoMatch)?;
        let axes =
            view.attr::<Vec<i64>>("squeeze_dims")?.into_iter().map(|axis| tfgraph_graph_ir::resolve_axis(axis, rank));
        let axes: std::collections::BTreeSet<usize> = axes.collect::<Result<_, _>>()?;
        Skip::unless(!axes.is_empty())?;
        self.parts.view = View::Squeeze(Vec::from_iter(axes));
        Ok(self)
    }

    /// The layer behind `value`, if its sums are still open to more.
    fn linear(value: Value<'a>) -> Result<Self, Skip> {
        let layer = Self::behind(value)?;
        Skip::unless(layer.parts.activation.is_none())?;
        Ok(layer)
    }

    fn channel_count(&self) -> Result<Dim, Skip> {
        let weights = self.weights.shape().dims().ok_or(Skip::NoMatch)?;
        let outputs = match self.parts.product {
            Product::Depthwise(_) => weights.get(2..),
            Product::Convolution(ref window) => weights.get(window.axes() + 1..),
            Product::Dense(Contraction { is_transposed: true, .. }) => weights.get(..1),
            Product::Dense(Contraction { axes, .. }) => weights.get(axes..),
        };
        Ok(outputs.ok_or(Skip::NoMatch)?.iter().fold(Dim::Known(1), |count, &size| count * size))
    }

    /// Removes the first addend if it is a constant bias, and gives its values.
    pub(crate) fn take_bias(&mut self, channels: &Channels) -> Option<Vec<f32>> {
        let bias = channels.values(*self.addends.first()?).ok()?;
        self.addends.remove(0);
        Some(bias)
    }

    fn into_patch(self, bias: Option<Tensor>) -> Patch {
        let mut patch = Patch::new();
        let mut addends = Vec::from_iter(bias.map(|bias| patch.constant(bias)));
        addends.extend(self.addends.into_iter().map(Source::from));

        let node = fused::Layer { addends: addends.len(), ..self.parts }.to_node();
        let operands = [self.input, self.weights].into_iter().chain(self.shape).map(Source::from);
        patch.finish_with(node, operands.chain(addends))
    }
}

/// The constant that weights come from.
fn stored(weights: Value<'_>) -> Result<&Tensor, Skip> {
    weights.constant().or_else(|_| Ok(ByteWeights::of(weights)?.levels))
}

/// How many axes an Einsum contracts, if it is the last ones of its input with the first of its weights.
fn contracted_axes(equation: &Equation) -> Option<usize> {
    let (input, weights) = (&equation.inputs[0], &equation.inputs[1]);
    let axes = weights.iter().take_while(|label| input.contains(label)).count();
    let mut labels = [input, &weights[axes..]].concat();
    let fits = equation.output == [input.strip_suffix(&weights[..axes])?, &weights[axes..]].concat();
    labels.sort_unstable();
    let is_plain =
        labels.windows(2).all(|pair| pair[0] != pair[1]) && weights.iter().all(|&label| label < Equation::ELLIPSIS);
    (fits && is_plain && axes > 0).then_some(axes)
}

fn fuse_affine(root: NodeRef<'_>) -> Result<Patch, Skip> {
    let x = affine::operand(root)?;
    let mut layer = Layer::linear(x)?;
    let channels = Channels::of(x.shape(), layer.channel_count()?)?;
    let next = Affine::of(root, &channels)?;
    let rescales = next.scale.is_some();

    let old_scale = layer.parts.scale.as_ref().map(Tensor::as_slice::<f32>).transpose()?.map(<[f32]>::to_vec);
    let own = Affine { scale: old_scale, shift: layer.take_bias(&channels) };
    let Affine { scale, shift } = own.then(next)?;
    // A scale would have to reach the other addends too, while a shift only needs a place among them.
    let has_room = if rescales { layer.addends.is_empty() } else { layer.addends.len() < MOST_ADDENDS };
    Skip::unless(has_room)?;

    if let Some(scale) = scale.filter(|_| rescales) {
        match ByteWeights::of(layer.weights) {
            Ok(bytes) => check_range(&Tensor::vector(Vec::from_iter(bytes.extremes())), &scale)?,
            Err(_) => check_scale(layer.weights.constant()?, &scale)?,
        }
        layer.parts.scale = Some(Tensor::vector(scale));
    }
    let bias = shift.map(|shift| Tensor::from_vec(&channels.shape, shift)).transpose()?;
    Ok(layer.into_patch(bias))
}

fn fuse_addend(root: NodeRef<'_>) -> Result<Patch, Skip> {
    let fuse = |x, addend| {
        let mut layer = Layer::linear(x)?;
        Skip::unless(layer.addends.len() < MOST_ADDENDS)?;
        layer.addends.push(addend);
        Ok(layer.into_patch(None))
    };
    if root.op() == "AddN" {
        Skip::unless(root.inputs().len() == 2 && root.input(0).shape().same_as(root.input(1).shape()))?;
    }
    if root.op() != "BiasAdd" {
        return root.either_order(fuse);
    }
    Skip::unless(is_plain_bias_add(root))?;
    fuse(root.input(0), root.input(1))
}

fn fuse_activation(root: NodeRef<'_>) -> Result<Patch, Skip> {
    let mut layer = Layer::linear(root.input(0))?;
    let function = if root.op() == Elementwise::OP {
        let chain = Elementwise::read(&root)?;
        let [(function, _)] = &chain.steps[..] else { return Err(Skip::NoMatch) };
        Skip::unless(matches!(&*function.name, "Swish" | "HardSwish" | "Gelu"))?;
        function.clone()
    } else {
        Function::of(&root)
    };
    layer.parts.activation = Some(function);
    Ok(layer.into_patch(None))
}
