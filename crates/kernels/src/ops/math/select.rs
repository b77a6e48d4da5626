//! Choosing between two tensors.

use crate::support::*;

pub(super) fn register(kernels: &mut Registry) {
    kernels.add("Select", |_| kernel(select));
    kernels.add("SelectV2", |_| kernel(select_broadcasting));
}

fn select(context: &Context<'_>, inputs: &mut [Tensor]) -> Result<Tensor> {
    let shape = Shape::from_slice(inputs[1].shape());
    require_shape(&inputs[2], &shape, "'else', like 'then',")?;
    if inputs[0].rank() == 1 && shape.len() > 1 {
        require_shape(&inputs[0], &shape[..1], "a condition on rows")?;
        inputs[0] = take(&mut inputs[0]).reshaped(&resized(&Shape::from_elem(1, shape.len()), 0, shape[0]))?;
    } else if inputs[0].rank() > 0 {
        require_shape(&inputs[0], &shape, "the condition")?;
    }
    choose(context, inputs, &shape)
}

fn select_broadcasting(context: &Context<'_>, inputs: &mut [Tensor]) -> Result<Tensor> {
    let shape = broadcast_shapes(inputs[0].shape(), &broadcast_shapes(inputs[1].shape(), inputs[2].shape())?)?;
    choose(context, inputs, &shape)
}

fn choose(context: &Context<'_>, inputs: &mut [Tensor], shape: &[usize]) -> Result<Tensor> {
    if let [condition] = *inputs[0].bytes() {
        return broadcast_to(context, &inputs[if condition != 0 { 1 } else { 2 }], shape);
    }
    let mut out = context.allocate(inputs[1].dtype(), shape)?;
    for input in inputs.iter_mut().filter(|input| input.len() != 1 && input.len() != out.len()) {
        *input = broadcast_to(context, input, shape)?;
    }
    let conditions = inputs[0].bytes();
    by_size!(out.dtype(), T => {
        let (then, otherwise) = (T::of(&inputs[1])?, T::of(&inputs[2])?);
        for_each_part(context, T::of_mut(&mut out)?, 1, 3, &|first, part| choose_run(&conditions[first..], then, otherwise, first, part));
    });
    Ok(out)
}

fn choose_run<T: Cell>(conditions: &[u8], then: &[T], otherwise: &[T], first: usize, out: &mut [T]) {
    // Both sides are loaded, so that the loop vectorizes and a random mask costs no mispredicted branches.
    let pick = |condition: u8, a: &T, b: &T| std::hint::select_unpredictable(condition != 0, a.clone(), b.clone());
    let slots = out.iter_mut().zip(conditions);
    match (then, otherwise) {
        ([a], [b]) => slots.for_each(|(out, &condition)| *out = pick(condition, a, b)),
        ([a], b) => slots.zip(&b[first..]).for_each(|((out, &condition), b)| *out = pick(condition, a, b)),
        (a, [b]) => slots.zip(&a[first..]).for_each(|((out, &condition), a)| *out = pick(condition, a, b)),
        (a, b) => slots
            .zip(a[first..].iter().zip(&b[first..]))
            .for_each(|((out, &condition), (a, b))| *out = pick(condition, a, b)),
    }
}
