//! Softmax and layer normalization of contiguous rows.

use crate::parallel::for_each_rows;
use crate::simd::{Vector, multiversion};
use crate::{Parallel, Reduction, math};

/// The work of one element, in multiply-adds of a matrix product.
const ELEMENT_WORK: usize = 32;

/// Replaces each row of `width` values with its softmax.
pub fn softmax(x: &mut [f32], width: usize, parallel: &dyn Parallel) {
    for_each_rows(parallel, x, width, ELEMENT_WORK * x.len(), |_, x| softmax_rows(x, width, false));
}

/// Replaces each row of `width` values with the logarithm of its softmax.
pub fn log_softmax(x: &mut [f32], width: usize, parallel: &dyn Parallel) {
    for_each_rows(parallel, x, width, ELEMENT_WORK * x.len(), |_, x| softmax_rows(x, width, true));
}

/// Gives `e^(x - top)` of up to a vector of values, and leaves that in their place, or else its logarithm.
#[inline(always)]
fn exponentiate<V: Vector>(x: &mut [f32], top: f32, logarithm: bool) -> V {
    let shifted = V::read_or(x, V::splat(f32::NEG_INFINITY)).sub(V::splat(top));
    let power = math::exp_bounded(shifted);
    if logarithm { shifted } else { power }.write(x);
    power
}

/// The greatest value, or any if there is a NaN, which makes the row's sum one anyway.
#[inline(always)]
fn greatest<V: Vector>(row: &[f32]) -> f32 {
    let lowest = V::splat(f32::NEG_INFINITY);
    let (mut tops, pairs) = ([lowest; 2], row.chunks_exact(2 * V::LANES));
    for rest in pairs.remainder().chunks(V::LANES) {
        tops[0] = tops[0].at_least(V::read_or(rest, lowest));
    }
    for pair in pairs {
        tops = [tops[0].at_least(V::read(pair)), tops[1].at_least(V::read(&pair[V::LANES..]))];
    }
    let (mut lanes, mut width) = (tops[0].at_least(tops[1]).to_array(), V::LANES);
    while width > 1 {
        width /= 2;
        for lane in 0..width {
            lanes[lane] = if lanes[lane] > lanes[lane + width] { lanes[lane] } else { lanes[lane + width] };
        }
    }
    lanes[0]
}

multiversion! {
    fn softmax_rows<V>(x: &mut [f32], width: usize, logarithm: bool) {
        for row in x.chunks_exact_mut(width) {
            let (top, mut sum) = (greatest::<V>(row), V::zero());
            let (runs, rest) = row.split_at_mut(width - width % V::Interleaved::LANES);
            let mut sums = V::Interleaved::zero();
            for run in runs.chunks_exact_mut(V::Interleaved::LANES) {
                sums = sums.add(exponentiate(run, top, logarithm));
            }
            for part in rest.chunks_mut(V::LANES) {
                sum = sum.add(exponentiate(part, top, logarithm));
            }
            let sum = sum.sum() + sums.sum();
            let (factor, addend) = if logarithm { (1.0, -sum.ln()) } else { (1.0 / sum, 0.0) };
            for part in row.chunks_mut(V::LANES) {
                V::read(part).mul_add(V::splat(factor), V::splat(addend)).write(part);
            }
        }
    }
}

/// Writes `(x - mean) / sqrt(variance + epsilon) * scale + offset` for each row, which is as long as `scale`.
///
/// # Panics
/// If the sizes do not agree.
pub fn layer_norm(x: &[f32], scale: &[f32], offset: &[f32], epsilon: f32, out: &mut [f32], parallel: &dyn Parallel) {
    let width = scale.len();
    assert!(x.len() == out.len() && offset.len() == width && x.len().is_multiple_of(width), "the sizes do not agree");
    for_each_rows(parallel, out, width, ELEMENT_WORK * x.len(), |rows, out| {
        layer_norm_rows(&x[rows.start * width..rows.end * width], scale, offset, epsilon, out);
    });
}

multiversion! {
    fn layer_norm_rows<V>(x: &[f32], scale: &[f32], offset: &[f32], epsilon: f32, out: &mut [f32]) {
        let width = scale.len();
        for (row, out) in x.chunks_exact(width).zip(out.chunks_exact_mut(width)) {
            let (mean, mut squares) = (V::splat(Reduction::Sum.of::<V>(row) / width as f32), V::zero());
            for part in row.chunks(V::LANES) {
                let centred = V::read_or(part, mean).sub(mean);
                squares = squares.add(centred.mul(centred));
            }
            let factor = V::splat(1.0 / (squares.sum() / width as f32 + epsilon).sqrt());
            for at in (0..width).step_by(V::LANES) {
                let (centred, factor) = (V::read(&row[at..]).sub(mean), factor.mul(V::read(&scale[at..])));
                centred.mul_add(factor, V::read(&offset[at..])).write(&mut out[at..]);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{Threads, assert_close, at_each_level, noise};

    #[test]
    fn softmax_matches_naive() {
        at_each_level(|| {
            for width in [2, 8, 37, 300] {
                let mut x = noise(50 * width, 20.0);
                (x[0], x[width]) = (f32::NEG_INFINITY, f32::NAN);
                let logs = |row: &[f32]| {
                    let total = row.iter().map(|&x| f64::from(x).exp()).sum::<f64>().ln();
                    row.iter().map(|&x| (f64::from(x) - total) as f32).collect::<Vec<_>>()
                };
                let (want, mut got): (Vec<f32>, _) = (x.chunks(width).flat_map(logs).collect(), x.clone());
                log_softmax(&mut got, width, &Threads);
                assert_close(&got, &want, width);
                softmax(&mut x, width, &Threads);
                assert_close(&x, &want.iter().map(|x| x.exp()).collect::<Vec<_>>(), width);
            }
        });
    }

    #[test]
    fn layer_norm_matches_naive() {
        at_each_level(|| {
            for width in [1, 16, 203] {
                let (x, scale, offset) = (noise(50 * width, 3.0), noise(width, 1.0), noise(width, 1.0));
                let normalize = |row: &[f32]| {
                    let mean = row.iter().sum::<f32>() / width as f32;
                    let spread = (row.iter().map(|x| (x - mean).powi(2)).sum::<f32>() / width as f32 + 1e-3).sqrt();
                    (0..width).map(|i| (row[i] - mean) / spread * scale[i] + offset[i]).collect::<Vec<_>>()
                };
                let mut got = vec![0.0; x.len()];
                layer_norm(&x, &scale, &offset, 1e-3, &mut got, &Threads);
                assert_close(&got, &x.chunks(width).flat_map(normalize).collect::<Vec<_>>(), width);
            }
        });
    }
}
