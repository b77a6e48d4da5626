//! Moving the entries of sparse tensors: filling, reshaping, ordering, cutting and joining.

use super::Sparse;
use crate::support::*;

pub(super) fn register(kernels: &mut Registry) {
    kernels.add("SparseToDense", to_dense);
    kernels.add("SparseReshape", |_| kernel_with_outputs(reshape));
    kernels.add("SparseReorder", |_| kernel_with_outputs(reorder));
    kernels.add("SparseFillEmptyRows", |_| kernel_with_outputs(fill_empty_rows));
    kernels.add("SparseFillEmptyRowsGrad RaggedFillEmptyRowsGrad", |_| kernel_with_outputs(fill_empty_rows_gradient));
    kernels.add("SparseSlice", |_| kernel_with_outputs(slice));
    kernels.add("SparseSplit", split);
    kernels.add("SparseConcat", concat);
}

fn to_dense(site: &Site<'_>) -> Made {
    let validates: bool = site.attr("validate_indices")?;
    kernel(move |context, inputs| {
        let indices = match *inputs[0].shape() {
            [] | [_] => inputs[0].clone().reshaped(&[inputs[0].len(), 1])?,
            _ => inputs[0].clone(),
        };
        let values = if inputs[2].rank() == 0 {
            broadcast_to(context, &inputs[2], &indices.shape()[..1])?
        } else {
            inputs[2].clone()
        };
        let sparse = Sparse::new(&indices, &values, &inputs[1])?;
        require_rank(&inputs[3], 0, "default_value")?;
        let mut out = filled(context, &sparse.shape, &inputs[3])?;
        let flat = sparse.flat_indices(|_| true);
        if let Some(at) = (1..flat.len()).find(|&at| validates && flat[at - 1] >= flat[at]) {
            return Err(invalid_argument!("indices[{at}] = {:?} is out of order or repeated", sparse.place(at)));
        }
        update_rows(&mut out, &flat, 1, &values, Update::Assign).map(|()| out)
    })
}

fn reshape(_: &Context<'_>, inputs: &mut [Tensor], outputs: &mut Vec<Tensor>) -> Result<()> {
    let [count, _] = sizes(&inputs[0], "indices")?;
    let old = shape_vector(&inputs[1], "input_shape")?;
    let sizes = int_vector(&inputs[2], "new_shape")?;
    let mut new: Shape = sizes.iter().map(|size| size.unsigned_abs() as usize).collect();
    let open: Shape = (0..new.len()).filter(|&axis| sizes[axis] < 0).collect();
    if let ([axis], stated @ 1..) = (&open[..], element_count(&new)?) {
        new[*axis] = product(&old) / stated;
    }
    let fits = open.len() <= 1 && sizes.iter().all(|&size| size >= -1) && element_count(&new)? == product(&old);
    require!(fits, "cannot reshape a sparse tensor of shape {old:?} into {sizes:?}");
    require_shape(&inputs[0], &[count, old.len()], "indices")?;
    let indices = if new == old {
        take(&mut inputs[0])
    } else {
        let flat = Sparse::new(&inputs[0], &Tensor::zeros(DType::U8, &[count])?, &inputs[1])?.flat_indices(|_| true);
        let places = flat.into_iter().flat_map(|flat| unravel(flat, &new)).collect_fallibly();
        index_tensor(DType::I64, &[count, new.len()], &places)?
    };
    outputs.extend([indices, index_vector(DType::I64, &new)?]);
    Ok(())
}

fn reorder(context: &Context<'_>, inputs: &mut [Tensor], outputs: &mut Vec<Tensor>) -> Result<()> {
    outputs.extend(Sparse::new(&inputs[0], &inputs[1], &inputs[2])?.ordered(context)?.into_iter().take(2));
    Ok(())
}

fn fill_empty_rows(context: &Context<'_>, inputs: &mut [Tensor], outputs: &mut Vec<Tensor>) -> Result<()> {
    let sparse = Sparse::new(&inputs[0], &inputs[1], &inputs[2])?;
    require!(!sparse.shape.is_empty(), "dense_shape must not be empty");
    require_rank(&inputs[3], 0, "default_value")?;
    // The number of each row's entries, and then where its next one goes. An empty row gets one.
    let mut next = repeated(context, 0, sparse.shape[0])?;
    for place in sparse.entries() {
        next[place[0]] += 1;
    }
    let is_empty = next.iter().map(|&count| count == 0).collect_fallibly();
    let mut total: usize = 0;
    for next in &mut next {
        let count = std::mem::replace(next, total);
        total += count.max(1);
    }

    let rank = sparse.shape.len();
    let mut places = repeated(context, 0, total.saturating_mul(rank))?;
    let mut sources = fallible_vec(NO_ROW, total);
    let mut targets = Vec::new();
    for (row, at) in next.iter().enumerate() {
        places[at * rank] = row;
    }
    for (entry, place) in sparse.entries().enumerate() {
        let at = next[place[0]];
        next[place[0]] += 1;
        places[at * rank..][..rank].copy_from_slice(place);
        sources[at] = entry;
        targets.push_fallibly(at);
    }
    outputs.push(index_tensor(DType::I64, &[total, rank], &places)?);
    outputs.push(take_rows_or(context, &inputs[1], &sources, &[total], &inputs[3])?);
    outputs.extend([Tensor::vector(is_empty), index_vector(DType::I64, &targets)?]);
    Ok(())
}

fn fill_empty_rows_gradient(context: &Context<'_>, inputs: &mut [Tensor], outputs: &mut Vec<Tensor>) -> Result<()> {
    let [count] = sizes(&inputs[0], "reverse_index_map")?;
    let [total] = sizes(&inputs[1], "grad_values")?;
    let targets = indices_below(&inputs[0], total, "reverse_index_map")?;
    let mut filled_in = fallible_vec(0, total);
    for &at in &targets {
        filled_in[at] = NO_ROW;
    }
    let mut of_default = Tensor::zeros(inputs[1].dtype(), &[])?;
    update_rows(&mut of_default, &filled_in, 1, &inputs[1], Update::Add)?;
    outputs.extend([take_rows(context, &inputs[1], &targets, &[count])?, of_default]);
    Ok(())
}

fn slice(context: &Context<'_>, inputs: &mut [Tensor], outputs: &mut Vec<Tensor>) -> Result<()> {
    let start = int_vector(&inputs[3], "start")?;
    let size = int_vector(&inputs[4], "size")?;
    let sparse = Sparse::new(&inputs[0], &inputs[1], &inputs[2])?;
    outputs.extend(sparse.slice(context, &start, &size)?);
    Ok(())
}

fn split(site: &Site<'_>) -> Made {
    let count = site.outputs.len() / 3;
    kernel_with_outputs(move |context, inputs, outputs| {
        let sparse = Sparse::new(&inputs[1], &inputs[2], &inputs[3])?;
        let axis = resolve_axis(scalar_int(&inputs[0], "split_dim")?, sparse.shape.len())?;
        let whole = sparse.shape[axis];
        require!(count <= whole, "an axis of size {whole} cannot be split into {count}");
        let mut start = vec![0; sparse.shape.len()];
        let mut size = inputs[3].to_i64s()?;
        let mut parts = Vec::new();
        for part in 0..count {
            size[axis] = (whole / count + usize::from(part < whole % count)) as i64;
            parts.push(sparse.slice(context, &start, &size)?);
            start[axis] += size[axis];
        }
        outputs.extend((0..3).flat_map(|component| parts.iter().map(move |part| part[component].clone())));
        Ok(())
    })
}

fn concat(site: &Site<'_>) -> Made {
    let axis: i64 = site.attr("concat_dim")?;
    kernel_with_outputs(move |context, inputs, outputs| {
        let count = inputs.len() / 3;
        let parts = (0..count)
            .map(|part| Sparse::new(&inputs[part], &inputs[count + part], &inputs[2 * count + part]))
            .collect::<Result<Vec<_>>>()?;
        let axis = resolve_axis(axis, parts[0].shape.len())?;
        let (mut shape, mut places) = (resized(&parts[0].shape, axis, 0), Vec::new());
        for part in &parts {
            let fits = part.shape.len() == shape.len() && resized(&part.shape, axis, shape[axis]) == shape;
            require!(fits, "shapes may differ only in axis {axis}, but are {:?} and {:?}", parts[0].shape, part.shape);
            places.extend_fallibly(
                part.entries().flat_map(|place| resized(place, axis, place[axis].saturating_add(shape[axis]))),
            );
            shape[axis] = shape[axis].saturating_add(part.shape[axis]);
        }
        let values = concatenate(context, &inputs[count..2 * count], 0)?;
        outputs.extend(Sparse { places, values: &values, shape }.ordered(context)?);
        Ok(())
    })
}
