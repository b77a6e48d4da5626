//! Importing a GraphDef.

use std::ffi::{CString, c_char, c_int};
use std::ptr::null_mut;

use tfgraph_graph_ir::proto::GraphDef;
use tfgraph_graph_ir::{Error, ImportOptions, NodeId, Output, Result, invalid_argument, require};

use crate::boundary::{
    Builder, borrow, borrow_mut, c_string, fill, from_handle, guarded, into_handle, put, quietly, text,
};
use crate::buffer::TF_Buffer;
use crate::graph::{TF_Graph, TF_Operation, TF_Output};
use crate::status::TF_Status;

/// How an import names and wires the new operations. The import reports the first mistake made in setting them.
#[derive(Default)]
pub struct TF_ImportGraphDefOptions {
    options: ImportOptions,
    /// The graph of each operation that the options name.
    graphs: Vec<*const TF_Graph>,
    mistake: Option<Error>,
}

/// What an import was asked to look up. It owns the arrays that it hands out.
pub struct TF_ImportGraphDefResults {
    outputs: Vec<TF_Output>,
    operations: Vec<*mut TF_Operation>,
    missing_names: Vec<*const c_char>,
    missing_indices: Vec<c_int>,
    _names: Vec<CString>,
}

impl Builder for TF_ImportGraphDefOptions {
    fn mistake(&mut self) -> &mut Option<Error> {
        &mut self.mistake
    }
}

impl TF_ImportGraphDefOptions {
    unsafe fn node(&mut self, operation: *const TF_Operation) -> Result<NodeId> {
        let operation = unsafe { borrow(operation) }?;
        self.graphs.push(operation.graph);
        Ok(operation.id)
    }
}

fn port(index: c_int) -> Result<u32> {
    u32::try_from(index).map_err(|_| invalid_argument!("an output index is {index}"))
}

unsafe fn import(
    graph: *mut TF_Graph,
    graph_def: *const TF_Buffer,
    options: *const TF_ImportGraphDefOptions,
) -> Result<TF_ImportGraphDefResults> {
    let (graph, bytes, options) = unsafe { (borrow(graph)?, TF_Buffer::bytes(graph_def)?, borrow(options)?) };
    options.mistake.clone().map_or(Ok(()), Err)?;
    require!(
        options.graphs.iter().all(|&other| std::ptr::eq(other, graph)),
        "the options name an operation of another graph"
    );
    let source = GraphDef::decode(bytes).map_err(|error| error.about("Invalid GraphDef"))?;
    let mut state = graph.edit();
    let imported = state.graph_mut().import(source, &options.options)?;
    let names: Vec<CString> = imported.missing_inputs.iter().map(|(name, _)| c_string(name)).collect();
    Ok(TF_ImportGraphDefResults {
        outputs: imported.outputs.iter().map(|&output| state.output(output)).collect(),
        operations: imported.nodes.iter().map(|&id| state.operation(id)).collect(),
        missing_names: names.iter().map(|name| name.as_ptr()).collect(),
        missing_indices: imported.missing_inputs.iter().map(|&(_, port)| port as c_int).collect(),
        _names: names,
    })
}

unsafe fn hand_out<T>(items: &mut [T], count: *mut c_int, array: *mut *mut T) -> Result<()> {
    unsafe { put(count, items.len() as c_int).and(put(array, items.as_mut_ptr())) }
}

#[unsafe(no_mangle)]
pub extern "C" fn TF_NewImportGraphDefOptions() -> *mut TF_ImportGraphDefOptions {
    into_handle(TF_ImportGraphDefOptions::default())
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_DeleteImportGraphDefOptions(opts: *mut TF_ImportGraphDefOptions) {
    unsafe { drop(from_handle(opts)) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_ImportGraphDefOptionsSetPrefix(opts: *mut TF_ImportGraphDefOptions, prefix: *const c_char) {
    unsafe {
        TF_ImportGraphDefOptions::change(opts, |opts| text(prefix).map(|prefix| opts.options.prefix = prefix.into()))
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_ImportGraphDefOptionsSetDefaultDevice(
    opts: *mut TF_ImportGraphDefOptions,
    device: *const c_char,
) {
    unsafe {
        TF_ImportGraphDefOptions::change(opts, |opts| {
            text(device).map(|device| opts.options.default_device = (!device.is_empty()).then(|| device.into()))
        })
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_ImportGraphDefOptionsSetUniquifyNames(
    opts: *mut TF_ImportGraphDefOptions,
    uniquify_names: u8,
) {
    unsafe { opts.as_mut().into_iter().for_each(|opts| opts.options.uniquify_names = uniquify_names != 0) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_ImportGraphDefOptionsSetUniquifyPrefix(
    opts: *mut TF_ImportGraphDefOptions,
    uniquify_prefix: u8,
) {
    unsafe { opts.as_mut().into_iter().for_each(|opts| opts.options.uniquify_prefix = uniquify_prefix != 0) }
}

/// Makes the new operations read `dst` in place of a tensor of the GraphDef.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_ImportGraphDefOptionsAddInputMapping(
    opts: *mut TF_ImportGraphDefOptions,
    src_name: *const c_char,
    src_index: c_int,
    dst: TF_Output,
) {
    unsafe {
        TF_ImportGraphDefOptions::change(opts, |opts| {
            let (name, node) = (text(src_name)?.to_owned(), opts.node(dst.oper)?);
            match (src_index, dst.index) {
                (-1, -1) => opts.options.control_map.push((name, node)),
                _ => opts.options.input_map.push(((name, port(src_index)?), Output { node, port: port(dst.index)? })),
            }
            Ok(())
        });
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_ImportGraphDefOptionsRemapControlDependency(
    opts: *mut TF_ImportGraphDefOptions,
    src_name: *const c_char,
    dst: *mut TF_Operation,
) {
    unsafe { TF_ImportGraphDefOptionsAddInputMapping(opts, src_name, -1, TF_Output { oper: dst, index: -1 }) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_ImportGraphDefOptionsAddControlDependency(
    opts: *mut TF_ImportGraphDefOptions,
    oper: *mut TF_Operation,
) {
    unsafe {
        TF_ImportGraphDefOptions::change(opts, |opts| {
            opts.node(oper).map(|id| opts.options.control_dependencies.push(id))
        })
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_ImportGraphDefOptionsAddReturnOutput(
    opts: *mut TF_ImportGraphDefOptions,
    oper_name: *const c_char,
    index: c_int,
) {
    unsafe {
        TF_ImportGraphDefOptions::change(opts, |opts| {
            text(oper_name)
                .and_then(|name| port(index).map(|port| opts.options.return_outputs.push((name.into(), port))))
        })
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_ImportGraphDefOptionsNumReturnOutputs(opts: *const TF_ImportGraphDefOptions) -> c_int {
    unsafe { opts.as_ref().map_or(0, |opts| opts.options.return_outputs.len() as c_int) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_ImportGraphDefOptionsAddReturnOperation(
    opts: *mut TF_ImportGraphDefOptions,
    oper_name: *const c_char,
) {
    unsafe {
        TF_ImportGraphDefOptions::change(opts, |opts| {
            text(oper_name).map(|name| opts.options.return_nodes.push(name.into()))
        })
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_ImportGraphDefOptionsNumReturnOperations(opts: *const TF_ImportGraphDefOptions) -> c_int {
    unsafe { opts.as_ref().map_or(0, |opts| opts.options.return_nodes.len() as c_int) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_ImportGraphDefResultsReturnOutputs(
    results: *mut TF_ImportGraphDefResults,
    num_outputs: *mut c_int,
    outputs: *mut *mut TF_Output,
) {
    unsafe { quietly((), || hand_out(&mut borrow_mut(results)?.outputs, num_outputs, outputs)) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_ImportGraphDefResultsReturnOperations(
    results: *mut TF_ImportGraphDefResults,
    num_opers: *mut c_int,
    opers: *mut *mut *mut TF_Operation,
) {
    unsafe { quietly((), || hand_out(&mut borrow_mut(results)?.operations, num_opers, opers)) }
}

/// The input mappings whose source the GraphDef neither has nor reads.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_ImportGraphDefResultsMissingUnusedInputMappings(
    results: *mut TF_ImportGraphDefResults,
    num_mappings: *mut c_int,
    src_names: *mut *mut *const c_char,
    src_indexes: *mut *mut c_int,
) {
    unsafe {
        quietly((), || {
            let results = borrow_mut(results)?;
            hand_out(&mut results.missing_names, num_mappings, src_names).and(hand_out(
                &mut results.missing_indices,
                num_mappings,
                src_indexes,
            ))
        });
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_DeleteImportGraphDefResults(results: *mut TF_ImportGraphDefResults) {
    unsafe { drop(from_handle(results)) }
}

/// Adds the operations and functions of an encoded `GraphDef`. On an error, the graph is as it was.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_GraphImportGraphDef(
    graph: *mut TF_Graph,
    graph_def: *const TF_Buffer,
    options: *const TF_ImportGraphDefOptions,
    status: *mut TF_Status,
) {
    unsafe { guarded(status, (), || import(graph, graph_def, options).map(drop)) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_GraphImportGraphDefWithResults(
    graph: *mut TF_Graph,
    graph_def: *const TF_Buffer,
    options: *const TF_ImportGraphDefOptions,
    status: *mut TF_Status,
) -> *mut TF_ImportGraphDefResults {
    unsafe { guarded(status, null_mut(), || import(graph, graph_def, options).map(into_handle)) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_GraphImportGraphDefWithReturnOutputs(
    graph: *mut TF_Graph,
    graph_def: *const TF_Buffer,
    options: *const TF_ImportGraphDefOptions,
    return_outputs: *mut TF_Output,
    num_return_outputs: c_int,
    status: *mut TF_Status,
) {
    unsafe {
        guarded(status, (), || {
            let wanted = borrow(options)?.options.return_outputs.len();
            require!(
                wanted as c_int == num_return_outputs,
                "Expected 'num_return_outputs' to be {wanted}, got {num_return_outputs}"
            );
            require!(
                wanted == 0 || !return_outputs.is_null(),
                "'return_outputs' must be preallocated to length {wanted}"
            );
            fill(return_outputs, wanted, import(graph, graph_def, options)?.outputs).map(drop)
        });
    }
}
