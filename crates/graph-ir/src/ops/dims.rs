//! Small operations on partial shapes that shape functions share.

use std::ops::Range;

use crate::infer::{Fact, Inference};
use crate::{Dim, PartialShape, Result, require, resolve_axis};

pub(super) fn vector(len: Dim) -> PartialShape {
    PartialShape::from_iter([len])
}

/// `dims` followed by the dimensions of `shape`.
pub(super) fn prefixed(dims: &[Dim], shape: &PartialShape) -> PartialShape {
    shape.dims().map_or_else(PartialShape::unknown, |rest| dims.iter().chain(rest).copied().collect())
}

/// The dimensions of one shape followed by those of another.
pub(super) fn chained(first: &PartialShape, second: &PartialShape) -> PartialShape {
    first.dims().map_or_else(PartialShape::unknown, |dims| prefixed(dims, second))
}

/// The dimensions after the first `skipped`.
pub(super) fn suffix(shape: &PartialShape, skipped: Option<usize>) -> Result<PartialShape> {
    let Some((dims, skipped)) = shape.dims().zip(skipped) else { return Ok(PartialShape::unknown()) };
    require!(skipped <= dims.len(), "Shape must be at least rank {skipped} but is rank {}", dims.len());
    Ok(dims[skipped..].iter().copied().collect())
}

/// The dimensions before the last `dropped`.
pub(super) fn without_last(shape: &PartialShape, dropped: usize) -> Result<PartialShape> {
    let kept = suffix(shape, Some(dropped))?.rank();
    Ok(shape.dims().zip(kept).map_or_else(PartialShape::unknown, |(dims, kept)| dims[..kept].iter().copied().collect()))
}

/// `shape` with the dimensions in `axes` replaced by others.
pub(super) fn spliced(shape: &PartialShape, axes: Range<usize>, others: &[Dim]) -> PartialShape {
    let parts = shape.dims().and_then(|dims| dims.get(..axes.start).zip(dims.get(axes.end..)));
    parts.map_or_else(PartialShape::unknown, |(before, after)| {
        before.iter().chain(others).chain(after).copied().collect()
    })
}

/// Unknown sizes, as many as `shape` has.
pub(super) fn of_same_rank(shape: &PartialShape) -> PartialShape {
    shape.rank().map_or_else(PartialShape::unknown, PartialShape::of_rank)
}

/// The axis of `shape` that a tensor names, if both are known well enough.
pub(super) fn axis_of(axis: &Fact, shape: &PartialShape) -> Result<Option<usize>> {
    axis.int().known().zip(shape.rank()).map(|(axis, rank)| resolve_axis(axis, rank)).transpose()
}

/// The shape of inputs that must all have one.
pub(super) fn all_equal(c: &Inference<'_>, mut inputs: Range<usize>) -> Result<PartialShape> {
    inputs.try_fold(PartialShape::unknown(), |shape, input| shape.merge(c.shape(input)))
}

pub(super) fn scalars(c: &Inference<'_>, mut inputs: Range<usize>) -> Result<()> {
    inputs.try_for_each(|input| c.shape(input).with_rank(0).map(drop))
}

/// A size divided by a number that must divide it.
pub(super) fn divided(size: Dim, divisor: Dim) -> Result<Dim> {
    match (size, divisor) {
        (_, Dim::Known(1)) => Ok(size),
        (Dim::Known(size), Dim::Known(divisor)) => {
            require!(
                divisor > 0 && size % divisor == 0,
                "Dimension size must be evenly divisible by {divisor} but is {size}"
            );
            Ok(Dim::Known(size / divisor))
        }
        _ => Ok(Dim::Unknown),
    }
}
