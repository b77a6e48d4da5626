//! Products of a matrix and a vector, which read each value once and so gain nothing from packing.

use super::Matrix;
use crate::Parallel;
use crate::epilogue::Destination;
use crate::parallel::{run_tasks, share, task_count};
use crate::simd::{MAX_LANES, Vector, multiversion};

/// Computes the product if one operand is a vector in a layout that suits, and says whether it did.
///
/// # Safety
/// As [`super::multiply`], and the output is not empty.
pub(super) unsafe fn multiply(left: Matrix<'_>, right: Matrix<'_>, to: &Destination, parallel: &dyn Parallel) -> bool {
    let depth = left.columns;
    let few_dots = left.rows.min(right.columns) <= 2;
    if depth >= 16 && left.column_stride == 1 && right.row_stride == 1 && few_dots {
        let longer = left.rows.max(right.columns);
        let tasks = task_count(parallel, 8 * longer * depth).min(longer);
        run_tasks(parallel, tasks, |task| {
            let part = share(longer, tasks, task);
            let (rows, columns) = if longer == left.rows { (part, 0..right.columns) } else { (0..left.rows, part) };
            let to = to.at(rows.start, columns.start);
            // SAFETY: tasks have disjoint blocks of the caller's.
            unsafe { dots(left.part(rows, 0..depth), right.part(0..depth, columns), &to) };
        });
        return true;
    }
    if left.rows == 1 && right.column_stride == 1 && depth > 0 {
        let groups = right.columns.div_ceil(64);
        let tasks = task_count(parallel, 8 * right.columns * depth).min(parallel.threads()).min(groups);
        run_tasks(parallel, tasks, |task| {
            let part = share(groups, tasks, task);
            let columns = 64 * part.start..right.columns.min(64 * part.end);
            // SAFETY: tasks have disjoint columns of the caller's block.
            unsafe { combine_rows(left, right.part(0..depth, columns.clone()), &to.at(0, columns.start)) };
        });
        return true;
    }
    false
}

/// In each lane, the dot product of `vector` with another of the runs that start at `first`.
/// # Safety
/// `vector` and `V::LANES` runs have `depth` readable values.
#[inline(always)]
unsafe fn adjacent_dots<V: Vector>(first: *const f32, stride: usize, vector: *const f32, depth: usize) -> V {
    const RUNS: usize = 8;
    let mut totals = [0.0; MAX_LANES];
    // SAFETY: the caller's promise, and `totals` holds any vector.
    unsafe {
        for (block, totals) in totals[..V::LANES].chunks_exact_mut(RUNS).enumerate() {
            let (first, mut sums, mut at) = (first.add(block * RUNS * stride), [V::zero(); RUNS], 0);
            while at + V::LANES <= depth {
                let factors = V::load(vector.add(at));
                for (run, sum) in sums.iter_mut().enumerate() {
                    *sum = V::load(first.add(run * stride + at)).mul_add(factors, *sum);
                }
                at += V::LANES;
            }
            if at < depth {
                let factors = V::load_first(vector.add(at), depth - at);
                for (run, sum) in sums.iter_mut().enumerate() {
                    *sum = V::load_first(first.add(run * stride + at), depth - at).mul_add(factors, *sum);
                }
            }
            for (total, sum) in totals.iter_mut().zip(sums) {
                *total = sum.sum();
            }
        }
        V::load(totals.as_ptr())
    }
}

multiversion! {
    /// Each output is the dot product of two contiguous runs.
    /// # Safety
    /// As [`super::multiply`], and both operands are contiguous along the depth.
    unsafe fn dots<V>(left: Matrix<'_>, right: Matrix<'_>, to: &Destination) {
        let depth = left.columns;
        // SAFETY: the caller's promise.
        unsafe {
            // Where outputs are adjacent, whole vectors of them come first.
            let (mut first_row, mut first_column) = (0, 0);
            if left.rows == 1 {
                while first_column + V::LANES <= right.columns {
                    let first = right.at(0, first_column);
                    let sums: V = adjacent_dots(first, right.column_stride, left.at(0, 0), depth);
                    to.store(sums.add(to.bias(first_column, V::LANES)), first_column, V::LANES);
                    first_column += V::LANES;
                }
            } else if right.columns == 1 && to.stride == 1 {
                let bias = V::splat(to.bias::<V>(0, 1).sum());
                while first_row + V::LANES <= left.rows {
                    let sums: V = adjacent_dots(left.at(first_row, 0), left.row_stride, right.at(0, 0), depth);
                    to.store(sums.add(bias), first_row, V::LANES);
                    first_row += V::LANES;
                }
            }
            for row in first_row..left.rows {
                for column in first_column..right.columns {
                    let (a, b, mut sums, mut at) = (left.at(row, 0), right.at(0, column), [V::zero(); 4], 0);
                    while at + 4 * V::LANES <= depth {
                        for sum in &mut sums {
                            *sum = V::load(a.add(at)).mul_add(V::load(b.add(at)), *sum);
                            at += V::LANES;
                        }
                    }
                    let mut sum = sums[0].add(sums[1]).add(sums[2].add(sums[3]));
                    while at < depth {
                        sum = V::load_up_to(a.add(at), depth - at).mul_add(V::load_up_to(b.add(at), depth - at), sum);
                        at += V::LANES;
                    }
                    to.store(V::splat(sum.sum()).add(to.bias(column, 1)), row * to.stride + column, 1);
                }
            }
            to.finish(left.rows, right.columns);
        }
    }
}

multiversion! {
    /// The one output row is a weighted sum of the right operand's rows, taken in bands to read them in sequence.
    /// # Safety
    /// As [`super::multiply`], with one left row, some depth, and contiguous right rows.
    unsafe fn combine_rows<V>(left: Matrix<'_>, right: Matrix<'_>, to: &Destination) {
        const BAND: usize = 16;
        let (depth, columns) = (left.columns, right.columns);
        // SAFETY: the caller's promise.
        unsafe {
            for first in (0..depth).step_by(BAND) {
                let (band, mut to) = (first..depth.min(first + BAND), *to);
                if first > 0 {
                    (to.bias, to.residual) = (std::ptr::null(), to.out);
                }
                if band.end < depth {
                    to.ceiling = None;
                }
                let mut column = 0;
                while column + 4 * V::LANES <= columns {
                    let mut sums = [V::zero(); 4];
                    for row in band.clone() {
                        let (factor, values) = (V::splat(*left.at(0, row)), right.at(row, 0).add(column));
                        for (index, sum) in sums.iter_mut().enumerate() {
                            *sum = factor.mul_add(V::load(values.add(index * V::LANES)), *sum);
                        }
                    }
                    for sum in sums {
                        to.store(sum.add(to.bias(column, V::LANES)), column, V::LANES);
                        column += V::LANES;
                    }
                }
                while column < columns {
                    let mut sum: V = to.bias(column, columns - column);
                    for row in band.clone() {
                        let values = V::load_up_to(right.at(row, 0).add(column), columns - column);
                        sum = V::splat(*left.at(0, row)).mul_add(values, sum);
                    }
                    to.store(sum, column, columns - column);
                    column += V::LANES;
                }
            }
            to.finish(1, columns);
        }
    }
}
