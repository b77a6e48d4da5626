//! A depthwise layer and the pointwise layers around it, as one kernel.

use std::sync::Arc;

use tfgraph_compute::{Depthwise, Epilogue, PackedMatrix, Pointwise, Unary, separable_conv2d};
use tfgraph_graph_ir::fused::{self, SeparableBlock};
use tfgraph_graph_ir::{Result, Sliding, Tensor, invalid_argument, require};

use super::layer::{activation_of, scaled, scaled_constant, with_epilogue};
use crate::kernel::{Context, Made, Site, kernel};
use crate::ops::nn::geometry::Geometry;
use crate::prepared::MatrixLayout;

struct Stage<W> {
    weights: Arc<W>,
    bias: Vec<f32>,
    activation: Option<Unary>,
}

impl<W> Stage<W> {
    fn epilogue(&self) -> Epilogue<'_> {
        Epilogue { bias: Some(&self.bias), residual: None, activation: self.activation }
    }
}

struct Block {
    sliding: Sliding,
    expand: Option<Stage<PackedMatrix>>,
    depthwise: Stage<Tensor>,
    project: Option<Stage<PackedMatrix>>,
}

impl Block {
    /// With a site, the weights are its constant inputs from the second on.
    fn new(
        settings: &SeparableBlock,
        context: &Context<'_>,
        site: Option<&Site<'_>>,
        weights: &[&Tensor],
    ) -> Result<Self> {
        let stage = |index: usize, channels: usize| {
            let fused::Stage { scale, bias, activation } = &settings.stages[index];
            require!(
                scale.iter().chain(bias).all(|values| values.len() == channels),
                "a stage has {channels} channels"
            );
            let bias = match bias {
                Some(bias) => bias.as_slice()?.to_vec(),
                None => vec![0.0; channels],
            };
            Ok((scale.as_ref(), bias, activation_of(activation.as_ref())?))
        };
        let pointwise = |index: usize| {
            let &[1, 1, inputs, outputs] = weights[index].shape() else {
                return Err(invalid_argument!("{} is not a pointwise filter", weights[index].describe()));
            };
            let (scale, bias, activation) = stage(index, outputs)?;
            let layout = MatrixLayout::new(inputs, outputs, false);
            let weights = match site {
                Some(site) => site.packed(1 + index, layout, scale)?,
                None => Arc::new(layout.pack(context, weights[index], scale)?),
            };
            Ok(Stage { weights, bias, activation })
        };
        let middle = usize::from(settings.expands);
        let &[_, _, channels, 1] = weights[middle].shape() else {
            return Err(invalid_argument!("{} is not a depthwise filter of multiplier 1", weights[middle].describe()));
        };
        let (scale, bias, activation) = stage(middle, channels)?;
        let filter = match site {
            Some(site) => scaled_constant(site, 1 + middle, scale)?,
            None => Arc::new(scaled(weights[middle], scale)?),
        };
        let depthwise = Stage { weights: filter, bias, activation };
        let expand = settings.expands.then(|| pointwise(0)).transpose()?;
        let project = (middle + 1 < weights.len()).then(|| pointwise(middle + 1)).transpose()?;
        let fits = expand.iter().all(|it| it.weights.columns() == channels)
            && project.iter().all(|it| it.weights.depth() == channels);
        require!(fits, "the pointwise filters do not fit {channels} channels");
        Ok(Self { sliding: settings.window.sliding()?, expand, depthwise, project })
    }

    fn run(&self, context: &Context<'_>, x: &Tensor, addends: &[Tensor]) -> Result<Tensor> {
        let (filter, channels) = (&self.depthwise.weights, self.depthwise.bias.len());
        let geometry = Geometry::new(&self.sliding, x.shape(), filter.shape())?;
        let inputs = self.expand.as_ref().map_or(channels, |stage| stage.weights.depth());
        require!(geometry.channels == inputs, "the input must have {inputs} channels, but has shape {:?}", x.shape());
        let last = self.project.as_ref().map_or(self.depthwise.epilogue(), Stage::epilogue);
        let outputs = last.bias.map_or(0, <[f32]>::len);
        with_epilogue(
            context,
            (&geometry.output_shape(outputs), outputs),
            (last.bias, addends),
            last.activation,
            |last, out| {
                let expand =
                    self.expand.as_ref().map(|stage| Pointwise { weights: &stage.weights, epilogue: stage.epilogue() });
                let project = self.project.as_ref().map(|stage| Pointwise { weights: &stage.weights, epilogue: last });
                let epilogue = if project.is_some() { self.depthwise.epilogue() } else { last };
                let depthwise =
                    Depthwise { window: &geometry.window(), channels, filter: filter.as_slice()?, epilogue };
                context.count(channels, expand.map_or(0, |_| x.len()) + project.map_or(0, |_| out.len()));
                context.count(filter.len(), depthwise.window.output_pixels());
                separable_conv2d(x.as_slice()?, expand, depthwise, project, out, context.parallel);
                Ok(())
            },
        )
    }
}

pub(super) fn block(site: &Site<'_>) -> Made {
    let settings = SeparableBlock::read(site.node)?;
    let stages = settings.stages.len();
    let Some(weights) = (1..=stages).map(|input| site.constant(input)).collect::<Option<Vec<_>>>() else {
        return kernel(move |context, inputs| {
            let weights: Vec<_> = inputs[1..=stages].iter().collect();
            Block::new(&settings, context, None, &weights)?.run(context, &inputs[0], &inputs[1 + stages..])
        });
    };
    let block = Block::new(&settings, &site.context, Some(site), &weights)?;
    (1..=stages).for_each(|input| site.release(input));
    kernel(move |context, inputs| block.run(context, &inputs[0], &inputs[1 + stages..]))
}
