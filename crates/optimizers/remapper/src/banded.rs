//! Joining a convolution with the concatenation, batch norm and ReLU before it, and the pooling after it.

use tfgraph_graph_ir::fused::{BandedConvolution, Function, Product, Stage, View};
use tfgraph_graph_ir::{DType, Sliding, Tensor};
use tfgraph_optimizer_core::{NodeRef, Patch, Rule, Skip, Value};

use crate::affine::{self, Affine, Channels, has_channels_last};
use crate::layer::Layer;

pub(crate) const INPUT: Rule = Rule::rounding(
    "fuse-convolution-input",
    "conv(Relu(Concat(x...) * s + t)) => one kernel that puts its input together in the cache",
    &["Conv2D", "Conv3D", "_ConvLayer"],
    fuse_input,
);
pub(crate) const POOL: Rule = Rule::exact(
    "fuse-pooling",
    "MaxPool(conv(x)) => one kernel that pools in the cache, for windows that do not overlap",
    &["MaxPool", "MaxPool3D"],
    fuse_pool,
);
pub(crate) const MERGE_CONCATENATIONS: Rule = Rule::exact(
    "merge-concatenations",
    "Concat(Concat(a, b), c) => Concat(a, b, c), along the last axis",
    &["ConcatV2"],
    merge_concatenations,
);

/// A densely connected block has fewer layers.
const MOST_PARTS: usize = 64;
/// A batch norm is at most this many nodes.
const MOST_AFFINE_NODES: usize = 4;

/// A `_BandedConv`, in the graph or in the making.
struct Banded<'a> {
    settings: BandedConvolution,
    weights: Value<'a>,
    parts: Vec<Value<'a>>,
}

impl<'a> Banded<'a> {
    fn of(node: NodeRef<'a>) -> Result<Self, Skip> {
        if node.op() == "_BandedConv" {
            let parts = node.operands().take(1).chain(node.operands().skip(2)).collect();
            return Ok(Self { settings: BandedConvolution::read(&node)?, weights: node.input(1), parts });
        }
        let mut layer = Layer::of(node)?;
        let (Product::Convolution(window), View::Same) = (layer.parts.product.clone(), &layer.parts.view) else {
            return Err(Skip::NoMatch);
        };
        let weights = layer.weights.constant()?;
        let &[.., inputs, outputs] = weights.shape() else { return Err(Skip::NoMatch) };
        Skip::unless(weights.dtype() == DType::F32 && layer.input.shape().dim(-1) == inputs.into())?;
        let bias = layer.take_bias(&Channels::of(node.output(0).shape(), outputs.into())?);
        Skip::unless(layer.addends.is_empty() && node.output(0).shape().rank() == Some(weights.rank()))?;

        let after =
            Stage { scale: layer.parts.scale, bias: bias.map(Tensor::vector), activation: layer.parts.activation };
        let settings = BandedConvolution { window, before: Stage::default(), after, pool: Vec::new() };
        Ok(Self { settings, weights: layer.weights, parts: vec![layer.input] })
    }

    fn into_patch(self) -> Patch {
        let node = self.settings.to_node(self.parts.len());
        let inputs = [self.parts[0], self.weights].into_iter().chain(self.parts[1..].iter().copied());
        Patch::new().finish_with(node, inputs)
    }
}

fn channels_of(value: Value<'_>) -> Result<Channels, Skip> {
    Channels::of(value.shape(), value.shape().dim(-1))
}

/// The inputs of a concatenation along the last axis.
fn joined_parts(concat: NodeRef<'_>) -> Result<Vec<Value<'_>>, Skip> {
    let mut parts: Vec<_> = concat.operands().collect();
    let axis = parts.pop().ok_or(Skip::NoMatch)?.constant()?;
    let rank = concat.output(0).shape().rank().ok_or(Skip::NoMatch)? as i64;
    Skip::unless(axis.rank() == 0 && [-1, rank - 1].contains(&axis.to_i64()?))?;
    Ok(parts)
}

/// What `value` is joined from, however its concatenations nest. Those that others need are opened only if `all`.
fn flattened(value: Value<'_>, all: bool) -> Vec<Value<'_>> {
    let mut parts = Vec::new();
    let mut pending = vec![value];
    while let Some(value) = pending.pop() {
        let concat = if all { value.produced_by(&["ConcatV2"]) } else { value.solely_produced_by(&["ConcatV2"]) };
        match concat.and_then(joined_parts) {
            Ok(inner) if parts.len() + pending.len() + inner.len() <= MOST_PARTS => pending.extend(inner.iter().rev()),
            _ => parts.push(value),
        }
    }
    parts
}

/// What is behind the scales and shifts that lead to `value` alone, and their map.
fn before_affine<'a>(mut value: Value<'a>, channels: &Channels) -> (Value<'a>, Affine) {
    let mut map = Affine::default();
    for _ in 0..MOST_AFFINE_NODES {
        let step = value.solely_produced_by(affine::OPS).and_then(|node| {
            let x = affine::operand(node)?;
            Skip::unless(value == node.output(0) && x.shape().rank() == value.shape().rank())?;
            Skip::unless(x.shape().dim(-1).same_as(value.shape().dim(-1)))?;
            let own = Affine::of(node, channels)?;
            Ok((x, if map.is_identity() { own } else { own.then(map.clone())? }))
        });
        let Ok(earlier) = step else { break };
        (value, map) = earlier;
    }
    (value, map)
}

/// Takes the bias off each part that has one of its own, and gives those of all channels.
fn take_biases(parts: &mut [Value<'_>]) -> Result<Affine, Skip> {
    let mut shift = Vec::new();
    for part in parts {
        let channels = channels_of(*part)?;
        match before_affine(*part, &channels) {
            (x, Affine { scale: None, shift: Some(bias) }) => {
                *part = x;
                shift.extend(bias);
            }
            _ => shift.resize(shift.len() + channels.count(), 0.0),
        }
    }
    Ok(Affine::shifting(shift))
}

fn fuse_input(root: NodeRef<'_>) -> Result<Patch, Skip> {
    let mut banded = Banded::of(root)?;
    let channels = channels_of(banded.parts[0])?;
    let relu = banded.parts[0].solely_produced_by(&["Relu"]).ok();
    let (x, mut map) = before_affine(relu.map_or(banded.parts[0], |relu| relu.input(0)), &channels);

    let is_mapped = relu.is_some() || !map.is_identity();
    // The input is copied anyway if it is mapped, so then a concatenation is opened even if others need it.
    banded.parts = flattened(x, is_mapped);
    Skip::unless(banded.parts.len() > 1 || !map.is_identity())?;
    if !is_mapped {
        return Ok(banded.into_patch());
    }

    let mut unbiased = banded.parts.clone();
    let are_private = flattened(x, false) == unbiased;
    if are_private
        && unbiased.len() > 1
        && let Ok(whole) = take_biases(&mut unbiased).and_then(|biases| biases.then(map.clone()))
    {
        banded.parts = unbiased;
        map = whole;
    }
    banded.settings.before = Stage {
        scale: Some(Tensor::vector(map.scale.unwrap_or_else(|| vec![1.0; channels.count()]))),
        bias: Some(Tensor::vector(map.shift.unwrap_or_else(|| vec![0.0; channels.count()]))),
        activation: relu.map(|relu| Function::of(&relu)),
    };
    Ok(banded.into_patch())
}

fn fuse_pool(root: NodeRef<'_>) -> Result<Patch, Skip> {
    let x = root.input(0);
    let mut banded = Banded::of(x.solely_produced_by(&["Conv2D", "Conv3D", "_ConvLayer", "_BandedConv"])?)?;
    Skip::unless(has_channels_last(root) && banded.settings.pool.is_empty())?;
    let sliding = Sliding::of(&root, banded.settings.window.axes())?;
    let sizes = sliding.spatial("ksize", &root.attr::<Vec<i64>>("ksize")?)?;
    let divides = |(axis, &size): (usize, &usize)| {
        x.shape().dim(1 + axis as i64).known().is_some_and(|len| (len as usize).is_multiple_of(size))
    };
    let is_unpadded = match &sliding.padding {
        Some(padding) => padding.iter().all(|&sizes| sizes == [0, 0]),
        None => sizes.iter().enumerate().all(divides),
    };
    Skip::unless(sizes == sliding.strides && is_unpadded)?;
    banded.settings.pool = sizes.to_vec();
    Ok(banded.into_patch())
}

fn merge_concatenations(root: NodeRef<'_>) -> Result<Patch, Skip> {
    let own = joined_parts(root)?;
    let parts: Vec<_> = own.iter().flat_map(|&part| flattened(part, false)).collect();
    Skip::unless(parts.len() > own.len() && parts.len() <= MOST_PARTS)?;
    Ok(Patch::new().finish_with(Patch::template(&root), parts.into_iter().chain([root.input(own.len())])))
}
