//! `libtfgraph`: TensorFlow 2.22's C API. An entry point converts, calls once and converts back.
//!
//! # Safety
//!
//! Every function has the contract of its namesake in TensorFlow's headers: each pointer is NULL or points to what
//! its type says, alive for the call, with as many elements as its count says. That contract is what makes every
//! `unsafe` block in an entry point sound, so those blocks do not repeat it. NULL is checked for; so are indices.
#![allow(non_camel_case_types, non_snake_case, clippy::missing_safety_doc, clippy::undocumented_unsafe_blocks)]
// Symbols are exported by `no_mangle`, not through Rust paths.
#![allow(unreachable_pub, missing_debug_implementations)]

mod attr_values;
mod attrs;
mod boundary;
mod buffer;
mod checkpoint_reader;
mod deprecated_session;
mod description;
mod devices;
mod eager;
mod edit;
mod experimental;
mod export;
mod extensions;
mod function;
mod gradients;
mod graph;
mod import;
mod operation;
mod partial_run;
mod plugin;
mod session;
mod shapes;
mod status;
mod step_stats;
mod tensor;
mod to_function;
mod tstring;
mod unsupported;
mod while_loop;

/// The TensorFlow version whose ABI this is, then ours.
#[unsafe(no_mangle)]
pub extern "C" fn TF_Version() -> *const std::ffi::c_char {
    concat!("2.22.0+tfgraph.", env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}
