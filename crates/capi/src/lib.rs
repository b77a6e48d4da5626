//! `libtfgraph`: TensorFlow 2.22's C API. An entry point converts, calls once and converts back.
//!
//! # Safety
//!
//! Every function has the contract of its namesake in TensorFlow's headers: each pointer is NULL or points to what
//! its type says, alive for the call, with as many elements as its count says. That contract is what makes every
//! `unsafe` block in an entry point sound, so those blocks do not repeat it. NULL is checked for; so are indices.
#![allow(non_camel_case_types, non_snake_case, clippy::missing_safety_doc, clippy::undocumented_unsafe_blocks)]
// Symbols are exported by `no_mangle`, not through Rust paths.
#![allow(unreachable_pub)]

mod boundary;
mod buffer;
mod graph;
mod import;
mod session;
mod status;
mod tensor;
mod tstring;

/// The TensorFlow version whose ABI this is, then ours.
#[unsafe(no_mangle)]
pub extern "C" fn TF_Version() -> *const std::ffi::c_char {
    concat!("2.22.0+tfgraph.", env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}
