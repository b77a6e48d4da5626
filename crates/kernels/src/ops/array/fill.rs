//! Tensors made by repeating values.

use crate::ops::state::list;
use crate::support::*;

pub(super) fn register(kernels: &mut Registry) {
    kernels.add("Fill", |_| kernel(fill));
    kernels.add("Empty", |site| {
        let dtype = site.outputs[0].dtype;
        kernel(move |context, inputs| context.zeros(dtype, &shape_vector(&inputs[0], "shape")?))
    });
    kernels.add("ZerosLike", |_| kernel(|context, inputs| list::zeros_like(context, &inputs[0])));
    kernels.add("OnesLike", |site| {
        let one = Tensor::from_f64s(site.outputs[0].dtype, &[], &[1.0])?;
        kernel(move |context, inputs| filled(context, inputs[0].shape(), &one))
    });
    kernels.add("BroadcastTo", |_| {
        kernel(|context, inputs| broadcast_to(context, &inputs[0], &shape_vector(&inputs[1], "shape")?))
    });
    kernels.add("Tile", |_| kernel(tile));
    kernels.add("OneHot", one_hot);
}

fn fill(context: &Context<'_>, inputs: &mut [Tensor]) -> Result<Tensor> {
    require!(
        inputs[1].len() == 1 && inputs[1].rank() <= 1,
        "the value must be a scalar, but is {}",
        inputs[1].describe()
    );
    filled(context, &shape_vector(&inputs[0], "dims")?, &inputs[1])
}

fn tile(context: &Context<'_>, inputs: &mut [Tensor]) -> Result<Tensor> {
    let x = &inputs[0];
    require_shape(&inputs[1], &[x.rank()], "multiples")?;
    let multiples = inputs[1].to_shape()?;
    let shape: Shape = x.shape().iter().zip(&multiples).map(|(size, &times)| size.saturating_mul(times)).collect();
    element_count(&shape)?;
    let view = (0..x.rank()).rev().fold(View::of(x.shape()), |view, axis| view.repeated(axis, multiples[axis]));
    read_view(context, x, &view, &shape)
}

fn one_hot(site: &Site<'_>) -> Made {
    let axis: i64 = site.attr("axis")?;
    require!(axis >= -1, "axis must be -1 or above, but is {axis}");
    kernel(move |context, inputs| {
        let (indices, depth) = (&inputs[0], scalar_size(&inputs[1], "depth")?);
        require_rank(&inputs[2], 0, "on_value")?;
        require_rank(&inputs[3], 0, "off_value")?;
        let (before, after) = indices.shape().split_at(resolve_axis(axis, indices.rank() + 1)?);
        let mut out = filled(context, &joined(&[before, &[depth], after]), &inputs[3])?;
        let inner = product(after);
        by_size!(out.dtype(), T => {
            let (cells, on) = (T::of_mut(&mut out)?, &T::of(&inputs[2])?[0]);
            for (at, &index) in widened(indices)?.iter().enumerate().filter(|(_, index)| (0..depth as i64).contains(index)) {
                cells[(at / inner * depth + index as usize) * inner + at % inner] = T::clone(on);
            }
        });
        Ok(out)
    })
}
