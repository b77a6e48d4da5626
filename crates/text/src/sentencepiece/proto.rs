//! The fields of SentencePiece's `ModelProto` that encoding and decoding need.

use prost::Message;
use tfgraph_graph_ir::Bytes;

#[derive(Message)]
pub(super) struct ModelProto {
    #[prost(message, repeated, tag = "1")]
    pub(super) pieces: Vec<Piece>,
    #[prost(message, optional, tag = "2")]
    pub(super) trainer: Option<TrainerSpec>,
    #[prost(message, optional, tag = "3")]
    pub(super) normalizer: Option<NormalizerSpec>,
    #[prost(message, optional, tag = "5")]
    pub(super) denormalizer: Option<NormalizerSpec>,
}

#[derive(Message)]
pub(super) struct Piece {
    #[prost(bytes = "bytes", tag = "1")]
    pub(super) text: Bytes,
    #[prost(float, tag = "2")]
    pub(super) score: f32,
    #[prost(int32, optional, tag = "3", default = "1")]
    pub(super) kind: Option<i32>,
}

pub(super) mod kind {
    pub(crate) const NORMAL: i32 = 1;
    pub(crate) const UNKNOWN: i32 = 2;
    pub(crate) const CONTROL: i32 = 3;
    pub(crate) const USER_DEFINED: i32 = 4;
    pub(crate) const UNUSED: i32 = 5;
    pub(crate) const BYTE: i32 = 6;
}

#[derive(Message)]
pub(super) struct TrainerSpec {
    #[prost(int32, optional, tag = "3", default = "1")]
    pub(super) algorithm: Option<i32>,
    #[prost(bool, tag = "24")]
    pub(super) puts_spaces_last: bool,
    #[prost(bool, tag = "35")]
    pub(super) falls_back_on_bytes: bool,
    #[prost(string, optional, tag = "44", default = " \u{2047} ")]
    pub(super) unknown_surface: Option<String>,
    #[prost(string, optional, tag = "46", default = "<s>")]
    pub(super) begin_piece: Option<String>,
    #[prost(string, optional, tag = "47", default = "</s>")]
    pub(super) end_piece: Option<String>,
}

#[derive(Message)]
pub(super) struct NormalizerSpec {
    /// The size of a trie, the trie, and the replacements that its values point to.
    #[prost(bytes = "bytes", tag = "2")]
    pub(super) rules: Bytes,
    #[prost(bool, optional, tag = "3", default = "true")]
    pub(super) adds_space: Option<bool>,
    #[prost(bool, optional, tag = "4", default = "true")]
    pub(super) drops_extra_spaces: Option<bool>,
    #[prost(bool, optional, tag = "5", default = "true")]
    pub(super) escapes_spaces: Option<bool>,
}
