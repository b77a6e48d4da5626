//! Which factory makes the kernel of which op.

use std::sync::{Arc, LazyLock, PoisonError, RwLock};

use hashbrown::HashMap;
use tfgraph_graph_ir::{Error, Node, Op, Result, error, require};

use crate::kernel::{Kernel, Made, Site};

pub(crate) type Factory = fn(&Site<'_>) -> Made;

/// The registry while the families in `ops/` fill it.
pub(crate) struct Registry(HashMap<&'static str, Factory>);

impl Registry {
    /// Registers the factory of the ops in a space-separated list.
    pub(crate) fn add(&mut self, ops: &'static str, factory: Factory) {
        for op in ops.split_ascii_whitespace() {
            debug_assert!(Op::find(op).is_some(), "{op} is not an op");
            let earlier = self.0.insert(op, factory);
            debug_assert!(earlier.is_none(), "{op} has two kernels");
        }
    }
}

static KERNELS: LazyLock<Registry> = LazyLock::new(|| {
    let mut registry = Registry(HashMap::with_capacity(1024));
    crate::ops::register(&mut registry);
    registry
});

type AddedFactory = Arc<dyn Fn(&Site<'_>) -> Made + Send + Sync>;

static ADDED: LazyLock<RwLock<HashMap<&'static str, AddedFactory>>> = LazyLock::new(RwLock::default);

/// Gives an op that has no kernel one, for the whole process: a [registered](Op::register) op, or one of TensorFlow's.
///
/// `factory` runs once for each node and plan. It reads attributes from the site and returns a [`kernel`](crate::kernel).
pub fn register_kernel(
    op: &str,
    factory: impl Fn(&Site<'_>) -> Result<Box<dyn Kernel>> + Send + Sync + 'static,
) -> Result<()> {
    let op = Op::find(op).ok_or_else(|| error!(NotFound, "op {op:?} must be registered before its kernel"))?;
    require!(!op.is_run_by_executor(), "op {op:?} steers execution, and can have no kernel");
    let mut added = ADDED.write().unwrap_or_else(PoisonError::into_inner);
    if KERNELS.0.contains_key(op.name()) || added.contains_key(op.name()) {
        return Err(error!(AlreadyExists, "op {op:?} already has a kernel"));
    }
    added.insert(op.name(), Arc::new(factory));
    Ok(())
}

fn added(op: &str) -> Option<AddedFactory> {
    ADDED.read().unwrap_or_else(PoisonError::into_inner).get(op).cloned()
}

/// Whether the op has a kernel, for some dtypes at least.
pub fn has_kernel(op: &str) -> bool {
    KERNELS.0.contains_key(op) || added(op).is_some()
}

/// Makes the kernel of a node.
pub fn make_kernel(site: &Site<'_>) -> Made {
    let kernel = match KERNELS.0.get(site.node.op()) {
        Some(factory) => factory(site)?,
        None => added(site.node.op()).ok_or_else(|| no_kernel(site.node))?(site)?,
    };
    Ok(site.finish(kernel))
}

/// TensorFlow reports a missing kernel as `INVALID_ARGUMENT`.
pub(crate) fn no_kernel(node: &Node) -> Error {
    error!(InvalidArgument, "there is no kernel for op {:?}", node.op())
}
