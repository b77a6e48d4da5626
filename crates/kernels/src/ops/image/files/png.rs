//! PNG files.

use std::io::Cursor;

use tfgraph_graph_ir::Element;

use super::{Format, canvas};
use crate::support::*;

/// The pixels, and how many channels the file declares: transparency by key colour adds one that it does not.
///
/// With `grey`, colours are mixed to one channel. `dtype` is what the caller will convert the samples to.
pub(super) fn decode(context: &Context<'_>, file: &[u8], grey: bool, dtype: DType) -> Result<(Tensor, usize)> {
    let mut decoder = png::Decoder::new(Cursor::new(file));
    decoder.set_transformations(png::Transformations::EXPAND);
    let mut reader = decoder.read_info().map_err(|error| Format::Png.broken(error))?;
    let ((colour, depth), info) = (reader.output_color_type(), reader.info());
    let declared = if info.color_type == png::ColorType::Indexed { colour } else { info.color_type }.samples();
    let gamma = info.gamma().map(|gamma| f64::from(gamma.into_scaled()) / GAMMA_UNIT);

    let stored = if depth == png::BitDepth::Sixteen { DType::U16 } else { DType::U8 };
    let mut pixels = canvas(context, stored, &[info.height as usize, info.width as usize, colour.samples()])?;
    reader.next_frame(pixels.bytes_mut()?).map_err(|error| Format::Png.broken(error))?;
    if let Ok(samples) = pixels.as_mut_slice::<u16>() {
        samples.iter_mut().for_each(|sample| *sample = u16::from_be(*sample));
    }

    if grey && colour.samples() >= 3 {
        let mixer = Mixer::new(gamma, stored, dtype);
        pixels = match stored {
            DType::U8 => mixer.apply(context, &pixels, |level| level as u8)?,
            _ => mixer.apply(context, &pixels, |level| level as u16)?,
        };
    }
    Ok((pixels, declared))
}

/// A file states its gamma as a whole number of these parts.
const GAMMA_UNIT: f64 = 100_000.0;

/// Mixes colours to grey as libpng does, which is in linear light if the file states its gamma.
struct Mixer {
    /// Tables to linear light and back.
    curves: Option<[Vec<u32>; 2]>,
    /// How many low bits of a sample the tables ignore.
    shift: u32,
    rounds: bool,
}

impl Mixer {
    fn new(gamma: Option<f64>, stored: DType, wanted: DType) -> Self {
        let full = (1u32 << (8 * stored.size())) - 1;
        let shift = if stored == DType::U16 && wanted == DType::U8 { 5 } else { 0 };
        let steps = full >> shift;
        let curve = |exponent: f64| {
            let level = |step| f64::from(full) * (f64::from(step) / f64::from(steps)).powf(exponent);
            (0..=steps).map(|step| level(step).round() as u32).collect()
        };
        let reciprocal = |gamma: f64| (GAMMA_UNIT / gamma).round() / GAMMA_UNIT;
        let gamma = gamma.filter(|gamma| *gamma > 0.0 && !(0.95..=1.05).contains(gamma));
        let curves = gamma.map(|gamma| [curve(reciprocal(gamma)), curve(reciprocal(reciprocal(gamma)))]);
        Self { rounds: curves.is_some() || stored == DType::U16, curves, shift }
    }

    fn mix(&self, colour: [u32; 3]) -> u32 {
        // The weights of luminance, 0.299, 0.587 and 0.114, in fifteen bits.
        let half = if self.rounds { 1 << 14 } else { 0 };
        let weigh = |[red, green, blue]: [u32; 3]| (9797 * red + 19234 * green + 3737 * blue + half) >> 15;
        let look_up = |curve: &[u32], level: u32| curve[(level >> self.shift) as usize];
        match &self.curves {
            Some([to_linear, from_linear]) if colour != [colour[0]; 3] => {
                look_up(from_linear, weigh(colour.map(|level| look_up(to_linear, level))))
            }
            // On its way to a byte, what is grey already is rounded from its high bits.
            Some(_) if self.shift > 0 => {
                let level = (f64::from(colour[0] >> self.shift) - 0.5) * 65535.0 / f64::from(65535 >> self.shift);
                ((level - 128.0) / 257.0).ceil() as u32 * 257
            }
            _ => weigh(colour),
        }
    }

    fn apply<T: Element + Copy + Into<u32>>(
        &self,
        context: &Context<'_>,
        pixels: &Tensor,
        narrow: fn(u32) -> T,
    ) -> Result<Tensor> {
        let mut greys = context.allocate(T::DTYPE, &resized(pixels.shape(), 2, 1))?;
        let colours = pixels.as_slice::<T>()?.chunks_exact(pixels.shape()[2]);
        for (grey, colour) in greys.as_mut_slice::<T>()?.iter_mut().zip(colours) {
            *grey = narrow(self.mix([colour[0], colour[1], colour[2]].map(Into::into)));
        }
        Ok(greys)
    }
}

pub(super) fn encode(context: &Context<'_>, inputs: &mut [Tensor]) -> Result<Tensor> {
    use png::ColorType::{Grayscale, GrayscaleAlpha, Rgb, Rgba};

    let images = &inputs[0];
    require_min_rank(images, 3, "image")?;
    let (batch, image) = images.shape().split_at(images.rank() - 3);
    let fits = (1..=4).contains(&image[2]) && image[..2].iter().all(|size| (1..1 << 31).contains(size));
    require!(fits, "a PNG file cannot hold an image of shape {image:?}");
    let encode = |samples: &[u8]| {
        // The copy, the encoder's buffer and the file.
        make_sure_of(4 * samples.len())?;
        let (mut file, mut samples) = (Vec::new(), samples.to_vec());
        let mut encoder = png::Encoder::new(&mut file, image[1] as u32, image[0] as u32);
        encoder.set_color([Grayscale, GrayscaleAlpha, Rgb, Rgba][image[2] - 1]);
        if images.dtype() == DType::U16 {
            encoder.set_depth(png::BitDepth::Sixteen);
            samples.as_chunks_mut::<2>().0.iter_mut().for_each(|pair| *pair = u16::from_ne_bytes(*pair).to_be_bytes());
        }
        let written =
            encoder.write_header().and_then(|mut writer| writer.write_image_data(&samples).and(writer.finish()));
        written.map_err(|error| error!(Internal, "cannot encode a PNG file: {error}"))?;
        counted_text(context, file)
    };
    let files = images.bytes().chunks_exact(product(image) * images.dtype().size()).map(encode);
    Tensor::from_vec(batch, files.try_collect_fallibly()?)
}
