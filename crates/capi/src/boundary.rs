//! Crossing the C boundary: checked pointers in, statuses out, and no panic across.

use std::alloc::Layout;
use std::ffi::{CStr, CString, c_char, c_int};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Mutex, MutexGuard, Once, PoisonError};

use tfgraph_graph_ir::{Error, Result, error, invalid_argument};
use tfgraph_session::FlushDenormals;

use crate::status::TF_Status;

/// Locks a mutex, even if a thread panicked while it held it.
pub(crate) fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Runs the body of an entry point and reports how it ended in `status`, which may be NULL.
pub(crate) unsafe fn guarded<T>(status: *mut TF_Status, on_error: T, body: impl FnOnce() -> Result<T>) -> T {
    // This library's copy of `std` is its own, so its hook silences nobody else's panics.
    static SETUP: Once = Once::new();
    SETUP.call_once(|| {
        std::panic::set_hook(Box::new(|_| {}));
        // It cannot fail, since nothing has had the chance to take its names.
        #[cfg(feature = "text")]
        let _ = tfgraph_text::register();
    });
    let _mode = FlushDenormals::suspended();
    let result = catch_unwind(AssertUnwindSafe(body)).unwrap_or_else(|payload| {
        if let Some(refused) = payload.downcast_ref::<Layout>() {
            return Err(error!(ResourceExhausted, "cannot allocate {} bytes of memory", refused.size()));
        }
        let message = payload.downcast_ref::<String>().map(String::as_str).or(payload.downcast_ref::<&str>().copied());
        Err(error!(Internal, "a bug in tfgraph: {}", message.unwrap_or("no details")))
    });
    if let Some(status) = unsafe { status.as_mut() } {
        status.report(result.as_ref().err());
    }
    result.unwrap_or(on_error)
}

/// As [`guarded`], for a function that has no status.
pub(crate) fn quietly<T>(on_error: T, body: impl FnOnce() -> Result<T>) -> T {
    unsafe { guarded(std::ptr::null_mut(), on_error, body) }
}

/// A handle whose setters have no status, so the call that uses it reports their first mistake.
pub(crate) trait Builder: Sized {
    fn mistake(&mut self) -> &mut Option<Error>;

    unsafe fn change(this: *mut Self, change: impl FnOnce(&mut Self) -> Result<()>) {
        quietly((), || {
            let this = unsafe { borrow_mut(this) }?;
            if let Err(mistake) = change(this) {
                this.mistake().get_or_insert(mistake);
            }
            Ok(())
        });
    }
}

fn is_null<T>() -> Error {
    invalid_argument!("a pointer to {} is NULL", std::any::type_name::<T>().rsplit("::").next().unwrap_or_default())
}

pub(crate) unsafe fn borrow<'a, T>(pointer: *const T) -> Result<&'a T> {
    unsafe { pointer.as_ref() }.ok_or_else(is_null::<T>)
}

pub(crate) unsafe fn borrow_mut<'a, T>(pointer: *mut T) -> Result<&'a mut T> {
    unsafe { pointer.as_mut() }.ok_or_else(is_null::<T>)
}

/// Writes through a pointer to memory that may be uninitialized.
pub(crate) unsafe fn put<T>(pointer: *mut T, value: T) -> Result<()> {
    checked_len(pointer, 1).map(|_| unsafe { pointer.write(value) })
}

fn checked_len<T>(pointer: *const T, len: impl TryInto<usize>) -> Result<usize> {
    match len.try_into() {
        Ok(len) if len == 0 || !pointer.is_null() => Ok(len),
        Ok(_) => Err(is_null::<T>()),
        Err(_) => Err(invalid_argument!("a count is negative")),
    }
}

/// An array that may be NULL if it is empty.
pub(crate) unsafe fn array<'a, T>(pointer: *const T, len: impl TryInto<usize>) -> Result<&'a [T]> {
    checked_len(pointer, len)
        .map(|len| if len == 0 { &[][..] } else { unsafe { std::slice::from_raw_parts(pointer, len) } })
}

/// Writes up to `capacity` items into an array that may be uninitialized, and says how many.
pub(crate) unsafe fn fill<T>(
    pointer: *mut T,
    capacity: impl TryInto<usize>,
    items: impl IntoIterator<Item = T>,
) -> Result<c_int> {
    let written =
        (0..checked_len(pointer, capacity)?).zip(items).map(|(index, item)| unsafe { pointer.add(index).write(item) });
    Ok(written.count() as c_int)
}

pub(crate) unsafe fn c_bytes<'a>(pointer: *const c_char) -> Result<&'a [u8]> {
    if pointer.is_null() {
        Err(invalid_argument!("a string is NULL"))
    } else {
        Ok(unsafe { CStr::from_ptr(pointer) }.to_bytes())
    }
}

pub(crate) unsafe fn text<'a>(pointer: *const c_char) -> Result<&'a str> {
    std::str::from_utf8(unsafe { c_bytes(pointer) }?).map_err(|_| invalid_argument!("a name is not UTF-8"))
}

pub(crate) unsafe fn texts<'a>(pointers: *const *const c_char, count: c_int) -> Result<Vec<&'a str>> {
    unsafe { array(pointers, count)?.iter().map(|&pointer| text(pointer)).collect() }
}

/// Text for C, which cannot hold a NUL.
pub(crate) fn c_string(text: impl AsRef<[u8]>) -> CString {
    CString::new(text.as_ref().iter().map(|&byte| if byte == 0 { b' ' } else { byte }).collect::<Vec<_>>())
        .unwrap_or_default()
}

pub(crate) fn into_handle<T>(value: T) -> *mut T {
    Box::into_raw(Box::new(value))
}

/// Takes back what [`into_handle`] gave out; nothing for NULL.
pub(crate) unsafe fn from_handle<T>(handle: *mut T) -> Option<Box<T>> {
    (!handle.is_null()).then(|| unsafe { Box::from_raw(handle) })
}
