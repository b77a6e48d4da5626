//! A sparse embedding lookup in one pass over its ids.

use tfgraph_compute::prefetch;
use tfgraph_graph_ir::fused::{Combiner, EmbeddingBag};

use crate::support::*;

pub(super) fn bag(site: &Site<'_>) -> Made {
    let EmbeddingBag { combiner, skips_negative } = EmbeddingBag::read(site.node)?;
    kernel(move |context, inputs| {
        let [known_ids, width] = sizes(&inputs[0], "the table")?;
        require_shape(&inputs[3], &[2], "the dense shape")?;
        let rows = inputs[3].to_shape()?[0];
        let entries = entries(&inputs[1], &inputs[2], [rows, known_ids], skips_negative)?;

        let (table, mut out) = (inputs[0].as_slice::<f32>()?, context.allocate(DType::F32, &[rows, width])?);
        let row_work = (entries.len() / rows.max(1) + 1).saturating_mul(width + 16);
        for_each_part(context, out.as_mut_slice::<f32>()?, width, row_work, &|first, out| {
            out.fill(0.0);
            let end = first + out.len() / width;
            let [start, end] = [first, end].map(|row| entries.partition_point(|entry| entry.row < row));
            let mut later = entries[start..end].iter().skip(ROWS_AHEAD);
            for bag in entries[start..end].chunk_by(|a, b| a.row == b.row) {
                for entry in later.by_ref().take(bag.len()) {
                    prefetch(&table[entry.id * width..][..width]);
                }
                combine(table, bag, combiner, &mut out[(bag[0].row - first) * width..][..width]);
            }
        });
        Ok(out)
    })
}

struct Entry {
    row: usize,
    id: usize,
}

/// The entries that count, ordered by row.
fn entries(indices: &Tensor, ids: &Tensor, [rows, known_ids]: [usize; 2], skips_negative: bool) -> Result<Vec<Entry>> {
    let [count] = sizes(ids, "the ids")?;
    require_shape(indices, &[count, 2], "indices")?;
    let mut entries = Vec::new();
    entries.reserve_fallibly(count);
    let places = indices.as_slice::<i64>()?.as_chunks::<2>().0;
    for (at, (&[row, _], &id)) in places.iter().zip(ids.as_slice::<i64>()?).enumerate() {
        if id < 0 && skips_negative {
            continue;
        }
        require!((row as u64) < rows as u64, "indices[{at}] names row {row}, which is not in [0, {rows})");
        require!((id as u64) < known_ids as u64, "ids[{at}] = {id} is not in [0, {known_ids})");
        entries.push(Entry { row: row as usize, id: id as usize });
    }
    if !entries.is_sorted_by_key(|entry| entry.row) {
        make_sure_of(size_of_val(entries.as_slice()))?;
        entries.sort_by_key(|entry| entry.row);
    }
    Ok(entries)
}

/// `sums` starts as zeros.
fn combine(table: &[f32], bag: &[Entry], combiner: Combiner, sums: &mut [f32]) {
    let width = sums.len();
    for entry in bag {
        for (sum, value) in sums.iter_mut().zip(&table[entry.id * width..][..width]) {
            *sum += value;
        }
    }
    let divisor = match combiner {
        Combiner::Sum => return,
        Combiner::Mean => bag.len() as f32,
        Combiner::SqrtN => (bag.len() as f64).sqrt() as f32,
    };
    for sum in sums {
        *sum /= divisor;
    }
}
