//! Constant weights, packed as the right operand of products.

use std::sync::Arc;

use tfgraph_compute::{Epilogue, Matrix, PackedMatrix, matmul_packed, narrow};
use tfgraph_graph_ir::fused::Layer;
use tfgraph_graph_ir::{DType, Result, Tensor, require};

use super::Form;
use crate::{Context, Precision, Site};

impl Site<'_> {
    /// A constant `f32` input, packed as the right operand of products. If the kernel also
    /// [`release`](Self::release)s the input and there is no scale, the packed form replaces the plain one.
    pub(crate) fn packed(
        &self,
        input: usize,
        layout: MatrixLayout,
        scale: Option<&Tensor>,
    ) -> Result<Arc<PackedMatrix>> {
        let form = Form::new("packed").with("shape", layout.shape.to_vec()).with("strides", layout.strides.to_vec());
        let form = form.with("scale", Vec::from_iter(scale.cloned()));
        let packed = self.prepared(input, form, |weights| layout.pack(&self.context, weights, scale))?;
        if scale.is_none() {
            let source = packed.clone();
            self.can_unpack(move || {
                let mut plain = Tensor::zeros(DType::F32, &layout.shape)?;
                source.unpack(plain.as_mut_slice()?, layout.strides);
                Ok(plain)
            });
        }
        Ok(packed)
    }

    /// As [`packed`](Self::packed), in the session's precision.
    pub(crate) fn matrix(&self, input: usize, layout: MatrixLayout, scale: Option<&Tensor>) -> Result<ConstantMatrix> {
        match self.bfloats(input, layout.narrow(), scale)? {
            Some(weights) => Ok(ConstantMatrix::Bfloats(weights)),
            None => self.packed(input, layout, scale).map(ConstantMatrix::Floats),
        }
    }

    /// A constant `f32` input, rounded and packed, if the session asks for `bfloat16`, or if the graph has the product
    /// in that and it is faster here.
    pub(crate) fn bfloats(
        &self,
        input: usize,
        layout: narrow::Layout,
        scale: Option<&Tensor>,
    ) -> Result<Option<Arc<narrow::Weights>>> {
        let is_allowed = Layer::is_from_bfloats(self.node) && narrow::multiplies_bfloats();
        let is_asked = self.context.environment.precision == Precision::Bfloat16;
        let Some(constant) = self.constant(input).filter(|_| is_asked || is_allowed) else { return Ok(None) };
        let round = |weights: &Tensor| {
            let scale = scale.map(|scale| scale_of(scale, layout.columns)).transpose()?;
            Ok(narrow::Weights::rounded(weights.as_slice()?, layout, scale, self.context.parallel))
        };
        self.prepared_taking(input, narrow_form(layout, scale), constant.byte_len() / 2, round).map(Some)
    }

    /// A constant `qi8` input, packed with the step of each column. It replaces the plain form as `packed` does.
    pub(crate) fn bytes(&self, input: usize, layout: narrow::Layout, steps: &Tensor) -> Result<Arc<narrow::Weights>> {
        require!(layout.taps * layout.channels <= narrow::DEEPEST, "the layer is too deep for sums of 32 bits");
        let packed = self.prepared(input, narrow_form(layout, Some(steps)), |levels| {
            let levels = bytemuck::cast_slice(levels.bytes());
            let steps = scale_of(steps, layout.columns)?;
            Ok(narrow::Weights::of_bytes(levels, layout, steps, self.context.parallel))
        })?;
        let source = packed.clone();
        self.can_unpack(move || {
            let mut plain = Tensor::zeros(DType::QI8, &[layout.taps, layout.channels, layout.columns])?;
            source.unpack(bytemuck::cast_slice_mut(plain.bytes_mut()?));
            Ok(plain)
        });
        Ok(packed)
    }
}

fn narrow_form(layout: narrow::Layout, scale: Option<&Tensor>) -> Form {
    let form = Form::new("narrow").with("sizes", vec![layout.taps, layout.channels, layout.columns]);
    form.with("is_transposed", layout.is_transposed).with("scale", Vec::from_iter(scale.cloned()))
}

pub(crate) fn scale_of(scale: &Tensor, outputs: usize) -> Result<&[f32]> {
    require!(scale.len() == outputs, "the scale does not fit {outputs} outputs");
    scale.as_slice()
}

/// The constant right operand of products.
pub(crate) enum ConstantMatrix {
    Floats(Arc<PackedMatrix>),
    Bfloats(Arc<narrow::Weights>),
}

impl ConstantMatrix {
    /// `out = epilogue(x × self)`, where `x` is `rows` rows of `depth` values.
    pub(crate) fn multiply(
        &self,
        context: &Context<'_>,
        (x, [rows, depth]): (&[f32], [usize; 2]),
        epilogue: Epilogue<'_>,
        out: &mut [f32],
    ) {
        match self {
            Self::Floats(packed) => matmul_packed(Matrix::new(x, rows, depth), packed, epilogue, out, context.parallel),
            Self::Bfloats(weights) => {
                let x = narrow::Input::Given(narrow::Values::Floats(x));
                let out = narrow::Output::Floats(out);
                narrow::matmul(x, rows, weights, epilogue.into(), out, context.parallel);
            }
        }
    }
}

/// How all the elements of a tensor make a matrix.
#[derive(Clone, Copy)]
pub(crate) struct MatrixLayout {
    shape: [usize; 2],
    strides: [usize; 2],
}

impl MatrixLayout {
    /// For elements that are stored in `rows` of `columns`, and perhaps read the other way.
    pub(crate) fn new(rows: usize, columns: usize, is_transposed: bool) -> Self {
        if is_transposed {
            Self { shape: [columns, rows], strides: [1, columns] }
        } else {
            Self { shape: [rows, columns], strides: [columns, 1] }
        }
    }

    pub(crate) fn narrow(self) -> narrow::Layout {
        let [channels, columns] = self.shape;
        narrow::Layout { taps: 1, channels, columns, is_transposed: self.strides != [columns, 1] }
    }

    pub(crate) fn matrix(self, weights: &Tensor) -> Result<Matrix<'_>> {
        Ok(Matrix::strided(weights.as_slice()?, self.shape, self.strides))
    }

    pub(crate) fn pack(self, context: &Context<'_>, weights: &Tensor, scale: Option<&Tensor>) -> Result<PackedMatrix> {
        let scale = scale.map(|scale| scale_of(scale, self.shape[1])).transpose()?;
        Ok(PackedMatrix::new(self.matrix(weights)?, scale, context.parallel))
    }
}
