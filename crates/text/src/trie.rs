//! Reads a double-array trie in the layout of Darts-clone, which TensorFlow Text's and SentencePiece's models hold.

const IS_VALUE: u32 = 1 << 31;
const HAS_VALUE: u32 = 1 << 8;
const HAS_LONG_OFFSET: u32 = 1 << 9;

/// Its units, of four bytes each. A broken trie only matches less.
#[derive(Clone, Copy)]
pub(crate) struct Trie<'a>(pub(crate) &'a [u8]);

impl<'a> Trie<'a> {
    pub(crate) const ROOT: u32 = 0;

    fn unit(self, node: u32) -> Option<u32> {
        Some(u32::from_le_bytes(*self.0.as_chunks().0.get(node as usize)?))
    }

    /// Where a node's children are, by their labels.
    fn base(self, node: u32) -> Option<u32> {
        let unit = self.unit(node)?;
        Some(node ^ (unit >> 10) << if unit & HAS_LONG_OFFSET == 0 { 0 } else { 8 })
    }

    fn child(self, node: u32, label: u8) -> Option<u32> {
        let child = self.base(node)? ^ u32::from(label);
        (self.unit(child)? & (IS_VALUE | 0xff) == label.into()).then_some(child)
    }

    fn value(self, node: u32) -> Option<u32> {
        if self.unit(node)? & HAS_VALUE == 0 { None } else { Some(self.unit(self.base(node)?)? & !IS_VALUE) }
    }

    /// The length and value of the longest key, from `node` on, that `text` begins with.
    pub(crate) fn longest(self, mut node: u32, text: &[u8]) -> Option<(usize, u32)> {
        let mut found = None;
        for (index, &label) in text.iter().enumerate() {
            let Some(child) = self.child(node, label).filter(|_| label != 0) else { break };
            node = child;
            found = self.value(node).map(|value| (index + 1, value)).or(found);
        }
        found
    }
}
