//! `tfgraph score`, as a user runs it.

mod bad_rows;
mod parquet;
mod records;
mod text;

use std::io::Write;
use std::path::PathBuf;
use std::process::{Command, Stdio};

/// y = x * [2, 3] + 1.
const SCALE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/models/scale");
const DOUBLE: &str = "input x: f32[?]; y = AddV2(x, x)";

/// A working folder, with the graph `DOUBLE` as `model`.
struct Folder(tempfile::TempDir);

impl Folder {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap()).with("model", DOUBLE)
    }

    fn with(self, name: &str, content: impl AsRef<[u8]>) -> Self {
        std::fs::write(self.path(name), content).unwrap();
        self
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap()
    }

    fn names(&self) -> Vec<String> {
        let entries = self.0.path().read_dir().unwrap();
        let mut names: Vec<_> = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }

    /// The exit status, standard output and standard error. `SCALE` among the arguments stands for that model.
    fn outcome(&self, arguments: &str, input: &[u8]) -> (i32, String, String) {
        let mut command = Command::new(env!("CARGO_BIN_EXE_tfgraph"));
        command.current_dir(self.0.path()).arg("score");
        command.args(arguments.split(' ').map(|argument| if argument == "SCALE" { SCALE } else { argument }));
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        child.stdin.take().unwrap().write_all(input).unwrap();
        let output = child.wait_with_output().unwrap();
        let [printed, reported] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        (output.status.code().unwrap(), printed, reported)
    }

    #[track_caller]
    fn score(&self, arguments: &str) -> String {
        let (status, printed, reported) = self.outcome(arguments, b"");
        assert_eq!(status, 0, "{reported}");
        printed
    }

    /// Checks that the command fails, says all of `parts`, and leaves no file.
    #[track_caller]
    fn refuses(&self, arguments: &str, parts: &[&str]) {
        let before = self.names();
        let (status, _, reported) = self.outcome(arguments, b"");
        assert!(status == 1 && parts.iter().all(|part| reported.contains(part)), "{status}: {reported}");
        assert_eq!(self.names(), before);
    }
}
