//! Arrow's many types as the few kinds of cell that differ for a model.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{
    Array, ArrayRef, BooleanArray, Float64Array, Int64Array, LargeBinaryArray, LargeListArray, LargeStringArray,
    UInt64Array,
};
use arrow_buffer::NullBuffer;
use arrow_cast::{can_cast_types, cast};
use arrow_schema::{ArrowError, DataType, Field, FieldRef};
use tfgraph_graph_ir::Shape;

use super::values::Values;
use super::{ListShape, Problem, is_json, text};

pub(super) struct Source {
    nulls: Option<NullBuffer>,
    kind: Kind,
}

enum Kind {
    Bools(BooleanArray),
    Signed(Int64Array),
    Unsigned(UInt64Array),
    Floats(Float64Array),
    Bytes(LargeBinaryArray),
    Text(LargeStringArray),
    Json(LargeStringArray),
    Lists(LargeListArray, Box<Source>),
}

fn item_field(data_type: &DataType) -> Option<&FieldRef> {
    match data_type {
        DataType::List(item)
        | DataType::LargeList(item)
        | DataType::ListView(item)
        | DataType::LargeListView(item)
        | DataType::FixedSizeList(item, _) => Some(item),
        _ => None,
    }
}

/// How many lists lie around a column's values.
pub(crate) fn list_depth(data_type: &DataType) -> usize {
    item_field(data_type).map_or(0, |item| 1 + list_depth(item.data_type()))
}

/// Whether the cells of such a column are values or lists of them, unlike structs and maps.
pub(crate) fn is_readable(data_type: &DataType) -> bool {
    match item_field(data_type) {
        Some(item) => is_readable(item.data_type()),
        None => is_binary(data_type) || can_cast_types(data_type, &DataType::LargeUtf8),
    }
}

fn is_binary(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Binary | DataType::LargeBinary | DataType::BinaryView | DataType::FixedSizeBinary(_))
}

impl Source {
    pub(super) fn new(field: &Field, array: &ArrayRef) -> Result<Self, ArrowError> {
        let as_type = |data_type| cast(array, &data_type);
        let kind = match array.data_type() {
            DataType::Dictionary(_, values) => return Self::new(field, &cast(array, values)?),
            DataType::RunEndEncoded(_, values) => return Self::new(field, &cast(array, values.data_type())?),
            DataType::Boolean => Kind::Bools(array.as_boolean().clone()),
            DataType::UInt64 => Kind::Unsigned(array.as_primitive().clone()),
            other if other.is_integer() => Kind::Signed(as_type(DataType::Int64)?.as_primitive().clone()),
            other if other.is_floating() => Kind::Floats(as_type(DataType::Float64)?.as_primitive().clone()),
            other if is_binary(other) => Kind::Bytes(as_type(DataType::LargeBinary)?.as_binary().clone()),
            other => match item_field(other) {
                Some(item) => {
                    let nullable = Arc::new(Field::clone(item).with_nullable(true));
                    let lists: LargeListArray = as_type(DataType::LargeList(nullable))?.as_list().clone();
                    // A slice of a long column still has all of its items.
                    let first = lists.offsets()[0] as usize;
                    let end = lists.offsets()[lists.len()] as usize;
                    let items = Self::new(item, &lists.values().slice(first, end - first))?;
                    Kind::Lists(lists, Box::new(items))
                }
                None if is_json(field) => Kind::Json(as_type(DataType::LargeUtf8)?.as_string().clone()),
                // Decimals too, which lose no digit this way, and dates.
                None => Kind::Text(as_type(DataType::LargeUtf8)?.as_string().clone()),
            },
        };
        Ok(Self { nulls: array.logical_nulls(), kind })
    }

    /// Adds a cell's values, and gives their shape.
    pub(super) fn read(&self, row: usize, values: &mut Values) -> Result<Shape, Problem> {
        match &self.kind {
            Kind::Text(texts) if self.is_present(row) => text::read_cell(texts.value(row), values),
            _ => self.read_item(row, values),
        }
    }

    fn is_present(&self, index: usize) -> bool {
        self.nulls.as_ref().is_none_or(|nulls| nulls.is_valid(index))
    }

    /// Within a list, text is one value whatever it looks like.
    fn read_item(&self, index: usize, values: &mut Values) -> Result<Shape, Problem> {
        if !self.is_present(index) {
            return Err(Problem::Missing);
        }
        match &self.kind {
            Kind::Bools(array) => values.push_bool(array.value(index))?,
            Kind::Signed(array) => values.push_integer(array.value(index).into())?,
            Kind::Unsigned(array) => values.push_integer(array.value(index).into())?,
            Kind::Floats(array) => values.push_float(array.value(index))?,
            Kind::Bytes(array) => values.push_bytes(array.value(index))?,
            Kind::Text(array) => text::read_value(array.value(index), values)?,
            Kind::Json(array) => return text::read_json(array.value(index), values),
            Kind::Lists(lists, items) => {
                let mut shape = ListShape::default();
                for item in lists.offsets()[index]..lists.offsets()[index + 1] {
                    shape.push(items.read_item((item - lists.offsets()[0]) as usize, values))?;
                }
                return Ok(shape.finish());
            }
        }
        Ok(Shape::new())
    }
}
