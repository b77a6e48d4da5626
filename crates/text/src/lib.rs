//! The ops of TensorFlow Text that models use to prepare their input. This crate uses only the public registries.
//!
//! `libtfgraph` and the `tfgraph` command have them. A Rust program calls [`register`] before it reads a model.
//!
//! ```
//! tfgraph_text::register()?;
//! let graph: tfgraph_graph_ir::Graph = r#"y = CaseFoldUTF8("Straße")"#.parse()?;
//! graph.verify()?;
//! assert!(tfgraph_kernels::has_kernel("CaseFoldUTF8"));
//! # Ok::<(), tfgraph_graph_ir::Error>(())
//! ```
#![forbid(unsafe_code)]
#![warn(missing_docs)]

mod fast_bert;
mod flatbuffer;
mod normalize;
mod rows;
mod segments;
mod sentencepiece;
mod split;
mod trie;
mod unicode;
mod wordpiece;

use std::sync::LazyLock;

use tfgraph_graph_ir::{Op, OpDef, Result};
use tfgraph_kernels::{Kernel, Site, register_kernel};

type Made = Result<Box<dyn Kernel>>;
type Factory = fn(&Site<'_>) -> Made;

const KERNELS: &[(&str, Factory)] = &[
    ("CaseFoldUTF8", normalize::case_fold),
    ("FastBertNormalize", fast_bert::normalize),
    ("FastWordpieceTokenizeWithOffsets", fast_bert::tokenize),
    ("NormalizeUTF8", normalize::normal_form),
    ("RegexSplitWithOffsets", split::at_pattern),
    ("SentencepieceDetokenizeOp", sentencepiece::detokenize),
    ("SentencepieceIdToStringOp", sentencepiece::id_to_string),
    ("SentencepieceOp", sentencepiece::load),
    ("SentencepieceStringToIdOp", sentencepiece::string_to_id),
    ("SentencepieceTokenizeOp", sentencepiece::tokenize),
    ("SentencepieceTokenizeWithOffsetsOp", sentencepiece::tokenize),
    ("SentencepieceVocabSizeOp", sentencepiece::vocabulary_size),
    ("TFText>ByteSplitWithOffsets", split::into_bytes),
    ("TFText>FastWordpieceDetokenize", fast_bert::detokenize),
    ("TFText>NgramsStringJoin", segments::join_ngrams),
    ("TFText>RoundRobinGenerateMasks", segments::trimming_masks),
    ("TFText>RoundRobinTrim", segments::trim),
    ("TFText>WhitespaceTokenizeWithOffsetsV2", split::at_listed_spaces),
    ("UnicodeScript", unicode::scripts),
    ("UnicodeScriptTokenizeWithOffsets", split::between_scripts),
    ("WhitespaceTokenizeWithOffsets", split::at_spaces),
    ("WordpieceTokenizeWithOffsets", wordpiece::tokenize),
];

/// Declares all of TensorFlow Text's ops for the whole process, and gives kernels to those that have one here, and to
/// TensorFlow's own `UnicodeScript`. Calling it again changes nothing.
///
/// Fails if the program has registered an op or kernel of one of these names itself.
pub fn register() -> Result<()> {
    static OUTCOME: LazyLock<Result<()>> = LazyLock::new(|| {
        for declaration in include_str!("ops.txt").lines() {
            Op::register(OpDef::parse(declaration)?)?;
        }
        KERNELS.iter().try_for_each(|&(op, factory)| register_kernel(op, factory))
    });
    OUTCOME.clone()
}
