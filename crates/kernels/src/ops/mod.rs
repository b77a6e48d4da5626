//! The kernels, one file for each family of ops.

pub(crate) mod array;
mod einsum;
mod fused;
pub(crate) mod math;
mod matmul;
mod nn;
pub(crate) mod state;
mod structure;
pub(crate) mod text;

use crate::registry::Registry;

pub(crate) fn register(kernels: &mut Registry) {
    einsum::register(kernels);
    fused::register(kernels);
    matmul::register(kernels);
    nn::register(kernels);
    array::register(kernels);
    math::register(kernels);
    state::register(kernels);
    structure::register(kernels);
    text::register(kernels);
}
