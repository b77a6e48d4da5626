//! The parts of `descriptor.proto` that say where a field is and what it holds.

use prost::Message;

#[derive(Message)]
pub(super) struct FileSet {
    #[prost(message, repeated, tag = "1")]
    files: Vec<File>,
}

#[derive(Message)]
struct File {
    #[prost(string, tag = "2")]
    package: String,
    #[prost(message, repeated, tag = "4")]
    messages: Vec<MessageType>,
    #[prost(message, repeated, tag = "5")]
    enums: Vec<EnumType>,
}

#[derive(Message)]
pub(super) struct MessageType {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(message, repeated, tag = "2")]
    pub(super) fields: Vec<FieldType>,
    #[prost(message, repeated, tag = "3")]
    messages: Vec<MessageType>,
    #[prost(message, repeated, tag = "4")]
    enums: Vec<EnumType>,
}

#[derive(Message)]
struct EnumType {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(message, repeated, tag = "2")]
    values: Vec<EnumValue>,
}

#[derive(Message)]
struct EnumValue {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(int32, tag = "2")]
    number: i32,
}

#[derive(Message)]
pub(super) struct FieldType {
    #[prost(string, tag = "1")]
    pub(super) name: String,
    #[prost(uint32, tag = "3")]
    pub(super) number: u32,
    #[prost(int32, tag = "4")]
    pub(super) label: i32,
    #[prost(int32, tag = "5")]
    pub(super) kind: i32,
    #[prost(string, tag = "6")]
    type_name: String,
    #[prost(string, tag = "7")]
    pub(super) default: String,
}

pub(super) const REPEATED: i32 = 3;
pub(super) const BYTES: i32 = 12;
pub(super) const ENUM: i32 = 14;

impl FileSet {
    /// The messages and enums of the scope that a full name lies in, and its last part.
    fn scopes<'a>(&'a self, name: &'a str) -> impl Iterator<Item = (&'a [MessageType], &'a [EnumType], &'a str)> {
        self.files.iter().filter_map(move |file| {
            let mut rest = name.trim_start_matches('.').strip_prefix(&file.package)?.trim_start_matches('.');
            let (mut messages, mut enums) = (&file.messages[..], &file.enums[..]);
            while let Some((outer, inner)) = rest.split_once('.') {
                let outer = messages.iter().find(|message| message.name == outer)?;
                (messages, enums, rest) = (&outer.messages, &outer.enums, inner);
            }
            Some((messages, enums, rest))
        })
    }

    pub(super) fn message<'a>(&'a self, name: &'a str) -> Option<&'a MessageType> {
        self.scopes(name).find_map(|(messages, _, last)| messages.iter().find(|message| message.name == last))
    }

    pub(super) fn enum_default(&self, field: &FieldType) -> Option<i32> {
        let found =
            self.scopes(&field.type_name).find_map(|(_, enums, last)| enums.iter().find(|known| known.name == last))?;
        Some(found.values.iter().find(|value| field.default.is_empty() || value.name == field.default)?.number)
    }
}
