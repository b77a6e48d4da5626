//! A cursor over compact text.

use crate::{Error, Result, invalid_argument};

/// Bounds the parser's recursion.
const MAX_DEPTH: usize = 32;

pub(super) fn is_word_char(c: char) -> bool {
    c.is_ascii_alphanumeric() || matches!(c, '_' | '/' | '.' | '-' | '+')
}

fn is_line_end(c: char) -> bool {
    matches!(c, '\n' | '\r')
}

#[derive(Clone, Copy)]
pub(super) struct Cursor<'a> {
    source: &'a str,
    rest: &'a str,
    depth: usize,
}

impl<'a> Cursor<'a> {
    pub(super) fn new(source: &'a str) -> Self {
        Self { source, rest: source.trim_start_matches('\u{feff}'), depth: 0 }
    }

    /// Names the line and column that the cursor is at.
    pub(super) fn locate(&self, error: Error) -> Error {
        let before = &self.source[..self.source.len() - self.rest.len()];
        let column = before.rsplit('\n').next().unwrap_or_default().chars().count() + 1;
        error.about(format_args!("line {}, column {column}", before.matches('\n').count() + 1))
    }

    pub(super) fn expected(&mut self, what: &str) -> Error {
        match self.peek() {
            None => invalid_argument!("expected {what}, but the text ends"),
            Some(_) => {
                let found: String = self.rest.chars().take_while(|&c| !is_line_end(c)).take(20).collect();
                invalid_argument!("expected {what}, but found {found:?}")
            }
        }
    }

    /// The next character that is not space or comment. Inside brackets, line ends are space.
    pub(super) fn peek(&mut self) -> Option<char> {
        loop {
            let in_brackets = self.depth > 0;
            self.rest = self.rest.trim_start_matches(|c: char| c.is_whitespace() && (in_brackets || !is_line_end(c)));
            if !self.rest.starts_with('#') {
                return self.rest.chars().next();
            }
            self.rest = self.rest.trim_start_matches(|c| !is_line_end(c));
        }
    }

    /// Whether `c` comes next, with no space before it.
    pub(super) fn touches(&self, c: char) -> bool {
        self.rest.starts_with(c)
    }

    pub(super) fn eat(&mut self, token: &str) -> bool {
        self.peek();
        self.rest.strip_prefix(token).map(|rest| self.rest = rest).is_some()
    }

    pub(super) fn expect(&mut self, token: &str) -> Result<()> {
        if self.eat(token) { Ok(()) } else { Err(self.expected(&format!("{token:?}"))) }
    }

    pub(super) fn peek_word(&mut self) -> &'a str {
        self.peek();
        &self.rest[..self.rest.find(|c| !is_word_char(c)).unwrap_or(self.rest.len())]
    }

    pub(super) fn word(&mut self) -> Result<&'a str> {
        let word = self.peek_word();
        self.rest = &self.rest[word.len()..];
        if word.is_empty() { Err(self.expected("a name or number")) } else { Ok(word) }
    }

    pub(super) fn eat_word(&mut self, word: &str) -> bool {
        self.peek_word() == word && self.eat(word)
    }

    /// Takes a keyword, unless it is used as the name on the left of `=`.
    pub(super) fn eat_keyword(&mut self, keyword: &str) -> bool {
        let mut ahead = *self;
        ahead.eat_word(keyword) && ahead.peek() != Some('=') && self.eat(keyword)
    }

    /// A word, or any text between backquotes.
    pub(super) fn name(&mut self) -> Result<String> {
        if self.peek() != Some('`') {
            return self.word().map(str::to_owned);
        }
        String::from_utf8(self.quoted("`")?).map_err(|_| invalid_argument!("a name is not UTF-8"))
    }

    pub(super) fn quoted(&mut self, quote: &str) -> Result<Vec<u8>> {
        self.expect(quote)?;
        let (mut bytes, mut rest) = (Vec::new(), self.rest.as_bytes());
        loop {
            let (byte, len) = match *rest {
                [byte, ..] if [byte] == quote.as_bytes() => break,
                [] | [b'\n', ..] => return Err(invalid_argument!("this {quote} is not closed on its line")),
                [b'\\', b'n', ..] => (b'\n', 2),
                [b'\\', b'r', ..] => (b'\r', 2),
                [b'\\', b't', ..] => (b'\t', 2),
                [b'\\', byte @ (b'\\' | b'"' | b'\'' | b'`'), ..] => (byte, 2),
                [b'\\', b'x', high, low, ..] if high.is_ascii_hexdigit() && low.is_ascii_hexdigit() => {
                    let digit = |byte: u8| char::from(byte).to_digit(16).unwrap_or(0) as u8;
                    (digit(high) << 4 | digit(low), 4)
                }
                [b'\\', ..] => return Err(invalid_argument!("a string has an unknown escape")),
                [byte, ..] => (byte, 1),
            };
            bytes.push(byte);
            rest = &rest[len..];
        }
        self.rest = &self.rest[self.rest.len() - rest.len() + 1..];
        Ok(bytes)
    }

    /// Items between brackets, separated by commas.
    pub(super) fn list<T>(
        &mut self,
        [open, close]: [&str; 2],
        mut item: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<Vec<T>> {
        self.expect(open)?;
        self.depth += 1;
        crate::require!(self.depth <= MAX_DEPTH, "brackets nest deeper than the limit of {MAX_DEPTH}");
        let mut items = Vec::new();
        while !self.eat(close) {
            items.push(item(self)?);
            if !self.eat(",") && !self.rest.starts_with(close) {
                return Err(self.expected(&format!("\",\" or {close:?}")));
            }
        }
        self.depth -= 1;
        Ok(items)
    }

    /// Skips empty lines, and says whether any text is left.
    pub(super) fn next_statement(&mut self) -> bool {
        while self.eat("\n") || self.eat("\r") || self.eat(";") {}
        self.peek().is_some()
    }

    pub(super) fn at_statement_end(&mut self) -> bool {
        matches!(self.peek(), None | Some('\n' | '\r' | ';' | '}'))
    }
}
