//! Where the transforms' rounding would show.
//!
//! A direct convolution is exact for small integers, and an output rounds in proportion to its own window. The
//! transforms are never exact, and round in proportion to the whole tile. So filters whose exactness a graph may rely
//! on are not transformed, and tiles with a pixel that is far smaller than the others are computed again.

use std::ops::Range;

use super::{Form, Tile};
use crate::Window;

/// The least share of a tile's summed magnitudes that a pixel must have. Rounding is about a millionth of that sum.
pub(super) const LEAST_SHARE: f32 = 1.0 / 1024.0;

/// Weights whose bits all lie within this many places can give exact sums of masks and small integers.
const COARSE_BITS: u32 = 16;

/// Whether weights look trained, unlike those that count, shift, mask or take differences.
pub(crate) fn suits(weights: &[f32], taps: usize) -> bool {
    4 * faint_count(weights, taps) < weights.len() && !is_coarse(weights)
}

/// The weights that are zero, or nearly so beside another tap between the same channels. Under such a weight an input
/// must hardly reach the output, but the transforms let it in with the rounding of the largest.
fn faint_count(weights: &[f32], taps: usize) -> usize {
    const PAIRS_AT_ONCE: usize = 1024;
    let pairs = weights.len() / taps;
    let mut count = 0;
    for first in (0..pairs).step_by(PAIRS_AT_ONCE) {
        let own = first..pairs.min(first + PAIRS_AT_ONCE);
        let by_tap = || weights.chunks_exact(pairs).map(|tap| &tap[own.clone()]);

        let mut limits = [0f32; PAIRS_AT_ONCE];
        for tap in by_tap() {
            for (limit, weight) in limits.iter_mut().zip(tap) {
                *limit = limit.max(LEAST_SHARE * weight.abs());
            }
        }
        for tap in by_tap() {
            count += tap.iter().zip(&limits).filter(|&(weight, &limit)| weight.abs() <= limit).count();
        }
    }
    count
}

fn is_coarse(weights: &[f32]) -> bool {
    const FRACTION_BITS: u32 = f32::MANTISSA_DIGITS - 1;
    let (mut lowest, mut highest) = (u32::MAX, 0);
    weights.iter().filter(|&&weight| weight != 0.0).all(|weight| {
        let bits = weight.abs().to_bits();
        let exponent = bits >> FRACTION_BITS;
        lowest = lowest.min(exponent + bits.trailing_zeros().min(FRACTION_BITS));
        highest = highest.max(exponent + FRACTION_BITS);
        highest - lowest < COARSE_BITS
    })
}

/// The output pixels of these tiles, as ascending runs that do not overlap.
pub(super) fn pixels_of(tiles: &[Tile], form: Form, window: &Window) -> Vec<Range<usize>> {
    /// Starting a run costs about as much as this many pixels.
    const LARGEST_GAP: usize = 4;
    let (height, width) = (window.rows.output, window.columns.output);
    let mut lines = Vec::new();
    for tile in tiles {
        for y in tile.top..height.min(tile.top + form.tile[0]) {
            let first = (tile.image * height + y) * width;
            lines.push(first + tile.left..first + width.min(tile.left + form.tile[1]));
        }
    }
    lines.sort_unstable_by_key(|line| line.start);
    lines.dedup_by(|next, run| {
        let joins = next.start <= run.end + LARGEST_GAP;
        if joins {
            run.end = next.end;
        }
        joins
    });
    lines
}
