//! The micro-kernels: what one step of a tile does, for each instruction set and element type.
//!
//! Every operand is made of 32-bit words, which hold one float, two `bfloat16` values or four bytes. So panels,
//! blocks, threads and the tile's loop are the same for all of them.

use std::marker::PhantomData;

#[cfg(target_arch = "aarch64")]
use crate::simd::neon::Neon;
#[cfg(target_arch = "x86_64")]
use crate::simd::x86::{Avx2, Avx512, Shorts};
use crate::simd::{Vector, Words};

pub(super) trait MicroKernel {
    type Vector: Words;
    /// The words of the left operand that meet one word of weights.
    const PARTS: usize = 1;
    /// Whether the sums are integers.
    const IS_INTEGER: bool = false;
    /// Whether its tiles add a residual and apply a ReLU. The sums of the others are scaled first.
    const HAS_EPILOGUE: bool = false;

    /// What meets word `part` of the left operand.
    #[inline(always)]
    fn part(weights: Self::Vector, _part: usize) -> Self::Vector {
        weights
    }

    /// # Safety
    /// The CPU has the kernel's instructions.
    #[inline(always)]
    unsafe fn multiply_add(left: Self::Vector, weights: Self::Vector, sums: Self::Vector) -> Self::Vector {
        left.mul_add(weights, sums)
    }
}

/// Floats times floats.
pub(super) struct Floats<V>(PhantomData<V>);

impl<V: Words> MicroKernel for Floats<V> {
    type Vector = V;
    const HAS_EPILOGUE: bool = true;
}

/// Floats times `bfloat16` values, which are widened in registers.
pub(super) struct WidenedBfloats<V>(PhantomData<V>);

impl<V: Words> MicroKernel for WidenedBfloats<V> {
    type Vector = V;
    const PARTS: usize = 2;

    #[inline(always)]
    fn part(weights: V, part: usize) -> V {
        if part == 0 { weights.shift_left(16) } else { weights.and(V::splat(f32::from_bits(0xffff_0000))) }
    }
}

/// Floats times signed bytes, which are widened in registers. That is quickest to 2²⁴ times their value, so the floats
/// come divided by as much.
pub(super) struct WidenedBytes<V>(PhantomData<V>);

impl<V: Words> MicroKernel for WidenedBytes<V> {
    type Vector = V;
    const PARTS: usize = 4;

    #[inline(always)]
    fn part(weights: V, part: usize) -> V {
        weights.byte_on_top(part).integers_to_floats()
    }
}

/// Bytes, signed or not, times signed bytes: the portable twin of the dot product instructions.
pub(super) struct Bytes<V, const IS_SIGNED: bool>(PhantomData<V>);

impl<V: Words, const IS_SIGNED: bool> MicroKernel for Bytes<V, IS_SIGNED> {
    type Vector = V;
    const IS_INTEGER: bool = true;

    #[inline(always)]
    unsafe fn multiply_add(left: V, weights: V, sums: V) -> V {
        V::by_lane([left, weights, sums], |[left, weights, mut sum]| {
            for shift in [0, 8, 16, 24] {
                let value = if IS_SIGNED { i32::from((left >> shift) as i8) } else { i32::from((left >> shift) as u8) };
                sum = sum.wrapping_add_signed(value * i32::from((weights >> shift) as i8));
            }
            sum
        })
    }
}

/// Bytes that were spread to 16 bits, the even ones first, times signed bytes.
#[cfg(target_arch = "x86_64")]
pub(super) struct SpreadBytes<V>(PhantomData<V>);

#[cfg(target_arch = "x86_64")]
impl<V: Shorts> MicroKernel for SpreadBytes<V> {
    type Vector = V;
    const PARTS: usize = 2;
    const IS_INTEGER: bool = true;

    #[inline(always)]
    fn part(weights: V, part: usize) -> V {
        if part == 0 { weights.even_bytes() } else { weights.odd_bytes() }
    }

    #[inline(always)]
    unsafe fn multiply_add(left: V, weights: V, sums: V) -> V {
        left.dot_shorts(weights, sums)
    }
}

/// Defines a kernel that is one instruction.
macro_rules! instruction {
    ($arch:literal, $Name:ident, $Vector:ty, $method:ident, is_integer: $is_integer:literal) => {
        #[cfg(target_arch = $arch)]
        pub(super) struct $Name;

        #[cfg(target_arch = $arch)]
        impl MicroKernel for $Name {
            type Vector = $Vector;
            const IS_INTEGER: bool = $is_integer;

            #[inline(always)]
            unsafe fn multiply_add(left: $Vector, weights: $Vector, sums: $Vector) -> $Vector {
                // SAFETY: the trait's contract.
                unsafe { left.$method(weights, sums) }
            }
        }
    };
}

instruction!("x86_64", AvxVnni, Avx2, dot_bytes, is_integer: true);
instruction!("x86_64", Avx512Vnni, Avx512, dot_bytes, is_integer: true);
instruction!("x86_64", Avx512Bf16, Avx512, dot_bfloats, is_integer: false);
instruction!("aarch64", NeonDot, Neon, dot_bytes, is_integer: true);

/// Adds two sets of a kernel's sums.
#[inline(always)]
pub(super) fn add<K: MicroKernel>(a: K::Vector, b: K::Vector) -> K::Vector {
    if K::IS_INTEGER { a.add_integers(b) } else { a.add(b) }
}
