//! Softmax, and losses.

use std::mem::take;

use tfgraph_graph_ir::{DType, PartialShape, Result, Tensor, invalid_argument, require};

use crate::kernel::{Context, Made, Site, kernel, kernel_with_outputs};
use crate::registry::Registry;
use crate::support::for_each_part;
use crate::wide::{Float, for_wide};

pub(super) fn register(kernels: &mut Registry) {
    kernels.add("Softmax", for_wide!(softmax(false), f32, f64));
    kernels.add("LogSoftmax", for_wide!(softmax(true), f32, f64));
    kernels.add("SoftmaxCrossEntropyWithLogits", for_wide!(cross_entropy(), f32, f64));
    kernels.add("SparseSoftmaxCrossEntropyWithLogits", for_wide!(sparse_cross_entropy(), f32, f64));
    kernels.add("L2Loss", for_wide!(l2_loss(), f32, f64));
}

/// The softmax of the last axis, or its logarithm.
fn normalized<T: Float>(context: &Context<'_>, logits: Tensor, logarithm: bool) -> Result<Tensor> {
    let width = *logits.shape().last().ok_or_else(|| invalid_argument!("logits must have at least one dimension"))?;
    let mut out = context.writable(logits)?;
    if T::DTYPE == DType::F32 {
        let normalize = if logarithm { tfgraph_compute::log_softmax } else { tfgraph_compute::softmax };
        normalize(out.as_mut_slice()?, width, context.parallel);
        return Ok(out);
    }
    for_each_part(context, out.as_mut_slice::<T>()?, width, 16 * width, &|_, rows| {
        for row in rows.chunks_exact_mut(width) {
            let top = row.iter().copied().fold(T::neg_infinity(), T::max);
            let total: T = row.iter().map(|&x| (x - top).exp()).sum();
            row.iter_mut().for_each(|x| *x = if logarithm { *x - top - total.ln() } else { (*x - top).exp() / total });
        }
    });
    Ok(out)
}

fn softmax<T: Float>(_: &Site<'_>, logarithm: bool) -> Made {
    kernel(move |context, inputs| normalized::<T>(context, take(&mut inputs[0]), logarithm))
}

fn exponentiate<T: Float>(x: &mut Tensor) -> Result<()> {
    match T::DTYPE {
        DType::F32 => tfgraph_compute::unary_in_place(tfgraph_compute::Unary::Exp, x.as_mut_slice()?),
        _ => x.as_mut_slice::<T>()?.iter_mut().for_each(|x| *x = x.exp()),
    }
    Ok(())
}

fn broadcast_matrix<T: Float>(context: &Context<'_>, x: Tensor, shape: [usize; 2]) -> Result<Tensor> {
    if x.shape() == shape {
        return Ok(x);
    }
    let (mut out, values) = (context.allocate(T::DTYPE, &shape)?, x.as_slice::<T>()?);
    let width = x.shape().last().copied().unwrap_or(1);
    for (index, out) in out.as_mut_slice::<T>()?.iter_mut().enumerate() {
        *out = values[(index / shape[1] * width + index % shape[1] % width) % values.len()];
    }
    Ok(out)
}

fn cross_entropy<T: Float>(_: &Site<'_>) -> Made {
    kernel_with_outputs(|context, inputs, outputs| {
        let shape = PartialShape::from(inputs[0].shape())
            .broadcast(&inputs[1].shape().into())
            .ok()
            .and_then(|shape| shape.to_shape());
        let Some(&[batch, classes]) = shape.as_deref() else {
            let (logits, labels) = (inputs[0].describe(), inputs[1].describe());
            return Err(invalid_argument!("logits {logits} and labels {labels} must broadcast to a matrix"));
        };
        let labels = broadcast_matrix::<T>(context, take(&mut inputs[1]), [batch, classes])?;
        let logits = broadcast_matrix::<T>(context, take(&mut inputs[0]), [batch, classes])?;
        let (mut gradient, mut loss) = (normalized::<T>(context, logits, true)?, context.zeros(T::DTYPE, &[batch])?);
        let labels = labels.as_slice::<T>()?;
        let rows = gradient.as_slice::<T>()?.chunks_exact(classes.max(1)).zip(labels.chunks_exact(classes.max(1)));
        for (loss, (logs, labels)) in loss.as_mut_slice::<T>()?.iter_mut().zip(rows) {
            *loss = logs.iter().zip(labels).map(|(&log, &label)| -log * label).sum();
        }
        exponentiate::<T>(&mut gradient)?;
        gradient.as_mut_slice::<T>()?.iter_mut().zip(labels).for_each(|(chance, &label)| *chance = *chance - label);
        outputs.extend([loss, gradient]);
        Ok(())
    })
}

fn sparse_cross_entropy<T: Float>(_: &Site<'_>) -> Made {
    kernel_with_outputs(|context, inputs, outputs| {
        let (logits, labels) = (take(&mut inputs[0]), &inputs[1]);
        let fits = logits.rank() == 2 && labels.shape() == &logits.shape()[..1] && logits.shape()[1] > 0;
        require!(
            fits,
            "logits {} must have a row of at least one class for each of labels {}",
            logits.describe(),
            labels.describe()
        );
        let (classes, labels) = (logits.shape()[1], labels.to_i64s()?);
        if let Some(label) = labels.iter().find(|&&label| label as usize >= classes) {
            return Err(invalid_argument!(
                "Received a label value of {label} which is outside the valid range of [0, {classes})"
            ));
        }
        let places = || labels.iter().enumerate().map(|(row, &label)| row * classes + label as usize);
        let (mut gradient, mut loss) =
            (normalized::<T>(context, logits, true)?, context.allocate(T::DTYPE, &[labels.len()])?);
        let logs = gradient.as_slice::<T>()?;
        loss.as_mut_slice::<T>()?.iter_mut().zip(places()).for_each(|(loss, at)| *loss = -logs[at]);
        exponentiate::<T>(&mut gradient)?;
        let chances = gradient.as_mut_slice::<T>()?;
        places().for_each(|at| chances[at] += -T::one());
        outputs.extend([loss, gradient]);
        Ok(())
    })
}

fn l2_loss<T: Float>(_: &Site<'_>) -> Made {
    kernel(|_, inputs| {
        // Separate sums run in vectors.
        let mut sums = [0f64; 8];
        let (groups, rest) = inputs[0].as_slice::<T>()?.as_chunks::<8>();
        let mut add = |values: &[T]| sums.iter_mut().zip(values).for_each(|(sum, &x)| *sum += (x * x).into());
        groups.iter().for_each(|group| add(group));
        add(rest);
        Ok(Tensor::scalar(T::from_f64(sums.iter().sum::<f64>() / 2.0)))
    })
}
