//! Compiles the C tests and the C example against an installed copy of the library, and runs them.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::{compat, compiler, header, install, root, run, target};

/// Each program's source, a flag to compile it with, and its argument.
const PROGRAMS: [(&str, &str, &str); 12] = [
    ("crates/capi/tests/functions.c", "-DTFGRAPH_API_2017", ""),
    ("crates/capi/tests/functions.c", "-UTFGRAPH_API_2017", ""),
    ("crates/capi/tests/headers.c", "-pedantic", ""),
    ("crates/capi/tests/strings.c", "-O2", ""),
    ("crates/capi/tests/attributes.c", "-O1", ""),
    ("crates/capi/tests/graphs.c", "-O1", ""),
    ("crates/capi/tests/kernels.c", "-O1", ""),
    ("crates/capi/tests/legacy.c", "-O1", ""),
    ("crates/capi/tests/values.c", "-O1", ""),
    ("crates/capi/tests/eager.c", "-pthread", ""),
    ("crates/capi/tests/sessions.c", "-pthread", "crates/tests/models/scale"),
    ("examples/c/call_model.c", "-pedantic", "crates/tests/models/scale"),
];

/// Every symbol that a release has exported, one to a line.
const RELEASED_SYMBOLS: &str = include_str!("../../crates/capi/tests/released_symbols.txt");

/// `runner` is a command that each test program runs under, or empty.
pub(crate) fn run_all(runner: &[&str]) -> Result<()> {
    let prefix = target().join("c-tests");
    // Dependencies are not built again if they get the features that they have in the tests.
    install::lay_out_library(&install::build("dev", &["--workspace", "--lib", "--tests"])?, &prefix, true)?;
    let mut uncalled = BTreeSet::from_iter(header::functions());
    let program = prefix.join("program");
    let run_program = |argument: &OsStr| {
        let mut words = runner.iter().map(OsStr::new).chain([program.as_os_str(), argument]);
        run(Command::new(words.next().context("no program")?).args(words).current_dir(root()))
    };
    for (source, flag, argument) in PROGRAMS {
        println!("{source} {flag}");
        run(compile(&prefix, source).args([flag, "-ltensorflow"]))?;
        run_program(argument.as_ref())?;
        cross_off_imports(&mut uncalled, &program)?;
    }
    let op_library = compile_with_op_library(&prefix)?;
    run_program(op_library.as_os_str())?;
    cross_off_imports(&mut uncalled, &program)?;
    cross_off_imports(&mut uncalled, &op_library)?;
    ensure!(uncalled.is_empty(), "no C test calls {uncalled:?}");

    check_headers_alone(&prefix)?;
    if cfg!(target_os = "linux") {
        println!("exported symbols");
        check_exports(&prefix.join("lib/libtfgraph.so"), "libtfgraph.so", "")?;
        check_exports(&prefix.join("lib").join(compat::SONAME), compat::SONAME, "@@tensorflow")?;
        check_linked_programs(&prefix)?;
    }
    Ok(())
}

fn cross_off_imports(functions: &mut BTreeSet<String>, binary: &Path) -> Result<()> {
    // Some systems start a symbol with an underscore, or end it in a version.
    for symbol in output_of(Command::new("nm").arg("-u").arg(binary))?.split([' ', '\n', '@']) {
        functions.remove(symbol.trim_start_matches('_'));
    }
    Ok(())
}

/// Makes the program that loads an op library, and gives that library.
fn compile_with_op_library(prefix: &Path) -> Result<PathBuf> {
    println!("an op library");
    let (program, library) = (prefix.join("program"), prefix.join("libscale_by.so"));
    run(compile(prefix, "examples/c/custom_op.c").args(["-pedantic", "-shared", "-fPIC", "-ltensorflow"]))?;
    std::fs::rename(&program, &library)?;
    run(compile(prefix, "crates/capi/tests/plugins.c").arg("-ltensorflow"))?;
    Ok(library)
}

/// A command that makes `program` in the prefix. It finds the libraries there when it runs.
fn compile(prefix: &Path, source: &str) -> Command {
    let lib = prefix.join("lib");
    let mut compile = Command::new(compiler("CC", "cc"));
    compile.current_dir(root()).args(["-std=c11", "-Wall", "-Wextra", "-Werror", source]);
    compile.arg("-I").arg(prefix.join("include")).arg("-L").arg(&lib).arg(format!("-Wl,-rpath,{}", lib.display()));
    compile.arg("-o").arg(prefix.join("program"));
    compile
}

/// Any header may be the first that a program includes, in C99 and, if there is a compiler for it, in C++.
fn check_headers_alone(prefix: &Path) -> Result<()> {
    let mut languages = vec![(compiler("CC", "cc"), ["-xc", "-std=c99"])];
    if Command::new(compiler("CXX", "c++")).arg("--version").output().is_ok() {
        languages.push((compiler("CXX", "c++"), ["-xc++", "-std=c++11"]));
    }
    for (program, flags) in languages {
        println!("each header alone {}", flags[1]);
        let mut compile = Command::new(program);
        compile.current_dir(prefix.join("include")).args(flags);
        compile.args(["-fsyntax-only", "-pedantic", "-Wall", "-Wextra", "-Werror", "-Wno-unused-function"]);
        run(compile.args(compat::headers().map(|(path, _)| path)))?;
    }
    Ok(())
}

fn output_of(command: &mut Command) -> Result<String> {
    let output = command.output().with_context(|| format!("cannot start {command:?}"))?;
    ensure!(output.status.success() && output.stderr.is_empty(), "{command:?} gave {output:?}");
    Ok(String::from_utf8(output.stdout)?)
}

/// The library exports just what the header declares, each name ending in `version`, and all that was ever released.
fn check_exports(library: &Path, soname: &str, version: &str) -> Result<()> {
    let dynamic = output_of(Command::new("readelf").arg("--dynamic").arg(library))?;
    ensure!(dynamic.contains(&format!("[{soname}]")), "{} lacks the SONAME {soname}", library.display());

    let listing = output_of(Command::new("nm").args(["--dynamic", "--defined-only"]).arg(library))?;
    let mut exported = BTreeSet::new();
    for (_, symbol) in listing.lines().filter_map(|line| line.split_once(" T ")) {
        ensure!(symbol.ends_with(version), "{symbol} of {soname} lacks the version {version}");
        exported.insert(symbol.trim_end_matches("@@tensorflow"));
    }
    let lost: Vec<_> = RELEASED_SYMBOLS.lines().filter(|symbol| !exported.contains(symbol)).collect();
    ensure!(lost.is_empty(), "{soname} no longer exports {lost:?}");

    let declared = header::functions();
    let declared: BTreeSet<&str> = declared.iter().map(String::as_str).collect();
    let unmatched: Vec<_> = declared.symmetric_difference(&exported).collect();
    ensure!(unmatched.is_empty(), "the header and {soname} disagree about {unmatched:?}");
    Ok(())
}

/// Programs that were linked to TensorFlow, or to a release without SONAME and versions, start without a warning.
fn check_linked_programs(prefix: &Path) -> Result<()> {
    let (source, script, stand_in) = (prefix.join("other.c"), prefix.join("other.map"), prefix.join("other.so"));
    let functions: String = RELEASED_SYMBOLS.lines().map(|symbol| format!("void {symbol}(void) {{}}\n")).collect();
    std::fs::write(&source, functions)?;
    for (needed, version) in [
        (compat::SONAME, "tensorflow"),
        ("libtensorflow_framework.so.2", "tensorflow"),
        ("libtensorflow.so", ""),
        ("libtfgraph.so", ""),
    ] {
        println!("a program linked to another {needed}");
        std::fs::write(&script, format!("{version} {{ global: *; }};"))?;
        let mut link = Command::new(compiler("CC", "cc"));
        link.args(["-shared", "-fPIC", &format!("-Wl,-soname,{needed},--version-script,{}", script.display())]);
        run(link.arg(&source).arg("-o").arg(&stand_in))?;
        run(compile(prefix, "examples/c/call_model.c").arg(&stand_in))?;
        output_of(Command::new(prefix.join("program")).current_dir(root()).arg("crates/tests/models/scale"))?;
    }
    Ok(())
}
