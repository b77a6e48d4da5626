//! A convolution or a matrix product with its scale, bias, residual and activation.

use std::mem::take;
use std::sync::Arc;

use tfgraph_compute::{Binary, Epilogue, Matrix, Unary, depthwise_conv2d, matmul, matmul_packed};
use tfgraph_graph_ir::fused::{self, Contraction, Layer, Product, View};
use tfgraph_graph_ir::{DType, Result, Shape, Sliding, Tensor, element_count, invalid_argument, require};

use super::elementwise::{Function, Program, unary_named};
use crate::kernel::{Context, Made, Site, kernel};
use crate::ops::nn::geometry::Geometry;
use crate::ops::nn::{Convolution, repeat_channels};
use crate::prepared::{Form, MatrixLayout};

pub(super) fn activation_of(function: Option<&fused::Function>) -> Result<Option<Unary>> {
    function.map(|function| unary_named(&function.name, function.alpha)).transpose()
}

/// Whether broadcasting the addend to this shape only repeats it whole.
pub(super) fn repeats_in(addend: &Tensor, shape: &[usize]) -> bool {
    let own = &addend.shape()[addend.shape().iter().take_while(|&&size| size == 1).count()..];
    addend.rank() <= shape.len() && shape.ends_with(own)
}

/// Makes an output of this shape, whose last `channels` values are one row of the product.
///
/// Addends that are a bias or a residual go into the epilogue that `product` is given. Any others broadcast
/// afterwards, so the fusion is right whatever their shapes turn out to be.
pub(super) fn with_epilogue(
    context: &Context<'_>,
    (shape, channels): (&[usize], usize),
    (bias, addends): (Option<&[f32]>, &[Tensor]),
    activation: Option<Unary>,
    product: impl FnOnce(Epilogue<'_>, &mut [f32]) -> Result<()>,
) -> Result<Tensor> {
    let mut out = context.allocate(DType::F32, shape)?;
    let (mut epilogue, mut others) = (Epilogue { bias, ..Epilogue::default() }, Vec::new());
    for addend in addends {
        match addend.len() {
            _ if !repeats_in(addend, shape) => others.push(addend.clone()),
            len if len == channels && epilogue.bias.is_none() => epilogue.bias = Some(addend.as_slice()?),
            len if len == out.len() && epilogue.residual.is_none() => epilogue.residual = Some(addend.as_slice()?),
            _ => others.push(addend.clone()),
        }
    }
    epilogue.activation = activation.filter(|_| others.is_empty());
    product(epilogue, out.as_mut_slice()?)?;
    if others.is_empty() {
        return Ok(out);
    }
    others.push(out);
    let count = others.len();
    let sums = (0..count - 1).map(|addend| (Function::Binary(Binary::Add), [count - 1 + addend, addend]));
    let steps: Vec<_> = sums.chain(activation.map(|op| (Function::Unary(op), [2 * count - 2; 2]))).collect();
    Program::new(count, &steps)?.run(context, &mut others)
}

/// What follows a layer's product.
struct Tail {
    view: View,
    first_addend: usize,
    activation: Option<Unary>,
}

impl Tail {
    fn run(
        &self,
        context: &Context<'_>,
        inputs: &[Tensor],
        (shape, channels): (Shape, usize),
        product: impl FnOnce(Epilogue<'_>, &mut [f32]) -> Result<()>,
    ) -> Result<Tensor> {
        let (shape, addends) = (viewed(&self.view, shape, inputs)?, &inputs[self.first_addend..]);
        with_epilogue(context, (&shape, channels), (None, addends), self.activation, product)
    }
}

/// The shape of a layer's product after its view.
pub(super) fn viewed(view: &View, mut shape: Shape, inputs: &[Tensor]) -> Result<Shape> {
    match view {
        View::Same => {}
        View::Reshape => shape = reshaped(element_count(&shape)?, inputs[2].as_slice()?)?,
        View::Squeeze(axes) => {
            for &axis in axes.iter().rev() {
                require!(shape.get(axis) == Some(&1), "cannot squeeze axis {axis} of shape {shape:?}");
                shape.remove(axis);
            }
        }
    }
    Ok(shape)
}

/// The shape of `len` values in these sizes, of which one may be -1.
fn reshaped(len: usize, sizes: &[i32]) -> Result<Shape> {
    let mut shape: Shape = sizes.iter().map(|size| size.unsigned_abs() as usize).collect();
    let open = sizes.iter().position(|&size| size == -1);
    if let Some(axis) = open {
        shape[axis] = len / element_count(&shape)?.max(1);
    }
    let fits =
        element_count(&shape)? == len && sizes.iter().enumerate().all(|(axis, &size)| size >= 0 || open == Some(axis));
    require!(fits, "cannot reshape {len} values into shape {sizes:?}");
    Ok(shape)
}

/// `weights` with each run of `scale`'s length multiplied by it.
pub(super) fn scaled(weights: &Tensor, scale: Option<&Tensor>) -> Result<Tensor> {
    let mut weights = weights.clone();
    if let Some(scale) = scale {
        weights
            .as_mut_slice::<f32>()?
            .iter_mut()
            .zip(scale.as_slice::<f32>()?.iter().cycle())
            .for_each(|(weight, factor)| *weight *= factor);
    }
    Ok(weights)
}

/// As [`scaled`], for a constant input.
pub(super) fn scaled_constant(site: &Site<'_>, input: usize, scale: Option<&Tensor>) -> Result<Arc<Tensor>> {
    let form = Form::new("scaled").with("scale", Vec::from_iter(scale.cloned()));
    site.prepared(input, form, |weights| scaled(weights, scale))
}

pub(super) fn layer(site: &Site<'_>) -> Made {
    let layer = Layer::read(site.node)?;
    let activation = activation_of(layer.activation.as_ref())?;
    let tail = Tail { first_addend: layer.first_addend(), view: layer.view, activation };
    match layer.product {
        Product::Dense(contraction) => dense(site, tail, contraction, layer.scale),
        Product::Convolution(window) => conv(site, tail, window.sliding()?, layer.scale),
        Product::Depthwise(window) => depthwise(site, tail, window.sliding()?, layer.scale),
    }
}

fn conv(site: &Site<'_>, tail: Tail, sliding: Sliding, scale: Option<Tensor>) -> Made {
    let convolution = Convolution::new(site, sliding, scale)?;
    kernel(move |context, inputs| {
        let shape = convolution.output_shape(&inputs[0], &inputs[1])?;
        let channels = shape[shape.len() - 1];
        tail.run(context, inputs, (shape, channels), |epilogue, out| {
            convolution.run(context, &inputs[0], &inputs[1], epilogue, out)
        })
    })
}

fn depthwise(site: &Site<'_>, tail: Tail, sliding: Sliding, scale: Option<Tensor>) -> Made {
    let mut constant = None;
    if site.constant(1).is_some() {
        constant = Some(scaled_constant(site, 1, scale.as_ref())?);
        site.release(1);
    }
    kernel(move |context, inputs| {
        let filter = constant.as_deref().cloned().map_or_else(|| scaled(&inputs[1], scale.as_ref()), Ok)?;
        let (geometry, channels) = Geometry::depthwise(&sliding, inputs[0].shape(), filter.shape())?;
        let x = repeat_channels::<f32>(context, take(&mut inputs[0]), channels)?;
        tail.run(context, inputs, (geometry.output_shape(channels), channels), |epilogue, out| {
            context.count(out.len(), geometry.taps());
            depthwise_conv2d(
                x.as_slice()?,
                &geometry.window(),
                channels,
                filter.as_slice()?,
                epilogue,
                out,
                context.parallel,
            );
            Ok(())
        })
    })
}

/// The contracted and the remaining sizes of weights of this shape.
fn split(contraction: Contraction, shape: &[usize]) -> Result<(&[usize], &[usize])> {
    match shape.split_at_checked(contraction.axes) {
        Some((outputs @ [_], depth @ [_])) if contraction.is_transposed => Ok((depth, outputs)),
        Some(parts) if !contraction.is_transposed => Ok(parts),
        _ => Err(invalid_argument!("weights of shape {shape:?} are not a matrix")),
    }
}

pub(super) fn layout(contraction: Contraction, shape: &[usize]) -> Result<MatrixLayout> {
    split(contraction, shape)?;
    let (rows, columns) = shape.split_at(contraction.axes);
    Ok(MatrixLayout::new(rows.iter().product(), columns.iter().product(), contraction.is_transposed))
}

/// The rows, depth and columns of a dense layer's product, and its shape.
pub(super) fn dense_sizes(contraction: Contraction, x: &[usize], weights: &[usize]) -> Result<([usize; 3], Shape)> {
    let (depth, outputs) = split(contraction, weights)?;
    let ranks_fit = contraction.rank.is_none_or(|rank| x.len() == rank) && weights.len() == contraction.weights_rank;
    let Some(rows) = x.strip_suffix(depth).filter(|_| ranks_fit) else {
        return Err(invalid_argument!("Matrix size-incompatible: In[0]: {x:?}, In[1]: {weights:?}"));
    };
    let mut shape = Shape::from_slice(rows);
    shape.extend_from_slice(outputs);
    Ok(([rows, depth, outputs].map(|sizes| sizes.iter().product()), shape))
}

fn dense(site: &Site<'_>, tail: Tail, contraction: Contraction, scale: Option<Tensor>) -> Made {
    let mut constant = None;
    if let Some(weights) = site.constant(1) {
        let packed = site.matrix(1, layout(contraction, weights.shape())?, scale.as_ref())?;
        constant = Some((Shape::from_slice(weights.shape()), packed));
        site.release(1);
    }
    kernel(move |context, inputs| {
        let (x, weights) = (&inputs[0], constant.as_ref().map_or(inputs[1].shape(), |constant| &constant.0));
        let ([rows, depth, columns], shape) = dense_sizes(contraction, x.shape(), weights)?;
        tail.run(context, inputs, (shape, columns), |epilogue, out| {
            context.count(out.len(), depth);
            if let Some((_, packed)) = &constant {
                packed.multiply(context, (x.as_slice()?, [rows, depth]), epilogue, out);
                return Ok(());
            }
            let left = Matrix::new(x.as_slice()?, rows, depth);
            let layout = layout(contraction, weights)?;
            if scale.is_none() {
                matmul(left, layout.matrix(&inputs[1])?, epilogue, out, context.parallel);
            } else {
                let packed = layout.pack(context, &inputs[1], scale.as_ref())?;
                matmul_packed(left, &packed, epilogue, out, context.parallel);
            }
            Ok(())
        })
    })
}
