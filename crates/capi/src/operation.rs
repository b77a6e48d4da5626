//! Reading an operation's edges and types.

use std::ffi::{c_char, c_int};
use std::ptr::null;

use tfgraph_graph_ir::{Arg, NodeId, Output, PortType, Result, Signature, Use, error, invalid_argument};

use crate::boundary::{borrow, fill, guarded, quietly, text};
use crate::buffer::TF_Buffer;
use crate::graph::{GraphState, TF_Input, TF_Operation, TF_Output, attrs_with_defaults};
use crate::status::TF_Status;
use crate::tensor::TF_DataType;

/// Looks at an operation's node while its graph is locked.
pub(crate) unsafe fn with_node<T>(
    oper: *const TF_Operation,
    look: impl FnOnce(&mut GraphState, NodeId) -> Result<T>,
) -> Result<T> {
    unsafe { borrow(oper).and_then(|oper| look(&mut borrow(oper.graph)?.lock(), oper.id)) }
}

unsafe fn ask<T>(oper: *const TF_Operation, on_error: T, look: impl FnOnce(&mut GraphState, NodeId) -> Result<T>) -> T {
    quietly(on_error, || unsafe { with_node(oper, look) })
}

fn type_number(port: PortType) -> TF_DataType {
    const REFERENCE: TF_DataType = 100;
    port.dtype.number() + if port.is_ref { REFERENCE } else { 0 }
}

pub(crate) fn item<T: Copy>(items: &[T], index: c_int) -> Result<T> {
    let found = usize::try_from(index).ok().and_then(|index| items.get(index));
    found.copied().ok_or_else(|| error!(OutOfRange, "index {index} is not below {}", items.len()))
}

pub(crate) fn argument<'a>(args: &'a [Arg], name: &str) -> Result<&'a Arg> {
    args.iter().find(|arg| *arg.name == *name).ok_or_else(|| invalid_argument!("the op has no argument '{name}'"))
}

unsafe fn list_length(
    oper: *const TF_Operation,
    name: *const c_char,
    status: *mut TF_Status,
    side: fn(&Signature) -> &[Arg],
) -> c_int {
    let length = |state: &mut GraphState, id| {
        let signature = state.graph.signature(&state.graph[id])?;
        signature.arg_len(argument(side(signature), unsafe { text(name) }?)?, &state.graph[id].attrs)
    };
    unsafe { guarded(status, -1, || Ok(with_node(oper, length)? as c_int)) }
}

fn consumers(state: &GraphState, node: NodeId, index: c_int) -> Vec<Use> {
    state.graph.uses_of(Output { node, port: index as u32 }).collect()
}

/// Writes as many operations as fit, and says how many there are.
unsafe fn fill_operations(
    state: &mut GraphState,
    ids: Vec<NodeId>,
    into: *mut *mut TF_Operation,
    capacity: c_int,
) -> Result<c_int> {
    unsafe { fill(into, capacity, ids.iter().map(|&id| state.operation(id))) }.map(|_| ids.len() as c_int)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OperationName(oper: *mut TF_Operation) -> *const c_char {
    unsafe { oper.as_ref().map_or(null(), |oper| oper.name.as_ptr()) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OperationOpType(oper: *mut TF_Operation) -> *const c_char {
    unsafe { ask(oper, null(), |state, id| Ok(state.keep(state.graph[id].op().to_owned()))) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OperationDevice(oper: *mut TF_Operation) -> *const c_char {
    unsafe { ask(oper, null(), |state, id| Ok(state.keep(state.graph[id].device.as_deref().unwrap_or("").to_owned()))) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OperationNumOutputs(oper: *mut TF_Operation) -> c_int {
    unsafe { ask(oper, 0, |state, id| state.graph.output_count(id)) as c_int }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OperationNumInputs(oper: *mut TF_Operation) -> c_int {
    unsafe { ask(oper, 0, |state, id| Ok(state.graph[id].inputs().len())) as c_int }
}

/// A reference to a variable has its dtype's number plus 100.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OperationOutputType(oper_out: TF_Output) -> TF_DataType {
    unsafe {
        ask(oper_out.oper, 0, |state, node| {
            state.graph.output_type(Output { node, port: oper_out.index as u32 }).map(type_number)
        })
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OperationInputType(oper_in: TF_Input) -> TF_DataType {
    unsafe { ask(oper_in.oper, 0, |state, id| item(&state.graph.input_types(id)?, oper_in.index).map(type_number)) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OperationOutputListLength(
    oper: *mut TF_Operation,
    arg_name: *const c_char,
    status: *mut TF_Status,
) -> c_int {
    unsafe { list_length(oper, arg_name, status, |signature| &signature.outputs) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OperationInputListLength(
    oper: *mut TF_Operation,
    arg_name: *const c_char,
    status: *mut TF_Status,
) -> c_int {
    unsafe { list_length(oper, arg_name, status, |signature| &signature.inputs) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OperationInput(oper_in: TF_Input) -> TF_Output {
    unsafe {
        ask(oper_in.oper, TF_Output::NONE, |state, id| Ok(state.output(item(state.graph[id].inputs(), oper_in.index)?)))
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OperationAllInputs(oper: *mut TF_Operation, inputs: *mut TF_Output, max_inputs: c_int) {
    unsafe {
        ask(oper, 0, |state, id| {
            let sources = state.graph[id].inputs().to_vec();
            fill(inputs, max_inputs, sources.into_iter().map(|source| state.output(source)))
        });
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OperationOutputNumConsumers(oper_out: TF_Output) -> c_int {
    unsafe { ask(oper_out.oper, 0, |state, id| Ok(consumers(state, id, oper_out.index).len())) as c_int }
}

/// Writes as many consumers as fit, and says how many there are.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OperationOutputConsumers(
    oper_out: TF_Output,
    inputs: *mut TF_Input,
    max_consumers: c_int,
) -> c_int {
    unsafe {
        ask(oper_out.oper, 0, |state, id| {
            let uses = consumers(state, id, oper_out.index);
            fill(
                inputs,
                max_consumers,
                uses.iter().map(|input| TF_Input { oper: state.operation(input.node), index: input.slot as c_int }),
            )?;
            Ok(uses.len() as c_int)
        })
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OperationNumControlInputs(oper: *mut TF_Operation) -> c_int {
    unsafe { ask(oper, 0, |state, id| Ok(state.graph[id].controls().len())) as c_int }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OperationGetControlInputs(
    oper: *mut TF_Operation,
    control_inputs: *mut *mut TF_Operation,
    max_control_inputs: c_int,
) -> c_int {
    unsafe {
        ask(oper, 0, |state, id| {
            fill_operations(state, state.graph[id].controls().to_vec(), control_inputs, max_control_inputs)
        })
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OperationNumControlOutputs(oper: *mut TF_Operation) -> c_int {
    unsafe { ask(oper, 0, |state, id| Ok(state.graph[id].control_users().len())) as c_int }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OperationGetControlOutputs(
    oper: *mut TF_Operation,
    control_outputs: *mut *mut TF_Operation,
    max_control_outputs: c_int,
) -> c_int {
    unsafe {
        ask(oper, 0, |state, id| {
            fill_operations(state, state.graph[id].control_users().collect(), control_outputs, max_control_outputs)
        })
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OperationToNodeDef(
    oper: *mut TF_Operation,
    output_node_def: *mut TF_Buffer,
    status: *mut TF_Status,
) {
    unsafe {
        let encode = |state: &mut GraphState, id| {
            let mut definition = state.graph.node_def(id);
            definition.node.attrs = attrs_with_defaults(&state.graph, id);
            definition.encode()
        };
        guarded(status, (), || TF_Buffer::fill(output_node_def, &with_node(oper, encode)?));
    }
}
