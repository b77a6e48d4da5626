//! Reading GIF, BMP and WebP files into their own channels.

use std::io::{Cursor, Read};

use super::{Format, MOST_SAMPLES, canvas};
use crate::support::*;

/// Up to `limit` frames of RGB. Each is drawn over the one before, as TensorFlow does.
pub(super) fn gif(context: &Context<'_>, file: &[u8], limit: usize) -> Result<Tensor> {
    let mut options = gif::DecodeOptions::new();
    options.set_color_output(gif::ColorOutput::RGBA);
    // giflib gives the frames of a file that lacks its trailer.
    let mut decoder = options.read_info(file.chain(&b";"[..])).map_err(|error| Format::Gif.broken(error))?;
    let (rows, columns) = (usize::from(decoder.height()), usize::from(decoder.width()));
    let mut frames = Vec::new();
    let mut screen = canvas(context, DType::U8, &[1, rows, columns, 3])?;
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
        frames.push_fallibly(screen.clone());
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

/// Up to `limit` frames of RGB, or of RGBA if the file has transparency or is an animation.
pub(super) fn webp(context: &Context<'_>, file: &[u8], limit: usize) -> Result<Tensor> {
    let broken = |error| Format::WebP.broken(error);
    let mut decoder = image_webp::WebPDecoder::new(Cursor::new(file)).map_err(broken)?;
    let (columns, rows) = decoder.dimensions();
    let frames = if decoder.is_animated() { limit.min(decoder.num_frames() as usize) } else { 1 };
    let shape = [frames, rows as usize, columns as usize, if decoder.has_alpha() { 4 } else { 3 }];
    let mut pixels = canvas(context, DType::U8, &shape)?;
    require!(!pixels.is_empty(), "the WebP file has no pixels");
    if !decoder.is_animated() {
        decoder.read_image(pixels.bytes_mut()?).map_err(broken)?;
        return Ok(pixels);
    }

    // libwebp draws on a clear canvas, whatever background the file suggests.
    decoder.set_background_color([0; 4]).map_err(broken)?;
    for frame in pixels.bytes_mut()?.chunks_exact_mut(product(&shape[1..])) {
        decoder.read_frame(frame).map_err(broken)?;
    }
    super::decode::recode::<u8, u8>(context, pixels, 4, |level| level as u8)
}
