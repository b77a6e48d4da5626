//! Ops that move elements.

use tfgraph_cc_ops::options::{Pack, Unpack};
use tfgraph_graph_ir::{Output, require};

use super::math::sum_to;
use super::{Backward, Grads, Registry, each, first};

pub(super) fn register(ops: &mut Registry) {
    ops.stop(
        "Shape ShapeN Rank Size ZerosLike OnesLike StopGradient BroadcastGradientArgs BroadcastArgs ConcatOffset \
         InvertPermutation OneHot Where ListDiff VariableShape",
    );
    ops.add(
        "Identity Snapshot RefIdentity ReadVariableOp EnsureShape CheckNumerics PlaceholderWithDefault Print",
        |g| first(g.identity(g.dy())),
    );
    ops.add("IdentityN _ListToArray _ArrayToList", |g| Ok(g.upstream.to_vec()));
    ops.add("Reshape ExpandDims Squeeze", |g| first(g.reshape(g.dy(), g.shape(g.x(0)))));
    ops.add("Transpose ConjugateTranspose", |g| first(g.like(g.node.op(), [g.dy(), g.invert_permutation(g.x(1))])));
    ops.add("Reverse ReverseV2 ReverseSequence", |g| first(g.like(g.node.op(), [g.dy(), g.x(1)])));
    ops.add("MatrixBandPart", |g| first(g.matrix_band_part(g.dy(), g.x(1), g.x(2))));
    ops.add("DepthToSpace", |g| first(g.like("SpaceToDepth", [g.dy()])));
    ops.add("SpaceToDepth", |g| first(g.like("DepthToSpace", [g.dy()])));
    ops.add("SpaceToBatchND", |g| first(g.batch_to_space_nd(g.dy(), g.x(1), g.x(2))));
    ops.add("BatchToSpaceND", |g| first(g.space_to_batch_nd(g.dy(), g.x(1), g.x(2))));
    ops.add("Fill", |g| Ok(vec![None, Some(g.sum(g.reshape(g.dy(), [-1]), 0))]));
    ops.add("BroadcastTo", |g| first(sum_to(g, g.dy(), g.x(0))));
    ops.add("Tile", |g| {
        let interleaved = g.reshape(g.pack_with([g.index(1), g.shape(g.x(0))], Pack::default().axis(1)), [-1]);
        first(g.sum(g.reshape(g.dy(), interleaved), g.range(0, g.size(interleaved), 2)))
    });

    ops.add("Pack", |g| each(g.unpack_with(g.dy(), g.inputs.len() as i64, Unpack::default().axis(g.attr("axis")?))));
    ops.add("Unpack", |g| first(g.pack_with(g.all_dy(), Pack::default().axis(g.attr("axis")?))));
    ops.add("Concat", |g| Ok([None].into_iter().chain(concat(g, &g.inputs[1..], g.x(0))?).collect()));
    ops.add("ConcatV2", |g| concat(g, &g.inputs[..g.inputs.len() - 1], g.index(g.inputs.len() - 1)));
    ops.add("Split", |g| Ok(vec![None, Some(joined(g, g.x(0)))]));
    ops.add("SplitV", |g| first(joined(g, g.x(2))));

    ops.add("Slice", |g| {
        let after = g.sub(g.sub(g.shape(g.x(0)), g.shape(g.dy())), g.index(1));
        first(g.pad(g.dy(), g.pack_with([g.index(1), after], Pack::default().axis(1))))
    });
    ops.add("Pad PadV2", |g| first(g.slice(g.dy(), g.gather_v2(g.index(1), 0, 1), g.shape(g.x(0)))));
    ops.add("MirrorPad", |g| first(g.like("MirrorPadGrad", [g.dy(), g.x(1)])));
    ops.add("StridedSlice", |g| {
        let shape = g.as_dtype(g.shape(g.x(0)), g.dtype_of(g.x(1)));
        first(g.like("StridedSliceGrad", [shape, g.x(1), g.x(2), g.x(3), g.dy()]))
    });
    ops.add("StridedSliceGrad", |g| {
        Ok(vec![None, None, None, None, Some(g.like("StridedSlice", [g.dy(), g.x(1), g.x(2), g.x(3)]).into())])
    });

    ops.add("Gather", |g| first(scattered_rows(g, g.dy(), g.shape(g.x(0)))));
    ops.add("ResourceGather", |g| {
        require!(g.attr("batch_dims") == Ok(0i64), "No gradient defined for ResourceGather with batch_dims");
        first(scattered_rows(g, g.dy(), g.variable_shape(g.x(0))))
    });
    ops.add("GatherV2", gather);
    ops.add("GatherNd", |g| first(g.scatter_nd(g.x(1), g.dy(), g.as_dtype(g.shape(g.x(0)), g.dtype_of(g.x(1))))));
    ops.add("ScatterNd", |g| Ok(vec![None, Some(g.gather_nd(g.dy(), g.x(0)))]));
}

fn concat(g: &Backward<'_>, parts: &[Output], axis: Output) -> Grads {
    let shapes = g.shape_n(parts);
    let offsets = g.concat_offset(g.floor_mod(axis, g.rank(g.dy())), &shapes);
    each(offsets.into_iter().zip(shapes).map(|(offset, shape)| g.slice(g.dy(), offset, shape)))
}

fn joined(g: &Backward<'_>, axis: Output) -> Output {
    if g.upstream.len() == 1 { g.dy() } else { g.concat_v2(g.all_dy(), axis) }
}

fn scattered_rows(g: &Backward<'_>, rows: Output, shape: Output) -> Output {
    g.unsorted_segment_sum(rows, g.x(1), g.gather_v2(shape, 0, 0))
}

/// Moves the gathered axes to the front, scatters there, and moves the axis back.
fn gather(g: &Backward<'_>) -> Grads {
    require!(g.attr("batch_dims") == Ok(0i64), "No gradient defined for GatherV2 with batch_dims");
    let (rank, index_rank) = (g.rank(g.x(0)), g.rank(g.x(1)));
    let axis = g.floor_mod(g.index(2), rank);
    let to_front = |count: Output, total: Output| {
        let end = g.add_v2(axis, count);
        g.concat_v2([g.range(axis, end, 1), g.range(0, axis, 1), g.range(end, total, 1)], 0)
    };
    let order = to_front(g.constant(1), rank);
    let rows = g.transpose(g.dy(), to_front(index_rank, g.rank(g.dy())));
    first(g.transpose(scattered_rows(g, rows, g.gather_v2(g.shape(g.x(0)), order, 0)), g.invert_permutation(order)))
}
