//! A model in a session, with its variables restored and its tables filled.

use std::collections::BTreeMap;
use std::path::Path;

use tfgraph_graph_ir::{Bytes, Result, Tensor, error, invalid_argument};

use crate::meta::no_such;
use crate::variables::is_variable;
use crate::{Format, Model, Request, RunOptions, Session, SessionOptions, SignatureDef};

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

pub(crate) fn path_tensor(path: &Path) -> Tensor {
    Tensor::scalar(Bytes::copy_from_slice(path.as_os_str().as_encoded_bytes()))
}

impl SavedModel {
    /// Loads the serving graph of a SavedModel folder, with default options.
    pub fn load(folder: impl AsRef<Path>) -> Result<Self> {
        Self::start(Model::open(folder)?, SessionOptions::default())
    }

    /// Starts a session for a model. If that is a SavedModel, its variables are restored and its init op is run.
    pub fn start(model: Model, mut options: SessionOptions) -> Result<Self> {
        options.files.readable.extend(model.folder.clone());
        let this = Self { session: Session::new(model.graph.clone(), options), model };
        if this.model.format() == Format::SavedModel {
            let folder = this.model.folder.clone().unwrap_or_default();
            this.initialize(&folder).map_err(|error| error.about(format_args!("loading {}", folder.display())))?;
        }
        Ok(this)
    }

    fn initialize(&self, folder: &Path) -> Result<()> {
        let assets = self.model.meta.assets()?;
        let paths = assets.iter().map(|(tensor, file)| (&**tensor, path_tensor(&folder.join("assets").join(file))));
        let asset_feeds: Vec<_> = paths.collect();
        if let Some(saver) = &self.model.meta.proto.saver_def {
            let index = folder.join("variables/variables.index");
            if index.exists() {
                let prefix = (&*saver.filename_tensor_name, path_tensor(&index.with_extension("")));
                self.run_once(&[&asset_feeds[..], &[prefix]].concat(), &[&saver.restore_op_name])?;
            } else if self.model.graph.nodes().any(|(_, node)| is_variable(node)) {
                return Err(error!(
                    NotFound,
                    "the graph has variables, but the checkpoint {} is missing",
                    index.display()
                ));
            }
        }
        self.run_once(&asset_feeds, &self.model.meta.init_ops())
    }

    fn run_once(&self, feeds: &[(&str, Tensor)], targets: &[&str]) -> Result<()> {
        if targets.is_empty() {
            return Ok(());
        }
        let (names, values): (Vec<&str>, Vec<Tensor>) = feeds.iter().cloned().unzip();
        self.session.run_once(&Request::named(&self.model.graph, &names, &[], targets)?, values).map(drop)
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
                None if graph[tensor.node].op() != "Placeholder" => {}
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
