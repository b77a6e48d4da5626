//! The work-stealing thread pool.
//!
//! A job's tasks are dealt out in one contiguous share per thread, so that a thread meets the same part of a tensor
//! in consecutive kernels. A thread that has finished its share steals from the others'.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, SeqCst};
use std::sync::{Arc, PoisonError};

use crossbeam::deque::Injector;
use crossbeam::utils::CachePadded;
use tfgraph_kernels::{FlushDenormals, Parallel};

use crate::sync::{AtomicBool, AtomicUsize, Condvar, Mutex, fence, spin_until, thread};

type Task<'a> = dyn Fn(usize) + Sync + 'a;

/// Threads that help whichever thread calls [`Parallel::for_each`]. They start when first needed and sleep when idle.
pub(crate) struct Pool {
    threads: usize,
    shared: Arc<Shared>,
    started: AtomicBool,
    workers: Mutex<Vec<thread::JoinHandle<()>>>,
}

struct Shared {
    /// A job appears once for each worker that it invites.
    invitations: Injector<Arc<Job>>,
    stopping: AtomicBool,
    idle: Signal,
    finished: Signal,
}

struct Job {
    /// Valid until `unfinished` is zero.
    task: &'static Task<'static>,
    /// The next task and the end of each thread's share.
    shares: Box<[(CachePadded<AtomicUsize>, usize)]>,
    unfinished: CachePadded<AtomicUsize>,
    panic: Mutex<Option<Box<dyn Any + Send>>>,
}

/// Lets threads wait for a condition, at almost no cost to whoever makes it true while none sleeps.
#[derive(Default)]
struct Signal {
    sleepers: AtomicUsize,
    lock: Mutex<()>,
    wake: Condvar,
}

impl Signal {
    fn wait_until(&self, ready: impl Fn() -> bool) {
        if spin_until(&ready) {
            return;
        }
        let mut guard = self.lock.lock().unwrap_or_else(PoisonError::into_inner);
        self.sleepers.fetch_add(1, Relaxed);
        // Pairs with the fence in `notify`: either we see the condition, or the notifier sees us.
        fence(SeqCst);
        while !ready() {
            guard = self.wake.wait(guard).unwrap_or_else(PoisonError::into_inner);
        }
        self.sleepers.fetch_sub(1, Relaxed);
    }

    fn notify(&self) {
        fence(SeqCst);
        if self.sleepers.load(Relaxed) > 0 {
            drop(self.lock.lock());
            self.wake.notify_all();
        }
    }
}

impl Job {
    /// Runs tasks until none is left to claim, and says whether that finished the job.
    fn work(&self, home: usize) -> bool {
        let mut done = 0;
        for offset in 0..self.shares.len() {
            let (next, end) = &self.shares[(home + offset) % self.shares.len()];
            while next.load(Relaxed) < *end {
                let index = next.fetch_add(1, Relaxed);
                if index < *end {
                    if let Err(panic) = catch_unwind(AssertUnwindSafe(|| (self.task)(index))) {
                        *self.panic.lock().unwrap_or_else(PoisonError::into_inner) = Some(panic);
                    }
                    done += 1;
                }
            }
        }
        done > 0 && self.unfinished.fetch_sub(done, AcqRel) == done
    }
}

impl Shared {
    fn serve(&self, home: usize) {
        let _flush = FlushDenormals::new();
        while !self.stopping.load(Acquire) {
            match self.invitations.steal().success() {
                Some(job) if job.work(home) => self.finished.notify(),
                Some(_) => {}
                None => self.idle.wait_until(|| !self.invitations.is_empty() || self.stopping.load(Acquire)),
            }
        }
    }
}

impl Pool {
    /// A pool in which `threads` threads work on a job, the caller included. With one, none is ever started.
    pub(crate) fn new(threads: usize) -> Self {
        let (idle, finished) = Default::default();
        let shared =
            Arc::new(Shared { invitations: Injector::new(), stopping: AtomicBool::new(false), idle, finished });
        Self { threads: threads.max(1), shared, started: AtomicBool::new(false), workers: Mutex::default() }
    }

    #[cold]
    fn start(&self) {
        let mut workers = self.workers.lock().unwrap_or_else(PoisonError::into_inner);
        if !self.started.swap(true, Relaxed) {
            // If the system refuses a thread, the others take its share.
            workers.extend((1..self.threads).filter_map(|home| {
                let shared = self.shared.clone();
                thread::Builder::new().name(format!("tfgraph-{home}")).spawn(move || shared.serve(home)).ok()
            }));
        }
    }
}

impl Parallel for Pool {
    fn threads(&self) -> usize {
        self.threads
    }

    fn for_each(&self, tasks: usize, task: &Task<'_>) {
        let threads = self.threads.min(tasks);
        // Invitations that still wait mean that every worker is busy or waking.
        if threads <= 1 || self.shared.invitations.len() >= 4 * self.threads {
            return (0..tasks).for_each(task);
        }
        if !self.started.load(Relaxed) {
            self.start();
        }
        let share = |home: usize| (AtomicUsize::new(tasks * home / threads).into(), tasks * (home + 1) / threads);
        let job = Arc::new(Job {
            // SAFETY: only the lifetime changes. A thread calls `task` only for an index that it has claimed and not
            // yet subtracted from `unfinished`, and this function does not return or unwind before that is zero.
            task: unsafe { std::mem::transmute::<&Task<'_>, &'static Task<'static>>(task) },
            shares: (0..threads).map(share).collect(),
            unfinished: AtomicUsize::new(tasks).into(),
            panic: Mutex::new(None),
        });
        (1..threads).for_each(|_| self.shared.invitations.push(job.clone()));
        self.shared.idle.notify();
        if !job.work(0) {
            self.shared.finished.wait_until(|| job.unfinished.load(Acquire) == 0);
        }
        let panic = job.panic.lock().unwrap_or_else(PoisonError::into_inner).take();
        if let Some(panic) = panic {
            resume_unwind(panic);
        }
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.shared.stopping.store(true, SeqCst);
        self.shared.idle.notify();
        for worker in self.workers.lock().unwrap_or_else(PoisonError::into_inner).drain(..) {
            // A worker catches the panics of its tasks, so there is nothing to report.
            let _ = worker.join();
        }
    }
}
