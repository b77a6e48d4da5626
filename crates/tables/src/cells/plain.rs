//! The quick way to read numbers: whole columns at once, and in place if they have the dtype already.

use arrow_array::cast::AsArray;
use arrow_array::types::{Float32Type, Float64Type};
use arrow_array::{Array, ArrayRef, GenericListArray, OffsetSizeTrait};
use arrow_buffer::{ArrowNativeType, Buffer};
use arrow_schema::{DataType, Field};
use tfgraph_graph_ir::{DType, Shape, Tensor};

use super::{Cells, Rows};
use crate::output::number_type;

struct Shared(Buffer);

impl AsRef<[u8]> for Shared {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

/// None unless every cell is good, and all rows have one shape.
pub(super) fn read(columns: &[(&Field, &ArrayRef)], dtype: DType) -> Option<Cells> {
    let mut parts = Vec::with_capacity(columns.len());
    let mut shape = Shape::new();
    for (_, array) in columns {
        shape.clear();
        parts.push(converted(&innermost(array, &mut shape)?, dtype)?);
        if columns.len() > 1 && !shape.is_empty() {
            return None;
        }
    }

    let bytes = match (&parts[..], dtype.size()) {
        ([only], _) => only.clone(),
        (_, 1) => interleaved::<u8>(&parts),
        (_, 2) => interleaved::<u16>(&parts),
        (_, 4) => interleaved::<u32>(&parts),
        _ => interleaved::<u64>(&parts),
    };
    if parts.len() > 1 {
        shape.push(parts.len());
    }
    let values = Tensor::from_bytes(dtype, &[bytes.len() / dtype.size()], Shared(bytes)).ok()?;
    Some(Cells { values, rows: Rows::Even(shape) })
}

/// The values within lists of one length, which is added to `shape`.
fn innermost(array: &ArrayRef, shape: &mut Shape) -> Option<ArrayRef> {
    if array.null_count() > 0 || array.is_empty() {
        return None;
    }
    let items = match array.data_type() {
        DataType::List(_) => items_if_even(array.as_list::<i32>())?,
        DataType::LargeList(_) => items_if_even(array.as_list::<i64>())?,
        DataType::FixedSizeList(..) => array.as_fixed_size_list().values().clone(),
        _ => return Some(array.clone()),
    };
    shape.push(items.len() / array.len());
    innermost(&items, shape)
}

fn items_if_even<O: OffsetSizeTrait>(lists: &GenericListArray<O>) -> Option<ArrayRef> {
    let width = lists.value_length(0).as_usize();
    let is_even = lists.offsets().lengths().all(|length| length == width);
    is_even.then(|| lists.values().slice(lists.offsets()[0].as_usize(), width * lists.len()))
}

fn converted(array: &ArrayRef, dtype: DType) -> Option<Buffer> {
    let (from, to) = (array.data_type(), number_type(dtype)?);
    if !(from.is_integer() || from.is_floating() && to.is_floating()) {
        return None;
    }
    // An integer that does not fit becomes null, and a float infinite.
    let cast = arrow_cast::cast(array, &to).ok()?;
    let may_have_overflowed = array.as_primitive_opt::<Float64Type>().is_some()
        && cast.as_primitive_opt::<Float32Type>().is_some_and(|floats| floats.values().iter().any(|x| x.is_infinite()));
    if cast.null_count() > 0 || may_have_overflowed {
        return None;
    }
    let data = cast.to_data();
    Some(data.buffers().first()?.slice_with_length(data.offset() * dtype.size(), data.len() * dtype.size()))
}

fn interleaved<T: ArrowNativeType>(columns: &[Buffer]) -> Buffer {
    let columns: Vec<&[T]> = columns.iter().map(Buffer::typed_data).collect();
    let row_count = columns.first().map_or(0, |column| column.len());
    let mut rows = Vec::with_capacity(row_count * columns.len());
    for row in 0..row_count {
        rows.extend(columns.iter().map(|column| column[row]));
    }
    Buffer::from_vec(rows)
}
