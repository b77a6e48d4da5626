//! Graphs, op declarations and the kernel registry as encoded messages.

use std::ffi::c_char;
use std::ptr::null_mut;

use tfgraph_graph_ir::{Node, Op, Result};
use tfgraph_proto::wire::put_message;
use tfgraph_proto::{Message, VersionDef};
use tfgraph_session::runs_op;

use crate::boundary::{borrow, guarded, into_handle, quietly, text};
use crate::buffer::TF_Buffer;
use crate::graph::{TF_Graph, attrs_with_defaults};
use crate::status::TF_Status;

/// A message whose first field repeats, once for each item.
fn list_of(items: impl Iterator<Item = Result<Vec<u8>>>) -> Result<*mut TF_Buffer> {
    let mut list = Vec::new();
    for item in items {
        put_message(&mut list, 1, &item?);
    }
    TF_Buffer::copy_of(&list).map(into_handle)
}

fn kernel_list(ops: Vec<&str>) -> Result<*mut TF_Buffer> {
    list_of(ops.into_iter().filter(|op| runs_op(op)).map(|op| {
        let mut kernel = Vec::new();
        put_message(&mut kernel, 1, op.as_bytes());
        put_message(&mut kernel, 2, b"CPU");
        Ok(kernel)
    }))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_GraphToGraphDef(
    graph: *mut TF_Graph,
    output_graph_def: *mut TF_Buffer,
    status: *mut TF_Status,
) {
    unsafe {
        guarded(status, (), || {
            let mut copy = (*borrow(graph)?.lock().graph).clone();
            copy.ids().into_iter().for_each(|id| *copy.attrs_mut(id) = attrs_with_defaults(&copy, id));
            TF_Buffer::fill_with(output_graph_def, &copy.encoded()?)
        });
    }
}

/// The encoded `OpDef` of an op, or of one of the graph's functions.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_GraphGetOpDef(
    graph: *mut TF_Graph,
    op_name: *const c_char,
    output_op_def: *mut TF_Buffer,
    status: *mut TF_Status,
) {
    unsafe {
        guarded(status, (), || {
            TF_Buffer::fill(
                output_op_def,
                &borrow(graph)?.lock().graph.signature(&Node::new("", text(op_name)?))?.encode()?,
            )
        })
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_GraphVersions(
    graph: *mut TF_Graph,
    output_version_def: *mut TF_Buffer,
    status: *mut TF_Status,
) {
    unsafe {
        guarded(status, (), || {
            let versions =
                VersionDef { producer: borrow(graph)?.lock().graph.producer_version, ..VersionDef::default() };
            TF_Buffer::fill(output_version_def, &versions.encode_to_vec())
        });
    }
}

/// An encoded `OpList` of every op that a graph may hold, whether or not it has a kernel.
#[unsafe(no_mangle)]
pub extern "C" fn TF_GetAllOpList() -> *mut TF_Buffer {
    quietly(null_mut(), || list_of(Op::all().into_iter().filter(|op| op.is_stock()).map(|op| op.signature().encode())))
}

/// An encoded `KernelList`, with one entry for each op that can run.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_GetAllRegisteredKernels(status: *mut TF_Status) -> *mut TF_Buffer {
    unsafe { guarded(status, null_mut(), || kernel_list(Op::all().into_iter().map(Op::name).collect())) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_GetRegisteredKernelsForOp(name: *const c_char, status: *mut TF_Status) -> *mut TF_Buffer {
    unsafe { guarded(status, null_mut(), || kernel_list(vec![text(name)?])) }
}
