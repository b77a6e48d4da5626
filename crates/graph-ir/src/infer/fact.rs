//! What is known about one tensor before a run.

use std::sync::Arc;

use crate::{DType, Dim, PartialShape, Tensor};

/// The most elements of a value that inference computes or tracks piecewise.
pub(crate) const MAX_TRACKED: usize = 256;

/// What is known about one tensor before a run. The default knows nothing.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Fact {
    /// Its shape.
    pub shape: PartialShape,
    value: Value,
}

#[derive(Clone, Debug, Default, PartialEq)]
enum Value {
    #[default]
    Unknown,
    Known(Arc<Tensor>),
    /// The elements of a small integer tensor, in row-major order.
    Partial(Arc<[Dim]>),
    /// What lies behind a resource or variant.
    Handle(Arc<[(DType, PartialShape)]>),
}

impl Fact {
    pub(crate) const UNKNOWN: &'static Self = &Self { shape: PartialShape::unknown(), value: Value::Unknown };

    /// A tensor with this value.
    pub fn constant(value: Tensor) -> Self {
        Self { shape: value.shape().into(), value: Value::Known(Arc::new(value)) }
    }

    /// A small `i32` or `i64` tensor of which some elements are known, such as the result of `Shape`.
    pub(crate) fn partial(shape: PartialShape, elements: impl IntoIterator<Item = Dim>) -> Self {
        let elements: Arc<[Dim]> = elements.into_iter().take(MAX_TRACKED + 1).collect();
        let fits = elements.len() <= MAX_TRACKED && shape.element_count() == Dim::from(elements.len());
        Self { shape, value: if fits { Value::Partial(elements) } else { Value::Unknown } }
    }

    /// A scalar resource or variant, with the dtypes and shapes of what it holds.
    pub fn handle(held: impl IntoIterator<Item = (DType, PartialShape)>) -> Self {
        Self::from(PartialShape::scalar()).holding(held)
    }

    /// This resource or variant, with the dtypes and shapes of what it holds.
    #[must_use]
    pub fn holding(self, held: impl IntoIterator<Item = (DType, PartialShape)>) -> Self {
        // What a handle holds may come from another loop iteration, where a symbol stood for another size.
        let held = held.into_iter().map(|(dtype, shape)| (dtype, shape.without_symbols()));
        Self { value: Value::Handle(held.collect()), ..self }
    }

    /// The value, if it is the same in every run.
    pub fn value(&self) -> Option<&Tensor> {
        if let Value::Known(tensor) = &self.value { Some(tensor) } else { None }
    }

    /// The elements of a small integer tensor of known shape; each may be unknown.
    pub fn elements(&self) -> Option<Vec<Dim>> {
        let count = self.shape.element_count().known().filter(|&count| count as usize <= MAX_TRACKED)?;
        match &self.value {
            Value::Known(tensor) => Some(tensor.to_i64s().ok()?.into_iter().map(Dim::Known).collect()),
            Value::Partial(elements) => Some(elements.to_vec()),
            _ => Some(vec![Dim::Unknown; count as usize]),
        }
    }

    /// The elements of a small integer tensor, if all are known.
    pub fn ints(&self) -> Option<Vec<i64>> {
        self.elements()?.into_iter().map(Dim::known).collect()
    }

    /// The only element of an integer tensor.
    pub fn int(&self) -> Dim {
        if let Some(&[element]) = self.elements().as_deref() { element } else { Dim::Unknown }
    }

    /// This integer vector read as a shape; a negative element is an unknown size.
    pub(crate) fn as_shape(&self) -> PartialShape {
        let size = |dim: Dim| if dim.known().is_some_and(|size| size < 0) { Dim::Unknown } else { dim };
        match self.elements() {
            Some(elements) if self.shape.rank() == Some(1) => elements.into_iter().map(size).collect(),
            _ => PartialShape::unknown(),
        }
    }

    /// The dtypes and shapes behind a resource or variant; none if unknown.
    pub fn held(&self) -> &[(DType, PartialShape)] {
        if let Value::Handle(held) = &self.value { held } else { &[] }
    }

    /// What is true of a tensor that is either this one or `other`. Values are forgotten.
    #[must_use]
    pub fn relax(&self, other: &Self) -> Self {
        let relaxed = Self::from(self.shape.relax(&other.shape));
        let (a, b) = (self.held(), other.held());
        if a.is_empty() || a.len() != b.len() || a.iter().zip(b).any(|(a, b)| a.0 != b.0) {
            return relaxed;
        }
        relaxed.holding(a.iter().zip(b).map(|(a, b)| (a.0, a.1.relax(&b.1))))
    }

    pub(super) fn symbols(&self) -> impl Iterator<Item = u32> {
        let elements = if let Value::Partial(elements) = &self.value { &elements[..] } else { &[] };
        let sizes = self.shape.dims().unwrap_or_default().iter().chain(elements);
        sizes.filter_map(|size| if let Dim::Symbol(symbol) = size { Some(*symbol) } else { None })
    }

    pub(super) fn map_sizes(&self, change: impl Fn(Dim) -> Dim) -> Self {
        let mut fact = self.clone();
        fact.shape.dims_mut().into_iter().flatten().for_each(|size| *size = change(*size));
        if let Value::Partial(elements) = &self.value {
            fact.value = Value::Partial(elements.iter().copied().map(change).collect());
        }
        fact
    }

    /// Makes a value whose elements have all become known a tensor, and drops one that `dtype` cannot hold.
    pub(super) fn settle(&mut self, dtype: impl FnOnce() -> Option<DType>) {
        let Value::Partial(elements) = &self.value else { return };
        let Some(dtype @ (DType::I32 | DType::I64)) = dtype() else { return self.value = Value::Unknown };
        let known: Vec<i64> = elements.iter().filter_map(|element| element.known()).collect();
        let shape = if known.len() == elements.len() { self.shape.to_shape() } else { None };
        match Tensor::from_i64s(dtype, shape.as_deref().unwrap_or(&[known.len()]), &known) {
            Ok(tensor) if shape.is_some() => self.value = Value::Known(Arc::new(tensor)),
            Ok(_) => {}
            Err(_) => self.value = Value::Unknown,
        }
    }
}

impl From<PartialShape> for Fact {
    fn from(shape: PartialShape) -> Self {
        Self { shape, value: Value::Unknown }
    }
}
