//! Checks the crates' public API against the last release.

use anyhow::{Result, ensure};

use crate::{cargo, run, target};

/// The commit that was released last.
const RELEASE: &str = "490c7316572476e11c22412a9225f0b880857956";
/// The crates that it did not have.
const NEWER: [&str; 5] = ["tfgraph-quantize", "tfgraph-serve", "tfgraph-stablehlo", "tfgraph-tables", "tfgraph-text"];

pub(crate) fn check() -> Result<()> {
    let is_installed = cargo().args(["semver-checks", "--version"]).output()?.status.success();
    ensure!(is_installed, "cargo-semver-checks is missing: run `cargo install --locked cargo-semver-checks`");

    // With one folder for all crates, their dependencies are built once. It starts empty because both versions of a
    // crate write the same file there, and Cargo would take the other's for its own.
    let folder = target().join("semver");
    if folder.exists() {
        std::fs::remove_dir_all(&folder)?;
    }
    let mut check = cargo();
    check.env("CARGO_TARGET_DIR", folder);
    // A minor release may add to the API, but not break it, whatever the version numbers say.
    check.args(["semver-checks", "--workspace", "--release-type", "minor", "--baseline-rev", RELEASE]);
    check.args(NEWER.map(|name| format!("--exclude={name}")));
    // The C library has no Rust API: `cargo xtask test-c` checks its symbols.
    run(check.args(["--default-features", "--exclude", "tfgraph-capi"]))
}
