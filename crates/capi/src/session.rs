//! `TF_Session`.

use std::collections::BTreeMap;
use std::ffi::{OsStr, c_char, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::ptr::null_mut;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use tfgraph_graph_ir::proto::GraphDef;
use tfgraph_graph_ir::{ImportOptions, Result, Tensor, error};
use tfgraph_session::{
    FileAccess, Format, Model, Request, RunOptions, SavedModel, Session, SessionOptions, SignatureDef,
};

use crate::boundary::{array, borrow, borrow_mut, c_bytes, fill, from_handle, guarded, into_handle, texts};
use crate::buffer::TF_Buffer;
use crate::graph::{TF_Graph, TF_Operation, TF_Output};
use crate::partial_run::PartialRuns;
use crate::status::TF_Status;
use crate::tensor::TF_Tensor;

/// How a session runs.
pub struct TF_SessionOptions {
    pub(crate) options: SessionOptions,
    target: String,
}

/// A graph with its variables, tables and compiled plans. Many threads may run it at once.
pub struct TF_Session {
    session: Session,
    pub(crate) graph: Arc<TF_Graph>,
    pub(crate) signatures: BTreeMap<String, SignatureDef>,
    pub(crate) partial_runs: PartialRuns,
    /// The revision of the graph that the session has.
    revision: AtomicU64,
}

impl Default for TF_SessionOptions {
    fn default() -> Self {
        let mut options = SessionOptions::default();
        (options.files, options.checks_feed_shapes) = (FileAccess::anywhere(), false);
        Self { options, target: String::new() }
    }
}

impl TF_SessionOptions {
    pub(crate) unsafe fn local(options: *const Self) -> Result<SessionOptions> {
        match unsafe { borrow(options) }? {
            Self { options, target } if target.is_empty() || target == "local" => Ok(options.clone()),
            Self { target, .. } => {
                Err(error!(NotFound, "No session factory for target {target:?}: tfgraph runs only in process"))
            }
        }
    }
}

impl TF_Session {
    pub(crate) fn new(session: Session, graph: Arc<TF_Graph>) -> Self {
        let (signatures, partial_runs) = Default::default();
        Self { session, graph, signatures, partial_runs, revision: AtomicU64::new(u64::MAX) }
    }

    /// The session, with whatever was added to its graph since the last run.
    pub(crate) fn current(&self) -> &Session {
        if self.revision.load(Ordering::Acquire) != self.graph.revision() {
            let state = self.graph.lock();
            self.session.extend(state.graph.clone());
            self.revision.store(self.graph.revision(), Ordering::Release);
        }
        &self.session
    }

    pub(crate) unsafe fn request(
        &self,
        feeds: (*const TF_Output, c_int),
        fetches: (*const TF_Output, c_int),
        (targets, ntargets): (*const *const TF_Operation, c_int),
    ) -> Result<Request> {
        let outputs = |(outputs, count): (*const TF_Output, c_int)| unsafe {
            array(outputs, count)?.iter().map(|&output| self.graph.output(output)).collect::<Result<Vec<_>>>()
        };
        let targets = unsafe { array(targets, ntargets) }?;
        let targets = targets.iter().map(|&target| unsafe { self.graph.node(target) }).collect::<Result<Vec<_>>>()?;
        Ok(Request::new(outputs(feeds)?, outputs(fetches)?, targets))
    }
}

/// Converts the tensors of a run. The outputs are NULL unless all goes well.
pub(crate) unsafe fn run_with_tensors(
    (inputs, ninputs): (*const *mut TF_Tensor, c_int),
    (outputs, noutputs): (*mut *mut TF_Tensor, c_int),
    run: impl FnOnce(Vec<Tensor>) -> Result<Vec<Tensor>>,
) -> Result<()> {
    unsafe {
        fill(outputs, noutputs, std::iter::repeat(null_mut()))?;
        let values = array(inputs, ninputs)?.iter().map(|&value| borrow(value)?.lend()).collect::<Result<_>>()?;
        let results = run(values)?.into_iter().map(TF_Tensor::new).collect::<Result<Vec<_>>>()?;
        fill(outputs, noutputs, results.into_iter().map(into_handle)).map(drop)
    }
}

/// The options of a run; `run_metadata` must be empty or NULL.
pub(crate) unsafe fn run_options_of(run_options: *const TF_Buffer, run_metadata: *mut TF_Buffer) -> Result<RunOptions> {
    unsafe {
        if !run_metadata.is_null() {
            TF_Buffer::check_empty(run_metadata)?;
        }
        if run_options.is_null() {
            Ok(RunOptions::default())
        } else {
            RunOptions::decode(TF_Buffer::bytes(run_options)?)
        }
    }
}

/// Options under which, as in TensorFlow, a graph may touch any file and be fed any shape.
#[unsafe(no_mangle)]
pub extern "C" fn TF_NewSessionOptions() -> *mut TF_SessionOptions {
    into_handle(TF_SessionOptions::default())
}

/// Only the empty target, which means this process, can make a session.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_SetTarget(options: *mut TF_SessionOptions, target: *const c_char) {
    if let (Some(options), Ok(target)) = unsafe { (options.as_mut(), c_bytes(target)) } {
        options.target = String::from_utf8_lossy(target).into();
    }
}

/// Takes threads, timeout and optimizer switches from an encoded `ConfigProto`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_SetConfig(
    options: *mut TF_SessionOptions,
    proto: *const c_void,
    proto_len: usize,
    status: *mut TF_Status,
) {
    unsafe { guarded(status, (), || borrow_mut(options)?.options.set_config(array(proto.cast(), proto_len)?)) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_DeleteSessionOptions(options: *mut TF_SessionOptions) {
    drop(unsafe { from_handle(options) });
}

/// A session over a graph, which may still grow. Release it with `TF_DeleteSession`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_NewSession(
    graph: *mut TF_Graph,
    options: *const TF_SessionOptions,
    status: *mut TF_Status,
) -> *mut TF_Session {
    unsafe {
        guarded(status, null_mut(), || {
            let graph = TF_Graph::share(graph)?;
            let options = TF_SessionOptions::local(options)?;
            let snapshot = graph.lock().graph.clone();
            Ok(into_handle(TF_Session::new(Session::new(snapshot, options), graph)))
        })
    }
}

/// Adds a model's operations to `graph`, and starts a session in which it is restored.
pub(crate) unsafe fn start_model(
    mut model: Model,
    graph: *mut TF_Graph,
    meta_graph_def: *mut TF_Buffer,
    start: impl FnOnce(Model) -> Result<SavedModel>,
) -> Result<*mut TF_Session> {
    let graph = unsafe { TF_Graph::share(graph) }?;
    let meta = (!meta_graph_def.is_null()).then(|| model.encoded_meta_graph(true)).transpose()?;
    let mut state = graph.edit();
    let mut joined = (*state.graph).clone();
    joined.import(GraphDef::from(&*model.graph), &ImportOptions::default())?;
    model.graph = Arc::new(joined);
    let signatures = model.signatures().clone();
    let session = start(model)?.into_session();
    meta.map_or(Ok(()), |meta| unsafe { TF_Buffer::fill_with(meta_graph_def, &meta) })?;
    state.graph = session.graph();
    drop(state);
    Ok(into_handle(TF_Session { signatures, ..TF_Session::new(session, graph) }))
}

/// Loads the graph with exactly these tags from a SavedModel folder into `graph`, and restores it in a new session.
/// The timeout of `run_options` covers restoring and initializing. `meta_graph_def`, unless NULL, is filled with the
/// encoded `MetaGraphDef`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_LoadSessionFromSavedModel(
    session_options: *const TF_SessionOptions,
    run_options: *const TF_Buffer,
    export_dir: *const c_char,
    tags: *const *const c_char,
    tags_len: c_int,
    graph: *mut TF_Graph,
    meta_graph_def: *mut TF_Buffer,
    status: *mut TF_Status,
) -> *mut TF_Session {
    unsafe {
        guarded(status, null_mut(), || {
            let options = TF_SessionOptions::local(session_options)?;
            let folder = OsStr::from_bytes(c_bytes(export_dir)?);
            let run_options = run_options_of(run_options, null_mut())?;
            let model = Model::open_with(folder, Some(&texts(tags, tags_len)?), options.files.mapping)?;
            if model.format() != Format::SavedModel {
                return Err(error!(DataLoss, "{} is not a SavedModel", folder.display()));
            }
            start_model(model, graph, meta_graph_def, |model| SavedModel::start_with(model, options, &run_options))
        })
    }
}

/// Cancels the runs in progress and refuses later ones.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_CloseSession(session: *mut TF_Session, status: *mut TF_Status) {
    unsafe { guarded(status, (), || borrow(session).map(|session| session.session.close())) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_DeleteSession(session: *mut TF_Session, status: *mut TF_Status) {
    unsafe {
        guarded(status, (), || {
            drop(from_handle(session));
            Ok(())
        });
    }
}

/// Computes `outputs` from `inputs`, and runs `target_opers`. The caller releases each of `output_values`; after an
/// error they are NULL. `run_options` and `run_metadata` may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_SessionRun(
    session: *mut TF_Session,
    run_options: *const TF_Buffer,
    inputs: *const TF_Output,
    input_values: *const *mut TF_Tensor,
    ninputs: c_int,
    outputs: *const TF_Output,
    output_values: *mut *mut TF_Tensor,
    noutputs: c_int,
    target_opers: *const *const TF_Operation,
    ntargets: c_int,
    run_metadata: *mut TF_Buffer,
    status: *mut TF_Status,
) {
    unsafe {
        guarded(status, (), || {
            run_with_tensors((input_values, ninputs), (output_values, noutputs), |values| {
                let session = borrow(session)?;
                let request = session.request((inputs, ninputs), (outputs, noutputs), (target_opers, ntargets))?;
                crate::step_stats::run(session.current(), &request, values, run_options, run_metadata)
            })
        });
    }
}

/// Shows the session what was added to its graph, as every run does.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_ExtendSession(session: *mut TF_Session, status: *mut TF_Status) {
    unsafe { guarded(status, (), || borrow(session).map(TF_Session::current).map(|_| ())) }
}
