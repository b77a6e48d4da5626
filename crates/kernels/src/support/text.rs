//! Making strings whose length the input decides.

use super::*;

/// Shorter strings cost little more than their place in a tensor, and are not worth a trip to the pool.
const SHORTEST_COUNTED: usize = 256;

struct Text(Tensor);

impl AsRef<[u8]> for Text {
    fn as_ref(&self) -> &[u8] {
        self.0.bytes()
    }
}

/// The parts with a separator between them. A long result counts towards the memory limit for as long as it lives.
pub(crate) fn join_texts(context: &Context<'_>, parts: &[&[u8]], separator: &[u8]) -> Result<Bytes> {
    let gaps = parts.len().saturating_sub(1).saturating_mul(separator.len());
    let len = parts.iter().fold(gaps, |len, part| len.saturating_add(part.len()));
    if len < SHORTEST_COUNTED {
        return Ok(parts.join(separator).into());
    }
    let mut text = context.allocate(DType::U8, &[len])?;
    let (out, mut at) = (text.bytes_mut()?, 0);
    for piece in parts.iter().flat_map(|part| [separator, part]).skip(1) {
        out[at..][..piece.len()].copy_from_slice(piece);
        at += piece.len();
    }
    Ok(Bytes::from_owner(Text(text)))
}
