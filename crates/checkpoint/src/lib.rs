//! TensorFlow's checkpoints ("tensor bundles"): `PREFIX.index` lists tensors, and `PREFIX.data-*` shards hold them.
//!
//! This crate knows nothing of graphs. Every tensor that is read, not [mapped](Mapping), is checked against its
//! checksum, and every file appears whole or not at all.
//!
//! ```
//! use tfgraph_checkpoint::{Checkpoint, Writer};
//! use tfgraph_graph_ir::Tensor;
//!
//! let folder = tempfile::tempdir()?;
//! let mut writer = Writer::create(folder.path().join("model"))?;
//! writer.add("bias", &Tensor::from([0.5f32, 1.5]))?;
//! writer.finish()?;
//! assert_eq!(Checkpoint::open(folder.path().join("model"))?.read("bias")?, Tensor::from([0.5f32, 1.5]));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
#![deny(unsafe_code)]
#![warn(missing_docs)]

mod checksum;
#[doc(hidden)]
pub mod draft;
mod files;
mod first_format;
mod index;
mod install;
mod mapping;
mod reader;
mod records;
mod shard;
mod slice;
mod strings;
mod table;
mod variants;
mod writer;

#[doc(hidden)]
pub use self::files::{local_path, write_whole};
#[doc(hidden)]
pub use self::first_format::write_first_format;
pub use self::mapping::Mapping;
pub use self::reader::Checkpoint;
#[doc(hidden)]
pub use self::records::Records;
pub use self::slice::Slice;
pub use self::writer::{Writer, merge};
