//! `TFE_TensorHandle`.

use std::ffi::{c_char, c_int};
use std::ptr::{null, null_mut};
use std::sync::Arc;

use tfgraph_graph_ir::{Result, Tensor, require};

use super::TFE_Context;
use crate::boundary::{borrow, from_handle, guarded, into_handle, quietly, text};
use crate::devices::CPU;
use crate::operation::item;
use crate::status::TF_Status;
use crate::tensor::{TF_DataType, TF_Tensor};

/// A value that eager ops take and give. Release it with `TFE_DeleteTensorHandle`.
pub struct TFE_TensorHandle {
    pub(super) tensor: Tensor,
}

impl TFE_TensorHandle {
    pub(super) fn new(tensor: Tensor) -> *mut Self {
        Arc::into_raw(Arc::new(Self { tensor })).cast_mut()
    }

    /// A further owner of a handle that [`new`](Self::new) made.
    pub(super) unsafe fn share(handle: *const Self) -> Result<Arc<Self>> {
        unsafe {
            borrow(handle)?;
            Arc::increment_strong_count(handle);
            Ok(Arc::from_raw(handle))
        }
    }
}

/// How a tensor is laid out on its device, which for a CPU is its shape. Release it with `TFE_DeleteTensorDebugInfo`.
pub struct TFE_TensorDebugInfo {
    shape: Vec<usize>,
}

pub(super) fn check_device(name: &str) -> Result<()> {
    let is_here = |part: &str| {
        let part = part.to_lowercase();
        matches!(
            part.trim_start_matches("device:").trim_end_matches(":*").trim_end_matches(":0"),
            "" | "cpu" | "job:localhost" | "replica" | "task"
        )
    };
    require!(name.split('/').all(is_here), "there is no device {name:?}: the only one is {CPU:?}");
    Ok(())
}

/// The handle shares the tensor's memory.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_NewTensorHandle(t: *const TF_Tensor, status: *mut TF_Status) -> *mut TFE_TensorHandle {
    unsafe { guarded(status, null_mut(), || borrow(t)?.lend().map(TFE_TensorHandle::new)) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_DeleteTensorHandle(h: *mut TFE_TensorHandle) {
    if !h.is_null() {
        drop(unsafe { Arc::from_raw(h) });
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_TensorHandleDataType(h: *mut TFE_TensorHandle) -> TF_DataType {
    unsafe { h.as_ref().map_or(0, |h| h.tensor.dtype().number()) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_TensorHandleNumDims(h: *mut TFE_TensorHandle, status: *mut TF_Status) -> c_int {
    unsafe { guarded(status, -1, || Ok(borrow(h)?.tensor.shape().len() as c_int)) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_TensorHandleNumElements(h: *mut TFE_TensorHandle, status: *mut TF_Status) -> i64 {
    unsafe { guarded(status, -1, || Ok(borrow(h)?.tensor.len() as i64)) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_TensorHandleDim(
    h: *mut TFE_TensorHandle,
    dim_index: c_int,
    status: *mut TF_Status,
) -> i64 {
    unsafe { guarded(status, -1, || Ok(item(borrow(h)?.tensor.shape(), dim_index)? as i64)) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_TensorHandleDeviceName(h: *mut TFE_TensorHandle, status: *mut TF_Status) -> *const c_char {
    unsafe { guarded(status, null(), || borrow(h).map(|_| CPU.as_ptr())) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_TensorHandleBackingDeviceName(
    h: *mut TFE_TensorHandle,
    status: *mut TF_Status,
) -> *const c_char {
    unsafe { TFE_TensorHandleDeviceName(h, status) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_TensorHandleCopySharingTensor(
    h: *mut TFE_TensorHandle,
    status: *mut TF_Status,
) -> *mut TFE_TensorHandle {
    unsafe { guarded(status, null_mut(), || Ok(Arc::into_raw(TFE_TensorHandle::share(h)?).cast_mut())) }
}

/// A tensor with the value, for the caller to release.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_TensorHandleResolve(h: *mut TFE_TensorHandle, status: *mut TF_Status) -> *mut TF_Tensor {
    unsafe { guarded(status, null_mut(), || TF_Tensor::new(borrow(h)?.tensor.clone()).map(into_handle)) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_TensorHandleCopyToDevice(
    h: *mut TFE_TensorHandle,
    ctx: *mut TFE_Context,
    device_name: *const c_char,
    status: *mut TF_Status,
) -> *mut TFE_TensorHandle {
    unsafe {
        guarded(status, null_mut(), || {
            borrow(ctx)?;
            check_device(text(device_name)?)?;
            Ok(TFE_TensorHandle::new(borrow(h)?.tensor.clone()))
        })
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_TensorHandleTensorDebugInfo(
    h: *mut TFE_TensorHandle,
    status: *mut TF_Status,
) -> *mut TFE_TensorDebugInfo {
    unsafe {
        guarded(status, null_mut(), || {
            Ok(into_handle(TFE_TensorDebugInfo { shape: borrow(h)?.tensor.shape().to_vec() }))
        })
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_DeleteTensorDebugInfo(debug_info: *mut TFE_TensorDebugInfo) {
    unsafe { drop(from_handle(debug_info)) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_TensorDebugInfoOnDeviceNumDims(debug_info: *mut TFE_TensorDebugInfo) -> c_int {
    unsafe { debug_info.as_ref().map_or(-1, |info| info.shape.len() as c_int) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_TensorDebugInfoOnDeviceDim(debug_info: *mut TFE_TensorDebugInfo, dim_index: c_int) -> i64 {
    unsafe { quietly(-1, || Ok(item(&borrow(debug_info)?.shape, dim_index)? as i64)) }
}
