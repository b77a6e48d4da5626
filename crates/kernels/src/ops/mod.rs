//! The kernels, one file for each family of ops.

mod einsum;
mod fused;
mod matmul;
mod nn;
mod structure;

use crate::registry::Registry;

pub(crate) fn register(kernels: &mut Registry) {
    einsum::register(kernels);
    fused::register(kernels);
    matmul::register(kernels);
    nn::register(kernels);
    structure::register(kernels);
}
