//! `TFE_TensorHandle`.

use std::ffi::{c_char, c_int};
use std::ptr::{null, null_mut};

use tfgraph_graph_ir::{Result, Tensor, require};

use super::TFE_Context;
use crate::boundary::{borrow, from_handle, guarded, into_handle, text};
use crate::devices::CPU;
use crate::operation::item;
use crate::status::TF_Status;
use crate::tensor::{TF_DataType, TF_Tensor};

/// A value that eager ops take and give. Release it with `TFE_DeleteTensorHandle`.
#[derive(Clone)]
pub struct TFE_TensorHandle {
    pub(super) tensor: Tensor,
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
    unsafe { guarded(status, null_mut(), || Ok(into_handle(TFE_TensorHandle { tensor: borrow(t)?.lend()? }))) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_DeleteTensorHandle(h: *mut TFE_TensorHandle) {
    unsafe { drop(from_handle(h)) }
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
    unsafe { guarded(status, null_mut(), || borrow(h).cloned().map(into_handle)) }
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
            borrow(ctx).and(check_device(text(device_name)?)).and(borrow(h)).cloned().map(into_handle)
        })
    }
}
