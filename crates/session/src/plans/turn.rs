//! Taking turns to compile, so that callers who need the same plan wait for one compiler.

use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::Duration;

use tfgraph_executor::RunControl;
use tfgraph_graph_ir::Result;

/// How often a waiting caller looks at its deadline and cancellations.
const POLL: Duration = Duration::from_millis(2);

#[derive(Default)]
pub(super) struct Turns(Arc<State>);

#[derive(Default)]
struct State {
    /// The process in which someone has the turn. After a `fork`, that thread is gone.
    taken_in: Mutex<Option<u32>>,
    freed: Condvar,
}

/// Ends when dropped, on any thread.
pub(super) struct Turn(Arc<State>);

impl Turns {
    pub(super) fn wait(&self, control: &RunControl) -> Result<Turn> {
        let process = std::process::id();
        let mut taken_in = self.0.taken_in.lock().unwrap_or_else(PoisonError::into_inner);
        while *taken_in == Some(process) {
            control.check()?;
            (taken_in, _) = self.0.freed.wait_timeout(taken_in, POLL).unwrap_or_else(PoisonError::into_inner);
        }
        *taken_in = Some(process);
        Ok(Turn(self.0.clone()))
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        *self.0.taken_in.lock().unwrap_or_else(PoisonError::into_inner) = None;
        self.0.freed.notify_all();
    }
}
