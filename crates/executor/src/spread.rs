//! Running the independent iterations of a loop side by side.
//!
//! This only takes a loop's variables some iterations on. The ordinary loop always follows, so it does whatever is left
//! here: a last iteration, iterations that are too quick to share, and one that fails, which it then reports.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use tfgraph_graph_ir::{Result, Tensor};
use tfgraph_kernels::{Context, Kernel, catching_panics};

use crate::code::Program;
use crate::machine::{Machine, is_true};
use crate::plan::RunControl;

/// An iteration that is quicker is left to the ordinary loop.
const WORTH_SHARING: Duration = Duration::from_micros(15);
/// A loop that was found to be quick is tried again after this many runs, since its inputs may have grown.
const RUNS_BETWEEN_TRIALS: u32 = 32;
/// The iterations of one round, for each thread. Several even out their times.
const ITERATIONS_EACH: usize = 8;

/// The compiled [`Mapping`](crate::mapping::Mapping) of a loop.
pub(crate) struct Spread {
    /// Indices of programs.
    pub(crate) condition: u32,
    pub(crate) advance: u32,
    pub(crate) work: u32,
    /// Each list's position among the variables, and the kernel that sets an item.
    pub(crate) lists: Vec<(usize, Arc<dyn Kernel>)>,
    /// The most iterations that may run at once.
    pub(crate) parallel_iterations: usize,
    pub(crate) runs_to_skip: AtomicU32,
}

/// What runs the programs of a plan.
#[derive(Clone, Copy)]
pub(crate) struct Runner<'a> {
    pub(crate) programs: &'a [Program],
    pub(crate) context: Context<'a>,
    pub(crate) control: &'a RunControl,
}

impl Runner<'_> {
    fn run(&self, program: u32, args: &[Tensor]) -> Option<Vec<Tensor>> {
        catching_panics(|| Machine::within_task(*self, program).run(args.to_vec())).ok()
    }
}

impl Spread {
    /// Whether this run of the loop is to try.
    pub(crate) fn is_due(&self) -> bool {
        self.runs_to_skip.fetch_update(Relaxed, Relaxed, |runs| runs.checked_sub(1)).is_err()
    }

    pub(crate) fn run(&self, runner: Runner<'_>, variables: &mut Vec<Tensor>) -> Result<()> {
        // The programs get empty tensors in their place, so that the lists stay unshared.
        let mut lists: Vec<_> =
            self.lists.iter().map(|&(variable, _)| std::mem::take(&mut variables[variable])).collect();
        while self.round(runner, variables, &mut lists)? {}
        for (&(variable, _), list) in self.lists.iter().zip(lists) {
            variables[variable] = list;
        }
        Ok(())
    }

    /// Runs some iterations, and says whether more should follow.
    fn round(&self, runner: Runner<'_>, variables: &mut Vec<Tensor>, lists: &mut [Tensor]) -> Result<bool> {
        let threads = runner.context.parallel.threads();
        let most =
            if self.parallel_iterations < threads { self.parallel_iterations } else { ITERATIONS_EACH * threads };
        let mut states = vec![variables.clone()];
        while states.len() <= most {
            let Some(next) = self.next(runner, &states[states.len() - 1]) else { break };
            states.push(next);
        }
        let count = states.len() - 1;
        if count < 2 {
            return Ok(false);
        }

        let outcomes: Vec<OnceLock<(Vec<Tensor>, Duration)>> = (0..count).map(|_| OnceLock::new()).collect();
        runner.context.parallel.for_each(count, &|index| {
            let start = Instant::now();
            if let Some(results) = runner.run(self.work, &states[index]) {
                outcomes[index].get_or_init(|| (results, start.elapsed()));
            }
        });

        let mut busy = Duration::ZERO;
        for (outcome, next) in outcomes.into_iter().zip(states.into_iter().skip(1)) {
            let Some((results, duration)) = outcome.into_inner() else { return Ok(false) };
            self.store(&runner.context, results, lists)?;
            *variables = next;
            busy += duration;
        }
        let pays = busy >= WORTH_SHARING * count as u32;
        if !pays {
            self.runs_to_skip.store(RUNS_BETWEEN_TRIALS, Relaxed);
        }
        Ok(pays && count == most)
    }

    /// The variables after an iteration that starts with these, if there is one.
    fn next(&self, runner: Runner<'_>, variables: &[Tensor]) -> Option<Vec<Tensor>> {
        let goes_on = is_true(runner.run(self.condition, variables)?.first()?).ok()?;
        if goes_on { runner.run(self.advance, variables) } else { None }
    }

    /// Puts one iteration's items into their lists.
    fn store(&self, context: &Context<'_>, mut results: Vec<Tensor>, lists: &mut [Tensor]) -> Result<()> {
        let indices = results.split_off(results.len() - lists.len());
        let mut outputs = Vec::with_capacity(1);
        for (((variable, set_item), list), index) in self.lists.iter().zip(lists).zip(indices) {
            let mut inputs = [std::mem::take(list), index, std::mem::take(&mut results[*variable])];
            set_item.compute(context, &mut inputs, &mut outputs)?;
            *list = outputs.pop().unwrap_or_default();
        }
        Ok(())
    }
}
