//! The threads that a computation may use.

use std::marker::PhantomData;
use std::ops::Range;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::size::product;

/// A fork-join over numbered tasks.
pub trait Parallel: Sync {
    /// How many threads may work at once, the caller included.
    fn threads(&self) -> usize;
    /// Calls `task` exactly once for each index below `tasks`, and returns when all have finished.
    fn for_each(&self, tasks: usize, task: &(dyn Fn(usize) + Sync));
}

/// Runs every task on the calling thread.
#[derive(Clone, Copy, Debug, Default)]
pub struct Serial;

impl Parallel for Serial {
    fn threads(&self) -> usize {
        1
    }

    fn for_each(&self, tasks: usize, task: &(dyn Fn(usize) + Sync)) {
        (0..tasks).for_each(task);
    }
}

/// Below this many multiply-adds of a matrix product, or their like in time, a second thread gains nothing.
const MIN_SHARED_WORK: usize = 250_000;
/// More tasks than threads even out a thread that starts late or is interrupted.
const TASKS_PER_THREAD: usize = 4;

/// How many tasks to make of `work` multiply-adds: one, or a multiple of the threads that take part.
pub(crate) fn task_count(parallel: &dyn Parallel, work: usize) -> usize {
    let worthwhile = work / (MIN_SHARED_WORK / 2);
    if worthwhile < 2 {
        return 1;
    }
    match parallel.threads() {
        1 => 1,
        threads if worthwhile <= threads => worthwhile,
        threads => threads * (worthwhile / (2 * threads)).clamp(1, TASKS_PER_THREAD),
    }
}

/// Part `index` of `0..len` cut into `parts` nearly equal ranges.
#[inline]
pub(crate) fn share(len: usize, parts: usize, index: usize) -> Range<usize> {
    if parts == 1 { 0..len } else { len * index / parts..product([len, index + 1]) / parts }
}

/// Runs the tasks, on this thread if there is only one.
#[inline]
pub(crate) fn run_tasks(parallel: &dyn Parallel, tasks: usize, task: impl Fn(usize) + Sync) {
    if tasks == 1 { task(0) } else { run_checked(parallel, tasks, &task) }
}

/// Anyone may implement [`Parallel`] in safe code, yet tasks write through shared pointers and into unwritten
/// memory. So a task that is repeated, made up or left out panics.
fn run_checked(parallel: &dyn Parallel, tasks: usize, task: &(dyn Fn(usize) + Sync)) {
    const WAITING: u8 = 0;
    const CLAIMED: u8 = 1;
    const FINISHED: u8 = 2;
    let few = [const { AtomicU8::new(WAITING) }; 64];
    let many: Vec<_>;
    let states = if tasks <= few.len() {
        &few[..tasks]
    } else {
        many = (0..tasks).map(|_| AtomicU8::new(WAITING)).collect();
        &many
    };
    parallel.for_each(tasks, &|index| {
        let is_first = states[index].compare_exchange(WAITING, CLAIMED, Relaxed, Relaxed).is_ok();
        assert!(is_first, "task {index} was started twice");
        task(index);
        states[index].store(FINISHED, Release);
    });
    assert!(states.iter().all(|state| state.load(Acquire) == FINISHED), "a task was left unfinished");
}

/// Cuts `out`, whose rows hold `width` values, into runs of rows, and hands each to `task` with its row numbers.
pub(crate) fn for_each_rows<T: Copy + Send>(
    parallel: &dyn Parallel,
    out: &mut [T],
    width: usize,
    work: usize,
    task: impl Fn(Range<usize>, &mut [T]) + Sync,
) {
    for_each_rows_in(parallel, out, width, task_count(parallel, work), task);
}

/// As [`for_each_rows`], in at most this many runs.
pub(crate) fn for_each_rows_in<T: Copy + Send>(
    parallel: &dyn Parallel,
    out: &mut [T],
    width: usize,
    tasks: usize,
    task: impl Fn(Range<usize>, &mut [T]) + Sync,
) {
    if out.is_empty() {
        return;
    }
    let rows = out.len() / width;
    let tasks = tasks.min(rows);
    let out = SharedOut::new(out);
    run_tasks(parallel, tasks, |index| {
        let rows = share(rows, tasks, index);
        // SAFETY: the shares are disjoint and lie within `out`.
        let part = unsafe { out.slice(rows.start * width..rows.end * width) };
        task(rows, part);
    });
}

/// An output of which each task writes its own part.
#[derive(Clone, Copy)]
pub(crate) struct SharedOut<'a, T = f32>(*mut T, PhantomData<&'a mut [T]>);

// SAFETY: writing through it is unsafe, and every such place says why its part is its own.
unsafe impl<T: Send> Sync for SharedOut<'_, T> {}

impl<'a, T> SharedOut<'a, T> {
    pub(crate) fn new(out: &'a mut [T]) -> Self {
        Self(out.as_mut_ptr(), PhantomData)
    }

    pub(crate) fn at(&self, index: usize) -> *mut T {
        self.0.wrapping_add(index)
    }

    /// # Safety
    /// The range lies within the output, and nothing else uses it meanwhile.
    pub(crate) unsafe fn slice(&self, range: Range<usize>) -> &'a mut [T] {
        // SAFETY: the caller's promise.
        unsafe { std::slice::from_raw_parts_mut(self.at(range.start), range.len()) }
    }
}

#[cfg(test)]
mod tests {
    use std::panic::catch_unwind;

    use super::*;

    /// Runs these indices, whatever it is asked for.
    struct Scripted(&'static [usize]);

    impl Parallel for Scripted {
        fn threads(&self) -> usize {
            2
        }

        fn for_each(&self, _: usize, task: &(dyn Fn(usize) + Sync)) {
            self.0.iter().copied().for_each(task);
        }
    }

    #[test]
    fn tasks_that_are_repeated_made_up_or_left_out_panic() {
        let succeeds = |script| catch_unwind(|| run_tasks(&Scripted(script), 2, |_| {})).is_ok();
        assert!(succeeds(&[1, 0]));
        assert!(!succeeds(&[0, 1, 1]) && !succeeds(&[0, 1, 2]) && !succeeds(&[0]));
    }
}
