//! Permuting, reversing and rotating axes.

use crate::ops::math::reduce::reduced_axes;
use crate::ops::math::unary::Map;
use crate::support::*;

pub(super) fn register(kernels: &mut Registry) {
    kernels.add("Transpose", |_| kernel(transpose));
    kernels.add("ConjugateTranspose", |site| match Map::named("Conj", site.inputs[0].dtype) {
        Ok(conjugate) => kernel(move |context, inputs| conjugate.apply(context, transpose(context, inputs)?)),
        Err(_) => kernel(transpose),
    });
    kernels.add("InvertPermutation", |_| {
        kernel(|_, inputs| index_vector(inputs[0].dtype(), &inverse(&int_vector(&inputs[0], "x")?)?))
    });
    kernels.add("Reverse", |_| {
        kernel(|context, inputs| {
            require_shape(&inputs[1], &[inputs[0].rank()], "dims")?;
            reverse(context, &inputs[0], inputs[1].as_slice()?)
        })
    });
    kernels.add("ReverseV2", |_| {
        kernel(|context, inputs| reverse(context, &inputs[0], &reduced_axes(&inputs[1], inputs[0].rank())?))
    });
    kernels.add("ReverseSequence", reverse_sequence);
    kernels.add("Roll", |_| kernel(roll));
}

fn inverse(permutation: &[i64]) -> Result<Shape> {
    let mut inverse = Shape::from_elem(NO_ROW, permutation.len());
    for (at, &to) in permutation.iter().enumerate() {
        match inverse.get_mut(to as usize) {
            Some(slot) if *slot == NO_ROW => *slot = at,
            Some(_) => return Err(invalid_argument!("{to} is in the permutation twice")),
            None => return Err(invalid_argument!("{to} in the permutation is not in [0, {})", permutation.len())),
        }
    }
    Ok(inverse)
}

fn transpose(context: &Context<'_>, inputs: &mut [Tensor]) -> Result<Tensor> {
    let rank = inputs[0].rank();
    require_shape(&inputs[1], &[rank], "perm")?;
    let order: Ints =
        inputs[1].to_i64s()?.iter().map(|&axis| if axis < 0 { axis + rank as i64 } else { axis }).collect();
    inverse(&order)?;
    transposed(context, &inputs[0], &order.iter().map(|&axis| axis as usize).collect::<Shape>())
}

fn reverse(context: &Context<'_>, x: &Tensor, reversed: &[bool]) -> Result<Tensor> {
    let axes = x.shape().iter().enumerate().filter(|&(axis, &size)| reversed[axis] && size > 1);
    read_view(
        context,
        x,
        &axes.fold(View::of(x.shape()), |view, (axis, &size)| view.stepped(axis, size - 1, size, -1)),
        x.shape(),
    )
}

fn reverse_sequence(site: &Site<'_>) -> Made {
    let time: usize = site.attr("seq_dim")?;
    let batch: usize = site.attr("batch_dim")?;
    require!(time != batch, "seq_dim and batch_dim are both {time}");
    kernel(move |context, inputs| {
        let x = &inputs[0];
        require_min_rank(x, time.max(batch).saturating_add(1), "the input")?;
        require_shape(&inputs[1], &[x.shape()[batch]], "seq_lengths")?;
        let lengths = indices_below(&inputs[1], x.shape()[time] + 1, "seq_lengths")?;
        if x.is_empty() {
            return Ok(x.clone());
        }
        let outer = &x.shape()[..=time.max(batch)];
        let mut place = Shape::from_elem(0, outer.len());
        let time_stride = product(&outer[time + 1..]);
        let source = |row: usize| {
            let (now, length) = (place[time], lengths[place[batch]]);
            advance(&mut place, outer);
            if now < length { row - now * time_stride + (length - 1 - now) * time_stride } else { row }
        };
        take_rows(context, x, &(0..product(outer)).map(source).collect_fallibly(), x.shape())
    })
}

fn roll(context: &Context<'_>, inputs: &mut [Tensor]) -> Result<Tensor> {
    let mut x = take(&mut inputs[0]);
    require_min_rank(&x, 1, "the input")?;
    require!(inputs[1].rank() <= 1, "shift must be a scalar or a vector, but has shape {:?}", inputs[1].shape());
    require_shape(&inputs[2], inputs[1].shape(), "axis, like shift,")?;
    let mut shifts = Shape::from_elem(0, x.rank());
    for (shift, axis) in inputs[1].to_i64s()?.into_iter().zip(inputs[2].to_i64s()?) {
        let axis = resolve_axis(axis, x.rank())?;
        let size = x.shape()[axis].max(1);
        shifts[axis] = (shifts[axis] + shift.rem_euclid(size as i64) as usize) % size;
    }
    for (axis, shift) in shifts.into_iter().enumerate().filter(|&(_, shift)| shift > 0) {
        let mut out = context.allocate(x.dtype(), x.shape())?;
        let whole = View::of(x.shape());
        let rest = x.shape()[axis] - shift;
        for (from, to, len) in [(0, shift, rest), (rest, 0, shift)] {
            copy_view(
                context,
                &x,
                &whole.clone().narrowed(axis, from, len),
                &mut out,
                &whole.clone().narrowed(axis, to, len),
            )?;
        }
        x = out;
    }
    Ok(x)
}
