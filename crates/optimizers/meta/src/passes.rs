//! The passes and their order.

use tfgraph_arithmetic::Arithmetic;
use tfgraph_constant_folding::ConstantFolding;
use tfgraph_dependency::Dependency;
use tfgraph_function_optimizer::Functions;
use tfgraph_loops::Loops;
use tfgraph_optimizer_core::Pass;
use tfgraph_pruner::Pruner;
use tfgraph_remapper::{Fusion, Remapper};

/// The passes whose results run in any TensorFlow.
pub(crate) fn portable() -> Vec<&'static dyn Pass> {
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
