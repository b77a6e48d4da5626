//! Joining a depthwise layer with the pointwise layers around it.

use tfgraph_graph_ir::{AttrValue, Node, Sliding, Tensor};
use tfgraph_optimizer_core::{NodeRef, Patch, Rule, Skip, Value};

use crate::affine::Channels;
use crate::layer::{Layer, with_window};

pub(crate) const RULE: Rule = Rule::exact(
    "fuse-separable-block",
    "pointwise(depthwise(pointwise(x))) => one kernel that keeps the wide tensors in the cache",
    &["Conv2D", "DepthwiseConv2dNative", "_ConvLayer"],
    fuse,
);

/// A layer with constant weights and bias.
struct Stage<'a> {
    layer: Layer<'a>,
    bias: Tensor,
    is_depthwise: bool,
}

impl<'a> Stage<'a> {
    fn new(mut layer: Layer<'a>, output: Value<'a>) -> Result<Self, Skip> {
        Skip::unless(layer.node.op() == "_ConvLayer" && !layer.has_view())?;
        let (is_depthwise, sliding) = (layer.node.attr("depthwise")?, Sliding::of(&layer.node, 2)?);
        let &[rows, columns, inputs, outputs] = layer.weights.constant()?.shape() else { return Err(Skip::NoMatch) };
        let stays = sliding.strides[..] == [1, 1] && sliding.padding.iter().flatten().all(|&sizes| sizes == [0, 0]);
        let is_pointwise = rows * columns == 1 && stays && layer.input.shape().dim(3) == inputs.into();
        Skip::unless(inputs * outputs > 0 && if is_depthwise { outputs == 1 } else { is_pointwise })?;
        let bias = layer.take_bias(&Channels::of(output.shape(), output.shape().dim(3))?);
        Ok(Self { layer, bias: Tensor::vector(bias.unwrap_or_default()), is_depthwise })
    }

    /// The stage of this kind that feeds this one alone.
    fn previous(&self, is_depthwise: bool) -> Result<Self, Skip> {
        let stage = Self::new(Layer::behind(self.layer.input)?, self.layer.input)?;
        Skip::unless(stage.is_depthwise == is_depthwise && stage.layer.addends.is_empty()).map(|()| stage)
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
    let listed =
        |name| stages.iter().filter_map(|stage| stage.layer.node.attr_value(name).cloned()).collect::<Vec<AttrValue>>();
    let scales =
        stages.iter().map(|stage| Ok(stage.layer.scale()?.unwrap_or_default())).collect::<Result<Vec<_>, Skip>>()?;
    let addends = &stages[stages.len() - 1].layer.addends;
    let node = with_window(Node::new("", "_SeparableBlock"), &stages[usize::from(expands)].layer.node)
        .with("K", stages.len())
        .with("N", addends.len())
        .with("expands", expands)
        .with("scales", scales)
        .with("biases", stages.iter().map(|stage| stage.bias.clone()).collect::<Vec<_>>())
        .with("activations", listed("activation"))
        .with("alphas", listed("alpha"));
    let weights = stages.iter().map(|stage| stage.layer.weights);
    Ok(Patch::new()
        .finish_with(node, [stages[0].layer.input].into_iter().chain(weights).chain(addends.iter().copied())))
}
