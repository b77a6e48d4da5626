//! A transposed convolution with a constant filter, as one plain convolution for each phase of its strides.
//!
//! At stride `s`, the outputs whose place is `r` modulo `s` see only the taps `r`, `r + s` and so on.

use std::ops::Range;
use std::sync::Arc;

use tfgraph_compute::{Axis, Epilogue, Filter, FilterCache, Scratch, Window, copy_channels};
use tfgraph_graph_ir::Sliding;

use super::conv::Sizes;
use super::geometry::narrowed;
use super::tuned::{KeptFilter, convolve_images};
use crate::prepared::Form;
use crate::support::*;

/// With fewer output channels, most lanes of a vector would idle.
const LEAST_CHANNELS: usize = 8;
/// The output values of one band.
const BAND_VALUES: usize = 48 << 10;
/// Each band loads all the weights, which must be used this often.
const LEAST_PIXELS: usize = 96;

/// The filter of each phase, row by row.
pub(super) struct Phases(Vec<KeptFilter>);

impl Phases {
    /// For a node whose input 1 is the filter, if that is a constant which suits.
    pub(super) fn of(site: &Site<'_>, sliding: &Sliding) -> Result<Option<Arc<Self>>> {
        let Some(filter) = site.constant(1).filter(|filter| filter.dtype() == DType::F32) else { return Ok(None) };
        let (&[rows, columns, channels, inputs], &[down, across]) = (filter.shape(), &sliding.strides[..]) else {
            return Ok(None);
        };
        let has_every_phase = rows >= down && columns >= across;
        let is_wide = channels >= LEAST_CHANNELS && inputs > 0;
        if !has_every_phase || !is_wide || sliding.dilations[..] != [1, 1] {
            return Ok(None);
        }
        let form = Form::new("phases").with("strides", vec![down, across]);
        site.prepared_taking(1, form, 0, |filter| Self::new(&site.context, filter, [down, across])).map(Some)
    }

    fn new(context: &Context<'_>, filter: &Tensor, [down, across]: [usize; 2]) -> Result<Self> {
        let [rows, columns, channels, inputs] = sizes(filter, "the filter")?;
        let by_input = transposed(context, filter, &[0, 1, 3, 2])?;
        let phase = |index: usize| {
            let row_taps = (index / across..rows).step_by(down).rev();
            let column_taps = (index % across..columns).step_by(across).rev();
            let shape = [row_taps.len(), column_taps.len(), inputs, channels];
            let taps = row_taps.flat_map(|row| column_taps.clone().map(move |column| row * columns + column));
            KeptFilter::new(context, take_rows(context, &by_input, &taps.collect_fallibly(), &shape)?)
        };
        (0..down * across).map(phase).try_collect_fallibly().map(Self)
    }

    /// The transposition of this convolution, unless it has groups or so much padding that outputs are cut off.
    pub(super) fn over(&self, sizes: &Sizes) -> Option<Transposed<'_>> {
        let [_, rows, columns] = sizes.geometry.axes;
        let phases = |axis: Axis| (0..axis.stride).map(|phase| Phase::of(axis, phase)).collect::<Option<Vec<_>>>();
        let has_input = rows.output > 0 && columns.output > 0;
        (sizes.groups == 1 && has_input).then_some(Transposed {
            filters: &self.0,
            rows: phases(rows)?,
            columns: phases(columns)?,
            height: rows.input,
            width: columns.input,
            inputs: sizes.outputs,
            channels: sizes.inputs,
        })
    }
}

/// One phase of one axis.
#[derive(Clone, Copy)]
struct Phase {
    /// The place of its first output.
    first: usize,
    /// Its convolution.
    axis: Axis,
}

impl Phase {
    fn of(forward: Axis, phase: usize) -> Option<Self> {
        let Axis { stride, padding, .. } = forward;
        let size = (forward.size - phase).div_ceil(stride);
        let first = (phase + stride - padding % stride) % stride;
        let padding = (size - 1).checked_sub((first + padding) / stride)?;
        let output = forward.input.saturating_sub(first).div_ceil(stride);
        Some(Self { first, axis: Axis { input: forward.output, output, size, stride: 1, dilation: 1, padding } })
    }
}

/// A transposed convolution of known sizes.
pub(super) struct Transposed<'a> {
    filters: &'a [KeptFilter],
    rows: Vec<Phase>,
    columns: Vec<Phase>,
    height: usize,
    width: usize,
    inputs: usize,
    channels: usize,
}

impl Transposed<'_> {
    pub(super) fn run(&self, context: &Context<'_>, x: &[f32], out: &mut [f32]) -> Result<()> {
        let caches: Vec<_> = self.filters.iter().map(|filter| filter.cache(1)).collect_fallibly();
        let mut filters = room_for(context, caches.len())?;
        for (filter, cache) in self.filters.iter().zip(&caches) {
            let (values, cache) = (filter.values.as_slice()?, Some::<&FilterCache>(cache));
            filters.push(Filter { values, inputs: self.inputs, outputs: self.channels, groups: 1, scale: None, cache });
        }

        let line = self.width * self.channels;
        let least_rows = (LEAST_PIXELS * filters.len()).div_ceil(self.width.max(1));
        let band_rows = (BAND_VALUES / line.max(1)).max(least_rows).next_multiple_of(self.rows.len());
        let image_len = self.rows[0].axis.input * self.columns[0].axis.input * self.inputs;
        let row_work = self.width.saturating_mul(filters[0].values.len()) / 8;
        let serial = context.serial();
        for_each_part(context, out, line, row_work, &|mut row, mut out| {
            while !out.is_empty() {
                let (image, top) = (row / self.height, row % self.height);
                let count = band_rows.min(self.height - top).min(out.len() / line);
                let band;
                (band, out) = out.split_at_mut(count * line);
                self.run_band(&serial, &x[image * image_len..][..image_len], &filters, top..top + count, band);
                row += count;
            }
        });
        self.filters.iter().try_for_each(KeptFilter::settle)
    }

    /// Computes these rows of one image.
    fn run_band(&self, context: &Context<'_>, x: &[f32], filters: &[Filter<'_>], band: Range<usize>, out: &mut [f32]) {
        let (down, across, channels) = (self.rows.len(), self.columns.len(), self.channels);
        for (row_phase, filters) in self.rows.iter().zip(filters.chunks_exact(across)) {
            let [start, end] = [band.start, band.end].map(|row| row.saturating_sub(row_phase.first).div_ceil(down));
            if start == end {
                continue;
            }
            let (input_rows, rows) = narrowed(row_phase.axis, start..end);
            let top = row_phase.first + start * down - band.start;
            for (column_phase, &filter) in self.columns.iter().zip(filters).filter(|(phase, _)| phase.axis.output > 0) {
                let window = Window { batch: 1, rows, columns: column_phase.axis };
                let input_line = window.columns.input * self.inputs;
                let x = &x[input_rows.start * input_line..input_rows.end * input_line];
                let mut sums = Scratch::new(window.output_pixels() * channels);
                convolve_images(context, x, &window, filter, Epilogue::default(), &mut sums);

                for (index, line) in sums.chunks_exact(window.columns.output * channels).enumerate() {
                    let to = &mut out[((top + index * down) * self.width + column_phase.first) * channels..];
                    copy_channels(line, to, [window.columns.output, channels], [channels, across * channels], None);
                }
            }
        }
    }
}
