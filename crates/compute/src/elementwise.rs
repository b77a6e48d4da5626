//! Functions applied to each element of slices, on the calling thread.

use crate::math;
use crate::simd::{Vector, multiversion};

/// A function of one value. NaN goes through every one.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Unary {
    /// `|x|`
    Abs,
    /// `-x`
    Neg,
    /// `x²`
    Square,
    /// `√x`
    Sqrt,
    /// `1 / √x`
    Rsqrt,
    /// `1 / x`
    Reciprocal,
    /// `eˣ`
    Exp,
    /// `ln x`
    Log,
    /// `tanh x`
    Tanh,
    /// `1 / (1 + e⁻ˣ)`
    Sigmoid,
    /// The error function.
    Erf,
    /// `1 - erf x`
    Erfc,
    /// `max(x, 0)`
    Relu,
    /// `min(max(x, 0), 6)`
    Relu6,
    /// `x` if positive, and otherwise `x` times this slope.
    LeakyRelu(f32),
    /// `x` if positive, and otherwise `eˣ - 1`.
    Elu,
    /// ELU with the two self-normalizing scales.
    Selu,
    /// `ln(1 + eˣ)`
    Softplus,
    /// `x / (1 + |x|)`
    Softsign,
    /// `x sigmoid(x)`
    Swish,
    /// `x min(max(x + 3, 0), 6) / 6`
    HardSwish,
    /// `x erfc(-x / √2) / 2`
    Gelu,
}

/// A function of two values. NaN goes through `Max` and `Min`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Binary {
    /// `a + b`
    Add,
    /// `a - b`
    Sub,
    /// `a b`
    Mul,
    /// `a / b`
    Div,
    /// The greater.
    Max,
    /// The lesser.
    Min,
    /// `(a - b)²`
    SquaredDifference,
    /// `a` where `b` is positive, and otherwise zero: ReLU's gradient.
    ReluGrad,
    /// `b a (1 - a)`: the gradient `b` through a sigmoid that gave `a`.
    SigmoidGrad,
    /// `b (1 - a²)`: the gradient `b` through a tanh that gave `a`.
    TanhGrad,
}

/// Where an operand of [`binary`] comes from.
#[derive(Clone, Copy, Debug)]
pub enum Operand<'a> {
    /// A value for each element of the output. A shorter slice, whose length divides the output's, repeats.
    Slice(&'a [f32]),
    /// One value for all.
    Scalar(f32),
    /// What the output holds before the call.
    Output,
}

/// `out[i] = op(x[i])`.
///
/// # Panics
/// If the lengths differ.
pub fn unary(op: Unary, x: &[f32], out: &mut [f32]) {
    assert_eq!(x.len(), out.len());
    // SAFETY: both are one row of that length.
    unsafe { unary_rows(op, x.as_ptr(), out.as_mut_ptr(), 1, x.len(), 0) }
}

/// `x[i] = op(x[i])`.
pub fn unary_in_place(op: Unary, x: &mut [f32]) {
    let start = x.as_mut_ptr();
    // SAFETY: one row of that length.
    unsafe { unary_rows(op, start, start, 1, x.len(), 0) }
}

multiversion! {
    /// Applies `op` to `rows` runs of `width` values that start `stride` apart.
    /// # Safety
    /// Both pointers reach all those values, and are equal or do not overlap.
    pub(crate) unsafe fn unary_rows<V>(op: Unary, from: *const f32, to: *mut f32, rows: usize, width: usize, stride: usize) {
        let (rows, width) = if stride == width { (1, rows * width) } else { (rows, width) };
        macro_rules! each {
            ($($op:pat => |$x:ident: $W:ident| $y:expr,)*) => {
                match op {$($op => {
                    #[inline(always)]
                    fn function<$W: Vector>(op: Unary, $x: $W) -> $W {
                        if let $op = op { $y } else { $x }
                    }
                    for row in 0..rows {
                        // SAFETY: each access lies within its row.
                        unsafe {
                            let (from, to, mut at) = (from.add(row * stride), to.add(row * stride), 0);
                            while at + V::Interleaved::LANES <= width {
                                function(op, V::Interleaved::load(from.add(at))).store(to.add(at));
                                at += V::Interleaved::LANES;
                            }
                            while at < width {
                                function(op, V::load_up_to(from.add(at), width - at)).store_up_to(to.add(at), width - at);
                                at += V::LANES;
                            }
                        }
                    }
                })*}
            };
        }
        each! {
            Unary::Abs => |x: W| x.abs(),
            Unary::Neg => |x: W| x.neg(),
            Unary::Square => |x: W| x.mul(x),
            Unary::Sqrt => |x: W| x.sqrt(),
            Unary::Rsqrt => |x: W| W::splat(1.0).div(x.sqrt()),
            Unary::Reciprocal => |x: W| W::splat(1.0).div(x),
            Unary::Exp => |x: W| math::exp(x),
            Unary::Log => |x: W| math::log(x),
            Unary::Tanh => |x: W| math::tanh(x),
            Unary::Sigmoid => |x: W| math::times_sigmoid(W::splat(1.0), x),
            Unary::Erf => |x: W| math::erf(x),
            Unary::Erfc => |x: W| math::erfc(x),
            Unary::Relu => |x: W| x.at_least(W::zero()),
            Unary::Relu6 => |x: W| x.at_least(W::zero()).at_most(W::splat(6.0)),
            Unary::LeakyRelu(_slope) => |x: W| W::select(W::zero().less(x), x, x.mul(W::splat(_slope))),
            Unary::Elu => |x: W| math::elu(x),
            Unary::Selu => |x: W| math::selu(x),
            Unary::Softplus => |x: W| math::softplus(x),
            Unary::Softsign => |x: W| x.div(x.abs().add(W::splat(1.0))),
            Unary::Swish => |x: W| math::times_sigmoid(x, x),
            Unary::HardSwish => |x: W| x.mul(x.add(W::splat(3.0)).at_least(W::zero()).at_most(W::splat(6.0)).mul(W::splat(1.0 / 6.0))),
            Unary::Gelu => |x: W| math::gelu(x),
        }
    }
}

/// An operand as a pointer whose index is masked, so that one loop serves slices and scalars.
#[derive(Clone, Copy)]
struct Stream {
    start: *const f32,
    index_mask: usize,
    row_stride: usize,
}

/// `out[i] = op(a[i], b[i])`.
///
/// # Panics
/// If a slice's length does not divide the output's, or if both repeat with different lengths.
pub fn binary(op: Binary, a: Operand<'_>, b: Operand<'_>, out: &mut [f32]) {
    let len = out.len();
    if len == 0 {
        return;
    }
    let period = |operand| if let Operand::Slice(values) = operand { values.len() } else { len };
    let width = period(a).min(period(b));
    assert!(len.is_multiple_of(width) && [a, b].into_iter().all(|x| period(x) == len || period(x) == width));
    let splat = |operand| [if let Operand::Scalar(value) = operand { value } else { 0.0 }; crate::simd::MAX_LANES];
    let (splats, out) = ([splat(a), splat(b)], out.as_mut_ptr());
    let stream = |operand, splat: &[f32]| match operand {
        Operand::Slice(values) => {
            Stream { start: values.as_ptr(), index_mask: !0, row_stride: if values.len() == len { width } else { 0 } }
        }
        Operand::Scalar(_) => Stream { start: splat.as_ptr(), index_mask: 0, row_stride: 0 },
        Operand::Output => Stream { start: out, index_mask: !0, row_stride: width },
    };
    // SAFETY: by the assertion each stream covers all rows.
    unsafe { binary_rows(op, stream(a, &splats[0]), stream(b, &splats[1]), out, len / width, width) }
}

multiversion! {
    /// # Safety
    /// The streams and `out` reach `rows` rows of `width` values.
    unsafe fn binary_rows<V>(op: Binary, a: Stream, b: Stream, out: *mut f32, rows: usize, width: usize) {
        let (zero, one) = (V::zero(), V::splat(1.0));
        macro_rules! zip {
            (|$a:ident, $b:ident| $y:expr) => {
                for row in 0..rows {
                    // SAFETY: each access lies within its row, or in a scalar's vector of copies.
                    unsafe {
                        let (left, right) = (a.start.add(row * a.row_stride), b.start.add(row * b.row_stride));
                        let (out, mut at) = (out.add(row * width), 0);
                        while at + V::LANES <= width {
                            let $a = V::load(left.add(at & a.index_mask));
                            let $b = V::load(right.add(at & b.index_mask));
                            $y.store(out.add(at));
                            at += V::LANES;
                        }
                        if at < width {
                            let $a = V::load_first(left.add(at & a.index_mask), width - at);
                            let $b = V::load_first(right.add(at & b.index_mask), width - at);
                            $y.store_first(out.add(at), width - at);
                        }
                    }
                }
            };
        }
        match op {
            Binary::Add => zip!(|x, y| x.add(y)),
            Binary::Sub => zip!(|x, y| x.sub(y)),
            Binary::Mul => zip!(|x, y| x.mul(y)),
            Binary::Div => zip!(|x, y| x.div(y)),
            Binary::Max => zip!(|x, y| x.max(y)),
            Binary::Min => zip!(|x, y| x.min(y)),
            Binary::SquaredDifference => zip!(|x, y| x.sub(y).mul(x.sub(y))),
            Binary::ReluGrad => zip!(|x, y| x.mul(V::select(zero.less(y), one, zero))),
            Binary::SigmoidGrad => zip!(|x, y| y.mul(x).mul(one.sub(x))),
            Binary::TanhGrad => zip!(|x, y| y.mul(one.sub(x.mul(x)))),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{at_each_level, noise, reference_unary};

    #[test]
    fn unary_functions_are_within_a_few_ulp() {
        use Unary::*;
        let mut x: Vec<f32> = [1e-20, 1e-3, 0.7, 3.0, 12.0, 87.0, 1e20].iter().flat_map(|s| noise(1501, *s)).collect();
        x.extend([0.0, -0.0, 1.0, 88.7, 89.0, -110.0, 1e-40, f32::MAX, f32::INFINITY, f32::NEG_INFINITY, f32::NAN]);
        let plain = [Abs, Neg, Square, Sqrt, Rsqrt, Reciprocal, Relu, Relu6, LeakyRelu(0.2), Softsign, HardSwish];
        at_each_level(|| {
            for op in plain.into_iter().chain([Exp, Log, Tanh, Sigmoid, Erf, Erfc, Elu, Selu, Softplus, Swish, Gelu]) {
                let mut y = vec![0.0; x.len()];
                unary(op, &x, &mut y);
                for (&x, &y) in x.iter().zip(&y) {
                    let want = reference_unary(op, x);
                    // GELU's far tail amplifies the rounding of its argument.
                    let ulps = if op == Gelu { 8.0 + 4.0 * x.clamp(-15.0, 0.0).powi(2) } else { 6.0 };
                    let close = want.is_finite() && (y - want).abs() <= ulps * f32::EPSILON * want.abs() + 1e-36;
                    assert!(close || y == want || y.is_nan() && want.is_nan(), "{op:?}({x}) is {want}, not {y}");
                }
            }
        });
    }

    #[test]
    fn binary_takes_every_kind_of_operand() {
        let (a, row) = (noise(57, 1.0), noise(19, 2.0));
        at_each_level(|| {
            let mut out = vec![0.0; a.len()];
            binary(Binary::Sub, Operand::Slice(&a), Operand::Slice(&row), &mut out);
            binary(Binary::Div, Operand::Scalar(3.0), Operand::Output, &mut out);
            binary(Binary::Max, Operand::Output, Operand::Slice(&a), &mut out);
            let want: Vec<f32> = a.iter().zip(row.iter().cycle()).map(|(a, b)| (3.0 / (a - b)).max(*a)).collect();
            assert_eq!(out, want);
        });
    }

    #[test]
    fn max_and_min_keep_nan_from_either_side() {
        at_each_level(|| {
            for op in [Binary::Max, Binary::Min] {
                let mut out = [1.0, f32::NAN];
                binary(op, Operand::Output, Operand::Slice(&[f32::NAN, 1.0]), &mut out);
                assert!(out.iter().all(|x| x.is_nan()));
            }
        });
    }
}
