//! Reading a checkpoint's tensors without a graph.

use std::ffi::{CString, OsStr, c_char, c_int};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::ptr::{null, null_mut};

use tfgraph_checkpoint::{Checkpoint, local_path};
use tfgraph_graph_ir::{DType, Result, Shape, require};

use crate::boundary::{borrow, c_bytes, c_string, fill, from_handle, guarded, into_handle, quietly, text};
use crate::status::TF_Status;
use crate::tensor::{TF_DataType, TF_Tensor};

/// An open checkpoint.
pub struct TF_CheckpointReader {
    checkpoint: Checkpoint,
    /// In order.
    names: Vec<CString>,
}

unsafe fn header(reader: *mut TF_CheckpointReader, name: *const c_char) -> Result<(DType, Shape)> {
    unsafe { borrow(reader)?.checkpoint.header(text(name)?) }
}

/// `filename` is a checkpoint's prefix, or the file of one in the first format.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_NewCheckpointReader(
    filename: *const c_char,
    status: *mut TF_Status,
) -> *mut TF_CheckpointReader {
    unsafe {
        guarded(status, null_mut(), || {
            let checkpoint = Checkpoint::open(local_path(Path::new(OsStr::from_bytes(c_bytes(filename)?)))?)?;
            let mut names: Vec<CString> = checkpoint.names().map(c_string).collect();
            names.sort();
            Ok(into_handle(TF_CheckpointReader { checkpoint, names }))
        })
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_DeleteCheckpointReader(reader: *mut TF_CheckpointReader) {
    unsafe { from_handle(reader) };
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_CheckpointReaderSize(reader: *mut TF_CheckpointReader) -> c_int {
    unsafe { reader.as_ref() }.map_or(0, |reader| reader.names.len() as c_int)
}

/// A name that the reader owns; NULL for an index out of range.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_CheckpointReaderGetVariable(
    reader: *mut TF_CheckpointReader,
    index: c_int,
) -> *const c_char {
    unsafe { reader.as_ref() }.and_then(|reader| reader.names.get(index as usize)).map_or(null(), |name| name.as_ptr())
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_CheckpointReaderHasTensor(reader: *mut TF_CheckpointReader, name: *const c_char) -> c_int {
    quietly(0, || unsafe { header(reader, name) }.map(|_| 1))
}

/// 0 if there is no such tensor.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_CheckpointReaderGetVariableDataType(
    reader: *mut TF_CheckpointReader,
    name: *const c_char,
) -> TF_DataType {
    quietly(0, || Ok(unsafe { header(reader, name) }?.0.number()))
}

/// -1 if there is no such tensor.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_CheckpointReaderGetVariableNumDims(
    reader: *mut TF_CheckpointReader,
    name: *const c_char,
) -> c_int {
    quietly(-1, || Ok(unsafe { header(reader, name) }?.1.len() as c_int))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_CheckpointReaderGetVariableShape(
    reader: *mut TF_CheckpointReader,
    name: *const c_char,
    dims: *mut i64,
    num_dims: c_int,
    status: *mut TF_Status,
) {
    unsafe {
        guarded(status, (), || {
            let (_, shape) = header(reader, name)?;
            require!(
                shape.len() as c_int == num_dims,
                "Expected rank is {num_dims} but actual rank is {}",
                shape.len()
            );
            fill(dims, num_dims, shape.iter().map(|&size| size as i64)).map(drop)
        })
    }
}

/// The caller frees it with `TF_DeleteTensor`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_CheckpointReaderGetTensor(
    reader: *mut TF_CheckpointReader,
    name: *const c_char,
    status: *mut TF_Status,
) -> *mut TF_Tensor {
    unsafe {
        guarded(status, null_mut(), || TF_Tensor::new(borrow(reader)?.checkpoint.read(text(name)?)?).map(into_handle))
    }
}
