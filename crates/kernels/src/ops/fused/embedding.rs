//! Embedding lookups that combine their rows, in one pass over the ids.

use tfgraph_compute::sum_rows;
use tfgraph_graph_ir::fused::{Combiner, DenseEmbeddingBag, EmbeddingBag};

use crate::support::*;

pub(super) fn bag(site: &Site<'_>) -> Made {
    let EmbeddingBag { combiner, skips_negative } = EmbeddingBag::read(site.node)?;
    kernel(move |context, inputs| {
        let [known_ids, width] = sizes(&inputs[0], "the table")?;
        require_shape(&inputs[3], &[2], "the dense shape")?;
        let rows = inputs[3].to_shape()?[0];
        let (ids, splits) = by_row(context, &inputs[1], &inputs[2], [rows, known_ids], skips_negative)?;
        // The mean of an empty row is zero here.
        let divisor = |count: usize| divisor(combiner, count.max(1));
        combine(context, &inputs[0], (&ids, &splits), &divisor, &[rows, width])
    })
}

pub(super) fn dense_bag(site: &Site<'_>) -> Made {
    let DenseEmbeddingBag { combiner } = DenseEmbeddingBag::read(site.node)?;
    kernel(move |context, inputs| {
        let [known_ids, width] = sizes(&inputs[0], "the table")?;
        require_min_rank(&inputs[1], 1, "indices")?;
        let last = inputs[1].rank() - 1;
        let [bags, count, _] = around(inputs[1].shape(), last);
        let shape = resized(inputs[1].shape(), last, width);
        if width == 0 {
            return context.allocate(DType::F32, &shape);
        }
        let ids = indices_below(&inputs[1], known_ids, "indices")?;
        let mut splits = room_for(context, bags.saturating_add(1))?;
        splits.extend((0..=bags).map(|bag| bag * count));
        combine(context, &inputs[0], (&ids, &splits), &|count| divisor(combiner, count), &shape)
    })
}

fn divisor(combiner: Combiner, count: usize) -> f32 {
    match combiner {
        Combiner::Sum => 1.0,
        Combiner::Mean => count as f32,
        Combiner::SqrtN => (count as f64).sqrt() as f32,
    }
}

/// The ids that count, ordered by row, and their row splits.
fn by_row(
    context: &Context<'_>,
    indices: &Tensor,
    ids: &Tensor,
    [rows, known_ids]: [usize; 2],
    skips_negative: bool,
) -> Result<(Vec<usize>, Vec<usize>)> {
    let [count] = sizes(ids, "the ids")?;
    require_shape(indices, &[count, 2], "indices")?;
    let entries = indices.as_slice::<i64>()?.as_chunks::<2>().0.iter().zip(ids.as_slice::<i64>()?);
    let entries = entries.enumerate().filter(|&(_, (_, &id))| id >= 0 || !skips_negative);

    // Each row's count goes two places on, so that placing its ids moves its start to where the next row's belongs.
    let mut splits = repeated(context, 0, rows.saturating_add(2))?;
    for (at, (&[row, _], &id)) in entries.clone() {
        require!((row as u64) < rows as u64, "indices[{at}] names row {row}, which is not in [0, {rows})");
        require!((id as u64) < known_ids as u64, "ids[{at}] = {id} is not in [0, {known_ids})");
        splits[row as usize + 2] += 1;
    }
    for row in 0..rows {
        splits[row + 2] += splits[row + 1];
    }
    let mut ordered = fallible_vec(0, splits[rows + 1]);
    for (_, (&[row, _], &id)) in entries {
        let next = &mut splits[row as usize + 1];
        ordered[*next] = id as usize;
        *next += 1;
    }
    splits.pop();
    Ok((ordered, splits))
}

/// For each run of ids between splits, the sum of their rows over the divisor for so many.
fn combine(
    context: &Context<'_>,
    table: &Tensor,
    (ids, splits): (&[usize], &[usize]),
    divisor: &(dyn Fn(usize) -> f32 + Sync),
    shape: &[usize],
) -> Result<Tensor> {
    let (table, width, mut out) = (table.as_slice::<f32>()?, table.shape()[1], context.allocate(DType::F32, shape)?);
    let bag_work = (ids.len() / splits.len() + 1).saturating_mul(width / 4 + 16);
    for_each_part(context, out.as_mut_slice::<f32>()?, width, bag_work, &|first, out| {
        let end = splits[first + out.len() / width];
        for (bounds, out) in splits[first..].windows(2).zip(out.chunks_exact_mut(width)) {
            let bag = &ids[bounds[0]..bounds[1]];
            let later = &ids[end.min(bounds[0] + ROWS_AHEAD)..end];
            sum_rows(table, bag, later, divisor(bag.len()), out);
        }
    });
    Ok(out)
}
