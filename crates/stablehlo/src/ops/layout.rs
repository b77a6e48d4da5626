//! Operations that make tensors or move their elements.

use tfgraph_graph_ir::{Result, error, invalid_argument};

use super::{operands, require_len, require_rank};
use crate::build::{Builder, Size, Value};
use crate::module::{Attribute, Operation};

pub(super) fn constant(b: &Builder<'_>, operation: &Operation, _: &[Value]) -> Result<Value> {
    operation.dtype()?;
    let Some(Attribute::Tensor(shape, data)) = operation.attribute("value") else {
        return Err(invalid_argument!("its value is not a tensor"));
    };
    let shape: Vec<Size> = shape.iter().map(|&size| Size::from(size as i64)).collect();
    if data.len() == 1 {
        return Ok(b.splat(b.constant(data.clone().reshaped(&[])?), &shape));
    }
    Ok(b.value(b.constant(data.clone()), &shape))
}

/// The shape that an operand states, or else the result's type.
fn result_shape(b: &Builder<'_>, operation: &Operation, stated: Option<&Value>) -> Result<Vec<Size>> {
    let declared = operation.result(0)?.1;
    let Some(stated) = stated else {
        let sizes = declared.iter().map(|size| size.map(Size::from)).collect::<Option<_>>();
        return sizes.ok_or_else(|| error!(Unimplemented, "nothing says what the shape of its result is"));
    };
    let sizes = require_len(b.sizes_in(stated)?, declared.len(), "the shape")?;
    Ok(sizes.into_iter().zip(declared).map(|(size, declared)| declared.map_or(size, Size::from)).collect())
}

/// The `i32` position along one axis of `shape`.
pub(super) fn positions(b: &Builder<'_>, shape: &[Size], axis: usize) -> Value {
    let range = b.op("Range", &[b.constant(0), b.scalar(shape[axis]), b.constant(1)]);
    b.placed(range, shape, &[axis])
}

pub(super) fn iota(b: &Builder<'_>, operation: &Operation, inputs: &[Value]) -> Result<Value> {
    let shape = result_shape(b, operation, inputs.first())?;
    let dtype = operation.dtype()?;
    Ok(b.map(&positions(b, &shape, operation.axis("iota_dimension", shape.len())?), |range| b.cast(range, dtype)))
}

pub(super) fn broadcast(_: &Builder<'_>, operation: &Operation, inputs: &[Value]) -> Result<Value> {
    let [x] = operands(inputs)?;
    let shape = [Size::list(&operation.ints("broadcast_sizes")?), x.shape.clone()].concat();
    x.spread(&Vec::from_iter(shape.len() - x.rank()..shape.len()), &shape)
}

pub(super) fn broadcast_in_dim(b: &Builder<'_>, operation: &Operation, inputs: &[Value]) -> Result<Value> {
    let [x] = operands(inputs)?;
    let shape = result_shape(b, operation, inputs.get(1))?;
    x.spread(&operation.axes("broadcast_dimensions", shape.len())?, &shape)
}

pub(super) fn reshape(b: &Builder<'_>, operation: &Operation, inputs: &[Value]) -> Result<Value> {
    let [x] = operands(inputs)?;
    b.reshaped(x, &result_shape(b, operation, inputs.get(1))?)
}

pub(super) fn transpose(_: &Builder<'_>, operation: &Operation, inputs: &[Value]) -> Result<Value> {
    let [x] = operands(inputs)?;
    Ok(x.with_axes(&require_len(operation.axes("permutation", x.rank())?, x.rank(), "the permutation")?))
}

pub(super) fn reversed(b: &Builder<'_>, x: &Value, axes: &[usize]) -> Value {
    let stored: Vec<usize> = axes.iter().filter_map(|&axis| x.sources[axis]).collect();
    if stored.is_empty() { x.clone() } else { b.map(x, |x| b.op("ReverseV2", &[x, b.axes(&stored)])) }
}

pub(super) fn reverse(b: &Builder<'_>, operation: &Operation, inputs: &[Value]) -> Result<Value> {
    let [x] = operands(inputs)?;
    Ok(reversed(b, x, &operation.axes("dimensions", x.rank())?))
}

pub(super) fn dimension_size(b: &Builder<'_>, operation: &Operation, inputs: &[Value]) -> Result<Value> {
    let [x] = operands(inputs)?;
    Ok(b.splat(b.scalar(x.shape[operation.axis("dimension", x.rank())?]), &[]))
}

pub(super) fn bitcast(b: &Builder<'_>, operation: &Operation, inputs: &[Value]) -> Result<Value> {
    let [x] = operands(inputs)?;
    let dtype = operation.dtype()?;
    if dtype.size() == x.dtype.size() {
        return Ok(b.map(x, |x| b.bitcast(x, dtype)));
    }
    let mut shape = x.shape.clone();
    if dtype.size() < x.dtype.size() {
        shape.push(Size::from((x.dtype.size() / dtype.size()) as i64));
    } else {
        shape.pop();
    }
    Ok(b.value(b.bitcast(b.tensor(x), dtype), &shape))
}

/// Joins values of one rank along one of their axes.
pub(super) fn joined(b: &Builder<'_>, parts: &[Value], axis: usize) -> Value {
    let mut shape = parts[0].shape.clone();
    shape[axis] = parts.iter().fold(Size::ZERO, |sum, part| b.add(sum, part.shape[axis]));
    let order = parts[0].natural_order();
    let tensors: Vec<_> = parts.iter().map(|part| b.arranged(part, &order)).collect();
    let position = order.iter().position(|&placed| placed == axis).unwrap_or_default();
    let whole = b.placed(b.concat(&tensors, position), &shape, &order);
    if axis == 0 && order.is_sorted() {
        b.note_sizes(&whole, parts);
    }
    whole
}

pub(super) fn concatenate(b: &Builder<'_>, operation: &Operation, inputs: &[Value]) -> Result<Value> {
    let [first] = operands(inputs)?;
    inputs.iter().try_for_each(|part| require_rank(part, first.rank()))?;
    Ok(joined(b, inputs, operation.axis("dimension", first.rank())?))
}
