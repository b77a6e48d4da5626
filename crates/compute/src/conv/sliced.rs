//! A separable block on a small image, in slices of its wide channels.
//!
//! A slice passes through all stages on one thread, so each weight is loaded once and no wide tensor crosses from one
//! core's cache to another's. Each thread projects its own slices, and the narrow results are added up.

use std::ops::Range;

use super::depthwise::Source;
use super::separable::{Depthwise, Pointwise};
use crate::epilogue::Destination;
use crate::gemm::block::{Order, Rows, multiply_block, panel_width};
use crate::parallel::{SharedOut, for_each_rows, run_tasks, share};
use crate::{Binary, Epilogue, Operand, Parallel, Scratch, binary, unary_in_place};

/// The expanded values of one slice.
const SLICE_VALUES: usize = 32 << 10;

/// As [`super::separable_conv2d`], which has checked the sizes. There are at least as many panels as `tasks`.
pub(super) fn in_slices(
    x: &[f32],
    expand: Pointwise<'_>,
    depthwise: Depthwise<'_>,
    project: Option<Pointwise<'_>>,
    out: &mut [f32],
    tasks: usize,
    parallel: &dyn Parallel,
) {
    let (block, channels) = (Block { x, expand, depthwise }, depthwise.channels);
    let Some(Pointwise { weights, epilogue }) = project else {
        let to = Destination::new(out, channels, channels, depthwise.epilogue);
        return run_tasks(parallel, tasks, |task| {
            // SAFETY: each task writes its own channels.
            block.slices(tasks, task).for_each(|slice| unsafe { block.mix(slice.clone(), &to.at(0, slice.start)) });
        });
    };
    let (pixels, outputs, len) = (depthwise.window.output_pixels(), weights.columns(), out.len());
    assert!(weights.depth() == channels && depthwise.epilogue.residual.is_none(), "the stages do not fit each other");
    let mut others = Scratch::new((tasks - 1) * len);
    let first = Destination::new(out, outputs, outputs, Epilogue { activation: None, ..epilogue });
    let (shared, middle) = (SharedOut::new(&mut others), Destination::new(&mut [], channels, 0, depthwise.epilogue));
    run_tasks(parallel, tasks, |task| {
        let mut to = if task == 0 { first } else { Destination::plain(shared.at((task - 1) * len), outputs) };
        for slice in block.slices(tasks, task) {
            let mut mixed = Scratch::new(pixels * slice.len());
            let right = weights.panels_from(0).below(slice.start);
            let into = Destination { out: mixed.as_mut_ptr(), stride: slice.len(), ..middle.at(0, slice.start) };
            // SAFETY: the scratch holds the slice, whose rows exist in the weights, and each task has its own sums.
            unsafe {
                block.mix(slice.clone(), &into);
                let left = Rows::contiguous(mixed.as_ptr(), slice.len());
                multiply_block(pixels, outputs, left, &right, &to, Order::Strips);
            }
            (to.bias, to.residual) = (std::ptr::null(), to.out);
        }
    });
    for_each_rows(parallel, out, outputs, 8 * others.len(), |rows, out| {
        for other in others.chunks_exact(len) {
            binary(Binary::Add, Operand::Output, Operand::Slice(&other[rows.start * outputs..][..out.len()]), out);
        }
        epilogue.activation.into_iter().for_each(|op| unary_in_place(op, out));
    });
}

struct Block<'a> {
    x: &'a [f32],
    expand: Pointwise<'a>,
    depthwise: Depthwise<'a>,
}

impl Block<'_> {
    /// The channels of a task's slices. Each starts at a panel.
    fn slices(&self, tasks: usize, task: usize) -> impl Iterator<Item = Range<usize>> {
        let (width, channels) = (panel_width(), self.depthwise.channels);
        let own = share(channels.div_ceil(width), tasks, task);
        let count = (own.len() * width * self.depthwise.window.input_pixels()).div_ceil(SLICE_VALUES);
        let count = count.clamp(1, own.len());
        (0..count).map(move |index| {
            let part = share(own.len(), count, index);
            (own.start + part.start) * width..channels.min((own.start + part.end) * width)
        })
    }

    /// Expands these channels and applies their depthwise filters.
    ///
    /// # Safety
    /// `to` is the caller's own, with a row of those channels for each output pixel.
    unsafe fn mix(&self, slice: Range<usize>, to: &Destination) {
        let (Pointwise { weights, epilogue }, window, channels) = (self.expand, self.depthwise.window, slice.len());
        let mut expanded = Scratch::new(window.input_pixels() * channels);
        let epilogue = Epilogue { bias: epilogue.bias.map(|bias| &bias[slice.clone()]), ..epilogue };
        let (left, right) = (Rows::contiguous(self.x.as_ptr(), weights.depth()), weights.panels_from(slice.start));
        let (into, order) = (Destination::new(&mut expanded, channels, channels, epilogue), Order::Strips);
        // SAFETY: the input has a row for each pixel, and the scratch holds their products.
        unsafe { multiply_block(window.input_pixels(), channels, left, &right, &into, order) };
        let (filter, filter_stride) = (&self.depthwise.filter[slice.start..], self.depthwise.channels);
        let (rows, columns) = (window.rows, window.columns);
        for line in 0..window.batch * rows.output {
            let image = expanded[line / rows.output * rows.input * columns.input * channels..].as_ptr();
            let source = Source { window, channels, filter, filter_stride, image, ring: rows.input };
            // SAFETY: the image is whole, and the caller promises the output.
            unsafe { source.convolve_row(line % rows.output, 0..columns.output, &to.at(line * columns.output, 0)) };
        }
    }
}
