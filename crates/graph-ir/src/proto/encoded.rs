//! An encoded message that refers to its large tensors, so that nesting it copies none of them.

use std::io::{self, Write};

use bytes::Bytes;
use prost::Message;
use prost::encoding::{WireType, encode_key, encode_varint, encoded_len_varint};

use crate::Result;
use crate::room::{refused, room_for};

/// The most that a field's key and length take.
const LONGEST_HEADER: usize = 15;

/// The bytes of a message, in parts.
#[derive(Clone, Debug, Default)]
pub struct Encoded {
    own: Vec<u8>,
    /// Each lies before the byte of `own` with that index.
    shared: Vec<(usize, Bytes)>,
    shared_len: usize,
}

impl From<Vec<u8>> for Encoded {
    fn from(own: Vec<u8>) -> Self {
        Self { own, ..Self::default() }
    }
}

impl Encoded {
    pub(super) fn of(message: &impl Message) -> Result<Self> {
        let mut own = room_for(message.encoded_len())?;
        message.encode_raw(&mut own);
        Ok(own.into())
    }

    /// The number of bytes.
    pub fn len(&self) -> usize {
        self.own.len() + self.shared_len
    }

    /// Whether there are no bytes.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    fn reserve(&mut self, more: usize) -> Result<()> {
        self.own.try_reserve(more).map_err(|_| refused(self.own.len().saturating_add(more)))
    }

    fn put_header(&mut self, number: u32, len: usize) -> Result<()> {
        self.reserve(LONGEST_HEADER)?;
        encode_key(number, WireType::LengthDelimited, &mut self.own);
        encode_varint(len as u64, &mut self.own);
        Ok(())
    }

    /// Appends fields that are encoded already.
    pub fn put_raw(&mut self, fields: &[u8]) -> Result<()> {
        self.reserve(fields.len())?;
        self.own.extend_from_slice(fields);
        Ok(())
    }

    /// Appends the fields of another message.
    pub fn append(&mut self, other: &Self) -> Result<()> {
        let start = self.own.len();
        self.put_raw(&other.own)?;
        self.shared.extend(other.shared.iter().map(|(position, bytes)| (start + position, bytes.clone())));
        self.shared_len += other.shared_len;
        Ok(())
    }

    /// Appends a field that holds a message.
    pub fn put_message(&mut self, number: u32, message: &Self) -> Result<()> {
        self.put_header(number, message.len())?;
        self.append(message)
    }

    pub(super) fn put_bytes(&mut self, number: u32, payload: &[u8]) -> Result<()> {
        self.put_header(number, payload.len())?;
        self.put_raw(payload)
    }

    /// As `put_bytes`, without a copy.
    pub(super) fn put_shared(&mut self, number: u32, payload: Bytes) -> Result<()> {
        self.put_header(number, payload.len())?;
        self.shared_len += payload.len();
        self.shared.push((self.own.len(), payload));
        Ok(())
    }

    /// Appends one entry of a map from strings to messages or strings.
    pub(super) fn put_map_entry(&mut self, number: u32, key: &str, value: &Self) -> Result<()> {
        let field_len = |len: usize| 1 + encoded_len_varint(len as u64) + len;
        self.put_header(number, field_len(key.len()) + field_len(value.len()))?;
        self.put_bytes(1, key.as_bytes())?;
        self.put_message(2, value)
    }

    /// Writes the bytes. The tensors go to `out` from where they lie.
    pub fn write_to(&self, out: &mut impl Write) -> io::Result<()> {
        let mut written = 0;
        for (position, bytes) in &self.shared {
            out.write_all(&self.own[written..*position])?;
            out.write_all(bytes)?;
            written = *position;
        }
        out.write_all(&self.own[written..])
    }

    /// The bytes in one piece.
    pub fn into_vec(self) -> Result<Vec<u8>> {
        if self.shared.is_empty() {
            return Ok(self.own);
        }
        let mut whole = room_for(self.len())?;
        self.write_to(&mut whole).map_err(|_| refused(self.len()))?;
        Ok(whole)
    }
}
