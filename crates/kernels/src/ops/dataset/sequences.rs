//! Sources, and the datasets that choose and order the elements of others.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use super::{Cursor, Dataset, Element, INFINITE, Next, UNKNOWN, positive};
use crate::ops::state::draws::Draws;
use crate::support::*;

pub(super) fn register(kernels: &mut Registry) {
    kernels.add("TensorDataset", |_| kernel(|_, inputs| listed(inputs, vec![inputs.to_vec()])));
    kernels.add("TensorSliceDataset", |_| kernel(slices));
    kernels.add("RangeDataset", |_| kernel(range));
    kernels.add("TakeDataset", |_| kernel(first));
    kernels.add("SkipDataset", |_| kernel(rest));
    kernels.add("RepeatDataset", |_| kernel(repeat));
    kernels.add("ShardDataset", |_| kernel(shard));
    kernels.add("ZipDataset", |_| kernel(zip));
    kernels.add("ConcatenateDataset", |_| kernel(chain));
    kernels.add("ShuffleDataset ShuffleDatasetV3", shuffle);
    // These tune how elements are computed, and not what they are.
    kernels.add(
        "PrefetchDataset OptionsDataset RewriteDataset ModelDataset OptimizeDataset OptimizeDatasetV2 \
         MaxIntraOpParallelismDataset PrivateThreadPoolDataset",
        |_| kernel(|_, inputs| Dataset::of(&inputs[0]).map(|_| take(&mut inputs[0]))),
    );
    kernels.add("CacheDataset CacheDatasetV2", |_| kernel(cache));
    kernels.add("DummyMemoryCache DummySeedGenerator", |_| {
        kernel(|_, _| Ok(Tensor::handle(DType::Resource, Arc::new(()))))
    });
    kernels.add("DatasetCardinality", |_| kernel(|_, inputs| Ok(Tensor::scalar(Dataset::of(&inputs[0])?.cardinality))));
}

pub(super) fn listed(inputs: &[Tensor], elements: Vec<Element>) -> Result<Tensor> {
    let elements: Arc<[Element]> = elements.into();
    Dataset::tensor(inputs, elements.len() as i64, move || {
        let (elements, mut positions) = (elements.clone(), 0..elements.len());
        Box::new(move |_| Ok(positions.next().map(|at| elements[at].clone())))
    })
}

/// How many rows the tensors have.
pub(super) fn row_count(tensors: &[Tensor]) -> Result<usize> {
    let count = tensors.first().and_then(|first| first.shape().first());
    let all_have_it = tensors.iter().all(|tensor| tensor.shape().first() == count);
    match count {
        Some(&count) if all_have_it => Ok(count),
        _ => Err(invalid_argument!("all components must have one size along their first axis")),
    }
}

pub(super) fn row(tensors: &[Tensor], row: usize) -> Result<Element> {
    tensors.iter().map(|tensor| tensor.rows(row..row + 1)?.reshaped(&tensor.shape()[1..])).collect()
}

fn slices(_: &Context<'_>, inputs: &mut [Tensor]) -> Result<Tensor> {
    let (count, tensors) = (row_count(inputs)?, inputs.to_vec());
    Dataset::tensor(inputs, count as i64, move || {
        let (tensors, mut rows) = (tensors.clone(), 0..count);
        Box::new(move |_| rows.next().map(|at| row(&tensors, at)).transpose())
    })
}

fn range(_: &Context<'_>, inputs: &mut [Tensor]) -> Result<Tensor> {
    let start = scalar_int(&inputs[0], "start")?;
    let stop = scalar_int(&inputs[1], "stop")?;
    let step = scalar_int(&inputs[2], "step")?;
    require!(step != 0, "step must not be zero");
    let count = if (stop > start) == (step > 0) { stop.abs_diff(start).div_ceil(step.unsigned_abs()) } else { 0 };
    // `enumerate` counts to the greatest number, which TensorFlow takes as for ever.
    let cardinality = if stop == i64::MAX { INFINITE } else { i64::try_from(count).unwrap_or(INFINITE) };
    Dataset::tensor(&[], cardinality, move || {
        let mut values = (0..count).map(move |index| start.wrapping_add(step.wrapping_mul(index as i64)));
        Box::new(move |_| Ok(values.next().map(|value| vec![Tensor::scalar(value)])))
    })
}

fn first(_: &Context<'_>, inputs: &mut [Tensor]) -> Result<Tensor> {
    let (source, count) = (Dataset::of(&inputs[0])?, scalar_int(&inputs[1], "count")?);
    if count < 0 {
        return Ok(take(&mut inputs[0]));
    }
    let cardinality = if source.cardinality == INFINITE { count } else { source.counted(|all| all.min(count)) };
    Dataset::tensor(inputs, cardinality, move || {
        let (mut cursor, mut turns) = (source.open(), 0..count);
        Box::new(move |context| if turns.next().is_some() { cursor.next(context) } else { Ok(None) })
    })
}

/// Every `step`th element from `start` on.
fn stepping(source: &Dataset, start: u64, step: u64) -> Next {
    let (mut cursor, mut to_skip) = (source.open(), start);
    Box::new(move |context| {
        while to_skip > 0 && cursor.next(context)?.is_some() {
            to_skip -= 1;
        }
        to_skip = step - 1;
        cursor.next(context)
    })
}

fn rest(_: &Context<'_>, inputs: &mut [Tensor]) -> Result<Tensor> {
    let (source, count) = (Dataset::of(&inputs[0])?, scalar_int(&inputs[1], "count")?);
    if count < 0 {
        return listed(&[], Vec::new());
    }
    Dataset::tensor(inputs, source.counted(|all| (all - count).max(0)), move || stepping(&source, count as u64, 1))
}

fn shard(_: &Context<'_>, inputs: &mut [Tensor]) -> Result<Tensor> {
    let source = Dataset::of(&inputs[0])?;
    let shards = positive(&inputs[1], "num_shards")? as i64;
    let index = scalar_int(&inputs[2], "index")?;
    require!((0..shards).contains(&index), "index must be below {shards}, but is {index}");
    let cardinality = source.counted(|all| all / shards + i64::from(index < all % shards));
    Dataset::tensor(inputs, cardinality, move || stepping(&source, index as u64, shards as u64))
}

fn repeat(_: &Context<'_>, inputs: &mut [Tensor]) -> Result<Tensor> {
    let (source, count) = (Dataset::of(&inputs[0])?, scalar_int(&inputs[1], "count")?);
    let cardinality = match (count, source.cardinality) {
        (0, _) | (_, 0) => 0,
        (..0, _) => INFINITE,
        _ => source.counted(|all| all.saturating_mul(count)),
    };
    Dataset::tensor(inputs, cardinality, move || {
        let source = source.clone();
        let mut cursor = Cursor(None);
        let mut passes = 0..u64::try_from(count).unwrap_or(u64::MAX);
        Box::new(move |context| match cursor.next(context)? {
            // A pass without an element ends it.
            None if passes.next().is_some() => {
                cursor = source.open();
                cursor.next(context)
            }
            element => Ok(element),
        })
    })
}

fn zip(_: &Context<'_>, inputs: &mut [Tensor]) -> Result<Tensor> {
    let sources: Vec<_> = inputs.iter().map(Dataset::of).collect::<Result<_>>()?;
    let least = sources.iter().map(|source| source.cardinality).filter(|&count| count != INFINITE).min();
    Dataset::tensor(inputs, least.unwrap_or(INFINITE), move || {
        let mut cursors: Vec<Cursor> = sources.iter().map(|source| source.open()).collect();
        Box::new(move |context| {
            let parts: Option<Vec<Element>> =
                cursors.iter_mut().map(|cursor| cursor.next(context)).collect::<Result<_>>()?;
            Ok(parts.map(|parts| parts.concat()))
        })
    })
}

fn chain(_: &Context<'_>, inputs: &mut [Tensor]) -> Result<Tensor> {
    let (first, second) = (Dataset::of(&inputs[0])?, Dataset::of(&inputs[1])?);
    let cardinality = match (first.cardinality, second.cardinality) {
        (INFINITE, _) | (_, INFINITE) => INFINITE,
        (UNKNOWN, _) | (_, UNKNOWN) => UNKNOWN,
        (a, b) => a.saturating_add(b),
    };
    Dataset::tensor(inputs, cardinality, move || {
        let (mut first, mut second) = (first.open(), second.open());
        Box::new(move |context| first.next(context)?.map_or_else(|| second.next(context), |element| Ok(Some(element))))
    })
}

/// Later passes repeat the first one that came to its end.
fn cache(_: &Context<'_>, inputs: &mut [Tensor]) -> Result<Tensor> {
    let source = Dataset::of(&inputs[0])?;
    if !scalar::<Bytes>(&inputs[1], "filename")?.is_empty() {
        return Err(error!(Unimplemented, "a dataset can be cached in memory, but not in a file"));
    }
    let complete = Arc::new(std::sync::OnceLock::<Counted<Element>>::new());
    Dataset::tensor(inputs, source.cardinality, move || {
        let complete = complete.clone();
        if complete.get().is_some() {
            let mut positions = 0..;
            return Box::new(move |_| Ok(positions.next().and_then(|at| complete.get()?.get(at).cloned())));
        }
        let (mut cursor, mut seen) = (source.open(), None);
        Box::new(move |context| {
            let mut so_far = seen.take().map_or_else(|| Counted::with_capacity(context, 0), Ok)?;
            let Some(element) = cursor.take(context, 1)?.pop() else {
                complete.get_or_init(|| so_far);
                return Ok(None);
            };
            so_far.push(element.clone())?;
            seen = Some(so_far);
            Ok(Some(element))
        })
    })
}

fn shuffle(site: &Site<'_>) -> Made {
    let reshuffles: bool = site.attr("reshuffle_each_iteration")?;
    kernel(move |_, inputs| {
        let source = Dataset::of(&inputs[0])?;
        let size = if inputs[1].to_i64()? == UNKNOWN { usize::MAX } else { positive(&inputs[1], "buffer_size")? };
        let draws = Draws::seeded(scalar_int(&inputs[2], "seed")?, scalar_int(&inputs[3], "seed2")?);
        let passes = AtomicU64::new(0);
        Dataset::tensor(inputs, source.cardinality, move || {
            let pass = if reshuffles { passes.fetch_add(1, Ordering::Relaxed) } else { 0 };
            let mut draws = draws.fork(pass);
            let (mut cursor, mut buffer) = (source.open(), None::<Counted<Element>>);
            Box::new(move |context| {
                let more = cursor.take(context, size - buffer.as_ref().map_or(0, |buffer| buffer.len()))?;
                let buffer = match &mut buffer {
                    Some(buffer) => {
                        buffer.extend_from_slice(&more)?;
                        buffer
                    }
                    None => buffer.insert(more),
                };
                if let Some(last) = buffer.len().checked_sub(1) {
                    buffer.swap(draws.below(last as u64 + 1) as usize, last);
                }
                Ok(buffer.pop())
            })
        })
    })
}
