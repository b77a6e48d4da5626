//! Matrix products and dense convolutions.

use std::ops::Range;

use super::encode::Encoded;
use super::finish::Finish;
use super::{Epilogue, Input, Output, Values, Weights, digits};
use crate::conv::direct::Patches;
use crate::epilogue::Destination;
use crate::gemm::TILE_ROWS;
use crate::gemm::block::{Order, Rows, for_each_block, multiply_block_with};
use crate::size::product;
use crate::{Parallel, Scratch, Window};

/// The sums that are finished at a time.
const CHUNK_VALUES: usize = 3 << 10;

/// `out = epilogue(input × weights)`, for that many rows.
///
/// # Panics
/// If the sizes do not agree.
pub fn matmul(
    input: Input<'_>,
    rows: usize,
    weights: &Weights,
    epilogue: Epilogue<'_>,
    out: Output<'_>,
    parallel: &dyn Parallel,
) -> bool {
    let fits = weights.layout.taps == 1 && out.len() == product([rows, weights.layout.columns]);
    assert!(fits, "the matrices do not fit each other");
    let input =
        Encoded::in_digits(input, rows, weights).unwrap_or_else(|| Encoded::new(input, rows, weights, parallel));
    multiply(&input, None, rows, weights, epilogue, out, parallel)
}

/// `out = epilogue(x ⋆ weights)`.
///
/// # Panics
/// If the sizes do not agree.
pub fn conv2d(
    x: Values<'_>,
    window: &Window,
    weights: &Weights,
    epilogue: Epilogue<'_>,
    out: Output<'_>,
    parallel: &dyn Parallel,
) -> bool {
    window.check([x.len(), out.len()], [weights.layout.channels, weights.layout.columns]);
    assert!(weights.layout.taps == window.size(), "the filter does not fit the window");
    let x = Encoded::new(Input::Given(x), window.input_pixels(), weights, parallel);
    let mixes_pixels = !(window.rows.is_pointwise() && window.columns.is_pointwise());
    multiply(&x, mixes_pixels.then_some(window), window.output_pixels(), weights, epilogue, out, parallel)
}

fn multiply(
    input: &Encoded<'_>,
    window: Option<&Window>,
    rows: usize,
    weights: &Weights,
    epilogue: Epilogue<'_>,
    out: Output<'_>,
    parallel: &dyn Parallel,
) -> bool {
    // Starting a sum here makes up for a level of zero that is not the number zero.
    let starts: Option<Vec<f32>> = input.offset().filter(|&offset| offset != 0).map(|offset| {
        let start = |total: &i32| f32::from_bits(total.wrapping_mul(-offset).cast_unsigned());
        weights.totals.iter().map(start).collect()
    });
    let sums_are_integers = input.offset().is_some() && input.digits == 1;
    let finish = Finish::new(sums_are_integers, &input.steps, &weights.scales, epilogue, out);
    let patches = window.map(|window| Patches::new(input.words(), window, input.width, 1, input.filler()));
    let job = Job { input, patches, weights, starts: starts.as_deref(), finish };

    let depth = weights.layout.taps * input.width;
    for_each_block(parallel, [rows, weights.layout.columns, depth], |own_rows, columns| {
        let order = Order::choose(rows, columns.len(), weights.words.depth());
        let strip = input.tiling.strip_width();
        let (height, width) = match order {
            Order::Rows => {
                let width = columns.len().min(8 * strip);
                ((CHUNK_VALUES / width).next_multiple_of(TILE_ROWS), width)
            }
            _ => (own_rows.len(), strip),
        };
        for first in own_rows.clone().step_by(height) {
            // SAFETY: the callers checked the sizes, and blocks are disjoint.
            unsafe { job.rows(first..own_rows.end.min(first + height), columns.clone(), width, order) };
        }
    });
    job.finish.holds_all.into_inner()
}

struct Job<'a> {
    input: &'a Encoded<'a>,
    patches: Option<Patches<'a>>,
    weights: &'a Weights,
    starts: Option<&'a [f32]>,
    finish: Finish<'a>,
}

impl Job<'_> {
    /// Computes a block, `width` columns at a time.
    ///
    /// # Safety
    /// The block lies within the output and is the caller's own. It starts at a panel, as does each `width` within it.
    unsafe fn rows(&self, rows: Range<usize>, columns: Range<usize>, width: usize, order: Order) {
        let (mut edges, table);
        let left = match &self.patches {
            None => Rows::contiguous(
                self.input.words()[rows.start * self.input.digits * self.input.width..].as_ptr(),
                self.input.width,
            ),
            Some(patches) => {
                edges = Scratch::new(rows.len() * self.weights.layout.taps * self.input.width + patches.segment_len());
                table = patches.table(rows.clone(), &mut edges);
                Rows::Table { starts: &table, depth: patches.segment_len() }
            }
        };
        let height = rows.len() * self.input.digits;
        let mut sums = Scratch::new(height * width);
        for first in columns.clone().step_by(width) {
            let own = first..columns.end.min(first + width);
            let mut to = Destination::plain(sums.as_mut_ptr(), width);
            if let Some(starts) = self.starts {
                to.bias = starts[own.clone()].as_ptr();
            }
            let right = self.weights.words.panels_from(first);
            // SAFETY: the input was encoded for this tiling, the scratch holds the sums, and the caller promises the rest.
            unsafe {
                multiply_block_with(self.input.tiling, [height, own.len()], left, &right, &to, order);
                if self.input.digits > 1 {
                    digits::join(&mut sums, width);
                }
                self.finish.block(&mut sums, width, rows.clone(), own);
            }
        }
    }
}
