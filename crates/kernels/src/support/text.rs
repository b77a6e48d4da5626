//! Making strings whose length the input decides.

use super::*;

/// New strings, which become slices of one buffer. It counts against the memory limit while any of them lives.
pub(crate) struct Texts {
    bytes: Counted<u8>,
    ends: Vec<usize>,
}

impl Texts {
    pub(crate) fn new(context: &Context<'_>) -> Result<Self> {
        Ok(Self { bytes: Counted::with_capacity(context, 0)?, ends: Vec::new() })
    }

    /// A tensor with one string for each item: whatever `write` writes for it.
    pub(crate) fn map<T>(
        context: &Context<'_>,
        shape: &[usize],
        items: impl IntoIterator<Item = T>,
        mut write: impl FnMut(T, &mut Self) -> Result<()>,
    ) -> Result<Tensor> {
        let mut texts = Self::new(context)?;
        texts.ends = room_for(context, element_count(shape)?)?;
        for item in items {
            write(item, &mut texts)?;
            texts.end();
        }
        Tensor::from_vec(shape, texts.finish()?)
    }

    /// How many strings have been ended.
    pub(crate) fn len(&self) -> usize {
        self.ends.len()
    }

    /// Adds to the present string.
    #[inline]
    pub(crate) fn write(&mut self, part: impl AsRef<[u8]>) -> Result<()> {
        self.bytes.extend_from_slice(part.as_ref())
    }

    /// Adds the parts, with a separator between them.
    pub(crate) fn join<'a>(&mut self, parts: impl Iterator<Item = &'a Bytes> + Clone, separator: &[u8]) -> Result<()> {
        let len = parts.clone().fold(0usize, |len, part| len.saturating_add(part.len() + separator.len()));
        self.bytes.reserve(len.saturating_sub(separator.len()))?;
        for (index, part) in parts.enumerate() {
            if index > 0 {
                self.write(separator)?;
            }
            self.write(part)?;
        }
        Ok(())
    }

    /// The bytes that were just written, to change them.
    pub(crate) fn last_bytes(&mut self, count: usize) -> &mut [u8] {
        let start = self.bytes.len() - count;
        &mut self.bytes[start..]
    }

    /// Ends the present string.
    pub(crate) fn end(&mut self) {
        self.ends.push_fallibly(self.bytes.len());
    }

    pub(crate) fn finish(mut self) -> Result<Vec<Bytes>> {
        self.bytes.shrink_to_fit()?;
        let all = Bytes::from_owner(self.bytes);
        let mut start = 0;
        Ok(self.ends.iter().map(|&end| all.slice(std::mem::replace(&mut start, end)..end)).collect_fallibly())
    }
}

/// Bytes that were made elsewhere, as a string that counts against the memory limit while it lives.
pub(crate) fn counted_text(context: &Context<'_>, bytes: Vec<u8>) -> Result<Bytes> {
    struct Text {
        bytes: Vec<u8>,
        _memory: tfgraph_graph_ir::Reservation,
    }

    impl AsRef<[u8]> for Text {
        fn as_ref(&self) -> &[u8] {
            &self.bytes
        }
    }

    let memory = context.environment.buffers().reserve(bytes.capacity())?;
    Ok(Bytes::from_owner(Text { bytes, _memory: memory }))
}
