//! Colour spaces, and adjustments of hue, saturation and contrast.

use tfgraph_compute::{Reduction, reduce};

use crate::support::*;
use crate::wide::{Float, for_wide};

pub(super) fn register(kernels: &mut Registry) {
    kernels.add("RGBToHSV", for_wide!(convert_space(to_hsv), f32, f64));
    kernels.add("HSVToRGB", for_wide!(convert_space(to_rgb), f32, f64));
    kernels
        .add("AdjustHue", |site| halves_as_f32(site, adjust(|[h, s, v], delta| [(h + delta).rem_euclid(1.0), s, v])));
    kernels.add("AdjustSaturation", |site| {
        halves_as_f32(site, adjust(|[h, s, v], scale| [h, (s * scale).clamp(0.0, 1.0), v]))
    });
    kernels.add("AdjustContrastv2", |site| halves_as_f32(site, kernel(adjust_contrast)));
}

fn to_hsv<T: Float>([red, green, blue]: [T; 3]) -> [T; 3] {
    let (zero, value) = (T::zero(), red.max(green).max(blue));
    let range = value - red.min(green).min(blue);
    let (sixths, rise) = match value {
        _ if value == red => (0.0, green - blue),
        _ if value == green => (2.0, blue - red),
        _ => (4.0, red - green),
    };
    let hue = if range > zero { (T::from_f64(sixths) + rise / range) / T::from_f64(6.0) } else { zero };
    [if hue < zero { hue + T::one() } else { hue }, if value > zero { range / value } else { zero }, value]
}

fn to_rgb<T: Float>([hue, saturation, value]: [T; 3]) -> [T; 3] {
    let one = T::one();
    let distance = |sixths: f64| (hue * T::from_f64(6.0) - T::from_f64(sixths)).abs();
    let levels = [distance(3.0) - one, one + one - distance(2.0), one + one - distance(4.0)];
    levels.map(|level| (one - saturation + saturation * level.max(T::zero()).min(one)) * value)
}

fn map_pixels<T: Float>(context: &Context<'_>, x: Tensor, change: impl Fn([T; 3]) -> [T; 3] + Sync) -> Result<Tensor> {
    let mut x = context.writable(x)?;
    let pixels = x.as_mut_slice::<T>()?.as_chunks_mut::<3>().0;
    for_each_part(context, pixels, 1, 24, &|_, pixels| pixels.iter_mut().for_each(|pixel| *pixel = change(*pixel)));
    Ok(x)
}

fn convert_space<T: Float>(_: &Site<'_>, convert: fn([T; 3]) -> [T; 3]) -> Made {
    kernel(move |context, inputs| {
        require_min_rank(&inputs[0], 1, "images")?;
        if !inputs[0].shape().ends_with(&[3]) {
            return Err(error!(
                FailedPrecondition,
                "images must have 3 channels, but have shape {:?}",
                inputs[0].shape()
            ));
        }
        map_pixels(context, take(&mut inputs[0]), convert)
    })
}

/// `change` takes a pixel's hue, saturation and value, and the op's amount.
fn adjust(change: impl Fn([f32; 3], f32) -> [f32; 3] + Send + Sync + 'static) -> Made {
    kernel(move |context, inputs| {
        let (x, amount) = (take(&mut inputs[0]), scalar::<f32>(&inputs[1], "the amount")?);
        require!(
            x.rank() >= 3 && x.shape().ends_with(&[3]),
            "images must have 3 channels, but have shape {:?}",
            x.shape()
        );
        map_pixels(context, x, |pixel: [f32; 3]| {
            // Saturation is undefined for a pixel with no positive channel, so such a one is lifted meanwhile.
            let lift =
                if pixel.iter().all(|&level| level <= 0.0) { -pixel[0].min(pixel[1]).min(pixel[2]) } else { 0.0 };
            to_rgb(change(to_hsv(pixel.map(|level| level + lift)), amount)).map(|level| level - lift)
        })
    })
}

fn adjust_contrast(context: &Context<'_>, inputs: &mut [Tensor]) -> Result<Tensor> {
    require_min_rank(&inputs[0], 3, "images")?;
    let factor = scalar::<f32>(&inputs[1], "contrast_factor")?;
    let mut x = context.writable(take(&mut inputs[0]))?;
    if x.is_empty() {
        return Ok(x);
    }
    let (batch, image) = x.shape().split_at(x.rank() - 3);
    let shape @ [batch, pixels, channels] = [product(batch), image[0] * image[1], image[2]];
    let mut means = fallible_vec(0.0, batch * channels);
    reduce(Reduction::Mean, x.as_slice()?, shape, &mut means, context.parallel);
    for (image, means) in x.as_mut_slice::<f32>()?.chunks_exact_mut(pixels * channels).zip(means.chunks_exact(channels))
    {
        image.iter_mut().zip(means.iter().cycle()).for_each(|(level, mean)| *level = (*level - mean) * factor + mean);
    }
    Ok(x)
}
