//! Common `f32` functions as Taylor series without branches, so that loops over them vectorize. Each is within a few
//! units in the last place.

use std::f32::consts::{FRAC_PI_2, FRAC_PI_4, PI};

use bytemuck::{cast_slice, cast_slice_mut};
use tfgraph_compute::{Unary, unary, unary_in_place};

use super::unary::map_bytes;

/// Elements that go through all passes of a function together, while they are in cache.
const BLOCK: usize = 1024;

/// The sum of `x^i / divisors[i]`.
#[inline(always)]
fn series<const N: usize>(x: f32, divisors: [f32; N]) -> f32 {
    divisors.iter().rev().map(|divisor| divisor.recip()).reduce(|sum, term| sum * x + term).unwrap_or_default()
}

fn blocks<'a>(x: &'a [u8], out: &'a mut [u8]) -> impl Iterator<Item = (&'a [f32], &'a mut [f32])> {
    cast_slice(x).chunks(BLOCK).zip(cast_slice_mut(out).chunks_mut(BLOCK))
}

pub(super) fn log1p(x: &[u8], out: &mut [u8]) {
    for (x, out) in blocks(x, out) {
        out.iter_mut().zip(x).for_each(|(out, x)| *out = 1.0 + x);
        unary_in_place(Unary::Log, out);
        for (out, &x) in out.iter_mut().zip(x) {
            // The ratio undoes the rounding of 1 + x.
            let rounded = (1.0 + x) - 1.0;
            *out = if rounded == 0.0 || x == f32::INFINITY { x } else { *out * (x / rounded) };
        }
    }
}

pub(super) fn expm1(x: &[u8], out: &mut [u8]) {
    for (x, out) in blocks(x, out) {
        unary(Unary::Exp, x, out);
        for (out, &x) in out.iter_mut().zip(x) {
            let near_zero = x * series(x, [1.0, 2.0, 6.0, 24.0, 120.0, 720.0, 5040.0, 40320.0]);
            *out = if x.abs() < 0.5 { near_zero } else { *out - 1.0 };
        }
    }
}

/// The sine of `x` plus this many quarter turns.
pub(super) fn sine<const QUARTERS: u32>(x: &[u8], out: &mut [u8]) {
    /// Up to here, a multiple of `HEAD` is exact.
    const LARGEST: f32 = 1e6;
    /// A quarter turn, as 33 bits and the rest.
    const HEAD: f64 = 1.570_796_326_734_125_6;
    const TAIL: f64 = 6.077_100_506_506_192e-11;
    /// Adding it leaves a rounded number in the low bits.
    const SHIFT: f32 = 12_582_912.0;
    if !cast_slice::<_, f32>(x).iter().fold(true, |all, x| all & (x.abs() <= LARGEST)) {
        return map_bytes(x, out, |x: f32| if QUARTERS == 0 { x.sin() } else { x.cos() });
    }
    map_bytes(x, out, |x: f32| {
        let shifted = x * std::f32::consts::FRAC_2_PI + SHIFT;
        let (turns, quadrant) = (f64::from(shifted - SHIFT), shifted.to_bits() + QUARTERS);
        let rest = (f64::from(x) - turns * HEAD - turns * TAIL) as f32;
        let sin = rest * series(rest * rest, [1.0, -6.0, 120.0, -5040.0, 362_880.0]);
        let cos = series(rest * rest, [1.0, -2.0, 24.0, -720.0, 40320.0, -3_628_800.0]);
        if quadrant & 1 == 0 { sin } else { cos }.to_bits() ^ (quadrant & 2) << 30
    });
}

#[inline(always)]
pub(super) fn atan2(y: f32, x: f32) -> f32 {
    const TAN_PI_8: f32 = 0.414_213_57;
    let is_steep = y.abs() > x.abs();
    let (low, high) = if is_steep { (x.abs(), y.abs()) } else { (y.abs(), x.abs()) };
    // Two zeros lie on the axis, and two infinities on the diagonal.
    let slope = if low == high { f32::from(u8::from(low != 0.0)) } else { low / high };
    let (base, rest) = if slope > TAN_PI_8 { (FRAC_PI_4, (slope - 1.0) / (slope + 1.0)) } else { (0.0, slope) };
    let angle = base + rest * series(rest * rest, [1.0, -3.0, 5.0, -7.0, 9.0, -11.0, 13.0, -15.0]);
    let angle = if is_steep { FRAC_PI_2 - angle } else { angle };
    if x.is_sign_negative() { PI - angle } else { angle }.copysign(y)
}

#[cfg(test)]
mod tests {
    use super::*;

    const EDGES: [f32; 7] = [0.0, -0.0, 1.0, -1.0, f32::INFINITY, f32::NEG_INFINITY, f32::NAN];

    /// Normal numbers of both signs and every magnitude up to `largest`.
    fn sweep(largest: f32) -> impl Iterator<Item = f32> + Clone {
        (1e-30f32.to_bits()..largest.to_bits()).step_by(40_009).map(f32::from_bits).flat_map(|x| [x, -x])
    }

    fn assert_close(got: f32, want: f64, x: f32) {
        let close = (f64::from(got) - want).abs() <= 4.0 * f64::from(f32::EPSILON) * want.abs();
        let same_sign = got.is_sign_negative() == want.is_sign_negative();
        assert!(
            ((close || got == want as f32) && same_sign) || (got.is_nan() && want.is_nan()),
            "at {x}: {got}, not {want}"
        );
    }

    fn check(function: fn(&[u8], &mut [u8]), exact: fn(f64) -> f64, largest: f32) {
        for x in [sweep(largest).chain([0.0, -0.0]).collect(), EDGES.to_vec()] {
            let mut out = x.clone();
            function(cast_slice(&x), cast_slice_mut(&mut out));
            x.into_iter().zip(out).for_each(|(x, got)| assert_close(got, exact(x.into()), x));
        }
    }

    #[test]
    fn functions_of_one_number_match_the_standard_library() {
        check(log1p, f64::ln_1p, 1e30);
        check(expm1, f64::exp_m1, 80.0);
        check(sine::<0>, f64::sin, 1e6);
        check(sine::<1>, f64::cos, 1e6);
    }

    #[test]
    fn atan2_matches_the_standard_library() {
        for (y, x) in sweep(1e30).chain(EDGES).flat_map(|y| EDGES.into_iter().chain([0.3, -7.0]).map(move |x| (y, x))) {
            assert_close(atan2(y, x), f64::from(y).atan2(x.into()), y);
        }
    }
}
