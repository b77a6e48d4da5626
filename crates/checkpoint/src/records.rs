//! TFRecord files: each record is its length, its bytes, and a checksum of either.

use std::io::Read;

use tfgraph_graph_ir::{Bytes, Error, Result, error, require};

use crate::checksum::mask;

const LENGTH_BYTES: u64 = 8;
const CHECKSUM_BYTES: u64 = 4;
/// A compressed file could otherwise ask for any amount of memory.
const LONGEST_RECORD: u64 = 256 << 20;

/// The records of a TFRecord file, up to the first error.
#[derive(Debug)]
pub struct Records<R> {
    source: Option<R>,
    count: u64,
}

impl<R: Read> Records<R> {
    /// Reads from `source`, which should be buffered.
    pub fn new(source: R) -> Self {
        Self { source: Some(source), count: 0 }
    }
}

impl<R: Read> Iterator for Records<R> {
    type Item = Result<Bytes>;

    fn next(&mut self) -> Option<Self::Item> {
        let record = read_record(self.source.as_mut()?).transpose();
        self.count += 1;
        if !matches!(record, Some(Ok(_))) {
            self.source = None;
        }
        Some(record?.map_err(|error| error.about(format_args!("record {}", self.count))))
    }
}

fn read_record(source: &mut impl Read) -> Result<Option<Bytes>> {
    let header = read_up_to(source, LENGTH_BYTES + CHECKSUM_BYTES)?;
    if header.is_empty() {
        return Ok(None);
    }
    let length = verified(header, LENGTH_BYTES)?;
    let length = u64::from_le_bytes(length.try_into().map_err(|_| truncated())?);
    require!(length <= LONGEST_RECORD, "it is over {} MiB", LONGEST_RECORD >> 20);

    let record = read_up_to(source, length + CHECKSUM_BYTES)?;
    Ok(Some(verified(record, length)?.into()))
}

/// Memory grows with what is there, whatever a length claims.
fn read_up_to(source: &mut impl Read, count: u64) -> Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(count.min(1 << 16) as usize);
    source.take(count).read_to_end(&mut bytes).map_err(|cause| error!(DataLoss, "{cause}"))?;
    Ok(bytes)
}

/// The `length` bytes before their checksum.
fn verified(mut bytes: Vec<u8>, length: u64) -> Result<Vec<u8>> {
    let (content, checksum) =
        bytes.split_last_chunk().filter(|(content, _)| content.len() as u64 == length).ok_or_else(truncated)?;
    if mask(crc32c::crc32c(content)) != u32::from_le_bytes(*checksum) {
        return Err(error!(DataLoss, "its checksum is wrong"));
    }
    bytes.truncate(length as usize);
    Ok(bytes)
}

fn truncated() -> Error {
    error!(DataLoss, "the file ends within it")
}

#[cfg(test)]
mod tests {
    use super::*;

    /// As `tf.io.TFRecordWriter` writes the records `abc` and an empty one.
    const FILE: &[u8] = b"\x03\0\0\0\0\0\0\0\xb0\x99I\x0eabcnW\xf1!\0\0\0\0\0\0\0\0)\x03\x98\x07\xd8\xea\x82\xa2";

    #[test]
    fn reads_what_tensorflow_wrote() {
        assert_eq!(Records::new(FILE).collect::<Result<Vec<_>>>().unwrap(), ["abc", ""]);
    }

    #[test]
    fn any_cut_or_changed_byte_is_an_error() {
        const FIRST_RECORD_END: usize = 19;
        for place in 1..FILE.len() {
            let mut changed = FILE.to_vec();
            changed[place] ^= 1;
            assert!(Records::new(&changed[..]).any(|record| record.is_err()));
            assert_eq!(Records::new(&FILE[..place]).any(|record| record.is_err()), place != FIRST_RECORD_END);
        }
    }
}
