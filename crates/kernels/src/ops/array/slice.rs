//! Reading and writing slices.

use tfgraph_graph_ir::{Dim, SliceMasks};

use crate::support::*;

pub(super) fn register(kernels: &mut Registry) {
    kernels.add("Slice", |_| kernel(slice));
    kernels.add("StridedSlice", |site| {
        let masks = SliceMasks::of(site.node)?;
        kernel(move |context, inputs| {
            let (view, shape) = selection(&masks, inputs[0].shape(), &inputs[1..4])?;
            read_view(context, &inputs[0], &view, &shape)
        })
    });
    kernels.add("StridedSliceGrad", |site| {
        let masks = SliceMasks::of(site.node)?;
        kernel(move |context, inputs| {
            let mut out = context.zeros(inputs[4].dtype(), &shape_vector(&inputs[0], "shape")?)?;
            let (view, shape) = selection(&masks, out.shape(), &inputs[1..4])?;
            require_shape(&inputs[4], &shape, "dy")?;
            copy_view(context, &inputs[4], &View::of(&view.shape()), &mut out, &view)?;
            Ok(out)
        })
    });
    kernels.add("TensorStridedSliceUpdate", |site| {
        let masks = SliceMasks::of(site.node)?;
        kernel(move |context, inputs| {
            let mut out = context.writable(take(&mut inputs[0]))?;
            assign_slice(context, &masks, &mut out, &inputs[1..]).map(|()| out)
        })
    });
    kernels.add("XlaDynamicSlice", |_| {
        kernel(|context, inputs| {
            let sizes = shape_vector(&inputs[2], "size_indices")?;
            read_view(context, &inputs[0], &clamped_window(&inputs[0], &inputs[1], &sizes)?, &sizes)
        })
    });
    kernels.add("XlaDynamicUpdateSlice", |_| {
        kernel(|context, inputs| {
            let window = clamped_window(&inputs[0], &inputs[2], inputs[1].shape())?;
            let mut out = context.writable(take(&mut inputs[0]))?;
            copy_view(context, &inputs[1], &View::of(inputs[1].shape()), &mut out, &window).map(|()| out)
        })
    });
}

fn slice(context: &Context<'_>, inputs: &mut [Tensor]) -> Result<Tensor> {
    let x = &inputs[0];
    require_shape(&inputs[1], &[x.rank()], "begin")?;
    require_shape(&inputs[2], &[x.rank()], "size")?;
    let mut view = View::of(x.shape());
    for (axis, (begin, size)) in inputs[1].to_i64s()?.into_iter().zip(inputs[2].to_i64s()?).enumerate() {
        let whole = x.shape()[axis] as i64;
        require!((0..=whole).contains(&begin), "begin[{axis}] must be in [0, {whole}], but is {begin}");
        let size = if size == -1 { whole - begin } else { size };
        require!((0..=whole - begin).contains(&size), "size[{axis}] must be in [0, {}], but is {size}", whole - begin);
        view = view.narrowed(axis, begin as usize, size as usize);
    }
    read_view(context, x, &view, &view.shape())
}

/// XLA moves a window that would stick out of `x` back inside.
fn clamped_window(x: &Tensor, starts: &Tensor, sizes: &[usize]) -> Result<View> {
    require_shape(starts, &[x.rank()], "the start indices")?;
    let fits = sizes.len() == x.rank() && sizes.iter().zip(x.shape()).all(|(size, whole)| size <= whole);
    require!(fits, "a slice of shape {sizes:?} does not fit in shape {:?}", x.shape());
    Ok(starts.to_i64s()?.into_iter().enumerate().fold(View::of(x.shape()), |view, (axis, start)| {
        view.narrowed(axis, (start.max(0) as usize).min(x.shape()[axis] - sizes[axis]), sizes[axis])
    }))
}

/// The view that begin, end and strides select, and the shape that it has as a result.
fn selection(masks: &SliceMasks, shape: &[usize], subscripts: &[Tensor]) -> Result<(View, Shape)> {
    type Dims = SmallVec<[Dim; 4]>;
    let read = |index: usize, name| {
        Result::<Dims>::Ok(int_vector(&subscripts[index], name)?.iter().copied().map(Dim::Known).collect())
    };
    let dims: Dims = shape.iter().map(|&size| size.into()).collect();
    let selected = masks.select(&dims, &read(0, "begin")?, &read(1, "end")?, &read(2, "strides")?)?;
    let number = |dim: Dim| dim.known().unwrap_or_default();
    let view = selected.spans.iter().enumerate().fold(View::of(shape), |view, (axis, span)| {
        view.stepped(axis, number(span[0]) as usize, number(span[1]) as usize, number(span[2]) as isize)
    });
    Ok((view, selected.shape.iter().map(|&size| number(size) as usize).collect()))
}

/// `target[begin:end:strides] = value`, from those four arguments. The value broadcasts.
pub(crate) fn assign_slice(
    context: &Context<'_>,
    masks: &SliceMasks,
    target: &mut Tensor,
    arguments: &[Tensor],
) -> Result<()> {
    let (view, shape) = selection(masks, target.shape(), &arguments[..3])?;
    let value = &arguments[3];
    require!(value.dtype() == target.dtype(), "cannot assign {} to a slice of {}", value.describe(), target.describe());
    let spare_ones =
        value.shape().iter().take(value.rank().saturating_sub(shape.len())).take_while(|&&size| size == 1).count();
    let value = broadcast_to(context, &value.clone().reshaped(&value.shape()[spare_ones..])?, &shape)?;
    copy_view(context, &value, &View::of(&view.shape()), target, &view)
}
