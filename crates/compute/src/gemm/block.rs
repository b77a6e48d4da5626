//! Cuts a product into blocks for threads and caches, and a block into tiles.

use std::ops::Range;

use super::tile::{Ahead, Panels, TILE_ROWS, TileRows, UNROLL};
use super::tiling::Tiling;
use crate::Parallel;
use crate::epilogue::Destination;
use crate::parallel::{run_tasks, share, task_count};
use crate::simd::lanes;

/// How many values of one operand stay in the L2 cache while the other streams by.
const CACHED_VALUES: usize = 40 << 10;

/// The columns of a panel.
#[inline]
pub(crate) fn panel_width() -> usize {
    2 * lanes()
}

/// The rows of a block's left operand.
#[derive(Clone, Copy)]
pub(crate) enum Rows<'a> {
    /// Row `r` starts at `start + r * stride`, and its `depth` values are `step` apart.
    Strided { start: *const f32, stride: usize, step: usize, depth: usize },
    /// A row is several contiguous segments of `depth` values. The table holds each segment's start for all rows.
    Table { starts: &'a [*const f32], depth: usize },
}

impl Rows<'_> {
    pub(crate) fn contiguous(start: *const f32, depth: usize) -> Self {
        Self::Strided { start, stride: depth, step: 1, depth }
    }
}

/// The order of a block's tiles.
#[derive(Clone, Copy)]
pub(crate) enum Order {
    /// Row by row, for a right operand that stays in the cache: input and output then stream in sequence.
    Rows,
    /// In strips as wide as a tile, each time prefetching the next strip.
    Strips,
    /// As `Strips`, but what is needed next lies this many words further on.
    Before(usize),
}

impl Order {
    pub(crate) fn choose(rows: usize, columns: usize, depth: usize) -> Self {
        let cached = depth * columns <= CACHED_VALUES && (rows > 2 * columns || depth * columns <= CACHED_VALUES / 8);
        if cached || rows <= TILE_ROWS { Self::Rows } else { Self::Strips }
    }
}

/// Computes a block of `rows` by `columns` outputs on this thread.
///
/// # Safety
/// The operands cover the block, and `to` is the caller's own part of the output.
#[inline]
pub(crate) unsafe fn multiply_block(
    rows: usize,
    columns: usize,
    left: Rows<'_>,
    right: &Panels,
    to: &Destination,
    order: Order,
) {
    // SAFETY: the same contract.
    unsafe { multiply_block_with(Tiling::floats(), [rows, columns], left, right, to, order) }
}

/// As [`multiply_block`], for operands of any type.
///
/// # Safety
/// As there, and the operands are in the words that the tiling takes.
pub(crate) unsafe fn multiply_block_with(
    tiling: &Tiling,
    [rows, columns]: [usize; 2],
    left: Rows<'_>,
    right: &Panels,
    to: &Destination,
    order: Order,
) {
    if rows == 0 || columns == 0 {
        return;
    }
    let tiles = rows.div_ceil(TILE_ROWS);
    let left = match left {
        Rows::Strided { start, stride, step, depth } => {
            TileRows { table: std::ptr::null(), start, stride, segments: 1, depth, step }
        }
        Rows::Table { starts, depth } => {
            let (table, segments) = (starts.as_ptr(), starts.len() / rows);
            TileRows { table, start: std::ptr::null(), stride: rows, segments, depth, step: 1 }
        }
    };
    // Tiles of nearly equal height: a last one of a single row would run at a fraction of the speed.
    let (short, tall_tiles) = if tiles == 1 { (rows, 0) } else { (rows / tiles, rows % tiles) };
    let runs = [(0, tall_tiles, short + 1), (tall_tiles * (short + 1), tiles - tall_tiles, short)];
    let runs = &runs[usize::from(tall_tiles == 0)..];
    // SAFETY: the runs, the panels and the chunks divide the caller's block.
    unsafe {
        match order {
            Order::Rows => {
                // A second visit, for a narrow last panel or an activation, should find its rows in the L1 cache.
                let chunk = if tiles == 1 { 1 } else { (512 / columns.max(left.depth * left.segments)).max(2) };
                for &(first, count, height) in runs {
                    let mut done = 0;
                    while done < count {
                        let (row, count) = (first + done * height, chunk.min(count - done));
                        let (to, mut ahead) = (to.at(row, 0), Ahead { start: right.start, step: 0 });
                        tiling.multiply([count, height, columns], &left.skip(row), right, &to, &mut ahead);
                        to.finish(count * height, columns);
                        done += count;
                    }
                }
            }
            Order::Strips | Order::Before(_) => {
                let (width, panels) = (tiling.strip_width(), tiling.strip_panels());
                let ahead = if let Order::Before(words) = order { words } else { panels * right.stride };
                let is_packed = right.step == 2 * tiling.lanes;
                let step = if is_packed { (UNROLL * right.step).div_ceil(tiles * tiling.parts).min(16) } else { 0 };
                for strip in 0..columns.div_ceil(width) {
                    let (right, column) = (right.skip(strip * panels), strip * width);
                    let mut ahead = Ahead { start: right.start.wrapping_add(ahead), step };
                    for &(row, count, height) in runs {
                        let (sizes, to) = ([count, height, width.min(columns - column)], to.at(row, column));
                        tiling.multiply(sizes, &left.skip(row), &right, &to, &mut ahead);
                    }
                }
                to.finish(rows, columns);
            }
        }
    }
}

/// Calls `block` with the rows and columns of each block of a product, on as many threads as pay.
/// A block's columns start at a panel.
pub(crate) fn for_each_block(
    parallel: &dyn Parallel,
    [rows, columns, depth]: [usize; 3],
    block: impl Fn(Range<usize>, Range<usize>) + Sync,
) {
    if rows == 0 || columns == 0 {
        return;
    }
    let width = panel_width();
    // Few rows take as long as four, for loading the right operand; and storing costs a few steps of depth.
    let wanted = task_count(parallel, rows.max(4).saturating_mul(columns.max(width / 2)).saturating_mul(depth + 8));
    if wanted == 1 && rows * depth <= CACHED_VALUES {
        return block(0..rows, 0..columns);
    }
    let threads = if wanted == 1 { 1 } else { parallel.threads() };
    // Blocks are cut between the widest tiles, unless that would leave threads idle.
    let strip = Tiling::floats().strip_width();
    let width = if rows > columns || columns >= 2 * threads * strip { strip } else { width };
    let (tiles, panels) = (rows.div_ceil(TILE_ROWS), columns.div_ceil(width));
    let block_tiles = (CACHED_VALUES / (depth.max(1) * TILE_ROWS)).clamp(10, 128);
    let candidates = (1..=panels.min(wanted)).flat_map(|across| {
        let down = tiles.div_ceil(block_tiles).max(wanted.div_ceil(across));
        [down, down.next_multiple_of(threads)].map(|down| (down.min(tiles), across))
    });
    // Each block loads its part of both operands, which costs about one more tile and a quarter of a panel.
    let time = |&(down, across): &(usize, usize)| {
        (down * across).div_ceil(threads) * (8 * tiles / down + 8) * (4 * panels.div_ceil(across) + 1)
    };
    let (down, across) = candidates.min_by_key(time).unwrap_or((1, 1));
    let task = |index: usize| {
        let (tiles, panels) = (share(tiles, down, index / across), share(panels, across, index % across));
        let height = |tile: usize| tile * rows / rows.div_ceil(TILE_ROWS);
        block(height(tiles.start)..height(tiles.end), panels.start * width..columns.min(panels.end * width));
    };
    if wanted == 1 { (0..down).for_each(task) } else { run_tasks(parallel, down * across, task) }
}
