//! Reductions over axes.

use num_traits::{One, Zero};
use tfgraph_compute::Reduction;

use super::binary::combine;
use super::cast::cast;
use super::unary::Map;
use crate::support::*;

pub(super) fn register(kernels: &mut Registry) {
    kernels.add("Sum", |site| reduction(site, |context, x, axes| fold_axes(context, x, axes, Fold::Sum)));
    kernels.add("Prod", |site| reduction(site, |context, x, axes| fold_axes(context, x, axes, Fold::Product)));
    kernels.add("Max Any", |site| reduction(site, |context, x, axes| fold_axes(context, x, axes, Fold::Max)));
    kernels.add("Min All", |site| reduction(site, |context, x, axes| fold_axes(context, x, axes, Fold::Min)));
    kernels.add("Mean", |site| reduction(site, mean));
    kernels.add("EuclideanNorm", |site| reduction(site, euclidean_norm));
    kernels.add("ArgMax ArgMin", arg_extreme);
}

#[derive(Clone, Copy, PartialEq)]
enum Fold {
    Sum,
    Product,
    Max,
    Min,
    /// Only for `f32`.
    Mean,
}

/// The axes that a reduction is over, each of which may be listed once.
pub(crate) fn reduced_axes(axes: &Tensor, rank: usize) -> Result<SmallVec<[bool; 8]>> {
    let mut reduced = SmallVec::from_elem(false, rank);
    for axis in axes.to_i64s()? {
        require!(
            !std::mem::replace(&mut reduced[resolve_axis(axis, rank)?], true),
            "axis {axis} is listed twice in {axes:.16}"
        );
    }
    Ok(reduced)
}

pub(crate) fn reduced_shape(shape: &[usize], reduced: &[bool], keep_dims: bool) -> Shape {
    shape
        .iter()
        .zip(reduced)
        .filter_map(|(&size, &reduced)| if reduced { keep_dims.then_some(1) } else { Some(size) })
        .collect()
}

fn reduction(site: &Site<'_>, reduce: fn(&Context<'_>, Tensor, &[bool]) -> Result<Tensor>) -> Made {
    let keep_dims: bool = site.attr("keep_dims")?;
    let made = kernel(move |context, inputs| {
        let x = take(&mut inputs[0]);
        let reduced = reduced_axes(&inputs[1], x.rank())?;
        let shape = reduced_shape(x.shape(), &reduced, keep_dims);
        reduce(context, x, &reduced)?.reshaped(&shape)
    });
    halves_as_f32(site, made)
}

/// Reduces one run of adjacent axes at a time. The caller gives the result its shape.
fn fold_axes(context: &Context<'_>, mut x: Tensor, reduced: &[bool], fold: Fold) -> Result<Tensor> {
    let mut runs = SmallVec::<[(usize, bool); 4]>::new();
    for (&size, &reduced) in x.shape().iter().zip(reduced).filter(|(size, _)| **size != 1) {
        match runs.last_mut() {
            Some(last) if last.1 == reduced => last.0 *= size,
            _ => runs.push((size, reduced)),
        }
    }
    // The longest run goes first, which leaves the least for the later passes.
    while let Some(at) = (0..runs.len()).filter(|&at| runs[at].1).max_by_key(|&at| runs[at].0) {
        let count = |runs: &[(usize, bool)]| runs.iter().map(|run| run.0).product();
        x = fold_axis(context, &x, [count(&runs[..at]), runs[at].0, count(&runs[at + 1..])], fold)?;
        runs.remove(at);
    }
    Ok(x)
}

fn fold_axis(context: &Context<'_>, x: &Tensor, sizes: [usize; 3], fold: Fold) -> Result<Tensor> {
    /// Below this many elements in a block, partial vectors cost more than they save.
    const LEAST_VECTOR_LEN: usize = 16;
    let mut out = context.allocate(x.dtype(), &[sizes[0], sizes[2]])?;
    let vector = match fold {
        Fold::Sum => Some(Reduction::Sum),
        Fold::Mean => Some(Reduction::Mean),
        Fold::Max => Some(Reduction::Max),
        Fold::Min => Some(Reduction::Min),
        Fold::Product => None,
    };
    macro_rules! with {
        ($t:ident in $($group:ident)|+, $identity:expr, $combine:expr) => {
            typed!(x.dtype(), $t in $($group)|+ => fold_slices(context, x.as_slice()?, sizes, out.as_mut_slice()?, $identity, $combine))
        };
    }
    match (vector, fold, x.dtype()) {
        (Some(op), _, DType::F32) if sizes[1] * sizes[2] >= LEAST_VECTOR_LEN && !x.is_empty() => {
            tfgraph_compute::reduce(op, x.as_slice()?, sizes, out.as_mut_slice()?, context.parallel);
        }
        (_, Fold::Max, DType::Bool) => fold_slices(context, x.bytes(), sizes, out.bytes_mut()?, 0, |a, b| a | b),
        (_, Fold::Min, DType::Bool) => fold_slices(context, x.bytes(), sizes, out.bytes_mut()?, 1, |a, b| a & b),
        (_, Fold::Mean, _) => {
            let sums = out.as_mut_slice()?;
            fold_slices(context, x.as_slice()?, sizes, sums, 0.0, f32::plus);
            sums.iter_mut().for_each(|sum| *sum /= sizes[1] as f32);
        }
        (_, Fold::Sum, _) => with!(T in NUMBER, T::zero(), T::plus),
        (_, Fold::Product, _) => with!(T in NUMBER, T::one(), T::times),
        (_, Fold::Max, _) => with!(T in REAL, T::BOTTOM, T::greater),
        (_, Fold::Min, _) => with!(T in REAL, T::TOP, T::lesser),
    }
    Ok(out)
}

fn fold_slices<T: Copy + Send + Sync>(
    context: &Context<'_>,
    x: &[T],
    [_, len, inner]: [usize; 3],
    out: &mut [T],
    identity: T,
    combine: impl Fn(T, T) -> T + Sync,
) {
    const LANES: usize = 8;
    if x.is_empty() {
        return out.fill(identity);
    }
    for_each_part(context, out, inner, len * inner + LANES, &|first, part| {
        if inner == 1 && len < 2 * LANES {
            let rows = part.iter_mut().zip(x[first * len..].chunks_exact(len));
            return rows.for_each(|(out, row)| *out = row.iter().fold(identity, |total, &x| combine(total, x)));
        }
        for (out, block) in part.chunks_exact_mut(inner).zip(x[first * len * inner..].chunks_exact(len * inner)) {
            if inner > 1 {
                out.fill(identity);
                for row in block.chunks_exact(inner) {
                    out.iter_mut().zip(row).for_each(|(out, &x)| *out = combine(*out, x));
                }
                continue;
            }
            let (groups, tail) = block.as_chunks::<LANES>();
            let lanes =
                groups.iter().copied().reduce(|lanes, group| std::array::from_fn(|i| combine(lanes[i], group[i])));
            out[0] = lanes.iter().flatten().chain(tail).fold(identity, |total, &x| combine(total, x));
        }
    });
}

fn mean(context: &Context<'_>, x: Tensor, reduced: &[bool]) -> Result<Tensor> {
    let dtype = x.dtype();
    if dtype == DType::F32 && !x.is_empty() {
        return fold_axes(context, x, reduced, Fold::Mean);
    }
    let count = x.shape().iter().zip(reduced).filter_map(|(&size, &reduced)| reduced.then_some(size)).product();
    let wide = if dtype.is_unsigned() {
        DType::U64
    } else if dtype.is_integer() {
        DType::I64
    } else {
        dtype
    };
    let mut sums = fold_axes(context, cast(context, &x, wide)?, reduced, Fold::Sum)?;
    typed!(wide, T in NUMBER => sums.as_mut_slice::<T>()?.iter_mut().for_each(|sum| *sum = sum.over(T::from_count(count))));
    cast(context, &sums, dtype)
}

fn euclidean_norm(context: &Context<'_>, x: Tensor, reduced: &[bool]) -> Result<Tensor> {
    let dtype = x.dtype();
    let conjugate = if dtype.is_complex() { Map::named("Conj", dtype)?.apply_to_copy(context, &x)? } else { x.clone() };
    let sums = fold_axes(context, combine(context, "Mul", x, conjugate)?, reduced, Fold::Sum)?;
    let real = if matches!(dtype, DType::F32 | DType::C64) { DType::F32 } else { DType::F64 };
    cast(context, &Map::named("Sqrt", real)?.apply(context, cast(context, &sums, real)?)?, dtype)
}

fn arg_extreme(site: &Site<'_>) -> Made {
    let (is_max, output) = (site.node.op() == "ArgMax", site.outputs[0].dtype);
    let made = kernel(move |context, inputs| {
        let x =
            if inputs[0].dtype() == DType::Bool { cast(context, &inputs[0], DType::U8)? } else { take(&mut inputs[0]) };
        let axis = resolve_axis(scalar_int(&inputs[1], "dimension")?, x.rank())?;
        let [_, len, inner] = around(x.shape(), axis);
        require!(len > 0, "axis {axis} is empty in shape {:?}", x.shape());
        let mut out = context.zeros(DType::I64, &joined(&[&x.shape()[..axis], &x.shape()[axis + 1..]]))?;
        typed!(x.dtype(), T in REAL => {
            let x = x.as_slice::<T>()?;
            for_each_part(context, out.as_mut_slice()?, inner, 4 * len * inner, &|first, part| match is_max {
                true => first_best(&x[first * len * inner..], len, inner, part, T::BOTTOM, T::gt),
                false => first_best(&x[first * len * inner..], len, inner, part, T::TOP, T::lt),
            });
        });
        cast(context, &out, output)
    });
    halves_as_f32(site, made)
}

/// `out` starts as zeros. A NaN beats nothing.
fn first_best<T: Copy>(x: &[T], len: usize, inner: usize, out: &mut [i64], worst: T, beats: impl Fn(&T, &T) -> bool) {
    if inner == 1 {
        for (out, row) in out.iter_mut().zip(x.chunks_exact(len)) {
            *out = (0..).zip(row).fold((0, worst), |best, (at, x)| if beats(x, &best.1) { (at, *x) } else { best }).0;
        }
        return;
    }
    let mut best = fallible_vec(worst, inner);
    for (out, block) in out.chunks_exact_mut(inner).zip(x.chunks_exact(len * inner)) {
        best.fill(worst);
        for (at, row) in (0..).zip(block.chunks_exact(inner)) {
            for ((out, best), x) in out.iter_mut().zip(&mut best).zip(row) {
                (*out, *best) = if beats(x, best) { (at, *x) } else { (*out, *best) };
            }
        }
    }
}
