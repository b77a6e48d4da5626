//! Puts together again the functions that JAX takes apart, since TensorFlow has an op for each and fusions need it.

use hashbrown::HashMap;
use tfgraph_graph_ir::{Attrs, DType, Node, Output, Tensor};

use super::{Builder, Value};

/// XLA's polynomials for the error function take about 70 nodes.
const MAX_EXPANSION: usize = 128;

impl Builder<'_> {
    pub(super) fn idiom(&self, op: &str, inputs: &[Output]) -> Option<Output> {
        if !inputs.last().is_some_and(|&last| self.dtype(last).is_float()) {
            return None;
        }
        match (op, inputs) {
            ("Mul", &[a, b]) if a == b => Some(self.op("Square", &[a])),
            ("Maximum", &[a, b]) => {
                let rectified = || Some(self.op("Relu", &[self.beside(0.0, a, b)?]));
                self.beside(f64::NEG_INFINITY, a, b).or_else(rectified)
            }
            ("Minimum", &[a, b]) => Some(self.op("Relu6", &self.inputs_of::<1>(self.beside(6.0, a, b)?, "Relu")?)),
            ("RealDiv", &[a, b]) => self.mean(a, b).or_else(|| self.sigmoid(a, b)),
            ("SelectV2", &[condition, near, far]) => self.erfc(condition, near, far),
            _ => None,
        }
    }

    /// The one of two tensors that is not this number, if the other is.
    fn beside(&self, number: f64, a: Output, b: Output) -> Option<Output> {
        if self.known_number(b) == Some(number) { Some(a) } else { (self.known_number(a)? == number).then_some(b) }
    }

    /// `Sum(x) / n`
    fn mean(&self, sum: Output, divisor: Output) -> Option<Output> {
        let count = *self.term_counts.borrow().get(&sum)?;
        let inputs = self.inputs_of::<2>(sum, "Sum")?;
        let is_mean = count > 0 && self.known_number(divisor)? == count as f64;
        is_mean.then(|| self.op_with("Mean", &inputs, Attrs::default().with("keep_dims", true)))
    }

    /// `1 / (1 + Exp(-x))`
    fn sigmoid(&self, one: Output, divisor: Output) -> Option<Output> {
        let [a, b] = self.inputs_of(divisor, "AddV2")?;
        let [negated] = self.inputs_of(self.beside(1.0, a, b)?, "Exp")?;
        let x = self.inputs_of::<1>(negated, "Neg")?;
        (self.known_number(one)? == 1.0).then(|| self.op("Sigmoid", &x))
    }

    /// `e / Sum(e)` along the last stored axis, where `e = Exp(x - Max(x))`.
    pub(crate) fn softmax(&self, quotient: &Value) -> Option<Value> {
        let [powers, total] = self.inputs_of(quotient.tensor, "RealDiv")?;
        let [shifted] = self.inputs_of(powers, "Exp")?;
        let [x, largest] = self.inputs_of(shifted, "Sub")?;
        let last = self.axes(&[quotient.stored.len().checked_sub(1)?]);
        let is_softmax =
            self.inputs_of(total, "Sum")? == [powers, last] && self.inputs_of(largest, "Max")? == [x, last];
        is_softmax.then(|| quotient.over(self.op("Softmax", &[x]), quotient.dtype))
    }

    /// `|x| < 1 ? 1 - x * p(x) : q(x)`, if its values are those of `Erfc`. Its coefficients vary with XLA's version.
    fn erfc(&self, condition: Output, near: Output, far: Output) -> Option<Output> {
        let [magnitude, limit] = self.inputs_of(condition, "Less")?;
        let [x] = self.inputs_of(magnitude, "Abs")?;
        let [one, _] = self.inputs_of(near, "Sub")?;
        let [_, reflected, _] = self.inputs_of(far, "SelectV2")?;
        let [two, _] = self.inputs_of(reflected, "Sub")?;
        let numbers = [limit, one, two].map(|number| self.known_number(number));
        if numbers != [Some(1.0), Some(1.0), Some(2.0)] || self.dtype(x) != DType::F32 {
            return None;
        }

        let points = Tensor::vector((-30..30).map(|step| step as f32 * 0.29).collect());
        let mut values = HashMap::from([(x, points.clone())]);
        let inputs = [condition, near, far].map(|input| self.sample(input, &mut values, 0));
        let inputs: Vec<Tensor> = inputs.into_iter().collect::<Option<_>>()?;
        let evaluate = |op: &str, inputs: &[Tensor]| {
            let node = Node::new(op, op).with("T", DType::F32);
            self.evaluator.evaluate(&node, inputs, 1 << 16).ok()?.pop()?.to_f64s().ok()
        };
        let (found, wanted) = (evaluate("SelectV2", &inputs)?, evaluate("Erfc", &[points])?);
        let agrees = found.iter().zip(wanted).all(|(found, wanted)| (found - wanted).abs() <= 2e-5 * wanted);
        agrees.then(|| self.op("Erfc", &[x]))
    }

    /// The values of a tensor that follows, element by element, from those in `values` and from scalars.
    fn sample(&self, tensor: Output, values: &mut HashMap<Output, Tensor>, depth: usize) -> Option<Tensor> {
        if let Some(value) = values.get(&tensor) {
            return Some(value.clone());
        }
        let (op, inputs) = self.producer(tensor);
        if op == "Const" {
            return self.known(tensor).filter(|value| value.rank() == 0);
        }
        let is_elementwise =
            matches!(op, "Abs" | "AddV2" | "Exp" | "Less" | "Mul" | "Neg" | "RealDiv" | "SelectV2" | "Square" | "Sub");
        if !is_elementwise || depth + values.len() > MAX_EXPANSION {
            return None;
        }
        let inputs = inputs.into_iter().map(|input| self.sample(input, values, depth + 1));
        let value = self.evaluate(tensor.node, &inputs.collect::<Option<Vec<_>>>()?)?;
        values.insert(tensor, value.clone());
        Some(value)
    }

    /// Attention's last product can write its result in any order of axes.
    pub(crate) fn transpose(&self, tensor: Output, permutation: &[usize]) -> Output {
        let reordered = || {
            let inputs = self.inputs_of::<2>(tensor, "Einsum")?;
            inputs.iter().find(|&&input| self.producer(input).0 == "Softmax")?;
            let equation: String = self.body.borrow().graph[tensor.node].attr("equation").ok()?;
            let (operands, output) = equation.split_once("->")?;
            let output: String = permutation.iter().map(|&axis| output.chars().nth(axis)).collect::<Option<_>>()?;
            Some(self.op_with("Einsum", &inputs, Attrs::default().with("equation", format!("{operands}->{output}"))))
        };
        reordered().unwrap_or_else(|| self.op("Transpose", &[tensor, self.axes(permutation)]))
    }
}
