//! Projective transforms, with which Keras rotates, shifts and zooms images.

use super::resize::height_and_width;
use crate::support::*;
use crate::wide::convert;

pub(super) fn register(kernels: &mut Registry) {
    kernels.add("ImageProjectiveTransformV2 ImageProjectiveTransformV3", warp);
}

/// What lies beyond an image's edge.
#[derive(Clone, Copy, PartialEq)]
enum Outside {
    Constant,
    Nearest,
    Reflect,
    Wrap,
}

impl Outside {
    /// The place that stands for `at`, on an axis of `len` pixels.
    fn map(self, at: f32, len: f32) -> f32 {
        let last = len - 1.0;
        let moved = match self {
            Self::Constant => return at,
            _ if (0.0..=last).contains(&at) || len <= 1.0 => at,
            Self::Nearest => at,
            Self::Reflect => {
                let within = at % (2.0 * len);
                match within {
                    _ if within < -len => within + 2.0 * len,
                    _ if at < 0.0 => -within - 1.0,
                    _ if within >= len => 2.0 * len - within - 1.0,
                    _ => within,
                }
            }
            // TensorFlow counts the turns in lengths of `last`, but moves by `len` for each.
            Self::Wrap => at - len * ((at / last).trunc() - f32::from(at < 0.0)),
        };
        moved.min(last).max(0.0)
    }
}

fn warp(site: &Site<'_>) -> Made {
    let is_bilinear = match site.attr("interpolation")? {
        "NEAREST" => false,
        "BILINEAR" => true,
        other => return Err(invalid_argument!("interpolation must be NEAREST or BILINEAR, but is {other:?}")),
    };
    let outside = match site.attr("fill_mode")? {
        "CONSTANT" => Outside::Constant,
        "NEAREST" => Outside::Nearest,
        "REFLECT" => Outside::Reflect,
        "WRAP" => Outside::Wrap,
        other => return Err(invalid_argument!("there is no fill_mode {other:?}")),
    };
    kernel(move |context, inputs| {
        let (images, [batch, rows, columns, channels]) = (&inputs[0], sizes(&inputs[0], "images")?);
        let fits = matches!(*inputs[1].shape(), [count, 8] if count == 1 || count == batch);
        require!(fits, "transforms must have shape [{batch}, 8] or [1, 8], but has {:?}", inputs[1].shape());
        let (transforms, [height, width]) =
            (inputs[1].as_slice::<f32>()?.as_chunks::<8>().0, height_and_width(&inputs[2])?);
        require!(height > 0 && width > 0, "the output must have pixels, but its size is {:?}", [height, width]);
        let filler = inputs.get(3).map_or(Ok(0f32), |value| scalar(value, "fill_value"))?;
        let (filler, shape) = (convert(context, filler.into(), images.dtype())?, [batch, height, width, channels]);

        // Where an output pixel comes from; nowhere if it is projected to infinity.
        let source = |pixel: usize| {
            let t = transforms[pixel / (height * width) % transforms.len()];
            let (y, x) = ((pixel / width % height) as f32, (pixel % width) as f32);
            let depth = t[6] * x + t[7] * y + 1.0;
            let along = |t: &[f32], len: usize| outside.map((t[0] * x + t[1] * y + t[2]) / depth, len as f32);
            (depth != 0.0).then(|| [along(&t[3..], rows), along(&t[..3], columns)])
        };
        let row_of = |pixel: usize, [y, x]: [f32; 2]| {
            let is_inside = (0.0..rows as f32).contains(&y) && (0.0..columns as f32).contains(&x);
            if is_inside { (pixel / (height * width) * rows + y as usize) * columns + x as usize } else { NO_ROW }
        };
        if !is_bilinear {
            let count = element_count(&shape)?.checked_div(channels).unwrap_or(0);
            let mut picked = room_for(context, count)?;
            picked.extend((0..count).map(|pixel| source(pixel).map_or(NO_ROW, |at| row_of(pixel, at.map(f32::round)))));
            return take_rows_or(context, images, &picked, &shape, &filler);
        }

        let (x, filler) =
            (convert(context, images.clone(), DType::F32)?, convert(context, filler, DType::F32)?.item()?);
        let (x, mut out) = (x.as_slice::<f32>()?, context.allocate(DType::F32, &shape)?);
        for_each_part(context, out.as_mut_slice::<f32>()?, channels, 32 + 8 * channels, &|first, out| {
            for (pixel, out) in (first..).zip(out.chunks_exact_mut(channels)) {
                let Some([down, across]) = source(pixel) else {
                    out.fill(filler);
                    continue;
                };
                let (top, left) = (down.floor(), across.floor());
                let corners = [top, top + 1.0].map(|y| [left, left + 1.0].map(|x| row_of(pixel, [y, x])));
                let mix = |[a, b]: [f32; 2], at: f32, start: f32| (start + 1.0 - at) * a + (at - start) * b;
                for (channel, out) in out.iter_mut().enumerate() {
                    let read = |row: usize| if row == NO_ROW { filler } else { x[row * channels + channel] };
                    *out = mix(corners.map(|pair| mix(pair.map(read), across, left)), down, top);
                }
            }
        });
        convert(context, out, images.dtype())
    })
}
