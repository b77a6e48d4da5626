//! Installing the command, the server and the C library, under a prefix or into an archive.

use std::env::consts::{ARCH, DLL_EXTENSION, OS};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::{cargo, compat, header, root, run, target};

const DOCS: &str = "share/doc/tfgraph";
const ABI_VERSION: &str = "2.22.0";

/// Each shell, and the file under the prefix from which it loads completions.
const COMPLETIONS: [(&str, &str); 3] = [
    ("bash", "share/bash-completion/completions/tfgraph"),
    ("fish", "share/fish/vendor_completions.d/tfgraph.fish"),
    ("zsh", "share/zsh/site-functions/_tfgraph"),
];

#[derive(clap::Args)]
pub(crate) struct Options {
    /// Add the names that programs written for libtensorflow look for.
    #[arg(long)]
    compat: bool,
    /// The Cargo profile to build with.
    #[arg(long, value_name = "NAME", default_value = "release")]
    profile: String,
}

/// Builds what `selection` names, and gives the folder that it is in.
pub(crate) fn build(profile: &str, selection: &[&str]) -> Result<PathBuf> {
    run(cargo().args(["build", "--profile", profile, "--target-dir"]).arg(target()).args(selection))?;
    Ok(target().join(if profile == "dev" { "debug" } else { profile }))
}

pub(crate) fn install(prefix: &Path, options: &Options) -> Result<()> {
    // Better now than after a long build.
    fs::create_dir_all(prefix).with_context(|| format!("cannot make {}", prefix.display()))?;
    let built = build(&options.profile, &["--package=tfgraph", "--package=tfgraph-capi", "--package=tfgraph-serve"])?;
    lay_out_library(&built, prefix, options.compat)?;
    for program in ["tfgraph", "tfgraph-serve"] {
        place(&prefix.join("bin").join(program), |path| fs::copy(built.join(program), path).map(drop))?;
    }
    let command = built.join("tfgraph");
    for (shell, file) in COMPLETIONS {
        let script = Command::new(&command).args(["completions", shell]).output()?;
        ensure!(script.status.success(), "tfgraph gave no completions for {shell}");
        place(&prefix.join(file), |path| fs::write(path, script.stdout))?;
    }
    place(&prefix.join(DOCS).join("LICENSE"), |path| fs::copy(root().join("LICENSE"), path).map(drop))
}

pub(crate) fn lay_out_library(built: &Path, prefix: &Path, is_compatible: bool) -> Result<()> {
    let (lib, include, shared) = (prefix.join("lib"), prefix.join("include"), format!("libtfgraph.{DLL_EXTENSION}"));
    for name in [&*shared, "libtfgraph.a"] {
        place(&lib.join(name), |path| fs::copy(built.join(name), path).map(drop))?;
    }
    for source in [header::PATH, "include/tfgraph_tstring.h"].map(|path| root().join(path)) {
        place(&include.join(source.file_name().unwrap_or_default()), |path| fs::copy(&source, path).map(drop))?;
    }
    place(&lib.join("pkgconfig/tfgraph.pc"), |path| fs::write(path, pkg_config("tfgraph", env!("CARGO_PKG_VERSION"))))?;
    if !is_compatible {
        return Ok(());
    }
    place(&lib.join("pkgconfig/tensorflow.pc"), |path| fs::write(path, pkg_config("tensorflow", ABI_VERSION)))?;
    let is_elf = DLL_EXTENSION == "so";
    if is_elf {
        compat::link_library(built, &header::functions())?;
        place(&lib.join(compat::SONAME), |path| fs::copy(built.join(compat::SONAME), path).map(drop))?;
    }
    let linked = if is_elf { compat::SONAME } else { &shared };
    for name in ["libtensorflow", "libtensorflow_framework"] {
        let links = ["", ".2"].map(|suffix| format!("{name}.{DLL_EXTENSION}{suffix}"));
        for link in links.iter().filter(|link| *link != linked) {
            place(&lib.join(link), |path| std::os::unix::fs::symlink(linked, path))?;
        }
    }
    for (name, text) in compat::headers() {
        place(&include.join(name), |path| fs::write(path, text))?;
    }
    Ok(())
}

/// Replaces a file in one step, so that a program that has the old one mapped goes on running.
fn place(path: &Path, make: impl FnOnce(&Path) -> std::io::Result<()>) -> Result<()> {
    let staged = path.with_added_extension(format!("{}.new", std::process::id()));
    let placed = path
        .parent()
        .map_or(Ok(()), fs::create_dir_all)
        .and_then(|()| make(&staged))
        .and_then(|()| fs::rename(&staged, path));
    placed.inspect_err(|_| drop(fs::remove_file(&staged))).with_context(|| format!("cannot write {}", path.display()))
}

fn pkg_config(name: &str, version: &str) -> String {
    format!(
        "prefix=${{pcfiledir}}/../..\nlibdir=${{prefix}}/lib\nincludedir=${{prefix}}/include\n\nName: {name}\n\
         Description: TensorFlow's C API, implemented by tfgraph\nVersion: {version}\n\
         Libs: -L${{libdir}} -l{name}\nLibs.private: -lm -lpthread -ldl\nCflags: -I${{includedir}}\n"
    )
}

pub(crate) fn dist(options: &Options) -> Result<()> {
    let (folder, name) = (target().join("dist"), format!("tfgraph-{}-{OS}-{ARCH}", env!("CARGO_PKG_VERSION")));
    let prefix = folder.join(&name);
    if prefix.exists() {
        fs::remove_dir_all(&prefix)?;
    }
    install(&prefix, options)?;
    run(Command::new("cp").current_dir(root()).args(["-R", "README.md", "docs", "examples"]).arg(prefix.join(DOCS)))?;
    run(Command::new("tar").current_dir(&folder).args(["-czf", &format!("{name}.tar.gz"), &name]))?;
    println!("{}.tar.gz", prefix.display());
    Ok(())
}
