//! Changing operations that are already in a graph. A session does not see changes to what it has run.

use std::ffi::c_char;
use std::ptr::null_mut;

use tfgraph_graph_ir::{Graph, NodeDef, NodeId, Result, Role, Use, invalid_argument, require};
use tfgraph_proto::wire;

use crate::attr_values;
use crate::boundary::{borrow, guarded, text};
use crate::buffer::TF_Buffer;
use crate::graph::{TF_Graph, TF_Input, TF_Operation, TF_Output};
use crate::operation::item;
use crate::status::TF_Status;

unsafe fn edit(
    graph: *mut TF_Graph,
    op: *mut TF_Operation,
    status: *mut TF_Status,
    change: impl FnOnce(&mut Graph, NodeId) -> Result<()>,
) {
    unsafe {
        guarded(status, (), || {
            let graph = borrow(graph)?;
            change(graph.edit().graph_mut(), graph.node(op)?)
        });
    }
}

/// Makes an input read another tensor, of the same type and a compatible shape.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_UpdateEdge(
    graph: *mut TF_Graph,
    new_src: TF_Output,
    dst: TF_Input,
    status: *mut TF_Status,
) {
    unsafe {
        guarded(status, (), || {
            let graph = borrow(graph)?;
            let new = graph.output(new_src)?;
            let node = graph.node(dst.oper)?;
            let mut state = graph.edit();
            state.graph.check_output_in_range(new)?;
            let old = item(state.graph[node].inputs(), dst.index)
                .map_err(|error| error.about(format_args!("the inputs of {}", state.graph[node])))?;
            state.infer_new_shapes();
            require!(state.graph.dtype(old) == state.graph.dtype(new), "Cannot update edge, incompatible types");
            state
                .shapes
                .shape(old)
                .merge(state.shapes.shape(new))
                .map_err(|error| error.about("Cannot update edge, incompatible shapes"))?;
            state.graph_mut().set_input(Use { node, slot: dst.index as u32 }, new);
            Ok(())
        });
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_AddOperationControlInput(
    graph: *mut TF_Graph,
    op: *mut TF_Operation,
    input: *mut TF_Operation,
) {
    unsafe {
        edit(graph, op, null_mut(), |nodes, id| borrow(graph)?.node(input).map(|before| nodes.add_control(before, id)))
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_RemoveAllControlInputs(graph: *mut TF_Graph, op: *mut TF_Operation) {
    unsafe {
        edit(graph, op, null_mut(), |nodes, id| {
            nodes.clear_controls(id);
            Ok(())
        });
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_SetAttr(
    graph: *mut TF_Graph,
    op: *mut TF_Operation,
    attr_name: *const c_char,
    attr_value_proto: *mut TF_Buffer,
    status: *mut TF_Status,
) {
    unsafe {
        edit(graph, op, status, |nodes, id| {
            let proto = borrow(attr_value_proto)?;
            let name = text(attr_name)?;
            let value = attr_values::encoded(proto.data, proto.length)?;
            nodes.attrs_mut(id).set(name, value);
            Ok(())
        });
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_ClearAttr(
    graph: *mut TF_Graph,
    op: *mut TF_Operation,
    attr_name: *const c_char,
    status: *mut TF_Status,
) {
    unsafe {
        edit(graph, op, status, |nodes, id| {
            text(attr_name).map(|name| nodes.attrs_mut(id).retain(|other, _| other != name))
        })
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_SetRequestedDevice(graph: *mut TF_Graph, op: *mut TF_Operation, device: *const c_char) {
    unsafe {
        edit(graph, op, null_mut(), |nodes, id| {
            text(device).map(|device| nodes.set_device(id, (!device.is_empty()).then(|| device.into())))
        })
    }
}

/// Sets the `experimental_type` that the operation is exported with.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_SetFullType(
    graph: *mut TF_Graph,
    op: *mut TF_Operation,
    full_type_proto: *const TF_Buffer,
) {
    unsafe {
        const FULL_TYPE_FIELD: u32 = 7;
        edit(graph, op, null_mut(), |nodes, id| {
            let old = nodes.node_def(id).encode()?;
            let others = wire::fields(&old).flatten().filter(|field| field.number != FULL_TYPE_FIELD);
            let mut new = others.map(|field| field.raw).collect::<Vec<_>>().concat();
            wire::put_message(&mut new, FULL_TYPE_FIELD, TF_Buffer::bytes(full_type_proto)?);
            NodeDef::decode(&new).map(|definition| nodes.redefine(id, definition.node))
        });
    }
}

/// Appends an input to a `While` operation whose attributes already allow for it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_AddWhileInputHack(
    graph: *mut TF_Graph,
    new_src: TF_Output,
    dst: *mut TF_Operation,
    status: *mut TF_Status,
) {
    unsafe {
        edit(graph, dst, status, |nodes, id| {
            let source = borrow(graph)?.output(new_src)?;
            if nodes[id].role() != Role::While {
                return Err(invalid_argument!("{} is not a While operation", nodes[id]));
            }
            nodes.check_output(source).map(|()| nodes.push_input(id, source))
        });
    }
}
