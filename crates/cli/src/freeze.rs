//! `tfgraph freeze`.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use serde_json::{Map, json};
use tfgraph_session::{Output, Request, TABLE_INITIALIZER};

use crate::args::{FileArgs, ModelArgs, RequestArgs, SessionArgs};
use crate::{output, progress, save};

/// Write one GraphDef that holds the model's variables as constants.
#[derive(Args)]
#[command(after_help = "Examples:
  tfgraph freeze saved_model/ -o frozen.pb
  tfgraph freeze model.meta --checkpoint model.ckpt-9000 --fetch scores -o frozen.pb")]
pub(crate) struct Freeze {
    #[command(flatten)]
    model: ModelArgs,
    /// Where to write; .pbtxt gives text, and .tfgraph compact text.
    #[arg(short, long, value_name = "OUT")]
    output: PathBuf,
    #[command(flatten)]
    request: RequestArgs,
    #[command(flatten)]
    files: FileArgs,
    /// Make no change that alters how floats are rounded.
    #[arg(long)]
    strict_arithmetic: bool,
    /// Print the names to feed, fetch and run as JSON, on standard output.
    #[arg(long)]
    json: bool,
}

impl Freeze {
    pub(crate) fn execute(self) -> Result<()> {
        output::check_destination(&self.output)?;
        let model = self.model.open()?;
        let resolved = self.request.resolve(&model)?;
        let mut inputs: Vec<_> =
            resolved.feeds.iter().map(|(tensor, _)| (model.graph.output_name(*tensor), *tensor)).collect();
        for (key, input) in self.request.signature(&model)?.iter().flat_map(|signature| &signature.inputs) {
            let tensor = model.graph.output_named(&input.name)?;
            inputs.retain(|(_, other)| *other != tensor);
            inputs.push((key.clone(), tensor));
        }
        let (feeds, fetches) = (inputs.iter().map(|input| input.1), resolved.fetches.iter().map(|fetch| fetch.1));
        let request = Request::new(feeds, fetches, resolved.targets.iter().copied());

        let source = model.graph.clone();
        let mut session = SessionArgs::with_files(&self.files);
        session.strict_arithmetic = self.strict_arithmetic;
        let started = session.start(model)?;
        progress::step("freezing");
        let frozen = started.freeze(&request)?;
        let initializer = frozen.find(TABLE_INITIALIZER).map(|_| TABLE_INITIALIZER);
        save::model(&frozen.into(), &self.output, None)?;

        if self.json {
            let names = |tensors: &[(String, Output)]| -> Map<_, _> {
                tensors.iter().map(|(key, tensor)| (key.clone(), source.output_name(*tensor).into())).collect()
            };
            return output::print_json(
                &json!({"feeds": names(&inputs), "fetches": names(&resolved.fetches), "initializer": initializer}),
            );
        }
        for (role, tensors) in [("feed", &inputs), ("fetch", &resolved.fetches)] {
            tensors.iter().for_each(|(key, tensor)| {
                output::report(format_args!("{role} {key} as {}", source.output_name(*tensor)))
            });
        }
        if let Some(node) = initializer {
            output::report(format_args!("run {node} first, to fill the lookup tables"));
        }
        Ok(())
    }
}
