//! The passes and their order.

use std::fmt;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use tfgraph_arithmetic::Arithmetic;
use tfgraph_constant_folding::ConstantFolding;
use tfgraph_dependency::Dependency;
use tfgraph_function_optimizer::Functions;
use tfgraph_loops::Loops;
use tfgraph_optimizer_core::Pass;
use tfgraph_pruner::Pruner;
use tfgraph_remapper::{Fusion, Remapper};

/// The passes whose results run in any TensorFlow.
fn portable() -> Vec<&'static dyn Pass> {
    vec![&Pruner, &Functions, &Dependency, &ConstantFolding, &Loops, &Arithmetic, &Remapper]
}

/// The passes that make ops which only a tfgraph session has. They run when the others have settled.
pub(crate) fn session_only() -> Vec<&'static dyn Pass> {
    vec![&Fusion]
}

/// Every pass, in the order they run.
pub fn all_passes() -> Vec<&'static dyn Pass> {
    [portable(), session_only()].concat()
}

/// When a pass of one's own runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Phase {
    /// In each round of the portable passes, for files and sessions alike. It sees no fused op.
    BeforeFusion,
    /// For sessions only, once the fusions have settled.
    AfterFusion,
}

/// The built-in passes and those that were added.
#[derive(Clone, Default)]
pub(crate) struct Pipeline(Vec<(Phase, Arc<Added>)>);

type Added = AssertUnwindSafe<Arc<dyn Pass + Send + Sync>>;

impl Pipeline {
    pub(crate) fn add(&mut self, phase: Phase, pass: Arc<dyn Pass + Send + Sync>) {
        // Optimizing turns a pass's panic into an error, so options stay safe to unwind past.
        self.0.push((phase, Arc::new(AssertUnwindSafe(pass))));
    }

    pub(crate) fn added(&self, wanted: Phase) -> impl Iterator<Item = &dyn Pass> {
        self.0.iter().filter(move |(phase, _)| *phase == wanted).map(|(_, pass)| &*pass.0 as &dyn Pass)
    }

    pub(crate) fn before_fusion(&self) -> Vec<&dyn Pass> {
        let mut passes: Vec<&dyn Pass> = portable();
        passes.extend(self.added(Phase::BeforeFusion));
        passes
    }

    pub(crate) fn all(&self) -> Vec<&dyn Pass> {
        [self.before_fusion(), session_only(), self.added(Phase::AfterFusion).collect()].concat()
    }
}

impl fmt::Debug for Pipeline {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.0.iter().map(|(phase, pass)| (phase, pass.name()))).finish()
    }
}
