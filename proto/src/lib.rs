//! Protocol buffer messages that are wire-compatible with TensorFlow's.
//!
//! `bytes` fields are [`bytes::Bytes`], so decoding from a `Bytes` copies no tensor data, and maps are `BTreeMap`s, so
//! encoding is deterministic. Debug information, object graphs and type specs stay encoded, in `bytes` fields.

pub mod text;
pub mod wire;

#[allow(clippy::all, missing_docs)]
mod messages {
    include!(concat!(env!("OUT_DIR"), "/tensorflow.rs"));
}

pub use messages::*;
pub use prost::{DecodeError, Message};
