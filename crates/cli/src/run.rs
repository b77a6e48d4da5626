//! `tfgraph run`.

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::Args;
use serde_json::{Value, json};
use tfgraph_graph_ir::Tensor;
use tfgraph_session::{Error, Model, RunOptions};

use crate::args::{ModelArgs, RequestArgs, Resolved, SessionArgs};
use crate::feed::declared_shape;
use crate::{describe, ending, inspect, npy, output};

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
    /// Print the results as JSON, with every value.
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    session: SessionArgs,
}

impl Run {
    pub(crate) fn execute(self) -> Result<()> {
        self.output.as_deref().map_or(Ok(()), output::check_destination)?;
        let model = self.model.open_with(self.session.mapping())?;
        let resolved = self.request.resolve(&model)?;
        let given = resolved.feeds.iter().map(|(tensor, value)| {
            let name = model.graph.output_name(*tensor);
            value.clone().with_context(|| format!("--feed {name} has no value: write --feed {name}=FILE.npy"))
        });
        let values: Vec<Tensor> = given.collect::<Result<_>>()?;
        inspect::warn_of_unknown_attrs(&model.graph);
        let started = self.session.start(model)?;
        let results = started.session().run_request(&resolved.request(), values, &RunOptions::default());
        let results = results.map_err(|error| self.with_missing_feeds(error, started.model(), &resolved))?;

        let named: Vec<(String, Tensor)> = resolved.fetches.into_iter().map(|(name, _)| name).zip(results).collect();
        if let Some(path) = &self.output {
            ending::warn_unless(path, &["npz", "zip"], "NumPy's .npz archive");
            output::write_file(path, |file| npy::write_npz(file, &named))?;
        }
        if self.json {
            let entry = |(name, tensor): &(String, Tensor)| {
                let values = self.output.is_none().then(|| describe::json_values(tensor));
                json!({"name": name, "dtype": tensor.dtype().name(), "shape": tensor.shape(), "values": values})
            };
            return output::print_json(&json!({"results": named.iter().map(entry).collect::<Value>()}));
        }
        named.iter().try_for_each(|(name, tensor)| match self.output {
            Some(_) => output::print(output::one_line(&format!("{name}: {}", tensor.describe()))),
            None => output::print(output::one_line(&format!("{name} = {tensor:.ELEMENTS_SHOWN$}"))),
        })
    }

    /// A run stops at the first placeholder that it misses, and does not know its key.
    fn with_missing_feeds(&self, error: Error, model: &Model, resolved: &Resolved) -> Error {
        let (graph, signature) = (&model.graph, self.request.signature(model).ok().flatten());
        resolved.unfed(graph).into_iter().fold(error, |error, id| {
            let mut inputs = signature.iter().flat_map(|signature| &signature.inputs);
            let key = inputs.find(|(_, input)| graph.output_named(&input.name) == Ok(id.into()));
            let name = key.map_or(&**graph[id].name(), |(key, _)| key);
            let wanted = describe::tensor_type(graph.dtype(id.into()), &declared_shape(model, id.into()));
            error.at(format_args!("missing: --feed {name}=VALUE, of type {wanted}"))
        })
    }
}
