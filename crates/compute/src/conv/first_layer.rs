//! Convolution of an image with few channels, such as a photograph.
//!
//! Its windows are so short that finding them would take as long as multiplying. So the lines that a row of output
//! reads are copied with their padding, after which each window lies a fixed step from the one before.

use super::Filter;
use crate::parallel::for_each_rows;
use crate::simd::{Vector, multiversion};
use crate::{Epilogue, Parallel, Scratch, Unary, Window, unary_in_place};

const MOST_CHANNELS: usize = 4;
const LONGEST_STRIDE: usize = 4;
/// The pixels of a tile where there are 32 registers and the rows are long enough.
const TILE_PIXELS: usize = 12;
const SHORT_TILE_PIXELS: usize = TILE_PIXELS / 2;
/// A narrower row would leave too much of a short tile unused.
const FEWEST_PIXELS: usize = 4;

pub(super) fn suits(window: &Window, filter: &Filter<'_>) -> bool {
    let columns = window.columns;
    (1..=MOST_CHANNELS).contains(&filter.inputs)
        && filter.groups == 1
        && window.size() > 1
        && columns.dilation == 1
        && columns.stride <= LONGEST_STRIDE
        && columns.output >= FEWEST_PIXELS
}

/// The padded lines that one row of output reads.
#[derive(Clone, Copy)]
struct Lines<'a> {
    values: &'a [f32],
    /// Each reaches to the end of a whole last tile.
    len: usize,
    /// The values of a window on one line.
    depth: usize,
    /// From one window to the next.
    step: usize,
}

/// The sizes agree, and the filter [`suits`].
pub(super) fn convolve(
    x: &[f32],
    window: &Window,
    filter: Filter<'_>,
    epilogue: Epilogue<'_>,
    out: &mut [f32],
    parallel: &dyn Parallel,
) {
    assert!(epilogue.bias.is_none_or(|bias| bias.len() == filter.outputs), "the bias does not fit the output");
    assert!(epilogue.residual.is_none_or(|it| it.len() == out.len()), "the residual does not fit the output");
    let Window { rows, columns, .. } = *window;
    let channels = filter.inputs;
    let depth = columns.size * channels;
    let step = columns.stride * channels;
    let len = (columns.output.next_multiple_of(TILE_PIXELS) - 1) * step + depth;
    let input_line = columns.input * channels;
    let output_line = columns.output * filter.outputs;
    let before = columns.padding.saturating_mul(channels).min(len);
    let copied = input_line.min(len - before);
    let convolve_row = match step {
        1 => row::<1>,
        2 => row::<2>,
        3 => row::<3>,
        6 => row::<6>,
        _ => row::<0>,
    };

    let work = window.output_pixels().saturating_mul(filter.values.len());
    for_each_rows(parallel, out, output_line, work, |lines, out| {
        let mut padded = Scratch::new(rows.size.saturating_mul(len));
        padded.fill(0.0);
        for (line, out) in lines.zip(out.chunks_exact_mut(output_line)) {
            for (tap, to) in padded.chunks_exact_mut(len).enumerate() {
                let to = &mut to[before..][..copied];
                match rows.source(line % rows.output, tap) {
                    Some(y) => to.copy_from_slice(&x[(line / rows.output * rows.input + y) * input_line..][..copied]),
                    None => to.fill(0.0),
                }
            }
            let epilogue = epilogue.part(line * output_line..(line + 1) * output_line);
            convolve_row(Lines { values: &padded, len, depth, step }, &filter, epilogue, out);
            if let Some(late) = epilogue.activation.filter(|op| !matches!(op, Unary::Relu | Unary::Relu6)) {
                unary_in_place(late, out);
            }
        }
    });
}

multiversion! {
    /// `STEP` is that of the lines, which then is part of each instruction, or else zero.
    fn row<V, const STEP: usize>(lines: Lines<'_>, filter: &Filter<'_>, epilogue: Epilogue<'_>, out: &mut [f32]) {
        let lines = Lines { step: if STEP == 0 { lines.step } else { STEP }, ..lines };
        if V::LANES == 16 && out.len() > SHORT_TILE_PIXELS * filter.outputs {
            all_channels::<V, TILE_PIXELS>(lines, filter, epilogue, out);
        } else {
            all_channels::<V, SHORT_TILE_PIXELS>(lines, filter, epilogue, out);
        }
    }
}

#[inline(always)]
fn all_channels<V: Vector, const PIXELS: usize>(
    lines: Lines<'_>,
    filter: &Filter<'_>,
    epilogue: Epilogue<'_>,
    out: &mut [f32],
) {
    let mut channel = 0;
    while channel + 2 * V::LANES <= filter.outputs {
        tiles::<V, PIXELS, 2>(lines, filter, epilogue, (channel, V::LANES), out);
        channel += 2 * V::LANES;
    }
    if channel + V::LANES <= filter.outputs {
        tiles::<V, PIXELS, 1>(lines, filter, epilogue, (channel, V::LANES), out);
        channel += V::LANES;
    }
    if channel < filter.outputs {
        tiles::<V, PIXELS, 1>(lines, filter, epilogue, (channel, filter.outputs - channel), out);
    }
}

/// Computes, all along a row, so many vectors of channels from `channel` on. Each has `count` lanes in use.
#[inline(always)]
fn tiles<V: Vector, const PIXELS: usize, const VECTORS: usize>(
    lines: Lines<'_>,
    filter: &Filter<'_>,
    epilogue: Epilogue<'_>,
    (channel, count): (usize, usize),
    out: &mut [f32],
) {
    let (outputs, pixels) = (filter.outputs, out.len() / filter.outputs);
    let fits = (pixels.next_multiple_of(PIXELS) - 1) * lines.step + lines.depth <= lines.len
        && lines.values.len() / lines.len * lines.depth * outputs == filter.values.len()
        && channel + (VECTORS - 1) * V::LANES + count <= outputs
        && epilogue.residual.is_none_or(|residual| residual.len() == out.len());
    assert!(fits, "the tiles do not fit their operands");

    let (mut scale, mut bias) = ([V::splat(1.0); VECTORS], [V::zero(); VECTORS]);
    for vector in 0..VECTORS {
        if let Some(factors) = filter.scale {
            scale[vector] = V::read(&factors[channel + vector * V::LANES..]);
        }
        if let Some(terms) = epilogue.bias {
            bias[vector] = V::read(&terms[channel + vector * V::LANES..]);
        }
    }
    let (floor, ceiling) = match epilogue.activation {
        Some(Unary::Relu) => (0.0, f32::INFINITY),
        Some(Unary::Relu6) => (0.0, 6.0),
        _ => (f32::NEG_INFINITY, f32::INFINITY),
    };
    let (floor, ceiling) = (V::splat(floor), V::splat(ceiling));

    for first in (0..pixels).step_by(PIXELS) {
        let mut sums = [[V::zero(); VECTORS]; PIXELS];
        let mut tap = filter.values.as_ptr().wrapping_add(channel);
        for line in lines.values.chunks_exact(lines.len) {
            for at in first * lines.step..first * lines.step + lines.depth {
                // SAFETY: the assertion covers every tap's weights, and every window of the tile.
                unsafe {
                    let mut weights = [V::zero(); VECTORS];
                    for vector in 0..VECTORS {
                        weights[vector] = V::load_up_to(tap.add(vector * V::LANES), count);
                    }
                    for pixel in 0..PIXELS {
                        let value = V::splat(*line.as_ptr().add(at + pixel * lines.step));
                        for vector in 0..VECTORS {
                            sums[pixel][vector] = value.mul_add(weights[vector], sums[pixel][vector]);
                        }
                    }
                }
                tap = tap.wrapping_add(outputs);
            }
        }

        // Sums that a loop of varying length read would have to live in memory all along.
        let mut finished = [[V::zero(); VECTORS]; PIXELS];
        for pixel in 0..PIXELS {
            for vector in 0..VECTORS {
                finished[pixel][vector] = sums[pixel][vector].mul_add(scale[vector], bias[vector]);
            }
        }
        for (pixel, sums) in (first..pixels).zip(&finished) {
            for (vector, &(mut sum)) in sums.iter().enumerate() {
                let at = pixel * outputs + channel + vector * V::LANES;
                // SAFETY: the pixel exists, and the assertion covers its channels and the residual's.
                unsafe {
                    if let Some(residual) = epilogue.residual {
                        sum = sum.add(V::load_up_to(residual.as_ptr().add(at), count));
                    }
                    sum.at_least(floor).at_most(ceiling).store_up_to(out.as_mut_ptr().add(at), count);
                }
            }
        }
    }
}
