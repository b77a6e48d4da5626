//! The thread pool.
//!
//! Whoever starts a [`Job`] works on it, and recruits workers through their mailboxes. So a job never waits for a
//! worker to come, and wakes no more of them than it can use.

mod crew;
mod job;
mod signal;

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use crossbeam::utils::CachePadded;
use tfgraph_kernels::Parallel;

use self::crew::Crew;
use self::job::{Job, Task};
use crate::sync::{AtomicUsize, fork_count};

/// Threads that help whichever thread calls [`Parallel::for_each`]. They start when first needed and sleep when idle.
pub(crate) struct Pool {
    threads: usize,
    /// How many threads work on one job. More than there are cores would only take turns.
    width: usize,
    first: Generation,
}

/// A child process inherits no threads, and locks in any state, so it leaves its parent's crew alone.
struct Generation {
    forks: usize,
    crew: Arc<Crew>,
    /// The threads that are in a run.
    callers: CachePadded<AtomicUsize>,
    next: OnceLock<Box<Generation>>,
}

impl Generation {
    fn new(threads: usize) -> Self {
        let (crew, callers) = (Arc::new(Crew::new(threads - 1)), AtomicUsize::new(0).into());
        Self { forks: fork_count(), crew, callers, next: OnceLock::new() }
    }
}

impl Drop for Generation {
    fn drop(&mut self) {
        if self.forks == fork_count() {
            self.crew.stop();
        } else {
            std::mem::forget(self.crew.clone());
        }
    }
}

/// Counts a thread as busy with a run.
pub(crate) struct Caller<'a>(&'a AtomicUsize);

impl Drop for Caller<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}

impl Pool {
    /// A pool in which `threads` threads work on a job, the caller included. With one, none is ever started.
    pub(crate) fn new(threads: usize, cores: usize) -> Self {
        Self { threads, width: threads.min(cores.max(2)), first: Generation::new(threads) }
    }

    fn current(&self) -> &Generation {
        let (mut generation, forks) = (&self.first, fork_count());
        while generation.forks != forks {
            generation = generation.next.get_or_init(|| Box::new(Generation::new(self.threads)));
        }
        generation
    }

    pub(crate) fn enter(&self) -> Caller<'_> {
        let callers = &self.current().callers;
        callers.fetch_add(1, Relaxed);
        Caller(callers)
    }

    /// Has a worker do `errand` when those before it are done, or gives it back if there is no worker.
    pub(crate) fn detach<F: FnOnce() + Send + 'static>(&self, errand: F) -> Result<(), F> {
        self.current().crew.detach(errand)
    }
}

impl Parallel for Pool {
    /// Kernels cut their work by this, which decides how sums are rounded, so it never varies.
    fn threads(&self) -> usize {
        self.threads
    }

    fn for_each(&self, tasks: usize, task: &Task<'_>) {
        let (width, generation) = (self.width.min(tasks), self.current());
        // With a caller on every core, workers would only take turns with them.
        if width <= 1 || generation.callers.load(Relaxed) >= self.width {
            return (0..tasks).for_each(task);
        }
        generation.crew.start();
        Job::run(tasks, width, task, |job| generation.crew.recruit(job));
    }
}
