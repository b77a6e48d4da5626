//! Ragged tensors as the elements of variant tensors.

use std::sync::Arc;

use tfgraph_graph_ir::Object;

use super::{nested_splits, uniform_splits};
use crate::support::*;

pub(super) fn register(kernels: &mut Registry) {
    kernels.add("RaggedTensorToVariantGradient", values_gradient);
    kernels.add("RaggedTensorToVariant", to_variant);
    kernels.add("RaggedTensorFromVariant", from_variant);
}

/// A ragged tensor as the element of a variant tensor.
pub(crate) struct Ragged {
    nested: Vec<Vec<usize>>,
    pub(crate) values: Tensor,
}

impl Ragged {
    /// The same rows of other values, which have the same shape.
    pub(crate) fn with_values(&self, values: Tensor) -> Object {
        Arc::new(Self { nested: self.nested.clone(), values })
    }

    fn len(&self) -> usize {
        self.nested.first().map_or_else(|| self.values.shape().first().copied().unwrap_or(0), |splits| splits.len() - 1)
    }

    /// One row, which has one ragged dimension fewer.
    fn row(&self, row: usize) -> Result<Self> {
        let (mut run, mut nested) = (self.nested[0][row]..self.nested[0][row + 1], Vec::new());
        for splits in &self.nested[1..] {
            leave_headroom(run.len() * size_of::<usize>())?;
            nested.push(splits[run.start..=run.end].iter().map(|split| split - splits[run.start]).collect_fallibly());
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
            leave_headroom(size_of::<Ragged>())?;
            let element = if splits.is_empty() {
                let values = values.rows(row..row + 1)?.reshaped(&values.shape()[1..])?;
                Ragged { nested: Vec::new(), values }
            } else {
                whole.row(row)?
            };
            rows.push(Arc::new(element));
        }
        Ok(Tensor::vector(rows))
    })
}

/// An element of a variant tensor with `outer_rank` axes, if it fits into a whole of this dtype and ragged rank.
fn element(object: &Object, dtype: DType, outer_rank: usize, rank: usize) -> Result<&Ragged> {
    let part: &Ragged = object.downcast_ref().ok_or_else(|| invalid_argument!("the variant is not a ragged tensor"))?;
    let (own_dtype, own_rank) = (part.values.dtype(), part.nested.len());
    let fits = own_dtype == dtype && own_rank + outer_rank == rank.max(usize::from(outer_rank > 0));
    require!(fits, "elements of {own_dtype} and ragged rank {own_rank} do not give {dtype} of ragged rank {rank}");
    Ok(part)
}

/// The row splits for rows of these lengths.
fn running_sums(dtype: DType, lengths: impl Iterator<Item = usize>) -> Result<Tensor> {
    let sums = [0].into_iter().chain(lengths).scan(0usize, |sum, len| {
        *sum = sum.saturating_add(len);
        Some(*sum)
    });
    index_vector(dtype, &sums.collect_fallibly())
}

fn from_variant(site: &Site<'_>) -> Made {
    let rank = site.outputs.len() - 1;
    let dtype = site.attr::<DType>("Tvalues")?;
    let splits_dtype = site.attr::<DType>("Tsplits")?;
    kernel_with_outputs(move |context, inputs, outputs| {
        let outer = inputs[0].shape();
        let objects = inputs[0].as_slice::<Object>()?.iter();
        let parts = objects.map(|object| element(object, dtype, outer.len(), rank)).try_collect_fallibly()?;
        let values: Vec<_> = parts.iter().map(|part| part.values.clone()).collect_fallibly();
        if rank == 0 {
            let stacked = if values.is_empty() {
                context.zeros(dtype, &[0])?
            } else {
                crate::ops::array::join::stack(context, &values, 0)?
            };
            let shape = joined(&[outer, &stacked.shape()[1..]]);
            outputs.push(stacked.reshaped(&shape)?);
            return Ok(());
        }
        require!(outer.len() <= rank, "a variant of shape {outer:?} does not give ragged rank {rank}");
        for axis in 1..outer.len() {
            outputs.push(uniform_splits(context, splits_dtype, outer, axis)?);
        }
        if !outer.is_empty() {
            outputs.push(running_sums(splits_dtype, parts.iter().map(|part| part.len()))?);
        }
        for level in 0..rank - outer.len() {
            let rows = parts.iter().flat_map(|part| part.nested[level].windows(2));
            outputs.push(running_sums(splits_dtype, rows.map(|bounds| bounds[1] - bounds[0]))?);
        }
        outputs.push(if values.is_empty() { context.zeros(dtype, &[0])? } else { concatenate(context, &values, 0)? });
        Ok(())
    })
}

/// The values of all rows. A row that holds no ragged tensor has had no gradient, and gives zeros.
fn values_gradient(site: &Site<'_>) -> Made {
    let dtype = site.outputs[0].dtype;
    kernel(move |context, inputs| {
        let shape = shape_vector(&inputs[2], "dense_values_shape")?;
        let rows = inputs[0].as_slice::<Object>()?;
        let mut out = context.zeros(dtype, &shape)?;
        let is_whole = inputs[0].rank() == 0;
        let splits =
            if is_whole { vec![0] } else { row_splits(&inputs[1], shape.first().copied().unwrap_or(0), "row_splits")? };
        require!(is_whole || splits.len() > rows.len(), "row_splits must have an end for each of {} rows", rows.len());

        let row_bytes = product(shape.get(1..).unwrap_or_default()) * dtype.size();
        for (row, &start) in rows.iter().zip(&splits) {
            let Some(Ragged { values, .. }) = row.downcast_ref() else { continue };
            let target = out.bytes_mut()?[start * row_bytes..]
                .get_mut(..values.bytes().len())
                .filter(|_| values.dtype() == dtype);
            let target =
                target.ok_or_else(|| invalid_argument!("{} does not fit in {dtype}{shape:?}", values.describe()))?;
            target.copy_from_slice(values.bytes());
        }
        Ok(out)
    })
}
