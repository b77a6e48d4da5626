//! Building an operation.

use std::collections::BTreeSet;
use std::ffi::{c_char, c_int, c_void};
use std::ptr::null_mut;
use std::sync::Arc;

use tfgraph_graph_ir::{
    AttrValue, Error, Graph, Node, NodeId, Output, Result, invalid_argument, require, split_tensor_name,
};

use crate::attr_values as values;
use crate::boundary::{Builder, array, borrow, from_handle, guarded, into_handle, quietly, text};
use crate::graph::{TF_Graph, TF_Operation, TF_Output};
use crate::status::TF_Status;
use crate::tensor::{TF_DataType, TF_Tensor};

/// An operation that is being built. `TF_FinishOperation` releases it, and reports the first mistake made in it.
pub struct TF_OperationDescription {
    graph: Arc<TF_Graph>,
    node: Node,
    arguments: Vec<Argument>,
    controls: Vec<NodeId>,
    colocated: BTreeSet<String>,
    mistake: Option<Error>,
}

struct Argument {
    tensors: Vec<Output>,
    is_list: bool,
}

impl Builder for TF_OperationDescription {
    fn mistake(&mut self) -> &mut Option<Error> {
        &mut self.mistake
    }
}

impl TF_OperationDescription {
    unsafe fn add_argument(this: *mut Self, tensors: *const TF_Output, count: c_int, is_list: bool) {
        unsafe {
            Self::change(this, |this| {
                let tensors =
                    array(tensors, count)?.iter().map(|&tensor| this.graph.output(tensor)).collect::<Result<_>>()?;
                this.arguments.push(Argument { tensors, is_list });
                Ok(())
            });
        }
    }

    /// Gives the node the attributes that follow from its inputs.
    fn complete_node(&mut self, graph: &Graph) -> Result<()> {
        self.mistake.take().map_or(Ok(()), Err)?;
        require!(
            can_be_an_input(self.node.name()),
            "a node's name cannot be empty, start with '^' or end in ':' and a number"
        );
        let signature = graph.signature(&self.node)?;
        let (given, wanted) = (self.arguments.len(), signature.inputs.len());
        require!(given == wanted, "{given} inputs specified of {wanted} inputs in Op");
        for (declared, Argument { tensors, is_list }) in signature.inputs.iter().zip(&self.arguments) {
            let expected = if declared.is_list() { "a list" } else { "a single tensor" };
            require!(*is_list == declared.is_list(), "input '{}' must be {expected}", declared.name);
            tensors.iter().try_for_each(|&tensor| graph.check_output(tensor))?;
            declared.infer_attrs(
                &tensors.iter().map(|&tensor| graph.dtype(tensor)).collect::<Vec<_>>(),
                &mut self.node.attrs,
            );
        }
        if !self.colocated.is_empty() {
            self.node.attrs.set("_class", self.colocated.iter().cloned().collect::<Vec<_>>());
        }
        Ok(())
    }

    fn finish(mut self) -> Result<*mut TF_Operation> {
        let owner = self.graph.clone();
        let mut state = owner.edit();
        self.complete_node(&state.graph).map_err(|error| invalid_argument!("{}: {}", self.node, error.message()))?;
        require!(state.graph.find(self.node.name()).is_none(), "Duplicate node name in graph: '{}'", self.node.name());
        // An attribute that a function will supply cannot be checked yet.
        let is_generic = self.node.attrs.iter().any(|(_, value)| matches!(value, AttrValue::Placeholder(_)));
        state.infer_new_shapes();
        let inputs: Vec<Output> = self.arguments.into_iter().flat_map(|argument| argument.tensors).collect();
        let id = state.graph_mut().add(self.node, &inputs)?;
        self.controls.iter().for_each(|&before| state.graph_mut().add_control(before, id));
        if !is_generic && let Err(error) = state.graph.verify_node(id).and_then(|()| state.infer_shapes_of(id)) {
            state.graph_mut().remove(&[id]);
            return Err(invalid_argument!("{}", error.message()));
        }
        Ok(state.operation(id))
    }
}

/// Whether a GraphDef can refer to a node of this name. TensorFlow asks no more of a name until a graph is imported or
/// run, and bindings make names such as `const/0/[1 2 3 4]`.
fn can_be_an_input(name: &str) -> bool {
    !name.is_empty() && !name.starts_with('^') && split_tensor_name(name).1.is_none()
}

/// For a setter that has no status, and leaves its mistakes to `TF_FinishOperation`.
unsafe fn set(desc: *mut TF_OperationDescription, name: *const c_char, value: Result<AttrValue>) {
    unsafe {
        TF_OperationDescription::change(desc, |desc| {
            let (name, value) = (text(name)?, value?);
            require!(
                desc.node.attrs.get(name).is_none_or(|old| *old == value),
                "Inconsistent values for attr '{name}'"
            );
            desc.node.attrs.set(name, value);
            Ok(())
        });
    }
}

unsafe fn set_or_report(
    desc: *mut TF_OperationDescription,
    name: *const c_char,
    status: *mut TF_Status,
    value: impl FnOnce() -> Result<AttrValue>,
) {
    unsafe { guarded(status, (), || borrow(desc).and_then(|_| value()).map(|value| set(desc, name, Ok(value)))) }
}

/// Begins an operation of an op or of one of the graph's functions.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_NewOperation(
    graph: *mut TF_Graph,
    op_type: *const c_char,
    oper_name: *const c_char,
) -> *mut TF_OperationDescription {
    unsafe {
        quietly(null_mut(), || {
            let (name, op) = (text(oper_name), text(op_type));
            let node = Node::new(*name.as_ref().unwrap_or(&""), op.as_ref().unwrap_or(&""));
            let (arguments, controls, colocated) = Default::default();
            Ok(into_handle(TF_OperationDescription {
                graph: TF_Graph::share(graph)?,
                node,
                arguments,
                controls,
                colocated,
                mistake: name.and(op).err(),
            }))
        })
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_NewOperationLocked(
    graph: *mut TF_Graph,
    op_type: *const c_char,
    oper_name: *const c_char,
) -> *mut TF_OperationDescription {
    unsafe { TF_NewOperation(graph, op_type, oper_name) }
}

/// Checks the operation and adds it to its graph; on an error, gives NULL. Either way `desc` is released.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_FinishOperation(
    desc: *mut TF_OperationDescription,
    status: *mut TF_Status,
) -> *mut TF_Operation {
    unsafe {
        guarded(status, null_mut(), || {
            from_handle(desc).ok_or_else(|| invalid_argument!("the description is NULL"))?.finish()
        })
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_FinishOperationLocked(
    desc: *mut TF_OperationDescription,
    status: *mut TF_Status,
) -> *mut TF_Operation {
    unsafe { TF_FinishOperation(desc, status) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_SetDevice(desc: *mut TF_OperationDescription, device: *const c_char) {
    unsafe {
        TF_OperationDescription::change(desc, |desc| {
            text(device).map(|device| desc.node.device = (!device.is_empty()).then(|| device.into()))
        });
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_AddInput(desc: *mut TF_OperationDescription, input: TF_Output) {
    unsafe { TF_OperationDescription::add_argument(desc, &input, 1, false) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_AddInputList(
    desc: *mut TF_OperationDescription,
    inputs: *const TF_Output,
    num_inputs: c_int,
) {
    unsafe { TF_OperationDescription::add_argument(desc, inputs, num_inputs, true) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_AddControlInput(desc: *mut TF_OperationDescription, input: *mut TF_Operation) {
    unsafe { TF_OperationDescription::change(desc, |desc| desc.graph.node(input).map(|id| desc.controls.push(id))) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_ColocateWith(desc: *mut TF_OperationDescription, op: *mut TF_Operation) {
    unsafe {
        TF_OperationDescription::change(desc, |desc| {
            desc.colocated.insert(format!("loc:@{}", borrow(op)?.name.to_string_lossy()));
            Ok(())
        });
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_SetAttrString(
    desc: *mut TF_OperationDescription,
    attr_name: *const c_char,
    value: *const c_void,
    length: usize,
) {
    unsafe { set(desc, attr_name, values::string(value, length)) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_SetAttrStringList(
    desc: *mut TF_OperationDescription,
    attr_name: *const c_char,
    items: *const *const c_void,
    lengths: *const usize,
    num_values: c_int,
) {
    unsafe { set(desc, attr_name, values::sized_list(items, lengths, num_values, values::string)) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_SetAttrInt(desc: *mut TF_OperationDescription, attr_name: *const c_char, value: i64) {
    unsafe { set(desc, attr_name, Ok(value.into())) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_SetAttrIntList(
    desc: *mut TF_OperationDescription,
    attr_name: *const c_char,
    items: *const i64,
    num_values: c_int,
) {
    unsafe { set(desc, attr_name, array(items, num_values).map(Into::into)) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_SetAttrFloat(desc: *mut TF_OperationDescription, attr_name: *const c_char, value: f32) {
    unsafe { set(desc, attr_name, Ok(value.into())) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_SetAttrFloatList(
    desc: *mut TF_OperationDescription,
    attr_name: *const c_char,
    items: *const f32,
    num_values: c_int,
) {
    unsafe { set(desc, attr_name, array(items, num_values).map(Into::into)) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_SetAttrBool(desc: *mut TF_OperationDescription, attr_name: *const c_char, value: u8) {
    unsafe { set(desc, attr_name, Ok((value != 0).into())) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_SetAttrBoolList(
    desc: *mut TF_OperationDescription,
    attr_name: *const c_char,
    items: *const u8,
    num_values: c_int,
) {
    unsafe { set(desc, attr_name, values::list(items, num_values, |item| Ok((item != 0).into()))) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_SetAttrType(
    desc: *mut TF_OperationDescription,
    attr_name: *const c_char,
    value: TF_DataType,
) {
    unsafe { set(desc, attr_name, values::dtype(value)) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_SetAttrTypeList(
    desc: *mut TF_OperationDescription,
    attr_name: *const c_char,
    items: *const TF_DataType,
    num_values: c_int,
) {
    unsafe { set(desc, attr_name, values::list(items, num_values, values::dtype)) }
}

/// Leaves the value to an attribute of the function that this graph will become.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_SetAttrPlaceholder(
    desc: *mut TF_OperationDescription,
    attr_name: *const c_char,
    placeholder: *const c_char,
) {
    unsafe { set(desc, attr_name, text(placeholder).map(|name| AttrValue::Placeholder(name.into()))) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_SetAttrFuncName(
    desc: *mut TF_OperationDescription,
    attr_name: *const c_char,
    value: *const c_char,
    length: usize,
) {
    unsafe { set(desc, attr_name, values::function_name(value, length)) }
}

/// `num_dims` is -1 for an unknown rank, and a size is -1 if it is unknown.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_SetAttrShape(
    desc: *mut TF_OperationDescription,
    attr_name: *const c_char,
    dims: *const i64,
    num_dims: c_int,
) {
    unsafe { set(desc, attr_name, values::shape(dims, num_dims)) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_SetAttrShapeList(
    desc: *mut TF_OperationDescription,
    attr_name: *const c_char,
    dims: *const *const i64,
    num_dims: *const c_int,
    num_shapes: c_int,
) {
    unsafe { set(desc, attr_name, values::sized_list(dims, num_dims, num_shapes, values::shape)) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_SetAttrTensorShapeProto(
    desc: *mut TF_OperationDescription,
    attr_name: *const c_char,
    proto: *const c_void,
    proto_len: usize,
    status: *mut TF_Status,
) {
    unsafe { set_or_report(desc, attr_name, status, || values::shape_proto(proto, proto_len)) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_SetAttrTensorShapeProtoList(
    desc: *mut TF_OperationDescription,
    attr_name: *const c_char,
    protos: *const *const c_void,
    proto_lens: *const usize,
    num_shapes: c_int,
    status: *mut TF_Status,
) {
    unsafe {
        set_or_report(desc, attr_name, status, || {
            values::sized_list(protos, proto_lens, num_shapes, values::shape_proto)
        })
    }
}

/// The tensor is copied.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_SetAttrTensor(
    desc: *mut TF_OperationDescription,
    attr_name: *const c_char,
    value: *mut TF_Tensor,
    status: *mut TF_Status,
) {
    unsafe { set_or_report(desc, attr_name, status, || values::tensor(value)) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_SetAttrTensorList(
    desc: *mut TF_OperationDescription,
    attr_name: *const c_char,
    items: *const *mut TF_Tensor,
    num_values: c_int,
    status: *mut TF_Status,
) {
    unsafe { set_or_report(desc, attr_name, status, || values::list(items, num_values, |item| values::tensor(item))) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_SetAttrValueProto(
    desc: *mut TF_OperationDescription,
    attr_name: *const c_char,
    proto: *const c_void,
    proto_len: usize,
    status: *mut TF_Status,
) {
    unsafe { set_or_report(desc, attr_name, status, || values::encoded(proto, proto_len)) }
}
