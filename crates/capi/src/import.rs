//! Importing a GraphDef.

use tfgraph_graph_ir::ImportOptions;
use tfgraph_graph_ir::proto::GraphDef;

use crate::boundary::{borrow, from_handle, guarded, into_handle};
use crate::buffer::TF_Buffer;
use crate::graph::TF_Graph;
use crate::status::TF_Status;

/// How an import names and wires the new operations.
#[derive(Default)]
pub struct TF_ImportGraphDefOptions {
    options: ImportOptions,
}

#[unsafe(no_mangle)]
pub extern "C" fn TF_NewImportGraphDefOptions() -> *mut TF_ImportGraphDefOptions {
    into_handle(TF_ImportGraphDefOptions::default())
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_DeleteImportGraphDefOptions(options: *mut TF_ImportGraphDefOptions) {
    drop(unsafe { from_handle(options) });
}

/// Adds the operations and functions of an encoded `GraphDef`. On an error, the graph is as it was.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_GraphImportGraphDef(
    graph: *mut TF_Graph,
    graph_def: *const TF_Buffer,
    options: *const TF_ImportGraphDefOptions,
    status: *mut TF_Status,
) {
    unsafe {
        guarded(status, (), || {
            let source =
                GraphDef::decode(TF_Buffer::bytes(graph_def)?).map_err(|error| error.about("Invalid GraphDef"))?;
            borrow(graph)?.edit().graph_mut().import(source, &borrow(options)?.options).map(drop)
        });
    }
}
