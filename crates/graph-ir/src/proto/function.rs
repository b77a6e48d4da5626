//! `OpDef`, `FunctionDef` and `FunctionDefLibrary`.

use bytes::Bytes;
use prost::Message;
use tfgraph_proto::op_def::{ArgDef, AttrDef as AttrDefProto};
use tfgraph_proto::wire::put_message;
use tfgraph_proto::{GradientDef, OpDef};

use super::graph::{NodeDecoder, put_attrs};
use super::{Encoded, body, decode, fields, malformed, map_entry};
use crate::{Arg, ArgType, AttrDef, AttrValue, DType, Function, Library, Name, Result, Signature, invalid_argument};

/// The encoded fields of `message` other than those numbered in `modelled`.
fn other_fields(message: &[u8], modelled: &[u32]) -> Bytes {
    let others = fields(message).flatten().filter(|field| !modelled.contains(&field.number));
    others.flat_map(|field| field.raw).copied().collect()
}

fn named(name: String) -> Option<Name> {
    (!name.is_empty()).then(|| name.into())
}

impl Arg {
    fn decode(bytes: &[u8]) -> Result<Self> {
        let proto: ArgDef = decode(bytes)?;
        let dtype = (named(proto.type_list_attr).map(ArgType::List))
            .or(named(proto.type_attr).map(ArgType::Attr))
            .or(DType::from_number(proto.r#type).map(ArgType::Fixed))
            .ok_or_else(|| invalid_argument!("argument {:?} has no type that we know", proto.name))?;
        let count = named(proto.number_attr);
        let unmodelled = other_fields(bytes, &[1, 3, 4, 5, 6, 16]);
        Ok(Self { name: proto.name.into(), dtype, count, is_ref: proto.is_ref, unmodelled })
    }

    fn encode(&self) -> Vec<u8> {
        let mut proto = ArgDef { name: self.name.to_string(), is_ref: self.is_ref, ..ArgDef::default() };
        proto.number_attr = self.count.as_deref().unwrap_or_default().into();
        match &self.dtype {
            ArgType::Fixed(dtype) => proto.r#type = dtype.number(),
            ArgType::Attr(name) => proto.type_attr = name.to_string(),
            ArgType::List(name) => proto.type_list_attr = name.to_string(),
        }
        [&proto.encode_to_vec()[..], &self.unmodelled].concat()
    }
}

impl AttrDef {
    fn from_proto(proto: AttrDefProto) -> Self {
        let allowed = proto.allowed_values.map(AttrValue::from_proto);
        Self {
            name: proto.name.into(),
            kind: proto.r#type.into(),
            default: proto.default_value.map(AttrValue::from_proto),
            allowed: if let Some(AttrValue::List(items)) = allowed { items.to_vec() } else { Vec::new() },
            minimum: proto.has_minimum.then_some(proto.minimum),
        }
    }

    fn to_proto(&self) -> Result<AttrDefProto> {
        let allowed = (!self.allowed.is_empty()).then(|| AttrValue::from(self.allowed.clone()));
        Ok(AttrDefProto {
            name: self.name.to_string(),
            r#type: self.kind.to_string(),
            default_value: self.default.as_ref().map(AttrValue::to_proto).transpose()?,
            allowed_values: allowed.as_ref().map(AttrValue::to_proto).transpose()?,
            has_minimum: self.minimum.is_some(),
            minimum: self.minimum.unwrap_or(0),
            description: String::new(),
        })
    }
}

impl Signature {
    /// Decodes an `OpDef` message.
    pub fn decode(bytes: &[u8]) -> Result<Self> {
        let proto: OpDef = decode(bytes)?;
        let args = |number| {
            let encoded = fields(bytes).flatten().filter(|field| field.number == number);
            encoded.map(|field| Arg::decode(field.payload)).collect::<Result<_>>().map_err(|e| e.about(&proto.name))
        };
        Ok(Self {
            inputs: args(2)?,
            outputs: args(3)?,
            name: proto.name.into(),
            attrs: proto.attr.into_iter().map(AttrDef::from_proto).collect(),
            control_outputs: proto.control_output.into_iter().map(Name::from).collect(),
            is_stateful: proto.is_stateful,
            is_commutative: proto.is_commutative,
            is_aggregate: proto.is_aggregate,
            allows_uninitialized_input: proto.allows_uninitialized_input,
            unmodelled: other_fields(bytes, &[1, 2, 3, 4, 16, 17, 18, 19, 20]),
        })
    }

    /// Encodes an `OpDef` message.
    pub fn encode(&self) -> Result<Vec<u8>> {
        let mut out = Vec::new();
        put_message(&mut out, 1, self.name.as_bytes());
        self.inputs.iter().for_each(|arg| put_message(&mut out, 2, &arg.encode()));
        self.outputs.iter().for_each(|arg| put_message(&mut out, 3, &arg.encode()));
        let rest = OpDef {
            attr: self.attrs.iter().map(AttrDef::to_proto).collect::<Result<_>>()?,
            control_output: self.control_outputs.iter().map(Name::to_string).collect(),
            is_stateful: self.is_stateful,
            is_commutative: self.is_commutative,
            is_aggregate: self.is_aggregate,
            allows_uninitialized_input: self.allows_uninitialized_input,
            ..OpDef::default()
        };
        Ok([&out, &rest.encode_to_vec(), &self.unmodelled[..]].concat())
    }

    /// Sets the `description` that is written with the signature.
    pub fn set_description(&mut self, description: &str) {
        let mut unmodelled = other_fields(&self.unmodelled, &[6]).to_vec();
        put_message(&mut unmodelled, 6, description.as_bytes());
        self.unmodelled = unmodelled.into();
    }
}

impl Function {
    /// Decodes a `FunctionDef` message.
    pub fn decode(bytes: &[u8]) -> Result<Self> {
        Self::decode_with(bytes, &mut NodeDecoder::default())
    }

    fn decode_with(bytes: &[u8], decoder: &mut NodeDecoder) -> Result<Self> {
        let mut function = Self::default();
        let mut attrs = Vec::new();
        let mut unmodelled = Vec::new();
        let text_entry = |field| {
            let (key, value) = map_entry(field)?;
            std::str::from_utf8(value).map(|value| (Name::from(key), value)).map_err(malformed)
        };
        for field in fields(bytes) {
            let field = field?;
            match field.number {
                1 => function.signature = Signature::decode(body(field)?)?,
                3 => function.body.push(decoder.node(body(field)?)?),
                4 => text_entry(field).map(|(name, tensor)| drop(function.returns.insert(name, tensor.into())))?,
                5 => attrs.push(field),
                6 => text_entry(field).map(|(name, node)| drop(function.control_returns.insert(name, node.into())))?,
                7 => {
                    let (mut position, mut entries) = (0, Vec::new());
                    for part in fields(body(field)?) {
                        let mut part = part?;
                        match part.number {
                            1 => position = prost::encoding::decode_varint(&mut part.payload).map_err(malformed)?,
                            _ => entries = fields(body(part)?).collect::<Result<_>>()?,
                        }
                    }
                    function.arg_attrs.insert(position as u32, decoder.attrs(&entries)?);
                }
                _ => unmodelled.extend_from_slice(field.raw),
            }
        }
        function.attrs = decoder.attrs(&attrs)?;
        function.unmodelled = unmodelled.into();
        Ok(function)
    }

    /// Encodes a `FunctionDef` message.
    pub fn encode(&self) -> Result<Vec<u8>> {
        self.encoded()?.into_vec()
    }

    fn encoded(&self) -> Result<Encoded> {
        let mut out = Encoded::default();
        out.put_bytes(1, &self.signature.encode()?)?;
        for node in &self.body {
            out.put_message(3, &node.encoded()?)?;
        }
        for (name, tensor) in &self.returns {
            out.put_map_entry(4, name, &tensor.as_bytes().to_vec().into())?;
        }
        put_attrs(&mut out, 5, &self.attrs)?;
        for (name, node) in &self.control_returns {
            out.put_map_entry(6, name, &node.as_bytes().to_vec().into())?;
        }
        for (position, attrs) in &self.arg_attrs {
            let mut key = Vec::new();
            prost::encoding::uint32::encode(1, position, &mut key);
            let mut value = Encoded::default();
            put_attrs(&mut value, 1, attrs)?;
            let mut entry = Encoded::from(key);
            entry.put_message(2, &value)?;
            out.put_message(7, &entry)?;
        }
        out.put_raw(&self.unmodelled)?;
        Ok(out)
    }

    /// Whether both define the same function, whatever the order of their nodes.
    pub fn same_as(&self, other: &Self) -> bool {
        let nodes = |function: &Self| {
            let mut encoded: Vec<_> = function.body.iter().map(|node| node.encode().ok()).collect();
            encoded.sort();
            encoded
        };
        (&self.signature, &self.attrs, &self.returns, &self.control_returns)
            == (&other.signature, &other.attrs, &other.returns, &other.control_returns)
            && nodes(self) == nodes(other)
    }
}

impl Library {
    pub(super) fn decode_into(&mut self, bytes: &[u8], decoder: &mut NodeDecoder) -> Result<()> {
        let mut unmodelled = self.unmodelled.to_vec();
        for field in fields(bytes) {
            let field = field?;
            match field.number {
                1 => self.add(Function::decode_with(body(field)?, decoder)?)?,
                2 => {
                    let gradient: GradientDef = decode(body(field)?)?;
                    self.set_gradient(gradient.function_name.into(), gradient.gradient_func.into())?;
                }
                _ => unmodelled.extend_from_slice(field.raw),
            }
        }
        self.unmodelled = unmodelled.into();
        Ok(())
    }

    pub(super) fn encoded(&self) -> Result<Encoded> {
        let mut out = Encoded::default();
        for function in self.functions() {
            out.put_message(1, &function.encoded()?)?;
        }
        for (function, gradient) in self.gradients() {
            let proto = GradientDef { function_name: function.to_string(), gradient_func: gradient.to_string() };
            out.put_bytes(2, &proto.encode_to_vec())?;
        }
        out.put_raw(&self.unmodelled)?;
        Ok(out)
    }
}
