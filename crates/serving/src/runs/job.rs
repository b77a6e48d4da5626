//! One request's run.

use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use tfgraph_graph_ir::{Error, Result, Tensor, error};
use tfgraph_session::{Cancellation, RunOptions};
use tokio::sync::oneshot;

use super::{Batching, Trust};
use crate::metrics::Metrics;
use crate::models::{Route, Servable};

pub(super) struct Job {
    pub(super) servable: Arc<Servable>,
    pub(super) route: Arc<Route>,
    pub(super) inputs: Vec<Tensor>,
    pub(super) arrival: Instant,
    pub(super) cancellation: Cancellation,
    deadline: Option<Instant>,
    reply: oneshot::Sender<Result<Vec<Tensor>>>,
    /// Dropped with the job, which tells a batch thread that it has ended.
    pub(super) end: Option<mpsc::Sender<()>>,
}

pub(super) fn too_late() -> Error {
    error!(DeadlineExceeded, "Timed out waiting for the model")
}

impl Job {
    pub(super) fn new(
        servable: Arc<Servable>,
        route: Arc<Route>,
        inputs: Vec<Tensor>,
        deadline: Option<Instant>,
    ) -> (Self, oneshot::Receiver<Result<Vec<Tensor>>>) {
        let (reply, outputs) = oneshot::channel();
        let cancellation = Cancellation::default();
        (Self { servable, route, inputs, arrival: Instant::now(), cancellation, deadline, reply, end: None }, outputs)
    }

    pub(super) fn is_awaited(&self) -> bool {
        !self.reply.is_closed()
    }

    pub(super) fn time_left(&self) -> Option<Duration> {
        self.deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()))
    }

    pub(super) fn rows(&self) -> usize {
        self.inputs.first().and_then(|input| input.shape().first()).copied().unwrap_or(0)
    }

    /// None if it must run alone.
    pub(super) fn batching(&self) -> Option<Batching> {
        let batching = self.servable.batching.filter(|_| self.route.trust.as_ref().is_some_and(Trust::may_batch))?;
        let rows = self.rows();
        let has_rows = self.inputs.iter().all(|input| input.shape().first() == Some(&rows));
        (has_rows && (1..batching.most_rows).contains(&rows)).then_some(batching)
    }

    /// Nothing is padded, since that would change results.
    pub(super) fn fits_with(&self, other: &Self) -> bool {
        let rows_match = |(a, b): (&Tensor, &Tensor)| a.dtype() == b.dtype() && a.shape()[1..] == b.shape()[1..];
        Arc::ptr_eq(&self.route, &other.route) && self.inputs.iter().zip(&other.inputs).all(rows_match)
    }

    pub(super) fn run(self, metrics: Option<&Metrics>) {
        if !self.is_awaited() {
            return;
        }
        let mut options = RunOptions::default();
        options.timeout = self.time_left();
        options.cancellation = Some(self.cancellation.clone());

        let start = Instant::now();
        let outputs = self.route.run(&self.servable, &self.inputs, &options);
        if let Some(metrics) = metrics {
            metrics.run(start.elapsed());
        }
        self.answer(outputs);
    }

    pub(super) fn answer(self, outputs: Result<Vec<Tensor>>) {
        // The client may have gone.
        let _ = self.reply.send(outputs);
    }
}
