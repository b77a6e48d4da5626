//! `AttrValue` and `TensorShapeProto`.

use std::sync::Arc;

use bytes::Bytes;
use prost::Message;
use tfgraph_proto::attr_value::{ListValue, Value};
use tfgraph_proto::{self as pb, TensorShapeProto, tensor_shape_proto};

use super::{Encoded, large};
use crate::{AttrValue, Constant, DType, FuncRef, MAX_RANK, PartialShape, Result, invalid_argument};

/// Decodes a shape; a negative size is unknown.
pub fn shape_from_proto(proto: &TensorShapeProto) -> PartialShape {
    if proto.unknown_rank {
        return PartialShape::unknown();
    }
    PartialShape::from_sizes(&proto.dim.iter().map(|dim| dim.size).collect::<Vec<_>>())
}

/// Encodes a shape.
pub fn shape_to_proto(shape: &PartialShape) -> TensorShapeProto {
    let sizes = shape.dims().unwrap_or_default().iter().map(|dim| dim.known().unwrap_or(-1));
    let dim = sizes.map(|size| tensor_shape_proto::Dim { size, name: String::new() }).collect();
    TensorShapeProto { dim, unknown_rank: shape.rank().is_none() }
}

impl AttrValue {
    /// Decodes an `AttrValue` message.
    pub fn decode(bytes: &[u8]) -> Result<Self> {
        Self::decode_in(bytes, None)
    }

    /// `mapped` is the mapped file that `bytes` lie in, if any.
    pub(super) fn decode_in(bytes: &[u8], mapped: Option<&Bytes>) -> Result<Self> {
        if bytes.len() >= large::SMALLEST_LARGE {
            if let Some(constant) = large::decode_plain(bytes, mapped) {
                return constant.map(Self::from);
            }
            large::check_room_to_decode(bytes)?;
        }
        let modelled = super::decode::<pb::AttrValue>(bytes)?.value.and_then(from_proto);
        Ok(modelled.unwrap_or_else(|| Self::Opaque(Bytes::copy_from_slice(bytes))))
    }

    /// Encodes an `AttrValue` message.
    pub fn encode(&self) -> Result<Vec<u8>> {
        self.encoded()?.into_vec()
    }

    pub(super) fn encoded(&self) -> Result<Encoded> {
        match self {
            Self::Opaque(bytes) => {
                let mut encoded = Encoded::default();
                encoded.put_raw(bytes)?;
                Ok(encoded)
            }
            Self::Tensor(constant) => large::encode(constant),
            _ => Encoded::of(&self.to_proto()?),
        }
    }

    pub(super) fn from_proto(proto: pb::AttrValue) -> Self {
        proto.value.clone().and_then(from_proto).unwrap_or_else(|| Self::Opaque(proto.encode_to_vec().into()))
    }

    pub(super) fn to_proto(&self) -> Result<pb::AttrValue> {
        let value = match self {
            Self::String(bytes) => Value::S(bytes.clone()),
            Self::Int(number) => Value::I(*number),
            Self::Float(number) => Value::F(number.0),
            Self::Bool(flag) => Value::B(*flag),
            Self::Type(dtype) => Value::Type(dtype.number()),
            Self::Shape(shape) => Value::Shape(shape_to_proto(shape)),
            Self::Tensor(constant) => Value::Tensor(constant.to_proto()?),
            Self::Func(func) => {
                let attr = func.attrs.iter().map(|(name, value)| Ok((name.to_string(), value.to_proto()?)));
                Value::Func(pb::NameAttrList { name: func.name.to_string(), attr: attr.collect::<Result<_>>()? })
            }
            Self::List(items) => Value::List(list_to_proto(items)?),
            Self::Placeholder(name) => Value::Placeholder(name.to_string()),
            Self::Opaque(bytes) => return super::decode(bytes),
        };
        Ok(pb::AttrValue { value: Some(value) })
    }
}

/// `None` for what our types cannot hold unchanged.
fn from_proto(value: Value) -> Option<AttrValue> {
    Some(match value {
        Value::S(bytes) => bytes.into(),
        Value::I(number) => number.into(),
        Value::F(number) => number.into(),
        Value::B(flag) => flag.into(),
        Value::Type(number) => DType::from_number(number)?.into(),
        Value::Shape(shape) if shape.dim.len() > MAX_RANK || shape.dim.iter().any(|dim| dim.size < -1) => return None,
        Value::Shape(shape) => shape_from_proto(&shape).into(),
        Value::Tensor(tensor) => Constant::from_proto(tensor).into(),
        Value::Func(func) => {
            let attrs = func.attr.into_iter().map(|(name, value)| (name.into(), AttrValue::from_proto(value)));
            FuncRef { name: func.name.into(), attrs: attrs.collect() }.into()
        }
        Value::Placeholder(name) => AttrValue::Placeholder(name.into()),
        Value::List(list) => {
            let items = (list.s.into_iter().map(Value::S))
                .chain(list.i.into_iter().map(Value::I))
                .chain(list.f.into_iter().map(Value::F))
                .chain(list.b.into_iter().map(Value::B))
                .chain(list.r#type.into_iter().map(Value::Type))
                .chain(list.shape.into_iter().map(Value::Shape))
                .chain(list.tensor.into_iter().map(Value::Tensor))
                .chain(list.func.into_iter().map(Value::Func));
            AttrValue::List(items.map(from_proto).collect::<Option<Arc<_>>>()?)
        }
    })
}

fn list_to_proto(items: &[AttrValue]) -> Result<ListValue> {
    let mut list = ListValue::default();
    for item in items {
        match item.to_proto()?.value {
            Some(Value::S(bytes)) => list.s.push(bytes),
            Some(Value::I(number)) => list.i.push(number),
            Some(Value::F(number)) => list.f.push(number),
            Some(Value::B(flag)) => list.b.push(flag),
            Some(Value::Type(number)) => list.r#type.push(number),
            Some(Value::Shape(shape)) => list.shape.push(shape),
            Some(Value::Tensor(tensor)) => list.tensor.push(tensor),
            Some(Value::Func(func)) => list.func.push(func),
            _ => return Err(invalid_argument!("{item} cannot be an item of a list attribute")),
        }
    }
    Ok(list)
}
