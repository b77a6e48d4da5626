//! Whether a signature treats the rows of a batch apart. One that takes their mean, say, would mix clients' values.
//!
//! No answer comes from a batch until some batches, run on the side, have agreed with their parts. Later ones are
//! checked now and then, and one disagreement ends batching for good.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tfgraph_graph_ir::{DType, Tensor};

const FIRST_TRIALS: u32 = 4;
const BATCHES_BETWEEN_TRIALS: u32 = 256;

/// Equal requests have the same mean or maximum together as alone, so their trials say nothing of various ones.
#[derive(Clone, Copy)]
pub(super) enum Members {
    Equal,
    Various,
}

#[derive(Default)]
pub(crate) struct Trust {
    record: Mutex<Record>,
    trial: Mutex<()>,
}

#[derive(Default)]
struct Record {
    is_withdrawn: bool,
    /// For each kind of [`Members`].
    trials_passed: [u32; 2],
    batches: u32,
    time_for_a_row: Duration,
}

impl Trust {
    fn record(&self) -> MutexGuard<'_, Record> {
        self.record.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn may_batch(&self) -> bool {
        !self.record().is_withdrawn
    }

    /// Asked once for each batch.
    pub(super) fn wants_trial(&self, members: Members) -> bool {
        let mut record = self.record();
        record.batches = record.batches.wrapping_add(1);
        record.trials_passed[members as usize] < FIRST_TRIALS || record.batches.is_multiple_of(BATCHES_BETWEEN_TRIALS)
    }

    /// One at a time, so that trials cannot hold all threads.
    pub(super) fn start_trial(&self) -> Option<MutexGuard<'_, ()>> {
        self.trial.try_lock().ok()
    }

    pub(super) fn confirm(&self, members: Members, time_for_a_row: Duration) {
        let mut record = self.record();
        let passed = &mut record.trials_passed[members as usize];
        *passed = passed.saturating_add(1);
        record.time_for_a_row = time_for_a_row;
    }

    pub(super) fn withdraw(&self) {
        self.record().is_withdrawn = true;
    }

    /// A batch that takes longer than this has a slow member, for which the others should not wait.
    pub(super) fn patience(&self, rows: usize) -> Duration {
        self.record().time_for_a_row.mul_f64(10.0 * rows as f64).max(Duration::from_secs(1))
    }
}

/// Equal but for rounding, which differs with the size of a batch.
pub(super) fn agree((together, alone): (&Tensor, &Tensor)) -> bool {
    if together.shape() != alone.shape() || !alone.dtype().is_float() {
        return together == alone;
    }
    let (Ok(together_values), Ok(alone_values)) = (together.to_f64s(), alone.to_f64s()) else { return false };
    let precision = if matches!(alone.dtype(), DType::F16 | DType::BF16) { 2e-2 } else { 1e-4 };
    let largest = alone_values.iter().filter(|value| value.is_finite()).fold(0f64, |most, value| most.max(value.abs()));
    let is_close = |(a, b): (&f64, &f64)| a == b || (a.is_nan() && b.is_nan()) || (a - b).abs() <= precision * largest;
    together_values.iter().zip(&alone_values).all(is_close)
}
