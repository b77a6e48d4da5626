//! Matrix products, alone and in batches.

use std::mem::take;

use num_complex::Complex64;
use tfgraph_compute::{Epilogue, batch_matmul};
use tfgraph_graph_ir::{DType, Result, Shape, Tensor, invalid_argument, require};

use crate::kernel::{Context, Made, Site, kernel};
use crate::prepared::MatrixLayout;
use crate::registry::Registry;
use crate::support::for_each_part;
use crate::wide::{View, Wide, convert, wide_dtype};

pub(super) fn register(kernels: &mut Registry) {
    kernels.add("MatMul", |site| matmul(site, Batches::None, [site.attr("transpose_a")?, site.attr("transpose_b")?]));
    kernels.add("BatchMatMul", |site| matmul(site, Batches::Equal, [site.attr("adj_x")?, site.attr("adj_y")?]));
    kernels.add("BatchMatMulV2 BatchMatMulV3", |site| {
        matmul(site, Batches::Broadcast, [site.attr("adj_x")?, site.attr("adj_y")?])
    });
}

/// What an op makes of the axes before the last two.
#[derive(Clone, Copy, PartialEq)]
enum Batches {
    None,
    Equal,
    Broadcast,
}

/// An operand of [`Products`]: where in a tensor each matrix lies.
#[derive(Default)]
pub(super) struct Layout {
    /// For each batch axis; zero where the operand is broadcast.
    pub(super) batch_strides: Shape,
    pub(super) shape: [usize; 2],
    pub(super) strides: [usize; 2],
}

/// A batch of matrix products. The output is as [`batch_matmul`] lays it out.
pub(super) struct Products {
    pub(super) batch: Shape,
    pub(super) interleaved: usize,
    pub(super) operands: [Layout; 2],
}

impl Products {
    /// Both operands and the output are of one wide dtype.
    pub(super) fn compute(&self, context: &Context<'_>, left: &Tensor, right: &Tensor, out: &mut Tensor) -> Result<()> {
        if out.is_empty() || left.is_empty() {
            return out.bytes_mut().map(|bytes| bytes.fill(0));
        }
        context.count(out.len(), self.operands[0].shape[1]);
        match out.dtype() {
            DType::F32 => {
                let values = [left.as_slice()?, right.as_slice()?];
                let count = self.batch.iter().product();
                let operands = |index| self.views(values, index).map(View::matrix).into();
                batch_matmul(count, self.interleaved, &operands, out.as_mut_slice()?, context.parallel);
                Ok(())
            }
            DType::F64 => self.compute_as::<f64>(context, left, right, out),
            DType::I64 => self.compute_as::<i64>(context, left, right, out),
            DType::U64 => self.compute_as::<u64>(context, left, right, out),
            DType::C128 => self.compute_as::<Complex64>(context, left, right, out),
            other => Err(invalid_argument!("there is no matrix product of {other}")),
        }
    }

    fn views<'a, T>(&self, values: [&'a [T]; 2], mut index: usize) -> [View<'a, T>; 2] {
        let mut offsets = [0; 2];
        for (axis, &size) in self.batch.iter().enumerate().rev() {
            (0..2).for_each(|side| offsets[side] += index % size * self.operands[side].batch_strides[axis]);
            index /= size;
        }
        [0, 1].map(|side| {
            let Layout { shape, strides, .. } = self.operands[side];
            View { values: &values[side][offsets[side]..], shape, strides }
        })
    }

    /// Only `f32` interleaves.
    fn compute_as<T: Wide>(
        &self,
        context: &Context<'_>,
        left: &Tensor,
        right: &Tensor,
        out: &mut Tensor,
    ) -> Result<()> {
        let values = [left.as_slice::<T>()?, right.as_slice()?];
        let out = out.as_mut_slice::<T>()?;
        let ([rows, depth], columns) = (self.operands[0].shape, self.operands[1].shape[1]);
        let inner = if out.len() == rows * columns { context } else { &context.serial() };
        for_each_part(context, out, rows * columns, (rows * columns).saturating_mul(depth), &|first, out| {
            for (index, out) in (first..).zip(out.chunks_exact_mut(rows * columns)) {
                let [left, right] = self.views(values, index);
                T::multiply(left, right, out, inner);
            }
        });
        Ok(())
    }
}

fn matmul(site: &Site<'_>, batches: Batches, flips: [bool; 2]) -> Made {
    let dtype = site.outputs[0].dtype;
    if let Some(weights) = site.constant(1).filter(|weights| weights.rank() == 2 && weights.dtype() == DType::F32)
        && site.inputs[0].dtype == DType::F32
        && dtype == DType::F32
        && !flips[0]
    {
        return with_packed_weights(site, weights, batches, flips[1]);
    }
    let wide = wide_dtype(dtype);
    kernel(move |context, inputs| {
        let (products, shape) = plan([inputs[0].shape(), inputs[1].shape()], batches, flips)?;
        for (input, flip) in inputs.iter_mut().zip(flips).filter(|_| dtype != DType::F32) {
            *input = convert(context, take(input), wide)?;
            if flip && batches != Batches::None && wide == DType::C128 {
                input.as_mut_slice::<Complex64>()?.iter_mut().for_each(|value| *value = value.conj());
            }
        }
        let mut out = context.allocate(wide, &shape)?;
        products.compute(context, &inputs[0], &inputs[1], &mut out)?;
        convert(context, out, dtype)
    })
}

fn with_packed_weights(site: &Site<'_>, weights: &Tensor, batches: Batches, flip: bool) -> Made {
    let shape = [weights.shape()[0], weights.shape()[1]];
    let packed = site.matrix(1, MatrixLayout::new(shape[0], shape[1], flip), None)?;
    let depth = shape[usize::from(flip)];
    site.release(1);
    kernel(move |context, inputs| {
        let (_, shape) = plan([inputs[0].shape(), &shape], batches, [false, flip])?;
        let left = (inputs[0].as_slice()?, [shape[..shape.len() - 1].iter().product(), depth]);
        let mut out = context.allocate(DType::F32, &shape)?;
        context.count(out.len(), depth);
        packed.multiply(context, left, Epilogue::default(), out.as_mut_slice()?);
        Ok(out)
    })
}

/// The products of operands with these shapes, and the output's shape.
fn plan(shapes: [&[usize]; 2], batches: Batches, flips: [bool; 2]) -> Result<(Products, Shape)> {
    let [a, b] = shapes;
    let rank = a.len().max(b.len());
    require!(a.len().min(b.len()) >= 2, "the operands must be matrices, but have shapes {a:?} and {b:?}");
    require!(batches != Batches::None || rank == 2, "the operands must be matrices, but have shapes {a:?} and {b:?}");
    let equal = a[..a.len() - 2] == b[..b.len() - 2];
    require!(equal || batches == Batches::Broadcast, "the batch sizes of shapes {a:?} and {b:?} must be equal");
    let mut batch = Shape::from_elem(1, rank - 2);
    let mut operands = [Layout::default(), Layout::default()];
    for ((shape, flip), operand) in shapes.into_iter().zip(flips).zip(&mut operands) {
        let own_batch = &shape[..shape.len() - 2];
        let [rows, columns] = [shape[shape.len() - 2], shape[shape.len() - 1]];
        (operand.shape, operand.strides) =
            if flip { ([columns, rows], [1, columns]) } else { ([rows, columns], [columns, 1]) };
        operand.batch_strides.resize(rank - 2, 0);
        let mut stride = rows * columns;
        for (axis, &size) in (0..rank - 2).rev().zip(own_batch.iter().rev()).filter(|&(_, &size)| size != 1) {
            require!(
                batch[axis] == 1 || batch[axis] == size,
                "the batch sizes of shapes {a:?} and {b:?} do not broadcast"
            );
            (batch[axis], operand.batch_strides[axis]) = (size, stride);
            stride *= size;
        }
    }
    let ([rows, depth], [other_depth, columns]) = (operands[0].shape, operands[1].shape);
    require!(depth == other_depth, "Matrix size-incompatible: In[0]: {a:?}, In[1]: {b:?}");
    let mut shape = batch.clone();
    shape.extend_from_slice(&[rows, columns]);
    if !flips[0] && operands[1].batch_strides.iter().all(|&stride| stride == 0) {
        // One right operand serves all, so the left ones are the rows of one matrix.
        operands[0].shape[0] = a[..a.len() - 1].iter().product();
        batch.clear();
    }
    Ok((Products { batch, interleaved: 1, operands }, shape))
}
