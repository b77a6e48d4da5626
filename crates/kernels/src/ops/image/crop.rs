//! Cutting boxes and patches out of images.

use tfgraph_graph_ir::Sliding;

use super::resize::height_and_width;
use crate::ops::nn::geometry::Geometry;
use crate::support::*;
use crate::wide::convert;

pub(super) fn register(kernels: &mut Registry) {
    kernels.add("CropAndResize", crop_and_resize);
    kernels.add("CropAndResizeGradImage", image_gradient);
    kernels.add("ExtractImagePatches", |site| patches(site, 2));
    kernels.add("ExtractVolumePatches", |site| patches(site, 3));
}

/// Boxes, and the size that each is resized to.
struct Crops<'a> {
    boxes: &'a [[f32; 4]],
    images: &'a [i32],
    input: [usize; 2],
    output: [usize; 2],
    nearest: bool,
}

impl<'a> Crops<'a> {
    /// Inputs 1 and 2 are the boxes and their images.
    fn new(
        inputs: &'a [Tensor],
        [batch, rows, columns, _]: [usize; 4],
        output: [usize; 2],
        nearest: bool,
    ) -> Result<Self> {
        require!(
            rows > 0 && columns > 0 && !output.contains(&0),
            "cannot crop {output:?} pixels out of [{rows}, {columns}]"
        );
        let images = inputs[2].as_slice::<i32>()?;
        if !(images.is_empty() && inputs[1].is_empty()) {
            require_rank(&inputs[2], 1, "box_ind")?;
            require_shape(&inputs[1], &[images.len(), 4], "boxes")?;
        }
        if let Some(image) = images.iter().find(|&&image| image as usize >= batch) {
            return Err(error!(OutOfRange, "box_ind has the value {image}, which is outside [0, {batch})"));
        }
        let boxes = inputs[1].as_slice::<f32>()?;
        require!(boxes.iter().all(|corner| corner.is_finite()), "the boxes must be finite");
        Ok(Self { boxes: boxes.as_chunks().0, images, input: [rows, columns], output, nearest })
    }

    /// The two neighbours on an axis and the weight of the second, unless the place is outside the image.
    fn neighbours(&self, index: usize, axis: usize, at: usize) -> Option<([usize; 2], f32)> {
        let (start, end, last) = (self.boxes[index][axis], self.boxes[index][axis + 2], (self.input[axis] - 1) as f32);
        let source = match self.output[axis] {
            1 => 0.5 * (start + end) * last,
            size => start * last + at as f32 * ((end - start) * last / (size - 1) as f32),
        };
        let source = Some(source).filter(|source| (0.0..=last).contains(source))?;
        let source = if self.nearest { source.round() } else { source };
        Some(([source.floor(), source.ceil()].map(|at| (at as usize).min(self.input[axis] - 1)), source.fract()))
    }

    /// For each pixel of a row, numbered through the boxes: its four sources, and the weights down and across.
    fn sources(&self, line: usize) -> impl Iterator<Item = Option<([usize; 4], f32, f32)>> {
        let index = line / self.output[0];
        let rows = self.neighbours(index, 0, line % self.output[0]);
        (0..self.output[1]).map(move |x| {
            let ((rows, down), ([left, right], across)) = (rows?, self.neighbours(index, 1, x)?);
            let [top, bottom] = rows.map(|row| (self.images[index] as usize * self.input[0] + row) * self.input[1]);
            Some(([top + left, top + right, bottom + left, bottom + right], down, across))
        })
    }
}

fn crop_and_resize(site: &Site<'_>) -> Made {
    let (nearest, outside): (_, f32) = (site.attr::<&str>("method")? == "nearest", site.attr("extrapolation_value")?);
    kernel(move |context, inputs| {
        let x = convert(context, take(&mut inputs[0]), DType::F32)?;
        let (shape @ [.., channels], size) = (sizes::<4>(&x, "image")?, height_and_width(&inputs[3])?);
        let (crops, x) = (Crops::new(inputs, shape, size, nearest)?, x.as_slice::<f32>()?);
        let mut out = context.allocate(DType::F32, &[crops.images.len(), size[0], size[1], channels])?;
        for_each_part(
            context,
            out.as_mut_slice::<f32>()?,
            size[1] * channels,
            size[1] * (16 + 4 * channels),
            &|first, out| {
                for (out, sources) in out
                    .chunks_exact_mut(channels)
                    .zip((first..crops.images.len() * size[0]).flat_map(|line| crops.sources(line)))
                {
                    let Some((pixels, down, across)) = sources else {
                        out.fill(outside);
                        continue;
                    };
                    let [a, b, c, d] = pixels.map(|pixel| &x[pixel * channels..][..channels]);
                    for (at, out) in out.iter_mut().enumerate() {
                        let (top, bottom) = (a[at] + (b[at] - a[at]) * across, c[at] + (d[at] - c[at]) * across);
                        *out = if nearest { a[at] } else { top + (bottom - top) * down };
                    }
                }
            },
        );
        Ok(out)
    })
}

fn image_gradient(site: &Site<'_>) -> Made {
    let (nearest, dtype) = (site.attr::<&str>("method")? == "nearest", site.outputs[0].dtype);
    kernel(move |context, inputs| {
        let ([count, rows, columns, channels], shape) =
            (sizes(&inputs[0], "grads")?, shape_vector(&inputs[3], "image_size")?);
        let fits = shape.len() == 4 && shape[3] == channels && inputs[2].len() == count;
        require!(fits, "grads {} do not fit {} boxes in images of {shape:?}", inputs[0].describe(), inputs[2].len());
        let crops = Crops::new(inputs, [shape[0], shape[1], shape[2], channels], [rows, columns], nearest)?;
        let mut out = context.zeros(DType::F32, &shape)?;
        let (sums, shares) = (out.as_mut_slice::<f32>()?, inputs[0].as_slice::<f32>()?.chunks_exact(channels.max(1)));
        for (shares, sources) in shares.zip((0..count * rows).flat_map(|line| crops.sources(line))) {
            let Some((pixels, down, across)) = sources else { continue };
            let weights = [(1.0 - down) * (1.0 - across), (1.0 - down) * across, down * (1.0 - across), down * across];
            for (pixel, weight) in pixels.into_iter().zip(weights) {
                sums[pixel * channels..].iter_mut().zip(shares).for_each(|(sum, share)| *sum += share * weight);
            }
        }
        convert(context, out, dtype)
    })
}

fn patches(site: &Site<'_>, axes: usize) -> Made {
    let sliding = Sliding::of(site.node, axes)?;
    let taps = sliding.spatial("ksizes", &site.attr::<Vec<i64>>("ksizes")?)?;
    kernel(move |context, inputs| {
        let geometry = Geometry::new(&sliding, inputs[0].shape(), &taps)?;
        let mut out = context
            .zeros(inputs[0].dtype(), &geometry.output_shape(element_count(&[geometry.taps(), geometry.channels])?))?;
        if out.is_empty() {
            return Ok(out);
        }
        let (x, size) = (inputs[0].bytes(), geometry.channels * inputs[0].dtype().size());
        let patch = geometry.taps() * size;
        for_each_part(context, out.bytes_mut()?, patch, patch / 4 + 8 * geometry.taps(), &|first, out| {
            for (pixel, out) in (first..).zip(out.chunks_exact_mut(patch)) {
                geometry.for_each_tap(pixel, |tap, source| {
                    out[tap * size..][..size].copy_from_slice(&x[source * size..][..size])
                });
            }
        });
        Ok(out)
    })
}
