//! Joining a depthwise layer with the pointwise layers around it.

use tfgraph_graph_ir::Tensor;
use tfgraph_graph_ir::fused::{self, Product, SeparableBlock, View, Window};
use tfgraph_optimizer_core::{NodeRef, Patch, Rule, Skip, Value};

use crate::affine::Channels;
use crate::layer::Layer;

pub(crate) const RULE: Rule = Rule::exact(
    "fuse-separable-block",
    "pointwise(depthwise(pointwise(x))) => one kernel that keeps the wide tensors in the cache",
    &["Conv2D", "DepthwiseConv2dNative", "_ConvLayer"],
    fuse,
);

/// A layer with constant weights and bias.
struct Stage<'a> {
    layer: Layer<'a>,
    window: Window,
    bias: Option<Tensor>,
    is_depthwise: bool,
}

impl<'a> Stage<'a> {
    fn new(mut layer: Layer<'a>, output: Value<'a>) -> Result<Self, Skip> {
        let (window, is_depthwise) = match (&layer.parts.product, &layer.parts.view) {
            (Product::Convolution(window), View::Same) => (window.clone(), false),
            (Product::Depthwise(window), View::Same) => (window.clone(), true),
            _ => return Err(Skip::NoMatch),
        };
        let sliding = window.sliding()?;
        let &[rows, columns, inputs, outputs] = layer.weights.constant()?.shape() else { return Err(Skip::NoMatch) };
        let stays = sliding.strides[..] == [1, 1] && sliding.padding.iter().flatten().all(|&sizes| sizes == [0, 0]);
        let is_pointwise = rows * columns == 1 && stays && layer.input.shape().dim(3) == inputs.into();
        let has_kernel = if is_depthwise { outputs == 1 } else { is_pointwise };
        Skip::unless(inputs * outputs > 0 && has_kernel)?;

        let bias = layer.take_bias(&Channels::of(output.shape(), output.shape().dim(3))?);
        Ok(Self { layer, window, bias: bias.map(Tensor::vector), is_depthwise })
    }

    /// The stage of this kind that feeds this one alone.
    fn previous(&self, is_depthwise: bool) -> Result<Self, Skip> {
        let stage = Self::new(Layer::behind(self.layer.input)?, self.layer.input)?;
        Skip::unless(stage.is_depthwise == is_depthwise && stage.layer.addends.is_empty())?;
        Ok(stage)
    }
}

fn fuse(root: NodeRef<'_>) -> Result<Patch, Skip> {
    let last = Stage::new(Layer::of(root)?, root.output(0))?;
    let stages = if last.is_depthwise {
        let next = root.output(0).sole_consumer().and_then(|next| Stage::new(Layer::of(next)?, next.output(0)));
        let is_projected = next.is_ok_and(|next| !next.is_depthwise && next.layer.input == root.output(0));
        Skip::unless(!is_projected || !last.layer.addends.is_empty())?;
        vec![last.previous(false)?, last]
    } else {
        let middle = last.previous(true)?;
        middle.previous(false).into_iter().chain([middle, last]).collect()
    };

    let expands = !stages[0].is_depthwise;
    let addends = &stages[stages.len() - 1].layer.addends;
    let fused_stage = |Stage { layer, bias, .. }: &Stage<'_>| fused::Stage {
        scale: layer.parts.scale.clone(),
        bias: bias.clone(),
        activation: layer.parts.activation.clone(),
    };
    let window = stages[usize::from(expands)].window.clone();
    let node =
        SeparableBlock { window, expands, stages: stages.iter().map(fused_stage).collect(), addends: addends.len() }
            .to_node();

    let mut inputs = vec![stages[0].layer.input];
    inputs.extend(stages.iter().map(|stage| stage.layer.weights));
    inputs.extend(addends);
    Ok(Patch::new().finish_with(node, inputs))
}
