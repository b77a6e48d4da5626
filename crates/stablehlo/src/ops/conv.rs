//! Convolutions of any layout, as TensorFlow's, which have channels last.

use tfgraph_graph_ir::{Attrs, DType, Result, error, require};

use super::elementwise::convert;
use super::layout::{joined, reversed};
use super::slices::{Span, dilated, padded, sliced_along};
use super::window::{Slide, paired, same_or_valid};
use super::{factors, operands, require_rank};
use crate::build::{Builder, Size, Value};
use crate::module::Operation;

/// A volume is convolved one group at a time.
const MAX_VOLUME_GROUPS: i64 = 4096;

/// The axes that three attributes name, of which `spatial` is the one that names several.
fn layout(operation: &Operation, names: [&str; 3], spatial: usize, rank: usize) -> Result<Vec<usize>> {
    let mut order = Vec::new();
    for (index, name) in names.into_iter().enumerate() {
        order.extend(if index == spatial { operation.axes(name, rank)? } else { vec![operation.axis(name, rank)?] });
    }
    require!(order.len() == rank && (0..rank).all(|axis| order.contains(&axis)), "{names:?} must name each axis once");
    Ok(order)
}

pub(super) fn convolution(b: &Builder<'_>, operation: &Operation, inputs: &[Value]) -> Result<Value> {
    let [x, filter] = operands(inputs)?;
    let (dtype, rank) = (operation.dtype()?, x.rank());
    require_rank(filter, rank)?;
    let input = ["input_batch_dimension", "input_spatial_dimensions", "input_feature_dimension"];
    let kernel = ["kernel_spatial_dimensions", "kernel_input_feature_dimension", "kernel_output_feature_dimension"];
    let output = ["output_batch_dimension", "output_spatial_dimensions", "output_feature_dimension"];
    let mut x = x.with_axes(&layout(operation, input, 1, rank)?);
    let mut filter = filter.with_axes(&layout(operation, kernel, 0, rank)?);
    let places = layout(operation, output, 1, rank)?;

    let spatial = rank - 2;
    if spatial > 3 || dtype.is_complex() {
        return Err(error!(Unimplemented, "it must be real and have at most 3 spatial axes"));
    }
    // An f64 holds the sums of products of 8-bit and 16-bit integers exactly.
    let working = if dtype.is_float() && dtype != DType::F64 { DType::F32 } else { DType::F64 };
    x = convert(b, &x, working);
    let flips = operation.ints("window_reversal")?;
    let flipped: Vec<usize> = (0..spatial).filter(|&axis| flips.get(axis) == Some(&1)).collect();
    filter = reversed(b, &convert(b, &filter, working), &flipped);

    let mut groups = operation.int("feature_group_count")?;
    let batch_groups = operation.int("batch_group_count")?;
    require!(groups > 0 && batch_groups > 0, "it must have a group");
    if batch_groups > 1 {
        x = batch_into_channels(b, &x, batch_groups)?;
        groups = batch_groups;
    }

    let edges = match inputs.get(2) {
        Some(padding) => b.sizes_in(padding)?,
        None => Size::list(&operation.ints("padding")?),
    };
    let edges = paired(edges, spatial)?;
    let strides = factors(operation, "window_strides", spatial)?;
    let dilations = factors(operation, "rhs_dilation", spatial)?;
    let spreads = factors(operation, "lhs_dilation", spatial)?;
    let slide = |axis: usize| Slide {
        window: filter.shape[axis],
        stride: strides[axis].into(),
        dilation: dilations[axis],
        spread: spreads[axis],
        edges: edges[axis],
    };
    let slides = (0..spatial).map(slide).collect();

    let y = convert(b, &in_plane_or_volume(b, x, filter, slides, groups)?, dtype);
    let mut shape = y.shape.clone();
    for (axis, &place) in places.iter().enumerate() {
        shape[place] = y.shape[axis];
    }
    y.spread(&places, &shape)
}

/// Groups of the batch, which the gradient of a grouped convolution has, are groups of channels in another place.
fn batch_into_channels(b: &Builder<'_>, x: &Value, groups: i64) -> Result<Value> {
    let last = x.rank() - 1;
    let mut shape = x.shape.clone();
    shape[0] = b.divide(shape[0], groups.into());
    let split = b.reshaped(x, &[&[groups.into()], &shape[..]].concat())?;
    let order: Vec<usize> = (1..=last).chain([0, last + 1]).collect();
    shape[last] = b.multiply(shape[last], groups.into());
    b.reshaped(&split.with_axes(&order), &shape)
}

fn in_plane_or_volume(b: &Builder<'_>, x: Value, filter: Value, mut slides: Vec<Slide>, groups: i64) -> Result<Value> {
    if slides.len() < 2 {
        slides.insert(0, Slide::STILL);
        let x = b.reshaped(&x, &[&x.shape[..1], &[Size::ONE], &x.shape[1..]].concat())?;
        let filter = b.reshaped(&filter, &[&[Size::ONE], &filter.shape[..]].concat())?;
        let y = in_plane_or_volume(b, x, filter, slides, groups)?;
        return Ok(y.with_axes(&y.other_axes(&[1])));
    }

    let mut shape = vec![x.shape[0]];
    shape.extend(slides.iter().zip(&x.shape[1..]).map(|(slide, &size)| slide.output(b, size)));
    shape.push(filter.shape[filter.rank() - 1]);
    let zero = b.splat(b.number(x.dtype, 0.0), &[]);
    if [&shape, &x.shape, &filter.shape].iter().any(|sizes| sizes.contains(&Size::ZERO)) {
        return zero.spread(&[], &shape);
    }

    let is_spread = slides.iter().any(|slide| slide.spread > 1);
    let is_transposed = is_spread && slides.iter().all(|slide| slide.stride == Size::ONE && slide.dilation == 1);
    if is_transposed && groups == 1 && slides.len() == 2 {
        return Ok(transposed(b, &x, &filter, &slides, &zero));
    }
    let mut x = x;
    for (axis, slide) in slides.iter_mut().enumerate() {
        x = dilated(b, &x, &zero, axis + 1, (slide.spread - 1).into())?;
        slide.spread = 1;
    }
    if slides.len() == 3 {
        return in_volume(b, &x, filter, slides, groups, &shape);
    }
    in_plane(b, &x, &filter, &slides, groups, &shape)
}

fn attrs(slides: &[Slide], padding: &str) -> Attrs {
    let framed = |part: fn(&Slide) -> i64| [vec![1], slides.iter().map(part).collect(), vec![1]].concat();
    let strides = framed(|slide| slide.stride.known().unwrap_or(1));
    Attrs::default().with("strides", strides).with("dilations", framed(|slide| slide.dilation)).with("padding", padding)
}

fn in_plane(
    b: &Builder<'_>,
    x: &Value,
    filter: &Value,
    slides: &[Slide],
    groups: i64,
    shape: &[Size],
) -> Result<Value> {
    let (x, padding) = same_or_valid(b, x, &b.splat(b.number(x.dtype, 0.0), &[]), slides);
    // TensorFlow's depthwise kernel takes no dilation, and one stride.
    let is_plain = slides.iter().all(|slide| slide.dilation == 1 && slide.stride == slides[0].stride);
    if groups > 1 && filter.shape[2] == Size::ONE && is_plain {
        let multiplier = b.divide(filter.shape[3], groups.into());
        let filter = b.reshaped(filter, &[filter.shape[0], filter.shape[1], groups.into(), multiplier])?;
        let inputs = [b.tensor(&x), b.tensor(&filter)];
        return Ok(b.value(b.op_with("DepthwiseConv2dNative", &inputs, attrs(slides, padding)), shape));
    }
    Ok(b.value(b.op_with("Conv2D", &[b.tensor(&x), b.tensor(filter)], attrs(slides, padding)), shape))
}

/// TensorFlow's kernel for volumes takes neither dilation nor groups.
fn in_volume(
    b: &Builder<'_>,
    x: &Value,
    mut filter: Value,
    mut slides: Vec<Slide>,
    groups: i64,
    shape: &[Size],
) -> Result<Value> {
    require!(groups <= MAX_VOLUME_GROUPS, "it has {groups} groups, beyond the limit of {MAX_VOLUME_GROUPS}");
    let zero = b.splat(b.number(x.dtype, 0.0), &[]);
    for (axis, slide) in slides.iter_mut().enumerate() {
        filter = dilated(b, &filter, &zero, axis, (slide.dilation - 1).into())?;
        *slide = Slide { window: filter.shape[axis], dilation: 1, ..*slide };
    }
    let (x, padding) = same_or_valid(b, x, &zero, &slides);

    let group = |index: i64| {
        let [x, filter] = [&x, &filter].map(|whole| {
            let len = b.divide(whole.shape[4], groups.into());
            sliced_along(b, whole, 4, Span::new(b.multiply(len, index.into()), len))
        });
        let y = b.op_with("Conv3D", &[b.tensor(&x), b.tensor(&filter)], attrs(&slides, padding));
        b.value(y, &[&shape[..4], &filter.shape[4..]].concat())
    };
    Ok(joined(b, &(0..groups).map(group).collect::<Vec<_>>(), 4))
}

/// A convolution over an input with gaps is the gradient of a strided one, which does not multiply the gaps.
fn transposed(b: &Builder<'_>, x: &Value, filter: &Value, slides: &[Slide], zero: &Value) -> Value {
    let mut shape = vec![x.shape[0], x.shape[1], x.shape[2], filter.shape[3]];
    let mut edges = vec![[Size::ZERO; 2]; 4];
    for (axis, slide) in (1..).zip(slides) {
        shape[axis] = b.add(b.multiply(x.shape[axis].plus(-1), slide.spread.into()), slide.window);
        // That gradient has every window that touches the input.
        edges[axis] = slide.edges.map(|edge| b.subtract(edge, slide.window.plus(-1)));
    }
    let filter = reversed(b, filter, &[0, 1]).with_axes(&[0, 1, 3, 2]);
    let attrs = Attrs::default().with("strides", [1, slides[0].spread, slides[1].spread, 1]).with("padding", "VALID");
    let whole = b.op_with("Conv2DBackpropInput", &[b.vector(&shape), b.tensor(&filter), b.tensor(x)], attrs);
    padded(b, &b.value(whole, &shape), zero, &edges)
}
