//! Sparse tensors: a matrix of coordinates, a vector of values and a shape.

mod arrange;
mod counts;
mod cross;
mod math;
mod pairs;
mod serialized;
mod sets;

use crate::support::*;

pub(super) fn register(kernels: &mut Registry) {
    pairs::register(kernels);
    counts::register(kernels);
    serialized::register(kernels);
    arrange::register(kernels);
    cross::register(kernels);
    math::register(kernels);
    sets::register(kernels);
}

/// The coordinates and the shape of the elements of ragged rows.
pub(super) fn row_indices(splits: &[usize]) -> Result<[Tensor; 2]> {
    let rows = splits.len() - 1;
    let lengths = splits.windows(2).map(|bounds| bounds[1] - bounds[0]);
    let mut indices = Tensor::zeros(DType::I64, &[splits[rows] - splits[0], 2])?;
    let places = indices.as_mut_slice::<i64>()?.as_chunks_mut::<2>().0;
    for (row, bounds) in (0..).zip(splits.windows(2)) {
        for (at, place) in (0..).zip(&mut places[bounds[0] - splits[0]..bounds[1] - splits[0]]) {
            *place = [row, at];
        }
    }
    Ok([indices, index_vector(DType::I64, &[rows, lengths.max().unwrap_or(0)])?])
}

/// As [`row_indices`], for any depth of row splits, each of which covers the next, within `outer[0]` rows. The further
/// sizes in `outer` are dimensions inside the ragged ones.
pub(super) fn nested_indices(nested: &[&[usize]], outer: &[usize]) -> Result<[Tensor; 2]> {
    let mut shape = vec![outer[0]];
    let mut places: Vec<usize> = (0..outer[0]).collect_fallibly();
    for level in 0..nested.len() + outer.len() - 1 {
        let len_of = |row: usize| {
            nested.get(level).map_or_else(|| outer[1 + level - nested.len()], |splits| splits[row + 1] - splits[row])
        };
        let mut deeper = Vec::new();
        for (row, place) in places.chunks_exact(shape.len()).enumerate() {
            for at in 0..len_of(row) {
                deeper.extend_fallibly(place.iter().copied().chain([at]));
            }
        }
        shape.push(if level < nested.len() {
            (0..places.len() / shape.len()).map(len_of).max().unwrap_or(0)
        } else {
            len_of(0)
        });
        places = deeper;
    }
    Ok([
        index_tensor(DType::I64, &[places.len() / shape.len(), shape.len()], &places)?,
        index_vector(DType::I64, &shape)?,
    ])
}

/// A sparse tensor whose coordinates lie within its shape, which may be too large to make dense.
struct Sparse<'a> {
    places: Vec<usize>,
    values: &'a Tensor,
    shape: Shape,
}

impl<'a> Sparse<'a> {
    fn new(indices: &Tensor, values: &'a Tensor, shape: &Tensor) -> Result<Self> {
        let ([count], [rank]) = (sizes(values, "values")?, sizes(shape, "the dense shape")?);
        require_shape(indices, &[count, rank], "indices")?;
        let (shape, indices) = (shape.to_shape()?, widened(indices)?);
        for (entry, place) in indices.chunks_exact(rank.max(1)).enumerate() {
            let inside = place.iter().zip(&shape).all(|(&at, &size)| (at as u64) < size as u64);
            require!(inside, "indices[{entry}] = {place:?} is out of bounds for shape {shape:?}");
        }
        Ok(Self { places: indices.iter().map(|&at| at as usize).collect_fallibly(), values, shape })
    }

    fn place(&self, entry: usize) -> &[usize] {
        &self.places[entry * self.shape.len()..][..self.shape.len()]
    }

    fn entries(&self) -> impl Iterator<Item = &[usize]> {
        (0..self.values.len()).map(|entry| self.place(entry))
    }

    /// Each entry's index in a dense tensor that has only the kept axes, which the caller has found not too large.
    fn flat_indices(&self, kept: impl Fn(usize) -> bool) -> Vec<usize> {
        let flat = |place: &[usize]| {
            (0..place.len()).filter(|&axis| kept(axis)).fold(0, |flat, axis| flat * self.shape[axis] + place[axis])
        };
        self.entries().map(flat).collect_fallibly()
    }

    /// The indices, values and shape of the listed entries.
    fn pick(&self, context: &Context<'_>, entries: &[usize]) -> Result<[Tensor; 3]> {
        let places: Vec<_> = entries.iter().flat_map(|&entry| self.place(entry)).copied().collect_fallibly();
        let indices = index_tensor(DType::I64, &[entries.len(), self.shape.len()], &places)?;
        Ok([
            indices,
            take_rows(context, self.values, entries, &[entries.len()])?,
            index_vector(DType::I64, &self.shape)?,
        ])
    }

    fn ordered(&self, context: &Context<'_>) -> Result<[Tensor; 3]> {
        let mut entries: Vec<_> = (0..self.values.len()).collect_fallibly();
        entries.sort_unstable_by_key(|&entry| (self.place(entry), entry));
        self.pick(context, &entries)
    }

    fn slice(&self, context: &Context<'_>, start: &[i64], size: &[i64]) -> Result<[Tensor; 3]> {
        let rank = self.shape.len();
        let fits = start.len() == rank && size.len() == rank && start.iter().chain(size).all(|&number| number >= 0);
        require!(fits, "start {start:?} and size {size:?} must each be {rank} numbers that are not negative");
        let shape = (0..rank)
            .map(|axis| self.shape[axis].saturating_sub(start[axis] as usize).min(size[axis] as usize))
            .collect();
        let places = self
            .places
            .iter()
            .zip(start.iter().cycle())
            .map(|(at, &start)| at.wrapping_sub(start as usize))
            .collect_fallibly();
        let moved = Sparse { places, values: self.values, shape };
        let inside = (0..self.values.len())
            .filter(|&entry| moved.place(entry).iter().zip(&moved.shape).all(|(at, size)| at < size));
        moved.pick(context, &inside.collect_fallibly())
    }
}
