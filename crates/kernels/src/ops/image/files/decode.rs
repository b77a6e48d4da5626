//! The ops that decode image files. Most take any format, whatever their name.

use tfgraph_graph_ir::Element;

use super::{Format, formats, jpeg, png};
use crate::support::*;

pub(super) fn decoder(site: &Site<'_>) -> Made {
    let (op, dtype) = (site.node.op().to_owned(), site.outputs[0].dtype);
    let wanted = if op == "DecodeGif" { 3 } else { site.attr::<usize>("channels")? };
    require!(matches!(wanted, 0 | 1 | 3 | 4), "channels must be 0, 1, 3 or 4, but is {wanted}");
    let jpeg_options = jpeg::Options::of(site)?;
    let always_gives_frames = matches!(&*op, "DecodeGif" | "DecodeWebP");
    let animates = site.attr("expand_animations").unwrap_or(always_gives_frames);
    let frame_limit = if op == "DecodeImage" && !animates { 1 } else { usize::MAX };

    kernel(move |context, inputs| {
        let file: Bytes = scalar(&inputs[0], "contents")?;
        let format = Format::of(&file)?;
        check_request(&op, format, wanted, dtype)?;
        let window = inputs.get(1).map(|window| shape_vector(window, "crop_window")).transpose()?;

        let own = |pixels: Tensor| (pixels.shape()[pixels.rank() - 1], pixels);
        let (declared, mut pixels) = match format {
            Format::Png => {
                png::decode(context, &file, wanted == 1, dtype).map(|(pixels, declared)| (declared, pixels))?
            }
            Format::Jpeg => own(jpeg::decode(context, &file, &jpeg_options, wanted == 1, window.as_deref())?),
            Format::Gif => own(formats::gif(context, &file, frame_limit)?),
            Format::Bmp => own(formats::bmp(context, &file)?),
            Format::WebP => own(formats::webp(context, &file, frame_limit)?),
        };
        let channels = if wanted == 0 { declared } else { wanted };
        require!(
            format != Format::WebP || channels == declared,
            "the WebP file has {declared} channels, but {channels} are wanted"
        );

        let has_frames = pixels.rank() == 4;
        if has_frames && !animates {
            require!(pixels.shape()[0] == 1, "{op} cannot give the {} frames of an animation", pixels.shape()[0]);
            pixels = pixels.section(0, &pixels.shape()[1..])?;
        } else if !has_frames && always_gives_frames {
            pixels = pixels.section(0, &joined(&[&[1], pixels.shape()]))?;
        }

        // TensorFlow stretches bytes to the full range of 16 bits only for PNG.
        let stretch = if format == Format::Png { 257 } else { 256 };
        match (pixels.dtype(), dtype) {
            (DType::U8, DType::U8) => recode::<u8, u8>(context, pixels, channels, |x| x as u8),
            (DType::U8, DType::U16) => recode::<u8, u16>(context, pixels, channels, |x| x as u16 * stretch),
            (DType::U8, _) => recode::<u8, f32>(context, pixels, channels, |x| x as f32 / 255.0),
            (_, DType::U8) => recode::<u16, u8>(context, pixels, channels, |x| (x >> 8) as u8),
            (_, DType::U16) => recode::<u16, u16>(context, pixels, channels, |x| x as u16),
            _ => recode::<u16, f32>(context, pixels, channels, |x| x as f32 / 65535.0),
        }
    })
}

fn check_request(op: &str, format: Format, channels: usize, dtype: DType) -> Result<()> {
    let reads_format = match (op, format) {
        ("DecodeImage", _) => true,
        ("DecodeAndCropJpeg", _) => format == Format::Jpeg,
        ("DecodeWebP", _) => format == Format::WebP,
        // For WebP, TensorFlow would give these another rank than they declare.
        ("DecodeJpeg" | "DecodePng", Format::WebP) => false,
        _ => (op == "DecodeBmp") == (format == Format::Bmp),
    };
    require!(reads_format, "{op} cannot read a file in the {format:?} format; DecodeImage can");
    let has_channels = match format {
        Format::Jpeg => channels != 4,
        Format::Gif => matches!(channels, 0 | 3),
        _ => true,
    };
    require!(has_channels, "a file in the {format:?} format cannot give {channels} channels");
    require!(format != Format::WebP || dtype == DType::U8, "a file in the WebP format cannot give {dtype}");
    Ok(())
}

/// Converts among grey, RGB and either with alpha, and each sample by `sample`.
pub(super) fn recode<A: Element + Copy + Into<u32>, B: Element + Copy>(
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
