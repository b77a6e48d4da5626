//! Convolution as a matrix product whose left rows are read in place from the image.

use std::ops::Range;

use crate::epilogue::Destination;
use crate::gemm::block::{Order, Rows, for_each_block, multiply_block};
use crate::{PackedMatrix, Parallel, Scratch, Window};

/// Computes these output pixels.
///
/// # Safety
/// The input, the window and each group's weights agree, `to` is the whole output, and the pixels are the caller's own.
pub(super) unsafe fn convolve(
    x: &[f32],
    window: &Window,
    inputs: usize,
    groups: &[PackedMatrix],
    pixels: Range<usize>,
    to: &Destination,
    parallel: &dyn Parallel,
) {
    let patches = Patches::new(x, window, inputs, groups.len(), 0.0);
    let (width, depth) = (groups[0].columns(), groups[0].depth());
    // A block takes its pixels through all groups, which share its table and find its input in the cache.
    let block = |rows: Range<usize>, columns: Range<usize>| {
        let rows = pixels.start + rows.start..pixels.start + rows.end;
        let mut edges = Scratch::new(rows.len() * depth + patches.segment_len());
        let mut starts = patches.table(rows.clone(), &mut edges);
        for (group, weights) in groups.iter().enumerate() {
            if group > 0 {
                starts.iter_mut().for_each(|start| *start = start.wrapping_add(inputs));
            }
            let (left, right) =
                (Rows::Table { starts: &starts, depth: patches.joined * inputs }, weights.panels_from(columns.start));
            let order = Order::choose(pixels.len(), columns.len(), depth);
            let to = to.at(rows.start, group * width + columns.start);
            // SAFETY: every segment lies in `x` or `edges`, and blocks are disjoint.
            unsafe { multiply_block(rows.len(), columns.len(), left, &right, &to, order) };
        }
    };
    for_each_block(parallel, [pixels.len(), width, depth * groups.len()], block);
}

/// The input, seen through the window.
pub(crate) struct Patches<'a> {
    x: &'a [f32],
    window: &'a Window,
    /// From one pixel to the next.
    channels: usize,
    /// The taps of one segment.
    joined: usize,
    /// What the padding is made of.
    filler: f32,
}

impl<'a> Patches<'a> {
    pub(crate) fn new(x: &'a [f32], window: &'a Window, inputs: usize, groups: usize, filler: f32) -> Self {
        // Taps that lie next to each other in memory make one segment.
        let joined = if groups == 1 && window.columns.dilation == 1 { window.columns.size.max(1) } else { 1 };
        Self { x, window, channels: inputs * groups, joined, filler }
    }

    pub(crate) fn segment_len(&self) -> usize {
        self.joined * self.channels
    }

    /// The start of each segment of these output pixels. Segments that touch the padding are copied to `edges`.
    pub(crate) fn table(&self, pixels: Range<usize>, edges: &mut [f32]) -> Vec<*const f32> {
        let Window { rows, columns, .. } = *self.window;
        let (depth, per_row) = (self.segment_len(), columns.size / self.joined);
        let (zeros, mut edges) = edges.split_at_mut(depth);
        zeros.fill(self.filler);
        let mut table = vec![zeros.as_ptr(); rows.size * per_row * pixels.len()];
        let (mut line, mut first_x) = (pixels.start / columns.output, pixels.start % columns.output);
        let mut done = 0;
        while done < pixels.len() {
            let run = (columns.output - first_x).min(pixels.len() - done);
            let (image, y) = (line / rows.output, line % rows.output);
            for row_tap in rows.taps(y) {
                let source = image * rows.input + y * rows.stride + row_tap * rows.dilation - rows.padding;
                let source = &self.x[source * columns.input * self.channels..];
                for segment in 0..per_row {
                    let entries = &mut table[(row_tap * per_row + segment) * pixels.len() + done..][..run];
                    let mut at = (first_x * columns.stride + segment * columns.dilation).wrapping_sub(columns.padding);
                    let whole = (columns.input + 1).saturating_sub(self.joined);
                    for (offset, entry) in entries.iter_mut().enumerate() {
                        if at < whole {
                            *entry = source.as_ptr().wrapping_add(at * self.channels);
                        } else if self.joined > 1 {
                            let taps = columns.taps(first_x + offset);
                            if !taps.is_empty() {
                                let copy;
                                (copy, edges) = edges.split_at_mut(depth);
                                let inside = taps.start * self.channels..taps.end * self.channels;
                                let from = &source[at.wrapping_add(taps.start) * self.channels..][..inside.len()];
                                copy[..inside.start].fill(self.filler);
                                copy[inside.end..].fill(self.filler);
                                copy[inside].copy_from_slice(from);
                                *entry = copy.as_ptr();
                            }
                        }
                        at = at.wrapping_add(columns.stride);
                    }
                }
            }
            (line, first_x, done) = (line + 1, 0, done + run);
        }
        table
    }
}
