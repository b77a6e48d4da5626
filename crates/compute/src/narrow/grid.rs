//! Floats as bytes, and back.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use crate::Parallel;
use crate::parallel::for_each_rows;
use crate::simd::{Vector, Words, multiversion};

/// Adding this rounds to the nearest integer, and leaves that in the lowest bits.
const ROUNDER: f32 = 12_582_912.0;

/// Evenly spaced values that include zero. A byte `level` stands for `(level - zero) * step`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Grid {
    /// From one level to the next.
    pub step: f32,
    /// Its inverse, which a value is multiplied by to find its level.
    pub levels_per_unit: f32,
    /// The level of zero.
    pub zero: u8,
    /// The lowest level in use. The highest is 255.
    pub lowest: u8,
}

impl Grid {
    /// The levels from -127 to 127 that span this magnitude. If it is not finite, neither is the step.
    pub(super) fn spanning(magnitude: f32) -> Self {
        let levels_per_unit = (127.0 / magnitude).min(f32::MAX);
        let step = if magnitude.is_finite() { magnitude / 127.0 } else { f32::NAN };
        Self { step, levels_per_unit, zero: 128, lowest: 1 }
    }

    /// The nearest level in the lowest byte of each lane. NaN takes any.
    #[inline(always)]
    pub(super) fn round<V: Vector>(&self, values: V) -> V {
        let zero = f32::from(self.zero);
        let (lowest, scaled) = (V::splat(f32::from(self.lowest) - zero), values.mul(V::splat(self.levels_per_unit)));
        let within = scaled.at_least(lowest).at_most(V::splat(255.0 - zero));
        within.add(V::splat(ROUNDER + zero))
    }

    /// What the first of these levels stand for.
    #[inline(always)]
    pub(super) fn read<V: Words>(&self, levels: &[u8]) -> V {
        V::read_bytes(levels).integers_to_floats().sub(V::splat(self.zero.into())).mul(V::splat(self.step))
    }

    /// Rounds each value to its nearest level, and says whether all were finite.
    ///
    /// # Panics
    /// If the lengths differ.
    pub fn to_levels(self, values: &[f32], out: &mut [u8], parallel: &dyn Parallel) -> bool {
        assert_eq!(values.len(), out.len());
        let are_finite = AtomicBool::new(true);
        for_each_rows(parallel, out, 1, 8 * values.len(), |part, out| {
            are_finite.fetch_and(to_levels(self, &values[part], out), Relaxed);
        });
        are_finite.into_inner()
    }

    /// The value of each level.
    ///
    /// # Panics
    /// If the lengths differ.
    pub fn to_values(self, levels: &[u8], out: &mut [f32], parallel: &dyn Parallel) {
        assert_eq!(levels.len(), out.len());
        for_each_rows(parallel, out, 1, 8 * levels.len(), |part, out| to_values(self, &levels[part], out));
    }
}

multiversion! {
    pub(super) fn to_levels<V>(grid: Grid, values: &[f32], out: &mut [u8]) -> bool {
        let (whole, mut zeros) = (values.len() - values.len() % V::LANES, V::zero());
        for (values, out) in values.chunks_exact(V::LANES).zip(out.chunks_exact_mut(V::LANES)) {
            let values = V::read(values);
            grid.round(values).write_bytes(out);
            zeros = zeros.add(values.sub(values));
        }
        if whole < values.len() {
            let rest = V::read(&values[whole..]);
            grid.round(rest).write_bytes(&mut out[whole..values.len()]);
            zeros = zeros.add(rest.sub(rest));
        }
        zeros.sum() == 0.0
    }
}

multiversion! {
    pub(super) fn to_values<V>(grid: Grid, levels: &[u8], out: &mut [f32]) {
        let whole = levels.len() - levels.len() % V::LANES;
        for (levels, out) in levels.chunks_exact(V::LANES).zip(out.chunks_exact_mut(V::LANES)) {
            grid.read::<V>(levels).write(out);
        }
        if whole < levels.len() {
            grid.read::<V>(&levels[whole..]).write(&mut out[whole..levels.len()]);
        }
    }
}
