//! Writing at listed indices.

use super::gather::{ignores_bad_indices, select_rows};
use crate::support::*;

pub(super) fn register(kernels: &mut Registry) {
    kernels.add("ScatterNd", |site| {
        let update = if site.outputs[0].dtype == DType::String { Update::Assign } else { Update::Add };
        let ignore_bad = ignores_bad_indices(site);
        kernel(move |context, inputs| {
            let mut out = context.zeros(inputs[1].dtype(), &shape_vector(&inputs[2], "shape")?)?;
            scatter_nd(context, &mut out, &inputs[0], &inputs[1], update, ignore_bad)?;
            Ok(out)
        })
    });
    kernels.add(
        "TensorScatterUpdate TensorScatterAdd TensorScatterSub TensorScatterMin TensorScatterMax ScatterNdNonAliasingAdd",
        |site| {
            let update = Update::named(site.node.op());
            let ignore_bad = ignores_bad_indices(site);
            kernel(move |context, inputs| {
                let mut out = context.writable(take(&mut inputs[0]))?;
                scatter_nd(context, &mut out, &inputs[1], &inputs[2], update, ignore_bad)?;
                Ok(out)
            })
        },
    );
    kernels.add("InplaceUpdate InplaceAdd InplaceSub", |site| {
        let update = Update::named(site.node.op());
        kernel(move |context, inputs| {
            let mut out = context.writable(take(&mut inputs[0]))?;
            require_min_rank(&out, 1, "x")?;
            let count = (out.shape()[0] as i64).max(1);
            let wrapped = int_vector(&inputs[1], "i")?.iter().map(|row| row.rem_euclid(count)).collect_fallibly();
            scatter(context, &mut out, &Tensor::vector(wrapped), &inputs[2], update)?;
            Ok(out)
        })
    });
}

/// Updates the listed rows of `target`. A scalar update serves every element.
pub(crate) fn scatter(
    context: &Context<'_>,
    target: &mut Tensor,
    indices: &Tensor,
    updates: &Tensor,
    update: Update,
) -> Result<()> {
    require_min_rank(target, 1, "the target")?;
    let shape = joined(&[indices.shape(), &target.shape()[1..]]);
    let width = product(&target.shape()[1..]);
    if updates.rank() > 0 {
        require_shape(updates, &shape, "updates")?;
    }
    let rows = indices_below(indices, target.shape()[0], "indices")?;
    update_rows(target, &rows, width, &broadcast_to(context, updates, &shape)?, update)
}

/// Updates `target` at the listed coordinates.
pub(crate) fn scatter_nd(
    context: &Context<'_>,
    target: &mut Tensor,
    indices: &Tensor,
    updates: &Tensor,
    update: Update,
    ignore_bad: bool,
) -> Result<()> {
    require_min_rank(target, 1, "the target")?;
    let shape = Shape::from_slice(target.shape());
    // Unlike in a gather, a vector lists indices of the first axis.
    let indices = if indices.rank() == 1 { &indices.clone().reshaped(&[indices.len(), 1])? } else { indices };
    let selected = select_rows(context, indices, &shape, ignore_bad)?;
    if selected.rows.is_empty() && updates.is_empty() {
        return Ok(());
    }
    require_shape(updates, &joined(&[selected.outer, selected.row_shape]), "updates")?;
    update_rows(target, &selected.rows, product(selected.row_shape), updates, update)
}
