//! Printing, and writing files whole or not at all.

use std::fmt::Display;
use std::fs::File;
use std::io::{ErrorKind, Write};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use tfgraph_checkpoint::draft::Draft;

use crate::progress;

/// Whether a character could steer a terminal, or reorder the text around it.
fn is_steering(c: char) -> bool {
    c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

fn escaped(text: &str, is_kept: impl Fn(char) -> bool, escape: impl Fn(char) -> String) -> String {
    let mut out = String::with_capacity(text.len());
    text.chars().for_each(|c| if is_steering(c) && !is_kept(c) { out += &escape(c) } else { out.push(c) });
    out
}

/// Text from a model, such as a name, made fit to stand within one line.
pub(crate) fn one_line(text: &str) -> String {
    escaped(text, |_| false, |c| c.escape_default().to_string())
}

fn as_text(text: impl Display) -> String {
    escaped(&text.to_string(), |c| c == '\n', |c| c.escape_default().to_string()) + "\n"
}

/// Prints a line of the result.
pub(crate) fn print(line: impl Display) -> Result<()> {
    print_bytes(as_text(line).as_bytes())
}

pub(crate) fn print_json(value: &serde_json::Value) -> Result<()> {
    let text = escaped(&format!("{value:#}\n"), |c| c == '\n', |c| format!("\\u{:04x}", u32::from(c)));
    print_bytes(text.as_bytes())
}

/// Prints a result that is already safe for where it goes.
pub(crate) fn print_bytes(bytes: &[u8]) -> Result<()> {
    progress::stop();
    let mut out = std::io::stdout();
    Ok(out.write_all(bytes).and_then(|()| out.flush())?)
}

/// Prints a line of a report. Nobody can be told if that fails.
pub(crate) fn report(line: impl Display) {
    let _ = progress::aside(|| std::io::stderr().write_all(as_text(line).as_bytes()));
}

/// Whether the reader of the output has gone, as `head` does.
pub(crate) fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<std::io::Error>().is_some_and(|error| error.kind() == ErrorKind::BrokenPipe)
}

pub(crate) fn folder_of(path: &Path) -> &Path {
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
        // A link stays, and the file that it names is replaced.
        let path = &path.canonicalize().unwrap_or_else(|_| path.into());
        let (draft, mut file) = Draft::file(path)?;
        write(&mut file)?;
        Ok(draft.publish(&file, path)?)
    };
    attempt().with_context(|| format!("cannot write {}", path.display()))
}

pub(crate) fn write_bytes(path: &Path, bytes: &[u8]) -> Result<()> {
    write_file(path, |file| Ok(file.write_all(bytes)?))
}
