//! Vectors whose lanes are read as 32-bit words: integers, four bytes, or two `bfloat16` values.

use super::{MAX_LANES, Vector};

/// The lane that holds these four bytes, the first one lowest.
#[inline(always)]
pub(crate) fn word(bytes: [u8; 4]) -> f32 {
    f32::from_le_bytes(bytes)
}

/// Each default is the portable twin of an instruction.
pub(crate) trait Words: Vector {
    /// Combines the bits of three vectors, lane by lane.
    #[inline(always)]
    fn by_lane(vectors: [Self; 3], combine: impl Fn([u32; 3]) -> u32) -> Self {
        let [a, b, c] = [vectors[0].to_array(), vectors[1].to_array(), vectors[2].to_array()];
        let mut out = [0.0; MAX_LANES];
        for lane in 0..Self::LANES {
            out[lane] = f32::from_bits(combine([a[lane].to_bits(), b[lane].to_bits(), c[lane].to_bits()]));
        }
        Self::read(&out)
    }

    #[inline(always)]
    fn add_integers(self, other: Self) -> Self {
        Self::by_lane([self, other, other], |[a, b, _]| a.wrapping_add(b))
    }

    #[inline(always)]
    fn integers_to_floats(self) -> Self {
        Self::by_lane([self; 3], |[a, ..]| (a as i32 as f32).to_bits())
    }

    #[inline(always)]
    fn shift_left(self, bits: u32) -> Self {
        Self::by_lane([self; 3], |[a, ..]| a << bits)
    }

    /// One of each lane's bytes as its highest, with zeros below.
    #[inline(always)]
    fn byte_on_top(self, index: usize) -> Self {
        self.shift_left(24 - 8 * index as u32).and(Self::splat(word([0, 0, 0, 0xff])))
    }

    /// The first bytes of `from` as integers, then zeros.
    #[inline(always)]
    fn read_bytes(from: &[u8]) -> Self {
        read_bytes_by_lane(from)
    }

    /// Writes the lowest byte of as many lanes as fit.
    #[inline(always)]
    fn write_bytes(self, to: &mut [u8]) {
        write_bytes_by_lane(self, to);
    }
}

#[inline(always)]
pub(super) fn read_bytes_by_lane<V: Vector>(from: &[u8]) -> V {
    let mut lanes = [0.0; MAX_LANES];
    for (lane, &byte) in lanes[..V::LANES].iter_mut().zip(from) {
        *lane = f32::from_bits(byte.into());
    }
    V::read(&lanes)
}

#[inline(always)]
pub(super) fn write_bytes_by_lane<V: Vector>(vector: V, to: &mut [u8]) {
    for (byte, lane) in to.iter_mut().zip(&vector.to_array()[..V::LANES]) {
        *byte = lane.to_bits() as u8;
    }
}
