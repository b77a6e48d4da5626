//! Depthwise convolution and its gradients.

use tfgraph_compute::{Epilogue, depthwise_conv2d};
use tfgraph_graph_ir::{DType, Result, Shape, Sliding, Tensor, element_count, require};

use super::conv::sum_over_pixels;
use super::geometry::{Geometry, channels_last, channels_last_shape, in_data_format};
use crate::kernel::{Context, Made, Site, kernel};
use crate::registry::Registry;
use crate::support::{CollectFallibly, for_each_part};
use crate::wide::{Wide, for_wide};

pub(super) fn register(kernels: &mut Registry) {
    kernels.add("DepthwiseConv2dNative", for_wide!(forward(), f32, f64));
    kernels.add("DepthwiseConv2dNativeBackpropInput", for_wide!(input_gradient(), f32, f64));
    kernels.add("DepthwiseConv2dNativeBackpropFilter", for_wide!(filter_gradient(), f32, f64));
}

impl Geometry {
    /// The geometry of a depthwise convolution, and its output channels.
    pub(crate) fn depthwise(sliding: &Sliding, input: &[usize], filter: &[usize]) -> Result<(Self, usize)> {
        require!(filter.len() == 4, "the filter must have rank 4, but has shape {filter:?}");
        element_count(filter)?;
        let geometry = Self::new(sliding, input, filter)?;
        require!(geometry.channels == filter[2], "input {input:?} and filter {filter:?} must have the same depth");
        Ok((geometry, filter[2] * filter[3]))
    }
}

/// Repeats each channel of `x` until there are `channels`, so that every output channel has an input of its own.
pub(crate) fn repeat_channels<T: Wide>(context: &Context<'_>, x: Tensor, channels: usize) -> Result<Tensor> {
    let mut shape = Shape::from_slice(x.shape());
    if shape[3] == channels {
        return Ok(x);
    }
    let times = channels / std::mem::replace(&mut shape[3], channels);
    let mut out = context.allocate(T::DTYPE, &shape)?;
    out.as_mut_slice::<T>()?
        .chunks_exact_mut(times.max(1))
        .zip(x.as_slice::<T>()?)
        .for_each(|(out, &value)| out.fill(value));
    Ok(out)
}

fn add_products<T: Wide>(sums: &mut [T], a: &[T], b: &[T]) {
    sums.iter_mut().zip(a.iter().zip(b)).for_each(|(sum, (&a, &b))| *sum = sum.plus(a.times(b)));
}

fn forward<T: Wide>(site: &Site<'_>) -> Made {
    let sliding = Sliding::of(site.node, 2)?;
    kernel(move |context, inputs| {
        let x = channels_last(context, &sliding, &mut inputs[0])?;
        let (geometry, channels) = Geometry::depthwise(&sliding, x.shape(), inputs[1].shape())?;
        let (x, filter) = (repeat_channels::<T>(context, x, channels)?, &inputs[1]);
        let mut out = context.allocate(T::DTYPE, &geometry.output_shape(channels))?;
        context.count(out.len(), geometry.taps());
        if T::DTYPE == DType::F32 {
            let (window, out) = (geometry.window(), out.as_mut_slice()?);
            depthwise_conv2d(
                x.as_slice()?,
                &window,
                channels,
                filter.as_slice()?,
                Epilogue::default(),
                out,
                context.parallel,
            );
        } else {
            let (x, filter) = (x.as_slice::<T>()?, filter.as_slice::<T>()?);
            for_each_part(context, out.as_mut_slice::<T>()?, channels, filter.len(), &|first, out| {
                out.fill(T::default());
                for (pixel, out) in (first..).zip(out.chunks_exact_mut(channels)) {
                    geometry.for_each_tap(pixel, |tap, source| {
                        add_products(out, &x[source * channels..], &filter[tap * channels..])
                    });
                }
            });
        }
        in_data_format(context, &sliding, out)
    })
}

fn input_gradient<T: Wide>(site: &Site<'_>) -> Made {
    let sliding = Sliding::of(site.node, 2)?;
    kernel(move |context, inputs| {
        let gradient = channels_last(context, &sliding, &mut inputs[2])?;
        let (filter, shape) = (&inputs[1], channels_last_shape(&sliding, inputs[0].to_shape()?));
        let (geometry, channels) = Geometry::depthwise(&sliding, &shape, filter.shape())?;
        geometry.check_gradient(&gradient, channels)?;
        let mut repeated = context.zeros(T::DTYPE, &[shape[0], shape[1], shape[2], channels])?;
        if let Some(window) = geometry.reversed_window().filter(|_| T::DTYPE == DType::F32 && channels > 0) {
            let flipped: Vec<f32> =
                filter.as_slice::<f32>()?.chunks_exact(channels).rev().flatten().copied().collect_fallibly();
            let (gradient, out) = (gradient.as_slice()?, repeated.as_mut_slice()?);
            depthwise_conv2d(gradient, &window, channels, &flipped, Epilogue::default(), out, context.parallel);
        } else {
            let gradient = gradient.as_slice::<T>()?;
            let filter = filter.as_slice::<T>()?;
            let image = geometry.inputs() * channels;
            let work = geometry.outputs().saturating_mul(filter.len());
            for_each_part(context, repeated.as_mut_slice::<T>()?, image, work, &|first, out| {
                for pixel in first * geometry.outputs()..(first + out.len() / image) * geometry.outputs() {
                    geometry.for_each_tap(pixel, |tap, source| {
                        let sums = &mut out[source * channels - first * image..][..channels];
                        add_products(sums, &gradient[pixel * channels..], &filter[tap * channels..]);
                    });
                }
            });
        }
        if channels == geometry.channels {
            return in_data_format(context, &sliding, repeated);
        }
        let mut out = context.zeros(T::DTYPE, &shape)?;
        for (sum, copies) in
            out.as_mut_slice::<T>()?.iter_mut().zip(repeated.as_slice::<T>()?.chunks_exact(filter.shape()[3].max(1)))
        {
            *sum = copies.iter().fold(*sum, |sum, &copy| sum.plus(copy));
        }
        in_data_format(context, &sliding, out)
    })
}

fn filter_gradient<T: Wide>(site: &Site<'_>) -> Made {
    let sliding = Sliding::of(site.node, 2)?;
    kernel(move |context, inputs| {
        let x = channels_last(context, &sliding, &mut inputs[0])?;
        let gradient = channels_last(context, &sliding, &mut inputs[2])?;
        let shape = inputs[1].to_shape()?;
        let (geometry, channels) = Geometry::depthwise(&sliding, x.shape(), &shape)?;
        geometry.check_gradient(&gradient, channels)?;
        let x = repeat_channels::<T>(context, x, channels)?;
        let (x, gradient) = (x.as_slice::<T>()?, gradient.as_slice::<T>()?);
        sum_over_pixels(context, &shape, geometry.batch * geometry.outputs(), |pixels, sums, _| {
            for pixel in pixels {
                geometry.for_each_tap(pixel, |tap, source| {
                    add_products(
                        &mut sums[tap * channels..][..channels],
                        &x[source * channels..],
                        &gradient[pixel * channels..],
                    );
                });
            }
        })
    })
}
