//! Transcendental functions of a vector. The coefficients are minimax fits of the relative error.

use std::f32::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI, LOG2_E, SQRT_2};

use crate::simd::Vector;

/// ln 2 in two parts, the first with few enough bits that its product with an exponent is exact.
const LN_2_HIGH: f32 = 0.693_359_4;
const LN_2_LOW: f32 = -2.121_944_4e-4;
/// Adding this rounds to an integer and leaves it, with an exponent's bias, in the lowest bits.
const ROUNDER: f32 = 12_582_912.0 + 127.0;

/// A polynomial, highest power first.
#[inline(always)]
fn polynomial<V: Vector, const N: usize>(x: V, coefficients: [f32; N]) -> V {
    let mut sum = V::splat(coefficients[0]);
    for &coefficient in &coefficients[1..] {
        sum = sum.mul_add(x, V::splat(coefficient));
    }
    sum
}

/// Splits `x` into `n ln 2 + r`. Returns `n + ROUNDER` and `r`.
#[inline(always)]
fn reduce<V: Vector>(x: V) -> (V, V) {
    let rounded = x.mul_add(V::splat(LOG2_E), V::splat(ROUNDER));
    let n = rounded.sub(V::splat(ROUNDER));
    (rounded, n.mul_add(V::splat(-LN_2_LOW), n.mul_add(V::splat(-LN_2_HIGH), x)))
}

/// `(e^r - 1) / r` for a reduced `r`.
#[inline(always)]
fn exp_slope<V: Vector>(r: V) -> V {
    polynomial(r, [0.001_381_455_8, 0.008_368_736, 0.041_668_39, 0.166_665_21, 0.499_999_94, 1.0])
}

#[inline(always)]
pub(crate) fn exp<V: Vector>(x: V) -> V {
    let (rounded, r) = reduce(x.at_least(V::splat(-104.0)).at_most(V::splat(89.0)));
    // The power of two is applied in halves, as it alone may lie outside the range of floats.
    let half = rounded.sub(V::splat(ROUNDER)).mul_add(V::splat(0.5), V::splat(ROUNDER));
    let other_half = rounded.sub(half).add(V::splat(ROUNDER));
    exp_slope(r).mul_add(r, V::splat(1.0)).mul(half.bits_to_exponent()).mul(other_half.bits_to_exponent())
}

/// `e^x` for `x <= 89`, cheaper than [`exp`]: zero below -87.7 and infinite above 88.4.
#[inline(always)]
pub(crate) fn exp_bounded<V: Vector>(x: V) -> V {
    let (near_one, power) = exp_factors(x);
    near_one.mul(power)
}

#[inline(always)]
fn exp_factors<V: Vector>(x: V) -> (V, V) {
    let (rounded, r) = reduce(x.at_least(V::splat(-88.0)));
    let fit = [0.008_290_281_5, 0.041_898_098, 0.166_676_37, 0.499_991_48, 0.999_999_7, 1.0];
    (polynomial(r, fit), rounded.bits_to_exponent())
}

/// `e^x - 1` for `x <= 0`.
#[inline(always)]
fn exp_minus_one<V: Vector>(x: V) -> V {
    let (rounded, r) = reduce(x.at_least(V::splat(-30.0)));
    let power = rounded.bits_to_exponent();
    exp_slope(r).mul(r).mul_add(power, power.sub(V::splat(1.0)))
}

#[inline(always)]
pub(crate) fn elu<V: Vector>(x: V) -> V {
    V::select(x.less(V::zero()), exp_minus_one(x.at_most(V::zero())), x)
}

#[inline(always)]
pub(crate) fn selu<V: Vector>(x: V) -> V {
    elu(x).mul(V::select(x.less(V::zero()), V::splat(1.758_099_3), V::splat(1.050_701)))
}

/// `2 atanh(s)`, which is `ln((1 + s) / (1 - s))`, for `|s| < 0.172`.
#[inline(always)]
fn twice_atanh<V: Vector>(s: V) -> V {
    let square = s.mul(s);
    polynomial(square, [0.298_721_58, 0.399_775_27, 0.666_667_76]).mul(square).mul_add(s, s.add(s))
}

#[inline(always)]
pub(crate) fn log<V: Vector>(x: V) -> V {
    let one = V::splat(1.0);
    let subnormal = x.less(V::splat(f32::MIN_POSITIVE));
    let normal = V::select(subnormal, x.mul(V::splat(8_388_608.0)), x);
    let exponent = normal.exponent_bits().sub(V::select(subnormal, V::splat(150.0), V::splat(127.0)));
    let mantissa = normal.and(V::splat(f32::from_bits(0x007f_ffff))).xor(one);
    let low = mantissa.less(V::splat(SQRT_2));
    let mantissa = V::select(low, mantissa, mantissa.mul(V::splat(0.5)));
    let exponent = V::select(low, exponent, exponent.add(one));
    let fraction = twice_atanh(mantissa.sub(one).div(mantissa.add(one)));
    let y = exponent.mul_add(V::splat(LN_2_HIGH), exponent.mul_add(V::splat(LN_2_LOW), fraction));
    let y = V::select(x.less(V::splat(f32::INFINITY)), y, x);
    let y = V::select(x.less(V::zero()), V::splat(f32::NAN), y);
    V::select(x.equal(V::zero()), V::splat(f32::NEG_INFINITY), y)
}

#[inline(always)]
pub(crate) fn softplus<V: Vector>(x: V) -> V {
    let small = exp(x.abs().neg());
    let series = twice_atanh(small.div(small.add(V::splat(2.0))));
    V::select(small.less(V::splat(0.4)), series, log(small.add(V::splat(1.0)))).add(x.at_least(V::zero()))
}

/// `numerator * sigmoid(x)`.
#[inline(always)]
pub(crate) fn times_sigmoid<V: Vector>(numerator: V, x: V) -> V {
    let (near_one, power) = exp_factors(x.neg().at_most(V::splat(89.0)));
    numerator.div(near_one.mul_add(power, V::splat(1.0)))
}

#[inline(always)]
pub(crate) fn tanh<V: Vector>(x: V) -> V {
    let (size, square, one) = (x.abs(), x.mul(x), V::splat(1.0));
    let series = polynomial(square, [-0.005_717_037, 0.020_650_579, -0.053_743_497, 0.133_314_91, -0.333_332_84]);
    let near = series.mul(square).mul_add(size, size);
    let decay = exp_bounded(size.mul(V::splat(-2.0)));
    V::select(size.less(V::splat(0.625)), near, one.sub(decay).div(one.add(decay))).times_sign_of(x)
}

/// `erfc(x) e^(x^2)` for `0 <= x <= 10.1`.
#[inline(always)]
fn scaled_erfc<V: Vector>(x: V) -> V {
    const FIT: [f32; 9] = [
        -0.059_097_92,
        0.048_324_894,
        0.095_328_726,
        -0.103_000_596,
        -0.171_868_06,
        0.145_740_91,
        0.558_939_2,
        0.687_160_97,
        0.510_791_36,
    ];
    let t = V::splat(2.0).div(x.add(V::splat(2.0)));
    polynomial(t.sub(V::splat(0.5)), FIT).mul(t)
}

#[inline(always)]
pub(crate) fn erfc<V: Vector>(x: V) -> V {
    let size = x.abs().at_most(V::splat(10.1));
    // The square of the upper half of the bits is exact; rounding the whole square would cost 60 ulp.
    let high = size.and(V::splat(f32::from_bits(0xffff_f000)));
    let rest = high.sub(size).mul(high.add(size));
    let correction = polynomial(rest, [1.0 / 24.0, 1.0 / 6.0, 0.5, 1.0, 1.0]);
    let tail = scaled_erfc(size).mul(correction).mul(exp(high.mul(high).neg()));
    V::select(x.less(V::zero()), V::splat(2.0).sub(tail), tail)
}

#[inline(always)]
pub(crate) fn erf<V: Vector>(x: V) -> V {
    const FIT: [f32; 7] =
        [7.853_858e-5, -8.010_192_5e-4, 0.005_188_327_7, -0.026_853_811, 0.112_835_854, -0.376_126_26, FRAC_2_SQRT_PI];
    let size = x.abs().at_most(V::splat(5.0));
    let square = size.mul(size);
    let far = V::splat(1.0).sub(scaled_erfc(size).mul(exp_bounded(square.neg())));
    V::select(size.less(V::splat(1.0)), polynomial(square, FIT).mul(size), far).times_sign_of(x)
}

/// `x Φ(x)`, with the normal distribution's Φ.
#[inline(always)]
pub(crate) fn gelu<V: Vector>(x: V) -> V {
    let size = x.abs().mul(V::splat(FRAC_1_SQRT_2)).at_most(V::splat(10.1));
    let tail = scaled_erfc(size).mul(exp_bounded(size.mul(size).neg())).mul(V::splat(0.5));
    x.mul(V::select(x.less(V::zero()), tail, V::splat(1.0).sub(tail)))
}
