//! The plans of one request, and which of them a run takes.
//!
//! The first plan is general: it knows the ranks that are fed and the sizes that the placeholders declare, so another
//! length compiles nothing. It holds the variables that it only reads as constants, and is dropped when one of them is
//! written. A run waits for a compiler only if no plan fits it; [`usage`] says when a better one is worth compiling.

mod turn;
mod usage;
mod variant;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError, RwLock, Weak};
use std::time::Instant;

use hashbrown::HashSet;
use tfgraph_executor::{Plan, RunControl};
use tfgraph_graph_ir::{Code, Graph, PartialShape, Result, Tensor, require};
use tfgraph_kernels::{Holder, Variable};

use self::turn::Turns;
pub(crate) use self::variant::compile_once;
use self::variant::{Recipe, Variant};
use crate::Request;
use crate::runtime::Runtime;
use crate::variables::VariableId;

/// Beyond this many plans for one request, the oldest goes.
const MAX_VARIANTS: usize = 16;
/// A variable must be still for this many runs to be frozen again. It grows each time that was in vain.
const FIRST_PATIENCE: usize = 8;
/// After so many plans were lost to writes, a run that must wait gets one that no write can take away.
const MAX_LOSSES: usize = 3;

pub(crate) struct Plans {
    request: Request,
    /// For each feed, the shape that its placeholder declares.
    declared: Vec<PartialShape>,
    /// The best first.
    variants: RwLock<Vec<Arc<Variant>>>,
    writes: Mutex<Writes>,
    turns: Turns,
}

/// What writes to variables have done to the plans so far.
#[derive(Default)]
struct Writes {
    /// The variables that were written while a plan held them.
    restless: HashSet<VariableId>,
    losses: usize,
}

impl Writes {
    /// For how many runs a variable must be still to be frozen again.
    fn patience(&self) -> usize {
        let growth = 4usize.saturating_pow(self.losses.saturating_sub(1) as u32);
        FIRST_PATIENCE.saturating_mul(growth)
    }
}

impl Plans {
    pub(crate) fn new(graph: &Graph, request: Request) -> Result<Self> {
        request.check(graph)?;
        let declared = request.feeds.iter().map(|feed| match &graph[feed.node] {
            node if node.role().is_input() => node.attr("shape").unwrap_or_default(),
            _ => PartialShape::unknown(),
        });
        let (variants, writes, turns) = Default::default();
        Ok(Self { declared: declared.collect(), request, variants, writes, turns })
    }

    /// Calls `run` with a plan that is right for these feeds and for the variables as they are now.
    pub(crate) fn run(
        self: &Arc<Self>,
        runtime: &Arc<Runtime>,
        values: Vec<Tensor>,
        control: &RunControl,
        run: impl FnOnce(&Plan, Vec<Tensor>) -> Result<Vec<Tensor>>,
    ) -> Result<Vec<Tensor>> {
        if runtime.options.checks_feed_shapes {
            self.check_feed_shapes(runtime, &values)?;
        }
        let variant = match self.find(runtime, &values) {
            Some(variant) => variant,
            None => self.compile_for(runtime, &values, control)?,
        };
        if !variant.usage.may_improve() {
            return run(&variant.plan, values);
        }

        let shapes = usage::shapes_of(&values);
        let start = Instant::now();
        let results = run(&variant.plan, values)?;
        let patience = || self.writes().patience();
        if let Some(recipe) = variant.usage.record(&variant, shapes, start.elapsed(), patience) {
            self.improve(runtime, recipe, control);
        }
        Ok(results)
    }

    /// Makes sure that there is a plan for such feeds.
    pub(crate) fn prepare_for(
        self: &Arc<Self>,
        runtime: &Arc<Runtime>,
        values: &[Tensor],
        control: &RunControl,
    ) -> Result<()> {
        self.compile_for(runtime, values, control).map(drop)
    }

    fn check_feed_shapes(&self, runtime: &Runtime, values: &[Tensor]) -> Result<()> {
        for ((feed, declared), value) in self.request.feeds.iter().zip(&self.declared).zip(values) {
            require!(
                declared.admits(value.shape()),
                "{} has shape {declared}, but is fed {}",
                runtime.graph()[feed.node],
                value.describe()
            );
        }
        Ok(())
    }

    fn writes(&self) -> MutexGuard<'_, Writes> {
        self.writes.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn find(&self, runtime: &Runtime, values: &[Tensor]) -> Option<Arc<Variant>> {
        loop {
            let variants = self.variants.read().unwrap_or_else(PoisonError::into_inner);
            let variant = variants.iter().find(|variant| variant.takes(values))?.clone();
            // Checking may wait for a variable's writer, who may in turn need this lock.
            drop(variants);
            if variant.assumed.hold(runtime.environment()) {
                return Some(variant);
            }
            self.remove(|other| std::ptr::eq(other, &*variant));
        }
    }

    /// Says whether any plan went. Their memory is freed outside the lock.
    fn remove(&self, is_unwanted: impl Fn(&Variant) -> bool) -> bool {
        let mut variants = self.variants.write().unwrap_or_else(PoisonError::into_inner);
        let removed: Vec<_> = variants.extract_if(.., |variant| is_unwanted(variant)).collect();
        drop(variants);
        !removed.is_empty()
    }

    /// Compiles a general plan, unless another caller does while this one waits for its turn.
    #[cold]
    fn compile_for(
        self: &Arc<Self>,
        runtime: &Arc<Runtime>,
        values: &[Tensor],
        control: &RunControl,
    ) -> Result<Arc<Variant>> {
        let turn = self.turns.wait(control)?;
        if let Some(variant) = self.find(runtime, values) {
            return Ok(variant);
        }
        let recipe = self.general_recipe(runtime, values);
        let compiled = self.compile(runtime, recipe.clone(), control);
        if compiled.as_ref().is_err_and(|error| error.code() == Code::DeadlineExceeded) {
            // Else a timeout that suits the runs but not the compiler would fail every one of them.
            let plans = self.clone();
            runtime.detach(move |runtime, control| {
                let _ = plans.compile(runtime, recipe, control);
                drop(turn);
            });
        }
        compiled
    }

    fn general_recipe(&self, runtime: &Runtime, values: &[Tensor]) -> Recipe {
        let general = |(value, declared): (&Tensor, &PartialShape)| {
            let shape = if runtime.options.optimizer.is_none() {
                PartialShape::unknown()
            } else if declared.rank().is_some() && declared.admits(value.shape()) {
                declared.clone()
            } else {
                PartialShape::of_rank(value.rank())
            };
            (value.dtype(), shape)
        };
        let writes = self.writes();
        let unfrozen = (writes.losses <= MAX_LOSSES).then(|| writes.restless.clone());
        Recipe { feeds: values.iter().zip(&self.declared).map(general).collect(), unfrozen }
    }

    /// Compiles a better plan on a worker. With one thread the caller does, unless it has a deadline to keep.
    fn improve(self: &Arc<Self>, runtime: &Arc<Runtime>, recipe: Recipe, control: &RunControl) {
        // If that fails, the plan that there is goes on serving.
        if runtime.executor.engine().threads() > 1 {
            let plans = self.clone();
            runtime.detach(move |runtime, control| drop(plans.compile(runtime, recipe, control)));
        } else if control.deadline.is_none() {
            let _ = self.compile(runtime, recipe, control);
        }
    }

    fn compile(self: &Arc<Self>, runtime: &Runtime, recipe: Recipe, control: &RunControl) -> Result<Arc<Variant>> {
        let holder: Weak<Self> = Arc::downgrade(self);
        let variant = Arc::new(Variant::compile(runtime, &self.request, recipe, holder, control)?);

        let mut variants = self.variants.write().unwrap_or_else(PoisonError::into_inner);
        let oldest = (0..variants.len()).min_by_key(|&index| variants[index].made);
        let evicted = oldest.filter(|_| variants.len() >= MAX_VARIANTS).map(|index| variants.remove(index));
        variants.insert(0, variant.clone());
        variants.sort_by_key(|variant| variant.rank());
        drop((variants, evicted));
        Ok(variant)
    }

    #[cfg(test)]
    pub(crate) fn count(&self) -> usize {
        self.variants.read().unwrap().len()
    }
}

impl Holder for Plans {
    fn let_go(&self, variable: &Variable) {
        let id = VariableId::of(variable);
        let lost = self.remove(|variant| variant.assumed.freezes(id));
        let mut writes = self.writes();
        writes.restless.insert(id);
        writes.losses += usize::from(lost);
    }
}
