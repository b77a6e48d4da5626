//! The transforms of whole tiles, a vector of channels at a time. A vertical line is treated as a horizontal one.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use super::line::{self, LONGEST};
use super::trust::LEAST_SHARE;
use super::{Form, Tile, Tiles};
use crate::conv::Filter;
use crate::epilogue::Destination;
use crate::simd::{Vector, multiversion};

const MOST_POSITIONS: usize = 36;

multiversion! {
    /// # Safety
    /// `to` has room for these panels.
    pub(super) unsafe fn filter<V>(form: Form, filter: Filter<'_>, panels: Range<usize>, to: *mut f32) {
        let (Filter { inputs, outputs, .. }, width) = (filter, 2 * V::LANES);
        let ([rows, columns], [height, breadth]) = (form.taps, form.sides());
        let (down, across) = (line::filter_matrix(height, rows), line::filter_matrix(breadth, columns));
        let mut lines = [[[V::zero(); 2]; LONGEST]; LONGEST];
        // Inputs are taken in bands, so that both sides are visited almost in sequence.
        for band in (0..inputs).step_by(8) {
            for (index, panel) in panels.clone().enumerate() {
                let halves = [panel * width, outputs.min(panel * width + V::LANES)];
                let scale = match filter.scale {
                    Some(scale) => [V::read(&scale[halves[0]..]), V::read(&scale[halves[1]..])],
                    None => [V::splat(1.0); 2],
                };
                for input in band..inputs.min(band + 8) {
                    for row in 0..rows {
                        lines[row][..breadth].fill([V::zero(); 2]);
                        for tap in 0..columns {
                            let weights = &filter.values[((row * columns + tap) * inputs + input) * outputs..][..outputs];
                            let weights = [V::read(&weights[halves[0]..]).mul(scale[0]), V::read(&weights[halves[1]..]).mul(scale[1])];
                            for x in 0..breadth {
                                lines[row][x] = add_scaled(lines[row][x], weights, across[x][tap]);
                            }
                        }
                    }
                    for y in 0..height {
                        for x in 0..breadth {
                            let mut sums = [V::zero(); 2];
                            for row in 0..rows {
                                sums = add_scaled(sums, lines[row][x], down[y][row]);
                            }
                            // SAFETY: within this panel.
                            unsafe {
                                let to = to.add((((index * height + y) * breadth + x) * inputs + input) * width);
                                sums[0].store(to);
                                sums[1].store(to.add(V::LANES));
                            }
                        }
                    }
                }
            }
        }
    }
}

#[inline(always)]
fn add_scaled<V: Vector>(sums: [V; 2], values: [V; 2], factor: f32) -> [V; 2] {
    [values[0].mul_add(V::splat(factor), sums[0]), values[1].mul_add(V::splat(factor), sums[1])]
}

/// # Safety
/// `x` fits the window, `zeros` is a pixel, and `to` has room for the tiles at each position.
pub(super) unsafe fn inputs(tiles: Tiles<'_>, x: &[f32], zeros: &[f32], mut to: *mut f32) {
    let (rows, columns, [height, breadth]) = (tiles.window.rows, tiles.window.columns, tiles.form.sides());
    let transform = match (height.min(breadth), height.max(breadth)) {
        (4, _) => input_tile::<4, 4>,
        (6, _) => input_tile::<6, 6>,
        (_, 6) => input_tile::<1, 6>,
        _ => input_tile::<1, 8>,
    };
    let mut pixels = [zeros.as_ptr(); MOST_POSITIONS];
    for &Tile { image, top, left, .. } in tiles.list {
        for (y, line) in pixels.chunks_exact_mut(breadth).take(height).enumerate() {
            let Some(y) = rows.source(top, y) else {
                line.fill(zeros.as_ptr());
                continue;
            };
            let start = x.as_ptr().wrapping_add((image * rows.input + y) * columns.input * tiles.inputs);
            for (offset, pixel) in line.iter_mut().enumerate() {
                let column = (left + offset).wrapping_sub(columns.padding);
                *pixel =
                    if column < columns.input { start.wrapping_add(column * tiles.inputs) } else { zeros.as_ptr() };
            }
        }
        // SAFETY: the caller's promise; each pixel lies in `x` or is `zeros`.
        unsafe { transform(&pixels, tiles.inputs, to, tiles.strides[1]) };
        to = to.wrapping_add(tiles.strides[0]);
    }
}

multiversion! {
    /// # Safety
    /// Each pixel has these channels, and each position of `to` has room for them as whole vectors.
    unsafe fn input_tile<V, const HEIGHT: usize, const BREADTH: usize>(
        pixels: &[*const f32; MOST_POSITIONS],
        channels: usize,
        to: *mut f32,
        stride: usize,
    ) {
        let mut channel = 0;
        // SAFETY: the caller's promise.
        unsafe {
            while channel + V::LANES <= channels {
                input_vector::<V, HEIGHT, BREADTH>(pixels, channel, V::LANES, to.add(channel), stride);
                channel += V::LANES;
            }
            if channel < channels {
                input_vector::<V, HEIGHT, BREADTH>(pixels, channel, channels - channel, to.add(channel), stride);
            }
        }
    }
}

/// # Safety
/// Each pixel has `count` values from `channel` on, and each position of `to` has room for a vector.
#[inline(always)]
unsafe fn input_vector<V: Vector, const HEIGHT: usize, const BREADTH: usize>(
    pixels: &[*const f32; MOST_POSITIONS],
    channel: usize,
    count: usize,
    mut to: *mut f32,
    stride: usize,
) {
    let mut columns = [[V::zero(); HEIGHT]; BREADTH];
    // SAFETY: the caller's promise.
    unsafe {
        for x in 0..BREADTH {
            let mut line = [V::zero(); LONGEST];
            for y in 0..HEIGHT {
                line[y] = V::load_up_to(pixels[y * BREADTH + x].add(channel), count);
            }
            columns[x].copy_from_slice(&line::input::<V, HEIGHT>(line)[..HEIGHT]);
        }
        for y in 0..HEIGHT {
            let mut line = [V::zero(); LONGEST];
            for x in 0..BREADTH {
                line[x] = columns[x][y];
            }
            for value in &line::input::<V, BREADTH>(line)[..BREADTH] {
                value.store(to);
                to = to.wrapping_add(stride);
            }
        }
    }
}

/// Turns one strip's sums into outputs, and marks the tiles whose outputs cannot be trusted.
///
/// # Safety
/// `sums` holds a row for each tile and position, which lie `strides` apart, and those outputs are the caller's own.
pub(super) unsafe fn outputs(
    tiles: Tiles<'_>,
    sums: *const f32,
    strides: [usize; 2],
    channels: usize,
    to: &Destination,
) {
    let transform = match tiles.form.taps {
        [3, 3] if tiles.form.tile == [2, 2] => output_tiles::<4, 2, 4, 2>,
        [3, 3] => output_tiles::<6, 4, 6, 4>,
        [5, 5] => output_tiles::<6, 2, 6, 2>,
        [1, 3] | [3, 1] => output_tiles::<1, 1, 6, 4>,
        [1, 5] | [5, 1] => output_tiles::<1, 1, 8, 4>,
        _ => output_tiles::<1, 1, 8, 2>,
    };
    // SAFETY: the caller's promise.
    unsafe { transform(tiles, sums, strides, channels, to) }
}

multiversion! {
    /// Of `HEIGHT` by `BREADTH` positions come `ROWS` by `COLUMNS` outputs.
    /// # Safety
    /// As [`outputs`].
    unsafe fn output_tiles<V, const HEIGHT: usize, const ROWS: usize, const BREADTH: usize, const COLUMNS: usize>(
        tiles: Tiles<'_>,
        sums: *const f32,
        strides: [usize; 2],
        channels: usize,
        to: &Destination,
    ) {
        let (height, width, is_vertical) = (tiles.window.rows.output, tiles.window.columns.output, tiles.form.tile[1] == 1);
        for (index, &Tile { image, top, left, ref is_doubtful }) in tiles.list.iter().enumerate() {
            let (rows, columns) = (ROWS.min(height - top), COLUMNS.min(if is_vertical { height - top } else { width - left }));
            let line_of = |y: usize| Destination {
                stride: if is_vertical { width * to.stride } else { to.stride },
                ..to.at((image * height + top + y) * width + left, 0)
            };
            // SAFETY: the caller's promise; only pixels within the image are stored.
            unsafe {
                for channel in (0..channels).step_by(V::LANES) {
                    let (mut sums, count) = (sums.add(index * strides[0] + channel), channels - channel);
                    let (bias, mut lines) = (to.bias(channel, count), [[V::zero(); COLUMNS]; HEIGHT]);
                    for narrowed in &mut lines {
                        let mut line = [V::zero(); LONGEST];
                        for value in &mut line[..BREADTH] {
                            *value = V::load(sums);
                            sums = sums.wrapping_add(strides[1]);
                        }
                        *narrowed = line::output::<V, BREADTH, COLUMNS>(line);
                    }
                    let mut tile = [[V::zero(); COLUMNS]; ROWS];
                    for x in 0..COLUMNS {
                        let mut line = [V::zero(); LONGEST];
                        for y in 0..HEIGHT {
                            line[y] = lines[y][x];
                        }
                        let line = line::output::<V, HEIGHT, ROWS>(line);
                        for y in 0..ROWS {
                            tile[y][x] = line[y];
                        }
                    }
                    if !stands_out_from_noise(&tile, rows, columns) {
                        is_doubtful.store(true, Relaxed);
                    }
                    for y in 0..ROWS {
                        for x in 0..COLUMNS {
                            tile[y][x] = tile[y][x].add(bias);
                        }
                    }
                    for y in 0..rows {
                        if count >= V::LANES && columns == COLUMNS {
                            line_of(y).store_rows(tile[y], COLUMNS, channel, V::LANES);
                        } else {
                            line_of(y).store_rows(tile[y], columns, channel, count);
                        }
                    }
                }
                for y in 0..if to.late.is_some() { rows } else { 0 } {
                    line_of(y).finish(columns, channels);
                }
            }
        }
    }
}

/// Whether all sums are finite, and each of the first `rows` by `columns` pixels has a channel that is far above
/// the rounding of its tile.
#[inline(always)]
fn stands_out_from_noise<V: Vector, const ROWS: usize, const COLUMNS: usize>(
    sums: &[[V; COLUMNS]; ROWS],
    rows: usize,
    columns: usize,
) -> bool {
    let mut total = V::zero();
    for y in 0..ROWS {
        let mut line = sums[y][0].abs();
        for x in 1..COLUMNS {
            line = line.add(sums[y][x].abs());
        }
        total = if y == 0 { line } else { total.add(line) };
    }
    let not_finite = V::select(total.less(V::splat(f32::INFINITY)), V::zero(), V::splat(1.0));
    if V::any(V::zero().less(not_finite)) {
        return false;
    }
    let floor = total.mul(V::splat(LEAST_SHARE));
    for y in 0..ROWS {
        for x in 0..COLUMNS {
            if !V::any(floor.less(sums[y][x].abs())) && y < rows && x < columns {
                // A tile of nothing but zeros has no rounding.
                return !V::any(V::zero().less(total));
            }
        }
    }
    true
}
