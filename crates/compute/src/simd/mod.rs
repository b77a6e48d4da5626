//! One vector trait, implemented per instruction set, and the run-time choice among them.
//!
//! The implementations call intrinsics from safe methods. That is sound because only [`multiversion!`] names
//! them, after [`level`] has found their instructions on this CPU.

#[cfg(target_arch = "aarch64")]
pub(crate) mod neon;
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
mod pair;
#[cfg(any(test, not(target_arch = "aarch64")))]
pub(crate) mod portable;
mod words;
#[cfg(target_arch = "x86_64")]
pub(crate) mod x86;

pub(crate) use words::{Words, word};

#[cfg(target_arch = "aarch64")]
pub(crate) use neon::Neon as Baseline;
#[cfg(not(target_arch = "aarch64"))]
pub(crate) type Baseline = portable::Portable<8>;

/// The lanes of the widest vector.
pub(crate) const MAX_LANES: usize = 16;

/// An instruction set.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Level {
    /// NEON on AArch64, and elsewhere whatever the compiler makes of arrays.
    Baseline,
    #[cfg(target_arch = "x86_64")]
    Avx2,
    #[cfg(target_arch = "x86_64")]
    Avx512,
    /// Arrays as wide as AVX-512's vectors, so that any machine tests the layouts of that level.
    #[cfg(test)]
    Wide,
}

/// The best level of this CPU.
#[inline]
pub(crate) fn detect() -> Level {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma") {
        let has_avx512 = is_x86_feature_detected!("avx512bw") && is_x86_feature_detected!("avx512vl");
        return if has_avx512 { Level::Avx512 } else { Level::Avx2 };
    }
    Level::Baseline
}

#[cfg(not(test))]
pub(crate) use detect as level;

#[cfg(test)]
pub(crate) use crate::testing::level;

/// The lanes of a vector at the level in use.
#[inline]
pub(crate) fn lanes() -> usize {
    match level() {
        #[cfg(target_arch = "x86_64")]
        Level::Avx512 => 16,
        #[cfg(test)]
        Level::Wide => 16,
        _ => 8,
    }
}

/// A vector of `f32`. Every method must inline into the function that enables its instructions.
pub(crate) trait Vector: Copy {
    const LANES: usize;
    type Mask: Copy;
    /// Several of these as one, for long chains of arithmetic: one chain alone would wait on each result.
    type Interleaved: Vector;

    fn splat(x: f32) -> Self;
    /// # Safety
    /// `from` points to `LANES` readable values.
    unsafe fn load(from: *const f32) -> Self;
    /// # Safety
    /// `to` points to `LANES` writable values.
    unsafe fn store(self, to: *mut f32);

    /// Loads `count <= LANES` values and zeroes the other lanes.
    /// # Safety
    /// `from` points to `count` readable values.
    #[inline(always)]
    unsafe fn load_first(from: *const f32, count: usize) -> Self {
        let mut lanes = [0.0; MAX_LANES];
        // SAFETY: the caller vouches for `from`, and `lanes` holds any vector.
        unsafe {
            from.copy_to_nonoverlapping(lanes.as_mut_ptr(), count);
            Self::load(lanes.as_ptr())
        }
    }

    /// Stores the first `count <= LANES` lanes.
    /// # Safety
    /// `to` points to `count` writable values.
    #[inline(always)]
    unsafe fn store_first(self, to: *mut f32, count: usize) {
        // SAFETY: the caller vouches for `to`.
        unsafe { to.copy_from_nonoverlapping(self.to_array().as_ptr(), count) }
    }

    fn add(self, other: Self) -> Self;
    fn sub(self, other: Self) -> Self;
    fn mul(self, other: Self) -> Self;
    fn div(self, other: Self) -> Self;
    fn sqrt(self) -> Self;
    /// `self * factor + addend`, fused where the CPU can.
    fn mul_add(self, factor: Self, addend: Self) -> Self;
    /// Raises lanes to `bound`, which is no NaN. A NaN lane stays one.
    fn at_least(self, bound: Self) -> Self;
    /// Lowers lanes to `bound`, which is no NaN. A NaN lane stays one.
    fn at_most(self, bound: Self) -> Self;
    fn and(self, other: Self) -> Self;
    fn xor(self, other: Self) -> Self;
    /// Shifts each lane's bits left, so that its lowest nine become sign and exponent.
    fn bits_to_exponent(self) -> Self;
    /// The sign and exponent bits of each lane, as a number.
    fn exponent_bits(self) -> Self;
    fn less(self, other: Self) -> Self::Mask;
    fn equal(self, other: Self) -> Self::Mask;
    fn select(mask: Self::Mask, yes: Self, no: Self) -> Self;
    /// Whether the mask holds in any lane.
    fn any(mask: Self::Mask) -> bool;

    /// Transposes a block of 8 by 8 values.
    /// # Safety
    /// Both pointers reach 8 rows of 8 values at their strides.
    #[inline(always)]
    unsafe fn transpose_block(from: *const f32, from_stride: usize, to: *mut f32, to_stride: usize) {
        for row in 0..8 {
            for column in 0..8 {
                // SAFETY: within both blocks.
                unsafe { *to.add(row * to_stride + column) = *from.add(column * from_stride + row) };
            }
        }
    }

    #[inline(always)]
    fn zero() -> Self {
        Self::splat(0.0)
    }

    #[inline(always)]
    fn abs(self) -> Self {
        self.and(Self::splat(f32::from_bits(!0 >> 1)))
    }

    #[inline(always)]
    fn neg(self) -> Self {
        self.xor(Self::splat(-0.0))
    }

    /// Negates the lanes in which `other` is negative.
    #[inline(always)]
    fn times_sign_of(self, other: Self) -> Self {
        self.xor(other.and(Self::splat(-0.0)))
    }

    /// The greater lane, or NaN if either is.
    #[inline(always)]
    fn max(self, other: Self) -> Self {
        Self::select(other.equal(other), self.at_least(other), other)
    }

    /// The lesser lane, or NaN if either is.
    #[inline(always)]
    fn min(self, other: Self) -> Self {
        Self::select(other.equal(other), self.at_most(other), other)
    }

    #[inline(always)]
    fn to_array(self) -> [f32; MAX_LANES] {
        let mut lanes = [0.0; MAX_LANES];
        // SAFETY: `lanes` holds any vector.
        unsafe { self.store(lanes.as_mut_ptr()) };
        lanes
    }

    #[inline(always)]
    fn sum(self) -> f32 {
        let (mut lanes, mut width) = (self.to_array(), Self::LANES);
        while width > 1 {
            width /= 2;
            for lane in 0..width {
                lanes[lane] += lanes[lane + width];
            }
        }
        lanes[0]
    }

    /// Loads up to `count` values and zeroes the other lanes.
    /// # Safety
    /// `from` points to `count` readable values.
    #[inline(always)]
    unsafe fn load_up_to(from: *const f32, count: usize) -> Self {
        // SAFETY: reads no more than `count`.
        unsafe { if count >= Self::LANES { Self::load(from) } else { Self::load_first(from, count) } }
    }

    /// Stores up to `count` lanes.
    /// # Safety
    /// `to` points to `count` writable values.
    #[inline(always)]
    unsafe fn store_up_to(self, to: *mut f32, count: usize) {
        // SAFETY: writes no more than `count`.
        unsafe { if count >= Self::LANES { self.store(to) } else { self.store_first(to, count) } }
    }

    /// The first values of `from`, then zeros.
    #[inline(always)]
    fn read(from: &[f32]) -> Self {
        // SAFETY: a slice holds its length.
        unsafe { Self::load_up_to(from.as_ptr(), from.len()) }
    }

    /// The first values of `from`, then `filler`.
    #[inline(always)]
    fn read_or(from: &[f32], filler: Self) -> Self {
        const INDICES: [f32; MAX_LANES] = [0., 1., 2., 3., 4., 5., 6., 7., 8., 9., 10., 11., 12., 13., 14., 15.];
        if from.len() >= Self::LANES {
            return Self::read(from);
        }
        Self::select(Self::read(&INDICES).less(Self::splat(from.len() as f32)), Self::read(from), filler)
    }

    /// Writes as many lanes as fit.
    #[inline(always)]
    fn write(self, to: &mut [f32]) {
        // SAFETY: a slice holds its length.
        unsafe { self.store_up_to(to.as_mut_ptr(), to.len()) }
    }
}

/// Asks for the cache line at `address`, which need not be valid.
#[inline(always)]
pub(crate) fn prefetch(address: *const f32) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch never faults, and SSE is part of x86-64.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T1 }>(address.cast());
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: a prefetch never faults.
    unsafe {
        std::arch::asm!("prfm pldl2keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
    let _ = address;
}

/// Defines a function whose body, generic over a [`Vector`], is compiled for each level and chosen at run time.
///
/// Whatever the body calls with vectors must be `#[inline(always)]`, closures included.
macro_rules! multiversion {
    ($(#[$meta:meta])* $vis:vis unsafe fn $($rest:tt)*) => {
        $crate::simd::multiversion!(@define [$(#[$meta])* $vis] [unsafe] $($rest)*);
    };
    ($(#[$meta:meta])* $vis:vis fn $($rest:tt)*) => {
        $crate::simd::multiversion!(@define [$(#[$meta])* $vis] [] $($rest)*);
    };
    (@define [$($head:tt)*] [$($safety:tt)?]
        $name:ident<$V:ident $(, const $N:ident: $Kind:ty)*>($($arg:ident: $Type:ty),* $(,)?) $(-> $Out:ty)? $body:block
    ) => {
        #[inline]
        $($head)* $($safety)? fn $name<$(const $N: $Kind),*>($($arg: $Type),*) $(-> $Out)? {
            use $crate::simd::{self, Level};

            #[inline(always)]
            $($safety)? fn generic<$V: simd::Words $(, const $N: $Kind)*>($($arg: $Type),*) $(-> $Out)? $body

            #[inline(never)]
            $($safety)? fn baseline<$(const $N: $Kind),*>($($arg: $Type),*) $(-> $Out)? {
                // SAFETY: the outer function's contract.
                $($safety)? { generic::<simd::Baseline $(, $N)*>($($arg),*) }
            }

            #[cfg(target_arch = "x86_64")]
            #[target_feature(enable = "avx2,fma")]
            $($safety)? fn avx2<$(const $N: $Kind),*>($($arg: $Type),*) $(-> $Out)? {
                // SAFETY: the outer function's contract.
                $($safety)? { generic::<simd::x86::Avx2 $(, $N)*>($($arg),*) }
            }

            #[cfg(target_arch = "x86_64")]
            #[target_feature(enable = "avx512f,avx512bw,avx512vl,avx2,fma")]
            $($safety)? fn avx512<$(const $N: $Kind),*>($($arg: $Type),*) $(-> $Out)? {
                // SAFETY: the outer function's contract.
                $($safety)? { generic::<simd::x86::Avx512 $(, $N)*>($($arg),*) }
            }

            #[allow(unused_unsafe)]
            // SAFETY: `level` found the instructions on this CPU.
            unsafe {
                match simd::level() {
                    Level::Baseline => baseline::<$($N),*>($($arg),*),
                    #[cfg(target_arch = "x86_64")]
                    Level::Avx2 => avx2::<$($N),*>($($arg),*),
                    #[cfg(target_arch = "x86_64")]
                    Level::Avx512 => avx512::<$($N),*>($($arg),*),
                    #[cfg(test)]
                    Level::Wide => generic::<simd::portable::Portable<16> $(, $N)*>($($arg),*),
                }
            }
        }
    };
}
pub(crate) use multiversion;

/// Implements methods of [`Vector`] as one inlined expression each.
macro_rules! intrinsics {
    ($(fn $name:ident($($params:tt)*) -> $Out:ty = $body:expr;)*) => {$(
        #[inline(always)]
        #[allow(unused_unsafe)]
        fn $name($($params)*) -> $Out {
            // SAFETY: a vector type is used only where its instructions exist; see the `simd` module.
            unsafe { $body }
        }
    )*};
}
pub(crate) use intrinsics;
