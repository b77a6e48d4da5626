//! Finding, ranking and deduplicating elements.

use std::hash::Hash;

use hashbrown::HashMap;

use crate::ops::math::binary::combine;
use crate::ops::math::cast::cast;
use crate::support::*;

pub(super) fn register(kernels: &mut Registry) {
    kernels.add("Where", |_| kernel(nonzero));
    kernels.add("Unique UniqueV2 UniqueWithCounts UniqueWithCountsV2", unique);
    kernels.add("ListDiff", list_diff);
    kernels.add("NthElement", nth_element);
    kernels.add("LowerBound UpperBound", bound);
}

fn nonzero(context: &Context<'_>, inputs: &mut [Tensor]) -> Result<Tensor> {
    let x = take(&mut inputs[0]);
    let zero = Tensor::zeros(x.dtype(), &[])?;
    let mask = if x.dtype() == DType::Bool { x } else { combine(context, "NotEqual", x, zero)? };
    let count = mask.bytes().iter().map(|&set| usize::from(set)).sum();
    let mut out = context.allocate(DType::I64, &[count, mask.rank()])?;
    let Some((&width, outer)) = mask.shape().split_last().filter(|_| count > 0) else { return Ok(out) };
    let mut place = Shape::from_elem(0, outer.len());
    let mut found = out.as_mut_slice::<i64>()?.chunks_exact_mut(mask.rank());
    for row in mask.bytes().chunks_exact(width) {
        for (first, block) in (0..).step_by(64).zip(row.chunks(64)) {
            // Walking the set bits of a word mispredicts once a block, not once an element.
            let mut bits = block.iter().rev().fold(0u64, |bits, &set| bits << 1 | u64::from(set));
            for found in found.by_ref().take(bits.count_ones() as usize) {
                found.iter_mut().zip(&place).for_each(|(out, &at)| *out = at as i64);
                found[outer.len()] = first + i64::from(bits.trailing_zeros());
                bits &= bits - 1;
            }
        }
        advance(&mut place, outer);
    }
    Ok(out)
}

/// Distinct rows, numbered in order of appearance.
#[derive(Default)]
struct Classes {
    of_row: Vec<usize>,
    first_row: Vec<usize>,
}

impl Classes {
    /// A row without a key equals nothing.
    fn by_key<K: Hash + Eq>(keys: impl Iterator<Item = Option<K>>) -> Self {
        let (mut classes, mut seen) = (Self::default(), HashMap::new());
        for (row, key) in keys.enumerate() {
            let next = classes.first_row.len();
            if seen.try_reserve(1).is_err() {
                refuse::<(K, usize)>(2 * next);
            }
            let class = key.map_or(next, |key| *seen.entry(key).or_insert(next));
            classes.first_row.extend_fallibly((class == next).then_some(row));
            classes.of_row.push_fallibly(class);
        }
        classes
    }

    /// Compares as `==` does: the two zeros are equal, and NaN equals nothing.
    fn of(context: &Context<'_>, x: &Tensor, rows: usize) -> Result<Self> {
        context.environment.buffers().admit(rows.saturating_mul(size_of::<usize>()))?;
        let width = x.len() / rows.max(1);
        let run = |row: usize| row * width..(row + 1) * width;
        Ok(match x.dtype() {
            _ if width == 0 => Self { of_row: repeated(context, 0, rows)?, first_row: vec![0; rows.min(1)] },
            DType::String => Self::by_key(x.as_slice::<Bytes>()?.chunks_exact(width).map(Some)),
            dtype if dtype.is_float() => {
                let keys = sort_keys(context, x)?;
                Self::by_key((0..rows).map(|row| Some(&keys[run(row)]).filter(|keys| !keys.contains(&NAN_KEY))))
            }
            dtype if dtype.is_integer() && width == 1 => Self::by_key(widened(x)?.iter().copied().map(Some)),
            dtype if dtype.size() > 0 => Self::by_key(x.bytes().chunks_exact(width * dtype.size()).map(Some)),
            other => return Err(unsupported(other)),
        })
    }
}

fn unique(site: &Site<'_>) -> Made {
    let (index_dtype, with_counts) = (site.outputs[1].dtype, site.outputs.len() == 3);
    kernel_with_outputs(move |context, inputs, outputs| {
        let x = &inputs[0];
        let axis = match *inputs.get(1).map_or(Ok(Ints::new()), |axis| int_vector(axis, "axis"))? {
            [] => require_rank(x, 1, "the input").map(|()| 0)?,
            [axis] => resolve_axis(axis, x.rank())?,
            _ => return Err(invalid_argument!("axis must have at most one element, but is {:.8}", inputs[1])),
        };
        let sizes = around(x.shape(), axis);
        let classes = Classes::of(
            context,
            &read_view(context, x, &View::of(&sizes).permuted(&[1, 0, 2]), &[x.len()])?,
            sizes[1],
        )?;
        outputs.push(super::gather::gather(
            context,
            x,
            &index_vector(DType::I64, &classes.first_row)?,
            Some(axis as i64),
            0,
        )?);
        outputs.push(index_vector(index_dtype, &classes.of_row)?);
        if with_counts {
            let mut counts = fallible_vec(0, classes.first_row.len());
            classes.of_row.iter().for_each(|&class| counts[class] += 1);
            outputs.push(index_vector(index_dtype, &counts)?);
        }
        Ok(())
    })
}

fn list_diff(site: &Site<'_>) -> Made {
    let index_dtype = site.outputs[1].dtype;
    kernel_with_outputs(move |context, inputs, outputs| {
        let ([len], [removed]) = (sizes(&inputs[0], "x")?, sizes(&inputs[1], "y")?);
        let classes =
            Classes::of(context, &concatenate(context, &[inputs[1].clone(), inputs[0].clone()], 0)?, removed + len)?;
        let kept: Vec<_> =
            (0..len).filter(|at| classes.first_row[classes.of_row[removed + at]] >= removed).collect_fallibly();
        outputs.extend([take_rows(context, &inputs[0], &kept, &[kept.len()])?, index_vector(index_dtype, &kept)?]);
        Ok(())
    })
}

/// The key of a float NaN, which ranks above everything.
const NAN_KEY: u64 = u64::MAX;
const SIGN: u64 = 1 << 63;

/// The two zeros have one key.
pub(super) fn float_key(x: f64) -> u64 {
    match (x + 0.0).to_bits() {
        _ if x.is_nan() => NAN_KEY,
        bits => bits ^ ((bits as i64 >> 63) as u64 | SIGN),
    }
}

/// Integers that are ordered as the elements are, so that one sort serves every dtype.
pub(super) fn sort_keys(context: &Context<'_>, x: &Tensor) -> Result<Vec<u64>> {
    Ok(match x.dtype() {
        DType::F32 => x.as_slice::<f32>()?.iter().map(|&x| float_key(x.into())).collect_fallibly(),
        dtype if dtype.is_float() => x.to_f64s()?.into_iter().map(float_key).collect(),
        DType::U64 => x.as_slice::<u64>()?.iter().copied().collect_fallibly(),
        _ => cast(context, x, DType::I64)?.as_slice::<i64>()?.iter().map(|&x| x as u64 ^ SIGN).collect_fallibly(),
    })
}

fn nth_element(site: &Site<'_>) -> Made {
    let reverse: bool = site.attr("reverse")?;
    kernel(move |context, inputs| {
        let (x, n) = (&inputs[0], scalar_size(&inputs[1], "n")?);
        require_min_rank(x, 1, "the input")?;
        let width = x.shape()[x.rank() - 1];
        require!(n < width, "the input must have more than n = {n} columns, but has {width}");
        let mut keyed: Vec<_> = sort_keys(context, x)?.into_iter().zip(0..).collect_fallibly();
        let found: Vec<_> = keyed
            .chunks_exact_mut(width)
            .map(|row| row.select_nth_unstable(if reverse { width - 1 - n } else { n }).1.1)
            .collect_fallibly();
        take_rows(context, x, &found, &x.shape()[..x.rank() - 1])
    })
}

fn bound(site: &Site<'_>) -> Made {
    let (is_upper, dtype) = (site.node.op() == "UpperBound", site.outputs[0].dtype);
    kernel(move |context, inputs| {
        let [rows, len] = sizes(&inputs[0], "sorted_inputs")?;
        let [value_rows, count] = sizes(&inputs[1], "values")?;
        require!(rows == value_rows, "sorted_inputs has {rows} rows, but values has {value_rows}");
        let sorted = sort_keys(context, &inputs[0])?;
        let values = sort_keys(context, &inputs[1])?;
        let place = |(at, &value): (usize, &u64)| match &sorted[at / count * len..][..len] {
            // No entry is below NaN.
            _ if value == NAN_KEY && !is_upper && inputs[0].dtype().is_float() => 0,
            row => row.partition_point(|&entry| entry < value || (is_upper && entry == value)),
        };
        index_tensor(dtype, &[rows, count], &values.iter().enumerate().map(place).collect_fallibly())
    })
}
