//! Layers with weights in eight bits, and the tensors of levels between them.
//!
//! A tensor of levels is `u8`, unless a value in it is not finite. Then it holds its rounded values as `f32`, and a
//! layer that reads it computes in floats.

use std::sync::Arc;

use tfgraph_compute::narrow::{self, Epilogue, Grid, Input, Output, Values, Weights};
use tfgraph_compute::{Unary, Window, depthwise_conv2d};
use tfgraph_graph_ir::Sliding;
use tfgraph_graph_ir::fused::{self, Contraction, IntegerLayer, Rounding, View};

use super::layer::{activation_of, dense_sizes, layout, repeats_in, scaled, viewed, with_epilogue};
use crate::ops::nn::geometry::Geometry;
use crate::prepared::scale_of;
use crate::support::*;

pub(super) fn register(kernels: &mut Registry) {
    kernels.add(fused::Grid::TO_LEVELS, |site| {
        let grid = grid_of(fused::Grid::read(site.node)?);
        kernel(move |context, inputs| to_levels(context, &inputs[0], grid))
    });
    kernels.add(fused::Grid::FROM_LEVELS, |site| {
        let grid = grid_of(fused::Grid::read(site.node)?);
        kernel(move |context, inputs| to_values(context, &inputs[0], Some(grid)))
    });
    kernels.add(IntegerLayer::OP, |site| {
        let layer = Layer::new(site)?;
        kernel(move |context, inputs| layer.run(context, inputs))
    });
}

fn grid_of(fused::Grid { step, levels_per_unit, zero, lowest }: fused::Grid) -> Grid {
    Grid { step, levels_per_unit, zero, lowest }
}

fn to_levels(context: &Context<'_>, x: &Tensor, grid: Grid) -> Result<Tensor> {
    if x.dtype() == DType::U8 {
        return Ok(x.clone());
    }
    let mut levels = context.allocate(DType::U8, x.shape())?;
    if grid.to_levels(x.as_slice()?, levels.as_mut_slice()?, context.parallel) {
        return Ok(levels);
    }
    let mut rounded = to_values(context, &levels, Some(grid))?;
    for (rounded, value) in rounded.as_mut_slice::<f32>()?.iter_mut().zip(x.as_slice::<f32>()?) {
        if value.is_nan() {
            *rounded = *value;
        }
    }
    Ok(rounded)
}

fn to_values(context: &Context<'_>, x: &Tensor, grid: Option<Grid>) -> Result<Tensor> {
    let Values::Levels(levels, grid) = values_of(x, grid)? else { return Ok(x.clone()) };
    let mut out = context.allocate(DType::F32, x.shape())?;
    grid.to_values(levels, out.as_mut_slice()?, context.parallel);
    Ok(out)
}

fn values_of(x: &Tensor, grid: Option<Grid>) -> Result<Values<'_>> {
    match grid {
        Some(grid) if x.dtype() == DType::U8 => Ok(Values::Levels(x.as_slice()?, grid)),
        _ => x.as_slice().map(Values::Floats),
    }
}

enum Product {
    Dense(Contraction, Arc<Weights>),
    Convolution(Sliding, Arc<Weights>),
    /// The levels as floats, and their steps.
    Depthwise(Sliding, Arc<Tensor>, Tensor),
}

/// The sizes of one run's product.
struct Sizes {
    shape: Shape,
    /// Its rows, depth and columns.
    matrix: [usize; 3],
    window: Window,
}

struct Layer {
    product: Product,
    weights_shape: Shape,
    view: View,
    first_addend: usize,
    activation: Option<Unary>,
    input: Rounding,
    residual: Option<Grid>,
    output: Option<Grid>,
}

impl Layer {
    fn new(site: &Site<'_>) -> Result<Self> {
        let IntegerLayer { layer, input, residual, output } = IntegerLayer::read(site.node)?;
        let (Some(weights), Some(steps)) = (site.constant(1), &layer.scale) else {
            return Err(invalid_argument!("the weights must be a constant, with a step for each output"));
        };
        let product = match (&layer.product, weights.shape()) {
            (&fused::Product::Dense(contraction), shape) => {
                Product::Dense(contraction, site.bytes(1, layout(contraction, shape)?.narrow(), steps)?)
            }
            (fused::Product::Convolution(window), &[rows, columns, channels, outputs]) => {
                let layout = narrow::Layout { taps: rows * columns, channels, columns: outputs, is_transposed: false };
                Product::Convolution(window.sliding()?, site.bytes(1, layout, steps)?)
            }
            (fused::Product::Depthwise(window), &[_, _, channels, 1]) => {
                scale_of(steps, channels)?;
                let widened = site.prepared_taking(1, crate::Form::new("widened"), 4 * weights.len(), |levels| {
                    let floats = levels.bytes().iter().map(|byte| f32::from(byte.cast_signed()));
                    Tensor::from_vec(levels.shape(), floats.collect_fallibly())
                })?;
                Product::Depthwise(window.sliding()?, widened, steps.clone())
            }
            (_, shape) => return Err(invalid_argument!("a filter of shape {shape:?} has no integer kernel")),
        };
        site.release(1);
        Ok(Self {
            product,
            weights_shape: Shape::from_slice(weights.shape()),
            first_addend: layer.first_addend(),
            activation: activation_of(layer.activation.as_ref())?,
            view: layer.view,
            input,
            residual: residual.map(grid_of),
            output: output.map(grid_of),
        })
    }

    fn input_grid(&self) -> Option<Grid> {
        if let Rounding::To(grid) = self.input { Some(grid_of(grid)) } else { None }
    }

    fn sizes(&self, x: &[usize]) -> Result<Sizes> {
        let (sliding, inputs, columns) = match &self.product {
            Product::Dense(contraction, _) => {
                let (matrix, shape) = dense_sizes(*contraction, x, &self.weights_shape)?;
                let point = tfgraph_compute::Axis::pointwise(1);
                return Ok(Sizes { shape, matrix, window: Window { batch: matrix[0], rows: point, columns: point } });
            }
            Product::Convolution(sliding, _) => (sliding, self.weights_shape[2], self.weights_shape[3]),
            Product::Depthwise(sliding, ..) => (sliding, 1, self.weights_shape[2]),
        };
        let geometry = Geometry::new(sliding, x, &self.weights_shape)?;
        let (channels, filter, window) = (geometry.channels, &self.weights_shape, geometry.window());
        require!(channels == filter[2], "the input's {channels} channels do not fit filter {filter:?}");
        let matrix = [window.output_pixels(), geometry.taps() * inputs, columns];
        Ok(Sizes { shape: geometry.output_shape(columns), matrix, window })
    }

    fn run(&self, context: &Context<'_>, inputs: &mut [Tensor]) -> Result<Tensor> {
        let mut x = take(&mut inputs[0]);
        if let Some(grid) = self.input_grid() {
            x = to_levels(context, &x, grid)?;
        }
        let sizes = self.sizes(x.shape())?;
        let [rows, depth, columns] = sizes.matrix;
        let (shape, addends) = (viewed(&self.view, sizes.shape.clone(), inputs)?, &inputs[self.first_addend..]);
        context.count(element_count(&[rows, columns])?, depth);

        let needs_floats = matches!(self.product, Product::Depthwise(..)) && x.dtype() != DType::U8;
        if let Some(epilogue) = self.epilogue(&shape, columns, addends)?.filter(|_| !needs_floats) {
            let mut out = context.allocate(if self.output.is_some() { DType::U8 } else { DType::F32 }, &shape)?;
            let output = match self.output {
                Some(grid) => Output::Levels(out.as_mut_slice()?, grid),
                None => Output::Floats(out.as_mut_slice()?),
            };
            if self.multiply(context, &x, &sizes, epilogue, output)? {
                return Ok(out);
            }
        }

        let addends = addends.iter().map(|addend| to_values(context, addend, self.residual));
        let addends = addends.collect::<Result<Vec<_>>>()?;
        let out = with_epilogue(context, (&shape, columns), (None, &addends), self.activation, |epilogue, out| {
            if needs_floats && let Product::Depthwise(_, levels, steps) = &self.product {
                let x = x.as_slice()?;
                let filter = scaled(levels, Some(steps))?;
                depthwise_conv2d(x, &sizes.window, columns, filter.as_slice()?, epilogue, out, context.parallel);
            } else {
                self.multiply(context, &x, &sizes, epilogue.into(), Output::Floats(out))?;
            }
            Ok(())
        })?;
        match self.output {
            Some(grid) => to_levels(context, &out, grid),
            None => Ok(out),
        }
    }

    /// The addends as a bias and a residual, if they are no more than that.
    fn epilogue<'a>(&self, shape: &[usize], columns: usize, addends: &'a [Tensor]) -> Result<Option<Epilogue<'a>>> {
        let mut epilogue = Epilogue { activation: self.activation, ..Epilogue::default() };
        for addend in addends {
            let values = values_of(addend, self.residual)?;
            if !repeats_in(addend, shape) {
                return Ok(None);
            }
            match values {
                Values::Floats(bias) if bias.len() == columns && epilogue.bias.is_none() => epilogue.bias = Some(bias),
                values if addend.len() == product(shape) && epilogue.residual.is_none() => {
                    epilogue.residual = Some(values);
                }
                _ => return Ok(None),
            }
        }
        Ok(Some(epilogue))
    }

    /// Says whether the output holds all results.
    fn multiply(
        &self,
        context: &Context<'_>,
        x: &Tensor,
        sizes: &Sizes,
        epilogue: Epilogue<'_>,
        out: Output<'_>,
    ) -> Result<bool> {
        let (values, parallel) = (values_of(x, self.input_grid())?, context.parallel);
        Ok(match (&self.product, values) {
            (Product::Dense(_, weights), Values::Floats(x)) if self.input == Rounding::ByRow => {
                narrow::matmul(Input::RoundedByRow(x), sizes.matrix[0], weights, epilogue, out, parallel)
            }
            (Product::Dense(_, weights), _) => {
                narrow::matmul(Input::Given(values), sizes.matrix[0], weights, epilogue, out, parallel)
            }
            (Product::Convolution(_, weights), _) => {
                narrow::conv2d(values, &sizes.window, weights, epilogue, out, parallel)
            }
            (Product::Depthwise(_, levels, steps), Values::Levels(x, grid)) => {
                let filter = (levels.as_slice()?, steps.as_slice()?);
                narrow::depthwise_conv2d((x, grid), &sizes.window, filter, epilogue, out, parallel)
            }
            (Product::Depthwise(..), Values::Floats(_)) => return Err(invalid_argument!("the input must hold levels")),
        })
    }
}
