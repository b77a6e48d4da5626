//! Tokens of the text format: words, punctuation and quoted strings.

use super::Error;

pub(super) struct Lexer<'a> {
    text: &'a str,
    /// Always at a token or at the end, between calls.
    offset: usize,
}

impl<'a> Lexer<'a> {
    pub(super) fn new(text: &'a str) -> Self {
        let mut lexer = Self { text, offset: 0 };
        lexer.advance(0);
        lexer
    }

    pub(super) fn offset(&self) -> usize {
        self.offset
    }

    pub(super) fn peek(&self) -> Option<u8> {
        self.rest().first().copied()
    }

    pub(super) fn at_string(&self) -> bool {
        matches!(self.peek(), Some(b'"' | b'\''))
    }

    pub(super) fn eat(&mut self, symbol: u8) -> bool {
        let found = self.peek() == Some(symbol);
        if found {
            self.advance(1);
        }
        found
    }

    pub(super) fn expect(&mut self, symbol: u8) -> Result<(), Error> {
        if self.eat(symbol) { Ok(()) } else { Err(self.expected(&format!("\"{}\"", char::from(symbol)))) }
    }

    /// Takes an identifier or a number without its sign; `what` names it in the error.
    pub(super) fn word(&mut self, what: &str) -> Result<&'a str, Error> {
        let word = self.peek_word();
        if word.is_empty() {
            return Err(self.expected(what));
        }
        self.advance(word.len());
        Ok(word)
    }

    /// Appends the bytes of one or more adjacent string literals.
    pub(super) fn string(&mut self, out: &mut Vec<u8>) -> Result<(), Error> {
        if !self.at_string() {
            return Err(self.expected("a quoted string"));
        }
        while let Some(quote @ (b'"' | b'\'')) = self.peek() {
            let start = self.offset;
            self.offset += 1;
            loop {
                let rest = self.rest();
                let plain = rest.iter().position(|&byte| byte == quote || byte == b'\\' || byte == b'\n');
                let Some(plain) = plain else {
                    return Err(self.error_at(start, "the string is still open at the end of the file"));
                };
                out.extend_from_slice(&rest[..plain]);
                self.offset += plain + 1;
                match rest[plain] {
                    b'\\' => {
                        let escape = self.offset - 1;
                        self.escape(out).ok_or_else(|| self.error_at(escape, "invalid escape sequence"))?;
                    }
                    b'\n' => return Err(self.error_at(start, "the string is still open at the end of the line")),
                    _ => break,
                }
            }
            self.advance(0);
        }
        Ok(())
    }

    pub(super) fn expected(&self, what: &str) -> Error {
        let found = match (self.text[self.offset..].chars().next(), self.peek_word()) {
            (None, _) => "the end of the file".to_owned(),
            (Some(symbol), "") => format!("{:?}", symbol.to_string()),
            (_, word) => format!("\"{word:.40}\""),
        };
        self.error_at(self.offset, format!("expected {what}, found {found}"))
    }

    pub(super) fn error_at(&self, offset: usize, message: impl Into<String>) -> Error {
        let before = &self.text[..offset];
        let line = before.matches('\n').count() + 1;
        let column = before.chars().rev().take_while(|&c| c != '\n').count() + 1;
        Error { message: message.into(), position: Some((line, column)) }
    }

    fn rest(&self) -> &'a [u8] {
        &self.text.as_bytes()[self.offset..]
    }

    fn peek_word(&self) -> &'a str {
        let rest = self.rest();
        let is_decimal = matches!(rest, [b'0'..=b'9' | b'.', ..]) && !matches!(rest, [_, b'x' | b'X', ..]);
        let continues = |i: usize| match rest[i] {
            b'+' | b'-' => is_decimal && matches!(rest[i - 1], b'e' | b'E'),
            byte => byte.is_ascii_alphanumeric() || byte == b'_' || byte == b'.',
        };
        let len = (0..rest.len()).find(|&i| !continues(i)).unwrap_or(rest.len());
        &self.text[self.offset..self.offset + len]
    }

    /// Steps over `len` bytes, then over white space and comments.
    fn advance(&mut self, len: usize) {
        self.offset += len;
        loop {
            match self.peek() {
                Some(b' ' | b'\t'..=b'\r') => self.offset += 1,
                Some(b'#') => self.offset += self.rest().iter().take_while(|byte| !b"\r\n".contains(byte)).count(),
                _ => return,
            }
        }
    }

    fn digits(&mut self, radix: u32, min: usize, max: usize) -> Option<u32> {
        let (mut value, mut count) = (0, 0);
        for digit in self.rest().iter().take(max).map_while(|&byte| char::from(byte).to_digit(radix)) {
            value = value * radix + digit;
            count += 1;
        }
        self.offset += count;
        (count >= min).then_some(value)
    }

    /// Decodes what follows a backslash.
    fn escape(&mut self, out: &mut Vec<u8>) -> Option<()> {
        let letter = self.peek()?;
        if letter.is_ascii_digit() {
            out.push(self.digits(8, 1, 3)? as u8);
            return Some(());
        }
        self.offset += 1;
        let byte = match letter {
            b'a' => 7,
            b'b' => 8,
            b'f' => 12,
            b'n' => b'\n',
            b'r' => b'\r',
            b't' => b'\t',
            b'v' => 11,
            b'\\' | b'\'' | b'"' | b'?' => letter,
            b'x' | b'X' => self.digits(16, 1, 2)? as u8,
            b'u' | b'U' => {
                let len = if letter == b'u' { 4 } else { 8 };
                let mut code = self.digits(16, len, len)?;
                if (0xd800..0xdc00).contains(&code) && self.rest().starts_with(b"\\u") {
                    self.offset += 2;
                    let pair = [code as u16, self.digits(16, 4, 4)? as u16];
                    code = char::decode_utf16(pair).next()?.ok()?.into();
                }
                out.extend_from_slice(char::from_u32(code)?.encode_utf8(&mut [0; 4]).as_bytes());
                return Some(());
            }
            _ => return None,
        };
        out.push(byte);
        Some(())
    }
}
