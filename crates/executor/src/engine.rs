//! What sessions share.

use std::fmt;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::{Arc, Mutex, PoisonError, Weak};

use tfgraph_graph_ir::WeightStore;
use tfgraph_kernels::Parallel;

use crate::pool::Pool;

/// More threads than any machine has cores; a larger request is cut to this.
const MAX_THREADS: usize = 1024;

/// A pool of threads and a store of weights, for any number of sessions. Clones share both.
///
/// Equal weights of its sessions are held and packed once. Its threads start when first needed, and end with the last
/// clone. Results are rounded alike for a given number of threads, however busy those are.
#[derive(Clone)]
pub struct Engine(Arc<Parts>);

struct Parts {
    pool: Pool,
    weights: WeightStore,
}

fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

fn thread_count(wanted: usize) -> usize {
    let from_environment = || std::env::var("TF_NUM_INTRAOP_THREADS").ok()?.trim().parse().ok();
    let is_set = |&threads: &usize| threads > 0;
    Some(wanted).filter(is_set).or_else(|| from_environment().filter(is_set)).unwrap_or_else(cores).min(MAX_THREADS)
}

impl Engine {
    /// An engine of its own, in which `threads` threads work on a run, the caller's included. With one, none is ever
    /// started. Zero stands for the environment variable `TF_NUM_INTRAOP_THREADS`, or else one for each core.
    pub fn new(threads: usize) -> Self {
        let threads = thread_count(threads);
        let cores = if threads == 1 { 1 } else { cores() };
        Self(Arc::new(Parts { pool: Pool::new(threads, cores), weights: WeightStore::default() }))
    }

    /// The engine that the whole process shares for this number of threads, which is read as by [`new`](Self::new).
    pub fn shared(threads: usize) -> Self {
        static ENGINES: Mutex<Vec<(usize, Weak<Parts>)>> = Mutex::new(Vec::new());
        let threads = thread_count(threads);
        let mut engines = ENGINES.lock().unwrap_or_else(PoisonError::into_inner);
        engines.retain(|(_, parts)| parts.strong_count() > 0);
        let found = engines.iter().filter(|(count, _)| *count == threads).find_map(|(_, parts)| parts.upgrade());
        found.map(Self).unwrap_or_else(|| {
            let engine = Self::new(threads);
            engines.push((threads, Arc::downgrade(&engine.0)));
            engine
        })
    }

    /// How many threads work on a run.
    pub fn threads(&self) -> usize {
        self.0.pool.threads()
    }

    /// Has a worker do `errand` when those before it are done. An engine of one thread gives it back.
    #[doc(hidden)]
    pub fn detach<F: FnOnce() + Send + 'static>(&self, errand: F) -> Result<(), F> {
        self.0.pool.detach(errand)
    }

    pub(crate) fn pool(&self) -> &Pool {
        &self.0.pool
    }

    pub(crate) fn weights(&self) -> &WeightStore {
        &self.0.weights
    }
}

// A panic in a task or an errand is caught, and leaves the pool and the store whole.
impl UnwindSafe for Engine {}
impl RefUnwindSafe for Engine {}

impl fmt::Debug for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Engine").field("threads", &self.threads()).finish_non_exhaustive()
    }
}
