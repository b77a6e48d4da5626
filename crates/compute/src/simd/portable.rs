//! An array as a vector, for the compiler to vectorize.

use std::array::from_fn;

use super::{Vector, Words, intrinsics};

#[derive(Clone, Copy)]
pub(crate) struct Portable<const N: usize>([f32; N]);

impl<const N: usize> Portable<N> {
    #[inline(always)]
    fn zip(self, other: Self, f: impl Fn(f32, f32) -> f32) -> Self {
        Self(from_fn(|lane| f(self.0[lane], other.0[lane])))
    }
}

impl<const N: usize> Vector for Portable<N> {
    const LANES: usize = N;
    type Mask = [bool; N];
    type Interleaved = Self;

    intrinsics! {
        fn splat(x: f32) -> Self = Self([x; N]);
        fn add(self, other: Self) -> Self = self.zip(other, |a, b| a + b);
        fn sub(self, other: Self) -> Self = self.zip(other, |a, b| a - b);
        fn mul(self, other: Self) -> Self = self.zip(other, |a, b| a * b);
        fn div(self, other: Self) -> Self = self.zip(other, |a, b| a / b);
        fn sqrt(self) -> Self = Self(self.0.map(f32::sqrt));
        fn mul_add(self, factor: Self, addend: Self) -> Self = self.mul(factor).add(addend);
        fn at_least(self, bound: Self) -> Self = self.zip(bound, |x, bound| if bound > x { bound } else { x });
        fn at_most(self, bound: Self) -> Self = self.zip(bound, |x, bound| if bound < x { bound } else { x });
        fn and(self, other: Self) -> Self = self.zip(other, |a, b| f32::from_bits(a.to_bits() & b.to_bits()));
        fn xor(self, other: Self) -> Self = self.zip(other, |a, b| f32::from_bits(a.to_bits() ^ b.to_bits()));
        fn bits_to_exponent(self) -> Self = Self(self.0.map(|x| f32::from_bits(x.to_bits() << 23)));
        fn exponent_bits(self) -> Self = Self(self.0.map(|x| (x.to_bits() >> 23) as i32 as f32));
        fn less(self, other: Self) -> [bool; N] = from_fn(|lane| self.0[lane] < other.0[lane]);
        fn equal(self, other: Self) -> [bool; N] = from_fn(|lane| self.0[lane] == other.0[lane]);
        fn any(mask: [bool; N]) -> bool = mask.contains(&true);
        fn select(mask: [bool; N], yes: Self, no: Self) -> Self =
            Self(from_fn(|lane| if mask[lane] { yes.0[lane] } else { no.0[lane] }));
    }

    #[inline(always)]
    unsafe fn load(from: *const f32) -> Self {
        // SAFETY: the trait's contract.
        unsafe { Self(from.cast::<[f32; N]>().read()) }
    }

    #[inline(always)]
    unsafe fn store(self, to: *mut f32) {
        // SAFETY: the trait's contract.
        unsafe { to.cast::<[f32; N]>().write(self.0) }
    }
}

impl<const N: usize> Words for Portable<N> {}
