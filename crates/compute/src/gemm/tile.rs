//! The innermost loop of every matrix product and dense convolution.
//!
//! A tile is up to six rows by two vectors of sums, held in registers through the whole depth. The left operand
//! is read where it lies, through one pointer per row and segment, so a convolution needs no copy of its patches.

use crate::epilogue::Destination;
use crate::simd::{Vector, multiversion, prefetch};

pub(crate) const TILE_ROWS: usize = 6;
/// Steps of depth per turn of the loop, and per prefetch.
pub(super) const UNROLL: usize = 4;
/// From this depth on, a tile takes long enough to fetch its outputs meanwhile.
const PREFETCH_DEPTH: usize = 48;

/// The left operand: each row is `segments` runs of `depth` values, `step` apart.
#[derive(Clone, Copy)]
pub(super) struct TileRows {
    /// The start of a row's segment is at `table[segment * stride + row]`.
    pub(super) table: *const *const f32,
    /// If there is no table, a row's only segment is at `start + row * stride`.
    pub(super) start: *const f32,
    pub(super) stride: usize,
    pub(super) segments: usize,
    pub(super) depth: usize,
    pub(super) step: usize,
}

impl TileRows {
    #[inline(always)]
    pub(super) fn skip(&self, rows: usize) -> Self {
        match self.table.is_null() {
            true => Self { start: self.start.wrapping_add(rows * self.stride), ..*self },
            false => Self { table: self.table.wrapping_add(rows), ..*self },
        }
    }

    /// # Safety
    /// The rows and the segment exist.
    #[inline(always)]
    unsafe fn starts<const ROWS: usize>(&self, segment: usize) -> [*const f32; ROWS] {
        if self.table.is_null() {
            return std::array::from_fn(|row| self.start.wrapping_add(row * self.stride));
        }
        // SAFETY: the caller's promise.
        unsafe { self.table.add(segment * self.stride).cast::<[*const f32; ROWS]>().read() }
    }
}

/// The right operand, as panels of two vectors' width. All of a panel's width is readable.
#[derive(Clone, Copy)]
pub(crate) struct Panels {
    pub(crate) start: *const f32,
    /// From one step of depth to the next.
    pub(crate) step: usize,
    /// From one panel to the next.
    pub(crate) stride: usize,
}

// SAFETY: only read.
unsafe impl Sync for Panels {}

impl Panels {
    #[inline(always)]
    pub(crate) fn skip(&self, panels: usize) -> Self {
        Self { start: self.start.wrapping_add(panels * self.stride), ..*self }
    }
}

/// Memory to bring into the cache meanwhile: a line per turn of the loop, `step` values apart.
#[derive(Clone, Copy)]
pub(super) struct Ahead {
    pub(super) start: *const f32,
    pub(super) step: usize,
}

/// Computes `count` times `rows <= TILE_ROWS` by `columns` outputs, without the late activation.
///
/// # Safety
/// The operands cover that block, and `to` is the caller's own part of the output.
#[inline(always)]
pub(super) unsafe fn multiply_tiles(
    [count, rows, columns]: [usize; 3],
    lanes: usize,
    left: &TileRows,
    right: &Panels,
    to: &Destination,
    ahead: &mut Ahead,
) {
    macro_rules! with_vectors {
        ($vectors:literal, $columns:expr, $right:expr, $to:expr) => {
            match rows {
                6 => tiles::<6, $vectors>(count, $columns, left, $right, $to, ahead),
                5 => tiles::<5, $vectors>(count, $columns, left, $right, $to, ahead),
                4 => tiles::<4, $vectors>(count, $columns, left, $right, $to, ahead),
                3 => tiles::<3, $vectors>(count, $columns, left, $right, $to, ahead),
                2 => tiles::<2, $vectors>(count, $columns, left, $right, $to, ahead),
                _ => tiles::<1, $vectors>(count, $columns, left, $right, $to, ahead),
            }
        };
    }
    let rest = columns & (2 * lanes - 1);
    let wide = if rest > lanes { columns } else { columns - rest };
    // SAFETY: the two calls divide the caller's block.
    unsafe {
        if wide > 0 {
            with_vectors!(2, wide, right, to);
        }
        if wide < columns {
            with_vectors!(1, rest, &right.skip(wide >> (2 * lanes).trailing_zeros()), &to.at(0, wide));
        }
    }
}

multiversion! {
    /// One tile for each panel. The last vector of the last panel may be partly outside `columns`, but not wholly.
    /// # Safety
    /// As [`multiply_tiles`].
    unsafe fn tiles<V, const ROWS: usize, const VECTORS: usize>(
        count: usize,
        columns: usize,
        left: &TileRows,
        right: &Panels,
        to: &Destination,
        ahead: &mut Ahead,
    ) {
        let (mut left, mut to, mut next) = (*left, *to, *ahead);
        let is_deep = left.depth * left.segments >= PREFETCH_DEPTH;
        for _ in 0..count {
            let (mut column, mut panel) = (0, right.start);
            while column < columns {
                // SAFETY: the caller's promise; no access passes `columns`.
                unsafe {
                    if is_deep {
                        prefetch_tile::<ROWS>(&to, column, VECTORS * V::LANES);
                    }
                    let mut bias = [V::zero(); VECTORS];
                    for (vector, bias) in bias.iter_mut().enumerate() {
                        let first = column + vector * V::LANES;
                        *bias = to.bias(first, columns - first);
                    }
                    let sums = accumulate::<V, ROWS, VECTORS>(bias, &left, panel, right.step, &mut next);
                    if columns - column >= VECTORS * V::LANES {
                        store(sums, &to, column, VECTORS * V::LANES);
                    } else {
                        store(sums, &to, column, columns - column);
                    }
                }
                column += 2 * V::LANES;
                panel = panel.wrapping_add(right.stride);
            }
            (left, to) = (left.skip(ROWS), to.at(ROWS, 0));
        }
        *ahead = next;
    }
}

/// A tile's rows lie too far apart for the hardware to foresee them.
#[inline(always)]
fn prefetch_tile<const ROWS: usize>(to: &Destination, column: usize, width: usize) {
    for start in [to.out.cast_const(), to.residual] {
        if !start.is_null() {
            for row in 0..ROWS {
                for line in (0..width).step_by(16) {
                    prefetch(start.wrapping_add(row * to.stride + column + line));
                }
            }
        }
    }
}

/// # Safety
/// The operands cover the tile.
#[inline(always)]
unsafe fn accumulate<V: Vector, const ROWS: usize, const VECTORS: usize>(
    bias: [V; VECTORS],
    left: &TileRows,
    mut right: *const f32,
    right_step: usize,
    ahead: &mut Ahead,
) -> [[V; VECTORS]; ROWS] {
    // A small tile keeps several sets of sums, or each multiply-add would wait for the one before.
    let sets = if ROWS * VECTORS <= 2 {
        4
    } else if ROWS * VECTORS <= 6 {
        2
    } else {
        1
    };
    let mut sums = [[[V::zero(); VECTORS]; ROWS]; UNROLL];
    sums[0] = [bias; ROWS];
    // SAFETY: the caller's promise.
    unsafe {
        for segment in 0..left.segments {
            let rows = left.starts::<ROWS>(segment);
            let mut at = 0;
            macro_rules! step {
                ($set:expr, $at:expr) => {
                    let mut weights = [V::zero(); VECTORS];
                    for vector in 0..VECTORS {
                        weights[vector] = V::load(right.add(vector * V::LANES));
                    }
                    for row in 0..ROWS {
                        let value = V::splat(*rows[row].add($at));
                        for vector in 0..VECTORS {
                            sums[$set][row][vector] = value.mul_add(weights[vector], sums[$set][row][vector]);
                        }
                    }
                    right = right.wrapping_add(right_step);
                };
            }
            if left.step == 1 {
                while at + UNROLL <= left.depth {
                    prefetch(ahead.start);
                    ahead.start = ahead.start.wrapping_add(ahead.step);
                    step!(0, at);
                    step!(1 % sets, at + 1);
                    step!(2 % sets, at + 2);
                    step!(3 % sets, at + 3);
                    at += UNROLL;
                }
            }
            for _ in 0..left.depth - at {
                step!(0, at);
                at += left.step;
            }
        }
    }
    for set in 1..sets {
        for row in 0..ROWS {
            for vector in 0..VECTORS {
                sums[0][row][vector] = sums[0][row][vector].add(sums[set][row][vector]);
            }
        }
    }
    sums[0]
}

/// # Safety
/// `width` columns from `column` on are the caller's own, and reach into the last vector.
#[inline(always)]
unsafe fn store<V: Vector, const ROWS: usize, const VECTORS: usize>(
    mut sums: [[V; VECTORS]; ROWS],
    to: &Destination,
    column: usize,
    width: usize,
) {
    let Destination { out, stride, residual, ceiling, .. } = *to;
    macro_rules! each {
        (|$sum:ident, $offset:ident, $count:ident| $body:expr) => {
            for row in 0..ROWS {
                for vector in 0..VECTORS {
                    let ($sum, $offset) = (&mut sums[row][vector], row * stride + column + vector * V::LANES);
                    let $count = if vector + 1 < VECTORS { V::LANES } else { width - vector * V::LANES };
                    $body;
                }
            }
        };
    }
    // SAFETY: the caller's promise.
    unsafe {
        if !residual.is_null() {
            each!(|sum, offset, count| *sum = sum.add(V::load_up_to(residual.add(offset), count)));
        }
        if let Some(ceiling) = ceiling {
            each!(|sum, _offset, _count| *sum = sum.at_least(V::zero()));
            if ceiling < f32::INFINITY {
                each!(|sum, _offset, _count| *sum = sum.at_most(V::splat(ceiling)));
            }
        }
        each!(|sum, offset, count| sum.store_up_to(out.add(offset), count));
    }
}
