//! Which tensors have an axis of rows, and how many rows a run takes.

use arrow_schema::Schema;
use tfgraph_graph_ir::{Dim, Graph, PartialShape, Shapes};
use tfgraph_session::KernelEvaluator;

use crate::cells::list_depth;
use crate::input::{Input, Origin};
use crate::interface::Port;

const USUAL_BATCH_SIZE: usize = 256;
/// A batch of the default size has no more bytes than this in the inputs and outputs whose sizes are declared.
const USUAL_BATCH_BYTES: usize = 4 << 20;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Batching {
    /// The first axis of every tensor counts rows, of which there may be any number.
    Open,
    /// The same, but there must be this many, so the last row is repeated where there are too few.
    Fixed(usize),
    /// Some tensor has no axis of rows, so each row gets a run of its own.
    RowByRow,
}

/// Whether a tensor's first axis may have any size. An unknown rank leaves that open too.
fn is_open(port: &Port) -> bool {
    port.shape.dims().is_none_or(|dims| dims.first().is_some_and(|dim| dim.known().is_none()))
}

fn first_size(port: &Port) -> Option<usize> {
    usize::try_from(port.shape.dims()?.first()?.known()?).ok()
}

/// Whether one row's cells are enough for the whole tensor.
fn is_filled_by_one_row((port, origin): &(Port, Origin), schema: &Schema) -> bool {
    match origin {
        Origin::Columns(columns) => match columns[..] {
            [only] => port.shape.rank() == Some(list_depth(schema.field(only).data_type())),
            _ => port.shape.element_count() == Dim::from(columns.len()),
        },
        Origin::Examples(_) => false,
    }
}

impl Batching {
    pub(crate) fn of(inputs: &[(Port, Origin)], outputs: &[&Port], schema: &Schema) -> Self {
        let ports = || inputs.iter().map(|(port, _)| port).chain(outputs.iter().copied());
        let is_matrix = |port: &Port| port.shape.rank().is_some_and(|rank| rank > 1);
        if inputs.iter().any(|input| is_matrix(&input.0) && is_filled_by_one_row(input, schema)) {
            return Self::RowByRow;
        }
        if inputs.iter().all(|(port, _)| is_open(port)) {
            let Some(whole) = outputs.iter().find(|port| !is_open(port)) else { return Self::Open };
            tracing::warn!("output {} has no axis of rows, so each row takes a run of its own", whole.describe());
            return Self::RowByRow;
        }
        let Some(size) = inputs.iter().find_map(|(port, _)| first_size(port)).filter(|&size| size > 1) else {
            return Self::RowByRow;
        };
        // A lone vector of a fixed length is far more often one row than a batch of single values.
        let has_matrix = inputs.iter().any(|(port, _)| is_matrix(port));
        let all_agree = ports().all(|port| is_open(port) || first_size(port) == Some(size));
        if has_matrix && all_agree { Self::Fixed(size) } else { Self::RowByRow }
    }

    pub(crate) fn input_has_rows(self, input: &(Port, Origin), schema: &Schema) -> bool {
        let may_have_one_row = is_open(&input.0) || first_size(&input.0) == Some(1);
        self != Self::RowByRow || may_have_one_row && !is_filled_by_one_row(input, schema)
    }

    /// Unless an input has an open axis of rows, that of an output counts something else, such as the objects found.
    pub(crate) fn output_has_rows(self, port: &Port, inputs: &[Input]) -> bool {
        let is_fed_rows = inputs.iter().any(|input| input.has_rows && is_open(&input.port));
        let follows_an_input = is_fed_rows && port.shape.rank().is_some() && is_open(port);
        self != Self::RowByRow || follows_an_input || first_size(port) == Some(1)
    }

    pub(crate) fn size<'a>(self, asked: Option<usize>, ports: impl Iterator<Item = &'a Port>) -> usize {
        let row_bytes = |port: &Port| {
            let elements = port.row_shape(true).element_count().known().unwrap_or(1);
            usize::try_from(elements).unwrap_or(usize::MAX).saturating_mul(port.dtype.size())
        };
        match self {
            Self::Open => asked.unwrap_or_else(|| {
                let bytes = ports.map(row_bytes).fold(1, usize::saturating_add);
                (USUAL_BATCH_BYTES / bytes).clamp(1, USUAL_BATCH_SIZE)
            }),
            Self::Fixed(size) => size,
            Self::RowByRow => 1,
        }
    }
}

/// Infers what the outputs do not declare of their shapes, where that decides the types of their columns.
pub(crate) fn refine_shapes(graph: &Graph, inputs: &[(Port, Origin)], outputs: &mut [(Port, String)], schema: &Schema) {
    let all_open = inputs.iter().all(|(port, _)| is_open(port));
    if all_open && outputs.iter().all(|(port, _)| port.shape.rank().is_some()) {
        return;
    }
    let mut shapes = Shapes::default();
    for (port, origin) in inputs {
        let shape = if port.shape.rank().is_some() { port.shape.clone() } else { shape_of_columns(origin, schema) };
        shapes.assume(port.tensor, shape.into());
    }
    shapes.infer_all(graph, Some(&KernelEvaluator));
    for (port, _) in outputs {
        if let Ok(merged) = port.shape.merge(&shapes.shape(port.tensor).without_symbols()) {
            port.shape = merged;
        }
    }
}

/// Text may turn out to hold a list, so it settles nothing.
fn shape_of_columns(origin: &Origin, schema: &Schema) -> PartialShape {
    let Origin::Columns(columns) = origin else { return PartialShape::of_rank(1) };
    let [only] = columns[..] else { return PartialShape::of_rank(2) };
    match schema.field(only).data_type() {
        text if text.is_string() => PartialShape::unknown(),
        other => PartialShape::of_rank(1 + list_depth(other)),
    }
}
