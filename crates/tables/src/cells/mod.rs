//! Reading the cells of columns as values of a dtype.

mod plain;
mod source;
mod text;
mod values;

use std::borrow::Cow;
use std::collections::HashMap;

use arrow_array::ArrayRef;
use arrow_schema::extension::EXTENSION_TYPE_NAME_KEY;
use arrow_schema::{DataType, Field};
use tfgraph_graph_ir::{DType, Shape, Tensor};

use self::source::Source;
pub(crate) use self::source::{is_readable, list_depth};
use self::values::Values;
pub(crate) use self::values::strings;
use crate::Failure;

const JSON_EXTENSION: &str = "arrow.json";

/// A column of text in which each cell is a JSON value.
pub fn json_field(name: &str) -> Field {
    let metadata = HashMap::from([(EXTENSION_TYPE_NAME_KEY.to_owned(), JSON_EXTENSION.to_owned())]);
    Field::new(name, DataType::Utf8, true).with_metadata(metadata)
}

/// Whether a column is like those of [`json_field`].
pub fn is_json(field: &Field) -> bool {
    field.extension_type_name() == Some(JSON_EXTENSION)
}

/// What cells are read as.
#[derive(Clone, Copy)]
pub(crate) struct Reading {
    pub(crate) dtype: DType,
    /// Whether text that starts with `[` is a JSON list even where strings are wanted.
    pub(crate) lists_of_strings: bool,
    pub(crate) decimal_comma: bool,
    /// Whether empty text is missing even where strings are wanted.
    pub(crate) empty_is_missing: bool,
}

/// What is wrong with a cell.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Problem {
    Missing,
    DecimalComma,
    /// It goes on from the cell's value, as "is not a number" does.
    Other(Cow<'static, str>),
}

impl Problem {
    pub(crate) fn new(predicate: impl Into<Cow<'static, str>>) -> Self {
        Self::Other(predicate.into())
    }

    pub(crate) fn predicate(&self) -> &str {
        match self {
            Self::Missing => "is missing",
            Self::DecimalComma => "is not a number: its comma may group thousands, or be a decimal comma",
            Self::Other(predicate) => predicate,
        }
    }
}

/// What one row has in some columns.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Cell {
    Values {
        start: usize,
        shape: Shape,
    },
    Bad {
        /// The position among the columns that were read.
        column: usize,
        problem: Problem,
    },
}

#[derive(Debug, PartialEq)]
pub(crate) enum Rows {
    /// Every row has this shape, and follows the one before it.
    Even(Shape),
    Uneven(Vec<Cell>),
}

/// The values of all rows, end to end.
#[derive(Debug, PartialEq)]
pub(crate) struct Cells {
    pub(crate) values: Tensor,
    pub(crate) rows: Rows,
}

impl Cells {
    /// One column keeps the shape of its lists. Several are joined into one vector for each row.
    pub(crate) fn read(columns: &[(&Field, &ArrayRef)], reading: Reading) -> Result<Self, Failure> {
        match plain::read(columns, reading.dtype) {
            Some(cells) => Ok(cells),
            None => Self::read_one_by_one(columns, reading),
        }
    }

    fn read_one_by_one(columns: &[(&Field, &ArrayRef)], reading: Reading) -> Result<Self, Failure> {
        let sources = columns.iter().map(|(field, array)| Source::new(field, array)).collect::<Result<Vec<_>, _>>()?;
        let row_count = columns.first().map_or(0, |(_, array)| array.len());
        let mut values = Values::new(reading);
        let rows = (0..row_count).map(|row| read_row(&sources, row, &mut values)).collect();
        Ok(Self::new(values.into_tensor()?, rows))
    }

    /// The rows' values must lie in their order, with no gaps.
    pub(crate) fn new(values: Tensor, rows: Vec<Cell>) -> Self {
        if let Some(Cell::Values { shape: first, .. }) = rows.first()
            && rows.iter().all(|row| matches!(row, Cell::Values { shape, .. } if shape == first))
        {
            return Self { values, rows: Rows::Even(first.clone()) };
        }
        Self { values, rows: Rows::Uneven(rows) }
    }

    /// Where a row's values start and their shape, or the column and the problem that it has.
    pub(crate) fn row(&self, row: usize) -> Result<(usize, &Shape), (usize, &Problem)> {
        match &self.rows {
            Rows::Even(shape) => Ok((row * shape.iter().product::<usize>(), shape)),
            Rows::Uneven(cells) => match &cells[row] {
                Cell::Values { start, shape } => Ok((*start, shape)),
                Cell::Bad { column, problem } => Err((*column, problem)),
            },
        }
    }
}

fn read_row(sources: &[Source], row: usize, values: &mut Values) -> Cell {
    let start = values.len();
    for (column, source) in sources.iter().enumerate() {
        match source.read(row, values) {
            Ok(shape) if sources.len() == 1 => return Cell::Values { start, shape },
            Ok(_) => {}
            Err(problem) => {
                values.truncate(start);
                return Cell::Bad { column, problem };
            }
        }
    }
    Cell::Values { start, shape: Shape::from_slice(&[values.len() - start]) }
}

/// The shape of a list, found from its items one at a time.
#[derive(Default)]
struct ListShape {
    count: usize,
    item: Shape,
}

impl ListShape {
    #[inline]
    fn push(&mut self, item: Result<Shape, Problem>) -> Result<(), Problem> {
        self.count += 1;
        match item {
            Ok(shape) if self.count == 1 => self.item = shape,
            Ok(shape) if shape == self.item => {}
            Ok(_) => return Err(Problem::new("is a list whose items differ in length")),
            Err(problem) => {
                return Err(Problem::new(format!("is a list whose item {} {}", self.count, problem.predicate())));
            }
        }
        Ok(())
    }

    fn finish(mut self) -> Shape {
        self.item.insert(0, self.count);
        self.item
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow_array::types::{Float64Type, Int64Type};
    use arrow_array::{FixedSizeListArray, Float32Array, Float64Array, Int64Array, ListArray, UInt64Array};

    use super::*;

    #[test]
    fn whole_columns_are_read_as_their_cells_would_be() {
        let pairs =
            [[0.0, -0.0], [1.5, f64::MIN_POSITIVE], [3.0, 1e30], [-7.0, 255.0]].map(|pair| Some(pair.map(Some)));
        let uneven = [vec![1], vec![2, 3], vec![4, 5], vec![6, 7]].map(|row| Some(row.into_iter().map(Some)));
        let arrays: [ArrayRef; 8] = [
            Arc::new(Float32Array::from(vec![0.0, f32::MAX, f32::NAN, f32::NEG_INFINITY])),
            Arc::new(Float64Array::from(vec![0.1, 1e300, -2.0, 3.0])),
            Arc::new(Int64Array::from(vec![i64::MIN, 0, 255, 1])),
            Arc::new(Int64Array::from(vec![i64::MAX, (1 << 60) + (1 << 36) + 1, -1, 128])),
            Arc::new(Int64Array::from(vec![None, Some(1), Some(0), Some(2)])),
            Arc::new(UInt64Array::from(vec![u64::MAX, 1, 2, 3])),
            Arc::new(FixedSizeListArray::from_iter_primitive::<Float64Type, _, _>(pairs, 2)),
            Arc::new(ListArray::from_iter_primitive::<Int64Type, _, _>(uneven)),
        ];
        let mut compared = 0;
        for dtype in [DType::F32, DType::F64, DType::I8, DType::U8, DType::I32, DType::I64, DType::U64] {
            let reading = Reading { dtype, lists_of_strings: false, decimal_comma: false, empty_is_missing: false };
            for (first, second) in (0..8).flat_map(|first| (0..8).map(move |second| (first, second))) {
                for (offset, count) in [(0, 1), (0, 2), (1, 1), (1, 2), (2, 2)] {
                    let sliced = [first, second].map(|at| arrays[at].slice(offset, 4 - offset));
                    let fields = sliced.each_ref().map(|array| Field::new("x", array.data_type().clone(), true));
                    let columns: Vec<_> = fields.iter().zip(&sliced).take(count).collect();
                    if let Some(quick) = plain::read(&columns, dtype) {
                        assert_eq!(quick, Cells::read_one_by_one(&columns, reading).unwrap(), "{columns:?} as {dtype}");
                        compared += 1;
                    }
                }
            }
        }
        assert!(compared > 500, "{compared}");
    }
}
