//! A SentencePiece model's vocabulary and settings.

use hashbrown::HashMap;
use prost::Message;
use tfgraph_graph_ir::{Bytes, Result, error, invalid_argument, require};

use super::proto::{ModelProto, NormalizerSpec, Piece, TrainerSpec, kind};

/// A trie of some pieces.
#[derive(Default)]
pub(super) struct Prefixes {
    children: HashMap<(u32, u8), u32>,
    /// The piece that ends at each node but the root.
    ids: Vec<Option<u32>>,
}

impl Prefixes {
    fn insert(&mut self, text: &[u8], id: u32) {
        let mut node = 0;
        for &byte in text {
            node = *self.children.entry((node, byte)).or_insert_with(|| {
                self.ids.push(None);
                self.ids.len() as u32
            });
        }
        self.ids[node as usize - 1] = Some(id);
    }

    /// The length and id of each piece that `text` begins with, shortest first.
    pub(super) fn of<'a>(&'a self, text: &'a [u8]) -> impl Iterator<Item = (usize, u32)> + 'a {
        let nodes = text.iter().scan(0, |node, &byte| {
            *node = *self.children.get(&(*node, byte))?;
            Some(*node)
        });
        (1..).zip(nodes).filter_map(|(len, node)| Some((len, self.ids[node as usize - 1]?)))
    }
}

pub(super) struct Model {
    pub(super) pieces: Vec<Piece>,
    pub(super) trainer: TrainerSpec,
    pub(super) normalizer: NormalizerSpec,
    pub(super) denormalizer: Option<NormalizerSpec>,
    ids: HashMap<Bytes, u32>,
    pub(super) unknown_id: u32,
    /// The pieces that text may be cut into.
    pub(super) spelled: Prefixes,
    /// Those that are neither normalized nor cut.
    pub(super) user_defined: Prefixes,
    pub(super) lowest_score: f32,
    pub(super) highest_score: f32,
}

impl Model {
    pub(super) fn decode(bytes: Bytes) -> Result<Self> {
        let proto =
            ModelProto::decode(bytes).map_err(|error| invalid_argument!("it is no SentencePiece model: {error}"))?;
        let unknown_id = proto.pieces.iter().position(|piece| piece.kind() == kind::UNKNOWN);
        let unknown_id = unknown_id.ok_or_else(|| invalid_argument!("the SentencePiece model has no unknown piece"))?;

        let mut ids = HashMap::with_capacity(proto.pieces.len());
        let (mut spelled, mut user_defined) = (Prefixes::default(), Prefixes::default());
        for (id, piece) in (0..).zip(&proto.pieces) {
            require!(!piece.text.is_empty(), "piece {id} of the SentencePiece model is empty");
            ids.insert(piece.text.clone(), id);
            if matches!(piece.kind(), kind::NORMAL | kind::USER_DEFINED | kind::UNUSED) {
                spelled.insert(&piece.text, id);
            }
            if piece.kind() == kind::USER_DEFINED {
                user_defined.insert(&piece.text, id);
            }
        }

        let scores = || proto.pieces.iter().filter(|piece| piece.kind() == kind::NORMAL).map(|piece| piece.score);
        Ok(Self {
            lowest_score: scores().fold(f32::MAX, f32::min),
            highest_score: scores().fold(f32::MIN_POSITIVE, f32::max),
            pieces: proto.pieces,
            trainer: proto.trainer.unwrap_or_default(),
            normalizer: proto.normalizer.unwrap_or_default(),
            denormalizer: proto.denormalizer.filter(|spec| !spec.rules.is_empty()),
            ids,
            unknown_id: unknown_id as u32,
            spelled,
            user_defined,
        })
    }

    pub(super) fn id(&self, text: &[u8]) -> u32 {
        self.ids.get(text).copied().unwrap_or(self.unknown_id)
    }

    pub(super) fn kind(&self, id: u32) -> i32 {
        self.pieces[id as usize].kind()
    }

    pub(super) fn piece(&self, id: i32) -> Result<&Piece> {
        let count = self.pieces.len();
        self.pieces.get(id as usize).ok_or_else(|| error!(OutOfRange, "the id {id} is not one of the {count} pieces"))
    }
}
