//! Rounds weights to eight bits.

use tfgraph_graph_ir::{DType, Result, Tensor};

/// A constant in eight bits.
pub(crate) struct Rounded {
    pub(crate) levels: Tensor,
    pub(crate) axis: usize,
    /// For each index along that axis, the value of level 127.
    pub(crate) tops: Vec<f32>,
}

/// Gives each index along `axis` the 255 levels that span its greatest magnitude. None if a weight is not finite.
pub(crate) fn round(weights: &Tensor, axis: usize) -> Result<Option<Rounded>> {
    let (values, channels) = (weights.as_slice::<f32>()?, weights.shape()[axis]);
    if !values.iter().all(|value| value.is_finite()) {
        return Ok(None);
    }
    let run: usize = weights.shape()[axis + 1..].iter().product();
    // Zero would make an empty range, which TensorFlow's tools refuse.
    let mut tops = vec![127.0 * f32::MIN_POSITIVE; channels];
    for slab in values.chunks_exact(channels * run) {
        for (top, own) in tops.iter_mut().zip(slab.chunks_exact(run)) {
            *top = own.iter().fold(*top, |top, value| top.max(value.abs()));
        }
    }

    let mut levels = Tensor::zeros(DType::QI8, weights.shape())?;
    let slabs = levels.bytes_mut()?.chunks_exact_mut(channels * run).zip(values.chunks_exact(channels * run));
    for (levels, slab) in slabs {
        for ((levels, own), top) in levels.chunks_exact_mut(run).zip(slab.chunks_exact(run)).zip(&tops) {
            for (level, value) in levels.iter_mut().zip(own) {
                let exact = value / top * 127.0;
                *level = ((exact + 0.5f32.copysign(exact)) as i8).cast_unsigned();
            }
        }
    }
    Ok(Some(Rounded { levels: levels.to_weight(), axis, tops }))
}
