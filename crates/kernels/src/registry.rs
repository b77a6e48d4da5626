//! Which factory makes the kernel of which op.

use std::sync::LazyLock;

use hashbrown::HashMap;
use tfgraph_graph_ir::{Error, Node, Op, error};

use crate::kernel::{Made, Site};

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

/// Whether the op has a kernel, for some dtypes at least.
pub fn has_kernel(op: &str) -> bool {
    KERNELS.0.contains_key(op)
}

/// Makes the kernel of a node.
pub fn make_kernel(site: &Site<'_>) -> Made {
    let factory = KERNELS.0.get(site.node.op()).ok_or_else(|| no_kernel(site.node))?;
    factory(site).map(|kernel| site.finish(kernel))
}

/// TensorFlow reports a missing kernel as `INVALID_ARGUMENT`.
pub(crate) fn no_kernel(node: &Node) -> Error {
    error!(InvalidArgument, "there is no kernel for op {:?}", node.op())
}
