//! Drawing boxes on images, and cutting glimpses out of them.

use crate::ops::math::cast::cast;
use crate::ops::state::draws::Draws;
use crate::support::*;

pub(super) fn register(kernels: &mut Registry) {
    kernels.add("DrawBoundingBoxes DrawBoundingBoxesV2", |_| kernel(draw_boxes));
    kernels.add("ExtractGlimpse ExtractGlimpseV2", glimpses);
}

const COLOURS: [[f32; 4]; 10] = [
    [1.0, 1.0, 0.0, 1.0],
    [0.0, 0.0, 1.0, 1.0],
    [1.0, 0.0, 0.0, 1.0],
    [0.0, 1.0, 0.0, 1.0],
    [0.5, 0.0, 0.5, 1.0],
    [0.5, 0.5, 0.0, 1.0],
    [0.5, 0.0, 0.0, 1.0],
    [0.0, 0.0, 0.5, 1.0],
    [0.0, 1.0, 1.0, 1.0],
    [1.0, 0.0, 1.0, 1.0],
];

fn colours(given: Option<&Tensor>, channels: usize) -> Result<Vec<&[f32]>> {
    let mut colours = Vec::new();
    if let Some(given) = given {
        let [_, width] = sizes(given, "colors")?;
        require!(width >= channels, "colors must have {channels} channels at least, but has {width}");
        colours.extend(given.as_slice::<f32>()?.chunks(width).map(|colour| &colour[..channels]));
    }
    match (colours.is_empty(), channels) {
        (false, _) => Ok(colours),
        (true, 1) => Ok(vec![&[1.0]]),
        (true, _) => Ok(COLOURS.iter().map(|colour| &colour[..channels]).collect()),
    }
}

fn draw_boxes(context: &Context<'_>, inputs: &mut [Tensor]) -> Result<Tensor> {
    let [batch, height, width, channels] = sizes(&inputs[0], "images")?;
    let [_, count, _] = sizes(&inputs[1], "boxes")?;
    require_shape(&inputs[1], &[batch, count, 4], "boxes")?;
    require!(matches!(channels, 1 | 3 | 4), "images must have 1, 3 or 4 channels, but have {channels}");
    let colours = colours(inputs.get(2), channels)?;
    let mut canvas = context.writable(cast(context, &inputs[0], DType::F32)?)?;
    let pixels = canvas.as_mut_slice::<f32>()?;

    let (last_row, last_column) = (height as i64 - 1, width as i64 - 1);
    for (index, corners) in inputs[1].as_slice::<f32>()?.as_chunks::<4>().0.iter().enumerate() {
        let [top, bottom] = [corners[0], corners[2]].map(|share| (share * last_row as f32) as i64);
        let [left, right] = [corners[1], corners[3]].map(|share| (share * last_column as f32) as i64);
        if top > bottom || left > right {
            continue;
        }
        let across = (left.max(0)..=right.min(last_column)).flat_map(|x| [(top, x), (bottom, x)]);
        let down = (top.max(0)..=bottom.min(last_row)).flat_map(|y| [(y, left), (y, right)]);
        for (y, x) in across.chain(down).filter(|(y, x)| (0..=last_row).contains(y) && (0..=last_column).contains(x)) {
            let pixel = (index / count * height + y as usize) * width + x as usize;
            pixels[pixel * channels..][..channels].copy_from_slice(colours[index % count % colours.len()]);
        }
    }
    cast(context, &canvas, inputs[0].dtype())
}

/// What fills the part of a glimpse that lies outside its image.
#[derive(Clone, Copy)]
enum Noise {
    Zero,
    /// Within the image's range.
    Uniform,
    /// With the mean and deviation of each channel, and within its range.
    Gaussian,
}

impl Noise {
    fn fill(self, glimpse: &mut [f32], image: &[f32], channels: usize) {
        let range =
            |values: &[f32]| values.iter().fold((f32::MAX, f32::MIN), |(low, high), &x| (low.min(x), high.max(x)));
        let mut draws = Draws::seeded(0, 0);
        match self {
            Self::Zero => glimpse.fill(0.0),
            Self::Uniform => {
                let (low, high) = range(image);
                glimpse.fill_with(|| low + (high - low) * draws.uniform() as f32);
            }
            Self::Gaussian => {
                for channel in 0..channels {
                    let values = image.iter().skip(channel).step_by(channels).copied().collect_fallibly();
                    let ((low, high), count) = (range(&values), values.len() as f32);
                    let mean = values.iter().sum::<f32>() / count;
                    let deviation = (values.iter().map(|x| (x - mean).powi(2)).sum::<f32>() / count).sqrt();
                    for x in glimpse.iter_mut().skip(channel).step_by(channels) {
                        *x = (mean + deviation * draws.normal() as f32).max(low).min(high);
                    }
                }
            }
        }
    }
}

fn glimpses(site: &Site<'_>) -> Made {
    let is_centred: bool = site.attr("centered")?;
    let is_share: bool = site.attr("normalized")?;
    let is_first_version = site.node.op() == "ExtractGlimpse";
    let noise = match (site.attr("noise")?, site.attr("uniform_noise")?) {
        ("uniform", _) | ("", true) => Noise::Uniform,
        ("gaussian" | "", false) => Noise::Gaussian,
        ("zero", false) => Noise::Zero,
        (other, _) => return Err(invalid_argument!("noise {other:?} is unknown, or contradicts uniform_noise")),
    };
    let start = move |offset: f32, whole: usize, part: usize| {
        let (whole, part) = (whole as f32, part as f32);
        let offset = if is_share { offset * whole } else { offset };
        let start = match (is_first_version || is_share, is_centred) {
            (true, true) => offset / 2.0 + whole / 2.0 - part / 2.0,
            (false, true) => offset + whole / 2.0,
            (_, false) if is_first_version => offset - part / 2.0,
            (_, false) => offset,
        };
        i64::from(start as i32)
    };

    kernel(move |context, inputs| {
        let [batch, height, width, channels] = sizes(&inputs[0], "input")?;
        require_shape(&inputs[1], &[2], "size")?;
        require_shape(&inputs[2], &[batch, 2], "offsets")?;
        let size = inputs[1].to_shape()?;
        let mut out = context.zeros(DType::F32, &[batch, size[0], size[1], channels])?;
        let images = inputs[0].as_slice::<f32>()?.chunks((height * width * channels).max(1));
        let glimpses = out.as_mut_slice::<f32>()?.chunks_mut((size[0] * size[1] * channels).max(1));

        for ((glimpse, image), &[y, x]) in glimpses.zip(images).zip(inputs[2].as_slice::<f32>()?.as_chunks().0) {
            let (top, left) = (start(y, height, size[0]), start(x, width, size[1]));
            let rows = top.max(0)..(top + size[0] as i64).min(height as i64);
            let columns = left.max(0)..(left + size[1] as i64).min(width as i64);
            let len = (columns.end - columns.start).max(0) as usize;
            if rows.end - rows.start < size[0] as i64 || len < size[1] {
                noise.fill(glimpse, image, channels);
            }
            for row in rows.filter(|_| len > 0) {
                let from = (row as usize * width + columns.start as usize) * channels;
                let to = ((row - top) as usize * size[1] + (columns.start - left) as usize) * channels;
                glimpse[to..][..len * channels].copy_from_slice(&image[from..][..len * channels]);
            }
        }
        Ok(out)
    })
}
