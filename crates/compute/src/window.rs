//! The geometry of a window that slides over images.

use std::ops::Range;

use crate::size::product;

/// How a window slides along one axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Axis {
    /// The input's length.
    pub input: usize,
    /// How many positions the window takes.
    pub output: usize,
    /// The window's taps.
    pub size: usize,
    /// From one position to the next; at least one.
    pub stride: usize,
    /// From one tap to the next; at least one.
    pub dilation: usize,
    /// How far before the input the first position starts. Padding after it follows from `output`.
    pub padding: usize,
}

impl Axis {
    /// An axis along which nothing is mixed.
    pub fn pointwise(len: usize) -> Self {
        Self { input: len, output: len, size: 1, stride: 1, dilation: 1, padding: 0 }
    }

    /// The input index that a tap reads at a position, unless it reads padding.
    #[inline(always)]
    pub fn source(&self, position: usize, tap: usize) -> Option<usize> {
        Some((position * self.stride + tap * self.dilation).wrapping_sub(self.padding)).filter(|&at| at < self.input)
    }

    /// The taps that read the input, not padding, at a position.
    #[inline(always)]
    pub fn taps(&self, position: usize) -> Range<usize> {
        let start = position * self.stride;
        let (before, within) = (self.padding.saturating_sub(start), (self.padding + self.input).saturating_sub(start));
        let taps = |span: usize| if self.dilation == 1 { span } else { span.div_ceil(self.dilation) }.min(self.size);
        taps(before)..taps(within)
    }

    pub(crate) fn is_pointwise(&self) -> bool {
        self.size == 1 && self.padding == 0 && self.output == self.input && (self.stride == 1 || self.input == 1)
    }
}

/// A window over a batch of NHWC images.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Window {
    /// How many images there are.
    pub batch: usize,
    /// The vertical axis.
    pub rows: Axis,
    /// The horizontal axis.
    pub columns: Axis,
}

impl Window {
    /// The pixels of all input images.
    pub fn input_pixels(&self) -> usize {
        product([self.batch, self.rows.input, self.columns.input])
    }

    /// The pixels of all output images.
    pub fn output_pixels(&self) -> usize {
        product([self.batch, self.rows.output, self.columns.output])
    }

    /// Panics unless images of these lengths fit the window, and no index into them can overflow.
    pub(crate) fn check(&self, [input_len, output_len]: [usize; 2], [inputs, outputs]: [usize; 2]) {
        for Axis { input, output, size, stride, dilation, padding } in [self.rows, self.columns] {
            let reach = [output.saturating_mul(stride), size.saturating_mul(dilation), input, padding];
            let fits = reach.into_iter().fold(0, usize::saturating_add) < usize::MAX;
            assert!(stride > 0 && dilation > 0 && fits, "the window is malformed");
        }
        let len = |sizes: [usize; 3]| sizes.into_iter().fold(self.batch, usize::saturating_mul);
        assert!(input_len == len([self.rows.input, self.columns.input, inputs]), "the input does not fit the window");
        assert!(
            output_len == len([self.rows.output, self.columns.output, outputs]),
            "the output does not fit the window"
        );
    }

    pub(crate) fn size(&self) -> usize {
        self.rows.size.saturating_mul(self.columns.size)
    }

    /// The pixels that a position reads, each with its tap, for tests.
    #[cfg(test)]
    pub(crate) fn reads(self, pixel: usize) -> impl Iterator<Item = (usize, usize)> {
        let Self { rows, columns, .. } = self;
        let (line, x) = (pixel / columns.output, pixel % columns.output);
        (0..self.size()).filter_map(move |tap| {
            let y = rows.source(line % rows.output, tap / columns.size)?;
            let x = columns.source(x, tap % columns.size)?;
            Some(((line / rows.output * rows.input + y) * columns.input + x, tap))
        })
    }

    /// A window with the same taps, stride, dilation and padding on both axes and all sides, for tests.
    #[cfg(test)]
    pub(crate) fn square([batch, height, width]: [usize; 3], [size, stride, dilation, padding]: [usize; 4]) -> Self {
        let axis = |input: usize| {
            let output = (input + 2 * padding - (size - 1) * dilation).div_ceil(stride);
            Axis { input, output, size, stride, dilation, padding }
        };
        Self { batch, rows: axis(height), columns: axis(width) }
    }
}
