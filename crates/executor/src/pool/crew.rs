//! The worker threads and their mailboxes.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Arc, PoisonError};

use crossbeam::utils::CachePadded;
use tfgraph_kernels::FlushDenormals;

use super::job::Job;
use super::signal::Signal;
use crate::sync::{AtomicBool, Mutex, thread};

/// Each thread that joins a job recruits this many more, so that 64 are at work after three rounds.
const RECRUITS_EACH: usize = 4;

type Errand = Box<dyn FnOnce() + Send>;

pub(super) struct Crew {
    workers: Box<[CachePadded<Worker>]>,
    is_started: AtomicBool,
    is_stopping: AtomicBool,
    /// As many of the first workers as the system gave a thread.
    threads: Mutex<Vec<thread::JoinHandle<()>>>,
}

#[derive(Default)]
struct Worker {
    is_busy: AtomicBool,
    /// Whether the mailbox holds anything.
    has_mail: AtomicBool,
    mailbox: Mutex<Mailbox>,
    signal: Signal,
}

#[derive(Default)]
struct Mailbox {
    job: Option<Arc<Job>>,
    errands: VecDeque<Errand>,
}

enum Mail {
    Job(Arc<Job>),
    Errand(Errand),
}

impl Worker {
    /// Leaves a job for the worker, unless another one that it can still help with is waiting.
    fn offer(&self, job: &Arc<Job>) -> bool {
        let mut mailbox = self.mailbox.lock().unwrap_or_else(PoisonError::into_inner);
        if mailbox.job.as_ref().is_some_and(|waiting| waiting.is_open()) {
            return false;
        }
        mailbox.job = Some(job.clone());
        self.has_mail.store(true, Release);
        drop(mailbox);
        self.signal.notify();
        true
    }

    fn take_mail(&self) -> Option<Mail> {
        let mut mailbox = self.mailbox.lock().unwrap_or_else(PoisonError::into_inner);
        let mail = mailbox.errands.pop_front().map(Mail::Errand).or_else(|| mailbox.job.take().map(Mail::Job));
        self.has_mail.store(mailbox.job.is_some() || !mailbox.errands.is_empty(), Relaxed);
        self.is_busy.store(mail.is_some(), Relaxed);
        mail
    }
}

impl Crew {
    pub(super) fn new(workers: usize) -> Self {
        Self {
            workers: (0..workers).map(|_| CachePadded::default()).collect(),
            is_started: AtomicBool::new(false),
            is_stopping: AtomicBool::new(false),
            threads: Mutex::default(),
        }
    }

    #[inline]
    pub(super) fn start(self: &Arc<Self>) {
        if !self.is_started.load(Relaxed) {
            self.spawn();
        }
    }

    #[cold]
    fn spawn(self: &Arc<Self>) {
        let mut threads = self.threads.lock().unwrap_or_else(PoisonError::into_inner);
        if self.is_started.load(Relaxed) {
            return;
        }
        // If the system refuses a thread, the others take its share.
        threads.extend((0..self.workers.len()).map_while(|index| {
            let crew = self.clone();
            thread::Builder::new().name(format!("tfgraph-{}", index + 1)).spawn(move || crew.serve(index)).ok()
        }));
        self.is_started.store(true, Relaxed);
    }

    /// Offers a job to a few more workers: to idle ones first, and then to busy ones for when they are done.
    pub(super) fn recruit(&self, job: &Arc<Job>) {
        let count = self.workers.len();
        let next_accepts = || {
            let attempt = job.tried.fetch_add(1, Relaxed);
            let worker = &self.workers[attempt % count];
            let is_worth_asking = attempt >= count || !worker.is_busy.load(Relaxed);
            (attempt < 2 * count).then(|| is_worth_asking && worker.offer(job))
        };
        for _ in 0..RECRUITS_EACH {
            let has_vacancy = job.vacancies.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1)).is_ok();
            if !has_vacancy || !std::iter::from_fn(next_accepts).any(|accepts| accepts) {
                return;
            }
        }
    }

    /// Errands go to the worker that jobs ask last, so they take one thread at most.
    pub(super) fn detach<F: FnOnce() + Send + 'static>(self: &Arc<Self>, errand: F) -> Result<(), F> {
        self.start();
        let running = self.threads.lock().unwrap_or_else(PoisonError::into_inner).len();
        let Some(worker) = self.workers[..running].last() else { return Err(errand) };

        let mut mailbox = worker.mailbox.lock().unwrap_or_else(PoisonError::into_inner);
        mailbox.errands.push_back(Box::new(errand));
        worker.has_mail.store(true, Release);
        drop(mailbox);
        worker.signal.notify();
        Ok(())
    }

    fn serve(&self, index: usize) {
        let _flush = FlushDenormals::new();
        let worker = &self.workers[index];
        let is_wanted = || worker.has_mail.load(Acquire) || self.is_stopping.load(Acquire);
        // Polling pays only between the jobs of a run, and this worker may never get one.
        worker.signal.sleep_until(is_wanted);
        while !self.is_stopping.load(Acquire) {
            match worker.take_mail() {
                Some(Mail::Job(job)) => {
                    if job.vacancies.load(Relaxed) > 0 && job.is_open() {
                        self.recruit(&job);
                    }
                    let done = job.work(index + 1);
                    // Before the job can end, so that its caller's next one finds this worker idle.
                    worker.is_busy.store(false, Relaxed);
                    job.report(done);
                }
                Some(Mail::Errand(errand)) => {
                    // Nobody waits for an errand, so nobody can be told of its panic.
                    let _ = catch_unwind(AssertUnwindSafe(errand));
                    worker.is_busy.store(false, Relaxed);
                }
                None => {}
            }
            worker.signal.wait_until(is_wanted);
        }
    }

    /// Ends the threads. Errands that have not begun are dropped.
    pub(super) fn stop(&self) {
        self.is_stopping.store(true, Release);
        self.workers.iter().for_each(|worker| worker.signal.notify());
        let threads = std::mem::take(&mut *self.threads.lock().unwrap_or_else(PoisonError::into_inner));
        // An errand may hold the last handle to the pool.
        for thread in threads.into_iter().filter(|thread| thread.thread().id() != thread::current().id()) {
            // A worker catches the panics of its tasks, so there is nothing to report.
            let _ = thread.join();
        }
    }
}
