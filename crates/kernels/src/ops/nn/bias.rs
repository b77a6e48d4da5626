//! Adding a value to each channel, and the layout of channels that batch norm shares.

use std::mem::take;

use num_complex::Complex64;
use tfgraph_compute::{Binary, Operand, Reduction, binary, reduce};
use tfgraph_graph_ir::{DType, Result, Tensor, require};

use crate::kernel::{Made, Site, kernel};
use crate::registry::Registry;
use crate::support::for_each_part;
use crate::wide::{Wide, for_wide};

pub(super) fn register(kernels: &mut Registry) {
    kernels.add("BiasAdd BiasAddV1", for_wide!(bias_add(), f32, f64, i64, u64, Complex64));
    kernels.add("BiasAddGrad", for_wide!(bias_gradient(), f32, f64, i64, u64, Complex64));
}

pub(super) fn has_channels_first(site: &Site<'_>) -> bool {
    site.attr::<&str>("data_format").is_ok_and(|format| format.starts_with("NC"))
}

/// A tensor's shape as the sizes before its channels, of them, and after them.
pub(super) fn around_channels(x: &Tensor, channels_first: bool) -> Result<[usize; 3]> {
    let shape = x.shape();
    require!(shape.len() >= 2, "the input must have at least rank 2, but has shape {shape:?}");
    let axis = if channels_first { 1 } else { shape.len() - 1 };
    Ok([shape[..axis].iter().product(), shape[axis], shape[axis + 1..].iter().product()])
}

fn bias_add<T: Wide>(site: &Site<'_>) -> Made {
    let channels_first = has_channels_first(site);
    kernel(move |context, inputs| {
        let [_, channels, inner] = around_channels(&inputs[0], channels_first)?;
        let (x, bias) = (take(&mut inputs[0]), &inputs[1]);
        require!(
            bias.shape() == [channels],
            "the bias has shape {:?}, but must match the channels of {:?}",
            bias.shape(),
            x.shape()
        );
        let mut out = context.writable(x)?;
        if let (Ok(bias), 1) = (bias.as_slice::<f32>(), inner) {
            let add = |_, out: &mut [f32]| binary(Binary::Add, Operand::Output, Operand::Slice(bias), out);
            for_each_part(context, out.as_mut_slice()?, channels, channels / 2, &add);
            return Ok(out);
        }
        let bias = bias.as_slice::<T>()?;
        for_each_part(context, out.as_mut_slice::<T>()?, channels * inner, channels * inner, &|_, out| {
            for (run, &bias) in out.chunks_exact_mut(inner).zip(bias.iter().cycle()) {
                run.iter_mut().for_each(|value| *value = value.plus(bias));
            }
        });
        Ok(out)
    })
}

fn bias_gradient<T: Wide>(site: &Site<'_>) -> Made {
    let channels_first = has_channels_first(site);
    kernel(move |context, inputs| {
        let [outer, channels, inner] = around_channels(&inputs[0], channels_first)?;
        let mut out = context.zeros(T::DTYPE, &[channels])?;
        if T::DTYPE == DType::F32 && inner == 1 {
            reduce(Reduction::Sum, inputs[0].as_slice()?, [1, outer, channels], out.as_mut_slice()?, context.parallel);
            return Ok(out);
        }
        let sums = out.as_mut_slice::<T>()?;
        for (run, channel) in inputs[0].as_slice::<T>()?.chunks_exact(inner.max(1)).zip((0..channels).cycle()) {
            sums[channel] = sums[channel].plus(run.iter().fold(T::default(), |sum, &value| sum.plus(value)));
        }
        Ok(out)
    })
}
