//! Writing and merging checkpoints.

use std::collections::BTreeMap;
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;
use tfgraph_graph_ir::{DType, Error, Result, Tensor, error, require};
use tfgraph_proto::BundleEntryProto;

use crate::files::{draft, draft_with, index_path, publish, shard_path};
use crate::index::{Index, entry_for};
use crate::{Checkpoint, Slice, checksum, strings};

/// Writes a checkpoint of one shard. Files of that name are untouched until [`finish`](Self::finish).
pub struct Writer {
    prefix: PathBuf,
    index: Index,
    data: BufWriter<NamedTempFile>,
    written: i64,
}

impl Writer {
    /// Starts a checkpoint whose files will start with `prefix`, making its folder if need be.
    pub fn create(prefix: impl Into<PathBuf>) -> Result<Self> {
        let prefix = prefix.into();
        let data = BufWriter::new(draft(&shard_path(&prefix, 0, 1))?);
        Ok(Self { prefix, index: Index { shard_count: 1, entries: BTreeMap::new() }, data, written: 0 })
    }

    /// Adds a whole tensor.
    pub fn add(&mut self, name: &str, tensor: &Tensor) -> Result<()> {
        self.store(name.into(), tensor)
    }

    /// Adds a part of a tensor.
    pub fn add_slice(&mut self, name: &str, slice: &Slice, part: &Tensor) -> Result<()> {
        require!(
            slice.shape()[..] == *part.shape(),
            "the slice of {name:?} has shape {:?}, but its value is {}",
            slice.shape(),
            part.describe()
        );
        if slice.shape() == slice.whole {
            return self.add(name, part);
        }
        self.store(slice.key(name.as_bytes()), part)?;
        self.index.add(
            name.into(),
            BundleEntryProto { slices: vec![slice.to_proto()], ..entry_for(part.dtype(), &slice.whole) },
        )
    }

    fn store(&mut self, key: Vec<u8>, tensor: &Tensor) -> Result<()> {
        let encoded;
        let (bytes, crc) = match tensor.dtype() {
            DType::String => {
                encoded = strings::encode(tensor.as_slice()?);
                (&encoded.0[..], encoded.1)
            }
            dtype if dtype.is_handle() => return Err(error!(Unimplemented, "a {dtype} tensor cannot be saved")),
            _ => (tensor.bytes(), crc32c::crc32c(tensor.bytes())),
        };
        let (offset, size) = (self.written, bytes.len() as i64);
        self.data.write_all(bytes).map_err(|error| Error::io(&shard_path(&self.prefix, 0, 1), error))?;
        self.written += size;
        self.index.add(
            key,
            BundleEntryProto { offset, size, crc32c: checksum::mask(crc), ..entry_for(tensor.dtype(), tensor.shape()) },
        )
    }

    /// Puts the files in place, once both are complete.
    pub fn finish(self) -> Result<()> {
        let (data_path, index_path) = (shard_path(&self.prefix, 0, 1), index_path(&self.prefix));
        let data = self.data.into_inner().map_err(|error| Error::io(&data_path, error.into_error()))?;
        let index = draft_with(&index_path, &self.index.encode())?;
        publish(data, &data_path)?;
        publish(index, &index_path)
    }
}

/// Makes one checkpoint of several, by moving their shards.
pub fn merge(prefixes: &[PathBuf], destination: &Path) -> Result<()> {
    let (mut merged, mut shards) = (Index { shard_count: 0, entries: BTreeMap::new() }, Vec::new());
    for prefix in prefixes {
        let Index { shard_count, entries } = Checkpoint::open(prefix)?.index;
        for path in (0..shard_count).map(|shard| shard_path(prefix, shard, shard_count)) {
            // A shard that is missing must be found out before any other has been moved.
            path.metadata().map_err(|error| Error::io(&path, error))?;
            shards.push(path);
        }
        for (key, entry) in entries {
            let shard_id = if entry.slices.is_empty() { merged.shard_count + entry.shard_id } else { 0 };
            merged.add(key, BundleEntryProto { shard_id, ..entry })?;
        }
        merged.shard_count = shards.len() as i32;
    }
    let index = draft_with(&index_path(destination), &merged.encode())?;
    for (shard, path) in (0..).zip(&shards) {
        std::fs::rename(path, shard_path(destination, shard, merged.shard_count))
            .map_err(|error| Error::io(path, error))?;
    }
    publish(index, &index_path(destination))?;
    for prefix in prefixes.iter().filter(|prefix| *prefix != destination) {
        // The merged checkpoint is complete whether or not this succeeds.
        let _ = std::fs::remove_file(index_path(prefix));
    }
    Ok(())
}
