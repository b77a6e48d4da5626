//! The checkpoints of TensorFlow's `Save` op: one sorted table, whose values are slices of tensors.

use std::collections::HashMap;
use std::path::Path;

use prost::Message;
use tfgraph_graph_ir::proto::tensor_from_proto;
use tfgraph_graph_ir::{DType, Result, Tensor, error, require};
use tfgraph_proto::{BundleEntryProto, TensorProto, TensorShapeProto, TensorSliceProto};

use crate::index::{entry_for, header};
use crate::shard::Shard;
use crate::{Slice, table};

/// TensorFlow's `SavedTensorSlices`. The first row has the catalogue, and each other a part.
#[derive(Message)]
struct Row {
    #[prost(message, optional, tag = "1")]
    catalogue: Option<Catalogue>,
    #[prost(message, optional, tag = "2")]
    part: Option<Part>,
}

#[derive(Message)]
struct Catalogue {
    #[prost(message, repeated, tag = "1")]
    tensors: Vec<Listed>,
}

#[derive(Message)]
struct Listed {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(message, optional, tag = "2")]
    shape: Option<TensorShapeProto>,
    #[prost(int32, tag = "3")]
    dtype: i32,
}

#[derive(Message)]
struct Part {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(message, optional, tag = "2")]
    slice: Option<TensorSliceProto>,
    /// It has values, but no dtype or shape.
    #[prost(message, optional, tag = "3")]
    values: Option<TensorProto>,
}

/// The same tensors as a shard of the present format, in memory.
pub(crate) fn convert(path: &Path, file: &[u8]) -> Result<Shard<Vec<u8>>> {
    let corrupt =
        |fault: &dyn std::fmt::Display| error!(DataLoss, "cannot read the checkpoint {}: {fault}", path.display());
    let rows = table::read(file).map_err(|fault| corrupt(&fault))?;
    let mut rows = rows.into_iter().map(|(_, row)| Row::decode(&row[..]).map_err(|fault| corrupt(&fault)));
    let catalogue = rows.next().and_then(|row| row.ok()?.catalogue);
    let catalogue = catalogue.ok_or_else(|| corrupt(&"it lists no tensors; give a checkpoint's prefix, not a file"))?;
    let listed: HashMap<_, _> = catalogue.tensors.iter().map(|tensor| (&tensor.name, tensor)).collect();

    let mut shard = Shard::new(path.into(), Vec::new());
    for row in rows {
        let Part { name, slice, values } = row?.part.unwrap_or_default();
        let tensor = listed.get(&name).ok_or_else(|| corrupt(&format_args!("tensor {name:?} is not listed")))?;
        let entry = BundleEntryProto { dtype: tensor.dtype, shape: tensor.shape.clone(), ..Default::default() };
        let (dtype, whole) = header(&entry).map_err(|error| corrupt(&error.message()))?;
        let slice = Slice::from_proto(&whole, &slice.unwrap_or_default());
        let slice = slice.ok_or_else(|| corrupt(&format_args!("a slice of {name:?} is malformed")))?;
        let part = filled(dtype, &slice.shape(), values.unwrap_or_default());
        shard.add_slice(&name, &slice, &part.map_err(|error| corrupt(&error.message()))?)?;
    }
    Ok(shard)
}

fn filled(dtype: DType, shape: &[usize], values: TensorProto) -> Result<Tensor> {
    // Every value takes a byte at least, so a short file cannot ask for a vast tensor.
    require!(shape.iter().product::<usize>() <= values.encoded_len(), "a slice of shape {shape:?} lacks values");
    tensor_from_proto(&TensorProto { dtype: dtype.number(), tensor_shape: entry_for(dtype, shape).shape, ..values })
}
