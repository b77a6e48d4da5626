//! Keeping the variables that the calls of `tfgraph run` have changed.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::Args;
use tfgraph_checkpoint::draft::Draft;
use tfgraph_session::{Format, Model, SavedModel};

use crate::{output, progress, save};

#[derive(Args)]
pub(super) struct SavingArgs {
    /// After the last call, write the variables as a checkpoint that TensorFlow and --checkpoint restore.
    #[arg(long, value_name = "PREFIX")]
    save_checkpoint: Option<PathBuf>,
    /// After the last call, write the SavedModel with its variables as they are then.
    #[arg(long, value_name = "FOLDER", conflicts_with = "save_checkpoint")]
    save_model: Option<PathBuf>,
}

/// The model's own saver writes the checkpoint. It does so in a draft, so that the graph may write nowhere else.
pub(super) struct Saver {
    draft: Draft,
    destination: PathBuf,
    /// As it was read, if it is to be written too.
    model: Option<Model>,
}

impl SavingArgs {
    /// Fails now, and not after the training, if the variables could not be saved.
    pub(super) fn prepare(&self, model: &Model) -> Result<Option<Saver>> {
        let Some(destination) = self.save_checkpoint.as_ref().or(self.save_model.as_ref()) else { return Ok(None) };
        let is_saved_model = model.format() == Format::SavedModel;
        if self.save_model.is_some() {
            ensure!(is_saved_model, "--save-model needs a SavedModel; use --save-checkpoint");
            save::replaceable_entries(destination)
                .with_context(|| format!("cannot write {}", destination.display()))?;
        } else {
            let has_variables = model.graph.nodes().any(|(_, node)| node.is_variable());
            ensure!(has_variables || is_saved_model, "--save-checkpoint: the model has no variables");
            let is_folder = destination.is_dir() || destination.to_string_lossy().ends_with(std::path::is_separator);
            let example = destination.join("model");
            ensure!(!is_folder, "--save-checkpoint takes the start of its files' names, such as {}", example.display());
        }
        output::check_destination(destination)?;
        // The folder to be replaced may be `.`, and the draft must not be in it.
        let destination = destination.canonicalize().ok().filter(|path| path.is_dir()).unwrap_or(destination.clone());
        let draft = Draft::folder(&destination).with_context(|| format!("cannot write {}", destination.display()))?;
        Ok(Some(Saver { draft, destination, model: self.save_model.is_some().then(|| model.clone()) }))
    }
}

impl Saver {
    /// Where the session must be allowed to write.
    pub(super) fn folder(&self) -> &Path {
        self.draft.path()
    }

    pub(super) fn save(self, started: &SavedModel) -> Result<()> {
        progress::step("saving the variables");
        let prefix = self.folder().join("variables");
        started.save_checkpoint(&prefix).context("cannot save the variables")?;
        match &self.model {
            Some(model) => save::with_variables(model, &self.destination, &prefix),
            None => Ok(tfgraph_checkpoint::merge(&[prefix], &self.destination)?),
        }
    }
}
