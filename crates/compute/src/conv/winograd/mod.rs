//! Winograd's minimal filtering, for filters of 3x3 and 5x5, and lines of 3, 5 and 7.
//!
//! Each tile of input pixels is transformed, each of its positions takes one matrix product over the channels, and
//! the inverse transform gives a smaller tile of outputs. That takes 1.75 to 4 times fewer products.

mod line;
mod transforms;
mod trust;

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, PoisonError};

pub(super) use self::trust::suits;
use super::Filter;
use crate::epilogue::Destination;
use crate::gemm::block::{Order, Rows, multiply_block, panel_width};
use crate::gemm::{TILE_ROWS, Tiling};
use crate::parallel::{SharedOut, run_tasks, share, task_count};
use crate::simd::lanes;
use crate::{PackedMatrix, Parallel, Scratch, Window};

/// Added to the distance between positions, which would otherwise often share their cache sets.
const SKEW: usize = 16;
/// The transformed inputs of one block.
const BLOCK_VALUES: usize = 40 << 10;

/// The rows and columns of a filter and of the output tiles that it is applied in.
#[derive(Clone, Copy)]
pub(super) struct Form {
    taps: [usize; 2],
    pub(super) tile: [usize; 2],
    /// Tells apart the forms of one filter: 0 or 1.
    pub(super) slot: usize,
}

impl Form {
    /// The form in which this convolution is fastest, if any beats the direct method.
    pub(super) fn best(window: &Window, filter: &Filter<'_>) -> Option<Self> {
        let axes = [window.rows, window.columns];
        let taps = [window.rows.size, window.columns.size];
        let tiles: &[[usize; 2]] = match taps {
            [3, 3] => &[[2, 2], [4, 4]],
            [5, 5] => &[[2, 2]],
            [1, 3 | 5] => &[[1, 4]],
            [3 | 5, 1] => &[[4, 1]],
            [1, 7] => &[[1, 2]],
            [7, 1] => &[[2, 1]],
            _ => return None,
        };
        if axes.iter().any(|axis| axis.stride > 1 || axis.dilation > 1) || filter.groups > 1 || filter.inputs < 8 {
            return None;
        }

        // Costs are in multiply-adds per pair of channels. Kept weights must be loaded, others also prepared. The
        // choice for kept ones ignores the batch, so that one form of them serves every batch size.
        let (images, weights) = if filter.cache.is_some() { (1, 8.0) } else { (window.batch, 48.0) };
        let count =
            |tile: [usize; 2]| (images * axes[0].output.div_ceil(tile[0]) * axes[1].output.div_ceil(tile[1])) as f32;
        // A line is transformed along one axis only.
        let each = if taps.contains(&1) { 6.0 } else { 12.0 };
        let transforms = 1.0 + each / filter.inputs as f32 + each / filter.outputs.next_multiple_of(lanes()) as f32;
        let cost = |form: &Self| form.positions() as f32 * (count(form.tile) * transforms + weights);
        let forms = tiles.iter().enumerate().map(|(slot, &tile)| Self { taps, tile, slot });
        let best = forms.min_by(|a, b| cost(a).total_cmp(&cost(b)))?;
        let beats_direct = cost(&best) < 0.85 * window.size() as f32 * (count([1, 1]) + weights);
        beats_direct.then_some(best)
    }

    /// The rows and columns of an input tile.
    fn sides(&self) -> [usize; 2] {
        [0, 1].map(|axis| self.tile[axis] + self.taps[axis] - 1)
    }

    fn positions(&self) -> usize {
        self.sides()[0] * self.sides()[1]
    }
}

/// The filter's transform, with a depth of positions times inputs.
pub(super) fn transform_filter(form: Form, filter: Filter<'_>, parallel: &dyn Parallel) -> PackedMatrix {
    let packed = PackedMatrix::unwritten(form.positions() * filter.inputs, filter.outputs);
    let panels = filter.outputs.div_ceil(panel_width());
    let tasks = task_count(parallel, 32 * packed.depth() * filter.outputs).min(panels);
    run_tasks(parallel, tasks, |task| {
        let part = share(panels, tasks, task);
        // SAFETY: each task writes its own panels.
        unsafe { transforms::filter(form, filter, part.clone(), packed.panel(part.start)) };
    });
    packed
}

/// A tile's image, and its first output row and column.
struct Tile {
    image: usize,
    top: usize,
    left: usize,
    /// Set if its outputs must be computed again.
    is_doubtful: AtomicBool,
}

/// Consecutive tiles of a batch.
#[derive(Clone, Copy)]
struct Tiles<'a> {
    form: Form,
    window: &'a Window,
    list: &'a [Tile],
    inputs: usize,
    /// From one tile's transformed inputs to the next's, and from one position's to the next's.
    strides: [usize; 2],
}

/// Returns the runs of output pixels that cannot be [trusted](trust), which the caller must compute again.
///
/// # Safety
/// `to` is the caller's own whole output.
pub(super) unsafe fn convolve(
    form: Form,
    x: &[f32],
    window: &Window,
    weights: &PackedMatrix,
    to: &Destination,
    parallel: &dyn Parallel,
) -> Vec<Range<usize>> {
    let down = window.rows.output.div_ceil(form.tile[0]);
    let across = window.columns.output.div_ceil(form.tile[1]);
    let inputs = weights.depth() / form.positions();
    assert!(
        x.len() == window.input_pixels() * inputs && weights.columns() == to.stride,
        "the cache is another filter's"
    );
    let count = window.batch * down * across;
    let panels = weights.columns().div_ceil(panel_width());
    let wanted = task_count(parallel, count * weights.depth() * weights.columns().max(32));
    let doubtful = Mutex::new(Vec::new());
    let zeros = vec![0.0; inputs];

    // A block's transformed inputs should stay in the L2 cache, but each block loads all the weights.
    let block_tiles = ((BLOCK_VALUES / weights.depth()) / TILE_ROWS).clamp(4, 16) * TILE_ROWS;
    let threads = wanted.min(parallel.threads());
    let splits_panels = count < threads * 4 * TILE_ROWS;
    let blocks = if splits_panels {
        count.div_ceil(2 * block_tiles)
    } else {
        count.div_ceil(block_tiles + TILE_ROWS).next_multiple_of(threads)
    };
    let block = |index: usize| {
        let rows = share(count.div_ceil(TILE_ROWS), blocks, index);
        let tile = |tile: usize| Tile {
            image: tile / across / down,
            top: tile / across % down * form.tile[0],
            left: tile % across * form.tile[1],
            is_doubtful: AtomicBool::new(false),
        };
        let list: Vec<_> = (rows.start * TILE_ROWS..count.min(rows.end * TILE_ROWS)).map(tile).collect();
        let width = inputs.next_multiple_of(lanes());
        let tiles = Tiles { form, window, list: &list, inputs, strides: [width, list.len() * width + SKEW] };
        let mut scratch = Scratch::new(form.positions() * tiles.strides[1]);
        let transformed = SharedOut::new(&mut scratch);
        let tasks = if splits_panels { wanted } else { 1 };
        run_tasks(parallel, tasks.min(threads), |task| {
            let part = share(list.len(), tasks.min(threads), task);
            let to = transformed.at(part.start * width);
            // SAFETY: each task writes the rows of its own tiles.
            unsafe { transforms::inputs(Tiles { list: &list[part], ..tiles }, x, &zeros, to) };
        });

        // With more threads than panels, the tiles are divided too.
        let strip = Tiling::floats().strip_panels();
        let unit = if panels >= threads * strip { strip } else { 1 };
        let units = panels.div_ceil(unit);
        let across = tasks.min(units);
        let down = tasks.min(threads).div_ceil(across).min(list.len().div_ceil(TILE_ROWS));
        run_tasks(parallel, down * across, |task| {
            let part = share(list.len(), down, task / across);
            let units = share(units, across, task % across);
            let panels = units.start * unit..panels.min(units.end * unit);
            let from = transformed.at(part.start * width);
            let tiles = Tiles { list: &list[part], ..tiles };
            // SAFETY: each task writes its own channels of its own tiles.
            unsafe { multiply_panels(tiles, from, weights, panels, to) };
        });

        for tile in list.into_iter().filter(|tile| tile.is_doubtful.load(Ordering::Relaxed)) {
            doubtful.lock().unwrap_or_else(PoisonError::into_inner).push(tile);
        }
    };
    if splits_panels || threads == 1 {
        (0..blocks).for_each(block)
    } else {
        run_tasks(parallel, blocks, block)
    }
    trust::pixels_of(&doubtful.into_inner().unwrap_or_else(PoisonError::into_inner), form, window)
}

/// Computes these panels' channels of the tiles.
///
/// # Safety
/// `transformed` holds the tiles' inputs, and that part of the output is the caller's own.
unsafe fn multiply_panels(
    tiles: Tiles<'_>,
    transformed: *const f32,
    weights: &PackedMatrix,
    panels: Range<usize>,
    to: &Destination,
) {
    let tiling = Tiling::floats();
    let depth = tiles.inputs;
    let rows = tiles.list.len();
    let panel_width = panel_width();
    let width = tiling.strip_width();
    let strides = [width, rows * width + SKEW];
    let mut sums = Scratch::new(tiles.form.positions() * strides[1]);
    let sums = sums.as_mut_ptr();
    let end = weights.columns().min(panels.end * panel_width);
    for first in (panels.start * panel_width..end).step_by(width) {
        let columns = width.min(end - first);
        // SAFETY: the scratch holds every position's block, a panel has whole vectors, and the caller promises the rest.
        unsafe {
            for position in 0..tiles.form.positions() {
                let start = transformed.add(position * tiles.strides[1]);
                let left = Rows::Strided { start, stride: tiles.strides[0], step: 1, depth };
                let right = weights.panels_from(first).below(position * depth);
                let to = Destination::plain(sums.add(position * strides[1]), width);
                let vectors = columns.next_multiple_of(panel_width / 2);
                multiply_block(rows, vectors, left, &right, &to, Order::Before(depth * panel_width));
            }
            transforms::outputs(tiles, sums, strides, columns, &to.at(0, first));
        }
    }
}
