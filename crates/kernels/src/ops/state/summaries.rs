//! The serialized `Summary` messages that training graphs log.

use std::sync::LazyLock;

use tfgraph_proto::summary::Value;
use tfgraph_proto::summary::value::Value::{Histo, SimpleValue};
use tfgraph_proto::{HistogramProto, Message, Summary};

use crate::support::*;

pub(super) fn register(kernels: &mut Registry) {
    // Nothing opens or writes a log, but a model may pass its writer around.
    kernels.add("SummaryWriter", |_| kernel(|_, _| Ok(Tensor::handle(DType::Resource, std::sync::Arc::new(())))));
    kernels.add("ScalarSummary", |_| kernel(scalars));
    kernels.add("HistogramSummary", |_| kernel(histogram));
    // Messages that follow each other read as one, whose list holds the values of all.
    kernels.add("MergeSummary", |_| {
        kernel(|context, inputs| {
            let parts = inputs.iter().map(Tensor::as_slice::<Bytes>).collect::<Result<Vec<_>>>()?;
            Texts::map(context, &[], [parts], |parts, texts| texts.join(parts.iter().copied().flatten(), b""))
        })
    });
}

fn serialized(value: Vec<Value>) -> Tensor {
    Tensor::scalar(Bytes::from(Summary { value }.encode_to_vec()))
}

fn scalars(_: &Context<'_>, inputs: &mut [Tensor]) -> Result<Tensor> {
    require_shape(&inputs[1], inputs[0].shape(), "values, like tags,")?;
    let pairs = inputs[0].as_slice::<Bytes>()?.iter().zip(inputs[1].to_f64s()?);
    Ok(serialized(
        pairs.map(|(tag, value)| Value { tag: tag.clone(), value: Some(SimpleValue(value as f32)) }).collect_fallibly(),
    ))
}

/// The upper limits of TensorFlow's buckets: steps of 10% on both sides of zero.
static LIMITS: LazyLock<Vec<f64>> = LazyLock::new(|| {
    let positive: Vec<_> = std::iter::successors(Some(1e-12), |limit| Some(limit * 1.1))
        .take_while(|&limit| limit < 1e20)
        .chain([f64::MAX])
        .collect();
    positive.iter().rev().map(|limit| -limit).chain([0.0]).chain(positive.iter().copied()).collect()
});

fn histogram(_: &Context<'_>, inputs: &mut [Tensor]) -> Result<Tensor> {
    let tag: Bytes = scalar(&inputs[0], "tag")?;
    let mut histogram = HistogramProto { min: f64::MAX, max: f64::MIN, ..Default::default() };
    let mut counts = vec![0.0; LIMITS.len()];
    for value in inputs[1].to_f64s()? {
        require!(value.is_finite(), "the histogram {tag:?} is given {value}");
        counts[LIMITS[..LIMITS.len() - 1].partition_point(|&limit| limit <= value)] += 1.0;
        (histogram.min, histogram.max) = (histogram.min.min(value), histogram.max.max(value));
        histogram.num += 1.0;
        histogram.sum += value;
        histogram.sum_squares += value * value;
    }
    // A run of empty buckets is stored as its last.
    let kept = (0..counts.len()).filter(|&at| counts[at] > 0.0 || counts.get(at + 1) != Some(&0.0));
    (histogram.bucket_limit, histogram.bucket) = kept.map(|at| (LIMITS[at], counts[at])).unzip();
    Ok(serialized(vec![Value { tag, value: Some(Histo(histogram)) }]))
}
