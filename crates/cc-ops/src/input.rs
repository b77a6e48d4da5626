//! What can be passed to an op.

use tfgraph_graph_ir::{DType, Output, Result, Tensor, require};

/// A tensor of the graph, or a value that becomes a constant: a number, a string, an array or a `Tensor`.
#[derive(Clone, Debug)]
pub struct Input(pub(crate) Kind);

#[derive(Clone, Debug)]
pub(crate) enum Kind {
    Output(Output),
    Value(Tensor),
}

impl From<Output> for Input {
    fn from(output: Output) -> Self {
        Self(Kind::Output(output))
    }
}

impl From<&Output> for Input {
    fn from(output: &Output) -> Self {
        Self(Kind::Output(*output))
    }
}

macro_rules! from_values {
    ($(impl[$($generics:tt)*] $type:ty;)*) => {$(
        impl<$($generics)*> From<$type> for Input {
            fn from(value: $type) -> Self {
                Self(Kind::Value(value.into()))
            }
        }
    )*};
}

from_values! {
    impl[] Tensor;
    impl[] bool;
    impl[] i32;
    impl[] i64;
    impl[] f32;
    impl[] f64;
    impl[] &str;
    impl[T: tfgraph_graph_ir::Element] Vec<T>;
    impl[T: tfgraph_graph_ir::Element, const N: usize] [T; N];
    impl[T: tfgraph_graph_ir::Element, D: tfgraph_graph_ir::ndarray::Dimension] tfgraph_graph_ir::ndarray::Array<T, D>;
    impl[T: tfgraph_graph_ir::Element, D: tfgraph_graph_ir::ndarray::Dimension] tfgraph_graph_ir::ndarray::ArrayView<'_, T, D>;
}

/// A real value as the numeric dtype that its place demands. Only a float may be rounded.
pub(crate) fn coerce(value: Tensor, wanted: Option<DType>) -> Result<Tensor> {
    let is_real = |dtype: DType| dtype.is_float() || dtype.is_integer();
    let Some(wanted) = wanted.filter(|&wanted| {
        wanted != value.dtype() && is_real(value.dtype()) && (is_real(wanted) || wanted.is_complex())
    }) else {
        return Ok(value);
    };
    let converted = Tensor::from_f64s(wanted, value.shape(), &value.to_f64s()?)?;
    let is_exact = || {
        if value.dtype().is_integer() {
            converted.to_i64s() == value.to_i64s()
        } else {
            converted.to_f64s() == value.to_f64s()
        }
    };
    require!(!wanted.is_integer() || is_exact(), "{value:.8} cannot be a constant of type {wanted}");
    Ok(converted)
}
