//! Images and sound.

use super::nn::slid;
use crate::infer::Inference;
use crate::op::Registry;
use crate::{Dim, PartialShape, Result, Sliding};

pub(super) fn register(ops: &mut Registry) {
    ops.shape(
        "ResizeBilinear ResizeNearestNeighbor ResizeBicubic ResizeArea ResizeNearestNeighborGrad ScaleAndTranslate",
        |c| resized(c, c.shape(0).dim(0), 1),
    );
    ops.shape("ImageProjectiveTransformV2 ImageProjectiveTransformV3", |c| resized(c, c.shape(0).dim(0), 2));
    ops.shape("CropAndResize", |c| resized(c, c.shape(1).dim(0).merge(c.shape(2).dim(0))?, 3));
    ops.shape("ResizeBilinearGrad ResizeBicubicGrad", |c| {
        let (gradient, image) = (c.shape(0), c.shape(1));
        c.set(0, PartialShape::from_iter([gradient.dim(0), image.dim(1), image.dim(2), gradient.dim(3)]))
    });
    ops.shape("CropAndResizeGradImage", |c| c.set(0, c.input(3).as_shape().with_rank(4)?));
    ops.shape("ExtractImagePatches", |c| patches(c, 2));
    ops.shape("ExtractVolumePatches", |c| patches(c, 3));
    ops.shape("RGBToHSV HSVToRGB AdjustHue AdjustSaturation AdjustContrastv2", |c| c.set(0, c.shape(0).clone()));

    ops.shape(
        "NonMaxSuppression NonMaxSuppressionV2 NonMaxSuppressionV3 NonMaxSuppressionV4 NonMaxSuppressionV5",
        |c| {
            let count =
                if c.attr("pad_to_max_output_size").unwrap_or(false) { size(c.input(2).int()) } else { Dim::Unknown };
            c.set_all(PartialShape::from_iter([count]))?;
            c.set(c.output_count().max(2) - 1, PartialShape::scalar())
        },
    );
    ops.shape("CombinedNonMaxSuppression", |c| {
        let batch = c.shape(0).dim(0);
        let count = if c.attr("pad_per_class")? { Dim::Unknown } else { size(c.input(3).int()) };
        c.set_all(PartialShape::from_iter([batch, count]))?;
        c.set(0, PartialShape::from_iter([batch, count, Dim::Known(4)]))?;
        c.set(3, PartialShape::from_iter([batch]))
    });

    ops.shape("DecodePng DecodeJpeg DecodeAndCropJpeg DecodeBmp", decoded);
    ops.shape("DecodeImage", |c| if c.attr("expand_animations")? { Ok(()) } else { decoded(c) });
    ops.shape("DecodeGif", |c| c.set(0, PartialShape::from([-1, -1, -1, 3])));
    ops.shape("DecodeWebP", |c| c.set(0, PartialShape::of_rank(4)));
    ops.shape("EncodeJpeg EncodeJpegVariableQuality", |c| c.set(0, PartialShape::scalar()));
    ops.shape("ExtractJpegShape", |c| c.set(0, PartialShape::from([3])));
    ops.shape("EncodePng", |c| {
        let batch = c.shape(0).dims().map(|dims| dims[..dims.len().saturating_sub(3)].iter().copied().collect());
        c.set(0, batch.unwrap_or_else(PartialShape::unknown))
    });

    ops.shape("EncodeWav", |c| c.set(0, PartialShape::scalar()));
    ops.shape("DecodeWav", |c| {
        c.set(0, PartialShape::from([c.attr("desired_samples")?, c.attr("desired_channels")?]))?;
        c.set(1, PartialShape::scalar())
    });
    ops.shape("AudioSpectrogram", |c| {
        let audio = c.shape(0).with_rank(2)?;
        let window: usize = c.attr("window_size")?;
        let stride: i64 = c.attr("stride")?;
        let frames =
            |samples: i64| if samples < window as i64 { 0 } else { 1 + (samples - window as i64) / stride.max(1) };
        let frames = audio.dim(0).known().map_or(Dim::Unknown, |samples| Dim::Known(frames(samples)));
        c.set(0, PartialShape::from_iter([audio.dim(1), frames, (window.next_power_of_two() / 2 + 1).into()]))
    });
    ops.shape("Mfcc", |c| {
        let powers = c.shape(0).with_rank(3)?;
        let count = c.attr::<usize>("dct_coefficient_count")?;
        c.set(0, PartialShape::from_iter([powers.dim(0), powers.dim(1), count.into()]))
    });
}

/// A value as a size: unknown if it is negative.
fn size(value: Dim) -> Dim {
    if value.known().is_some_and(|value| value < 0) { Dim::Unknown } else { value }
}

/// Images like input 0, whose height and width are in input `size`.
fn resized(c: &mut Inference<'_>, batch: Dim, size: usize) -> Result<()> {
    let (images, size) = (c.shape(0).with_rank(4)?, c.input(size).as_shape().with_rank(2)?);
    c.set(0, PartialShape::from_iter([batch, size.dim(0), size.dim(1), images.dim(3)]))
}

fn patches(c: &mut Inference<'_>, axes: usize) -> Result<()> {
    let sliding = Sliding::of(c.node, axes)?;
    let taps: Vec<Dim> =
        sliding.spatial("ksizes", &c.attr::<Vec<i64>>("ksizes")?)?.into_iter().map(Dim::from).collect();
    let channels = taps.iter().fold(c.shape(0).dim(-1), |count, &taps| count * taps);
    c.set(0, slid(&sliding, c.shape(0), &taps, channels)?)
}

fn decoded(c: &mut Inference<'_>) -> Result<()> {
    let channels: i64 = c.attr("channels")?;
    c.set(0, PartialShape::from([-1, -1, if channels > 0 { channels } else { -1 }]))
}
