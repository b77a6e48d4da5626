//! Folding zero padding into the window that reads it.

use tfgraph_graph_ir::{DType, Node, Sliding};
use tfgraph_optimizer_core::{NodeRef, Patch, Rule, Skip, Target, Value};

use crate::affine::has_channels_last;
use crate::integer::ByteWeights;
use crate::precision::marked_template;

pub(crate) const INTO_CONVOLUTION: Rule = Rule::exact(
    "fold-padding",
    "conv(Pad(x), w) => conv(x, w) with explicit padding",
    &["Conv2D", "DepthwiseConv2dNative"],
    into_convolution,
);

pub(crate) const INTO_MAX_POOL: Rule =
    Rule::exact("fuse-padded-pool", "MaxPool(Pad(x)) => one pooling", &["MaxPool"], into_max_pool);

/// The unpadded input of a window, and its whole padding in the form of `explicit_paddings`.
fn unpadded(window: NodeRef<'_>) -> Result<(Value<'_>, Vec<i64>), Skip> {
    let pad = window.input(0).solely_produced_by(&["Pad", "PadV2"])?;
    Skip::unless(has_channels_last(window) && pad.input(0).dtype() == DType::F32)?;
    Skip::require(pad.op() == "Pad" || pad.input(2).is_all(0.0), "the padding is not zeros")?;
    let own = Sliding::of(&window, 2)?.padding.ok_or(Skip::Because("the window has SAME padding"))?;
    let mut sizes = pad.input(1).ints()?;
    let is_spatial = matches!(sizes[..], [0, 0, _, _, _, _, 0, 0]) && pad.input(1).constant()?.shape() == [4, 2];
    Skip::unless(is_spatial && sizes.iter().all(|size| (0..1 << 20).contains(size)))?;

    for (size, &own) in sizes[2..6].iter_mut().zip(own.iter().flatten()) {
        *size += own as i64;
    }
    Ok((pad.input(0), sizes))
}

fn into_convolution(conv: NodeRef<'_>) -> Result<Patch, Skip> {
    let (x, sizes) = unpadded(conv)?;
    // With oneDNN, TensorFlow fuses a depthwise convolution with its bias, loses the padding on the way, and aborts.
    let may_fold = conv.op() == "Conv2D" || conv.target() == Target::Session;
    Skip::require(may_fold, "TensorFlow cannot run a depthwise layer with explicit padding")?;
    // Padding is not multiplied, so it would no longer turn such a weight into NaN.
    let are_finite = match ByteWeights::of(conv.input(1)) {
        Ok(bytes) => bytes.extremes().all(f32::is_finite),
        Err(_) => {
            conv.input(1).constant()?.as_slice::<f32>()?.iter().fold(true, |all, weight| all & weight.is_finite())
        }
    };
    Skip::require(are_finite, "a weight is not finite")?;
    let node = marked_template(&conv).with("padding", "EXPLICIT").with("explicit_paddings", sizes);
    Ok(Patch::new().finish_with(node, [x, conv.input(1)]))
}

fn into_max_pool(pool: NodeRef<'_>) -> Result<Patch, Skip> {
    let (x, sizes) = unpadded(pool)?;
    let taps: Vec<i64> = pool.attr("ksize")?;
    Skip::unless(pool.attr::<&str>("padding")? == "VALID" && matches!(taps[..], [1, _, _, 1]))?;
    let node =
        Node::new("", "_ZeroPaddedMaxPool").with("ksize", taps).with("strides", pool.attr::<Vec<i64>>("strides")?);
    Ok(Patch::new().finish_with(node.with("padding", "EXPLICIT").with("explicit_paddings", sizes), [x]))
}
