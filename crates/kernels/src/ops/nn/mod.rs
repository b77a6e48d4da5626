//! The layers of neural networks, and their gradients.

mod activation;
mod batch_norm;
mod bias;
mod conv;
mod data_format;
mod decode;
mod depthwise;
pub(super) mod geometry;
mod local_response;
mod morphology;
mod pool;
mod softmax;

pub(super) use self::conv::Convolution;
pub(super) use self::depthwise::repeat_channels;
use crate::registry::Registry;

pub(super) fn register(kernels: &mut Registry) {
    activation::register(kernels);
    batch_norm::register(kernels);
    bias::register(kernels);
    conv::register(kernels);
    data_format::register(kernels);
    decode::register(kernels);
    depthwise::register(kernels);
    local_response::register(kernels);
    morphology::register(kernels);
    pool::register(kernels);
    softmax::register(kernels);
}
