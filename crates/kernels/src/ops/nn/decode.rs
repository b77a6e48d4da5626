//! Reading predictions off scores.

use tfgraph_graph_ir::{DType, Result, Tensor, error, require};

use crate::kernel::{Context, Made, Site, kernel, kernel_with_outputs};
use crate::registry::Registry;
use crate::wide::{Float, for_wide};

pub(super) fn register(kernels: &mut Registry) {
    kernels.add("InTopK", |site| {
        let k = site.attr("k")?;
        kernel(move |context, inputs| in_top_k(context, inputs, k))
    });
    kernels.add("InTopKV2", |_| {
        kernel(|context, inputs| {
            require!(inputs[2].rank() == 0, "k must be a scalar, but is {}", inputs[2].describe());
            in_top_k(context, inputs, inputs[2].to_i64()?)
        })
    });
    kernels.add("CTCGreedyDecoder", for_wide!(greedy_path(), f32, f64));
}

/// A row with a score that is not finite has no top.
fn in_top_k(context: &Context<'_>, inputs: &[Tensor], k: i64) -> Result<Tensor> {
    let (scores, targets) = (&inputs[0], &inputs[1]);
    let fits = scores.rank() == 2 && targets.shape() == &scores.shape()[..1];
    require!(fits, "predictions {} must have a row for each of targets {}", scores.describe(), targets.describe());
    let mut out = context.zeros(DType::Bool, targets.shape())?;
    let rows = scores.as_slice::<f32>()?.chunks_exact(scores.shape()[1].max(1)).zip(targets.to_i64s()?);
    for (out, (row, target)) in out.as_mut_slice::<bool>()?.iter_mut().zip(rows) {
        let better = |own: &f32| row.iter().filter(|&score| score > own).count() as i64;
        *out = row.get(target as usize).is_some_and(|own| better(own) < k) && row.iter().all(|score| score.is_finite());
    }
    Ok(out)
}

fn greedy_path<T: Float>(site: &Site<'_>) -> Made {
    let (merges, blank): (bool, i64) = (site.attr("merge_repeated")?, site.attr("blank_index")?);
    kernel_with_outputs(move |_, inputs, outputs| {
        let &[steps @ 1..=usize::MAX, batch, classes @ 1..=usize::MAX] = inputs[0].shape() else {
            return Err(error!(
                InvalidArgument,
                "inputs must be [time, batch, classes] and not empty, but are {}",
                inputs[0].describe()
            ));
        };
        require!(inputs[1].rank() == 1, "sequence_length must be a vector, but is {}", inputs[1].describe());
        let (scores, lengths) = (inputs[0].as_slice::<T>()?, inputs[1].as_slice::<i32>()?);
        if lengths.len() != batch || lengths.iter().any(|&length| i64::from(length) > steps as i64) {
            return Err(error!(
                FailedPrecondition,
                "sequence_length {:?} must have {batch} lengths of at most {steps}", inputs[1]
            ));
        }
        let blank = tfgraph_graph_ir::resolve_axis(blank, classes).map_err(|error| error.about("blank_index"))?;
        let (mut places, mut labels, mut costs, mut longest) = (Vec::new(), Vec::new(), vec![T::zero(); batch], 0);
        for (example, &length) in lengths.iter().enumerate() {
            let (mut previous, mut count) = (None, 0);
            for step in 0..length.max(0) as usize {
                let row = &scores[(step * batch + example) * classes..][..classes];
                let best = (1..classes).fold(0, |best, class| if row[class] > row[best] { class } else { best });
                costs[example] += -row[best];
                if best != blank && !(merges && previous == Some(best)) {
                    places.extend([example as i64, count]);
                    labels.push(best as i64);
                    count += 1;
                }
                previous = Some(best);
            }
            longest = longest.max(count);
        }
        outputs.extend([Tensor::from_vec(&[labels.len(), 2], places)?, Tensor::vector(labels)]);
        outputs.extend([Tensor::from([batch as i64, longest]), Tensor::from_vec(&[batch, 1], costs)?]);
        Ok(())
    })
}
