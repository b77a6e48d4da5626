//! `TF_Tensor`.

use std::ffi::{c_int, c_void};
use std::ptr::null_mut;
use std::sync::Arc;

use tfgraph_graph_ir::proto::tensor_from_proto;
use tfgraph_graph_ir::{Bytes, DType, Result, Shape, Tensor, element_count, invalid_argument, require};
use tfgraph_proto::{Message, TensorProto};

use crate::boundary::{array, borrow, borrow_mut, from_handle, guarded, into_handle, quietly};
use crate::buffer::TF_Buffer;
use crate::status::TF_Status;
use crate::tstring::TF_TString;

const ALIGNMENT: usize = 64;

/// One of the constants `TF_FLOAT`, `TF_INT32` and so on.
pub type TF_DataType = c_int;

pub type TF_TensorDeallocator = Option<unsafe extern "C" fn(data: *mut c_void, len: usize, arg: *mut c_void)>;

/// A dense array in memory that the client may read and write.
#[derive(Clone)]
pub struct TF_Tensor {
    dtype: DType,
    shape: Shape,
    memory: Arc<Memory>,
}

struct Memory {
    data: *mut u8,
    len: usize,
    owner: Owner,
}

enum Owner {
    /// The bytes are those of this tensor, which nothing shares. Any strings in them are the client's to free.
    Bytes(#[allow(dead_code)] Tensor),
    /// As `Bytes`, but the strings are ours.
    Strings(#[allow(dead_code)] Tensor),
    Client(TF_TensorDeallocator, *mut c_void),
    /// A resource or variant, which has no bytes.
    Handle(Tensor),
}

// SAFETY: as in TensorFlow, a client may not write a tensor while a run reads it, and its deallocator may be called
// from any thread.
unsafe impl Send for Memory {}
unsafe impl Sync for Memory {}

impl Drop for Memory {
    fn drop(&mut self) {
        match self.owner {
            Owner::Client(Some(release), argument) => unsafe { release(self.data.cast(), self.len, argument) },
            // SAFETY: the memory is an array of valid strings, which `TF_Tensor::new` made.
            Owner::Strings(_) => (0..self.len / size_of::<TF_TString>()).for_each(|index| unsafe {
                (*self.data.cast::<TF_TString>().add(index)).replace(TF_TString::default())
            }),
            _ => {}
        }
    }
}

impl Memory {
    fn zeroed(len: usize, owner: fn(Tensor) -> Owner) -> Result<Self> {
        // A tensor of a few bytes would hold them inline, and so move them.
        Self::of(Tensor::zeros(DType::U8, &[len.max(ALIGNMENT)])?, len, owner)
    }

    fn of(mut tensor: Tensor, len: usize, owner: fn(Tensor) -> Owner) -> Result<Self> {
        Ok(Self { data: tensor.bytes_mut()?.as_mut_ptr(), len, owner: owner(tensor) })
    }

    fn copy_of(bytes: &[u8]) -> Result<Self> {
        let memory = Self::zeroed(bytes.len(), Owner::Bytes)?;
        // SAFETY: the new memory is as long as `bytes`.
        unsafe { memory.data.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
        Ok(memory)
    }
}

/// The first bytes of a client's tensor, lent to a run without a copy.
struct Loan(Arc<Memory>, usize);

impl AsRef<[u8]> for Loan {
    fn as_ref(&self) -> &[u8] {
        // SAFETY: `TF_Tensor::with_memory` checked the length, and the memory lives as long as the loan.
        unsafe { array(self.0.data, self.1) }.unwrap_or_default()
    }
}

pub(crate) fn dtype_of(number: TF_DataType) -> Result<DType> {
    DType::from_number(number).ok_or_else(|| invalid_argument!("{number} is not a data type"))
}

pub(crate) unsafe fn shape_of(dims: *const i64, count: c_int) -> Result<Shape> {
    let size = |&size: &i64| usize::try_from(size).map_err(|_| invalid_argument!("a dimension is {size}"));
    unsafe { array(dims, count) }?.iter().map(size).collect()
}

fn byte_size(dtype: DType, shape: &[usize]) -> Result<usize> {
    let each = if dtype == DType::String { size_of::<TF_TString>() } else { dtype.size() };
    element_count(shape)?.checked_mul(each).ok_or_else(|| invalid_argument!("shape {shape:?} is too large"))
}

impl TF_Tensor {
    /// Hands a tensor to the client, who may write it: so memory that anything else shares is copied.
    pub(crate) fn new(tensor: Tensor) -> Result<Self> {
        let (dtype, shape) = (tensor.dtype(), Shape::from_slice(tensor.shape()));
        let len = byte_size(dtype, &shape)?;
        let memory = if dtype.is_handle() {
            Memory { data: null_mut(), len, owner: Owner::Handle(tensor) }
        } else if dtype == DType::String {
            let memory = Memory::zeroed(len, Owner::Strings)?;
            for (index, text) in tensor.as_slice::<Bytes>()?.iter().enumerate() {
                // SAFETY: the memory is aligned and has room for every element.
                unsafe { memory.data.cast::<TF_TString>().add(index).write(TF_TString::copy_of(text)?) };
            }
            memory
        } else if len >= ALIGNMENT && tensor.is_unique() && tensor.bytes().as_ptr().addr().is_multiple_of(ALIGNMENT) {
            Memory::of(tensor, len, Owner::Bytes)?
        } else {
            Memory::copy_of(tensor.bytes())?
        };
        Ok(Self { dtype, shape, memory: Arc::new(memory) })
    }

    fn with_memory(dtype: DType, shape: Shape, memory: Arc<Memory>) -> Result<Self> {
        require!(byte_size(dtype, &shape)? <= memory.len, "{} bytes are too few for {dtype} {shape:?}", memory.len);
        Ok(Self { dtype, shape, memory })
    }

    /// The value for a run. It borrows plain memory, so it sees later writes by the client.
    pub(crate) fn lend(&self) -> Result<Tensor> {
        let len = byte_size(self.dtype, &self.shape)?;
        match (&self.memory.owner, self.dtype) {
            (Owner::Handle(handle), _) => handle.clone().reshaped(&self.shape),
            (_, DType::String) => {
                require!(len == 0 || self.memory.data.cast::<TF_TString>().is_aligned(), "the strings are misaligned");
                // SAFETY: the length was checked, and the client vouches that the strings are initialized.
                let strings = unsafe { array(self.memory.data.cast::<TF_TString>(), len / size_of::<TF_TString>()) }?;
                let copies = strings.iter().map(|string| unsafe { string.bytes() }.map(Bytes::copy_from_slice));
                Tensor::from_vec(&self.shape, copies.collect::<Result<_>>()?)
            }
            _ => Tensor::from_bytes(self.dtype, &self.shape, Loan(self.memory.clone(), len)),
        }
    }

    /// The value for keeping, which later writes by the client do not change.
    pub(crate) fn snapshot(&self) -> Result<Tensor> {
        owned(self.lend()?)
    }
}

/// A tensor that borrows none of the client's memory.
pub(crate) fn owned(mut tensor: Tensor) -> Result<Tensor> {
    tensor.bytes_mut()?;
    Ok(tensor)
}

/// Bytes per element; 0 for types whose elements have no fixed size.
#[unsafe(no_mangle)]
pub extern "C" fn TF_DataTypeSize(dtype: TF_DataType) -> usize {
    DType::from_number(dtype).map_or(0, DType::size)
}

/// A tensor over the client's memory, or NULL if that is too small. `deallocator` is called once, when the memory is
/// no longer needed, also on failure.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_NewTensor(
    dtype: TF_DataType,
    dims: *const i64,
    num_dims: c_int,
    data: *mut c_void,
    len: usize,
    deallocator: TF_TensorDeallocator,
    deallocator_arg: *mut c_void,
) -> *mut TF_Tensor {
    quietly(null_mut(), || unsafe {
        let mut memory = Memory { data: data.cast(), len, owner: Owner::Client(deallocator, deallocator_arg) };
        let dtype = dtype_of(dtype)?;
        let bytes = array(memory.data, len)?;
        if dtype.size() > 0 && !data.addr().is_multiple_of(ALIGNMENT) {
            memory = Memory::copy_of(bytes)?;
        }
        TF_Tensor::with_memory(dtype, shape_of(dims, num_dims)?, Arc::new(memory)).map(into_handle)
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn TF_TensorDefaultAlignment() -> usize {
    ALIGNMENT
}

/// A tensor over `len` new bytes, or NULL if that is too few.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_AllocateTensor(
    dtype: TF_DataType,
    dims: *const i64,
    num_dims: c_int,
    len: usize,
) -> *mut TF_Tensor {
    quietly(null_mut(), || {
        let memory = Arc::new(Memory::zeroed(len, Owner::Bytes)?);
        TF_Tensor::with_memory(dtype_of(dtype)?, unsafe { shape_of(dims, num_dims) }?, memory).map(into_handle)
    })
}

/// The tensor if it alone owns its memory, else NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_TensorMaybeMove(tensor: *mut TF_Tensor) -> *mut TF_Tensor {
    let is_own = |tensor: &TF_Tensor| {
        Arc::strong_count(&tensor.memory) == 1 && !matches!(tensor.memory.owner, Owner::Client(..))
    };
    if unsafe { tensor.as_ref() }.is_some_and(is_own) { tensor } else { null_mut() }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_DeleteTensor(tensor: *mut TF_Tensor) {
    drop(unsafe { from_handle(tensor) });
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_TensorType(tensor: *const TF_Tensor) -> TF_DataType {
    unsafe { tensor.as_ref() }.map_or(0, |tensor| tensor.dtype.number())
}

/// Gives the tensor another shape, unless its memory is too small for that.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_SetShape(tensor: *mut TF_Tensor, dims: *const i64, num_dims: c_int) {
    quietly((), || unsafe {
        let tensor = borrow_mut(tensor)?;
        *tensor = TF_Tensor::with_memory(tensor.dtype, shape_of(dims, num_dims)?, tensor.memory.clone())?;
        Ok(())
    });
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_NumDims(tensor: *const TF_Tensor) -> c_int {
    unsafe { tensor.as_ref() }.map_or(-1, |tensor| tensor.shape.len() as c_int)
}

/// The size of one dimension, or -1 if there is no such dimension.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_Dim(tensor: *const TF_Tensor, dim_index: c_int) -> i64 {
    unsafe { tensor.as_ref() }.and_then(|tensor| tensor.shape.get(dim_index as usize)).map_or(-1, |&size| size as i64)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_TensorByteSize(tensor: *const TF_Tensor) -> usize {
    unsafe { tensor.as_ref() }.map_or(0, |tensor| tensor.memory.len)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_TensorData(tensor: *const TF_Tensor) -> *mut c_void {
    unsafe { tensor.as_ref() }.map_or(null_mut(), |tensor| tensor.memory.data.cast())
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_TensorElementCount(tensor: *const TF_Tensor) -> i64 {
    unsafe { tensor.as_ref() }.map_or(0, |tensor| tensor.shape.iter().product::<usize>() as i64)
}

/// Makes `to` share the bytes of `from`, as another type and shape.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_TensorBitcastFrom(
    from: *const TF_Tensor,
    dtype: TF_DataType,
    to: *mut TF_Tensor,
    new_dims: *const i64,
    num_new_dims: c_int,
    status: *mut TF_Status,
) {
    unsafe {
        guarded(status, (), || {
            let from = borrow(from)?.clone();
            let dtype = dtype_of(dtype)?;
            let shape = shape_of(new_dims, num_new_dims)?;
            let fits = dtype.size() > 0
                && from.dtype.size() > 0
                && byte_size(dtype, &shape)? == byte_size(from.dtype, &from.shape)?;
            require!(fits, "cannot bitcast {} {:?} to {dtype} {shape:?}", from.dtype, from.shape);
            *borrow_mut(to)? = TF_Tensor { dtype, shape, memory: from.memory };
            Ok(())
        });
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_TensorIsAligned(tensor: *const TF_Tensor) -> bool {
    unsafe { TF_TensorData(tensor) }.addr().is_multiple_of(ALIGNMENT)
}

/// Replaces the content of `to` by an encoded `TensorProto`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_TensorFromProto(from: *const TF_Buffer, to: *mut TF_Tensor, status: *mut TF_Status) {
    unsafe {
        guarded(status, (), || {
            let proto = TensorProto::decode(TF_Buffer::bytes(from)?)
                .map_err(|_| invalid_argument!("Unparseable TensorProto"))?;
            *borrow_mut(to)? = TF_Tensor::new(tensor_from_proto(&proto)?)?;
            Ok(())
        });
    }
}
