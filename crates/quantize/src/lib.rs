//! Turns a model into one of eight bits, written with stock ops that TensorFlow runs too.
//!
//! ```no_run
//! use tfgraph_quantize::{Options, Sample, quantize};
//! use tfgraph_session::{SavedModel, ndarray::array};
//!
//! let model = SavedModel::load("exported/")?;
//! let samples = [Sample::new("first request", [("pixels", array![[0.1f32, 0.7, 0.2]].into())])];
//! let (small, report) = quantize(&model, &samples, &Options::default())?;
//! println!("{:?}", report.closeness);
//! std::fs::write("small/saved_model.pb", small.encode()?)?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
#![forbid(unsafe_code)]
#![warn(missing_docs)]

mod calibrate;
mod choose;
mod closeness;
mod layers;
mod rounding;
mod samples;
mod write;

use std::collections::BTreeMap;

use tfgraph_graph_ir::require;
use tfgraph_session::{Model, Result, SavedModel, Tensor};

/// What to make. Start from `default()` and set fields.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Options {
    /// The tensors to keep besides the outputs of signatures. With neither, those that no node reads are kept.
    pub fetches: Vec<String>,
    /// Whether only weights are rounded, and all arithmetic stays in floats.
    pub weights_only: bool,
    /// Layers stay in floats until every output has this [closeness](Report::closeness) on the samples.
    pub least_closeness: f64,
}

impl Default for Options {
    fn default() -> Self {
        Self { fetches: Vec::new(), weights_only: false, least_closeness: 0.995 }
    }
}

/// One typical request.
#[derive(Clone, Debug)]
pub struct Sample {
    name: String,
    inputs: Vec<(String, Tensor)>,
}

impl Sample {
    /// The inputs go by tensor name or signature key. Errors call the sample by `name`.
    pub fn new(name: impl Into<String>, inputs: impl IntoIterator<Item = (impl Into<String>, Tensor)>) -> Self {
        Self { name: name.into(), inputs: inputs.into_iter().map(|(key, value)| (key.into(), value)).collect() }
    }
}

/// What became of a layer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Treatment {
    /// It is as it was.
    Float,
    /// Its weights have eight bits, and it computes in floats.
    Weights,
    /// It computes in integers. Each row of its input is rounded to a range that is found at run time.
    RangeByRow,
    /// It computes in integers. Its input is rounded to a range from the samples.
    FixedRange,
}

/// A product, convolution or lookup with constant weights.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct LayerReport {
    /// The name of its node.
    pub name: String,
    /// Its op.
    pub op: String,
    /// How many weights it has.
    pub weights: usize,
    /// What became of it.
    pub treatment: Treatment,
    /// Why it kept more floats than was asked for, if it did.
    pub reason: Option<String>,
}

/// What was done, and how well.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Report {
    /// Every layer, in the order of the graph's weights.
    pub layers: Vec<LayerReport>,
    /// How close each output is to the original's on the samples, where 1 is equal. Empty without samples.
    ///
    /// For floats it is `1 - |new - old|² / 2|old|²`, averaged over the examples: about their cosine, if both have one
    /// length. For other types it is the share of equal elements.
    pub closeness: BTreeMap<String, f64>,
}

/// The model, frozen, with weights of eight bits. A SavedModel keeps its signatures, and needs no other file.
///
/// Without samples, only what needs none is done, and nothing is measured.
pub fn quantize(model: &SavedModel, samples: &[Sample], options: &Options) -> Result<(Model, Report)> {
    let least = options.least_closeness;
    require!((0.0..=1.0).contains(&least), "the least closeness must be between 0 and 1, but is {least}");
    let interface = samples::Interface::new(model.model(), &options.fetches, samples)?;
    let frozen = tracing::info_span!("freezing").in_scope(|| model.freeze(&interface.request(model.model())?))?;
    let mut network = layers::Network::find(frozen, &interface)?;

    let bench = closeness::Bench::new(&interface, model.session().engine(), &network.graph)?;
    if !options.weights_only {
        calibrate::observe(&mut network, &bench)?;
    }
    let (plan, closeness) = choose::plan(&network, &bench, options)?;

    let graph = write::finished(write::graph(&network, &plan)?, &interface)?;
    Ok((model.model().with_frozen_graph(graph)?, Report { layers: plan.report(&network), closeness }))
}
