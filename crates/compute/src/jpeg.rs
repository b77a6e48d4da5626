//! The arithmetic of decoding a JPEG file, rounded as libjpeg-turbo rounds it on x86-64.
//!
//! These are plain loops over integers, which the compiler turns into the vectors of each level.

use std::num::Wrapping;

use crate::simd::multiversion;

/// So many blocks, side by side in the image, are transformed at once: one in each lane.
pub const BLOCKS: usize = 16;

/// One coefficient of each block.
pub type Lanes = [i16; BLOCKS];

/// For each coefficient, row by row, its place in a file, which zigzags from low frequencies to high ones.
const PLACES: [usize; 64] = {
    let (mut places, mut place, mut diagonal) = ([0; 64], 0, 0);
    while diagonal < 15 {
        let mut along = 0;
        while along <= diagonal {
            let row = if diagonal % 2 == 0 { diagonal - along } else { along };
            if row < 8 && diagonal - row < 8 {
                places[8 * row + diagonal - row] = place;
                place += 1;
            }
            along += 1;
        }
        diagonal += 1;
    }
    places
};

/// The factor for each coefficient: its quantization step, times the scale that the fast transform leaves out.
pub fn multipliers(steps: &[u16; 64]) -> [i16; 64] {
    let scale = |frequency: usize| match frequency {
        0 => 1.0,
        _ => (frequency as f64 * std::f64::consts::PI / 16.0).cos() * std::f64::consts::SQRT_2,
    };
    let scales: [f64; 8] = std::array::from_fn(scale);
    std::array::from_fn(|at| {
        let fixed = (scales[at / 8] * scales[at % 8] * 16384.0).round() as i32;
        ((i32::from(steps[at]) * fixed + (1 << 11)) >> 12) as i16
    })
}

/// `x * factor / 256`, within sixteen bits.
#[inline(always)]
fn times(x: Wrapping<i16>, factor: i32) -> Wrapping<i16> {
    Wrapping(((i32::from((x << 2).0) * (factor << 6)) >> 16) as i16)
}

/// The inverse transform of eight values, after Arai, Agui and Nakajima.
#[inline(always)]
fn inverse_line(x: [Wrapping<i16>; 8]) -> [Wrapping<i16>; 8] {
    let (sum, difference, outer) = (x[0] + x[4], x[0] - x[4], x[2] + x[6]);
    let inner = times(x[2] - x[6], 362) - outer;
    let even = [sum + outer, difference + inner, difference - inner, sum - outer];

    let (edges, edge_gap) = (x[1] + x[7], x[1] - x[7]);
    let (middles, middle_gap) = (x[5] + x[3], x[5] - x[3]);
    let rotated = times(edge_gap + middle_gap, 473);
    let first = edges + middles;
    let second = times(middle_gap, -413) - middle_gap + rotated - first;
    let third = times(edges - middles, 362) - second;
    let fourth = rotated - times(edge_gap, 277) - third;
    [
        even[0] + first,
        even[1] + second,
        even[2] + third,
        even[3] + fourth,
        even[3] - fourth,
        even[2] - third,
        even[1] - second,
        even[0] - first,
    ]
}

multiversion! {
    /// Turns coefficients, in the order of the file, into eight rows of samples, `stride` apart, and leaves zeros in their place.
    pub fn inverse_transform<V>(coefficients: &mut [Lanes; 64], multipliers: &[i16; 64], out: &mut [u8], stride: usize) {
        let mut rows = [[[0i16; BLOCKS]; 8]; 8];
        for column in 0..8 {
            let mut scaled = [[Wrapping(0); BLOCKS]; 8];
            for row in 0..8 {
                let at = 8 * row + column;
                for lane in 0..BLOCKS {
                    scaled[row][lane] = Wrapping(coefficients[PLACES[at]][lane]) * Wrapping(multipliers[at]);
                }
            }
            for lane in 0..BLOCKS {
                let mut line = [Wrapping(0); 8];
                for row in 0..8 {
                    line[row] = scaled[row][lane];
                }
                let line = inverse_line(line);
                for row in 0..8 {
                    rows[row][column][lane] = line[row].0;
                }
            }
        }
        *coefficients = [[0; BLOCKS]; 64];

        for (index, row) in rows.iter().enumerate() {
            let mut pairs = [[0u16; BLOCKS]; 4];
            for lane in 0..BLOCKS {
                let mut line = [Wrapping(0); 8];
                for column in 0..8 {
                    line[column] = Wrapping(row[column][lane]);
                }
                let line = inverse_line(line);
                for pair in 0..4 {
                    pairs[pair][lane] = sample(line[2 * pair].0) | sample(line[2 * pair + 1].0) << 8;
                }
            }
            let blocks = out[index * stride..][..8 * BLOCKS].as_chunks_mut::<8>().0;
            for lane in 0..BLOCKS {
                let mut samples = 0;
                for pair in 0..4 {
                    samples |= u64::from(pairs[pair][lane]) << (16 * pair);
                }
                blocks[lane] = samples.to_le_bytes();
            }
        }
    }
}

#[inline(always)]
fn sample(transformed: i16) -> u16 {
    ((transformed >> 5).clamp(-128, 127) + 128) as u16
}

multiversion! {
    /// Interpolates a row of chroma to twice its width. `far` is the second nearest row if the height doubles too.
    ///
    /// `sums` is scratch of two more values than the row, and `out` has twice as many.
    pub fn upsample<V>(near: &[u8], far: Option<&[u8]>, sums: &mut [u16], out: &mut [u8]) {
        let len = near.len();
        for ((sum, &near), &far) in sums[1..].iter_mut().zip(near).zip(far.unwrap_or(near)) {
            *sum = 3 * u16::from(near) + u16::from(far);
        }
        (sums[0], sums[len + 1]) = (sums[1], sums[len]);
        // The two pixels of a pair round in opposite directions.
        let [left_bias, right_bias] = if far.is_some() { [8, 7] } else { [4, 8] };
        let (lefts, centres, rights) = (&sums[..len], &sums[1..][..len], &sums[2..][..len]);
        for (at, out) in out.as_chunks_mut::<2>().0[..len].iter_mut().enumerate() {
            let left = (3 * centres[at] + lefts[at] + left_bias) >> 4;
            let right = (3 * centres[at] + rights[at] + right_bias) >> 4;
            *out = (left | right << 8).to_le_bytes();
        }
    }
}

multiversion! {
    /// Converts a row from luma and blue and red chroma.
    pub fn to_rgb<V>(luma: &[u8], blue: &[u8], red: &[u8], out: &mut [[u8; 3]]) {
        const HALF: i32 = 1 << 15;
        let (luma, blue, red) = (&luma[..out.len()], &blue[..out.len()], &red[..out.len()]);
        for (at, out) in out.iter_mut().enumerate() {
            let (luma, blue, red) = (i32::from(luma[at]), i32::from(blue[at]) - 128, i32::from(red[at]) - 128);
            out[0] = (luma + ((91_881 * red + HALF) >> 16)).clamp(0, 255) as u8;
            out[1] = (luma + ((HALF - 22_554 * blue - 46_802 * red) >> 16)).clamp(0, 255) as u8;
            out[2] = (luma + ((116_130 * blue + HALF) >> 16)).clamp(0, 255) as u8;
        }
    }
}
