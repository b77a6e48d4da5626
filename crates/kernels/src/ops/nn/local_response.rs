//! Local response normalization and its gradient.

use std::ops::Range;

use tfgraph_compute::{Unary, unary_in_place};
use tfgraph_graph_ir::{DType, Result, Tensor, require};

use crate::kernel::{Context, Made, Site, kernel};
use crate::registry::Registry;
use crate::support::for_each_part;
use crate::wide::computing_in;

pub(super) fn register(kernels: &mut Registry) {
    kernels.add("LRN", |site| computing_in(site, site.attr("T")?, DType::F32, forward(site)));
    kernels.add("LRNGrad", |site| computing_in(site, site.attr("T")?, DType::F32, gradient(site)));
}

#[derive(Clone, Copy)]
struct Response {
    radius: usize,
    bias: f32,
    alpha: f32,
    beta: f32,
}

impl Response {
    fn of(site: &Site<'_>) -> Result<Self> {
        Ok(Self {
            radius: site.attr("depth_radius")?,
            bias: site.attr("bias")?,
            alpha: site.attr("alpha")?,
            beta: site.attr("beta")?,
        })
    }

    fn neighbours(&self, channel: usize, channels: usize) -> Range<usize> {
        channel.saturating_sub(self.radius)..channels.min(channel + self.radius + 1)
    }

    fn norms(&self, pixel: &[f32], norms: &mut [f32]) {
        for (channel, norm) in norms.iter_mut().enumerate() {
            *norm = self.bias
                + self.alpha * pixel[self.neighbours(channel, pixel.len())].iter().map(|x| x * x).sum::<f32>();
        }
    }

    fn raise(&self, norms: &mut [f32]) {
        unary_in_place(Unary::Log, norms);
        norms.iter_mut().for_each(|log| *log *= -self.beta);
        unary_in_place(Unary::Exp, norms);
    }
}

/// A tensor like `x`, of which `compute` writes each pixel, given its elements.
fn by_pixel(context: &Context<'_>, x: &Tensor, compute: impl Fn(Range<usize>, &mut [f32]) + Sync) -> Result<Tensor> {
    require!(x.rank() == 4, "the input must have rank 4, but has shape {:?}", x.shape());
    let (mut out, channels) = (context.allocate(DType::F32, x.shape())?, x.shape()[3]);
    for_each_part(context, out.as_mut_slice()?, channels, 16 * channels, &|first, out| {
        (first..)
            .zip(out.chunks_exact_mut(channels))
            .for_each(|(pixel, out)| compute(pixel * channels..(pixel + 1) * channels, out));
    });
    Ok(out)
}

fn forward(site: &Site<'_>) -> Made {
    let response = Response::of(site)?;
    kernel(move |context, inputs| {
        let x = inputs[0].as_slice::<f32>()?;
        by_pixel(context, &inputs[0], |pixel, out| {
            response.norms(&x[pixel.clone()], out);
            response.raise(out);
            out.iter_mut().zip(&x[pixel]).for_each(|(out, x)| *out *= x);
        })
    })
}

fn gradient(site: &Site<'_>) -> Made {
    let response = Response::of(site)?;
    kernel(move |context, inputs| {
        let same = inputs.iter().all(|input| input.shape() == inputs[0].shape());
        require!(same, "the gradient {} must be shaped like the input and the output", inputs[0].describe());
        let (dy, x, y) = (inputs[0].as_slice::<f32>()?, inputs[1].as_slice::<f32>()?, inputs[2].as_slice::<f32>()?);
        by_pixel(context, &inputs[0], |pixel, out| {
            let (dy, x, y) = (&dy[pixel.clone()], &x[pixel.clone()], &y[pixel]);
            let mut norms = tfgraph_compute::Scratch::new(x.len());
            response.norms(x, &mut norms);
            out.copy_from_slice(&norms);
            response.raise(out);
            for (channel, out) in out.iter_mut().enumerate() {
                let shared: f32 =
                    response.neighbours(channel, x.len()).map(|other| dy[other] * y[other] / norms[other]).sum();
                *out = *out * dy[channel] - 2.0 * response.alpha * response.beta * x[channel] * shared;
            }
        })
    })
}
