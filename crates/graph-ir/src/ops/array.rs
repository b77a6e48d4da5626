//! Ops that move elements: joins, slices, gathers, padding and searches.

use super::dims::{
    all_equal, axis_of, chained, divided, of_same_rank, prefixed, spliced, suffix, vector, without_last,
};
use super::reshape::stated_shape;
use crate::infer::{Fact, Inference};
use crate::op::Registry;
use crate::{Dim, PartialShape, Result, SliceMasks, require, resolve_axis};

pub(super) fn register(ops: &mut Registry) {
    ops.shape("Concat", |c| concat(c, 1..c.input_count(), 0));
    ops.shape("ConcatV2", |c| concat(c, 0..c.input_count().saturating_sub(1), c.input_count().saturating_sub(1)));
    ops.shape("Pack", pack);
    ops.shape("Unpack", unpack);
    ops.shape("Split", split);
    ops.shape("SplitV", split_by_sizes);
    ops.shape("DynamicPartition", |c| c.set_all(prefixed(&[Dim::Unknown], &suffix(c.shape(0), c.shape(1).rank())?)));
    ops.shape("DynamicStitch ParallelDynamicStitch", dynamic_stitch);

    ops.shape("Slice", slice);
    ops.shape("StridedSlice", strided_slice);
    ops.shape("StridedSliceGrad", |c| c.set(0, stated_shape(c.input(0))?));
    ops.shape("XlaDynamicSlice", |c| c.set(0, stated_shape(c.input(2))?));
    ops.shape("Gather GatherV2", gather);
    ops.shape("GatherNd", |c| c.set(0, gathered_nd(c.shape(0), c.shape(1))?));
    ops.shape("ScatterNd", |c| c.set(0, stated_shape(c.input(2))?));
    ops.shape(
        "TensorStridedSliceUpdate TensorScatterUpdate TensorScatterAdd TensorScatterSub TensorScatterMin \
         TensorScatterMax ScatterNdNonAliasingAdd InplaceUpdate InplaceAdd InplaceSub XlaDynamicUpdateSlice \
         Reverse ReverseV2 ReverseSequence Roll MatrixSetDiag MatrixSetDiagV2 MatrixSetDiagV3 MatrixBandPart",
        |c| c.set(0, c.shape(0).clone()),
    );

    ops.shape("Pad PadV2 MirrorPad", |c| each_axis(c, 2, |size, margin| size + margin[0] + margin[1]));
    ops.shape("MirrorPadGrad", |c| each_axis(c, 2, |size, margin| size - margin[0] - margin[1]));
    ops.shape("Tile", |c| each_axis(c, 1, |size, times| size * times[0]));
    ops.shape("SpaceToDepth DepthToSpace", space_and_depth);
    ops.shape("SpaceToBatch SpaceToBatchND BatchToSpace BatchToSpaceND", space_and_batch);

    ops.shape("Diag", |c| c.set(0, chained(c.shape(0), c.shape(0))));
    ops.shape("DiagPart", |c| c.set(0, without_last(c.shape(0), c.shape(0).rank().unwrap_or(0) / 2)?));
    ops.shape("MatrixDiag MatrixDiagV2 MatrixDiagV3", matrix_diag);
    ops.shape("MatrixDiagPart MatrixDiagPartV2 MatrixDiagPartV3", matrix_diag_part);

    ops.shape("Where", |c| {
        c.set(0, PartialShape::from_iter([Dim::Unknown, c.shape(0).rank().map_or(Dim::Unknown, Dim::from)]))
    });
    ops.shape("Unique UniqueWithCounts", |c| {
        c.set_all(vector(Dim::Unknown))?;
        c.set(1, c.shape(0).with_rank(1)?)
    });
    ops.shape("UniqueV2 UniqueWithCountsV2", |c| {
        c.set_all(vector(Dim::Unknown))?;
        c.set(0, of_same_rank(c.shape(0)))
    });
    ops.shape("ListDiff", |c| c.set_all(vector(Dim::Unknown)));
    ops.shape("TopK TopKV2", top_k);
    ops.shape("NthElement", |c| c.set(0, without_last(c.shape(0), 1)?));
    ops.shape("LowerBound UpperBound", |c| c.set(0, c.shape(1).with_rank(2)?));
}

/// The elements of several inputs in turn; none unless all are tracked.
fn all_elements(c: &Inference<'_>, inputs: std::ops::Range<usize>) -> Vec<Dim> {
    const MOST_INPUTS: usize = 256;
    let tracked = inputs.len() <= MOST_INPUTS && c.input_dtype(inputs.start).is_some_and(|dtype| dtype.is_integer());
    let parts = tracked.then(|| inputs.map(|input| c.input(input).elements()).collect::<Option<Vec<_>>>());
    parts.flatten().unwrap_or_default().concat()
}

/// The elements of an input that is a vector; none unless they are tracked.
fn vector_elements(c: &Inference<'_>, input: usize) -> Vec<Dim> {
    if c.shape(input).rank() == Some(1) { all_elements(c, input..input + 1) } else { Vec::new() }
}

fn concat(c: &mut Inference<'_>, parts: std::ops::Range<usize>, axis: usize) -> Result<()> {
    let Some(rank) = parts.clone().find_map(|part| c.shape(part).rank()) else { return Ok(()) };
    let mut shape = PartialShape::of_rank(rank);
    let Some(axis) = axis_of(c.input(axis), &shape)? else { return c.set(0, shape) };
    let mut size = Dim::Known(0);
    for part in parts.clone() {
        let part = c.shape(part).with_rank(rank)?;
        size = c.sizes().add(size, part.dim(axis as i64));
        shape = shape.merge(&spliced(&part, axis..axis + 1, &[Dim::Unknown]))?;
    }
    let elements = if axis == 0 { all_elements(c, parts) } else { Vec::new() };
    c.set(0, Fact::partial(spliced(&shape, axis..axis + 1, &[size]), elements))
}

fn pack(c: &mut Inference<'_>) -> Result<()> {
    let shape = all_equal(c, 0..c.input_count())?;
    let Some(rank) = shape.rank() else { return Ok(()) };
    let axis = resolve_axis(c.attr("axis")?, rank + 1)?;
    let elements = if axis == 0 { all_elements(c, 0..c.input_count()) } else { Vec::new() };
    c.set(0, Fact::partial(spliced(&shape, axis..axis, &[c.input_count().into()]), elements))
}

fn unpack(c: &mut Inference<'_>) -> Result<()> {
    let Some(dims) = c.shape(0).dims() else { return Ok(()) };
    let axis = resolve_axis(c.attr("axis")?, dims.len())?;
    dims[axis].merge(c.output_count().into())?;
    let (shape, elements) = (spliced(c.shape(0), axis..axis + 1, &[]), vector_elements(c, 0));
    (0..c.output_count()).try_for_each(|port| c.set(port, Fact::partial(shape.clone(), elements.get(port).copied())))
}

fn split(c: &mut Inference<'_>) -> Result<()> {
    let shape = c.shape(1);
    let Some(axis) = axis_of(c.input(0), shape)? else { return c.set_all(of_same_rank(shape)) };
    c.set_all(spliced(shape, axis..axis + 1, &[divided(shape.dim(axis as i64), c.output_count().into())?]))
}

fn split_by_sizes(c: &mut Inference<'_>) -> Result<()> {
    let shape = c.shape(0);
    let Some(axis) = axis_of(c.input(2), shape)? else { return c.set_all(of_same_rank(shape)) };
    let mut sizes = c.input(1).elements().unwrap_or_else(|| vec![Dim::Unknown; c.output_count()]);
    require!(sizes.len() == c.output_count(), "size_splits has {} sizes for {} outputs", sizes.len(), c.output_count());
    let total = sizes.iter().filter(|&&size| size != Dim::Known(-1)).fold(Dim::Known(0), |total, &size| total + size);
    match sizes.iter_mut().find(|size| **size == Dim::Known(-1)) {
        Some(open) => *open = shape.dim(axis as i64) - total,
        None => drop(total.merge(shape.dim(axis as i64))?),
    }
    sizes.into_iter().enumerate().try_for_each(|(port, size)| c.set(port, spliced(shape, axis..axis + 1, &[size])))
}

fn dynamic_stitch(c: &mut Inference<'_>) -> Result<()> {
    let count = c.input_count() / 2;
    let mut row = PartialShape::unknown();
    let mut len = Some(0);
    for index in 0..count {
        row = row.merge(&suffix(c.shape(count + index), c.shape(index).rank())?)?;
        len = len
            .zip(c.input(index).ints())
            .map(|(len, places)| places.into_iter().fold(len, |len, at| at.saturating_add(1).max(len)));
    }
    c.set(0, prefixed(&[len.map_or(Dim::Unknown, Dim::Known)], &row))
}

fn slice(c: &mut Inference<'_>) -> Result<()> {
    let (Some(begin), Some(sizes)) = (c.input(1).elements(), c.input(2).elements()) else {
        return c.set(0, of_same_rank(c.shape(0)));
    };
    let shape = c.shape(0).with_rank(begin.len())?.with_rank(sizes.len())?;
    let size =
        |axis: usize| if sizes[axis] == Dim::Known(-1) { shape.dim(axis as i64) - begin[axis] } else { sizes[axis] };
    let elements = match (&begin[..], &sizes[..]) {
        (&[Dim::Known(start)], [_]) => {
            vector_elements(c, 0).into_iter().skip(start as usize).take(size(0).known().unwrap_or(0) as usize).collect()
        }
        _ => Vec::new(),
    };
    c.set(0, Fact::partial((0..sizes.len()).map(size).collect(), elements))
}

fn strided_slice(c: &mut Inference<'_>) -> Result<()> {
    let masks = SliceMasks::of(c.node)?;
    let Some((dims, count)) = c.shape(0).dims().zip(all_equal(c, 1..4)?.with_rank(1)?.dim(0).known()) else {
        return Ok(());
    };
    let [begin, end, strides] =
        [1, 2, 3].map(|input| c.input(input).elements().unwrap_or_else(|| vec![Dim::Unknown; count.min(64) as usize]));
    let selection = masks.select(dims, &begin, &end, &strides)?;
    let source = vector_elements(c, 0);
    let elements = match selection.spans[..] {
        [[Dim::Known(start), Dim::Known(len), Dim::Known(step)]] => {
            (0..len).map_while(|index| source.get((start + index * step) as usize).copied()).collect()
        }
        _ => Vec::new(),
    };
    c.set(0, Fact::partial(selection.shape.into_iter().collect(), elements))
}

/// The shape of a gather; an axis of 0, which has to follow the batch dimensions, is taken as the first that does.
pub(super) fn gathered(
    params: &PartialShape,
    indices: &PartialShape,
    axis: Dim,
    batch_dims: i64,
) -> Result<PartialShape> {
    let Some((rank, picks)) = params.rank().zip(indices.dims()) else { return Ok(PartialShape::unknown()) };
    let batch = if batch_dims < 0 { resolve_axis(batch_dims, picks.len())? } else { batch_dims as usize };
    require!(
        batch <= picks.len() && batch < rank,
        "batch_dims {batch_dims} is too many for params {params} and indices {indices}"
    );
    let Some(axis) = axis.known() else { return Ok(PartialShape::of_rank(rank - 1 + picks.len() - batch)) };
    let axis = if axis == 0 { batch } else { resolve_axis(axis, rank)? };
    Ok(spliced(params, axis..axis + 1, &picks[batch..]))
}

fn gather(c: &mut Inference<'_>) -> Result<()> {
    let axis = if c.input_count() > 2 { c.input(2).int() } else { Dim::Known(0) };
    let shape = gathered(c.shape(0), c.shape(1), axis, c.attr("batch_dims").unwrap_or(0))?;
    let source = vector_elements(c, 0);
    let pick = |index: Dim| index.known().and_then(|index| source.get(index as usize).copied()).unwrap_or(Dim::Unknown);
    let indices = if source.is_empty() { None } else { c.input(1).elements() };
    c.set(0, Fact::partial(shape, indices.into_iter().flatten().map(pick)))
}

pub(super) fn gathered_nd(params: &PartialShape, indices: &PartialShape) -> Result<PartialShape> {
    Ok(chained(&without_last(indices, 1)?, &suffix(params, indices.dim(-1).known().map(|depth| depth as usize))?))
}

/// For ops whose input 1 holds `count` numbers for each axis of input 0.
fn each_axis(c: &mut Inference<'_>, count: usize, resize: fn(Dim, &[Dim]) -> Dim) -> Result<()> {
    let Some(numbers) = c.input(1).elements() else { return c.set(0, of_same_rank(c.shape(0))) };
    let shape = c.shape(0).with_rank(numbers.len() / count)?;
    require!(
        numbers.iter().all(|number| number.known().is_none_or(|number| number >= 0)),
        "sizes must not be negative"
    );
    c.set(
        0,
        (0..)
            .zip(numbers.chunks_exact(count))
            .map(|(axis, numbers)| resize(shape.dim(axis), numbers))
            .collect::<PartialShape>(),
    )
}

fn space_and_depth(c: &mut Inference<'_>) -> Result<()> {
    let (block, to_depth) = (Dim::Known(c.attr("block_size")?), c.node.op() == "SpaceToDepth");
    let depth_axis = match c.attr("data_format")? {
        "NHWC" => 3,
        "NCHW" => 1,
        _ => return Ok(()),
    };
    let shape = c.shape(0).with_rank(4)?;
    let resized = |axis: i64| match (axis == depth_axis, to_depth) {
        _ if axis == 0 => Ok(shape.dim(0)),
        (true, true) => Ok(shape.dim(axis) * block * block),
        (true, false) => divided(shape.dim(axis), block * block),
        (false, true) => divided(shape.dim(axis), block),
        (false, false) => Ok(shape.dim(axis) * block),
    };
    c.set(0, (0..4).map(resized).collect::<Result<PartialShape>>()?)
}

fn space_and_batch(c: &mut Inference<'_>) -> Result<()> {
    let (shape, to_batch) = (c.shape(0), c.node.op().starts_with("Space"));
    let (blocks, margins) = match c.attr::<i64>("block_size") {
        Ok(block) => (Some(vec![Dim::Known(block); 2]), c.input(1).elements()),
        Err(_) => (c.input(1).elements(), c.input(2).elements()),
    };
    let Some((blocks, margins)) = blocks.zip(margins) else { return c.set(0, of_same_rank(shape)) };
    require!(margins.len() == 2 * blocks.len(), "there must be two margins for each of {} blocks", blocks.len());
    let count = blocks.iter().fold(Dim::Known(1), |count, &block| count * block);
    let mut dims = vec![if to_batch { shape.dim(0) * count } else { divided(shape.dim(0), count)? }];
    for (axis, (&block, margin)) in (1..).zip(blocks.iter().zip(margins.chunks_exact(2))) {
        let (size, margin) = (shape.dim(axis), margin[0] + margin[1]);
        dims.push(if to_batch { divided(size + margin, block)? } else { size * block - margin });
    }
    c.set(0, prefixed(&dims, &suffix(shape, Some(dims.len()))?))
}

/// The lowest and highest diagonal, from input 1 if there is one.
fn band(c: &Inference<'_>) -> Option<(i64, i64)> {
    let k = if c.input_count() > 1 { c.input(1).ints()? } else { vec![0] };
    Some((i32::try_from(*k.first()?).ok()?.into(), i32::try_from(*k.last()?).ok()?.into()))
}

fn matrix_diag(c: &mut Inference<'_>) -> Result<()> {
    let Some((low, high)) = band(c) else { return Ok(()) };
    let least = |shift: i64| c.shape(0).dim(-1) + Dim::Known(shift);
    let given = |input| if c.input_count() > input { c.input(input).int() } else { Dim::Known(-1) };
    let (down, right) = (-high.min(0), low.max(0));
    let size = match (given(2), given(3)) {
        (Dim::Known(..0), Dim::Known(..0)) => [least(down.max(right)); 2],
        (Dim::Known(..0), columns @ Dim::Known(_)) => [least(down), columns],
        (rows @ Dim::Known(0..), Dim::Known(..0)) => [rows, least(right)],
        (rows, columns) => [rows, columns],
    };
    c.set(0, chained(&without_last(c.shape(0), 1 + usize::from(low < high))?, &PartialShape::from_iter(size)))
}

fn matrix_diag_part(c: &mut Inference<'_>) -> Result<()> {
    let Some((low, high)) = band(c) else { return Ok(()) };
    let rows = c.shape(0).dim(-2) + Dim::Known(high.min(0));
    let columns = c.shape(0).dim(-1) - Dim::Known(low.max(0));
    let is_ordered = rows.same_as(columns) || rows.known().and(columns.known()).is_some();
    let longest = if is_ordered { rows.min(columns) } else { Dim::Unknown };
    let packed = (low < high).then_some(Dim::Known(high - low + 1)).into_iter().chain([longest]).collect();
    c.set(0, chained(&without_last(c.shape(0), 2)?, &packed))
}

fn top_k(c: &mut Inference<'_>) -> Result<()> {
    let k = c.attr("k").map_or_else(|_| c.input(1).int(), Dim::Known);
    if let (Dim::Known(k), Dim::Known(width)) = (k, c.shape(0).dim(-1)) {
        require!(k <= width, "the input must have at least k = {k} columns, but has {width}");
    }
    c.set_all(chained(&without_last(c.shape(0), 1)?, &vector(k)))
}
