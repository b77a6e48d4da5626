//! Requests that are resolved once, and a session's cache of them.

use std::fmt;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, PoisonError, RwLock, Weak};

use hashbrown::HashMap;
use tfgraph_executor::{Plan, RunControl};
use tfgraph_graph_ir::{Output, Result, Tensor, require};

use crate::Request;
use crate::plans::Plans;
use crate::runtime::Runtime;

/// Beyond this many different requests, the one that was used least recently is forgotten.
const MAX_CACHED_REQUESTS: usize = 1024;

/// A request that [`Session::prepare`](crate::Session::prepare) has resolved. It keeps its plans for as long as it
/// lives, and many threads may call it at once.
pub struct Callable {
    session: Weak<Runtime>,
    route: Route,
}

/// The plans of a request in sorted order, and the way from the caller's order to that and back.
pub(crate) struct Route {
    plans: Arc<Plans>,
    feed_count: usize,
    /// For each sorted feed, its position among the caller's. None if they are the same.
    feed_order: Option<Vec<usize>>,
    /// For each of the caller's fetches, its position among the sorted ones. None if they are the same.
    fetch_order: Option<Vec<usize>>,
}

impl Callable {
    pub(crate) fn new(runtime: &Arc<Runtime>, route: Route) -> Self {
        Self { session: Arc::downgrade(runtime), route }
    }

    pub(crate) fn route_in(&self, runtime: &Arc<Runtime>) -> Result<&Route> {
        require!(self.session.as_ptr() == Arc::as_ptr(runtime), "the callable was prepared by another session");
        Ok(&self.route)
    }
}

impl fmt::Debug for Callable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Callable").field("feeds", &self.route.feed_count).finish_non_exhaustive()
    }
}

impl Route {
    pub(crate) fn run(
        &self,
        runtime: &Arc<Runtime>,
        mut values: Vec<Tensor>,
        control: &RunControl,
        run: impl FnOnce(&Plan, Vec<Tensor>) -> Result<Vec<Tensor>>,
    ) -> Result<Vec<Tensor>> {
        check_feed_count(self.feed_count, &values)?;
        if let Some(order) = &self.feed_order {
            values = order.iter().map(|&position| std::mem::take(&mut values[position])).collect();
        }
        let results = self.plans.run(runtime, values, control, run)?;
        Ok(match &self.fetch_order {
            Some(order) => order.iter().map(|&position| results[position].clone()).collect(),
            None => results,
        })
    }

    pub(crate) fn compile(&self, runtime: &Arc<Runtime>, samples: &[Tensor], control: &RunControl) -> Result<()> {
        check_feed_count(self.feed_count, samples)?;
        let sorted: Vec<Tensor> = match &self.feed_order {
            Some(order) => order.iter().map(|&position| samples[position].clone()).collect(),
            None => samples.to_vec(),
        };
        self.plans.prepare_for(runtime, &sorted, control)
    }

    #[cfg(test)]
    pub(crate) fn plans(&self) -> &Arc<Plans> {
        &self.plans
    }
}

pub(crate) fn check_feed_count(count: usize, values: &[Tensor]) -> Result<()> {
    require!(count == values.len(), "{} values are given for {count} feeds", values.len());
    Ok(())
}

/// The plans of the requests that a session has seen. Requests that differ only in their order share them.
#[derive(Default)]
pub(crate) struct Cache(RwLock<Entries>);

#[derive(Default)]
struct Entries {
    by_request: HashMap<Request, Entry>,
    /// Only an insertion advances it, so that most runs write nothing here.
    clock: u64,
}

struct Entry {
    plans: Arc<Plans>,
    used_at: AtomicU64,
}

impl Cache {
    pub(crate) fn route(&self, runtime: &Runtime, request: &Request) -> Result<Route> {
        let feed_count = request.feeds.len();
        let ascends = |outputs: &[Output]| outputs.is_sorted_by(|a, b| a < b);
        if ascends(&request.feeds) && ascends(&request.fetches) && request.targets.is_sorted() {
            return Ok(Route { plans: self.plans(runtime, request)?, feed_count, feed_order: None, fetch_order: None });
        }

        let mut feed_order: Vec<usize> = (0..feed_count).collect();
        feed_order.sort_unstable_by_key(|&position| request.feeds[position]);
        let mut sorted = request.clone();
        sorted.feeds.sort_unstable();
        sorted.fetches.sort_unstable();
        sorted.fetches.dedup();
        sorted.targets.sort_unstable();
        let position = |fetch: &Output| sorted.fetches.partition_point(|other| other < fetch);
        let fetch_order = request.fetches.iter().map(position).collect();
        let plans = self.plans(runtime, &sorted)?;
        Ok(Route { plans, feed_count, feed_order: Some(feed_order), fetch_order: Some(fetch_order) })
    }

    fn plans(&self, runtime: &Runtime, sorted: &Request) -> Result<Arc<Plans>> {
        let entries = self.0.read().unwrap_or_else(PoisonError::into_inner);
        if let Some(entry) = entries.by_request.get(sorted) {
            if entry.used_at.load(Relaxed) != entries.clock {
                entry.used_at.store(entries.clock, Relaxed);
            }
            return Ok(entry.plans.clone());
        }
        drop(entries);
        Ok(self.insert(sorted, Plans::new(&runtime.graph(), sorted.clone())?))
    }

    #[cold]
    fn insert(&self, sorted: &Request, plans: Plans) -> Arc<Plans> {
        let mut entries = self.0.write().unwrap_or_else(PoisonError::into_inner);
        let mut evicted = None;
        if entries.by_request.len() >= MAX_CACHED_REQUESTS {
            let oldest = entries.by_request.iter().min_by_key(|(_, entry)| entry.used_at.load(Relaxed));
            evicted =
                oldest.map(|(request, _)| request.clone()).and_then(|request| entries.by_request.remove(&request));
        }
        // Between the ticks, so that it is newer than what was used before and older than what is used after.
        let used_at = AtomicU64::new(entries.clock + 1);
        entries.clock += 2;
        let plans =
            entries.by_request.entry(sorted.clone()).or_insert(Entry { plans: Arc::new(plans), used_at }).plans.clone();
        drop((entries, evicted));
        plans
    }

    pub(crate) fn clear(&self) {
        self.0.write().unwrap_or_else(PoisonError::into_inner).by_request.clear();
    }
}
