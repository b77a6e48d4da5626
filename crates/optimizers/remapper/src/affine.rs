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
        let (dims, count) = shape.dims().zip(count.known()).filter(|(_, count)| *count > 0).ok_or(Skip::NoMatch)?;
        let trailing = |first: usize| dims[first..].iter().copied().collect::<PartialShape>();
        let found = (0..dims.len()).rev().map(trailing).find(|shape| shape.element_count() == Dim::Known(count));
        Ok(Self { shape: found.and_then(|shape| shape.to_shape()).ok_or(Skip::NoMatch)?.to_vec(), rank: dims.len() })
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
        Skip::unless(
            self.shape.len() == 1 && constant.shape().to_shape().is_some_and(|shape| shape[..] == self.shape),
        )?;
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

impl Affine {
    pub(crate) fn is_identity(&self) -> bool {
        self.scale.is_none() && self.shift.is_none()
    }

    /// What one of [`OPS`] does to its [`operand`].
    pub(crate) fn of(node: NodeRef<'_>, channels: &Channels) -> Result<Self, Skip> {
        Skip::unless(has_channels_last(node))?;
        let other = node.input(usize::from(operand(node)? == node.input(0)));
        let mapped =
            |change: fn(f32) -> f32| Ok::<_, Skip>(Some(channels.values(other)?.into_iter().map(change).collect()));
        let (scale, shift) = match node.op() {
            "Mul" => (mapped(|factor| factor)?, None),
            "RealDiv" => {
                Skip::require(channels.values(other)?.iter().all(|it| it.recip().is_normal()), OUT_OF_RANGE)?;
                (mapped(f32::recip)?, None)
            }
            "Add" | "AddV2" => (None, mapped(|term| term)?),
            "Sub" => (None, mapped(|term| -term)?),
            "BiasAdd" if channels.rank >= 2 => (None, Some(channels.vector(other)?)),
            "BiasAdd" => return Err(Skip::NoMatch),
            _ => return Self::batch_norm(node, channels),
        };
        Ok(Self { scale, shift })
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
        let scaled = |values: Option<Vec<f32>>| match (values, &next.scale) {
            (Some(values), Some(factors)) => {
                let products: Vec<f32> = values.iter().zip(factors).map(|(a, b)| a * b).collect();
                let mut triples = products.iter().zip(&values).zip(factors);
                let in_range = triples.all(|((product, a), b)| product.is_normal() || !a.is_normal() || !b.is_normal());
                Skip::require(in_range, OUT_OF_RANGE).map(|()| Some(products))
            }
            (values, _) => Ok(values),
        };
        let scale = scaled(self.scale)?.or(next.scale.clone());
        let shift = match (scaled(self.shift)?, next.shift) {
            (Some(a), Some(b)) => {
                require_moderate(&a)?;
                require_moderate(&b)?;
                Some(a.iter().zip(b).map(|(a, b)| a + b).collect())
            }
            (Some(a), None) => require_moderate(&a).map(|()| Some(a))?,
            (None, b) => b,
        };
        Skip::require(scale.iter().chain(&shift).flatten().all(|value| value.is_finite()), OUT_OF_RANGE)?;
        Ok(Self { scale, shift })
    }
}

fn require_moderate(shift: &[f32]) -> Result<(), Skip> {
    offsets::require_moderate(shift.iter().map(|&term| f64::from(term)))
}

const OUT_OF_RANGE: &str = "a folded constant would overflow or underflow";

/// Refuses a scale under which some weight might overflow or underflow.
pub(crate) fn check_scale(weights: &Tensor, scale: &[f32]) -> Result<(), Skip> {
    let sizes = scale.iter().map(|factor| factor.abs()).filter(|&size| size != 0.0);
    let (least, most) = sizes.fold((1f32, 1f32), |(least, most), size| (least.min(size), most.max(size)));
    let (low, high) = (f32::MIN_POSITIVE / least, f32::MAX / most);
    // No branches, so that the scan runs in vectors.
    let strays = |size: f32| u32::from(((size < low) & (size >= f32::MIN_POSITIVE)) | (size > high));
    Skip::require(
        weights.as_slice::<f32>()?.iter().fold(0, |any, weight| any | strays(weight.abs())) == 0,
        OUT_OF_RANGE,
    )
}
