//! The names of a checkpoint's files, and writing a file so that it appears whole or not at all.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;
use tfgraph_graph_ir::{Error, Result};

fn with_suffix(prefix: &Path, suffix: &str) -> PathBuf {
    let mut name = prefix.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

pub(crate) fn index_path(prefix: &Path) -> PathBuf {
    with_suffix(prefix, ".index")
}

pub(crate) fn shard_path(prefix: &Path, shard: i32, count: i32) -> PathBuf {
    with_suffix(prefix, &format!(".data-{shard:05}-of-{count:05}"))
}

/// A temporary file in the folder of `path`, which is made if need be.
pub(crate) fn draft(path: &Path) -> Result<NamedTempFile> {
    let folder = path.parent().unwrap_or(Path::new(""));
    std::fs::create_dir_all(folder).map_err(|error| Error::io(folder, error))?;
    // `make_in` keeps the usual permissions, where `tempfile_in` would make the file private.
    tempfile::Builder::new().make_in(folder, |draft| File::create_new(draft)).map_err(|error| Error::io(path, error))
}

pub(crate) fn draft_with(path: &Path, contents: &[u8]) -> Result<NamedTempFile> {
    let mut file = draft(path)?;
    file.write_all(contents).map_err(|error| Error::io(path, error))?;
    Ok(file)
}

pub(crate) fn publish(draft: NamedTempFile, path: &Path) -> Result<()> {
    draft.persist(path).map(drop).map_err(|failure| Error::io(path, failure.error))
}

/// Replaces the file at `path` in one step, making its folder if need be.
pub fn write_whole(path: &Path, contents: &[u8]) -> Result<()> {
    publish(draft_with(path, contents)?, path)
}
