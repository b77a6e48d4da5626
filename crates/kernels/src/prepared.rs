//! Constants in the forms that kernels compute with, made once for all plans.

use std::any::{Any, type_name};
use std::sync::Arc;

use tfgraph_compute::{Epilogue, Matrix, PackedMatrix, matmul_packed, narrow};
use tfgraph_graph_ir::fused::Layer;
use tfgraph_graph_ir::{AttrValue, Attrs, DType, PartialShape, Reservation, Result, Tensor, Unpack, error, require};

use crate::{Context, Kernel, Precision, ScalarForm, Site};

/// Tells apart the ways to prepare one constant: a name, and each setting that the result depends on.
#[derive(Clone, Debug)]
pub struct Form(Attrs);

impl Form {
    /// A form without settings.
    pub fn new(name: &str) -> Self {
        Self(Attrs::default().with("_name", name))
    }

    /// Adds a setting.
    #[must_use]
    pub fn with(self, setting: &str, value: impl Into<AttrValue>) -> Self {
        Self(self.0.with(setting, value))
    }
}

/// A prepared constant. It counts against the limit of the session that made it.
struct Prepared {
    value: Arc<dyn Any + Send + Sync>,
    _memory: Reservation,
}

/// What a kernel holds so that later plans find the forms that it uses.
pub(crate) struct Kept {
    input: usize,
    view: Tensor,
    form: Arc<dyn Any + Send + Sync>,
    unpack: Option<Unpack>,
}

impl Site<'_> {
    /// What `make` gives for a [`constant`](Self::constant) input, made once for all plans and sessions of an engine
    /// that ask for this form of an equal constant. It is taken to be as large as the constant.
    pub fn prepared<T: Any + Send + Sync>(
        &self,
        input: usize,
        form: Form,
        make: impl FnOnce(&Tensor) -> Result<T>,
    ) -> Result<Arc<T>> {
        let constant = self.constant(input).ok_or_else(|| error!(Internal, "input {input} is not a constant"))?;
        self.prepared_taking(input, form, constant.byte_len(), make)
    }

    /// As [`prepared`](Self::prepared), for a form that takes this many bytes.
    pub(crate) fn prepared_taking<T: Any + Send + Sync>(
        &self,
        input: usize,
        form: Form,
        bytes: usize,
        make: impl FnOnce(&Tensor) -> Result<T>,
    ) -> Result<Arc<T>> {
        let view = self.constant(input).ok_or_else(|| error!(Internal, "input {input} is not a constant"))?.to_weight();
        let key = form.with("_type", type_name::<T>()).with("_dtype", view.dtype());
        let key = key.with("_shape", PartialShape::from(view.shape())).0;

        let form = match view.weight().and_then(|weight| weight.form(&key)) {
            Some(form) => form,
            None => {
                let _memory = self.context.environment.buffers().reserve(bytes)?;
                // Through a view of its own, which lets go of the plain bytes afterwards.
                let value = Arc::new(make(&view.to_weight().to_plain()?)?);
                let form = Arc::new(Prepared { value, _memory });
                match view.weight() {
                    Some(weight) => weight.add_form(key, form),
                    None => form,
                }
            }
        };
        let value = form.downcast_ref::<Prepared>().and_then(|prepared| prepared.value.clone().downcast().ok());
        self.kept.borrow_mut().push(Kept { input, view, form, unpack: None });
        value.ok_or_else(|| error!(Internal, "two types share the name {}", type_name::<T>()))
    }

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
            let (levels, steps) = (bytemuck::cast_slice(levels.bytes()), scale_of(steps, layout.columns)?);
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

    /// Says how to get the plain bytes back from the form that was prepared last.
    fn can_unpack(&self, unpack: impl Fn() -> Result<Tensor> + Send + Sync + 'static) {
        if let Some(kept) = self.kept.borrow_mut().last_mut() {
            let form = kept.form.clone();
            kept.unpack = Some(Arc::new(move || {
                // The weight keeps the form alive from then on, so later plans find it and it stays charged.
                let _ = &form;
                unpack()
            }));
        }
    }

    /// The kernel, holding what it prepared.
    pub(crate) fn finish(&self, kernel: Box<dyn Kernel>) -> Box<dyn Kernel> {
        let mut kept = self.kept.take();
        for kept in kept.iter_mut().filter(|kept| self.is_released(kept.input)) {
            if let (Some(weight), Some(unpack)) = (kept.view.weight(), kept.unpack.take()) {
                weight.give_up_plain(unpack);
            }
        }
        if kept.is_empty() { kernel } else { Box::new(Keeping { kernel, _kept: kept }) }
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
                let (x, out) = (narrow::Input::Given(narrow::Values::Floats(x)), narrow::Output::Floats(out));
                narrow::matmul(x, rows, weights, epilogue.into(), out, context.parallel);
            }
        }
    }
}

struct Keeping {
    kernel: Box<dyn Kernel>,
    _kept: Vec<Kept>,
}

impl Kernel for Keeping {
    fn compute(&self, context: &Context<'_>, inputs: &mut [Tensor], outputs: &mut Vec<Tensor>) -> Result<()> {
        self.kernel.compute(context, inputs, outputs)
    }

    fn scalar_form(&self) -> Option<ScalarForm> {
        self.kernel.scalar_form()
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
