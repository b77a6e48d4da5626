//! Matrix products.

pub(crate) mod block;
mod columns;
mod kernel;
mod pack;
mod thin;
mod tile;
mod tiling;

use std::ops::Range;

pub use columns::{COLUMN_BLOCK, matmul_columns};
pub use pack::PackedMatrix;
pub(crate) use pack::ScratchPanels;
pub(crate) use tile::{Panels, TILE_ROWS};
pub(crate) use tiling::{Encoding, Tiling};

use self::block::{Order, Rows, for_each_block, multiply_block, panel_width};
use crate::epilogue::Destination;
use crate::parallel::{run_tasks, share, task_count};
use crate::size::product;
use crate::transpose::transpose_raw;
use crate::{Epilogue, Parallel, Scratch, Serial};

/// The most depth that a block of many rows sums in one go.
const DEEPEST_SLAB: usize = 1024;

/// A matrix that lies in a slice at any strides.
#[derive(Clone, Copy, Debug)]
pub struct Matrix<'a> {
    values: &'a [f32],
    rows: usize,
    columns: usize,
    row_stride: usize,
    column_stride: usize,
}

/// The values that a matrix spans, from its first element to its last.
fn extent([rows, columns]: [usize; 2], [row_stride, column_stride]: [usize; 2]) -> usize {
    if rows == 0 || columns == 0 {
        return 0;
    }
    let last = (rows - 1).saturating_mul(row_stride).saturating_add((columns - 1).saturating_mul(column_stride));
    last.saturating_add(1)
}

impl<'a> Matrix<'a> {
    /// A matrix stored row after row.
    ///
    /// # Panics
    /// If `values` is too short.
    pub fn new(values: &'a [f32], rows: usize, columns: usize) -> Self {
        Self::strided(values, [rows, columns], [columns, 1])
    }

    /// A matrix of `shape` whose element `[r, c]` is `values[r * strides[0] + c * strides[1]]`.
    ///
    /// # Panics
    /// If `values` is too short.
    pub fn strided(values: &'a [f32], shape: [usize; 2], strides: [usize; 2]) -> Self {
        assert!(extent(shape, strides) <= values.len(), "the matrix does not fit its slice");
        // Strides of zero admit any shape.
        assert!(product(shape) <= isize::MAX as usize / size_of::<f32>(), "the matrix is larger than any memory");
        // An axis of one element counts as contiguous, which opens the faster paths.
        let stride = |axis: usize| if shape[axis] == 1 { 1 } else { strides[axis] };
        Self { values, rows: shape[0], columns: shape[1], row_stride: stride(0), column_stride: stride(1) }
    }

    /// The same values with rows and columns exchanged.
    #[must_use]
    pub fn transposed(self) -> Self {
        let Self { values, rows, columns, row_stride, column_stride } = self;
        Self { values, rows: columns, columns: rows, row_stride: column_stride, column_stride: row_stride }
    }

    fn at(&self, row: usize, column: usize) -> *const f32 {
        self.values.as_ptr().wrapping_add(row * self.row_stride + column * self.column_stride)
    }

    pub(crate) fn shape(self) -> [usize; 2] {
        [self.rows, self.columns]
    }

    pub(crate) fn part(self, rows: Range<usize>, columns: Range<usize>) -> Self {
        let first = (rows.start * self.row_stride + columns.start * self.column_stride).min(self.values.len());
        Self { values: &self.values[first..], rows: rows.len(), columns: columns.len(), ..self }
    }

    pub(crate) fn rows_from(&self, row: usize) -> Rows<'a> {
        Rows::Strided { start: self.at(row, 0), stride: self.row_stride, step: self.column_stride, depth: self.columns }
    }
}

/// `out = epilogue(left × weights)`, row after row.
///
/// # Panics
/// If the sizes do not agree.
pub fn matmul_packed(
    left: Matrix<'_>,
    weights: &PackedMatrix,
    epilogue: Epilogue<'_>,
    out: &mut [f32],
    parallel: &dyn Parallel,
) {
    let (columns, depth) = (weights.columns(), weights.depth());
    assert!(left.columns == depth && out.len() == product([left.rows, columns]), "the matrices do not fit each other");
    let to = Destination::new(out, columns, columns, epilogue);
    for_each_block(parallel, [left.rows, columns, depth], |rows, columns| {
        // The rows of a deep block are taken in slabs, which stay in the L2 cache beside a strip of the weights.
        let slabs = if rows.len() > 6 * TILE_ROWS { depth.div_ceil(DEEPEST_SLAB).max(1) } else { 1 };
        let order = Order::choose(left.rows, columns.len(), depth);
        for slab in 0..slabs {
            let inner = share(depth, slabs, slab);
            let right = weights.panels_from(columns.start).below(inner.start);
            let to = to.at(rows.start, columns.start).for_slab(slab, slabs);
            let left = left.part(rows.clone(), inner).rows_from(0);
            // SAFETY: the sizes agree, and blocks are disjoint.
            unsafe { multiply_block(rows.len(), columns.len(), left, &right, &to, order) };
        }
    });
}

/// `out = epilogue(left × right)`, row after row.
///
/// # Panics
/// If the sizes do not agree.
pub fn matmul(left: Matrix<'_>, right: Matrix<'_>, epilogue: Epilogue<'_>, out: &mut [f32], parallel: &dyn Parallel) {
    check_fit(left, right, out);
    // SAFETY: the sizes agree, and the output is borrowed uniquely.
    unsafe { multiply(left, right, &Destination::new(out, right.columns, right.columns, epilogue), parallel) }
}

/// `out += left × right`, row after row.
///
/// # Panics
/// If the sizes do not agree.
pub fn matmul_add(left: Matrix<'_>, right: Matrix<'_>, out: &mut [f32], parallel: &dyn Parallel) {
    check_fit(left, right, out);
    let to = Destination::plain(out.as_mut_ptr(), right.columns);
    // SAFETY: the sizes agree, and the output is borrowed uniquely.
    unsafe { multiply(left, right, &Destination { residual: to.out, ..to }, parallel) }
}

fn check_fit(left: Matrix<'_>, right: Matrix<'_>, out: &[f32]) {
    let fits = left.columns == right.rows && out.len() == product([left.rows, right.columns]);
    assert!(fits, "the matrices do not fit each other");
}

/// Many products of one size. `operands` gives the matrices of each.
///
/// The output is `[count / interleaved, rows, interleaved, columns]`: with `interleaved` above one, that many
/// consecutive products lie side by side, as the heads of attention do.
///
/// # Panics
/// If the sizes do not agree.
pub fn batch_matmul<'a>(
    count: usize,
    interleaved: usize,
    operands: &(dyn Fn(usize) -> (Matrix<'a>, Matrix<'a>) + Sync),
    out: &mut [f32],
    parallel: &dyn Parallel,
) {
    if out.is_empty() {
        return;
    }
    let (left, right) = operands(0);
    let (rows, columns) = (left.rows, right.columns);
    assert!(
        count.is_multiple_of(interleaved) && out.len() == product([count, rows, columns]),
        "the output does not fit"
    );
    let to = Destination::plain(out.as_mut_ptr(), interleaved * columns);
    let one = |index: usize, parallel: &dyn Parallel| {
        let (left, right) = operands(index);
        assert!((left.rows, left.columns, right.columns) == (rows, right.rows, columns), "the products differ in size");
        // SAFETY: the sizes agree, and each product has its own block.
        unsafe { multiply(left, right, &to.at(index / interleaved * rows, index % interleaved * columns), parallel) };
    };
    let tasks = task_count(parallel, (out.len() + 64 * count).saturating_mul(left.columns + 8)).min(count);
    let threads = parallel.threads();
    if count < 4 * threads && !count.is_multiple_of(threads) {
        return (0..count).for_each(|index| one(index, parallel));
    }
    run_tasks(parallel, tasks, |task| share(count, tasks, task).for_each(|index| one(index, &Serial)));
}

/// # Safety
/// The sizes agree, and `to` is the caller's own block of `left.rows` by `right.columns`.
pub(crate) unsafe fn multiply(left: Matrix<'_>, right: Matrix<'_>, to: &Destination, parallel: &dyn Parallel) {
    /// Operands are packed in slabs of this depth, which bounds the scratch memory.
    const SLAB: usize = 384;
    /// And of this many columns.
    const STRIP: usize = 256;
    let [rows, columns, depth] = [left.rows, right.columns, left.columns];
    if rows == 0 || columns == 0 {
        return;
    }
    // SAFETY: the caller's promise.
    if unsafe { thin::multiply(left, right, to, parallel) } {
        return;
    }
    let width = panel_width();
    let panels = columns.div_ceil(width);
    let wanted = task_count(parallel, (rows.max(4) * columns).saturating_mul(depth + 8));
    // Every task packs its own part of the right operand, so there are few of them down the rows.
    let across = if rows > 4 * columns { 1 } else { wanted.min(panels.div_ceil(4)) };
    let across = if across > parallel.threads() { across - across % parallel.threads() } else { across };
    let down = if across >= parallel.threads() { 1 } else { wanted.div_ceil(across).min(rows.div_ceil(8 * TILE_ROWS)) };
    let (down, across) =
        if down * across == 1 { (wanted.min(parallel.threads()).min(rows), 1) } else { (down, across) };
    let slabs = depth.div_ceil(SLAB).max(1);
    run_tasks(parallel, down * across, |task| {
        let (rows, panels) = (share(rows, down, task / across), share(panels, across, task % across));
        let end = columns.min(panels.end * width);
        for first in (panels.start * width..end).step_by(STRIP) {
            for slab in 0..slabs {
                let inner = share(depth, slabs, slab);
                let to = to.at(rows.start, first).for_slab(slab, slabs);
                let right = right.part(inner.clone(), first..end.min(first + STRIP));
                // SAFETY: tasks have disjoint blocks.
                unsafe { multiply_slab(left.part(rows.clone(), inner), right, &to) };
            }
        }
    });
}

/// # Safety
/// As [`multiply`].
unsafe fn multiply_slab(left: Matrix<'_>, right: Matrix<'_>, to: &Destination) {
    const BLOCK_ROWS: usize = 16 * TILE_ROWS;
    let columns = right.columns;
    let depth = left.columns;
    let width = panel_width();
    // Packing pays only if the panels are read many times or would thrash the L1 cache.
    let in_place = right.column_stride == 1
        && columns.is_multiple_of(width / 2)
        && (left.rows <= 2 * TILE_ROWS || depth * right.row_stride <= 4096);
    let packed;
    let panels = if in_place {
        Panels { start: right.at(0, 0), step: right.row_stride, stride: width }
    } else {
        packed = ScratchPanels::new(right);
        packed.panels()
    };
    let transposes = left.column_stride != 1 && left.row_stride == 1 && columns > 2 * width;
    let mut upright = transposes.then(|| Scratch::new(BLOCK_ROWS * depth));
    for first in (0..left.rows).step_by(BLOCK_ROWS) {
        let rows = BLOCK_ROWS.min(left.rows - first);
        // SAFETY: the block lies within the caller's, and the scratch holds its rows.
        unsafe {
            let block = match &mut upright {
                Some(upright) => {
                    transpose_raw(left.at(first, 0), left.column_stride, upright.as_mut_ptr(), depth, depth, rows);
                    Rows::contiguous(upright.as_ptr(), depth)
                }
                None => left.rows_from(first),
            };
            let order = Order::choose(left.rows, columns, depth);
            multiply_block(rows, columns, block, &panels, &to.at(first, 0), order);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Unary;
    use crate::testing::{Threads, assert_close, at_each_level, noise, reference_epilogue};

    fn naive(left: Matrix<'_>, right: Matrix<'_>) -> Vec<f32> {
        let get = |m: Matrix<'_>, row, column| f64::from(m.values[row * m.row_stride + column * m.column_stride]);
        let dot = |row, column| (0..left.columns).map(|k| get(left, row, k) * get(right, k, column)).sum::<f64>();
        (0..left.rows * right.columns).map(|i| dot(i / right.columns, i % right.columns) as f32).collect()
    }

    #[test]
    fn products_match_naive_in_every_layout() {
        let small =
            (1..=13).flat_map(|rows| [1, 7, 8, 16, 25, 48, 57, 100].map(|columns| [rows, columns, 2 * rows + 1]));
        let large = [[1, 301, 900], [301, 1, 900], [3, 70, 800], [200, 290, 45], [50, 40, 801], [700, 24, 16]];
        let large = large.into_iter().chain([[130, 70, 2100]]);
        let sizes: Vec<_> = small.chain(large).chain([[4, 5, 0], [1, 5, 0], [0, 3, 2], [3, 0, 2]]).collect();
        at_each_level(|| {
            for (index, &[rows, columns, depth]) in sizes.iter().enumerate() {
                let (a, b) = (noise(rows * depth, 1.0), noise(depth * columns, 1.0));
                let (bias, residual) = (noise(columns, 1.0), noise(rows * columns, 1.0));
                let activation = [None, Some(Unary::Relu6), Some(Unary::Swish), Some(Unary::Relu)][index % 4];
                let epilogue = Epilogue { bias: Some(&bias), residual: Some(&residual), activation };
                for left in [Matrix::new(&a, rows, depth), Matrix::new(&a, depth, rows).transposed()] {
                    for right in [Matrix::new(&b, depth, columns), Matrix::new(&b, columns, depth).transposed()] {
                        let (mut want, mut got) = (naive(left, right), residual.clone());
                        matmul_add(left, right, &mut got, &Serial);
                        let sum: Vec<f32> = want.iter().zip(&residual).map(|(a, b)| a + b).collect();
                        assert_close(&got, &sum, [rows, columns, depth]);
                        reference_epilogue(&mut want, epilogue);
                        matmul(left, right, epilogue, &mut got, &Threads);
                        assert_close(&got, &want, [rows, columns, depth]);
                        got.fill(f32::NAN);
                        matmul_packed(left, &PackedMatrix::new(right, None, &Threads), epilogue, &mut got, &Threads);
                        assert_close(&got, &want, [rows, columns, depth]);
                    }
                }
            }
        });
    }

    #[test]
    fn packing_scales_columns_of_any_strides() {
        let (a, b, scale) = (noise(5 * 9, 1.0), noise(2 * 9 * 21, 1.0), noise(21, 2.0));
        at_each_level(|| {
            for strides in [[21, 1], [1, 9], [42, 2]] {
                let (left, right) = (Matrix::new(&a, 5, 9), Matrix::strided(&b, [9, 21], strides));
                let want: Vec<f32> = naive(left, right).iter().zip(scale.iter().cycle()).map(|(y, s)| y * s).collect();
                let (packed, mut got) = (PackedMatrix::new(right, Some(&scale), &Serial), vec![0.0; want.len()]);
                matmul_packed(left, &packed, Epilogue::default(), &mut got, &Serial);
                assert_close(&got, &want, strides);
            }
        });
    }

    #[test]
    fn unpacking_gives_back_every_bit() {
        let mut weights = noise(37 * 21, 1.0);
        weights[..4].copy_from_slice(&[1e-42, -0.0, f32::from_bits(0x7f80_0001), f32::INFINITY]);
        let bits = |values: &[f32]| values.iter().map(|value| value.to_bits()).collect::<Vec<_>>();
        at_each_level(|| {
            let _flush = crate::FlushDenormals::new();
            for strides in [[21, 1], [1, 37]] {
                let mut unpacked = vec![0.0; weights.len()];
                PackedMatrix::new(Matrix::strided(&weights, [37, 21], strides), None, &Serial)
                    .unpack(&mut unpacked, strides);
                assert_eq!(bits(&unpacked), bits(&weights));
            }
        });
    }

    #[test]
    fn fused_relu_keeps_nan() {
        at_each_level(|| {
            let (mut out, epilogue) = ([0.0; 4], Epilogue { activation: Some(Unary::Relu6), ..Epilogue::default() });
            matmul(Matrix::new(&[f32::NAN, 9.0], 2, 1), Matrix::new(&[1.0, -1.0], 1, 2), epilogue, &mut out, &Serial);
            assert_close(&out, &[f32::NAN, f32::NAN, 6.0, 0.0], "relu6");
        });
    }

    #[test]
    fn batches_interleave() {
        let (a, b) = (noise(6 * 40 * 50, 1.0), noise(6 * 50 * 30, 1.0));
        let operands = |i: usize| (Matrix::new(&a[i * 2000..], 40, 50), Matrix::new(&b[i * 1500..], 50, 30));
        at_each_level(|| {
            let mut got = vec![0.0; 6 * 40 * 30];
            batch_matmul(6, 3, &operands, &mut got, &Threads);
            for index in 0..6 {
                let rows = got[index / 3 * 3600..][..3600].chunks(30).skip(index % 3).step_by(3);
                let (left, right) = operands(index);
                assert_close(&rows.flatten().copied().collect::<Vec<_>>(), &naive(left, right), index);
            }
        });
    }
}
