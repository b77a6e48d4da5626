//! Depthwise convolution, with vectors across the channels.

use std::ops::Range;

use crate::epilogue::Destination;
use crate::parallel::{run_tasks, share, task_count};
use crate::simd::{Vector, multiversion};
use crate::size::product;
use crate::{Axis, Epilogue, Parallel, Window};

/// The outputs along a row that share their loads. With a row of up to seven taps they fill sixteen registers.
const RUN: usize = 7;
/// The time of one multiply-add here, in those of a matrix product.
pub(crate) const TAP_WORK: usize = 3;

/// `out = epilogue(x ⋆ filter)` for each channel by itself. The filter is `[rows, columns, channels]`.
///
/// # Panics
/// If the sizes do not agree.
pub fn depthwise_conv2d(
    x: &[f32],
    window: &Window,
    channels: usize,
    filter: &[f32],
    epilogue: Epilogue<'_>,
    out: &mut [f32],
    parallel: &dyn Parallel,
) {
    window.check([x.len(), out.len()], [channels; 2]);
    assert!(filter.len() == product([window.size(), channels]), "the filter does not fit the window");
    if out.is_empty() {
        return;
    }
    let (lines, to) = (window.batch * window.rows.output, Destination::new(out, channels, channels, epilogue));
    let work = (out.len() * TAP_WORK).saturating_mul(window.size() + 4);
    // Few long rows, as those of a one-dimensional convolution, are also cut across.
    let wanted = task_count(parallel, work);
    let runs = window.columns.output.div_ceil(RUN);
    let across = if lines < wanted { wanted.min(runs) } else { 1 };
    let down = if lines < 2 * wanted { wanted.min(parallel.threads()) } else { wanted }.min(lines);
    run_tasks(parallel, down * across, |task| {
        let runs = share(runs, across, task % across);
        let positions = runs.start * RUN..window.columns.output.min(runs.end * RUN);
        for line in share(lines, down, task / across) {
            let image = &x[line / window.rows.output * window.rows.input * window.columns.input * channels..];
            let (image, ring) = (image.as_ptr(), window.rows.input);
            let source = Source { window, channels, filter, filter_stride: channels, image, ring };
            let to = to.at(line * window.columns.output, 0);
            // SAFETY: the sizes agree, and each task has its own pixels.
            unsafe { source.convolve_row(line % window.rows.output, positions.clone(), &to) };
        }
    });
}

/// One image, or a ring of its latest rows.
#[derive(Clone, Copy)]
pub(crate) struct Source<'a> {
    pub(crate) window: &'a Window,
    pub(crate) channels: usize,
    pub(crate) filter: &'a [f32],
    /// From one tap's weights to the next's.
    pub(crate) filter_stride: usize,
    pub(crate) image: *const f32,
    /// Input row `y` is stored as row `y % ring`.
    pub(crate) ring: usize,
}

impl Source<'_> {
    /// Computes these positions of output row `y`, which starts at `to`.
    ///
    /// # Safety
    /// The image holds the rows that are read, the filter fits, and those outputs are the caller's own.
    pub(crate) unsafe fn convolve_row(&self, y: usize, positions: Range<usize>, to: &Destination) {
        let (Window { rows, columns, .. }, taps) = (*self.window, self.window.rows.taps(y));
        let line = |tap: usize| {
            let y = y * rows.stride + tap * rows.dilation - rows.padding;
            let stored = if y < self.ring { y } else { y % self.ring };
            self.image.wrapping_add(stored * columns.input * self.channels)
        };
        let (mut few, many): ([*const f32; 8], Vec<_>);
        let lines = if taps.len() <= 8 {
            few = [self.image; 8];
            few.iter_mut().zip(taps.clone()).for_each(|(start, tap)| *start = line(tap));
            &few[..taps.len()]
        } else {
            many = taps.clone().map(line).collect();
            &many
        };
        let filter = self.filter.as_ptr().wrapping_add(taps.start * columns.size * self.filter_stride);
        let row = Row { lines, filter, filter_stride: self.filter_stride, columns, channels: self.channels };
        let convolve = match (columns.size, columns.stride, columns.dilation) {
            (3, 1, 1) => in_runs::<3, 1>,
            (3, 2, 1) => in_runs::<3, 2>,
            (5, 1, 1) => in_runs::<5, 1>,
            (5, 2, 1) => in_runs::<5, 2>,
            (7, 1, 1) => in_runs::<7, 1>,
            _ => by_pixel,
        };
        // SAFETY: the caller's promise.
        unsafe { convolve(&row, positions, to) }
    }
}

/// The input rows under one output row, without those of padding, and the filter from the first of them on.
#[derive(Clone, Copy)]
struct Row<'a> {
    lines: &'a [*const f32],
    filter: *const f32,
    filter_stride: usize,
    columns: Axis,
    channels: usize,
}

multiversion! {
    /// # Safety
    /// As [`Source::convolve_row`].
    unsafe fn in_runs<V, const TAPS: usize, const STRIDE: usize>(row: &Row<'_>, positions: Range<usize>, to: &Destination) {
        let (row, to) = (*row, *to);
        for x in positions.clone().step_by(RUN) {
            let (first, span) = ((x * STRIDE).wrapping_sub(row.columns.padding), (RUN - 1) * STRIDE + TAPS);
            let (pixels, to) = (RUN.min(positions.end - x), to.at(x, 0));
            let mut inside = 0u32;
            for offset in 0..span {
                inside |= u32::from(first.wrapping_add(offset) < row.columns.input) << offset;
            }
            let (whole, mut channel) = (row.channels / V::LANES * V::LANES, 0);
            // SAFETY: `inside` marks the input pixels that exist, and `pixels` the outputs.
            unsafe {
                if inside == (1 << span) - 1 && pixels == RUN {
                    while channel < whole {
                        run::<V, TAPS, STRIDE>(&row, first, !0, RUN, channel, V::LANES, &to);
                        channel += V::LANES;
                    }
                }
                while channel < whole {
                    run::<V, TAPS, STRIDE>(&row, first, inside, pixels, channel, V::LANES, &to);
                    channel += V::LANES;
                }
                if channel < row.channels {
                    run::<V, TAPS, STRIDE>(&row, first, inside, pixels, channel, row.channels - channel, &to);
                }
                to.finish(pixels, row.channels);
            }
        }
    }
}

/// `count` channels of a run of `pixels` outputs, whose window starts at input column `first`.
///
/// # Safety
/// Bit `i` of `inside` is set only if column `first + i` exists; those channels and outputs exist.
#[inline(always)]
unsafe fn run<V: Vector, const TAPS: usize, const STRIDE: usize>(
    row: &Row<'_>,
    first: usize,
    inside: u32,
    pixels: usize,
    channel: usize,
    count: usize,
    to: &Destination,
) {
    // SAFETY: the caller's promise.
    unsafe {
        let (mut sums, mut filter) = ([to.bias::<V>(channel, count); RUN], row.filter.add(channel));
        for line in row.lines {
            let mut weights = [V::zero(); TAPS];
            for weight in &mut weights {
                *weight = V::load_up_to(filter, count);
                filter = filter.wrapping_add(row.filter_stride);
            }
            let mut from = line.wrapping_add(first.wrapping_mul(row.channels).wrapping_add(channel));
            // Written out, as the compiler would not unroll a loop this long, and the sums would leave the registers.
            macro_rules! columns {
                ($($offset:literal)*) => {$(
                    if $offset < (RUN - 1) * STRIDE + TAPS && inside & (1 << $offset) != 0 {
                        let value = V::load_up_to(from, count);
                        for pixel in 0..RUN {
                            let tap = usize::wrapping_sub($offset, pixel * STRIDE);
                            if tap < TAPS {
                                sums[pixel] = value.mul_add(weights[tap], sums[pixel]);
                            }
                        }
                    }
                    from = from.wrapping_add(row.channels);
                )*};
            }
            columns!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16);
            let _ = from;
        }
        to.store_rows(sums, pixels, channel, count);
    }
}

multiversion! {
    /// # Safety
    /// As [`Source::convolve_row`].
    unsafe fn by_pixel<V>(row: &Row<'_>, positions: Range<usize>, to: &Destination) {
        let (Row { lines, filter, filter_stride, columns, channels }, to) = (*row, *to);
        // SAFETY: only taps that read the input are taken.
        unsafe {
            for x in positions.clone() {
                let (taps, mut channel) = (columns.taps(x), 0);
                macro_rules! vectors {
                    ($vectors:literal, $count:expr) => {
                        let mut sums = [V::zero(); $vectors];
                        for (index, line) in lines.iter().enumerate() {
                            for tap in taps.clone() {
                                let from = line.add((x * columns.stride + tap * columns.dilation - columns.padding) * channels);
                                let weights = filter.add((index * columns.size + tap) * filter_stride);
                                for (vector, sum) in sums.iter_mut().enumerate() {
                                    let at = channel + vector * V::LANES;
                                    *sum = V::load_up_to(from.add(at), $count).mul_add(V::load_up_to(weights.add(at), $count), *sum);
                                }
                            }
                        }
                        for sum in sums {
                            to.store(sum.add(to.bias(channel, $count)), x * to.stride + channel, $count);
                            channel += V::LANES;
                        }
                    };
                }
                while channel + 4 * V::LANES <= channels {
                    vectors!(4, V::LANES);
                }
                while channel < channels {
                    vectors!(1, channels - channel);
                }
            }
            to.at(positions.start, 0).finish(positions.len(), channels);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Unary;
    use crate::testing::{Threads, assert_close, at_each_level, noise, reference_epilogue};

    #[test]
    fn matches_naive() {
        let fast = [[3, 1, 1, 1], [3, 2, 1, 1], [5, 1, 1, 2], [5, 2, 1, 2], [7, 1, 1, 3], [3, 1, 1, 5]];
        for slide in fast.into_iter().chain([[3, 1, 2, 2], [2, 3, 1, 1], [9, 1, 1, 4]]) {
            for (shape, channels) in [([2, 11, 38], 75), ([1, 1, 400], 64), ([1, 3, 2], 3)] {
                let window = Window::square(shape, slide);
                let (x, filter) = (noise(window.input_pixels() * channels, 1.0), noise(window.size() * channels, 1.0));
                let (bias, residual) = (noise(channels, 1.0), noise(window.output_pixels() * channels, 1.0));
                let activation = Some(if channels == 64 { Unary::Swish } else { Unary::Relu6 });
                let epilogue = Epilogue { bias: Some(&bias), residual: Some(&residual), activation };
                let one = |index: usize| {
                    let at = |pixel: usize| pixel * channels + index % channels;
                    window.reads(index / channels).map(|(pixel, tap)| x[at(pixel)] * filter[at(tap)]).sum()
                };
                let mut want: Vec<f32> = (0..residual.len()).map(one).collect();
                reference_epilogue(&mut want, epilogue);
                at_each_level(|| {
                    let mut got = vec![f32::NAN; want.len()];
                    depthwise_conv2d(&x, &window, channels, &filter, epilogue, &mut got, &Threads);
                    assert_close(&got, &want, window);
                });
            }
        }
    }
}
