//! Wire bytes to text.

use std::fmt::{LowerExp, Write};
use std::str::FromStr;

use prost::DecodeError;
use prost::encoding::{WireType, decode_varint};

use super::schema::{Field, Kind, Message, enum_at, message_at};
use super::{Dropped, Error, MAX_DEPTH};
use crate::wire::split_field;

pub(super) fn print(message: &Message, bytes: &[u8]) -> Result<String, Error> {
    let mut printer = Printer { out: String::new(), depth: 0, dropped: Dropped::default() };
    printer.fields(message, &[bytes])?;
    Ok(printer.out)
}

fn malformed(error: DecodeError) -> Error {
    Error::new(error.to_string())
}

struct Printer {
    out: String,
    depth: usize,
    dropped: Dropped,
}

impl Printer {
    /// Prints one message. The wire format lets a message come in several `parts`, which are merged.
    fn fields(&mut self, message: &Message, parts: &[&[u8]]) -> Result<(), Error> {
        let mut found = Vec::new();
        for mut rest in parts.iter().copied() {
            while !rest.is_empty() {
                found.push(split_field(&mut rest).map_err(malformed)?);
            }
        }
        for &(number, ..) in &found {
            if message.fields.iter().all(|field| field.number != number) && self.dropped.is_new(message.name, number) {
                tracing::warn!(
                    "the text leaves out field {number} of {}, whose name tfgraph does not know",
                    message.name
                );
            }
        }
        for field in message.fields {
            let mut payloads = Vec::new();
            for &(_, wire_type, payload) in found.iter().filter(|(number, ..)| *number == field.number) {
                if wire_type != field.kind.wire_type() && !(field.repeated && wire_type == WireType::LengthDelimited) {
                    return Err(Error::new(format!("{}.{} has the wrong wire type", message.name, field.name)));
                }
                payloads.push(payload);
            }
            if payloads.is_empty() && message.is_map_entry {
                let is_scalar = field.kind.wire_type() != WireType::LengthDelimited;
                if is_scalar {
                    self.scalar(field, 0);
                    continue;
                }
                payloads.push(&[]);
            }
            self.field(field, payloads)?;
        }
        Ok(())
    }

    fn field(&mut self, field: &Field, mut payloads: Vec<&[u8]>) -> Result<(), Error> {
        match field.kind {
            _ if payloads.is_empty() => Ok(()),
            Kind::Message(index) if !field.repeated => self.message(field, message_at(index), &payloads),
            Kind::Message(index) => {
                let message = message_at(index);
                if message.is_map_entry {
                    payloads.sort_by_cached_key(|entry| map_key(entry));
                }
                payloads.iter().try_for_each(|&payload| self.message(field, message, &[payload]))
            }
            _ if !field.repeated => self.values(field, payloads[payloads.len() - 1]),
            _ => payloads.iter().try_for_each(|payload| self.values(field, payload)),
        }
    }

    fn message(&mut self, field: &Field, message: &Message, parts: &[&[u8]]) -> Result<(), Error> {
        if self.depth == MAX_DEPTH {
            return Err(Error::new(format!("messages are nested deeper than the limit of {MAX_DEPTH}")));
        }
        self.start_line(field.name, " {\n");
        self.depth += 1;
        self.fields(message, parts)?;
        self.depth -= 1;
        self.start_line("}", "\n");
        Ok(())
    }

    /// Prints a string, a scalar or a packed list of scalars.
    fn values(&mut self, field: &Field, mut payload: &[u8]) -> Result<(), Error> {
        let wire_type = field.kind.wire_type();
        if wire_type == WireType::LengthDelimited {
            self.string(field, payload);
            return Ok(());
        }
        while !payload.is_empty() {
            let bits = if wire_type == WireType::Varint {
                decode_varint(&mut payload).map_err(malformed)?
            } else {
                let width = if wire_type == WireType::ThirtyTwoBit { 4 } else { 8 };
                let bytes =
                    payload.split_off(..width).ok_or_else(|| Error::new(format!("\"{}\" is cut short", field.name)))?;
                bytes.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte))
            };
            self.scalar(field, bits);
        }
        Ok(())
    }

    fn string(&mut self, field: &Field, bytes: &[u8]) {
        self.start_line(field.name, ": \"");
        for &byte in bytes {
            match byte {
                b'\n' | b'\r' | b'\t' | b' '..=b'~' => self.out.extend(byte.escape_ascii().map(char::from)),
                _ => self
                    .out
                    .extend([b'\\', b'0' + (byte >> 6), b'0' + (byte >> 3 & 7), b'0' + (byte & 7)].map(char::from)),
            }
        }
        self.out.push_str("\"\n");
    }

    fn scalar(&mut self, field: &Field, bits: u64) {
        self.start_line(field.name, ": ");
        let out = &mut self.out;
        // Writing to a String cannot fail.
        let _ = match field.kind {
            Kind::Bool => writeln!(out, "{}", bits != 0),
            Kind::Int32 => writeln!(out, "{}", bits as i32),
            Kind::Int64 => writeln!(out, "{}", bits as i64),
            Kind::Sint64 => writeln!(out, "{}", (bits >> 1) as i64 ^ -((bits & 1) as i64)),
            Kind::Uint32 => writeln!(out, "{}", bits as u32),
            Kind::Float => writeln!(out, "{}", float(f32::from_bits(bits as u32), 6, 9)),
            Kind::Double => writeln!(out, "{}", float(f64::from_bits(bits), 15, 17)),
            Kind::Enum(index) => match enum_at(index).values.iter().find(|&&(_, value)| value == bits as i32) {
                Some((name, _)) => writeln!(out, "{name}"),
                None => writeln!(out, "{}", bits as i32),
            },
            _ => writeln!(out, "{bits}"),
        };
    }

    fn start_line(&mut self, first: &str, second: &str) {
        self.out.extend(std::iter::repeat_n("  ", self.depth).chain([first, second]));
    }
}

/// What a map entry sorts by: its key as a number or as bytes.
fn map_key(mut entry: &[u8]) -> (u64, &[u8]) {
    while let Ok((number, wire_type, mut payload)) = split_field(&mut entry) {
        match (number, wire_type) {
            (1, WireType::Varint) => return (decode_varint(&mut payload).unwrap_or(0), &[]),
            (1, WireType::SixtyFourBit) => return (payload.try_into().map_or(0, u64::from_le_bytes), &[]),
            (1, _) => return (0, payload),
            _ => {}
        }
    }
    (0, &[])
}

/// Formats as C's `%g` with `short` digits if they read back as `value`, and otherwise with `exact` digits.
fn float<F: LowerExp + FromStr + PartialEq>(value: F, short: usize, exact: usize) -> String {
    let mut digits = short;
    let mut text = format!("{value:.*e}", digits - 1);
    if !text.parse::<F>().is_ok_and(|read| read == value) {
        digits = exact;
        text = format!("{value:.*e}", digits - 1);
    }
    let Some((mantissa, Ok(exponent))) =
        text.split_once('e').map(|(mantissa, exponent)| (mantissa, exponent.parse::<i32>()))
    else {
        return text.to_lowercase();
    };
    let trim = |number: &str| number.trim_end_matches('0').trim_end_matches('.').to_owned();
    if exponent < -4 || exponent >= digits as i32 {
        return format!("{}e{exponent:+03}", trim(mantissa));
    }
    let (sign, mantissa) = mantissa.split_at(usize::from(mantissa.starts_with('-')));
    let mut fixed = "0".repeat(exponent.min(0).unsigned_abs() as usize) + &mantissa.replace('.', "");
    fixed.insert(exponent.max(0) as usize + 1, '.');
    format!("{sign}{}", trim(&fixed))
}
