//! Sizes, which may be known only in a run.

use tfgraph_graph_ir::{Attrs, DType, Output, Result, invalid_argument, require};

use super::{Builder, SMALL, Value};

/// An `i32` scalar of the graph, if any, plus a number. Equal sizes need not compare equal.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Size {
    pub(crate) symbol: Option<Output>,
    offset: i64,
}

impl From<i64> for Size {
    fn from(offset: i64) -> Self {
        Self { symbol: None, offset: offset.clamp(i32::MIN.into(), i32::MAX.into()) }
    }
}

impl Size {
    pub(crate) const ZERO: Self = Self { symbol: None, offset: 0 };
    pub(crate) const ONE: Self = Self { symbol: None, offset: 1 };

    pub(crate) fn list(numbers: &[i64]) -> Vec<Self> {
        numbers.iter().map(|&number| number.into()).collect()
    }

    pub(crate) fn known(self) -> Option<i64> {
        self.symbol.is_none().then_some(self.offset)
    }

    pub(crate) fn known_product(sizes: &[Self]) -> Option<i64> {
        sizes.iter().try_fold(1i64, |product, size| product.checked_mul(size.known()?))
    }

    pub(crate) fn plus(self, number: i64) -> Self {
        Self { symbol: self.symbol, ..Self::from(self.offset.saturating_add(number)) }
    }

    pub(crate) fn with_symbol(self, symbol: Option<Output>) -> Self {
        Self { symbol, ..self }
    }
}

impl Builder<'_> {
    /// The size that an integer scalar holds.
    pub(crate) fn size(&self, mut scalar: Output) -> Size {
        let mut offset = Size::ZERO;
        // A few steps find what JAX writes for `n - 1`; more would take quadratic time on a long chain.
        for _ in 0..8 {
            let is_wide = |tensor| matches!(self.dtype(tensor), DType::I32 | DType::I64);
            match self.producer(scalar) {
                ("Cast", inputs) if is_wide(scalar) && is_wide(inputs[0]) => scalar = inputs[0],
                (op @ ("AddV2" | "Sub"), inputs) if is_wide(scalar) => {
                    let Some(number) = self.known_number(inputs[1]) else { break };
                    offset = offset.plus(if op == "Sub" { -number } else { number } as i64);
                    scalar = inputs[0];
                }
                _ => break,
            }
        }
        match self.known_number(scalar) {
            Some(number) => offset.plus(number as i64),
            None => offset.with_symbol(Some(self.cast(scalar, DType::I32))),
        }
    }

    /// Element `index` of an integer vector.
    pub(crate) fn size_at(&self, vector: Output, index: usize) -> Size {
        let [begin, end, step] = [index, index + 1, 1].map(|number| self.axes(&[number]));
        let attrs = Attrs::default().with("shrink_axis_mask", 1i64);
        self.size(self.op_with("StridedSlice", &[vector, begin, end, step], attrs))
    }

    /// The elements of a small tensor of integers.
    pub(crate) fn sizes_in(&self, value: &Value) -> Result<Vec<Size>> {
        let count = Size::known_product(&value.shape).filter(|count| (0..=SMALL as i64).contains(count));
        let count = count.ok_or_else(|| invalid_argument!("a list of sizes must be short and of a fixed length"))?;
        require!(value.dtype.is_integer(), "sizes must be integers, but are {}", value.dtype);
        if value.is_splat() {
            return Ok(vec![self.size(self.rearranged(value, &[])); count as usize]);
        }

        let tensor = self.tensor(value);
        let source = self.inputs_of(value.tensor, "Cast").map_or(value.tensor, |[source]| source);
        if let Some(sizes) = self.size_lists.borrow().get(&source)
            && sizes.len() as i64 == count
            && value.natural_order().is_sorted()
        {
            return Ok(sizes.clone());
        }
        let flat = self.reshape(tensor, &value.shape, &[count.into()]);
        Ok((0..count as usize).map(|index| self.size_at(flat, index)).collect())
    }

    /// Notes what a concatenation along the first axis holds, if that could be sizes.
    pub(crate) fn note_sizes(&self, whole: &Value, parts: &[Value]) {
        let is_short = Size::known_product(&whole.shape).is_some_and(|count| count <= SMALL as i64);
        if is_short
            && matches!(whole.dtype, DType::I32 | DType::I64)
            && let Ok(sizes) = parts.iter().map(|part| self.sizes_in(part)).collect::<Result<Vec<_>>>()
        {
            self.size_lists.borrow_mut().insert(whole.tensor, sizes.concat());
        }
    }

    pub(crate) fn scalar(&self, size: Size) -> Output {
        match size.symbol {
            Some(symbol) if size.offset == 0 => symbol,
            Some(symbol) => self.op("AddV2", &[symbol, self.constant(size.offset as i32)]),
            None => self.constant(size.offset as i32),
        }
    }

    pub(crate) fn vector(&self, sizes: &[Size]) -> Output {
        match sizes.iter().map(|size| Some(size.known()? as i32)).collect::<Option<Vec<_>>>() {
            Some(numbers) => self.constant(numbers),
            None => self.op("Pack", &sizes.iter().map(|&size| self.scalar(size)).collect::<Vec<_>>()),
        }
    }

    fn compute(&self, op: &'static str, a: Size, b: Size, exact: fn(i64, i64) -> i64) -> Size {
        match a.known().zip(b.known()) {
            Some((a, b)) => exact(a, b).into(),
            None => self.size(self.op(op, &[self.scalar(a), self.scalar(b)])),
        }
    }

    pub(crate) fn add(&self, a: Size, b: Size) -> Size {
        match (a.known(), b.known()) {
            (_, Some(number)) => a.plus(number),
            (Some(number), _) => b.plus(number),
            _ => self.compute("AddV2", a, b, i64::saturating_add),
        }
    }

    pub(crate) fn subtract(&self, a: Size, b: Size) -> Size {
        match b.known() {
            Some(number) => a.plus(-number),
            None if a.symbol == b.symbol => (a.offset - b.offset).into(),
            None => self.compute("Sub", a, b, i64::saturating_sub),
        }
    }

    pub(crate) fn multiply(&self, a: Size, b: Size) -> Size {
        match (a, b) {
            (Size::ZERO, _) | (_, Size::ZERO) => Size::ZERO,
            (Size::ONE, other) | (other, Size::ONE) => other,
            _ => self.compute("Mul", a, b, i64::saturating_mul),
        }
    }

    pub(crate) fn product(&self, sizes: &[Size]) -> Size {
        sizes.iter().fold(Size::ONE, |product, &size| self.multiply(product, size))
    }

    /// Rounds down.
    pub(crate) fn divide(&self, a: Size, b: Size) -> Size {
        if b == Size::ONE { a } else { self.compute("FloorDiv", a, b, |a, b| a.div_euclid(b.max(1))) }
    }

    /// How many of `0, step, 2 * step...` are below `limit`.
    pub(crate) fn steps(&self, limit: Size, step: Size) -> Size {
        self.divide(self.add(limit, step.plus(-1)), step)
    }

    pub(crate) fn least(&self, a: Size, b: Size) -> Size {
        self.compute("Minimum", a, b, i64::min)
    }

    pub(crate) fn at_least_zero(&self, size: Size) -> Size {
        self.compute("Maximum", size, Size::ZERO, i64::max)
    }
}
