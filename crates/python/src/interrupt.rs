//! Running without the GIL, in a way that Ctrl-C can end.
//!
//! Python's own handler only sets a flag, which nobody reads before the run is over. So for as long as the main thread
//! runs a model, a handler of ours stands in for it, cancels the run, and sets that flag.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use pyo3::prelude::*;
use tfgraph_graph_ir::catching_panics;
use tfgraph_session::RunOptions;

use crate::error::{Raised, Result};

static MAIN_THREAD: AtomicUsize = AtomicUsize::new(0);

/// The package calls it on import and after a fork, with the main thread's `ident`.
#[pyfunction]
pub(crate) fn set_main_thread(ident: usize) {
    MAIN_THREAD.store(ident, Relaxed);
}

/// Runs work that has no way to be cancelled.
pub(crate) fn detached<T: Send, E: Send + Into<Raised>>(
    py: Python<'_>,
    work: impl FnOnce() -> std::result::Result<T, E> + Send,
) -> Result<T> {
    py.detach(|| catching_panics(|| Ok(work())))?.map_err(Into::into)
}

/// An exception from a signal's handler, such as `KeyboardInterrupt`, takes the place of the result.
pub(crate) fn interruptible<T: Send, E: Send + Into<Raised>>(
    py: Python<'_>,
    work: impl FnOnce(&RunOptions) -> std::result::Result<T, E> + Send,
) -> Result<T> {
    #[allow(unused_mut)]
    let mut options = RunOptions::default();
    #[cfg(unix)]
    let watch = unix::Watch::start(py, &mut options)?;
    let result = detached(py, || work(&options));
    #[cfg(unix)]
    drop(watch);
    py.check_signals()?;
    result
}

#[cfg(unix)]
mod unix {
    use std::ffi::c_int;
    use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
    use std::sync::atomic::{AtomicIsize, AtomicPtr};
    use std::{mem, ptr};

    use pyo3::prelude::*;
    use pyo3::sync::PyOnceLock;
    use tfgraph_session::{Cancellation, RunOptions};

    /// Null, or leaked so that a handler on any thread may use it at any time. It is replaced once it is spent.
    static CANCELLATION: AtomicPtr<Cancellation> = AtomicPtr::new(ptr::null_mut());
    /// How many signals the run outlasts.
    static PATIENCE: AtomicIsize = AtomicIsize::new(0);

    fn cancellation() -> Option<&'static Cancellation> {
        // SAFETY: the pointer is null, or comes from a box that is never freed.
        unsafe { CANCELLATION.load(Acquire).as_ref() }
    }

    extern "C" fn on_interrupt(_: c_int) {
        // SAFETY: Python documents this function as fit for signal handlers, with no need for the GIL.
        unsafe { pyo3::ffi::PyErr_SetInterrupt() };
        let is_out_of_patience = PATIENCE.fetch_sub(1, Relaxed) <= 0;
        if is_out_of_patience && let Some(cancellation) = cancellation() {
            cancellation.cancel();
        }
    }

    /// Holds the handler that ours stands in for.
    pub(super) struct Watch(libc::sigaction);

    impl Watch {
        /// None on any other thread than the main one, and if Python does not handle the signal.
        pub(super) fn start(py: Python<'_>, options: &mut RunOptions) -> PyResult<Option<Self>> {
            static GET_HANDLER: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
            static USUAL_HANDLER: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
            // SAFETY: it has no preconditions.
            if unsafe { libc::pthread_self() } as usize != super::MAIN_THREAD.load(Relaxed) {
                return Ok(None);
            }
            // The module `signal` wraps this one's result in an enum, which takes microseconds.
            let handler = GET_HANDLER.import(py, "_signal", "getsignal")?.call1((libc::SIGINT,))?;
            if !handler.is_callable() {
                return Ok(None);
            }

            // A program's own handler may only ask it to stop once its work is done.
            let is_usual = handler.is(USUAL_HANDLER.import(py, "_signal", "default_int_handler")?);
            PATIENCE.store(if is_usual { 0 } else { 1 }, Relaxed);
            if cancellation().is_none_or(Cancellation::is_cancelled) {
                CANCELLATION.store(Box::into_raw(Box::default()), Release);
            }
            options.cancellation = cancellation().cloned();

            // SAFETY: zeros are a valid `sigaction`, and the handler uses only atomics and a function made for handlers.
            unsafe {
                let (mut ours, mut theirs): (libc::sigaction, libc::sigaction) = mem::zeroed();
                ours.sa_sigaction = on_interrupt as extern "C" fn(c_int) as usize;
                ours.sa_flags = libc::SA_ONSTACK | libc::SA_RESTART;
                Ok((libc::sigaction(libc::SIGINT, &ours, &mut theirs) == 0).then(|| Self(theirs)))
            }
        }
    }

    impl Drop for Watch {
        fn drop(&mut self) {
            // SAFETY: this is the action that the system gave us.
            unsafe { libc::sigaction(libc::SIGINT, &self.0, ptr::null_mut()) };
        }
    }
}
