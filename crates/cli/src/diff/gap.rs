//! How far apart the values of two tensors are.

use tfgraph_graph_ir::{Bytes, Tensor};

use crate::statistics::chunks;

#[derive(Clone, Default)]
pub(super) struct Gap {
    /// The largest difference of two elements. It is infinite if only one is finite, or they are no numbers.
    pub(super) largest: f64,
    /// That, over the largest finite magnitude in the first tensor.
    pub(super) relative: f64,
    pub(super) differing: usize,
    pub(super) elements: usize,
    /// Whether any difference counts, as for integers.
    is_exact: bool,
    /// Why the elements could not be paired.
    pub(super) mismatch: Option<String>,
}

impl Gap {
    pub(super) fn between(before: &Tensor, after: &Tensor) -> Self {
        let is_inexact = |tensor: &Tensor| tensor.dtype().is_float() || tensor.dtype().is_complex();
        let mut gap = Self { elements: before.len(), is_exact: !is_inexact(before), ..Self::default() };
        let is_same_kind = before.dtype() == after.dtype() || before.dtype().is_float() && after.dtype().is_float();
        if before.shape() != after.shape() || !is_same_kind {
            gap.mismatch = Some(format!("{} became {}", before.describe(), after.describe()));
            return gap.with_unmeasured(before.len());
        }
        if before == after || before.dtype().is_handle() {
            return gap;
        }
        let (Some(old), Some(new)) = (chunks(before), chunks(after)) else {
            let [old, new] = [before, after].map(|side| side.as_slice::<Bytes>().unwrap_or_default());
            return gap.with_unmeasured(old.iter().zip(new).filter(|(old, new)| old != new).count());
        };

        let mut scale: f64 = 0.0;
        for (old, new) in old.flatten().zip(new.flatten()) {
            if old.is_finite() {
                scale = scale.max(old.abs());
            }
            if old != new && !(old.is_nan() && new.is_nan()) {
                let difference = (old - new).abs();
                gap.largest = gap.largest.max(if difference.is_nan() { f64::INFINITY } else { difference });
                gap.differing += 1;
            }
        }
        if gap.is_exact {
            // Huge integers may be one number as floats.
            let [old, new] = [before, after].map(|side| side.bytes().chunks(before.dtype().size()));
            gap.differing = old.zip(new).filter(|(old, new)| old != new).count();
            gap.largest = gap.largest.max(1.0);
        }
        gap.differing = gap.differing.min(gap.elements);
        gap.relative = if gap.differing == 0 { 0.0 } else { gap.largest / scale };
        gap
    }

    fn with_unmeasured(self, differing: usize) -> Self {
        Self { largest: f64::INFINITY, relative: f64::INFINITY, differing, is_exact: true, ..self }
    }

    pub(super) fn exceeds(&self, tolerance: f64) -> bool {
        self.mismatch.is_some() || self.differing > 0 && (self.is_exact || self.relative > tolerance)
    }
}
