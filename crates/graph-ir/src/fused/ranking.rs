//! What ranking and retrieval models spend their time in.

use crate::infer::Inference;
use crate::{DType, Dim, Node, PartialShape, Result, invalid_argument};

/// For each row of a sparse matrix of ids, a combination of the rows that they name in a table. An empty row gives
/// zeros.
///
/// The inputs are the table, and the matrix's indices, values and shape.
#[derive(Clone, Copy, Debug)]
pub struct EmbeddingBag {
    /// How the rows are combined.
    pub combiner: Combiner,
    /// Whether negative ids are left out. Otherwise they are an error.
    pub skips_negative: bool,
}

/// What the sum of a bag's rows is divided by.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Combiner {
    /// One.
    Sum,
    /// Their number.
    Mean,
    /// The square root of their number.
    SqrtN,
}

impl Combiner {
    const NAMES: [(Self, &str); 3] = [(Self::Sum, "sum"), (Self::Mean, "mean"), (Self::SqrtN, "sqrtn")];

    fn read(node: &Node) -> Result<Self> {
        let name: &str = node.attr("combiner")?;
        let found = Self::NAMES.into_iter().find(|&(_, known)| known == name);
        found.map(|(combiner, _)| combiner).ok_or_else(|| invalid_argument!("there is no combiner {name:?}"))
    }

    fn node(self, op: &str) -> Node {
        Node::new("", op).with("combiner", Self::NAMES[self as usize].1)
    }
}

impl EmbeddingBag {
    pub(super) const DECLARATION: &str = "_EmbeddingBag(table: f32, indices: i64, ids: i64, shape: i64) -> \
        (output: f32) [combiner: string, skips_negative: bool]";

    /// Reads a node of this op.
    pub fn read(node: &Node) -> Result<Self> {
        Ok(Self { combiner: Combiner::read(node)?, skips_negative: node.attr("skips_negative")? })
    }

    /// A node with no name.
    pub fn to_node(self) -> Node {
        self.combiner.node("_EmbeddingBag").with("skips_negative", self.skips_negative)
    }

    pub(super) fn shape(c: &mut Inference<'_>) -> Result<()> {
        c.set(0, PartialShape::from_iter([Dim::Unknown, c.shape(0).with_rank(2)?.dim(1)]))
    }
}

/// As [`EmbeddingBag`], for a dense tensor of ids whose last axis holds each bag. The inputs are the table and the ids.
#[derive(Clone, Copy, Debug)]
pub struct DenseEmbeddingBag {
    /// How the rows are combined.
    pub combiner: Combiner,
}

impl DenseEmbeddingBag {
    pub(super) const DECLARATION: &str =
        "_DenseEmbeddingBag(table: f32, ids: Tindices) -> (output: f32) [combiner: string, Tindices: type]";

    /// Reads a node of this op.
    pub fn read(node: &Node) -> Result<Self> {
        Ok(Self { combiner: Combiner::read(node)? })
    }

    /// A node with no name.
    pub fn to_node(self) -> Node {
        self.combiner.node("_DenseEmbeddingBag")
    }

    pub(super) fn shape(c: &mut Inference<'_>) -> Result<()> {
        let mut shape = c.shape(1).clone();
        if let Some([.., last]) = shape.dims_mut() {
            *last = c.shape(0).with_rank(2)?.dim(1);
        }
        c.set(0, shape)
    }
}

/// The `k` greatest values in each row of the product of two matrices, and their columns.
#[derive(Clone, Copy, Debug)]
pub struct TopProducts {
    /// How many are wanted.
    pub k: usize,
    /// Whether the second matrix has a row for each column of the product.
    pub is_transposed: bool,
    /// The dtype of the columns.
    pub index_dtype: DType,
}

impl TopProducts {
    pub(super) const DECLARATION: &str = "_TopProducts(input: f32, weights: f32) -> (values: f32, indices: index_type) \
        [k: int, transpose_b: bool, index_type: type]";

    /// Reads a node of this op.
    pub fn read(node: &Node) -> Result<Self> {
        Ok(Self { k: node.attr("k")?, is_transposed: node.attr("transpose_b")?, index_dtype: node.attr("index_type")? })
    }

    /// A node with no name.
    pub fn to_node(self) -> Node {
        Node::new("", "_TopProducts")
            .with("k", self.k)
            .with("transpose_b", self.is_transposed)
            .with("index_type", self.index_dtype)
    }

    pub(super) fn shape(c: &mut Inference<'_>) -> Result<()> {
        let k = Self::read(c.node)?.k;
        c.set_all(PartialShape::from_iter([c.shape(0).with_rank(2)?.dim(0), k.into()]))
    }
}
