//! Reading and writing image files.

mod decode;
mod formats;
mod jpeg;
mod png;

use std::fmt::Display;

use tfgraph_graph_ir::Error;

use crate::support::*;

/// The most samples that one file may hold, as in TensorFlow.
const MOST_SAMPLES: usize = 1 << 30;

pub(super) fn register(kernels: &mut Registry) {
    kernels.add("DecodeImage DecodePng DecodeJpeg DecodeAndCropJpeg DecodeGif DecodeBmp DecodeWebP", decode::decoder);
    kernels.add("ExtractJpegShape", |site| {
        let dtype = site.outputs[0].dtype;
        kernel(move |_, inputs| index_vector(dtype, &jpeg::shape(&scalar::<Bytes>(&inputs[0], "contents")?)?))
    });
    kernels.add("EncodeJpeg EncodeJpegVariableQuality", jpeg::encoder);
    kernels.add("EncodePng", |_| kernel(png::encode));
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Format {
    Png,
    Jpeg,
    Gif,
    Bmp,
    WebP,
}

impl Format {
    fn of(file: &[u8]) -> Result<Self> {
        match file {
            [0x89, b'P', b'N', b'G', ..] => Ok(Self::Png),
            [0xff, 0xd8, 0xff, ..] => Ok(Self::Jpeg),
            [b'G', b'I', b'F', b'8', ..] => Ok(Self::Gif),
            [b'B', b'M', ..] => Ok(Self::Bmp),
            [b'R', b'I', b'F', b'F', _, _, _, _, b'W', b'E', b'B', b'P', ..] => Ok(Self::WebP),
            _ => Err(invalid_argument!("Unknown image file format. One of JPEG, PNG, GIF, BMP, WebP required.")),
        }
    }

    fn broken(self, cause: impl Display) -> Error {
        invalid_argument!("the {} file is broken: {cause}", format!("{self:?}").to_uppercase())
    }
}

fn check_size(shape: &[usize]) -> Result<()> {
    require!(product(shape) <= MOST_SAMPLES, "an image of shape {shape:?} has more than {MOST_SAMPLES} samples");
    Ok(())
}

fn canvas(context: &Context<'_>, dtype: DType, shape: &[usize]) -> Result<Tensor> {
    check_size(shape)?;
    let canvas = context.zeros(dtype, shape)?;
    // Decoders keep frames and coefficients of their own, and abort if those are refused.
    make_sure_of(3 * canvas.byte_len()).map(|()| canvas)
}
