//! A string in quotes, as Python, JSON and compact text write it.

use anyhow::{Context, Result, bail, ensure};

/// Whether such a string comes first in `text`.
pub(super) fn starts(text: &str) -> bool {
    text.strip_prefix(['b', 'u']).unwrap_or(text).starts_with(['\'', '"'])
}

/// Takes the string that [`starts`] `text`, and gives its bytes.
pub(super) fn take(text: &mut &str) -> Result<Vec<u8>> {
    let is_bytes = text.starts_with('b');
    let opened = text.trim_start_matches(['b', 'u']);
    let quote = if opened.starts_with('"') { b'"' } else { b'\'' };
    let (mut len, mut has_apostrophe) = (1, false);
    loop {
        match opened.as_bytes().get(len) {
            None => bail!("a string lacks its closing {}", char::from(quote)),
            Some(&byte) if byte == quote => break,
            Some(b'\\') => len += 1,
            Some(byte) => has_apostrophe |= *byte == b'\'',
        }
        len += 1;
    }
    // `\xe9` is a character to Python and a byte to compact text. Python uses double quotes only around a bare
    // apostrophe, which compact text never writes.
    let is_compact = quote == b'"' && !has_apostrophe;
    let bytes = unescape(&opened[1..len], is_bytes || is_compact)?;
    *text = &opened[len + 1..];
    Ok(bytes)
}

fn unescape(mut rest: &str, has_byte_escapes: bool) -> Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(rest.len());
    while let Some((plain, escape)) = rest.split_once('\\') {
        bytes.extend(plain.as_bytes());
        let mut after = escape.chars();
        let letter = after.next().unwrap_or_default();
        rest = after.as_str();
        let code = match letter {
            '\\' | '\'' | '"' | '`' | '/' => letter.into(),
            'b' => 8,
            't' => 9,
            'n' => 10,
            'f' => 12,
            'r' => 13,
            'x' => hexadecimal(&mut rest, 2)?,
            'u' => utf16_character(&mut rest)?,
            'U' => hexadecimal(&mut rest, 8)?,
            _ => bail!("a string has the unknown escape \\{letter}; a backslash is written twice"),
        };
        if letter == 'x' && has_byte_escapes {
            bytes.push(code as u8);
        } else {
            let character =
                char::from_u32(code).with_context(|| format!("a string has U+{code:X}, which is no character"))?;
            bytes.extend(character.encode_utf8(&mut [0; 4]).as_bytes());
        }
    }
    bytes.extend(rest.as_bytes());
    Ok(bytes)
}

fn hexadecimal(rest: &mut &str, count: usize) -> Result<u32> {
    let split = rest.split_at_checked(count).filter(|(digits, _)| digits.bytes().all(|byte| byte.is_ascii_hexdigit()));
    let (digits, later) =
        split.with_context(|| format!("an escape in a string lacks its {count} hexadecimal digits"))?;
    *rest = later;
    Ok(u32::from_str_radix(digits, 16)?)
}

/// JSON writes a character beyond U+FFFF as two escapes.
fn utf16_character(rest: &mut &str) -> Result<u32> {
    let high = hexadecimal(rest, 4)?;
    let (0xD800..0xDC00, Some(later)) = (high, rest.strip_prefix("\\u")) else { return Ok(high) };
    *rest = later;
    let low = hexadecimal(rest, 4)?;
    ensure!((0xDC00..0xE000).contains(&low), "a string has U+{high:X}, which is no character");
    Ok(0x10000 + ((high - 0xD800) << 10) + (low - 0xDC00))
}
