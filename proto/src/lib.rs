//! Protocol buffer messages that are wire-compatible with TensorFlow's.
//!
//! `bytes` fields are [`bytes::Bytes`], so decoding from a `Bytes` copies no tensor data, and maps are `BTreeMap`s, so
//! encoding is deterministic. Debug information, object graphs and type specs stay encoded, in `bytes` fields.
//! Messages gain fields as TensorFlow's do, so build them with `..Default::default()`.
//!
//! ```
//! use tfgraph_proto::{GraphDef, Message, text};
//!
//! let bytes = text::parse("GraphDef", r#"node { name: "start" op: "NoOp" }"#)?;
//! assert_eq!(GraphDef::decode(&bytes[..])?.node[0].op, "NoOp");
//! assert!(text::print("GraphDef", &bytes)?.contains(r#"name: "start""#));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
#![forbid(unsafe_code)]
#![warn(missing_docs)]

pub mod text;
#[doc(hidden)]
pub mod wire;

#[allow(clippy::all, missing_docs)]
mod messages {
    include!(concat!(env!("OUT_DIR"), "/tensorflow.rs"));
}

pub use messages::*;
pub use prost::{DecodeError, Message};
