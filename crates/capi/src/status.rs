//! `TF_Status`.

use std::collections::BTreeMap;
use std::ffi::{CString, c_char, c_int, c_void};

use tfgraph_graph_ir::{Code, Error};

use crate::boundary::{c_bytes, c_string, from_handle, into_handle};

/// One of the constants `TF_OK` to `TF_UNAUTHENTICATED`.
pub type TF_Code = c_int;

const OK: TF_Code = 0;
const CODES: [Code; 15] = [
    Code::Cancelled,
    Code::Unknown,
    Code::InvalidArgument,
    Code::DeadlineExceeded,
    Code::NotFound,
    Code::AlreadyExists,
    Code::PermissionDenied,
    Code::ResourceExhausted,
    Code::FailedPrecondition,
    Code::Aborted,
    Code::OutOfRange,
    Code::Unimplemented,
    Code::Internal,
    Code::Unavailable,
    Code::DataLoss,
];

/// How a call ended: a code and, unless that is `TF_OK`, a message.
#[derive(Default)]
pub struct TF_Status {
    code: TF_Code,
    message: Option<CString>,
    payloads: BTreeMap<CString, CString>,
}

impl TF_Status {
    fn set(&mut self, code: TF_Code, message: &[u8]) {
        *self = Self { code, message: (code != OK).then(|| c_string(message)), payloads: BTreeMap::new() };
    }

    /// What a client's function has set.
    pub(crate) fn to_result(&self) -> tfgraph_graph_ir::Result<()> {
        let Some(message) = &self.message else { return Ok(()) };
        let code = CODES.into_iter().find(|&code| code as TF_Code == self.code);
        Err(Error::new(code.unwrap_or(Code::Unknown), message.to_string_lossy()))
    }

    pub(crate) fn report(&mut self, error: Option<&Error>) {
        match error {
            Some(error) => self.set(error.code() as TF_Code, error.message().as_bytes()),
            None if self.code != OK => self.set(OK, b""),
            None => {}
        }
    }
}

/// A status that is `TF_OK`. Release it with `TF_DeleteStatus`.
#[unsafe(no_mangle)]
pub extern "C" fn TF_NewStatus() -> *mut TF_Status {
    into_handle(TF_Status::default())
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_DeleteStatus(status: *mut TF_Status) {
    drop(unsafe { from_handle(status) });
}

/// Sets the code and a copy of the message, and drops all payloads.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_SetStatus(status: *mut TF_Status, code: TF_Code, message: *const c_char) {
    // Copied first, since the message may be this status's own.
    let message = unsafe { c_bytes(message) }.unwrap_or_default().to_vec();
    if let Some(status) = unsafe { status.as_mut() } {
        status.set(code, &message);
    }
}

/// Attaches a value to a status, unless it is `TF_OK`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_SetPayload(status: *mut TF_Status, key: *const c_char, value: *const c_char) {
    if let (Some(status), Ok(key), Ok(value)) = unsafe { (status.as_mut(), c_bytes(key), c_bytes(value)) }
        && status.code != OK
    {
        status.payloads.insert(c_string(key), c_string(value));
    }
}

pub type TF_PayloadVisitor =
    Option<unsafe extern "C" fn(key: *const c_char, value: *const c_char, capture: *mut c_void)>;

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_ForEachPayload(status: *const TF_Status, visitor: TF_PayloadVisitor, capture: *mut c_void) {
    if let (Some(status), Some(visitor)) = (unsafe { status.as_ref() }, visitor) {
        status.payloads.iter().for_each(|(key, value)| unsafe { visitor(key.as_ptr(), value.as_ptr(), capture) });
    }
}

/// Sets the status that fits an `errno` value.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_SetStatusFromIOError(status: *mut TF_Status, error_code: c_int, context: *const c_char) {
    let context = String::from_utf8_lossy(unsafe { c_bytes(context) }.unwrap_or_default());
    let error =
        Error::new(code_of_errno(error_code), format!("{context}; {}", std::io::Error::from_raw_os_error(error_code)));
    if let Some(status) = unsafe { status.as_mut() } {
        status.report((error_code != 0).then_some(&error));
    }
}

fn code_of_errno(errno: c_int) -> Code {
    use libc::*;
    match errno {
        EINVAL | ENAMETOOLONG | E2BIG | EDESTADDRREQ | EDOM | EFAULT | EILSEQ | ENOPROTOOPT | ENOTSOCK | ENOTTY
        | EPROTOTYPE | ESPIPE => Code::InvalidArgument,
        ETIMEDOUT => Code::DeadlineExceeded,
        ENODEV | ENOENT | ENXIO | ESRCH => Code::NotFound,
        EEXIST | EADDRNOTAVAIL | EALREADY => Code::AlreadyExists,
        EPERM | EACCES | EROFS => Code::PermissionDenied,
        ENOTEMPTY | EISDIR | ENOTDIR | EADDRINUSE | EBADF | EBUSY | ECHILD | EISCONN | ENOTCONN | EPIPE | ETXTBSY => {
            Code::FailedPrecondition
        }
        ENOSPC | EDQUOT | EMFILE | EMLINK | ENFILE | ENOBUFS | ENOMEM => Code::ResourceExhausted,
        EFBIG | EOVERFLOW | ERANGE => Code::OutOfRange,
        ENOSYS | ENOTSUP | EAFNOSUPPORT | EPROTONOSUPPORT | EXDEV => Code::Unimplemented,
        EAGAIN | ECONNREFUSED | ECONNABORTED | ECONNRESET | EINTR | EHOSTUNREACH | ENETDOWN | ENETRESET
        | ENETUNREACH | ENOLCK => Code::Unavailable,
        EDEADLK | ESTALE => Code::Aborted,
        ECANCELED => Code::Cancelled,
        _ => Code::Unknown,
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_GetCode(status: *const TF_Status) -> TF_Code {
    unsafe { status.as_ref() }.map_or(Code::InvalidArgument as TF_Code, |status| status.code)
}

/// The message, valid until the status changes; empty for `TF_OK`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_Message(status: *const TF_Status) -> *const c_char {
    unsafe { status.as_ref() }.and_then(|status| status.message.as_deref()).unwrap_or(c"").as_ptr()
}
