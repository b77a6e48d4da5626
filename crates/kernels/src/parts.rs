//! Sharing the rows of an output among threads.

use std::sync::{Mutex, PoisonError};

use tfgraph_compute::Parallel;

/// Below this many simple operations, a part is not worth another thread.
const PART_WORK: usize = 16_000;

/// Cuts `out` into runs of whole rows of `width` values, and calls `task` with each run's first row and its values.
/// `row_work` is the number of simple operations in one row.
pub(crate) fn for_each_part<T: Send>(
    parallel: &dyn Parallel,
    out: &mut [T],
    width: usize,
    row_work: usize,
    task: impl Fn(usize, &mut [T]) + Sync,
) {
    if out.is_empty() {
        return;
    }
    let (rows, threads) = (out.len() / width, parallel.threads());
    let worthwhile = rows.saturating_mul(row_work) / PART_WORK;
    if worthwhile < 2 || threads == 1 || rows == 1 {
        return task(0, out);
    }
    let each = rows.div_ceil(if worthwhile < 16 * threads { worthwhile.min(threads) } else { 4 * threads });
    let parts = Mutex::new(out.chunks_mut(each * width).enumerate());
    parallel.for_each(rows.div_ceil(each), &|_| {
        let next = parts.lock().unwrap_or_else(PoisonError::into_inner).next();
        next.into_iter().for_each(|(index, part)| task(index * each, part));
    });
}
