//! The threads that a computation may use.

/// A fork-join over numbered tasks.
pub trait Parallel: Sync {
    /// How many threads may work at once, the caller included.
    fn threads(&self) -> usize;
    /// Calls `task` exactly once for each index below `tasks`, and returns when all have finished.
    fn for_each(&self, tasks: usize, task: &(dyn Fn(usize) + Sync));
}

/// Runs every task on the calling thread.
#[derive(Clone, Copy, Debug, Default)]
pub struct Serial;

impl Parallel for Serial {
    fn threads(&self) -> usize {
        1
    }

    fn for_each(&self, tasks: usize, task: &(dyn Fn(usize) + Sync)) {
        (0..tasks).for_each(task);
    }
}
