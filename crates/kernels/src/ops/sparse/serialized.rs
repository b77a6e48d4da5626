//! Sparse tensors as three strings or variants each, as `map_fn` and datasets pass them.

use std::sync::Arc;

use prost::Message;
use tfgraph_graph_ir::Object;
use tfgraph_proto::TensorProto;

use super::Sparse;
use crate::ops::state::serialized::{decode, encode};
use crate::support::*;

pub(super) fn register(kernels: &mut Registry) {
    kernels.add("SerializeSparse", |site| {
        let dtype = site.outputs[0].dtype;
        kernel(move |_, inputs| {
            Sparse::new(&inputs[0], &inputs[1], &inputs[2])?;
            packed(inputs, dtype, &[3])
        })
    });
    kernels.add("SerializeManySparse", serialize_rows);
    kernels.add("DeserializeSparse DeserializeManySparse", deserialize);
}

/// A tensor as the element of a variant tensor.
struct Held(Tensor);

fn packed(tensors: &[Tensor], dtype: DType, shape: &[usize]) -> Result<Tensor> {
    if dtype == DType::Variant {
        let objects = tensors.iter().map(|tensor| Arc::new(Held(tensor.clone())) as Object);
        return Tensor::from_vec(shape, objects.collect_fallibly());
    }
    let encoded = tensors.iter().map(|tensor| Ok(Bytes::from(encode(tensor)?.encode_to_vec())));
    Tensor::from_vec(shape, encoded.try_collect_fallibly()?)
}

fn unpacked(context: &Context<'_>, packed: &Tensor) -> Result<Vec<Tensor>> {
    let unreadable = || invalid_argument!("an element is no part of a serialized sparse tensor");
    if packed.dtype() == DType::Variant {
        let held = |object: &Object| Ok(object.downcast_ref::<Held>().ok_or_else(unreadable)?.0.clone());
        return packed.as_slice()?.iter().map(held).try_collect_fallibly();
    }
    let parse = |bytes: &Bytes| decode(context, &TensorProto::decode(bytes.clone()).map_err(|_| unreadable())?);
    packed.as_slice()?.iter().map(parse).try_collect_fallibly()
}

fn serialize_rows(site: &Site<'_>) -> Made {
    let dtype = site.outputs[0].dtype;
    kernel(move |context, inputs| {
        let sparse = Sparse::new(&inputs[0], &inputs[1], &inputs[2])?;
        let rank = sparse.shape.len();
        require!(rank > 1, "the sparse tensor must have rank 2 at least, but has rank {rank}");
        let mut rows = repeated(context, Vec::new(), sparse.shape[0])?;
        for (entry, place) in sparse.entries().enumerate() {
            rows[place[0]].push_fallibly(entry);
        }

        let row_shape = index_vector(DType::I64, &sparse.shape[1..])?;
        let mut parts = room_for(context, 3 * rows.len())?;
        for entries in &rows {
            let places = entries.iter().flat_map(|&entry| &sparse.place(entry)[1..]).copied().collect_fallibly();
            parts.push(kept(context, index_tensor(DType::I64, &[entries.len(), rank - 1], &places)?)?);
            parts.push(kept(context, take_rows(context, sparse.values, entries, &[entries.len()])?)?);
            parts.push(row_shape.clone());
        }
        packed(&parts, dtype, &[rows.len(), 3])
    })
}

/// The axes of the input, but for its last, come before those of the sparse tensors.
fn deserialize(site: &Site<'_>) -> Made {
    let dtype = site.outputs[1].dtype;
    kernel_with_outputs(move |context, inputs, outputs| {
        let outer = inputs[0].shape().strip_suffix(&[3]).filter(|_| !inputs[0].is_empty());
        let outer =
            outer.ok_or_else(|| invalid_argument!("the input must hold triples, but is {}", inputs[0].describe()))?;
        let parts = unpacked(context, &inputs[0])?;

        let mut inner: Shape = parts[2].to_shape()?;
        let (mut places, mut values) = (Vec::new(), Vec::new());
        for (index, [indices, own_values, shape]) in parts.as_chunks().0.iter().enumerate() {
            let sparse = Sparse::new(indices, own_values, shape)?;
            require!(own_values.dtype() == dtype, "sparse tensor {index} is {}, and not {dtype}", own_values.dtype());
            require!(sparse.shape.len() == inner.len(), "sparse tensor {index} has another rank than the first");
            for (size, &own) in inner.iter_mut().zip(&sparse.shape) {
                *size = own.max(*size);
            }
            let before = unravel(index, outer);
            for entry in 0..own_values.len() {
                places.extend_fallibly(before.iter().chain(sparse.place(entry)).copied());
            }
            values.push_fallibly(own_values.clone());
        }

        let (shape, values) = (joined(&[outer, &inner]), concatenate(context, &values, 0)?);
        outputs.extend([
            index_tensor(DType::I64, &[values.len(), shape.len()], &places)?,
            values,
            index_vector(DType::I64, &shape)?,
        ]);
        Ok(())
    })
}
