//! An input of the model, and the way from a table's cells to its tensor.

mod binding;

use arrow_array::{Array, RecordBatch};
use arrow_cast::display::array_value_to_string;
use arrow_schema::DataType;
use tfgraph_graph_ir::{Bytes, DType, Dim, PartialShape, Result, Shape, Tensor, invalid_argument};

pub(crate) use self::binding::bind;
use crate::cells::{Cell, Cells, Problem, Reading, Rows, is_json};
use crate::examples::{self, Feature, Filled};
use crate::interface::Port;
use crate::names::shortened;
use crate::{Failure, Options, Remedy};

pub(crate) struct FeatureColumns {
    name: String,
    feature: Feature,
    columns: Vec<usize>,
}

/// Where an input's values come from.
pub(crate) enum Origin {
    Columns(Vec<usize>),
    Examples(Vec<FeatureColumns>),
}

impl Origin {
    pub(crate) fn columns(&self) -> Vec<usize> {
        match self {
            Self::Columns(columns) => columns.clone(),
            Self::Examples(features) => features.iter().flat_map(|feature| &feature.columns).copied().collect(),
        }
    }
}

pub(crate) struct Input {
    pub(crate) port: Port,
    pub(crate) origin: Origin,
    /// Whether its first axis counts rows. If not, one row fills it.
    pub(crate) has_rows: bool,
}

impl Input {
    /// What one row must fill.
    pub(crate) fn row_shape(&self) -> PartialShape {
        self.port.row_shape(self.has_rows)
    }

    /// Each row's values, in a shape that the input takes.
    pub(crate) fn read(&self, batch: &RecordBatch, options: &Options) -> Result<Cells, Failure> {
        let wanted = self.row_shape();
        let read = |columns: &[usize], reading| {
            let columns: Vec<_> = columns.iter().map(|&at| (batch.schema_ref().field(at), batch.column(at))).collect();
            Cells::read(&columns, reading)
        };
        let plain = Reading {
            dtype: self.port.dtype,
            lists_of_strings: false,
            decimal_comma: options.decimal_comma,
            empty_is_missing: false,
        };
        let cells = match &self.origin {
            Origin::Columns(columns) => {
                let is_one_value = wanted.rank().is_none() || wanted.element_count() == Dim::Known(1);
                read(columns, Reading { lists_of_strings: columns.len() == 1 && !is_one_value, ..plain })?
            }
            Origin::Examples(features) => {
                let (mut filled, mut first_column) = (Vec::new(), 0);
                for FeatureColumns { name, feature, columns } in features {
                    let is_alone = columns.len() == 1;
                    let reading = Reading {
                        dtype: feature.dtype,
                        lists_of_strings: is_alone && feature.len != Some(1),
                        empty_is_missing: is_alone && options.empty_is_missing && !feature.is_required,
                        ..plain
                    };
                    filled.push(Filled { name, feature, cells: read(columns, reading)?, first_column, is_alone });
                    first_column += columns.len();
                }
                examples::serialize(&filled, batch.num_rows())?
            }
        };
        Ok(self.reshaped(cells, &wanted, batch.num_rows()))
    }

    fn reshaped(&self, Cells { values, rows }: Cells, wanted: &PartialShape, row_count: usize) -> Cells {
        let misfit = |shape: &[usize]| {
            let has = match shape {
                [] => "is one value".into(),
                [1] => "has one value".into(),
                [count] => format!("has {count} values"),
                _ => format!("has shape {}", PartialShape::from(shape)),
            };
            let with_others = if self.origin.columns().len() > 1 { "with the other columns " } else { "" };
            let predicate = format!("{with_others}{has}, which does not fit a row of input {}", self.port.describe());
            Cell::Bad { column: 0, problem: Problem::new(predicate) }
        };
        let fit = |cell| match cell {
            Cell::Values { start, shape } => {
                fitted(&shape, wanted).map_or_else(|| misfit(&shape), |shape| Cell::Values { start, shape })
            }
            bad => bad,
        };
        let rows = match rows {
            Rows::Even(shape) => {
                fitted(&shape, wanted).map_or_else(|| Rows::Uneven(vec![misfit(&shape); row_count]), Rows::Even)
            }
            Rows::Uneven(cells) => Rows::Uneven(cells.into_iter().map(fit).collect()),
        };
        Cells { values, rows }
    }

    /// The tensor for some good rows, which have one shape.
    pub(crate) fn tensor(&self, cells: &Cells, rows: &[usize]) -> Result<Tensor> {
        let places: Vec<_> = rows.iter().filter_map(|&row| cells.row(row).ok()).collect();
        let (first, mut shape) = places.first().map(|&(start, shape)| (start, shape.clone())).unwrap_or_default();
        let width: usize = shape.iter().product();
        if self.has_rows {
            shape.insert(0, rows.len());
        }

        let starts = || places.iter().map(|&(start, _)| start);
        if starts().enumerate().all(|(position, start)| start == first + position * width) {
            return cells.values.section(first, &shape);
        }
        if self.port.dtype == DType::String {
            let strings = cells.values.as_slice::<Bytes>()?;
            return Tensor::from_vec(&shape, starts().flat_map(|start| &strings[start..][..width]).cloned().collect());
        }
        let (size, bytes) = (self.port.dtype.size(), cells.values.bytes());
        let parts: Vec<_> = starts().map(|start| &bytes[start * size..][..width * size]).collect();
        Tensor::from_bytes(self.port.dtype, &shape, parts.concat())
    }

    /// Names the column and the value. `column` is a position among the input's columns.
    pub(crate) fn bad_cell(&self, batch: &RecordBatch, row: usize, column: usize, problem: &Problem) -> Failure {
        let column = self.origin.columns()[column];
        let (field, array) = (batch.schema_ref().field(column), batch.column(column));
        let text = shortened(&array_value_to_string(array, row).unwrap_or_default());
        let is_text = matches!(array.data_type(), DataType::Utf8 | DataType::LargeUtf8 | DataType::Utf8View);
        let value = match problem {
            Problem::Missing => "the value".into(),
            _ if is_text && !is_json(field) => format!("{text:?}"),
            _ => text,
        };
        Failure {
            error: invalid_argument!("column {:?}: {value} {}", field.name(), problem.predicate()),
            row: Some(row),
            remedy: (*problem == Problem::DecimalComma).then_some(Remedy::DecimalComma),
        }
    }
}

/// The shape that values take in order to fill `wanted`. A flat list fills any shape that its length settles, and
/// nested lists may lack the axes of size 1.
fn fitted(shape: &[usize], wanted: &PartialShape) -> Option<Shape> {
    let Some(dims) = wanted.dims().filter(|_| !wanted.admits(shape)) else { return Some(shape.into()) };
    let sizes: Vec<Option<usize>> = dims.iter().map(|dim| dim.known().map(|size| size as usize)).collect();
    if shape.len() > 1 {
        return with_lacking_axes(shape, &sizes).filter(|filled| wanted.admits(filled));
    }

    let count: usize = shape.iter().product();
    let fixed = sizes.iter().flatten().try_fold(1usize, |product, &size| product.checked_mul(size))?;
    let open = match sizes.iter().filter(|size| size.is_none()).count() {
        0 if count == fixed => 1,
        1 if fixed > 0 && count.is_multiple_of(fixed) => count / fixed,
        _ => return None,
    };
    Some(sizes.iter().map(|size| size.unwrap_or(open)).collect())
}

/// `shape` at the rank of `sizes`, with an axis added for each of the last of those that are 1.
fn with_lacking_axes(shape: &[usize], sizes: &[Option<usize>]) -> Option<Shape> {
    let mut given = shape.iter().copied();
    let mut lacking = sizes.len().checked_sub(shape.len())?;
    let mut filled = Shape::new();
    for &size in sizes.iter().rev() {
        if size == Some(1) && lacking > 0 {
            lacking -= 1;
            filled.insert(0, 1);
        } else {
            filled.insert(0, given.next_back()?);
        }
    }
    given.next().is_none().then_some(filled)
}
