//! Tensors as TensorFlow serializes them, in the bytes of `SerializeTensor`, in constants and in checkpoints.
//!
//! A tensor list or an optional is a `VariantTensorDataProto`: the name of its type, some bytes, and its tensors.

use std::sync::Arc;

use prost::encoding::{decode_varint, encode_varint};
use tfgraph_graph_ir::Object;
use tfgraph_graph_ir::proto::{listed_to_proto, shape_from_proto, shape_to_proto, tensor_from_proto};
use tfgraph_proto::{Message, TensorProto, TensorShapeProto, VariantTensorDataProto};

use super::items::Items;
use super::list::{Optional, TensorList};
use crate::support::*;

const LIST: &str = "tensorflow::TensorList";
const OPTIONAL: &str = "tensorflow::data::Optional";
/// Older versions wrote the first.
const ITERATOR_STATES: [&str; 2] = ["tensorflow::Iterator", "tensorflow.data.CompressedElement"];
/// How deep lists and optionals may lie within each other.
const MOST_LEVELS: usize = 32;

/// The message that `SerializeTensor` writes. Readers take its content as it is, so equal values are not shortened.
pub(crate) fn encode(tensor: &Tensor) -> Result<TensorProto> {
    let content = match tensor.dtype() {
        DType::String | DType::Resource => return listed_to_proto(tensor),
        DType::Variant => {
            // All lengths, then all messages.
            let (mut lengths, mut messages) = (Vec::new(), Vec::new());
            for object in tensor.as_slice()? {
                let message = encode_variant(object, 0)?.encode_to_vec();
                encode_varint(message.len() as u64, &mut lengths);
                messages.extend_fallibly(message);
            }
            lengths.extend_fallibly(messages);
            lengths
        }
        _ => tensor.bytes().iter().copied().collect_fallibly(),
    };
    Ok(TensorProto { tensor_content: content.into(), ..without_values(tensor) })
}

/// Any form of `TensorProto`, within the session's limit on memory.
pub(crate) fn decode(context: &Context<'_>, proto: &TensorProto) -> Result<Tensor> {
    decode_at(context, proto, 0)
}

/// The tensor as a checkpoint holds it, with a message in place of each variant.
pub(super) fn for_checkpoint(tensor: &Tensor) -> Result<Tensor> {
    map_variants(tensor, |object| Ok(Arc::new(encode_variant(object, 0)?)))
}

/// The reverse of [`for_checkpoint`].
pub(super) fn from_checkpoint(context: &Context<'_>, tensor: &Tensor) -> Result<Tensor> {
    map_variants(tensor, |object| {
        let stored = object.downcast_ref().ok_or_else(|| error!(Internal, "a restored variant is not a message"))?;
        decode_variant(context, stored, 0)
    })
}

fn map_variants(tensor: &Tensor, convert: impl Fn(&Object) -> Result<Object>) -> Result<Tensor> {
    if tensor.dtype() != DType::Variant {
        return Ok(tensor.clone());
    }
    Tensor::from_vec(tensor.shape(), tensor.as_slice()?.iter().map(convert).try_collect_fallibly()?)
}

/// Within a variant, TensorFlow lists the values of a tensor.
fn encode_inner(tensor: &Tensor, level: usize) -> Result<TensorProto> {
    if tensor.dtype() != DType::Variant {
        return listed_to_proto(tensor);
    }
    let variants = tensor.as_slice()?.iter().map(|object| encode_variant(object, level));
    Ok(TensorProto { variant_val: variants.try_collect_fallibly()?, ..without_values(tensor) })
}

fn without_values(tensor: &Tensor) -> TensorProto {
    let tensor_shape = Some(shape_to_proto(&tensor.shape().into()));
    TensorProto { dtype: tensor.dtype().number(), tensor_shape, ..TensorProto::default() }
}

fn encode_variant(object: &Object, level: usize) -> Result<VariantTensorDataProto> {
    require!(level < MOST_LEVELS, "lists and optionals are nested more than {MOST_LEVELS} deep");
    let (type_name, metadata, tensors): (_, _, Vec<_>) = if let Some(list) = object.downcast_ref::<TensorList>() {
        (LIST, list_metadata(list), list.items.iter().flatten().collect_fallibly())
    } else if let Some(Optional(value)) = object.downcast_ref() {
        (OPTIONAL, vec![value.is_some().into()], value.iter().flatten().collect())
    } else {
        return Err(error!(Unimplemented, "a variant that is not a tensor list or an optional cannot be stored"));
    };
    let tensors = tensors.into_iter().map(|tensor| encode_inner(tensor, level + 1)).try_collect_fallibly()?;
    Ok(VariantTensorDataProto { type_name: type_name.into(), metadata: metadata.into(), tensors })
}

/// Varints for the count and places of the unset items, the dtype and the greatest length; then the items' shape.
fn list_metadata(list: &TensorList) -> Vec<u8> {
    let unset: Vec<_> = (0..list.items.len()).filter(|&at| list.items.get(at).is_none()).collect_fallibly();
    let mut metadata = Vec::new();
    encode_varint(unset.len() as u64, &mut metadata);
    for at in unset {
        encode_varint(at as u64, &mut metadata);
    }
    encode_varint(list.dtype.number() as u64, &mut metadata);
    encode_varint(list.max_len.map_or(u64::MAX, |len| len as u64), &mut metadata);
    metadata.extend(shape_to_proto(&list.element_shape).encode_to_vec());
    metadata
}

fn decode_at(context: &Context<'_>, proto: &TensorProto, level: usize) -> Result<Tensor> {
    let sizes = proto.tensor_shape.iter().flat_map(|shape| &shape.dim).map(|dim| dim.size.max(0) as usize);
    let element_size = DType::from_number(proto.dtype).map(DType::size).filter(|&size| size > 0);
    let bytes = sizes.fold(element_size.unwrap_or(size_of::<Bytes>()), usize::saturating_mul);
    context.environment.buffers().admit(bytes)?;
    if proto.dtype != DType::Variant.number() {
        return tensor_from_proto(proto);
    }

    // The content of variants is laid out as that of strings.
    let messages = tensor_from_proto(&TensorProto { dtype: DType::String.number(), ..proto.clone() })?;
    let stored = if proto.tensor_content.is_empty() {
        proto.variant_val.clone()
    } else {
        let decoded = messages.as_slice::<Bytes>()?.iter().cloned().map(VariantTensorDataProto::decode);
        decoded
            .collect::<Result<_, _>>()
            .map_err(|error| invalid_argument!("a stored variant is malformed: {error}"))?
    };
    let objects = stored.iter().map(|variant| decode_variant(context, variant, level));
    Tensor::from_vec(messages.shape(), objects.try_collect_fallibly()?)
}

fn decode_variant(context: &Context<'_>, stored: &VariantTensorDataProto, level: usize) -> Result<Object> {
    require!(level < MOST_LEVELS, "lists and optionals are nested more than {MOST_LEVELS} deep");
    let tensors = stored.tensors.iter().map(|tensor| decode_at(context, tensor, level + 1)).try_collect_fallibly()?;
    match &*stored.type_name {
        LIST => {
            let list = decode_list(context, &stored.metadata, tensors);
            Ok(Arc::new(list.ok_or_else(|| invalid_argument!("a stored tensor list is malformed"))??))
        }
        OPTIONAL => Ok(Arc::new(Optional((stored.metadata[..] == [1]).then_some(tensors)))),
        // A checkpoint may hold an iterator's state beside the variables, and must restore although nothing reads it.
        name if ITERATOR_STATES.contains(&name) => Ok(Arc::new(stored.clone())),
        other => Err(error!(Unimplemented, "stored variants of type {other:?} are not supported")),
    }
}

/// None if it is malformed.
fn decode_list(context: &Context<'_>, mut metadata: &[u8], tensors: Vec<Tensor>) -> Option<Result<TensorList>> {
    let mut number = || decode_varint(&mut metadata).ok();
    let unset: Vec<u64> = (0..number()?).map(|_| number()).collect::<Option<_>>()?;
    let dtype = DType::from_number(number()?.try_into().ok()?)?;
    let max_len = usize::try_from(number()? as i64).ok();
    let element_shape = shape_from_proto(&TensorShapeProto::decode(metadata).ok()?);
    if tensors.iter().any(|item| item.dtype() != dtype || !element_shape.admits(item.shape())) {
        return None;
    }

    let len = unset.len() + tensors.len();
    let (mut unset, mut tensors) = (unset.into_iter().peekable(), tensors.into_iter());
    let items = (0..len as u64).map(|at| match unset.next_if_eq(&at) {
        Some(_) => Some(None),
        None => tensors.next().map(Some),
    });
    let items = items.collect_fallibly();
    if items.iter().any(Option::is_none) {
        return None;
    }
    let items = Items::of(context, items.into_iter().flatten().map(Ok));
    Some(items.map(|items| TensorList { dtype, element_shape, max_len, items }))
}
