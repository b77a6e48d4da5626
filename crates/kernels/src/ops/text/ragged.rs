//! Ragged tensors: flat values under nested row splits.

use std::ops::Range;
use std::sync::Arc;

use tfgraph_graph_ir::Object;

use super::sparse::nested_indices;
use crate::support::*;

pub(super) fn register(kernels: &mut Registry) {
    kernels.add("RaggedTensorToSparse", |_| kernel_with_outputs(to_sparse));
    kernels.add("RaggedTensorToTensor", to_dense);
    kernels.add("RaggedGather", gather);
    kernels.add("RaggedTensorToVariant", to_variant);
    kernels.add("RaggedTensorFromVariant", from_variant);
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

fn to_dense(site: &Site<'_>) -> Made {
    let kinds: Vec<&str> = site.attr("row_partition_types")?;
    let states_rows = kinds.first() == Some(&"FIRST_DIM_SIZE");
    let by_ids: Vec<_> = kinds[usize::from(states_rows)..].iter().map(|&kind| kind == "VALUE_ROWIDS").collect();
    let is_valid = kinds.len() + 3 == site.inputs.len()
        && by_ids.first().is_some_and(|&by_ids| states_rows || !by_ids)
        && kinds[usize::from(states_rows)..].iter().all(|&kind| kind == "VALUE_ROWIDS" || kind == "ROW_SPLITS");
    require!(is_valid, "row_partition_types {kinds:?} do not describe the partition tensors");
    kernel(move |context, inputs| {
        let (values, partitions) = (&inputs[1], &inputs[3 + usize::from(states_rows)..]);
        require_min_rank(values, 1, "values")?;
        let (rank, row) = (by_ids.len() + values.rank(), &values.shape()[1..]);
        let wanted = if inputs[0].rank() == 0 { Ints::from_elem(-1, rank) } else { inputs[0].to_i64s()? };
        require!(wanted.len() == rank, "the shape {wanted:?} must have rank {rank}");
        let fits =
            wanted[by_ids.len() + 1..].iter().zip(row).all(|(&wanted, &size)| wanted < 0 || wanted as usize == size);
        require!(fits, "the shape {wanted:?} does not fit values of shape {:?}", values.shape());

        let rows = if states_rows {
            scalar_size(&inputs[3], "the number of rows")?
        } else {
            partitions[0].len().saturating_sub(1)
        };
        let mut shape = Shape::from_slice(&[usize::try_from(wanted[0]).unwrap_or(rows)]);
        // Where each row of the present level lies in the result, unless it is cut off.
        let mut places = room_for(context, rows)?;
        places.extend((0..rows).map(|row| if row < shape[0] { row } else { NO_ROW }));
        for ((partition, &by_ids), &wanted) in partitions.iter().zip(&by_ids).zip(&wanted[1..]) {
            let splits = if by_ids {
                splits_of_ids(partition, places.len())?
            } else {
                row_splits(partition, isize::MAX as usize, "row splits")?
            };
            require!(splits.len() == places.len() + 1, "{} row splits do not fit {} rows", splits.len(), places.len());
            let lengths = splits.windows(2).map(|bounds| bounds[1] - bounds[0]);
            let width = usize::try_from(wanted).unwrap_or_else(|_| lengths.clone().max().unwrap_or(0));
            shape.push(width);
            element_count(&shape)?;
            let mut deeper = room_for(context, splits[places.len()])?;
            for (&place, len) in places.iter().zip(lengths) {
                deeper
                    .extend((0..len).map(|at| if place != NO_ROW && at < width { place * width + at } else { NO_ROW }));
            }
            places = deeper;
        }
        require!(
            places.len() <= values.shape()[0],
            "the partitions cover {} values, but there are {}",
            places.len(),
            values.shape()[0]
        );
        View::broadcast(inputs[2].shape(), row).map_err(|error| error.about("default_value"))?;
        let mut out = context.writable(broadcast_to(context, &inputs[2], &joined(&[&shape, row]))?)?;
        update_rows(&mut out, &places, product(row), values, Update::Assign).map(|()| out)
    })
}

fn splits_of_ids(ids: &Tensor, rows: usize) -> Result<Vec<usize>> {
    let ids = indices_below(ids, rows, "value_rowids")?;
    require!(ids.is_sorted(), "value_rowids must not fall");
    Ok((0..=rows).map(|row| ids.partition_point(|&id| id < row)).collect())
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
        let mut runs: Vec<Range<usize>> =
            indices_below(indices, nested[0].len() - 1, "indices")?.into_iter().map(|row| row..row + 1).collect();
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
        take_rows(context, values, &rows, &resized(values.shape(), 0, rows.len())).map(|values| outputs.push(values))
    })
}

/// A ragged tensor as the element of a variant tensor.
struct Ragged {
    nested: Vec<Vec<usize>>,
    values: Tensor,
}

impl Ragged {
    fn len(&self) -> usize {
        self.nested.first().map_or_else(|| self.values.shape().first().copied().unwrap_or(0), |splits| splits.len() - 1)
    }

    /// One row, which has one ragged dimension fewer.
    fn row(&self, row: usize) -> Result<Self> {
        let (mut run, mut nested) = (self.nested[0][row]..self.nested[0][row + 1], Vec::new());
        for splits in &self.nested[1..] {
            nested.push(splits[run.start..=run.end].iter().map(|split| split - splits[run.start]).collect());
            run = splits[run.start]..splits[run.end];
        }
        Ok(Self { nested, values: self.values.rows(run)? })
    }
}

fn to_variant(site: &Site<'_>) -> Made {
    let by_row: bool = site.attr("batched_input")?;
    kernel(move |context, inputs| {
        let (splits, values) = (&inputs[..inputs.len() - 1], &inputs[inputs.len() - 1]);
        let nested = if splits.is_empty() && !by_row { Vec::new() } else { nested_splits(splits, values)? };
        let whole = Ragged { nested, values: values.clone() };
        if !by_row {
            return Ok(Tensor::handle(DType::Variant, Arc::new(whole)));
        }
        let mut rows = room_for::<Object>(context, whole.len())?;
        for row in 0..whole.len() {
            let dense_row = || {
                Ok(Ragged { nested: Vec::new(), values: values.rows(row..row + 1)?.reshaped(&values.shape()[1..])? })
            };
            rows.push(Arc::new(if splits.is_empty() { dense_row() } else { whole.row(row) }?));
        }
        Ok(Tensor::vector(rows))
    })
}

fn from_variant(site: &Site<'_>) -> Made {
    let (rank, dtype, splits_dtype) =
        (site.outputs.len() - 1, site.attr::<DType>("Tvalues")?, site.attr::<DType>("Tsplits")?);
    kernel_with_outputs(move |context, inputs, outputs| {
        let outer = inputs[0].shape();
        let parts = inputs[0].as_slice::<Object>()?.iter().map(|object| {
            let part = object
                .downcast_ref::<Ragged>()
                .ok_or_else(|| invalid_argument!("the variant is not a ragged tensor"))?;
            let fits = part.values.dtype() == dtype
                && part.nested.len() + outer.len() == rank.max(usize::from(!outer.is_empty()));
            require!(
                fits,
                "elements of {} and ragged rank {} do not give {dtype} of ragged rank {rank}",
                part.values.dtype(),
                part.nested.len()
            );
            Ok(part)
        });
        let parts = parts.collect::<Result<Vec<_>>>()?;
        let values: Vec<_> = parts.iter().map(|part| part.values.clone()).collect();
        if rank == 0 {
            let stacked = if values.is_empty() {
                context.zeros(dtype, &[0])?
            } else {
                crate::ops::array::join::stack(context, &values, 0)?
            };
            let shape = joined(&[outer, &stacked.shape()[1..]]);
            return stacked.reshaped(&shape).map(|values| outputs.push(values));
        }
        require!(outer.len() <= rank, "a variant of shape {outer:?} does not give ragged rank {rank}");
        for axis in 1..outer.len() {
            outputs.push(uniform_splits(context, splits_dtype, outer, axis)?);
        }
        let running_sums = |lengths: &mut dyn Iterator<Item = usize>| {
            let sums = [0].into_iter().chain(lengths).scan(0usize, |sum, len| {
                *sum = sum.saturating_add(len);
                Some(*sum)
            });
            index_vector(splits_dtype, &sums.collect::<Vec<_>>())
        };
        if !outer.is_empty() {
            outputs.push(running_sums(&mut parts.iter().map(|part| part.len()))?);
        }
        for level in 0..rank - outer.len() {
            outputs.push(running_sums(
                &mut parts.iter().flat_map(|part| part.nested[level].windows(2)).map(|bounds| bounds[1] - bounds[0]),
            )?);
        }
        outputs.push(if values.is_empty() { context.zeros(dtype, &[0])? } else { concatenate(context, &values, 0)? });
        Ok(())
    })
}

/// The row splits that stand for one axis of a dense shape.
fn uniform_splits(context: &Context<'_>, dtype: DType, shape: &[usize], axis: usize) -> Result<Tensor> {
    let mut splits = room_for(context, product(&shape[..axis]) + 1)?;
    splits.extend((0..=product(&shape[..axis])).map(|row| row * shape[axis]));
    index_vector(dtype, &splits)
}
