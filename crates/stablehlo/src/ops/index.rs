//! Gather and scatter, which both come down to one position in some axes of the operand taken together.

use tfgraph_graph_ir::{DType, Result, error, invalid_argument, require};

use super::elementwise::apply;
use super::layout::positions;
use super::reduce::{Monoid, combine, spelled};
use super::slices::{Span, as_indices, padded_along, sliced_along};
use super::{Frame, Values, operands, require_len, require_rank};
use crate::build::{Builder, Size, Value};
use crate::module::Operation;

/// What an operation calls its dimension numbers.
struct AttributeNames {
    window_axes: &'static str,
    collapsed_axes: &'static str,
    batching_axes: &'static str,
    /// The axes of the indices that go with `batching_axes`.
    counterparts: &'static str,
    start_axes: &'static str,
}

const GATHER: AttributeNames = AttributeNames {
    window_axes: "offset_dims",
    collapsed_axes: "collapsed_slice_dims",
    batching_axes: "operand_batching_dims",
    counterparts: "start_indices_batching_dims",
    start_axes: "start_index_map",
};
const SCATTER: AttributeNames = AttributeNames {
    window_axes: "update_window_dims",
    collapsed_axes: "inserted_window_dims",
    batching_axes: "input_batching_dims",
    counterparts: "scatter_indices_batching_dims",
    start_axes: "scatter_dims_to_operand_dims",
};

/// The dimension numbers. The *slices* are a gather's result, or a scatter's updates.
struct Indexing {
    /// For each axis of the operand, its axis in the slices if it has one.
    window_places: Vec<Option<usize>>,
    /// The axes of the slices that count windows, and their sizes.
    batch_places: Vec<usize>,
    batch_shape: Vec<Size>,
    /// For each axis of the operand, where each window starts, if not at 0.
    starts: Vec<Option<Value>>,
}

impl Indexing {
    fn read(
        b: &Builder<'_>,
        operation: &Operation,
        names: AttributeNames,
        rank: usize,
        indices: &Value,
    ) -> Result<Self> {
        let vector_axis = operation.axis("index_vector_dim", indices.rank() + 1)?;
        let mut indices = as_indices(b, indices);
        if vector_axis == indices.rank() {
            indices = b.reshaped(&indices, &[&indices.shape[..], &[Size::ONE]].concat())?;
        }
        let batch_axes = indices.other_axes(&[vector_axis]);
        let batch_shape = indices.sizes(&batch_axes);

        let mut starts = vec![None; rank];
        for (component, axis) in operation.axes(names.start_axes, rank)?.into_iter().enumerate() {
            let start = sliced_along(b, &indices, vector_axis, Span::new((component as i64).into(), Size::ONE));
            starts[axis] = Some(start.with_axes(&batch_axes));
        }
        let batching = operation.axes(names.batching_axes, rank)?;
        let counterparts = operation.axes(names.counterparts, indices.rank())?;
        let counterparts = require_len(counterparts, batching.len(), names.counterparts)?;
        for (&axis, counterpart) in batching.iter().zip(counterparts) {
            let place = batch_axes.iter().position(|&other| other == counterpart);
            let place = place.ok_or_else(|| invalid_argument!("the index vector cannot be a batch axis"))?;
            starts[axis] = Some(positions(b, &batch_shape, place));
        }

        let collapsed = operation.axes(names.collapsed_axes, rank)?;
        let kept: Vec<usize> = (0..rank).filter(|axis| !collapsed.contains(axis) && !batching.contains(axis)).collect();
        let slices_rank = kept.len() + batch_axes.len();
        let places = require_len(operation.axes(names.window_axes, slices_rank)?, kept.len(), names.window_axes)?;
        let mut window_places = vec![None; rank];
        for (&axis, &place) in kept.iter().zip(&places) {
            window_places[axis] = Some(place);
        }
        let batch_places = (0..slices_rank).filter(|place| !places.contains(place)).collect();
        Ok(Self { window_places, batch_places, batch_shape, starts })
    }

    /// The axes of the operand that windows do not simply take whole.
    fn indexed(&self, x: &Value, lens: &[Size]) -> Vec<usize> {
        let is_whole = |axis: usize| {
            self.starts[axis].is_none() && self.window_places[axis].is_some() && lens[axis] == x.shape[axis]
        };
        (0..x.rank()).filter(|&axis| !is_whole(axis)).collect()
    }

    fn places(&self, axes: &[usize]) -> Vec<usize> {
        axes.iter().filter_map(|&axis| self.window_places[axis]).collect()
    }

    /// The position of each element of each window in the `indexed` axes, with the window moved inside the operand.
    fn flat_positions(&self, b: &Builder<'_>, x: &Value, lens: &[Size], indexed: &[usize]) -> Result<Value> {
        let mut shape = self.batch_shape.clone();
        shape.extend(indexed.iter().filter(|&&axis| self.window_places[axis].is_some()).map(|&axis| lens[axis]));
        let batch = Vec::from_iter(0..self.batch_shape.len());

        let mut terms = Vec::new();
        let mut window_axis = batch.len();
        for (index, &axis) in indexed.iter().enumerate() {
            let stride = b.product(&x.sizes(&indexed[index + 1..]));
            let scaled = |value: &Value| match stride {
                Size::ONE => value.clone(),
                _ => b.map(value, |position| b.op("Mul", &[position, b.scalar(stride)])),
            };
            if let Some(start) = &self.starts[axis] {
                let room = b.scalar(b.subtract(x.shape[axis], lens[axis]));
                let inside = b.map(start, |start| b.with_number("Maximum", b.op("Minimum", &[start, room]), 0.0));
                terms.push(scaled(&inside).spread(&batch, &shape)?);
            }
            if self.window_places[axis].is_some() {
                terms.push(scaled(&positions(b, &shape, window_axis)));
                window_axis += 1;
            }
        }
        let first = terms.pop().unwrap_or_else(|| b.splat(b.constant(0), &shape));
        terms.iter().try_fold(first, |sum, term| b.binary("AddV2", term, &sum))
    }

    /// Whether each window lies inside the operand.
    fn fits(&self, b: &Builder<'_>, x: &Value, lens: &[Size]) -> Result<Value> {
        let mut fits = b.splat(b.constant(true), &self.batch_shape);
        for (axis, start) in self.starts.iter().enumerate() {
            let Some(start) = start else { continue };
            let room = b.scalar(b.subtract(x.shape[axis], lens[axis]));
            let is_inside = b.map(start, |start| {
                b.op("LogicalAnd", &[b.with_number("GreaterEqual", start, 0.0), b.op("LessEqual", &[start, room])])
            });
            fits = b.binary("LogicalAnd", &fits, &is_inside)?;
        }
        Ok(fits)
    }
}

pub(super) fn gather(b: &Builder<'_>, operation: &Operation, inputs: &[Value]) -> Result<Value> {
    let [x, indices] = operands(inputs)?;
    let lens = match inputs.get(2) {
        Some(lens) => b.sizes_in(lens)?,
        None => Size::list(&operation.ints("slice_sizes")?),
    };
    let lens = require_len(lens, x.rank(), "slice_sizes")?;
    let indexing = Indexing::read(b, operation, GATHER, x.rank(), indices)?;
    let indexed = indexing.indexed(x, &lens);
    let flat = indexing.flat_positions(b, x, &lens, &indexed)?;

    let first = indexed.first().copied().unwrap_or(0);
    let (before, after): (Vec<usize>, Vec<usize>) = x.other_axes(&indexed).into_iter().partition(|&axis| axis < first);
    let merged = [x.sizes(&before), vec![b.product(&x.sizes(&indexed))], x.sizes(&after)].concat();
    let table = b.reshaped(&x.with_axes(&[&before[..], &indexed, &after].concat()), &merged)?;
    let gathered = b.op("GatherV2", &[b.tensor(&table), b.tensor(&flat), b.constant(before.len() as i32)]);

    let order =
        [indexing.places(&before), indexing.batch_places.clone(), indexing.places(&[indexed, after.clone()].concat())]
            .concat();
    let sizes = [x.sizes(&before), flat.shape, x.sizes(&after)].concat();
    let mut shape = sizes.clone();
    for (&place, size) in order.iter().zip(sizes) {
        shape[place] = size;
    }
    Ok(b.placed(gathered, &shape, &order))
}

pub(super) fn scatter(frame: &mut Frame<'_>, operation: &Operation, inputs: &[Value]) -> Values {
    let b = frame.b;
    let [x, indices, updates] = inputs else { return Err(error!(Unimplemented, "it must update one tensor")) };
    let indexing = Indexing::read(b, operation, SCATTER, x.rank(), indices)?;
    require_rank(updates, indexing.batch_places.len() + indexing.window_places.iter().flatten().count())?;
    require!(x.dtype == updates.dtype, "it updates {} with {}", x.dtype, updates.dtype);
    if x.shape.contains(&Size::ZERO) {
        return Ok(vec![x.clone()]);
    }
    let len = |place: &Option<usize>| place.map_or(Size::ONE, |place| updates.shape[place]);
    let lens: Vec<Size> = indexing.window_places.iter().map(len).collect();
    let indexed = indexing.indexed(x, &lens);
    let whole = x.other_axes(&indexed);

    // A window that sticks out updates a spare row.
    let rows = b.product(&x.sizes(&indexed));
    let flat = indexing.flat_positions(b, x, &lens, &indexed)?;
    let fits = indexing.fits(b, x, &lens)?.spread(&Vec::from_iter(0..indexing.batch_shape.len()), &flat.shape)?;
    let targets = b.zip([&fits, &flat], |[fits, flat]| b.select(fits, flat, b.scalar(rows)))?;

    let order = [&indexed[..], &whole].concat();
    let (count, width) = (b.product(&flat.shape), b.product(&x.sizes(&whole)));
    let table = b.reshaped(&x.with_axes(&order), &[rows, width])?;
    let table = padded_along(b, &table, &b.splat(b.number(x.dtype, 0.0), &[]), 0, [Size::ZERO, Size::ONE]);
    let updates = updates.with_axes(&[indexing.batch_places.clone(), indexing.places(&order)].concat());
    let updates = b.reshaped(&updates, &[count, width])?;
    let updated = update_rows(frame, operation, &table, &b.reshaped(&targets, &[count])?, &updates)?;

    let updated = b.reshaped(&sliced_along(b, &updated, 0, Span::new(Size::ZERO, rows)), &x.sizes(&order))?;
    Ok(vec![updated.spread(&order, &x.shape)?])
}

fn update_rows(
    frame: &mut Frame<'_>,
    operation: &Operation,
    table: &Value,
    rows: &Value,
    updates: &Value,
) -> Result<Value> {
    let (b, region) = (frame.b, operation.region(0)?);
    let column = b.tensor(&b.reshaped(rows, &[rows.shape[0], Size::ONE])?);
    let scatter = |op, updates: &Value| {
        let working = if table.dtype == DType::Bool { DType::I32 } else { table.dtype };
        let updated = b.op(op, &[b.cast(b.tensor(table), working), column, b.cast(b.tensor(updates), working)]);
        b.value(b.cast(updated, table.dtype), &table.shape)
    };
    let merge = |op, name| {
        let merged = b.op(op, &[b.tensor(updates), b.tensor(rows), b.scalar(table.shape[0])]);
        apply(b, name, table, &b.value(merged, &table.shape))
    };
    match (Monoid::of(region, table.dtype), spelled(region).as_deref()) {
        (Some(Monoid::Sum), _) => Ok(scatter("TensorScatterAdd", updates)),
        (Some(Monoid::Max), _) => Ok(scatter("TensorScatterMax", updates)),
        (Some(Monoid::Min), _) => Ok(scatter("TensorScatterMin", updates)),
        (Some(Monoid::Product), _) => merge("UnsortedSegmentProd", "multiply"),
        (_, Some("subtract(0,1)")) => Ok(scatter("TensorScatterSub", updates)),
        (_, Some("1")) => Ok(scatter("TensorScatterUpdate", updates)),
        _ if operation.int("unique_indices") == Ok(1) => {
            let old = b.value(b.op("GatherV2", &[b.tensor(table), b.tensor(rows), b.constant(0)]), &updates.shape);
            let new = combine(frame, region, &[old], std::slice::from_ref(updates))?;
            Ok(scatter("TensorScatterUpdate", &new[0]))
        }
        _ => Err(error!(
            Unimplemented,
            "it may only set, add, subtract, multiply or bound, unless its indices are unique"
        )),
    }
}
