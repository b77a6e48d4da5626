//! Sorting, by `TopKV2` of integer keys, which keeps equal elements in their order.

use hashbrown::HashMap;
use tfgraph_graph_ir::{Attrs, Output, error, require};

use super::elementwise::{GREATER, LESS, TOTAL_ORDER, order_key};
use super::{Frame, Values, operands, require_rank};
use crate::build::{Builder, Size, Value};
use crate::module::{Operation, Region, ValueId};

const MAX_KEYS: usize = 64;
const EQUAL: i64 = 0;
/// The bits that say which of the two compared elements a value follows from.
const FIRST: u8 = 1;
const SECOND: u8 = 2;

/// The positions of the `count` greatest keys along the last axis.
fn greatest(b: &Builder<'_>, keys: Output, count: Size) -> Output {
    b.node("TopKV2", &[keys, b.scalar(count)], Attrs::default()).output(1)
}

/// `x[..., positions]` for each row, where `axis` is the last.
fn pick(b: &Builder<'_>, x: Output, positions: Output, axis: usize) -> Output {
    b.op_with("GatherV2", &[x, positions, b.constant(axis as i32)], Attrs::default().with("batch_dims", axis))
}

/// The greatest or least elements along an axis, with their positions.
pub(super) fn top(b: &Builder<'_>, x: &Value, axis: usize, count: Size, is_greatest: bool) -> Vec<Value> {
    let order = [x.other_axes(&[axis]), vec![axis]].concat();
    let tensor = b.arranged(x, &order);
    let keys = order_key(b, tensor);
    let positions = greatest(b, if is_greatest { keys } else { b.op("Invert", &[keys]) }, count);
    let mut shape = x.shape.clone();
    shape[axis] = count;
    [pick(b, tensor, positions, x.rank() - 1), positions].map(|result| b.placed(result, &shape, &order)).to_vec()
}

pub(super) fn top_k(b: &Builder<'_>, x: &Value, count: Size) -> Values {
    require!(x.rank() > 0, "its operand must have an axis");
    Ok(top(b, x, x.rank() - 1, count, true))
}

pub(super) fn sort(frame: &mut Frame<'_>, operation: &Operation, inputs: &[Value]) -> Values {
    let [first] = operands(inputs)?;
    let axis = tfgraph_graph_ir::resolve_axis(operation.int("dimension")?, first.rank())?;
    sorted(frame, operation.region(0)?, inputs, axis, first.shape[axis])
}

/// The first `count` elements of each input along an axis, in the order of a comparator.
pub(super) fn sorted(frame: &mut Frame<'_>, region: &Region, inputs: &[Value], axis: usize, count: Size) -> Values {
    let (b, first) = (frame.b, &inputs[0]);
    inputs.iter().try_for_each(|input| require_rank(input, first.rank()))?;
    let order = [first.other_axes(&[axis]), vec![axis]].concat();
    let last = first.rank() - 1;

    // With each input on both sides, the operands of a comparison are the same key.
    frame.run(region, &inputs.iter().flat_map(|input| [input.clone(), input.clone()]).collect::<Vec<_>>())?;
    let keys = keys(frame, region, first.rank());
    let keys = keys.ok_or_else(|| error!(Unimplemented, "its comparator does not compare keys one after another"))?;

    let mut positions = None;
    for (index, key) in keys.iter().enumerate().rev() {
        let key = b.arranged(key, &order);
        let wanted = if index == 0 { count } else { first.shape[axis] };
        positions = Some(match positions {
            Some(so_far) => pick(b, so_far, greatest(b, pick(b, key, so_far, last), wanted), last),
            None => greatest(b, key, wanted),
        });
    }
    let mut shape = first.shape.clone();
    shape[axis] = count;
    let sorted = |input| Some(b.placed(pick(b, b.arranged(input, &order), positions?, last), &shape, &order));
    Ok(inputs.iter().filter_map(sorted).collect())
}

/// For a comparator `a < b || (a == b && ...)` that has been run: integer keys that are greatest for what comes first.
fn keys(frame: &Frame<'_>, region: &Region, rank: usize) -> Option<Vec<Value>> {
    let mut sides: HashMap<ValueId, u8> =
        region.args.iter().map(|(id, _)| *id).zip([FIRST, SECOND].into_iter().cycle()).collect();
    for operation in &region.operations {
        let side = operation.operands.iter().filter_map(|id| sides.get(id)).fold(0, |all, side| all | side);
        sides.extend(operation.results.iter().map(|(id, _)| (*id, side)));
    }
    let binary = |id: ValueId, name: &str| {
        let operation = region.definition(id).filter(|operation| &*operation.name == name)?;
        Some((operation, <[ValueId; 2]>::try_from(&operation.operands[..]).ok()?))
    };

    let key = |comparison: ValueId| {
        let (comparison, [left, right]) = binary(comparison, "compare")?;
        let value =
            frame.get(left).ok().filter(|value| value.rank() == rank && frame.get(right).as_ref() == Ok(value))?;
        let direction = comparison.int("comparison_direction").ok()?;
        let is_ascending = match (direction, *sides.get(&left)?, *sides.get(&right)?) {
            (LESS, FIRST, SECOND) | (GREATER, SECOND, FIRST) => true,
            (GREATER, FIRST, SECOND) | (LESS, SECOND, FIRST) => false,
            _ => return None,
        };
        let zeros_tie = value.dtype.is_float() && comparison.int("compare_type").ok()? != TOTAL_ORDER;
        let b = frame.b;
        Some(b.map(&value, |mut x| {
            if zeros_tie {
                x = b.select(b.with_number("Equal", x, 0.0), b.number(value.dtype, 0.0), x);
            }
            if is_ascending { b.op("Invert", &[order_key(b, x)]) } else { order_key(b, x) }
        }))
    };

    let mut keys = Vec::new();
    let mut rest = *region.returned().ok()?.first()?;
    while let Some((_, [decided, tied])) = binary(rest, "or") {
        let (_, [equal, later]) = binary(tied, "and")?;
        let (equality, compared) = binary(equal, "compare")?;
        let is_tie = equality.int("comparison_direction") == Ok(EQUAL) && compared == binary(decided, "compare")?.1;
        if !is_tie || keys.len() >= MAX_KEYS {
            return None;
        }
        keys.push(key(decided)?);
        rest = later;
    }
    keys.push(key(rest)?);
    Some(keys)
}
