//! `TF_Buffer`.

use std::ffi::c_void;
use std::ptr::{null, null_mut};

use tfgraph_graph_ir::proto::Encoded;
use tfgraph_graph_ir::{Result, error, require};

use crate::boundary::{array, borrow, borrow_mut, from_handle, into_handle, quietly};

/// Bytes, usually an encoded protobuf message, and the function that releases them, if any.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct TF_Buffer {
    pub data: *const c_void,
    pub length: usize,
    pub data_deallocator: Option<unsafe extern "C" fn(data: *mut c_void, length: usize)>,
}

unsafe extern "C" fn release(data: *mut c_void, _: usize) {
    unsafe { libc::free(data) }
}

impl TF_Buffer {
    pub(crate) const EMPTY: Self = Self { data: null(), length: 0, data_deallocator: None };

    pub(crate) fn copy_of(bytes: &[u8]) -> Result<Self> {
        // SAFETY: the new block is at least as long as `bytes`, and is checked before it is written.
        let data = unsafe { libc::malloc(bytes.len().max(1)) };
        if data.is_null() {
            return Err(error!(ResourceExhausted, "cannot allocate a buffer of {} bytes", bytes.len()));
        }
        unsafe { data.cast::<u8>().copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
        Ok(Self { data, length: bytes.len(), data_deallocator: Some(release) })
    }

    pub(crate) unsafe fn bytes<'a>(buffer: *const Self) -> Result<&'a [u8]> {
        unsafe { borrow(buffer).and_then(|buffer| array(buffer.data.cast(), buffer.length)) }
    }

    pub(crate) unsafe fn check_empty<'a>(buffer: *mut Self) -> Result<&'a mut Self> {
        let buffer = unsafe { borrow_mut(buffer) }?;
        require!(buffer.data.is_null(), "Passing non-empty TF_Buffer is invalid.");
        Ok(buffer)
    }

    /// Fills a caller's buffer, which must be empty.
    pub(crate) unsafe fn fill(buffer: *mut Self, bytes: &[u8]) -> Result<()> {
        let buffer = unsafe { Self::check_empty(buffer) }?;
        *buffer = Self::copy_of(bytes)?;
        Ok(())
    }

    /// As `fill`, with the one copy of the message's tensors.
    pub(crate) unsafe fn fill_with(buffer: *mut Self, message: &Encoded) -> Result<()> {
        let buffer = unsafe { Self::check_empty(buffer) }?;
        let length = message.len();
        let refused = || error!(ResourceExhausted, "cannot allocate a buffer of {length} bytes");
        // SAFETY: the new block is zeroed and at least `length` bytes long, and is checked before it is written.
        let data = unsafe { libc::calloc(length.max(1), 1) };
        if data.is_null() {
            return Err(refused());
        }
        *buffer = Self { data, length, data_deallocator: Some(release) };
        let mut bytes = unsafe { std::slice::from_raw_parts_mut(data.cast::<u8>(), length) };
        message.write_to(&mut bytes).map_err(|_| refused())
    }
}

/// An empty buffer, for a function to fill. Release it with `TF_DeleteBuffer`.
#[unsafe(no_mangle)]
pub extern "C" fn TF_NewBuffer() -> *mut TF_Buffer {
    into_handle(TF_Buffer::EMPTY)
}

/// A buffer with a copy of these bytes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_NewBufferFromString(proto: *const c_void, proto_len: usize) -> *mut TF_Buffer {
    quietly(null_mut(), || TF_Buffer::copy_of(unsafe { array(proto.cast(), proto_len) }?).map(into_handle))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_DeleteBuffer(buffer: *mut TF_Buffer) {
    if let Some(TF_Buffer { data, length, data_deallocator: Some(release) }) = unsafe { from_handle(buffer) }.as_deref()
    {
        unsafe { release(data.cast_mut(), *length) };
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_GetBuffer(buffer: *mut TF_Buffer) -> TF_Buffer {
    unsafe { buffer.as_ref() }.copied().unwrap_or(TF_Buffer::EMPTY)
}
