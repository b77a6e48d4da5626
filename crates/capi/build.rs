//! Gives the shared library its SONAME and, where the linker can, TensorFlow's symbol version.

use std::env;
use std::path::Path;
use std::process::{Command, Stdio};

const HEADER: &str = "include/tfgraph.h";

fn main() -> std::io::Result<()> {
    println!("cargo::rerun-if-changed={HEADER}");
    if env::var("CARGO_CFG_TARGET_VENDOR").as_deref() == Ok("apple") {
        return Ok(());
    }
    // No number: the ABI only grows, and a program must find the file under the name that Cargo gives it.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libtfgraph.so");

    let folder = env::var("OUT_DIR").expect("Cargo names a folder");
    let script = Path::new(&folder).join("version.map");
    std::fs::write(&script, "tensorflow {};\n")?;
    let define_version = format!("-Wl,--version-script={}", script.display());
    if !links_with(&define_version, &folder) {
        return Ok(());
    }
    println!("cargo::rustc-cdylib-link-arg={define_version}");
    // rustc's own script comes first and leaves every symbol without a version. Only a versioned name overrides that.
    for declaration in std::fs::read_to_string(HEADER)?.split("\nTF_CAPI_EXPORT").skip(1) {
        let name = declaration.split('(').next().and_then(|head| head.rsplit([' ', '*', '\n']).next());
        println!("cargo::rustc-cdylib-link-arg=-Wl,-u,{}@@tensorflow", name.unwrap_or_default());
    }
    Ok(())
}

/// Whether an empty library links with this argument. LLD takes a version script besides rustc's; GNU ld does not.
fn links_with(argument: &str, folder: &str) -> bool {
    let variable = |name| env::var(name).unwrap_or_default();
    let mut rustc = Command::new(variable("RUSTC"));
    rustc.args(["-", "--crate-type=cdylib", "--target", &variable("TARGET"), "--out-dir", folder]);
    rustc.args(variable("CARGO_ENCODED_RUSTFLAGS").split('\x1f').filter(|flag| !flag.is_empty()));
    rustc.args(env::var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")));
    rustc.arg(format!("-Clink-arg={argument}"));
    rustc.stdin(Stdio::null()).output().is_ok_and(|output| output.status.success())
}
