//! Arithmetic as TensorFlow does it, and the step from a dtype to its Rust type.

use bytemuck::Pod;
use half::{bf16, f16};
use num_traits::{One, Zero};
use tfgraph_graph_ir::{Element, Error};

use super::*;

/// Integers wrap, and nothing panics.
pub(crate) trait Number: Element + Pod + PartialEq + Zero + One {
    fn plus(self, other: Self) -> Self;
    fn minus(self, other: Self) -> Self;
    fn times(self, other: Self) -> Self;
    /// An integer over zero is zero; a kernel refuses it beforehand.
    fn over(self, other: Self) -> Self;
    fn from_count(count: usize) -> Self;
    #[inline]
    fn conjugate(self) -> Self {
        self
    }
}

/// NaN goes through `greater` and `lesser`.
pub(crate) trait Real: Number + PartialOrd {
    /// No value is below it.
    const BOTTOM: Self;
    /// No value is above it.
    const TOP: Self;
    #[inline]
    fn is_unordered(self) -> bool {
        self.partial_cmp(&self).is_none()
    }
    #[inline]
    fn greater(self, other: Self) -> Self {
        if self < other || other.is_unordered() { other } else { self }
    }
    #[inline]
    fn lesser(self, other: Self) -> Self {
        if other < self || other.is_unordered() { other } else { self }
    }
}

macro_rules! numbers {
    ($($type:ty),* => |$a:ident, $b:ident, $count:ident| [$plus:expr, $minus:expr, $times:expr, $over:expr], $from_count:expr $(, $conjugate:expr)?) => {
        numbers!(@each [$($type),*] {
            #[inline]
            fn plus(self, $b: Self) -> Self { let $a = self; $plus }
            #[inline]
            fn minus(self, $b: Self) -> Self { let $a = self; $minus }
            #[inline]
            fn times(self, $b: Self) -> Self { let $a = self; $times }
            #[inline]
            fn over(self, $b: Self) -> Self { let $a = self; $over }
            #[inline]
            fn from_count($count: usize) -> Self { $from_count }
            $(#[inline] fn conjugate(self) -> Self { let $a = self; $conjugate })?
        });
    };
    (@each [$($type:ty),*] $methods:tt) => { $(impl Number for $type $methods)* };
}

numbers!(i8, i16, i32, i64, u8, u16, u32, u64 => |a, b, count|
    [a.wrapping_add(b), a.wrapping_sub(b), a.wrapping_mul(b), if b == 0 { 0 } else { a.wrapping_div(b) }], count as Self);
numbers!(f32, f64 => |a, b, count| [a + b, a - b, a * b, a / b], count as Self);
numbers!(f16, bf16 => |a, b, count| [a + b, a - b, a * b, a / b], Self::from_f32(count as f32));
numbers!(Complex32, Complex64 => |a, b, count| [a + b, a - b, a * b, quotient(a, b)], Self::new(count as _, 0.0), a.conj());

/// Smith's division, which does not overflow in squaring the divisor.
fn quotient<F: num_traits::Float>(a: num_complex::Complex<F>, b: num_complex::Complex<F>) -> num_complex::Complex<F> {
    let (re, im, scale) = if b.im.is_zero() {
        (a.re, a.im, b.re)
    } else if b.re.abs() >= b.im.abs() {
        let ratio = b.im / b.re;
        (a.re + a.im * ratio, a.im - a.re * ratio, b.re + b.im * ratio)
    } else {
        let ratio = b.re / b.im;
        (a.re * ratio + a.im, a.im * ratio - a.re, b.re * ratio + b.im)
    };
    num_complex::Complex::new(re / scale, im / scale)
}

macro_rules! reals {
    ($($type:ty),* => $bottom:ident, $top:ident) => {$(
        impl Real for $type {
            const BOTTOM: Self = Self::$bottom;
            const TOP: Self = Self::$top;
        }
    )*};
}

reals!(i8, i16, i32, i64, u8, u16, u32, u64 => MIN, MAX);
reals!(f16, bf16, f32, f64 => NEG_INFINITY, INFINITY);

/// Evaluates the body with the named type set to that of a dtype, which must be in one of the listed groups:
/// `typed!(dtype, T in FLOAT | COMPLEX => ...)`. For any other dtype the enclosing function returns an error.
macro_rules! typed {
    ($dtype:expr, $t:ident in $($group:ident)|+ => $body:expr) => { typed!(@ [$($group)+] [] $dtype, $t, $body) };
    (@ [] [$($name:ident $type:ty,)*] $dtype:expr, $t:ident, $body:expr) => {
        match $dtype {
            $(DType::$name => { type $t = $type; $body })*
            other => return Err(unsupported(other)),
        }
    };
    (@ [FLOAT $($rest:ident)*] [$($seen:tt)*] $($tail:tt)*) => { typed!(@ [$($rest)*] [$($seen)* F32 f32, F64 f64,] $($tail)*) };
    (@ [HALF $($rest:ident)*] [$($seen:tt)*] $($tail:tt)*) => { typed!(@ [$($rest)*] [$($seen)* F16 half::f16, BF16 half::bf16,] $($tail)*) };
    (@ [COMPLEX $($rest:ident)*] [$($seen:tt)*] $($tail:tt)*) => { typed!(@ [$($rest)*] [$($seen)* C64 Complex32, C128 Complex64,] $($tail)*) };
    (@ [INDEX $($rest:ident)*] [$($seen:tt)*] $($tail:tt)*) => { typed!(@ [$($rest)*] [$($seen)* I32 i32, I64 i64,] $($tail)*) };
    (@ [SIGNED $($rest:ident)*] [$($seen:tt)*] $($tail:tt)*) => { typed!(@ [INDEX $($rest)*] [$($seen)* I8 i8, I16 i16,] $($tail)*) };
    (@ [UNSIGNED $($rest:ident)*] [$($seen:tt)*] $($tail:tt)*) => { typed!(@ [$($rest)*] [$($seen)* U8 u8, U16 u16, U32 u32, U64 u64,] $($tail)*) };
    (@ [INT $($rest:ident)*] $($tail:tt)*) => { typed!(@ [SIGNED UNSIGNED $($rest)*] $($tail)*) };
    (@ [REAL $($rest:ident)*] $($tail:tt)*) => { typed!(@ [FLOAT INT $($rest)*] $($tail)*) };
    (@ [NUMBER $($rest:ident)*] $($tail:tt)*) => { typed!(@ [REAL COMPLEX $($rest)*] $($tail)*) };
}
pub(crate) use typed;

pub(crate) fn unsupported(dtype: DType) -> Error {
    invalid_argument!("there is no kernel for this op on {dtype}")
}

pub(crate) fn is_half(dtype: DType) -> bool {
    matches!(dtype, DType::F16 | DType::BF16)
}

/// The dtype that arithmetic on `dtype` is done in.
pub(crate) fn computed_as(dtype: DType) -> DType {
    if is_half(dtype) { DType::F32 } else { dtype }
}

/// Lets a kernel that was made for `f32` serve a node of `f16` or `bf16`; any other node keeps it as it is.
pub(crate) fn halves_as_f32(site: &Site<'_>, made: Made) -> Made {
    crate::wide::computing_as(site, computed_as, made)
}
