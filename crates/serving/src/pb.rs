//! TensorFlow Serving's messages, and their text and JSON forms.

use std::path::Path;
use std::sync::LazyLock;

use prost::Message;
use prost_reflect::{DescriptorPool, DynamicMessage, MessageDescriptor, SerializeOptions};
use tfgraph_graph_ir::{Error, Result, error, invalid_argument};

#[allow(clippy::all, unreachable_pub, missing_debug_implementations)]
mod generated {
    include!(concat!(env!("OUT_DIR"), "/tensorflow.serving.rs"));
}

pub(crate) use self::generated::*;

fn descriptor(name: &str) -> MessageDescriptor {
    static POOL: LazyLock<DescriptorPool> = LazyLock::new(|| {
        let encoded = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));
        DescriptorPool::decode(&encoded[..]).expect("the build script wrote them")
    });
    POOL.get_message_by_name(&format!("tensorflow.serving.{name}")).expect("the schema declares it")
}

/// Reads a config file that holds the message `name`. A misspelled field is an error, as in TensorFlow Serving.
pub(crate) fn read_text<M: Message + Default>(name: &str, path: &Path) -> Result<M> {
    let text = std::fs::read_to_string(path).map_err(|error| Error::io(path, error))?;
    let unreadable = |cause: &dyn std::fmt::Display| {
        invalid_argument!("Error parsing text-format tensorflow.serving.{name}: {}: {cause}", path.display())
    };
    let message = DynamicMessage::parse_text_format(descriptor(name), text.trim_start_matches('\u{feff}'));
    message.map_err(|cause| unreadable(&cause))?.transcode_to().map_err(|cause| unreadable(&cause))
}

/// The message `name` as TensorFlow Serving prints it: with its defaults, and the field names of the schema.
pub(crate) fn to_json(name: &str, message: &impl Message) -> Result<serde_json::Value> {
    let unwritable = |cause: &dyn std::fmt::Display| error!(Internal, "cannot write a {name} as JSON: {cause}");
    let mut dynamic = DynamicMessage::new(descriptor(name));
    dynamic.transcode_from(message).map_err(|cause| unwritable(&cause))?;
    let options = SerializeOptions::new().skip_default_fields(false).use_proto_field_name(true);
    dynamic.serialize_with_options(serde_json::value::Serializer, &options).map_err(|cause| unwritable(&cause))
}

/// An error's text for a client. Long ones are cut, since gRPC sends them in a header.
pub(crate) fn message_of(error: &Error) -> String {
    const LONGEST: usize = 1024;
    let message = error.message();
    if message.len() <= LONGEST {
        return message.into();
    }
    format!("{}...TRUNCATED", &message[..message.floor_char_boundary(LONGEST)])
}

impl StatusProto {
    pub(crate) fn of(error: Option<&Error>) -> Self {
        error.map_or_else(Self::default, |error| Self {
            error_code: error.code() as i32,
            error_message: message_of(error),
        })
    }
}
