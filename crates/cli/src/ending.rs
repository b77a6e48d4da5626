//! The ending of a file's name, which tells people and programs what is in it.

use std::path::Path;

/// The ending in lower case, without its dot.
pub(crate) fn of(path: &Path) -> Option<String> {
    Some(path.extension()?.to_str()?.to_lowercase())
}

/// Warns if `path`, which is about to hold `content`, ends in something other than one of `fitting` or a version.
pub(crate) fn warn_unless(path: &Path, fitting: &[&str], content: &str) {
    let Some(ending) = of(path) else { return };
    let is_version = ending.trim_start_matches('v').bytes().all(|byte| byte.is_ascii_digit());
    if !is_version && !fitting.contains(&&*ending) {
        tracing::warn!("{path:?} is written as {content}, whatever its ending says");
    }
}
