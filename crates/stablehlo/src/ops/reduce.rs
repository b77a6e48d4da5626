//! Reductions, and the regions that say how two elements combine.

use tfgraph_graph_ir::{DType, Result, require};

use super::elementwise::{COMPARISONS, apply, greatest_integer, integer_range};
use super::slices::{Span, padded_along, sliced_along};
use super::{Frame, Values, require_len, require_rank};
use crate::build::{Builder, Size, Value};
use crate::module::{Operation, Region, ValueId};

/// Longer regions are none of those that we recognize.
const MAX_SPELLED: usize = 16;

/// What a region returns as text, such as `add(0,1)`, with its arguments by number.
pub(super) fn spelled(region: &Region) -> Option<String> {
    let mut texts: Vec<(ValueId, String)> = Vec::new();
    texts.extend(region.args.iter().take(MAX_SPELLED).enumerate().map(|(index, (id, _))| (*id, index.to_string())));
    for operation in region.operations.iter().take(MAX_SPELLED) {
        let text = |id: &ValueId| Some(&*texts.iter().find(|(known, _)| known == id)?.1);
        let operands = operation.operands.iter().take(MAX_SPELLED).map(text).collect::<Option<Vec<_>>>()?.join(",");
        let name = match &*operation.name {
            "return" => return Some(operands),
            "compare" => COMPARISONS[operation.axis("comparison_direction", COMPARISONS.len()).ok()?],
            name => name,
        };
        let text = Some(format!("{name}({operands})")).filter(|text| text.len() < 256)?;
        texts.push((operation.results.first()?.0, text));
    }
    None
}

/// A way to combine two elements that TensorFlow has ops for.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Monoid {
    Sum,
    Product,
    Max,
    Min,
}

impl Monoid {
    /// Of bools, only `Max` and `Min`.
    pub(super) fn of(region: &Region, dtype: DType) -> Option<Self> {
        let text = spelled(region)?;
        let name = text.strip_suffix("(0,1)").or(text.strip_suffix("(1,0)"))?;
        match (name, dtype) {
            ("maximum", _) | ("add" | "or", DType::Bool) => Some(Self::Max),
            ("minimum", _) | ("multiply" | "and", DType::Bool) => Some(Self::Min),
            ("add", _) => Some(Self::Sum),
            ("multiply", _) => Some(Self::Product),
            _ => None,
        }
    }

    fn operation(self) -> &'static str {
        match self {
            Self::Sum => "add",
            Self::Product => "multiply",
            Self::Max => "maximum",
            Self::Min => "minimum",
        }
    }

    fn reduction(self, dtype: DType) -> &'static str {
        match (self, dtype) {
            (Self::Max, DType::Bool) => "Any",
            (Self::Min, DType::Bool) => "All",
            (Self::Sum, _) => "Sum",
            (Self::Product, _) => "Prod",
            (Self::Max, _) => "Max",
            (Self::Min, _) => "Min",
        }
    }

    /// Whether `start` is known to change nothing.
    pub(super) fn is_neutral(self, b: &Builder<'_>, start: &Value) -> bool {
        let (least, greatest) = match start.dtype {
            DType::Bool => (0.0, 1.0),
            dtype if dtype.is_integer() => (integer_range(dtype).0, integer_range(dtype).1 - 1.0),
            _ => (f64::NEG_INFINITY, f64::INFINITY),
        };
        let neutral = match self {
            Self::Sum => 0.0,
            Self::Product => 1.0,
            Self::Max => least,
            Self::Min => greatest,
        };
        // An f64 does not tell the ends of a 64-bit integer from their neighbours.
        let is_exact = neutral.abs() < 1e15 || !start.dtype.is_integer();
        is_exact && b.known_number(start.tensor) == Some(neutral)
    }

    pub(super) fn including(self, b: &Builder<'_>, result: Value, start: &Value) -> Result<Value> {
        if self.is_neutral(b, start) { Ok(result) } else { apply(b, self.operation(), &result, start) }
    }
}

/// `op` over some axes. The result keeps them, with size one.
fn reduced(b: &Builder<'_>, op: &'static str, x: &Value, axes: &[usize]) -> Value {
    let is_stored = |&axis: &usize| x.sources[axis].is_some() || x.shape[axis] == Size::ONE;
    let order = x.natural_order();
    let mut x = if axes.iter().all(is_stored) { x.clone() } else { b.placed(b.arranged(x, &order), &x.shape, &order) };

    let mut stored: Vec<usize> = axes.iter().filter_map(|&axis| x.sources[axis]).collect();
    stored.sort_unstable();
    x.tensor = b.reduce(op, x.tensor, &stored, &x.sizes(axes));
    for source in stored {
        x.stored[source] = Size::ONE;
    }
    for &axis in axes {
        x.shape[axis] = Size::ONE;
        x.sources[axis] = None;
    }
    x
}

/// The tensors of an operation that takes several of one shape, and their initial values.
pub(super) fn with_starts(inputs: &[Value]) -> Result<(&[Value], &[Value])> {
    require!(!inputs.is_empty() && inputs.len().is_multiple_of(2), "it needs an initial value for each operand");
    let (tensors, starts) = inputs.split_at(inputs.len() / 2);
    tensors.iter().try_for_each(|tensor| require_rank(tensor, tensors[0].rank()))?;
    starts.iter().try_for_each(|start| require_rank(start, 0))?;
    Ok((tensors, starts))
}

/// Applies a region to whole tensors at once.
pub(super) fn combine(frame: &mut Frame<'_>, region: &Region, left: &[Value], right: &[Value]) -> Values {
    let results = require_len(frame.run(region, &[left, right].concat())?, left.len(), "the region's results")?;
    let shape = &right[0].shape;
    let whole = |result: Value| match result.rank() {
        0 => result.spread(&[], shape),
        _ => require_rank(&result, shape.len()).map(|()| result),
    };
    results.into_iter().map(whole).collect()
}

pub(super) fn reduce(frame: &mut Frame<'_>, operation: &Operation, inputs: &[Value]) -> Values {
    let (b, region) = (frame.b, operation.region(0)?);
    let (tensors, starts) = with_starts(inputs)?;
    let axes = operation.axes("dimensions", tensors[0].rank())?;

    let results = match (tensors, Monoid::of(region, tensors[0].dtype), extreme_of(region)) {
        ([x], Some(monoid), _) => {
            vec![monoid.including(b, reduced(b, monoid.reduction(x.dtype), x, &axes), &starts[0])?]
        }
        ([x, labels], _, Some(monoid)) if x.dtype != DType::Bool && is_neutral_pair(b, monoid, starts) => {
            extreme_with_label(b, monoid, x, labels, &axes)?
        }
        _ => by_halving(frame, region, tensors, starts, &axes)?,
    };
    Ok(results.iter().map(|result| result.with_axes(&result.other_axes(&axes))).collect())
}

/// Whether the region is that of JAX's `argmax` or `argmin`.
fn extreme_of(region: &Region) -> Option<Monoid> {
    let text = spelled(region)?;
    let with = |wins: String| format!("select({wins},0,2),select(or({wins},and(Equal(0,2),Less(1,3))),1,3)");
    let is_for = |order: &str| text == with(format!("or({order}(0,2),NotEqual(0,0))"));
    if is_for("Greater") { Some(Monoid::Max) } else { is_for("Less").then_some(Monoid::Min) }
}

/// The initial pair ties only if all elements are as extreme as it is, and then the first label is its own.
fn is_neutral_pair(b: &Builder<'_>, monoid: Monoid, starts: &[Value]) -> bool {
    monoid.is_neutral(b, &starts[0]) && starts[1].dtype.is_integer() && b.known_number(starts[1].tensor) == Some(0.0)
}

/// The extreme, or NaN if there is one, and the least label that it has. `ArgMax` would pass over NaN.
fn extreme_with_label(b: &Builder<'_>, monoid: Monoid, x: &Value, labels: &Value, axes: &[usize]) -> Values {
    let extreme = reduced(b, monoid.reduction(x.dtype), x, axes);
    let everywhere = extreme.spread(&Vec::from_iter(0..x.rank()), &x.shape)?;
    let candidates = b.zip([x, &everywhere, labels], |[x, extreme, label]| {
        let wins = b.op("LogicalOr", &[b.op("Equal", &[x, extreme]), b.op("NotEqual", &[x, x])]);
        b.select(wins, label, greatest_integer(b, labels.dtype))
    })?;
    Ok(vec![extreme, reduced(b, "Min", &candidates, axes)])
}

/// Any reduction: neighbours combine, until one element is left.
fn by_halving(frame: &mut Frame<'_>, region: &Region, tensors: &[Value], starts: &[Value], axes: &[usize]) -> Values {
    let b = frame.b;
    let mut tensors = tensors.to_vec();
    let padded = |tensors: &[Value], axis, amount: Size| -> Vec<Value> {
        tensors.iter().zip(starts).map(|(x, start)| padded_along(b, x, start, axis, [Size::ZERO, amount])).collect()
    };
    for &axis in axes {
        tensors = padded(&tensors, axis, Size::ONE);
        // Every size is below 2^31.
        for _ in 0..31 {
            let len = tensors[0].shape[axis];
            if len == Size::ONE {
                break;
            }
            let half = b.steps(len, 2.into());
            let even = padded(&tensors, axis, Size::ONE);
            let every_other = |start| -> Vec<Value> {
                even.iter().map(|x| sliced_along(b, x, axis, Span { start, len: half, step: 2.into() })).collect()
            };
            tensors = combine(frame, region, &every_other(Size::ZERO), &every_other(Size::ONE))?;
        }
        tensors = tensors.iter().map(|x| sliced_along(b, x, axis, Span::new(Size::ZERO, Size::ONE))).collect();
    }
    Ok(tensors)
}
