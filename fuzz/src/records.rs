//! TFRecord files, with valid checksums around any lengths.

use tfgraph_checkpoint::Records;

use crate::checkpoint::checksum;

fn framed(length: u64, content: &[u8]) -> Vec<u8> {
    let length = length.to_le_bytes();
    [&length[..], &checksum(&length), content, &checksum(content)].concat()
}

/// Reads the input as a file, as the lines of one, and as a record that claims its first bytes as its length.
pub fn check(input: &[u8]) {
    assert!(Records::new(input).count() <= input.len());

    let lines: Vec<&[u8]> = input.split(|&byte| byte == b'\n').collect();
    let file: Vec<u8> = lines.iter().flat_map(|line| framed(line.len() as u64, line)).collect();
    assert_eq!(Records::new(&file[..]).collect::<Result<Vec<_>, _>>().unwrap(), lines);

    if let Some((length, content)) = input.split_first_chunk() {
        let length = u64::from_le_bytes(*length);
        let first = Records::new(&framed(length, content)[..]).next().expect("the file is not empty");
        assert!(first.is_err() || length <= content.len() as u64);
    }
}
