//! `tfgraph bench`.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use clap::Args;
use serde_json::{Value, json};
use tfgraph_graph_ir::{Graph, Output, Tensor};
use tfgraph_session::{Depth, NodeNames, NodeTiming, RunOptions};

use crate::args::{ModelArgs, SessionArgs, parse_seconds};
use crate::made_up::{self, Sizes};
use crate::request::RequestArgs;
use crate::{ending, output};

/// A plan adapts to the times of its first runs.
const WARM_UP_RUNS: usize = 3;
const ROWS_SHOWN: usize = 12;

/// Measure a model's latency, throughput and memory, and show where its time goes.
///
/// Inputs that are not fed are made up. A fused kernel's time goes to the last node that it stands for. GFLOP/s counts a
/// product or convolution by its definition, so a method that saves multiplications can pass the processor's peak.
#[derive(Args)]
#[command(after_help = "Examples:
  tfgraph bench saved_model/ --batch 8 --clients 4
  tfgraph bench model.pb --feed image=cat.npy --trace trace.json")]
pub(crate) struct Bench {
    #[command(flatten)]
    model: ModelArgs,
    #[command(flatten)]
    request: RequestArgs,
    #[command(flatten)]
    session: SessionArgs,
    /// How long to measure.
    #[arg(long, value_name = "SECONDS", default_value = "3", value_parser = parse_seconds)]
    duration: Duration,
    /// How many threads call the model at once.
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..))]
    clients: u16,
    /// The size of unknown dimensions in made-up inputs [default: 1 for the first, and 32 for others].
    #[arg(long, value_name = "N")]
    batch: Option<usize>,
    /// Write the kernels of one run as a trace for Chrome or Perfetto.
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
    /// Print the report as JSON, with every node and op.
    #[arg(long)]
    json: bool,
}

impl Bench {
    pub(crate) fn execute(self) -> Result<()> {
        self.trace.as_deref().map_or(Ok(()), output::check_destination)?;
        let mut model = self.model.open_with(self.session.mapping())?;
        let resolved = self.request.resolve(&mut model, Depth::Loops)?;
        // Each trial has a session of its own, so that the first run is always the one that compiles.
        let first_run = |feeds: &[(Output, Tensor)]| {
            let session = self.session.start(model.clone())?.into_session();
            let (request, values) = resolved.request_with(feeds);
            let start = Instant::now();
            let results = session.run_request(&request, values, &RunOptions::default());
            Ok(results.map(|_| (session, start.elapsed())))
        };
        let sizes = self.batch.map_or(Sizes::TYPICAL, Sizes::all);
        let (inputs, (session, first)) = made_up::until_accepted(&model, &resolved, sizes, first_run)?;
        inputs.report();
        let (request, values) = resolved.request_with(&inputs.feeds);
        let run = || {
            let start = Instant::now();
            session.run_request(&request, values.clone(), &RunOptions::default())?;
            Ok(start.elapsed())
        };

        (0..WARM_UP_RUNS).try_for_each(|_| run().map(drop))?;
        let start = Instant::now();
        let latencies = self.measure(run)?;
        let throughput = latencies.len() as f64 / start.elapsed().as_secs_f64();
        let mut timings = Vec::new();
        session.profile(&request, values.clone(), |timing| timings.push(timing))?;
        name_as_in_model(&mut timings, &model.graph);
        if let Some(path) = &self.trace {
            ending::warn_unless(path, &["json", "trace"], "JSON");
            output::write_bytes(path, trace(&timings).to_string().as_bytes())?;
        }

        let percentile = |percent: usize| milliseconds(latencies[(latencies.len() - 1) * percent / 100]);
        let ([p50, p90, p99], first, peak) = ([50, 90, 99].map(percentile), milliseconds(first), session.peak_memory());
        let ops = totals(&timings, |timing| timing.op);
        let nodes = totals(&timings, |timing| &timing.name);
        if self.json {
            let rows = |rows: &[Total]| rows.iter().map(Total::to_json).collect::<Vec<_>>();
            return output::print(format_args!(
                "{:#}",
                json!({
                    "runs": latencies.len(), "runs_per_second": throughput, "first_ms": first, "p50_ms": p50, "p90_ms": p90, "p99_ms": p99,
                    "peak_tensor_bytes": peak, "ops": rows(&ops), "nodes": rows(&nodes), "made_up": inputs.to_json(),
                })
            ));
        }
        output::print(format_args!(
            "latency     p50 {p50:.3} ms, p90 {p90:.3} ms, p99 {p99:.3} ms; first run {first:.1} ms"
        ))?;
        output::print(format_args!("throughput  {throughput:.1} runs/s, over {} runs", latencies.len()))?;
        output::print(format_args!(
            "memory      {:.1} MiB of tensors and packed weights at the peak",
            peak as f64 / f64::from(1 << 20)
        ))?;
        print_table("op", &ops).and_then(|()| print_table("node", &nodes))
    }

    /// The latency of every run, in ascending order. Each client runs at least once.
    fn measure(&self, run: impl Fn() -> Result<Duration> + Sync) -> Result<Vec<Duration>> {
        let start = Instant::now();
        let client = || -> Result<Vec<Duration>> {
            let later = std::iter::from_fn(|| (start.elapsed() < self.duration).then(&run));
            [run()].into_iter().chain(later).collect()
        };
        std::thread::scope(|scope| {
            let others = (1..self.clients).map(|_| std::thread::Builder::new().spawn_scoped(scope, client));
            let (others, mut latencies) = (others.collect::<Result<Vec<_>, _>>()?, client()?);
            for other in others {
                latencies.extend(other.join().map_err(|_| anyhow!("a client panicked"))??);
            }
            latencies.sort();
            Ok(latencies)
        })
    }
}

/// Gives each kernel the full name of the model's node that it works for, which a run can fetch.
fn name_as_in_model(timings: &mut [NodeTiming], graph: &Graph) {
    let names = NodeNames::new(graph);
    for timing in timings {
        timing.name = names.origin(&timing.path).unwrap_or(&timing.path).into();
    }
}

fn milliseconds(time: Duration) -> f64 {
    time.as_secs_f64() * 1e3
}

/// The kernel calls of one op or node.
#[derive(Default)]
struct Total<'a> {
    name: &'a str,
    calls: usize,
    time: Duration,
    multiply_adds: u64,
}

impl Total<'_> {
    /// None for ops that are neither products nor convolutions.
    fn gflops(&self) -> Option<f64> {
        (self.multiply_adds > 0).then(|| 2e-9 * self.multiply_adds as f64 / self.time.as_secs_f64())
    }

    fn to_json(&self) -> Value {
        json!({"name": self.name, "calls": self.calls, "ms": milliseconds(self.time), "gflops": self.gflops()})
    }
}

/// Slowest first.
fn totals<'a>(timings: &'a [NodeTiming], key: impl Fn(&'a NodeTiming) -> &'a str) -> Vec<Total<'a>> {
    let mut totals = BTreeMap::new();
    for timing in timings {
        let total = totals.entry(key(timing)).or_insert(Total { name: key(timing), ..Total::default() });
        total.calls += 1;
        total.time += timing.duration;
        total.multiply_adds += timing.multiply_adds;
    }
    let mut totals: Vec<_> = totals.into_values().collect();
    totals.sort_by_key(|total| std::cmp::Reverse(total.time));
    totals
}

fn print_table(heading: &str, rows: &[Total]) -> Result<()> {
    let whole: Duration = rows.iter().map(|row| row.time).sum();
    output::print(format_args!("\n{:>10} {:>6} {:>7} {:>8}  {heading}", "ms", "share", "calls", "GFLOP/s"))?;
    rows.iter().take(ROWS_SHOWN).try_for_each(|row| {
        let (time, share) = (milliseconds(row.time), 100.0 * row.time.div_duration_f64(whole));
        let speed = row.gflops().map_or_else(String::new, |speed| format!("{speed:.1}"));
        output::print(format_args!("{time:>10.3} {share:>5.1}% {:>7} {speed:>8}  {}", row.calls, row.name))
    })
}

fn trace(timings: &[NodeTiming]) -> Value {
    let origin = timings.iter().map(|timing| timing.start).min().unwrap_or_else(Instant::now);
    let event = |timing: &NodeTiming| {
        let [start, duration] = [timing.start - origin, timing.duration].map(|time| time.as_secs_f64() * 1e6);
        let args = json!({"node": *timing.name, "inputs": format!("{:?}", timing.inputs), "outputs": format!("{:?}", timing.outputs),
            "multiply_adds": timing.multiply_adds});
        json!({"name": timing.op, "ph": "X", "pid": 0, "tid": 0, "ts": start, "dur": duration, "args": args})
    };
    json!({"traceEvents": timings.iter().map(event).collect::<Vec<_>>()})
}
