//! Attribute values from their C forms, for operations and eager ops alike.

use std::ffi::{c_char, c_int, c_void};

use tfgraph_graph_ir::proto::shape_from_proto;
use tfgraph_graph_ir::{AttrValue, Bytes, FuncRef, PartialShape, Result, invalid_argument, require};
use tfgraph_proto::{Message, TensorShapeProto};

use crate::boundary::{array, borrow};
use crate::tensor::{TF_DataType, TF_Tensor, dtype_of};

pub(crate) unsafe fn string(value: *const c_void, length: usize) -> Result<AttrValue> {
    Ok(AttrValue::String(Bytes::copy_from_slice(unsafe { array(value.cast(), length) }?)))
}

pub(crate) fn dtype(value: TF_DataType) -> Result<AttrValue> {
    dtype_of(value).map(Into::into)
}

/// A negative count is an unknown rank, and a size of -1 an unknown size.
pub(crate) unsafe fn partial_shape(dims: *const i64, count: c_int) -> Result<PartialShape> {
    if count < 0 {
        return Ok(PartialShape::unknown());
    }
    let sizes = unsafe { array(dims, count) }?;
    require!(sizes.iter().all(|&size| size >= -1), "shape {sizes:?} has a size below -1");
    Ok(PartialShape::from_sizes(sizes))
}

pub(crate) unsafe fn shape(dims: *const i64, count: c_int) -> Result<AttrValue> {
    unsafe { partial_shape(dims, count) }.map(Into::into)
}

pub(crate) unsafe fn shape_proto(proto: *const c_void, length: usize) -> Result<AttrValue> {
    let shape = TensorShapeProto::decode(unsafe { array::<u8>(proto.cast(), length) }?);
    Ok(shape_from_proto(&shape.map_err(|_| invalid_argument!("Unparseable TensorShapeProto"))?).into())
}

pub(crate) unsafe fn tensor(value: *mut TF_Tensor) -> Result<AttrValue> {
    unsafe { borrow(value) }?.snapshot().map(Into::into)
}

pub(crate) unsafe fn function_name(name: *const c_char, length: usize) -> Result<AttrValue> {
    let name = std::str::from_utf8(unsafe { array(name.cast(), length) }?);
    Ok(FuncRef::new(name.map_err(|_| invalid_argument!("a function's name is not UTF-8"))?).into())
}

pub(crate) unsafe fn encoded(proto: *const c_void, length: usize) -> Result<AttrValue> {
    AttrValue::decode(unsafe { array(proto.cast(), length) }?)
        .map_err(|error| error.about("Unparseable AttrValue proto"))
}

pub(crate) unsafe fn list<T: Copy>(
    items: *const T,
    count: c_int,
    each: impl Fn(T) -> Result<AttrValue>,
) -> Result<AttrValue> {
    unsafe { array(items, count) }?.iter().map(|&item| each(item)).collect::<Result<_>>().map(AttrValue::List)
}

/// A list whose items are each a pointer and a length.
pub(crate) unsafe fn sized_list<T: Copy, L: Copy>(
    items: *const T,
    lengths: *const L,
    count: c_int,
    each: unsafe fn(T, L) -> Result<AttrValue>,
) -> Result<AttrValue> {
    let pairs = unsafe { array(items, count)?.iter().zip(array(lengths, count)?) };
    pairs.map(|(&item, &length)| unsafe { each(item, length) }).collect::<Result<_>>().map(AttrValue::List)
}
