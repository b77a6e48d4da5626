//! `TensorProto`.

use bytemuck::pod_collect_to_vec;
use bytes::Bytes;
use tfgraph_proto::TensorProto;

use super::shape_to_proto;
use crate::{
    Complex32, Complex64, DType, Element, Result, Shape, Tensor, bf16, element_count, error, f16, invalid_argument,
    require, room_for,
};

const _: () = assert!(cfg!(target_endian = "little"), "tensor_content is used as it is stored");

pub(crate) fn tensor_header(proto: &TensorProto) -> Result<(DType, Shape)> {
    let dtype =
        DType::from_number(proto.dtype).ok_or_else(|| invalid_argument!("a tensor has dtype {}", proto.dtype))?;
    let sizes = proto.tensor_shape.iter().flat_map(|shape| &shape.dim).map(|dim| dim.size);
    let shape = sizes.map(|size| usize::try_from(size).map_err(|_| invalid_argument!("a tensor has dimension {size}")));
    let shape = shape.collect::<Result<Shape>>()?;
    let (count, stored) = (element_count(&shape)?, proto.tensor_content.len());
    require!(
        stored == 0 || dtype.size() == 0 || count.checked_mul(dtype.size()) == Some(stored),
        "a {dtype} tensor of shape {shape:?} has {stored} bytes of content"
    );
    Ok((dtype, shape))
}

/// Decodes a tensor. With too few values listed the last is repeated, and with none the tensor is zeros.
pub fn tensor_from_proto(proto: &TensorProto) -> Result<Tensor> {
    let (dtype, shape) = tensor_header(proto)?;
    if dtype.is_handle() {
        return Err(error!(Unimplemented, "constants of type {dtype} are not supported"));
    }
    if !proto.tensor_content.is_empty() {
        return match dtype {
            DType::String => Tensor::from_vec(&shape, packed_strings(&proto.tensor_content, element_count(&shape)?)?),
            _ => Tensor::from_bytes(dtype, &shape, proto.tensor_content.clone()),
        };
    }
    let mut tensor = Tensor::zeros(dtype, &shape)?;
    let ints = proto.int_val.iter();
    match dtype.storage() {
        DType::F32 => fill(&mut tensor, proto.float_val.iter().copied()),
        DType::F64 => fill(&mut tensor, proto.double_val.iter().copied()),
        DType::F16 => fill(&mut tensor, proto.half_val.iter().map(|&bits| f16::from_bits(bits as u16))),
        DType::BF16 => fill(&mut tensor, proto.half_val.iter().map(|&bits| bf16::from_bits(bits as u16))),
        DType::C64 => fill(&mut tensor, proto.scomplex_val.chunks_exact(2).map(|z| Complex32::new(z[0], z[1]))),
        DType::C128 => fill(&mut tensor, proto.dcomplex_val.chunks_exact(2).map(|z| Complex64::new(z[0], z[1]))),
        DType::I32 => fill(&mut tensor, ints.copied()),
        DType::I16 => fill(&mut tensor, ints.map(|&value| value as i16)),
        DType::U16 => fill(&mut tensor, ints.map(|&value| value as u16)),
        DType::I8 => fill(&mut tensor, ints.map(|&value| value as i8)),
        DType::I64 => fill(&mut tensor, proto.int64_val.iter().copied()),
        DType::U32 => fill(&mut tensor, proto.uint32_val.iter().copied()),
        DType::U64 => fill(&mut tensor, proto.uint64_val.iter().copied()),
        DType::Bool => fill(&mut tensor, proto.bool_val.iter().copied()),
        DType::String => fill(&mut tensor, proto.string_val.iter().cloned()),
        _ => fill(&mut tensor, ints.map(|&value| value as u8).chain(proto.float8_val.iter().copied())),
    }?;
    Ok(tensor)
}

fn fill<T: Element>(tensor: &mut Tensor, values: impl Iterator<Item = T>) -> Result<()> {
    let elements = tensor.as_mut_slice::<T>()?;
    let listed = elements.iter_mut().zip(values).map(|(element, value)| *element = value).count();
    if let ([.., last], rest) = elements.split_at_mut(listed) {
        rest.fill(last.clone());
    }
    Ok(())
}

/// All lengths as varints, then all bytes.
fn packed_strings(content: &Bytes, count: usize) -> Result<Vec<Bytes>> {
    let mut rest = content.clone();
    require!(count <= content.len(), "the lengths in a string tensor do not add up to its content");
    let mut lengths = room_for(count)?;
    for _ in 0..count {
        lengths.push(prost::encoding::decode_varint(&mut rest).map_err(super::malformed)?);
    }
    let total = lengths.iter().try_fold(0u64, |total, &len| total.checked_add(len));
    require!(total == Some(rest.len() as u64), "the lengths in a string tensor do not add up to its content");
    let mut strings = room_for(count)?;
    strings.extend(lengths.into_iter().map(|len| rest.split_to(len as usize)));
    Ok(strings)
}

/// Encodes a tensor. One whose elements are all equal is stored as that one value.
pub fn tensor_to_proto(tensor: &Tensor) -> Result<TensorProto> {
    let tensor = &tensor.to_plain()?;
    let tensor_shape = Some(shape_to_proto(&tensor.shape().into()));
    let mut proto = TensorProto { dtype: tensor.dtype().number(), tensor_shape, ..TensorProto::default() };
    match tensor.dtype() {
        DType::Resource | DType::Variant => return Err(error!(Unimplemented, "a handle cannot be stored in a graph")),
        DType::String => {
            proto.string_val = room_for(tensor.len())?;
            proto.string_val.extend_from_slice(tensor.as_slice()?);
        }
        DType::F32 if tensor.is_splat() => proto.float_val.push(tensor.as_slice()?[0]),
        DType::F64 if tensor.is_splat() => proto.double_val.push(tensor.as_slice()?[0]),
        DType::I32 if tensor.is_splat() => proto.int_val.push(tensor.as_slice()?[0]),
        DType::I64 if tensor.is_splat() => proto.int64_val.push(tensor.as_slice()?[0]),
        DType::Bool if tensor.is_splat() => proto.bool_val.push(tensor.as_slice()?[0]),
        _ => proto.tensor_content = tensor.clone().into_bytes(),
    }
    Ok(proto)
}

/// Encodes a tensor of this shape whose elements all equal the one of `value`.
pub(crate) fn repeated_to_proto(value: &Tensor, shape: &[usize]) -> Result<TensorProto> {
    Ok(TensorProto { tensor_shape: Some(shape_to_proto(&shape.into())), ..listed_to_proto(value)? })
}

/// Encodes a tensor with each of its values in the field for its dtype.
#[doc(hidden)]
pub fn listed_to_proto(tensor: &Tensor) -> Result<TensorProto> {
    fn ints<T: bytemuck::Pod + Into<i32>>(bytes: &[u8]) -> Vec<i32> {
        pod_collect_to_vec::<u8, T>(bytes).into_iter().map(Into::into).collect()
    }
    let tensor_shape = Some(shape_to_proto(&tensor.shape().into()));
    let mut proto = TensorProto { dtype: tensor.dtype().number(), tensor_shape, ..TensorProto::default() };
    let bytes = tensor.bytes();
    match tensor.dtype().storage() {
        DType::F32 => proto.float_val = pod_collect_to_vec(bytes),
        DType::F64 => proto.double_val = pod_collect_to_vec(bytes),
        DType::F16 | DType::BF16 => proto.half_val = ints::<u16>(bytes),
        DType::C64 => proto.scomplex_val = pod_collect_to_vec(bytes),
        DType::C128 => proto.dcomplex_val = pod_collect_to_vec(bytes),
        DType::I32 => proto.int_val = pod_collect_to_vec(bytes),
        DType::I16 => proto.int_val = ints::<i16>(bytes),
        DType::U16 => proto.int_val = ints::<u16>(bytes),
        DType::I8 => proto.int_val = ints::<i8>(bytes),
        DType::I64 => proto.int64_val = pod_collect_to_vec(bytes),
        DType::U32 => proto.uint32_val = pod_collect_to_vec(bytes),
        DType::U64 => proto.uint64_val = pod_collect_to_vec(bytes),
        DType::Bool => proto.bool_val = tensor.as_slice()?.to_vec(),
        DType::String => proto.string_val = tensor.as_slice()?.to_vec(),
        DType::Variant => return Err(error!(Unimplemented, "a handle cannot be stored in a graph")),
        _ if tensor.dtype().name().starts_with("f8") => proto.float8_val = Bytes::copy_from_slice(bytes),
        _ => proto.int_val = ints::<u8>(bytes),
    }
    Ok(proto)
}
