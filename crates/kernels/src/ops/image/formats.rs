//! Reading PNG, JPEG, GIF and BMP files into their own channels and depth.

use std::fmt::Display;
use std::io::Cursor;

use zune_jpeg::JpegDecoder;
use zune_jpeg::zune_core::colorspace::ColorSpace;
use zune_jpeg::zune_core::options::DecoderOptions;

use crate::support::*;

/// The most samples that one file may decode to, as in TensorFlow.
const MOST_SAMPLES: usize = 1 << 30;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Format {
    Png,
    Jpeg,
    Gif,
    Bmp,
}

impl Format {
    pub(super) fn of(file: &[u8]) -> Result<Self> {
        match file {
            [0x89, b'P', b'N', b'G', ..] => Ok(Self::Png),
            [0xff, 0xd8, 0xff, ..] => Ok(Self::Jpeg),
            [b'G', b'I', b'F', b'8', ..] => Ok(Self::Gif),
            [b'B', b'M', ..] => Ok(Self::Bmp),
            _ => Err(invalid_argument!("Unknown image file format. One of JPEG, PNG, GIF, BMP required.")),
        }
    }

    fn broken(self, cause: impl Display) -> tfgraph_graph_ir::Error {
        invalid_argument!("the {} file is broken: {cause}", format!("{self:?}").to_uppercase())
    }
}

fn canvas(context: &Context<'_>, dtype: DType, shape: &[usize]) -> Result<Tensor> {
    require!(product(shape) <= MOST_SAMPLES, "an image of shape {shape:?} has more than {MOST_SAMPLES} samples");
    context.zeros(dtype, shape)
}

/// The pixels, and how many channels the file declares: transparency by key colour adds one that it does not.
pub(super) fn png(context: &Context<'_>, file: &[u8]) -> Result<(Tensor, usize)> {
    let mut decoder = png::Decoder::new(Cursor::new(file));
    decoder.set_transformations(png::Transformations::EXPAND);
    let mut reader = decoder.read_info().map_err(|error| Format::Png.broken(error))?;
    let ((colour, depth), info) = (reader.output_color_type(), reader.info());
    let declared = if info.color_type == png::ColorType::Indexed { colour } else { info.color_type }.samples();
    let dtype = if depth == png::BitDepth::Sixteen { DType::U16 } else { DType::U8 };
    let mut pixels = canvas(context, dtype, &[info.height as usize, info.width as usize, colour.samples()])?;
    reader.next_frame(pixels.bytes_mut()?).map_err(|error| Format::Png.broken(error))?;
    if let Ok(samples) = pixels.as_mut_slice::<u16>() {
        samples.iter_mut().for_each(|sample| *sample = u16::from_be(*sample));
    }
    Ok((pixels, declared))
}

type Jpeg<'a> = JpegDecoder<Cursor<&'a [u8]>>;

fn jpeg_decoder(file: &[u8], strict: bool) -> Result<(Jpeg<'_>, [usize; 3])> {
    let options = DecoderOptions::default().set_max_width(u16::MAX.into()).set_max_height(u16::MAX.into());
    let mut decoder = JpegDecoder::new_with_options(Cursor::new(file), options.set_strict_mode(strict));
    decoder.decode_headers().map_err(|error| Format::Jpeg.broken(error))?;
    let info = decoder.info().ok_or_else(|| Format::Jpeg.broken("it has no frame"))?;
    Ok((decoder, [info.height.into(), info.width.into(), info.components.into()]))
}

pub(super) fn jpeg_shape(file: &[u8]) -> Result<[usize; 3]> {
    jpeg_decoder(file, false).map(|(_, shape)| shape)
}

/// Grey if the file is, or if `grey` and the file stores its luminance; otherwise RGB.
pub(super) fn jpeg(context: &Context<'_>, file: &[u8], grey: bool, recovers: bool) -> Result<Tensor> {
    let (mut decoder, [rows, columns, components]) = jpeg_decoder(file, !recovers)?;
    let grey = components == 1 || grey && decoder.input_colorspace() == Some(ColorSpace::YCbCr);
    let colours = if grey { ColorSpace::Luma } else { ColorSpace::RGB };
    decoder.set_options(decoder.options().jpeg_set_out_colorspace(colours));
    let mut pixels = canvas(context, DType::U8, &[rows, columns, colours.num_components()])?;
    decoder.decode_into(pixels.bytes_mut()?).map_err(|error| Format::Jpeg.broken(error))?;
    Ok(pixels)
}

/// Up to `limit` frames of RGB. Each is drawn over the one before, as TensorFlow does.
pub(super) fn gif(context: &Context<'_>, file: &[u8], limit: usize) -> Result<Tensor> {
    let mut options = gif::DecodeOptions::new();
    options.set_color_output(gif::ColorOutput::RGBA);
    let mut decoder = options.read_info(file).map_err(|error| Format::Gif.broken(error))?;
    let (rows, columns) = (usize::from(decoder.height()), usize::from(decoder.width()));
    let (mut frames, mut screen) = (Vec::new(), canvas(context, DType::U8, &[1, rows, columns, 3])?);
    while frames.len() < limit
        && let Some(frame) = decoder.read_next_frame().map_err(|error| Format::Gif.broken(error))?
    {
        require!(
            (frames.len() + 1) * screen.len() <= MOST_SAMPLES,
            "the animation has more than {MOST_SAMPLES} samples"
        );
        screen = context.writable(screen)?;
        let lines = screen.bytes_mut()?.as_chunks_mut::<3>().0.chunks_exact_mut(columns.max(1)).skip(frame.top.into());
        for (line, drawn) in lines.zip(frame.buffer.as_chunks::<4>().0.chunks_exact(frame.width.max(1).into())) {
            let pixels = line.iter_mut().skip(frame.left.into()).zip(drawn).filter(|(_, drawn)| drawn[3] > 0);
            pixels.for_each(|(pixel, &[red, green, blue, _])| *pixel = [red, green, blue]);
        }
        frames.push(screen.clone());
    }
    require!(!frames.is_empty(), "the GIF file has no frame");
    concatenate(context, &frames, 0)
}

/// An uncompressed bitmap. As in TensorFlow, one of 8 bits gives its indices as grey levels.
pub(super) fn bmp(context: &Context<'_>, file: &[u8]) -> Result<Tensor> {
    let header = file.first_chunk::<34>().ok_or_else(|| Format::Bmp.broken("its header is cut off"))?;
    let field = |at: usize| i32::from_le_bytes([header[at], header[at + 1], header[at + 2], header[at + 3]]);
    let (start, width, height, bits) = (field(10) as u32 as usize, field(18), field(22), field(28) & 0xffff);
    require!(
        matches!(bits, 8 | 24 | 32) && matches!(field(30), 0 | 3),
        "only uncompressed BMP files of 8, 24 or 32 bits are read"
    );
    require!(width > 0 && height != 0, "a BMP file cannot be {width} by {height} pixels");
    let (rows, channels) = (height.unsigned_abs() as usize, bits as usize / 8);
    let line = width as usize * channels;
    let stride = line.next_multiple_of(4);
    let data = file.get(start..).filter(|data| data.len() >= stride.saturating_mul(rows - 1).saturating_add(line));
    let data = data.ok_or_else(|| Format::Bmp.broken("its pixels are cut off"))?;
    let mut pixels = canvas(context, DType::U8, &[rows, width as usize, channels])?;
    for (row, out) in pixels.bytes_mut()?.chunks_exact_mut(line).enumerate() {
        out.copy_from_slice(&data[if height < 0 { row } else { rows - 1 - row } * stride..][..line]);
        out.chunks_exact_mut(channels).for_each(|pixel| pixel.swap(0, 2.min(channels - 1)));
    }
    Ok(pixels)
}
