//! Tensor lists. The gradient of a list is a list of the same length, in which an item that is not set stands for zeros.

use tfgraph_cc_ops::Input;
use tfgraph_graph_ir::{Attrs, DType, NodeId, Output, Result};

use super::{Backward, Grads, Registry, first};

pub(super) fn register(ops: &mut Registry) {
    ops.stop("TensorListReserve EmptyTensorList TensorListLength TensorListElementShape");
    ops.add("TensorListFromTensor", |g| first(typed(g, "TensorListStack", [g.dy(), row_shape(g, g.x(0))])?));
    ops.add("TensorListStack", |g| first(typed(g, "TensorListFromTensor", [g.dy(), any_shape(g)])?));
    ops.add("TensorListGetItem", |g| {
        let zeros = typed(g, "TensorListReserve", [any_shape(g), g.tensor_list_length(g.x(0))])?;
        first(typed(g, "TensorListSetItem", [zeros.into(), g.x(1), g.dy()])?)
    });
    ops.add("TensorListSetItem", set_item);
    ops.add("TensorListGather", gather);
    ops.add("TensorListScatter TensorListScatterV2", |g| {
        first(typed(g, "TensorListGather", [g.dy(), g.x(1), row_shape(g, g.x(0))])?)
    });
    ops.add("TensorListScatterIntoExistingList", |g| {
        let rest = typed(g, "TensorListScatterIntoExistingList", [g.dy(), g.zeros_like(g.x(1)), g.x(2)])?;
        let rows = typed(g, "TensorListGather", [g.dy(), g.x(2), row_shape(g, g.x(1))])?;
        Ok(vec![Some(as_long_as_input(g, rest.into())), Some(rows.into())])
    });
    ops.add("TensorListPushBack", |g| {
        let popped = typed(g, "TensorListPopBack", [g.dy(), g.shape(g.x(1))])?;
        Ok(vec![Some(popped.output(0)), Some(popped.output(1))])
    });
    ops.add("TensorListPopBack", |g| first(typed(g, "TensorListPushBack", [g.dy(), g.upstream_or_zeros(1)])?));
    ops.add("TensorListResize", |g| first(as_long_as_input(g, g.dy())));
    ops.add("TensorListConcat TensorListConcatV2", |g| {
        first(typed(g, "TensorListSplit", [g.dy(), any_shape(g), g.output(1)])?)
    });
    ops.add("TensorListSplit", |g| {
        let shape = g.concat_v2([g.constant([-1]), row_shape(g, g.x(0))], 0);
        first(typed(g, "TensorListConcatV2", [g.dy(), shape, g.x(2)])?)
    });
}

/// A list op for items of the forward node's dtype.
fn typed<const N: usize>(g: &Backward<'_>, op: &str, inputs: [Output; N]) -> Result<NodeId> {
    let attrs = Attrs::default().with("element_dtype", g.attr::<DType>("element_dtype")?);
    Ok(g.op(op, inputs.map(|input| vec![Input::from(input)]), attrs))
}

fn any_shape(g: &Backward<'_>) -> Output {
    g.constant(-1)
}

fn row_shape(g: &Backward<'_>, rows: Output) -> Output {
    g.slice(g.shape(rows), [1], [-1])
}

fn as_long_as_input(g: &Backward<'_>, list: Output) -> Output {
    g.tensor_list_resize(list, g.tensor_list_length(g.x(0)))
}

/// It reads the forward list only if that may have grown, so a loop need not keep the list of each iteration.
fn set_item(g: &Backward<'_>) -> Grads {
    let item = typed(g, "TensorListGetItem", [g.dy(), g.x(1), g.shape(g.x(2))])?.into();
    let mut rest = typed(g, "TensorListSetItem", [g.dy(), g.x(1), g.zeros_like(item)])?.into();
    if g.attr("resize_if_index_out_of_bounds")? {
        rest = as_long_as_input(g, rest);
    }
    Ok(vec![Some(rest), None, Some(item)])
}

/// An item that is gathered twice gets both gradients.
fn gather(g: &Backward<'_>) -> Grads {
    let unique = g.op("Unique", [vec![g.x(1).into()]], Attrs::default());
    let sums = g.unsorted_segment_sum(g.dy(), unique.output(1), g.size(unique.output(0)));
    first(typed(g, "TensorListScatterV2", [sums, unique.output(0), any_shape(g), g.tensor_list_length(g.x(0))])?)
}
