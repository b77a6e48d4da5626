//! A bounded queue, in which jobs that fit together gather into batches.

use std::collections::VecDeque;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use tfgraph_graph_ir::{Result, error};

use super::Batching;
use super::job::Job;

pub(super) struct Queue {
    capacity: usize,
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    groups: VecDeque<Group>,
    job_count: usize,
}

struct Group {
    jobs: Vec<Job>,
    /// How many more rows it takes. It takes them until a thread comes for it.
    room: usize,
    ready_at: Instant,
}

impl State {
    fn add(&mut self, job: Job, batching: Option<Batching>) {
        self.job_count += 1;
        let Some(batching) = batching else {
            return self.groups.push_back(Group { room: 0, ready_at: job.arrival, jobs: vec![job] });
        };
        let rows = job.rows();
        if let Some(group) = self.groups.iter_mut().rev().find(|group| group.jobs[0].fits_with(&job)) {
            if rows >= group.room {
                group.ready_at = group.ready_at.min(job.arrival);
            }
            if rows <= group.room {
                group.room -= rows;
                return group.jobs.push(job);
            }
        }
        let ready_at = job.arrival + batching.wait;
        self.groups.push_back(Group { room: batching.most_rows - rows, ready_at, jobs: vec![job] });
    }

    fn drop_abandoned(&mut self) {
        self.groups.iter_mut().for_each(|group| group.jobs.retain(Job::is_awaited));
        self.groups.retain(|group| !group.jobs.is_empty());
        self.job_count = self.groups.iter().map(|group| group.jobs.len()).sum();
    }

    fn rows_waiting_with(&self, job: &Job) -> usize {
        let groups = self.groups.iter().filter(|group| Arc::ptr_eq(&group.jobs[0].route, &job.route));
        groups.flat_map(|group| &group.jobs).map(Job::rows).sum()
    }
}

impl Queue {
    pub(super) fn new(capacity: usize) -> Self {
        Self { capacity, state: Mutex::default(), changed: Condvar::new() }
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn push(&self, job: Job, batching: Option<Batching>) -> Result<()> {
        let mut state = self.lock();
        let is_full = |state: &State| {
            let has_too_many_rows = |it: Batching| state.rows_waiting_with(&job) + job.rows() > it.most_waiting_rows;
            state.job_count >= self.capacity || batching.is_some_and(has_too_many_rows)
        };
        if is_full(&state) {
            state.drop_abandoned();
            if is_full(&state) {
                return Err(error!(ResourceExhausted, "The server's queue is full; try again later"));
            }
        }
        state.add(job, batching);
        drop(state);
        self.changed.notify_one();
        Ok(())
    }

    /// Takes a job that another queue has admitted already.
    pub(super) fn take_over(&self, job: Job) {
        self.lock().add(job, None);
        self.changed.notify_one();
    }

    pub(super) fn is_full(&self) -> bool {
        self.lock().job_count >= self.capacity
    }

    /// Waits for the oldest group that is full, or has waited long enough.
    pub(super) fn pop(&self) -> Vec<Job> {
        let mut state = self.lock();
        loop {
            let now = Instant::now();
            let ready = state.groups.iter().position(|group| group.ready_at <= now);
            if let Some(group) = ready.and_then(|index| state.groups.remove(index)) {
                state.job_count -= group.jobs.len();
                if !state.groups.is_empty() {
                    // This thread may be the one that watched the clock for the others.
                    self.changed.notify_one();
                }
                return group.jobs;
            }
            state = match state.groups.iter().map(|group| group.ready_at).min() {
                Some(time) => self.changed.wait_timeout(state, time - now).unwrap_or_else(PoisonError::into_inner).0,
                None => self.changed.wait(state).unwrap_or_else(PoisonError::into_inner),
            };
        }
    }
}
