//! State that outlives an op, and effects outside the graph.

pub(crate) mod list;

use crate::registry::Registry;

pub(super) fn register(kernels: &mut Registry) {
    list::register(kernels);
}
