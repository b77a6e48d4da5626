//! String tensors on disk: all lengths as varints, a checksum of the lengths, then all bytes.

use crc32c::{crc32c, crc32c_append};
use prost::encoding::{decode_varint, encode_varint};
use tfgraph_graph_ir::Bytes;

use crate::checksum::mask;

/// Checksums take the lengths at fixed width, not as they are stored.
fn crc_of_lengths(lengths: impl Iterator<Item = u64>) -> u32 {
    crc32c(
        &lengths
            .flat_map(|len| len.to_le_bytes().into_iter().take(if len > u32::MAX.into() { 8 } else { 4 }))
            .collect::<Vec<_>>(),
    )
}

/// The stored form, and its unmasked checksum.
pub(crate) fn encode(strings: &[Bytes]) -> (Vec<u8>, u32) {
    let (lengths, mut bytes) = (strings.iter().map(|string| string.len() as u64), Vec::new());
    lengths.clone().for_each(|len| encode_varint(len, &mut bytes));
    let (crc, rest) = (crc_of_lengths(lengths), bytes.len());
    bytes.extend(mask(crc).to_le_bytes());
    strings.iter().for_each(|string| bytes.extend_from_slice(string));
    let crc = crc32c_append(crc, &bytes[rest..]);
    (bytes, crc)
}

/// The strings and their unmasked checksum, unless the lengths do not fit the bytes.
pub(crate) fn decode(stored: &Bytes, count: usize) -> Option<(Vec<Bytes>, u32)> {
    let mut rest = &stored[..];
    let lengths = (0..count).map(|_| decode_varint(&mut rest).ok()).collect::<Option<Vec<_>>>()?;
    let crc = crc32c_append(crc_of_lengths(lengths.iter().copied()), rest);
    rest.split_off(..4)?;
    let strings = lengths.into_iter().map(|len| Some(stored.slice_ref(rest.split_off(..usize::try_from(len).ok()?)?)));
    Some((strings.collect::<Option<_>>()?, crc))
}
