//! A row of floats as three rows of bytes.
//!
//! Widening weights of eight bits takes longer than loading them, so a product of one or two rows would not reach the
//! speed of memory. Where the processor multiplies bytes, it is quicker to write each value as three digits of 24-bit
//! fixed point. That rounds as a sum of floats does, unless the row's values differ widely in size.

use crate::Scratch;
use crate::simd::multiversion;

pub(super) const DIGITS: usize = 3;
/// The greatest number whose digits are all between -128 and 127.
const GREATEST: f32 = 0x7f_7f7f as f32;
/// How many times a row's greatest magnitude may be twice that of its typical value.
const MOST_OCTAVES: u64 = 10;

/// For each row, its digits plus 128 from the lowest on, each filling `width` words; and the value of a unit in each row.
/// None if that would lose precision.
pub(super) fn split(values: &[f32], rows: usize, width: usize) -> Option<(Scratch, Scratch)> {
    let (mut words, mut steps) = (Scratch::new(rows * DIGITS * width), Scratch::new(rows));
    let outputs = words.chunks_exact_mut(DIGITS * width).zip(steps.iter_mut());
    for (row, (words, step)) in values.chunks_exact(values.len() / rows).zip(outputs) {
        let greatest = even_magnitude(row)?;
        write_digits(row, GREATEST / greatest, bytemuck::cast_slice_mut(words));
        *step = greatest / GREATEST;
    }
    Some((words, steps))
}

multiversion! {
    /// The greatest magnitude, if it is of ordinary size and not far above the geometric mean of those that are not zero.
    fn even_magnitude<_V>(row: &[f32]) -> Option<f32> {
        let (mut greatest, mut exponents, mut count) = (0, 0, 0);
        for value in row {
            let bits = value.abs().to_bits();
            greatest = greatest.max(bits);
            exponents += bits >> 23;
            count += u32::from(bits != 0);
        }
        let is_even = u64::from(greatest >> 23) * u64::from(count) <= u64::from(exponents) + MOST_OCTAVES * u64::from(count);
        Some(f32::from_bits(greatest)).filter(|greatest| is_even && (1e-10..1e10).contains(greatest))
    }
}

multiversion! {
    fn write_digits<_V>(row: &[f32], units: f32, out: &mut [u8]) {
        let (low, rest) = out.split_at_mut(out.len() / DIGITS);
        let (middle, high) = rest.split_at_mut(low.len());
        for (((value, low), middle), high) in row.iter().zip(low).zip(middle).zip(high) {
            let number = (value * units).round_ties_even().clamp(-GREATEST, GREATEST) as i32;
            [*low, *middle, *high, _] = (number + 0x80_8080).to_le_bytes();
        }
    }
}

multiversion! {
    /// Turns the integer sums of each row's digits into one row of floats, at the start of `sums`.
    pub(super) fn join<_V>(sums: &mut [f32], width: usize) {
        let float = |sum: f32| sum.to_bits() as i32 as f32;
        for row in 0..sums.len() / (DIGITS * width) {
            let (low, rest) = sums[row * DIGITS * width..].split_at_mut(width);
            for ((low, middle), high) in low.iter_mut().zip(&rest[..width]).zip(&rest[width..]) {
                *low = (float(*high) * 256.0 + float(*middle)) * 256.0 + float(*low);
            }
            sums.copy_within(row * DIGITS * width..(row * DIGITS + 1) * width, row * width);
        }
    }
}
