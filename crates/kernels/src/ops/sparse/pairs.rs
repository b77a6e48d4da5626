//! The greater or lesser of two sparse tensors, at each place that either has.

use tfgraph_graph_ir::Node;

use super::Sparse;
use crate::support::*;

pub(super) fn register(kernels: &mut Registry) {
    kernels.add("SparseSparseMaximum", |site| elementwise(site, "Maximum"));
    kernels.add("SparseSparseMinimum", |site| elementwise(site, "Minimum"));
}

fn elementwise(site: &Site<'_>, op: &str) -> Made {
    let dense = Delegate::new(site, &Node::new("dense", op).with("T", site.outputs[1].dtype))?;
    kernel_with_outputs(move |context, inputs, outputs| {
        let a = Sparse::new(&inputs[0], &inputs[1], &inputs[2])?;
        let b = Sparse::new(&inputs[3], &inputs[4], &inputs[5])?;
        require!(
            a.shape == b.shape && !a.shape.is_empty(),
            "the shapes {:?} and {:?} must be equal, and not scalar",
            a.shape,
            b.shape
        );

        // Both list their entries in order.
        let mut places = Vec::new();
        let mut picks = [Vec::new(), Vec::new()];
        let mut next = [0, 0];
        loop {
            let heads = [(&a, next[0]), (&b, next[1])]
                .map(|(side, entry)| (entry < side.values.len()).then(|| side.place(entry)));
            let Some(first) = heads.into_iter().flatten().min() else { break };
            places.extend_fallibly(first.iter().copied());
            for side in 0..2 {
                let is_here = heads[side] == Some(first);
                picks[side].push_fallibly(if is_here { next[side] } else { NO_ROW });
                next[side] += usize::from(is_here);
            }
        }

        let count = picks[0].len();
        let aligned =
            [take_rows(context, a.values, &picks[0], &[count])?, take_rows(context, b.values, &picks[1], &[count])?];
        outputs.extend([index_tensor(DType::I64, &[count, a.shape.len()], &places)?, dense.first(context, aligned)?]);
        Ok(())
    })
}
