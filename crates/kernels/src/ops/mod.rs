//! The kernels, one file for each family of ops.

pub(crate) mod array;
mod audio;
#[cfg(feature = "datasets")]
mod dataset;
mod einsum;
#[cfg(feature = "fft")]
mod fourier;
mod fused;
mod image;
#[cfg(feature = "linalg")]
mod linalg;
pub(crate) mod math;
mod matmul;
mod nn;
mod ragged;
mod recurrent;
mod sparse;
pub(crate) mod state;
mod structure;
mod table;
pub(crate) mod text;
mod tridiagonal;

use crate::registry::Registry;

pub(crate) fn register(kernels: &mut Registry) {
    audio::register(kernels);
    #[cfg(feature = "datasets")]
    dataset::register(kernels);
    einsum::register(kernels);
    #[cfg(feature = "fft")]
    fourier::register(kernels);
    image::register(kernels);
    #[cfg(feature = "linalg")]
    linalg::register(kernels);
    tridiagonal::register(kernels);
    fused::register(kernels);
    matmul::register(kernels);
    nn::register(kernels);
    array::register(kernels);
    math::register(kernels);
    ragged::register(kernels);
    recurrent::register(kernels);
    sparse::register(kernels);
    state::register(kernels);
    structure::register(kernels);
    table::register(kernels);
    text::register(kernels);
}
