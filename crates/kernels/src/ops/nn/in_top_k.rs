//! Whether targets are among the best scores.

use tfgraph_graph_ir::{DType, Result, Tensor, require};

use crate::kernel::{Context, kernel};
use crate::registry::Registry;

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
