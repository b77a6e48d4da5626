//! Compiles the C tests and the C example against an installed copy of the library, and runs them.

use std::process::Command;

use anyhow::Result;

use crate::{install, root, run, target};

/// Each program's source, a flag to compile it with, and its argument.
const PROGRAMS: [(&str, &str, &str); 4] = [
    ("crates/capi/tests/functions.c", "-DTFGRAPH_API_2017", ""),
    ("crates/capi/tests/functions.c", "-UTFGRAPH_API_2017", ""),
    ("crates/capi/tests/sessions.c", "-pthread", "crates/tests/models/scale"),
    ("examples/c/call_model.c", "-pedantic", "crates/tests/models/scale"),
];

pub(crate) fn run_all() -> Result<()> {
    let prefix = target().join("c-tests");
    // Dependencies are not built again if they get the features that they have in the tests.
    install::lay_out_library(&install::build("dev", &["--workspace", "--lib", "--tests"])?, &prefix, true)?;
    let (program, lib) = (prefix.join("program"), prefix.join("lib"));
    for (source, flag, argument) in PROGRAMS {
        println!("{source} {flag}");
        let mut compile = Command::new(std::env::var_os("CC").unwrap_or("cc".into()));
        compile.current_dir(root()).args(["-std=c11", "-Wall", "-Wextra", "-Werror", flag, source]);
        compile.arg("-I").arg(prefix.join("include")).arg("-L").arg(&lib).arg(format!("-Wl,-rpath,{}", lib.display()));
        run(compile.args(["-ltensorflow", "-o"]).arg(&program))?;
        run(Command::new(&program).current_dir(root()).arg(argument))?;
    }
    Ok(())
}
