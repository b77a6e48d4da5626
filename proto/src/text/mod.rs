//! The protobuf text format (`.pbtxt`), converted to and from wire bytes.

mod lexer;
mod parser;
mod printer;
mod schema;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::fmt;

/// How deeply messages may nest, in text and in wire bytes.
pub const MAX_DEPTH: usize = 100;

/// Converts the text form of the message named `message` (such as `"GraphDef"`) to wire bytes.
///
/// A byte order mark is skipped. So are fields that the schema does not have, with a `tracing` warning.
pub fn parse(message: &str, text: &str) -> Result<Vec<u8>, Error> {
    parser::parse(schema::message_named(message)?, text.strip_prefix('\u{feff}').unwrap_or(text))
}

/// Converts the wire bytes of the message named `message` to ASCII text, laid out as TensorFlow does.
///
/// Fields that the schema does not have are left out, with a `tracing` warning: text has no name for them.
pub fn print(message: &str, bytes: &[u8]) -> Result<String, Error> {
    printer::print(schema::message_named(message)?, bytes)
}

/// Warns of each kind of field that a conversion drops, once, up to a number that can be read.
#[derive(Default)]
struct Dropped(BTreeSet<(&'static str, String)>);

impl Dropped {
    fn is_new(&mut self, message: &'static str, field: impl fmt::Display) -> bool {
        const MOST_WARNINGS: usize = 16;
        self.0.len() < MOST_WARNINGS && self.0.insert((message, field.to_string()))
    }
}

/// Why a conversion failed, and where in the text.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    message: String,
    position: Option<(usize, usize)>,
}

impl Error {
    fn new(message: impl Into<String>) -> Self {
        Self { message: message.into(), position: None }
    }

    /// The line and column of the fault, both counted from 1, if it is in text.
    pub fn position(&self) -> Option<(usize, usize)> {
        self.position
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some((line, column)) = self.position {
            write!(f, "line {line}, column {column}: ")?;
        }
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}
