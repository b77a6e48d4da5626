//! Values as views of tensors, so that broadcasts, transposes and axes of size one cost nothing until they must.
//!
//! StableHLO spells out every broadcast, where TensorFlow's ops, and our fusions of them, expect it implied.

use tfgraph_graph_ir::{DType, Output, Result, invalid_argument, require};

use super::{Builder, Size};

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Value {
    pub(crate) tensor: Output,
    pub(crate) dtype: DType,
    /// The shape of `tensor`. Its axes that `sources` does not name have size one.
    pub(crate) stored: Vec<Size>,
    pub(crate) shape: Vec<Size>,
    /// For each axis, the one of `tensor` that it is; none if the value is the same all along it.
    pub(crate) sources: Vec<Option<usize>>,
}

impl Value {
    pub(crate) fn rank(&self) -> usize {
        self.shape.len()
    }

    pub(crate) fn is_splat(&self) -> bool {
        self.sources.iter().all(Option::is_none)
    }

    pub(crate) fn sizes(&self, axes: &[usize]) -> Vec<Size> {
        axes.iter().map(|&axis| self.shape[axis]).collect()
    }

    pub(crate) fn other_axes(&self, axes: &[usize]) -> Vec<usize> {
        (0..self.rank()).filter(|axis| !axes.contains(axis)).collect()
    }

    /// The value with just these axes, in this order. It must be the same along the others.
    pub(crate) fn with_axes(&self, axes: &[usize]) -> Self {
        Self { shape: self.sizes(axes), sources: axes.iter().map(|&axis| self.sources[axis]).collect(), ..self.clone() }
    }

    /// A broadcast to `shape`, in which axis `i` becomes axis `places[i]`.
    pub(crate) fn spread(&self, places: &[usize], shape: &[Size]) -> Result<Self> {
        require!(places.len() == self.rank(), "{} axes are named for a tensor of rank {}", places.len(), self.rank());
        let mut sources = vec![None; shape.len()];
        for (axis, &place) in places.iter().enumerate() {
            let target = shape.get(place).ok_or_else(|| invalid_argument!("there is no axis {place}"))?;
            if self.shape[axis] != Size::ONE {
                merge(self.shape[axis], *target)?;
            }
            sources[place] = self.sources[axis];
        }
        Ok(Self { shape: shape.to_vec(), sources, ..self.clone() })
    }

    /// Its axes in the order that needs no transpose.
    pub(crate) fn natural_order(&self) -> Vec<usize> {
        let mut order: Vec<usize> = (0..self.rank()).collect();
        let slots: Vec<usize> = (0..self.rank()).filter(|&axis| self.sources[axis].is_some()).collect();
        let mut varying = slots.clone();
        varying.sort_by_key(|&axis| self.sources[axis]);
        for (slot, axis) in slots.into_iter().zip(varying) {
            order[slot] = axis;
        }
        order
    }

    /// Takes over the sizes that its type states.
    pub(crate) fn refine(&mut self, declared: &[Option<i64>]) -> Result<()> {
        for (axis, size) in declared.iter().enumerate() {
            let Some(size) = *size else { continue };
            self.shape[axis] = merge(size.into(), self.shape[axis])?;
            if let Some(source) = self.sources[axis] {
                self.stored[source] = size.into();
            }
            if size == 1 {
                self.sources[axis] = None;
            }
        }
        Ok(())
    }

    /// The same view of a tensor that has the same shape.
    pub(crate) fn over(&self, tensor: Output, dtype: DType) -> Self {
        Self { tensor, dtype, ..self.clone() }
    }
}

/// The better known of two sizes that must be equal.
fn merge(a: Size, b: Size) -> Result<Size> {
    if let Some((a, b)) = a.known().zip(b.known()) {
        require!(a == b, "the sizes {a} and {b} must be equal");
    }
    Ok(if b.known().is_some() { b } else { a })
}

impl Builder<'_> {
    /// A tensor as it is.
    pub(crate) fn value(&self, tensor: Output, shape: &[Size]) -> Value {
        self.placed(tensor, shape, &Vec::from_iter(0..shape.len()))
    }

    /// A value of `shape`, from a tensor that has the axes in `order`.
    pub(crate) fn placed(&self, tensor: Output, shape: &[Size], order: &[usize]) -> Value {
        let mut sources = vec![None; shape.len()];
        for (source, &axis) in order.iter().enumerate() {
            sources[axis] = (shape[axis] != Size::ONE).then_some(source);
        }
        let stored = order.iter().map(|&axis| shape[axis]).collect();
        Value { tensor, dtype: self.dtype(tensor), stored, shape: shape.to_vec(), sources }
    }

    pub(crate) fn splat(&self, scalar: Output, shape: &[Size]) -> Value {
        self.placed(scalar, shape, &[])
    }

    /// The value as an ordinary tensor.
    pub(crate) fn tensor(&self, value: &Value) -> Output {
        self.arranged(value, &Vec::from_iter(0..value.rank()))
    }

    /// A tensor with these axes of the value. The others must have size one.
    pub(crate) fn arranged(&self, value: &Value, order: &[usize]) -> Output {
        let sources: Vec<_> = order.iter().map(|&axis| value.sources[axis]).collect();
        if order.iter().all(|&axis| value.sources[axis].is_some() || value.shape[axis] == Size::ONE) {
            return self.rearranged(value, &sources);
        }
        let shape = self.vector(&value.sizes(order));
        if value.is_splat() {
            return self.op("Fill", &[shape, self.rearranged(value, &[])]);
        }
        self.op("BroadcastTo", &[self.rearranged(value, &sources), shape])
    }

    /// The stored tensor with these of its axes, and one of size one for each that is none.
    pub(super) fn rearranged(&self, value: &Value, sources: &[Option<usize>]) -> Output {
        let wanted: Vec<usize> = sources.iter().flatten().copied().collect();
        let mut slots = wanted.clone();
        slots.sort_unstable();
        let mut permutation = Vec::from_iter(0..value.stored.len());
        for (&slot, &source) in slots.iter().zip(&wanted) {
            permutation[slot] = source;
        }

        let tensor = if slots == wanted { value.tensor } else { self.transpose(value.tensor, &permutation) };
        let has: Vec<Size> = permutation.iter().map(|&source| value.stored[source]).collect();
        let wants: Vec<Size> = sources.iter().map(|source| source.map_or(Size::ONE, |at| value.stored[at])).collect();
        self.reshape(tensor, &has, &wants)
    }

    pub(crate) fn reshape(&self, tensor: Output, from: &[Size], to: &[Size]) -> Output {
        if from == to {
            return tensor;
        }
        // A constant shape tells the optimizers more, and spares a run its arithmetic.
        let open = to.iter().filter(|size| size.known().is_none()).count();
        if open == 1 && !to.contains(&Size::ZERO) {
            let sizes: Vec<i32> = to.iter().map(|size| size.known().unwrap_or(-1) as i32).collect();
            return self.op("Reshape", &[tensor, self.constant(sizes)]);
        }
        self.op("Reshape", &[tensor, self.vector(to)])
    }

    /// The same elements in another shape.
    pub(crate) fn reshaped(&self, value: &Value, shape: &[Size]) -> Result<Value> {
        if let Some((from, to)) = Size::known_product(&value.shape).zip(Size::known_product(shape)) {
            require!(from == to, "cannot reshape {from} elements into {to}");
        }
        if value.is_splat() {
            return Ok(Value { shape: shape.to_vec(), sources: vec![None; shape.len()], ..value.clone() });
        }
        let long_axes = |shape: &[Size]| Vec::from_iter((0..shape.len()).filter(|&axis| shape[axis] != Size::ONE));
        let (old, new) = (long_axes(&value.shape), long_axes(shape));
        if value.sizes(&old).into_iter().eq(new.iter().map(|&axis| shape[axis])) {
            return value.with_axes(&old).spread(&new, shape);
        }
        Ok(self.value(self.reshape(self.tensor(value), &value.shape, shape), shape))
    }

    /// Applies an elementwise function to one value.
    pub(crate) fn map(&self, value: &Value, function: impl FnOnce(Output) -> Output) -> Value {
        let tensor = function(value.tensor);
        value.over(tensor, self.dtype(tensor))
    }

    /// Applies an elementwise function, which must broadcast all its inputs, to values of one shape and scalars.
    pub(crate) fn zip<const N: usize>(
        &self,
        values: [&Value; N],
        function: impl FnOnce([Output; N]) -> Output,
    ) -> Result<Value> {
        let mut shape: Vec<Size> = Vec::new();
        for value in values.iter().filter(|value| value.rank() > 0) {
            if shape.is_empty() {
                shape = value.shape.clone();
            }
            require!(value.rank() == shape.len(), "operands have the ranks {} and {}", shape.len(), value.rank());
            for (size, other) in shape.iter_mut().zip(&value.shape) {
                *size = merge(*size, *other)?;
            }
        }

        let layout = common_layout(&values, shape.len());
        let tensor = function(values.map(|value| self.aligned(value, &layout)));
        let stored = layout.iter().map(|axis| axis.map_or(Size::ONE, |axis| shape[axis])).collect();
        let sources = (0..shape.len()).map(|axis| layout.iter().position(|&placed| placed == Some(axis))).collect();
        Ok(Value { tensor, dtype: self.dtype(tensor), stored, shape, sources })
    }

    pub(crate) fn binary(&self, op: &'static str, a: &Value, b: &Value) -> Result<Value> {
        self.zip([a, b], |inputs| self.op(op, &inputs))
    }

    /// A tensor that broadcasts to `layout`.
    fn aligned(&self, value: &Value, layout: &[Option<usize>]) -> Output {
        let sources: Vec<_> = layout.iter().map(|axis| *value.sources.get((*axis)?)?).collect();
        let leading_ones = sources.iter().take_while(|source| source.is_none()).count();
        let spare = leading_ones.min(layout.len().saturating_sub(value.stored.len()));
        self.rearranged(value, &sources[spare..])
    }
}

/// The axis that each one of the result's tensor stands for: as in an operand that has them all, if there is one.
fn common_layout(values: &[&Value], rank: usize) -> Vec<Option<usize>> {
    let varies = |value: &Value, axis: usize| value.sources.get(axis).is_some_and(Option::is_some);
    let varying: Vec<usize> = (0..rank).filter(|&axis| values.iter().any(|value| varies(value, axis))).collect();
    let Some(&first) = varying.first() else { return Vec::new() };

    match values.iter().find(|value| varying.iter().all(|&axis| varies(value, axis))) {
        Some(leader) => {
            (0..leader.stored.len()).map(|at| leader.sources.iter().position(|&source| source == Some(at))).collect()
        }
        None => (first..rank).map(|axis| varying.contains(&axis).then_some(axis)).collect(),
    }
}
