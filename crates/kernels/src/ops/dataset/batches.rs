//! Putting elements together, and taking them apart.

use std::collections::VecDeque;
use std::sync::Arc;

use super::sequences::{listed, row, row_count};
use super::{Dataset, Element, UNKNOWN, positive};
use crate::ops::array::join::stack;
use crate::support::*;

pub(super) fn register(kernels: &mut Registry) {
    kernels.add("BatchDataset BatchDatasetV2 ParallelBatchDataset", |_| {
        kernel(|_, inputs| batched(inputs, inputs.len() > 2, |context, _, parts| stack(context, parts, 0)))
    });
    kernels.add("PaddedBatchDataset PaddedBatchDatasetV2", padded_batches);
    kernels.add("UnbatchDataset", |_| kernel(unbatch));
    kernels.add("WindowDataset", |_| kernel(windows));
}

/// The tensors in one place of each element.
fn component(elements: &[Element], index: usize) -> Result<Vec<Tensor>> {
    let dtype = elements[0][index].dtype();
    let part = |element: &Element| element.get(index).filter(|part| part.dtype() == dtype).cloned();
    elements
        .iter()
        .map(part)
        .collect::<Option<_>>()
        .ok_or_else(|| invalid_argument!("the elements differ in their dtypes"))
}

/// `join` makes one component of a batch. With `may_drop`, the last input says whether a short batch is left out.
fn batched(
    inputs: &[Tensor],
    may_drop: bool,
    join: impl Fn(&Context<'_>, usize, &[Tensor]) -> Result<Tensor> + Send + Sync + 'static,
) -> Result<Tensor> {
    let (source, size) = (Dataset::of(&inputs[0])?, positive(&inputs[1], "batch_size")?);
    let drops_rest = may_drop && scalar(&inputs[inputs.len() - 1], "drop_remainder")?;
    let cardinality = source.counted(|all| all / size as i64 + i64::from(!drops_rest && all % size as i64 > 0));
    let join = Arc::new(join);
    Dataset::tensor(inputs, cardinality, move || {
        let (mut cursor, join) = (source.open(), join.clone());
        Box::new(move |context| {
            let elements = cursor.take(context, size)?;
            if elements.is_empty() || drops_rest && elements.len() < size {
                return Ok(None);
            }
            let joined = (0..elements[0].len()).map(|index| join(context, index, &component(&elements, index)?));
            joined.collect::<Result<_>>().map(Some)
        })
    })
}

fn padded_batches(site: &Site<'_>) -> Made {
    let count: usize = site.attr("N")?;
    let may_drop = site.node.op() == "PaddedBatchDatasetV2";
    require!(
        site.inputs.len() == 2 + 2 * count + usize::from(may_drop),
        "each component needs a shape and a padding value"
    );
    kernel(move |_, inputs| {
        let shapes: Vec<Ints> =
            inputs[2..][..count].iter().map(|shape| int_vector(shape, "a padded shape")).collect::<Result<_>>()?;
        let fillers = inputs[2 + count..][..count].to_vec();
        fillers.iter().try_for_each(|filler| require_rank(filler, 0, "a padding value"))?;
        batched(inputs, may_drop, move |context, index, parts| {
            require!(index < count, "the elements have more than {count} components");
            padded(context, parts, &shapes[index], &fillers[index])
        })
    })
}

/// A size of -1 in `wanted` is that of the largest part.
fn padded(context: &Context<'_>, parts: &[Tensor], wanted: &[i64], filler: &Tensor) -> Result<Tensor> {
    require!(filler.dtype() == parts[0].dtype(), "cannot pad {} with {}", parts[0].dtype(), filler.dtype());
    parts.iter().try_for_each(|part| require_rank(part, wanted.len(), "an element"))?;
    let mut shape = Shape::from_slice(&[parts.len()]);
    for (axis, &size) in wanted.iter().enumerate() {
        let largest = parts.iter().map(|part| part.shape()[axis]).max().unwrap_or(0);
        let size = usize::try_from(size).unwrap_or(largest);
        if size < largest {
            return Err(error!(DataLoss, "an element of size {largest} cannot be padded to the smaller size {size}"));
        }
        shape.push(size);
    }

    let mut batch = filled(context, &shape, filler)?;
    for (index, part) in parts.iter().enumerate() {
        let own = joined(&[&[1], part.shape()]);
        let mut corner = View::of(&shape).narrowed(0, index, 1);
        for (axis, &size) in own.iter().enumerate().skip(1) {
            corner = corner.narrowed(axis, 0, size);
        }
        copy_view(context, part, &View::of(&own), &mut batch, &corner)?;
    }
    Ok(batch)
}

fn unbatch(_: &Context<'_>, inputs: &mut [Tensor]) -> Result<Tensor> {
    let source = Dataset::of(&inputs[0])?;
    Dataset::tensor(inputs, UNKNOWN, move || {
        let mut cursor = source.open();
        let (mut batch, mut rows) = (Element::new(), 0..0);
        Box::new(move |context| {
            loop {
                if let Some(at) = rows.next() {
                    return row(&batch, at).map(Some);
                }
                let Some(next) = cursor.next(context)? else { return Ok(None) };
                rows = 0..row_count(&next)?;
                batch = next;
            }
        })
    })
}

/// Each component of an element is a dataset of its own.
fn windows(_: &Context<'_>, inputs: &mut [Tensor]) -> Result<Tensor> {
    let (source, size) = (Dataset::of(&inputs[0])?, positive(&inputs[1], "size")?);
    let (shift, stride) = (positive(&inputs[2], "shift")?, positive(&inputs[3], "stride")?);
    let drops_rest: bool = scalar(&inputs[4], "drop_remainder")?;
    let reach = (size - 1).saturating_mul(stride).saturating_add(1);
    let starts = |all: usize| if drops_rest { (all + 1).saturating_sub(reach) } else { all };

    Dataset::tensor(inputs, source.counted(|all| starts(all as usize).div_ceil(shift) as i64), move || {
        let mut cursor = source.open();
        let (mut ahead, mut to_skip) = (VecDeque::<Element>::new(), 0);
        Box::new(move |context| {
            while to_skip > 0 && (ahead.pop_front().is_some() || cursor.next(context)?.is_some()) {
                to_skip -= 1;
            }
            to_skip = shift;
            ahead.extend(cursor.take(context, reach - ahead.len())?.iter().cloned());
            if ahead.is_empty() || drops_rest && ahead.len() < reach {
                return Ok(None);
            }

            let window: Vec<Element> = ahead.iter().step_by(stride).cloned().collect();
            let dataset = |index| {
                let parts = component(&window, index)?;
                listed(&parts, parts.iter().map(|part| vec![part.clone()]).collect())
            };
            (0..window[0].len()).map(dataset).collect::<Result<_>>().map(Some)
        })
    })
}
