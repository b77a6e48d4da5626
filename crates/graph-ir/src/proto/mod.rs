//! The border with protobuf: GraphDefs and their parts, to and from bytes.
//!
//! Graphs, nodes, functions and signatures are read field by field, so that fields we do not model are written
//! back as they came.

mod attr;
mod encoded;
mod function;
mod graph;
mod large;
mod tensor;

use tfgraph_proto::wire::{self, Field};

pub use self::attr::{shape_from_proto, shape_to_proto};
#[doc(hidden)]
pub use self::encoded::Encoded;
pub use self::graph::GraphDef;
#[doc(hidden)]
pub use self::tensor::listed_to_proto;
pub(crate) use self::tensor::{repeated_to_proto, tensor_header};
pub use self::tensor::{tensor_from_proto, tensor_to_proto};
use crate::{Error, Result, invalid_argument};

fn malformed(error: impl std::fmt::Display) -> Error {
    invalid_argument!("the data is truncated or is not this kind of protobuf message ({error})")
}

fn fields(message: &[u8]) -> impl Iterator<Item = Result<Field<'_>>> {
    wire::fields(message).map(|field| field.map_err(malformed))
}

/// The body of a field that must be a message, a string or bytes.
fn body<'a>(field: Field<'a>) -> Result<&'a [u8]> {
    let wrong_type = || malformed(format_args!("field {} has the wrong wire type", field.number));
    field.is_length_delimited.then_some(field.payload).ok_or_else(wrong_type)
}

fn text(field: Field<'_>) -> Result<&str> {
    std::str::from_utf8(body(field)?).map_err(malformed)
}

fn decode<M: prost::Message + Default>(bytes: &[u8]) -> Result<M> {
    M::decode(bytes).map_err(malformed)
}

/// The key and value of one entry of a map from strings to messages or strings.
fn map_entry(field: Field<'_>) -> Result<(&str, &[u8])> {
    let (mut key, mut value) = ("", &[][..]);
    for field in fields(body(field)?) {
        match field? {
            field @ Field { number: 1, .. } => key = text(field)?,
            field @ Field { number: 2, .. } => value = body(field)?,
            _ => {}
        }
    }
    Ok((key, value))
}
