//! The session that has a graph of its own, and names tensors by strings.

use std::collections::HashSet;
use std::ffi::{c_char, c_int, c_void};
use std::ptr::null_mut;

use tfgraph_graph_ir::proto::GraphDef;
use tfgraph_graph_ir::{ImportOptions, Output, Result, invalid_argument, split_tensor_name};
use tfgraph_session::{Request, Session};

use crate::boundary::{array, borrow, from_handle, guarded, into_handle, text, texts};
use crate::buffer::TF_Buffer;
use crate::devices::TF_DeviceList;
use crate::graph::TF_Graph;
use crate::session::{TF_Session, TF_SessionOptions, run_with_tensors};
use crate::status::TF_Status;
use crate::tensor::TF_Tensor;

/// Prefer `TF_Session`.
pub struct TF_DeprecatedSession {
    session: TF_Session,
}

type Names = (*mut *const c_char, c_int);

impl TF_DeprecatedSession {
    unsafe fn request(&self, feeds: Names, fetches: Names, targets: Names) -> Result<Request> {
        let [feeds, fetches, targets] = [feeds, fetches, targets].map(|(names, count)| unsafe { texts(names, count) });
        Request::named(&self.session.current().graph(), &feeds?, &fetches?, &targets?)
            .map_err(|error| invalid_argument!("{}", error.message()))
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_NewDeprecatedSession(
    options: *const TF_SessionOptions,
    status: *mut TF_Status,
) -> *mut TF_DeprecatedSession {
    unsafe {
        guarded(status, null_mut(), || {
            let graph = TF_Graph::new();
            let session = Session::new(graph.lock().graph.clone(), TF_SessionOptions::local(options)?);
            Ok(into_handle(TF_DeprecatedSession { session: TF_Session::new(session, graph) }))
        })
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_CloseDeprecatedSession(session: *mut TF_DeprecatedSession, status: *mut TF_Status) {
    unsafe { guarded(status, (), || borrow(session).map(|old| old.session.current().close())) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_DeleteDeprecatedSession(session: *mut TF_DeprecatedSession, status: *mut TF_Status) {
    unsafe {
        guarded(status, (), || {
            drop(from_handle(session));
            Ok(())
        });
    }
}

/// Has nothing to clear: no state is shared between sessions.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_Reset(
    options: *const TF_SessionOptions,
    _containers: *mut *const c_char,
    _ncontainers: c_int,
    status: *mut TF_Status,
) {
    unsafe { guarded(status, (), || TF_SessionOptions::local(options).map(drop)) }
}

/// Adds the nodes of an encoded `GraphDef`, which may read those that were added before.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_ExtendGraph(
    session: *mut TF_DeprecatedSession,
    proto: *const c_void,
    proto_len: usize,
    status: *mut TF_Status,
) {
    unsafe {
        guarded(status, (), || {
            let source =
                GraphDef::decode(array(proto.cast(), proto_len)?).map_err(|error| error.about("Invalid GraphDef"))?;
            let mut state = borrow(session)?.session.graph.edit();
            let mut options = ImportOptions::default();
            for input in source.nodes.iter().flat_map(|node| &node.inputs).collect::<HashSet<_>>() {
                let (name, port) = split_tensor_name(input.trim_start_matches('^'));
                if let Some(node) = state.graph.find(name) {
                    let port = port.unwrap_or(0);
                    options.input_map.push(((name.into(), port), Output { node, port }));
                    options.control_map.push((name.into(), node));
                }
            }
            state.graph_mut().import(source, &options).map(drop)
        });
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_Run(
    session: *mut TF_DeprecatedSession,
    run_options: *const TF_Buffer,
    input_names: *mut *const c_char,
    inputs: *mut *mut TF_Tensor,
    ninputs: c_int,
    output_names: *mut *const c_char,
    outputs: *mut *mut TF_Tensor,
    noutputs: c_int,
    target_oper_names: *mut *const c_char,
    ntargets: c_int,
    run_metadata: *mut TF_Buffer,
    status: *mut TF_Status,
) {
    unsafe {
        guarded(status, (), || {
            run_with_tensors((inputs, ninputs), (outputs, noutputs), |values| {
                let old = borrow(session)?;
                let request =
                    old.request((input_names, ninputs), (output_names, noutputs), (target_oper_names, ntargets))?;
                crate::step_stats::run(old.session.current(), &request, values, run_options, run_metadata)
            })
        });
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_PRunSetup(
    session: *mut TF_DeprecatedSession,
    input_names: *mut *const c_char,
    ninputs: c_int,
    output_names: *mut *const c_char,
    noutputs: c_int,
    target_oper_names: *mut *const c_char,
    ntargets: c_int,
    handle: *mut *const c_char,
    status: *mut TF_Status,
) {
    unsafe {
        guarded(status, (), || {
            let old = borrow(session)?;
            old.session.begin_partial_run(handle, || {
                old.request((input_names, ninputs), (output_names, noutputs), (target_oper_names, ntargets))
            })
        });
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_PRun(
    session: *mut TF_DeprecatedSession,
    handle: *const c_char,
    input_names: *mut *const c_char,
    inputs: *mut *mut TF_Tensor,
    ninputs: c_int,
    output_names: *mut *const c_char,
    outputs: *mut *mut TF_Tensor,
    noutputs: c_int,
    target_oper_names: *mut *const c_char,
    ntargets: c_int,
    status: *mut TF_Status,
) {
    unsafe {
        guarded(status, (), || {
            run_with_tensors((inputs, ninputs), (outputs, noutputs), |values| {
                let old = borrow(session)?;
                let stage =
                    old.request((input_names, ninputs), (output_names, noutputs), (target_oper_names, ntargets))?;
                old.session.resume_partial_run(text(handle)?, &stage, values)
            })
        });
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_DeprecatedSessionListDevices(
    session: *mut TF_DeprecatedSession,
    status: *mut TF_Status,
) -> *mut TF_DeviceList {
    unsafe { TF_DeviceList::of(session, status) }
}
