//! `tf.Example`s from the JSON of a classify or regress request.

use jiter::Peek;
use prost::Message;
use tfgraph_graph_ir::{Bytes, Result, invalid_argument, require};
use tfgraph_proto::feature::Kind;
use tfgraph_proto::{BytesList, Example, Feature, Features, FloatList, Int64List};

use super::document::{Cursor, Document};
use crate::pb::{ExampleListWithContext, Input, input};

pub(super) fn read(document: &Document) -> Result<Input> {
    let context = document.member("context").map(|mut cursor| example(&mut cursor)).transpose()?;
    let list = document.member("examples");
    let mut list = list.ok_or_else(|| invalid_argument!("key 'examples' is expected and was not found"))?;
    require!(list.peek()? == Peek::Array, "Expecting 'examples' value to be an list/array");

    let mut examples = Vec::new();
    list.items(|_, cursor| example(cursor).map(|example| examples.push(example)))?;
    require!(!examples.is_empty(), "'examples' value is an empty array");
    let list = ExampleListWithContext { examples, context: context.unwrap_or_default() };
    Ok(Input { kind: Some(input::Kind::ExampleListWithContext(list)) })
}

fn example(cursor: &mut Cursor) -> Result<Bytes> {
    require!(cursor.peek()? == Peek::Object, "Example must be JSON object but got {}", cursor.describe()?);
    let mut features = Features::default();
    cursor.members(|name, cursor| {
        let mut kind = None;
        let read = match cursor.peek()? {
            Peek::Array => cursor.items(|_, cursor| add(&mut kind, cursor)).map(drop),
            _ => add(&mut kind, cursor),
        };
        read.map_err(|error| error.about(format_args!("Feature: {name}")))?;
        features.feature.insert(name.into(), Feature { kind });
        Ok(())
    })?;
    Ok(Example { features: Some(features) }.encode_to_vec().into())
}

fn add(list: &mut Option<Kind>, cursor: &mut Cursor) -> Result<()> {
    match (list, one_value(cursor)?) {
        (list @ None, value) => *list = Some(value),
        (Some(Kind::BytesList(list)), Kind::BytesList(one)) => list.value.extend(one.value),
        (Some(Kind::FloatList(list)), Kind::FloatList(one)) => list.value.extend(one.value),
        (Some(Kind::Int64List(list)), Kind::Int64List(one)) => list.value.extend(one.value),
        _ => return Err(invalid_argument!("Unexpected element type in feature: its values must all be of one type")),
    }
    Ok(())
}

/// How it is written decides its type: `2` is an integer, and `2.0` a float.
fn one_value(cursor: &mut Cursor) -> Result<Kind> {
    let integer = |value| Kind::Int64List(Int64List { value: vec![value] });
    if let Some(value) = cursor.string()? {
        return Ok(Kind::BytesList(BytesList { value: vec![value] }));
    }
    if let Some(text) = cursor.number()? {
        let is_whole = text.bytes().all(|byte| byte.is_ascii_digit() || byte == b'-');
        let float = |value: f64| Kind::FloatList(FloatList { value: vec![value as f32] });
        let value = if is_whole { text.parse().ok().map(integer) } else { text.parse().ok().map(float) };
        return value.ok_or_else(|| invalid_argument!("{text:.40} is out of range. Only int64 is supported."));
    }
    let peek = cursor.peek()?;
    require!(matches!(peek, Peek::True | Peek::False), "has element with unexpected {}", cursor.describe()?);
    cursor.skip()?;
    Ok(integer((peek == Peek::True).into()))
}
