//! The files that are derived from the code and committed.

use anyhow::Result;

use crate::{builders, header, root, tables};

/// Each file's path and the content that it should have.
fn files() -> Result<Vec<(&'static str, String)>> {
    Ok(vec![
        (builders::PATH, builders::generate()?),
        (header::PATH, header::generate()?),
        ("docs/ops.md", tables::ops()?),
        ("docs/optimizers.md", tables::optimizers()?),
    ])
}

pub(crate) fn write() -> Result<()> {
    files()?.into_iter().try_for_each(|(path, content)| Ok(std::fs::write(root().join(path), content)?))
}

#[test]
fn generated_files_are_current() {
    for (path, content) in files().unwrap() {
        let committed = std::fs::read_to_string(root().join(path)).unwrap_or_default();
        assert!(committed == content, "{path} is stale: run `cargo xtask generate`");
    }
}
