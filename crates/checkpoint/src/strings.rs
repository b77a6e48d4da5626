//! String tensors on disk: all lengths as varints, a checksum of the lengths, then all bytes.

use crc32c::{crc32c, crc32c_append};
use prost::encoding::{decode_varint, encode_varint};
use tfgraph_graph_ir::Bytes;

use crate::checksum::mask;

/// Checksums take the lengths at fixed width, not as they are stored.
fn crc_of_lengths(lengths: impl Iterator<Item = u64>, is_big_endian: bool) -> u32 {
    let mut fixed = Vec::new();
    for len in lengths {
        let start = fixed.len();
        fixed.extend(&len.to_le_bytes()[..if len > u32::MAX.into() { 8 } else { 4 }]);
        if is_big_endian {
            fixed[start..].reverse();
        }
    }
    crc32c(&fixed)
}

/// The stored form, and its unmasked checksum.
pub(crate) fn encode(strings: &[Bytes]) -> (Vec<u8>, u32) {
    let (lengths, mut bytes) = (strings.iter().map(|string| string.len() as u64), Vec::new());
    lengths.clone().for_each(|len| encode_varint(len, &mut bytes));
    let (crc, rest) = (crc_of_lengths(lengths, false), bytes.len());
    bytes.extend(mask(crc).to_le_bytes());
    strings.iter().for_each(|string| bytes.extend_from_slice(string));
    let crc = crc32c_append(crc, &bytes[rest..]);
    (bytes, crc)
}

/// The strings and their unmasked checksum, unless the lengths do not fit the bytes.
pub(crate) fn decode(stored: &Bytes, count: usize, is_big_endian: bool) -> Option<(Vec<Bytes>, u32)> {
    let mut rest = &stored[..];
    let lengths = (0..count).map(|_| decode_varint(&mut rest).ok()).collect::<Option<Vec<_>>>()?;
    let crc = crc32c_append(crc_of_lengths(lengths.iter().copied(), is_big_endian), rest);
    rest.split_off(..4)?;
    let strings = lengths.into_iter().map(|len| Some(stored.slice_ref(rest.split_off(..usize::try_from(len).ok()?)?)));
    Some((strings.collect::<Option<_>>()?, crc))
}
