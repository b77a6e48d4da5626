//! Builds that the workspace's own tests do not make.

use anyhow::{Result, ensure};

use crate::{cargo, run};

pub(crate) fn test_arm() -> Result<()> {
    let mut test = cargo();
    test.env("CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER", "aarch64-linux-gnu-gcc");
    test.env("CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUNNER", "qemu-aarch64 -L /usr/aarch64-linux-gnu");
    test.args(["test", "--target=aarch64-unknown-linux-gnu", "--no-fail-fast"]);
    test.args(["--package=tfgraph-compute", "--package=tfgraph-kernels", "--package=tfgraph-tests"]);
    run(test.args(["--lib", "--test=families", "--test=digits"]))
}

/// In a build of the workspace, one crate's features can hide that another forgot to ask for them.
pub(crate) fn check_alone() -> Result<()> {
    let members = cargo().args(["tree", "--workspace", "--depth=0", "--prefix=none"]).output()?;
    ensure!(members.status.success(), "cargo tree failed: {}", String::from_utf8_lossy(&members.stderr));
    for name in String::from_utf8(members.stdout)?.lines().filter_map(|line| line.split_whitespace().next()) {
        println!("{name} alone");
        run(cargo().args(["check", "--quiet", "--locked", "--no-default-features", "--package", name]))?;
    }
    Ok(())
}
