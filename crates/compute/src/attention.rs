//! Attention, in blocks of queries whose scores never leave the cache.

use std::ops::Range;

use crate::epilogue::Destination;
use crate::gemm::multiply;
use crate::parallel::{run_tasks, share, task_count};
use crate::size::product;
use crate::{Epilogue, Matrix, Parallel, Scratch, Serial, matmul, softmax};

/// The scores of one block.
const BLOCK_VALUES: usize = 32 << 10;
/// Each block packs all the keys and values, which this many queries repay.
const FEWEST_QUERIES: usize = 96;

/// The heads of an attention, all of one size.
pub trait Heads: Sync {
    /// A head's queries, keys and values, each with a row for every position.
    fn operands(&self, head: usize) -> [Matrix<'_>; 3];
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
    let wanted = task_count(parallel, (count * rows.max(4)).saturating_mul(positions * (depth + width + 32)));
    let height = (BLOCK_VALUES / positions.max(1)).max(FEWEST_QUERIES);
    let blocks = rows.div_ceil(height).max(wanted.min(parallel.threads()).div_ceil(count)).min(rows);
    let (to, tasks) = (Destination::plain(out.as_mut_ptr(), interleaved * width), wanted.min(count * blocks));
    run_tasks(parallel, tasks, |task| {
        for unit in share(count * blocks, tasks, task) {
            let (head, own) = (unit / blocks, share(rows, blocks, unit % blocks));
            let operands @ [queries, keys, values] = heads.operands(head);
            assert!(operands.map(Matrix::shape) == shapes, "the heads differ in size");
            let mut scores = Scratch::new(product([own.len(), positions]));
            matmul(queries.part(own.clone(), 0..depth), keys.transposed(), Epilogue::default(), &mut scores, &Serial);
            heads.adjust(head, own.clone(), &mut scores);
            softmax(&mut scores, positions, &Serial);
            let to = to.at(head / interleaved * rows + own.start, head % interleaved * width);
            // SAFETY: the sizes agree, and each unit has its own rows of its head's block.
            unsafe { multiply(Matrix::new(&scores, own.len(), positions), values, &to, &Serial) };
        }
    });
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
