//! Products of tensors.

use tfgraph_graph_ir::{Attrs, DType, Result, require};

use super::elementwise::convert;
use super::{operands, require_len};
use crate::build::{Builder, Size, Value};
use crate::module::Operation;

const LETTERS: &[u8] = b"abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";

/// A dtype in which TensorFlow multiplies matrices, and from which the result follows by a cast.
fn working_type(result: DType, operands: [DType; 2]) -> DType {
    match result {
        DType::F64 | DType::C64 | DType::C128 | DType::I64 => result,
        _ if operands.contains(&DType::F64) => DType::F64,
        _ if result.is_float() || operands.iter().any(|dtype| dtype.is_float()) => DType::F32,
        DType::U64 => DType::I64,
        _ => DType::I32,
    }
}

/// One operand's axes by their parts.
struct Side {
    value: Value,
    batch: Vec<usize>,
    summed: Vec<usize>,
    free: Vec<usize>,
}

impl Side {
    fn new(value: Value, batch: Vec<usize>, summed: Vec<usize>) -> Result<Self> {
        require!(!batch.iter().any(|axis| summed.contains(axis)), "an axis is both summed over and a batch axis");
        let free = value.other_axes(&[&batch[..], &summed].concat());
        Ok(Self { value, batch, summed, free })
    }

    /// The label of each axis: the result's axis that it becomes, or a number from `rank` on if it is summed over.
    fn labels(&self, first_free: usize, rank: usize) -> Vec<usize> {
        let mut labels = vec![0; self.value.rank()];
        for (axes, first) in [(&self.batch, 0), (&self.free, first_free), (&self.summed, rank)] {
            for (index, &axis) in axes.iter().enumerate() {
                labels[axis] = first + index;
            }
        }
        labels
    }

    /// Those of `axes` that are longer than one, in the order that needs no transpose.
    fn naturally(&self, axes: &[usize]) -> Vec<usize> {
        let is_wanted = |axis: &usize| axes.contains(axis) && self.value.shape[*axis] != Size::ONE;
        self.value.natural_order().into_iter().filter(is_wanted).collect()
    }
}

pub(super) fn dot(b: &Builder<'_>, operation: &Operation, inputs: &[Value]) -> Result<Value> {
    let [x, y] = operands(inputs)?;
    let dtype = operation.dtype()?;
    let [x, y] = [x, y].map(|value| convert(b, value, working_type(dtype, [x.dtype, y.dtype])));

    let (left, right) = if &*operation.name == "dot" {
        require!(x.rank() > 0 && y.rank() > 0, "it takes vectors and matrices");
        let last = x.rank() - 1;
        (Side::new(x, Vec::new(), vec![last])?, Side::new(y, Vec::new(), vec![0])?)
    } else {
        let batch = operation.axes("lhs_batching_dimensions", x.rank())?;
        let summed = operation.axes("lhs_contracting_dimensions", x.rank())?;
        let same = |name, len| require_len(operation.axes(name, y.rank())?, len, name);
        let others = (same("rhs_batching_dimensions", batch.len())?, same("rhs_contracting_dimensions", summed.len())?);
        (Side::new(x, batch, summed)?, Side::new(y, others.0, others.1)?)
    };
    Ok(convert(b, &product(b, &left, &right)?, dtype))
}

fn product(b: &Builder<'_>, left: &Side, right: &Side) -> Result<Value> {
    let shape = [left.value.sizes(&left.batch), left.value.sizes(&left.free), right.value.sizes(&right.free)].concat();
    require!(shape.len() + left.summed.len() <= LETTERS.len(), "it has more than {} axes", LETTERS.len());
    let left_labels = left.labels(left.batch.len(), shape.len());
    let right_labels = right.labels(left.batch.len() + left.free.len(), shape.len());
    let labelled = |labels: &[usize], axes: &[usize]| axes.iter().map(|&axis| labels[axis]).collect::<Vec<_>>();

    let (left_order, right_order, output);
    if left.batch.is_empty() {
        // The form of a dense layer, whose weights a plan then transposes and packs once.
        let free: Vec<usize> = left.value.natural_order().into_iter().filter(|axis| left.free.contains(axis)).collect();
        output = [labelled(&left_labels, &free), labelled(&right_labels, &right.free)].concat();
        left_order = [free, left.summed.clone()].concat();
        right_order = [&right.summed[..], &right.free].concat();
    } else {
        left_order = left.naturally(&Vec::from_iter(0..left.value.rank()));
        right_order = right.naturally(&Vec::from_iter(0..right.value.rank()));
        let batch = labelled(&left_labels, &left.naturally(&left.batch));
        let rows = labelled(&left_labels, &left.naturally(&left.free));
        output = [batch, rows, labelled(&right_labels, &right.naturally(&right.free))].concat();
    }

    let inputs = [b.arranged(&left.value, &left_order), b.arranged(&right.value, &right_order)];
    let takes_matrix = left.batch.is_empty() && left.summed.len() == 1 && right.free.len() == 1;
    let tensor = match left.free.len() {
        1 if takes_matrix => b.op("MatMul", &inputs),
        2.. if takes_matrix => b.op("BatchMatMulV2", &inputs),
        _ => {
            let spell = |labels: &[usize]| labels.iter().map(|&label| char::from(LETTERS[label])).collect::<String>();
            let x = labelled(&left_labels, &left_order);
            let y = labelled(&right_labels, &right_order);
            let equation = format!("{},{}->{}", spell(&x), spell(&y), spell(&output));
            b.op_with("Einsum", &inputs, Attrs::default().with("equation", equation))
        }
    };
    Ok(b.placed(tensor, &shape, &output))
}
