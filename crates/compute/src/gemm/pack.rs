//! The right operand of a product, rearranged into the panels that tiles read in sequence.

use std::ops::Range;

use super::Matrix;
use super::block::panel_width;
use super::tile::Panels;
use crate::Parallel;
use crate::buffer::Buffer;
use crate::parallel::{run_tasks, share, task_count};
use crate::simd::multiversion;
use crate::size::product;
use crate::transpose::transpose_raw;

/// Weights prepared once for many products.
pub struct PackedMatrix {
    values: Buffer,
    depth: usize,
    columns: usize,
}

impl PackedMatrix {
    /// Packs `weights`, each column multiplied by its entry of `scale`.
    ///
    /// # Panics
    /// If `scale` has not one entry per column.
    pub fn new(weights: Matrix<'_>, scale: Option<&[f32]>, parallel: &dyn Parallel) -> Self {
        assert!(scale.is_none_or(|scale| scale.len() == weights.columns), "the scale does not fit the weights");
        let (packed, width) = (Self::unwritten(weights.rows, weights.columns), panel_width());
        if packed.values.len() == 0 {
            return packed;
        }
        let panels = weights.columns.div_ceil(width);
        let tasks = task_count(parallel, 32 * packed.values.len()).min(panels);
        run_tasks(parallel, tasks, |task| {
            let part = share(panels, tasks, task);
            let columns = part.start * width..weights.columns.min(part.end * width);
            // SAFETY: each task writes its own panels.
            unsafe { pack(weights, columns, scale, packed.panel(part.start)) };
        });
        packed
    }

    /// Room for the panels, all of which the caller must write.
    pub(crate) fn unwritten(depth: usize, columns: usize) -> Self {
        let len = product([depth, columns.div_ceil(panel_width()), panel_width()]);
        Self { values: Buffer::new(len), depth, columns }
    }

    /// The rows of the weights.
    pub fn depth(&self) -> usize {
        self.depth
    }

    /// The columns of the weights.
    pub fn columns(&self) -> usize {
        self.columns
    }

    pub(crate) fn panel(&self, index: usize) -> *mut f32 {
        self.values.start().wrapping_add(index * self.depth * panel_width())
    }

    /// The panels from the one that starts at `column`.
    pub(crate) fn panels_from(&self, column: usize) -> Panels {
        let width = panel_width();
        Panels { start: self.values.start().wrapping_add(column * self.depth), step: width, stride: width * self.depth }
    }
}

multiversion! {
    /// Writes the panels of these columns, the last one filled up with zeros.
    /// # Safety
    /// The columns exist in `weights` and `scale`, and `to` has room for their panels.
    pub(super) unsafe fn pack<V>(weights: Matrix<'_>, columns: Range<usize>, scale: Option<&[f32]>, to: *mut f32) {
        /// Rows are taken in bands, so that the source is read almost in sequence.
        const BAND: usize = 16;
        let (width, depth, start) = (2 * V::LANES, weights.rows, weights.values.as_ptr());
        let contiguous = weights.column_stride == 1;
        let band = if contiguous { BAND } else { 16 * BAND };
        for first_row in (0..depth).step_by(band) {
            let rows = band.min(depth - first_row);
            for column in columns.clone().step_by(width) {
                let count = width.min(columns.end - column);
                let upper = count.saturating_sub(V::LANES);
                // SAFETY: reads `rows` by `count` weights and writes `rows` rows of one panel.
                unsafe {
                    let to = to.add((column - columns.start) * depth + first_row * width);
                    let mut from = start.add(first_row * weights.row_stride + column * weights.column_stride);
                    let mut stride = weights.row_stride;
                    if !contiguous {
                        if stride == 1 {
                            transpose_raw(from, weights.column_stride, to, width, count, rows);
                        } else {
                            for (row, lane) in (0..rows).flat_map(|row| (0..count).map(move |lane| (row, lane))) {
                                *to.add(row * width + lane) = *from.add(row * stride + lane * weights.column_stride);
                            }
                        }
                        if count == width && scale.is_none() {
                            continue;
                        }
                        (from, stride) = (to.cast_const(), width);
                    }
                    let factors = match scale {
                        Some(scale) => {
                            let scale = &scale[column..column + count];
                            [V::read(scale), V::read(&scale[count - upper..])]
                        }
                        None => [V::splat(1.0); 2],
                    };
                    for row in 0..rows {
                        let (from, to) = (from.add(row * stride), to.add(row * width));
                        V::load_up_to(from, count).mul(factors[0]).store(to);
                        V::load_up_to(from.add(count - upper), upper).mul(factors[1]).store(to.add(V::LANES));
                    }
                }
            }
        }
    }
}
