//! Max and average pooling, and their gradients.

use std::mem::take;

use tfgraph_compute::{Pooling, max_pool2d_gradient, pool3d};
use tfgraph_graph_ir::{DType, Node, Result, Shape, Sliding, Tensor, error, require};

use super::geometry::{Geometry, channels_last, channels_last_shape, in_data_format};
use crate::kernel::{Context, Made, Site, kernel, kernel_with_outputs};
use crate::registry::Registry;
use crate::support::{fallible_vec, for_each_part};
use crate::wide::{Float, Ordered, for_wide};

pub(super) fn register(kernels: &mut Registry) {
    kernels.add("MaxPool MaxPoolV2 MaxPool3D", for_wide!(max_pool(), f32, f64, i64, u64));
    kernels.add("_ZeroPaddedMaxPool", zero_padded_max_pool);
    kernels.add("MaxPoolWithArgmax", for_wide!(max_pool_with_argmax(), f32, f64, i64, u64));
    kernels.add("MaxPoolGrad MaxPoolGradV2 MaxPool3DGrad", for_wide!(max_pool_gradient(), f32, f64, i64, u64));
    kernels.add("AvgPool AvgPool3D", for_wide!(average_pool(), f32, f64));
    kernels.add("AvgPoolGrad AvgPool3DGrad", for_wide!(average_pool_gradient(), f32, f64));
}

/// A pooling's window.
#[derive(Clone)]
struct Pool {
    sliding: Sliding,
    taps: Shape,
    /// How many neighbouring channels make one, for a MaxPool across the channels.
    across: usize,
}

impl Pool {
    fn new(node: &Node, sizes: &[i64], strides: &[i64]) -> Result<Self> {
        let axes = if node.op().contains("3D") { 3 } else { 2 };
        let last = node.attr("data_format").ok().is_none_or(|format: &str| format == "NHWC");
        if let (&[1, 1, 1, across @ 2..=i64::MAX], "MaxPool" | "MaxPoolV2", true) = (sizes, node.op(), last) {
            if strides != sizes {
                return Err(error!(
                    Unimplemented,
                    "a pooling across channels needs strides {sizes:?}, not {strides:?}"
                ));
            }
            return Ok(Self { across: across as usize, ..Self::new(node, &[1; 4], &[1; 4])? });
        }
        let sliding = Sliding::with_strides(node, axes, strides)?;
        Ok(Self { taps: sliding.spatial("ksize", sizes)?.into_iter().collect(), sliding, across: 1 })
    }

    fn of(node: &Node) -> Result<Self> {
        Self::new(node, &node.attr::<Vec<i64>>("ksize")?, &node.attr::<Vec<i64>>("strides")?)
    }

    fn geometry(&self, input: &[usize]) -> Result<Geometry> {
        Geometry::new(&self.sliding, input, &self.taps)
    }

    /// A kernel whose window is in the attributes or, for a V2 op, in the last two inputs.
    fn kernel(site: &Site<'_>, compute: fn(&Self, &Context<'_>, &mut [Tensor]) -> Result<Tensor>) -> Made {
        if !site.node.op().ends_with("V2") {
            let pool = Self::of(site.node)?;
            return kernel(move |context, inputs| {
                in_data_format(context, &pool.sliding, compute(&pool, context, inputs)?)
            });
        }
        let (node, sizes) = (site.node.clone(), site.inputs.len() - 2);
        kernel(move |context, inputs| {
            let pool = Self::new(&node, &inputs[sizes].to_i64s()?, &inputs[sizes + 1].to_i64s()?)?;
            in_data_format(context, &pool.sliding, compute(&pool, context, inputs)?)
        })
    }

    /// Folds each window's values into an accumulator that starts as `initial`; `finish` also gets their count.
    fn fold<T: Ordered>(
        &self,
        context: &Context<'_>,
        x: &Tensor,
        tuned: Pooling,
        (initial, combine): (T, impl Fn(T, T) -> T + Sync),
        finish: impl Fn(T, usize) -> T + Sync,
    ) -> Result<Tensor> {
        let geometry = self.geometry(x.shape())?;
        let channels = geometry.channels;
        let mut out = context.allocate(T::DTYPE, &geometry.output_shape(channels))?;
        if T::DTYPE == DType::F32 {
            let window = (&geometry.axes[0], &geometry.window());
            pool3d(tuned, x.as_slice()?, window, channels, out.as_mut_slice()?, context.parallel);
            return Ok(out);
        }
        let x = x.as_slice::<T>()?;
        for_each_part(
            context,
            out.as_mut_slice::<T>()?,
            channels,
            geometry.taps().saturating_mul(channels),
            &|first, out| {
                for (pixel, out) in (first..).zip(out.chunks_exact_mut(channels)) {
                    let mut count = 0;
                    out.fill(initial);
                    geometry.for_each_tap(pixel, |_, source| {
                        out.iter_mut()
                            .zip(&x[source * channels..])
                            .for_each(|(out, &value)| *out = combine(*out, value));
                        count += 1;
                    });
                    out.iter_mut().for_each(|out| *out = finish(*out, count));
                }
            },
        );
        Ok(out)
    }
}

/// Whether `value` replaces `best` as a maximum: the first of equals stays, and NaN wins.
#[inline]
fn beats<T: PartialOrd>(value: T, best: T) -> bool {
    value > best || value.partial_cmp(&value).is_none()
}

fn greater<T: Ordered>(best: T, value: T) -> T {
    if beats(value, best) { value } else { best }
}

fn max_pool<T: Ordered>(site: &Site<'_>) -> Made {
    Pool::kernel(site, |pool, context, inputs| {
        let x = channels_last(context, &pool.sliding, &mut inputs[0])?;
        if pool.across == 1 {
            return pool.fold(context, &x, Pooling::Max, (T::LOWEST, greater), |best, _| best);
        }
        let geometry = pool.geometry(x.shape())?;
        if !geometry.channels.is_multiple_of(pool.across) {
            return Err(error!(
                Unimplemented,
                "a window of {} does not divide {} channels", pool.across, geometry.channels
            ));
        }
        let mut out = context.allocate(T::DTYPE, &geometry.output_shape(geometry.channels / pool.across))?;
        for (out, values) in out.as_mut_slice::<T>()?.iter_mut().zip(x.as_slice::<T>()?.chunks_exact(pool.across)) {
            *out = values.iter().copied().fold(T::LOWEST, greater);
        }
        Ok(out)
    })
}

fn zero_padded_max_pool(site: &Site<'_>) -> Made {
    Pool::kernel(site, |pool, context, inputs| {
        pool.fold(context, &inputs[0], Pooling::MaxWithZeros, (0f32, greater), |best, _| best)
    })
}

fn average_pool<T: Float>(site: &Site<'_>) -> Made {
    Pool::kernel(site, |pool, context, inputs| {
        let x = channels_last(context, &pool.sliding, &mut inputs[0])?;
        pool.fold(context, &x, Pooling::Average, (T::zero(), T::plus), |sum, count| sum / T::from_f64(count as f64))
    })
}

/// Finds where each channel's maximum lies in one window after another.
struct Winners<T> {
    values: Vec<T>,
    /// For each channel, an index into `sources`. Narrow, so that the search runs in vectors.
    choices: Vec<u32>,
    sources: Vec<usize>,
}

impl<T: Ordered> Winners<T> {
    fn new(channels: usize) -> Self {
        Self { values: fallible_vec(T::LOWEST, channels), choices: fallible_vec(0, channels), sources: Vec::new() }
    }

    /// The index in `x` of each channel's maximum; none if the window holds only padding.
    fn find(&mut self, geometry: &Geometry, x: &[T], pixel: usize) -> impl Iterator<Item = usize> {
        self.sources.clear();
        geometry.for_each_tap(pixel, |_, source| {
            let (choice, start) = (self.sources.len() as u32, source * geometry.channels);
            self.sources.push(start);
            for ((best, chosen), &value) in self.values.iter_mut().zip(&mut self.choices).zip(&x[start..]) {
                let wins = (choice == 0) | beats(value, *best);
                (*best, *chosen) = (if wins { value } else { *best }, if wins { choice } else { *chosen });
            }
        });
        self.choices
            .iter()
            .enumerate()
            .map_while(|(channel, &choice)| Some(self.sources.get(choice as usize)? + channel))
    }
}

fn max_pool_with_argmax<T: Ordered>(site: &Site<'_>) -> Made {
    let pool = Pool::of(site.node)?;
    let include_batch: bool = site.attr("include_batch_in_index")?;
    let index_dtype = site.outputs[1].dtype;
    kernel_with_outputs(move |context, inputs, outputs| {
        let (geometry, x) = (pool.geometry(inputs[0].shape())?, inputs[0].as_slice::<T>()?);
        let (shape, channels) = (geometry.output_shape(geometry.channels), geometry.channels);
        let mut values = context.zeros(T::DTYPE, &shape)?;
        let mut places = context.zeros(DType::I64, &shape)?;
        if !x.is_empty() {
            let mut winners = Winners::new(channels);
            let span = if include_batch { x.len() } else { geometry.inputs() * channels };
            let rows = values
                .as_mut_slice::<T>()?
                .chunks_exact_mut(channels)
                .zip(places.as_mut_slice::<i64>()?.chunks_exact_mut(channels));
            for (pixel, (values, places)) in rows.enumerate() {
                for (channel, index) in winners.find(&geometry, x, pixel).enumerate() {
                    (values[channel], places[channel]) = (x[index], (index % span) as i64);
                }
            }
        }
        outputs.extend([values, crate::wide::convert(context, places, index_dtype)?]);
        Ok(())
    })
}

/// The input's gradient: `spread` adds an output pixel's share to the images from the given element on.
fn spread_gradient<T: Ordered, S>(
    context: &Context<'_>,
    geometry: &Geometry,
    shape: &[usize],
    start: impl Fn() -> S + Sync,
    spread: impl Fn(&mut S, usize, usize, &mut [T]) + Sync,
) -> Result<Tensor> {
    let mut out = context.allocate(T::DTYPE, shape)?;
    let image = geometry.inputs() * geometry.channels;
    for_each_part(context, out.as_mut_slice::<T>()?, image, 2 * image, &|first, out| {
        let mut state = start();
        for (index, out) in (first..).zip(out.chunks_exact_mut(image)) {
            out.fill(T::default());
            (index * geometry.outputs()..(index + 1) * geometry.outputs())
                .for_each(|pixel| spread(&mut state, pixel, index * image, out));
        }
    });
    Ok(out)
}

fn max_pool_gradient<T: Ordered>(site: &Site<'_>) -> Made {
    Pool::kernel(site, |pool, context, inputs| {
        require!(
            inputs[1].shape() == inputs[2].shape(),
            "the output {} and its gradient {} differ",
            inputs[1].describe(),
            inputs[2].describe()
        );
        drop(take(&mut inputs[1]));
        let x = channels_last(context, &pool.sliding, &mut inputs[0])?;
        let gradient = channels_last(context, &pool.sliding, &mut inputs[2])?;
        let geometry = pool.geometry(x.shape())?;
        geometry.check_gradient(&gradient, geometry.channels)?;
        if T::DTYPE == DType::F32 && x.rank() == 4 {
            let window = geometry.window();
            let mut out = context.allocate(DType::F32, x.shape())?;
            max_pool2d_gradient(
                x.as_slice()?,
                &window,
                geometry.channels,
                gradient.as_slice()?,
                out.as_mut_slice()?,
                context.parallel,
            );
            return Ok(out);
        }
        let (values, gradient) = (x.as_slice::<T>()?, gradient.as_slice::<T>()?);
        spread_gradient(
            context,
            &geometry,
            x.shape(),
            || Winners::new(geometry.channels),
            |winners, pixel, first, out: &mut [T]| {
                for (index, &share) in
                    winners.find(&geometry, values, pixel).zip(&gradient[pixel * geometry.channels..])
                {
                    out[index - first] = out[index - first].plus(share);
                }
            },
        )
    })
}

fn average_pool_gradient<T: Float>(site: &Site<'_>) -> Made {
    Pool::kernel(site, |pool, context, inputs| {
        let shape = channels_last_shape(&pool.sliding, inputs[0].to_shape()?);
        let geometry = pool.geometry(&shape)?;
        let gradient = channels_last(context, &pool.sliding, &mut inputs[1])?;
        geometry.check_gradient(&gradient, geometry.channels)?;
        let (gradient, channels) = (gradient.as_slice::<T>()?, geometry.channels);
        spread_gradient(context, &geometry, &shape, Vec::new, |sources, pixel, first, out: &mut [T]| {
            sources.clear();
            geometry.for_each_tap(pixel, |_, source| sources.push(source * channels - first));
            let weight = T::from_f64(1.0 / sources.len() as f64);
            for &start in &*sources {
                out[start..][..channels]
                    .iter_mut()
                    .zip(&gradient[pixel * channels..])
                    .for_each(|(sum, &share)| *sum += share * weight);
            }
        })
    })
}
