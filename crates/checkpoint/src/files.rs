//! The names of a checkpoint's files, and writing a file so that it appears whole or not at all.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use tfgraph_graph_ir::{Error, Result, error};

use crate::draft::{Draft, folder_of};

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

/// The path that a name stands for, which may be a `file://` URI. TensorFlow's other schemes are refused.
pub fn local_path(name: &Path) -> Result<&Path> {
    let is_scheme = |scheme: &str| {
        scheme.starts_with(|first: char| first.is_ascii_alphabetic())
            && scheme.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '.')
    };
    match name.to_str().and_then(|name| name.split_once("://")) {
        // A host's name is ignored.
        Some(("file", rest)) => Ok(Path::new(rest.find('/').map_or("", |start| &rest[start..]))),
        Some((scheme, _)) if is_scheme(scheme) => {
            Err(error!(Unimplemented, "File system scheme '{scheme}' not implemented: {name:?} is not a local file"))
        }
        _ => Ok(name),
    }
}

/// An empty draft of the file at `path`, whose folder is made if need be.
pub(crate) fn draft(path: &Path) -> Result<(Draft, File)> {
    let folder = folder_of(path);
    std::fs::create_dir_all(folder).map_err(|error| Error::io(folder, error))?;
    Draft::file(path).map_err(|error| Error::io(path, error))
}

/// Replaces the file at `path` in one step, making its folder if need be.
pub fn write_whole(path: &Path, contents: &[u8]) -> Result<()> {
    let (draft, mut file) = draft(path)?;
    file.write_all(contents).and_then(|()| draft.publish(&file, path)).map_err(|error| Error::io(path, error))
}
