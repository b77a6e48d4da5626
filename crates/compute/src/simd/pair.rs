//! Two vectors as one, whose instructions alternate.

use super::{Vector, intrinsics};

/// May be wider than [`super::MAX_LANES`], so it serves only for whole vectors.
#[derive(Clone, Copy)]
pub(crate) struct Pair<V>(V, V);

impl<V: Vector> Vector for Pair<V> {
    const LANES: usize = 2 * V::LANES;
    type Mask = (V::Mask, V::Mask);
    type Interleaved = Self;

    intrinsics! {
        fn splat(x: f32) -> Self = Self(V::splat(x), V::splat(x));
        fn add(self, other: Self) -> Self = Self(self.0.add(other.0), self.1.add(other.1));
        fn sub(self, other: Self) -> Self = Self(self.0.sub(other.0), self.1.sub(other.1));
        fn mul(self, other: Self) -> Self = Self(self.0.mul(other.0), self.1.mul(other.1));
        fn div(self, other: Self) -> Self = Self(self.0.div(other.0), self.1.div(other.1));
        fn sqrt(self) -> Self = Self(self.0.sqrt(), self.1.sqrt());
        fn mul_add(self, factor: Self, addend: Self) -> Self =
            Self(self.0.mul_add(factor.0, addend.0), self.1.mul_add(factor.1, addend.1));
        fn at_least(self, bound: Self) -> Self = Self(self.0.at_least(bound.0), self.1.at_least(bound.1));
        fn at_most(self, bound: Self) -> Self = Self(self.0.at_most(bound.0), self.1.at_most(bound.1));
        fn and(self, other: Self) -> Self = Self(self.0.and(other.0), self.1.and(other.1));
        fn xor(self, other: Self) -> Self = Self(self.0.xor(other.0), self.1.xor(other.1));
        fn bits_to_exponent(self) -> Self = Self(self.0.bits_to_exponent(), self.1.bits_to_exponent());
        fn exponent_bits(self) -> Self = Self(self.0.exponent_bits(), self.1.exponent_bits());
        fn less(self, other: Self) -> Self::Mask = (self.0.less(other.0), self.1.less(other.1));
        fn equal(self, other: Self) -> Self::Mask = (self.0.equal(other.0), self.1.equal(other.1));
        fn any(mask: Self::Mask) -> bool = V::any(mask.0) | V::any(mask.1);
        fn select(mask: Self::Mask, yes: Self, no: Self) -> Self =
            Self(V::select(mask.0, yes.0, no.0), V::select(mask.1, yes.1, no.1));
        fn sum(self) -> f32 = self.0.add(self.1).sum();
    }

    #[inline(always)]
    unsafe fn load(from: *const f32) -> Self {
        // SAFETY: the trait's contract.
        unsafe { Self(V::load(from), V::load(from.add(V::LANES))) }
    }

    #[inline(always)]
    unsafe fn store(self, to: *mut f32) {
        // SAFETY: the trait's contract.
        unsafe {
            self.0.store(to);
            self.1.store(to.add(V::LANES));
        }
    }

    #[inline(always)]
    unsafe fn load_first(from: *const f32, count: usize) -> Self {
        let (rest, others) = (from.wrapping_add(count.min(V::LANES)), count.saturating_sub(V::LANES));
        // SAFETY: the halves read `count` values in all.
        unsafe { Self(V::load_up_to(from, count), V::load_up_to(rest, others)) }
    }
}
