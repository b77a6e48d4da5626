//! The few types that products, windows and networks compute in, and the adapter that serves the others.

use std::mem::take;

use half::{bf16, f16};
use num_complex::{Complex32, Complex64};
use tfgraph_compute::{Matrix, Parallel};
use tfgraph_graph_ir::{DType, Element, Result, Tensor, invalid_argument};

use crate::kernel::{Context, Made, Site, kernel_with_outputs};
use crate::parts::for_each_part;

/// A type to compute in. Integers wrap.
pub(crate) trait Wide: Element + Copy + Default {
    fn plus(self, other: Self) -> Self;
    fn times(self, other: Self) -> Self;

    /// `out += left × right`.
    fn multiply_add(left: View<'_, Self>, right: View<'_, Self>, out: &mut [Self], parallel: &dyn Parallel) {
        let ([_, depth], [_, columns]) = (left.shape, right.shape);
        let contiguous = right.strides[1] == 1;
        for_each_part(parallel, out, columns, depth.saturating_mul(columns), |first, out| {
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

    /// `out = left × right`.
    fn multiply(left: View<'_, Self>, right: View<'_, Self>, out: &mut [Self], parallel: &dyn Parallel) {
        out.fill(Self::default());
        Self::multiply_add(left, right, out, parallel);
    }
}

/// A type to compute in that has an order.
pub(crate) trait Ordered: Wide + PartialOrd {
    const LOWEST: Self;
    fn from_f64(value: f64) -> Self;
}

/// A floating-point type to compute in.
pub(crate) trait Real: Ordered + num_traits::Float + std::ops::AddAssign + std::iter::Sum + Into<f64> {}

impl Real for f32 {}
impl Real for f64 {}

macro_rules! arithmetic {
    (|$a:ident, $b:ident| $sum:expr, $product:expr) => {
        #[inline]
        fn plus(self, $b: Self) -> Self {
            let $a = self;
            $sum
        }
        #[inline]
        fn times(self, $b: Self) -> Self {
            let $a = self;
            $product
        }
    };
}

impl Wide for f32 {
    arithmetic!(|a, b| a + b, a * b);

    fn multiply_add(left: View<'_, f32>, right: View<'_, f32>, out: &mut [f32], parallel: &dyn Parallel) {
        tfgraph_compute::matmul_add(left.matrix(), right.matrix(), out, parallel);
    }

    fn multiply(left: View<'_, f32>, right: View<'_, f32>, out: &mut [f32], parallel: &dyn Parallel) {
        tfgraph_compute::matmul(left.matrix(), right.matrix(), Default::default(), out, parallel);
    }
}

impl Wide for f64 {
    arithmetic!(|a, b| a + b, a * b);
}

impl Wide for Complex64 {
    arithmetic!(|a, b| a + b, a * b);
}

impl Wide for i64 {
    arithmetic!(|a, b| a.wrapping_add(b), a.wrapping_mul(b));
}

impl Wide for u64 {
    arithmetic!(|a, b| a.wrapping_add(b), a.wrapping_mul(b));
}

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

/// `tensor` as another dtype: between a dtype and its wide one, or from any real one to `f32`.
pub(crate) fn convert(context: &Context<'_>, tensor: Tensor, dtype: DType) -> Result<Tensor> {
    fn map<A: Element + Copy, B: Element>(from: &Tensor, to: &mut Tensor, f: impl Fn(A) -> B) -> Result<()> {
        to.as_mut_slice::<B>()?.iter_mut().zip(from.as_slice::<A>()?).for_each(|(to, &from)| *to = f(from));
        Ok(())
    }
    if tensor.dtype() == dtype {
        return Ok(tensor);
    }
    let mut out = context.allocate(dtype, tensor.shape())?;
    let (from, to) = (&tensor, &mut out);
    macro_rules! with_integers {
        ($($name:ident $type:ty),*) => {
            match (from.dtype().storage(), dtype.storage()) {
                $((DType::$name, DType::I64) => map(from, to, |x: $type| i64::from(x)),)*
                $((DType::I64, DType::$name) => map(from, to, |x: i64| x as $type),)*
                $((DType::$name, DType::F32) => map(from, to, |x: $type| x as f32),)*
                (DType::I64, DType::F32) => map(from, to, |x: i64| x as f32),
                (DType::U64, DType::F32) => map(from, to, |x: u64| x as f32),
                (DType::F64, DType::F32) => map(from, to, |x: f64| x as f32),
                (DType::F32, DType::F64) => map(from, to, |x: f32| f64::from(x)),
                (DType::F16, DType::F32) => map(from, to, f16::to_f32),
                (DType::F32, DType::F16) => map(from, to, f16::from_f32),
                (DType::BF16, DType::F32) => map(from, to, bf16::to_f32),
                (DType::F32, DType::BF16) => map(from, to, bf16::from_f32),
                (DType::C64, DType::C128) => map(from, to, |x: Complex32| Complex64::new(x.re.into(), x.im.into())),
                (DType::C128, DType::C64) => map(from, to, |x: Complex64| Complex32::new(x.re as f32, x.im as f32)),
                (from, to) => Err(invalid_argument!("there is no kernel that computes {from} as {to}")),
            }
        };
    }
    with_integers!(I8 i8, I16 i16, I32 i32, U8 u8, U16 u16, U32 u32)?;
    Ok(out)
}

/// Adapts a kernel that takes and gives `wide` wherever the node has `narrow`.
pub(crate) fn widened(site: &Site<'_>, narrow: DType, wide: DType, inner: Made) -> Made {
    if narrow == wide {
        return inner;
    }
    let (inner, dtypes): (_, Vec<DType>) = (inner?, site.outputs.iter().map(|port| port.dtype).collect());
    kernel_with_outputs(move |context, inputs, outputs| {
        for input in inputs.iter_mut().filter(|input| input.dtype() == narrow) {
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
                return $crate::wide::widened(site, narrow, wide, $crate::wide::for_wide!(@call $factory, $type, site, $arguments));
            })*
            Err(tfgraph_graph_ir::invalid_argument!("there is no kernel of {} for {narrow}", site.node.op()))
        }
    };
    (@call $factory:ident, $type:ty, $site:ident, ($($argument:expr),*)) => { $factory::<$type>($site $(, $argument)*) };
}
pub(crate) use for_wide;
