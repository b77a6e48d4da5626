//! The kernels, one file for each family of ops.

mod structure;

use crate::registry::Registry;

pub(crate) fn register(kernels: &mut Registry) {
    structure::register(kernels);
}
