//! Evenly spaced numbers.

use num_traits::AsPrimitive;

use crate::support::*;

pub(super) fn register(kernels: &mut Registry) {
    kernels.add("Range", |site| halves_as_f32(site, kernel(range)));
    kernels.add("LinSpace", |site| halves_as_f32(site, kernel(lin_space)));
    kernels.add("RaggedRange", ragged_range);
}

/// How many steps of `delta` from `start` stay short of `limit`.
fn step_count<T: Real + AsPrimitive<i128> + AsPrimitive<f64> + std::fmt::Display>(
    start: T,
    limit: T,
    delta: T,
) -> Result<usize> {
    require!(!delta.is_zero(), "delta must not be 0");
    if (delta > T::zero() && limit < start) || (delta < T::zero() && limit > start) {
        return Ok(0);
    }
    let count = if T::DTYPE.is_integer() {
        let wide = AsPrimitive::<i128>::as_;
        Some(wide(limit).abs_diff(wide(start)).div_ceil(wide(delta).unsigned_abs()))
    } else {
        let steps = AsPrimitive::<f64>::as_(limit.minus(start).over(delta)).abs().ceil();
        steps.is_finite().then_some(steps as u128)
    };
    let count = count.and_then(|count| isize::try_from(count).ok());
    count
        .map(isize::unsigned_abs)
        .ok_or_else(|| invalid_argument!("too many steps of {delta} lie between {start} and {limit}"))
}

fn fill_steps<T: Number>(out: &mut [T], start: T, delta: T) {
    out.iter_mut().enumerate().for_each(|(index, out)| *out = start.plus(T::from_count(index).times(delta)));
}

fn range(context: &Context<'_>, inputs: &mut [Tensor]) -> Result<Tensor> {
    typed!(inputs[0].dtype(), T in REAL => {
        let (start, limit, delta) = (inputs[0].item::<T>()?, inputs[1].item::<T>()?, inputs[2].item::<T>()?);
        let count = step_count(start, limit, delta)?;
        require!(count > 0 || start == limit, "steps of {delta} from {start} lead away from the limit {limit}");
        let mut out = context.allocate(inputs[0].dtype(), &[count])?;
        fill_steps(out.as_mut_slice()?, start, delta);
        Ok(out)
    })
}

fn lin_space(context: &Context<'_>, inputs: &mut [Tensor]) -> Result<Tensor> {
    let count = scalar_int(&inputs[2], "num")?;
    require!(count > 0, "num must be positive, but is {count}");
    let mut out = context.allocate(inputs[0].dtype(), &[count as usize])?;
    typed!(out.dtype(), T in FLOAT => {
        let (start, stop, values) = (scalar::<T>(&inputs[0], "start")?, scalar::<T>(&inputs[1], "stop")?, out.as_mut_slice()?);
        fill_steps(values, start, (stop - start) / (count - 1) as T);
        values[count as usize - 1] = stop;
        values[0] = start;
    });
    Ok(out)
}

fn ragged_range(site: &Site<'_>) -> Made {
    let splits_dtype = site.outputs[0].dtype;
    let made = kernel_with_outputs(move |context, inputs, outputs| {
        let rows = inputs.iter().find(|input| input.rank() > 0).map_or(1, Tensor::len);
        for input in inputs.iter_mut() {
            if input.rank() > 0 {
                require_shape(input, &[rows], "an input that is not a scalar")?;
            }
            *input = broadcast_to(context, input, &[rows])?;
        }
        let mut splits = vec![0usize];
        let values = typed!(inputs[0].dtype(), T in FLOAT | INDEX => {
            let (starts, limits, deltas) = (inputs[0].as_slice::<T>()?, inputs[1].as_slice::<T>()?, inputs[2].as_slice::<T>()?);
            for row in 0..rows {
                splits.push(splits[row].saturating_add(step_count(starts[row], limits[row], deltas[row])?));
            }
            let mut values = context.allocate(inputs[0].dtype(), &splits[rows..])?;
            let out = values.as_mut_slice()?;
            (0..rows).for_each(|row| fill_steps(&mut out[splits[row]..splits[row + 1]], starts[row], deltas[row]));
            values
        });
        outputs.extend([index_vector(splits_dtype, &splits)?, values]);
        Ok(())
    });
    halves_as_f32(site, made)
}
