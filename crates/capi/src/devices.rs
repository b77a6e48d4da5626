//! The list of devices, which is always one CPU.

use std::ffi::{CStr, c_char, c_int};
use std::ptr::{null, null_mut};

use tfgraph_graph_ir::require;

use crate::boundary::{borrow, from_handle, guarded, into_handle};
use crate::session::TF_Session;
use crate::status::TF_Status;

pub(crate) const CPU: &CStr = c"/job:localhost/replica:0/task:0/device:CPU:0";

/// The nominal size that TensorFlow reports for any CPU.
const CPU_MEMORY_BYTES: i64 = 256 << 20;

/// The devices of a session or context. Release it with `TF_DeleteDeviceList`.
pub struct TF_DeviceList {
    /// Tells one session's device from another's.
    incarnation: u64,
}

impl TF_DeviceList {
    pub(crate) unsafe fn of<T>(owner: *const T, status: *mut TF_Status) -> *mut Self {
        unsafe {
            guarded(status, null_mut(), || {
                borrow(owner).map(|_| into_handle(Self { incarnation: owner.addr() as u64 }))
            })
        }
    }
}

unsafe fn describe<T>(
    list: *const TF_DeviceList,
    index: c_int,
    status: *mut TF_Status,
    on_error: T,
    property: fn(&TF_DeviceList) -> T,
) -> T {
    unsafe {
        guarded(status, on_error, || {
            require!(index == 0, "index out of bounds: there is no device {index}");
            borrow(list).map(property)
        })
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_SessionListDevices(session: *mut TF_Session, status: *mut TF_Status) -> *mut TF_DeviceList {
    unsafe { TF_DeviceList::of(session, status) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_DeleteDeviceList(list: *mut TF_DeviceList) {
    unsafe { drop(from_handle(list)) }
}

#[unsafe(no_mangle)]
pub extern "C" fn TF_DeviceListCount(list: *const TF_DeviceList) -> c_int {
    (!list.is_null()).into()
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_DeviceListName(
    list: *const TF_DeviceList,
    index: c_int,
    status: *mut TF_Status,
) -> *const c_char {
    unsafe { describe(list, index, status, null(), |_| CPU.as_ptr()) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_DeviceListType(
    list: *const TF_DeviceList,
    index: c_int,
    status: *mut TF_Status,
) -> *const c_char {
    unsafe { describe(list, index, status, null(), |_| c"CPU".as_ptr()) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_DeviceListMemoryBytes(
    list: *const TF_DeviceList,
    index: c_int,
    status: *mut TF_Status,
) -> i64 {
    unsafe { describe(list, index, status, -1, |_| CPU_MEMORY_BYTES) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_DeviceListIncarnation(
    list: *const TF_DeviceList,
    index: c_int,
    status: *mut TF_Status,
) -> u64 {
    unsafe { describe(list, index, status, 0, |list| list.incarnation) }
}
