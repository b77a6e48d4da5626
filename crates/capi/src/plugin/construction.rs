//! What a kernel's create function may do: read the node's attributes.

use std::ffi::{c_char, c_int, c_void};

use tfgraph_graph_ir::{AttrValue, Bytes, DType, Error, Node, Result, Tensor, error, invalid_argument};

use super::TF_StringView;
use crate::attrs::{size_of_value, string_list};
use crate::boundary::{borrow, fill, guarded, into_handle, put, text};
use crate::status::TF_Status;
use crate::tensor::{TF_DataType, TF_Tensor};

/// The node that a kernel is being made for.
pub struct TF_OpKernelConstruction {
    pub(super) node: Node,
    pub(super) failure: Option<Error>,
}

unsafe fn read<T>(
    ctx: *mut TF_OpKernelConstruction,
    name: *const c_char,
    status: *mut TF_Status,
    take: impl FnOnce(&AttrValue) -> Result<T>,
) {
    unsafe {
        guarded(status, (), || {
            let (node, name) = (&borrow(ctx)?.node, text(name)?);
            take(node.attr_value(name).ok_or_else(|| error!(NotFound, "{node} has no attr named {name:?}"))?).map(drop)
        })
    }
}

/// Writes the first `capacity` items of a list, each as `convert` gives it.
unsafe fn fill_from<T>(
    list: &AttrValue,
    values: *mut T,
    capacity: c_int,
    convert: fn(&AttrValue) -> Result<T>,
) -> Result<c_int> {
    let items = list.get::<&[AttrValue]>()?.iter().take(capacity.max(0) as usize);
    unsafe { fill(values, capacity, items.map(convert).collect::<Result<Vec<T>>>()?) }
}

fn dtype(value: &AttrValue) -> Result<TF_DataType> {
    value.get().map(DType::number)
}

fn narrow(value: &AttrValue) -> Result<i32> {
    let number: i64 = value.get()?;
    number.try_into().map_err(|_| invalid_argument!("{number} does not fit in 32 bits"))
}

fn wide(value: &AttrValue) -> Result<i64> {
    value.get()
}

fn float(value: &AttrValue) -> Result<f32> {
    value.get()
}

fn flag(value: &AttrValue) -> Result<u8> {
    value.get::<bool>().map(u8::from)
}

fn tensor(value: &AttrValue) -> Result<*mut TF_Tensor> {
    TF_Tensor::new(value.get::<Tensor>()?).map(into_handle)
}

/// Has the making of the kernel fail with this status once the create function returns.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OpKernelConstruction_Failure(ctx: *mut TF_OpKernelConstruction, status: *mut TF_Status) {
    if let Some((construction, status)) = unsafe { ctx.as_mut().zip(status.as_ref()) } {
        construction.failure = construction.failure.take().or(status.to_result().err());
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OpKernelConstruction_GetName(ctx: *mut TF_OpKernelConstruction) -> TF_StringView {
    TF_StringView::of(unsafe { ctx.as_ref() }.map_or("", |construction| construction.node.name()))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OpKernelConstruction_HasAttr(
    ctx: *mut TF_OpKernelConstruction,
    attr_name: *const c_char,
    status: *mut TF_Status,
) -> bool {
    unsafe { guarded(status, false, || Ok(borrow(ctx)?.node.attr_value(text(attr_name)?).is_some())) }
}

/// The length of a list, and the bytes of strings or the axes of shapes in all; -1 where that does not apply.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OpKernelConstruction_GetAttrSize(
    ctx: *mut TF_OpKernelConstruction,
    attr_name: *const c_char,
    list_size: *mut i32,
    total_size: *mut i32,
    status: *mut TF_Status,
) {
    unsafe {
        read(ctx, attr_name, status, |attr| {
            let items = attr.get::<&[AttrValue]>().ok();
            let sizes = items.unwrap_or(std::slice::from_ref(attr)).iter().map(size_of_value);
            put(list_size, items.map_or(-1, |items| items.len() as i32))?;
            put(total_size, sizes.filter(|&size| size >= 0).reduce(|sum, size| sum + size).unwrap_or(-1) as i32)
        })
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OpKernelConstruction_GetAttrString(
    ctx: *mut TF_OpKernelConstruction,
    attr_name: *const c_char,
    val: *mut c_char,
    max_length: usize,
    status: *mut TF_Status,
) {
    unsafe { read(ctx, attr_name, status, |attr| fill(val.cast::<u8>(), max_length, attr.get::<Bytes>()?)) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OpKernelConstruction_GetAttrStringList(
    ctx: *mut TF_OpKernelConstruction,
    attr_name: *const c_char,
    values: *mut *mut c_char,
    lengths: *mut usize,
    max_values: c_int,
    storage: *mut c_void,
    storage_size: usize,
    status: *mut TF_Status,
) {
    unsafe {
        read(ctx, attr_name, status, |attr| {
            string_list(attr, (values.cast(), lengths, max_values), storage, storage_size)
        })
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OpKernelConstruction_GetAttrType(
    ctx: *mut TF_OpKernelConstruction,
    attr_name: *const c_char,
    val: *mut TF_DataType,
    status: *mut TF_Status,
) {
    unsafe { read(ctx, attr_name, status, |attr| put(val, dtype(attr)?)) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OpKernelConstruction_GetAttrTypeList(
    ctx: *mut TF_OpKernelConstruction,
    attr_name: *const c_char,
    vals: *mut TF_DataType,
    max_vals: c_int,
    status: *mut TF_Status,
) {
    unsafe { read(ctx, attr_name, status, |attr| fill_from(attr, vals, max_vals, dtype)) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OpKernelConstruction_GetAttrInt32(
    ctx: *mut TF_OpKernelConstruction,
    attr_name: *const c_char,
    val: *mut i32,
    status: *mut TF_Status,
) {
    unsafe { read(ctx, attr_name, status, |attr| put(val, narrow(attr)?)) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OpKernelConstruction_GetAttrInt32List(
    ctx: *mut TF_OpKernelConstruction,
    attr_name: *const c_char,
    vals: *mut i32,
    max_vals: c_int,
    status: *mut TF_Status,
) {
    unsafe { read(ctx, attr_name, status, |attr| fill_from(attr, vals, max_vals, narrow)) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OpKernelConstruction_GetAttrInt64(
    ctx: *mut TF_OpKernelConstruction,
    attr_name: *const c_char,
    val: *mut i64,
    status: *mut TF_Status,
) {
    unsafe { read(ctx, attr_name, status, |attr| put(val, wide(attr)?)) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OpKernelConstruction_GetAttrInt64List(
    ctx: *mut TF_OpKernelConstruction,
    attr_name: *const c_char,
    vals: *mut i64,
    max_vals: c_int,
    status: *mut TF_Status,
) {
    unsafe { read(ctx, attr_name, status, |attr| fill_from(attr, vals, max_vals, wide)) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OpKernelConstruction_GetAttrFloat(
    ctx: *mut TF_OpKernelConstruction,
    attr_name: *const c_char,
    val: *mut f32,
    status: *mut TF_Status,
) {
    unsafe { read(ctx, attr_name, status, |attr| put(val, float(attr)?)) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OpKernelConstruction_GetAttrFloatList(
    ctx: *mut TF_OpKernelConstruction,
    attr_name: *const c_char,
    vals: *mut f32,
    max_vals: c_int,
    status: *mut TF_Status,
) {
    unsafe { read(ctx, attr_name, status, |attr| fill_from(attr, vals, max_vals, float)) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OpKernelConstruction_GetAttrBool(
    ctx: *mut TF_OpKernelConstruction,
    attr_name: *const c_char,
    val: *mut u8,
    status: *mut TF_Status,
) {
    unsafe { read(ctx, attr_name, status, |attr| put(val, flag(attr)?)) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OpKernelConstruction_GetAttrBoolList(
    ctx: *mut TF_OpKernelConstruction,
    attr_name: *const c_char,
    vals: *mut u8,
    max_vals: c_int,
    status: *mut TF_Status,
) {
    unsafe { read(ctx, attr_name, status, |attr| fill_from(attr, vals, max_vals, flag)) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OpKernelConstruction_GetAttrTensor(
    ctx: *mut TF_OpKernelConstruction,
    attr_name: *const c_char,
    val: *mut *mut TF_Tensor,
    status: *mut TF_Status,
) {
    unsafe { read(ctx, attr_name, status, |attr| put(val, tensor(attr)?)) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OpKernelConstruction_GetAttrTensorList(
    ctx: *mut TF_OpKernelConstruction,
    attr_name: *const c_char,
    vals: *mut *mut TF_Tensor,
    max_vals: c_int,
    status: *mut TF_Status,
) {
    unsafe { read(ctx, attr_name, status, |attr| fill_from(attr, vals, max_vals, tensor)) }
}
