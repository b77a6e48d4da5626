//! Operations that cut a part out of a tensor, replace one, or pad it.

use tfgraph_graph_ir::{DType, Result, require};

use super::{operands, require_len, require_rank};
use crate::build::{Builder, Size, Value};
use crate::module::Operation;

/// The part of an axis that a slice takes.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Span {
    pub(super) start: Size,
    pub(super) len: Size,
    pub(super) step: Size,
}

impl Span {
    pub(super) fn new(start: Size, len: Size) -> Self {
        Self { start, len, step: Size::ONE }
    }

    pub(super) fn whole(x: &Value) -> Vec<Self> {
        x.shape.iter().map(|&size| Self::new(Size::ZERO, size)).collect()
    }
}

/// There is one span for each axis.
pub(super) fn sliced(b: &Builder<'_>, x: &Value, spans: &[Span]) -> Value {
    let whole: Vec<Span> = x.stored.iter().map(|&size| Span::new(Size::ZERO, size)).collect();
    let mut stored = whole.clone();
    let mut result = x.clone();
    for (axis, &span) in spans.iter().enumerate() {
        result.shape[axis] = span.len;
        if let Some(source) = x.sources[axis].filter(|_| span != Span::new(Size::ZERO, x.shape[axis])) {
            stored[source] = span;
            result.stored[source] = span.len;
        }
        if span.len == Size::ONE {
            result.sources[axis] = None;
        }
    }
    if stored == whole {
        return result;
    }

    let vector = |part: &dyn Fn(&Span) -> Size| b.vector(&stored.iter().map(part).collect::<Vec<_>>());
    let starts = vector(&|span| span.start);
    result.tensor = if stored.iter().all(|span| span.step == Size::ONE) {
        // -1 takes the rest, which keeps the sizes constant.
        let lens = stored.iter().zip(&whole).map(|(span, whole)| if span == whole { (-1).into() } else { span.len });
        b.op("Slice", &[x.tensor, starts, b.vector(&lens.collect::<Vec<_>>())])
    } else {
        let ends = vector(&|span| b.add(span.start, b.multiply(span.len, span.step)));
        b.op("StridedSlice", &[x.tensor, starts, ends, vector(&|span| span.step)])
    };
    result
}

pub(super) fn sliced_along(b: &Builder<'_>, x: &Value, axis: usize, span: Span) -> Value {
    let mut spans = Span::whole(x);
    spans[axis] = span;
    sliced(b, x, &spans)
}

/// One size for each axis, from an operand if there is one, and else from an attribute.
fn per_axis(
    b: &Builder<'_>,
    operation: &Operation,
    name: &str,
    given: Option<&Value>,
    rank: usize,
) -> Result<Vec<Size>> {
    let sizes = match given {
        Some(given) => b.sizes_in(given)?,
        None => Size::list(&operation.ints(name)?),
    };
    require_len(sizes, rank, name)
}

pub(super) fn slice(b: &Builder<'_>, operation: &Operation, inputs: &[Value]) -> Result<Value> {
    let [x] = operands(inputs)?;
    let starts = per_axis(b, operation, "start_indices", inputs.get(1), x.rank())?;
    let limits = per_axis(b, operation, "limit_indices", inputs.get(2), x.rank())?;
    let steps = per_axis(b, operation, "strides", inputs.get(3), x.rank())?;
    let span = |axis: usize| {
        let len = b.steps(b.subtract(limits[axis], starts[axis]), steps[axis]);
        Span { start: starts[axis], len, step: steps[axis] }
    };
    Ok(sliced(b, x, &(0..x.rank()).map(span).collect::<Vec<_>>()))
}

/// Indices as `i32`. One that does not fit stays out of range on the same side.
pub(super) fn as_indices(b: &Builder<'_>, value: &Value) -> Value {
    b.map(value, |mut x| {
        if value.dtype == DType::I64 {
            x = b.with_number("Maximum", x, -1.0);
        }
        if matches!(value.dtype, DType::I64 | DType::U32 | DType::U64) {
            x = b.with_number("Minimum", x, i32::MAX.into());
        }
        b.cast(x, DType::I32)
    })
}

/// The window of these sizes at `starts`, moved back inside `x` if it would stick out.
fn clamped_spans(b: &Builder<'_>, x: &Value, starts: &[Value], lens: &[Size]) -> Result<Vec<Span>> {
    require!(starts.len() == x.rank() && lens.len() == x.rank(), "it needs a start and a size for each axis");
    let mut spans = Vec::new();
    for ((start, &len), &size) in starts.iter().zip(lens).zip(&x.shape) {
        require_rank(start, 0)?;
        let start = b.size(b.tensor(&as_indices(b, start)));
        let room = b.subtract(size, len);
        let stays = room == Size::ZERO || start == Size::ZERO;
        spans.push(Span::new(if stays { Size::ZERO } else { b.at_least_zero(b.least(start, room)) }, len));
    }
    Ok(spans)
}

pub(super) fn dynamic_slice(b: &Builder<'_>, operation: &Operation, inputs: &[Value]) -> Result<Value> {
    let [x] = operands(inputs)?;
    Ok(sliced(b, x, &clamped_spans(b, x, &inputs[1..], &Size::list(&operation.ints("slice_sizes")?))?))
}

pub(super) fn dynamic_update_slice(b: &Builder<'_>, _: &Operation, inputs: &[Value]) -> Result<Value> {
    let [x, update] = operands(inputs)?;
    let spans = clamped_spans(b, x, &inputs[2..], &update.shape)?;
    if spans == Span::whole(x) {
        return Ok(update.clone());
    }
    let starts: Vec<Size> = spans.iter().map(|span| span.start).collect();
    let ends: Vec<Size> = spans.iter().map(|span| b.add(span.start, span.len)).collect();
    let steps = b.vector(&vec![Size::ONE; x.rank()]);
    let inputs = [b.tensor(x), b.vector(&starts), b.vector(&ends), steps, b.tensor(update)];
    Ok(b.value(b.op("TensorStridedSliceUpdate", &inputs), &x.shape))
}

/// Adds `filler` before and after each axis. A negative amount cuts elements off.
pub(super) fn padded(b: &Builder<'_>, x: &Value, filler: &Value, edges: &[[Size; 2]]) -> Value {
    let order = x.natural_order();
    let added: Vec<[Size; 2]> = edges.iter().map(|edge| edge.map(|amount| b.at_least_zero(amount))).collect();
    let grown = |edges: &[[Size; 2]]| -> Vec<Size> {
        x.shape.iter().zip(edges).map(|(&size, &[low, high])| b.add(b.add(size, low), high)).collect()
    };

    let mut result = x.clone();
    if added.iter().any(|&edge| edge != [Size::ZERO; 2]) {
        let flat: Vec<Size> = order.iter().flat_map(|&axis| added[axis]).collect();
        let amounts = b.op("Reshape", &[b.vector(&flat), b.axes(&[x.rank(), 2])]);
        let filler = b.tensor(filler);
        let tensor = match b.known_number(filler) {
            Some(number) if number.to_bits() == 0 => b.op("Pad", &[b.arranged(x, &order), amounts]),
            _ => b.op("PadV2", &[b.arranged(x, &order), amounts, filler]),
        };
        result = b.placed(tensor, &grown(&added), &order);
    }
    let span = |(axis, len): (usize, Size)| Span::new(b.subtract(added[axis][0], edges[axis][0]), len);
    sliced(b, &result, &grown(edges).into_iter().enumerate().map(span).collect::<Vec<_>>())
}

pub(super) fn padded_along(b: &Builder<'_>, x: &Value, filler: &Value, axis: usize, edge: [Size; 2]) -> Value {
    let mut edges = vec![[Size::ZERO; 2]; x.rank()];
    edges[axis] = edge;
    padded(b, x, filler, &edges)
}

/// Puts `gap` fillers between each two elements along an axis.
pub(super) fn dilated(b: &Builder<'_>, x: &Value, filler: &Value, axis: usize, gap: Size) -> Result<Value> {
    if gap == Size::ZERO {
        return Ok(x.clone());
    }
    let split = [b.product(&x.shape[..=axis]), Size::ONE, b.product(&x.shape[axis + 1..])];
    let spaced = padded_along(b, &b.reshaped(x, &split)?, filler, 1, [Size::ZERO, gap]);
    let mut shape = x.shape.clone();
    shape[axis] = b.multiply(shape[axis], gap.plus(1));
    let len = b.at_least_zero(b.subtract(shape[axis], gap));
    Ok(sliced_along(b, &b.reshaped(&spaced, &shape)?, axis, Span::new(Size::ZERO, len)))
}

pub(super) fn pad(b: &Builder<'_>, operation: &Operation, inputs: &[Value]) -> Result<Value> {
    let [x, filler] = operands(inputs)?;
    require_rank(filler, 0)?;
    let lows = per_axis(b, operation, "edge_padding_low", inputs.get(2), x.rank())?;
    let highs = per_axis(b, operation, "edge_padding_high", inputs.get(3), x.rank())?;
    let gaps = per_axis(b, operation, "interior_padding", inputs.get(4), x.rank())?;

    let mut spaced = x.clone();
    for (axis, gap) in gaps.into_iter().enumerate() {
        spaced = dilated(b, &spaced, filler, axis, gap)?;
    }
    Ok(padded(b, &spaced, filler, &lows.into_iter().zip(highs).map(<[Size; 2]>::from).collect::<Vec<_>>()))
}
