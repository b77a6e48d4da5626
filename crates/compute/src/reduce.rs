//! Reductions over one axis.

use crate::parallel::{SharedOut, for_each_rows, run_tasks, share, task_count};
use crate::simd::{Vector, multiversion};
use crate::size::product;
use crate::{Parallel, Scratch};

/// How values are combined. NaN goes through `Max` and `Min`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reduction {
    /// The sum.
    Sum,
    /// The sum over the count.
    Mean,
    /// The greatest.
    Max,
    /// The least.
    Min,
}

/// Sums are taken in runs of this many vectors, which keeps the rounding error of a long one small.
const RUN: usize = 256;

impl Reduction {
    #[inline(always)]
    fn identity<V: Vector>(self) -> V {
        V::splat(match self {
            Self::Sum | Self::Mean => 0.0,
            Self::Max => f32::NEG_INFINITY,
            Self::Min => f32::INFINITY,
        })
    }

    #[inline(always)]
    fn combine<V: Vector>(self, a: V, b: V) -> V {
        match self {
            Self::Sum | Self::Mean => a.add(b),
            Self::Max => a.max(b),
            Self::Min => a.min(b),
        }
    }

    /// Combines all of `x`. For `Mean` this is the sum.
    #[inline(always)]
    pub(crate) fn of<V: Vector>(self, x: &[f32]) -> f32 {
        let mut total = self.identity::<V>();
        for run in x.chunks(RUN * V::LANES) {
            let (mut parts, groups) = ([self.identity::<V>(); 4], run.chunks_exact(4 * V::LANES));
            for rest in groups.remainder().chunks(V::LANES) {
                parts[0] = self.combine(parts[0], V::read_or(rest, self.identity()));
            }
            for group in groups {
                for (index, part) in parts.iter_mut().enumerate() {
                    *part = self.combine(*part, V::read(&group[index * V::LANES..]));
                }
            }
            let run = self.combine(self.combine(parts[0], parts[1]), self.combine(parts[2], parts[3]));
            total = self.combine(total, run);
        }
        let lanes = total.to_array().into_iter().take(V::LANES);
        match self {
            Self::Sum | Self::Mean => total.sum(),
            Self::Max => lanes.fold(f32::NEG_INFINITY, |a, b| if b > a || b.is_nan() { b } else { a }),
            Self::Min => lanes.fold(f32::INFINITY, |a, b| if b < a || b.is_nan() { b } else { a }),
        }
    }
}

/// Reduces the middle axis of `x`, whose shape is `[outer, len, inner]`, into `out` of `[outer, inner]`.
///
/// # Panics
/// If the sizes do not agree.
pub fn reduce(op: Reduction, x: &[f32], [outer, len, inner]: [usize; 3], out: &mut [f32], parallel: &dyn Parallel) {
    assert!(
        out.len() == product([outer, inner]) && x.len() == product([out.len(), len]),
        "the shape does not fit the slices"
    );
    let work = 8 * x.len();
    // The pieces do not depend on the number of threads, so neither does the rounding.
    let pieces = if outer < 8 { (x.len() / outer.max(1) / 16_384).min(len / 32).min(16) } else { 0 };
    if pieces >= 2 {
        let mut partial = Scratch::new(outer * pieces * inner);
        let (units, shared) = (outer * pieces, SharedOut::new(&mut partial));
        let tasks = task_count(parallel, work).min(units);
        run_tasks(parallel, tasks, |task| {
            for unit in share(units, tasks, task) {
                let rows = share(len, pieces, unit % pieces);
                let x = &x[(unit / pieces * len + rows.start) * inner..][..rows.len() * inner];
                // SAFETY: each unit has its own row of the partial results.
                reduce_serially(op, x, rows.len(), inner, unsafe { shared.slice(unit * inner..(unit + 1) * inner) });
            }
        });
        reduce_serially(op, &partial, pieces, inner, out);
    } else {
        for_each_rows(parallel, out, inner, work, |rows, out| {
            reduce_serially(op, &x[rows.start * len * inner..rows.end * len * inner], len, inner, out);
        });
    }
    if op == Reduction::Mean {
        out.iter_mut().for_each(|sum| *sum /= len as f32);
    }
}

multiversion! {
    fn reduce_serially<V>(op: Reduction, x: &[f32], len: usize, inner: usize, out: &mut [f32]) {
        match op {
            Reduction::Sum | Reduction::Mean => reduce_with::<V>(Reduction::Sum, x, len, inner, out),
            Reduction::Max => reduce_with::<V>(Reduction::Max, x, len, inner, out),
            Reduction::Min => reduce_with::<V>(Reduction::Min, x, len, inner, out),
        }
    }
}

#[inline(always)]
fn reduce_with<V: Vector>(op: Reduction, x: &[f32], len: usize, inner: usize, out: &mut [f32]) {
    /// Rows are taken in bands, so that memory is read almost in sequence.
    const BAND: usize = 32;
    if inner == 1 {
        for (index, out) in out.iter_mut().enumerate() {
            *out = op.of::<V>(&x[index * len..][..len]);
        }
        return;
    }
    for (index, out) in out.chunks_exact_mut(inner).enumerate() {
        out.fill(op.identity::<V>().to_array()[0]);
        for band in x[index * len * inner..][..len * inner].chunks(BAND * inner) {
            let mut column = 0;
            while column + 4 * V::LANES <= inner {
                let mut parts = [op.identity::<V>(); 4];
                for row in band.chunks_exact(inner) {
                    let row = &row[column..][..4 * V::LANES];
                    for (index, part) in parts.iter_mut().enumerate() {
                        *part = op.combine(*part, V::read(&row[index * V::LANES..]));
                    }
                }
                for part in parts {
                    op.combine(V::read(&out[column..]), part).write(&mut out[column..]);
                    column += V::LANES;
                }
            }
            while column < inner {
                let mut part = op.identity::<V>();
                for row in band.chunks_exact(inner) {
                    part = op.combine(part, V::read(&row[column..]));
                }
                op.combine(V::read(&out[column..]), part).write(&mut out[column..]);
                column += V::LANES;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{Threads, assert_close, at_each_level, noise};

    #[test]
    fn matches_naive() {
        at_each_level(|| {
            for shape in [[1, 100_003, 1], [9, 37, 1], [2, 1500, 75], [30, 40, 70], [3, 5, 2], [2, 0, 3], [2, 0, 1]] {
                let [outer, len, inner] = shape;
                let mut x = noise(outer * len * inner, 1.0);
                if outer > 1 && len > 0 {
                    x[inner] = f32::NAN;
                }
                for op in [Reduction::Sum, Reduction::Mean, Reduction::Max, Reduction::Min] {
                    let one = |at: usize| {
                        let values = (0..len).map(|row| f64::from(x[(at / inner * len + row) * inner + at % inner]));
                        let sum: f64 = values.clone().sum();
                        (match op {
                            Reduction::Mean => sum / len as f64,
                            Reduction::Max if !sum.is_nan() => values.fold(f64::NEG_INFINITY, f64::max),
                            Reduction::Min if !sum.is_nan() => values.fold(f64::INFINITY, f64::min),
                            _ => sum,
                        }) as f32
                    };
                    let mut got = vec![0.0; outer * inner];
                    reduce(op, &x, shape, &mut got, &Threads);
                    assert_close(&got, &(0..got.len()).map(one).collect::<Vec<_>>(), (op, shape));
                }
            }
        });
    }
}
