//! The input of a product, in the words that its micro-kernel reads.

use super::grid::to_levels;
use super::{Grid, Input, Values, Weights, digits};
use crate::gemm::{Encoding, Tiling};
use crate::parallel::{SharedOut, for_each_rows};
use crate::simd::{multiversion, word};
use crate::size::product;
use crate::{Binary, Operand, Parallel, Scratch, binary};

/// The bits of the nearest `bfloat16`.
#[inline(always)]
pub(super) fn to_bfloat(value: f32) -> u32 {
    let bits = value.to_bits();
    if value.is_nan() { bits >> 16 | 0x40 } else { (bits + 0x7fff + (bits >> 16 & 1)) >> 16 }
}

enum Storage<'a> {
    Borrowed(&'a [f32]),
    Own(Scratch),
}

/// What the sums of each row are multiplied by.
pub(super) enum Steps {
    Same(f32),
    ByRow(Scratch),
}

/// Rows, or pixels, of words.
pub(super) struct Encoded<'a> {
    storage: Storage<'a>,
    pub(super) tiling: &'static Tiling,
    /// The words of a row.
    pub(super) width: usize,
    pub(super) steps: Steps,
    /// The rows of words that stand for one row of the input: one, or its [`digits`].
    pub(super) digits: usize,
    /// If the words hold levels, the one of zero.
    zero: Option<u8>,
}

impl<'a> Encoded<'a> {
    /// # Panics
    /// If the input is not `rows` rows for these weights.
    pub(super) fn new(input: Input<'a>, rows: usize, weights: &Weights, parallel: &dyn Parallel) -> Self {
        let (values, zero, step) = match input {
            Input::Given(floats @ Values::Floats(_)) => (floats, None, 1.0),
            Input::Given(levels @ Values::Levels(_, grid)) => (levels, Some(grid.zero), grid.step),
            Input::RoundedByRow(floats) => (Values::Floats(floats), Some(128), 1.0),
        };
        let tiling = match (weights.per_word, zero) {
            (2, None) => Tiling::bfloats(),
            (4, None) => Tiling::byte_weights(),
            (4, Some(_)) => Tiling::integers(),
            _ => panic!("an input in bytes needs weights in bytes"),
        };
        let channels = weights.layout.channels;
        assert!(values.len() == product([rows, channels]), "the input does not fit the weights");
        let width = channels.div_ceil(weights.per_word) * tiling.parts;

        let as_given = match (values, tiling.encoding) {
            _ if !channels.is_multiple_of(weights.per_word) => None,
            (Values::Floats(floats), Encoding::Floats) => Some(floats),
            (Values::Levels(levels, _), Encoding::Bytes) => bytemuck::try_cast_slice(levels).ok(),
            _ => None,
        };
        if let Some(words) = as_given {
            return Self {
                storage: Storage::Borrowed(words),
                tiling,
                width,
                steps: Steps::Same(step),
                digits: 1,
                zero,
            };
        }

        let is_by_row = matches!(input, Input::RoundedByRow(_));
        let mut words = Scratch::new(product([rows, width]));
        let mut steps = Scratch::new(if is_by_row { rows } else { 0 });
        let shared_steps = SharedOut::new(&mut steps);
        // Rows that need no filling up and share their step are encoded as one.
        let are_joined = !is_by_row && channels.is_multiple_of(weights.per_word);
        for_each_rows(parallel, &mut words, width, 16 * values.len(), |rows, words| {
            if let (Values::Levels(levels, _), 3) = (values, channels) {
                return encode_levels(tiling.encoding, words, |bytes| fill_up_pixels(&levels[3 * rows.start..], bytes));
            }
            let run = if are_joined { rows.len() } else { 1 };
            for (row, words) in rows.step_by(run).zip(words.chunks_exact_mut(run * width)) {
                let own = row * channels..(row + run) * channels;
                match values {
                    Values::Levels(levels, _) => encode_levels(tiling.encoding, words, |bytes| {
                        bytes[..own.len()].copy_from_slice(&levels[own]);
                    }),
                    Values::Floats(floats) if is_by_row => {
                        let grid = Grid::spanning(greatest_magnitude(&floats[own.clone()]));
                        encode_levels(tiling.encoding, words, |bytes| _ = to_levels(grid, &floats[own], bytes));
                        // SAFETY: each row has its own step.
                        unsafe { shared_steps.at(row).write(grid.step) };
                    }
                    Values::Floats(floats) if tiling.encoding == Encoding::Bfloats => to_bfloats(&floats[own], words),
                    Values::Floats(floats) => {
                        let factor = if tiling.encoding == Encoding::ShrunkFloats { 0.5f32.powi(24) } else { 1.0 };
                        let (words, rest) = words.split_at_mut(own.len());
                        binary(Binary::Mul, Operand::Slice(&floats[own]), Operand::Scalar(factor), words);
                        rest.fill(0.0);
                    }
                }
            }
        });
        let steps = if is_by_row { Steps::ByRow(steps) } else { Steps::Same(step) };
        Self { storage: Storage::Own(words), tiling, width, steps, digits: 1, zero }
    }

    /// One or two rows of floats as digits, if that is quicker and as exact.
    pub(super) fn in_digits(input: Input<'_>, rows: usize, weights: &Weights) -> Option<Self> {
        let (Input::Given(Values::Floats(values)), 4, 1..=2) = (input, weights.per_word, rows) else { return None };
        let channels = weights.layout.channels;
        let tiling = Tiling::dot_products()?;
        if channels == 0 || values.len() != rows * channels {
            return None;
        }
        let width = channels.div_ceil(4);
        let (mut words, steps) = digits::split(values, rows, width)?;
        encode_levels(tiling.encoding, &mut words, |_| ());
        let (storage, steps) = (Storage::Own(words), Steps::ByRow(steps));
        Some(Self { storage, tiling, width, steps, digits: digits::DIGITS, zero: Some(128) })
    }

    pub(super) fn words(&self) -> &[f32] {
        match &self.storage {
            Storage::Borrowed(words) => words,
            Storage::Own(words) => words,
        }
    }

    /// If the sums are integers, what the kernel takes a value of zero for.
    pub(super) fn offset(&self) -> Option<i32> {
        let shift = if self.tiling.encoding == Encoding::SignedBytes { 128 } else { 0 };
        self.zero.map(|zero| i32::from(zero) - shift)
    }

    /// A word of zeros.
    pub(super) fn filler(&self) -> f32 {
        let zero = self.offset().unwrap_or(0) as u8;
        word(if self.tiling.encoding == Encoding::SpreadBytes { [zero, 0, zero, 0] } else { [zero; 4] })
    }
}

/// Lets `write` fill the first bytes with levels, and encodes them. Any bytes after those meet weights of zero.
fn encode_levels(encoding: Encoding, words: &mut [f32], write: impl FnOnce(&mut [u8])) {
    if encoding == Encoding::SpreadBytes {
        let mut levels = Scratch::new(words.len() / 2);
        write(bytemuck::cast_slice_mut(&mut levels));
        return spread(bytemuck::cast_slice(&levels), bytemuck::cast_slice_mut(words));
    }
    let bytes = bytemuck::cast_slice_mut(words);
    write(bytes);
    if encoding == Encoding::SignedBytes {
        bytes.iter_mut().for_each(|byte| *byte ^= 0x80);
    }
}

/// Gives each pixel of a picture a fourth byte.
fn fill_up_pixels(levels: &[u8], out: &mut [u8]) {
    for (out, &[red, green, blue]) in out.as_chunks_mut().0.iter_mut().zip(levels.as_chunks().0) {
        *out = [red, green, blue, 0];
    }
}

multiversion! {
    fn spread<_V>(levels: &[u32], out: &mut [[u32; 2]]) {
        for (out, four) in out.iter_mut().zip(levels) {
            *out = [four & 0x00ff_00ff, four >> 8 & 0x00ff_00ff];
        }
    }
}

multiversion! {
    fn to_bfloats<_V>(floats: &[f32], words: &mut [f32]) {
        let (halves, rest) = bytemuck::cast_slice_mut::<f32, u16>(words).split_at_mut(floats.len());
        for (half, &value) in halves.iter_mut().zip(floats) {
            *half = to_bfloat(value) as u16;
        }
        rest.fill(0);
    }
}

multiversion! {
    /// NaN if there is one, since the bits of magnitudes are ordered and those of NaN come last.
    fn greatest_magnitude<_V>(values: &[f32]) -> f32 {
        let mut greatest = 0;
        for value in values {
            greatest = value.abs().to_bits().max(greatest);
        }
        f32::from_bits(greatest)
    }
}
