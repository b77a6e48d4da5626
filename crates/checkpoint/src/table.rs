//! The sorted table that holds a checkpoint's index, in LevelDB's format: prefix-compressed blocks with checksums, an
//! index block that points at them, and a footer.

use prost::encoding::{decode_varint, encode_varint};

use crate::checksum;

const MAGIC: [u8; 8] = 0xdb47_7524_8b80_fb57_u64.to_le_bytes();
const FOOTER_LEN: usize = 48;
const UNCOMPRESSED: u8 = 0;
const SNAPPY: u8 = 1;
const BLOCK_LEN: usize = 256 << 10;
const RESTART_INTERVAL: usize = 16;
/// Snappy's longest copy takes 3 bytes for 64, so a block that claims to grow by more than this is corrupt.
const MAX_SNAPPY_RATIO: usize = 22;
/// Shared prefixes let a small file describe quadratically many key bytes, unless keys are bounded.
pub(crate) const MAX_KEY_LEN: usize = 16 << 10;

/// Keys with their values.
type Entries = Vec<(Vec<u8>, Vec<u8>)>;

/// What is wrong with a table.
pub(crate) type Fault = &'static str;

/// Returns every key with its value, in order.
pub(crate) fn read(file: &[u8]) -> Result<Entries, Fault> {
    let footer = file.last_chunk::<FOOTER_LEN>().filter(|footer| footer.ends_with(&MAGIC));
    let mut footer = &footer.ok_or("it is truncated, or is not a checkpoint index")?[..];
    let _meta_index = handle(&mut footer)?;
    let mut entries = Vec::new();
    let mut read_up_to = 0;
    for (_, location) in block(file, handle(&mut footer)?)? {
        let (offset, len) = handle(&mut &location[..])?;
        if offset < read_up_to {
            return Err("its blocks overlap");
        }
        entries.extend(block(file, (offset, len))?);
        read_up_to = offset + len + 1;
    }
    Ok(entries)
}

fn number(bytes: &mut &[u8]) -> Result<usize, Fault> {
    decode_varint(bytes).ok().and_then(|value| value.try_into().ok()).ok_or("it holds a malformed number")
}

fn handle(bytes: &mut &[u8]) -> Result<(usize, usize), Fault> {
    Ok((number(bytes)?, number(bytes)?))
}

fn block(file: &[u8], (offset, len): (usize, usize)) -> Result<Entries, Fault> {
    const MALFORMED: Fault = "a block is malformed";
    let stored = file.get(offset..).and_then(|rest| rest.get(..len.checked_add(5)?)).ok_or("it is truncated")?;
    let (checked, expected) = stored.split_at(len + 1);
    if checksum::mask(crc32c::crc32c(checked)).to_le_bytes() != expected {
        return Err("a block does not match its checksum");
    }
    let decompressed;
    let body = match (&stored[..len], stored[len]) {
        (body, UNCOMPRESSED) => body,
        (body, SNAPPY) if snap::raw::decompress_len(body).is_ok_and(|full| full / MAX_SNAPPY_RATIO <= len) => {
            decompressed = snap::raw::Decoder::new().decompress_vec(body).map_err(|_| MALFORMED)?;
            &decompressed
        }
        _ => return Err("a block has an unknown compression"),
    };

    let (body, restarts) = body.split_last_chunk::<4>().ok_or(MALFORMED)?;
    let restarts_len = (u32::from_le_bytes(*restarts) as usize).saturating_mul(4);
    let mut rest = &body[..body.len().checked_sub(restarts_len).ok_or(MALFORMED)?];
    let (mut entries, mut key) = (Vec::new(), Vec::new());
    while !rest.is_empty() {
        let (shared, own, value_len) = (number(&mut rest)?, number(&mut rest)?, number(&mut rest)?);
        if shared > key.len() {
            return Err(MALFORMED);
        }
        key.truncate(shared);
        key.extend_from_slice(rest.split_off(..own).ok_or(MALFORMED)?);
        if key.len() > MAX_KEY_LEN {
            return Err("a tensor's name is longer than the limit of 16 KiB");
        }
        entries.push((key.clone(), rest.split_off(..value_len).ok_or(MALFORMED)?.to_vec()));
    }
    Ok(entries)
}

/// Encodes entries that are sorted by key.
pub(crate) fn write<'a>(entries: impl IntoIterator<Item = (&'a [u8], Vec<u8>)>) -> Vec<u8> {
    let (mut file, mut data, mut index) = (Vec::new(), BlockWriter::default(), BlockWriter::default());
    let mut entries = entries.into_iter().peekable();
    while let Some((key, value)) = entries.next() {
        data.add(key, &value);
        if data.bytes.len() >= BLOCK_LEN || entries.peek().is_none() {
            index.add(key, &std::mem::take(&mut data).finish(&mut file));
        }
    }
    let mut footer = BlockWriter::default().finish(&mut file);
    footer.extend(index.finish(&mut file));
    footer.resize(FOOTER_LEN - MAGIC.len(), 0);
    file.extend(footer.into_iter().chain(MAGIC));
    file
}

#[derive(Default)]
struct BlockWriter<'a> {
    bytes: Vec<u8>,
    restarts: Vec<u32>,
    last_key: &'a [u8],
    count: usize,
}

impl<'a> BlockWriter<'a> {
    fn add(&mut self, key: &'a [u8], value: &[u8]) {
        if self.count.is_multiple_of(RESTART_INTERVAL) {
            self.restarts.push(self.bytes.len() as u32);
            self.last_key = &[];
        }
        let shared = key.iter().zip(self.last_key).take_while(|(a, b)| a == b).count();
        for number in [shared, key.len() - shared, value.len()] {
            encode_varint(number as u64, &mut self.bytes);
        }
        self.bytes.extend(key[shared..].iter().chain(value));
        self.last_key = key;
        self.count += 1;
    }

    /// Appends the block to `file` and returns its encoded handle.
    fn finish(mut self, file: &mut Vec<u8>) -> Vec<u8> {
        if self.restarts.is_empty() {
            self.restarts.push(0);
        }
        self.restarts.push(self.restarts.len() as u32);
        self.bytes.extend(self.restarts.iter().flat_map(|number| number.to_le_bytes()));
        let mut handle = Vec::new();
        encode_varint(file.len() as u64, &mut handle);
        encode_varint(self.bytes.len() as u64, &mut handle);
        self.bytes.push(UNCOMPRESSED);
        file.extend_from_slice(&self.bytes);
        file.extend(checksum::mask(crc32c::crc32c(&self.bytes)).to_le_bytes());
        handle
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sample(count: usize) -> (Entries, Vec<u8>) {
        let entries: Vec<_> =
            (0..count).map(|i| (format!("layer/{i:06}").into_bytes(), vec![i as u8; i % 90])).collect();
        let file = write(entries.iter().map(|(key, value)| (&key[..], value.clone())));
        (entries, file)
    }

    #[test]
    fn tables_of_any_number_of_blocks_round_trip() {
        for count in [0, 1, 17, 20_000] {
            let (entries, file) = sample(count);
            assert_eq!(read(&file).unwrap(), entries);
        }
    }

    #[test]
    fn damage_never_changes_the_entries_unnoticed() {
        let (entries, file) = sample(20);
        for at in 0..file.len() {
            assert!(read(&file[..at]).is_err());
            let mut damaged = file.clone();
            damaged[at] ^= 0x10;
            assert!(read(&damaged).ok().is_none_or(|found| found == entries), "byte {at}");
        }
    }

    #[test]
    fn snappy_blocks_are_read() {
        let (mut writer, mut plain) = (BlockWriter::default(), Vec::new());
        writer.add(b"key", &[7; 500]);
        writer.finish(&mut plain);
        let mut file = snap::raw::Encoder::new().compress_vec(&plain[..plain.len() - 5]).unwrap();
        let len = file.len();
        file.push(SNAPPY);
        file.extend(checksum::mask(crc32c::crc32c(&file)).to_le_bytes());
        assert_eq!(block(&file, (0, len)).unwrap(), [(b"key".to_vec(), vec![7; 500])]);
    }
}
