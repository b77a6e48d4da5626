//! The innermost loop of every matrix product and dense convolution.
//!
//! A tile is up to six rows by two vectors of sums, or four with AVX-512, held in registers through the whole depth.
//! The left operand is read where it lies, through one pointer per row and segment, so a convolution needs no copy of
//! its patches.

use super::kernel::{self, MicroKernel};
use crate::epilogue::Destination;
use crate::simd::{Vector, prefetch};

pub(crate) const TILE_ROWS: usize = 6;
/// Words of a left row per turn of the loop, and per prefetch.
pub(super) const UNROLL: usize = 4;
/// From this depth on, a tile takes long enough to fetch its outputs meanwhile.
const PREFETCH_DEPTH: usize = 48;

/// The left operand: each row is `segments` runs of `depth` words, `step` apart.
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

    /// The same panels without their first steps of depth.
    #[inline(always)]
    pub(crate) fn below(&self, steps: usize) -> Self {
        Self { start: self.start.wrapping_add(steps * self.step), ..*self }
    }
}

/// Memory to bring into the cache meanwhile: a line per turn of the loop and panel, `step` words apart.
#[derive(Clone, Copy)]
pub(super) struct Ahead {
    pub(super) start: *const f32,
    pub(super) step: usize,
}

/// `count` times `ROWS` rows, across `columns`. The last vector of the last tile may be partly outside, but not wholly.
///
/// # Safety
/// The operands cover that block, `to` is the caller's own part of the output, and the CPU has the kernel's
/// instructions. If the kernel has several parts, the left operand's words are adjacent.
#[inline(always)]
pub(super) unsafe fn tiles<K: MicroKernel, const ROWS: usize, const VECTORS: usize>(
    count: usize,
    columns: usize,
    left: &TileRows,
    right: &Panels,
    to: &Destination,
    ahead: &mut Ahead,
) {
    let (mut left, mut to, mut next) = (*left, *to, *ahead);
    let (lanes, panels) = (K::Vector::LANES, VECTORS.div_ceil(2));
    let is_deep = K::HAS_EPILOGUE && left.depth * left.segments >= PREFETCH_DEPTH;
    if !K::HAS_EPILOGUE {
        (to.residual, to.ceiling) = (std::ptr::null(), None);
    }
    for _ in 0..count {
        let (mut column, mut right) = (0, *right);
        while column < columns {
            // SAFETY: the caller's promise; no access passes `columns`.
            unsafe {
                if is_deep {
                    prefetch_tile::<ROWS>(&to, column, VECTORS * lanes);
                }
                let mut bias = [K::Vector::zero(); VECTORS];
                for (vector, bias) in bias.iter_mut().enumerate() {
                    let first = column + vector * lanes;
                    *bias = to.bias(first, columns - first);
                }
                let sums = accumulate::<K, ROWS, VECTORS>(bias, &left, right, &mut next);
                if columns - column >= VECTORS * lanes {
                    store(sums, &to, column, VECTORS * lanes);
                } else {
                    store(sums, &to, column, columns - column);
                }
            }
            column += 2 * panels * lanes;
            right = right.skip(panels);
        }
        (left, to) = (left.skip(ROWS), to.at(ROWS, 0));
    }
    *ahead = next;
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

/// A few rows wait for memory, and widening the weights leaves the processor no room to run ahead by itself.
#[inline(always)]
fn prefetch_stream<K: MicroKernel, const VECTORS: usize>(right: &Panels) {
    const WORDS_AHEAD: usize = 512;
    for panel in 0..VECTORS.div_ceil(2) {
        for line in (0..UNROLL / K::PARTS * 2 * K::Vector::LANES).step_by(16) {
            prefetch(right.start.wrapping_add(panel * right.stride + WORDS_AHEAD + line));
        }
    }
}

/// The same pointer, but the compiler cannot tell.
#[inline(always)]
fn opaque(pointer: *const f32) -> *const f32 {
    #[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
    {
        let mut address = pointer.addr();
        // SAFETY: there is no instruction.
        unsafe { std::arch::asm!("/* {} */", inout(reg) address, options(nomem, nostack, preserves_flags)) };
        pointer.with_addr(address)
    }
    #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
    pointer
}

/// # Safety
/// As [`tiles`], for one tile.
#[inline(always)]
unsafe fn accumulate<K: MicroKernel, const ROWS: usize, const VECTORS: usize>(
    bias: [K::Vector; VECTORS],
    left: &TileRows,
    mut right: Panels,
    ahead: &mut Ahead,
) -> [[K::Vector; VECTORS]; ROWS] {
    // A small tile keeps several sets of sums, or each multiply-add would wait for the one before.
    let sets = match ROWS * VECTORS {
        ..=2 => 4,
        3..=6 => 2,
        _ => 1,
    };
    let mut sums = [[[K::Vector::zero(); VECTORS]; ROWS]; UNROLL];
    sums[0] = [bias; ROWS];
    // SAFETY: the caller's promise.
    unsafe {
        for segment in 0..left.segments {
            let rows = left.starts::<ROWS>(segment);
            let mut at = 0;
            // Multiplies the left words at `$at`, which are that part of their step.
            macro_rules! word {
                ($set:expr, $at:expr, $part:expr) => {
                    let mut weights = [K::Vector::zero(); VECTORS];
                    if $part > 0 && ROWS > 4 {
                        // No register is left to keep the words from their first part, so they are loaded again.
                        right.start = opaque(right.start);
                    }
                    for vector in 0..VECTORS {
                        let from = right.start.add(vector / 2 * right.stride + vector % 2 * K::Vector::LANES);
                        weights[vector] = K::part(K::Vector::load(from), $part);
                    }
                    for row in 0..ROWS {
                        let value = K::Vector::splat(*rows[row].add($at));
                        for vector in 0..VECTORS {
                            sums[$set][row][vector] = K::multiply_add(value, weights[vector], sums[$set][row][vector]);
                        }
                    }
                    if $part + 1 == K::PARTS {
                        right.start = right.start.wrapping_add(right.step);
                    }
                };
            }
            if left.step == 1 {
                while at + UNROLL <= left.depth {
                    for panel in 0..VECTORS.div_ceil(2) {
                        prefetch(ahead.start.wrapping_add(panel * right.stride));
                    }
                    ahead.start = ahead.start.wrapping_add(ahead.step);
                    if !K::HAS_EPILOGUE && ROWS <= 3 {
                        prefetch_stream::<K, VECTORS>(&right);
                    }
                    word!(0, at, 0);
                    word!(1 % sets, at + 1, 1 % K::PARTS);
                    word!(2 % sets, at + 2, 2 % K::PARTS);
                    word!(3 % sets, at + 3, 3 % K::PARTS);
                    at += UNROLL;
                }
            }
            for _ in 0..if K::PARTS < UNROLL { (left.depth - at) / K::PARTS } else { 0 } {
                for part in 0..K::PARTS {
                    word!(0, at, part);
                    at += left.step;
                }
            }
        }
    }
    for set in 1..sets {
        for row in 0..ROWS {
            for vector in 0..VECTORS {
                sums[0][row][vector] = kernel::add::<K>(sums[0][row][vector], sums[set][row][vector]);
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
