//! `tfgraph freeze`.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use serde_json::{Map, json};
use tfgraph_session::{Depth, Graph, Model, Output, Request, SignatureDef, TABLE_INITIALIZER, TensorInfo};

use crate::args::{FileArgs, ModelArgs, SessionArgs};
use crate::request::{RequestArgs, Resolved};
use crate::{output, progress, save};

/// Write one GraphDef that holds the model's variables as constants.
///
/// tfgraph can still feed and fetch it by the signature's keys.
#[derive(Args)]
#[command(after_help = "Examples:
  tfgraph freeze saved_model/ -o frozen.pb
  tfgraph freeze model.meta --checkpoint model.ckpt-9000 --fetch scores -o frozen.pb")]
pub(crate) struct Freeze {
    #[command(flatten)]
    model: ModelArgs,
    #[command(flatten)]
    request: RequestArgs,
    #[command(flatten)]
    freezing: FreezingArgs,
}

/// How to freeze, and where to.
#[derive(Args)]
pub(crate) struct FreezingArgs {
    /// Where to write; .pbtxt gives text, and .tfgraph compact text.
    #[arg(short, long, value_name = "OUT")]
    pub(crate) output: PathBuf,
    #[command(flatten)]
    files: FileArgs,
    /// Make no change that alters how floats are rounded.
    #[arg(long)]
    strict_arithmetic: bool,
    /// Print the names to feed, fetch and run as JSON, on standard output.
    #[arg(long)]
    json: bool,
}

/// A graph to freeze, with its inputs and outputs by key.
pub(crate) struct Part {
    pub(crate) graph: Graph,
    pub(crate) inputs: Vec<(String, Output)>,
    pub(crate) outputs: Vec<(String, Output)>,
}

impl Freeze {
    pub(crate) fn execute(self) -> Result<()> {
        output::check_destination(&self.freezing.output)?;
        let mut model = self.model.open()?;
        let resolved = self.request.resolve(&mut model, Depth::Calls)?;
        let mut inputs: Vec<(String, Output)> = Vec::new();
        let named = resolved.feeds.iter().map(|(tensor, _)| (model.graph.output_name(*tensor), *tensor));
        for (key, tensor) in named.chain(resolved.keyed_inputs(&model.graph)) {
            inputs.retain(|(_, other)| *other != tensor);
            inputs.push((key, tensor));
        }
        let part = Part { graph: (*model.graph).clone(), inputs, outputs: resolved.fetches.clone() };
        self.freezing.write(model, part, &resolved)
    }
}

impl FreezingArgs {
    /// Freezes a part of `model`, writes it, and says what its keys became.
    pub(crate) fn write(&self, model: Model, part: Part, resolved: &Resolved) -> Result<()> {
        let Part { graph, inputs, outputs } = part;
        let feeds = inputs.iter().map(|input| input.1);
        let fetches = outputs.iter().map(|output| output.1);
        let request = Request::new(feeds, fetches, resolved.targets.iter().copied());
        let named = |(key, tensor): (String, Output)| (key, graph.output_name(tensor));
        let [inputs, outputs] = [inputs, outputs].map(|tensors| Vec::from_iter(tensors.into_iter().map(named)));

        let mut session = SessionArgs::with_files(&self.files);
        session.strict_arithmetic = self.strict_arithmetic;
        let started = session.start(model)?;
        progress::step("freezing");
        let mut frozen = Model::from(started.freeze_part(graph, &request)?);
        add_keys(&mut frozen, resolved, &inputs, &outputs);
        self.save(&frozen, &inputs, &outputs)
    }

    fn save(&self, frozen: &Model, inputs: &[(String, String)], outputs: &[(String, String)]) -> Result<()> {
        save::model(frozen, &self.output, None)?;
        let initializer = frozen.graph.find(TABLE_INITIALIZER).map(|_| TABLE_INITIALIZER);
        if self.json {
            let names = |tensors: &[(String, String)]| -> Map<_, _> {
                tensors.iter().map(|(key, name)| (key.clone(), name.clone().into())).collect()
            };
            return output::print_json(
                &json!({"feeds": names(inputs), "fetches": names(outputs), "initializer": initializer}),
            );
        }
        for (role, tensors) in [("feed", inputs), ("fetch", outputs)] {
            tensors.iter().for_each(|(key, name)| output::report(format_args!("{role} {key} as {name}")));
        }
        if let Some(node) = initializer {
            output::report(format_args!("run {node} first, to fill the lookup tables"));
        }
        Ok(())
    }
}

/// A graph that had no signature gets one only if a tensor is no longer called what it was asked for as.
fn add_keys(frozen: &mut Model, resolved: &Resolved, inputs: &[(String, String)], outputs: &[(String, String)]) {
    let is_renamed = |(key, name): &(String, String)| key.trim_end_matches(":0") != name;
    let none = ("serving_default".into(), SignatureDef::default());
    let (name, source) = match &resolved.signature {
        Some(signature) => signature,
        None if inputs.iter().chain(outputs).any(is_renamed) => &none,
        None => return,
    };
    let mut signature = SignatureDef::default();
    for (tensors, stated, infos) in
        [(inputs, &source.inputs, &mut signature.inputs), (outputs, &source.outputs, &mut signature.outputs)]
    {
        for (key, tensor) in tensors {
            let mut info = TensorInfo::named(tensor.clone());
            info.shape = stated.get(key).map(|stated| stated.shape.clone()).unwrap_or_default();
            infos.insert(key.clone(), info);
        }
    }
    frozen.set_keys(name, &signature);
}
