//! Vectors of AVX2 with FMA, and of AVX-512.

use std::arch::x86_64::*;

use super::pair::Pair;
use super::words::{read_bytes_by_lane, write_bytes_by_lane};
use super::{Vector, Words, intrinsics};

#[derive(Clone, Copy)]
pub(crate) struct Avx2(__m256);

/// A mask of the first `count <= 8` lanes.
#[inline(always)]
fn first_lanes(count: usize) -> __m256i {
    // SAFETY: called only by `Avx2`.
    unsafe { _mm256_cmpgt_epi32(_mm256_set1_epi32(count as i32), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7)) }
}

impl Vector for Avx2 {
    const LANES: usize = 8;
    type Mask = __m256;
    type Interleaved = Pair<Pair<Self>>;

    intrinsics! {
        fn splat(x: f32) -> Self = Self(_mm256_set1_ps(x));
        fn add(self, other: Self) -> Self = Self(_mm256_add_ps(self.0, other.0));
        fn sub(self, other: Self) -> Self = Self(_mm256_sub_ps(self.0, other.0));
        fn mul(self, other: Self) -> Self = Self(_mm256_mul_ps(self.0, other.0));
        fn div(self, other: Self) -> Self = Self(_mm256_div_ps(self.0, other.0));
        fn sqrt(self) -> Self = Self(_mm256_sqrt_ps(self.0));
        fn mul_add(self, factor: Self, addend: Self) -> Self = Self(_mm256_fmadd_ps(self.0, factor.0, addend.0));
        // Given a NaN, these two instructions return their second operand.
        fn at_least(self, bound: Self) -> Self = Self(_mm256_max_ps(bound.0, self.0));
        fn at_most(self, bound: Self) -> Self = Self(_mm256_min_ps(bound.0, self.0));
        fn and(self, other: Self) -> Self = Self(_mm256_and_ps(self.0, other.0));
        fn xor(self, other: Self) -> Self = Self(_mm256_xor_ps(self.0, other.0));
        fn bits_to_exponent(self) -> Self =
            Self(_mm256_castsi256_ps(_mm256_slli_epi32::<23>(_mm256_castps_si256(self.0))));
        fn exponent_bits(self) -> Self = Self(_mm256_cvtepi32_ps(_mm256_srli_epi32::<23>(_mm256_castps_si256(self.0))));
        fn less(self, other: Self) -> __m256 = _mm256_cmp_ps::<_CMP_LT_OQ>(self.0, other.0);
        fn equal(self, other: Self) -> __m256 = _mm256_cmp_ps::<_CMP_EQ_OQ>(self.0, other.0);
        fn any(mask: __m256) -> bool = _mm256_movemask_ps(mask) != 0;
        fn select(mask: __m256, yes: Self, no: Self) -> Self = Self(_mm256_blendv_ps(no.0, yes.0, mask));
    }

    #[inline(always)]
    unsafe fn load(from: *const f32) -> Self {
        // SAFETY: the trait's contract.
        unsafe { Self(_mm256_loadu_ps(from)) }
    }

    #[inline(always)]
    unsafe fn store(self, to: *mut f32) {
        // SAFETY: the trait's contract.
        unsafe { _mm256_storeu_ps(to, self.0) }
    }

    #[inline(always)]
    unsafe fn load_first(from: *const f32, count: usize) -> Self {
        // SAFETY: masked lanes are not read.
        unsafe { Self(_mm256_maskload_ps(from, first_lanes(count))) }
    }

    /// Stores by halves, as a masked store takes dozens of micro-operations on AMD.
    #[inline(always)]
    unsafe fn store_first(self, mut to: *mut f32, count: usize) {
        // SAFETY: the pieces add up to `count` values.
        unsafe {
            if count == 8 {
                return self.store(to);
            }
            let mut rest = _mm256_castps256_ps128(self.0);
            if count & 4 != 0 {
                _mm_storeu_ps(to, rest);
                (rest, to) = (_mm256_extractf128_ps::<1>(self.0), to.add(4));
            }
            if count & 2 != 0 {
                _mm_storeu_si64(to.cast(), _mm_castps_si128(rest));
                (rest, to) = (_mm_movehl_ps(rest, rest), to.add(2));
            }
            if count & 1 != 0 {
                _mm_store_ss(to, rest);
            }
        }
    }

    #[inline(always)]
    unsafe fn transpose_block(from: *const f32, from_stride: usize, to: *mut f32, to_stride: usize) {
        // SAFETY: every access lies in one of the two blocks.
        unsafe {
            for half in [0, 4] {
                let mut rows = [_mm256_setzero_ps(); 4];
                for (index, row) in rows.iter_mut().enumerate() {
                    let low = from.add(index * from_stride + half);
                    *row = _mm256_loadu2_m128(low.add(4 * from_stride), low);
                }
                let (a, b) = (_mm256_unpacklo_ps(rows[0], rows[1]), _mm256_unpackhi_ps(rows[0], rows[1]));
                let (c, d) = (_mm256_unpacklo_ps(rows[2], rows[3]), _mm256_unpackhi_ps(rows[2], rows[3]));
                _mm256_storeu_ps(to.add(half * to_stride), _mm256_shuffle_ps::<0x44>(a, c));
                _mm256_storeu_ps(to.add((half + 1) * to_stride), _mm256_shuffle_ps::<0xEE>(a, c));
                _mm256_storeu_ps(to.add((half + 2) * to_stride), _mm256_shuffle_ps::<0x44>(b, d));
                _mm256_storeu_ps(to.add((half + 3) * to_stride), _mm256_shuffle_ps::<0xEE>(b, d));
            }
        }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Avx512(__m512);

impl Vector for Avx512 {
    const LANES: usize = 16;
    type Mask = __mmask16;
    type Interleaved = Pair<Pair<Self>>;

    intrinsics! {
        fn splat(x: f32) -> Self = Self(_mm512_set1_ps(x));
        fn add(self, other: Self) -> Self = Self(_mm512_add_ps(self.0, other.0));
        fn sub(self, other: Self) -> Self = Self(_mm512_sub_ps(self.0, other.0));
        fn mul(self, other: Self) -> Self = Self(_mm512_mul_ps(self.0, other.0));
        fn div(self, other: Self) -> Self = Self(_mm512_div_ps(self.0, other.0));
        fn sqrt(self) -> Self = Self(_mm512_sqrt_ps(self.0));
        fn mul_add(self, factor: Self, addend: Self) -> Self = Self(_mm512_fmadd_ps(self.0, factor.0, addend.0));
        fn at_least(self, bound: Self) -> Self = Self(_mm512_max_ps(bound.0, self.0));
        fn at_most(self, bound: Self) -> Self = Self(_mm512_min_ps(bound.0, self.0));
        // The float forms of these two need AVX-512DQ.
        fn and(self, other: Self) -> Self =
            Self(_mm512_castsi512_ps(_mm512_and_si512(_mm512_castps_si512(self.0), _mm512_castps_si512(other.0))));
        fn xor(self, other: Self) -> Self =
            Self(_mm512_castsi512_ps(_mm512_xor_si512(_mm512_castps_si512(self.0), _mm512_castps_si512(other.0))));
        fn bits_to_exponent(self) -> Self =
            Self(_mm512_castsi512_ps(_mm512_slli_epi32::<23>(_mm512_castps_si512(self.0))));
        fn exponent_bits(self) -> Self = Self(_mm512_cvtepi32_ps(_mm512_srli_epi32::<23>(_mm512_castps_si512(self.0))));
        fn less(self, other: Self) -> __mmask16 = _mm512_cmp_ps_mask::<_CMP_LT_OQ>(self.0, other.0);
        fn equal(self, other: Self) -> __mmask16 = _mm512_cmp_ps_mask::<_CMP_EQ_OQ>(self.0, other.0);
        fn any(mask: __mmask16) -> bool = mask != 0;
        fn select(mask: __mmask16, yes: Self, no: Self) -> Self = Self(_mm512_mask_blend_ps(mask, no.0, yes.0));
    }

    #[inline(always)]
    unsafe fn load(from: *const f32) -> Self {
        // SAFETY: the trait's contract.
        unsafe { Self(_mm512_loadu_ps(from)) }
    }

    #[inline(always)]
    unsafe fn store(self, to: *mut f32) {
        // SAFETY: the trait's contract.
        unsafe { _mm512_storeu_ps(to, self.0) }
    }

    #[inline(always)]
    unsafe fn load_first(from: *const f32, count: usize) -> Self {
        // SAFETY: masked lanes are not read.
        unsafe { Self(_mm512_maskz_loadu_ps(((1u32 << count) - 1) as u16, from)) }
    }

    #[inline(always)]
    unsafe fn store_first(self, to: *mut f32, count: usize) {
        // SAFETY: masked lanes are not written.
        unsafe { _mm512_mask_storeu_ps(to, ((1u32 << count) - 1) as u16, self.0) }
    }

    #[inline(always)]
    unsafe fn transpose_block(from: *const f32, from_stride: usize, to: *mut f32, to_stride: usize) {
        // SAFETY: the same contract, and this level includes AVX2.
        unsafe { Avx2::transpose_block(from, from_stride, to, to_stride) }
    }
}

/// A vector whose lanes are also read as two 16-bit integers.
pub(crate) trait Shorts: Words {
    /// The first and third byte of each lane, with their signs.
    fn even_bytes(self) -> Self;
    /// The second and fourth.
    fn odd_bytes(self) -> Self;
    /// Adds each lane's two products to its integer in `sums`. Unlike AVX2's product of bytes, it does not saturate.
    fn dot_shorts(self, weights: Self, sums: Self) -> Self;
}

impl Avx2 {
    intrinsics! {
        fn of(bits: __m256i) -> Self = Self(_mm256_castsi256_ps(bits));
        fn bits(self) -> __m256i = _mm256_castps_si256(self.0);
    }

    /// Adds the products of each lane's four unsigned bytes with signed ones to its integer in `sums`.
    ///
    /// # Safety
    /// The CPU has AVX-VNNI.
    #[inline(always)]
    pub(crate) unsafe fn dot_bytes(self, weights: Self, sums: Self) -> Self {
        // SAFETY: the caller's promise.
        Self::of(unsafe { _mm256_dpbusd_avx_epi32(sums.bits(), self.bits(), weights.bits()) })
    }
}

/// The shuffle that takes one byte of each lane to its top, and clears the others.
#[inline(always)]
fn to_top(index: usize) -> __m128i {
    let lane = |first: usize| i32::from_le_bytes([0x80, 0x80, 0x80, (first + index) as u8]);
    // SAFETY: SSE2 is part of x86-64.
    unsafe { _mm_setr_epi32(lane(0), lane(4), lane(8), lane(12)) }
}

/// Defines [`Shorts::dot_shorts`] for one width. It is assembly because the compiler regroups sums of integers, and
/// then runs out of registers.
macro_rules! dot_shorts {
    ($name:ident, $Bits:ty, $register:ident, $features:literal) => {
        #[inline]
        #[target_feature(enable = $features)]
        fn $name(left: $Bits, weights: $Bits, mut sums: $Bits) -> $Bits {
            let _products: $Bits;
            // SAFETY: it touches only registers.
            unsafe {
                std::arch::asm!(
                    "vpmaddwd {products}, {left}, {weights}",
                    "vpaddd {sums}, {sums}, {products}",
                    products = out($register) _products,
                    left = in($register) left,
                    weights = in($register) weights,
                    sums = inout($register) sums,
                    options(nomem, nostack, preserves_flags),
                );
            }
            sums
        }
    };
}

dot_shorts!(dot_shorts_256, __m256i, ymm_reg, "avx2");
dot_shorts!(dot_shorts_512, __m512i, zmm_reg, "avx512f,avx512bw");

impl Words for Avx2 {
    intrinsics! {
        fn add_integers(self, other: Self) -> Self = Self::of(_mm256_add_epi32(self.bits(), other.bits()));
        fn integers_to_floats(self) -> Self = Self(_mm256_cvtepi32_ps(self.bits()));
        fn shift_left(self, bits: u32) -> Self = Self::of(_mm256_sll_epi32(self.bits(), _mm_cvtsi32_si128(bits as i32)));
        fn byte_on_top(self, index: usize) -> Self =
            Self::of(_mm256_shuffle_epi8(self.bits(), _mm256_broadcastsi128_si256(to_top(index))));
        fn read_bytes(from: &[u8]) -> Self = match from.first_chunk() {
            Some(&bytes) => Self::of(_mm256_cvtepu8_epi32(_mm_cvtsi64_si128(i64::from_le_bytes(bytes)))),
            None => read_bytes_by_lane(from),
        };
        fn write_bytes(self, to: &mut [u8]) -> () = match to.first_chunk_mut() {
            Some(bytes) => {
                let halves = _mm256_shuffle_epi8(self.bits(), _mm256_set1_epi32(0x0c08_0400));
                let joined = _mm_unpacklo_epi32(_mm256_castsi256_si128(halves), _mm256_extracti128_si256::<1>(halves));
                *bytes = _mm_cvtsi128_si64(joined).to_le_bytes();
            }
            None => write_bytes_by_lane(self, to),
        };
    }
}

impl Shorts for Avx2 {
    intrinsics! {
        fn even_bytes(self) -> Self = Self::of(_mm256_slli_epi16::<8>(self.bits())).odd_bytes();
        fn odd_bytes(self) -> Self = Self::of(_mm256_srai_epi16::<8>(self.bits()));
        fn dot_shorts(self, weights: Self, sums: Self) -> Self =
            Self::of(dot_shorts_256(self.bits(), weights.bits(), sums.bits()));
    }
}

impl Avx512 {
    intrinsics! {
        fn of(bits: __m512i) -> Self = Self(_mm512_castsi512_ps(bits));
        fn bits(self) -> __m512i = _mm512_castps_si512(self.0);
    }

    /// As [`Avx2::dot_bytes`].
    ///
    /// # Safety
    /// The CPU has AVX-512 VNNI.
    #[inline(always)]
    pub(crate) unsafe fn dot_bytes(self, weights: Self, sums: Self) -> Self {
        // SAFETY: the caller's promise.
        Self::of(unsafe { _mm512_dpbusd_epi32(sums.bits(), self.bits(), weights.bits()) })
    }

    /// Adds the products of each lane's two `bfloat16` values to its float in `sums`.
    ///
    /// # Safety
    /// The CPU has AVX-512 BF16.
    #[inline(always)]
    pub(crate) unsafe fn dot_bfloats(self, weights: Self, sums: Self) -> Self {
        // SAFETY: the caller's promise, and any bits are `bfloat16` values.
        unsafe {
            let left = std::mem::transmute::<__m512, __m512bh>(self.0);
            Self(_mm512_dpbf16_ps(sums.0, left, std::mem::transmute::<__m512, __m512bh>(weights.0)))
        }
    }
}

/// A mask of the first `count` of 16 lanes, or of all.
#[inline(always)]
fn up_to(count: usize) -> __mmask16 {
    ((1u32 << count.min(16)) - 1) as u16
}

impl Words for Avx512 {
    intrinsics! {
        fn add_integers(self, other: Self) -> Self = Self::of(_mm512_add_epi32(self.bits(), other.bits()));
        fn integers_to_floats(self) -> Self = Self(_mm512_cvtepi32_ps(self.bits()));
        fn shift_left(self, bits: u32) -> Self = Self::of(_mm512_sll_epi32(self.bits(), _mm_cvtsi32_si128(bits as i32)));
        fn byte_on_top(self, index: usize) -> Self =
            Self::of(_mm512_shuffle_epi8(self.bits(), _mm512_broadcast_i32x4(to_top(index))));
        // The masks keep both within their slices.
        fn read_bytes(from: &[u8]) -> Self =
            Self::of(_mm512_cvtepu8_epi32(_mm_maskz_loadu_epi8(up_to(from.len()), from.as_ptr().cast())));
        fn write_bytes(self, to: &mut [u8]) -> () =
            _mm_mask_storeu_epi8(to.as_mut_ptr().cast(), up_to(to.len()), _mm512_cvtepi32_epi8(self.bits()));
    }
}

impl Shorts for Avx512 {
    intrinsics! {
        fn even_bytes(self) -> Self = Self::of(_mm512_slli_epi16::<8>(self.bits())).odd_bytes();
        fn odd_bytes(self) -> Self = Self::of(_mm512_srai_epi16::<8>(self.bits()));
        fn dot_shorts(self, weights: Self, sums: Self) -> Self =
            Self::of(dot_shorts_512(self.bits(), weights.bits(), sums.bits()));
    }
}
