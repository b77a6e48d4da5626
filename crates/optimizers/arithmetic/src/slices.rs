//! Slices that need only a part of what is computed or copied for them. Loops that generate text are full of these.

use tfgraph_graph_ir::{DType, Dim, Node, SliceMasks, Tensor, resolve_axis};
use tfgraph_optimizer_core::{NodeRef, Patch, Rule, Skip, Source, Value};

pub(crate) const RULES: &[Rule] = &[
    Rule::exact(
        "slice-of-joined",
        "A slice of Concat(a, b), or of a Pack of such, that is just a or b => that piece",
        &["StridedSlice"],
        slice_of_joined,
    ),
    Rule::exact("pack-of-unpacked", "Pack(Unpack(x)) => x", &["Pack"], pack_of_unpacked),
    Rule::rounding(
        "slice-before-product",
        "Rows of (x × w + bias) => (those rows of x) × w + bias",
        &["StridedSlice"],
        slice_before_product,
    ),
];

/// For each axis, the first index, the count and the step that a slice takes, and the rank of its result.
fn spans(slice: NodeRef<'_>, dims: &[Dim]) -> Result<(Vec<[Dim; 3]>, usize), Skip> {
    let subscripts = |slot: usize| slice.input(slot).fact().elements().ok_or(Skip::NoMatch);
    let selection = SliceMasks::of(&slice)?.select(dims, &subscripts(1)?, &subscripts(2)?, &subscripts(3)?)?;
    Ok((selection.spans.to_vec(), selection.shape.len()))
}

fn is_whole([first, count, step]: [Dim; 3], size: Dim) -> bool {
    first == Dim::Known(0) && count.same_as(size) && step == Dim::Known(1)
}

/// The operand of a concatenation along `axis` that lies at `first..first + count`.
fn piece(joined: Value<'_>, axis: usize, [first, count]: [i64; 2]) -> Result<Value<'_>, Skip> {
    let concat = joined.produced_by(&["ConcatV2"])?;
    let pieces = concat.inputs().len() - 1;
    let rank = joined.shape().rank().ok_or(Skip::NoMatch)?;
    Skip::unless(resolve_axis(concat.input(pieces).constant()?.to_i64()?, rank)? == axis)?;
    let mut start = 0;
    for piece in concat.operands().take(pieces) {
        let len = piece.shape().dim(axis as i64).known().ok_or(Skip::NoMatch)?;
        if (start, len) == (first, count) {
            return Ok(piece);
        }
        start += len;
    }
    Err(Skip::NoMatch)
}

fn slice_of_joined(slice: NodeRef<'_>) -> Result<Patch, Skip> {
    let x = slice.input(0);
    Skip::unless(matches!(x.op(), "Pack" | "ConcatV2"))?;
    let dims = x.shape().dims().ok_or(Skip::NoMatch)?;
    let (spans, rank) = spans(slice, dims)?;
    Skip::unless(rank == dims.len() && slice.attr("shrink_axis_mask") == Ok(0i64))?;
    let cut: Vec<usize> = (0..rank).filter(|&axis| !is_whole(spans[axis], dims[axis])).collect();
    let &[axis] = &cut[..] else { return Err(Skip::NoMatch) };
    let [Dim::Known(first), Dim::Known(count), Dim::Known(1)] = spans[axis] else { return Err(Skip::NoMatch) };

    let Ok(pack) = x.produced_by(&["Pack"]) else { return piece(x, axis, [first, count]).map(Patch::forward) };
    let new_axis = resolve_axis(pack.attr("axis")?, rank)?;
    Skip::unless(new_axis != axis)?;
    let pieces = pack.operands().map(|joined| piece(joined, axis - usize::from(new_axis < axis), [first, count]));
    Ok(Patch::new().finish_with(Patch::template(&pack), pieces.collect::<Result<Vec<_>, _>>()?))
}

fn pack_of_unpacked(pack: NodeRef<'_>) -> Result<Patch, Skip> {
    let unpack = pack.input(0).produced_by(&["Unpack"])?;
    let outputs = (0..unpack.output_count()).map(|port| unpack.output(port));
    let axis: i64 = pack.attr("axis")?;
    Skip::unless(pack.operands().eq(outputs) && unpack.attr("axis") == Ok(axis))?;
    // Otherwise the Unpack may fail.
    Skip::unless(unpack.input(0).shape().dim(axis) == Dim::from(unpack.output_count()))?;
    Ok(Patch::forward(unpack.input(0)))
}

fn slice_before_product(slice: NodeRef<'_>) -> Result<Patch, Skip> {
    let mut sums = slice.input(0);
    Skip::unless(sums.dtype() == DType::F32)?;
    let biased = sums.solely_produced_by(&["BiasAdd", "AddV2"]).ok();
    if let Some(biased) = biased {
        Skip::unless(biased.input(1).shape().rank() == Some(1) && biased.attr("data_format") != Ok("NCHW"))?;
        sums = biased.input(0);
    }
    // Tensordot multiplies a matrix, and gives the result its other axes afterwards.
    let reshape = sums.solely_produced_by(&["Reshape"]).ok();
    let product = match reshape {
        Some(reshape) => reshape.input(0).solely_produced_by(&["MatMul"])?,
        None => sums.solely_produced_by(&["BatchMatMulV2"])?,
    };
    let [flips_x, flips_weights] = if reshape.is_some() { ["transpose_a", "transpose_b"] } else { ["adj_x", "adj_y"] };
    let is_transposed: bool = product.attr(flips_weights)?;
    Skip::unless(!product.attr::<bool>(flips_x)?)?;
    let Some(&[a, b]) = product.input(1).shape().dims() else { return Err(Skip::NoMatch) };
    let [Dim::Known(depth @ 1..), columns @ Dim::Known(2..)] = (if is_transposed { [b, a] } else { [a, b] }) else {
        return Err(Skip::NoMatch);
    };

    // The slice must leave the last axis alone, whatever its size, and keep another.
    let dims = sums.shape().dims().filter(|dims| dims.last() == Some(&columns)).ok_or(Skip::NoMatch)?;
    let rows = &dims[..dims.len() - 1];
    let keeps_last = |size: i64| {
        let (spans, rank) = spans(slice, &[rows, &[Dim::Known(size)]].concat())?;
        Skip::unless(rank >= 2 && is_whole(spans[rows.len()], Dim::Known(size)))
    };
    Skip::unless(slice.attr("new_axis_mask") == Ok(0i64) && depth > 1)?;
    keeps_last(depth)?;
    keeps_last(columns.known().unwrap_or_default())?;

    let mut patch = Patch::new();
    let mut x = Source::from(product.input(0));
    if let Some(reshape) = reshape {
        x = reshaped_with_last(&mut patch, x, reshape.input(1), rows.len(), depth)?;
    }
    let kept = patch.like(slice, [x].into_iter().chain(slice.operands().skip(1).map(Source::from)));
    let mut out =
        patch.node(Node::new("", "BatchMatMulV2").with("adj_y", is_transposed), [kept, product.input(1).into()]);
    if let Some(biased) = biased {
        out = patch.like(biased, [out, biased.input(1).into()]);
    }
    Ok(patch.finish(out))
}

/// Gives `x` the first `count` sizes of `shape`, and then `last`.
fn reshaped_with_last(patch: &mut Patch, x: Source, shape: Value<'_>, count: usize, last: i64) -> Result<Source, Skip> {
    Skip::unless(shape.dtype() == DType::I32)?;
    let last = i32::try_from(last).map_err(|_| Skip::NoMatch)?;

    let zero = patch.constant(Tensor::vector(vec![0]));
    let count = patch.constant(Tensor::vector(vec![count as i32]));
    let leading = patch.op("Slice", [shape.into(), zero, count]);
    let last = patch.constant(Tensor::vector(vec![last]));
    let axis = patch.constant(0);
    let shape = patch.op("ConcatV2", [leading, last, axis]);
    Ok(patch.op("Reshape", [x, shape]))
}
