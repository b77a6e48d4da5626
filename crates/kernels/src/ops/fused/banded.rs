//! A convolution with the joining, scaling and ReLU before it and the pooling after it, as one kernel.

use tfgraph_compute::{ChannelMap, Epilogue, Unary};
use tfgraph_graph_ir::fused::BandedConvolution;

use super::layer::activation_of;
use crate::ops::nn::{Convolution, Parts};
use crate::support::*;

pub(super) fn convolution(site: &Site<'_>) -> Made {
    let BandedConvolution { window, before, after, pool } = BandedConvolution::read(site.node)?;
    let rectifies = match activation_of(before.activation.as_ref())? {
        None => false,
        Some(Unary::Relu) if before.scale.is_some() => true,
        Some(other) => return Err(invalid_argument!("{other:?} cannot come before a convolution")),
    };
    require!(before.scale.is_some() == before.bias.is_some(), "the input needs both a scale and a shift, or neither");
    let activation = activation_of(after.activation.as_ref())?;
    let convolution = Convolution::in_floats(site, window.sliding()?, after.scale)?;

    kernel(move |context, inputs| {
        let map = match (&before.scale, &before.bias) {
            (Some(scale), Some(shift)) => {
                Some(ChannelMap { scale: scale.as_slice()?, shift: shift.as_slice()?, rectifies })
            }
            _ => None,
        };
        let tensors: SmallVec<[&Tensor; 8]> = inputs[..1].iter().chain(&inputs[2..]).collect();
        let bias = after.bias.as_ref().map(Tensor::as_slice).transpose()?;
        let epilogue = Epilogue { bias, residual: None, activation };
        convolution.run_on_parts(context, Parts { tensors: &tensors, map }, &inputs[1], epilogue, &pool)
    })
}
