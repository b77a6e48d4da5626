//! Activations, convolutions, pooling, normalization and losses.

use tfgraph_cc_ops::options::Sum;
use tfgraph_graph_ir::{Output, require};

use super::{Backward, Grads, Registry, each, first};

pub(super) fn register(ops: &mut Registry) {
    ops.add("Relu Elu Selu", |g| first(g.like(&format!("{}Grad", g.node.op()), [g.dy(), g.y()])));
    ops.add("Relu6 LeakyRelu Softplus Softsign", |g| first(g.like(&format!("{}Grad", g.node.op()), [g.dy(), g.x(0)])));
    // These are linear in their first input, and piecewise constant in their second.
    ops.add("ReluGrad Relu6Grad LeakyReluGrad", |g| first(g.like(g.node.op(), [g.dy(), g.x(1)])));
    ops.add("Softmax", |g| first(through_softmax(g, g.y(), g.dy())));
    ops.add("LogSoftmax", |g| first(g.sub(g.dy(), g.mul(g.exp(g.y()), row_sum(g, g.dy())))));
    ops.add("L2Loss", |g| first(g.mul(g.x(0), g.dy())));
    ops.add("SoftmaxCrossEntropyWithLogits", |g| {
        let by_labels = g.mul(g.expand_dims(g.dy(), -1), g.neg(g.log_softmax(g.x(0))));
        each([cross_entropy(g), by_labels])
    });
    ops.add("SparseSoftmaxCrossEntropyWithLogits", |g| first(cross_entropy(g)));

    ops.add("BiasAdd BiasAddV1", |g| each([g.dy(), g.like("BiasAddGrad", [g.dy()]).into()]));
    ops.add("BiasAddGrad", |g| first(g.like("BiasAdd", [g.zeros_like(g.x(0)), g.dy()])));
    ops.add("Conv2D", |g| convolution(g, "Conv2DBackpropInput", "Conv2DBackpropFilter"));
    ops.add("Conv3D", |g| convolution(g, "Conv3DBackpropInputV2", "Conv3DBackpropFilterV2"));
    ops.add("DepthwiseConv2dNative", |g| {
        convolution(g, "DepthwiseConv2dNativeBackpropInput", "DepthwiseConv2dNativeBackpropFilter")
    });
    ops.add("Conv2DBackpropInput", |g| {
        let by_filter = g.like("Conv2DBackpropFilter", [g.dy(), g.shape(g.x(1)), g.x(2)]);
        Ok(vec![None, Some(by_filter.into()), Some(g.like("Conv2D", [g.dy(), g.x(1)]).into())])
    });
    ops.add("Conv2DBackpropFilter", |g| {
        let by_input = g.like("Conv2DBackpropInput", [g.shape(g.x(0)), g.dy(), g.x(2)]);
        Ok(vec![Some(by_input.into()), None, Some(g.like("Conv2D", [g.x(0), g.dy()]).into())])
    });

    ops.add("MaxPool MaxPool3D", |g| first(g.like(&format!("{}Grad", g.node.op()), [g.x(0), g.y(), g.dy()])));
    ops.add("AvgPool AvgPool3D", |g| first(g.like(&format!("{}Grad", g.node.op()), [g.shape(g.x(0)), g.dy()])));
    ops.add("AvgPoolGrad", |g| Ok(vec![None, Some(g.like("AvgPool", [g.dy()]).into())]));
    ops.add("LRN", |g| first(g.like("LRNGrad", [g.dy(), g.x(0), g.y()])));
    ops.add("ResizeBilinear", |g| first(g.like("ResizeBilinearGrad", [g.dy(), g.x(0)])));
    ops.add("ResizeNearestNeighbor", |g| {
        first(g.like("ResizeNearestNeighborGrad", [g.dy(), g.slice(g.shape(g.x(0)), [1], [2])]))
    });
    ops.add("FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3", batch_norm);
}

fn row_sum(g: &Backward<'_>, rows: Output) -> Output {
    g.sum_with(rows, -1, Sum::default().keep_dims(true))
}

fn through_softmax(g: &Backward<'_>, softmax: Output, dy: Output) -> Output {
    g.mul(g.sub(dy, row_sum(g, g.mul(dy, softmax))), softmax)
}

/// Output 1 is the gradient of the loss; a second derivative flows back through it.
fn cross_entropy(g: &Backward<'_>) -> Output {
    let by_loss = g.mul(g.expand_dims(g.dy(), -1), g.output(1));
    g.upstream[1].map_or(by_loss, |second| g.add_v2(by_loss, through_softmax(g, g.softmax(g.x(0)), second)))
}

fn convolution(g: &Backward<'_>, by_input: &str, by_filter: &str) -> Grads {
    let input = g.like(by_input, [g.shape(g.x(0)), g.x(1), g.dy()]);
    each([input.into(), g.like(by_filter, [g.x(0), g.shape(g.x(1)), g.dy()]).into()])
}

fn batch_norm(g: &Backward<'_>) -> Grads {
    let is_training = g.attr("is_training")?;
    require!(g.upstream.len() >= 5, "a batch norm has five outputs");
    let [mean, variance] = if is_training { [g.output(3), g.output(4)] } else { [g.x(3), g.x(4)] };
    let node = match g.node.op() {
        "FusedBatchNormV3" => g.like("FusedBatchNormGradV3", [g.dy(), g.x(0), g.x(1), mean, variance, g.output(5)]),
        _ => g.like("FusedBatchNormGradV2", [g.dy(), g.x(0), g.x(1), mean, variance]),
    };
    each((0..3).map(|port| node.output(port)))
}
