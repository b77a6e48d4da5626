//! The three transforms along one axis.
//!
//! A line of `N` values is evaluated at zero, at pairs of opposite points and at infinity, in that order. With a
//! filter of `taps`, it gives `N + 1 - taps` outputs. A line of one value is left as it is.

use crate::simd::Vector;

pub(super) const LONGEST: usize = 8;
pub(super) type Line<V> = [V; LONGEST];

/// The positive point of each pair. Those for six round several times less than the usual 1 and 2.
#[inline(always)]
const fn points(len: usize) -> [f32; 3] {
    match len {
        6 => [0.625, 1.5, 0.0],
        _ => [1.0, 0.5, 2.0],
    }
}

/// The weight of each of a filter's taps in each value of its line.
pub(super) fn filter_matrix(len: usize, taps: usize) -> Line<Line<f32>> {
    let mut matrix = [[0.0; LONGEST]; LONGEST];
    matrix[len - 1][taps - 1] = 1.0;
    if len == 1 {
        return matrix;
    }
    let points = &points(len).map(f64::from)[..len / 2 - 1];
    let distances =
        |at: f64| points.iter().filter(|&&point| point != at).map(|point| at * at - point * point).product::<f64>();
    matrix[0][0] = (1.0 / distances(0.0)) as f32;
    for (pair, &point) in points.iter().enumerate() {
        for (row, signed) in [(2 * pair + 1, point), (2 * pair + 2, -point)] {
            matrix[row] =
                std::array::from_fn(|tap| (signed.powi(tap as i32) / (2.0 * point * point * distances(point))) as f32);
        }
    }
    matrix
}

/// Applies the product of `x² - point²`, for all points but the one skipped, to every other value from `first` on.
#[inline(always)]
fn vanishing<V: Vector, const N: usize>(line: &Line<V>, first: usize, skipped: usize) -> V {
    let mut values = [line[first], line[first + 2], line[first + 4], line[(first + 6) % LONGEST]];
    for pair in 0..3 {
        if pair < N / 2 - 1 && pair != skipped {
            let factor = V::splat(-points(N)[pair] * points(N)[pair]);
            // What is computed beyond the values in use is dead code.
            values = [
                values[0].mul_add(factor, values[1]),
                values[1].mul_add(factor, values[2]),
                values[2].mul_add(factor, values[3]),
                values[3],
            ];
        }
    }
    values[0]
}

#[inline(always)]
pub(super) fn input<V: Vector, const N: usize>(line: Line<V>) -> Line<V> {
    let mut out = line;
    if N > 1 {
        (out[0], out[N - 1]) = (vanishing::<V, N>(&line, 0, N), vanishing::<V, N>(&line, 1, N));
        for pair in 0..N / 2 - 1 {
            let (even, odd) = (vanishing::<V, N>(&line, 2, pair), vanishing::<V, N>(&line, 1, pair));
            out[2 * pair + 1] = odd.mul_add(V::splat(points(N)[pair]), even);
            out[2 * pair + 2] = odd.mul_add(V::splat(-points(N)[pair]), even);
        }
    }
    out
}

#[inline(always)]
pub(super) fn output<V: Vector, const N: usize, const M: usize>(line: Line<V>) -> [V; M] {
    let mut out = [line[0]; M];
    for pair in 0..(N / 2).saturating_sub(1) {
        let (plus, minus, mut power) = (line[2 * pair + 1], line[2 * pair + 2], 1.0);
        let terms = [plus.add(minus), plus.sub(minus)];
        out[0] = out[0].add(terms[0]);
        for index in 1..M {
            power *= points(N)[pair];
            out[index] = match pair {
                0 if index + 1 < M => terms[index % 2].mul(V::splat(power)),
                0 => terms[index % 2].mul_add(V::splat(power), line[N - 1]),
                _ => terms[index % 2].mul_add(V::splat(power), out[index]),
            };
        }
    }
    out
}
