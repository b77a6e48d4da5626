//! `tfgraph freeze`.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use tfgraph_session::Request;

use crate::args::{ModelArgs, RequestArgs, SessionArgs};
use crate::output;

/// Write one GraphDef that holds the model's variables as constants.
#[derive(Args)]
#[command(after_help = "Examples:
  tfgraph freeze saved_model/ -o frozen.pb
  tfgraph freeze model.meta --checkpoint model.ckpt-9000 --fetch scores -o frozen.pb")]
pub(crate) struct Freeze {
    #[command(flatten)]
    model: ModelArgs,
    /// Where to write, in text form if the name ends in .pbtxt.
    #[arg(short, long, value_name = "OUT")]
    output: PathBuf,
    #[command(flatten)]
    request: RequestArgs,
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
        let frozen = SessionArgs::default().start(model)?.freeze(&request)?;
        let is_text = self.output.extension().is_some_and(|extension| extension == "pbtxt");
        output::write_bytes(&self.output, &if is_text { frozen.to_text_proto()?.into() } else { frozen.encode()? })?;
        for (role, tensors) in [("feed", &inputs), ("fetch", &resolved.fetches)] {
            tensors.iter().for_each(|(key, tensor)| {
                output::report(format_args!("{role} {key} as {}", source.output_name(*tensor)))
            });
        }
        if frozen.find("init_all_tables").is_some() {
            output::report("run init_all_tables first; it reads any asset files from where they are now");
        }
        Ok(())
    }
}
