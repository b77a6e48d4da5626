//! Properties and shape functions, one file for each family of ops.

mod array;
mod dims;
mod grappler;
mod linalg;
mod math;
mod matmul;
mod media;
pub(crate) mod nn;
mod recurrent;
mod reshape;
mod state;
mod structure;
mod text;

use crate::op::Registry;

pub(crate) fn register(ops: &mut Registry) {
    crate::fused::register(ops);
    grappler::register(ops);
    linalg::register(ops);
    matmul::register(ops);
    media::register(ops);
    nn::register(ops);
    array::register(ops);
    math::register(ops);
    recurrent::register(ops);
    reshape::register(ops);
    state::register(ops);
    structure::register(ops);
    text::register(ops);
}
