//! Looks for bad memory accesses in the code that is `unsafe`.

use std::env::consts::ARCH;

use anyhow::Result;

use crate::{c_tests, cargo, run, target};

const VALGRIND: [&str; 4] = ["valgrind", "--quiet", "--error-exitcode=1", "--fair-sched=yes"];
const FOR_LEAKS: [&str; 3] = ["--leak-check=full", "--show-leak-kinds=definite", "--errors-for-leak-kinds=definite"];

pub(crate) fn run_all() -> Result<()> {
    // Valgrind does not know AVX-512, and would hide it from the tests.
    let mut vector_code = cargo();
    vector_code.env("RUSTC_BOOTSTRAP", "1").env("RUSTFLAGS", "-Zsanitizer=address");
    // One test asks for more memory than there is.
    vector_code.env("ASAN_OPTIONS", "allocator_may_return_null=1");
    vector_code.args(["test", "--package=tfgraph-compute", "--lib", &format!("--target={ARCH}-unknown-linux-gnu")]);
    run(vector_code.arg("--target-dir").arg(target().join("sanitized")))?;

    // The whole workspace, so that nothing is built again with other features.
    let runner = format!("target.'cfg(all())'.runner = {VALGRIND:?}");
    run(cargo().args(["test", "--workspace", "--lib", "--config", &runner, "pool::"]))?;
    c_tests::run_all(&[&["env", "UNDER_VALGRIND=1"][..], &VALGRIND, &FOR_LEAKS].concat())
}
