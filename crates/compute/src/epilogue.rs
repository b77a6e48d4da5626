//! What is done to a product's sums before they leave the cache.

use std::ops::Range;
use std::ptr::null;

use crate::Unary;
use crate::elementwise::unary_rows;
use crate::simd::Vector;

/// The output is `activation(product + bias + residual)`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Epilogue<'a> {
    /// A value for each column, or output channel.
    pub bias: Option<&'a [f32]>,
    /// A value for each element, laid out as the output is.
    pub residual: Option<&'a [f32]>,
    /// Applied last.
    pub activation: Option<Unary>,
}

impl Epilogue<'_> {
    /// The epilogue of these whole rows of the output, given as a range of its elements.
    pub(crate) fn part(self, elements: Range<usize>) -> Self {
        Self { residual: self.residual.map(|residual| &residual[elements]), ..self }
    }
}

/// A block of output with its part of an epilogue, as the inner loops see it.
#[derive(Clone, Copy)]
pub(crate) struct Destination {
    pub(crate) out: *mut f32,
    /// From one row to the next, in `out` and `residual`.
    pub(crate) stride: usize,
    /// Null if there is none.
    pub(crate) bias: *const f32,
    /// Null if there is none. May equal `out`.
    pub(crate) residual: *const f32,
    /// The upper bound of a ReLU, which is applied in registers.
    pub(crate) ceiling: Option<f32>,
    /// Any other activation, applied by [`Destination::finish`].
    pub(crate) late: Option<Unary>,
}

// SAFETY: writing through it is unsafe, and every such place says why its part is its own.
unsafe impl Sync for Destination {}

impl Destination {
    /// # Panics
    /// If the epilogue does not fit `out` with that many columns.
    pub(crate) fn new(out: &mut [f32], columns: usize, stride: usize, epilogue: Epilogue<'_>) -> Self {
        assert!(epilogue.bias.is_none_or(|bias| bias.len() == columns), "the bias does not fit the output");
        assert!(epilogue.residual.is_none_or(|it| it.len() == out.len()), "the residual does not fit the output");
        let (ceiling, late) = match epilogue.activation {
            Some(Unary::Relu) => (Some(f32::INFINITY), None),
            Some(Unary::Relu6) => (Some(6.0), None),
            other => (None, other),
        };
        let start = |values: Option<&[f32]>| values.map_or(null(), <[f32]>::as_ptr);
        let (bias, residual) = (start(epilogue.bias), start(epilogue.residual));
        Self { out: out.as_mut_ptr(), stride, bias, residual, ceiling, late }
    }

    /// Sums are stored as they are.
    pub(crate) fn plain(out: *mut f32, stride: usize) -> Self {
        Self { out, stride, bias: null(), residual: null(), ceiling: None, late: None }
    }

    /// The block that starts at this row and column.
    #[inline(always)]
    pub(crate) fn at(&self, row: usize, column: usize) -> Self {
        let advance = |start: *const f32, by| if start.is_null() { start } else { start.wrapping_add(by) };
        let offset = row * self.stride + column;
        let (bias, residual) = (advance(self.bias, column), advance(self.residual, offset));
        Self { out: self.out.wrapping_add(offset), bias, residual, ..*self }
    }

    /// For one of the slabs that the depth is summed in: the first adds the bias, and the last applies the activation.
    #[inline(always)]
    pub(crate) fn for_slab(mut self, slab: usize, slabs: usize) -> Self {
        if slab > 0 {
            (self.bias, self.residual) = (null(), self.out);
        }
        if slab + 1 < slabs {
            (self.ceiling, self.late) = (None, None);
        }
        self
    }

    /// The bias of up to `count` columns from `column` on.
    /// # Safety
    /// Those columns exist.
    #[inline(always)]
    pub(crate) unsafe fn bias<V: Vector>(&self, column: usize, count: usize) -> V {
        // SAFETY: the caller's promise.
        if self.bias.is_null() { V::zero() } else { unsafe { V::load_up_to(self.bias.add(column), count) } }
    }

    /// Adds the residual to sums that hold the bias, applies a ReLU and stores up to `count` of them.
    /// # Safety
    /// `count` values from `offset` on lie in the caller's own part of the output.
    #[inline(always)]
    pub(crate) unsafe fn store<V: Vector>(&self, mut sums: V, offset: usize, count: usize) {
        // SAFETY: the caller's promise; the residual has the output's layout.
        unsafe {
            if !self.residual.is_null() {
                sums = sums.add(V::load_up_to(self.residual.add(offset), count));
            }
            if let Some(ceiling) = self.ceiling {
                sums = sums.at_least(V::zero()).at_most(V::splat(ceiling));
            }
            sums.store_up_to(self.out.add(offset), count);
        }
    }

    /// As [`Self::store`] for the first `rows` of a column of vectors, asking each question once.
    /// # Safety
    /// `count` values from `column` on, in each of those rows, lie in the caller's own part of the output.
    #[inline(always)]
    pub(crate) unsafe fn store_rows<V: Vector, const ROWS: usize>(
        &self,
        mut sums: [V; ROWS],
        rows: usize,
        column: usize,
        count: usize,
    ) {
        // SAFETY: the caller's promise; the residual has the output's layout.
        unsafe {
            if !self.residual.is_null() {
                for row in 0..ROWS {
                    if row < rows {
                        sums[row] = sums[row].add(V::load_up_to(self.residual.add(row * self.stride + column), count));
                    }
                }
            }
            if let Some(ceiling) = self.ceiling {
                for sum in &mut sums {
                    *sum = sum.at_least(V::zero()).at_most(V::splat(ceiling));
                }
            }
            for row in 0..ROWS {
                if row < rows {
                    sums[row].store_up_to(self.out.add(row * self.stride + column), count);
                }
            }
        }
    }

    /// Applies the activation that was not applied in registers.
    /// # Safety
    /// The block is the caller's own, and has been stored.
    #[inline(always)]
    pub(crate) unsafe fn finish(&self, rows: usize, columns: usize) {
        if let Some(op) = self.late {
            // SAFETY: the caller's promise.
            unsafe { unary_rows(op, self.out, self.out, rows, columns, self.stride) }
        }
    }
}
