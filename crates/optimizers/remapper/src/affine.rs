//! Nodes that scale and shift each channel by constants.

use tfgraph_graph_ir::{DType, Dim, PartialShape, Tensor};
use tfgraph_optimizer_core::{NodeRef, Skip, Value, offsets};

pub(crate) const OPS: &[&str] =
    &["Mul", "RealDiv", "Add", "AddV2", "Sub", "BiasAdd", "FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3"];

/// The trailing axes of a tensor that together hold a product's output channels.
pub(crate) struct Channels {
    pub(crate) shape: Vec<usize>,
    /// The tensor's.
    rank: usize,
}

impl Channels {
    pub(crate) fn of(shape: &PartialShape, count: Dim) -> Result<Self, Skip> {
        let dims = shape.dims().ok_or(Skip::NoMatch)?;
        let count = count.known().filter(|&count| count > 0).ok_or(Skip::NoMatch)?;

        let trailing = |first: usize| dims[first..].iter().copied().collect::<PartialShape>();
        let found = (0..dims.len()).rev().map(trailing).find(|shape| shape.element_count() == Dim::Known(count));
        let shape = found.and_then(|shape| shape.to_shape()).ok_or(Skip::NoMatch)?;
        Ok(Self { shape: shape.to_vec(), rank: dims.len() })
    }

    pub(crate) fn count(&self) -> usize {
        self.shape.iter().product()
    }

    /// A constant that broadcasts along the channels alone, as one value for each.
    pub(crate) fn values(&self, constant: Value<'_>) -> Result<Vec<f32>, Skip> {
        let sizes = constant.shape().to_shape().ok_or(Skip::NoMatch)?;
        let significant = |shape: &[usize]| shape.iter().copied().skip_while(|&size| size == 1).collect::<Vec<_>>();
        let own = significant(&sizes);
        Skip::unless(sizes.len() <= self.rank && (own.is_empty() || own == significant(&self.shape)))?;
        Ok(constant.constant()?.as_slice::<f32>()?.iter().copied().cycle().take(self.count()).collect())
    }

    /// As [`Self::values`], for an op that takes exactly a vector of them.
    fn vector(&self, constant: Value<'_>) -> Result<Vec<f32>, Skip> {
        let has_own_shape = constant.shape().to_shape().is_some_and(|shape| shape[..] == self.shape);
        Skip::unless(self.shape.len() == 1 && has_own_shape)?;
        self.values(constant)
    }
}

/// `x * scale + shift`, where either may be absent.
#[derive(Clone, Default)]
pub(crate) struct Affine {
    pub(crate) scale: Option<Vec<f32>>,
    pub(crate) shift: Option<Vec<f32>>,
}

/// The operand of one of [`OPS`] that is not a constant.
pub(crate) fn operand(node: NodeRef<'_>) -> Result<Value<'_>, Skip> {
    let commutes = matches!(node.op(), "Mul" | "Add" | "AddV2");
    let slot = usize::from(commutes && node.input(0).op() == "Const");
    Skip::unless(node.input(slot).dtype() == DType::F32)?;
    Ok(node.input(slot))
}

pub(crate) fn has_channels_last(node: NodeRef<'_>) -> bool {
    node.attr::<&str>("data_format").ok().is_none_or(|format| matches!(format, "NHWC" | "NDHWC"))
}

/// Whether a `BiasAdd` is certain to do what a sum that broadcasts does. It refuses much that such a sum takes.
pub(crate) fn is_plain_bias_add(node: NodeRef<'_>) -> bool {
    let x = node.input(0).shape();
    let bias = node.input(1).shape();
    has_channels_last(node) && x.rank() >= Some(2) && bias.rank() == Some(1) && x.dim(-1).same_as(bias.dim(0))
}

impl Affine {
    fn scaling(factors: Vec<f32>) -> Self {
        Self { scale: Some(factors), shift: None }
    }

    pub(crate) fn shifting(terms: Vec<f32>) -> Self {
        Self { scale: None, shift: Some(terms) }
    }

    pub(crate) fn is_identity(&self) -> bool {
        self.scale.is_none() && self.shift.is_none()
    }

    /// What one of [`OPS`] does to its [`operand`].
    pub(crate) fn of(node: NodeRef<'_>, channels: &Channels) -> Result<Self, Skip> {
        Skip::unless(has_channels_last(node))?;
        let other = node.input(usize::from(operand(node)? == node.input(0)));
        match node.op() {
            "Mul" => Ok(Self::scaling(channels.values(other)?)),
            "RealDiv" => {
                let factors: Vec<f32> = channels.values(other)?.into_iter().map(f32::recip).collect();
                Skip::require(factors.iter().all(|factor| factor.is_normal()), OUT_OF_RANGE)?;
                Ok(Self::scaling(factors))
            }
            "Add" | "AddV2" => Ok(Self::shifting(channels.values(other)?)),
            "Sub" => Ok(Self::shifting(channels.values(other)?.into_iter().map(|term| -term).collect())),
            "BiasAdd" if channels.rank >= 2 => Ok(Self::shifting(channels.vector(other)?)),
            "BiasAdd" => Err(Skip::NoMatch),
            _ => Self::batch_norm(node, channels),
        }
    }

    fn batch_norm(node: NodeRef<'_>, channels: &Channels) -> Result<Self, Skip> {
        Skip::unless(matches!(channels.rank, 4 | 5))?;
        Skip::require(!node.attr::<bool>("is_training")?, "the batch norm is in training mode")?;
        let [gamma, beta, mean, variance] = [1, 2, 3, 4].map(|slot| channels.vector(node.input(slot)));
        let epsilon: f32 = node.attr("epsilon")?;
        let scale: Vec<f32> =
            gamma?.iter().zip(variance?).map(|(gamma, variance)| gamma / (variance + epsilon).sqrt()).collect();
        let centres: Vec<f32> = mean?.iter().zip(&scale).map(|(mean, scale)| mean * scale).collect();
        require_moderate(&centres)?;
        let shift = beta?.iter().zip(centres).map(|(beta, centre)| beta - centre).collect();
        Ok(Self { scale: Some(scale), shift: Some(shift) })
    }

    /// This map and then `next`, as one.
    pub(crate) fn then(self, next: Self) -> Result<Self, Skip> {
        let scale = scaled(self.scale, next.scale.as_deref())?.or(next.scale.clone());
        let shift = match (scaled(self.shift, next.scale.as_deref())?, next.shift) {
            (Some(a), Some(b)) => {
                require_moderate(&a)?;
                require_moderate(&b)?;
                Some(a.iter().zip(b).map(|(a, b)| a + b).collect())
            }
            (Some(a), None) => {
                require_moderate(&a)?;
                Some(a)
            }
            (None, b) => b,
        };
        Skip::require(scale.iter().chain(&shift).flatten().all(|value| value.is_finite()), OUT_OF_RANGE)?;
        Ok(Self { scale, shift })
    }
}

/// `values * factors`, or just `values` if either is absent.
fn scaled(values: Option<Vec<f32>>, factors: Option<&[f32]>) -> Result<Option<Vec<f32>>, Skip> {
    let Some(mut values) = values else { return Ok(None) };
    for (value, factor) in values.iter_mut().zip(factors.unwrap_or_default()) {
        let were_normal = value.is_normal() && factor.is_normal();
        *value *= factor;
        Skip::require(value.is_normal() || !were_normal, OUT_OF_RANGE)?;
    }
    Ok(Some(values))
}

fn require_moderate(shift: &[f32]) -> Result<(), Skip> {
    offsets::require_moderate(shift.iter().map(|&term| f64::from(term)))
}

const OUT_OF_RANGE: &str = "a folded constant would overflow or underflow";

/// Refuses a scale that must not be multiplied into these weights.
pub(crate) fn check_scale(weights: &Tensor, scale: &[f32]) -> Result<(), Skip> {
    /// With this many low bits of zero, a factor times a small whole number is exact.
    const SPARE_BITS: u32 = 14;
    // Whole weights count or take differences, and a sum of zero must stay zero.
    let are_whole = weights.as_slice::<f32>()?.iter().all(|weight| weight.fract() == 0.0);
    let is_exact = scale.iter().all(|factor| factor.to_bits().trailing_zeros() >= SPARE_BITS);
    Skip::require(is_exact || !are_whole, "the weights are whole numbers, whose sums would no longer be exact")?;
    check_range(weights, scale)
}

/// Refuses a scale under which some weight might overflow or underflow.
pub(crate) fn check_range(weights: &Tensor, scale: &[f32]) -> Result<(), Skip> {
    let sizes = scale.iter().map(|factor| factor.abs()).filter(|&size| size != 0.0);
    let (least, most) = sizes.fold((1f32, 1f32), |(least, most), size| (least.min(size), most.max(size)));
    let low = f32::MIN_POSITIVE / least;
    let high = f32::MAX / most;

    // No branches, so that the scan runs in vectors.
    let strays = |size: f32| u32::from(((size < low) & (size >= f32::MIN_POSITIVE)) | (size > high));
    let any_strays = weights.as_slice::<f32>()?.iter().fold(0, |any, weight| any | strays(weight.abs()));
    Skip::require(any_strays == 0, OUT_OF_RANGE)
}
