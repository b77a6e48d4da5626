//! The fused ops that the remapper makes inside a session.

mod attention;
mod banded;
mod elementwise;
mod embedding;
mod integer;
mod layer;
mod separable;
mod top_products;

use tfgraph_graph_ir::fused::LayerNorm;
use tfgraph_graph_ir::{DType, require};

use crate::kernel::{Made, Site, kernel};
use crate::registry::Registry;

pub(super) fn register(kernels: &mut Registry) {
    kernels.add("_Attention", attention::attend);
    kernels.add("_ConvLayer _DenseLayer", layer::layer);
    integer::register(kernels);
    kernels.add("_SeparableBlock", separable::block);
    kernels.add("_BandedConv", banded::convolution);
    kernels.add("_EmbeddingBag", embedding::bag);
    kernels.add("_DenseEmbeddingBag", embedding::dense_bag);
    kernels.add("_TopProducts", top_products::top_products);
    kernels.add("_Elementwise", elementwise::chain);
    kernels.add("_LayerNorm", layer_norm);
}

fn layer_norm(site: &Site<'_>) -> Made {
    let epsilon = LayerNorm::read(site.node)?.epsilon;
    kernel(move |context, inputs| {
        let x = &inputs[0];
        let scale = inputs[1].as_slice()?;
        let offset = inputs[2].as_slice()?;
        let fits = x.shape().last() == Some(&scale.len()) && offset.len() == scale.len();
        require!(fits, "the scale and the offset must match the last dimension of {}", x.describe());
        let mut out = context.allocate(DType::F32, x.shape())?;
        tfgraph_compute::layer_norm(x.as_slice()?, scale, offset, epsilon, out.as_mut_slice()?, context.parallel);
        Ok(out)
    })
}
