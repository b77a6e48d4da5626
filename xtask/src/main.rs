//! Project chores: `cargo xtask --help` lists them.

mod builders;
mod generate;
mod op_table;

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use clap::Parser;

#[derive(Parser)]
#[command(name = "cargo xtask")]
enum Task {
    /// Run every test of the workspace.
    Test,
    /// Rewrite the files that are derived from the code: op builders, C headers and tables in the docs.
    Generate,
    /// Rewrite the table of TensorFlow's op signatures.
    OpTable {
        /// A Python interpreter that has TensorFlow.
        #[arg(long, default_value = "python3")]
        python: PathBuf,
    },
}

fn main() -> Result<()> {
    match Task::parse() {
        Task::Test => run(cargo().args(["test", "--workspace"])),
        Task::Generate => generate::write(),
        Task::OpTable { python } => op_table::write(&python),
    }
}

fn root() -> &'static Path {
    Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/.."))
}

fn cargo() -> Command {
    let mut command = Command::new(env!("CARGO"));
    command.current_dir(root());
    command
}

fn run(command: &mut Command) -> Result<()> {
    let status = command.status().with_context(|| format!("cannot start {command:?}"))?;
    ensure!(status.success(), "{command:?} ended with {status}");
    Ok(())
}
