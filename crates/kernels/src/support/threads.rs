//! Sharing an output among threads.

use std::sync::{Mutex, PoisonError};

use super::*;

/// The least work for a task, counted in elements that are added or copied.
const TASK_WORK: usize = 24_000;
/// More tasks than threads even out a thread that starts late, once each is long.
const LONG_TASK_WORK: usize = 16 * TASK_WORK;

/// Cuts `out` into runs of whole rows of `width` elements, of which the last may be short, and calls `task` with the
/// number of each run's first row. `row_work` is the cost of a row, counted in elements that are added or copied.
#[inline]
pub(crate) fn for_each_part<T: Send>(
    context: &Context<'_>,
    out: &mut [T],
    width: usize,
    row_work: usize,
    task: &(dyn Fn(usize, &mut [T]) + Sync),
) {
    if out.len().saturating_mul(row_work) >= width.saturating_mul(2 * TASK_WORK) && out.len() > width {
        share(context, out, width, row_work, task);
    } else if !out.is_empty() {
        task(0, out);
    }
}

#[inline(never)]
fn share<T: Send>(
    context: &Context<'_>,
    out: &mut [T],
    width: usize,
    row_work: usize,
    task: &(dyn Fn(usize, &mut [T]) + Sync),
) {
    let (threads, rows) = (context.parallel.threads(), out.len().div_ceil(width));
    if threads == 1 {
        return task(0, out);
    }
    let work = rows.saturating_mul(row_work);
    let tasks = (work / TASK_WORK).clamp(1, threads) * (work / (threads * LONG_TASK_WORK)).clamp(1, 4);
    let rows_each = rows.div_ceil(tasks);
    let parts: SmallVec<[_; 8]> = out.chunks_mut(rows_each * width).map(Mutex::new).collect();
    context.parallel.for_each(parts.len(), &|index| {
        task(index * rows_each, &mut parts[index].lock().unwrap_or_else(PoisonError::into_inner));
    });
}
