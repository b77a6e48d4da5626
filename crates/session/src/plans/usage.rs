//! When a plan's runs have earned a better one: for shapes that keep coming, or for variables that have come to rest.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use hashbrown::HashMap;
use smallvec::SmallVec;
use tfgraph_graph_ir::{Shape, Tensor};

use super::variant::{Recipe, Variant};
use crate::runtime::Runtime;
use crate::variables::Watched;

/// How many exact plans one general plan may earn.
const MAX_EXACT: usize = 4;
/// Beyond this many different shapes, the count starts afresh.
const MAX_TALLIES: usize = 64;
/// Shapes that came less often are not frequent, however long they took.
const FEWEST_RUNS: u32 = 4;
/// Where the mean step is shorter than this, shape arithmetic is a good part of the run.
const SHORT_STEP: Duration = Duration::from_micros(5);

/// Shapes earn an exact plan once they have run for this many times as long as compiling takes.
const COMPILE_TIMES_IF_SHORT_STEPS: u32 = 1;
const COMPILE_TIMES_ON_THE_CALLER: u32 = 8;
const COMPILE_TIMES_OTHERWISE: u32 = 50;

type Shapes = SmallVec<[Shape; 2]>;

pub(super) fn shapes_of(values: &[Tensor]) -> Shapes {
    values.iter().map(|value| Shape::from_slice(value.shape())).collect()
}

pub(super) struct Usage {
    may_improve: AtomicBool,
    loose_count: usize,
    compiles_on_the_caller: bool,
    state: Mutex<State>,
}

struct State {
    tallies: HashMap<Shapes, Tally>,
    exact_left: usize,
    /// The variables that the plan only reads but has not frozen, as they were `still_runs` ago.
    loose: Vec<Watched>,
    still_runs: usize,
}

#[derive(Default)]
struct Tally {
    runs: u32,
    time: Duration,
    is_rewarded: bool,
}

impl Usage {
    pub(super) fn new(runtime: &Runtime, is_exact: bool, loose: Vec<Watched>) -> Self {
        let specializes = runtime.options.specializes && runtime.options.optimizer.is_some();
        let exact_left = if is_exact { 0 } else { MAX_EXACT };
        Self {
            may_improve: AtomicBool::new(specializes && (exact_left > 0 || !loose.is_empty())),
            loose_count: loose.len(),
            compiles_on_the_caller: runtime.executor.engine().threads() == 1,
            state: Mutex::new(State { tallies: HashMap::new(), exact_left, loose, still_runs: 0 }),
        }
    }

    pub(super) fn may_improve(&self) -> bool {
        self.may_improve.load(Ordering::Relaxed)
    }

    pub(super) fn loose_count(&self) -> usize {
        self.loose_count
    }

    /// Counts a run, and says what to compile if it has earned that. `patience` is in runs.
    pub(super) fn record(
        &self,
        variant: &Variant,
        shapes: Shapes,
        time: Duration,
        patience: impl FnOnce() -> usize,
    ) -> Option<Recipe> {
        // A run that is not counted only delays the better plan.
        let mut state = self.state.try_lock().ok()?;
        let recipe = state.for_still_variables(variant, patience).or_else(|| {
            let tally = state.count(&shapes, time)?;
            self.has_earned_exact_plan(variant, tally).then(|| state.for_shapes(variant, &shapes))
        });
        if state.exact_left == 0 && state.loose.is_empty() {
            self.may_improve.store(false, Ordering::Relaxed);
        }
        recipe
    }

    fn has_earned_exact_plan(&self, variant: &Variant, tally: &Tally) -> bool {
        let mean = tally.time / tally.runs;
        let has_short_steps = variant.plan.step_count().is_none_or(|steps| mean < SHORT_STEP * steps as u32);
        let compile_times = match (has_short_steps, self.compiles_on_the_caller) {
            (true, false) => COMPILE_TIMES_IF_SHORT_STEPS,
            (true, true) => COMPILE_TIMES_ON_THE_CALLER,
            (false, _) => COMPILE_TIMES_OTHERWISE,
        };
        tally.runs >= FEWEST_RUNS && tally.time >= variant.compile_time * compile_times
    }
}

impl State {
    fn for_still_variables(&mut self, variant: &Variant, patience: impl FnOnce() -> usize) -> Option<Recipe> {
        self.still_runs += 1;
        if self.loose.is_empty() || self.still_runs <= patience() {
            return None;
        }
        let written: Vec<_> = self.loose.iter().filter(|watched| !watched.is_current()).map(Watched::id).collect();
        self.loose.iter_mut().for_each(Watched::renew);
        self.still_runs = 0;
        let has_still_ones = written.len() < self.loose.len();
        has_still_ones.then(|| Recipe { feeds: variant.feeds.clone(), unfrozen: Some(written.into_iter().collect()) })
    }

    /// None if these shapes can earn nothing any more.
    fn count(&mut self, shapes: &Shapes, time: Duration) -> Option<&Tally> {
        if self.exact_left == 0 {
            return None;
        }
        if self.tallies.len() >= MAX_TALLIES {
            self.tallies.retain(|_, tally| tally.is_rewarded);
        }
        let tally = self.tallies.entry(shapes.clone()).or_default();
        tally.runs = tally.runs.saturating_add(1);
        tally.time += time;
        (!tally.is_rewarded).then_some(tally)
    }

    fn for_shapes(&mut self, variant: &Variant, shapes: &Shapes) -> Recipe {
        self.exact_left -= 1;
        self.tallies.entry(shapes.clone()).or_default().is_rewarded = true;
        let feeds = variant.feeds.iter().zip(shapes).map(|((dtype, _), shape)| (*dtype, shape[..].into()));
        Recipe { feeds: feeds.collect(), unfrozen: Some(self.loose.iter().map(Watched::id).collect()) }
    }
}
