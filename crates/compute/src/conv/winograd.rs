//! Winograd's minimal filtering for 3x3 convolutions: F(2x2, 3x3) and F(4x4, 3x3).
//!
//! Each tile of `SIDE x SIDE` input pixels is transformed, each of its positions takes one matrix product over the
//! channels, and the inverse transform gives `SIDE - 2` squared outputs. That takes 2.25 or 4 times fewer products.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};

use super::Filter;
use crate::epilogue::Destination;
use crate::gemm::block::{Order, Rows, multiply_block, panel_width};
use crate::gemm::{Panels, TILE_ROWS};
use crate::parallel::{SharedOut, run_tasks, share, task_count};
use crate::simd::{Vector, multiversion};
use crate::{Axis, PackedMatrix, Parallel, Scratch, Window};

/// F(4, 3) interpolates at 0, ±NEAR, ±FAR and infinity. These round several times less than the usual 1 and 2.
const NEAR: f32 = 0.625;
const FAR: f32 = 1.5;
/// Added to the distance between positions, which would otherwise often share their cache sets.
const SKEW: usize = 16;

/// The side of the output tile with which this convolution is fastest, if any beats the direct method.
pub(super) fn best_tile(window: &Window, filter: &Filter<'_>) -> Option<usize> {
    let suits = |axis: Axis| (axis.size, axis.stride, axis.dilation) == (3, 1, 1);
    if !suits(window.rows) || !suits(window.columns) || filter.groups > 1 || filter.inputs.min(filter.outputs) < 16 {
        return None;
    }
    // Costs are in multiply-adds per pair of channels. Kept weights must be loaded, others also prepared. The
    // choice for kept ones ignores the batch, so that one form of them serves every batch size.
    let (images, weights) = if filter.cache.is_some() { (1, 8.0) } else { (window.batch, 48.0) };
    let tiles =
        |tile: usize| (images * window.rows.output.div_ceil(tile) * window.columns.output.div_ceil(tile)) as f32;
    let transforms = 1.0 + 12.0 / filter.inputs as f32 + 12.0 / filter.outputs as f32;
    let cost = |tile: usize| ((tile + 2) * (tile + 2)) as f32 * (tiles(tile) * transforms + weights);
    let best = if cost(2) <= cost(4) { 2 } else { 4 };
    (cost(best) < 0.9 * 9.0 * (tiles(1) + weights)).then_some(best)
}

#[inline(always)]
fn scaled<V: Vector>(x: V, factor: f32, addend: V) -> V {
    x.mul_add(V::splat(factor), addend)
}

#[inline(always)]
fn filter_line<V: Vector, const SIDE: usize>(g: [V; 3]) -> [V; 6] {
    if SIDE == 4 {
        let (even, odd) = (g[0].add(g[2]).mul(V::splat(0.5)), g[1].mul(V::splat(0.5)));
        return [g[0], even.add(odd), even.sub(odd), g[2], g[2], g[2]];
    }
    let mut line = [g[0].mul(V::splat(1.0 / (NEAR * NEAR * FAR * FAR))), g[2], g[2], g[2], g[2], g[2]];
    for (index, point, other) in [(1, NEAR, FAR), (3, FAR, NEAR)] {
        let norm = V::splat(1.0 / (2.0 * point * point * (point * point - other * other)));
        let even = scaled(g[2], point * point, g[0]);
        line[index] = scaled(g[1], point, even).mul(norm);
        line[index + 1] = scaled(g[1], -point, even).mul(norm);
    }
    line
}

#[inline(always)]
fn input_line<V: Vector, const SIDE: usize>(d: [V; 6]) -> [V; 6] {
    if SIDE == 4 {
        return [d[0].sub(d[2]), d[1].add(d[2]), d[2].sub(d[1]), d[3].sub(d[1]), d[0], d[0]];
    }
    let (near, far) = (NEAR * NEAR, FAR * FAR);
    let (near_even, near_odd) = (scaled(d[2], -far, d[4]), scaled(d[1], -far, d[3]));
    let (far_even, far_odd) = (scaled(d[2], -near, d[4]), scaled(d[1], -near, d[3]));
    [
        scaled(scaled(d[0], -far, d[2]), -near, near_even),
        scaled(near_odd, NEAR, near_even),
        scaled(near_odd, -NEAR, near_even),
        scaled(far_odd, FAR, far_even),
        scaled(far_odd, -FAR, far_even),
        scaled(near_odd, -near, scaled(d[3], -far, d[5])),
    ]
}

#[inline(always)]
fn output_line<V: Vector, const SIDE: usize>(m: [V; 6]) -> [V; 4] {
    let (near_sum, near_difference) = (m[1].add(m[2]), m[1].sub(m[2]));
    if SIDE == 4 {
        return [m[0].add(near_sum), near_difference.add(m[3]), m[0], m[0]];
    }
    let (far_sum, far_difference) = (m[3].add(m[4]), m[3].sub(m[4]));
    [
        m[0].add(near_sum).add(far_sum),
        scaled(near_difference, NEAR, far_difference.mul(V::splat(FAR))),
        scaled(near_sum, NEAR * NEAR, far_sum.mul(V::splat(FAR * FAR))),
        scaled(near_difference, NEAR * NEAR * NEAR, scaled(far_difference, FAR * FAR * FAR, m[5])),
    ]
}

/// The filter's transform, with a depth of positions times inputs.
pub(super) fn transform_filter(tile: usize, filter: Filter<'_>, parallel: &dyn Parallel) -> PackedMatrix {
    let packed = PackedMatrix::unwritten((tile + 2) * (tile + 2) * filter.inputs, filter.outputs);
    let panels = filter.outputs.div_ceil(panel_width());
    let tasks = task_count(parallel, 32 * packed.depth() * filter.outputs).min(panels);
    run_tasks(parallel, tasks, |task| {
        let part = share(panels, tasks, task);
        let transform = if tile == 2 { transform_panels::<4> } else { transform_panels::<6> };
        // SAFETY: each task writes its own panels.
        unsafe { transform(filter, part.clone(), packed.panel(part.start)) };
    });
    packed
}

multiversion! {
    /// # Safety
    /// `to` has room for these panels.
    unsafe fn transform_panels<V, const SIDE: usize>(filter: Filter<'_>, panels: Range<usize>, to: *mut f32) {
        let (Filter { inputs, outputs, .. }, width) = (filter, 2 * V::LANES);
        for first_input in (0..inputs).step_by(8) {
            for (index, panel) in panels.clone().enumerate() {
                for (input, half) in (first_input..inputs.min(first_input + 8)).flat_map(|i| [(i, 0), (i, V::LANES)]) {
                    let column = outputs.min(panel * width + half);
                    let scale = match filter.scale {
                        Some(scale) => V::read(&scale[column..]),
                        None => V::splat(1.0),
                    };
                    let mut lines = [[V::zero(); 6]; 3];
                    for (row, line) in lines.iter_mut().enumerate() {
                        let mut taps = [V::zero(); 3];
                        for (tap, value) in taps.iter_mut().enumerate() {
                            let weights = &filter.values[((row * 3 + tap) * inputs + input) * outputs..][..outputs];
                            *value = V::read(&weights[column..]).mul(scale);
                        }
                        *line = filter_line::<V, SIDE>(taps);
                    }
                    for x in 0..SIDE {
                        let line = filter_line::<V, SIDE>([lines[0][x], lines[1][x], lines[2][x]]);
                        for y in 0..SIDE {
                            let depth = ((index * SIDE + y) * SIDE + x) * inputs + input;
                            // SAFETY: within this panel.
                            unsafe { line[y].store(to.add(depth * width + half)) };
                        }
                    }
                }
            }
        }
    }
}

/// The tiles of a batch, numbered by image, row and column.
#[derive(Clone, Copy)]
struct Tiling<'a> {
    window: &'a Window,
    tile: usize,
    down: usize,
    across: usize,
    inputs: usize,
}

impl Tiling<'_> {
    /// A tile's image, and its first output row and column.
    #[inline(always)]
    fn corner(&self, index: usize) -> [usize; 3] {
        let line = index / self.across;
        [line / self.down, line % self.down * self.tile, index % self.across * self.tile]
    }

    /// From one tile's transformed inputs to the next's.
    fn tile_stride(&self) -> usize {
        self.inputs.next_multiple_of(crate::simd::lanes())
    }

    fn position_stride(&self, tiles: usize) -> usize {
        tiles * self.tile_stride() + SKEW
    }
}

/// Returns whether all sums were finite. If not, the output is worthless.
///
/// # Safety
/// The input, the window and the weights agree, and `to` is the caller's own whole output.
pub(super) unsafe fn convolve(
    tile: usize,
    x: &[f32],
    window: &Window,
    weights: &PackedMatrix,
    to: &Destination,
    parallel: &dyn Parallel,
) -> bool {
    let positions = (tile + 2) * (tile + 2);
    let (down, across) = (window.rows.output.div_ceil(tile), window.columns.output.div_ceil(tile));
    let tiling = Tiling { window, tile, down, across, inputs: weights.depth() / positions };
    assert!(x.len() == window.input_pixels() * tiling.inputs && weights.columns() == to.stride);
    let (tiles, panels) = (window.batch * down * across, weights.columns().div_ceil(panel_width()));
    let wanted = task_count(parallel, tiles * weights.depth() * weights.columns());
    let (finite, zeros) = (AtomicBool::new(true), vec![0.0; tiling.inputs]);
    let transform = if tile == 2 { transform_inputs::<4> } else { transform_inputs::<6> };

    // A block's transformed inputs should stay in the L2 cache, but each block loads all the weights.
    let block_tiles = ((56 << 10) / weights.depth()).clamp(4 * TILE_ROWS, 16 * TILE_ROWS);
    let threads = wanted.min(parallel.threads());
    let (blocks, split_panels) = if tiles >= threads * 4 * TILE_ROWS {
        (tiles.div_ceil(block_tiles + TILE_ROWS).next_multiple_of(threads), false)
    } else {
        (tiles.div_ceil(2 * block_tiles), true)
    };
    let block = |index: usize| {
        let tiles = share(tiles, blocks, index);
        let stride = tiling.position_stride(tiles.len());
        let mut scratch = Scratch::new(positions * stride);
        let transformed = SharedOut::new(&mut scratch);
        let tasks = if split_panels { wanted } else { 1 };
        run_tasks(parallel, tasks.min(threads), |task| {
            let part = share(tiles.len(), tasks.min(threads), task);
            let to = transformed.at(part.start * tiling.tile_stride());
            // SAFETY: each task writes the rows of its own tiles.
            unsafe { transform(tiling, x, &zeros, tiles.start + part.start..tiles.start + part.end, to, stride) };
        });
        run_tasks(parallel, tasks.min(panels), |task| {
            let panels = share(panels, tasks.min(panels), task);
            // SAFETY: each task writes its own channels of this block's pixels.
            if !unsafe { multiply_panels(tiling, tiles.clone(), transformed.at(0), weights, panels, to) } {
                finite.store(false, Ordering::Relaxed);
            }
        });
    };
    if split_panels || threads == 1 {
        (0..blocks).for_each(block)
    } else {
        run_tasks(parallel, blocks, block)
    }
    finite.into_inner()
}

/// Computes these panels' channels of these tiles, and says whether all sums were finite.
///
/// # Safety
/// `transformed` holds the tiles' inputs, and that part of the output is the caller's own.
unsafe fn multiply_panels(
    tiling: Tiling<'_>,
    tiles: Range<usize>,
    transformed: *const f32,
    weights: &PackedMatrix,
    panels: Range<usize>,
    to: &Destination,
) -> bool {
    let (width, depth, positions) = (panel_width(), tiling.inputs, (tiling.tile + 2) * (tiling.tile + 2));
    let (stride, sums_stride) = (tiling.position_stride(tiles.len()), tiles.len() * width + SKEW);
    let (mut sums, mut finite) = (Scratch::new(positions * sums_stride), true);
    let sums = sums.as_mut_ptr();
    let invert = if tiling.tile == 2 { transform_outputs::<4> } else { transform_outputs::<6> };
    let corners: Vec<[usize; 3]> = tiles.clone().map(|tile| tiling.corner(tile)).collect();
    for panel in panels {
        let columns = width.min(weights.columns() - panel * width);
        // SAFETY: the scratch holds every position's block, and the rest is the caller's promise.
        unsafe {
            for position in 0..positions {
                let start = transformed.add(position * stride);
                let left = Rows::Strided { start, stride: tiling.tile_stride(), step: 1, depth };
                let right =
                    Panels { start: weights.panel(panel).add(position * depth * width), step: width, stride: 0 };
                let to = Destination::plain(sums.add(position * sums_stride), width);
                multiply_block(tiles.len(), columns, left, &right, &to, Order::Panels { ahead: depth * width });
            }
            finite &= invert(tiling.window, &corners, sums, sums_stride, columns, &to.at(0, panel * width));
        }
    }
    finite
}

multiversion! {
    /// # Safety
    /// `x` fits the tiling, `zeros` is a pixel, and `to` has room for these tiles at each position.
    unsafe fn transform_inputs<V, const SIDE: usize>(
        tiling: Tiling<'_>,
        x: &[f32],
        zeros: &[f32],
        tiles: Range<usize>,
        to: *mut f32,
        position_stride: usize,
    ) {
        let (Window { rows, columns, .. }, inputs, mut to) = (*tiling.window, tiling.inputs, to);
        for tile in tiles {
            let ([image, top, left], mut pixels) = (tiling.corner(tile), [[zeros.as_ptr(); SIDE]; SIDE]);
            for (y, line) in pixels.iter_mut().enumerate() {
                let Some(y) = rows.source(top, y) else { continue };
                for (offset, pixel) in line.iter_mut().enumerate() {
                    if let Some(column) = columns.source(left, offset) {
                        *pixel = x.as_ptr().wrapping_add(((image * rows.input + y) * columns.input + column) * inputs);
                    }
                }
            }
            let mut channel = 0;
            // SAFETY: loads stay within a pixel, and a tile's row is a whole number of vectors.
            unsafe {
                while channel + V::LANES <= inputs {
                    transform_input::<V, SIDE>(&pixels, channel, V::LANES, to.add(channel), position_stride);
                    channel += V::LANES;
                }
                if channel < inputs {
                    transform_input::<V, SIDE>(&pixels, channel, inputs - channel, to.add(channel), position_stride);
                    channel += V::LANES;
                }
                to = to.add(channel);
            }
        }
    }
}

/// # Safety
/// Each pixel has `count` values from `channel` on, and each position of `to` has room for a vector.
#[inline(always)]
unsafe fn transform_input<V: Vector, const SIDE: usize>(
    pixels: &[[*const f32; SIDE]; SIDE],
    channel: usize,
    count: usize,
    to: *mut f32,
    position_stride: usize,
) {
    let mut lines = [[V::zero(); 6]; SIDE];
    // SAFETY: the caller's promise.
    unsafe {
        for y in 0..SIDE {
            let mut line = [V::zero(); 6];
            for x in 0..SIDE {
                line[x] = V::load_up_to(pixels[y][x].add(channel), count);
            }
            lines[y] = input_line::<V, SIDE>(line);
        }
        for x in 0..SIDE {
            let mut line = [V::zero(); 6];
            for y in 0..SIDE {
                line[y] = lines[y][x];
            }
            let line = input_line::<V, SIDE>(line);
            for y in 0..SIDE {
                line[y].store(to.add((y * SIDE + x) * position_stride));
            }
        }
    }
}

multiversion! {
    /// Turns one panel's sums into outputs, and says whether all were finite.
    /// # Safety
    /// `sums` holds a panel's row for each corner at each position, and those outputs are the caller's own.
    unsafe fn transform_outputs<V, const SIDE: usize>(
        window: &Window,
        corners: &[[usize; 3]],
        sums: *const f32,
        position_stride: usize,
        channels: usize,
        to: &Destination,
    ) -> bool {
        let (height, width, to) = (window.rows.output, window.columns.output, *to);
        // Stays zero until it meets a NaN or an infinity.
        let mut check = V::zero();
        for (index, &[image, top, left]) in corners.iter().enumerate() {
            let (rows, columns) = ((SIDE - 2).min(height - top), (SIDE - 2).min(width - left));
            let corner = to.at((image * height + top) * width + left, 0);
            // SAFETY: the caller's promise; only pixels within the image are stored.
            unsafe {
                for channel in (0..channels).step_by(V::LANES) {
                    let (sums, count) = (sums.add(index * 2 * V::LANES + channel), channels - channel);
                    let (bias, mut lines) = (to.bias(channel, count), [[V::zero(); 4]; SIDE]);
                    for x in 0..SIDE {
                        let mut line = [V::zero(); 6];
                        for y in 0..SIDE {
                            line[y] = V::load_up_to(sums.add((y * SIDE + x) * position_stride), count);
                        }
                        lines[x] = output_line::<V, SIDE>(line);
                    }
                    for y in 0..rows {
                        let (mut line, mut total) = ([V::zero(); 6], V::zero());
                        for x in 0..SIDE {
                            line[x] = lines[x][y];
                        }
                        let line = output_line::<V, SIDE>(line);
                        for x in 0..SIDE - 2 {
                            total = total.add(line[x]);
                            if x < columns {
                                corner.store(line[x].add(bias), (y * width + x) * to.stride + channel, count);
                            }
                        }
                        check = total.mul_add(V::zero(), check);
                    }
                }
                for y in 0..if to.late.is_some() { rows } else { 0 } {
                    corner.at(y * width, 0).finish(columns, channels);
                }
            }
        }
        check.sum() == 0.0
    }
}
