//! `tfgraph run`.

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::Args;
use tfgraph_graph_ir::Tensor;
use tfgraph_session::RunOptions;

use crate::args::{ModelArgs, RequestArgs, SessionArgs};
use crate::{npy, output};

/// How many elements of each result are printed.
const ELEMENTS_SHOWN: usize = 32;

/// Optimize a model, run it once, and print or save the results.
#[derive(Args)]
#[command(after_help = "Examples:
  tfgraph run model.pb --feed image=cat.npy --fetch scores
  tfgraph run saved_model/ --feed text='a dull film' -o scores.npz")]
pub(crate) struct Run {
    #[command(flatten)]
    model: ModelArgs,
    #[command(flatten)]
    request: RequestArgs,
    /// Save the results, one array for each fetch in order, and print only their shapes.
    #[arg(short, long, value_name = "OUT.npz")]
    output: Option<PathBuf>,
    #[command(flatten)]
    session: SessionArgs,
}

impl Run {
    pub(crate) fn execute(self) -> Result<()> {
        self.output.as_deref().map_or(Ok(()), output::check_destination)?;
        let model = self.model.open()?;
        let resolved = self.request.resolve(&model)?;
        let given = resolved.feeds.iter().map(|(tensor, value)| {
            let name = model.graph.output_name(*tensor);
            value.clone().with_context(|| format!("--feed {name} has no value: write --feed {name}=FILE.npy"))
        });
        let values: Vec<Tensor> = given.collect::<Result<_>>()?;
        let results =
            self.session.start(model)?.session().run_request(&resolved.request(), values, &RunOptions::default())?;

        let named: Vec<(String, Tensor)> = resolved.fetches.into_iter().map(|(name, _)| name).zip(results).collect();
        if let Some(path) = &self.output {
            output::write_file(path, |file| npy::write_npz(file, &named))?;
        }
        named.iter().try_for_each(|(name, tensor)| match self.output {
            Some(_) => output::print(format_args!("{name}: {}", tensor.describe())),
            None => output::print(format_args!("{name} = {tensor:.ELEMENTS_SHOWN$}")),
        })
    }
}
