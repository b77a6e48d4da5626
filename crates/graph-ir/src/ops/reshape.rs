//! Ops that ask for a shape, change it, or make a tensor from one.

use super::dims::{chained, divided, of_same_rank, spliced, vector};
use crate::infer::{Fact, Inference};
use crate::op::Registry;
use crate::{Dim, PartialShape, Properties, Result, require, resolve_axis};

pub(super) fn register(ops: &mut Registry) {
    ops.shape("Shape ShapeN", |c| {
        (0..c.output_count()).try_for_each(|port| c.set(port, shape_as_value(c.shape(port))))
    });
    ops.shape("Size", |c| c.set(0, Fact::partial(PartialShape::scalar(), [c.element_count(c.shape(0))])));
    ops.shape("Rank", |c| c.set(0, Fact::partial(PartialShape::scalar(), c.shape(0).rank().map(Dim::from))));

    ops.properties("Reshape ExpandDims Squeeze", Properties::KEEPS_ORDER);
    ops.shape("Reshape", |c| set_reshaped(c, reshape(c)?));
    ops.shape("ExpandDims", |c| set_reshaped(c, expand_dims(c)?));
    ops.shape("Squeeze", |c| set_reshaped(c, squeeze(c)?));
    ops.shape("EnsureShape", |c| {
        let mut fact = c.input(0).clone();
        fact.shape = fact.shape.merge(&c.attr("shape")?)?;
        c.set(0, fact)
    });
    ops.shape("Transpose ConjugateTranspose", transpose);

    ops.shape("ZerosLike", |c| c.set(0, c.input(0).relax(c.input(0))));
    ops.shape("OnesLike DeepCopy GuaranteeConst CheckNumerics CheckNumericsV2 InvertPermutation", |c| {
        c.set(0, c.shape(0).clone())
    });
    ops.shape("Fill Empty", |c| c.set(0, stated_shape(c.input(0))?));
    ops.shape("BroadcastTo", |c| c.set(0, stated_shape(c.input(1))?));
    ops.shape("OneHot", one_hot);

    ops.shape("BroadcastArgs", |c| c.set(0, shape_as_value(&c.input(0).as_shape().broadcast(&c.input(1).as_shape())?)));
    ops.shape("BroadcastGradientArgs", broadcast_gradient_args);
    ops.shape("ConcatOffset", |c| c.set_all(c.shape(1).clone()));
    ops.shape("UnravelIndex", |c| c.set(0, chained(&c.shape(1).with_rank(1)?, c.shape(0))));
}

/// What is known of the vector that holds a shape.
pub(super) fn shape_as_value(shape: &PartialShape) -> Fact {
    match shape.dims() {
        Some(dims) => Fact::partial(vector(dims.len().into()), dims.iter().copied()),
        None => vector(Dim::Unknown).into(),
    }
}

/// The shape that a vector of sizes states.
pub(super) fn stated_shape(sizes: &Fact) -> Result<PartialShape> {
    require!(sizes.shape.rank() <= Some(1), "Shape must be rank 1 but is {}", sizes.shape);
    for size in sizes.elements().into_iter().flatten().filter_map(Dim::known) {
        require!(size >= 0, "sizes must not be negative, but one is {size}");
    }
    Ok(sizes.as_shape())
}

fn set_reshaped(c: &mut Inference<'_>, shape: PartialShape) -> Result<()> {
    c.set(0, Fact::partial(shape, c.input(0).elements().unwrap_or_default()))
}

fn reshape(c: &Inference<'_>) -> Result<PartialShape> {
    let sizes = c.input(1).elements().unwrap_or_default();
    require!(sizes.iter().filter_map(|size| size.known()).all(|size| size >= -1), "sizes must not be below -1");
    require!(sizes.iter().filter(|&&size| size == Dim::Known(-1)).count() <= 1, "only one size may be -1");
    let mut shape = c.input(1).as_shape();
    if let (Dim::Known(from), Dim::Known(to)) = (c.shape(0).element_count(), shape.element_count()) {
        require!(from == to, "Cannot reshape a tensor with {from} elements to shape {shape} ({to} elements)");
    }
    let (Some(old), Some(new)) = (c.shape(0).dims(), shape.dims_mut()) else { return Ok(shape) };
    let open: Vec<_> = (0..new.len()).filter(|&axis| new[axis] == Dim::Unknown).collect();
    // Deducing a size that a run will supply would let the optimizers hide a wrong one.
    if let [open] = open[..]
        && sizes.get(open) == Some(&Dim::Known(-1))
    {
        new[open] = Dim::Known(1);
        new[open] = quotient(c, old, new)?;
    }
    Ok(shape)
}

/// The product of some sizes over that of others. Equal symbols cancel.
fn quotient(c: &Inference<'_>, above: &[Dim], below: &[Dim]) -> Result<Dim> {
    let product = |dims: &[Dim]| {
        dims.iter().filter(|dim| dim.known().is_some()).fold(Dim::Known(1), |product, &dim| product * dim)
    };
    let mut symbols: Vec<_> = above.iter().copied().filter(|dim| dim.known().is_none()).collect();
    for &dim in below.iter().filter(|dim| dim.known().is_none()) {
        let Some(at) = symbols.iter().position(|other| other.same_as(dim)) else { return Ok(Dim::Unknown) };
        symbols.swap_remove(at);
    }
    match symbols[..] {
        _ if product(below) == Dim::Known(0) => Ok(Dim::Unknown),
        [] if above.iter().all(|dim| dim.known().is_some()) => divided(product(above), product(below)),
        [] => Ok(divided(product(above), product(below)).unwrap_or(Dim::Unknown)),
        _ => {
            let mut sizes = c.sizes();
            let count = sizes.product(symbols.into_iter().chain([product(above)]));
            Ok(sizes.divide(count, product(below)))
        }
    }
}

fn expand_dims(c: &Inference<'_>) -> Result<PartialShape> {
    let Some((axis, rank)) = c.input(1).int().known().zip(c.shape(0).rank()) else {
        return Ok(PartialShape::unknown());
    };
    let axis = resolve_axis(axis, rank + 1)?;
    Ok(spliced(c.shape(0), axis..axis, &[Dim::Known(1)]))
}

fn squeeze(c: &Inference<'_>) -> Result<PartialShape> {
    let listed: Vec<i64> = c.attr("squeeze_dims")?;
    let Some(dims) = c.shape(0).dims() else { return Ok(PartialShape::unknown()) };
    if listed.is_empty() {
        let sizes = c.shape(0).to_shape();
        return Ok(sizes.map_or_else(PartialShape::unknown, |sizes| {
            sizes.into_iter().filter(|&size| size != 1).map(Dim::from).collect()
        }));
    }
    let axes = listed.into_iter().map(|axis| resolve_axis(axis, dims.len())).collect::<Result<Vec<_>>>()?;
    for &axis in &axes {
        require!(
            dims[axis].merge(Dim::Known(1)).is_ok(),
            "Can not squeeze dim[{axis}], expected a dimension of 1, got {}",
            dims[axis]
        );
    }
    Ok((0..dims.len()).filter(|axis| !axes.contains(axis)).map(|axis| dims[axis]).collect())
}

fn transpose(c: &mut Inference<'_>) -> Result<()> {
    let Some(order) = c.input(1).elements() else { return c.set(0, of_same_rank(c.shape(0))) };
    let shape = c.shape(0).with_rank(order.len())?;
    let moved = |axis: &Dim| {
        axis.known().map_or(Ok(Dim::Unknown), |axis| resolve_axis(axis, order.len()).map(|_| shape.dim(axis)))
    };
    c.set(0, order.iter().map(moved).collect::<Result<PartialShape>>()?)
}

fn one_hot(c: &mut Inference<'_>) -> Result<()> {
    let Some(rank) = c.shape(0).rank() else { return Ok(()) };
    let axis = resolve_axis(c.attr("axis")?, rank + 1)?;
    c.set(0, spliced(c.shape(0), axis..axis, &[c.input(1).int()]))
}

/// Shapes that are certain to be equal need no reduction.
fn broadcast_gradient_args(c: &mut Inference<'_>) -> Result<()> {
    let equal = c.input(0).as_shape().same_as(&c.input(1).as_shape());
    c.set_all(if equal { Fact::partial(vector(Dim::Known(0)), []) } else { vector(Dim::Unknown).into() })
}
