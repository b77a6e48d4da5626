//! The ops that decode image files. Most take any format, whatever their name.

use tfgraph_graph_ir::Element;

use super::formats::{self, Format};
use crate::support::*;

pub(super) fn register(kernels: &mut Registry) {
    kernels.add("DecodeImage DecodePng DecodeJpeg DecodeAndCropJpeg DecodeGif DecodeBmp", decode);
    kernels.add("ExtractJpegShape", |site| {
        let dtype = site.outputs[0].dtype;
        kernel(move |_, inputs| index_vector(dtype, &formats::jpeg_shape(&scalar::<Bytes>(&inputs[0], "contents")?)?))
    });
    kernels.add("EncodePng", |_| kernel(encode_png));
}

fn decode(site: &Site<'_>) -> Made {
    let (op, dtype) = (site.node.op().to_owned(), site.outputs[0].dtype);
    let wanted = if op == "DecodeGif" { 3 } else { site.attr::<usize>("channels")? };
    require!(matches!(wanted, 0 | 1 | 3 | 4), "channels must be 0, 1, 3 or 4, but is {wanted}");
    let ratio = site.attr::<i64>("ratio").unwrap_or(1);
    require!(matches!(ratio, 1 | 2 | 4 | 8), "ratio must be 1, 2, 4 or 8, but is {ratio}");
    let recovers = site.attr("try_recover_truncated").unwrap_or(false);
    let animates = site.attr("expand_animations").unwrap_or(op == "DecodeGif");
    kernel(move |context, inputs| {
        let file: Bytes = scalar(&inputs[0], "contents")?;
        let format = Format::of(&file)?;
        let allowed = match op.as_str() {
            "DecodeImage" => true,
            "DecodeAndCropJpeg" => format == Format::Jpeg,
            _ => (op == "DecodeBmp") == (format == Format::Bmp),
        };
        require!(allowed, "{op} cannot read a file in the {format:?} format");
        let possible = match format {
            Format::Jpeg => wanted != 4,
            Format::Gif => matches!(wanted, 0 | 3),
            _ => true,
        };
        require!(possible, "a file in the {format:?} format cannot give {wanted} channels");
        let own = |pixels: Tensor| (pixels.shape()[pixels.rank() - 1], pixels);
        let (declared, mut pixels) = match format {
            Format::Png => formats::png(context, &file).map(|(pixels, declared)| (declared, pixels))?,
            Format::Jpeg => {
                own(shrink(context, formats::jpeg(context, &file, wanted == 1, recovers)?, ratio as usize)?)
            }
            Format::Gif => {
                own(formats::gif(context, &file, if op == "DecodeImage" && !animates { 1 } else { usize::MAX })?)
            }
            Format::Bmp => own(formats::bmp(context, &file)?),
        };
        if format == Format::Gif && !animates {
            require!(pixels.shape()[0] == 1, "{op} cannot give the {} frames of an animation", pixels.shape()[0]);
            pixels = pixels.section(0, &pixels.shape()[1..])?;
        } else if format != Format::Gif && op == "DecodeGif" {
            pixels = pixels.section(0, &joined(&[&[1], pixels.shape()]))?;
        }
        if let Some(window) = inputs.get(1) {
            pixels = crop(context, &pixels, &shape_vector(window, "crop_window")?)?;
        }
        let channels = if wanted == 0 { declared } else { wanted };
        match (pixels.dtype(), dtype) {
            (DType::U8, DType::U8) => recode::<u8, u8>(context, pixels, channels, |x| x as u8),
            (DType::U8, DType::U16) => recode::<u8, u16>(context, pixels, channels, |x| x as u16 * 257),
            (DType::U8, _) => recode::<u8, f32>(context, pixels, channels, |x| x as f32 / 255.0),
            (_, DType::U8) => recode::<u16, u8>(context, pixels, channels, |x| (x >> 8) as u8),
            (_, DType::U16) => recode::<u16, u16>(context, pixels, channels, |x| x as u16),
            _ => recode::<u16, f32>(context, pixels, channels, |x| x as f32 / 65535.0),
        }
    })
}

/// Converts among grey, RGB and either with alpha, and each sample by `sample`.
fn recode<A: Element + Copy + Into<u32>, B: Element + Copy>(
    context: &Context<'_>,
    pixels: Tensor,
    channels: usize,
    sample: impl Fn(u32) -> B,
) -> Result<Tensor> {
    let (last, opaque) = (pixels.rank() - 1, (1u32 << (8 * size_of::<A>())) - 1);
    let own = pixels.shape()[last];
    if own == channels && A::DTYPE == B::DTYPE {
        return Ok(pixels);
    }
    let mut out = context.allocate(B::DTYPE, &resized(pixels.shape(), last, channels))?;
    for (out, pixel) in
        out.as_mut_slice::<B>()?.chunks_exact_mut(channels).zip(pixels.as_slice::<A>()?.chunks_exact(own))
    {
        let [red, green, blue]: [u32; 3] = [0, 1, 2].map(|channel| pixel[if own < 3 { 0 } else { channel }].into());
        let alpha = if own.is_multiple_of(2) { pixel[own - 1].into() } else { opaque };
        // The weights of luminance, 0.299, 0.587 and 0.114, in fifteen bits.
        let grey = (9797 * red + 19234 * green + 3737 * blue) >> 15;
        let levels = if channels < 3 { [grey, alpha, 0, 0] } else { [red, green, blue, alpha] };
        out.iter_mut().zip(levels).for_each(|(out, level)| *out = sample(level));
    }
    Ok(out)
}

/// Averages blocks of `ratio` pixels on a side.
fn shrink(context: &Context<'_>, pixels: Tensor, ratio: usize) -> Result<Tensor> {
    if ratio == 1 {
        return Ok(pixels);
    }
    let [rows, columns, channels] = sizes(&pixels, "the image")?;
    let (width, samples) = (columns.div_ceil(ratio), pixels.bytes());
    let mut out = context.allocate(DType::U8, &[rows.div_ceil(ratio), width, channels])?;
    for (at, out) in out.bytes_mut()?.iter_mut().enumerate() {
        let (top, left) = (at / channels / width * ratio, at / channels % width * ratio);
        let pixel = |tap: usize| (top + tap / ratio).min(rows - 1) * columns + (left + tap % ratio).min(columns - 1);
        let sum: usize =
            (0..ratio * ratio).map(|tap| usize::from(samples[pixel(tap) * channels + at % channels])).sum();
        *out = ((sum + ratio * ratio / 2) / (ratio * ratio)) as u8;
    }
    Ok(out)
}

fn crop(context: &Context<'_>, pixels: &Tensor, window: &[usize]) -> Result<Tensor> {
    let [rows, columns, _] = sizes(pixels, "the image")?;
    match *window {
        [top, left, height, width] if height * width > 0 && top + height <= rows && left + width <= columns => {
            let view = View::of(pixels.shape()).narrowed(0, top, height).narrowed(1, left, width);
            read_view(context, pixels, &view, &view.shape())
        }
        _ => Err(invalid_argument!("crop_window {window:?} does not lie in an image of {rows} by {columns}")),
    }
}

fn encode_png(_: &Context<'_>, inputs: &mut [Tensor]) -> Result<Tensor> {
    use png::ColorType::{Grayscale, GrayscaleAlpha, Rgb, Rgba};

    let images = &inputs[0];
    require_min_rank(images, 3, "image")?;
    let (batch, image) = images.shape().split_at(images.rank() - 3);
    let fits = (1..=4).contains(&image[2]) && image[..2].iter().all(|size| (1..1 << 31).contains(size));
    require!(fits, "a PNG file cannot hold an image of shape {image:?}");
    let encode = |samples: &[u8]| {
        let (mut file, mut samples) = (Vec::new(), samples.to_vec());
        let mut encoder = png::Encoder::new(&mut file, image[1] as u32, image[0] as u32);
        encoder.set_color([Grayscale, GrayscaleAlpha, Rgb, Rgba][image[2] - 1]);
        if images.dtype() == DType::U16 {
            encoder.set_depth(png::BitDepth::Sixteen);
            samples.as_chunks_mut::<2>().0.iter_mut().for_each(|pair| *pair = u16::from_ne_bytes(*pair).to_be_bytes());
        }
        let written =
            encoder.write_header().and_then(|mut writer| writer.write_image_data(&samples).and(writer.finish()));
        written.map(|()| Bytes::from(file)).map_err(|error| error!(Internal, "cannot encode a PNG file: {error}"))
    };
    Tensor::from_vec(
        batch,
        images.bytes().chunks_exact(product(image) * images.dtype().size()).map(encode).collect::<Result<_>>()?,
    )
}
