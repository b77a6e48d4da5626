//! Joining tensors and cutting them apart.

use crate::support::*;

pub(super) fn register(kernels: &mut Registry) {
    kernels.add("ParallelConcat", |_| kernel(|context, inputs| concatenate(context, inputs, 0)));
    kernels.add("Concat", |_| kernel(|context, inputs| concatenate(context, &inputs[1..], inputs[0].to_i64()?)));
    kernels.add("ConcatV2", |_| {
        kernel(|context, inputs| {
            let (parts, axis) = inputs.split_at(inputs.len() - 1);
            concatenate(context, parts, axis[0].to_i64()?)
        })
    });
    kernels.add("Pack", |site| {
        let axis = site.attr("axis")?;
        kernel(move |context, inputs| stack(context, inputs, axis))
    });
    kernels.add("Unpack", unpack);
    kernels.add("Split", split);
    kernels.add("SplitV", split_by_sizes);
    kernels.add("DynamicPartition", dynamic_partition);
    kernels.add("DynamicStitch ParallelDynamicStitch", |_| kernel(dynamic_stitch));
}

/// Joins tensors of one shape, of which there is at least one, along a new axis.
pub(crate) fn stack(context: &Context<'_>, parts: &[Tensor], axis: i64) -> Result<Tensor> {
    let first = parts[0].shape();
    if let Some(index) = parts.iter().position(|part| !part.shape().iter().eq(first)) {
        return Err(invalid_argument!(
            "shapes must match, but element 0 has {first:?} and element {index} has {:?}",
            parts[index].shape()
        ));
    }
    let (before, after) = first.split_at(resolve_axis(axis, first.len() + 1)?);
    let shape = joined(&[before, &[parts.len()], after]);
    match parts {
        [only] => only.clone().reshaped(&shape),
        _ => interleave(context, parts[0].dtype(), parts, product(before), &shape),
    }
}

/// The range of an axis, as a tensor of `shape`.
fn piece(context: &Context<'_>, x: &Tensor, axis: usize, start: usize, len: usize, shape: &[usize]) -> Result<Tensor> {
    match around(x.shape(), axis) {
        [1, _, inner] => x.section(start * inner, shape),
        sizes => read_view(context, x, &View::of(&sizes).narrowed(1, start, len), shape),
    }
}

fn unpack(site: &Site<'_>) -> Made {
    let count = site.outputs.len();
    let axis: i64 = site.attr("axis")?;
    kernel_with_outputs(move |context, inputs, outputs| {
        let x = &inputs[0];
        let axis = resolve_axis(axis, x.rank())?;
        require!(x.shape()[axis] == count, "axis {axis} of shape {:?} must have size {count}", x.shape());
        let shape = joined(&[&x.shape()[..axis], &x.shape()[axis + 1..]]);
        (0..count).try_for_each(|index| piece(context, x, axis, index, 1, &shape).map(|piece| outputs.push(piece)))
    })
}

fn split(site: &Site<'_>) -> Made {
    let count = site.outputs.len();
    kernel_with_outputs(move |context, inputs, outputs| {
        let x = &inputs[1];
        let axis = resolve_axis(scalar_int(&inputs[0], "split_dim")?, x.rank())?;
        require!(
            x.shape()[axis].is_multiple_of(count),
            "axis {axis} of shape {:?} does not split evenly into {count}",
            x.shape()
        );
        let len = x.shape()[axis] / count;
        let shape = resized(x.shape(), axis, len);
        (0..count)
            .try_for_each(|index| piece(context, x, axis, index * len, len, &shape).map(|piece| outputs.push(piece)))
    })
}

fn split_by_sizes(site: &Site<'_>) -> Made {
    let count = site.outputs.len();
    kernel_with_outputs(move |context, inputs, outputs| {
        let x = &inputs[0];
        let axis = resolve_axis(inputs[2].to_i64()?, x.rank())?;
        require_shape(&inputs[1], &[count], "size_splits")?;
        let (mut sizes, whole) = (inputs[1].to_i64s()?, x.shape()[axis] as i64);
        let total = |sizes: &[i64]| sizes.iter().fold(0i64, |total, &size| total.saturating_add(size.max(0)));
        if let Some(open) = sizes.iter().position(|&size| size == -1) {
            sizes[open] = whole - total(&sizes);
        }
        let fits = sizes.iter().all(|&size| size >= 0) && total(&sizes) == whole;
        require!(
            fits,
            "size_splits {:.16} must add up to {whole}, the size of axis {axis}, with at most one -1",
            inputs[1]
        );
        let mut start = 0;
        for len in sizes.into_iter().map(|size| size as usize) {
            outputs.push(piece(context, x, axis, start, len, &resized(x.shape(), axis, len))?);
            start += len;
        }
        Ok(())
    })
}

/// The shape of the rows of `data`, which has one for each of `indices`.
pub(crate) fn row_shape<'a>(data: &'a Tensor, indices: &Tensor) -> Result<&'a [usize]> {
    let row = data.shape().strip_prefix(indices.shape());
    row.ok_or_else(|| {
        invalid_argument!(
            "the shape of the data, {:?}, must start with that of its indices, {:?}",
            data.shape(),
            indices.shape()
        )
    })
}

fn dynamic_partition(site: &Site<'_>) -> Made {
    let count = site.outputs.len();
    kernel_with_outputs(move |context, inputs, outputs| {
        let row = row_shape(&inputs[0], &inputs[1])?;
        let mut members = vec![Vec::new(); count];
        for (at, partition) in indices_below(&inputs[1], count, "partitions")?.into_iter().enumerate() {
            members[partition].push_fallibly(at);
        }
        for rows in members {
            outputs.push(take_rows(context, &inputs[0], &rows, &joined(&[&[rows.len()], row]))?);
        }
        Ok(())
    })
}

fn dynamic_stitch(context: &Context<'_>, inputs: &mut [Tensor]) -> Result<Tensor> {
    let (indices, data) = inputs.split_at(inputs.len() / 2);
    let row = row_shape(&data[0], &indices[0])?;
    let places =
        indices.iter().map(|indices| indices_below(indices, 1 << 31, "indices")).collect::<Result<Vec<_>>>()?;
    let count = places.iter().flatten().max().map_or(0, |last| last + 1);
    let mut out = context.zeros(data[0].dtype(), &joined(&[&[count], row]))?;
    for ((data, indices), places) in data.iter().zip(indices).zip(&places) {
        require_shape(data, &joined(&[indices.shape(), row]), "data")?;
        update_rows(&mut out, places, product(row), data, Update::Assign)?;
    }
    Ok(out)
}
