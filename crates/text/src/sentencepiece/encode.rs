//! Cutting normalized text into pieces, by each of SentencePiece's algorithms.

use std::cmp::{Ordering, Reverse};
use std::collections::BinaryHeap;
use std::ops::Range;

use hashbrown::HashMap;
use tfgraph_graph_ir::{Result, invalid_argument};

use super::model::Model;
use super::normalize::SPACE;
use super::proto::kind;
use crate::unicode::{first_letter, letters};

/// How much less likely an unknown letter is than the least likely piece.
const UNKNOWN_PENALTY: f32 = 10.0;

/// The bytes of each piece, and its id.
pub(super) type Cuts = Vec<(Range<usize>, u32)>;

pub(super) fn cut(model: &Model, text: &[u8]) -> Result<Cuts> {
    let named =
        |parts: Vec<Range<usize>>| parts.into_iter().map(|part| (part.clone(), model.id(&text[part]))).collect();
    match model.trainer.algorithm() {
        1 => Ok(likeliest(model, text)),
        2 => Ok(named(merged_pairs(model, text))),
        3 => Ok(named(words(text))),
        4 => Ok(named(symbols(model, text).into_iter().map(|symbol| symbol.bytes).collect())),
        other => Err(invalid_argument!("SentencePiece has no model type {other}")),
    }
}

/// The unigram model: Viterbi's algorithm finds the cuts whose scores have the highest sum.
fn likeliest(model: &Model, text: &[u8]) -> Cuts {
    #[derive(Clone, Copy)]
    struct Path {
        score: f32,
        last_start: usize,
        last_id: u32,
    }
    let mut best: Vec<Option<Path>> = vec![None; text.len() + 1];
    for (letter, _) in letters(text) {
        let start = letter.start;
        let so_far = best[start].map_or(0.0, |path| path.score);
        let mut offer = |len: usize, id: u32, score: f64| {
            if best[start + len].is_none_or(|path| score > path.score.into()) {
                best[start + len] = Some(Path { score: score as f32, last_start: start, last_id: id });
            }
        };

        let mut is_letter_known = false;
        for (len, id) in model.spelled.of(&text[start..]) {
            let score = match model.kind(id) {
                kind::UNUSED => continue,
                kind::USER_DEFINED => f64::from(len as f32 * model.highest_score) - 0.1,
                _ => model.pieces[id as usize].score.into(),
            };
            offer(len, id, score + f64::from(so_far));
            is_letter_known |= len == letter.len();
        }
        if !is_letter_known {
            offer(letter.len(), model.unknown_id, (model.lowest_score - UNKNOWN_PENALTY + so_far).into());
        }
    }

    let mut cuts = Vec::new();
    let mut end = text.len();
    while let Some(path) = best[end] {
        cuts.push((path.last_start..end, path.last_id));
        end = path.last_start;
    }
    cuts.reverse();
    cuts
}

fn words(text: &[u8]) -> Vec<Range<usize>> {
    let begins_word = |&at: &usize| at == 0 || text[at..].starts_with(SPACE);
    let edges: Vec<usize> = (0..text.len()).filter(begins_word).chain([text.len()]).collect();
    edges.windows(2).map(|pair| pair[0]..pair[1]).collect()
}

/// A letter or a user-defined piece, and later what it has been merged into.
struct Symbol {
    /// Empty once it is part of the symbol before it.
    bytes: Range<usize>,
    is_fixed: bool,
    previous: Option<usize>,
    next: usize,
}

fn symbols(model: &Model, text: &[u8]) -> Vec<Symbol> {
    let mut symbols: Vec<Symbol> = Vec::new();
    let mut at = 0;
    while let Some((letter_len, _)) = first_letter(&text[at..]) {
        let fixed = model.user_defined.of(&text[at..]).last();
        let len = fixed.map_or(letter_len, |(len, _)| len);
        let index = symbols.len();
        symbols.push(Symbol {
            bytes: at..at + len,
            is_fixed: fixed.is_some(),
            previous: index.checked_sub(1),
            next: index + 1,
        });
        at += len;
    }
    symbols
}

/// Two neighbours that make a piece. The greatest has the best score, and is the first of those.
#[derive(PartialEq)]
struct Pair {
    score: f32,
    left: usize,
    right: usize,
    len: usize,
}

impl Eq for Pair {}

impl Ord for Pair {
    fn cmp(&self, other: &Self) -> Ordering {
        // Adding zero makes -0 the same as 0.
        (self.score + 0.0).total_cmp(&(other.score + 0.0)).then(Reverse(self.left).cmp(&Reverse(other.left)))
    }
}

impl PartialOrd for Pair {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

/// Byte-pair encoding: the best pair of neighbours merges, until no pair makes a piece.
fn merged_pairs(model: &Model, text: &[u8]) -> Vec<Range<usize>> {
    let mut symbols = symbols(model, text);
    // For each unused piece, the length of the first of the two that made it.
    let mut unused: HashMap<&[u8], usize> = HashMap::new();
    let mut pair_at = |symbols: &[Symbol], left: usize| {
        let (first, second) = (&symbols[left], symbols.get(symbols[left].next)?);
        let joined = &text[first.bytes.start..second.bytes.end];
        let id = model.id(joined);
        let is_piece = || matches!(model.kind(id), kind::NORMAL | kind::USER_DEFINED | kind::UNUSED);
        if first.is_fixed || second.is_fixed || !is_piece() {
            return None;
        }
        if model.kind(id) == kind::UNUSED {
            unused.insert(joined, first.bytes.len());
        }
        Some(Pair { score: model.pieces[id as usize].score, left, right: first.next, len: joined.len() })
    };

    let mut pairs: BinaryHeap<Pair> = (0..symbols.len()).filter_map(|left| pair_at(&symbols, left)).collect();
    while let Some(Pair { left, right, len, .. }) = pairs.pop() {
        let lens = [left, right].map(|index| symbols[index].bytes.len());
        if lens.contains(&0) || lens[0] + lens[1] != len {
            continue;
        }
        let next = symbols[right].next;
        symbols[left].bytes.end = std::mem::take(&mut symbols[right].bytes).end;
        symbols[left].next = next;
        if let Some(next) = symbols.get_mut(next) {
            next.previous = Some(left);
        }
        if let Some(previous) = symbols[left].previous {
            pairs.extend(pair_at(&symbols, previous));
        }
        pairs.extend(pair_at(&symbols, left));
    }

    let mut pending: Vec<_> =
        symbols.into_iter().rev().map(|symbol| symbol.bytes).filter(|bytes| !bytes.is_empty()).collect();
    let mut parts = Vec::new();
    while let Some(part) = pending.pop() {
        match unused.get(&text[part.clone()]) {
            Some(len) => pending.extend([part.start + len..part.end, part.start..part.start + len]),
            None => parts.push(part),
        }
    }
    parts
}
