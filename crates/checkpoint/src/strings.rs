//! String tensors on disk: all lengths as varints, a checksum of the lengths, then all bytes.

use crc32c::crc32c_append;
use prost::encoding::{decode_varint, encode_varint, encoded_len_varint};
use tfgraph_graph_ir::{Bytes, Result, room_for};
use tfgraph_proto::wire::varints;

use crate::checksum::mask;

/// Checksums take the lengths at fixed width, not as they are stored.
fn crc_of_lengths(lengths: impl Iterator<Item = u64>, is_big_endian: bool) -> u32 {
    lengths.fold(0, |crc, len| {
        let mut bytes = len.to_le_bytes();
        let fixed = &mut bytes[..if len > u32::MAX.into() { 8 } else { 4 }];
        if is_big_endian {
            fixed.reverse();
        }
        crc32c_append(crc, fixed)
    })
}

/// The stored form, and its unmasked checksum.
pub(crate) fn encode(strings: &[Bytes]) -> Result<(Vec<u8>, u32)> {
    let lengths = strings.iter().map(|string| string.len() as u64);
    let sizes = lengths.clone().map(|len| encoded_len_varint(len) + len as usize);
    let mut bytes: Vec<u8> = room_for(sizes.fold(size_of::<u32>(), usize::saturating_add))?;
    lengths.clone().for_each(|len| encode_varint(len, &mut bytes));
    let (crc, rest) = (crc_of_lengths(lengths, false), bytes.len());
    bytes.extend(mask(crc).to_le_bytes());
    strings.iter().for_each(|string| bytes.extend_from_slice(string));
    let crc = crc32c_append(crc, &bytes[rest..]);
    Ok((bytes, crc))
}

/// The strings and their unmasked checksum, unless the lengths do not fit the bytes. `strings` has room for them.
pub(crate) fn decode(
    stored: &Bytes,
    count: usize,
    is_big_endian: bool,
    mut strings: Vec<Bytes>,
) -> Option<(Vec<Bytes>, u32)> {
    let mut rest = &stored[..];
    for _ in 0..count {
        decode_varint(&mut rest).ok()?;
    }
    let encoded_lengths = &stored[..stored.len() - rest.len()];
    let lengths = || varints(encoded_lengths).map_while(Result::ok);
    let crc = crc32c_append(crc_of_lengths(lengths(), is_big_endian), rest);

    rest.split_off(..4)?;
    for len in lengths() {
        strings.push(stored.slice_ref(rest.split_off(..usize::try_from(len).ok()?)?));
    }
    Some((strings, crc))
}
