//! Batch normalization and its gradient. The reserve spaces hold the mean and the biased variance.

use tfgraph_graph_ir::{DType, Result, Tensor, require};

use super::bias::{around_channels, has_channels_first};
use crate::kernel::{Context, Made, Site, kernel_with_outputs};
use crate::registry::Registry;
use crate::support::{CollectFallibly, fallible_vec, for_each_part};
use crate::wide::computing_in;

pub(super) fn register(kernels: &mut Registry) {
    kernels.add("FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3", |site| {
        computing_in(site, site.attr("T")?, DType::F32, forward(site))
    });
    kernels.add("FusedBatchNormGrad FusedBatchNormGradV2 FusedBatchNormGradV3", |site| {
        computing_in(site, site.attr("T")?, DType::F32, gradient(site))
    });
}

/// Where the channels of a tensor lie.
#[derive(Clone, Copy)]
struct Channels {
    count: usize,
    /// The length of a run of one channel's values.
    inner: usize,
    /// How many values each channel has.
    size: usize,
}

impl Channels {
    fn of(x: &Tensor, channels_first: bool) -> Result<Self> {
        require!(matches!(x.rank(), 4 | 5), "the input must have rank 4 or 5, but has shape {:?}", x.shape());
        let [outer, count, inner] = around_channels(x, channels_first)?;
        Ok(Self { count, inner, size: outer * inner })
    }

    fn vector<'a>(&self, name: &str, tensor: &'a Tensor) -> Result<&'a [f32]> {
        require!(
            tensor.shape() == [self.count],
            "{name} must have shape [{}], but has {:?}",
            self.count,
            tensor.shape()
        );
        tensor.as_slice()
    }

    fn each(&self, value: impl Fn(usize) -> f32) -> Vec<f32> {
        (0..self.count).map(value).collect_fallibly()
    }

    /// Each channel's sum of `term(a, b, centre)`.
    fn sums(&self, a: &[f32], b: &[f32], centres: &[f32], term: impl Fn(f32, f32, f32) -> f32) -> Vec<f32> {
        let mut sums = fallible_vec(0f64, self.count);
        let row = (self.count * self.inner).max(1);
        for (a, b) in a.chunks_exact(row).zip(b.chunks_exact(row)) {
            let slots = sums.iter_mut().zip(centres);
            if self.inner == 1 {
                slots.zip(a.iter().zip(b)).for_each(|((sum, &centre), (&a, &b))| *sum += f64::from(term(a, b, centre)));
                continue;
            }
            for ((sum, &centre), (a, b)) in slots.zip(a.chunks_exact(self.inner).zip(b.chunks_exact(self.inner))) {
                // Separate sums run in vectors.
                let mut lanes = [0f64; 8];
                let (a, a_rest) = a.as_chunks::<8>();
                let (b, b_rest) = b.as_chunks::<8>();
                let mut add = |a: &[f32], b: &[f32]| {
                    lanes
                        .iter_mut()
                        .zip(a.iter().zip(b))
                        .for_each(|(lane, (&a, &b))| *lane += f64::from(term(a, b, centre)));
                };
                a.iter().zip(b).for_each(|(a, b)| add(a, b));
                add(a_rest, b_rest);
                *sum += lanes.iter().sum::<f64>();
            }
        }
        sums.into_iter().map(|sum| sum as f32).collect_fallibly()
    }

    /// A tensor of `formula(a, b, the channel's parameters)`.
    fn map<const N: usize>(
        &self,
        context: &Context<'_>,
        [a, b]: [&Tensor; 2],
        parameters: [&[f32]; N],
        formula: impl Fn(f32, f32, [f32; N]) -> f32 + Sync,
    ) -> Result<Tensor> {
        let (mut out, Self { count, inner, .. }) = (context.allocate(DType::F32, a.shape())?, *self);
        let a = a.as_slice::<f32>()?;
        let b = b.as_slice::<f32>()?;
        let run = if inner == 1 { count } else { inner };
        for_each_part(context, out.as_mut_slice::<f32>()?, run, run, &|first, out| {
            let parameters = parameters.map(|values| &values[..count]);
            for (index, out) in (first..).zip(out.chunks_exact_mut(run)) {
                let values = out.iter_mut().zip(a[index * run..].iter().zip(&b[index * run..]));
                if inner == 1 {
                    for (channel, (out, (&a, &b))) in (0..count).zip(values) {
                        *out = formula(a, b, std::array::from_fn(|which| parameters[which][channel]));
                    }
                } else {
                    let own = parameters.map(|values| values[index % count]);
                    values.for_each(|(out, (&a, &b))| *out = formula(a, b, own));
                }
            }
        });
        Ok(out)
    }
}

fn forward(site: &Site<'_>) -> Made {
    let epsilon: f32 = site.attr("epsilon")?;
    let rate: f32 = site.attr("exponential_avg_factor")?;
    let training = site.attr("is_training")?;
    let channels_first = has_channels_first(site);
    let output_count = site.outputs.len();
    kernel_with_outputs(move |context, inputs, outputs| {
        let x = inputs[0].as_slice::<f32>()?;
        let channels = Channels::of(&inputs[0], channels_first)?;
        let scale = channels.vector("scale", &inputs[1])?;
        let offset = channels.vector("offset", &inputs[2])?;
        let given = || {
            Ok::<_, tfgraph_graph_ir::Error>([
                channels.vector("mean", &inputs[3])?,
                channels.vector("variance", &inputs[4])?,
            ])
        };
        let (used, reported) = if training {
            let size = channels.size as f32;
            let sums = channels.sums(x, x, scale, |x, _, _| x);
            let mean = channels.each(|channel| sums[channel] / size);
            let squares = channels.sums(x, x, &mean, |x, _, mean| (x - mean) * (x - mean));
            let variance = channels.each(|channel| squares[channel] / size);
            let mut reported =
                [mean.clone(), channels.each(|channel| variance[channel] * size / (size - 1.0).max(1.0))];
            if rate != 1.0 {
                for (new, old) in reported.iter_mut().zip(given()?) {
                    new.iter_mut().zip(old).for_each(|(new, old)| *new = (1.0 - rate) * old + rate * *new);
                }
            }
            ([Tensor::vector(mean), Tensor::vector(variance)], reported.map(Tensor::vector))
        } else {
            given()?;
            let given = [inputs[3].clone(), inputs[4].clone()];
            (given.clone(), given)
        };
        let (mean, variance) = (used[0].as_slice::<f32>()?, used[1].as_slice::<f32>()?);
        let factor = channels.each(|channel| scale[channel] / (variance[channel] + epsilon).sqrt());
        let y = channels.map(context, [&inputs[0]; 2], [mean, &factor, offset], |x, _, [mean, factor, offset]| {
            (x - mean) * factor + offset
        })?;
        outputs.extend([y].into_iter().chain(reported).chain(used).chain([Tensor::scalar(0f32)]).take(output_count));
        Ok(())
    })
}

fn gradient(site: &Site<'_>) -> Made {
    let epsilon: f32 = site.attr("epsilon")?;
    let training: bool = site.attr("is_training")?;
    let channels_first = has_channels_first(site);
    kernel_with_outputs(move |context, inputs, outputs| {
        let dy = &inputs[0];
        let x = &inputs[1];
        let channels = Channels::of(&inputs[1], channels_first)?;
        require!(
            dy.shape() == x.shape(),
            "the gradient {} must be shaped like the input {}",
            dy.describe(),
            x.describe()
        );
        let scale = channels.vector("scale", &inputs[2])?;
        let mean = channels.vector("reserve_space_1", &inputs[3])?;
        let variance = channels.vector("reserve_space_2", &inputs[4])?;
        let sums = channels.sums(dy.as_slice()?, x.as_slice()?, mean, |dy, _, _| dy);
        let moments = channels.sums(dy.as_slice()?, x.as_slice()?, mean, |dy, x, mean| dy * (x - mean));
        let inverse = channels.each(|channel| 1.0 / (variance[channel] + epsilon).sqrt());
        let factor = channels.each(|channel| scale[channel] * inverse[channel]);
        let dx = if training {
            let shift = channels.each(|channel| sums[channel] / channels.size as f32);
            let tilt = channels.each(|channel| moments[channel] * inverse[channel].powi(2) / channels.size as f32);
            channels.map(context, [dy, x], [&factor, &shift, mean, &tilt], |dy, x, [factor, shift, mean, tilt]| {
                factor * (dy - shift - (x - mean) * tilt)
            })?
        } else {
            channels.map(context, [dy, x], [&factor], |dy, _, [factor]| dy * factor)?
        };
        let scale_gradient = Tensor::vector(channels.each(|channel| moments[channel] * inverse[channel]));
        outputs.extend([dx, scale_gradient, Tensor::vector(sums), Tensor::default(), Tensor::default()]);
        Ok(())
    })
}
