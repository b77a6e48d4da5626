//! Ops that are written in C, against TensorFlow's `ops.h` and `kernels.h`.

mod construction;
mod context;
mod definition;
mod kernels;
mod library;
mod shapes;
mod spec;

/// Text that is not NUL-terminated.
#[repr(C)]
pub struct TF_StringView {
    pub data: *const std::ffi::c_char,
    pub len: usize,
}

impl TF_StringView {
    fn of(text: &str) -> Self {
        Self { data: text.as_ptr().cast(), len: text.len() }
    }
}
