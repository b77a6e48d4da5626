//! Philox 4x32-10 (Salmon et al., "Parallel random numbers: as easy as 1, 2, 3"), and TensorFlow's ways of turning its
//! words into floats.

#[derive(Clone, Copy)]
pub(super) struct Philox {
    pub(super) key: u64,
    pub(super) counter: u128,
}

impl Philox {
    /// The stream of a stateful op with these `seed` and `seed2` attributes.
    pub(super) fn seeded(seed: u64, seed2: u64) -> Self {
        Self { key: seed, counter: u128::from(seed2) << 64 }
    }

    /// The stream of a stateless op, whose seeds are scrambled so that near seeds give unrelated streams.
    pub(super) fn scrambled(seed: u64, seed2: u64) -> Self {
        let mix = Self { key: 0x0246_1e29_3ec8_f720, counter: u128::from(seed2) << 64 | u128::from(seed) }.block();
        Self::seeded(join(mix[0], mix[1]), join(mix[2], mix[3]))
    }

    #[inline]
    pub(super) fn skipped(self, blocks: u128) -> Self {
        Self { counter: self.counter.wrapping_add(blocks), ..self }
    }

    /// The four words at the counter.
    #[inline]
    pub(super) fn block(self) -> [u32; 4] {
        let mut words: [u32; 4] = std::array::from_fn(|i| (self.counter >> (32 * i)) as u32);
        let mut key = [self.key as u32, (self.key >> 32) as u32];
        for _ in 0..10 {
            let (low, high) = (u64::from(words[0]) * 0xd251_1f53, u64::from(words[2]) * 0xcd9e_8d57);
            words = [
                (high >> 32) as u32 ^ words[1] ^ key[0],
                high as u32,
                (low >> 32) as u32 ^ words[3] ^ key[1],
                low as u32,
            ];
            key = [key[0].wrapping_add(0x9e37_79b9), key[1].wrapping_add(0xbb67_ae85)];
        }
        words
    }

    pub(super) fn blocks(self) -> impl Iterator<Item = [u32; 4]> {
        (0..).map(move |index| self.skipped(index).block())
    }
}

#[inline]
pub(super) fn join(low: u32, high: u32) -> u64 {
    u64::from(high) << 32 | u64::from(low)
}

/// A multiple of `2^-bits` in `[0, 1)`, from the low bits of `word`.
#[inline]
pub(super) fn unit_f32(word: u32, bits: u32) -> f32 {
    (word & ((1 << bits) - 1)) as f32 / (1 << bits) as f32
}

#[inline]
pub(super) fn unit_f64(high: u32, low: u32) -> f64 {
    f64::from_bits(1f64.to_bits() | join(low, high & 0xf_ffff)) - 1.0
}

/// Keeps the logarithm in the Box-Muller transform finite.
const LEAST_UNIFORM: f64 = 1e-7;

pub(super) fn normals_f32(block: [u32; 4]) -> [f32; 4] {
    let pair = |radius: u32, angle: u32| {
        let radius = (-2.0 * unit_f32(radius, 23).max(LEAST_UNIFORM as f32).ln()).sqrt();
        let (sin, cos) = ((std::f64::consts::TAU * f64::from(unit_f32(angle, 23))) as f32).sin_cos();
        (sin * radius, cos * radius)
    };
    let ((a, b), (c, d)) = (pair(block[0], block[1]), pair(block[2], block[3]));
    [a, b, c, d]
}

pub(super) fn normals_f64(block: [u32; 4]) -> [f64; 2] {
    let radius = (-2.0 * unit_f64(block[0], block[1]).max(LEAST_UNIFORM).ln()).sqrt();
    let (sin, cos) = (std::f64::consts::TAU * unit_f64(block[2], block[3])).sin_cos();
    [sin * radius, cos * radius]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn matches_the_published_known_answers() {
        assert_eq!(Philox { key: 0, counter: 0 }.block(), [0x6627_e8d5, 0xe169_c58d, 0xbc57_ac4c, 0x9b00_dbd8]);
        let ones = Philox { key: u64::MAX, counter: u128::MAX };
        assert_eq!(ones.block(), [0x408f_276d, 0x41c8_3b0e, 0xa20b_c7c6, 0x6d54_51fd]);
    }
}
