//! Reading an operation's attributes.

use std::ffi::{c_char, c_int, c_void};
use std::ptr::null_mut;

use tfgraph_graph_ir::proto::shape_to_proto;
use tfgraph_graph_ir::{
    AttrValue, Bytes, Code, Constant, DType, Error, Name, PartialShape, Result, error, invalid_argument, require,
};
use tfgraph_proto::Message;

use crate::boundary::{fill, guarded, into_handle, put, quietly, text};
use crate::buffer::TF_Buffer;
use crate::graph::{TF_Operation, attrs_with_defaults};
use crate::operation::with_node;
use crate::shapes::sizes;
use crate::status::TF_Status;
use crate::tensor::{TF_DataType, TF_Tensor};

/// One of the constants `TF_ATTR_STRING` to `TF_ATTR_FUNC`.
pub type TF_AttrType = c_int;

/// What kind of value an attribute has, and how much room reading it takes.
#[repr(C)]
#[derive(Default)]
pub struct TF_AttrMetadata {
    pub is_list: u8,
    /// -1 unless it is a list.
    pub list_size: i64,
    pub r#type: TF_AttrType,
    /// The bytes of all strings, or the dimensions of all shapes; -1 for a single shape of unknown rank.
    pub total_size: i64,
}

/// The number of a kind as op declarations spell it.
pub(crate) fn attr_type(kind: &str) -> Result<TF_AttrType> {
    let kinds = ["string", "int", "float", "bool", "type", "shape", "tensor", "placeholder", "func"];
    let position = kinds.iter().position(|known| *known == kind);
    position
        .map(|position| position as TF_AttrType)
        .ok_or_else(|| invalid_argument!("the attribute is of an unknown kind"))
}

pub(crate) fn size_of_value(value: &AttrValue) -> i64 {
    match value {
        AttrValue::String(bytes) => bytes.len() as i64,
        AttrValue::Shape(shape) => shape.rank().map_or(-1, |rank| rank as i64),
        _ => -1,
    }
}

/// TensorFlow's getters differ in the code that they give for an attribute that is `absent`.
unsafe fn find(oper: *const TF_Operation, name: *const c_char, absent: Code) -> Result<AttrValue> {
    unsafe {
        let name = text(name)?;
        with_node(oper, |state, id| {
            let missing =
                || Error::new(absent, format!("Operation '{}' has no attr named '{name}'.", state.graph[id].name()));
            let node = &state.graph[id];
            let default = || state.graph.signature(node).ok()?.attr(name)?.default.as_ref();
            node.attrs.get(name).or_else(default).cloned().ok_or_else(missing)
        })
    }
}

unsafe fn read<T>(
    oper: *const TF_Operation,
    name: *const c_char,
    status: *mut TF_Status,
    take: impl FnOnce(&AttrValue) -> Result<T>,
) {
    unsafe { guarded(status, (), || take(&find(oper, name, Code::InvalidArgument)?).map(drop)) }
}

unsafe fn read_scalar<T>(
    oper: *const TF_Operation,
    name: *const c_char,
    status: *mut TF_Status,
    take: impl FnOnce(&AttrValue) -> Result<T>,
) {
    unsafe { guarded(status, (), || take(&find(oper, name, Code::NotFound)?).map(drop)) }
}

unsafe fn name_at(oper: *const TF_Operation, index: c_int) -> Result<Name> {
    let attrs = unsafe { with_node(oper, |state, id| Ok(attrs_with_defaults(&state.graph, id))) }?;
    let found = usize::try_from(index).ok().and_then(|index| attrs.iter().nth(index));
    found
        .map(|(name, _)| name.clone())
        .ok_or_else(|| error!(OutOfRange, "the operation has no attribute number {index}"))
}

/// Lays rows end to end in `storage`, and gives where each begins.
unsafe fn pack<T: Copy>(rows: &[impl AsRef<[T]>], storage: *mut T, capacity: usize) -> Result<Vec<*mut T>> {
    let needed: usize = rows.iter().map(|row| row.as_ref().len()).sum();
    require!(
        needed <= capacity,
        "Not enough storage to hold the requested list: it needs {needed}, and has {capacity}"
    );
    unsafe { fill(storage, needed, rows.iter().flat_map(AsRef::as_ref).copied()) }?;
    Ok(rows
        .iter()
        .scan(storage, |next, row| Some(std::mem::replace(next, next.wrapping_add(row.as_ref().len()))))
        .collect())
}

fn first<T>(mut items: Vec<T>, count: c_int) -> Vec<T> {
    items.truncate(count.max(0) as usize);
    items
}

fn to_client(constant: &Constant) -> Result<TF_Tensor> {
    TF_Tensor::new(constant.tensor()?.clone())
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OperationGetAttrMetadata(
    oper: *mut TF_Operation,
    attr_name: *const c_char,
    status: *mut TF_Status,
) -> TF_AttrMetadata {
    unsafe {
        guarded(status, TF_AttrMetadata::default(), || {
            let value = find(oper, attr_name, Code::InvalidArgument)?;
            let AttrValue::List(items) = &value else {
                let (kind, total_size) = (value.kind(), size_of_value(&value));
                return Ok(TF_AttrMetadata { is_list: 0, list_size: -1, r#type: attr_type(kind)?, total_size });
            };
            let r#type = match items.first() {
                Some(item) => attr_type(item.kind())?,
                None => with_node(oper, |state, id| {
                    let declared = state.graph.signature(&state.graph[id])?.attr(text(attr_name)?);
                    attr_type(declared.and_then(|attr| attr.item_kind()).unwrap_or("string"))
                })?,
            };
            let total_size = items.iter().map(|item| size_of_value(item).max(0)).sum();
            Ok(TF_AttrMetadata { is_list: 1, list_size: items.len() as i64, r#type, total_size })
        })
    }
}

/// Writes at most `max_length` bytes, and no terminator.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OperationGetAttrString(
    oper: *mut TF_Operation,
    attr_name: *const c_char,
    value: *mut c_void,
    max_length: usize,
    status: *mut TF_Status,
) {
    unsafe { read(oper, attr_name, status, |attr| fill(value.cast::<u8>(), max_length, attr.get::<Bytes>()?)) }
}

/// Each of `values` points into `storage`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OperationGetAttrStringList(
    oper: *mut TF_Operation,
    attr_name: *const c_char,
    values: *mut *mut c_void,
    lengths: *mut usize,
    max_values: c_int,
    storage: *mut c_void,
    storage_size: usize,
    status: *mut TF_Status,
) {
    unsafe {
        read(oper, attr_name, status, |attr| string_list(attr, (values, lengths, max_values), storage, storage_size))
    }
}

/// Copies the first strings of a list into `storage`, and writes where each begins and how long it is.
pub(crate) unsafe fn string_list(
    attr: &AttrValue,
    (values, lengths, max_values): (*mut *mut c_void, *mut usize, c_int),
    storage: *mut c_void,
    storage_size: usize,
) -> Result<c_int> {
    let strings = first(attr.get::<Vec<Bytes>>()?, max_values);
    unsafe {
        fill(values, max_values, pack(&strings, storage.cast::<u8>(), storage_size)?.into_iter().map(<*mut u8>::cast))?;
        fill(lengths, max_values, strings.iter().map(Bytes::len))
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OperationGetAttrInt(
    oper: *mut TF_Operation,
    attr_name: *const c_char,
    value: *mut i64,
    status: *mut TF_Status,
) {
    unsafe { read_scalar(oper, attr_name, status, |attr| put(value, attr.get()?)) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OperationGetAttrIntList(
    oper: *mut TF_Operation,
    attr_name: *const c_char,
    values: *mut i64,
    max_values: c_int,
    status: *mut TF_Status,
) {
    unsafe { read(oper, attr_name, status, |attr| fill(values, max_values, attr.get::<Vec<i64>>()?)) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OperationGetAttrFloat(
    oper: *mut TF_Operation,
    attr_name: *const c_char,
    value: *mut f32,
    status: *mut TF_Status,
) {
    unsafe { read_scalar(oper, attr_name, status, |attr| put(value, attr.get()?)) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OperationGetAttrFloatList(
    oper: *mut TF_Operation,
    attr_name: *const c_char,
    values: *mut f32,
    max_values: c_int,
    status: *mut TF_Status,
) {
    unsafe { read(oper, attr_name, status, |attr| fill(values, max_values, attr.get::<Vec<f32>>()?)) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OperationGetAttrBool(
    oper: *mut TF_Operation,
    attr_name: *const c_char,
    value: *mut u8,
    status: *mut TF_Status,
) {
    unsafe { read_scalar(oper, attr_name, status, |attr| put(value, attr.get::<bool>()?.into())) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OperationGetAttrBoolList(
    oper: *mut TF_Operation,
    attr_name: *const c_char,
    values: *mut u8,
    max_values: c_int,
    status: *mut TF_Status,
) {
    unsafe {
        read(oper, attr_name, status, |attr| {
            fill(values, max_values, attr.get::<Vec<bool>>()?.into_iter().map(u8::from))
        })
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OperationGetAttrType(
    oper: *mut TF_Operation,
    attr_name: *const c_char,
    value: *mut TF_DataType,
    status: *mut TF_Status,
) {
    unsafe { read_scalar(oper, attr_name, status, |attr| put(value, attr.get::<DType>()?.number())) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OperationGetAttrTypeList(
    oper: *mut TF_Operation,
    attr_name: *const c_char,
    values: *mut TF_DataType,
    max_values: c_int,
    status: *mut TF_Status,
) {
    unsafe {
        read(oper, attr_name, status, |attr| {
            fill(values, max_values, attr.get::<Vec<DType>>()?.into_iter().map(DType::number))
        })
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OperationGetAttrShape(
    oper: *mut TF_Operation,
    attr_name: *const c_char,
    value: *mut i64,
    num_dims: c_int,
    status: *mut TF_Status,
) {
    unsafe { read_scalar(oper, attr_name, status, |attr| fill(value, num_dims.max(0), sizes(&attr.get()?))) }
}

/// Each of `dims` points into `storage`; each of `num_dims` is -1 for an unknown rank.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OperationGetAttrShapeList(
    oper: *mut TF_Operation,
    attr_name: *const c_char,
    dims: *mut *mut i64,
    num_dims: *mut c_int,
    num_shapes: c_int,
    storage: *mut i64,
    storage_size: c_int,
    status: *mut TF_Status,
) {
    unsafe {
        read_scalar(oper, attr_name, status, |attr| {
            let shapes = first(attr.get::<Vec<PartialShape>>()?, num_shapes);
            fill(
                dims,
                num_shapes,
                pack(&shapes.iter().map(sizes).collect::<Vec<_>>(), storage, storage_size.max(0) as usize)?,
            )?;
            fill(num_dims, num_shapes, shapes.iter().map(|shape| shape.rank().map_or(-1, |rank| rank as c_int)))
        });
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OperationGetAttrTensorShapeProto(
    oper: *mut TF_Operation,
    attr_name: *const c_char,
    value: *mut TF_Buffer,
    status: *mut TF_Status,
) {
    unsafe {
        read(oper, attr_name, status, |attr| TF_Buffer::fill(value, &shape_to_proto(&attr.get()?).encode_to_vec()))
    }
}

/// The caller releases each of `values`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OperationGetAttrTensorShapeProtoList(
    oper: *mut TF_Operation,
    attr_name: *const c_char,
    values: *mut *mut TF_Buffer,
    max_values: c_int,
    status: *mut TF_Status,
) {
    unsafe {
        read(oper, attr_name, status, |attr| {
            let shapes = first(attr.get::<Vec<PartialShape>>()?, max_values);
            let buffers = shapes.iter().map(|shape| TF_Buffer::copy_of(&shape_to_proto(shape).encode_to_vec()));
            fill(values, max_values, buffers.collect::<Result<Vec<_>>>()?.into_iter().map(into_handle))
        });
    }
}

/// The caller releases the tensor.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OperationGetAttrTensor(
    oper: *mut TF_Operation,
    attr_name: *const c_char,
    value: *mut *mut TF_Tensor,
    status: *mut TF_Status,
) {
    unsafe {
        guarded(status, (), || {
            put(value, null_mut())?;
            put(value, into_handle(to_client(find(oper, attr_name, Code::NotFound)?.get()?)?))
        });
    }
}

/// The caller releases each of `values`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OperationGetAttrTensorList(
    oper: *mut TF_Operation,
    attr_name: *const c_char,
    values: *mut *mut TF_Tensor,
    max_values: c_int,
    status: *mut TF_Status,
) {
    unsafe {
        read_scalar(oper, attr_name, status, |attr| {
            let tensors = first(attr.get::<Vec<&Constant>>()?, max_values).into_iter().map(to_client);
            fill(values, max_values, tensors.collect::<Result<Vec<_>>>()?.into_iter().map(into_handle))
        });
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OperationGetAttrValueProto(
    oper: *mut TF_Operation,
    attr_name: *const c_char,
    output_attr_value: *mut TF_Buffer,
    status: *mut TF_Status,
) {
    unsafe { read(oper, attr_name, status, |attr| TF_Buffer::fill(output_attr_value, &attr.encode()?)) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OperationGetNumAttrs(oper: *mut TF_Operation) -> c_int {
    unsafe {
        quietly(0, || with_node(oper, |state, id| Ok(attrs_with_defaults(&state.graph, id).iter().count() as c_int)))
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OperationGetAttrNameLength(oper: *mut TF_Operation, i: c_int) -> c_int {
    unsafe { quietly(-1, || Ok(name_at(oper, i)?.len() as c_int)) }
}

/// Writes `TF_OperationGetAttrNameLength` bytes, and no terminator.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OperationGetAttrName(
    oper: *mut TF_Operation,
    i: c_int,
    output: *mut c_char,
    status: *mut TF_Status,
) {
    unsafe {
        guarded(status, (), || {
            name_at(oper, i).and_then(|name| fill(output.cast::<u8>(), name.len(), name.bytes())).map(drop)
        })
    }
}
