//! Gathering, scattering and joining runs of elements.

use super::*;

/// In a list of rows: one that is not there.
pub(crate) const NO_ROW: usize = usize::MAX;

/// A gathering asks for its rows this far ahead, so that their cache misses overlap.
pub(crate) const ROWS_AHEAD: usize = 16;
/// A smaller source is soon all in the cache.
const CACHED_BYTES: usize = 256 << 10;

/// Copies a short row in pieces of a fixed size, since a call would take longer than the copy.
#[inline(always)]
fn copy_row<T: Clone>(from: &[T], to: &mut [T]) {
    match (from.as_chunks::<8>(), to.as_chunks_mut::<8>()) {
        (([a], []), ([x], [])) => x.clone_from(a),
        (([a, b], []), ([x, y], [])) => {
            x.clone_from(a);
            y.clone_from(b);
        }
        _ => to.clone_from_slice(from),
    }
}

/// The listed rows of `source` as a tensor of `shape`; a row is the tensor's share of `shape`.
///
/// [`NO_ROW`] gives zeros.
pub(crate) fn take_rows(context: &Context<'_>, source: &Tensor, rows: &[usize], shape: &[usize]) -> Result<Tensor> {
    take_rows_or(context, source, rows, shape, &Tensor::zeros(source.dtype(), &[])?)
}

/// As [`take_rows`], where [`NO_ROW`] gives `filler`: one element, one row, or a whole tensor of `shape`.
pub(crate) fn take_rows_or(
    context: &Context<'_>,
    source: &Tensor,
    rows: &[usize],
    shape: &[usize],
    filler: &Tensor,
) -> Result<Tensor> {
    fn copy<T: Cell>(source: &[T], rows: &[usize], width: usize, filler: &[T], first: usize, out: &mut [T]) {
        if let (1, [filler]) = (width, filler) {
            return out
                .iter_mut()
                .zip(&rows[first..])
                .for_each(|(out, &row)| *out = source.get(row).unwrap_or(filler).clone());
        }
        let end = first + out.len() / width;
        let is_scattered = size_of_val(source) > CACHED_BYTES;
        for (at, out) in (first..).zip(out.chunks_exact_mut(width)) {
            if let Some(&later) = rows[..end].get(at + ROWS_AHEAD).filter(|&&row| row != NO_ROW && is_scattered) {
                tfgraph_compute::prefetch(&source[later * width..][..width]);
            }
            match (rows[at], filler) {
                (NO_ROW, [filler]) => out.fill(filler.clone()),
                (NO_ROW, _) => out.clone_from_slice(&filler[at * width % filler.len()..][..width]),
                (row, _) => copy_row(&source[row * width..][..width], out),
            }
        }
    }
    let mut out = context.allocate(source.dtype(), shape)?;
    if !out.is_empty() {
        let width = out.len() / rows.len();
        by_size!(source.dtype(), T => {
            let (source, filler) = (T::of(source)?, T::of(filler)?);
            for_each_part(context, T::of_mut(&mut out)?, width, width + 4, &|first, part| copy(source, rows, width, filler, first, part));
        });
    }
    Ok(out)
}

/// How a row of updates changes a row of the target.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Update {
    Assign,
    Add,
    Sub,
    Mul,
    Div,
    Min,
    Max,
}

impl Update {
    /// The update that an op's name mentions.
    pub(crate) fn named(op: &str) -> Self {
        let words =
            [("Add", Self::Add), ("Sum", Self::Add), ("Sub", Self::Sub), ("Mul", Self::Mul), ("Prod", Self::Mul)];
        let mut words = words.into_iter().chain([("Div", Self::Div), ("Min", Self::Min), ("Max", Self::Max)]);
        words.find(|(word, _)| op.contains(word)).map_or(Self::Assign, |(_, update)| update)
    }
}

/// Applies each row of `updates`, in order, to the listed row of `target`. Rows hold `width` elements, and
/// [`NO_ROW`] is skipped.
pub(crate) fn update_rows(
    target: &mut Tensor,
    rows: &[usize],
    width: usize,
    updates: &Tensor,
    update: Update,
) -> Result<()> {
    fn apply<T>(target: &mut [T], rows: &[usize], width: usize, updates: &[T], change: impl Fn(&T, &T) -> T) {
        for (&row, updates) in rows.iter().zip(updates.chunks_exact(width)).filter(|(row, _)| **row != NO_ROW) {
            target[row * width..][..width].iter_mut().zip(updates).for_each(|(old, new)| *old = change(old, new));
        }
    }
    require!(target.dtype() == updates.dtype(), "cannot update {} with {}", target.describe(), updates.describe());
    if width == 0 {
        return Ok(());
    }
    let dtype = target.dtype();
    macro_rules! with {
        ($($group:ident)|+, $method:ident) => {
            typed!(dtype, T in $($group)|+ => apply::<T>(target.as_mut_slice()?, rows, width, updates.as_slice()?, |a, b| a.$method(*b)))
        };
    }
    match update {
        Update::Assign => {
            by_size!(dtype, T => apply(T::of_mut(target)?, rows, width, T::of(updates)?, |_, new| T::clone(new)))
        }
        Update::Add | Update::Max if dtype == DType::Bool => {
            apply(target.bytes_mut()?, rows, width, updates.bytes(), |a, b| a | b)
        }
        Update::Min if dtype == DType::Bool => apply(target.bytes_mut()?, rows, width, updates.bytes(), |a, b| a & b),
        Update::Add => with!(NUMBER | HALF, plus),
        Update::Sub => with!(NUMBER | HALF, minus),
        Update::Mul => with!(NUMBER | HALF, times),
        Update::Div => {
            require_divisors(updates)?;
            with!(NUMBER | HALF, over)
        }
        Update::Min => with!(REAL | HALF, lesser),
        Update::Max => with!(REAL | HALF, greater),
    }
    Ok(())
}

/// Fails if an integer tensor holds a zero.
pub(crate) fn require_divisors(tensor: &Tensor) -> Result<()> {
    if tensor.dtype().is_integer() {
        require!(typed!(tensor.dtype(), T in INT => !tensor.as_slice::<T>()?.contains(&0)), "Integer division by zero");
    }
    Ok(())
}

/// A tensor of `shape` made of `outer` rows, each of which holds the next share of every part in turn.
pub(crate) fn interleave(
    context: &Context<'_>,
    dtype: DType,
    parts: &[Tensor],
    outer: usize,
    shape: &[usize],
) -> Result<Tensor> {
    fn copy<T: Cell>(context: &Context<'_>, parts: &[Tensor], outer: usize, out: &mut [T]) -> Result<()> {
        let mut cells = small_vec_for(parts.len());
        for part in parts.iter().filter(|part| !part.is_empty()) {
            cells.push(T::of(part)?);
        }
        let parts = cells;
        if outer == 1 {
            for_each_part(context, out, 1, 1, &|mut skip, mut out| {
                for part in &parts {
                    let from = &part[skip.min(part.len())..];
                    let (head, rest) = out.split_at_mut(from.len().min(out.len()));
                    head.clone_from_slice(&from[..head.len()]);
                    (skip, out) = (skip.saturating_sub(part.len()), rest);
                }
            });
            return Ok(());
        }
        let width = out.len() / outer;
        // A block of rows stays in cache while every part is written into it.
        let block_rows = (4096 / width).max(1);
        let mut shares = small_vec_for(parts.len());
        shares.extend(parts.iter().map(|part| (part, part.len() / outer)));
        for_each_part(context, out, width, width, &|first, out| {
            for (first, block) in (first..).step_by(block_rows).zip(out.chunks_mut(block_rows * width)) {
                let mut at = 0;
                for &(part, len) in &shares {
                    let rows = block.chunks_exact_mut(width).zip(part[first * len..].chunks_exact(len));
                    match len {
                        1 => rows.for_each(|(row, from)| row[at] = from[0].clone()),
                        _ => rows.for_each(|(row, from)| copy_row(from, &mut row[at..][..len])),
                    }
                    at += len;
                }
            }
        });
        Ok(())
    }
    let mut out = context.allocate(dtype, shape)?;
    if !out.is_empty() {
        by_size!(dtype, T => copy(context, parts, outer, T::of_mut(&mut out)?))?;
    }
    Ok(out)
}

/// Joins tensors, of which there is at least one, along an axis.
pub(crate) fn concatenate(context: &Context<'_>, parts: &[Tensor], axis: i64) -> Result<Tensor> {
    let first = parts[0].shape();
    let axis = resolve_axis(axis, first.len())?;
    let mut size = 0usize;
    for (index, shape) in parts.iter().map(Tensor::shape).enumerate() {
        let fits =
            shape.len() == first.len() && shape[..axis] == first[..axis] && shape[axis + 1..] == first[axis + 1..];
        require!(
            fits,
            "shapes may differ only in axis {axis}, but input 0 has {first:?} and input {index} has {shape:?}"
        );
        size = size.saturating_add(shape[axis]);
    }
    match parts.iter().find(|part| part.shape()[axis] == size) {
        Some(whole) => Ok(whole.clone()),
        None => interleave(context, parts[0].dtype(), parts, product(&first[..axis]), &resized(first, axis, size)),
    }
}
