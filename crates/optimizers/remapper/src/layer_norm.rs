//! Layer normalization, in the forms that Keras and `tf.nn.moments` write.

use tfgraph_graph_ir::DType;
use tfgraph_graph_ir::fused::LayerNorm;
use tfgraph_optimizer_core::{NodeRef, Patch, Rule, Skip, Value};

use crate::product::{Product, bare, scalar};

pub(crate) const RULE: Rule = Rule::rounding(
    "fuse-layer-norm",
    "(x - mean) / sqrt(variance + epsilon) * scale + offset => one kernel",
    &["Add", "AddV2"],
    fuse,
);

const SUMS: &[&str] = &["Add", "AddV2"];

fn fuse(root: NodeRef<'_>) -> Result<Patch, Skip> {
    root.either_order(|scaled, rest| {
        Skip::unless(scaled.op() == "Mul" && scaled.dtype() == DType::F32)?;
        let (x, scale, offset, variance) = match rest.produced_by(&["Sub"]) {
            // x * factor + (offset - mean * factor)
            Ok(shift) => scaled.producer()?.either_order(|x, factor| {
                let subtracted = shift.input(1).produced_by(&["Mul"])?;
                subtracted.either_order(|mean, same| Skip::unless(same == factor && mean_of(mean)? == x))?;
                let (variance, [scale]) = normalizing(factor)?;
                Ok((x, scale, shift.input(0), variance))
            })?,
            Err(_) => {
                let (variance, [a, b]) = normalizing(scaled)?;
                let (x, scale) = centred(a).map(|x| (x, b)).or_else(|_| centred(b).map(|x| (x, a)))?;
                (x, scale, rest, variance)
            }
        };
        let epsilon = variance.produced_by(SUMS)?.either_order(|variance, epsilon| {
            Skip::unless(variance_of(variance)? == x)?;
            scalar(epsilon).ok_or(Skip::NoMatch)
        })?;
        let is_row = |value: Value<'_>| {
            let (shape, width) = (value.shape(), x.shape().dim(-1));
            width.known().is_some()
                && shape.dim(-1) == width
                && shape.element_count() == width
                && shape.rank() <= x.shape().rank()
        };
        Skip::unless(is_row(scale) && is_row(offset))?;
        Ok(Patch::new().finish_with(LayerNorm { epsilon }.to_node(), [x, scale, offset]))
    })
}

/// For a product with `1 / sqrt(v)`: `v`, and the other factors.
fn normalizing<const N: usize>(value: Value<'_>) -> Result<(Value<'_>, [Value<'_>; N]), Skip> {
    let Product { coefficient, mut factors, divisors } = Product::of(value, None);
    let root = match (factors.iter().position(|factor| factor.op() == "Rsqrt"), &divisors[..]) {
        (Some(index), []) => factors.remove(index).producer()?,
        (None, [divisor]) => divisor.produced_by(&["Sqrt"])?,
        _ => return Err(Skip::NoMatch),
    };
    Skip::unless(coefficient == 1.0)?;
    Ok((root.input(0), factors.try_into().map_err(|_| Skip::NoMatch)?))
}

/// The tensor over whose last axis `value` is the mean.
fn mean_of(value: Value<'_>) -> Result<Value<'_>, Skip> {
    let mean = bare(value).produced_by(&["Mean"])?;
    let (axes, rank) = (mean.input(1).ints()?, mean.input(0).shape().rank().ok_or(Skip::NoMatch)?);
    Skip::unless(mean.attr("keep_dims")? && (axes == [-1] || axes == [rank as i64 - 1]))?;
    Ok(mean.input(0))
}

/// For a node whose inputs are `x` and its mean: `x`.
fn with_its_mean(node: NodeRef<'_>) -> Result<Value<'_>, Skip> {
    Skip::unless(mean_of(node.input(1))? == node.input(0)).map(|()| node.input(0))
}

/// For `x - mean(x)`: `x`.
fn centred(value: Value<'_>) -> Result<Value<'_>, Skip> {
    with_its_mean(bare(value).produced_by(&["Sub"])?)
}

/// The tensor over whose last axis `value` is the variance.
fn variance_of(value: Value<'_>) -> Result<Value<'_>, Skip> {
    fn mean_square(value: Value<'_>) -> Result<Value<'_>, Skip> {
        let square = mean_of(value)?.produced_by(&["Square", "SquaredDifference"])?;
        if square.op() == "Square" { centred(square.input(0)) } else { with_its_mean(square) }
    }
    let Ok(floor) = value.produced_by(&["Maximum"]) else { return mean_square(value) };
    // Keras 3 subtracts the squared mean of the centred values, which is rounding error, and clips at zero.
    floor.either_order(|corrected, zero| {
        let corrected = corrected.produced_by(&["Sub"])?;
        let (x, error) = (mean_square(corrected.input(0))?, corrected.input(1).produced_by(&["Square"])?);
        Skip::unless(scalar(zero) == Some(0.0) && centred(mean_of(error.input(0))?)? == x).map(|()| x)
    })
}
