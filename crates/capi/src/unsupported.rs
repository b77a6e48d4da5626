//! What programs link against but tfgraph does not do. Each that has a status sets `TF_UNIMPLEMENTED`.

use std::ffi::{c_char, c_int, c_void};
use std::ptr::null_mut;

use tfgraph_graph_ir::error;

use crate::boundary::guarded;
use crate::buffer::TF_Buffer;
use crate::eager::TFE_Context;
use crate::graph::TF_Graph;
use crate::import::{TF_ImportGraphDefOptions, TF_ImportGraphDefResults};
use crate::status::TF_Status;

pub struct TF_Server {}
pub struct TF_ApiDefMap {}

unsafe fn refuse<T>(status: *mut TF_Status, feature: &str) -> *mut T {
    unsafe { guarded(status, null_mut(), || Err(error!(Unimplemented, "tfgraph does not support {feature}"))) }
}

unsafe fn refuse_servers(status: *mut TF_Status) {
    unsafe { refuse::<()>(status, "servers") };
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_NewServer(
    _proto: *const c_void,
    _proto_len: usize,
    status: *mut TF_Status,
) -> *mut TF_Server {
    unsafe { refuse(status, "servers") }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_ServerStart(_server: *mut TF_Server, status: *mut TF_Status) {
    unsafe { refuse_servers(status) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_ServerStop(_server: *mut TF_Server, status: *mut TF_Status) {
    unsafe { refuse_servers(status) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_ServerJoin(_server: *mut TF_Server, status: *mut TF_Status) {
    unsafe { refuse_servers(status) }
}

#[unsafe(no_mangle)]
pub extern "C" fn TF_ServerTarget(_server: *mut TF_Server) -> *const c_char {
    c"".as_ptr()
}

#[unsafe(no_mangle)]
pub extern "C" fn TF_DeleteServer(_server: *mut TF_Server) {}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_ContextSetServerDef(
    _ctx: *mut TFE_Context,
    _keep_alive_secs: c_int,
    _proto: *const c_void,
    _proto_len: usize,
    status: *mut TF_Status,
) {
    unsafe { refuse_servers(status) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_RegisterFilesystemPlugin(_plugin_filename: *const c_char, status: *mut TF_Status) {
    unsafe {
        refuse::<()>(status, "file system plugins");
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_NewApiDefMap(_op_list_buffer: *mut TF_Buffer, status: *mut TF_Status) -> *mut TF_ApiDefMap {
    unsafe { refuse(status, "op documentation") }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_ApiDefMapPut(
    _map: *mut TF_ApiDefMap,
    _text: *const c_char,
    _text_len: usize,
    status: *mut TF_Status,
) {
    unsafe {
        refuse::<()>(status, "op documentation");
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_ApiDefMapGet(
    _map: *mut TF_ApiDefMap,
    _name: *const c_char,
    _name_len: usize,
    status: *mut TF_Status,
) -> *mut TF_Buffer {
    unsafe { refuse(status, "op documentation") }
}

#[unsafe(no_mangle)]
pub extern "C" fn TF_DeleteApiDefMap(_map: *mut TF_ApiDefMap) {}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_GraphImportGraphDefWithResultsNoSerialization(
    _graph: *mut TF_Graph,
    _graph_def: *const TF_Buffer,
    _options: *const TF_ImportGraphDefOptions,
    status: *mut TF_Status,
) -> *mut TF_ImportGraphDefResults {
    unsafe { refuse(status, "importing a C++ GraphDef object") }
}

/// The listener is never called: the library logs nothing.
#[unsafe(no_mangle)]
pub extern "C" fn TF_RegisterLogListener(_listener: Option<unsafe extern "C" fn(*const c_char)>) {}
