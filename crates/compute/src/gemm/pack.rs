//! The right operand of a product, rearranged into the panels that tiles read in sequence.

use std::ops::Range;

use super::Matrix;
use super::block::panel_width;
use super::tile::Panels;
use crate::buffer::Buffer;
use crate::parallel::{run_tasks, share, task_count};
use crate::simd::multiversion;
use crate::size::product;
use crate::transpose::transpose_raw;
use crate::{Parallel, Scratch};

/// Weights prepared once for many products.
pub struct PackedMatrix {
    values: Buffer,
    depth: usize,
    columns: usize,
}

impl std::fmt::Debug for PackedMatrix {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("PackedMatrix")
            .field("depth", &self.depth)
            .field("columns", &self.columns)
            .finish_non_exhaustive()
    }
}

impl PackedMatrix {
    /// Packs `weights`, each column multiplied by its entry of `scale`.
    ///
    /// # Panics
    /// If `scale` has not one entry per column.
    pub fn new(weights: Matrix<'_>, scale: Option<&[f32]>, parallel: &dyn Parallel) -> Self {
        assert!(scale.is_none_or(|scale| scale.len() == weights.columns), "the scale does not fit the weights");
        let packed = Self::unwritten(weights.rows, weights.columns);
        let width = panel_width();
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

    /// The memory that it takes.
    pub fn byte_len(&self) -> usize {
        self.values.len() * size_of::<f32>()
    }

    /// Writes the weights back, element `[r, c]` at `r * strides[0] + c * strides[1]`. If they were packed without a
    /// scale, every bit is as it was.
    ///
    /// # Panics
    /// If `out` is too short.
    pub fn unpack(&self, out: &mut [f32], [row_stride, column_stride]: [usize; 2]) {
        const BAND: usize = 16;
        let width = panel_width();
        let values = self.values();
        for band in (0..self.depth).step_by(BAND) {
            for first in (0..self.columns).step_by(width) {
                for row in band..self.depth.min(band + BAND) {
                    let from = &values[first * self.depth + row * width..][..width.min(self.columns - first)];
                    let to = &mut out[row * row_stride + first * column_stride..];
                    if column_stride == 1 {
                        to[..from.len()].copy_from_slice(from);
                    } else {
                        from.iter().enumerate().for_each(|(lane, &value)| to[lane * column_stride] = value);
                    }
                }
            }
        }
    }

    /// All panels, one after another.
    pub(crate) fn values(&self) -> &[f32] {
        // SAFETY: all panels were written when it was made.
        unsafe { std::slice::from_raw_parts(self.values.start(), self.values.len()) }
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

/// A right operand that is packed for the duration of one call.
pub(crate) struct ScratchPanels {
    values: Scratch,
    depth: usize,
}

impl ScratchPanels {
    pub(crate) fn new(matrix: Matrix<'_>) -> Self {
        let mut values = Scratch::new(product([matrix.rows, matrix.columns.div_ceil(panel_width()), panel_width()]));
        // SAFETY: the scratch holds all panels.
        unsafe { pack(matrix, 0..matrix.columns, None, values.as_mut_ptr()) };
        Self { values, depth: matrix.rows }
    }

    pub(crate) fn panels(&self) -> Panels {
        Panels { start: self.values.as_ptr(), step: panel_width(), stride: panel_width() * self.depth }
    }
}

multiversion! {
    /// Writes the panels of these columns, the last one filled up with zeros.
    /// # Safety
    /// The columns exist in `weights` and `scale`, and `to` has room for their panels.
    unsafe fn pack<V>(weights: Matrix<'_>, columns: Range<usize>, scale: Option<&[f32]>, to: *mut f32) {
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
                    let mut factors = None;
                    if let Some(scale) = scale {
                        let scale = &scale[column..column + count];
                        factors = Some([V::read(scale), V::read(&scale[count - upper..])]);
                    }
                    for row in 0..rows {
                        let (from, to) = (from.add(row * stride), to.add(row * width));
                        let mut halves = [V::load_up_to(from, count), V::load_up_to(from.add(count - upper), upper)];
                        // Even a factor of one would flush subnormal weights, and unpacking must give them back.
                        if let Some(factors) = factors {
                            halves = [halves[0].mul(factors[0]), halves[1].mul(factors[1])];
                        }
                        halves[0].store(to);
                        halves[1].store(to.add(V::LANES));
                    }
                }
            }
        }
    }
}
