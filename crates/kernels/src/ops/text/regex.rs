//! Regular expressions in RE2's syntax.

use std::fmt::Write;
use std::sync::{Arc, Mutex, PoisonError};

use regex::bytes::Regex;

use super::{map_strings, quoted};
use crate::support::*;

pub(super) fn register(kernels: &mut Registry) {
    kernels.add("RegexFullMatch StaticRegexFullMatch", |site| {
        let pattern = Pattern::of(site, true)?;
        kernel(move |_, inputs| {
            let regex = pattern.compiled(inputs)?;
            map_strings(&inputs[0], |text| Ok(regex.is_match(text)))
        })
    });
    kernels.add("RegexReplace StaticRegexReplace", |site| {
        let (pattern, everywhere, fixed) =
            (Pattern::of(site, false)?, site.attr("replace_global")?, site.attr::<Bytes>("rewrite").ok());
        kernel(move |context, inputs| {
            let (regex, rewrite) =
                (pattern.compiled(inputs)?, fixed.clone().map_or_else(|| scalar(&inputs[2], "rewrite"), Ok)?);
            let pieces = rewrite_pieces(&rewrite);
            // RE2 replaces nothing if the rewrite names a group that the pattern lacks.
            if pieces.iter().any(|piece| matches!(piece, Piece::Group(group) if *group >= regex.captures_len())) {
                return Ok(take(&mut inputs[0]));
            }
            map_strings(&inputs[0], |text| replace(context, &regex, text, &pieces, everywhere))
        })
    });
}

/// A node's pattern, compiled again only when it changes.
struct Pattern {
    anchored: bool,
    last: Mutex<(Bytes, Arc<Regex>)>,
}

impl Pattern {
    fn of(site: &Site<'_>, anchored: bool) -> Result<Self> {
        let source: Bytes = site.attr("pattern").unwrap_or_default();
        Ok(Self { anchored, last: Mutex::new((source.clone(), compile(&source, anchored)?)) })
    }

    fn compiled(&self, inputs: &[Tensor]) -> Result<Arc<Regex>> {
        let mut last = self.last.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(source) = inputs
            .get(1)
            .map(|source| scalar::<Bytes>(source, "pattern"))
            .transpose()?
            .filter(|source| *source != last.0)
        {
            *last = (source.clone(), compile(&source, self.anchored)?);
        }
        Ok(last.1.clone())
    }
}

fn compile(source: &[u8], anchored: bool) -> Result<Arc<Regex>> {
    let invalid = |reason: &str| invalid_argument!("Invalid pattern {}: {reason}", quoted(source));
    let build = |pattern: &str| {
        Regex::new(pattern).map_err(|error| invalid(error.to_string().lines().last().unwrap_or_default()))
    };
    let pattern = str::from_utf8(source)
        .ok()
        .and_then(translate)
        .ok_or_else(|| invalid("it has a bad escape or an open class"))?;
    // It is built bare even when anchored, since the wrapping could balance stray parentheses.
    let bare = build(&pattern)?;
    Ok(Arc::new(if anchored { build(&format!(r"\A(?:{pattern})\z"))? } else { bare }))
}

/// What an escape or a member of a class stands for.
enum Atom {
    Literal(char),
    Syntax(String),
}

impl std::fmt::Display for Atom {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Literal(letter) => write!(f, r"\x{{{:x}}}", u32::from(*letter)),
            Self::Syntax(text) => f.write_str(text),
        }
    }
}

fn next(rest: &mut &str) -> Option<char> {
    let letter = rest.chars().next()?;
    *rest = &rest[letter.len_utf8()..];
    Some(letter)
}

fn until<'a>(rest: &mut &'a str, end: &str) -> Option<&'a str> {
    let before;
    (before, *rest) = rest.split_once(end)?;
    Some(before)
}

/// Rewrites RE2's syntax as the `regex` crate's. In RE2 the Perl classes are ASCII, classes do not nest, and a brace
/// that starts no repetition is literal.
fn translate(mut rest: &str) -> Option<String> {
    let mut out = String::new();
    while let Some(letter) = next(&mut rest) {
        match letter {
            '\\' if rest.starts_with('Q') => {
                let literal = until(&mut rest, r"\E").unwrap_or_else(|| take(&mut rest));
                out += &regex::escape(&literal[1..]);
            }
            '\\' => write!(out, "{}", escape(&mut rest)?).ok()?,
            '[' => class(&mut rest, &mut out)?,
            '{' => {
                let counts = rest.trim_start_matches(|letter: char| letter.is_ascii_digit() || letter == ',');
                let repeats = rest.starts_with(|letter: char| letter.is_ascii_digit()) && counts.starts_with('}');
                out += if repeats { "{" } else { r"\{" };
            }
            _ => out.push(letter),
        }
    }
    Some(out)
}

fn escape(rest: &mut &str) -> Option<Atom> {
    let letter = next(rest)?;
    let mut argument = |len: usize| match rest.strip_prefix('{') {
        Some(_) => until(rest, "}").map(|braced| braced[1..].to_owned()),
        None => (0..len).map(|_| next(rest)).collect(),
    };
    let syntax = match letter {
        'd' => "[0-9]",
        'D' => "[^0-9]",
        's' => r"[\t\n\f\r ]",
        'S' => r"[^\t\n\f\r ]",
        'w' => "[0-9A-Za-z_]",
        'W' => "[^0-9A-Za-z_]",
        'b' => r"(?-u:\b)",
        'B' => r"(?-u:\B)",
        'C' => "(?s-u:.)",
        'A' => r"\A",
        'z' => r"\z",
        'p' | 'P' => {
            let name = argument(1)?;
            let negated = (letter == 'P') != name.starts_with('^');
            return Some(Atom::Syntax(format!(
                r"\{}{{{}}}",
                if negated { 'P' } else { 'p' },
                name.trim_start_matches('^')
            )));
        }
        'x' => return char::from_u32(u32::from_str_radix(&argument(2)?, 16).ok()?).map(Atom::Literal),
        '0'..='7' => {
            let more = rest.chars().take(2).take_while(|digit| digit.is_digit(8)).count();
            let code = u32::from_str_radix(&format!("{letter}{}", &rest[..more]), 8)
                .ok()
                .filter(|_| more > 0 || letter == '0')?;
            *rest = &rest[more..];
            return char::from_u32(code).map(Atom::Literal);
        }
        _ if letter.is_ascii() && !letter.is_ascii_alphanumeric() => return Some(Atom::Literal(letter)),
        _ => return "abtnvfr".find(letter).filter(|_| letter != 'b').map(|at| Atom::Literal(char::from(7 + at as u8))),
    };
    Some(Atom::Syntax(syntax.into()))
}

fn class(rest: &mut &str, out: &mut String) -> Option<()> {
    let member = |rest: &mut &str| match next(rest)? {
        '\\' => escape(rest),
        '[' if rest.starts_with(':')
            && rest[1..]
                .trim_start_matches(|letter: char| letter.is_ascii_lowercase() || letter == '^')
                .starts_with(":]") =>
        {
            Some(Atom::Syntax(format!("[{}:]", until(rest, ":]")?)))
        }
        letter => Some(Atom::Literal(letter)),
    };
    out.push('[');
    if rest.starts_with('^') {
        out.extend(next(rest));
    }
    // The first member may be a closing bracket.
    loop {
        let first = member(rest)?;
        write!(out, "{first}").ok()?;
        if matches!(first, Atom::Literal(_)) && rest.starts_with('-') && !rest.starts_with("-]") {
            next(rest);
            write!(out, "-{}", member(rest)?).ok()?;
        }
        if rest.starts_with(']') {
            out.extend(next(rest));
            return Some(());
        }
    }
}

enum Piece {
    Byte(u8),
    Group(usize),
}

/// As in RE2, a backslash before anything but a digit or a backslash ends the rewrite.
fn rewrite_pieces(mut rest: &[u8]) -> Vec<Piece> {
    let mut pieces = Vec::new();
    loop {
        let piece;
        (piece, rest) = match rest {
            [b'\\', digit @ b'0'..=b'9', after @ ..] => (Piece::Group((digit - b'0').into()), after),
            [b'\\', b'\\', after @ ..] => (Piece::Byte(b'\\'), after),
            [b'\\', ..] | [] => return pieces,
            [byte, after @ ..] => (Piece::Byte(*byte), after),
        };
        pieces.push(piece);
    }
}

fn replace(context: &Context<'_>, regex: &Regex, text: &Bytes, pieces: &[Piece], everywhere: bool) -> Result<Bytes> {
    let uses_groups = pieces.iter().any(|piece| matches!(piece, Piece::Group(1..)));
    let splits_character = |at: usize| at > 0 && text.get(at).is_some_and(|byte| byte & 0xc0 == 0x80);
    let matches = regex.find_iter(text).filter(|found| !(found.is_empty() && splits_character(found.start())));
    let (mut out, mut copied) = (Vec::new(), None);
    for found in matches.take(if everywhere { usize::MAX } else { 1 }) {
        let gap = &text[copied.unwrap_or(0)..found.start()];
        let most = pieces.iter().map(|piece| if let Piece::Byte(_) = piece { 1 } else { found.len() }).sum::<usize>();
        if gap.len() + most > out.capacity() - out.len() {
            let mut larger = room_for(context, 2 * out.len() + gap.len() + most)?;
            larger.append(&mut out);
            out = larger;
        }
        out.extend_from_slice(gap);
        let groups = uses_groups.then(|| regex.captures_at(text, found.start())).flatten();
        for piece in pieces {
            match *piece {
                Piece::Byte(byte) => out.push(byte),
                Piece::Group(0) => out.extend_from_slice(found.as_bytes()),
                Piece::Group(group) => {
                    out.extend(groups.iter().flat_map(|groups| groups.get(group)).flat_map(|part| part.as_bytes()))
                }
            }
        }
        copied = Some(found.end());
    }
    let Some(copied) = copied else { return Ok(text.clone()) };
    join_texts(context, &[&out, &text[copied..]], b"")
}
