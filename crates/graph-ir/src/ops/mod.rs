//! Properties and shape functions, one file for each family of ops.

mod fused;
mod matmul;
mod nn;
mod structure;

use crate::op::Registry;

pub(crate) fn register(ops: &mut Registry) {
    fused::register(ops);
    matmul::register(ops);
    nn::register(ops);
    structure::register(ops);
}
