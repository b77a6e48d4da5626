//! Writing JPEG files.

use libjpeg_turbo_rs::{Encoder, PixelFormat, Subsampling};

use crate::support::*;

const LONGEST_SIDE: usize = 65_500;
/// What one marker segment holds after the name of XMP.
const MOST_XMP_BYTES: usize = 65_504;

/// `EncodeJpegVariableQuality` has no attributes, and takes its quality as an input.
pub(crate) fn encoder(site: &Site<'_>) -> Made {
    let fixed_quality: Option<i64> = site.attr("quality").ok();
    let wanted_channels = match site.attr("format") {
        Ok("grayscale") => Some(1),
        Ok("rgb") => Some(3),
        _ => None,
    };
    let is_progressive = site.attr("progressive").unwrap_or(false);
    let optimizes_size = site.attr("optimize_size").unwrap_or(false);
    let halves_chroma = site.attr("chroma_downsampling").unwrap_or(true);
    let density_unit = if site.attr("density_unit") == Ok("cm") { 2 } else { 1 };
    let [x_density, y_density] = ["x_density", "y_density"].map(|name| site.attr::<i64>(name).unwrap_or(300) as u16);
    let xmp: Bytes = site.attr("xmp_metadata").unwrap_or_default();
    require!(xmp.len() <= MOST_XMP_BYTES, "xmp_metadata has {} bytes, but the limit is {MOST_XMP_BYTES}", xmp.len());

    kernel(move |_, inputs| {
        let quality = fixed_quality.map_or_else(|| scalar_int(&inputs[1], "quality"), Ok)?;
        require!((0..=100).contains(&quality), "quality must be from 0 to 100, but is {quality}");
        let image = &inputs[0];
        let [rows, columns, channels] = sizes(image, "image")?;
        let fits = matches!(channels, 1 | 3) && [rows, columns].iter().all(|side| (1..=LONGEST_SIDE).contains(side));
        require!(fits, "a JPEG file cannot hold an image of shape {:?}", image.shape());
        if let Some(wanted) = wanted_channels {
            require!(channels == wanted, "the format has {wanted} channels, but the image has {channels}");
        }

        let format = if channels == 1 { PixelFormat::Grayscale } else { PixelFormat::Rgb };
        let mut encoder = Encoder::new(image.bytes(), columns, rows, format)
            .quality(quality.max(1) as u8)
            .force_baseline(true)
            .subsampling(if halves_chroma && channels == 3 { Subsampling::S420 } else { Subsampling::S444 })
            .progressive(is_progressive)
            .optimize_huffman(optimizes_size)
            .density(density_unit, x_density, y_density);
        if !xmp.is_empty() {
            encoder = encoder.xmp_data(&xmp);
        }
        let file = encoder.encode().map_err(|error| error!(Internal, "cannot encode a JPEG file: {error}"))?;
        Ok(Tensor::scalar(Bytes::from(file)))
    })
}
