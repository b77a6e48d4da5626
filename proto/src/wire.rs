//! The fields of an encoded message, one at a time, for carrying those that have no Rust counterpart.

use prost::DecodeError;
use prost::encoding::{DecodeContext, WireType, decode_key, decode_varint, encode_key, encode_varint, skip_field};

/// One top-level field of an encoded message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Field<'a> {
    /// The field's number.
    pub number: u32,
    /// The body of a length-delimited field, or the encoded value of any other.
    pub payload: &'a [u8],
    /// The key and the value, as they stand in the message.
    pub raw: &'a [u8],
    /// Whether the field is a message, a string, bytes or a packed list.
    pub is_length_delimited: bool,
}

/// Iterates over the top-level fields of `message`, in order. The iteration ends after an error.
pub fn fields(message: &[u8]) -> impl Iterator<Item = Result<Field<'_>, DecodeError>> {
    let mut rest: &[u8] = message;
    std::iter::from_fn(move || {
        if rest.is_empty() {
            return None;
        }
        let start = rest;
        Some(match split_field(&mut rest) {
            Ok((number, wire_type, payload)) => Ok(Field {
                number,
                payload,
                raw: &start[..start.len() - rest.len()],
                is_length_delimited: wire_type == WireType::LengthDelimited,
            }),
            Err(error) => {
                rest = &[];
                Err(error)
            }
        })
    })
}

/// As [`fields`] over borrowed bytes, giving each field's number and payload.
#[inline]
pub fn payloads(mut message: &[u8]) -> impl Iterator<Item = Result<(u32, &[u8]), DecodeError>> {
    std::iter::from_fn(move || {
        let field = (!message.is_empty()).then(|| split_field(&mut message))?;
        Some(field.map(|(number, _, payload)| (number, payload)).inspect_err(|_| message = &[]))
    })
}

/// The numbers in the payload of a varint field, packed or not. The iteration ends after an error.
#[inline]
pub fn varints(mut payload: &[u8]) -> impl Iterator<Item = Result<u64, DecodeError>> {
    std::iter::from_fn(move || {
        (!payload.is_empty()).then(|| decode_varint(&mut payload).inspect_err(|_| payload = &[]))
    })
}

/// Appends a length-delimited field.
pub fn put_message(out: &mut Vec<u8>, number: u32, payload: &[u8]) {
    encode_key(number, WireType::LengthDelimited, out);
    encode_varint(payload.len() as u64, out);
    out.extend_from_slice(payload);
}

/// Takes one field off the front of `rest` and returns its number, wire type and payload.
#[inline]
pub(crate) fn split_field<'a>(rest: &mut &'a [u8]) -> Result<(u32, WireType, &'a [u8]), DecodeError> {
    // Records such as `tf.Example` consist of little but fields whose key and length take a byte each.
    if let [key @ 8..0x80, len @ ..0x80, ref after @ ..] = **rest
        && key & 7 == WireType::LengthDelimited as u8
        && let Some((payload, after)) = after.split_at_checked(len.into())
    {
        *rest = after;
        return Ok((u32::from(key >> 3), WireType::LengthDelimited, payload));
    }
    split_any_field(rest)
}

fn split_any_field<'a>(rest: &mut &'a [u8]) -> Result<(u32, WireType, &'a [u8]), DecodeError> {
    let (number, wire_type) = decode_key(rest)?;
    let start = *rest;
    skip_field(wire_type, number, rest, DecodeContext::default())?;
    let mut payload = &start[..start.len() - rest.len()];
    if wire_type == WireType::LengthDelimited {
        decode_varint(&mut payload)?;
    }
    Ok((number, wire_type, payload))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fields_cover_the_message() {
        let mut message = vec![0x08, 0x96, 0x01];
        put_message(&mut message, 300, b"abc");
        let found: Vec<_> = fields(&message).map(Result::unwrap).collect();
        assert_eq!(found.iter().map(|field| field.number).collect::<Vec<_>>(), [1, 300]);
        assert_eq!(found[1].payload, b"abc");
        assert_eq!([found[0].raw, found[1].raw].concat(), message);
    }

    #[test]
    fn truncated_field_is_one_error() {
        let message = [0x0a, 0x05, b'a'];
        assert_eq!(fields(&message).map(|field| field.is_err()).collect::<Vec<_>>(), [true]);
    }
}
