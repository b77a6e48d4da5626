//! Waiting for a condition.

use std::sync::PoisonError;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use crate::sync::{AtomicBool, Condvar, Mutex, fence, spin_until};

/// Lets one thread wait for a condition, at almost no cost to whoever makes it true while that thread is awake.
#[derive(Default)]
pub(super) struct Signal {
    is_asleep: AtomicBool,
    lock: Mutex<()>,
    wake: Condvar,
}

impl Signal {
    /// Polls for a while, and then sleeps.
    pub(super) fn wait_until(&self, ready: impl Fn() -> bool) {
        if !spin_until(&ready) {
            self.sleep_until(ready);
        }
    }

    pub(super) fn sleep_until(&self, ready: impl Fn() -> bool) {
        let mut guard = self.lock.lock().unwrap_or_else(PoisonError::into_inner);
        self.is_asleep.store(true, Relaxed);
        // Pairs with the fence in `notify`: either we see the condition, or the notifier sees us.
        fence(SeqCst);
        while !ready() {
            guard = self.wake.wait(guard).unwrap_or_else(PoisonError::into_inner);
        }
        self.is_asleep.store(false, Relaxed);
    }

    pub(super) fn notify(&self) {
        fence(SeqCst);
        if self.is_asleep.load(Relaxed) {
            drop(self.lock.lock());
            self.wake.notify_one();
        }
    }
}
