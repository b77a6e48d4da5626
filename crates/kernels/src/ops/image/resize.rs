//! Resizing images, and its gradients.

use crate::support::*;
use crate::wide::convert;

pub(super) fn register(kernels: &mut Registry) {
    kernels.add("ResizeNearestNeighbor", nearest);
    kernels.add("ResizeBilinear", bilinear);
    kernels.add("ResizeBicubic", |site| filtered(site, Scale::cubic));
    kernels.add("ResizeArea", |site| filtered(site, Scale::area));
    kernels.add("ResizeNearestNeighborGrad", |site| gradient(site, |scale, at| vec![(scale.nearest(at), 1.0)]));
    kernels.add("ResizeBilinearGrad", |site| {
        gradient(site, |scale, at| {
            let (low, high, weight) = scale.linear(at);
            vec![(low, 1.0 - weight), (high, weight)]
        })
    });
    kernels.add("ResizeBicubicGrad", |site| gradient(site, Scale::cubic));
}

/// Which points of the two images coincide.
#[derive(Clone, Copy)]
struct Alignment {
    corners: bool,
    centres: bool,
}

impl Alignment {
    fn of(site: &Site<'_>) -> Result<Self> {
        let corners = site.attr("align_corners")?;
        let centres = site.attr("half_pixel_centers").unwrap_or(false);
        require!(!(corners && centres), "If half_pixel_centers is True, align_corners must be False.");
        Ok(Self { corners, centres })
    }

    /// The scales of the rows and the columns.
    fn scales(self, input: [usize; 2], output: [usize; 2]) -> Result<[Scale; 2]> {
        require!(
            !input.contains(&0) && !output.contains(&0),
            "cannot resize an image of {input:?} pixels to {output:?}"
        );
        Ok([0, 1].map(|axis| {
            let lost = usize::from(self.corners && output[axis] > 1);
            Scale {
                alignment: self,
                input: input[axis],
                factor: (input[axis] - lost) as f32 / (output[axis] - lost) as f32,
            }
        }))
    }

    /// The scales and the output's shape, for an image and a size.
    fn plan(self, inputs: &[Tensor]) -> Result<([Scale; 2], [usize; 4])> {
        let [batch, rows, columns, channels] = sizes(&inputs[0], "images")?;
        let size = height_and_width(&inputs[1])?;
        require!(channels > 0, "an image must have at least one channel");
        Ok((self.scales([rows, columns], size)?, [batch, size[0], size[1], channels]))
    }
}

pub(super) fn height_and_width(size: &Tensor) -> Result<[usize; 2]> {
    match shape_vector(size, "the size")?[..] {
        [height, width] => Ok([height, width]),
        _ => Err(invalid_argument!("the size must be a height and a width, but is {size:?}")),
    }
}

/// The input pixels of one output pixel, with their weights.
pub(super) type Taps = Vec<(usize, f32)>;

/// How one axis of the output maps to the input.
#[derive(Clone, Copy)]
struct Scale {
    alignment: Alignment,
    input: usize,
    factor: f32,
}

impl Scale {
    fn source(self, at: usize) -> f32 {
        if self.alignment.centres { (at as f32 + 0.5) * self.factor - 0.5 } else { at as f32 * self.factor }
    }

    fn inside(self, source: f32) -> usize {
        (source as usize).min(self.input - 1)
    }

    fn nearest(self, at: usize) -> usize {
        let source = (at as f32 + if self.alignment.centres { 0.5 } else { 0.0 }) * self.factor;
        self.inside(if self.alignment.corners { source.round() } else { source })
    }

    /// The two neighbours, and the weight of the second.
    fn linear(self, at: usize) -> (usize, usize, f32) {
        let source = self.source(at);
        (self.inside(source), self.inside(source.ceil()), source - source.floor())
    }

    /// With aligned centres, taps outside the image are dropped; otherwise they repeat its edge.
    fn cubic(self, at: usize) -> Taps {
        let (source, sharpness) = (self.source(at), if self.alignment.centres { -0.5 } else { -0.75 });
        // TensorFlow looks the weights up in a table of this many steps.
        let offset = ((source - source.floor()) * 1024.0).round_ties_even() / 1024.0;
        let weight = |x: f32| match x <= 1.0 {
            true => ((sharpness + 2.0) * x - (sharpness + 3.0)) * x * x + 1.0,
            false => sharpness * (((x - 5.0) * x + 8.0) * x - 4.0),
        };
        let taps = [-1.0, 0.0, 1.0, 2.0].map(|tap| (source.floor() + tap, weight((tap - offset).abs())));
        let taps = taps.iter().filter(|tap| !self.alignment.centres || (0.0..self.input as f32).contains(&tap.0));
        let total: f32 = taps.clone().map(|tap| tap.1).sum();
        taps.map(|&(source, weight)| (self.inside(source), weight / total)).collect()
    }

    fn area(self, at: usize) -> Taps {
        let (start, end) = (at as f32 * self.factor, (at + 1) as f32 * self.factor);
        let covered = |source: f32| (end.min(source + 1.0) - start.max(source)) / self.factor;
        (start as usize..end.ceil() as usize)
            .map(|source| (source.min(self.input - 1), covered(source as f32)))
            .collect()
    }
}

fn nearest(site: &Site<'_>) -> Made {
    let alignment = Alignment::of(site)?;
    kernel(move |context, inputs| {
        let ([down, across], shape @ [batch, height, width, _]) = alignment.plan(inputs)?;
        let mut pixels = room_for(context, element_count(&shape[..3])?)?;
        let columns: Vec<usize> = (0..width * batch.min(1)).map(|x| across.nearest(x)).collect_fallibly();
        for line in 0..batch * height {
            let start = (line / height * down.input + down.nearest(line % height)) * across.input;
            pixels.extend(columns.iter().map(|column| start + column));
        }
        take_rows(context, &inputs[0], &pixels, &shape)
    })
}

fn bilinear(site: &Site<'_>) -> Made {
    let alignment = Alignment::of(site)?;
    kernel(move |context, inputs| {
        let (scales, shape) = alignment.plan(inputs)?;
        let x = take(&mut inputs[0]);
        if x.shape() == shape {
            return convert(context, x, DType::F32);
        }
        match x.dtype() {
            // Decoded pictures are often larger than the output, so only the pixels in use are converted.
            DType::U8 => interpolate::<u8>(context, x.as_slice()?, scales, shape),
            _ => interpolate::<f32>(context, convert(context, x, DType::F32)?.as_slice()?, scales, shape),
        }
    })
}

/// So few channels are interpolated as one small vector.
const PIXEL_LANES: usize = 4;

/// Interpolates one row. Each column has the offsets of its two neighbours, and the weight of the second. `out` has
/// [`PIXEL_LANES`] to spare.
#[inline(never)]
fn interpolate_row<T: Copy + Into<f32>>(row: &[T], columns: &[(usize, usize, f32)], channels: usize, out: &mut [f32]) {
    let between = |left: T, right: T, weight: f32| left.into() + (right.into() - left.into()) * weight;
    let mut done = 0;
    if channels <= PIXEL_LANES {
        // Lanes beyond a pixel are overwritten by the next one. The last pixels of all have no such lanes.
        let lanes = |start: usize| <[T; PIXEL_LANES]>::try_from(row.get(start..start + PIXEL_LANES)?).ok();
        for &(left, right, weight) in columns {
            let (Some(left), Some(right)) = (lanes(left), lanes(right)) else { break };
            let pixel: [f32; PIXEL_LANES] = std::array::from_fn(|lane| between(left[lane], right[lane], weight));
            out[done..done + PIXEL_LANES].copy_from_slice(&pixel);
            done += channels;
        }
    }
    for (out, &(left, right, weight)) in out.chunks_exact_mut(channels).zip(columns).skip(done / channels) {
        for (out, (&left, &right)) in out.iter_mut().zip(row[left..].iter().zip(&row[right..])) {
            *out = between(left, right, weight);
        }
    }
}

fn interpolate<T: Copy + Into<f32> + Sync>(
    context: &Context<'_>,
    x: &[T],
    [down, across]: [Scale; 2],
    shape @ [batch, height, width, channels]: [usize; 4],
) -> Result<Tensor> {
    let (mut out, line) = (context.allocate(DType::F32, &shape)?, width * channels);
    let columns = (0..width * batch.min(1)).map(|x| across.linear(x));
    let columns = columns.map(|(left, right, weight)| (left * channels, right * channels, weight)).collect_fallibly();
    for_each_part(context, out.as_mut_slice::<f32>()?, line, 4 * line, &|first, out| {
        // The two input rows in use, already resized across; the next output row often needs them again.
        let mut rows = [(); 2].map(|()| (usize::MAX, fallible_vec(0.0, line + PIXEL_LANES)));
        for (index, out) in (first..).zip(out.chunks_exact_mut(line)) {
            let (top, bottom, weight) = down.linear(index % height);
            let needed = [top, bottom].map(|row| index / height * down.input + row);
            if rows[1].0 == needed[0] {
                rows.swap(0, 1);
            }
            for ((held, values), row) in rows.iter_mut().zip(needed).filter(|(held, row)| held.0 != *row) {
                *held = row;
                interpolate_row(&x[row * across.input * channels..], &columns, channels, values);
            }
            let pairs = rows[0].1.iter().zip(&rows[1].1);
            out.iter_mut().zip(pairs).for_each(|(out, (top, bottom))| *out = top + (bottom - top) * weight);
        }
    });
    Ok(out)
}

fn add_scaled(sums: &mut [f32], values: &[f32], weight: f32) {
    sums.iter_mut().zip(values).for_each(|(sum, value)| *sum += value * weight);
}

/// Applies each output row's and each output column's taps.
pub(super) fn apply_taps(
    context: &Context<'_>,
    x: &Tensor,
    shape: [usize; 4],
    taps: impl Fn(usize) -> Vec<Taps>,
) -> Result<Tensor> {
    let [_, rows, columns, channels] = sizes(x, "images")?;
    let mut out = context.zeros(DType::F32, &shape)?;
    if out.is_empty() {
        return Ok(out);
    }
    let x = x.as_slice::<f32>()?;
    let down = taps(0);
    let across = taps(1);
    let (line, input_line) = (shape[2] * channels, columns * channels);
    for_each_part(context, out.as_mut_slice::<f32>()?, line, 4 * (line + input_line), &|first, out| {
        let mut mixed = fallible_vec(0.0, input_line);
        for (index, out) in (first..).zip(out.chunks_exact_mut(line)) {
            mixed.fill(0.0);
            for &(row, weight) in &down[index % shape[1]] {
                add_scaled(&mut mixed, &x[(index / shape[1] * rows + row) * input_line..], weight);
            }
            for (out, taps) in out.chunks_exact_mut(channels).zip(&across) {
                taps.iter().for_each(|&(column, weight)| add_scaled(out, &mixed[column * channels..], weight));
            }
        }
    });
    Ok(out)
}

fn filtered(site: &Site<'_>, taps: fn(Scale, usize) -> Taps) -> Made {
    let alignment = Alignment::of(site)?;
    kernel(move |context, inputs| {
        let (scales, shape) = alignment.plan(inputs)?;
        let x = convert(context, take(&mut inputs[0]), DType::F32)?;
        apply_taps(context, &x, shape, |axis| (0..shape[1 + axis]).map(|at| taps(scales[axis], at)).collect_fallibly())
    })
}

/// Input 1 is the original image or its size. The gradient is the same filter with its taps reversed.
fn gradient(site: &Site<'_>, taps: fn(Scale, usize) -> Taps) -> Made {
    let (alignment, dtype) = (Alignment::of(site)?, site.outputs[0].dtype);
    let has_image = site.node.op() != "ResizeNearestNeighborGrad";
    kernel(move |context, inputs| {
        let [batch, rows, columns, channels] = sizes(&inputs[0], "grads")?;
        let original = match has_image {
            true => sizes(&inputs[1], "original_image").map(|[_, height, width, _]| [height, width])?,
            false => height_and_width(&inputs[1])?,
        };
        let scales = alignment.scales(original, [rows, columns])?;
        let reversed = |axis: usize| {
            let mut reversed = fallible_vec(Taps::new(), original[axis]);
            for at in 0..[rows, columns][axis] {
                taps(scales[axis], at).into_iter().for_each(|(source, weight)| reversed[source].push((at, weight)));
            }
            reversed
        };
        let gradient = convert(context, take(&mut inputs[0]), DType::F32)?;
        convert(context, apply_taps(context, &gradient, [batch, original[0], original[1], channels], reversed)?, dtype)
    })
}
