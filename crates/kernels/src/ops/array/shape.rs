//! Asking for shapes, changing them and computing with them.

use tfgraph_graph_ir::PartialShape;

use crate::support::*;

pub(super) fn register(kernels: &mut Registry) {
    kernels.add("Shape ShapeN", shape);
    kernels.add("Size", |site| {
        let dtype = site.outputs[0].dtype;
        kernel(move |_, inputs| index_tensor(dtype, &[], &[inputs[0].len()]))
    });
    kernels.add("Rank", |_| kernel(|_, inputs| Ok(Tensor::scalar(inputs[0].rank() as i32))));
    kernels.add("Reshape", |_| kernel(reshape));
    kernels.add("ExpandDims", |_| kernel(expand_dims));
    kernels.add("Squeeze", squeeze);
    kernels.add("EnsureShape", ensure_shape);
    kernels.add("DeepCopy GuaranteeConst", |_| kernel(|_, inputs| Ok(take(&mut inputs[0]))));
    kernels.add("BroadcastArgs", |_| kernel(broadcast_args));
    kernels.add("BroadcastGradientArgs", |_| kernel_with_outputs(broadcast_gradient_args));
    kernels.add("ConcatOffset", |_| kernel_with_outputs(concat_offset));
    kernels.add("UnravelIndex", |_| kernel(unravel_index));
}

fn shape(site: &Site<'_>) -> Made {
    let dtype: DType = site.attr("out_type")?;
    kernel_with_outputs(move |_, inputs, outputs| {
        inputs.iter().try_for_each(|input| index_vector(dtype, input.shape()).map(|shape| outputs.push(shape)))
    })
}

fn reshape(_: &Context<'_>, inputs: &mut [Tensor]) -> Result<Tensor> {
    require!(inputs[1].rank() <= 1, "the shape must be a vector, but has shape {:?}", inputs[1].shape());
    let (x, sizes) = (take(&mut inputs[0]), inputs[1].to_i64s()?);
    let (mut shape, mut inferred) = (Shape::new(), None);
    for (axis, &size) in sizes.iter().enumerate() {
        require!(size >= -1, "sizes must not be below -1, but are {sizes:?}");
        require!(size >= 0 || inferred.replace(axis).is_none(), "only one size may be -1, but they are {sizes:?}");
        shape.push(size.unsigned_abs() as usize);
    }
    if let Some(axis) = inferred {
        // Where the new shape has a zero, the missing size follows from the sizes that are not.
        let nonzero = |shape: &[usize]| shape.iter().fold(1usize, |count, &size| count.saturating_mul(size.max(1)));
        let (len, stated) = (if shape.contains(&0) { nonzero(x.shape()) } else { x.len() }, nonzero(&shape));
        require!(
            x.is_empty() || len % stated == 0,
            "cannot reshape {} into {sizes:?}: {len} is not a multiple of {stated}",
            x.describe()
        );
        shape[axis] = len / stated;
    }
    x.reshaped(&shape)
}

fn expand_dims(_: &Context<'_>, inputs: &mut [Tensor]) -> Result<Tensor> {
    let mut shape = Shape::from_slice(inputs[0].shape());
    shape.insert(resolve_axis(inputs[1].to_i64()?, shape.len() + 1)?, 1);
    take(&mut inputs[0]).reshaped(&shape)
}

fn squeeze(site: &Site<'_>) -> Made {
    let axes: Vec<i64> = site.attr("squeeze_dims")?;
    kernel(move |_, inputs| {
        let x = take(&mut inputs[0]);
        let mut dropped: SmallVec<[bool; 8]> = x.shape().iter().map(|&size| axes.is_empty() && size == 1).collect();
        for &axis in &axes {
            let axis = resolve_axis(axis, x.rank())?;
            require!(x.shape()[axis] == 1, "cannot squeeze axis {axis} of shape {:?}, which is not 1", x.shape());
            dropped[axis] = true;
        }
        let shape = crate::ops::math::reduce::reduced_shape(x.shape(), &dropped, false);
        x.reshaped(&shape)
    })
}

fn ensure_shape(site: &Site<'_>) -> Made {
    let expected: PartialShape = site.attr("shape")?;
    kernel(move |_, inputs| {
        require!(
            expected.admits(inputs[0].shape()),
            "shape {:?} is not compatible with expected shape {expected}",
            inputs[0].shape()
        );
        Ok(take(&mut inputs[0]))
    })
}

fn broadcast_args(_: &Context<'_>, inputs: &mut [Tensor]) -> Result<Tensor> {
    index_vector(
        inputs[0].dtype(),
        &broadcast_shapes(&shape_vector(&inputs[0], "s0")?, &shape_vector(&inputs[1], "s1")?)?,
    )
}

fn broadcast_gradient_args(_: &Context<'_>, inputs: &mut [Tensor], outputs: &mut Vec<Tensor>) -> Result<()> {
    let (a, b) = (shape_vector(&inputs[0], "s0")?, shape_vector(&inputs[1], "s1")?);
    let rank = broadcast_shapes(&a, &b)?.len();
    for shape in [&a, &b] {
        let added = rank - shape.len();
        let axes: Shape = (0..rank).filter(|&axis| a != b && (axis < added || shape[axis - added] == 1)).collect();
        outputs.push(index_vector(inputs[0].dtype(), &axes)?);
    }
    Ok(())
}

fn concat_offset(_: &Context<'_>, inputs: &mut [Tensor], outputs: &mut Vec<Tensor>) -> Result<()> {
    let first = shape_vector(&inputs[1], "shape")?;
    let axis = resolve_axis(scalar_int(&inputs[0], "concat_dim")?, first.len())?;
    let mut offset = Shape::from_elem(0, first.len());
    for input in &inputs[1..] {
        let shape = shape_vector(input, "shape")?;
        let fits = shape.len() == first.len() && shape == resized(&first, axis, shape[axis]);
        require!(fits, "shapes may differ only in axis {axis}, but are {first:?} and {shape:?}");
        outputs.push(index_vector(input.dtype(), &offset)?);
        offset[axis] = offset[axis].saturating_add(shape[axis]);
    }
    Ok(())
}

fn unravel_index(context: &Context<'_>, inputs: &mut [Tensor]) -> Result<Tensor> {
    let (indices, dims) = (&inputs[0], shape_vector(&inputs[1], "dims")?);
    require!(indices.rank() <= 1, "indices must be a scalar or a vector, but have shape {:?}", indices.shape());
    let mut places = repeated(context, 0, dims.len() * indices.len())?;
    for (at, index) in indices_below(indices, product(&dims), "indices")?.into_iter().enumerate() {
        unravel(index, &dims)
            .into_iter()
            .enumerate()
            .for_each(|(axis, place)| places[axis * indices.len() + at] = place);
    }
    index_tensor(indices.dtype(), &joined(&[&[dims.len()], indices.shape()]), &places)
}
