//! The checkpoints of TensorFlow's `Save` op: one sorted table, whose values are slices of tensors.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use prost::Message;
use tfgraph_graph_ir::proto::{listed_to_proto, tensor_from_proto};
use tfgraph_graph_ir::{DType, Result, Tensor, error, require};
use tfgraph_proto::{BundleEntryProto, TensorProto, TensorShapeProto, TensorSliceProto};

use crate::index::{entry_for, header};
use crate::shard::Shard;
use crate::{Slice, table, write_whole};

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
    #[prost(message, optional, tag = "2")]
    versions: Option<Versions>,
}

#[derive(Message)]
struct Versions {
    #[prost(int32, tag = "1")]
    producer: i32,
}

#[derive(Message)]
struct Listed {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(message, optional, tag = "2")]
    shape: Option<TensorShapeProto>,
    #[prost(int32, tag = "3")]
    dtype: i32,
    #[prost(message, repeated, tag = "4")]
    slices: Vec<TensorSliceProto>,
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

/// Writes a file of this format, from each tensor's name, the slice that it is of a larger one if any, and its values.
pub fn write_first_format(path: &Path, parts: &[(&str, Option<Slice>, &Tensor)]) -> Result<()> {
    let mut listed = BTreeMap::<&str, Listed>::new();
    let mut rows = BTreeMap::new();
    for &(name, ref slice, tensor) in parts {
        let slice = slice.clone().unwrap_or_else(|| Slice::all_of(tensor.shape()));
        require!(
            *slice.shape() == *tensor.shape(),
            "{name:?} is {}, but its slice is {:?}",
            tensor.describe(),
            slice.shape()
        );
        require!(!tensor.dtype().is_handle(), "{name:?} is {}, which this format cannot hold", tensor.dtype());
        let BundleEntryProto { dtype, shape, .. } = entry_for(tensor.dtype(), &slice.whole);
        let entry = listed.entry(name).or_insert_with(|| Listed {
            name: name.into(),
            shape: shape.clone(),
            dtype,
            slices: Vec::new(),
        });
        require!(
            (entry.dtype, &entry.shape) == (dtype, &shape),
            "the slices of {name:?} differ in dtype or whole shape"
        );
        entry.slices.push(slice.to_proto());

        let values = TensorProto { dtype: 0, tensor_shape: None, ..listed_to_proto(tensor)? };
        let part = Part { name: name.into(), slice: Some(slice.to_proto()), values: Some(values) };
        let earlier = rows.insert(slice.key(name.as_bytes()), Row { catalogue: None, part: Some(part) });
        require!(earlier.is_none(), "{name:?} is saved twice");
    }

    let catalogue = Catalogue { tensors: listed.into_values().collect(), versions: Some(Versions { producer: 1 }) };
    rows.insert(Vec::new(), Row { catalogue: Some(catalogue), part: None });
    write_whole(path, &table::write(rows.iter().map(|(key, row)| (&key[..], row.encode_to_vec()))))
}
