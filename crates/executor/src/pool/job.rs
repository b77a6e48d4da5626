//! Numbered tasks that several threads work off.
//!
//! The tasks are dealt out in one contiguous share per thread, so that a thread meets the same part of a tensor in
//! consecutive kernels. A thread that has finished its share steals from the others'.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::sync::{Arc, PoisonError};

use crossbeam::utils::CachePadded;

use super::signal::Signal;
use crate::sync::{AtomicUsize, Mutex};

pub(super) type Task<'a> = dyn Fn(usize) + Sync + 'a;

pub(super) struct Job {
    /// Valid until `unfinished` is zero.
    task: &'static Task<'static>,
    shares: Box<[Share]>,
    unfinished: CachePadded<AtomicUsize>,
    finished: Signal,
    panic: Mutex<Option<Box<dyn Any + Send>>>,
    /// How many more workers it can use.
    pub(super) vacancies: AtomicUsize,
    /// How many mailboxes have been tried for it.
    pub(super) tried: AtomicUsize,
}

struct Share {
    next: CachePadded<AtomicUsize>,
    end: usize,
}

impl Job {
    /// Runs all tasks, on this thread and on up to `width - 1` that `recruit` finds.
    pub(super) fn run(tasks: usize, width: usize, task: &Task<'_>, recruit: impl FnOnce(&Arc<Self>)) {
        let share = |home: usize| Share {
            next: AtomicUsize::new(tasks * home / width).into(),
            end: tasks * (home + 1) / width,
        };
        let job = Arc::new(Self {
            // SAFETY: only the lifetime changes. A thread calls `task` only for an index that it has claimed and not
            // yet subtracted from `unfinished`, and this function does not return or unwind before that is zero.
            task: unsafe { std::mem::transmute::<&Task<'_>, &'static Task<'static>>(task) },
            shares: (0..width).map(share).collect(),
            unfinished: AtomicUsize::new(tasks).into(),
            finished: Signal::default(),
            panic: Mutex::new(None),
            vacancies: AtomicUsize::new(width - 1),
            tried: AtomicUsize::new(0),
        });
        job.guarded(|| recruit(&job));
        job.report(job.work(0));
        job.finished.wait_until(|| job.unfinished.load(Acquire) == 0);

        let panic = job.panic.lock().unwrap_or_else(PoisonError::into_inner).take();
        if let Some(panic) = panic {
            resume_unwind(panic);
        }
    }

    fn guarded(&self, work: impl FnOnce()) {
        if let Err(panic) = catch_unwind(AssertUnwindSafe(work)) {
            *self.panic.lock().unwrap_or_else(PoisonError::into_inner) = Some(panic);
        }
    }

    /// Whether a task is left to claim.
    pub(super) fn is_open(&self) -> bool {
        self.shares.iter().rev().any(|share| share.next.load(Relaxed) < share.end)
    }

    /// Runs tasks until none is left to claim, and says how many. The caller must [`report`](Self::report) them.
    #[must_use]
    pub(super) fn work(&self, home: usize) -> usize {
        let mut done = 0;
        for offset in 0..self.shares.len() {
            let Share { next, end } = &self.shares[(home + offset) % self.shares.len()];
            while next.load(Relaxed) < *end {
                let index = next.fetch_add(1, Relaxed);
                if index < *end {
                    self.guarded(|| (self.task)(index));
                    done += 1;
                }
            }
        }
        done
    }

    pub(super) fn report(&self, done: usize) {
        if done > 0 && self.unfinished.fetch_sub(done, AcqRel) == done {
            self.finished.notify();
        }
    }
}
