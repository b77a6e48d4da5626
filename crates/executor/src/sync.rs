//! The pool's primitives, in one place so that a test can put a model checker's in their place.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

pub(crate) use std::sync::atomic::{AtomicBool, AtomicUsize, fence};
pub(crate) use std::sync::{Condvar, Mutex};
pub(crate) use std::thread;

/// Polls `ready` for about as long as a few wake-ups cost, and says whether it came true.
pub(crate) fn spin_until(ready: impl Fn() -> bool) -> bool {
    const PATIENCE: Duration = Duration::from_micros(300);
    const POLLS_BETWEEN_YIELDS: usize = 256;
    let mut start = None;
    loop {
        for _ in 0..POLLS_BETWEEN_YIELDS {
            if ready() {
                return true;
            }
            std::hint::spin_loop();
        }
        if start.get_or_insert_with(Instant::now).elapsed() > PATIENCE {
            return false;
        }
        // On a busy machine, the thread that we wait for may need this core.
        thread::yield_now();
    }
}

/// How many `fork`s lie between this process and the first that asked.
#[inline]
pub(crate) fn fork_count() -> usize {
    static FORKS: AtomicUsize = AtomicUsize::new(0);
    #[cfg(unix)]
    {
        extern "C" fn count_fork() {
            FORKS.fetch_add(1, Relaxed);
        }
        static WATCH: std::sync::Once = std::sync::Once::new();
        // SAFETY: the handler only adds to an atomic, which a child may do whatever the other threads were doing.
        WATCH.call_once(|| _ = unsafe { libc::pthread_atfork(None, None, Some(count_fork)) });
    }
    FORKS.load(Relaxed)
}
