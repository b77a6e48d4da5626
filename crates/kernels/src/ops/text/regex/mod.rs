//! Regular expressions in RE2's syntax.

mod syntax;

use std::ops::Range;
use std::sync::{Arc, Mutex};

use regex::bytes::{Regex, RegexBuilder};
use regex_syntax::hir::{Class, HirKind};

use super::{map_strings, quoted};
use crate::support::*;

/// Enough for the longest repeats of Unicode classes that RE2 compiles.
const MOST_COMPILED_BYTES: usize = 64 << 20;

pub(super) fn register(kernels: &mut Registry) {
    kernels.add("RegexFullMatch StaticRegexFullMatch", full_match);
    kernels.add("RegexReplace StaticRegexReplace", regex_replace);
}

fn full_match(site: &Site<'_>) -> Made {
    let pattern = NodePattern::of(site, true)?;
    kernel(move |_, inputs| {
        let compiled = pattern.compiled(inputs)?;
        map_strings(&inputs[0], |text| Ok(compiled.regex.is_match(text)))
    })
}

fn regex_replace(site: &Site<'_>) -> Made {
    let pattern = NodePattern::of(site, false)?;
    let everywhere: bool = site.attr("replace_global")?;
    let fixed_rewrite: Option<Bytes> = site.attr("rewrite").ok();
    kernel(move |context, inputs| {
        let compiled = pattern.compiled(inputs)?;
        let rewrite = match &fixed_rewrite {
            Some(rewrite) => rewrite.clone(),
            None => scalar(&inputs[2], "rewrite")?,
        };
        let pieces = rewrite_pieces(&rewrite);

        // RE2 replaces nothing if the rewrite names a group that the pattern lacks.
        let group_count = compiled.regex.captures_len();
        if pieces.iter().any(|piece| matches!(piece, Piece::Group(group) if *group >= group_count)) {
            return Ok(take(&mut inputs[0]));
        }
        Texts::map(context, inputs[0].shape(), inputs[0].as_slice::<Bytes>()?, |text, out| {
            replace(&compiled, text, &pieces, everywhere, out)
        })
    })
}

/// A regular expression in RE2's syntax, as TensorFlow's ops take it.
#[derive(Clone, Debug)]
pub struct Pattern(Regex);

impl Pattern {
    /// A pattern that may match anywhere.
    pub fn new(source: &[u8]) -> Result<Self> {
        compile(source, false).map(|compiled| Self(compiled.regex.clone()))
    }

    /// A pattern that matches only a whole text.
    pub fn whole(source: &[u8]) -> Result<Self> {
        compile(source, true).map(|compiled| Self(compiled.regex.clone()))
    }

    /// The bytes of the first match.
    pub fn find(&self, text: &[u8]) -> Option<Range<usize>> {
        self.0.find(text).map(|found| found.range())
    }
}

/// A node's pattern, compiled again only when it changes.
struct NodePattern {
    anchored: bool,
    last: Mutex<(Bytes, Arc<Compiled>)>,
}

impl NodePattern {
    fn of(site: &Site<'_>, anchored: bool) -> Result<Self> {
        let source: Bytes = site.attr("pattern").unwrap_or_default();
        Ok(Self { anchored, last: Mutex::new((source.clone(), compile(&source, anchored)?)) })
    }

    fn compiled(&self, inputs: &[Tensor]) -> Result<Arc<Compiled>> {
        let mut last = locked(&self.last);
        if let Some(source) = inputs.get(1) {
            let source: Bytes = scalar(source, "pattern")?;
            if source != last.0 {
                *last = (source.clone(), compile(&source, self.anchored)?);
            }
        }
        Ok(last.1.clone())
    }
}

fn compile(source: &[u8], anchored: bool) -> Result<Arc<Compiled>> {
    let invalid = |reason: &str| invalid_argument!("Invalid pattern {}: {reason}", quoted(source));
    let build = |pattern: &str| {
        RegexBuilder::new(pattern)
            .size_limit(MOST_COMPILED_BYTES)
            .build()
            .map_err(|error| invalid(error.to_string().lines().last().unwrap_or_default()))
    };
    let pattern = str::from_utf8(source)
        .ok()
        .and_then(syntax::translate)
        .ok_or_else(|| invalid("it has a bad escape, a bad range or an open class"))?;
    // It is built bare even when anchored, since the wrapping could balance stray parentheses.
    let bare = build(&pattern)?;
    let regex = if anchored { build(&format!(r"\A(?:{pattern})\z"))? } else { bare };
    Ok(Arc::new(Compiled { regex, class: ascii_class(&pattern) }))
}

struct Compiled {
    regex: Regex,
    /// If the pattern is one class of ASCII characters, such as punctuation: whether each byte is among them.
    class: Option<[bool; 256]>,
}

fn ascii_class(pattern: &str) -> Option<[bool; 256]> {
    let HirKind::Class(Class::Unicode(class)) = regex_syntax::parse(pattern).ok()?.into_kind() else { return None };
    let mut is_member = [false; 256];
    for range in class.to_byte_class()?.ranges() {
        is_member[usize::from(range.start())..=usize::from(range.end())].fill(true);
    }
    Some(is_member)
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
        pieces.push_fallibly(piece);
    }
}

fn replace(compiled: &Compiled, text: &[u8], pieces: &[Piece], everywhere: bool, out: &mut Texts) -> Result<()> {
    let most = if everywhere { usize::MAX } else { 1 };
    // Starting a search costs as much as looking up dozens of bytes.
    if let Some(is_member) = &compiled.class {
        let matches = (0..text.len()).filter(|&at| is_member[usize::from(text[at])]).map(|at| at..at + 1);
        return replace_matches(&compiled.regex, text, matches.take(most), pieces, out);
    }
    let splits_character = |at: usize| at > 0 && text.get(at).is_some_and(|byte| byte & 0xc0 == 0x80);
    let matches = compiled.regex.find_iter(text).filter(|found| !(found.is_empty() && splits_character(found.start())));
    replace_matches(&compiled.regex, text, matches.map(|found| found.range()).take(most), pieces, out)
}

fn replace_matches(
    regex: &Regex,
    text: &[u8],
    matches: impl Iterator<Item = Range<usize>>,
    pieces: &[Piece],
    out: &mut Texts,
) -> Result<()> {
    let uses_groups = pieces.iter().any(|piece| matches!(piece, Piece::Group(1..)));
    let mut copied = 0;
    for found in matches {
        out.write(&text[copied..found.start])?;
        let groups = uses_groups.then(|| regex.captures_at(text, found.start)).flatten();
        for piece in pieces {
            match *piece {
                Piece::Byte(byte) => out.write([byte])?,
                Piece::Group(0) => out.write(&text[found.clone()])?,
                Piece::Group(group) => {
                    if let Some(part) = groups.as_ref().and_then(|groups| groups.get(group)) {
                        out.write(part.as_bytes())?;
                    }
                }
            }
        }
        copied = found.end;
    }
    out.write(&text[copied..])
}
