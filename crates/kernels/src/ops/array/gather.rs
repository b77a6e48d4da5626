//! Reading at listed indices.

use crate::support::*;

pub(super) fn register(kernels: &mut Registry) {
    kernels.add("Gather", |_| kernel(|context, inputs| gather(context, &inputs[0], &inputs[1], Some(0), 0)));
    kernels.add("GatherV2", |site| {
        let batch_dims: i64 = site.attr("batch_dims")?;
        kernel(move |context, inputs| {
            let axis = Some(scalar_int(&inputs[2], "axis")?);
            gather(context, &inputs[0], &inputs[1], axis, batch_dims)
        })
    });
    kernels.add("GatherNd", |site| {
        let ignore_bad = ignores_bad_indices(site);
        kernel(move |context, inputs| gather_nd(context, &inputs[0], &inputs[1], ignore_bad))
    });
}

pub(crate) fn ignores_bad_indices(site: &Site<'_>) -> bool {
    site.attr::<&str>("bad_indices_policy") == Ok("IGNORE")
}

/// Gathers along `axis`, by default the first after the batch dimensions.
pub(crate) fn gather(
    context: &Context<'_>,
    params: &Tensor,
    indices: &Tensor,
    axis: Option<i64>,
    batch_dims: i64,
) -> Result<Tensor> {
    let batch_rank = if batch_dims < 0 { resolve_axis(batch_dims, indices.rank())? } else { batch_dims as usize };
    let axis = resolve_axis(axis.unwrap_or(batch_rank as i64), params.rank())?;
    require!(
        batch_rank <= axis && indices.shape().starts_with(&params.shape()[..batch_rank]),
        "params {:?} and indices {:?} must share {batch_rank} batch dimensions before axis {axis}",
        params.shape(),
        indices.shape()
    );
    let picks = &indices.shape()[batch_rank..];
    let shape = joined(&[&params.shape()[..axis], picks, &params.shape()[axis + 1..]]);
    if element_count(&shape)? == 0 {
        return context.allocate(params.dtype(), &shape);
    }
    let [outer, len, inner] = around(params.shape(), axis);
    let listed = indices_below(indices, len, "indices")?;
    match (outer, &listed[..]) {
        // A copy of a few elements is cheaper than keeping `params` from being written in place.
        (1, &[only]) if inner * params.dtype().size() <= 16 => return params.section(only * inner, &shape),
        (1, _) => return take_rows(context, params, &listed, &shape),
        _ => {}
    }
    let (per_batch, mut rows) =
        (product(&params.shape()[batch_rank..axis]), room_for(context, outer * product(picks))?);
    for (batch, listed) in listed.chunks_exact(product(picks)).enumerate() {
        for block in batch * per_batch..(batch + 1) * per_batch {
            rows.extend(listed.iter().map(|index| block * len + index));
        }
    }
    take_rows(context, params, &rows, &shape)
}

/// The rows that coordinates select in a tensor.
pub(super) struct Selected<'a> {
    pub(super) rows: Vec<usize>,
    /// How the coordinates are arranged.
    pub(super) outer: &'a [usize],
    pub(super) row_shape: &'a [usize],
}

/// The last axis of `indices` holds coordinates into the leading axes of `shape`.
pub(super) fn select_rows<'a>(
    context: &Context<'_>,
    indices: &'a Tensor,
    shape: &'a [usize],
    ignore_bad: bool,
) -> Result<Selected<'a>> {
    let Some((&depth, outer)) = indices.shape().split_last().filter(|(depth, _)| **depth <= shape.len()) else {
        return Err(invalid_argument!(
            "indices of shape {:?} are not coordinates into shape {shape:?}",
            indices.shape()
        ));
    };
    let (coordinates, mut rows) = (widened(indices)?, repeated(context, 0, product(outer))?);
    for (at, (row, place)) in rows.iter_mut().zip(coordinates.chunks_exact(depth.max(1))).enumerate() {
        let found = place
            .iter()
            .zip(shape)
            .try_fold(0, |row, (&index, &size)| ((index as u64) < size as u64).then(|| row * size + index as usize));
        require!(
            found.is_some() || ignore_bad,
            "indices{:?} = {place:?} does not index into shape {shape:?}",
            unravel(at, outer)
        );
        *row = found.unwrap_or(NO_ROW);
    }
    Ok(Selected { rows, outer, row_shape: &shape[depth..] })
}

pub(crate) fn gather_nd(context: &Context<'_>, params: &Tensor, indices: &Tensor, ignore_bad: bool) -> Result<Tensor> {
    require_min_rank(params, 1, "params")?;
    let selected = select_rows(context, indices, params.shape(), ignore_bad)?;
    take_rows(context, params, &selected.rows, &joined(&[selected.outer, selected.row_shape]))
}
