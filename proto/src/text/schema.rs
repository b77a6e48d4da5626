//! Tables of messages, fields and enums, generated from the `.proto` files.

use prost::encoding::WireType;

use super::Error;

include!(concat!(env!("OUT_DIR"), "/schema.rs"));

pub(super) struct Message {
    pub(super) name: &'static str,
    pub(super) is_map_entry: bool,
    /// Sorted by number.
    pub(super) fields: &'static [Field],
}

pub(super) struct Field {
    pub(super) name: &'static str,
    pub(super) number: u32,
    pub(super) kind: Kind,
    pub(super) repeated: bool,
    pub(super) oneof: Option<u8>,
}

pub(super) struct Enum {
    pub(super) name: &'static str,
    pub(super) values: &'static [(&'static str, i32)],
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Bool,
    Int32,
    Int64,
    Uint32,
    Uint64,
    Sint64,
    Fixed32,
    Fixed64,
    Float,
    Double,
    String,
    Bytes,
    Enum(usize),
    Message(usize),
}

impl Kind {
    pub(super) fn wire_type(self) -> WireType {
        match self {
            Self::Fixed32 | Self::Float => WireType::ThirtyTwoBit,
            Self::Fixed64 | Self::Double => WireType::SixtyFourBit,
            Self::String | Self::Bytes | Self::Message(_) => WireType::LengthDelimited,
            _ => WireType::Varint,
        }
    }
}

pub(super) fn message_at(index: usize) -> &'static Message {
    &MESSAGES[index]
}

pub(super) fn enum_at(index: usize) -> &'static Enum {
    &ENUMS[index]
}

pub(super) fn message_named(name: &str) -> Result<&'static Message, Error> {
    MESSAGES
        .iter()
        .find(|message| message.name == name)
        .ok_or_else(|| Error::new(format!("no message is named {name:?}")))
}
