//! Convolution in two and three dimensions, and its gradients.
//!
//! `f32` goes to the [tuned](super::tuned) convolution. Everything else is a matrix product over blocks of patches.

use std::ops::Range;

use tfgraph_compute::{Epilogue, Filter};
use tfgraph_graph_ir::{DType, Result, Shape, Sliding, Tensor, element_count, require};

use super::geometry::{Geometry, channels_last, channels_last_shape, in_data_format};
use super::transposed::Phases;
use super::tuned::{Convolution, convolve_images};
use crate::kernel::{Context, Made, Site, kernel};
use crate::registry::Registry;
use crate::support::{CollectFallibly, GrowFallibly, for_each_part};
use crate::wide::{View, Wide, for_wide};

pub(super) fn register(kernels: &mut Registry) {
    kernels.add("Conv2D", for_wide!(forward(2), f32, f64, i64));
    kernels.add("Conv3D", for_wide!(forward(3), f32, f64));
    kernels.add("Conv2DBackpropInput", for_wide!(input_gradient(2), f32, f64, i64));
    kernels.add("Conv3DBackpropInputV2", for_wide!(input_gradient(3), f32, f64));
    kernels.add("Conv2DBackpropFilter", for_wide!(filter_gradient(2), f32, f64));
    kernels.add("Conv3DBackpropFilterV2", for_wide!(filter_gradient(3), f32, f64));
}

/// The sizes of one convolution.
pub(super) struct Sizes {
    pub(super) geometry: Geometry,
    /// The input channels of one group.
    pub(super) inputs: usize,
    /// The output channels of all groups.
    pub(super) outputs: usize,
    pub(super) groups: usize,
}

impl Sizes {
    pub(super) fn new(sliding: &Sliding, input: &[usize], filter: &[usize]) -> Result<Self> {
        let axes = sliding.strides.len();
        require!(filter.len() == axes + 2, "the filter must have rank {}, but has shape {filter:?}", axes + 2);
        element_count(filter)?;
        let geometry = Geometry::new(sliding, input, filter)?;
        let inputs = filter[axes];
        let outputs = filter[axes + 1];
        let channels = geometry.channels;
        require!(
            inputs > 0 && channels > 0 && channels.is_multiple_of(inputs),
            "the input's {channels} channels must be a multiple of the {inputs} that filter {filter:?} takes"
        );
        let groups = channels / inputs;
        require!(outputs.is_multiple_of(groups), "the filter's {outputs} outputs do not divide into {groups} groups");
        Ok(Self { geometry, inputs, outputs, groups })
    }

    /// The values of one group's patch.
    pub(super) fn depth(&self) -> usize {
        self.geometry.taps() * self.inputs
    }

    /// Cuts output pixels into blocks whose patches fit the cache.
    fn blocks(&self, pixels: Range<usize>) -> impl Iterator<Item = (Range<usize>, usize)> + use<> {
        let (size, end, groups) = (((48 << 10) / self.depth()).clamp(96, 384), pixels.end, self.groups);
        pixels.step_by(size).flat_map(move |first| (0..groups).map(move |group| (first..end.min(first + size), group)))
    }

    /// One group's patches of these output pixels, a row each.
    fn gather<'a, T: Wide>(&self, x: &[T], pixels: Range<usize>, group: usize, patches: &'a mut Vec<T>) -> View<'a, T> {
        patches.resize_fallibly(pixels.len() * self.depth(), T::default());
        let Geometry { axes: [layers, rows, columns], channels, .. } = self.geometry;
        let is_flat = [layers.input, layers.output, layers.size, layers.padding] == [1, 1, 1, 0];
        let (joins, run) = (is_flat && self.groups == 1 && columns.dilation == 1, columns.size * channels);
        let (mut line, mut column) = (pixels.start / columns.output, pixels.start % columns.output);
        for (pixel, patch) in pixels.clone().zip(patches.chunks_exact_mut(self.depth())) {
            // Away from the sides, each row of a patch is one run of the image.
            let left = columns.source(column, 0).filter(|left| left + columns.size <= columns.input);
            if let Some(left) = left.filter(|_| joins) {
                let (image, row) = (line / rows.output, line % rows.output);
                for (tap, to) in patch.chunks_exact_mut(run).enumerate() {
                    match rows.source(row, tap) {
                        Some(y) => to
                            .copy_from_slice(&x[((image * rows.input + y) * columns.input + left) * channels..][..run]),
                        None => to.fill(T::default()),
                    }
                }
            } else {
                patch.fill(T::default());
                self.geometry.for_each_tap(pixel, |tap, source| {
                    let from = &x[source * channels + group * self.inputs..][..self.inputs];
                    patch[tap * self.inputs..][..self.inputs].copy_from_slice(from);
                });
            }
            (line, column) = if column + 1 == columns.output { (line + 1, 0) } else { (line, column + 1) };
        }
        View::new(patches, pixels.len(), self.depth())
    }

    /// One group's columns of these rows of a matrix with a column for each output channel.
    fn columns<'a, T>(&self, values: &'a [T], rows: Range<usize>, group: usize) -> View<'a, T> {
        let width = self.outputs / self.groups;
        View {
            values: &values[rows.start * self.outputs + group * width..],
            shape: [rows.len(), width],
            strides: [self.outputs, 1],
        }
    }

    /// Lets `write` fill or update one group's columns of `out` as a matrix of their own.
    fn update_columns<T: Wide>(&self, out: &mut [T], group: usize, write: impl FnOnce(&mut [T])) {
        if self.groups == 1 {
            return write(out);
        }
        let width = self.outputs / self.groups;
        let mut own: Vec<T> =
            out.chunks_exact(width).skip(group).step_by(self.groups).flatten().copied().collect_fallibly();
        write(&mut own);
        let rows = out.chunks_exact_mut(width).skip(group).step_by(self.groups);
        rows.zip(own.chunks_exact(width)).for_each(|(to, from)| to.copy_from_slice(from));
    }

    fn convolve<T: Wide>(&self, x: &[T], filter: &[T], out: &mut [T], context: &Context<'_>) {
        for_each_part(context, out, self.outputs, filter.len() / 4, &|first, out| {
            let mut patches = Vec::new();
            for (pixels, group) in self.blocks(first..first + out.len() / self.outputs) {
                let out = &mut out[(pixels.start - first) * self.outputs..][..pixels.len() * self.outputs];
                let left = self.gather(x, pixels, group, &mut patches);
                let right = self.columns(filter, 0..self.depth(), group);
                self.update_columns(out, group, |out| T::multiply(left, right, out, &context.serial()));
            }
        });
    }
}

fn forward<T: Wide>(site: &Site<'_>, axes: usize) -> Made {
    let sliding = Sliding::of(site.node, axes)?;
    if T::DTYPE == DType::F32 {
        let convolution = Convolution::new(site, sliding.clone(), None)?;
        return kernel(move |context, inputs| {
            let x = channels_last(context, &sliding, &mut inputs[0])?;
            let mut out = context.allocate(DType::F32, &convolution.output_shape(&x, &inputs[1])?)?;
            convolution.run(context, &x, &inputs[1], Epilogue::default(), out.as_mut_slice()?)?;
            in_data_format(context, &sliding, out)
        });
    }
    kernel(move |context, inputs| {
        let x = channels_last(context, &sliding, &mut inputs[0])?;
        let sizes = Sizes::new(&sliding, x.shape(), inputs[1].shape())?;
        let mut out = context.allocate(T::DTYPE, &sizes.geometry.output_shape(sizes.outputs))?;
        context.count(out.len(), sizes.depth());
        sizes.convolve::<T>(x.as_slice()?, inputs[1].as_slice()?, out.as_mut_slice()?, context);
        in_data_format(context, &sliding, out)
    })
}

fn input_gradient<T: Wide>(site: &Site<'_>, axes: usize) -> Made {
    let sliding = Sliding::of(site.node, axes)?;
    let phases = Phases::of(site, &sliding)?;
    kernel(move |context, inputs| {
        let gradient = channels_last(context, &sliding, &mut inputs[2])?;
        let (filter, mut shape) = (&inputs[1], channels_last_shape(&sliding, inputs[0].to_shape()?));
        if let (&[rows, columns], &[batch, ..], &[_, _, channels, _]) = (&shape[..], gradient.shape(), filter.shape()) {
            shape = Shape::from_slice(&[batch, rows, columns, channels]);
        }
        let sizes = Sizes::new(&sliding, &shape, filter.shape())?;
        sizes.geometry.check_gradient(&gradient, sizes.outputs)?;
        context.count(gradient.len(), sizes.depth());
        let mut out = context.allocate(T::DTYPE, &shape)?;
        if let Some(transposed) = phases.as_ref().and_then(|phases| phases.over(&sizes)) {
            transposed.run(context, gradient.as_slice()?, out.as_mut_slice()?)?;
            return in_data_format(context, &sliding, out);
        }
        match sizes.geometry.reversed_window() {
            _ if gradient.is_empty() => out.bytes_mut()?.fill(0),
            Some(window) if T::DTYPE == DType::F32 && sizes.groups == 1 && sizes.inputs >= 8 => {
                let (size, mut flipped) = (sizes.inputs * sizes.outputs, context.allocate(DType::F32, filter.shape())?);
                for (from, to) in
                    filter.as_slice()?.chunks_exact(size).rev().zip(flipped.as_mut_slice()?.chunks_exact_mut(size))
                {
                    tfgraph_compute::transpose(from, sizes.inputs, sizes.outputs, to, context.parallel);
                }
                let values = flipped.as_slice()?;
                let inputs = sizes.outputs;
                let outputs = sizes.inputs;
                let filter = Filter { values, inputs, outputs, groups: 1, scale: None, cache: None };
                let (gradient, out) = (gradient.as_slice()?, out.as_mut_slice()?);
                convolve_images(context, gradient, &window, filter, Epilogue::default(), out);
            }
            _ => scatter_patches::<T>(&sizes, gradient.as_slice()?, filter.as_slice()?, out.as_mut_slice()?, context),
        }
        in_data_format(context, &sliding, out)
    })
}

/// Turns each output pixel's gradient into its patch's, and adds that where the patch lay.
fn scatter_patches<T: Wide>(sizes: &Sizes, gradient: &[T], filter: &[T], out: &mut [T], context: &Context<'_>) {
    let (geometry, depth) = (&sizes.geometry, sizes.depth());
    let image = geometry.inputs() * geometry.channels;
    let inner = if geometry.batch == 1 { context } else { &context.serial() };
    for_each_part(context, out, image, geometry.outputs().saturating_mul(filter.len()) / 4, &|first, out| {
        let (images, mut patches) = (first..first + out.len() / image, Vec::new());
        out.fill(T::default());
        for (pixels, group) in sizes.blocks(images.start * geometry.outputs()..images.end * geometry.outputs()) {
            patches.resize_fallibly(pixels.len() * depth, T::default());
            let weights = sizes.columns(filter, 0..depth, group).transposed_if(true);
            T::multiply(sizes.columns(gradient, pixels.clone(), group), weights, &mut patches, inner);
            for (pixel, patch) in pixels.zip(patches.chunks_exact(depth)) {
                geometry.for_each_tap(pixel, |tap, source| {
                    let to =
                        &mut out[source * geometry.channels - first * image + group * sizes.inputs..][..sizes.inputs];
                    to.iter_mut().zip(&patch[tap * sizes.inputs..]).for_each(|(to, &from)| *to = to.plus(from));
                });
            }
        }
    });
}

fn filter_gradient<T: Wide>(site: &Site<'_>, axes: usize) -> Made {
    let sliding = Sliding::of(site.node, axes)?;
    kernel(move |context, inputs| {
        let x = channels_last(context, &sliding, &mut inputs[0])?;
        let gradient = channels_last(context, &sliding, &mut inputs[2])?;
        let shape = inputs[1].to_shape()?;
        let sizes = Sizes::new(&sliding, x.shape(), &shape)?;
        sizes.geometry.check_gradient(&gradient, sizes.outputs)?;
        context.count(gradient.len(), sizes.depth());
        let (x, gradient) = (x.as_slice::<T>()?, gradient.as_slice::<T>()?);
        sum_over_pixels(context, &shape, sizes.geometry.batch * sizes.geometry.outputs(), |pixels, sums, context| {
            let mut patches = Vec::new();
            for (pixels, group) in sizes.blocks(pixels) {
                let left = sizes.gather(x, pixels.clone(), group, &mut patches).transposed_if(true);
                sizes.update_columns(sums, group, |sums| {
                    T::multiply_add(left, sizes.columns(gradient, pixels, group), sums, context)
                });
            }
        })
    })
}

/// A filter's gradient: each thread lets `add` put its own pixels' terms into its own sums, which are then added up.
pub(super) fn sum_over_pixels<T: Wide>(
    context: &Context<'_>,
    shape: &[usize],
    pixels: usize,
    add: impl Fn(Range<usize>, &mut [T], &Context<'_>) + Sync,
) -> Result<Tensor> {
    let (len, threads) = (element_count(shape)?, context.parallel.threads());
    let shares = if pixels >= 128 * threads { threads } else { 1 };
    let mut partial = context.zeros(T::DTYPE, &[shares, len])?;
    let sums = partial.as_mut_slice::<T>()?;
    let inner = if shares == 1 { context } else { &context.serial() };
    for_each_part(context, sums, len, (pixels / shares).saturating_mul(len), &|first, sums| {
        let end = first + sums.len() / len;
        add(pixels * first / shares..pixels * end / shares, &mut sums[..len], inner);
    });
    let (total, others) = sums.split_at_mut(len);
    for other in others.chunks_exact(len.max(1)) {
        total.iter_mut().zip(other).for_each(|(total, &term)| *total = total.plus(term));
    }
    partial.section(0, shape)
}
