mod models;
mod rpc;
mod server;

use std::time::{Duration, Instant};

pub(crate) use self::models::*;
pub(crate) use self::rpc::*;
pub(crate) use self::server::*;

#[allow(clippy::all, dead_code, unreachable_pub, missing_debug_implementations)]
pub(crate) mod pb {
    include!(concat!(env!("OUT_DIR"), "/tensorflow.serving.rs"));
}

/// Far longer than anything takes, so that a busy machine fails no test.
pub(crate) const PATIENCE: Duration = Duration::from_secs(120);

#[track_caller]
pub(crate) fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < PATIENCE, "not yet: {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

#[track_caller]
pub(crate) fn assert_contains(text: &str, part: &str) {
    assert!(text.contains(part), "{text:?} lacks {part:?}");
}
