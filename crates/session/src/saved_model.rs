//! A model in a session, with its variables restored and its tables filled.

use std::collections::BTreeMap;
use std::path::Path;

use tfgraph_graph_ir::{Bytes, Graph, Result, Role, Tensor, invalid_argument};

use crate::leftovers::without_setup;
use crate::meta::no_such;
use crate::{Format, Model, Request, RunOptions, Session, SessionOptions, SignatureDef};

/// By TensorFlow's convention, the name of the node that fills a GraphDef's tables.
pub const TABLE_INITIALIZER: &str = "init_all_tables";

/// A model that is ready to be called, from any number of threads.
///
/// ```no_run
/// use tfgraph_session::{SavedModel, ndarray::array};
///
/// let model = SavedModel::load("exported/")?;
/// let outputs = model.call("serving_default", [("pixels", array![[0.1f32, 0.7, 0.2]].into())])?;
/// println!("{}", outputs["scores"].to_array::<f32>()?);
/// # Ok::<(), tfgraph_session::Error>(())
/// ```
pub struct SavedModel {
    model: Model,
    session: Session,
}

impl std::fmt::Debug for SavedModel {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("SavedModel")
            .field("session", &self.session)
            .field("signatures", &self.signatures().keys())
            .finish_non_exhaustive()
    }
}

pub(crate) fn path_tensor(path: &Path) -> Tensor {
    Tensor::scalar(Bytes::copy_from_slice(path.as_os_str().as_encoded_bytes()))
}

impl SavedModel {
    /// Loads the serving graph of a SavedModel folder, with default options.
    pub fn load(folder: impl AsRef<Path>) -> Result<Self> {
        Self::start(Model::open(folder)?, SessionOptions::default())
    }

    /// Starts a session for a model, restores its variables if it has a checkpoint, and fills its tables.
    pub fn start(model: Model, options: SessionOptions) -> Result<Self> {
        Self::start_with(model, options, &RunOptions::default())
    }

    /// As [`start`](Self::start), with a timeout or a way to cancel for restoring and for filling the tables.
    pub fn start_with(model: Model, options: SessionOptions, run_options: &RunOptions) -> Result<Self> {
        let this = Self::unstarted(model, options);
        let place = this.model.folder.as_deref().unwrap_or(Path::new("the model"));
        this.initialize(run_options).map_err(|error| error.about(format_args!("loading {}", place.display())))?;
        Ok(this)
    }

    pub(crate) fn unstarted(model: Model, mut options: SessionOptions) -> Self {
        let checkpoint_folder =
            model.checkpoint.as_ref().and_then(|prefix| Some(Path::new(".").join(prefix.parent()?)));
        options.files.readable.extend(model.folder.iter().chain(&model.real_folder).cloned().chain(checkpoint_folder));
        options.files.in_memory.extend(model.files.clone());
        options.files.mapping = options.files.mapping.or(model.mapping);
        Self { session: Session::new(model.graph.clone(), options), model }
    }

    fn initialize(&self, options: &RunOptions) -> Result<()> {
        self.restore_variables(options)?;
        let assets = self.asset_feeds()?;
        let feeds: Vec<_> = assets.iter().map(|(name, path)| (&**name, path.clone())).collect();
        self.run_once(&feeds, &self.init_ops(), options)
    }

    pub(crate) fn restore_variables(&self, options: &RunOptions) -> Result<()> {
        let Model { folder, files, meta, graph, .. } = &self.model;
        let index = folder.clone().unwrap_or_default().join("variables/variables.index");
        if let Some(prefix) = &self.model.checkpoint {
            self.restore(prefix, options)?;
        } else if self.model.format() == Format::SavedModel && meta.proto.saver_def.is_some() {
            if files.contains_key(&index) || (folder.is_some() && index.exists()) {
                self.restore(&index.with_extension(""), options)?;
            } else if graph.nodes().any(|(_, node)| node.is_variable()) {
                // As in TensorFlow it loads: its init op may set them, or its signatures may not read them.
                tracing::warn!("the graph has variables, but the checkpoint {} is missing", index.display());
            }
        }
        Ok(())
    }

    /// Each tensor that stands for an asset, with the asset's path.
    pub(crate) fn asset_feeds(&self) -> Result<Vec<(String, Tensor)>> {
        let folder = self.model.folder.as_ref().and_then(|folder| std::path::absolute(folder).ok()).unwrap_or_default();
        let feed = |(tensor, file): (String, String)| {
            (tensor, path_tensor(&folder.join("assets").join(file.trim_start_matches('/'))))
        };
        Ok(self.model.meta.assets()?.into_iter().map(feed).collect())
    }

    pub(crate) fn init_ops(&self) -> Vec<&str> {
        match self.model.format() {
            Format::SavedModel => self.model.meta.init_ops(),
            Format::MetaGraph => self.model.meta.table_initializers().iter().map(String::as_str).collect(),
            Format::GraphDef => Vec::from_iter(self.model.graph.find(TABLE_INITIALIZER).map(|_| TABLE_INITIALIZER)),
        }
    }

    pub(crate) fn run_once(&self, feeds: &[(&str, Tensor)], targets: &[&str], options: &RunOptions) -> Result<()> {
        if targets.is_empty() {
            return Ok(());
        }
        let (names, values): (Vec<&str>, Vec<Tensor>) = feeds.iter().cloned().unzip();
        let request = Request::named(&self.model.graph, &names, &[], targets)?;
        let run = |graph: &Graph| self.session.run_once_in(graph, &request, values.clone(), options).map(drop);
        let Err(error) = run(&self.session.graph()) else { return Ok(()) };

        let Some(graph) = without_setup(&self.model) else { return Err(error) };
        run(&graph)?;
        tracing::warn!("an iterator or summary writer, which no signature needs, is not set up: {error}");
        Ok(())
    }

    /// The graph, tags and signatures.
    pub fn model(&self) -> &Model {
        &self.model
    }

    /// The session, to run anything that is not a signature.
    pub fn session(&self) -> &Session {
        &self.session
    }

    /// The session alone.
    pub fn into_session(self) -> Session {
        self.session
    }

    /// The ways to call it, by key. Most models have one, `serving_default`.
    pub fn signatures(&self) -> &BTreeMap<String, SignatureDef> {
        self.model.signatures()
    }

    /// Calls a signature with its inputs by key, and gives all its outputs by key.
    pub fn call<'a>(
        &self,
        signature: &str,
        inputs: impl IntoIterator<Item = (&'a str, Tensor)>,
    ) -> Result<BTreeMap<String, Tensor>> {
        self.call_with(signature, inputs, &RunOptions::default())
    }

    /// As [`call`](Self::call), with a timeout or a way to cancel.
    pub fn call_with<'a>(
        &self,
        signature: &str,
        inputs: impl IntoIterator<Item = (&'a str, Tensor)>,
        options: &RunOptions,
    ) -> Result<BTreeMap<String, Tensor>> {
        let (definition, graph) = (self.model.signature(signature)?, &self.model.graph);
        let mut given: BTreeMap<&str, Tensor> = inputs.into_iter().collect();
        if let Some(key) = given.keys().find(|key| !definition.inputs.contains_key(**key)) {
            return Err(no_such("input", key, definition.inputs.keys()));
        }
        let mut feeds = BTreeMap::new();
        for (key, input) in &definition.inputs {
            let tensor = graph.output_named(&input.name)?;
            match given.remove(&**key).or_else(|| input.default.clone()) {
                Some(value) => drop(feeds.insert(tensor, value)),
                None if graph[tensor.node].role() != Role::Input { has_default: false } => {}
                None => return Err(invalid_argument!("signature {signature:?} needs the input {key:?}")),
            }
        }
        let outputs = definition.outputs.iter().map(|(key, output)| Ok((key, graph.output_named(&output.name)?)));
        let outputs: Vec<_> = outputs.collect::<Result<_>>()?;
        // A signature may hand an input back, which a run cannot fetch.
        let (echoed, computed): (Vec<_>, Vec<_>) =
            outputs.into_iter().partition(|(_, tensor)| feeds.contains_key(tensor));
        let mut results: BTreeMap<_, _> =
            echoed.into_iter().map(|(key, tensor)| (key.clone(), feeds[&tensor].clone())).collect();
        if !computed.is_empty() {
            let request = Request::new(feeds.keys().copied(), computed.iter().map(|(_, tensor)| *tensor), []);
            let values = self.session.run_request(&request, feeds.into_values().collect(), options)?;
            results.extend(computed.into_iter().map(|(key, _)| key.clone()).zip(values));
        }
        Ok(results)
    }
}
