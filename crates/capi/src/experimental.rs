//! The helpers of `c_api_experimental.h` for clients that cannot write protobuf.

use std::ffi::{c_char, c_uchar, c_uint};
use std::ptr::{null, null_mut};

use prost::encoding::{bool as flag, int32};
use tfgraph_graph_ir::error;
use tfgraph_proto::wire::put_message;

use crate::boundary::{borrow, c_string, into_handle, put, quietly};
use crate::buffer::TF_Buffer;
use crate::graph::TF_Graph;
use crate::session::TF_SessionOptions;

/// It has no effect: tfgraph always optimizes in its own way.
#[unsafe(no_mangle)]
pub extern "C" fn TF_EnableXLACompilation(_options: *mut TF_SessionOptions, _enable: c_uchar) {}

/// An encoded `ConfigProto` with these settings, none of which changes what tfgraph does.
#[unsafe(no_mangle)]
pub extern "C" fn TF_CreateConfig(
    enable_xla_compilation: c_uchar,
    gpu_memory_allow_growth: c_uchar,
    num_cpu_devices: c_uint,
) -> *mut TF_Buffer {
    let mut device_count = Vec::new();
    let mut gpu_options = Vec::new();
    let mut optimizer_options = Vec::new();
    put_message(&mut device_count, 1, b"CPU");
    int32::encode(2, &(num_cpu_devices as i32), &mut device_count);
    if gpu_memory_allow_growth != 0 {
        flag::encode(4, &true, &mut gpu_options);
    }
    let global_jit_level = if enable_xla_compilation == 0 { -1 } else { 1 };
    int32::encode(5, &global_jit_level, &mut optimizer_options);

    let (mut graph_options, mut config) = (Vec::new(), Vec::new());
    put_message(&mut graph_options, 3, &optimizer_options);
    put_message(&mut config, 1, &device_count);
    put_message(&mut config, 6, &gpu_options);
    put_message(&mut config, 10, &graph_options);
    quietly(null_mut(), || TF_Buffer::copy_of(&config).map(into_handle))
}

/// An encoded `RunOptions` whose `trace_level` is `FULL_TRACE` or `NO_TRACE`.
#[unsafe(no_mangle)]
pub extern "C" fn TF_CreateRunOptions(enable_full_trace: c_uchar) -> *mut TF_Buffer {
    const FULL_TRACE: i32 = 3;
    let mut options = Vec::new();
    if enable_full_trace != 0 {
        int32::encode(1, &FULL_TRACE, &mut options);
    }
    quietly(null_mut(), || TF_Buffer::copy_of(&options).map(into_handle))
}

/// The graph in tfgraph's compact text, with large constants cut short. The caller frees it with `free`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_GraphDebugString(graph: *mut TF_Graph, len: *mut usize) -> *const c_char {
    quietly(null(), || unsafe {
        let listing = c_string(format!("{:.16}", borrow(graph)?.lock().graph));
        put(len, listing.as_bytes().len())?;
        let copy = libc::strdup(listing.as_ptr());
        if copy.is_null() { Err(error!(ResourceExhausted, "cannot allocate the text")) } else { Ok(copy.cast_const()) }
    })
}
