//! Prometheus metrics, under TensorFlow Serving's names. Times are in microseconds.

use std::collections::HashSet;
use std::path::Path;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use prometheus::{HistogramOpts, HistogramVec, IntCounterVec, Opts, Registry, TextEncoder, exponential_buckets};
use tfgraph_graph_ir::{Error, Result, error};

/// How many names, and how many paths, get labels of their own. Later ones share one.
const MOST_LABELS: usize = 512;

pub(crate) struct Metrics {
    registry: Registry,
    names: Labels,
    paths: Labels,
    request_count: IntCounterVec,
    request_latency: HistogramVec,
    runtime_latency: HistogramVec,
    example_total: IntCounterVec,
    example_counts: HistogramVec,
    graph_runs: IntCounterVec,
    graph_run_time: IntCounterVec,
    batch_count: IntCounterVec,
    queuing_latency: HistogramVec,
    load_count: IntCounterVec,
    load_latency: IntCounterVec,
    warmup_latency: HistogramVec,
}

#[derive(Default)]
struct Labels(Mutex<HashSet<String>>);

impl Labels {
    fn of<'a>(&self, text: &'a str) -> &'a str {
        let mut known = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let has_label = known.contains(text) || (known.len() < MOST_LABELS && known.insert(text.into()));
        if has_label { text } else { "(other)" }
    }
}

fn micros(time: Duration) -> f64 {
    time.as_secs_f64() * 1e6
}

fn status_of(error: Option<&Error>) -> String {
    error.map_or("OK".into(), |error| error.code().to_string())
}

const NO_LABELS: &[&str] = &[];

impl Metrics {
    pub(crate) fn new() -> prometheus::Result<Self> {
        let registry = Registry::new();
        let counter = |name: &str, help: &str, labels: &[&str]| {
            let metric = IntCounterVec::new(Opts::new(format!(":tensorflow:{name}"), help), labels)?;
            registry.register(Box::new(metric.clone())).map(|()| metric)
        };
        let histogram = |name: &str, help: &str, labels: &[&str], buckets: Vec<f64>| {
            let options = HistogramOpts::new(format!(":tensorflow:serving:{name}"), help).buckets(buckets);
            let metric = HistogramVec::new(options, labels)?;
            registry.register(Box::new(metric.clone())).map(|()| metric)
        };
        let timer = |name, help, labels| histogram(name, help, labels, exponential_buckets(10.0, 1.8, 33)?);
        let sizes = exponential_buckets(1.0, 2.0, 15)?;
        let waits = exponential_buckets(100.0, 1.2, 52)?;

        Ok(Self {
            request_count: counter("serving:request_count", "Requests", &["model_name", "status"])?,
            request_latency: timer("request_latency", "Time to answer", &["model_name", "API", "entrypoint"])?,
            runtime_latency: timer("runtime_latency", "Time to wait and run", &["model_name", "API", "runtime"])?,
            example_total: counter("serving:request_example_count_total", "Examples", &["model"])?,
            example_counts: histogram("request_example_counts", "Examples in a request", &["model"], sizes)?,
            graph_runs: counter("core:graph_runs", "Runs", NO_LABELS)?,
            graph_run_time: counter("core:graph_run_time_usecs", "Time in runs", NO_LABELS)?,
            batch_count: counter("serving:batching_session:wrapped_run_count", "Batches run as one", NO_LABELS)?,
            queuing_latency: histogram("batching_session:queuing_latency", "Wait for a batch", NO_LABELS, waits)?,
            load_count: counter("cc:saved_model:load_attempt_count", "Loads", &["model_path", "status"])?,
            load_latency: counter("cc:saved_model:load_latency", "Time in loads", &["model_path"])?,
            warmup_latency: timer("model_warmup_latency", "Time to warm up", &["model_path", "status"])?,
            names: Labels::default(),
            paths: Labels::default(),
            registry,
        })
    }

    /// `model` is one that the server has, or empty.
    pub(crate) fn request(&self, model: &str, api: &str, entrypoint: &str, time: Duration, error: Option<&Error>) {
        let model = self.names.of(model);
        self.request_count.with_label_values(&[model, &status_of(error)]).inc();
        if error.is_none() {
            self.request_latency.with_label_values(&[model, api, entrypoint]).observe(micros(time));
        }
    }

    pub(crate) fn call(&self, model: &str, api: &str, time: Duration) {
        // Dashboards select this runtime, which is what TensorFlow Serving calls its sessions.
        self.runtime_latency.with_label_values(&[self.names.of(model), api, "TF1"]).observe(micros(time));
    }

    pub(crate) fn examples(&self, model: &str, count: usize) {
        let model = [self.names.of(model)];
        self.example_total.with_label_values(&model).inc_by(count as u64);
        self.example_counts.with_label_values(&model).observe(count as f64);
    }

    pub(crate) fn run(&self, time: Duration) {
        self.graph_runs.with_label_values(NO_LABELS).inc();
        self.graph_run_time.with_label_values(NO_LABELS).inc_by(micros(time) as u64);
    }

    pub(crate) fn batch(&self, waits: impl Iterator<Item = Duration>) {
        self.batch_count.with_label_values(NO_LABELS).inc();
        let latency = self.queuing_latency.with_label_values(NO_LABELS);
        waits.for_each(|wait| latency.observe(micros(wait)));
    }

    pub(crate) fn load(&self, folder: &Path, time: Duration, succeeded: bool) {
        let folder = folder.to_string_lossy();
        let folder = self.paths.of(&folder);
        self.load_count.with_label_values(&[folder, if succeeded { "success" } else { "fail" }]).inc();
        self.load_latency.with_label_values(&[folder]).inc_by(micros(time) as u64);
    }

    pub(crate) fn warmup(&self, folder: &Path, time: Duration, error: Option<&Error>) {
        let folder = folder.to_string_lossy();
        self.warmup_latency.with_label_values(&[self.paths.of(&folder), &status_of(error)]).observe(micros(time));
    }

    pub(crate) fn page(&self) -> Result<String> {
        TextEncoder::new().encode_to_string(&self.registry.gather()).map_err(|cause| error!(Internal, "{cause}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_stay_text_and_their_number_is_bounded() {
        let metrics = Metrics::new().unwrap();
        metrics.examples("a\"} 1\nforged", 1);
        (0..2 * MOST_LABELS).for_each(|index| metrics.examples(&index.to_string(), 1));

        let page = metrics.page().unwrap();
        let totals = page.lines().filter(|line| line.starts_with(":tensorflow:serving:request_example_count_total"));
        assert_eq!(totals.count(), MOST_LABELS + 1);
        assert!(page.contains(r#"{model="a\"} 1\nforged"} 1"#));
    }
}
