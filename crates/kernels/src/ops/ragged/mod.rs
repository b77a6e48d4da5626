//! Ragged tensors: flat values under nested row splits.

mod dense;
pub(crate) mod variant;

use std::ops::Range;

use crate::ops::sparse::nested_indices;
use crate::support::*;

pub(super) fn register(kernels: &mut Registry) {
    kernels.add("RaggedFillEmptyRows", fill_empty_rows);
    kernels.add("RaggedTensorToSparse", |_| kernel_with_outputs(to_sparse));
    kernels.add("RaggedTensorToTensor", dense::to_dense);
    kernels.add("RaggedGather", gather);
    variant::register(kernels);
}

/// Row splits, outermost first, each of which covers the rows of the next.
fn nested_splits(tensors: &[Tensor], values: &Tensor) -> Result<Vec<Vec<usize>>> {
    require_min_rank(values, 1, "the flat values")?;
    let (mut nested, mut rows) = (vec![Vec::new(); tensors.len()], values.shape()[0]);
    for (splits, tensor) in nested.iter_mut().zip(tensors).rev() {
        *splits = row_splits(tensor, rows, "row splits")?;
        require!(splits.last() == Some(&rows), "row splits {tensor:.16} must end with {rows}");
        rows = splits.len() - 1;
    }
    Ok(nested)
}

fn to_sparse(_: &Context<'_>, inputs: &mut [Tensor], outputs: &mut Vec<Tensor>) -> Result<()> {
    let (splits, values) = (&inputs[..inputs.len() - 1], &inputs[inputs.len() - 1]);
    let nested = nested_splits(splits, values)?;
    let outer = resized(values.shape(), 0, nested[0].len() - 1);
    let [indices, shape] = nested_indices(&nested.iter().map(Vec::as_slice).collect::<Vec<_>>(), &outer)?;
    outputs.extend([indices, values.clone().reshaped(&[values.len()])?, shape]);
    Ok(())
}

fn gather(site: &Site<'_>) -> Made {
    let output_rank = site.outputs.len() - 1;
    kernel_with_outputs(move |context, inputs, outputs| {
        let [splits @ .., values, indices] = &*inputs else {
            return Err(invalid_argument!("expected splits, values and indices"));
        };
        let (nested, dtype) = (nested_splits(splits, values)?, splits[0].dtype());
        require!(
            nested.len() + indices.rank() == output_rank + 1,
            "indices of shape {:?} do not give ragged rank {output_rank}",
            indices.shape()
        );
        for axis in 1..indices.rank() {
            outputs.push(uniform_splits(context, dtype, indices.shape(), axis)?);
        }
        let mut runs: Vec<Range<usize>> = indices_below(indices, nested[0].len() - 1, "indices")?
            .into_iter()
            .map(|row| row..row + 1)
            .collect_fallibly();
        for (level, splits) in nested.iter().enumerate() {
            let mut gathered = room_for(context, runs.iter().map(Range::len).sum::<usize>() + 1)?;
            gathered.push(0);
            for run in &mut runs {
                let base = gathered[gathered.len() - 1];
                gathered.extend(run.clone().map(|row| base + splits[row + 1] - splits[run.start]));
                *run = splits[run.start]..splits[run.end];
            }
            // A scalar index leaves no outermost dimension.
            if level > 0 || indices.rank() > 0 {
                outputs.push(index_vector(dtype, &gathered)?);
            }
        }
        let mut rows = room_for(context, runs.iter().map(Range::len).sum())?;
        rows.extend(runs.into_iter().flatten());
        outputs.push(take_rows(context, values, &rows, &resized(values.shape(), 0, rows.len()))?);
        Ok(())
    })
}

/// The row splits that stand for one axis of a dense shape.
fn uniform_splits(context: &Context<'_>, dtype: DType, shape: &[usize], axis: usize) -> Result<Tensor> {
    let mut splits = room_for(context, product(&shape[..axis]) + 1)?;
    splits.extend((0..=product(&shape[..axis])).map(|row| row * shape[axis]));
    index_vector(dtype, &splits)
}

/// Row ids are the indices of a sparse vector.
fn fill_empty_rows(site: &Site<'_>) -> Made {
    let sparse = Delegate::renamed(site, "SparseFillEmptyRows", |node| node)?;
    kernel_with_outputs(move |context, inputs, outputs| {
        let [count] = sizes(&inputs[0], "value_rowids")?;
        require_rank(&inputs[2], 0, "nrows")?;
        inputs[0] = take(&mut inputs[0]).reshaped(&[count, 1])?;
        inputs[2] = take(&mut inputs[2]).reshaped(&[1])?;
        outputs.extend(sparse.run(context, &*inputs)?);
        let filled = outputs[1].len();
        outputs[0] = take(&mut outputs[0]).reshaped(&[filled])?;
        Ok(())
    })
}
