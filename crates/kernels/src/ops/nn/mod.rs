//! The layers of neural networks, and their gradients.

mod activation;
mod bands;
mod batch_norm;
mod bias;
mod composite;
mod conv;
mod ctc;
mod ctc_loss;
mod data_format;
mod fractional;
mod lstm_gradient;
mod restated;

mod depthwise;
pub(super) mod geometry;
mod in_top_k;
mod local_response;
mod morphology;
mod pool;
mod softmax;
mod transposed;
mod tuned;

pub(super) use self::bands::Parts;
pub(super) use self::depthwise::repeat_channels;
pub(super) use self::tuned::Convolution;
use crate::registry::Registry;

pub(super) fn register(kernels: &mut Registry) {
    ctc_loss::register(kernels);
    fractional::register(kernels);
    lstm_gradient::register(kernels);
    restated::register(kernels);
    activation::register(kernels);
    batch_norm::register(kernels);
    bias::register(kernels);
    composite::register(kernels);
    conv::register(kernels);
    ctc::register(kernels);
    data_format::register(kernels);

    depthwise::register(kernels);
    in_top_k::register(kernels);
    local_response::register(kernels);
    morphology::register(kernels);
    pool::register(kernels);
    softmax::register(kernels);
}
