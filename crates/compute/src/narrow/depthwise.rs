//! Depthwise convolution of bytes.
//!
//! Each sum has few terms, so floats hold it exactly, and the float loops compute it.

use super::encode::Steps;
use super::finish::Finish;
use super::grid::to_values;
use super::{Epilogue, Grid, Output};
use crate::conv::depthwise::{Source, TAP_WORK};
use crate::epilogue::Destination;
use crate::parallel::{run_tasks, share, task_count};
use crate::size::product;
use crate::{Parallel, Scratch, Window};

/// `out = epilogue(x ⋆ filter * steps)` for each channel by itself. The filter is `[rows, columns, channels]`, in whole
/// numbers up to 128; with at most 512 taps, the sums are exact.
///
/// # Panics
/// If the sizes do not agree.
pub fn depthwise_conv2d(
    (x, grid): (&[u8], Grid),
    window: &Window,
    (filter, steps): (&[f32], &[f32]),
    epilogue: Epilogue<'_>,
    out: Output<'_>,
    parallel: &dyn Parallel,
) -> bool {
    let channels = steps.len();
    let Window { rows, columns, .. } = *window;
    window.check([x.len(), out.len()], [channels; 2]);
    assert!(filter.len() == product([window.size(), channels]), "the filter does not fit the window");
    if out.len() == 0 {
        return true;
    }
    let lines = window.batch * rows.output;
    let tasks = task_count(parallel, (out.len() * TAP_WORK).saturating_mul(window.size() + 4));
    let tasks = tasks.min(parallel.threads()).min(lines);
    let step = Steps::Same(grid.step);
    let finish = Finish::new(false, &step, steps, epilogue, out);

    let line_len = columns.input * channels;
    let span = rows.size.saturating_sub(1) * rows.dilation + 1;
    let ring = span.min(rows.input).max(1);
    run_tasks(parallel, tasks, |task| {
        let mut image = Scratch::new(ring * line_len);
        let mut sums = Scratch::new(columns.output * channels);
        // Which input line, counted through the batch, each line of the ring holds.
        let mut held = vec![None; ring];
        for line in share(lines, tasks, task) {
            let (first, y) = (line / rows.output * rows.input, line % rows.output);
            for source in rows.taps(y).filter_map(|tap| rows.source(y, tap)) {
                if held[source % ring].replace(first + source) != Some(first + source) {
                    let levels = &x[(first + source) * line_len..][..line_len];
                    to_values(Grid { step: 1.0, ..grid }, levels, &mut image[source % ring * line_len..]);
                }
            }
            let source = Source { window, channels, filter, filter_stride: channels, image: image.as_ptr(), ring };
            // SAFETY: the ring holds the lines that are read, the scratch one of output, and each task has its own.
            unsafe {
                source.convolve_row(y, 0..columns.output, &Destination::plain(sums.as_mut_ptr(), channels));
                finish.block(&mut sums, channels, line * columns.output..(line + 1) * columns.output, 0..channels);
            }
        }
    });
    finish.holds_all.into_inner()
}
