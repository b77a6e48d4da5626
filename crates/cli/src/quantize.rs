//! `tfgraph quantize`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::Args;
use serde_json::json;
use tfgraph_quantize::{LayerReport, Options, Report, Sample, Treatment, quantize};
use tfgraph_session::{Format, Model};

use crate::args::{FileArgs, ModelArgs, SessionArgs};
use crate::{feed, npy, output, progress, save};

/// Write a model of eight bits: a quarter of the size, faster, and stock TensorFlow runs it too.
///
/// With samples, it measures the result against the original, and leaves in floats the layers that would cost too
/// much. A SavedModel keeps its signatures.
#[derive(Args)]
#[command(after_help = "Examples:
  tfgraph quantize saved_model/ -o small/ --samples requests/*.npz
  tfgraph quantize generator/ -o small/ --weights-only")]
pub(crate) struct Quantize {
    #[command(flatten)]
    model: ModelArgs,
    /// Where to write: a folder for a SavedModel, else a file.
    #[arg(short, long, value_name = "OUT")]
    output: PathBuf,
    /// Typical requests, one to a file. Its arrays are named by signature key or tensor name.
    #[arg(long, value_name = "FILE.npz", num_args = 1..)]
    samples: Vec<PathBuf>,
    /// Keep this tensor, besides the outputs of signatures [default: those that no node reads].
    #[arg(long = "fetch", value_name = "NAME")]
    fetches: Vec<String>,
    /// Round only the weights, and compute in floats: for text generation and large tables.
    #[arg(long)]
    weights_only: bool,
    /// How close each output must stay on the samples, where 1 is equal.
    #[arg(long, value_name = "C", default_value_t = Options::default().least_closeness)]
    closeness: f64,
    #[command(flatten)]
    files: FileArgs,
    /// Print the report as JSON, on standard output.
    #[arg(long)]
    json: bool,
}

impl Quantize {
    pub(crate) fn execute(self) -> Result<()> {
        output::check_destination(&self.output)?;
        let model = self.model.open()?;
        let read = |path: &PathBuf| read_sample(&model, path).with_context(|| path.display().to_string());
        let samples = self.samples.iter().map(read).collect::<Result<Vec<_>>>()?;
        let before = stored_bytes(&model, &self.model.source.path);

        let mut options = Options::default();
        options.fetches.clone_from(&self.fetches);
        options.weights_only = self.weights_only;
        options.least_closeness = self.closeness;
        let started = SessionArgs::with_files(&self.files).start(model)?;
        progress::step("quantizing");
        let (small, report) = quantize(&started, &samples, &options)?;
        save::frozen(&small, &self.output, started.model().folder())?;

        let sizes = [before, size_on_disk(&self.output)];
        if self.json {
            return self.print_json(&report, sizes);
        }
        self.summarize(&report, sizes);
        Ok(())
    }

    fn print_json(&self, report: &Report, [before, after]: [u64; 2]) -> Result<()> {
        let layer = |LayerReport { name, op, weights, treatment, reason, .. }: &LayerReport| {
            let (treatment, _) = names(*treatment);
            json!({"name": name, "op": op, "weights": weights, "treatment": treatment, "reason": reason})
        };
        output::print_json(&json!({
            "bytes_before": before, "bytes_after": after, "samples": self.samples.len(), "closeness": report.closeness,
            "layers": report.layers.iter().map(layer).collect::<Vec<_>>(),
        }))
    }

    fn summarize(&self, report: &Report, sizes: [u64; 2]) {
        const NAMED_LAYERS: usize = 3;
        let [before, after] = sizes.map(|bytes| bytes as f64 / 1e6);
        output::report(format_args!("size: {before:.2} MB => {after:.2} MB ({:.2})", after / before));
        for (name, closeness) in &report.closeness {
            output::report(format_args!("closeness of {name}: {closeness:.5}, on {} samples", self.samples.len()));
        }

        let mut counts = BTreeMap::<Treatment, usize>::new();
        let mut held_back = BTreeMap::<(Treatment, &str), Vec<&str>>::new();
        for layer in &report.layers {
            *counts.entry(layer.treatment).or_default() += 1;
            if let Some(reason) = &layer.reason {
                held_back.entry((layer.treatment, reason)).or_default().push(&layer.name);
            }
        }
        for (treatment, count) in counts.into_iter().rev() {
            output::report(format_args!("{count:>5} layers {}", names(treatment).1));
            for ((_, reason), layers) in held_back.iter().filter(|((own, _), _)| *own == treatment) {
                let shown = layers[..layers.len().min(NAMED_LAYERS)].join(", ");
                let more = if layers.len() > NAMED_LAYERS {
                    format!(" and {} more", layers.len() - NAMED_LAYERS)
                } else {
                    String::new()
                };
                output::report(format_args!("        {reason}: {shown}{more}"));
            }
        }
        if report.layers.is_empty() {
            output::report("the model has no product, convolution or lookup with constant f32 weights to quantize");
        } else if self.samples.is_empty() {
            output::report("without --samples, only what needs none was done, and the result was not measured");
        }
    }
}

/// A treatment's key in JSON, and its words.
fn names(treatment: Treatment) -> (&'static str, &'static str) {
    match treatment {
        Treatment::Weights => ("weights", "have 8-bit weights and compute in floats"),
        Treatment::RangeByRow => ("range_by_row", "compute in integers, with ranges found at run time"),
        Treatment::FixedRange => ("fixed_range", "compute in integers, with ranges from the samples"),
        _ => ("float", "stay in floats"),
    }
}

fn read_sample(model: &Model, path: &Path) -> Result<Sample> {
    let mut inputs = Vec::new();
    for (name, value) in npy::decode_all(&std::fs::read(path)?)? {
        let input = model.signatures().values().find_map(|signature| signature.inputs.get(&name));
        let tensor = model.graph.output_named(input.map_or(&name, |input| &input.name)).ok();
        let value = feed::convert(value, tensor.and_then(|tensor| model.graph.dtype(tensor)));
        inputs.push((name.clone(), value.with_context(|| format!("input {name:?}"))?));
    }
    Ok(Sample::new(path.display().to_string(), inputs))
}

fn stored_bytes(model: &Model, path: &Path) -> u64 {
    size_on_disk(model.folder().filter(|_| model.format() == Format::SavedModel).unwrap_or(path))
}

fn size_on_disk(path: &Path) -> u64 {
    let Ok(entries) = path.read_dir() else { return path.metadata().map_or(0, |metadata| metadata.len()) };
    // A link to a folder could lead in a circle.
    let paths = entries.flatten().map(|entry| entry.path()).filter(|path| !(path.is_symlink() && path.is_dir()));
    paths.map(|path| size_on_disk(&path)).sum()
}
