//! Writing and merging checkpoints.

use std::fs::File;
use std::io::BufWriter;
use std::path::{Path, PathBuf};

use tfgraph_graph_ir::{Error, Result, Tensor, require};
use tfgraph_proto::BundleEntryProto;

use crate::draft::Draft;
use crate::files::{draft, index_path, shard_path};
use crate::index::Index;
use crate::install::install;
use crate::shard::Shard;
use crate::{Checkpoint, Slice};

/// Writes a checkpoint of one shard. Files of that name are untouched until [`finish`](Self::finish).
pub struct Writer {
    prefix: PathBuf,
    shard: Shard<BufWriter<File>>,
    draft: Draft,
}

impl std::fmt::Debug for Writer {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Writer").field("prefix", &self.prefix).finish_non_exhaustive()
    }
}

impl Writer {
    /// Starts a checkpoint whose files will start with `prefix`, making its folder if need be.
    pub fn create(prefix: impl Into<PathBuf>) -> Result<Self> {
        let prefix = prefix.into();
        let path = shard_path(&prefix, 0, 1);
        let (draft, file) = draft(&path)?;
        Ok(Self { prefix, shard: Shard::new(path, BufWriter::new(file)), draft })
    }

    /// Adds a whole tensor. Each element of a variant tensor must be a `VariantTensorDataProto`.
    pub fn add(&mut self, name: &str, tensor: &Tensor) -> Result<()> {
        self.shard.add(name.into(), tensor)
    }

    /// Adds a part of a tensor.
    pub fn add_slice(&mut self, name: &str, slice: &Slice, part: &Tensor) -> Result<()> {
        self.shard.add_slice(name, slice, part)
    }

    /// Puts the files in place. A checkpoint that was there stays whole until this one is.
    pub fn finish(self) -> Result<()> {
        let Shard { path, index, data, .. } = self.shard;
        let file = data.into_inner().map_err(|error| error.into_error());
        file.and_then(|file| file.sync_all()).map_err(|error| Error::io(&path, error))?;
        install(index, &[self.draft.path().into()], &self.prefix)
    }
}

/// Makes one checkpoint of several, by moving their shards.
pub fn merge(prefixes: &[PathBuf], destination: &Path) -> Result<()> {
    let (mut merged, mut shards) = (Index::default(), Vec::new());
    for prefix in prefixes {
        let Index { shard_count, is_big_endian, entries } = Checkpoint::open(prefix)?.index;
        require!(
            shards.is_empty() || is_big_endian == merged.is_big_endian,
            "{} has another byte order than the checkpoints before it",
            prefix.display()
        );
        merged.is_big_endian = is_big_endian;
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
    install(merged, &shards, destination)?;
    for prefix in prefixes.iter().filter(|prefix| *prefix != destination) {
        // The merged checkpoint is complete whether or not this succeeds.
        let _ = std::fs::remove_file(index_path(prefix));
    }
    Ok(())
}
