//! Where a window's taps fall, for images and volumes whose channels come last.

use std::mem::take;
use std::ops::Range;

use tfgraph_compute::{Axis, Window, transpose};
use tfgraph_graph_ir::{Result, Shape, Sliding, Tensor, element_count, require};

use crate::kernel::Context;

/// A window over a batch of volumes. An image is a volume of depth one.
#[derive(Clone, Copy)]
pub(crate) struct Geometry {
    pub(crate) batch: usize,
    /// Depth, rows and columns.
    pub(crate) axes: [Axis; 3],
    /// Of the input.
    pub(crate) channels: usize,
    spatial_rank: usize,
}

impl Geometry {
    /// The geometry of a window of `taps` over an input of this shape, with its channels last.
    pub(crate) fn new(sliding: &Sliding, input: &[usize], taps: &[usize]) -> Result<Self> {
        let spatial_rank = sliding.strides.len();
        require!(
            input.len() == spatial_rank + 2,
            "the input must have rank {}, but has shape {input:?}",
            spatial_rank + 2
        );
        let mut axes = [Axis::pointwise(1); 3];
        for (index, axis) in axes[3 - spatial_rank..].iter_mut().enumerate() {
            let (input, size) = (input[1 + index], taps[index]);
            let (output, padding) = sliding.extent(index, input, size)?;
            *axis = Axis {
                input,
                output,
                size,
                stride: sliding.strides[index],
                dilation: sliding.dilations[index],
                padding,
            };
        }
        element_count(input)?;
        element_count(&axes.map(|axis| axis.size))?;
        element_count(&[input[0], axes[0].output, axes[1].output, axes[2].output])?;
        Ok(Self { batch: input[0], axes, channels: input[spatial_rank + 1], spatial_rank })
    }

    pub(crate) fn output_shape(&self, channels: usize) -> Shape {
        let spatial = self.axes[3 - self.spatial_rank..].iter().map(|axis| axis.output);
        [self.batch].into_iter().chain(spatial).chain([channels]).collect()
    }

    /// Fails unless `gradient` is shaped like the output.
    pub(crate) fn check_gradient(&self, gradient: &Tensor, channels: usize) -> Result<()> {
        let shape = self.output_shape(channels);
        require!(
            gradient.shape() == &shape[..],
            "the gradient has shape {:?}, but the output has {shape:?}",
            gradient.shape()
        );
        Ok(())
    }

    /// The rows and columns.
    pub(crate) fn window(&self) -> Window {
        Window { batch: self.batch, rows: self.axes[1], columns: self.axes[2] }
    }

    /// The pixels of one input image.
    pub(crate) fn inputs(&self) -> usize {
        self.axes.iter().map(|axis| axis.input).product()
    }

    /// The pixels of one output image.
    pub(crate) fn outputs(&self) -> usize {
        self.axes.iter().map(|axis| axis.output).product()
    }

    pub(crate) fn taps(&self) -> usize {
        self.axes.iter().map(|axis| axis.size).product()
    }

    /// Calls `read` with each tap of an output pixel that is not padding, and the input pixel under it.
    /// Pixels are numbered through the batch.
    #[inline]
    pub(crate) fn for_each_tap(&self, pixel: usize, mut read: impl FnMut(usize, usize)) {
        let [layers, rows, columns] = &self.axes;
        let (line, x) = (pixel / columns.output, pixel % columns.output);
        let (plane, y) = (line / rows.output, line % rows.output);
        let (image, z) = if layers.output == 1 { (plane, 0) } else { (plane / layers.output, plane % layers.output) };
        let source = |axis: &Axis, position, tap| position * axis.stride + tap * axis.dilation - axis.padding;
        for layer in layers.taps(z) {
            for row in rows.taps(y) {
                let line = (image * layers.input + source(layers, z, layer)) * rows.input + source(rows, y, row);
                for column in columns.taps(x) {
                    read(
                        (layer * rows.size + row) * columns.size + column,
                        line * columns.input + source(columns, x, column),
                    );
                }
            }
        }
    }

    /// For a window with strides of one: the window that carries gradients back, over the flipped filter.
    pub(crate) fn reversed_window(&self) -> Option<Window> {
        let reverse = |axis: Axis| {
            let padding = ((axis.size - 1) * axis.dilation).checked_sub(axis.padding).filter(|_| axis.stride == 1)?;
            Some(Axis { input: axis.output, output: axis.input, padding, ..axis })
        };
        let window = Window { batch: self.batch, rows: reverse(self.axes[1])?, columns: reverse(self.axes[2])? };
        (self.spatial_rank == 2).then_some(window)
    }
}

/// A shape in the node's data format, with its channels moved last.
pub(crate) fn channels_last_shape(sliding: &Sliding, mut shape: Shape) -> Shape {
    if sliding.channels_first && shape.len() > 2 {
        shape[1..].rotate_left(1);
    }
    shape
}

/// Takes an input in the node's data format, and gives it with its channels last.
pub(crate) fn channels_last(context: &Context<'_>, sliding: &Sliding, input: &mut Tensor) -> Result<Tensor> {
    if sliding.channels_first && input.rank() > 2 { rotate_axes(context, input, 1) } else { Ok(take(input)) }
}

/// Gives an output whose channels are last in the node's data format.
pub(crate) fn in_data_format(context: &Context<'_>, sliding: &Sliding, output: Tensor) -> Result<Tensor> {
    if sliding.channels_first { rotate_axes(context, &output, output.rank() - 2) } else { Ok(output) }
}

/// Moves the `count` axes after the batch to the end. The dtype is a wide one.
fn rotate_axes(context: &Context<'_>, tensor: &Tensor, count: usize) -> Result<Tensor> {
    let mut shape = Shape::from_slice(tensor.shape());
    let rows: usize = shape[1..=count].iter().product();
    let columns: usize = shape[count + 1..].iter().product();
    shape[1..].rotate_left(count);
    let mut out = context.allocate(tensor.dtype(), &shape)?;
    if let Ok(values) = tensor.as_slice::<f32>() {
        transpose(values, rows, columns, out.as_mut_slice()?, context.parallel);
        return Ok(out);
    }
    let from = tensor.bytes().as_chunks::<8>().0;
    for (index, to) in out.bytes_mut()?.as_chunks_mut::<8>().0.iter_mut().enumerate() {
        let within = index % (rows * columns);
        *to = from[index - within + within % rows * columns + within / rows];
    }
    Ok(out)
}

/// The part of its input that some positions of a window read, and the window over that part. There is a position.
pub(super) fn narrowed(axis: Axis, positions: Range<usize>) -> (Range<usize>, Axis) {
    let start = positions.start * axis.stride;
    let end = (positions.end - 1) * axis.stride + (axis.size - 1) * axis.dilation + 1;
    let [first, last] = [start, end].map(|at| at.saturating_sub(axis.padding).min(axis.input));
    let padding = axis.padding.saturating_sub(start);
    (first..last, Axis { input: last - first, output: positions.len(), padding, ..axis })
}
