//! Running several requests as one, such that each gets what it would have got alone.
//!
//! A batch that fails or is slow proves nothing about its members, so each of them then runs alone.

use std::sync::mpsc;
use std::time::{Duration, Instant};

use tfgraph_graph_ir::{Bytes, DType, Result, Shape, Tensor, invalid_argument, require};
use tfgraph_session::RunOptions;

use super::job::Job;
use super::queue::Queue;
use super::trust::{Members, Trust, agree};
use crate::metrics::Metrics;
use crate::models::{Route, Servable};
use crate::pb::BatchingParameters;

/// How long the comparison of a batch with its parts may take, for each run.
const LONGEST_TRIAL: Duration = Duration::from_secs(10);

#[derive(Clone, Copy)]
pub(crate) struct Batching {
    pub(super) most_rows: usize,
    /// How long a batch waits to fill.
    pub(super) wait: Duration,
    pub(super) most_waiting_rows: usize,
}

fn positive(name: &str, value: Option<i64>, default: usize) -> Result<usize> {
    let Some(value) = value else { return Ok(default) };
    let count = usize::try_from(value).ok().filter(|&count| count > 0);
    count.ok_or_else(|| invalid_argument!("{name} must be positive; was {value}"))
}

impl Batching {
    pub(crate) fn of(parameters: &BatchingParameters) -> Result<Self> {
        const LONGEST_WAIT: i64 = 3_600_000_000;
        let size = positive("max_batch_size", parameters.max_batch_size, 1000)?;
        let splits = parameters.enable_large_batch_splitting == Some(true);
        let run_size =
            positive("max_execution_batch_size", parameters.max_execution_batch_size.filter(|_| splits), size)?;
        let batches = positive("max_enqueued_batches", parameters.max_enqueued_batches, usize::MAX)?;
        let wait = parameters.batch_timeout_micros.unwrap_or(0);
        require!((0..=LONGEST_WAIT).contains(&wait), "batch_timeout_micros must be between 0 and an hour; was {wait}");
        Ok(Self {
            most_rows: run_size,
            wait: Duration::from_micros(wait as u64),
            most_waiting_rows: batches.saturating_mul(run_size),
        })
    }

    pub(crate) fn threads_of(parameters: &BatchingParameters, cores: usize) -> Result<usize> {
        positive("num_batch_threads", parameters.num_batch_threads, cores)
    }
}

pub(super) fn run(mut jobs: Vec<Job>, singles: &Queue, metrics: Option<&Metrics>) {
    jobs.retain(Job::is_awaited);
    let Some(first) = jobs.first() else { return };
    let (servable, route) = (first.servable.clone(), first.route.clone());
    let Some(trust) = route.trust.as_ref().filter(|trust| trust.may_batch()) else {
        return jobs.into_iter().for_each(|job| singles.take_over(job));
    };
    let batch =
        Batch { servable: &servable, route: &route, requests: jobs.iter().map(|job| job.inputs.clone()).collect() };
    let patience = trust.patience(batch.rows());
    if jobs.len() == 1 {
        return run_alone(jobs, singles, patience);
    }
    if trust.wants_trial(batch.members()) {
        run_alone(jobs, singles, patience);
        return batch.put_on_trial(trust);
    }

    // Half of its time stays with each request, to run alone in.
    let halves = jobs.iter().filter_map(Job::time_left).map(|time| time / 2);
    let start = Instant::now();
    let Ok(answers) = batch.run_as_one(halves.fold(patience, Duration::min)) else {
        return run_alone(jobs, singles, patience);
    };
    if let Some(metrics) = metrics {
        metrics.run(start.elapsed());
        metrics.batch(jobs.iter().map(|job| start - job.arrival));
    }
    jobs.into_iter().zip(answers).for_each(|(job, outputs)| job.answer(Ok(outputs)));
}

/// Waits for them, since the next batch gathers only while this thread is busy; but not for an endless one.
fn run_alone(jobs: Vec<Job>, singles: &Queue, patience: Duration) {
    let (end, all_ended) = mpsc::channel();
    for mut job in jobs {
        job.end = Some(end.clone());
        singles.take_over(job);
    }
    drop(end);
    let _ = all_ended.recv_timeout(patience);
}

struct Batch<'a> {
    servable: &'a Servable,
    route: &'a Route,
    requests: Vec<Vec<Tensor>>,
}

fn rows_of(request: &[Tensor]) -> usize {
    request[0].shape()[0]
}

impl Batch<'_> {
    fn rows(&self) -> usize {
        self.requests.iter().map(|request| rows_of(request)).sum()
    }

    fn members(&self) -> Members {
        // By their bytes, since a NaN equals nothing.
        let is_same = |(a, b): (&Tensor, &Tensor)| if a.dtype().is_float() { a.bytes() == b.bytes() } else { a == b };
        let equals_first = |request: &Vec<Tensor>| request.iter().zip(&self.requests[0]).all(is_same);
        if self.requests.iter().all(equals_first) { Members::Equal } else { Members::Various }
    }

    fn run(&self, inputs: &[Tensor], timeout: Duration) -> Result<Vec<Tensor>> {
        let mut options = RunOptions::default();
        options.timeout = Some(timeout);
        self.route.run(self.servable, inputs, &options)
    }

    fn joined_inputs(&self) -> Result<Vec<Tensor>> {
        let joined = |index: usize| join(self.requests.iter().map(|request| &request[index]).collect(), self.rows());
        (0..self.requests[0].len()).map(joined).collect()
    }

    /// The outputs of each request.
    fn split(&self, outputs: &[Tensor]) -> Result<Vec<Vec<Tensor>>> {
        let rows = self.rows();
        require!(outputs.iter().all(|output| output.shape().first() == Some(&rows)), "an output has other rows");
        let mut end = 0;
        let share = |request: &Vec<Tensor>| {
            let start = end;
            end += rows_of(request);
            outputs.iter().map(|output| output.rows(start..end)).collect()
        };
        self.requests.iter().map(share).collect()
    }

    fn run_as_one(&self, timeout: Duration) -> Result<Vec<Vec<Tensor>>> {
        self.split(&self.run(&self.joined_inputs()?, timeout)?)
    }

    /// Runs the requests together and alone, for no client, and tells `trust` whether that made a difference.
    fn put_on_trial(&self, trust: &Trust) {
        let Some(_turn) = trust.start_trial() else { return };
        let start = Instant::now();
        let alone: Result<Vec<_>> = self.requests.iter().map(|request| self.run(request, LONGEST_TRIAL)).collect();
        let Ok(alone) = alone else { return };
        let time_for_a_row = start.elapsed().div_f64(self.rows() as f64);

        let together = self.run_as_one(LONGEST_TRIAL + start.elapsed());
        let same = |together: Vec<Vec<Tensor>>| together.iter().flatten().zip(alone.iter().flatten()).all(agree);
        if together.is_ok_and(same) {
            trust.confirm(self.members(), time_for_a_row);
        } else {
            trust.withdraw();
            let (name, version) = (&self.servable.name, self.servable.version);
            tracing::warn!("version {version} of {name:?} answers a batch otherwise than its parts, so they run alone");
        }
    }
}

/// The parts along their first axis.
fn join(parts: Vec<&Tensor>, rows: usize) -> Result<Tensor> {
    let dtype = parts[0].dtype();
    let mut shape = Shape::from_slice(parts[0].shape());
    shape[0] = rows;
    if dtype == DType::String {
        let strings: Result<Vec<_>> = parts.iter().map(|part| part.as_slice::<Bytes>()).collect();
        return Tensor::from_vec(&shape, strings?.concat());
    }
    Tensor::from_bytes(dtype, &shape, parts.iter().map(|part| part.bytes()).collect::<Vec<_>>().concat())
}
