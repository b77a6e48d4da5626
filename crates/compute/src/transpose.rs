//! Transposition of a matrix of four-byte values.

use crate::Parallel;
use crate::parallel::{SharedOut, run_tasks, share, task_count};
use crate::simd::multiversion;
use crate::size::product;

/// Transposes each of the matrices of `rows` by `columns` in `x`. Bits are only moved, so any four-byte type may
/// pass as `f32`.
///
/// # Panics
/// If the lengths differ or hold no whole number of matrices.
pub fn transpose(x: &[f32], rows: usize, columns: usize, out: &mut [f32], parallel: &dyn Parallel) {
    /// The output rows of one unit of work.
    const BAND: usize = 32;
    assert!(
        x.len() == out.len() && x.len().is_multiple_of(product([rows, columns])),
        "the matrices do not fit their slices"
    );
    if x.is_empty() {
        return;
    }
    let bands = columns.div_ceil(BAND);
    let units = x.len() / (rows * columns) * bands;
    let (tasks, out) = (task_count(parallel, 16 * x.len()).min(units), SharedOut::new(out));
    run_tasks(parallel, tasks, |task| {
        for unit in share(units, tasks, task) {
            let (matrix, first) = (unit / bands * rows * columns, unit % bands * BAND);
            let (from, to) = (x[matrix + first..].as_ptr(), out.at(matrix + first * rows));
            // SAFETY: each unit writes its own rows of one matrix.
            unsafe { transpose_raw(from, columns, to, rows, rows, BAND.min(columns - first)) };
        }
    });
}

multiversion! {
    /// `to[c * to_stride + r] = from[r * from_stride + c]`.
    /// # Safety
    /// Both pointers reach those elements, and do not overlap.
    pub(crate) unsafe fn transpose_raw<V>(
        from: *const f32,
        from_stride: usize,
        to: *mut f32,
        to_stride: usize,
        rows: usize,
        columns: usize,
    ) {
        // SAFETY: every block and element lies within the matrix.
        unsafe {
            if rows < 8 || columns < 8 {
                for row in 0..rows {
                    for column in 0..columns {
                        *to.add(column * to_stride + row) = *from.add(row * from_stride + column);
                    }
                }
                return;
            }
            // The last block of each axis overlaps the one before.
            for row in (0..rows).step_by(8).map(|row| row.min(rows - 8)) {
                for column in (0..columns).step_by(8).map(|column| column.min(columns - 8)) {
                    let (from, to) = (from.add(row * from_stride + column), to.add(column * to_stride + row));
                    V::transpose_block(from, from_stride, to, to_stride);
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{Threads, at_each_level, noise};

    #[test]
    fn matches_naive() {
        at_each_level(|| {
            for (rows, columns) in [(1, 1), (3, 20), (8, 8), (13, 35), (150, 99)] {
                let (x, size) = (noise(2 * rows * columns, 1.0), rows * columns);
                let mut got = vec![0.0; x.len()];
                transpose(&x, rows, columns, &mut got, &Threads);
                let want = (0..x.len()).map(|i| x[i / size * size + i % rows * columns + i % size / rows]);
                assert!(want.eq(got));
            }
        });
    }
}
