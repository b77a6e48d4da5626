//! How often each number occurs in each row, as a sparse tensor.

use std::collections::BTreeMap;

use super::Sparse;
use crate::support::*;

pub(super) fn register(kernels: &mut Registry) {
    kernels.add("DenseCountSparseOutput", |site| counter(site, 0, dense_rows));
    kernels.add("RaggedCountSparseOutput", |site| counter(site, 1, ragged_rows));
    kernels.add("SparseCountSparseOutput", |site| counter(site, 1, sparse_rows));
}

/// How many rows there are, and the row of each value. None for a vector.
type Rows = Option<(usize, Vec<usize>)>;

fn dense_rows(inputs: &[Tensor]) -> Result<Rows> {
    match *inputs[0].shape() {
        [_] => Ok(None),
        [rows, width] => Ok(Some((rows, (0..rows * width).map(|at| at / width).collect_fallibly()))),
        _ => Err(invalid_argument!("values must be a vector or a matrix, but is {}", inputs[0].describe())),
    }
}

fn ragged_rows(inputs: &[Tensor]) -> Result<Rows> {
    let splits = row_splits(&inputs[0], inputs[1].len(), "splits")?;
    require!(splits.last() == Some(&inputs[1].len()), "splits must end with the number of values");
    let rows = splits.windows(2).enumerate().flat_map(|(row, bounds)| std::iter::repeat_n(row, bounds[1] - bounds[0]));
    Ok(Some((splits.len() - 1, rows.collect_fallibly())))
}

fn sparse_rows(inputs: &[Tensor]) -> Result<Rows> {
    let sparse = Sparse::new(&inputs[0], &inputs[1], &inputs[2])?;
    require!(!sparse.shape.is_empty(), "the sparse tensor must have an axis");
    Ok((sparse.shape.len() > 1).then(|| (sparse.shape[0], sparse.entries().map(|place| place[0]).collect_fallibly())))
}

fn counter(site: &Site<'_>, values_input: usize, rows_of: fn(&[Tensor]) -> Result<Rows>) -> Made {
    let least: i64 = site.attr("minlength")?;
    let limit: i64 = site.attr("maxlength")?;
    let is_binary: bool = site.attr("binary_output")?;
    kernel_with_outputs(move |_, inputs, outputs| {
        let values = &inputs[values_input];
        let weights = &inputs[inputs.len() - 1];
        let rows = rows_of(inputs)?;
        if !weights.is_empty() {
            require_shape(weights, values.shape(), "weights")?;
        }
        let values = widened(values)?;
        require!(values.iter().all(|&value| value >= 0), "values must not be negative");

        let (places, totals): (Vec<(usize, i64)>, Tensor) = typed!(weights.dtype(), T in REAL => {
            let (weights, one) = (weights.as_slice::<T>()?, T::from_count(1));
            let mut totals = BTreeMap::new();
            for (at, &value) in values.iter().enumerate().filter(|&(_, &value)| limit < 0 || value < limit) {
                let total = totals.entry((rows.as_ref().map_or(0, |(_, rows)| rows[at]), value)).or_insert(T::from_count(0));
                *total = if is_binary { one } else { total.plus(weights.get(at).copied().unwrap_or(one)) };
            }
            (totals.keys().copied().collect_fallibly(), Tensor::vector(totals.into_values().collect_fallibly()))
        });

        let largest = places.iter().map(|&(_, value)| value).max().unwrap_or(0);
        let width = if limit >= 0 { limit } else { largest.saturating_add(1).max(least) };
        let skipped = usize::from(rows.is_none());
        let indices =
            places.iter().flat_map(|&(row, value)| [row as i64, value].into_iter().skip(skipped)).collect_fallibly();
        let shape = [rows.map_or(0, |(count, _)| count as i64), width];
        outputs.extend([
            Tensor::from_vec(&[places.len(), 2 - skipped], indices)?,
            totals,
            Tensor::vector(shape[skipped..].to_vec()),
        ]);
        Ok(())
    })
}
