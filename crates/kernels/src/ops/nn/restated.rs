//! Ops that are others in another form.

use tfgraph_graph_ir::Node;

use crate::support::*;

pub(super) fn register(kernels: &mut Registry) {
    kernels.add("Conv", convolution);
    kernels.add("MaxPoolGradGrad", second_gradient);
    kernels.add("ApproxTopK", top_k);
}

/// `Conv2D` or `Conv3D`, with any number of batch axes.
fn convolution(site: &Site<'_>) -> Made {
    let rank = site.attr::<Vec<i64>>("strides")?.len();
    let (op, format) = match (rank, site.attr("data_format")?) {
        (4, "CHANNELS_LAST") => ("Conv2D", "NHWC"),
        (4, _) => ("Conv2D", "NCHW"),
        (5, "CHANNELS_LAST") => ("Conv3D", "NDHWC"),
        (5, _) => ("Conv3D", "NCDHW"),
        _ => return Err(invalid_argument!("strides must have 4 or 5 elements, but has {rank}")),
    };
    let dilations = site.attr::<Vec<i64>>("dilations").ok().filter(|given| !given.is_empty()).unwrap_or(vec![1; rank]);
    let plain = Delegate::renamed(site, op, |node| node.with("data_format", format).with("dilations", dilations))?;
    let batch_axes: usize = site.attr("batch_dims")?;
    kernel(move |context, inputs| {
        require_rank(&inputs[0], batch_axes.saturating_add(rank - 1), "input")?;
        let (batch, image) = inputs[0].shape().split_at(batch_axes);
        let x = inputs[0].clone().reshaped(&joined(&[&[product(batch)], image]))?;
        let y = plain.first(context, [x, inputs[1].clone()])?;
        let shape = joined(&[batch, &y.shape()[1..]]);
        y.reshaped(&shape)
    })
}

/// For each window, the element of `grad` at the place of its maximum.
fn second_gradient(site: &Site<'_>) -> Made {
    require!(site.attr::<&str>("data_format")? == "NHWC", "data_format must be NHWC on the CPU");
    let pool = Delegate::renamed(site, "MaxPoolWithArgmax", |node| node.with("include_batch_in_index", true))?;
    kernel(move |context, inputs| {
        require_shape(&inputs[2], inputs[0].shape(), "grad")?;
        let places = pool.run(context, [inputs[0].clone()])?.swap_remove(1);
        require_shape(&inputs[1], places.shape(), "orig_output")?;
        take_rows(context, &inputs[2], &indices_below(&places, inputs[2].len(), "a maximum's place")?, places.shape())
    })
}

/// It is exact, as XLA's is on a CPU.
fn top_k(site: &Site<'_>) -> Made {
    if !site.attr::<bool>("aggregate_to_topk")? {
        return Err(error!(Unimplemented, "aggregate_to_topk must be true"));
    }
    let count: i64 = site.attr("k")?;
    let axis: i64 = site.attr("reduction_dimension")?;
    let is_greatest: bool = site.attr("is_max_k")?;
    let count = Tensor::from_i64s(DType::I32, &[], &[count])?;
    let dtype = site.outputs[0].dtype;
    let top = Delegate::new(site, &Node::new("top", "TopKV2").with("T", dtype))?;
    let sign = Delegate::new(site, &Node::new("sign", if is_greatest { "Identity" } else { "Neg" }).with("T", dtype))?;
    kernel_with_outputs(move |context, inputs, outputs| {
        let mut order = Vec::from_iter(0..inputs[0].rank());
        order.swap(resolve_axis(axis, inputs[0].rank())?, inputs[0].rank() - 1);
        let rows = sign.first(context, [transposed(context, &inputs[0], &order)?])?;
        let mut results = top.run(context, [rows, count.clone()])?;
        results[0] = sign.first(context, [take(&mut results[0])])?;
        for result in &results {
            outputs.push(transposed(context, result, &order)?);
        }
        Ok(())
    })
}
