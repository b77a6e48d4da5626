//! A depthwise convolution with the pointwise ones around it, run in bands of rows that stay in the cache.

use std::ops::Range;

use super::depthwise::{Source, TAP_WORK, depthwise_conv2d};
use super::sliced::in_slices;
use crate::epilogue::Destination;
use crate::gemm::block::panel_width;
use crate::parallel::{for_each_rows_in, task_count};
use crate::size::product;
use crate::{Epilogue, Matrix, PackedMatrix, Parallel, Scratch, Serial, Window, matmul_packed};

/// A 1x1 convolution.
#[derive(Clone, Copy, Debug)]
pub struct Pointwise<'a> {
    /// Input channels by output channels.
    pub weights: &'a PackedMatrix,
    /// Has a residual only in the last stage.
    pub epilogue: Epilogue<'a>,
}

/// A depthwise convolution.
#[derive(Clone, Copy, Debug)]
pub struct Depthwise<'a> {
    /// How the filter slides.
    pub window: &'a Window,
    /// The channels of its input and output.
    pub channels: usize,
    /// `[rows, columns, channels]`
    pub filter: &'a [f32],
    /// Has a residual only in the last stage.
    pub epilogue: Epilogue<'a>,
}

/// The values of the widest tensor in one band.
const BAND_VALUES: usize = 16 << 10;
/// A band's products have at least this many rows, as each loads all the weights.
const BAND_PIXELS: usize = 48;
/// Up to this many pixels, the weights outweigh the tensors, and it is better to divide the channels than the rows.
const SMALL_IMAGE: usize = 256;

/// `out = project(depthwise(expand(x)))`, where either pointwise stage may be absent.
///
/// # Panics
/// If the sizes do not agree.
pub fn separable_conv2d(
    x: &[f32],
    expand: Option<Pointwise<'_>>,
    depthwise: Depthwise<'_>,
    project: Option<Pointwise<'_>>,
    out: &mut [f32],
    parallel: &dyn Parallel,
) {
    let Depthwise { window, channels, filter, epilogue } = depthwise;
    let inputs = expand.map_or(channels, |stage| stage.weights.depth());
    let outputs = project.map_or(channels, |stage| stage.weights.columns());
    window.check([x.len(), out.len()], [inputs, outputs]);
    assert!(filter.len() == product([window.size(), channels]), "the filter does not fit the window");
    assert!(expand.is_none_or(|stage| stage.weights.columns() == channels), "the stages do not fit each other");
    if out.is_empty() {
        return;
    }
    let products = expand.map_or(0, |_| x.len()) + project.map_or(0, |_| out.len());
    let work = channels * (products + window.output_pixels() * window.size() * TAP_WORK);
    let (lines, threads) = (window.batch * window.rows.output, task_count(parallel, work).min(parallel.threads()));
    // Neighbouring tasks both expand the rows between them, and each task loads all the weights.
    let overlap = if expand.is_some() { span(window).saturating_sub(window.rows.stride) } else { 0 };
    let (own_rows, own_pixels) = (lines * window.rows.stride / threads, lines / threads * window.columns.output);
    let has_bands = (threads == 1 || own_rows >= 6 * overlap) && own_pixels >= 2 * BAND_PIXELS && window.rows.size > 0;
    let prefers_slices = window.input_pixels() <= if has_bands { SMALL_IMAGE } else { 4 * SMALL_IMAGE };
    if let Some(expand) = expand.filter(|_| prefers_slices && channels >= 2 * threads * panel_width()) {
        return in_slices(x, expand, depthwise, project, out, threads, parallel);
    }
    if has_bands {
        let tasks = if threads > 1 && own_rows >= 48 * overlap.max(1) { 2 * threads } else { threads };
        let block = Block { x, inputs, expand, depthwise, project };
        return for_each_rows_in(parallel, out, window.columns.output * outputs, tasks, |lines, out| {
            block.run(lines, out)
        });
    }
    let mut expanded;
    let x = match expand {
        Some(Pointwise { weights, epilogue }) => {
            expanded = Scratch::new(product([window.input_pixels(), channels]));
            matmul_packed(Matrix::new(x, window.input_pixels(), inputs), weights, epilogue, &mut expanded, parallel);
            &expanded
        }
        None => x,
    };
    let Some(project) = project else { return depthwise_conv2d(x, window, channels, filter, epilogue, out, parallel) };
    let mut mixed = Scratch::new(product([window.output_pixels(), channels]));
    depthwise_conv2d(x, window, channels, filter, epilogue, &mut mixed, parallel);
    matmul_packed(
        Matrix::new(&mixed, window.output_pixels(), channels),
        project.weights,
        project.epilogue,
        out,
        parallel,
    );
}

/// The input rows under one output row.
fn span(window: &Window) -> usize {
    window.rows.size.saturating_sub(1) * window.rows.dilation + 1
}

struct Block<'a> {
    x: &'a [f32],
    inputs: usize,
    expand: Option<Pointwise<'a>>,
    depthwise: Depthwise<'a>,
    project: Option<Pointwise<'a>>,
}

impl Block<'_> {
    /// Computes these rows, numbered through the batch, into `out`.
    fn run(&self, lines: Range<usize>, out: &mut [f32]) {
        let Depthwise { window, channels, filter, epilogue } = self.depthwise;
        let (Window { rows, columns, .. }, out_line) = (*window, out.len() / lines.len());
        let (input_line, expanded_line) = (columns.input * self.inputs, columns.input * channels);
        let band = (BAND_VALUES / (expanded_line * rows.stride).max(1)).max(BAND_PIXELS.div_ceil(columns.output));
        let band = lines.len().div_ceil(lines.len().div_ceil(band)).min(rows.output);
        let ring =
            if self.expand.is_some() { rows.input.min((band - 1) * rows.stride + span(window)) } else { rows.input };
        let mut expanded = Scratch::new(self.expand.map_or(0, |_| ring * expanded_line));
        let mut mixed = Scratch::new(self.project.map_or(0, |_| band * columns.output * channels));
        let (mut line, mut expanded_rows) = (lines.start, 0);
        while line < lines.end {
            let (image, top) = (&self.x[line / rows.output * rows.input * input_line..], line % rows.output);
            let height = band.min(rows.output - top).min(lines.end - line);
            if let Some(Pointwise { weights, epilogue }) = self.expand {
                let first = (top * rows.stride).saturating_sub(rows.padding);
                let end =
                    ((top + height - 1) * rows.stride + span(window)).saturating_sub(rows.padding).min(rows.input);
                expanded_rows = if top == 0 { first } else { expanded_rows.max(first) };
                while expanded_rows < end {
                    let count = (end - expanded_rows).min(ring - expanded_rows % ring);
                    let left = Matrix::new(&image[expanded_rows * input_line..], count * columns.input, self.inputs);
                    let to = &mut expanded[expanded_rows % ring * expanded_line..][..count * expanded_line];
                    matmul_packed(left, weights, epilogue, to, &Serial);
                    expanded_rows += count;
                }
            }
            let image = if self.expand.is_some() { expanded.as_ptr() } else { image.as_ptr() };
            let source = Source { window, channels, filter, filter_stride: channels, image, ring };
            let (pixels, part) = (height * columns.output, line * out_line..(line + height) * out_line);
            let out = &mut out[(line - lines.start) * out_line..][..part.len()];
            let to = match self.project {
                Some(_) => Destination::new(&mut mixed, channels, channels, epilogue),
                None => Destination::new(out, channels, channels, epilogue.part(part.clone())),
            };
            for y in 0..height {
                // SAFETY: the ring holds this band's input rows, and the destination its output rows.
                unsafe { source.convolve_row(top + y, 0..columns.output, &to.at(y * columns.output, 0)) };
            }
            if let Some(Pointwise { weights, epilogue }) = self.project {
                matmul_packed(Matrix::new(&mixed, pixels, channels), weights, epilogue.part(part), out, &Serial);
            }
            line += height;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Unary;
    use crate::testing::{Threads, assert_close, at_each_level, noise};

    #[test]
    fn matches_the_stages_one_by_one() {
        let slides = [[3, 1, 1, 1], [3, 2, 1, 0], [5, 1, 2, 4], [1, 3, 1, 2]];
        let cases = slides
            .into_iter()
            .flat_map(|slide| [[2, 61, 50], [1, 7, 7], [2, 19, 23]].map(|shape| Window::square(shape, slide)));
        // Only small images with many channels are run in slices.
        let cases = cases.flat_map(|window| [(window, 72), (window, 210)]);
        for (window, channels) in cases.filter(|(window, channels)| *channels == 72 || window.input_pixels() < 1000) {
            let pixels = window.output_pixels();
            let (x, filter) = (noise(window.input_pixels() * channels, 1.0), noise(window.size() * channels, 1.0));
            let (values, bias, residual) =
                (noise(channels * channels, 0.1), noise(channels, 1.0), noise(pixels * channels, 1.0));
            let inner = Epilogue { bias: Some(&bias), residual: None, activation: Some(Unary::Swish) };
            let last = Epilogue { residual: Some(&residual), ..inner };
            at_each_level(|| {
                let weights = &PackedMatrix::new(Matrix::new(&values, channels, channels), None, &Serial);
                let pointwise = |x: &[f32], stage: Option<Pointwise<'_>>| {
                    let (mut y, left) = (x.to_vec(), Matrix::new(x, x.len() / channels, channels));
                    stage.into_iter().for_each(|stage| matmul_packed(left, weights, stage.epilogue, &mut y, &Serial));
                    y
                };
                for (expands, projects) in [(true, true), (true, false), (false, true)] {
                    let expand = expands.then_some(Pointwise { weights, epilogue: inner });
                    let project = projects.then_some(Pointwise { weights, epilogue: last });
                    let (epilogue, mut got) = (if projects { inner } else { last }, vec![0.0; residual.len()]);
                    depthwise_conv2d(&pointwise(&x, expand), &window, channels, &filter, epilogue, &mut got, &Serial);
                    let want = pointwise(&got, project);
                    let depthwise = Depthwise { window: &window, channels, filter: &filter, epilogue };
                    got.fill(f32::NAN);
                    separable_conv2d(&x, expand, depthwise, project, &mut got, &Threads);
                    assert_close(&got, &want, window);
                }
            });
        }
    }
}
