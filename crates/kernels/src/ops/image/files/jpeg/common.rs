//! A faster way through the most common JPEG files, since the library's fast transform has no SIMD.
//!
//! It takes one sequential scan of grey, or of colour whose chroma is whole or halved, at full size. Any other file, and
//! any sign of damage, is left to the library.

use libjpeg_turbo_rs::decode::marker::{JpegMetadata, MarkerReader};
use tfgraph_compute::jpeg::{BLOCKS, inverse_transform, multipliers, to_rgb, upsample};

use super::entropy::{Codes, Coefficients, Scan};
use crate::support::*;

/// libjpeg does not interpolate chroma that is this narrow.
const NARROWEST_INTERPOLATED: usize = 4;

/// The samples of one component.
struct Plane {
    /// Its blocks across and down in one unit of the scan.
    sampling: [usize; 2],
    /// Among the scan's codes.
    tables: [usize; 2],
    multipliers: [i16; 64],
    /// Of one row of units, row after row of blocks.
    coefficients: Vec<Coefficients>,
    /// From one row of samples to the next.
    stride: usize,
    samples: Tensor,
}

/// The pixels of a file whose colours, if it has any, are YCbCr.
pub(super) fn decode(context: &Context<'_>, file: &[u8]) -> Result<Option<Tensor>> {
    let Some(metadata) = MarkerReader::new(file).read_markers().ok().filter(is_common) else { return Ok(None) };
    let [height, width] = [metadata.frame.height, metadata.frame.width].map(usize::from);
    let luma = &metadata.frame.components[0];
    let [across, down] = [luma.horizontal_sampling, luma.vertical_sampling].map(usize::from);
    let units = [width.div_ceil(8 * across), height.div_ceil(8 * down)];

    let (mut codes, mut planes) = (Vec::new(), Vec::new());
    for (component, selector) in metadata.frame.components.iter().zip(&metadata.scan.components) {
        let dc = find_codes(&metadata, &mut codes, (true, selector.dc_table_index));
        let ac = find_codes(&metadata, &mut codes, (false, selector.ac_table_index));
        let steps = metadata.quant_tables.get(usize::from(component.quant_table_index)).and_then(Option::as_ref);
        let (Some(dc), Some(ac), Some(steps)) = (dc, ac, steps) else { return Ok(None) };

        let sampling = [component.horizontal_sampling, component.vertical_sampling].map(usize::from);
        let groups = (units[0] * sampling[0]).div_ceil(BLOCKS);
        planes.push(Plane {
            sampling,
            tables: [dc, ac],
            multipliers: multipliers(&steps.values),
            coefficients: fallible_vec([[0; BLOCKS]; 64], groups * sampling[1]),
            stride: 8 * BLOCKS * groups,
            samples: context.allocate(DType::U8, &[8 * units[1] * sampling[1], 8 * BLOCKS * groups])?,
        });
    }
    let codes: Vec<_> = codes.into_iter().map(|(_, codes)| codes).collect();
    let scan = file.get(metadata.entropy_data_offset..).and_then(Scan::new);
    let interval = usize::from(metadata.restart_interval);
    if scan.and_then(|scan| read_scan(&scan, &codes, units, interval, &mut planes)).is_none() {
        return Ok(None);
    }
    pixels(context, &planes, [height, width]).map(Some)
}

fn is_common(metadata: &JpegMetadata) -> bool {
    let (frame, scan) = (&metadata.frame, &metadata.scan);
    let sampling: Vec<_> =
        frame.components.iter().map(|part| (part.horizontal_sampling, part.vertical_sampling)).collect();
    let is_sequential = !frame.is_progressive && !frame.is_lossless && !metadata.is_arithmetic;
    let scans_all =
        frame.components.iter().map(|part| part.id).eq(scan.components.iter().map(|part| part.component_id));
    is_sequential
        && scans_all
        && matches!(sampling[..], [(1, 1)] | [(1, 1) | (2, 1) | (2, 2), (1, 1), (1, 1)])
        && usize::from(frame.width) > NARROWEST_INTERPOLATED
        && frame.height > 0
}

/// The position of a DC or AC table's codes in a list, to which they are added if they are new.
fn find_codes<'a>(
    metadata: &'a JpegMetadata,
    codes: &mut Vec<((bool, u8), Codes<'a>)>,
    name @ (is_dc, index): (bool, u8),
) -> Option<usize> {
    if let Some(known) = codes.iter().position(|(other, _)| *other == name) {
        return Some(known);
    }
    let tables = if is_dc { &metadata.dc_huffman_tables } else { &metadata.ac_huffman_tables };
    codes.push((name, Codes::new(tables.get(usize::from(index))?.as_deref()?, is_dc)));
    Some(codes.len() - 1)
}

/// Fills the planes from so many units across and down, of which `interval` lie between restarts unless it is zero.
fn read_scan(scan: &Scan, codes: &[Codes<'_>], units: [usize; 2], interval: usize, planes: &mut [Plane]) -> Option<()> {
    let interval = if interval == 0 { usize::MAX } else { interval };
    let (mut bits, mut means) = (scan.interval(0)?, [0; 3]);
    let (mut restarts, mut units_left) = (0, interval);
    for row in 0..units[1] {
        for unit in 0..units[0] {
            if units_left == 0 {
                restarts += 1;
                bits = scan.interval(restarts).filter(|_| bits.is_at_end())?;
                (means, units_left) = ([0; 3], interval);
            }
            units_left -= 1;
            for (plane, mean) in planes.iter_mut().zip(&mut means) {
                let ([across, down], groups) = (plane.sampling, plane.stride / (8 * BLOCKS));
                let codes = plane.tables.map(|table| &codes[table]);
                for y in 0..down {
                    for x in unit * across..(unit + 1) * across {
                        bits.block(codes, mean, &mut plane.coefficients[y * groups + x / BLOCKS], x)?;
                    }
                }
            }
        }
        for plane in &mut *planes {
            plane.transform(row)?;
        }
    }
    (bits.is_at_end() && restarts + 1 == scan.intervals()).then_some(())
}

impl Plane {
    /// Turns the coefficients into the samples of this row of units.
    fn transform(&mut self, row: usize) -> Option<()> {
        let (groups, samples) = (self.stride / (8 * BLOCKS), self.samples.bytes_mut().ok()?);
        for (index, coefficients) in self.coefficients.iter_mut().enumerate() {
            let first = 8 * (row * self.sampling[1] + index / groups) * self.stride + 8 * BLOCKS * (index % groups);
            inverse_transform(coefficients, &self.multipliers, &mut samples[first..], self.stride);
        }
        Some(())
    }

    fn row(&self, y: usize, width: usize) -> &[u8] {
        &self.samples.bytes()[y * self.stride..][..width]
    }
}

fn pixels(context: &Context<'_>, planes: &[Plane], [height, width]: [usize; 2]) -> Result<Tensor> {
    let (mut out, line) = (context.allocate(DType::U8, &[height, width, planes.len()])?, width * planes.len());
    for_each_part(context, out.bytes_mut()?, line, line / 2, &|first, out| {
        let narrow = width.div_ceil(2);
        let (mut sums, mut wide) = (fallible_vec(0, narrow + 2), [(); 2].map(|()| fallible_vec(0, 2 * narrow)));
        for (y, out) in (first..).zip(out.chunks_exact_mut(line)) {
            let [luma, blue, red] = planes else {
                out.copy_from_slice(planes[0].row(y, width));
                continue;
            };
            if luma.sampling == [1, 1] {
                to_rgb(luma.row(y, width), blue.row(y, width), red.row(y, width), out.as_chunks_mut().0);
                continue;
            }
            for (plane, wide) in [blue, red].into_iter().zip(&mut wide) {
                if luma.sampling[1] == 1 {
                    upsample(plane.row(y, narrow), None, &mut sums, wide);
                } else {
                    let far = if y % 2 == 0 { y.saturating_sub(1) / 2 } else { (y + 1).min(height - 1) / 2 };
                    upsample(plane.row(y / 2, narrow), Some(plane.row(far, narrow)), &mut sums, wide);
                }
            }
            to_rgb(luma.row(y, width), &wide[0], &wide[1], out.as_chunks_mut().0);
        }
    });
    Ok(out)
}

#[cfg(test)]
mod tests {
    use libjpeg_turbo_rs::{DctMethod, Decoder, Encoder, PixelFormat, Subsampling};

    use super::*;
    use crate::{Environment, FileAccess, Serial};

    /// Stripes, a flat part and noise.
    fn picture([height, width]: [usize; 2], channels: usize) -> Vec<u8> {
        let sample = |at: usize| match (at / channels % width, at / channels / width) {
            (x, y) if x > width / 2 && y > height / 2 => 255,
            (x, y) => (x * 3 + y * (at % channels) + at.wrapping_mul(2_654_435_761) % 1021 % 60) as u8 / 2,
        };
        (0..height * width * channels).map(sample).collect()
    }

    fn both_ways(file: &[u8]) -> (Option<Vec<u8>>, Option<Vec<u8>>) {
        let environment = Environment::new(FileAccess::default(), None);
        let ours = decode(&Context::new(&environment, &Serial), file).unwrap();
        let mut decoder = Decoder::new(file).unwrap();
        decoder.set_dct_method(DctMethod::IsFast);
        (ours.map(|pixels| pixels.bytes().to_vec()), decoder.decode_image().ok().map(|image| image.into_vec()))
    }

    #[test]
    fn every_sample_is_the_librarys() {
        let kinds = [(1, Subsampling::S444), (3, Subsampling::S444), (3, Subsampling::S422), (3, Subsampling::S420)];
        for size @ [height, width] in [[1, 5], [16, 16], [17, 33], [46, 270], [35, 6]] {
            for (channels, subsampling) in kinds {
                for (quality, restarts) in [(5, 0), (75, 3), (95, 1), (100, 0)] {
                    let (samples, format) = (picture(size, channels), [PixelFormat::Grayscale, PixelFormat::Rgb]);
                    let encoder = Encoder::new(&samples, width, height, format[channels / 3]).subsampling(subsampling);
                    let encoder = encoder.quality(quality).restart_blocks(restarts).optimize_huffman(quality == 75);
                    let (ours, theirs) = both_ways(&encoder.encode().unwrap());
                    assert!(ours.is_some() && ours == theirs, "{size:?} {subsampling:?} at quality {quality}");
                }
            }
        }
    }

    #[test]
    fn a_scan_of_the_wrong_length_is_left_to_the_library() {
        let file = Encoder::new(&picture([40, 40], 3), 40, 40, PixelFormat::Rgb).encode().unwrap();
        let (scan, end) = file.split_at(file.len() - 2);
        assert!(both_ways(&file).0.is_some());
        assert_eq!(both_ways(&[scan, &[7], end].concat()).0, None);
        assert_eq!(both_ways(&[&scan[..scan.len() - 9], end].concat()).0, None);
    }
}
