//! The chores that need the runtime. They are apart from `xtask`, so that its other chores start at once.

mod builders;
mod generate;
mod header;
mod op_table;
mod record;
mod tables;

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use clap::Parser;

/// `cargo xtask --help` describes them.
#[derive(Parser)]
enum Task {
    Generate,
    Record {
        python: PathBuf,
        #[arg(long)]
        all: bool,
    },
    OpTable {
        python: PathBuf,
    },
}

fn main() -> Result<()> {
    match Task::parse() {
        Task::Generate => generate::write(),
        Task::Record { python, all } => record::write(&python, all),
        Task::OpTable { python } => op_table::write(&python),
    }
}

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).expect("it is two folders below the root")
}

fn run(command: &mut Command) -> Result<()> {
    let status = command.status().with_context(|| format!("cannot start {command:?}"))?;
    ensure!(status.success(), "{command:?} ended with {status}");
    Ok(())
}
