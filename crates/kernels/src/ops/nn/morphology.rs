//! Grey-scale dilation and its gradients.

use tfgraph_graph_ir::{Result, Sliding, Tensor, require};

use super::geometry::Geometry;
use crate::kernel::{Made, Site, kernel};
use crate::registry::Registry;
use crate::support::for_each_part;
use crate::wide::{Ordered, for_wide};

pub(super) fn register(kernels: &mut Registry) {
    kernels.add("Dilation2D", for_wide!(dilate(), f32, f64, i64, u64));
    kernels.add("Dilation2DBackpropInput", for_wide!(gradient(0), f32, f64, i64, u64));
    kernels.add("Dilation2DBackpropFilter", for_wide!(gradient(1), f32, f64, i64, u64));
}

fn geometry(sliding: &Sliding, inputs: &[Tensor]) -> Result<Geometry> {
    let (input, filter) = (inputs[0].shape(), inputs[1].shape());
    require!(filter.len() == 3, "the filter must have rank 3, but has shape {filter:?}");
    let geometry = Geometry::new(sliding, input, filter)?;
    require!(geometry.channels == filter[2], "input {input:?} and filter {filter:?} must have the same depth");
    Ok(geometry)
}

fn dilate<T: Ordered>(site: &Site<'_>) -> Made {
    let sliding = Sliding::of(site.node, 2)?;
    kernel(move |context, inputs| {
        let geometry = geometry(&sliding, inputs)?;
        let (x, filter, channels) = (inputs[0].as_slice::<T>()?, inputs[1].as_slice::<T>()?, geometry.channels);
        let mut out = context.allocate(T::DTYPE, &geometry.output_shape(channels))?;
        for_each_part(context, out.as_mut_slice::<T>()?, channels, filter.len(), &|first, out| {
            out.fill(T::LOWEST);
            for (pixel, out) in (first..).zip(out.chunks_exact_mut(channels)) {
                geometry.for_each_tap(pixel, |tap, source| {
                    for (best, (&value, &height)) in
                        out.iter_mut().zip(x[source * channels..].iter().zip(&filter[tap * channels..]))
                    {
                        *best = if value.plus(height) > *best { value.plus(height) } else { *best };
                    }
                });
            }
        });
        Ok(out)
    })
}

/// The gradient of the input with this index: each output's goes to the terms of its maximum.
fn gradient<T: Ordered>(site: &Site<'_>, input: usize) -> Made {
    let sliding = Sliding::of(site.node, 2)?;
    kernel(move |context, inputs| {
        let geometry = geometry(&sliding, inputs)?;
        let (x, filter, channels) = (inputs[0].as_slice::<T>()?, inputs[1].as_slice::<T>()?, geometry.channels);
        geometry.check_gradient(&inputs[2], channels)?;
        let mut out = context.zeros(T::DTYPE, inputs[input].shape())?;
        let sums = out.as_mut_slice::<T>()?;
        for (index, &share) in inputs[2].as_slice::<T>()?.iter().enumerate() {
            let (channel, mut best) = (index % channels, None);
            geometry.for_each_tap(index / channels, |tap, source| {
                let terms = [source * channels + channel, tap * channels + channel];
                let value = x[terms[0]].plus(filter[terms[1]]);
                if best.is_none_or(|(best, _)| value > best) {
                    best = Some((value, terms[input]));
                }
            });
            best.into_iter().for_each(|(_, at)| sums[at] = sums[at].plus(share));
        }
        Ok(out)
    })
}
