//! The command, as a user runs it.

mod calls;
#[cfg(target_os = "linux")]
mod capped_files;
#[cfg(target_os = "linux")]
mod capped_kernels;
mod convert;
mod diff;
mod diff_values;
mod draw;
mod extract;
mod feeds;
mod inside;
mod made_up;
mod manners;
mod mapping;
mod numerics;
mod quantize;
mod replacing;
mod running;
mod shrinking;

use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

const DIGITS: &str = "examples/digits/digits.pb";
const COLOURS: &str = "crates/tests/models/colours";
const RECURRENT: &str = "crates/tests/models/recurrent";
const SCALE: &str = "crates/tests/models/scale";

fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

fn command(arguments: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_tfgraph"));
    command.current_dir(root()).args(arguments);
    command
}

/// The exit status, standard output and standard error.
fn outcome(arguments: &[&str]) -> (i32, String, String) {
    let output = command(arguments).output().unwrap();
    let [printed, reported] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    (output.status.code().unwrap(), printed, reported)
}

/// Standard output on success, and standard error for a fault in the input.
fn tfgraph(arguments: &[&str]) -> Result<String, String> {
    match outcome(arguments) {
        (0, printed, _) => Ok(printed),
        (1, _, reported) => Err(reported),
        other => panic!("{other:?}"),
    }
}

fn json(text: &str) -> serde_json::Value {
    text.parse().unwrap()
}

struct Scratch(TempDir);

impl Scratch {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn path(&self, name: &str) -> String {
        self.0.path().join(name).display().to_string()
    }

    /// Writes a file and gives its path.
    fn file(&self, name: &str, content: impl AsRef<[u8]>) -> String {
        std::fs::write(self.path(name), content).unwrap();
        self.path(name)
    }
}
