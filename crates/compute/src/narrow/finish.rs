//! Turns sums into outputs while they are in the cache.

use std::ops::Range;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use super::encode::Steps;
use super::{Epilogue, Grid, Output, Values};
use crate::Unary;
use crate::elementwise::unary_rows;
use crate::parallel::SharedOut;
use crate::simd::{Words, multiversion, prefetch};

#[derive(Clone, Copy)]
enum Target<'a> {
    Floats(SharedOut<'a>),
    Levels(SharedOut<'a, u8>, Grid),
}

/// `out = activation(sums * steps * scales + bias + residual)`. It fuses no multiply-add, so that every processor
/// rounds alike.
pub(super) struct Finish<'a> {
    columns: usize,
    are_integers: bool,
    steps: &'a Steps,
    scales: &'a [f32],
    epilogue: Epilogue<'a>,
    target: Target<'a>,
    /// Cleared when a value that is not finite is rounded to a level.
    pub(super) holds_all: AtomicBool,
}

impl<'a> Finish<'a> {
    /// `scales` has an entry for each column.
    ///
    /// # Panics
    /// If the epilogue does not fit the output.
    pub(super) fn new(
        are_integers: bool,
        steps: &'a Steps,
        scales: &'a [f32],
        epilogue: Epilogue<'a>,
        out: Output<'a>,
    ) -> Self {
        assert!(epilogue.bias.is_none_or(|bias| bias.len() == scales.len()), "the bias does not fit the output");
        assert!(epilogue.residual.is_none_or(|it| it.len() == out.len()), "the residual does not fit the output");
        let target = match out {
            Output::Floats(out) => Target::Floats(SharedOut::new(out)),
            Output::Levels(out, grid) => Target::Levels(SharedOut::new(out), grid),
        };
        Self { columns: scales.len(), are_integers, steps, scales, epilogue, target, holds_all: AtomicBool::new(true) }
    }

    /// Finishes a block whose sums have rows `stride` apart, and leaves any values in them.
    ///
    /// # Safety
    /// The block lies within the output and is the caller's own.
    pub(super) unsafe fn block(&self, sums: &mut [f32], stride: usize, rows: Range<usize>, columns: Range<usize>) {
        assert!(columns.len() <= stride && rows.len() * stride <= sums.len() && columns.end <= self.columns);
        let block = Block { sums: sums.as_mut_ptr(), stride, rows, columns };
        // SAFETY: the caller's promise, and the sums cover the block.
        unsafe {
            match self.epilogue.activation {
                None | Some(Unary::Relu | Unary::Relu6) => finish::<true, true>(self, &block),
                Some(op) => {
                    finish::<true, false>(self, &block);
                    unary_rows(op, block.sums, block.sums, block.rows.len(), block.columns.len(), stride);
                    finish::<false, true>(self, &block);
                }
            }
        }
    }
}

struct Block {
    sums: *mut f32,
    stride: usize,
    rows: Range<usize>,
    columns: Range<usize>,
}

multiversion! {
    /// Applies what comes before the activation if `SCALES`, and writes to the output if `STORES`, or else in place.
    /// # Safety
    /// As [`Finish::block`].
    unsafe fn finish<V, const SCALES: bool, const STORES: bool>(finish: &Finish<'_>, block: &Block) {
        let mut column = block.columns.start;
        // SAFETY: the strips divide the block.
        unsafe {
            while column + 4 * V::LANES <= block.columns.end {
                strip::<V, 4, SCALES, STORES>(finish, block, column, V::LANES);
                column += 4 * V::LANES;
            }
            while column < block.columns.end {
                strip::<V, 1, SCALES, STORES>(finish, block, column, V::LANES.min(block.columns.end - column));
                column += V::LANES;
            }
        }
    }
}

/// `N` vectors of `count` columns each, through all rows.
///
/// # Safety
/// Those columns are in the block.
#[inline(always)]
unsafe fn strip<V: Words, const N: usize, const SCALES: bool, const STORES: bool>(
    finish: &Finish<'_>,
    block: &Block,
    column: usize,
    count: usize,
) {
    /// The rows of a strip lie too far apart for the hardware to foresee them.
    const ROWS_AHEAD: usize = 8;
    let Finish { columns, are_integers, steps, epilogue: Epilogue { bias, residual, activation }, target, .. } =
        *finish;
    let (mut scales, mut biases) = ([V::zero(); N], [V::zero(); N]);
    for vector in 0..N {
        let own = column + vector * count..column + (vector + 1) * count;
        scales[vector] = V::read(&finish.scales[own.clone()]);
        if let Some(bias) = bias {
            biases[vector] = V::read(&bias[own]);
        }
    }
    if let Steps::Same(step) = *steps {
        for scale in &mut scales {
            *scale = scale.mul(V::splat(step));
        }
    }
    // A grid that starts at zero rectifies by itself.
    let starts_at_zero = matches!(target, Target::Levels(_, grid) if grid.zero == grid.lowest);
    let has_floor = matches!(activation, Some(Unary::Relu | Unary::Relu6)) && !starts_at_zero;
    let has_ceiling = matches!(activation, Some(Unary::Relu6));

    let mut sums = block.sums.wrapping_add(column - block.columns.start);
    let mut zeros = [V::zero(); N];
    for row in block.rows.clone() {
        let (at, mut values) = (row * columns + column, [V::zero(); N]);
        let ahead = at + ROWS_AHEAD * columns;
        macro_rules! each {
            (|$value:ident, $vector:ident| $body:expr) => {
                for $vector in 0..N {
                    let $value = &mut values[$vector];
                    $body;
                }
            };
        }
        // SAFETY: the caller's promise.
        each!(|value, vector| *value = unsafe { V::load_up_to(sums.add(vector * count), count) });
        if SCALES {
            if are_integers {
                each!(|value, vector| *value = value.integers_to_floats());
            }
            match steps {
                Steps::Same(_) => each!(|value, vector| *value = value.mul(scales[vector]).add(biases[vector])),
                Steps::ByRow(steps) => {
                    let step = V::splat(steps[row]);
                    each!(|value, vector| *value = value.mul(scales[vector].mul(step)).add(biases[vector]));
                }
            }
            match residual {
                None => {}
                Some(Values::Floats(terms)) => {
                    each!(|_value, vector| prefetch(terms.as_ptr().wrapping_add(ahead + vector * count)));
                    let terms = &terms[at..][..N * count];
                    each!(|value, vector| *value = value.add(V::read(&terms[vector * count..][..count])));
                }
                Some(Values::Levels(levels, grid)) => {
                    prefetch(levels.as_ptr().wrapping_add(ahead).cast());
                    let levels = &levels[at..][..N * count];
                    each!(|value, vector| *value = value.add(grid.read(&levels[vector * count..][..count])));
                }
            }
            if has_floor {
                each!(|value, vector| *value = value.at_least(V::zero()));
            }
            if has_ceiling {
                each!(|value, vector| *value = value.at_most(V::splat(6.0)));
            }
        }
        // SAFETY: the caller's promise.
        unsafe {
            match target {
                _ if !STORES => each!(|value, vector| value.store_up_to(sums.add(vector * count), count)),
                Target::Floats(out) => {
                    each!(|_value, vector| prefetch(out.at(ahead + vector * count)));
                    each!(|value, vector| value.store_up_to(out.at(at + vector * count), count));
                }
                Target::Levels(out, grid) => {
                    prefetch(out.at(ahead).cast());
                    each!(|value, vector| zeros[vector] = value.mul_add(V::zero(), zeros[vector]));
                    let out = out.slice(at..at + N * count);
                    each!(|value, vector| grid.round(*value).write_bytes(&mut out[vector * count..][..count]));
                }
            }
        }
        sums = sums.wrapping_add(block.stride);
    }
    for vector in 1..N {
        zeros[0] = zeros[0].add(zeros[vector]);
    }
    if zeros[0].sum() != 0.0 {
        finish.holds_all.store(false, Relaxed);
    }
}
