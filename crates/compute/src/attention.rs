//! Attention, in blocks of queries whose scores never leave the cache.

use std::ops::Range;

use crate::epilogue::Destination;
use crate::gemm::block::{Order, multiply_block};
use crate::gemm::{ScratchPanels, TILE_ROWS, multiply};
use crate::parallel::{run_tasks, share, task_count};
use crate::size::product;
use crate::{Matrix, Parallel, Scratch, Serial, softmax};

/// The scores of one block.
const BLOCK_VALUES: usize = 16 << 10;
/// Each block reads all the keys and values, which this many queries repay.
const FEWEST_QUERIES: usize = 4 * TILE_ROWS;

/// The heads of an attention, all of one size.
pub trait Heads: Sync {
    /// A head's queries, keys and values, each with a row for every position.
    fn operands(&self, head: usize) -> [Matrix<'_>; 3];
    /// The keys and values of positions that come before those of [`operands`](Self::operands), such as a cache's.
    #[doc(hidden)]
    fn earlier(&self, _head: usize) -> Option<[Matrix<'_>; 2]> {
        None
    }
    /// Scales and masks the scores of these queries of a head, before their softmax.
    fn adjust(&self, head: usize, queries: Range<usize>, scores: &mut [f32]);
}

/// `softmax(adjust(queries × keysᵀ)) × values` for `count` heads, laid out as by [`batch_matmul`](crate::batch_matmul).
///
/// # Panics
/// If the sizes do not agree.
pub fn attention(heads: &dyn Heads, count: usize, interleaved: usize, out: &mut [f32], parallel: &dyn Parallel) {
    if out.is_empty() {
        return;
    }
    let shapes = heads.operands(0).map(Matrix::shape);
    let [[rows, depth], [positions, _], [_, width]] = shapes;
    assert!(shapes == [[rows, depth], [positions, depth], [positions, width]], "the operands do not fit each other");
    assert!(count.is_multiple_of(interleaved) && out.len() == product([count, rows, width]), "the output does not fit");

    let earlier = heads.earlier(0).map_or(0, |[keys, _]| keys.shape()[0]);
    let positions = positions + earlier;
    let wanted = task_count(parallel, (count * rows.max(4)).saturating_mul(positions * (depth + width + 32)));
    let parts = wanted.min(parallel.threads()).div_ceil(count).min(rows);
    let tasks = wanted.min(count * parts);
    // Equal tasks of unequal numbers of heads would leave a thread waiting.
    let tasks = if tasks > 1 && count * parts <= 4 * tasks { count * parts } else { tasks };

    let to = Destination::plain(out.as_mut_ptr(), interleaved * width);
    run_tasks(parallel, tasks, |task| {
        for unit in share(count * parts, tasks, task) {
            let head = unit / parts;
            let own = share(rows, parts, unit % parts);
            let operands @ [queries, keys, values] = heads.operands(head);
            assert!(operands.map(Matrix::shape) == shapes, "the heads differ in size");
            let both = [heads.earlier(head).unwrap_or([keys, values]), [keys, values]];
            let runs = &both[usize::from(earlier == 0)..];
            let fits = earlier == 0 || both[0].map(Matrix::shape) == [[earlier, depth], [earlier, width]];
            assert!(fits, "the earlier positions do not fit");

            let to = to.at(head / interleaved * rows, head % interleaved * width);
            let adjust = |queries, scores: &mut [f32]| heads.adjust(head, queries, scores);
            let head = Head { queries, runs, positions, width, adjust: &adjust };
            // SAFETY: the sizes agree, and each unit has its own rows of its head's block.
            unsafe { if own.len() <= 2 * TILE_ROWS { head.in_place(own, &to) } else { head.packed(own, &to) } }
        }
    });
}

struct Head<'a> {
    queries: Matrix<'a>,
    /// The keys and values of consecutive runs of positions.
    runs: &'a [[Matrix<'a>; 2]],
    positions: usize,
    width: usize,
    adjust: &'a dyn Fn(Range<usize>, &mut [f32]),
}

impl Head<'_> {
    /// The positions of a run.
    fn span(&self, run: usize) -> Range<usize> {
        let first = self.runs[..run].iter().map(|[keys, _]| keys.shape()[0]).sum();
        first..first + self.runs[run][0].shape()[0]
    }

    /// Computes a few rows, for which packing would not pay.
    ///
    /// # Safety
    /// The sizes agree, and those rows of `to` are the caller's own.
    unsafe fn in_place(&self, rows: Range<usize>, to: &Destination) {
        let mut scores = Scratch::new(product([rows.len(), self.positions]));
        let queries = self.queries.part(rows.clone(), 0..self.queries.shape()[1]);
        for (run, [keys, _]) in self.runs.iter().enumerate() {
            let into = Destination::plain(scores.as_mut_ptr(), self.positions).at(0, self.span(run).start);
            // SAFETY: the scratch holds the scores of these rows.
            unsafe { multiply(queries, keys.transposed(), &into, &Serial) };
        }
        (self.adjust)(rows.clone(), &mut scores);
        softmax(&mut scores, self.positions, &Serial);
        for (run, &[_, values]) in self.runs.iter().enumerate() {
            let odds = Matrix::new(&scores, rows.len(), self.positions).part(0..rows.len(), self.span(run));
            // SAFETY: the caller's promise.
            unsafe { multiply(odds, values, &to.at(rows.start, 0).for_slab(run, self.runs.len()), &Serial) };
        }
    }

    /// Packs the keys and values once, for blocks of rows.
    ///
    /// # Safety
    /// As [`Self::in_place`].
    unsafe fn packed(&self, rows: Range<usize>, to: &Destination) {
        let height = (BLOCK_VALUES / self.positions.max(1) / TILE_ROWS * TILE_ROWS).max(FEWEST_QUERIES);
        let mut scores = Scratch::new(product([height.min(rows.len()), self.positions]));
        let pack = |&[keys, values]: &[Matrix<'_>; 2]| [keys.transposed(), values].map(ScratchPanels::new);
        let packed = [self.runs.first().map(pack), self.runs.get(1).map(pack)];

        for first in rows.clone().step_by(height) {
            let count = height.min(rows.end - first);
            let scores = &mut scores[..count * self.positions];
            for (run, [keys, _]) in packed.iter().flatten().enumerate() {
                let (queries, span) = (self.queries.rows_from(first), self.span(run));
                let into = Destination::plain(scores.as_mut_ptr(), self.positions).at(0, span.start);
                // SAFETY: the scratch holds the scores of these rows.
                unsafe { multiply_block(count, span.len(), queries, &keys.panels(), &into, Order::Strips) };
            }
            (self.adjust)(first..first + count, scores);
            softmax(scores, self.positions, &Serial);
            for (run, [_, values]) in packed.iter().flatten().enumerate() {
                let odds = Matrix::new(scores, count, self.positions).part(0..count, self.span(run)).rows_from(0);
                let to = to.at(first, 0).for_slab(run, self.runs.len());
                // SAFETY: the caller's promise.
                unsafe { multiply_block(count, self.width, odds, &values.panels(), &to, Order::Rows) };
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{Threads, assert_close, at_each_level, noise};

    const QUERIES: usize = 210;
    const KEYS: usize = 333;
    const DEPTH: usize = 9;

    /// Each query sees the keys up to its own position. The values are the keys.
    struct Causal(Vec<f32>, Vec<f32>);

    impl Heads for Causal {
        fn operands(&self, head: usize) -> [Matrix<'_>; 3] {
            let keys = Matrix::new(&self.1[head * KEYS * DEPTH..], KEYS, DEPTH);
            [Matrix::new(&self.0[head * QUERIES * DEPTH..], QUERIES, DEPTH), keys, keys]
        }

        fn adjust(&self, _: usize, queries: Range<usize>, scores: &mut [f32]) {
            queries.zip(scores.chunks_mut(KEYS)).for_each(|(query, row)| row[query + 1..].fill(f32::NEG_INFINITY));
        }
    }

    #[test]
    fn matches_naive() {
        let heads = Causal(noise(2 * QUERIES * DEPTH, 1.0), noise(2 * KEYS * DEPTH, 1.0));
        let one = |index: usize| {
            let (query, head) = (index / DEPTH / 2, index / DEPTH % 2);
            let own = &heads.0[(head * QUERIES + query) * DEPTH..];
            let keys = heads.1[head * KEYS * DEPTH..].chunks(DEPTH).take(query + 1);
            let weight = |key: &[f32]| key.iter().zip(own).map(|(a, b)| a * b).sum::<f32>().exp();
            keys.clone().map(|key| weight(key) * key[index % DEPTH]).sum::<f32>() / keys.map(weight).sum::<f32>()
        };
        let want: Vec<f32> = (0..heads.0.len()).map(one).collect();
        at_each_level(|| {
            let mut got = vec![0.0; want.len()];
            attention(&heads, 2, 2, &mut got, &Threads);
            assert_close(&got, &want, "causal");
        });
    }
}
