//! A product of several factors, however its multiplications are nested.

use tfgraph_graph_ir::DType;
use tfgraph_optimizer_core::{NodeRef, Value};

/// The patterns that we look for have at most this many nested multiplications.
const DEEPEST: usize = 3;

/// `coefficient * factors... / divisors...`
pub(crate) struct Product<'a> {
    pub(crate) coefficient: f64,
    pub(crate) factors: Vec<Value<'a>>,
    pub(crate) divisors: Vec<Value<'a>>,
}

/// The value of an `f32` constant of rank 0.
pub(crate) fn scalar(value: Value<'_>) -> Option<f32> {
    (value.shape().rank() == Some(0)).then(|| value.constant().ok()?.item().ok()).flatten()
}

/// What is behind any nodes that pass a value on.
pub(crate) fn bare(value: Value<'_>) -> Value<'_> {
    let chain = std::iter::successors(Some(value), |value| {
        Some(value.produced_by(&["Identity", "StopGradient"]).ok()?.input(0))
    });
    chain.take(DEEPEST + 1).last().unwrap_or(value)
}

impl<'a> Product<'a> {
    /// Takes `value` apart, but no further than to `atom`.
    pub(crate) fn of(value: Value<'a>, atom: Option<Value<'a>>) -> Self {
        let mut product = Self { coefficient: 1.0, factors: Vec::new(), divisors: Vec::new() };
        product.multiply(value, atom, DEEPEST);
        product
    }

    /// The two inputs of `node`, multiplied.
    pub(crate) fn of_inputs(node: NodeRef<'a>, atom: Option<Value<'a>>) -> Self {
        let mut product = Self::of(node.input(0), atom);
        product.multiply(node.input(1), atom, DEEPEST);
        product
    }

    fn multiply(&mut self, value: Value<'a>, atom: Option<Value<'a>>, depth: usize) {
        if let Some(factor) = scalar(value) {
            return self.coefficient *= f64::from(factor);
        }
        let opens = depth > 0 && atom != Some(value) && value.dtype() == DType::F32;
        let Some(node) = opens.then(|| value.produced_by(&["Mul", "RealDiv", "Neg"]).ok()).flatten() else {
            return self.factors.push(value);
        };
        self.multiply(node.input(0), atom, depth - 1);
        match node.op() {
            "Neg" => self.coefficient = -self.coefficient,
            "Mul" => self.multiply(node.input(1), atom, depth - 1),
            _ => match scalar(node.input(1)) {
                Some(divisor) => self.coefficient /= f64::from(divisor),
                None => self.divisors.push(node.input(1)),
            },
        }
    }

    /// Whether it is these factors times this number, to the rounding of an `f32`.
    pub(crate) fn is(&self, coefficient: f64, factors: &[Value<'a>]) -> bool {
        (self.coefficient / coefficient - 1.0).abs() <= f32::EPSILON.into()
            && self.divisors.is_empty()
            && self.factors.len() == factors.len()
            && factors.iter().all(|factor| self.factors.contains(factor))
    }
}
