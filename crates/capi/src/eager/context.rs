//! `TFE_Context`: a session whose graph gains a node for each kind of op that is executed.

use std::collections::HashMap;
use std::ffi::{c_char, c_int, c_void};
use std::ptr::null_mut;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, RwLock, RwLockWriteGuard};
use std::thread::{self, ThreadId};

use tfgraph_graph_ir::{Attrs, DType, Function, Graph, Library, Node, Result, Tensor, require};
use tfgraph_session::{Request, RunOptions, Session};

use crate::boundary::{array, borrow, from_handle, guarded, into_handle, locked, quietly, text};
use crate::buffer::TF_Buffer;
use crate::devices::TF_DeviceList;
use crate::function::TF_Function;
use crate::session::{TF_SessionOptions, TF_SetConfig};
use crate::status::TF_Status;

/// Beyond this many kinds of op, the graph starts afresh.
const MAX_CACHED_OPS: usize = 1024;

/// How a context runs.
pub struct TFE_ContextOptions {
    options: TF_SessionOptions,
    policy: TFE_ContextDevicePlacementPolicy,
}

/// One of the constants `TFE_DEVICE_PLACEMENT_*`. With one device, none makes a difference.
pub type TFE_ContextDevicePlacementPolicy = c_int;

const PLACEMENT_SILENT: TFE_ContextDevicePlacementPolicy = 2;

/// The variables, tables and functions of eager ops. Many threads may use it at once.
pub struct TFE_Context {
    session: Session,
    /// Read for as long as an op runs, so that its nodes stay in the graph.
    requests: RwLock<Requests>,
    policy: TFE_ContextDevicePlacementPolicy,
    thread_policies: Mutex<ThreadPolicies>,
}

type ThreadPolicies = HashMap<ThreadId, TFE_ContextDevicePlacementPolicy>;
type Requests = HashMap<(String, Attrs, Vec<DType>), Request>;

impl TFE_Context {
    pub(crate) fn library(&self) -> Arc<Library> {
        self.session.graph().library.clone()
    }

    fn requests(&self) -> RwLockWriteGuard<'_, Requests> {
        self.requests.write().unwrap_or_else(PoisonError::into_inner)
    }

    fn thread_policies(&self) -> MutexGuard<'_, ThreadPolicies> {
        locked(&self.thread_policies)
    }

    fn change_library(&self, change: impl FnOnce(&mut Library) -> Result<()>) -> Result<()> {
        let (mut requests, mut graph) = (self.requests(), self.session.graph().without_nodes());
        change(Arc::make_mut(&mut graph.library))?;
        requests.clear();
        self.session.replace(Arc::new(graph));
        Ok(())
    }

    pub(crate) fn execute(&self, node: &Node, inputs: Vec<Tensor>) -> Result<Vec<Tensor>> {
        let key = (node.op().to_owned(), node.attrs.clone(), inputs.iter().map(Tensor::dtype).collect());
        loop {
            if let Some(request) = self.requests.read().unwrap_or_else(PoisonError::into_inner).get(&key) {
                return self.session.run_request(request, inputs, &RunOptions::default());
            }
            let mut requests = self.requests();
            if requests.len() >= MAX_CACHED_OPS {
                requests.clear();
                self.session.replace(Arc::new(self.session.graph().without_nodes()));
            }
            let mut graph = (*self.session.graph()).clone();
            requests.insert(key.clone(), add_op(&mut graph, node, &key.2)?);
            self.session.extend(Arc::new(graph));
        }
    }
}

fn add_op(graph: &mut Graph, node: &Node, dtypes: &[DType]) -> Result<Request> {
    let feed = |&dtype: &DType| graph.add_unique(Node::new("input", "Placeholder").with("dtype", dtype), &[]).output(0);
    let feeds: Vec<_> = dtypes.iter().map(feed).collect();
    let id = graph.add_unique(node.clone(), &feeds);
    graph.verify_node(id)?;
    Ok(Request::new(feeds, (0..graph.output_count(id)?).map(|port| id.output(port)), [id]))
}

#[unsafe(no_mangle)]
pub extern "C" fn TFE_NewContextOptions() -> *mut TFE_ContextOptions {
    into_handle(TFE_ContextOptions { options: TF_SessionOptions::default(), policy: PLACEMENT_SILENT })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_ContextOptionsSetConfig(
    options: *mut TFE_ContextOptions,
    proto: *const c_void,
    proto_len: usize,
    status: *mut TF_Status,
) {
    unsafe {
        TF_SetConfig(options.as_mut().map_or(null_mut(), |options| &mut options.options), proto, proto_len, status)
    }
}

/// Has no effect: an op has always run when `TFE_Execute` returns.
#[unsafe(no_mangle)]
pub extern "C" fn TFE_ContextOptionsSetAsync(_options: *mut TFE_ContextOptions, _enable: u8) {}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_ContextOptionsSetDevicePlacementPolicy(
    options: *mut TFE_ContextOptions,
    policy: TFE_ContextDevicePlacementPolicy,
) {
    if let Some(options) = unsafe { options.as_mut() } {
        options.policy = policy;
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_DeleteContextOptions(options: *mut TFE_ContextOptions) {
    unsafe { drop(from_handle(options)) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_NewContext(opts: *const TFE_ContextOptions, status: *mut TF_Status) -> *mut TFE_Context {
    unsafe {
        guarded(status, null_mut(), || {
            let opts = borrow(opts)?;
            let session = Session::new(Graph::new(), opts.options.options.clone());
            Ok(into_handle(TFE_Context {
                session,
                requests: RwLock::default(),
                policy: opts.policy,
                thread_policies: Mutex::default(),
            }))
        })
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_DeleteContext(ctx: *mut TFE_Context) {
    unsafe { drop(from_handle(ctx)) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_ContextListDevices(ctx: *mut TFE_Context, status: *mut TF_Status) -> *mut TF_DeviceList {
    unsafe { TF_DeviceList::of(ctx, status) }
}

/// Forgets compiled ops, which restarts their random streams.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_ContextClearCaches(ctx: *mut TFE_Context) {
    unsafe { quietly((), || borrow(ctx)?.change_library(|_| Ok(()))) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_ContextAddFunction(
    ctx: *mut TFE_Context,
    function: *mut TF_Function,
    status: *mut TF_Status,
) {
    unsafe {
        guarded(status, (), || borrow(ctx)?.change_library(|library| library.add(borrow(function)?.function.clone())))
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_ContextAddFunctionDef(
    ctx: *mut TFE_Context,
    serialized_function_def: *const c_char,
    size: usize,
    status: *mut TF_Status,
) {
    unsafe {
        guarded(status, (), || {
            borrow(ctx)?
                .change_library(|library| library.add(Function::decode(array(serialized_function_def.cast(), size)?)?))
        })
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_ContextRemoveFunction(ctx: *mut TFE_Context, name: *const c_char, status: *mut TF_Status) {
    unsafe {
        guarded(status, (), || {
            let name = text(name)?;
            borrow(ctx)?.change_library(|library| {
                require!(library.get(name).is_some(), "Tried to remove non-existent function '{name}'.");
                library.retain(|other| **other != *name);
                Ok(())
            })
        });
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_ContextHasFunction(ctx: *mut TFE_Context, name: *const c_char) -> u8 {
    unsafe { quietly(0, || Ok(borrow(ctx)?.library().get(text(name)?).is_some().into())) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_ContextSetThreadLocalDevicePlacementPolicy(
    ctx: *mut TFE_Context,
    policy: TFE_ContextDevicePlacementPolicy,
) {
    if let Some(context) = unsafe { ctx.as_ref() } {
        context.thread_policies().insert(thread::current().id(), policy);
    }
}

/// The policy that the calling thread has set, or else that of the context's options.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_ContextGetDevicePlacementPolicy(
    ctx: *mut TFE_Context,
) -> TFE_ContextDevicePlacementPolicy {
    let Some(context) = (unsafe { ctx.as_ref() }) else { return PLACEMENT_SILENT };
    context.thread_policies().get(&thread::current().id()).copied().unwrap_or(context.policy)
}

/// Has no effect: no metadata is collected.
#[unsafe(no_mangle)]
pub extern "C" fn TFE_ContextEnableRunMetadata(_ctx: *mut TFE_Context) {}

#[unsafe(no_mangle)]
pub extern "C" fn TFE_ContextDisableRunMetadata(_ctx: *mut TFE_Context) {}

/// Fills `buf` with an empty `RunMetadata`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_ContextExportRunMetadata(
    ctx: *mut TFE_Context,
    buf: *mut TF_Buffer,
    status: *mut TF_Status,
) {
    unsafe { guarded(status, (), || borrow(ctx).and_then(|_| TF_Buffer::fill(buf, &[]))) }
}

/// Has no effect: each executed op is a step of its own.
#[unsafe(no_mangle)]
pub extern "C" fn TFE_ContextStartStep(_ctx: *mut TFE_Context) {}

#[unsafe(no_mangle)]
pub extern "C" fn TFE_ContextEndStep(_ctx: *mut TFE_Context) {}
