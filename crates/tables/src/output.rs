//! An output of the model, and the way from its tensor to a column.

use std::sync::Arc;

use arrow_array::{Array, ArrayRef, BinaryArray, BooleanArray, ListArray, PrimitiveArray, StringArray, types};
use arrow_buffer::OffsetBuffer;
use arrow_schema::{DataType, Field};
use tfgraph_graph_ir::{Bytes, DType, Dim, Result, Shape, Tensor, error, invalid_argument};

use crate::interface::Port;
use crate::{Failure, Remedy};

macro_rules! number_types {
    ($($dtype:ident: $variant:ident, $marker:ident;)*) => {
        /// The Arrow type whose values have the bytes of this dtype's.
        pub(crate) fn number_type(dtype: DType) -> Option<DataType> {
            match dtype {
                $(DType::$dtype => Some(DataType::$variant),)*
                _ => None,
            }
        }

        fn numbers(tensor: &Tensor) -> Result<ArrayRef> {
            match tensor.dtype().storage() {
                $(DType::$dtype => Ok(Arc::new(PrimitiveArray::<types::$marker>::new(tensor.as_slice()?.to_vec().into(), None))),)*
                other => Err(invalid_argument!("a column cannot hold {other}")),
            }
        }
    };
}

number_types! {
    F32: Float32, Float32Type;
    F64: Float64, Float64Type;
    I8: Int8, Int8Type;
    I16: Int16, Int16Type;
    I32: Int32, Int32Type;
    I64: Int64, Int64Type;
    U8: UInt8, UInt8Type;
    U16: UInt16, UInt16Type;
    U32: UInt32, UInt32Type;
    U64: UInt64, UInt64Type;
}

/// What the cell of one row is.
#[derive(Clone, Copy)]
enum Nesting {
    /// Lists within lists, this deep, or one value.
    Depth(usize),
    /// All of the row's values in one list, since the rank is not known in advance.
    Flat,
}

pub(crate) struct OutputColumn {
    pub(crate) port: Port,
    pub(crate) field: Field,
    /// Whether its first axis counts rows. If not, it is all one row's.
    has_rows: bool,
    nesting: Nesting,
    is_binary: bool,
}

/// The type that a column holds a dtype in. Few tools read 16-bit floats, and none of the formats has complex numbers.
fn stored_as(dtype: DType) -> DType {
    match dtype {
        DType::F16 | DType::BF16 | DType::C64 => DType::F32,
        DType::C128 => DType::F64,
        DType::QI8 | DType::QU8 | DType::QI16 | DType::QU16 | DType::QI32 => dtype.storage(),
        _ => dtype,
    }
}

impl OutputColumn {
    pub(crate) fn new(port: Port, name: &str, has_rows: bool, is_binary: bool) -> Result<Self, Failure> {
        let nesting = match port.row_shape(has_rows).dims() {
            None => Nesting::Flat,
            // A score of shape [?,1] is one number.
            Some([Dim::Known(1)]) => Nesting::Depth(0),
            Some(dims) => Nesting::Depth(dims.len()),
        };
        let mut data_type = match port.dtype {
            DType::Bool => DataType::Boolean,
            DType::String if is_binary => DataType::Binary,
            DType::String => DataType::Utf8,
            other => number_type(stored_as(other)).ok_or_else(|| {
                Remedy::Outputs.of(invalid_argument!("a column cannot hold output {}", port.describe()))
            })?,
        };
        let depth = if let Nesting::Depth(depth) = nesting { depth } else { 1 };
        for _ in 0..depth + usize::from(port.dtype.is_complex()) {
            data_type = DataType::new_list(data_type, true);
        }
        Ok(Self { field: Field::new(name, data_type, true), port, has_rows, nesting, is_binary })
    }

    /// The column for the first `rows` of a run that was fed `fed` rows.
    pub(crate) fn column(&self, tensor: Tensor, fed: usize, rows: usize) -> Result<ArrayRef, Failure> {
        let mut shape = self.shape_of_cells(&tensor, fed).ok_or_else(|| {
            let (port, got) = (self.port.describe(), tensor.describe());
            Remedy::Outputs.of(error!(
                FailedPrecondition,
                "output {port} is {got} for {fed} rows, so it is not one result for each"
            ))
        })?;
        if tensor.dtype().is_complex() {
            shape.push(2);
        }

        let mut array = self.values(tensor)?;
        for axis in (1..shape.len()).rev() {
            let count = shape[..axis].iter().product();
            check_fits_offsets(array.len())?;
            let item = Arc::new(Field::new_list_field(array.data_type().clone(), true));
            let offsets = OffsetBuffer::from_repeated_length(shape[axis], count);
            array = Arc::new(ListArray::try_new(item, offsets, array, None)?);
        }
        Ok(array.slice(0, rows))
    }

    /// The number of rows, and then the length of each level of lists.
    fn shape_of_cells(&self, tensor: &Tensor, fed: usize) -> Option<Shape> {
        let row = if self.has_rows { tensor.shape().strip_prefix(&[fed])? } else { tensor.shape() };
        let len = row.iter().product();
        match self.nesting {
            Nesting::Flat => Some(Shape::from_slice(&[fed, len])),
            Nesting::Depth(0) => (len == 1).then(|| Shape::from_slice(&[fed])),
            Nesting::Depth(depth) => (row.len() == depth).then(|| [fed].iter().chain(row).copied().collect()),
        }
    }

    fn values(&self, tensor: Tensor) -> Result<ArrayRef, Failure> {
        let (dtype, len) = (tensor.dtype(), tensor.len());
        Ok(match dtype {
            DType::Bool => Arc::new(BooleanArray::from(tensor.as_slice::<bool>()?.to_vec())),
            DType::String => {
                let strings = tensor.as_slice::<Bytes>()?;
                check_fits_offsets(strings.iter().map(Bytes::len).sum())?;
                let bytes = BinaryArray::from_iter_values(strings);
                if self.is_binary {
                    return Ok(Arc::new(bytes));
                }
                Arc::new(StringArray::try_from_binary(bytes).map_err(|_| {
                    Remedy::BinaryOutputs.of(invalid_argument!("output {:?} is not UTF-8 text", self.port.key))
                })?)
            }
            DType::F16 | DType::BF16 => numbers(&Tensor::from_f64s(DType::F32, &[len], &tensor.to_f64s()?)?)?,
            DType::C64 | DType::C128 => numbers(&tensor.bitcast(stored_as(dtype), &[2 * len])?)?,
            _ => numbers(&tensor)?,
        })
    }
}

fn check_fits_offsets(len: usize) -> Result<()> {
    match i32::try_from(len) {
        Ok(_) => Ok(()),
        Err(_) => Err(error!(ResourceExhausted, "{len} values or bytes are too many for one batch of a column")),
    }
}
