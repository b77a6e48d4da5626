//! Random numbers one at a time, for the samplers that take a varying number of them.

use std::f64::consts::TAU;
use std::hash::{BuildHasher, RandomState};

use super::philox::{Philox, join, unit_f64};

#[derive(Clone)]
pub(crate) struct Draws {
    stream: Philox,
    block: [u32; 4],
    used: usize,
}

impl Draws {
    pub(super) fn new(stream: Philox) -> Self {
        Self { stream, block: [0; 4], used: 4 }
    }

    /// Two seeds of zero ask for another stream each time.
    pub(crate) fn seeded(seed: i64, seed2: i64) -> Self {
        if (seed, seed2) == (0, 0) {
            let entropy = RandomState::new();
            return Self::new(Philox::seeded(entropy.hash_one(0), entropy.hash_one(1)));
        }
        Self::new(Philox::seeded(seed as u64, seed2 as u64))
    }

    /// One of many streams that follow from this one.
    pub(crate) fn fork(&self, number: u64) -> Self {
        Self::new(self.stream.skipped(u128::from(number) << 64))
    }

    /// A stream of so many words, after which this one goes on at a whole block.
    pub(crate) fn set_aside(&mut self, words: usize) -> Self {
        std::mem::replace(self, Self::new(self.stream.skipped(words.div_ceil(4) as u128)))
    }

    pub(crate) fn word(&mut self) -> u32 {
        if self.used == self.block.len() {
            *self = Self { stream: self.stream.skipped(1), block: self.stream.block(), used: 0 };
        }
        self.used += 1;
        self.block[self.used - 1]
    }

    /// `bound` is positive.
    pub(crate) fn below(&mut self, bound: u64) -> u64 {
        join(self.word(), self.word()) % bound
    }

    /// In `[0, 1)`.
    pub(crate) fn uniform(&mut self) -> f64 {
        unit_f64(self.word(), self.word())
    }

    pub(crate) fn normal(&mut self) -> f64 {
        (-2.0 * (1.0 - self.uniform()).ln()).sqrt() * (TAU * self.uniform()).sin()
    }
}
