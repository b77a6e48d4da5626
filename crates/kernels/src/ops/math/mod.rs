//! Arithmetic.

pub(crate) mod binary;
pub(crate) mod broadcast;
pub(crate) mod cast;
mod counting;
mod narrow;
mod quantize;
mod ranged;
pub(crate) mod reduce;
mod scan;
pub(crate) mod segment;
mod select;
mod sequence;
mod series;
mod special;
pub(crate) mod unary;

use crate::registry::Registry;

pub(super) fn register(kernels: &mut Registry) {
    binary::register(kernels);
    cast::register(kernels);
    counting::register(kernels);
    quantize::register(kernels);
    ranged::register(kernels);
    reduce::register(kernels);
    scan::register(kernels);
    segment::register(kernels);
    select::register(kernels);
    sequence::register(kernels);
    unary::register(kernels);
}
