//! A model that has been started.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use numpy::PyArrayDescr;
use pyo3::prelude::*;
use pyo3::pybacked::{PyBackedBytes, PyBackedStr};
use pyo3::types::{PyBytes, PyDict};
use tfgraph_graph_ir::{Bytes, Graph, Output, invalid_argument};
use tfgraph_session::{Format, Model, Precision, Request, SavedModel, SessionOptions, Tensor, TensorInfo};

use crate::arrays::{descriptor, to_array, to_tensor};
use crate::error::Result;
use crate::interrupt::{detached, interruptible};
use crate::warnings;

/// Where the checkpoint lies among a model's files.
const CHECKPOINT: &str = "variables/variables";

/// The fields of `tfgraph._model.Settings`.
#[derive(FromPyObject)]
struct Settings {
    tags: Option<Vec<String>>,
    threads: Option<usize>,
    timeout: Option<f64>,
    memory_limit: Option<usize>,
    optimize: bool,
    strict_arithmetic: bool,
    precision: String,
    allow_read: Vec<PathBuf>,
    allow_write: Vec<PathBuf>,
}

impl Settings {
    fn options(&self) -> tfgraph_session::Result<SessionOptions> {
        let timeout = self.timeout.map(Duration::try_from_secs_f64).transpose();
        let mut options = SessionOptions::default();
        options.threads = self.threads;
        options.timeout = timeout.map_err(|error| invalid_argument!("the timeout is no time: {error}"))?;
        options.memory_limit = self.memory_limit;
        if !self.optimize {
            options.optimizer = None;
        }
        options.strict_arithmetic = self.strict_arithmetic;
        options.precision = match &*self.precision {
            "full" => Precision::Full,
            "bf16" | "bfloat16" => Precision::Bfloat16,
            other => return Err(invalid_argument!("the precision must be \"full\" or \"bf16\", but is {other:?}")),
        };
        options.files.readable.clone_from(&self.allow_read);
        options.files.writable.clone_from(&self.allow_write);
        Ok(options)
    }
}

/// A tensor's name, dtype and shape.
type Described<'py> = (String, Option<Bound<'py, PyArrayDescr>>, Option<Vec<Option<i64>>>);
type Side<'py> = BTreeMap<String, Described<'py>>;

#[pyclass(frozen, module = "tfgraph._native")]
pub(crate) struct Session {
    model: Arc<SavedModel>,
    /// Until then, its variables are as its files have them.
    has_run: AtomicBool,
}

impl Session {
    fn start(
        py: Python<'_>,
        settings: &Settings,
        scratch: PathBuf,
        open: impl FnOnce(Option<&[&str]>) -> tfgraph_session::Result<Model> + Send,
    ) -> Result<Self> {
        let mut options = settings.options()?;
        options.files.writable.push(scratch);
        let tags: Option<Vec<&str>> = settings.tags.as_ref().map(|tags| tags.iter().map(String::as_str).collect());
        let start = || interruptible(py, |run| SavedModel::start_with(open(tags.as_deref())?, options, run));
        Ok(Self { model: Arc::new(warnings::forwarding(py, start)??), has_run: AtomicBool::new(false) })
    }

    /// The model, to read it.
    pub(crate) fn model(&self) -> &SavedModel {
        &self.model
    }

    /// The model, for a run that may change its variables.
    pub(crate) fn to_run(&self) -> &Arc<SavedModel> {
        self.has_run.store(true, Relaxed);
        &self.model
    }

    pub(crate) fn graph(&self) -> &Graph {
        &self.model.model().graph
    }

    /// Converts a value for the tensor with this name, which errors call `key`.
    pub(crate) fn feed(&self, name: &str, key: &str, value: &Bound<'_, PyAny>) -> Result<(Output, Tensor)> {
        let tensor = self.graph().output_named(name)?;
        Ok((tensor, to_tensor(value, self.graph().output_type(tensor)?.dtype, key)?))
    }
}

#[pymethods]
impl Session {
    /// Checkpoints can be saved under `scratch`.
    #[staticmethod]
    fn open(
        py: Python<'_>,
        path: PathBuf,
        checkpoint: Option<PathBuf>,
        settings: Settings,
        scratch: PathBuf,
    ) -> Result<Self> {
        Self::start(py, &settings, scratch, |tags| {
            let mut model = Model::open_tagged(path, tags)?;
            model.checkpoint = checkpoint;
            Ok(model)
        })
    }

    /// The files are laid out as a SavedModel's, whatever the format.
    #[staticmethod]
    fn from_files(
        py: Python<'_>,
        files: BTreeMap<String, PyBackedBytes>,
        settings: Settings,
        scratch: PathBuf,
    ) -> Result<Self> {
        let has_checkpoint = files.contains_key(&format!("{CHECKPOINT}.index"));
        let files: Vec<_> = files.into_iter().map(|(path, content)| (path, Bytes::from_owner(content))).collect();
        Self::start(py, &settings, scratch, |tags| {
            let mut model = Model::from_files(files, tags)?;
            model.checkpoint = (has_checkpoint && model.format() != Format::SavedModel).then(|| CHECKPOINT.into());
            Ok(model)
        })
    }

    #[getter]
    fn is_saved_model(&self) -> bool {
        self.model.model().format() == Format::SavedModel
    }

    #[getter]
    fn folder(&self) -> Option<&Path> {
        self.model.model().folder()
    }

    #[getter]
    fn threads(&self) -> usize {
        self.model.session().engine().threads()
    }

    #[getter]
    fn has_run(&self) -> bool {
        self.has_run.load(Relaxed)
    }

    /// Whether a checkpoint has anything to hold. A SavedModel's may have tables too.
    #[getter]
    fn has_state(&self) -> bool {
        let saves =
            self.graph().library.functions().flat_map(|function| &function.body).any(|item| item.node.op() == "SaveV2");
        saves || self.graph().nodes().any(|(_, node)| node.is_variable() || node.op() == "SaveV2")
    }

    /// The inputs and the outputs of each signature.
    fn signatures<'py>(&self, py: Python<'py>) -> BTreeMap<&str, (Side<'py>, Side<'py>)> {
        let describe = |(key, info): (&String, &TensorInfo)| {
            let dtype = info.dtype.or_else(|| self.graph().dtype(self.graph().output_named(&info.name).ok()?));
            let shape = info.shape.dims().map(|dims| dims.iter().map(|dim| dim.known()).collect());
            (key.clone(), (info.name.clone(), dtype.and_then(|dtype| descriptor(py, dtype)), shape))
        };
        let side = |infos: &BTreeMap<String, TensorInfo>| infos.iter().map(describe).collect();
        self.model.signatures().iter().map(|(key, it)| (&**key, (side(&it.inputs), side(&it.outputs)))).collect()
    }

    fn call<'py>(&self, signature: &str, inputs: &Bound<'py, PyDict>) -> Result<Bound<'py, PyDict>> {
        let (py, declared) = (inputs.py(), &self.model.model().signature(signature)?.inputs);
        let mut feeds = Vec::with_capacity(inputs.len());
        // Not the dict itself, which another thread could change while a value is converted.
        for (key, value) in inputs.iter().collect::<Vec<_>>() {
            let key: PyBackedStr = key.extract()?;
            // An unknown key is left for the call to report.
            let tensor = declared.get(&*key).map(|input| self.feed(&input.name, &key, &value)).transpose()?;
            feeds.push((key, tensor.map(|(_, tensor)| tensor).unwrap_or_default()));
        }

        let model = self.to_run();
        let feeds = feeds.iter_mut().map(|(key, tensor)| (&**key, std::mem::take(tensor)));
        let results = interruptible(py, |options| model.call_with(signature, feeds, options))?;
        let outputs = PyDict::new(py);
        for (key, tensor) in results {
            outputs.set_item(&key, to_array(py, tensor, &key)?)?;
        }
        Ok(outputs)
    }

    /// A node without outputs is run, and gives None.
    fn run<'py>(
        &self,
        py: Python<'py>,
        fetches: Vec<PyBackedStr>,
        feeds: Vec<(PyBackedStr, Bound<'py, PyAny>)>,
        targets: Vec<PyBackedStr>,
    ) -> Result<Vec<Option<Bound<'py, PyAny>>>> {
        let graph = self.graph();
        let feeds = feeds.iter().map(|(name, value)| self.feed(name, name, value));
        let (feeds, values): (Vec<_>, Vec<_>) = feeds.collect::<Result<_>>()?;
        let is_target = |name: &str| graph.find(name).is_some_and(|id| graph.output_count(id) == Ok(0));
        let (mut nodes, tensors): (Vec<&str>, Vec<&str>) =
            fetches.iter().map(|name| &**name).partition(|name| is_target(name));
        nodes.extend(targets.iter().map(|name| &**name));
        let named = Request::named(graph, &[], &tensors, &nodes)?;
        let request = Request::new(feeds, named.fetches().iter().copied(), named.targets().iter().copied());

        let session = self.to_run().session();
        let mut results = interruptible(py, |options| session.run_request(&request, values, options))?.into_iter();
        let result = |name: &PyBackedStr| {
            let tensor = if is_target(name) { None } else { results.next() };
            tensor.map(|tensor| to_array(py, tensor, name)).transpose()
        };
        fetches.iter().map(result).collect()
    }

    /// The model's main file.
    fn encode<'py>(&self, py: Python<'py>, as_text: bool) -> Result<Bound<'py, PyBytes>> {
        let model = self.model.model();
        let encoded =
            detached(py, || if as_text { model.to_text_proto().map(String::into_bytes) } else { model.encode() })?;
        Ok(PyBytes::new(py, &encoded))
    }

    fn save_checkpoint(&self, py: Python<'_>, prefix: PathBuf) -> Result<()> {
        detached(py, || self.model.save_checkpoint(prefix))
    }
}
