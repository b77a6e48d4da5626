//! Finding values in a slice.

use crate::simd::multiversion;

/// The index of the first value that is greater than `bar` or NaN. If `bar` is NaN, that is any value.
pub fn first_above(values: &[f32], bar: f32) -> Option<usize> {
    let start = skip_below(values, bar);
    let offset = values[start..].iter().position(|value| value.partial_cmp(&bar).is_none_or(|order| order.is_gt()))?;
    Some(start + offset)
}

multiversion! {
    /// How many values, in whole vectors, are certainly not above the bar.
    fn skip_below<V>(values: &[f32], bar: f32) -> usize {
        // Raising a value to the bar leaves the bar, unless it is greater or NaN.
        let (bars, one, mut skipped) = (V::splat(bar), V::splat(1.0), 0);
        for run in values.chunks_exact(V::LANES) {
            let is_below = V::read(run).at_least(bars).equal(bars);
            if V::any(V::select(is_below, V::zero(), one).equal(one)) {
                break;
            }
            skipped += V::LANES;
        }
        skipped
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{at_each_level, noise};

    #[test]
    fn finds_what_is_greater_or_nan_wherever_it_lies() {
        at_each_level(|| {
            for (at, value) in (0..70).zip([1.5, f32::NAN, f32::INFINITY].into_iter().cycle()) {
                let mut values = noise(70, 1.0);
                values[at / 2] = 1.0;
                assert_eq!(first_above(&values, 1.0), None);
                (values[at], values[69]) = (value, value);
                assert_eq!(first_above(&values, 1.0), Some(at));
            }
            assert_eq!(first_above(&[0.0; 40], -0.0), None);
            assert_eq!(first_above(&[0.0; 40], f32::NAN), Some(0));
        });
    }
}
