//! Pooling of images and volumes, with vectors across the channels.

use std::ops::Range;

use crate::parallel::for_each_rows;
use crate::simd::multiversion;
use crate::size::product;
use crate::{Axis, Parallel, Window};

/// What a window's values become.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Pooling {
    /// The greatest, or NaN if there is one. Padding is ignored.
    Max,
    /// The greatest, with zeros as the padding.
    MaxWithZeros,
    /// The mean. Padding is ignored.
    Average,
}

/// Pools each channel of `x`.
///
/// # Panics
/// If the sizes do not agree.
pub fn pool2d(op: Pooling, x: &[f32], window: &Window, channels: usize, out: &mut [f32], parallel: &dyn Parallel) {
    pool3d(op, x, (&Axis::pointwise(1), window), channels, out, parallel);
}

/// As [`pool2d`], for a batch of volumes: stacks of images, through which the window slides as `layers` says.
///
/// # Panics
/// If the sizes do not agree.
pub fn pool3d(
    op: Pooling,
    x: &[f32],
    (layers, window): (&Axis, &Window),
    channels: usize,
    out: &mut [f32],
    parallel: &dyn Parallel,
) {
    window.check([x.len(), out.len()], [product([layers.input, channels]), product([layers.output, channels])]);
    let work = (6 * out.len()).saturating_mul(window.size()).saturating_mul(layers.size);
    let axes = [*layers, window.rows, window.columns];
    for_each_rows(parallel, out, channels, work, |pixels, out| match op {
        Pooling::Average => pool_pixels::<true>(false, x, axes, pixels, out),
        _ => pool_pixels::<false>(op == Pooling::MaxWithZeros, x, axes, pixels, out),
    });
}

/// Sets `lines` to the first pixel of each input line that an output line reads.
fn find_lines([layers, rows, columns]: &[Axis; 3], line: usize, lines: &mut Vec<usize>) {
    let (plane, row) = (line / rows.output, line % rows.output);
    let (volume, layer) = (plane / layers.output, plane % layers.output);
    lines.clear();
    for z in layers.taps(layer).filter_map(|tap| layers.source(layer, tap)) {
        for y in rows.taps(row).filter_map(|tap| rows.source(row, tap)) {
            lines.push(((volume * layers.input + z) * rows.input + y) * columns.input);
        }
    }
}

multiversion! {
    fn pool_pixels<V, const AVERAGE: bool>(zeros: bool, x: &[f32], axes: [Axis; 3], pixels: Range<usize>, out: &mut [f32]) {
        let (columns, channels) = (axes[2], out.len() / pixels.len());
        let size = axes.iter().fold(1, |size, axis| axis.size.saturating_mul(size));
        let (mut line, mut column) = (pixels.start / columns.output, pixels.start % columns.output);
        let mut lines = Vec::new();
        for (index, out) in out.chunks_exact_mut(channels).enumerate() {
            if index == 0 || column == 0 {
                find_lines(&axes, line, &mut lines);
            }
            let across = columns.taps(column);
            let count = lines.len() * across.len();
            let initial = V::splat(if AVERAGE || zeros && count < size { 0.0 } else { f32::MIN });
            let (count, mut channel) = (V::splat(count as f32), 0);
            macro_rules! vectors {
                ($vectors:literal, $len:expr) => {
                    let mut results = [initial; $vectors];
                    for first in &lines {
                        for tap in across.clone() {
                            let pixel = first + column * columns.stride + tap * columns.dilation - columns.padding;
                            let values = &x[pixel * channels + channel..][..$len];
                            for (index, result) in results.iter_mut().enumerate() {
                                let value = V::read(&values[index * V::LANES..]);
                                *result = if AVERAGE { result.add(value) } else { result.max(value) };
                            }
                        }
                    }
                    for result in results {
                        if AVERAGE { result.div(count) } else { result }.write(&mut out[channel..]);
                        channel += V::LANES;
                    }
                };
            }
            while channel + 8 * V::LANES <= channels {
                vectors!(8, 8 * V::LANES);
            }
            while channel + 4 * V::LANES <= channels {
                vectors!(4, 4 * V::LANES);
            }
            while channel + V::LANES <= channels {
                vectors!(1, V::LANES);
            }
            while channel < channels {
                vectors!(1, channels - channel);
            }
            column += 1;
            if column == columns.output {
                (line, column) = (line + 1, 0);
            }
        }
    }
}

/// The gradient of max pooling: each output's goes to the first greatest value of its window, or its last NaN.
///
/// # Panics
/// If the sizes do not agree.
pub fn max_pool2d_gradient(
    x: &[f32],
    window: &Window,
    channels: usize,
    gradient: &[f32],
    out: &mut [f32],
    parallel: &dyn Parallel,
) {
    window.check([x.len(), gradient.len()], [channels; 2]);
    assert!(out.len() == x.len(), "the output does not fit the input");
    let [input, output] = [x.len(), gradient.len()].map(|len| len / window.batch.max(1));
    for_each_rows(parallel, out, input, (16 * gradient.len()).saturating_mul(window.size()), |images, out| {
        for (image, out) in images.zip(out.chunks_exact_mut(input)) {
            route_gradient(&x[image * input..][..input], window, channels, &gradient[image * output..][..output], out);
        }
    });
}

multiversion! {
    fn route_gradient<V>(x: &[f32], window: &Window, channels: usize, gradient: &[f32], out: &mut [f32]) {
        let (Window { rows, columns, .. }, mut starts) = (*window, Vec::new());
        out.fill(0.0);
        for (row, line) in gradient.chunks_exact((columns.output * channels).max(1)).enumerate() {
            for (column, shares) in line.chunks_exact(channels).enumerate() {
                starts.clear();
                for y in rows.taps(row).filter_map(|tap| rows.source(row, tap)) {
                    let sources = columns.taps(column).filter_map(|tap| columns.source(column, tap));
                    starts.extend(sources.map(|source| (y * columns.input + source) * channels));
                }
                for channel in (0..channels).step_by(V::LANES) {
                    let (mut best, mut chosen) = (V::splat(f32::NEG_INFINITY), V::zero());
                    for (tap, start) in starts.iter().enumerate() {
                        let (value, tap) = (V::read(&x[start + channel..start + channels]), V::splat(tap as f32));
                        chosen = V::select(value.equal(value), V::select(best.less(value), tap, chosen), tap);
                        best = best.max(value);
                    }
                    let share = V::read(&shares[channel..]);
                    for (tap, start) in starts.iter().enumerate() {
                        let sums = &mut out[start + channel..start + channels];
                        V::read(sums).add(V::select(chosen.equal(V::splat(tap as f32)), share, V::zero())).write(sums);
                    }
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{Threads, assert_close, at_each_level, noise};

    #[test]
    fn gradient_goes_to_the_first_maximum() {
        let (window, channels) = (Window::square([4, 21, 14], [3, 2, 1, 1]), 19);
        let x: Vec<f32> = noise(window.input_pixels() * channels, 3.0).into_iter().map(f32::round).collect();
        let (gradient, mut want) = (noise(window.output_pixels() * channels, 1.0), vec![0.0; x.len()]);
        for (index, share) in gradient.iter().enumerate() {
            let places = window.reads(index / channels).map(|(pixel, _)| pixel * channels + index % channels);
            want[places.reduce(|best, at| if x[at] > x[best] { at } else { best }).unwrap()] += share;
        }
        at_each_level(|| {
            let mut got = vec![f32::NAN; want.len()];
            max_pool2d_gradient(&x, &window, channels, &gradient, &mut got, &Threads);
            assert_close(&got, &want, window);
        });
    }

    #[test]
    fn matches_naive() {
        for (slide, channels) in [([3, 2, 1, 1], 211), ([2, 2, 1, 0], 3), ([3, 1, 1, 2], 40)] {
            let window = Window::square([2, 9, 14], slide);
            let x = noise(window.input_pixels() * channels, 1.0);
            for op in [Pooling::Max, Pooling::MaxWithZeros, Pooling::Average] {
                let one = |index: usize| {
                    let read = |(pixel, _)| x[pixel * channels + index % channels];
                    let mut values: Vec<f32> = window.reads(index / channels).map(read).collect();
                    match op {
                        Pooling::Average => return values.iter().sum::<f32>() / values.len() as f32,
                        Pooling::MaxWithZeros => values.resize(window.size(), 0.0),
                        Pooling::Max => {}
                    }
                    values.into_iter().fold(f32::MIN, f32::max)
                };
                let want: Vec<f32> = (0..window.output_pixels() * channels).map(one).collect();
                at_each_level(|| {
                    let mut got = vec![0.0; want.len()];
                    pool2d(op, &x, &window, channels, &mut got, &Threads);
                    assert_close(&got, &want, (op, window));
                });
            }
        }
    }
}
