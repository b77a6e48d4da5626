//! Files and folders that are made under a hidden name, and take the place of another once they are whole.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

/// The drafts that exist now.
static DRAFTS: Mutex<BTreeSet<PathBuf>> = Mutex::new(BTreeSet::new());
/// Held over renames that belong together. It is taken before `DRAFTS`.
static RENAMING: Mutex<()> = Mutex::new(());

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A hidden file or folder, which is removed when this is dropped.
#[derive(Debug)]
pub struct Draft {
    path: PathBuf,
}

impl Draft {
    /// An empty file beside `destination`, which only those may read who may read the file there.
    pub fn file(destination: &Path) -> io::Result<(Self, File)> {
        let mut options = File::options();
        options.read(true).write(true).create_new(true);
        #[cfg(unix)]
        if destination.symlink_metadata().is_ok_and(|old| old.is_file()) {
            std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
        }
        let (draft, file) = Self::make(destination, |path| options.open(path))?;
        inherit_access(draft.path(), destination)?;
        Ok((draft, file))
    }

    /// An empty, private folder beside `destination`.
    pub fn folder(destination: &Path) -> io::Result<Self> {
        let mut builder = fs::DirBuilder::new();
        #[cfg(unix)]
        std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
        Self::make(destination, |path| builder.create(path)).map(|(draft, ())| draft)
    }

    fn make<T>(destination: &Path, create: impl FnMut(&Path) -> io::Result<T>) -> io::Result<(Self, T)> {
        let mut drafts = locked(&DRAFTS);
        let named = tempfile::Builder::new().prefix(".tfgraph").make_in(folder_of(destination), create)?;
        let (made, path) = named.keep()?;
        drafts.insert(path.clone());
        Ok((Self { path }, made))
    }

    /// Where it lies.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Puts a file in the place of `destination`, in one step, once all that was written to `file` is on the disk.
    pub fn publish(self, file: &File, destination: &Path) -> io::Result<()> {
        file.sync_all()?;
        fs::rename(&self.path, destination)?;
        sync_folder(folder_of(destination));
        Ok(())
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        let mut drafts = locked(&DRAFTS);
        remove(&self.path);
        drafts.remove(&self.path);
    }
}

/// A draft that was published is gone already.
fn remove(path: &Path) {
    let _ = if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) };
}

/// Runs renames that [`abandon_drafts`] must not come between.
pub fn uninterrupted<T>(renames: impl FnOnce() -> T) -> T {
    let _renaming = locked(&RENAMING);
    renames()
}

/// For a process that is about to end: removes all drafts, and blocks every thread that would make or drop one.
pub fn abandon_drafts() {
    abandon(locked(&RENAMING), locked(&DRAFTS));
}

/// As [`abandon_drafts`], for a thread that may itself be amid renames or making a draft. The drafts then stay.
pub fn try_abandon_drafts() {
    if let (Ok(renaming), Ok(drafts)) = (RENAMING.try_lock(), DRAFTS.try_lock()) {
        abandon(renaming, drafts);
    }
}

fn abandon(renaming: MutexGuard<'_, ()>, drafts: MutexGuard<'_, BTreeSet<PathBuf>>) {
    for path in drafts.iter() {
        // Under another name, a folder gets no more files from the thread that is filling it.
        let moved = path.with_added_extension("gone");
        remove(if fs::rename(path, &moved).is_ok() { &moved } else { path });
    }
    std::mem::forget((renaming, drafts));
}

/// Gives `new` the mode of `old`, if that is of its kind, and also its owner and group as far as we may.
pub fn inherit_access(new: &Path, old: &Path) -> io::Result<()> {
    let kind = new.metadata()?.file_type();
    let Some(old) = old.symlink_metadata().ok().filter(|old| old.file_type() == kind) else { return Ok(()) };
    #[cfg(unix)]
    {
        use std::os::unix::fs::{MetadataExt, chown};
        let _ = chown(new, Some(old.uid()), Some(old.gid())).or_else(|_| chown(new, None, Some(old.gid())));
    }
    if new.metadata()?.permissions() == old.permissions() {
        Ok(())
    } else {
        fs::set_permissions(new, old.permissions())
    }
}

/// Makes the names in a folder outlast a loss of power. Not every system can, and the files are whole regardless.
pub fn sync_folder(folder: &Path) {
    let _ = File::open(folder).and_then(|folder| folder.sync_all());
}

pub(crate) fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}
