//! The greatest products of each query with many candidates. The whole matrix of scores never exists.

use std::ops::Range;
use std::sync::Arc;

use tfgraph_compute::{COLUMN_BLOCK, Matrix, PackedMatrix, Scratch, matmul_columns};
use tfgraph_graph_ir::fused::TopProducts;

use crate::ops::array::top_k::{Greatest, push_greatest};
use crate::prepared::MatrixLayout;
use crate::support::*;

/// So many queries meet a block of candidates at a time, which keeps their scores in the L2 cache.
const QUERY_BLOCK: usize = 48;

pub(super) fn top_products(site: &Site<'_>) -> Made {
    let TopProducts { k, is_transposed, index_dtype } = TopProducts::read(site.node)?;
    let layout = move |weights: &Tensor| {
        let [rows, columns] = sizes(weights, "the weights")?;
        Ok(MatrixLayout::new(rows, columns, is_transposed)) as Result<MatrixLayout>
    };
    let mut constant = None;
    if let Some(weights) = site.constant(1) {
        constant = Some(site.packed(1, layout(weights)?, None)?);
        site.release(1);
    }

    kernel_with_outputs(move |context, inputs, outputs| {
        let weights = match &constant {
            Some(weights) => weights.clone(),
            None => Arc::new(layout(&inputs[1])?.pack(context, &inputs[1], None)?),
        };
        let ([queries, depth], columns) = (sizes(&inputs[0], "the input")?, weights.columns());
        require!(
            depth == weights.depth(),
            "Matrix size-incompatible: In[0]: {:?}, In[1]: {:?}",
            inputs[0].shape(),
            [weights.depth(), columns]
        );
        require!((1..=columns).contains(&k), "k = {k} must be from 1 to the number of columns, {columns}");
        let found = queries.saturating_mul(k).saturating_mul(context.parallel.threads());
        context.environment.buffers().admit(found.saturating_mul(Greatest::BYTES_EACH))?;
        context.count(queries.saturating_mul(columns), depth);

        let x = inputs[0].as_slice::<f32>()?;
        let work = queries.max(8).saturating_mul(columns).saturating_mul(depth) / 8;
        let search = |blocks: Range<usize>| search(x, queries, &weights, blocks, k);
        let mut shares = map_ranges(context, columns.div_ceil(COLUMN_BLOCK), work, &search).into_iter();
        let mut best = shares.next().unwrap_or_default();
        for share in shares {
            best.iter_mut().zip(share).for_each(|(best, other)| best.merge(other));
        }
        push_greatest(best, &[queries, k], index_dtype, outputs)
    })
}

/// For each query, its greatest products in these blocks of columns.
fn search(x: &[f32], queries: usize, weights: &PackedMatrix, blocks: Range<usize>, k: usize) -> Vec<Greatest> {
    let depth = weights.depth();
    let mut best = (0..queries).map(|_| Greatest::new(k)).collect_fallibly();
    let mut scratch = Scratch::new(queries.min(QUERY_BLOCK) * COLUMN_BLOCK);
    for block in blocks {
        let columns = block * COLUMN_BLOCK..weights.columns().min((block + 1) * COLUMN_BLOCK);
        for (index, best) in best.chunks_mut(QUERY_BLOCK).enumerate() {
            let left = Matrix::new(&x[index * QUERY_BLOCK * depth..], best.len(), depth);
            let scores = &mut scratch[..best.len() * columns.len()];
            matmul_columns(left, weights, columns.clone(), scores);
            for (best, scores) in best.iter_mut().zip(scores.chunks_exact(columns.len())) {
                best.offer(scores, columns.start);
            }
        }
    }
    best
}
