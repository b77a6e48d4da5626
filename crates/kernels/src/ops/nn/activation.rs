//! Activations and their gradients.

use std::mem::take;

use tfgraph_compute::{Unary, unary, unary_in_place};
use tfgraph_graph_ir::{DType, Tensor, require};

use crate::kernel::{Made, Site, kernel};
use crate::registry::Registry;
use crate::support::for_each_part;
use crate::wide::{Float, Ordered, for_wide};

pub(super) fn register(kernels: &mut Registry) {
    kernels.add("Relu Relu6 LeakyRelu", for_wide!(rectifier(), f32, f64, i64, u64));
    kernels.add("ReluGrad Relu6Grad LeakyReluGrad", for_wide!(rectifier_gradient(), f32, f64, i64, u64));
    kernels.add("Elu Selu Softplus Softsign", for_wide!(smooth(), f32, f64));
    kernels.add("EluGrad SeluGrad SoftplusGrad SoftsignGrad", for_wide!(smooth_gradient(), f32, f64));
}

const SELU_SCALE: f64 = 1.050_700_987_355_480_5;
const SELU_DEPTH: f64 = 1.758_099_340_847_376_8;

/// Applies `vectorized` to `f32`, and `function` to other types.
fn activation<T: Ordered>(vectorized: Unary, function: impl Fn(T) -> T + Send + Sync + 'static) -> Made {
    kernel(move |context, inputs| {
        let mut x = take(&mut inputs[0]);
        if T::DTYPE != DType::F32 {
            x = context.writable(x)?;
            for_each_part(context, x.as_mut_slice::<T>()?, 1, 4, &|_, x| x.iter_mut().for_each(|x| *x = function(*x)));
        } else if x.is_unique() {
            for_each_part(context, x.as_mut_slice()?, 1, 1, &|_, x| unary_in_place(vectorized, x));
        } else {
            let (values, mut out): (&[f32], Tensor) = (x.as_slice()?, context.allocate(DType::F32, x.shape())?);
            for_each_part(context, out.as_mut_slice()?, 1, 1, &|first, out| {
                unary(vectorized, &values[first..][..out.len()], out)
            });
            return Ok(out);
        }
        Ok(x)
    })
}

/// `function` takes the incoming gradient, and the activation's input or output.
fn gradient<T: Ordered>(function: impl Fn(T, T) -> T + Copy + Send + Sync + 'static) -> Made {
    kernel(move |context, inputs| {
        let same = inputs[0].shape() == inputs[1].shape();
        require!(same, "the inputs must have one shape, but are {} and {}", inputs[0].describe(), inputs[1].describe());
        let (mut out, values) = (context.writable(take(&mut inputs[0]))?, inputs[1].as_slice::<T>()?);
        for_each_part(context, out.as_mut_slice::<T>()?, 1, 1, &|first, out| {
            // A copy of its own lets the compiler keep what the function captures in registers, and vectorize.
            let own = function;
            out.iter_mut().zip(&values[first..]).for_each(|(out, &value)| *out = own(*out, value));
        });
        Ok(out)
    })
}

fn rectifier<T: Ordered>(site: &Site<'_>) -> Made {
    let (zero, six) = (T::default(), T::from_f64(6.0));
    match site.node.op() {
        "Relu" => activation(Unary::Relu, move |x: T| if x < zero { zero } else { x }),
        "Relu6" => activation(Unary::Relu6, move |x: T| {
            if x < zero {
                zero
            } else if x > six {
                six
            } else {
                x
            }
        }),
        _ => {
            let alpha: f32 = site.attr("alpha")?;
            let slope = T::from_f64(alpha.into());
            activation(Unary::LeakyRelu(alpha), move |x: T| if x > zero { x } else { x.times(slope) })
        }
    }
}

fn rectifier_gradient<T: Ordered>(site: &Site<'_>) -> Made {
    let (zero, one) = (T::default(), T::from_f64(1.0));
    if site.node.op() == "Relu6Grad" {
        let six = T::from_f64(6.0);
        return gradient(move |dy: T, x| dy.times(if (x > zero) & (x < six) { one } else { zero }));
    }
    if site.node.op() == "ReluGrad" {
        return gradient(|dy: T, x| dy.times(T::from_f64(if x > T::default() { 1.0 } else { 0.0 })));
    }
    let slope = T::from_f64(site.attr::<f32>("alpha")?.into());
    gradient(move |dy: T, x| dy.times(if x > zero { one } else { slope }))
}

fn smooth<T: Float>(site: &Site<'_>) -> Made {
    let (zero, scale, depth) = (T::zero(), T::from_f64(SELU_SCALE), T::from_f64(SELU_DEPTH));
    match site.node.op() {
        "Elu" => activation(Unary::Elu, move |x: T| if x < zero { x.exp_m1() } else { x }),
        "Selu" => activation(Unary::Selu, move |x: T| if x < zero { depth * x.exp_m1() } else { scale * x }),
        "Softplus" => activation(Unary::Softplus, move |x: T| x.max(zero) + (-x.abs()).exp().ln_1p()),
        _ => activation(Unary::Softsign, |x: T| x / (x.abs() + T::one())),
    }
}

fn smooth_gradient<T: Float>(site: &Site<'_>) -> Made {
    let (zero, one, scale, depth) = (T::zero(), T::one(), T::from_f64(SELU_SCALE), T::from_f64(SELU_DEPTH));
    match site.node.op() {
        "EluGrad" => gradient(move |dy: T, y| if y < zero { dy * (y + one) } else { dy }),
        "SeluGrad" => gradient(move |dy: T, y| dy * if y < zero { y + depth } else { scale }),
        "SoftplusGrad" => gradient(move |dy: T, x: T| dy / ((-x).exp() + one)),
        _ => gradient(move |dy: T, x: T| dy / (x.abs() + one).powi(2)),
    }
}
