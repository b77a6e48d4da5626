//! Laying tensors out in one shard.

use std::io::Write;
use std::path::PathBuf;

use tfgraph_graph_ir::{DType, Error, Result, Tensor, error, require};
use tfgraph_proto::BundleEntryProto;

use crate::index::{Index, entry_for};
use crate::{Slice, checksum, strings, variants};

/// The bytes of a checkpoint's only shard, and its index.
pub(crate) struct Shard<W> {
    /// For messages.
    pub(crate) path: PathBuf,
    pub(crate) index: Index,
    pub(crate) data: W,
    written: i64,
}

impl<W: Write> Shard<W> {
    pub(crate) fn new(path: PathBuf, data: W) -> Self {
        Self { path, index: Index { shard_count: 1, ..Index::default() }, data, written: 0 }
    }

    pub(crate) fn add_slice(&mut self, name: &str, slice: &Slice, part: &Tensor) -> Result<()> {
        require!(
            slice.shape()[..] == *part.shape(),
            "the slice of {name:?} has shape {:?}, but its value is {}",
            slice.shape(),
            part.describe()
        );
        if slice.shape() == slice.whole {
            return self.add(name.into(), part);
        }
        self.add(slice.key(name.as_bytes()), part)?;
        self.index.add(
            name.into(),
            BundleEntryProto { slices: vec![slice.to_proto()], ..entry_for(part.dtype(), &slice.whole) },
        )
    }

    pub(crate) fn add(&mut self, key: Vec<u8>, tensor: &Tensor) -> Result<()> {
        let encoded;
        let (bytes, crc) = match tensor.dtype() {
            DType::String => {
                encoded = strings::encode(tensor.as_slice()?)?;
                (&encoded.0[..], encoded.1)
            }
            DType::Variant => {
                encoded = variants::encode(tensor.as_slice()?)?;
                (&encoded.0[..], encoded.1)
            }
            DType::Resource => return Err(error!(Unimplemented, "a resource tensor cannot be saved")),
            _ => (tensor.bytes(), crc32c::crc32c(tensor.bytes())),
        };
        let (offset, size) = (self.written, bytes.len() as i64);
        self.data.write_all(bytes).map_err(|error| Error::io(&self.path, error))?;
        self.written += size;
        self.index.add(
            key,
            BundleEntryProto { offset, size, crc32c: checksum::mask(crc), ..entry_for(tensor.dtype(), tensor.shape()) },
        )
    }
}
