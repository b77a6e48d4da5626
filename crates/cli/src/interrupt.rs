//! Leaving no half-written files when the command is told to stop.

use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use signal_hook::low_level::emulate_default_handler;
use tfgraph_checkpoint::draft::abandon_drafts;

/// From now on, these signals remove the drafts of files before they end the process.
pub(crate) fn clean_up_on_signals() {
    let (sender, is_watching) = std::sync::mpsc::channel::<()>();
    // The thread takes the signals over itself, so that they keep their usual effect if it cannot start.
    let _ = std::thread::Builder::new().spawn(move || {
        let signals = Signals::new([SIGINT, SIGTERM]);
        drop(sender);
        if let Some(signal) = signals.ok().and_then(|mut signals| signals.forever().next()) {
            abandon_drafts();
            let _ = emulate_default_handler(signal);
        }
    });
    let _ = is_watching.recv();
}
