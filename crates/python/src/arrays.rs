//! NumPy's arrays as tensors, and back.

use std::ffi::{c_int, c_void};
use std::ptr;

use numpy::npyffi::{self, _PyArray_GET_ITEM_DATA, NPY_ARRAY_WRITEABLE, NpyTypes, npy_intp};
use numpy::prelude::*;
use numpy::{PY_ARRAY_API, PyArray1, PyArrayDescr, PyArrayDyn, PyUntypedArray};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyBytes, PyString};
use tfgraph_graph_ir::{Bytes, Complex32, Complex64, DType, Tensor, error, f16, invalid_argument};

use crate::error::Result;

/// A smaller result is copied, which is quicker than giving it an owner.
const SMALLEST_SHARED: usize = 1 << 12;

/// The dtype that stands for `dtype` in Python. NumPy has no `bfloat16`, and `float32` holds all its values.
fn exchanged_as(dtype: DType) -> DType {
    if dtype == DType::BF16 { DType::F32 } else { dtype.storage() }
}

/// NumPy's dtype for a tensor's. None for resources and variants.
pub(crate) fn descriptor(py: Python<'_>, dtype: DType) -> Option<Bound<'_, PyArrayDescr>> {
    Some(match exchanged_as(dtype) {
        DType::F16 => numpy::dtype::<f16>(py),
        DType::F32 => numpy::dtype::<f32>(py),
        DType::F64 => numpy::dtype::<f64>(py),
        DType::C64 => numpy::dtype::<Complex32>(py),
        DType::C128 => numpy::dtype::<Complex64>(py),
        DType::I8 => numpy::dtype::<i8>(py),
        DType::I16 => numpy::dtype::<i16>(py),
        DType::I32 => numpy::dtype::<i32>(py),
        DType::I64 => numpy::dtype::<i64>(py),
        DType::U8 => numpy::dtype::<u8>(py),
        DType::U16 => numpy::dtype::<u16>(py),
        DType::U32 => numpy::dtype::<u32>(py),
        DType::U64 => numpy::dtype::<u64>(py),
        DType::Bool => numpy::dtype::<bool>(py),
        DType::String => PyArrayDescr::object(py),
        _ => return None,
    })
}

/// The memory of a contiguous array.
struct Lent {
    _array: Py<PyUntypedArray>,
    address: usize,
    len: usize,
}

impl AsRef<[u8]> for Lent {
    fn as_ref(&self) -> &[u8] {
        if self.len == 0 {
            return &[];
        }
        // SAFETY: NumPy neither frees nor resizes an array that we refer to. As with its own functions, the caller must
        // not write to it from another thread during the call.
        unsafe { std::slice::from_raw_parts(ptr::with_exposed_provenance(self.address), self.len) }
    }
}

/// An array that has the dtype already is used in place. `name` is for errors.
pub(crate) fn to_tensor(value: &Bound<'_, PyAny>, dtype: DType, name: &str) -> Result<Tensor> {
    static CONVERT: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    let py = value.py();
    let wanted =
        descriptor(py, dtype).ok_or_else(|| invalid_argument!("{name:?} is a {dtype}, which cannot be fed"))?;
    let fits = |array: &&Bound<'_, PyUntypedArray>| {
        array.is_c_contiguous() && array.is_aligned() && array.dtype().is_equiv_to(&wanted)
    };
    let array = match value.cast_exact::<PyUntypedArray>().ok().filter(fits) {
        Some(array) => array.clone(),
        None => {
            let converted = CONVERT.import(py, "tfgraph._arrays", "convert")?.call1((value, &wanted, name))?;
            let array = converted.cast::<PyUntypedArray>().ok().filter(fits);
            array.ok_or_else(|| error!(Internal, "{name:?} was not converted"))?.clone()
        }
    };
    if dtype == DType::String {
        return strings_to_tensor(&array, name);
    }

    // SAFETY: the pointer is that of a live array.
    let address = unsafe { (*_PyArray_GET_ITEM_DATA(array.as_array_ptr())).data }.expose_provenance();
    let lent = Lent { _array: array.clone().unbind(), address, len: array.len() * exchanged_as(dtype).size() };
    if dtype == DType::BF16 {
        let floats = Tensor::from_bytes(DType::F32, array.shape(), lent)?;
        return Ok(Tensor::from_f64s(dtype, array.shape(), &floats.to_f64s()?)?);
    }
    Ok(Tensor::from_bytes(dtype, array.shape(), lent)?)
}

fn strings_to_tensor(array: &Bound<'_, PyUntypedArray>, name: &str) -> Result<Tensor> {
    let objects = array.cast::<PyArrayDyn<Py<PyAny>>>().map_err(PyErr::from)?.to_vec().map_err(PyErr::from)?;
    let mut strings = Vec::with_capacity(objects.len());
    for object in objects {
        let object = object.into_bound(array.py());
        strings.push(if let Ok(bytes) = object.cast::<PyBytes>() {
            Bytes::copy_from_slice(bytes.as_bytes())
        } else if let Ok(text) = object.cast::<PyString>() {
            let text = text.to_str().map_err(|error| invalid_argument!("{name:?} is given broken text: {error}"))?;
            Bytes::copy_from_slice(text.as_bytes())
        } else {
            let (position, kind) = (strings.len(), object.get_type().name()?);
            return Err(invalid_argument!("{name:?} takes str or bytes, but its element {position} is a {kind}").into());
        });
    }
    Ok(Tensor::from_vec(array.shape(), strings)?)
}

/// Keeps a result's memory alive, as the base of its array.
#[pyclass(frozen, module = "tfgraph._native")]
struct Memory(Tensor);

/// A writable array that shares its memory with nothing else. `name` is for errors.
pub(crate) fn to_array<'py>(py: Python<'py>, mut tensor: Tensor, name: &str) -> Result<Bound<'py, PyAny>> {
    let dtype = tensor.dtype();
    let descriptor =
        descriptor(py, dtype).ok_or_else(|| invalid_argument!("{name:?} is a {dtype}, which no array holds"))?;
    if dtype == DType::String {
        let strings = tensor.as_slice::<Bytes>()?.iter().map(|string| PyBytes::new(py, string).into_any().unbind());
        return Ok(PyArray1::from_iter(py, strings).call_method1("reshape", (tensor.shape(),))?);
    }
    if dtype == DType::BF16 {
        tensor = Tensor::from_f64s(DType::F32, tensor.shape(), &tensor.to_f64s()?)?;
    }

    if tensor.byte_len() < SMALLEST_SHARED {
        // SAFETY: with no data given, NumPy allocates the array, with as many bytes as the tensor has.
        unsafe {
            let array = new_array(descriptor, tensor.shape(), ptr::null_mut())?;
            let data = (*_PyArray_GET_ITEM_DATA(array.as_ptr().cast())).data;
            ptr::copy_nonoverlapping(tensor.bytes().as_ptr(), data.cast(), tensor.byte_len());
            return Ok(array);
        }
    }
    // This copies what is shared with a feed, a variable or a constant.
    let data = tensor.bytes_mut()?.as_mut_ptr();
    let memory = Bound::new(py, Memory(tensor))?;
    // SAFETY: the bytes lie on the heap and belong to the tensor alone, which nothing reads again. The array's base keeps
    // them alive; setting it takes over our reference.
    unsafe {
        let array = new_array(descriptor, memory.get().0.shape(), data.cast())?;
        if PY_ARRAY_API.PyArray_SetBaseObject(py, array.as_ptr().cast(), memory.into_ptr()) != 0 {
            return Err(PyErr::fetch(py).into());
        }
        Ok(array)
    }
}

/// # Safety
/// `data` is null, or points to the array's elements for as long as it lives.
unsafe fn new_array<'py>(
    descriptor: Bound<'py, PyArrayDescr>,
    shape: &[usize],
    data: *mut c_void,
) -> PyResult<Bound<'py, PyAny>> {
    let py = descriptor.py();
    let flags = if data.is_null() { 0 } else { NPY_ARRAY_WRITEABLE };
    // SAFETY: `npy_intp` has the size of `usize`, and NumPy only reads the sizes. It takes over the descriptor.
    unsafe {
        let class = npyffi::get_type_object(py, NpyTypes::PyArray_Type);
        let rank = shape.len() as c_int;
        let sizes = shape.as_ptr().cast::<npy_intp>().cast_mut();
        let (strides, parent) = (ptr::null_mut(), ptr::null_mut());
        let descriptor = descriptor.into_dtype_ptr();
        let array = PY_ARRAY_API.PyArray_NewFromDescr(py, class, descriptor, rank, sizes, strides, data, flags, parent);
        Bound::from_owned_ptr_or_err(py, array)
    }
}
