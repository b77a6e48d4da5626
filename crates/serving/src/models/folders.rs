//! The versions of a model on disk.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};

use tfgraph_graph_ir::{Error, Result, error};

/// The version of a SavedModel that has no numbered folder.
const ONLY_VERSION: i64 = 1;

pub(super) fn versions_under(base: &Path) -> Result<BTreeMap<i64, PathBuf>> {
    if base.to_string_lossy().contains("://") {
        return Err(error!(Unimplemented, "{}: only local folders can be served", base.display()));
    }
    let unreadable = |cause| Error::io(base, cause).about("Could not find base path");
    let mut folders = Vec::new();
    for entry in base.read_dir().map_err(unreadable)? {
        let folder = entry.map_err(unreadable)?.path();
        let number = folder.file_name().and_then(|name| name.to_str()?.parse::<i64>().ok());
        if let Some(number) = number.filter(|_| folder.is_dir()) {
            folders.push((number, folder));
        }
    }
    if folders.is_empty() && ["saved_model.pb", "saved_model.pbtxt"].iter().any(|name| base.join(name).exists()) {
        folders.push((ONLY_VERSION, base.into()));
    }
    // Of `7` and `007`, always the same one.
    folders.sort();
    Ok(folders.into_iter().collect())
}

/// Changes when a version's folder moves, or one of the model's files appears, grows or is written.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Fingerprint(u64);

impl Fingerprint {
    pub(super) fn of(folder: &Path) -> Self {
        let mut files = Vec::from(["saved_model.pb", "saved_model.pbtxt"].map(|name| folder.join(name)));
        for part in ["variables", "assets", "assets.extra"] {
            files.extend(folder.join(part).read_dir().into_iter().flatten().flatten().map(|entry| entry.path()));
        }
        files.sort();

        let mut hasher = DefaultHasher::new();
        for file in files {
            let state = file.metadata().map(|metadata| (metadata.len(), metadata.modified().ok()));
            (file, state.ok()).hash(&mut hasher);
        }
        Self(hasher.finish())
    }
}
