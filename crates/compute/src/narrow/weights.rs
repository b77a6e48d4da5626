//! Weights of 16 or 8 bits, packed into the words that tiles read.

use std::array::from_fn;

use super::DEEPEST;
use super::encode::to_bfloat;
use crate::gemm::block::panel_width;
use crate::parallel::{run_tasks, share, task_count};
use crate::simd::word;
use crate::size::product;
use crate::{PackedMatrix, Parallel};

/// Where the weights of a product lie in their slice.
#[derive(Clone, Copy, Debug)]
pub struct Layout {
    /// The positions of a convolution's window, or one.
    pub taps: usize,
    /// The inputs at each tap.
    pub channels: usize,
    /// The outputs.
    pub columns: usize,
    /// Whether they are stored as `[columns, taps, channels]`, and not with the columns last.
    pub is_transposed: bool,
}

impl Layout {
    fn len(&self) -> usize {
        product([self.taps, self.channels, self.columns])
    }

    /// From one input to the next, and from one column to the next.
    fn strides(&self) -> [usize; 2] {
        if self.is_transposed { [1, self.taps * self.channels] } else { [self.columns, 1] }
    }

    /// The first input in a row of words that hold `per_word` inputs each, and how many exist. Each tap starts a word.
    fn inputs_of(&self, row: usize, per_word: usize) -> (usize, usize) {
        let per_tap = self.channels.div_ceil(per_word);
        let channel = row % per_tap * per_word;
        (row / per_tap * self.channels + channel, per_word.min(self.channels - channel))
    }
}

/// Weights prepared once for many products.
#[derive(Debug)]
pub struct Weights {
    pub(super) words: PackedMatrix,
    pub(super) layout: Layout,
    /// The weights in a word: two `bfloat16` values or four bytes.
    pub(super) per_word: usize,
    /// A factor for each column.
    pub(super) scales: Vec<f32>,
    /// The sum of each column's bytes.
    pub(super) totals: Vec<i32>,
}

impl Weights {
    /// Signed bytes, with the step of each column.
    ///
    /// # Panics
    /// If the sizes do not agree, or a column has more than [`DEEPEST`] weights.
    pub fn of_bytes(levels: &[i8], layout: Layout, steps: &[f32], parallel: &dyn Parallel) -> Self {
        assert!(product([layout.taps, layout.channels]) <= DEEPEST, "the sums could overflow");
        assert!(steps.len() == layout.columns, "the steps do not fit the weights");
        let words = pack(levels, layout, |bytes: [i8; 4]| word(bytes.map(i8::cast_unsigned)), parallel);

        let width = panel_width();
        let mut totals = Vec::with_capacity(layout.columns);
        for panel in words.values().chunks_exact((words.depth() * width).max(1)) {
            let mut sums = vec![0; width];
            for row in panel.chunks_exact(width) {
                for (sum, word) in sums.iter_mut().zip(row) {
                    let bits = word.to_bits() as i32;
                    *sum += (bits << 24 >> 24) + (bits << 16 >> 24) + (bits << 8 >> 24) + (bits >> 24);
                }
            }
            totals.extend(sums);
        }
        totals.resize(layout.columns, 0);
        Self { words, layout, per_word: 4, scales: steps.to_vec(), totals }
    }

    /// Floats, rounded to `bfloat16`. Each column's products are multiplied by its entry of `scale`.
    ///
    /// # Panics
    /// If the sizes do not agree.
    pub fn rounded(values: &[f32], layout: Layout, scale: Option<&[f32]>, parallel: &dyn Parallel) -> Self {
        let scales = scale.map_or_else(|| vec![1.0; layout.columns], <[f32]>::to_vec);
        assert!(scales.len() == layout.columns, "the scale does not fit the weights");
        let pair = |[low, high]: [f32; 2]| f32::from_bits(to_bfloat(low) | to_bfloat(high) << 16);
        Self { words: pack(values, layout, pair, parallel), layout, per_word: 2, scales, totals: Vec::new() }
    }

    /// The sizes that it was made with.
    pub fn layout(&self) -> Layout {
        self.layout
    }

    /// Writes back the bytes that it was made [of](Self::of_bytes).
    ///
    /// # Panics
    /// If it was not, or `out` has another length.
    pub fn unpack(&self, out: &mut [i8]) {
        assert!(self.per_word == 4 && out.len() == self.layout.len(), "these are other weights");
        let width = panel_width();
        let depth = self.words.depth();
        let [input_stride, column_stride] = self.layout.strides();
        for (index, words) in self.words.values().chunks_exact(width).enumerate() {
            let (first, count) = self.layout.inputs_of(index % depth, 4);
            for (column, word) in (index / depth * width..self.layout.columns).zip(words) {
                for (input, byte) in (first..first + count).zip(word.to_le_bytes()) {
                    out[input * input_stride + column * column_stride] = byte.cast_signed();
                }
            }
        }
    }
}

/// Joins each `N` consecutive inputs of a column into a word. What is missing counts as zero.
fn pack<T: Copy + Default + Sync, const N: usize>(
    values: &[T],
    layout: Layout,
    join: impl Fn([T; N]) -> f32 + Sync,
    parallel: &dyn Parallel,
) -> PackedMatrix {
    assert!(values.len() == layout.len(), "the weights do not fit their layout");
    let packed = PackedMatrix::unwritten(layout.taps * layout.channels.div_ceil(N), layout.columns);
    let width = panel_width();
    let [input_stride, column_stride] = layout.strides();
    let panels = layout.columns.div_ceil(width);
    let tasks = task_count(parallel, 16 * values.len()).min(panels).max(1);
    run_tasks(parallel, tasks, |task| {
        let mut words = vec![0.0; width];
        for panel in share(panels, tasks, task) {
            let columns = width.min(layout.columns - panel * width);
            words.fill(0.0);
            for row in 0..packed.depth() {
                let (first, count) = layout.inputs_of(row, N);
                let from = &values[first * input_stride + panel * width * column_stride..];
                if count == N && column_stride == 1 {
                    let rows: [&[T]; N] = from_fn(|input| &from[input * input_stride..][..columns]);
                    for column in 0..columns {
                        words[column] = join(from_fn(|input| rows[input][column]));
                    }
                } else {
                    for column in 0..columns {
                        let value = |input| from[input * input_stride + column * column_stride];
                        words[column] = join(from_fn(|input| if input < count { value(input) } else { T::default() }));
                    }
                }
                // SAFETY: each task writes the rows of its own panels.
                unsafe { packed.panel(panel).add(row * width).copy_from_nonoverlapping(words.as_ptr(), width) };
            }
        }
    });
    packed
}
