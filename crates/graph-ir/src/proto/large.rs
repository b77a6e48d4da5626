//! Attributes that hold a large tensor, which go around prost so that the tensor is copied at most once.

use bytes::Bytes;
use tfgraph_proto::TensorProto;
use tfgraph_proto::wire::{self, Field};

use super::{Encoded, tensor_header, tensor_to_proto};
use crate::room::check_room;
use crate::{Constant, Result, Tensor};

/// An attribute or a tensor with fewer bytes is simply copied.
pub(super) const SMALLEST_LARGE: usize = 4 << 10;
/// `AttrValue.tensor`.
const TENSOR_FIELD: u32 = 8;
// Fields of `TensorProto`.
const CONTENT_FIELD: u32 = 4;
const STRINGS_FIELD: u32 = 8;
const FLOAT_FIELDS: [u32; 4] = [5, 6, 9, 12];

/// The `TensorProto` of an `AttrValue` that holds nothing else.
fn tensor_in(attr: &[u8]) -> Option<&[u8]> {
    let field = wire::fields(attr).next()?.ok()?;
    let is_all = field.number == TENSOR_FIELD && field.is_length_delimited && field.raw.len() == attr.len();
    is_all.then_some(field.payload)
}

/// The constant of an `AttrValue` that is a well-formed plain tensor whose last field is its content. It is a part of
/// `mapped` if that is given, and aligned for it.
pub(super) fn decode_plain(attr: &[u8], mapped: Option<&Bytes>) -> Option<Result<Constant>> {
    let message = tensor_in(attr)?;
    let content = wire::fields(message).map_while(Result::ok).find(|field| field.number >= CONTENT_FIELD)?;
    let is_last = content.raw.as_ptr_range().end == message.as_ptr_range().end;
    if content.number != CONTENT_FIELD || !content.is_length_delimited || !is_last {
        return None;
    }

    let header: TensorProto = super::decode(&message[..message.len() - content.raw.len()]).ok()?;
    let (dtype, shape) = tensor_header(&header).ok()?;
    let size = shape.iter().try_fold(dtype.size(), |size, &len| size.checked_mul(len))?;
    if size == 0 || size != content.payload.len() {
        return None;
    }

    let is_aligned = content.payload.as_ptr().addr().is_multiple_of(dtype.size());
    let tensor = match mapped {
        Some(file) if is_aligned => Tensor::from_mapped(dtype, &shape, file.slice_ref(content.payload)),
        _ => Tensor::copied_from(dtype, &shape, content.payload),
    };
    Some(tensor.map(Constant::from_decoded))
}

/// Fails if the system has no room for what prost makes of any other large `AttrValue`.
pub(super) fn check_room_to_decode(attr: &[u8]) -> Result<()> {
    // A vector that grows may take twice its length, beside the block that it leaves.
    const GROWTH: usize = 3;
    let decoded_size = |field: Field<'_>| match field.number {
        STRINGS_FIELD => field.payload.len() + (GROWTH + 1) * size_of::<Bytes>(),
        CONTENT_FIELD => field.payload.len(),
        number if FLOAT_FIELDS.contains(&number) => GROWTH * field.payload.len(),
        _ => GROWTH * size_of::<u64>() * field.payload.iter().filter(|&&byte| byte < 0x80).count(),
    };
    check_room(match tensor_in(attr) {
        Some(tensor) => wire::fields(tensor).map_while(Result::ok).map(decoded_size).sum(),
        None => GROWTH * attr.len(),
    })
}

/// The `AttrValue` that holds a constant.
pub(super) fn encode(constant: &Constant) -> Result<Encoded> {
    let tensor = match constant.encoded() {
        Some(proto) => Encoded::of(proto)?,
        None => encode_tensor(constant.tensor()?)?,
    };
    let mut attr = Encoded::default();
    attr.put_message(TENSOR_FIELD, &tensor)?;
    Ok(attr)
}

fn encode_tensor(tensor: &Tensor) -> Result<Encoded> {
    let mut proto = tensor_to_proto(tensor)?;
    if proto.tensor_content.len() < SMALLEST_LARGE {
        return Encoded::of(&proto);
    }
    // No field that follows the content is set.
    let content = std::mem::take(&mut proto.tensor_content);
    let mut encoded = Encoded::of(&proto)?;
    encoded.put_shared(CONTENT_FIELD, content)?;
    Ok(encoded)
}

#[cfg(test)]
mod tests {
    use prost::Message;
    use tfgraph_proto as pb;

    use super::*;
    use crate::{AttrValue, DType};

    fn attr_of(proto: TensorProto) -> pb::AttrValue {
        pb::AttrValue { value: Some(pb::attr_value::Value::Tensor(proto)) }
    }

    fn ramp() -> Tensor {
        Tensor::from_vec(&[50, 40], (0..2000).collect()).unwrap()
    }

    #[test]
    fn large_tensors_are_coded_as_prost_codes_them() {
        let plain = tensor_to_proto(&ramp()).unwrap();
        let flags = tensor_to_proto(&ramp().bitcast(DType::U8, &[8000]).unwrap()).unwrap();
        let protos = [
            plain.clone(),
            TensorProto { dtype: DType::Bool.number(), ..flags.clone() },
            TensorProto { dtype: DType::String.number(), ..flags },
            TensorProto { tensor_content: plain.tensor_content.slice(4..), ..plain.clone() },
            TensorProto { tensor_content: vec![0; 8000].into(), ..plain.clone() },
            TensorProto { int_val: vec![7], ..plain.clone() },
            TensorProto { dtype: 999, ..plain },
            crate::proto::listed_to_proto(&Tensor::vector((0..5000i64).collect())).unwrap(),
        ];
        for attr in protos.map(attr_of) {
            let decoded = AttrValue::decode(&attr.encode_to_vec()).unwrap();
            assert!(decoded == AttrValue::from_proto(attr));
            assert!(decoded.encode().unwrap() == decoded.to_proto().unwrap().encode_to_vec());
        }
    }

    #[test]
    fn a_mapped_tensor_is_used_in_place_where_it_is_aligned() {
        let attr = attr_of(tensor_to_proto(&ramp()).unwrap()).encode_to_vec();
        let is_in_place = |padding: usize| {
            let file = Tensor::vector([vec![0; padding], attr.clone()].concat()).into_bytes();
            let constant = decode_plain(&file[padding..], Some(&file)).unwrap().unwrap();
            assert_eq!(constant.tensor().unwrap(), &ramp());
            file.as_ptr_range().contains(&constant.tensor().unwrap().bytes().as_ptr())
        };
        assert_eq!((0..4).filter(|&padding| is_in_place(padding)).count(), 1);
    }
}
