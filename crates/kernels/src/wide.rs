//! The few types that products, windows and networks compute in, and the adapter that serves the others.

use std::mem::take;

use num_complex::Complex64;
use tfgraph_compute::{Matrix, Serial};
use tfgraph_graph_ir::{DType, Result, Shape, Tensor};

use crate::kernel::{Context, Made, Site, kernel_with_outputs};
use crate::ops::math::cast::cast;
use crate::support::{Number, for_each_part};

/// A type to compute in.
pub(crate) trait Wide: Number + Default {
    /// `out += left × right`.
    fn multiply_add(left: View<'_, Self>, right: View<'_, Self>, out: &mut [Self], context: &Context<'_>) {
        multiply_add_plainly(left, right, out, context);
    }

    /// `out = left × right`.
    fn multiply(left: View<'_, Self>, right: View<'_, Self>, out: &mut [Self], context: &Context<'_>) {
        out.fill(Self::default());
        Self::multiply_add(left, right, out, context);
    }
}

fn multiply_add_plainly<T: Wide>(left: View<'_, T>, right: View<'_, T>, out: &mut [T], context: &Context<'_>) {
    let ([_, depth], [_, columns]) = (left.shape, right.shape);
    let contiguous = right.strides[1] == 1;
    for_each_part(context, out, columns, depth.saturating_mul(columns), &|first, out| {
        for (row, out) in (first..).zip(out.chunks_exact_mut(columns)) {
            if !contiguous {
                for (column, sum) in out.iter_mut().enumerate() {
                    *sum = (0..depth).fold(*sum, |sum, k| sum.plus(left.at(row, k).times(right.at(k, column))));
                }
                continue;
            }
            for k in 0..depth {
                let (factor, values) = (left.at(row, k), &right.values[k * right.strides[0]..]);
                out.iter_mut().zip(values).for_each(|(sum, &value)| *sum = sum.plus(factor.times(value)));
            }
        }
    });
}

/// Large products go to the library's blocked loops.
#[cfg(feature = "linalg")]
fn multiply_add_blocked<T: Wide + tfgraph_numerics::Field>(
    left: View<'_, T>,
    right: View<'_, T>,
    out: &mut [T],
    context: &Context<'_>,
) {
    let ([_, depth], [_, columns]) = (left.shape, right.shape);
    if out.len().saturating_mul(depth) < 512 || !left.strides.contains(&1) || !right.strides.contains(&1) {
        return multiply_add_plainly(left, right, out, context);
    }
    for_each_part(context, out, columns, depth.saturating_mul(columns) / 8, &|first, out| {
        let left = (&left.values[first * left.strides[0]..], left.strides);
        T::add_product(left, (right.values, right.strides), [out.len() / columns, depth, columns], out);
    });
}

/// A type to compute in that has an order.
pub(crate) trait Ordered: Wide + PartialOrd {
    const LOWEST: Self;
    fn from_f64(value: f64) -> Self;
}

/// A floating-point type to compute in.
pub(crate) trait Float: Ordered + num_traits::Float + std::ops::AddAssign + std::iter::Sum + Into<f64> {}

impl Float for f32 {}
impl Float for f64 {}

impl Wide for f32 {
    fn multiply_add(left: View<'_, f32>, right: View<'_, f32>, out: &mut [f32], context: &Context<'_>) {
        tfgraph_compute::matmul_add(left.matrix(), right.matrix(), out, context.parallel);
    }

    fn multiply(left: View<'_, f32>, right: View<'_, f32>, out: &mut [f32], context: &Context<'_>) {
        tfgraph_compute::matmul(left.matrix(), right.matrix(), Default::default(), out, context.parallel);
    }
}

impl Wide for f64 {
    #[cfg(feature = "linalg")]
    fn multiply_add(left: View<'_, Self>, right: View<'_, Self>, out: &mut [Self], context: &Context<'_>) {
        multiply_add_blocked(left, right, out, context);
    }
}

impl Wide for Complex64 {
    #[cfg(feature = "linalg")]
    fn multiply_add(left: View<'_, Self>, right: View<'_, Self>, out: &mut [Self], context: &Context<'_>) {
        multiply_add_blocked(left, right, out, context);
    }
}

impl Wide for i64 {}

impl Wide for u64 {}

macro_rules! ordered {
    ($($type:ty),*) => {$(
        impl Ordered for $type {
            const LOWEST: Self = Self::MIN;
            #[inline]
            fn from_f64(value: f64) -> Self {
                value as Self
            }
        }
    )*};
}

ordered!(f32, f64, i64, u64);

/// A matrix that lies in a slice at any strides.
#[derive(Clone, Copy)]
pub(crate) struct View<'a, T> {
    pub(crate) values: &'a [T],
    pub(crate) shape: [usize; 2],
    pub(crate) strides: [usize; 2],
}

impl<'a, T: Copy> View<'a, T> {
    /// A matrix stored row after row.
    pub(crate) fn new(values: &'a [T], rows: usize, columns: usize) -> Self {
        Self { values, shape: [rows, columns], strides: [columns, 1] }
    }

    pub(crate) fn transposed_if(self, condition: bool) -> Self {
        let flip = |[a, b]: [usize; 2]| if condition { [b, a] } else { [a, b] };
        Self { shape: flip(self.shape), strides: flip(self.strides), ..self }
    }

    fn at(&self, row: usize, column: usize) -> T {
        self.values[row * self.strides[0] + column * self.strides[1]]
    }
}

impl<'a> View<'a, f32> {
    pub(crate) fn matrix(self) -> Matrix<'a> {
        Matrix::strided(self.values, self.shape, self.strides)
    }
}

/// The dtype that tensors of `dtype` are computed in.
pub(crate) fn wide_dtype(dtype: DType) -> DType {
    match dtype.storage() {
        DType::F16 | DType::BF16 => DType::F32,
        DType::C64 => DType::C128,
        DType::U64 => DType::U64,
        other if other.is_integer() => DType::I64,
        other => other,
    }
}

/// `tensor` as another dtype. Quantized types count as their plain integers.
pub(crate) fn convert(context: &Context<'_>, tensor: Tensor, dtype: DType) -> Result<Tensor> {
    if tensor.dtype() == dtype {
        return Ok(tensor);
    }
    let (plain, shape) = (tensor.dtype().storage(), Shape::from_slice(tensor.shape()));
    cast(context, &tensor.bitcast(plain, &shape)?, dtype.storage())?.bitcast(dtype, &shape)
}

impl Context<'_> {
    /// For work inside a task, which has its thread to itself.
    pub(crate) fn serial(&self) -> Self {
        Self::new(self.environment, &Serial)
    }
}

/// Adapts a kernel that takes and gives `wide` wherever the node has `narrow`.
pub(crate) fn computing_in(site: &Site<'_>, narrow: DType, wide: DType, inner: Made) -> Made {
    computing_as(site, move |dtype| if dtype == narrow { wide } else { dtype }, inner)
}

/// Adapts a kernel that takes each input as the dtype that `widen` gives for it. Outputs get the node's dtypes.
pub(crate) fn computing_as(
    site: &Site<'_>,
    widen: impl Fn(DType) -> DType + Send + Sync + 'static,
    inner: Made,
) -> Made {
    if site.inputs.iter().chain(&site.outputs).all(|port| widen(port.dtype) == port.dtype) {
        return inner;
    }

    let (inner, dtypes): (_, Vec<DType>) = (inner?, site.outputs.iter().map(|port| port.dtype).collect());
    kernel_with_outputs(move |context, inputs, outputs| {
        for input in inputs.iter_mut() {
            let wide = widen(input.dtype());
            *input = convert(context, take(input), wide)?;
        }
        let first = outputs.len();
        inner.compute(context, inputs, outputs)?;
        for (output, &dtype) in outputs[first..].iter_mut().zip(&dtypes) {
            *output = convert(context, take(output), dtype)?;
        }
        Ok(())
    })
}

/// A factory that instantiates a generic one for the wide type of the node's `T`, if that is among those listed.
macro_rules! for_wide {
    ($factory:ident $arguments:tt, $($type:ty),*) => {
        |site| {
            let narrow: tfgraph_graph_ir::DType = site.attr("T")?;
            let wide = $crate::wide::wide_dtype(narrow);
            $(if wide == <$type as tfgraph_graph_ir::Element>::DTYPE {
                return $crate::wide::computing_in(site, narrow, wide, $crate::wide::for_wide!(@call $factory, $type, site, $arguments));
            })*
            Err(tfgraph_graph_ir::invalid_argument!("there is no kernel of {} for {narrow}", site.node.op()))
        }
    };
    (@call $factory:ident, $type:ty, $site:ident, ($($argument:expr),*)) => { $factory::<$type>($site $(, $argument)*) };
}
pub(crate) use for_wide;
