//! Moving elements.

mod blocks;
mod diagonal;
mod fill;
pub(crate) mod gather;
pub(crate) mod join;
mod pad;
mod reorder;
pub(crate) mod scatter;
mod search;
mod shape;
pub(crate) mod slice;
pub(crate) mod top_k;

use crate::registry::Registry;

pub(super) fn register(kernels: &mut Registry) {
    blocks::register(kernels);
    diagonal::register(kernels);
    fill::register(kernels);
    gather::register(kernels);
    join::register(kernels);
    pad::register(kernels);
    reorder::register(kernels);
    scatter::register(kernels);
    search::register(kernels);
    shape::register(kernels);
    slice::register(kernels);
    top_k::register(kernels);
}
