//! Adding up scattered rows of a table.

use crate::prefetch;
use crate::simd::multiversion;

multiversion! {
    /// `out` becomes the sum of the listed rows of `table`, in their order, over `divisor`. Rows are as long as `out`.
    /// With each row that is added, one of those needed `later` is asked for.
    ///
    /// # Panics
    /// If a row does not exist.
    pub fn sum_rows<V>(table: &[f32], rows: &[usize], later: &[usize], divisor: f32, out: &mut [f32]) {
        /// So many vectors of sums stay in registers through all rows.
        const VECTORS: usize = 4;
        let (width, divisor, mut column) = (out.len(), V::splat(divisor), 0);
        macro_rules! vectors {
            ($vectors:expr, $len:expr) => {
                let mut sums = [V::zero(); $vectors];
                for (index, row) in rows.iter().enumerate() {
                    if let Some(row) = later.get(index) {
                        prefetch(&table[row * width + column..][..$len]);
                    }
                    let values = &table[row * width + column..][..$len];
                    for (vector, sum) in sums.iter_mut().enumerate() {
                        *sum = sum.add(V::read(&values[vector * V::LANES..]));
                    }
                }
                for sum in sums {
                    sum.div(divisor).write(&mut out[column..]);
                    column += V::LANES;
                }
            };
        }
        while column + VECTORS * V::LANES <= width {
            vectors!(VECTORS, VECTORS * V::LANES);
        }
        while column < width {
            vectors!(1, V::LANES.min(width - column));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{at_each_level, noise};

    #[test]
    fn matches_naive() {
        for (width, rows) in [(1, &[3, 3, 0][..]), (16, &[]), (83, &[4, 1, 2, 1]), (128, &[2])] {
            let table = noise(5 * width, 1.0);
            let sum = |column: usize| rows.iter().fold(0.0, |sum, row| sum + table[row * width + column]);
            let want: Vec<f32> = (0..width).map(|column| sum(column) / 3.0).collect();
            at_each_level(|| {
                let mut got = vec![f32::NAN; width];
                sum_rows(&table, rows, &[4, 0], 3.0, &mut got);
                assert_eq!(got, want);
            });
        }
    }
}
