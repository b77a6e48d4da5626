//! Stopping at the first panic, or with `FUZZ_FINDINGS=folder`, keeping one input for each place that panics.

use std::backtrace::Backtrace;
use std::collections::BTreeSet;
use std::panic::{PanicHookInfo, catch_unwind, set_hook};
use std::path::PathBuf;
use std::sync::{LazyLock, Mutex};

static INPUT: Mutex<Vec<u8>> = Mutex::new(Vec::new());
static PLACES: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());

/// Runs one check on one input.
pub fn attempt(input: &[u8], check: fn(&[u8])) {
    static KEEPS_GOING: LazyLock<bool> = LazyLock::new(|| {
        let folder = std::env::var_os("FUZZ_FINDINGS").map(PathBuf::from);
        folder.map(|folder| set_hook(Box::new(move |panic| record(&folder, panic)))).is_some()
    });
    if *KEEPS_GOING {
        input.clone_into(&mut INPUT.lock().unwrap());
        let _ = catch_unwind(|| check(input));
    } else {
        check(input);
    }
}

fn record(folder: &std::path::Path, panic: &PanicHookInfo<'_>) {
    let (message, trace) = (panic.payload_as_str().unwrap_or_default(), Backtrace::force_capture().to_string());
    let frames = trace.lines().filter(|line| line.contains("tfgraph_") && !line.contains("tfgraph_fuzz"));
    let frames: Vec<_> = frames.take(4).collect();
    // A failed check has no frame in the runtime; the first line of its message tells findings apart.
    let kind = frames.first().copied().or(message.lines().next()).unwrap_or_default();
    let place = format!("{} {kind}", panic.location().map(ToString::to_string).unwrap_or_default());
    if PLACES.lock().unwrap().insert(place.clone()) {
        let file = folder.join(format!("{:08x}", crc32c::crc32c(place.as_bytes())));
        std::fs::write(&file, &*INPUT.lock().unwrap()).unwrap();
        std::fs::write(file.with_extension("txt"), format!("{panic}\n{}\n", frames.join("\n"))).unwrap();
    }
}
