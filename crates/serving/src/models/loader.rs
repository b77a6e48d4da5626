//! From a folder to a version that is ready for its first request.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use prost::Message;
use tfgraph_graph_ir::{Result, catching_panics, error};
use tfgraph_proto::MetaGraphDef;
use tfgraph_session::{Format, Mapping, Model, RunOptions, SavedModel, SessionOptions};

use super::{Servable, Wish, warmup};
use crate::api::Api;
use crate::runs::Batching;
use crate::{one_line, pb};

pub(crate) struct Loader {
    /// Answers the requests of a warm-up file.
    pub(crate) api: Api,
    pub(crate) session: SessionOptions,
    pub(crate) tags: Option<Vec<String>>,
    pub(crate) mapping: Option<Mapping>,
    pub(crate) timeout: Duration,
    /// How often each warm-up request is replayed.
    pub(crate) warmup_rounds: u32,
    pub(crate) batching: Option<Batching>,
    pub(crate) has_batching_per_model: bool,
}

impl Loader {
    pub(super) fn load(
        &self,
        name: &str,
        version: i64,
        folder: &Path,
        predecessor: Option<&Servable>,
    ) -> Result<Arc<Servable>> {
        let start = Instant::now();
        let loaded = catching_panics(|| {
            let servable = Arc::new(self.start(name, version, folder)?);
            self.compile(&servable, predecessor)?;
            warmup::replay(&self.api, &servable, folder, self.warmup_rounds, self.timeout)?;
            Ok(servable)
        });
        if let Some(metrics) = &self.api.metrics {
            metrics.load(folder, start.elapsed(), loaded.is_ok());
        }
        loaded
    }

    fn run_options(&self) -> RunOptions {
        let mut options = RunOptions::default();
        options.timeout = Some(self.timeout);
        options
    }

    fn start(&self, name: &str, version: i64, folder: &Path) -> Result<Servable> {
        let tags: Option<Vec<&str>> = self.tags.as_ref().map(|tags| tags.iter().map(String::as_str).collect());
        let model = Model::open_with(folder, tags.as_deref(), self.mapping)?;
        if model.format() != Format::SavedModel {
            return Err(error!(DataLoss, "{} holds a graph, but not a SavedModel", folder.display()));
        }
        let meta = MetaGraphDef::decode(&model.encode_meta_graph(false)?[..]);
        let meta = meta.map_err(|cause| error!(DataLoss, "{}: {cause}", folder.display()))?;
        check_complete(&model, &meta, folder)?;

        let model = SavedModel::start_with(model, self.session.clone(), &self.run_options())?;
        Ok(Servable::new(name, version, model, meta.signature_def, self.batching_for(folder)?))
    }

    fn batching_for(&self, folder: &Path) -> Result<Option<Batching>> {
        if self.batching.is_none() || !self.has_batching_per_model {
            return Ok(self.batching);
        }
        let file = folder.join("batching_params.pbtxt");
        file.exists().then(|| Batching::of(&pb::read_text("BatchingParameters", &file)?)).transpose()
    }

    /// Compiles each signature, and what clients asked of the version before. Nothing runs.
    fn compile(&self, servable: &Servable, predecessor: Option<&Servable>) -> Result<()> {
        let mut faults = Vec::new();
        for (key, signature) in servable.model.signatures().iter().filter(|(_, it)| !it.outputs.is_empty()) {
            let route = servable.route(&Wish::whole(key, signature));
            let compiled = route.and_then(|route| route.compile(servable, None, &self.run_options()));
            // With a rank that had to be guessed, only a missing op says that the signature cannot run.
            let is_guess = signature.inputs.values().any(|input| input.shape.rank().is_none());
            match compiled {
                Err(error) if is_guess && error.code() == tfgraph_graph_ir::Code::InvalidArgument => {}
                Err(error) => faults.push((key, error.about(format_args!("signature {key:?}")))),
                Ok(()) => {}
            }
        }

        let in_use = predecessor.map(Servable::answered).unwrap_or_default();
        let is_useless = faults.len() == servable.model.signatures().len();
        for (key, error) in faults {
            if is_useless || in_use.iter().any(|(wish, _)| wish.signature == *key) {
                return Err(error);
            }
            tracing::warn!("{}", one_line(error));
        }
        for (wish, shapes) in in_use {
            // The new version need not offer all that the old one did.
            let _ = servable.route(&wish).and_then(|route| route.compile(servable, Some(&shapes), &self.run_options()));
        }
        Ok(())
    }
}

/// A session starts without a checkpoint or an asset, and fails only in runs. Here that means a copy in progress.
fn check_complete(model: &Model, meta: &MetaGraphDef, folder: &Path) -> Result<()> {
    let has_checkpoint = meta.saver_def.is_some() && model.graph.nodes().any(|(_, node)| node.is_variable());
    let checkpoint = has_checkpoint.then(|| folder.join("variables/variables.index"));
    let assets = meta.asset_file_def.iter().map(|it| folder.join("assets").join(it.filename.trim_start_matches('/')));
    match checkpoint.into_iter().chain(assets).find(|file| !file.exists()) {
        Some(file) => Err(error!(NotFound, "{} is missing", file.display())),
        None => Ok(()),
    }
}
