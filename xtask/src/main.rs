//! Project chores: `cargo xtask --help` lists them.

mod c_tests;
mod compat;
mod header;
mod install;
mod portability;
mod sanitize;
mod semver;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use clap::Parser;

#[derive(Parser)]
#[command(name = "cargo xtask")]
enum Task {
    /// Run every test of the workspace, those in C included.
    Test,
    /// Run only the tests that are written in C.
    TestC,
    /// Test the vector code under AddressSanitizer, and the thread pool and the C API under Valgrind. For Linux.
    Sanitize,
    /// Test the kernels and the digits example for AArch64. Needs that target, aarch64-linux-gnu-gcc and qemu-aarch64.
    TestArm,
    /// Check that each crate builds alone and without its default features.
    CheckAlone,
    /// Check that the crates keep the API of the last release. Needs cargo-semver-checks.
    Semver,
    /// Run the benchmarks whose names hold FILTER, or all.
    Bench { filter: Option<String> },
    /// Build and install the command with its completions, the server, and the C library with its header and pkg-config file.
    Install {
        /// Where `bin`, `lib`, `include` and `share` are.
        #[arg(long, value_name = "DIR")]
        prefix: PathBuf,
        #[command(flatten)]
        options: install::Options,
    },
    /// Pack what `install` lays out into an archive under target/dist.
    Dist(install::Options),
    /// Rewrite the files that are derived from the code: op builders, C headers and tables in the docs.
    Generate,
    /// Add TensorFlow's results to the kernels' cases that have none yet.
    Record {
        /// An interpreter that has TensorFlow.
        #[arg(long, default_value = "python3")]
        python: PathBuf,
        /// Record every case again.
        #[arg(long)]
        all: bool,
    },
    /// Rewrite the table of TensorFlow's op signatures.
    OpTable {
        /// A Python interpreter that has TensorFlow.
        #[arg(long, default_value = "python3")]
        python: PathBuf,
    },
}

fn main() -> Result<()> {
    match Task::parse() {
        Task::Test => run(cargo().args(["test", "--workspace"])).and_then(|()| c_tests::run_all(&[])),
        Task::Bench { filter } => run(cargo().args(["bench", "--workspace", "--bench", "*", "--"]).args(filter)),
        Task::TestC => c_tests::run_all(&[]),
        Task::Sanitize => sanitize::run_all(),
        Task::TestArm => portability::test_arm(),
        Task::CheckAlone => portability::check_alone(),
        Task::Semver => semver::check(),
        Task::Install { prefix, options } => install::install(&prefix, &options),
        Task::Dist(options) => install::dist(&options),
        Task::Generate => run(&mut derive("generate")),
        Task::Record { python, all } => run(derive("record").arg(python).args(all.then_some("--all"))),
        Task::OpTable { python } => run(derive("op-table").arg(python)),
    }
}

/// A chore of `xtask/derive`, in the caller's folder.
fn derive(task: &str) -> Command {
    let mut command = Command::new(env!("CARGO"));
    command.args(["run", "--manifest-path"]).arg(root().join("xtask/derive/Cargo.toml")).args(["--", task]);
    command
}

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("xtask is a folder of the workspace")
}

fn target() -> PathBuf {
    // Cargo is started in the root, so that is where a relative path begins.
    root().join(std::env::var_os("CARGO_TARGET_DIR").unwrap_or("target".into()))
}

fn cargo() -> Command {
    let mut command = Command::new(env!("CARGO"));
    command.current_dir(root());
    command
}

fn compiler(variable: &str, default: &str) -> OsString {
    std::env::var_os(variable).unwrap_or(default.into())
}

fn run(command: &mut Command) -> Result<()> {
    let status = command.status().with_context(|| format!("cannot start {command:?}"))?;
    ensure!(status.success(), "{command:?} ended with {status}");
    Ok(())
}
