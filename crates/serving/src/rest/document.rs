//! A request's JSON, checked and cut into its members. No tree is built, so memory grows only with the tensors.

use base64::Engine;
use base64::alphabet::STANDARD;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use bytes::Bytes;
use jiter::{Jiter, JiterError, JiterErrorType, JsonErrorType, Peek};
use tfgraph_graph_ir::{Error, Result, invalid_argument, require};

/// Written with padding, and read with or without.
pub(super) const BASE64: GeneralPurpose = GeneralPurpose::new(
    &STANDARD,
    GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent),
);

/// The members that some request may have. Others are skipped.
const MEMBERS: [&str; 5] = ["signature_name", "instances", "inputs", "examples", "context"];

pub(super) struct Document<'a>([Option<&'a [u8]>; MEMBERS.len()]);

/// A place in JSON that is known to be well-formed, and no more than 200 levels deep.
#[derive(Clone)]
pub(super) struct Cursor<'a>(pub(super) Jiter<'a>);

pub(super) fn malformed(error: JiterError) -> Error {
    match error.error_type {
        JiterErrorType::JsonError(JsonErrorType::ExpectedSomeValue | JsonErrorType::ExpectedSomeIdent) => {
            invalid_argument!("JSON Parse error: Invalid value. at offset: {}", error.index)
        }
        cause => invalid_argument!("JSON Parse error: {cause} at offset: {}", error.index),
    }
}

impl<'a> Document<'a> {
    pub(super) fn parse(body: &'a [u8]) -> Result<Self> {
        let body = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
        require!(!body.trim_ascii().is_empty(), "JSON Parse error: The document is empty");
        let mut cursor = Cursor::new(body);
        if cursor.peek()? != Peek::Object {
            return Err(invalid_argument!("{} Is not object", cursor.describe()?));
        }
        let mut members = [None; MEMBERS.len()];
        cursor.members(|key, cursor| {
            let value = cursor.skip()?;
            if let Some(index) = MEMBERS.iter().position(|&known| known == key) {
                members[index].get_or_insert(value);
            }
            Ok(())
        })?;
        cursor.0.finish().map_err(malformed)?;
        Ok(Self(members))
    }

    pub(super) fn member(&self, key: &str) -> Option<Cursor<'a>> {
        self.0[MEMBERS.iter().position(|&known| known == key)?].map(Cursor::new)
    }

    pub(super) fn signature_name(&self) -> Result<String> {
        let Some(mut name) = self.member("signature_name") else { return Ok(String::new()) };
        require!(name.peek()? == Peek::String, "{}. 'signature_name' key must be a string value.", name.describe()?);
        Ok(name.0.known_str().map_err(malformed)?.into())
    }
}

impl<'a> Cursor<'a> {
    fn new(json: &'a [u8]) -> Self {
        Self(Jiter::new(json).with_allow_inf_nan())
    }

    pub(super) fn peek(&mut self) -> Result<Peek> {
        self.0.peek().map_err(malformed)
    }

    /// Passes over a value, and gives its text.
    pub(super) fn skip(&mut self) -> Result<&'a [u8]> {
        let peek = self.peek()?;
        let start = self.0.current_index();
        self.0.known_skip(peek).map_err(malformed)?;
        Ok(self.0.slice_to_current(start))
    }

    /// The next value for an error message.
    pub(super) fn describe(&self) -> Result<String> {
        const LONGEST: usize = 80;
        let text = self.clone().skip()?;
        let kind = match Peek::new(text[0]) {
            Peek::Null => "Null",
            Peek::True => "True",
            Peek::False => "False",
            Peek::String => "String",
            Peek::Array => "Array",
            Peek::Object => "Object",
            _ => "Number",
        };
        let ending = if text.len() > LONGEST { "..." } else { "" };
        Ok(format!("JSON Value: {}{ending} Type: {kind}", String::from_utf8_lossy(&text[..text.len().min(LONGEST)])))
    }

    /// Has `read` take each item of the list that is next, and counts them.
    pub(super) fn items(&mut self, mut read: impl FnMut(usize, &mut Self) -> Result<()>) -> Result<usize> {
        let mut count = 0;
        let mut item = self.0.next_array().map_err(malformed)?;
        while item.is_some() {
            read(count, self)?;
            count += 1;
            item = self.0.array_step().map_err(malformed)?;
        }
        Ok(count)
    }

    /// Has `read` take each value of the object that is next.
    pub(super) fn members(&mut self, mut read: impl FnMut(&str, &mut Self) -> Result<()>) -> Result<()> {
        let mut key = String::new();
        let mut next = self.0.next_object().map_err(malformed)?;
        while let Some(text) = next {
            text.clone_into(&mut key);
            read(&key, self)?;
            next = self.0.next_key().map_err(malformed)?;
        }
        Ok(())
    }

    /// Whether `{"b64": "..."}` is next.
    pub(super) fn is_binary(&self) -> bool {
        let mut ahead = self.0.clone();
        let has_key = ahead.next_object().is_ok_and(|key| key == Some("b64"));
        has_key && ahead.peek() == Ok(Peek::String) && ahead.next_skip().is_ok() && ahead.next_key() == Ok(None)
    }

    /// Whether an object is next that is not a binary string.
    pub(super) fn is_record(&mut self) -> Result<bool> {
        Ok(self.peek()? == Peek::Object && !self.is_binary())
    }

    /// Takes a plain or binary string, if one is next.
    pub(super) fn string(&mut self) -> Result<Option<Bytes>> {
        if self.peek()? == Peek::String {
            return Ok(Some(Bytes::copy_from_slice(self.0.known_str().map_err(malformed)?.as_bytes())));
        }
        if !self.is_binary() {
            return Ok(None);
        }
        let mut decoded = Vec::new();
        self.members(|_, cursor| {
            // Tools that wrap their lines leave newlines in it.
            let mut text = cursor.0.next_str().map_err(malformed)?.as_bytes().to_vec();
            text.retain(|byte| !byte.is_ascii_whitespace());
            BASE64.decode_vec(text, &mut decoded).map_err(|cause| invalid_argument!("Unable to base64 decode: {cause}"))
        })?;
        Ok(Some(decoded.into()))
    }

    /// Takes a number, if one is next, and gives its text.
    pub(super) fn number(&mut self) -> Result<Option<&'a str>> {
        if !self.peek()?.is_num() {
            return Ok(None);
        }
        Ok(str::from_utf8(self.skip()?).ok())
    }
}
