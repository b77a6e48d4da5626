//! Chooses a micro-kernel for the CPU, and holds its tiles of every size.

use super::kernel::{self, Bytes, Floats, MicroKernel, WidenedBfloats, WidenedBytes};
use super::tile::{Ahead, Panels, TILE_ROWS, TileRows, tiles};
use crate::epilogue::Destination;
#[cfg(test)]
use crate::simd::portable::Portable;
#[cfg(target_arch = "x86_64")]
use crate::simd::x86::{Avx2, Avx512};
use crate::simd::{Baseline, Level, Vector, level};
#[cfg(test)]
use crate::testing::uses_extensions;

#[cfg(not(test))]
fn uses_extensions() -> bool {
    true
}

/// How a kernel wants the values of its left operand.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Encoding {
    Floats,
    /// Divided by 2²⁴.
    ShrunkFloats,
    #[cfg_attr(not(target_arch = "x86_64"), allow(dead_code))]
    Bfloats,
    Bytes,
    /// Less 128.
    SignedBytes,
    /// Of each four, the first and third in one word and the others in the next.
    #[cfg_attr(not(target_arch = "x86_64"), allow(dead_code))]
    SpreadBytes,
}

type Tiles = unsafe fn(usize, usize, &TileRows, &Panels, &Destination, &mut Ahead);

/// A micro-kernel's tiles. A value is handed out only where the CPU has its instructions.
pub(crate) struct Tiling {
    pub(crate) encoding: Encoding,
    /// The words of the left operand that meet one word of weights.
    pub(crate) parts: usize,
    pub(super) lanes: usize,
    is_portable: bool,
    /// By their height. These are one vector wide, one panel wide, and two panels wide if there are 32 registers.
    half: [Tiles; TILE_ROWS],
    single: [Tiles; TILE_ROWS],
    double: Option<[Tiles; TILE_ROWS]>,
}

/// Compiles a kernel's tiles with these instructions.
macro_rules! tiling {
    (@double) => { None };
    (@double $vectors:literal) => { Some(heights::<$vectors>()) };
    ($Kernel:ty, $encoding:ident $(, $features:literal)? $(, double: $vectors:literal)?) => {{
        $(#[target_feature(enable = $features)])?
        unsafe fn compiled<const ROWS: usize, const VECTORS: usize>(
            count: usize,
            columns: usize,
            left: &TileRows,
            right: &Panels,
            to: &Destination,
            ahead: &mut Ahead,
        ) {
            // SAFETY: the same contract, and the instructions are enabled.
            unsafe { tiles::<$Kernel, ROWS, VECTORS>(count, columns, left, right, to, ahead) }
        }
        const fn heights<const V: usize>() -> [Tiles; TILE_ROWS] {
            [compiled::<1, V>, compiled::<2, V>, compiled::<3, V>, compiled::<4, V>, compiled::<5, V>, compiled::<6, V>]
        }
        &const {
            Tiling {
                encoding: Encoding::$encoding,
                parts: <$Kernel>::PARTS,
                lanes: <$Kernel as MicroKernel>::Vector::LANES,
                is_portable: <[&str]>::is_empty(&[$($features)?]) && !cfg!(test),
                half: heights::<1>(),
                single: heights::<2>(),
                double: tiling!(@double $($vectors)?),
            }
        }
    }};
}

/// The tiling of a kernel that every level has.
macro_rules! at_level {
    ($Kernel:ident, $encoding:ident) => {
        match level() {
            Level::Baseline => tiling!($Kernel<Baseline>, $encoding),
            #[cfg(target_arch = "x86_64")]
            Level::Avx2 => tiling!($Kernel<Avx2>, $encoding, "avx2,fma"),
            #[cfg(target_arch = "x86_64")]
            Level::Avx512 => tiling!($Kernel<Avx512>, $encoding, "avx512f,avx512bw,avx512vl", double: 4),
            #[cfg(test)]
            Level::Wide => tiling!($Kernel<Portable<16>>, $encoding, double: 4),
        }
    };
}

impl Tiling {
    /// Floats times floats.
    #[inline]
    pub(crate) fn floats() -> &'static Self {
        at_level!(Floats, Floats)
    }

    /// For weights in `bfloat16`.
    pub(crate) fn bfloats() -> &'static Self {
        #[cfg(target_arch = "x86_64")]
        if level() == Level::Avx512 && uses_extensions() && is_x86_feature_detected!("avx512bf16") {
            return tiling!(kernel::Avx512Bf16, Bfloats, "avx512f,avx512bw,avx512vl,avx512bf16", double: 4);
        }
        at_level!(WidenedBfloats, Floats)
    }

    /// Floats times weights in bytes.
    pub(crate) fn byte_weights() -> &'static Self {
        at_level!(WidenedBytes, ShrunkFloats)
    }

    /// Bytes times bytes. All of these give the same integers.
    pub(crate) fn integers() -> &'static Self {
        match level() {
            #[cfg(target_arch = "x86_64")]
            Level::Avx512 if uses_extensions() && is_x86_feature_detected!("avx512vnni") => {
                tiling!(kernel::Avx512Vnni, Bytes, "avx512f,avx512bw,avx512vl,avx512vnni", double: 4)
            }
            #[cfg(target_arch = "x86_64")]
            Level::Avx512 => tiling!(kernel::SpreadBytes<Avx512>, SpreadBytes, "avx512f,avx512bw,avx512vl", double: 4),
            #[cfg(target_arch = "x86_64")]
            Level::Avx2 if uses_extensions() && is_x86_feature_detected!("avxvnni") => {
                tiling!(kernel::AvxVnni, Bytes, "avx2,fma,avxvnni")
            }
            #[cfg(target_arch = "x86_64")]
            Level::Avx2 => tiling!(kernel::SpreadBytes<Avx2>, SpreadBytes, "avx2,fma"),
            #[cfg(target_arch = "aarch64")]
            Level::Baseline if uses_extensions() && std::arch::is_aarch64_feature_detected!("dotprod") => {
                tiling!(kernel::NeonDot, SignedBytes, "dotprod")
            }
            Level::Baseline => tiling!(Bytes<Baseline, false>, Bytes),
            #[cfg(test)]
            Level::Wide => tiling!(Bytes<Portable<16>, true>, SignedBytes, double: 4),
        }
    }

    /// The tiling of bytes times bytes, if that takes one instruction.
    pub(crate) fn dot_products() -> Option<&'static Self> {
        Some(Self::integers()).filter(|tiling| tiling.parts == 1 && !tiling.is_portable)
    }

    /// The panels that its widest tile spans.
    #[inline]
    pub(crate) fn strip_panels(&self) -> usize {
        if self.double.is_some() { 2 } else { 1 }
    }

    /// The columns of its widest tile.
    #[inline]
    pub(crate) fn strip_width(&self) -> usize {
        2 * self.lanes * self.strip_panels()
    }

    /// Computes `count` times `rows <= TILE_ROWS` by `columns` outputs, without the late activation.
    ///
    /// # Safety
    /// The operands cover that block, and `to` is the caller's own part of the output.
    #[inline(always)]
    pub(super) unsafe fn multiply(
        &self,
        [count, rows, columns]: [usize; 3],
        left: &TileRows,
        right: &Panels,
        to: &Destination,
        ahead: &mut Ahead,
    ) {
        // Each size of tile takes the vectors that it can fill, of which only the last may be cut short.
        let shift = self.lanes.trailing_zeros();
        let vectors = (columns + self.lanes - 1) >> shift;
        let mut done = 0;
        for (tiles, width) in [(self.double.as_ref(), 4), (Some(&self.single), 2), (Some(&self.half), 1)] {
            let end = vectors & !(width - 1);
            if let Some(tiles) = tiles.filter(|_| end > done) {
                let (first, right) = (done << shift, right.skip(done / 2));
                let own = columns.min(end << shift) - first;
                // SAFETY: the calls divide the caller's block, and the CPU has the instructions.
                unsafe { tiles[rows - 1](count, own, left, &right, &to.at(0, first), ahead) };
                done = end;
            }
        }
    }
}
