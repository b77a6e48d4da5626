//! The threads that run models, behind bounded queues.

mod batch;
mod job;
mod queue;
mod trust;

use std::sync::Arc;
use std::time::Instant;

use tfgraph_graph_ir::{Result, Tensor, error};
use tfgraph_session::Cancellation;

pub(crate) use self::batch::Batching;
use self::job::Job;
use self::queue::Queue;
pub(crate) use self::trust::Trust;
use crate::metrics::Metrics;
use crate::models::{Route, Servable};

pub(crate) struct Runs {
    singles: Queue,
    batches: Queue,
    metrics: Option<Arc<Metrics>>,
}

/// Stops a run when the task that waits for it is dropped, as when its client hangs up.
struct StopOnDrop {
    cancellation: Cancellation,
    deadline: Option<Instant>,
}

impl Drop for StopOnDrop {
    fn drop(&mut self) {
        // A run that is late stops by itself, and then has a worker finish the plan that it was compiling.
        if self.deadline.is_none_or(|deadline| Instant::now() < deadline) {
            self.cancellation.cancel();
        }
    }
}

impl Runs {
    pub(crate) fn start(
        threads: usize,
        batch_threads: usize,
        capacity: usize,
        metrics: Option<Arc<Metrics>>,
    ) -> std::io::Result<Arc<Self>> {
        let runs = Arc::new(Self { singles: Queue::new(capacity), batches: Queue::new(capacity), metrics });
        let spawn = |name: &str, work: fn(&Self)| {
            let runs = runs.clone();
            // As much stack as a program's main thread has.
            let builder = std::thread::Builder::new().name(name.into()).stack_size(8 << 20);
            builder.spawn(move || work(&runs)).map(drop)
        };
        (0..threads).try_for_each(|_| spawn("run", Self::run_singles))?;
        (0..batch_threads).try_for_each(|_| spawn("batch", Self::run_batches))?;
        Ok(runs)
    }

    fn run_singles(&self) {
        loop {
            self.singles.pop().into_iter().for_each(|job| job.run(self.metrics.as_deref()));
        }
    }

    fn run_batches(&self) {
        loop {
            batch::run(self.batches.pop(), &self.singles, self.metrics.as_deref());
        }
    }

    pub(crate) async fn run(
        &self,
        servable: Arc<Servable>,
        route: Arc<Route>,
        inputs: Vec<Tensor>,
        deadline: Option<Instant>,
    ) -> Result<Vec<Tensor>> {
        let (job, outputs) = Job::new(servable, route, inputs, deadline);
        let _stop = StopOnDrop { cancellation: job.cancellation.clone(), deadline };
        // Failed batches fall back on the other queue, which must not grow without bound either.
        match job.batching().filter(|_| !self.singles.is_full()) {
            Some(batching) => self.batches.push(job, Some(batching))?,
            None => self.singles.push(job, None)?,
        }

        let outputs = match deadline {
            Some(deadline) => tokio::time::timeout_at(deadline.into(), outputs).await.map_err(|_| job::too_late())?,
            None => outputs.await,
        };
        outputs.unwrap_or_else(|_| Err(error!(Internal, "the run ended without an answer")))
    }
}
