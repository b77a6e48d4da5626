//! `TFE_Op`.

use std::ffi::{CString, c_char, c_int, c_void};
use std::ptr::{null, null_mut};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use tfgraph_graph_ir::{Arg, AttrValue, Error, FuncRef, Node, Result, Signature, Tensor, invalid_argument, require};

use super::TFE_Context;
use super::handle::{TFE_TensorHandle, check_device};
use crate::attr_values as values;
use crate::attrs::{TF_AttrType, attr_type};
use crate::boundary::{
    Builder, array, borrow, borrow_mut, c_string, fill, from_handle, guarded, into_handle, put, text,
};
use crate::operation::argument;
use crate::status::TF_Status;
use crate::tensor::{TF_DataType, TF_Tensor};

/// The `shared_name` with which TensorFlow's clients ask for a resource that nothing else shares.
const ANONYMOUS: &str = "cd2c89b7-88b7-44c8-ad83-06c2a9158347";

/// An op or function with its attributes and inputs. It must not outlive its context.
pub struct TFE_Op {
    context: *mut TFE_Context,
    node: Node,
    name: CString,
    device: CString,
    inputs: Vec<Arc<TFE_TensorHandle>>,
    /// How many arguments the inputs make up, unless the tensors of a list were added one by one.
    arguments: usize,
    /// The first from a setter that has no status.
    mistake: Option<Error>,
}

impl TFE_Op {
    fn with_signature<T>(&self, look: impl FnOnce(&Signature) -> Result<T>) -> Result<T> {
        look(unsafe { borrow(self.context) }?.library().signature_of(&self.node)?)
    }

    unsafe fn add_inputs(&mut self, handles: &[*mut TFE_TensorHandle], is_list: bool) -> Result<()> {
        let handles =
            handles.iter().map(|&handle| unsafe { TFE_TensorHandle::share(handle) }).collect::<Result<Vec<_>>>()?;
        let declared = self.with_signature(|signature| Ok(signature.inputs.get(self.arguments).cloned()))?;
        if let Some(arg) = declared.filter(|arg| arg.is_list() == is_list) {
            arg.infer_attrs(
                &handles.iter().map(|handle| Some(handle.tensor.dtype())).collect::<Vec<_>>(),
                &mut self.node.attrs,
            );
            self.arguments += 1;
        }
        self.inputs.extend(handles);
        Ok(())
    }

    fn as_function(&self) -> AttrValue {
        FuncRef { name: self.node.op().into(), attrs: self.node.attrs.clone() }.into()
    }

    fn execute(&mut self, capacity: c_int) -> Result<Vec<Tensor>> {
        static ANONYMOUS_COUNT: AtomicU64 = AtomicU64::new(0);
        self.mistake.clone().map_or(Ok(()), Err)?;
        let mut node = self.node.clone();
        let inputs: Vec<Tensor> = self.inputs.drain(..).map(|handle| handle.tensor.clone()).collect();
        self.arguments = 0;
        let count = self.with_signature(|signature| {
            signature
                .infer_attrs(&inputs.iter().map(|tensor| Some(tensor.dtype())).collect::<Vec<_>>(), &mut node.attrs);
            signature.port_count(&signature.outputs, &node.attrs)
        })?;
        require!(count as i64 <= capacity.into(), "Expecting {count} outputs, but *num_retvals is {capacity}");
        if matches!(node.attr("shared_name"), Ok("" | ANONYMOUS)) {
            node.attrs.set("shared_name", format!("_AnonymousVar{}", ANONYMOUS_COUNT.fetch_add(1, Ordering::Relaxed)));
        }
        unsafe { borrow(self.context) }?.execute(&node, inputs)
    }
}

impl Builder for TFE_Op {
    fn mistake(&mut self) -> &mut Option<Error> {
        &mut self.mistake
    }
}

/// As in TensorFlow, an attribute keeps its first value, even one that followed from an input. Clients count on that
/// when they set every attribute to its default after adding the inputs.
unsafe fn set(op: *mut TFE_Op, name: *const c_char, value: Result<AttrValue>) {
    unsafe {
        TFE_Op::change(op, |op| {
            let (name, value) = (text(name)?, value?);
            if op.node.attrs.get(name).is_none() {
                op.node.attrs.set(name, value);
            }
            Ok(())
        });
    }
}

unsafe fn set_or_report(
    op: *mut TFE_Op,
    name: *const c_char,
    status: *mut TF_Status,
    value: impl FnOnce() -> Result<AttrValue>,
) {
    unsafe { guarded(status, (), || borrow(op).and_then(|_| value()).map(|value| set(op, name, Ok(value)))) }
}

unsafe fn declared_type(context: &TFE_Context, op: &str, name: *const c_char, is_list: *mut u8) -> Result<TF_AttrType> {
    let (library, name) = (context.library(), unsafe { text(name) }?);
    let declared = library.signature_of(&Node::new("", op))?.attr(name);
    let attr = declared.ok_or_else(|| invalid_argument!("Attribute '{name}' does not exist for this operation"))?;
    unsafe { put(is_list, attr.item_kind().is_some().into()) }?;
    attr_type(attr.item_kind().unwrap_or(&attr.kind))
}

unsafe fn list_length(
    op: *mut TFE_Op,
    name: *const c_char,
    status: *mut TF_Status,
    side: fn(&Signature) -> &[Arg],
) -> c_int {
    unsafe {
        guarded(status, -1, || {
            let op = borrow(op)?;
            op.with_signature(|signature| {
                Ok(signature.arg_len(argument(side(signature), text(name)?)?, &op.node.attrs)? as c_int)
            })
        })
    }
}

/// Release it with `TFE_DeleteOp`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_NewOp(
    ctx: *mut TFE_Context,
    op_or_function_name: *const c_char,
    status: *mut TF_Status,
) -> *mut TFE_Op {
    unsafe {
        guarded(status, null_mut(), || {
            let name = text(op_or_function_name)?;
            let node = Node::new(name, name);
            borrow(ctx)?.library().signature_of(&node)?;
            let (device, inputs, arguments, mistake) = Default::default();
            Ok(into_handle(TFE_Op { context: ctx, node, name: c_string(name), device, inputs, arguments, mistake }))
        })
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_DeleteOp(op: *mut TFE_Op) {
    unsafe { drop(from_handle(op)) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_OpGetName(op: *const TFE_Op, status: *mut TF_Status) -> *const c_char {
    unsafe { guarded(status, null(), || Ok(borrow(op)?.name.as_ptr())) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_OpGetContext(op: *const TFE_Op, status: *mut TF_Status) -> *mut TFE_Context {
    unsafe { guarded(status, null_mut(), || Ok(borrow(op)?.context)) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_OpSetDevice(op: *mut TFE_Op, device_name: *const c_char, status: *mut TF_Status) {
    unsafe {
        guarded(status, (), || {
            let name = if device_name.is_null() { "" } else { text(device_name)? };
            check_device(name)?;
            borrow_mut(op).map(|op| op.device = c_string(name))
        });
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_OpGetDevice(op: *const TFE_Op, status: *mut TF_Status) -> *const c_char {
    unsafe { guarded(status, null(), || Ok(borrow(op)?.device.as_ptr())) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_OpAddInput(op: *mut TFE_Op, input: *mut TFE_TensorHandle, status: *mut TF_Status) {
    unsafe { guarded(status, (), || borrow_mut(op)?.add_inputs(&[input], false)) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_OpAddInputList(
    op: *mut TFE_Op,
    inputs: *mut *mut TFE_TensorHandle,
    num_inputs: c_int,
    status: *mut TF_Status,
) {
    unsafe { guarded(status, (), || borrow_mut(op)?.add_inputs(array(inputs, num_inputs)?, true)) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_OpGetFlatInputCount(op: *const TFE_Op, status: *mut TF_Status) -> c_int {
    unsafe { guarded(status, -1, || Ok(borrow(op)?.inputs.len() as c_int)) }
}

/// The handle is borrowed: it lasts until the op is executed or released.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_OpGetFlatInput(
    op: *const TFE_Op,
    index: c_int,
    status: *mut TF_Status,
) -> *mut TFE_TensorHandle {
    unsafe {
        guarded(status, null_mut(), || {
            let inputs = &borrow(op)?.inputs;
            let input = usize::try_from(index).ok().and_then(|index| inputs.get(index));
            let input =
                input.ok_or_else(|| invalid_argument!("there is no input {index}: the op has {}", inputs.len()))?;
            Ok(Arc::as_ptr(input).cast_mut())
        })
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_OpGetInputLength(
    op: *mut TFE_Op,
    input_name: *const c_char,
    status: *mut TF_Status,
) -> c_int {
    unsafe { list_length(op, input_name, status, |signature| &signature.inputs) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_OpGetOutputLength(
    op: *mut TFE_Op,
    output_name: *const c_char,
    status: *mut TF_Status,
) -> c_int {
    unsafe { list_length(op, output_name, status, |signature| &signature.outputs) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_OpGetAttrType(
    op: *mut TFE_Op,
    attr_name: *const c_char,
    is_list: *mut u8,
    status: *mut TF_Status,
) -> TF_AttrType {
    unsafe {
        guarded(status, 0, || {
            borrow(op).and_then(|op| declared_type(borrow(op.context)?, op.node.op(), attr_name, is_list))
        })
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_OpNameGetAttrType(
    ctx: *mut TFE_Context,
    op_or_function_name: *const c_char,
    attr_name: *const c_char,
    is_list: *mut u8,
    status: *mut TF_Status,
) -> TF_AttrType {
    unsafe { guarded(status, 0, || declared_type(borrow(ctx)?, text(op_or_function_name)?, attr_name, is_list)) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_OpSetAttrString(
    op: *mut TFE_Op,
    attr_name: *const c_char,
    value: *const c_void,
    length: usize,
) {
    unsafe { set(op, attr_name, values::string(value, length)) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_OpSetAttrInt(op: *mut TFE_Op, attr_name: *const c_char, value: i64) {
    unsafe { set(op, attr_name, Ok(value.into())) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_OpSetAttrFloat(op: *mut TFE_Op, attr_name: *const c_char, value: f32) {
    unsafe { set(op, attr_name, Ok(value.into())) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_OpSetAttrBool(op: *mut TFE_Op, attr_name: *const c_char, value: u8) {
    unsafe { set(op, attr_name, Ok((value != 0).into())) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_OpSetAttrType(op: *mut TFE_Op, attr_name: *const c_char, value: TF_DataType) {
    unsafe { set(op, attr_name, values::dtype(value)) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_OpSetAttrShape(
    op: *mut TFE_Op,
    attr_name: *const c_char,
    dims: *const i64,
    num_dims: c_int,
    status: *mut TF_Status,
) {
    unsafe { set_or_report(op, attr_name, status, || values::shape(dims, num_dims)) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_OpSetAttrFunction(op: *mut TFE_Op, attr_name: *const c_char, value: *const TFE_Op) {
    unsafe { set(op, attr_name, borrow(value).map(TFE_Op::as_function)) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_OpSetAttrFunctionName(
    op: *mut TFE_Op,
    attr_name: *const c_char,
    data: *const c_char,
    length: usize,
) {
    unsafe { set(op, attr_name, values::function_name(data, length)) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_OpSetAttrTensor(
    op: *mut TFE_Op,
    attr_name: *const c_char,
    tensor: *mut TF_Tensor,
    status: *mut TF_Status,
) {
    unsafe { set_or_report(op, attr_name, status, || values::tensor(tensor)) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_OpSetAttrStringList(
    op: *mut TFE_Op,
    attr_name: *const c_char,
    items: *const *const c_void,
    lengths: *const usize,
    num_values: c_int,
) {
    unsafe { set(op, attr_name, values::sized_list(items, lengths, num_values, values::string)) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_OpSetAttrIntList(
    op: *mut TFE_Op,
    attr_name: *const c_char,
    items: *const i64,
    num_values: c_int,
) {
    unsafe { set(op, attr_name, array(items, num_values).map(Into::into)) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_OpSetAttrFloatList(
    op: *mut TFE_Op,
    attr_name: *const c_char,
    items: *const f32,
    num_values: c_int,
) {
    unsafe { set(op, attr_name, array(items, num_values).map(Into::into)) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_OpSetAttrBoolList(
    op: *mut TFE_Op,
    attr_name: *const c_char,
    items: *const u8,
    num_values: c_int,
) {
    unsafe { set(op, attr_name, values::list(items, num_values, |item| Ok((item != 0).into()))) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_OpSetAttrTypeList(
    op: *mut TFE_Op,
    attr_name: *const c_char,
    items: *const TF_DataType,
    num_values: c_int,
) {
    unsafe { set(op, attr_name, values::list(items, num_values, values::dtype)) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_OpSetAttrShapeList(
    op: *mut TFE_Op,
    attr_name: *const c_char,
    dims: *mut *const i64,
    num_dims: *const c_int,
    num_values: c_int,
    status: *mut TF_Status,
) {
    unsafe { set_or_report(op, attr_name, status, || values::sized_list(dims, num_dims, num_values, values::shape)) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_OpSetAttrFunctionList(
    op: *mut TFE_Op,
    attr_name: *const c_char,
    items: *mut *const TFE_Op,
    num_values: c_int,
) {
    unsafe { set(op, attr_name, values::list(items, num_values, |item| borrow(item).map(TFE_Op::as_function))) }
}

/// Runs the op, which uses up its inputs. `num_retvals` holds the room in `retvals`, and then the number of results.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_Execute(
    op: *mut TFE_Op,
    retvals: *mut *mut TFE_TensorHandle,
    num_retvals: *mut c_int,
    status: *mut TF_Status,
) {
    unsafe {
        guarded(status, (), || {
            let count = borrow_mut(num_retvals)?;
            let results = borrow_mut(op)?.execute(*count)?;
            *count = fill(retvals, results.len(), results.into_iter().map(TFE_TensorHandle::new))?;
            Ok(())
        });
    }
}
