//! What the kernels of one session share.

use std::any::Any;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use hashbrown::HashMap;
use tfgraph_checkpoint::Mapping;
use tfgraph_graph_ir::{BufferPool, Bytes, Error, Object, Result, error};

use crate::support::locked;

/// Which files a graph may touch. A model is a program: its ops can read and write any path they are given.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct FileAccess {
    /// Lifts all restrictions.
    pub anywhere: bool,
    /// Folders under which files may be read.
    pub readable: Vec<PathBuf>,
    /// Folders under which files may be read and written.
    pub writable: Vec<PathBuf>,
    /// Files that are read from memory, by their paths, before the disk is looked at.
    pub in_memory: BTreeMap<PathBuf, Bytes>,
    /// Has the large tensors of checkpoints mapped into memory and not read.
    pub mapping: Option<Mapping>,
}

impl FileAccess {
    /// No restriction, as in TensorFlow.
    pub fn anywhere() -> Self {
        Self { anywhere: true, ..Self::default() }
    }

    /// Fails unless a graph may read this file. Of a link, the target counts.
    pub(crate) fn check_read(&self, path: &Path) -> Result<()> {
        let check = |path: &Path| self.check(path, self.readable.iter().chain(&self.writable), "read");
        match path.canonicalize() {
            Ok(target) if path.is_symlink() => {
                check(&target).map_err(|error| error.at(format!("by the link {path:?}")))
            }
            _ => check(path),
        }
    }

    /// Fails unless a graph may write this file, or the files with this prefix. Writing replaces a link.
    pub(crate) fn check_write(&self, path: &Path) -> Result<()> {
        self.check(path, self.writable.iter(), "write")
    }

    /// Links among the folders of the path are resolved.
    fn check<'a>(&self, path: &Path, mut folders: impl Iterator<Item = &'a PathBuf>, verb: &str) -> Result<()> {
        if self.anywhere {
            return Ok(());
        }
        let absolute = std::path::absolute(path).map_err(|error| Error::io(path, error))?;
        let existing = absolute.ancestors().skip(1).find_map(|folder| Some((folder, folder.canonicalize().ok()?)));
        let inside = existing.is_some_and(|(folder, resolved)| {
            let climbs = absolute.components().skip(folder.components().count()).any(|part| part.as_os_str() == "..");
            !climbs && folders.any(|allowed| allowed.canonicalize().is_ok_and(|allowed| resolved.starts_with(allowed)))
        });
        if inside { Ok(()) } else { Err(error!(PermissionDenied, "the graph is not allowed to {verb} {path:?}")) }
    }
}

/// How many bits the constant weights of dense layers and convolutions have.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Precision {
    /// As many as the model gives them.
    #[default]
    Full,
    /// `f32` weights are rounded to `bfloat16`, and so are their inputs where the processor multiplies that type.
    /// Sums, and all other tensors, stay in `f32`.
    Bfloat16,
}

/// The state and limits that the kernels of one session share.
pub struct Environment {
    pub(crate) buffers: Arc<BufferPool>,
    files: FileAccess,
    pub(crate) is_strict: bool,
    pub(crate) precision: Precision,
    pub(crate) variable_writes: Arc<AtomicU64>,
    resources: Mutex<HashMap<(String, String), Object>>,
}

impl std::fmt::Debug for Environment {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Environment").field("buffers", &self.buffers).finish_non_exhaustive()
    }
}

impl Environment {
    /// An environment with no resources yet, whose kernels may allocate `memory_limit` bytes at a time.
    pub fn new(files: FileAccess, memory_limit: Option<usize>) -> Self {
        Self {
            buffers: BufferPool::new(memory_limit),
            files,
            is_strict: false,
            precision: Precision::Full,
            variable_writes: Arc::default(),
            resources: Mutex::default(),
        }
    }

    /// With `true`, kernels sum the products that define their op, and take no shortcut such as Winograd's.
    #[must_use]
    pub fn with_strict_arithmetic(self, is_strict: bool) -> Self {
        Self { is_strict, ..self }
    }

    /// Sets the precision of constant weights.
    #[must_use]
    pub fn with_precision(self, precision: Precision) -> Self {
        Self { precision, ..self }
    }

    /// The pool that kernels allocate from.
    pub fn buffers(&self) -> &Arc<BufferPool> {
        &self.buffers
    }

    /// A number that changes with every write to one of the session's variables.
    #[doc(hidden)]
    pub fn variable_writes(&self) -> u64 {
        self.variable_writes.load(Ordering::Acquire)
    }

    /// Every kernel that touches a file asks this first.
    pub fn files(&self) -> &FileAccess {
        &self.files
    }

    /// The resource with this name in this container, made by `make` if there is none. It lives as long as the
    /// session, so every plan sees the same one.
    pub fn resource<T: Any + Send + Sync>(
        &self,
        container: &str,
        name: &str,
        make: impl FnOnce() -> T,
    ) -> Result<Arc<T>> {
        let mut resources = locked(&self.resources);
        let resource = resources.entry((container.into(), name.into())).or_insert_with(|| Arc::new(make()));
        resource.clone().downcast().map_err(|_| error!(InvalidArgument, "resource {name:?} exists with another type"))
    }
}
