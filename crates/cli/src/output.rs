//! Printing, and writing files whole or not at all.

use std::fmt::Display;
use std::fs::File;
use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result, ensure};

/// Names from a model must not be able to steer the terminal.
fn as_text(text: impl Display) -> String {
    let escape = |c: char| if c.is_control() && c != '\n' { c.escape_default().to_string() } else { c.to_string() };
    text.to_string().chars().map(escape).collect()
}

/// Prints a line of the result.
pub(crate) fn print(line: impl Display) -> Result<()> {
    Ok(writeln!(std::io::stdout(), "{}", as_text(line))?)
}

/// Prints a line of a report. Nobody can be told if that fails.
pub(crate) fn report(line: impl Display) {
    let _ = writeln!(std::io::stderr(), "{}", as_text(line));
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// Fails early, before work whose result could not be saved.
pub(crate) fn check_destination(path: &Path) -> Result<()> {
    ensure!(
        folder_of(path).is_dir(),
        "cannot write {}: there is no folder {}",
        path.display(),
        folder_of(path).display()
    );
    Ok(())
}

/// Replaces the file at `path` once `write` has succeeded. A device or pipe is written directly.
pub(crate) fn write_file(path: &Path, write: impl FnOnce(&mut File) -> Result<()>) -> Result<()> {
    let attempt = || {
        if path.metadata().is_ok_and(|metadata| !metadata.is_file()) {
            return write(&mut File::create(path)?);
        }
        let mut file =
            tempfile::Builder::new().prefix(".tfgraph").make_in(folder_of(path), |path| File::create_new(path))?;
        write(file.as_file_mut())?;
        file.persist(path)?;
        Ok(())
    };
    attempt().with_context(|| format!("cannot write {}", path.display()))
}

pub(crate) fn write_bytes(path: &Path, bytes: &[u8]) -> Result<()> {
    write_file(path, |file| Ok(file.write_all(bytes)?))
}

/// Makes the folder `path` once `fill` has succeeded. A SavedModel that is there is replaced; nothing else is.
pub(crate) fn write_folder(path: &Path, fill: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
    let attempt = || {
        let is_free = !path.exists() || path.read_dir()?.next().is_none();
        ensure!(is_free || path.join("saved_model.pb").exists(), "it exists and is not a SavedModel");
        let staging = tempfile::Builder::new().prefix(".tfgraph").tempdir_in(folder_of(path))?;
        let (new, old) = (staging.path().join("new"), staging.path().join("old"));
        std::fs::create_dir(&new)?;
        fill(&new)?;
        if path.exists() {
            std::fs::rename(path, &old)?;
        }
        Ok(std::fs::rename(&new, path).inspect_err(|_| drop(std::fs::rename(&old, path)))?)
    };
    attempt().with_context(|| format!("cannot write {}", path.display()))
}

/// Copies a file, or a folder with all that is in it. Links are followed.
pub(crate) fn copy_tree(from: &Path, to: &Path) -> Result<()> {
    if !from.is_dir() {
        return std::fs::copy(from, to).map(drop).with_context(|| format!("cannot copy {}", from.display()));
    }
    std::fs::create_dir(to)?;
    from.read_dir()?.try_for_each(|entry| {
        entry.map_err(Into::into).and_then(|entry| copy_tree(&entry.path(), &to.join(entry.file_name())))
    })
}
