//! Ending with an error when the system refuses one of the many small allocations that cannot fail.
//!
//! Rust aborts then. An allocator could not tell those requests from the ones whose callers handle a refusal, but an
//! abort can: it comes only for the former, with `errno` still as `malloc` left it.

use std::io::{ErrorKind, Write};
use std::sync::Mutex;

use signal_hook::consts::SIGABRT;
use signal_hook::low_level::{exit, register};
use tfgraph_checkpoint::draft::try_abandon_drafts;

/// Enough memory to walk the folders that must be removed.
const SPARE_BYTES: usize = 1 << 20;
static SPARE: Mutex<Vec<u8>> = Mutex::new(Vec::new());

/// From now on, an abort for want of memory removes the drafts of files and ends the process with status 1.
#[allow(unsafe_code)]
pub(crate) fn fail_in_place_of_aborting() {
    if let Ok(mut spare) = SPARE.lock() {
        let _ = spare.try_reserve_exact(SPARE_BYTES);
    }
    // SAFETY: the handler acts only where a thread calls `abort` after `malloc` has returned, so it interrupts
    // nothing. It waits for no lock that this thread may hold, and never returns to it.
    let _ = unsafe { register(SIGABRT, on_abort) };
}

fn on_abort() {
    if std::io::Error::last_os_error().kind() != ErrorKind::OutOfMemory {
        return;
    }
    if let Ok(mut spare) = SPARE.try_lock() {
        *spare = Vec::new();
    }
    try_abandon_drafts();
    let _ = std::io::stderr().write_all(b"error: RESOURCE_EXHAUSTED: the system has no more memory to give\n");
    exit(1);
}
