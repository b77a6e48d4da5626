//! JPEG files, through a port of libjpeg-turbo that is set up as TensorFlow sets up the original.

mod encode;
mod layout;

use libjpeg_turbo_rs::{
    DctMethod, DecodeLimits, DecodeWarning, Decoder, FrameHeader, JpegError, PixelFormat, ScalingFactor,
};
use tfgraph_graph_ir::Error;

pub(super) use self::encode::encoder;
use self::layout::{END_OF_IMAGE, Layout};
use super::{Format, canvas, check_size};
use crate::support::*;

/// Each scan of a progressive file takes a pass over the image and only a few bytes. Encoders write about ten.
const MOST_SCANS: usize = 500;

/// The attributes of `DecodeJpeg`. The other ops decode with their defaults.
pub(super) struct Options {
    ratio: usize,
    dct_method: DctMethod,
    fancy_upscaling: bool,
    recovers: bool,
    acceptable_fraction: f32,
}

impl Options {
    pub(super) fn of(site: &Site<'_>) -> Result<Self> {
        let ratio = site.attr::<i64>("ratio").unwrap_or(1);
        require!(matches!(ratio, 1 | 2 | 4 | 8), "ratio must be 1, 2, 4 or 8, but is {ratio}");
        let dct_method = match &*site.attr::<String>("dct_method").unwrap_or_default() {
            "" | "INTEGER_FAST" => DctMethod::IsFast,
            "INTEGER_ACCURATE" => DctMethod::IsLow,
            other => {
                return Err(invalid_argument!("dct_method must be INTEGER_FAST or INTEGER_ACCURATE, but is {other:?}"));
            }
        };
        Ok(Self {
            ratio: ratio as usize,
            dct_method,
            fancy_upscaling: site.attr("fancy_upscaling").unwrap_or(true),
            recovers: site.attr("try_recover_truncated").unwrap_or(false),
            acceptable_fraction: site.attr("acceptable_fraction").unwrap_or(1.0),
        })
    }
}

fn broken(error: JpegError) -> Error {
    match error {
        JpegError::AllocationFailed { .. } => error!(ResourceExhausted, "cannot decode the JPEG file: {error}"),
        JpegError::Unsupported(_) | JpegError::LimitExceeded { .. } => {
            invalid_argument!("cannot decode the JPEG file: {error}")
        }
        _ => Format::Jpeg.broken(error),
    }
}

/// The library reads the headers of all scans, so a file that is cut off needs an end.
fn completed(file: &Bytes, layout: &Layout) -> Bytes {
    if layout.is_cut_off { [file, &END_OF_IMAGE[..]].concat().into() } else { file.clone() }
}

fn open(file: &[u8]) -> Result<Decoder<'_>> {
    Decoder::new_with_limits(file, DecodeLimits { max_scans: MOST_SCANS, ..DecodeLimits::default() }).map_err(broken)
}

fn stored_shape(frame: &FrameHeader) -> [usize; 3] {
    [frame.height.into(), frame.width.into(), frame.components.len()]
}

pub(super) fn shape(file: &Bytes) -> Result<[usize; 3]> {
    open(&completed(file, &Layout::of(file))).map(|decoder| stored_shape(decoder.header()))
}

/// Grey if the file is or if `grey`, and otherwise RGB. A window is its top, left, height and width.
pub(super) fn decode(
    context: &Context<'_>,
    file: &Bytes,
    options: &Options,
    grey: bool,
    window: Option<&[usize]>,
) -> Result<Tensor> {
    let layout = Layout::of(file);
    let file = completed(file, &layout);
    let mut decoder = open(&file)?;
    check_frame(context, &decoder)?;

    let (format, channels) = match decoder.header().components.len() {
        components if grey || components == 1 => (PixelFormat::Grayscale, 1),
        4 => (PixelFormat::Cmyk, 4),
        _ => (PixelFormat::Rgb, 3),
    };
    decoder.set_output_format(format);
    decoder.set_scale(ScalingFactor::try_new(1, options.ratio as u32).map_err(broken)?);
    decoder.set_dct_method(options.dct_method);
    decoder.set_fast_upsample(!options.fancy_upscaling);
    decoder.set_block_smoothing(true);
    decoder.set_lenient(true);

    let (rows, columns) = (decoder.output_height(), decoder.output_width());
    let (top, width) = match window {
        None => (0, columns),
        Some(&[top, left, height, width])
            if height > 0 && width > 0 && top + height <= rows && left + width <= columns =>
        {
            // Chroma is interpolated within the window alone, so cropping afterwards would give other edges.
            decoder.set_crop_region(left, top, width, height);
            (top, width)
        }
        Some(window) => {
            return Err(invalid_argument!("crop_window {window:?} does not lie in an image of {rows} by {columns}"));
        }
    };

    let mut samples = context.allocate(DType::U8, &[decoder.output_buffer_size().map_err(broken)?])?;
    let decoded = decoder.decode_image_into(samples.bytes_mut()?).map_err(broken)?;
    let mut pixels = samples.section(0, &[decoded.height, decoded.width, channels])?;
    drop(samples);
    if decoded.width > width {
        // The library widens a window to the left, to start at a block.
        let view = View::of(pixels.shape()).narrowed(1, decoded.width - width, width);
        pixels = read_view(context, &pixels, &view, &view.shape())?;
    }
    if channels == 4 {
        pixels = inks_to_rgb(context, &pixels, layout.is_from_adobe)?;
    }
    if layout.is_cut_off && !options.recovers {
        let complete = complete_rows(&decoder, &decoded.warnings, options, grey);
        blacken_after(&mut pixels, complete.saturating_sub(top), options.acceptable_fraction)?;
    }
    Ok(pixels)
}

/// Refuses what is too large, and what the library would decode wrongly.
fn check_frame(context: &Context<'_>, decoder: &Decoder<'_>) -> Result<()> {
    let frame = decoder.header();
    require!(frame.precision == 8, "only JPEG files of 8 bits a sample are read, but this has {}", frame.precision);
    let shape = stored_shape(frame);
    check_size(&shape)?;
    // The library holds a plane of each component, and between scans also coefficients of two bytes.
    context.environment.buffers().admit(product(&shape) * if decoder.has_multiple_scans() { 3 } else { 1 })?;

    let sampling: Vec<_> =
        frame.components.iter().map(|part| (part.horizontal_sampling, part.vertical_sampling)).collect();
    let first_is_finest = sampling.iter().all(|&(across, down)| across <= sampling[0].0 && down <= sampling[0].1);
    let inks_pair_up = sampling.len() != 4 || sampling[0] == sampling[3] && sampling[1] == sampling[2];
    if !first_is_finest || !inks_pair_up {
        return Err(error!(Unimplemented, "JPEG files with the sampling factors {sampling:?} are not read"));
    }
    Ok(())
}

/// Adobe's programs store how much of each ink is left out.
fn inks_to_rgb(context: &Context<'_>, inks: &Tensor, is_inverted: bool) -> Result<Tensor> {
    let lightness = |ink: u8| u32::from(if is_inverted { ink } else { 255 - ink });
    let mut pixels = canvas(context, DType::U8, &resized(inks.shape(), 2, 3))?;
    for (pixel, &[cyan, magenta, yellow, black]) in
        pixels.bytes_mut()?.as_chunks_mut::<3>().0.iter_mut().zip(inks.bytes().as_chunks::<4>().0)
    {
        *pixel = [cyan, magenta, yellow].map(|ink| (lightness(ink) * lightness(black) / 255) as u8);
    }
    Ok(pixels)
}

/// How many rows libjpeg hands out before it finds that the file is cut off.
fn complete_rows(decoder: &Decoder<'_>, warnings: &[DecodeWarning], options: &Options, grey: bool) -> usize {
    if decoder.has_multiple_scans() {
        return 0;
    }
    let frame = decoder.header();
    let (across, down) = match &frame.components[..] {
        [first, _, ..] => (usize::from(first.horizontal_sampling), usize::from(first.vertical_sampling)),
        _ => (1, 1),
    };
    let units_in_row = usize::from(frame.width).div_ceil(8 * across);
    let units = warnings.iter().find_map(|warning| match warning {
        DecodeWarning::TruncatedData { decoded_mcus, .. } => Some(*decoded_mcus),
        _ => None,
    });
    // It reads ahead, so it fails in the last row of units even if only the end marker is missing.
    let unit_rows = units.map_or(usize::from(frame.height).div_ceil(8 * down) - 1, |units| units / units_in_row);
    let awaits_chroma_below = options.fancy_upscaling && options.ratio == 1 && down == 2 && !grey;
    (unit_rows * 8 * down / options.ratio).saturating_sub(if awaits_chroma_below { down } else { 0 })
}

fn blacken_after(pixels: &mut Tensor, complete: usize, acceptable_fraction: f32) -> Result<()> {
    let [rows, columns, channels] = sizes(pixels, "the image")?;
    let complete = complete.min(rows);
    require!(
        complete as f32 / rows as f32 >= acceptable_fraction.min(1.0),
        "the JPEG file is cut off after {complete} of {rows} rows; try_recover_truncated or acceptable_fraction accepts that"
    );
    pixels.bytes_mut()?[complete * columns * channels..].fill(0);
    Ok(())
}
