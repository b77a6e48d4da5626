//! Checks of the inputs that steer a kernel, and small sums over shapes.

use std::borrow::Cow;

use tfgraph_graph_ir::Element;

use super::*;

pub(crate) type Ints = SmallVec<[i64; 8]>;

#[inline]
pub(crate) fn require_rank(tensor: &Tensor, rank: usize, name: &str) -> Result<()> {
    require!(tensor.rank() == rank, "{name} must have rank {rank}, but has shape {:?}", tensor.shape());
    Ok(())
}

#[inline]
pub(crate) fn require_min_rank(tensor: &Tensor, rank: usize, name: &str) -> Result<()> {
    require!(tensor.rank() >= rank, "{name} must have at least rank {rank}, but has shape {:?}", tensor.shape());
    Ok(())
}

#[inline]
pub(crate) fn require_shape(tensor: &Tensor, shape: &[usize], name: &str) -> Result<()> {
    require!(tensor.shape() == shape, "{name} must have shape {shape:?}, but has shape {:?}", tensor.shape());
    Ok(())
}

/// The sizes of a tensor that must have rank `N`.
pub(crate) fn sizes<const N: usize>(tensor: &Tensor, name: &str) -> Result<[usize; N]> {
    require_rank(tensor, N, name)?;
    Ok(std::array::from_fn(|axis| tensor.shape()[axis]))
}

#[inline]
pub(crate) fn scalar<T: Element>(tensor: &Tensor, name: &str) -> Result<T> {
    require_rank(tensor, 0, name)?;
    tensor.item()
}

#[inline]
pub(crate) fn scalar_int(tensor: &Tensor, name: &str) -> Result<i64> {
    require_rank(tensor, 0, name)?;
    tensor.to_i64()
}

pub(crate) fn scalar_size(tensor: &Tensor, name: &str) -> Result<usize> {
    let value = scalar_int(tensor, name)?;
    usize::try_from(value).map_err(|_| invalid_argument!("{name} must not be negative, but is {value}"))
}

#[inline]
pub(crate) fn int_vector(tensor: &Tensor, name: &str) -> Result<Ints> {
    require_rank(tensor, 1, name)?;
    tensor.to_i64s()
}

/// An integer vector read as a shape. Old graphs give a scalar for a shape of rank 1.
pub(crate) fn shape_vector(tensor: &Tensor, name: &str) -> Result<Shape> {
    require!(tensor.rank() <= 1, "{name} must be a vector, but has shape {:?}", tensor.shape());
    let shape = tensor.to_shape().map_err(|error| error.about(name))?;
    element_count(&shape).map(|_| shape)
}

/// The elements of an integer tensor of any size.
pub(crate) fn widened(tensor: &Tensor) -> Result<Cow<'_, [i64]>> {
    Ok(if tensor.dtype() == DType::I64 { tensor.as_slice()?.into() } else { tensor.to_i64s()?.into_vec().into() })
}

/// The elements of an integer tensor, each of which must be below `bound`.
pub(crate) fn indices_below(tensor: &Tensor, bound: usize, name: &str) -> Result<Vec<usize>> {
    let indices = tensor.to_i64s()?;
    if let Some(at) = indices.iter().position(|&index| index as u64 >= bound as u64) {
        let place = unravel(at, tensor.shape());
        return Err(invalid_argument!("{name}{place:?} = {} is not in [0, {bound})", indices[at]));
    }
    Ok(indices.into_vec().into_iter().map(|index| index as usize).collect())
}

/// Row splits, which must rise from 0 to at most `len`.
pub(crate) fn row_splits(tensor: &Tensor, len: usize, name: &str) -> Result<Vec<usize>> {
    require_rank(tensor, 1, name)?;
    let splits = indices_below(tensor, len.saturating_add(1), name)?;
    require!(splits.first() == Some(&0) && splits.is_sorted(), "{name} must rise from 0, but is {tensor:.16}");
    Ok(splits)
}

/// An `i32` or `i64` tensor of sizes or positions.
pub(crate) fn index_tensor(dtype: DType, shape: &[usize], values: &[usize]) -> Result<Tensor> {
    let mut tensor = Tensor::zeros(dtype, shape)?;
    require!(tensor.len() == values.len(), "{} values do not fill shape {shape:?}", values.len());
    typed!(dtype, T in INT => for (out, &value) in tensor.as_mut_slice::<T>()?.iter_mut().zip(values) {
        *out = T::try_from(value).map_err(|_| invalid_argument!("{value} does not fit {dtype}"))?;
    });
    Ok(tensor)
}

pub(crate) fn index_vector(dtype: DType, values: &[usize]) -> Result<Tensor> {
    index_tensor(dtype, &[values.len()], values)
}

/// The product of some of a tensor's sizes, which cannot overflow.
#[inline]
pub(crate) fn product(sizes: &[usize]) -> usize {
    sizes.iter().product()
}

/// The numbers of elements before, along and after an axis.
#[inline]
pub(crate) fn around(shape: &[usize], axis: usize) -> [usize; 3] {
    [product(&shape[..axis]), shape[axis], product(&shape[axis + 1..])]
}

#[inline]
pub(crate) fn joined(parts: &[&[usize]]) -> Shape {
    parts.iter().flat_map(|part| part.iter().copied()).collect()
}

#[inline]
pub(crate) fn resized(shape: &[usize], axis: usize, size: usize) -> Shape {
    let mut shape = Shape::from_slice(shape);
    shape[axis] = size;
    shape
}

/// The coordinates of the element at a flat index.
pub(crate) fn unravel(mut index: usize, shape: &[usize]) -> Shape {
    let mut place = Shape::from_slice(shape);
    for size in place.iter_mut().rev() {
        (index, *size) = (index / *size, index % *size);
    }
    place
}

/// Steps `place` to the next element of `shape`, and returns false after the last.
#[inline]
pub(crate) fn advance(place: &mut [usize], shape: &[usize]) -> bool {
    for (at, &size) in place.iter_mut().zip(shape).rev() {
        *at += 1;
        if *at < size {
            return true;
        }
        *at = 0;
    }
    false
}

pub(crate) fn broadcast_shapes(a: &[usize], b: &[usize]) -> Result<Shape> {
    let (long, short) = if a.len() >= b.len() { (a, b) } else { (b, a) };
    let mut shape = Shape::from_slice(long);
    for (size, &other) in shape.iter_mut().rev().zip(short.iter().rev()) {
        require!(*size == other || *size == 1 || other == 1, "Incompatible shapes: {a:?} vs. {b:?}");
        *size = if *size == 1 { other } else { *size };
    }
    Ok(shape)
}
