//! Reductions over sliding windows: pooling, running totals, and any other.

use tfgraph_graph_ir::{Attrs, DType, Result, error, invalid_argument, require};

use super::elementwise::{COMPARISONS, GREATER_OR_EQUAL};
use super::reduce::{Monoid, combine, spelled, with_starts};
use super::slices::{Span, dilated, padded, padded_along, sliced, sliced_along};
use super::{Frame, Values, factors, operands, require_len, require_rank};
use crate::build::{Builder, Size, Value};
use crate::module::{Attribute, Operation, Region};

/// How a window moves along one axis.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Slide {
    pub(super) window: Size,
    pub(super) stride: Size,
    /// The distance between the window's elements.
    pub(super) dilation: i64,
    /// The distance that the input's elements are moved apart to.
    pub(super) spread: i64,
    pub(super) edges: [Size; 2],
}

impl Slide {
    pub(super) const STILL: Self =
        Self { window: Size::ONE, stride: Size::ONE, dilation: 1, spread: 1, edges: [Size::ZERO; 2] };

    fn reach(&self, b: &Builder<'_>) -> Size {
        b.multiply(self.window.plus(-1), self.dilation.into()).plus(1)
    }

    /// How many windows fit.
    pub(super) fn output(&self, b: &Builder<'_>, size: Size) -> Size {
        let spread = b.at_least_zero(b.multiply(size.plus(-1), self.spread.into()).plus(1));
        let whole = b.add(b.add(spread, self.edges[0]), self.edges[1]);
        b.at_least_zero(b.steps(b.subtract(whole, self.reach(b)).plus(1), self.stride))
    }

    /// Whether its padding is what TensorFlow calls `SAME`.
    fn is_same(&self, b: &Builder<'_>, size: Size) -> bool {
        let last_start = b.multiply(b.steps(size, self.stride).plus(-1), self.stride);
        let total = b.at_least_zero(b.subtract(b.add(last_start, self.reach(b)), size)).known();
        total.is_some_and(|total| self.edges == [total / 2, total - total / 2].map(Size::from))
    }

    /// For the window of a running total, whether it reaches to the end of the axis, and not back to its start.
    fn runs_backward(&self, size: Size) -> Option<bool> {
        let forward = Self { window: size, edges: [size.plus(-1), Size::ZERO], ..Self::STILL };
        let backward = Self { edges: [Size::ZERO, size.plus(-1)], ..forward };
        if *self == forward { Some(false) } else { (*self == backward).then_some(true) }
    }
}

pub(super) fn paired(edges: Vec<Size>, len: usize) -> Result<Vec<[Size; 2]>> {
    let edges = if edges.is_empty() { vec![Size::ZERO; 2 * len] } else { edges };
    Ok(require_len(edges, 2 * len, "the padding")?.as_chunks().0.to_vec())
}

/// Pads the axes between the first and the last, unless TensorFlow has a name for that padding.
pub(super) fn same_or_valid(b: &Builder<'_>, x: &Value, filler: &Value, slides: &[Slide]) -> (Value, &'static str) {
    let is_padded = slides.iter().any(|slide| slide.edges != [Size::ZERO; 2]);
    if is_padded && slides.iter().zip(&x.shape[1..]).all(|(slide, &size)| slide.is_same(b, size)) {
        return (x.clone(), "SAME");
    }
    let mut edges = vec![[Size::ZERO; 2]; x.rank()];
    for (edge, slide) in edges[1..].iter_mut().zip(slides) {
        *edge = slide.edges;
    }
    (padded(b, x, filler, &edges), "VALID")
}

fn slides_of(operation: &Operation, rank: usize) -> Result<Vec<Slide>> {
    let windows = factors(operation, "window_dimensions", rank)?;
    let strides = factors(operation, "window_strides", rank)?;
    let dilations = factors(operation, "window_dilations", rank)?;
    let spreads = factors(operation, "base_dilations", rank)?;
    let edges = paired(Size::list(&operation.ints("padding")?), rank)?;
    let slide = |axis: usize| Slide {
        window: windows[axis].into(),
        stride: strides[axis].into(),
        dilation: dilations[axis],
        spread: spreads[axis],
        edges: edges[axis],
    };
    Ok((0..rank).map(slide).collect())
}

pub(super) fn reduce_window(frame: &mut Frame<'_>, operation: &Operation, inputs: &[Value]) -> Values {
    let (tensors, starts) = with_starts(inputs)?;
    over_windows(frame, operation.region(0)?, tensors, starts, &slides_of(operation, tensors[0].rank())?)
}

/// The custom call whose last five operands say how the window moves.
pub(super) fn dynamic_reduce_window(frame: &mut Frame<'_>, operation: &Operation, inputs: &[Value]) -> Values {
    let b = frame.b;
    let (inputs, [windows, strides, spreads, dilations, padding]) =
        inputs.split_last_chunk().ok_or_else(|| invalid_argument!("it lacks the operands that describe its window"))?;
    let (tensors, starts) = with_starts(inputs)?;
    let rank = tensors[0].rank();
    let per_axis = |value| require_len(b.sizes_in(value)?, rank, "a part of the window");
    let (windows, strides) = (per_axis(windows)?, per_axis(strides)?);
    let (spreads, dilations) = (per_axis(spreads)?, per_axis(dilations)?);
    let edges = paired(b.sizes_in(padding)?, rank)?;

    let fixed = |size: Size| {
        size.known().filter(|&size| size > 0).ok_or_else(|| error!(Unimplemented, "its dilations must be fixed"))
    };
    let mut slides = Vec::new();
    for axis in 0..rank {
        let (dilation, spread) = (fixed(dilations[axis])?, fixed(spreads[axis])?);
        slides.push(Slide { window: windows[axis], stride: strides[axis], dilation, spread, edges: edges[axis] });
    }
    let Some(Attribute::List(called)) = operation.attribute("called_computations") else {
        return Err(invalid_argument!("it calls no function"));
    };
    let [Attribute::Text(name)] = &called[..] else { return Err(invalid_argument!("it must call one function")) };
    over_windows(frame, frame.translation.module.function(name)?, tensors, starts, &slides)
}

fn over_windows(
    frame: &mut Frame<'_>,
    region: &Region,
    tensors: &[Value],
    starts: &[Value],
    slides: &[Slide],
) -> Values {
    let b = frame.b;
    let shape: Vec<Size> = slides.iter().zip(&tensors[0].shape).map(|(slide, &size)| slide.output(b, size)).collect();
    if shape.contains(&Size::ZERO) {
        return starts.iter().map(|start| start.spread(&[], &shape)).collect();
    }
    let monoid = Monoid::of(region, tensors[0].dtype).filter(|monoid| monoid.is_neutral(b, &starts[0]));
    if let ([x], Some(monoid)) = (tensors, monoid)
        && let Some(result) = running(b, monoid, x, slides).or_else(|| pooled(b, monoid, x, &starts[0], slides, &shape))
    {
        return Ok(vec![result]);
    }

    let mut tensors = tensors.to_vec();
    for (axis, slide) in slides.iter().enumerate().filter(|(_, slide)| **slide != Slide::STILL) {
        tensors = match slide.runs_backward(tensors[0].shape[axis]) {
            Some(is_backward) => scan(frame, region, tensors, starts, axis, is_backward)?,
            None => along(frame, region, &tensors, starts, axis, slide)?,
        };
    }
    if monoid.is_some() { Ok(tensors) } else { combine(frame, region, starts, &tensors) }
}

fn moving_axes(slides: &[Slide]) -> Vec<usize> {
    (0..slides.len()).filter(|&axis| slides[axis] != Slide::STILL).collect()
}

fn running(b: &Builder<'_>, monoid: Monoid, x: &Value, slides: &[Slide]) -> Option<Value> {
    let &[axis] = &moving_axes(slides)[..] else { return None };
    let attrs = Attrs::default().with("reverse", slides[axis].runs_backward(x.shape[axis])?);
    let op = match monoid {
        Monoid::Sum => "Cumsum",
        Monoid::Product => "Cumprod",
        Monoid::Max | Monoid::Min => return None,
    };
    Some(b.value(b.op_with(op, &[b.tensor(x), b.constant(axis as i32)], attrs), &x.shape))
}

/// A value and its slides as TensorFlow's pooling takes them: two axes that move, between a batch and channels.
struct Plane {
    /// The value's axis for each of the four; none for one that is added.
    axes: [Option<usize>; 4],
    slides: [Slide; 2],
    attrs: Attrs,
}

impl Plane {
    fn of(x: &Value, slides: &[Slide]) -> Option<Self> {
        let (moving, rank) = (moving_axes(slides), x.rank());
        let axes = match rank {
            3 if moving == [1] => [Some(0), None, Some(1), Some(2)],
            4 if moving.iter().all(|axis| [1, 2].contains(axis)) => [0, 1, 2, 3].map(Some),
            4 if moving.iter().all(|axis| [2, 3].contains(axis)) => [0, 2, 3, 1].map(Some),
            _ => return None,
        };
        let slides = [axes[1], axes[2]].map(|axis| axis.map_or(Slide::STILL, |axis| slides[axis]));
        if x.dtype != DType::F32 || slides.iter().any(|slide| slide.dilation > 1 || slide.spread > 1) {
            return None;
        }
        let windows = [1, slides[0].window.known()?, slides[1].window.known()?, 1];
        let strides = [1, slides[0].stride.known()?, slides[1].stride.known()?, 1];
        Some(Self { axes, slides, attrs: Attrs::default().with("ksize", windows).with("strides", strides) })
    }

    fn sizes(&self, shape: &[Size]) -> [Size; 4] {
        self.axes.map(|axis| axis.map_or(Size::ONE, |axis| shape[axis]))
    }

    fn enter(&self, x: &Value) -> Value {
        let sources = self.axes.iter().map(|axis| x.sources[(*axis)?]).collect();
        Value { shape: self.sizes(&x.shape).to_vec(), sources, ..x.clone() }
    }

    fn leave(&self, y: &Value) -> Value {
        let places = (0..4).filter_map(|axis| self.axes.iter().position(|&own| own == Some(axis)));
        y.with_axes(&places.collect::<Vec<_>>())
    }
}

fn pooled(
    b: &Builder<'_>,
    monoid: Monoid,
    x: &Value,
    start: &Value,
    slides: &[Slide],
    shape: &[Size],
) -> Option<Value> {
    let plane = Plane::of(x, slides)?;
    let [rows, columns] = plane.slides;
    let x = plane.enter(x);
    let pooled = match monoid {
        Monoid::Max => {
            let (x, padding) = same_or_valid(b, &x, start, &plane.slides);
            let largest = b.op_with("MaxPool", &[b.tensor(&x)], plane.attrs.clone().with("padding", padding));
            // TensorFlow begins each window with the lowest finite number.
            b.select(b.with_number("Equal", largest, f32::MIN.into()), b.tensor(start), largest)
        }
        Monoid::Sum => {
            let x = padded(b, &x, start, &[[Size::ZERO; 2], rows.edges, columns.edges, [Size::ZERO; 2]]);
            let mean = b.op_with("AvgPool", &[b.tensor(&x)], plane.attrs.clone().with("padding", "VALID"));
            b.with_number("Mul", mean, Size::known_product(&[rows.window, columns.window])? as f64)
        }
        Monoid::Product | Monoid::Min => return None,
    };
    Some(plane.leave(&b.value(pooled, &plane.sizes(shape))))
}

/// Any running reduction: each step combines every element with one twice as far away as before.
fn scan(
    frame: &mut Frame<'_>,
    region: &Region,
    mut tensors: Vec<Value>,
    starts: &[Value],
    axis: usize,
    is_backward: bool,
) -> Values {
    let (b, len) = (frame.b, tensors[0].shape[axis]);
    let distances =
        (0..31).map(|power| 1 << power).take_while(|&distance| len.known().is_none_or(|len| distance < len));
    for distance in distances {
        let distance = b.least(distance.into(), len);
        let (edges, first) =
            if is_backward { ([Size::ZERO, distance], distance) } else { ([distance, Size::ZERO], Size::ZERO) };
        let shift = |(x, start)| sliced_along(b, &padded_along(b, x, start, axis, edges), axis, Span::new(first, len));
        let shifted: Vec<Value> = tensors.iter().zip(starts).map(shift).collect();
        let (left, right) = if is_backward { (&tensors, &shifted) } else { (&shifted, &tensors) };
        tensors = combine(frame, region, left, right)?;
    }
    Ok(tensors)
}

/// Any window along one axis, put together from windows whose sizes are powers of two.
fn along(
    frame: &mut Frame<'_>,
    region: &Region,
    tensors: &[Value],
    starts: &[Value],
    axis: usize,
    slide: &Slide,
) -> Values {
    let b = frame.b;
    let window = slide.window.known().filter(|&window| window > 0);
    let window = window.ok_or_else(|| error!(Unimplemented, "the size of its window must be fixed"))?;
    let count = slide.output(b, tensors[0].shape[axis]);
    let mut blocks = Vec::new();
    for (x, start) in tensors.iter().zip(starts) {
        blocks.push(padded_along(b, &dilated(b, x, start, axis, (slide.spread - 1).into())?, start, axis, slide.edges));
    }

    let part =
        |blocks: &[Value], span| -> Vec<Value> { blocks.iter().map(|x| sliced_along(b, x, axis, span)).collect() };
    let mut result: Option<Vec<Value>> = None;
    for width in (0..=window.ilog2()).map(|power| 1 << power) {
        if window & width != 0 {
            let covered = window & (width - 1);
            let next = part(&blocks, Span { start: (covered * slide.dilation).into(), len: count, step: slide.stride });
            result = Some(match result {
                Some(so_far) => combine(frame, region, &so_far, &next)?,
                None => next,
            });
        }
        if 2 * width <= window {
            let distance = width * slide.dilation;
            let len = blocks[0].shape[axis].plus(-distance);
            let [left, right] = [0, distance].map(|start| part(&blocks, Span::new(start.into(), len)));
            blocks = combine(frame, region, &left, &right)?;
        }
    }
    Ok(result.unwrap_or(blocks))
}

/// The gradient of max pooling.
pub(super) fn select_and_scatter(frame: &mut Frame<'_>, operation: &Operation, inputs: &[Value]) -> Values {
    let b = frame.b;
    let [x, gradient, start] = operands(inputs)?;
    require_rank(gradient, x.rank())?;
    require_rank(start, 0)?;
    let picks_first_largest = format!("{}(0,1)", COMPARISONS[GREATER_OR_EQUAL as usize]);
    let is_gradient = spelled(operation.region(0)?) == Some(picks_first_largest)
        && Monoid::of(operation.region(1)?, x.dtype) == Some(Monoid::Sum);
    let plane = Plane::of(x, &slides_of(operation, x.rank())?).filter(|_| is_gradient);
    let plane =
        plane.ok_or_else(|| error!(Unimplemented, "only the gradient of max pooling in a plane is translated"))?;

    let edges = [[Size::ZERO; 2], plane.slides[0].edges, plane.slides[1].edges, [Size::ZERO; 2]];
    require!(edges.as_flattened().iter().all(|edge| edge.known() >= Some(0)), "its padding must not be negative");
    let inner = plane.enter(x);
    let whole = padded(b, &inner, &b.splat(b.number(x.dtype, f64::NEG_INFINITY), &[]), &edges);
    let attrs = plane.attrs.clone().with("padding", "VALID");
    let largest = b.op_with("MaxPool", &[b.tensor(&whole)], attrs.clone());
    let spread = b.op_with("MaxPoolGrad", &[b.tensor(&whole), largest, b.tensor(&plane.enter(gradient))], attrs);

    let spans: Vec<Span> = edges.iter().zip(&inner.shape).map(|(edge, &len)| Span::new(edge[0], len)).collect();
    let result = plane.leave(&sliced(b, &b.value(spread, &whole.shape), &spans));
    Ok(vec![Monoid::Sum.including(b, result, start)?])
}
