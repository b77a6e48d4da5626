//! SentencePiece's normalization: the model's own replacement rules, and its treatment of spaces.

use super::model::Prefixes;
use super::proto::NormalizerSpec;
use crate::trie::Trie;
use crate::unicode::first_letter;

/// What a space is called in a piece.
pub(super) const SPACE: &[u8] = "\u{2581}".as_bytes();
pub(super) const REPLACEMENT: &[u8] = "\u{fffd}".as_bytes();

#[derive(Default)]
pub(super) struct Normalized {
    pub(super) text: Vec<u8>,
    /// For each byte and for the end, where it came from.
    pub(super) origins: Vec<usize>,
}

impl Normalized {
    fn push(&mut self, bytes: &[u8], origin: usize) {
        self.text.extend_from_slice(bytes);
        self.origins.resize(self.text.len(), origin);
    }
}

/// How many bytes at the start of `text` go together, and what they become.
fn first_part<'a>(spec: &'a NormalizerSpec, fixed: &Prefixes, text: &'a [u8]) -> Option<(usize, &'a [u8])> {
    let by_rule = || {
        let (size, rest) = spec.rules.split_first_chunk()?;
        let (trie, replacements) = rest.split_at_checked(u32::from_le_bytes(*size) as usize)?;
        let (len, start) = Trie(trie).longest(Trie::ROOT, text)?;
        Some((len, replacements.get(start as usize..)?.split(|&byte| byte == 0).next()?))
    };
    let by_letter = || match first_letter(text)? {
        (len, Some(_)) => Some((len, &text[..len])),
        (_, None) => Some((1, REPLACEMENT)),
    };
    fixed.of(text).last().map(|(len, _)| (len, &text[..len])).or_else(by_rule).or_else(by_letter)
}

pub(super) fn normalize(spec: &NormalizerSpec, fixed: &Prefixes, puts_space_last: bool, text: &[u8]) -> Normalized {
    let space = if spec.escapes_spaces() { SPACE } else { b" " };
    let squeezes = spec.drops_extra_spaces();
    let mut result = Normalized::default();
    let mut at = 0;
    while squeezes && let Some((len, b" ")) = first_part(spec, fixed, &text[at..]) {
        at += len;
    }
    if at == text.len() {
        return result;
    }

    if spec.adds_space() && !puts_space_last {
        result.push(space, at);
    }
    let mut follows_space = squeezes;
    while let Some((len, mut part)) = first_part(spec, fixed, &text[at..]) {
        while follows_space && let Some(rest) = part.strip_prefix(b" ") {
            part = rest;
        }
        for byte in part {
            result.push(if *byte == b' ' { space } else { std::slice::from_ref(byte) }, at);
        }
        if let Some(&last) = part.last() {
            follows_space = squeezes && last == b' ';
        }
        at += len;
    }

    while squeezes && result.text.ends_with(space) {
        let len = result.text.len() - space.len();
        at = result.origins[len];
        result.text.truncate(len);
        result.origins.truncate(len);
    }
    if spec.adds_space() && puts_space_last {
        result.push(space, at);
    }
    result.origins.push(at);
    result
}
