//! Text to wire bytes, in one pass.

use prost::encoding::{WireType, encode_key, encode_varint};

use super::lexer::Lexer;
use super::schema::{Field, Kind, Message, enum_at, message_at};
use super::{Dropped, Error, MAX_DEPTH};

/// Stands for the type of a message that the schema does not have: all of its fields are skipped.
static UNKNOWN: Message = Message { name: "", is_map_entry: false, fields: &[] };

pub(super) fn parse(message: &Message, text: &str) -> Result<Vec<u8>, Error> {
    let mut parser = Parser { lexer: Lexer::new(text), out: Vec::new(), depth: 0, dropped: Dropped::default() };
    parser.fields(message, None)?;
    Ok(parser.out)
}

struct Parser<'a> {
    lexer: Lexer<'a>,
    out: Vec<u8>,
    depth: usize,
    dropped: Dropped,
}

impl Parser<'_> {
    /// Parses fields up to the bracket `close`, or to the end of the text.
    fn fields(&mut self, message: &Message, close: Option<u8>) -> Result<(), Error> {
        let mut set: Vec<&Field> = Vec::new();
        while self.lexer.peek() != close {
            let start = self.lexer.offset();
            if let (None, Some(close)) = (self.lexer.peek(), close) {
                return self.lexer.expect(close);
            }
            let field = self.field_name(message)?;
            if let Some(field) = field {
                let rivals = |other: &&&Field| {
                    other.number == field.number || (field.oneof.is_some() && other.oneof == field.oneof)
                };
                if let Some(other) = set.iter().find(rivals) {
                    let fault = format!(
                        "\"{}\" cannot be set, since this {} already has \"{}\"",
                        field.name, message.name, other.name
                    );
                    return Err(self.lexer.error_at(start, fault));
                }
            }
            let is_set = self.values(field)?;
            set.extend(field.filter(|field| !field.repeated && (is_set || field.oneof.is_some())));
            let _ = self.lexer.eat(b';') || self.lexer.eat(b',');
        }
        close.map_or(Ok(()), |close| self.lexer.expect(close))
    }

    fn field_name(&mut self, message: &Message) -> Result<Option<&'static Field>, Error> {
        let start = self.lexer.offset();
        if self.lexer.eat(b'[') {
            // An extension, or the type URL of an expanded `Any`.
            while !self.lexer.eat(b']') {
                self.lexer.eat(b'/');
                self.lexer.word("a type name")?;
            }
            self.warn_of_unknown(message, "[...]", start);
            return Ok(None);
        }
        let name = self.lexer.word("a field name")?;
        let field = message.fields.iter().find(|field| field.name == name);
        if field.is_none() {
            self.warn_of_unknown(message, name, start);
        }
        Ok(field)
    }

    fn warn_of_unknown(&mut self, message: &Message, name: &str, offset: usize) {
        if !message.name.is_empty() && self.dropped.is_new(message.name, name) {
            let text = format!("{} has no field \"{name:.40}\" that tfgraph knows, so it is skipped", message.name);
            tracing::warn!("{}", self.lexer.error_at(offset, text));
        }
    }

    /// Parses what follows a field's name, and returns whether that is more than the field's default.
    fn values(&mut self, field: Option<&Field>) -> Result<bool, Error> {
        let needs_colon = match field {
            Some(field) => !matches!(field.kind, Kind::Message(_)),
            None => !matches!(self.lexer.peek(), Some(b'{' | b'<' | b'[')),
        };
        if needs_colon {
            self.lexer.expect(b':')?;
        } else {
            self.lexer.eat(b':');
        }
        if field.is_some_and(|field| !field.repeated) || !self.lexer.eat(b'[') {
            return self.value(field);
        }
        if !self.lexer.eat(b']') {
            self.value(field)?;
            while !self.lexer.eat(b']') {
                self.lexer.expect(b',')?;
                self.value(field)?;
            }
        }
        Ok(true)
    }

    fn value(&mut self, field: Option<&Field>) -> Result<bool, Error> {
        let Some(field) = field else { return self.skip_value().map(|()| false) };
        let wire_type = field.kind.wire_type();
        encode_key(field.number, wire_type, &mut self.out);
        if wire_type != WireType::LengthDelimited {
            let bits = self.scalar(field)?;
            match wire_type {
                WireType::ThirtyTwoBit => self.out.extend((bits as u32).to_le_bytes()),
                WireType::SixtyFourBit => self.out.extend(bits.to_le_bytes()),
                _ => encode_varint(bits, &mut self.out),
            }
            return Ok(bits != 0);
        }

        // Most lengths fit one byte. A longer one shifts the body, which happens at most MAX_DEPTH times to a byte.
        self.out.push(0);
        let (body, text_start) = (self.out.len(), self.lexer.offset());
        match field.kind {
            Kind::Message(index) => self.message(message_at(index))?,
            _ => self.lexer.string(&mut self.out)?,
        }
        if field.kind == Kind::String && str::from_utf8(&self.out[body..]).is_err() {
            return Err(self.lexer.error_at(text_start, format!("\"{}\" is not valid UTF-8", field.name)));
        }
        let len = self.out.len() - body;
        let mut prefix = [0; 10];
        encode_varint(len as u64, &mut &mut prefix[..]);
        self.out.splice(body - 1..body, prefix[..prost::length_delimiter_len(len)].iter().copied());
        Ok(len > 0 || matches!(field.kind, Kind::Message(_)))
    }

    fn message(&mut self, message: &Message) -> Result<(), Error> {
        if self.depth == MAX_DEPTH {
            let fault = format!("messages are nested deeper than the limit of {MAX_DEPTH}");
            return Err(self.lexer.error_at(self.lexer.offset(), fault));
        }
        let close = if self.lexer.eat(b'<') { b'>' } else { self.lexer.expect(b'{').map(|()| b'}')? };
        self.depth += 1;
        self.fields(message, Some(close))?;
        self.depth -= 1;
        Ok(())
    }

    fn skip_value(&mut self) -> Result<(), Error> {
        if matches!(self.lexer.peek(), Some(b'{' | b'<')) {
            self.message(&UNKNOWN)
        } else if self.lexer.at_string() {
            self.lexer.string(&mut Vec::new())
        } else {
            self.lexer.eat(b'-');
            self.lexer.word("a value").map(drop)
        }
    }

    /// Parses a number, bool or enum into the bits that go on the wire.
    fn scalar(&mut self, field: &Field) -> Result<u64, Error> {
        let start = self.lexer.offset();
        let negative = self.lexer.eat(b'-');
        let word = self.lexer.word("a value")?;
        let integer = || magnitude(word).map(|value| if negative { -i128::from(value) } else { value.into() });
        let int32 = || integer().and_then(|value| i32::try_from(value).ok());
        let int64 = || integer().and_then(|value| i64::try_from(value).ok());
        let float = || float(word).map(|value| if negative { -value } else { value });
        let (bits, expected) = match field.kind {
            Kind::Bool => match (negative, word) {
                (false, "true" | "True" | "t" | "1") => (Some(1), ""),
                (false, "false" | "False" | "f" | "0") => (Some(0), ""),
                _ => (None, "bool"),
            },
            Kind::Int32 => (int32().map(|value| value as u64), "int32"),
            Kind::Int64 => (int64().map(|value| value as u64), "int64"),
            Kind::Sint64 => (int64().map(|value| ((value << 1) ^ (value >> 63)) as u64), "int64"),
            Kind::Uint32 | Kind::Fixed32 => {
                (integer().and_then(|value| u32::try_from(value).ok()).map(u64::from), "uint32")
            }
            Kind::Uint64 | Kind::Fixed64 => (integer().and_then(|value| u64::try_from(value).ok()), "uint64"),
            Kind::Float => (float().map(|value| (value as f32).to_bits().into()), "float"),
            Kind::Double => (float().map(f64::to_bits), "double"),
            Kind::Enum(index) => {
                let item = enum_at(index);
                let named = item.values.iter().find(|(name, _)| !negative && *name == word).map(|&(_, value)| value);
                (named.or_else(int32).map(|value| value as u64), item.name)
            }
            Kind::String | Kind::Bytes | Kind::Message(_) => unreachable!("length-delimited values are not scalars"),
        };
        bits.ok_or_else(|| {
            let sign = if negative { "-" } else { "" };
            self.lexer
                .error_at(start, format!("{sign}{word:.40} is not a valid {expected}, as \"{}\" needs", field.name))
        })
    }
}

/// Reads a decimal, hexadecimal or octal integer.
fn magnitude(word: &str) -> Option<u64> {
    match word.as_bytes() {
        [b'0', b'x' | b'X', ..] => u64::from_str_radix(&word[2..], 16).ok(),
        [b'0', _, ..] => u64::from_str_radix(word, 8).ok(),
        _ => word.parse().ok(),
    }
}

fn float(word: &str) -> Option<f64> {
    word.parse().ok().or_else(|| word.strip_suffix(['f', 'F'])?.parse().ok())
}
