//! Sharing an output among threads.

use std::ops::Range;
use std::sync::{Mutex, MutexGuard, PoisonError};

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
        in_tasks(context, out, width, row_work, task);
    } else if !out.is_empty() {
        task(0, out);
    }
}

#[inline(never)]
fn in_tasks<T: Send>(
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
        task(index * rows_each, &mut locked(&parts[index]));
    });
}

/// Part `index` of `0..len` cut into `parts` nearly equal ranges.
pub(crate) fn share(len: usize, parts: usize, index: usize) -> Range<usize> {
    let start = |index: usize| len / parts * index + (len % parts).min(index);
    start(index)..start(index + 1)
}

/// Cuts `out` into runs of these lengths, and makes a task of each, which is given its number.
pub(crate) fn for_each_run<T: Send>(
    context: &Context<'_>,
    mut out: &mut [T],
    lengths: impl Iterator<Item = usize>,
    task: &(dyn Fn(usize, &mut [T]) + Sync),
) {
    let mut runs = Vec::new();
    for len in lengths {
        let run;
        (run, out) = out.split_at_mut(len);
        runs.push_fallibly(Mutex::new(run));
    }
    context.parallel.for_each(runs.len(), &|index| {
        task(index, &mut locked(&runs[index]));
    });
}

/// Cuts `0..len` into as many ranges as `work` pays for, and gives what `task` makes of each, in order.
///
/// `work` is counted in elements that are added or copied.
pub(crate) fn map_ranges<R: Send>(
    context: &Context<'_>,
    len: usize,
    work: usize,
    task: &(dyn Fn(Range<usize>) -> R + Sync),
) -> Vec<R> {
    let tasks = (work / TASK_WORK).min(len).clamp(1, context.parallel.threads());
    if tasks == 1 {
        return vec![task(0..len)];
    }
    let mut results: Vec<Option<R>> = (0..tasks).map(|_| None).collect();
    for_each_run(context, &mut results, std::iter::repeat_n(1, tasks), &|index, result| {
        result[0] = Some(task(share(len, tasks, index)));
    });
    results.into_iter().flatten().collect()
}

/// Locks a mutex, even if a thread panicked while it held it.
pub(crate) fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
