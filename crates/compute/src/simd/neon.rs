//! A pair of NEON registers as one vector: there are 32 of them, so a GEMM tile of pairs still fits.

use std::arch::aarch64::*;

use super::{Vector, Words, intrinsics};

#[derive(Clone, Copy)]
pub(crate) struct Neon([float32x4_t; 2]);

/// Evaluates an expression for each half of the named pairs.
macro_rules! halves {
    ($($name:ident = $pair:expr),* => $body:expr) => {
        [{ $(let $name = $pair[0];)* $body }, { $(let $name = $pair[1];)* $body }]
    };
}

impl Vector for Neon {
    const LANES: usize = 8;
    type Mask = [uint32x4_t; 2];
    type Interleaved = super::pair::Pair<Self>;

    intrinsics! {
        fn splat(x: f32) -> Self = Self([vdupq_n_f32(x); 2]);
        fn add(self, other: Self) -> Self = Self(halves!(a = self.0, b = other.0 => vaddq_f32(a, b)));
        fn sub(self, other: Self) -> Self = Self(halves!(a = self.0, b = other.0 => vsubq_f32(a, b)));
        fn mul(self, other: Self) -> Self = Self(halves!(a = self.0, b = other.0 => vmulq_f32(a, b)));
        fn div(self, other: Self) -> Self = Self(halves!(a = self.0, b = other.0 => vdivq_f32(a, b)));
        fn sqrt(self) -> Self = Self(halves!(a = self.0 => vsqrtq_f32(a)));
        fn mul_add(self, factor: Self, addend: Self) -> Self =
            Self(halves!(a = self.0, b = factor.0, c = addend.0 => vfmaq_f32(c, a, b)));
        fn at_least(self, bound: Self) -> Self = self.max(bound);
        fn at_most(self, bound: Self) -> Self = self.min(bound);
        fn max(self, other: Self) -> Self = Self(halves!(a = self.0, b = other.0 => vmaxq_f32(a, b)));
        fn min(self, other: Self) -> Self = Self(halves!(a = self.0, b = other.0 => vminq_f32(a, b)));
        fn and(self, other: Self) -> Self = Self(halves!(a = self.0, b = other.0 =>
            vreinterpretq_f32_u32(vandq_u32(vreinterpretq_u32_f32(a), vreinterpretq_u32_f32(b)))));
        fn xor(self, other: Self) -> Self = Self(halves!(a = self.0, b = other.0 =>
            vreinterpretq_f32_u32(veorq_u32(vreinterpretq_u32_f32(a), vreinterpretq_u32_f32(b)))));
        fn bits_to_exponent(self) -> Self =
            Self(halves!(a = self.0 => vreinterpretq_f32_u32(vshlq_n_u32::<23>(vreinterpretq_u32_f32(a)))));
        fn exponent_bits(self) -> Self =
            Self(halves!(a = self.0 => vcvtq_f32_u32(vshrq_n_u32::<23>(vreinterpretq_u32_f32(a)))));
        fn less(self, other: Self) -> Self::Mask = halves!(a = self.0, b = other.0 => vcltq_f32(a, b));
        fn equal(self, other: Self) -> Self::Mask = halves!(a = self.0, b = other.0 => vceqq_f32(a, b));
        fn any(mask: Self::Mask) -> bool = vmaxvq_u32(vorrq_u32(mask[0], mask[1])) != 0;
        fn select(mask: Self::Mask, yes: Self, no: Self) -> Self =
            Self(halves!(m = mask, a = yes.0, b = no.0 => vbslq_f32(m, a, b)));
    }

    #[inline(always)]
    unsafe fn load(from: *const f32) -> Self {
        // SAFETY: the trait's contract.
        unsafe { Self([vld1q_f32(from), vld1q_f32(from.add(4))]) }
    }

    #[inline(always)]
    unsafe fn store(self, to: *mut f32) {
        // SAFETY: the trait's contract.
        unsafe {
            vst1q_f32(to, self.0[0]);
            vst1q_f32(to.add(4), self.0[1]);
        }
    }
}

impl Words for Neon {
    intrinsics! {
        fn add_integers(self, other: Self) -> Self = Self(halves!(a = self.0, b = other.0 =>
            vreinterpretq_f32_s32(vaddq_s32(vreinterpretq_s32_f32(a), vreinterpretq_s32_f32(b)))));
        fn integers_to_floats(self) -> Self = Self(halves!(a = self.0 => vcvtq_f32_s32(vreinterpretq_s32_f32(a))));
        fn shift_left(self, bits: u32) -> Self = Self(halves!(a = self.0 =>
            vreinterpretq_f32_s32(vshlq_s32(vreinterpretq_s32_f32(a), vdupq_n_s32(bits as i32)))));
    }
}

impl Neon {
    /// Adds the products of each lane's four signed bytes to its integer in `sums`.
    ///
    /// # Safety
    /// The CPU has the dot product extension.
    #[inline]
    #[target_feature(enable = "dotprod")]
    pub(crate) unsafe fn dot_bytes(self, weights: Self, mut sums: Self) -> Self {
        for half in 0..2 {
            // SAFETY: it touches only registers. The intrinsic is not stable.
            unsafe {
                std::arch::asm!(
                    "sdot {sums:v}.4s, {left:v}.16b, {weights:v}.16b",
                    sums = inout(vreg) sums.0[half],
                    left = in(vreg) self.0[half],
                    weights = in(vreg) weights.0[half],
                    options(pure, nomem, nostack, preserves_flags),
                );
            }
        }
        sums
    }
}
