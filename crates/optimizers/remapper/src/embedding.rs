//! Embedding lookups whose rows are summed or averaged.

use tfgraph_graph_ir::DType;
use tfgraph_graph_ir::fused::{Combiner, DenseEmbeddingBag, EmbeddingBag};
use tfgraph_optimizer_core::{NodeRef, Patch, Rule, Skip, Value};

use crate::product::bare;

const COMBINERS: &[&str] = &["SparseSegmentSum", "SparseSegmentMean", "SparseSegmentSqrtN"];

pub(crate) const SKIP_UNIQUE: Rule = Rule::exact(
    "skip-unique-in-lookup",
    "SparseSegmentSum(Gather(table, unique ids), their positions, s) => SparseSegmentSum(table, ids, s)",
    COMBINERS,
    skip_unique,
);
pub(crate) const BAG: Rule = Rule::exact(
    "fuse-embedding-bag",
    "What safe_embedding_lookup_sparse writes for ids without weights => one pass over the ids",
    &["Select", "SelectV2"],
    fuse_bag,
);
pub(crate) const DENSE_BAG: Rule = Rule::exact(
    "fuse-dense-embedding-bag",
    "Mean(Gather(table, ids)) over the last axis of the ids, or Sum => one pass over the ids",
    &["Mean", "Sum"],
    fuse_dense_bag,
);

/// Refuses a `GatherV2` along another axis than the first, or by batches.
pub(crate) fn require_whole_rows(gather: NodeRef<'_>) -> Result<(), Skip> {
    if gather.op() == "Gather" {
        return Ok(());
    }
    Skip::unless(gather.input(2).ints()? == [0] && gather.attr("batch_dims") == Ok(0i64))
}

/// The source and the indices of a gathering of whole rows.
fn gathered(value: Value<'_>) -> Result<[Value<'_>; 2], Skip> {
    let gather = bare(value).produced_by(&["Gather", "GatherV2"])?;
    require_whole_rows(gather)?;
    Ok([bare(gather.input(0)), bare(gather.input(1))])
}

fn skip_unique(root: NodeRef<'_>) -> Result<Patch, Skip> {
    let [table, distinct] = gathered(root.input(0))?;
    let unique = distinct.produced_by(&["Unique"])?;
    Skip::unless(distinct == unique.output(0) && bare(root.input(1)) == unique.output(1))?;
    Ok(Patch::new().finish_with(Patch::template(&root), [table, unique.input(0), root.input(2)]))
}

fn fuse_dense_bag(root: NodeRef<'_>) -> Result<Patch, Skip> {
    root.input(0).solely_produced_by(&["Gather", "GatherV2"])?;
    let [table, ids] = gathered(root.input(0))?;
    Skip::unless(table.dtype() == DType::F32 && table.shape().rank() == Some(2) && !root.attr("keep_dims")?)?;
    let (Some(rank @ 1..), &[axis]) = (ids.shape().rank(), &root.input(1).ints()?[..]) else {
        return Err(Skip::NoMatch);
    };
    Skip::unless(axis == -2 || axis == rank as i64 - 1)?;
    let combiner = if root.op() == "Sum" { Combiner::Sum } else { Combiner::Mean };
    Ok(Patch::new().finish_with(DenseEmbeddingBag { combiner }.to_node(), [table, ids]))
}

/// `Select(is_empty, 0, combine(table, filled ids, their rows))`, where empty rows were filled with some id.
fn fuse_bag(root: NodeRef<'_>) -> Result<Patch, Skip> {
    let combined = root.input(2).produced_by(COMBINERS)?;
    let table = combined.input(0);
    let filling = bare(combined.input(1)).produced_by(&["SparseFillEmptyRows"])?;
    let Some(&[known_ids, width]) = table.shape().to_shape().as_deref() else { return Err(Skip::NoMatch) };
    Skip::unless(table.dtype() == DType::F32 && filling.input(1).dtype() == DType::I64)?;
    Skip::unless(bare(combined.input(1)) == filling.output(1) && filling.input(0).shape().dim(1) == 2usize.into())?;
    Skip::unless(first_column_of(combined.input(2))? == filling.output(0))?;
    Skip::unless(tiled_column(root.input(0), width)? == filling.output(2))?;
    Skip::unless(root.input(1).produced_by(&["ZerosLike"])?.input(0) == root.input(2))?;
    let default_id = filling.input(3).constant()?;
    Skip::unless(default_id.rank() == 0 && (0..known_ids as i64).contains(&default_id.to_i64()?))?;

    let combiner = match combined.op() {
        "SparseSegmentSum" => Combiner::Sum,
        "SparseSegmentMean" => Combiner::Mean,
        _ => Combiner::SqrtN,
    };
    let unpruned = before_pruning(filling.input(0), filling.input(1)).ok();
    let [indices, ids] = unpruned.unwrap_or([filling.input(0), filling.input(1)]);
    let node = EmbeddingBag { combiner, skips_negative: unpruned.is_some() }.to_node();
    Ok(Patch::new().finish_with(node, [table, indices, ids, filling.input(2)]))
}

/// The `x` of `x[:, 0]`, which may have been cast to `i32`.
fn first_column_of(mut value: Value<'_>) -> Result<Value<'_>, Skip> {
    if value.dtype() == DType::I32 {
        value = value.produced_by(&["Cast"])?.input(0);
    }
    let slice = value.produced_by(&["StridedSlice"])?;
    let masks = ["begin_mask", "end_mask", "ellipsis_mask", "new_axis_mask", "shrink_axis_mask"];
    Skip::unless(masks.map(|mask| slice.attr::<i64>(mask).ok()) == [1, 1, 0, 0, 2].map(Some))?;
    Skip::unless(
        slice.input(1).ints()? == [0, 0] && slice.input(2).ints()? == [0, 1] && slice.input(3).ints()? == [1, 1],
    )?;
    Ok(bare(slice.input(0)))
}

/// The `x` of `Tile(Reshape(x, [-1, 1]), [1, width])`.
fn tiled_column(value: Value<'_>, width: usize) -> Result<Value<'_>, Skip> {
    let tile = value.produced_by(&["Tile"])?;
    let column = tile.input(0).produced_by(&["Reshape"])?;
    Skip::unless(tile.input(1).ints()? == [1, width as i64] && column.input(1).ints()? == [-1, 1])?;
    Ok(bare(column.input(0)))
}

/// The indices and ids from which these were taken where `ids >= 0`.
fn before_pruning<'a>(indices: Value<'a>, ids: Value<'a>) -> Result<[Value<'a>; 2], Skip> {
    let [all_indices, kept] = gathered(indices)?;
    let [all_ids, also_kept] = gathered(ids)?;
    let flat = kept.produced_by(&["Reshape"])?;
    let test = flat.input(0).produced_by(&["Where"])?.input(0).produced_by(&["GreaterEqual"])?;
    Skip::unless(kept == also_kept && flat.input(1).ints()? == [-1] && bare(test.input(0)) == all_ids)?;
    let is_zero = test.input(1).shape().rank() == Some(0) && test.input(1).is_all(0.0);
    Skip::unless(is_zero && all_ids.shape().rank() == Some(1))?;
    Ok([all_indices, all_ids])
}
