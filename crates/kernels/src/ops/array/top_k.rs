//! The greatest elements of each row: greatest first, NaN above all, and ties by index.

use std::cmp::Reverse;

use tfgraph_compute::first_above;

use super::search::{float_key, sort_keys};
use crate::support::*;

pub(super) fn register(kernels: &mut Registry) {
    kernels.add("TopK TopKV2", top_k);
}

#[derive(Clone, Copy)]
struct Found {
    key: u64,
    index: usize,
    /// Zero, unless the elements are `f32`.
    value: f32,
}

impl Found {
    fn rank(&self) -> (Reverse<u64>, usize) {
        (Reverse(self.key), self.index)
    }
}

/// The `k` greatest of the elements that were offered, in the order of their indices, and up to as many others.
pub(crate) struct Greatest {
    k: usize,
    found: Vec<Found>,
    /// What a later element must beat, once there are enough.
    bar: Option<Found>,
}

impl Greatest {
    /// The memory for each of the `k`.
    pub(crate) const BYTES_EACH: usize = 2 * size_of::<Found>();

    /// `k` is at least one.
    pub(crate) fn new(k: usize) -> Self {
        let mut found = Vec::new();
        found.reserve_fallibly(2 * k + 8);
        Self { k, found, bar: None }
    }

    fn add(&mut self, found: Found) {
        self.found.push_fallibly(found);
        // Pruning only once the list has doubled keeps the work linear.
        if self.found.len() >= 2 * self.k + 8 {
            self.prune();
        }
    }

    fn prune(&mut self) {
        if self.found.len() > self.k {
            self.bar = Some(*self.found.select_nth_unstable_by_key(self.k - 1, Found::rank).1);
            self.found.truncate(self.k);
        }
    }

    /// Offers the elements from index `first` on.
    pub(crate) fn offer(&mut self, values: &[f32], first: usize) {
        let mut at = 0;
        while at < values.len() {
            if let Some(bar) = self.bar {
                match first_above(&values[at..], bar.value) {
                    Some(skipped) if !bar.value.is_nan() => at += skipped,
                    _ => return,
                }
            }
            self.add(Found { key: float_key(values[at].into()), index: first + at, value: values[at] });
            at += 1;
        }
    }

    fn offer_keys(&mut self, keys: &[u64]) {
        for (index, &key) in keys.iter().enumerate() {
            if self.bar.is_none_or(|bar| key > bar.key) {
                self.add(Found { key, index, value: 0.0 });
            }
        }
    }

    /// Takes in what was found among other indices.
    pub(crate) fn merge(&mut self, other: Self) {
        other.found.into_iter().for_each(|found| self.add(found));
    }

    /// Gives the greatest in order, and starts anew.
    fn drain(&mut self) -> impl Iterator<Item = Found> {
        self.prune();
        self.found.sort_unstable_by_key(Found::rank);
        self.bar = None;
        self.found.drain(..)
    }
}

/// Pushes the values and the indices that were found in each row of `f32`.
pub(crate) fn push_greatest(
    rows: Vec<Greatest>,
    shape: &[usize],
    index_dtype: DType,
    outputs: &mut Vec<Tensor>,
) -> Result<()> {
    let (mut values, mut indices) = (Vec::new(), Vec::new());
    for mut row in rows {
        for found in row.drain() {
            values.push_fallibly(found.value);
            indices.push_fallibly(found.index);
        }
    }
    outputs.extend([Tensor::from_vec(shape, values)?, index_tensor(index_dtype, shape, &indices)?]);
    Ok(())
}

fn top_k(site: &Site<'_>) -> Made {
    let (fixed, index_dtype) = (site.attr::<usize>("k").unwrap_or_default(), site.outputs[1].dtype);
    kernel_with_outputs(move |context, inputs, outputs| {
        let (x, k) = (&inputs[0], inputs.get(1).map_or(Ok(fixed), |k| scalar_size(k, "k"))?);
        require_min_rank(x, 1, "the input")?;
        let [rows, width, _] = around(x.shape(), x.rank() - 1);
        require!(k <= width, "the input must have at least k = {k} columns, but has {width}");
        let floats = x.as_slice::<f32>().ok();
        let keys = if floats.is_some() { Vec::new() } else { sort_keys(context, x)? };

        let mut found = fallible_vec(0, rows * k);
        for_each_part(context, &mut found, k, width + 256 * k, &|first, part| {
            let mut best = Greatest::new(k);
            for (row, out) in (first..).zip(part.chunks_exact_mut(k)) {
                match floats {
                    Some(floats) => best.offer(&floats[row * width..][..width], 0),
                    None => best.offer_keys(&keys[row * width..][..width]),
                }
                out.iter_mut().zip(best.drain()).for_each(|(out, found)| *out = found.index);
            }
        });

        let shape = resized(x.shape(), x.rank() - 1, k);
        let indices = index_tensor(index_dtype, &shape, &found)?;
        found.iter_mut().enumerate().for_each(|(at, found)| *found += at / k * width);
        outputs.extend([take_rows(context, x, &found, &shape)?, indices]);
        Ok(())
    })
}
