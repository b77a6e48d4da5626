//! The "fast" normalizer and WordPiece, whose tables come as FlatBuffers in an input.

use std::ops::Range;

use tfgraph_graph_ir::{Bytes, Error, Result, Tensor, error, invalid_argument};
use tfgraph_kernels::{Site, kernel, kernel_with_outputs};

use crate::Made;
use crate::flatbuffer::Table;
use crate::rows::{Tokens, admit_tokens, rows};
use crate::trie::Trie;
use crate::unicode::{letters, stands_alone};

/// The fields of `FastBertNormalizerModel`, and the bits of a value in its trie.
mod normalizer {
    pub(super) const TRIE: usize = 1;
    pub(super) const VALUE_OF_ZERO: usize = 2;
    pub(super) const REPLACEMENTS: usize = 3;
    pub(super) const IS_REPLACED: u32 = 1 << 30;
    pub(super) const LENGTH_BITS: u32 = 6;
}

/// The same for `FastWordpieceTokenizerConfig`.
mod wordpiece {
    pub(super) const TRIE: usize = 0;
    pub(super) const SUFFIX_ROOT: usize = 3;
    pub(super) const MAX_WORD_BYTES: usize = 4;
    pub(super) const SUFFIX_MARK: usize = 5;
    pub(super) const UNKNOWN: usize = 6;
    pub(super) const UNKNOWN_ID: usize = 7;
    pub(super) const SPLITS_WORDS: usize = 10;
    pub(super) const DETOKENIZES: usize = 11;
    pub(super) const VOCABULARY: usize = 12;
    pub(super) const ARE_SUFFIXES: usize = 13;
    pub(super) const IS_SUFFIX: u32 = 1 << 30;
    pub(super) const LENGTH_BITS: u32 = 8;
}

fn broken() -> Error {
    invalid_argument!("the tokenizer's model is cut off, or is not of this op")
}

pub(crate) fn normalize(site: &Site<'_>) -> Made {
    let gives_offsets: bool = site.attr("get_offsets")?;
    kernel_with_outputs(move |context, inputs, outputs| {
        let texts: &[Bytes] = inputs[0].as_slice()?;
        let model = Table(inputs[1].as_slice()?);
        let trie = Trie(model.vector(normalizer::TRIE, 4).ok_or_else(broken)?);
        let replacements = model.vector(normalizer::REPLACEMENTS, 1).ok_or_else(broken)?;
        admit_tokens(context, texts)?;

        let mut results: Vec<Bytes> = Vec::new();
        let (mut offsets, mut splits) = (Vec::<i64>::new(), vec![0]);
        for text in texts {
            let mut result = Vec::with_capacity(text.len());
            for (place, _) in letters(text) {
                let letter = &text[place.clone()];
                let value = match trie.longest(Trie::ROOT, letter) {
                    _ if letter == [0] => model.number(normalizer::VALUE_OF_ZERO),
                    Some((len, value)) if len == letter.len() => value,
                    _ => 0,
                };
                if value & normalizer::IS_REPLACED == 0 {
                    result.extend_from_slice(letter);
                    offsets.extend(place.start as i64..place.end as i64);
                    continue;
                }
                let start = ((value & !normalizer::IS_REPLACED) >> normalizer::LENGTH_BITS) as usize;
                let len = (value % (1 << normalizer::LENGTH_BITS)) as usize;
                result.extend_from_slice(replacements.get(start..start + len).ok_or_else(broken)?);
                offsets.extend(std::iter::repeat_n(place.start as i64, len));
            }
            offsets.push(text.len() as i64);
            splits.push(offsets.len() as i64);
            results.push(result.into());
        }

        outputs.push(Tensor::from_vec(inputs[0].shape(), results)?);
        outputs.extend(if gives_offsets { [offsets, splits] } else { [Vec::new(), Vec::new()] }.map(Tensor::vector));
        Ok(())
    })
}

struct Wordpiece<'a> {
    trie: Trie<'a>,
    suffix_root: u32,
    suffix_mark: &'a [u8],
    max_word_bytes: usize,
    unknown: Bytes,
    unknown_id: i64,
}

impl<'a> Wordpiece<'a> {
    fn read(model: Table<'a>) -> Option<Self> {
        Some(Self {
            trie: Trie(model.vector(wordpiece::TRIE, 4)?),
            suffix_root: model.number(wordpiece::SUFFIX_ROOT),
            suffix_mark: model.vector(wordpiece::SUFFIX_MARK, 1)?,
            max_word_bytes: model.number(wordpiece::MAX_WORD_BYTES) as usize,
            unknown: Bytes::copy_from_slice(model.vector(wordpiece::UNKNOWN, 1)?),
            unknown_id: model.number(wordpiece::UNKNOWN_ID).into(),
        })
    }

    fn split_word(&self, text: &Bytes, word: Range<usize>, tokens: &mut Tokens) {
        let (first, mut start) = (tokens.len(), word.start);
        while start < word.end {
            let is_suffix = start > word.start;
            let found =
                self.trie.longest(if is_suffix { self.suffix_root } else { Trie::ROOT }, &text[start..word.end]);
            let Some((len, value)) = found.filter(|_| word.len() <= self.max_word_bytes) else {
                tokens.truncate(first);
                return tokens.push(self.unknown.clone(), self.unknown_id, word);
            };

            let id = ((value & !wordpiece::IS_SUFFIX) >> wordpiece::LENGTH_BITS).into();
            let piece = match text.slice(start..start + len) {
                _ if id == self.unknown_id => self.unknown.clone(),
                piece if is_suffix => [self.suffix_mark, &piece].concat().into(),
                piece => piece,
            };
            tokens.push(piece, id, start..start + len);
            start += len;
        }
    }

    fn split_text(&self, text: &Bytes, tokens: &mut Tokens) {
        let mut start = 0;
        for (place, letter) in letters(text) {
            let Some(letter) = letter.filter(|&letter| letter.is_whitespace() || stands_alone(letter)) else {
                continue;
            };
            self.split_word(text, start..place.start, tokens);
            start = place.end;
            if !letter.is_whitespace() {
                self.split_word(text, place, tokens);
            }
        }
        self.split_word(text, start..text.len(), tokens);
    }
}

pub(crate) fn tokenize(_: &Site<'_>) -> Made {
    kernel_with_outputs(|context, inputs, outputs| {
        let model = Table(inputs[1].as_slice()?);
        let wordpiece = Wordpiece::read(model).ok_or_else(broken)?;
        let splits_words = model.flag(wordpiece::SPLITS_WORDS);
        let tokens = Tokens::of(context, &inputs[0], |text, tokens| {
            if splits_words {
                wordpiece.split_text(text, tokens)
            } else {
                wordpiece.split_word(text, 0..text.len(), tokens)
            }
            Ok(())
        })?;
        outputs.push(Tensor::vector(tokens.texts));
        outputs.extend([tokens.ids, tokens.splits, tokens.starts, tokens.ends].map(Tensor::vector));
        Ok(())
    })
}

pub(crate) fn detokenize(_: &Site<'_>) -> Made {
    kernel(|_, inputs| {
        let ids: &[i32] = inputs[0].as_slice()?;
        let model = Table(inputs[2].as_slice()?);
        if !model.flag(wordpiece::DETOKENIZES) {
            return Err(error!(FailedPrecondition, "the tokenizer was built without support_detokenization"));
        }
        let suffix_mark = model.vector(wordpiece::SUFFIX_MARK, 1).ok_or_else(broken)?;
        let are_suffixes = model.vector(wordpiece::ARE_SUFFIXES, 1).ok_or_else(broken)?;

        let text = |row: Range<usize>| -> Result<Bytes> {
            let mut text = Vec::new();
            for (index, &id) in ids[row].iter().enumerate() {
                let entry = model.string_at(wordpiece::VOCABULARY, id as usize).zip(are_suffixes.get(id as usize));
                let (piece, &is_suffix) =
                    entry.ok_or_else(|| invalid_argument!("the id {id} is not in the vocabulary"))?;
                match (index, is_suffix) {
                    (0, 1..) => text.extend_from_slice(suffix_mark),
                    (1.., 0) => text.push(b' '),
                    _ => {}
                }
                text.extend_from_slice(piece);
            }
            Ok(text.into())
        };
        Ok(Tensor::vector(rows(&inputs[1], ids.len())?.into_iter().map(text).collect::<Result<_>>()?))
    })
}
