//! Two products with a scaled and masked softmax between them.

use crate::{DType, Node, Result, require};

/// The inputs are queries, keys, values, perhaps a mask, and perhaps earlier keys and values.
///
/// Every axis has a letter: `T` for queries, `S` for keys, `H` for the depth that they share, `V` for that of the
/// values, and others for the batch.
#[derive(Clone, Debug)]
pub struct Attention {
    /// The letters of each input.
    pub labels: Vec<String>,
    /// The letters of the output.
    pub output: String,
    /// The axes that do not broadcast in the first product, and in the second. Others of size one do.
    pub matched: [String; 2],
    /// Multiplies the scores.
    pub scale: f32,
    /// A float mask is added to the scaled scores. A bool one chooses between them and `filler`.
    pub mask: Option<DType>,
    /// The score where a bool mask is false.
    pub filler: f32,
    /// Whether the keys and values each continue another tensor along `S`, with the same letters.
    pub has_earlier: bool,
}

impl Attention {
    pub(super) const DECLARATION: &str = "_Attention(queries: f32, keys: f32, values: f32, mask: Tmask, \
        earlier: E*f32) -> (output: f32) [E: int >= 0 = 0, Tmask: list(type) >= 0, labels: list(string), output_labels: string, scale: float, filler: float, \
        matched: list(string) = [\"H\", \"S\"]]";

    /// Reads a node of this op.
    pub fn read(node: &Node) -> Result<Self> {
        let labels: Vec<String> = node.attr("labels")?;
        let output: String = node.attr("output_labels")?;
        let masks: Vec<DType> = node.attr("Tmask")?;
        let matched: Vec<String> = node.attr("matched")?;
        let is_complete = masks.len() <= 1 && labels.len() == 3 + masks.len() && matched.len() == 2;
        require!(is_complete && labels.iter().all(|letters| letters.is_ascii()), "the labels are malformed");

        let earlier: usize = node.attr("E")?;
        require!(earlier == 0 || earlier == 2, "earlier keys and values come as a pair");

        let matched = [matched[0].clone(), matched[1].clone()];
        Ok(Self {
            labels,
            output,
            matched,
            scale: node.attr("scale")?,
            mask: masks.first().copied(),
            filler: node.attr("filler")?,
            has_earlier: earlier > 0,
        })
    }

    /// A node with no name.
    pub fn to_node(&self) -> Node {
        Node::new("", "_Attention")
            .with("labels", self.labels.clone())
            .with("output_labels", &*self.output)
            .with("matched", self.matched.to_vec())
            .with("scale", self.scale)
            .with("filler", self.filler)
            .with("E", 2 * usize::from(self.has_earlier))
            .with("Tmask", Vec::from_iter(self.mask))
    }
}
