//! Properties and shape functions, one file for each family of ops.

mod structure;

use crate::op::Registry;

pub(crate) fn register(ops: &mut Registry) {
    structure::register(ops);
}
