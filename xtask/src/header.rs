//! The C header, which `cargo xtask generate` writes.

pub(crate) const PATH: &str = "include/tfgraph.h";
const TEXT: &str = include_str!("../../include/tfgraph.h");

/// The names of the functions that it declares.
pub(crate) fn functions() -> Vec<String> {
    let name = |declaration: &str| Some(declaration.split_once('(')?.0.rsplit([' ', '*', '\n']).next()?.to_owned());
    TEXT.split("\nTF_CAPI_EXPORT").skip(1).filter_map(name).collect()
}

/// The constants of `TF_Code`, without their prefix.
pub(crate) fn codes() -> impl Iterator<Item = &'static str> + Clone {
    let lines = TEXT.lines().skip_while(|line| *line != "typedef enum TF_Code {").skip(1);
    lines.map_while(|line| line.strip_prefix("  TF_")?.split(' ').next())
}
