//! Checkpoints that are damaged behind valid checksums, which random bytes would never get past.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use tfgraph_checkpoint::{Checkpoint, Slice, Writer, write_first_format};
use tfgraph_graph_ir::{Bytes, Tensor};
use tfgraph_proto::wire::varints;

use crate::choices::Choices;

const FILES: [&str; 2] = ["model.index", "model.data-00000-of-00001"];
const FOOTER_LEN: usize = 48;

fn tensor(text: &str) -> Tensor {
    text.parse().unwrap()
}

const WHOLE: [(&str, &str); 4] =
    [("a", "f32[2,2]{1, 2, 3, 4}"), ("b", "true"), ("c", r#"["ab", "", "c"]"#), ("d", "i64[0]{}")];
const PARTS: [(&str, &str, &str); 4] = [
    ("e", "3 2 0,1:-", "i32[1,2]{1, 2}"),
    ("e", "3 2 1,2:-", "i32[2,2]{3, 4, 5, 6}"),
    ("f", "2 0,1", r#"["x"]"#),
    ("f", "2 1,1", r#"["y"]"#),
];

/// The index and the shard of a checkpoint with those tensors.
static ORIGINAL: LazyLock<[Vec<u8>; 2]> = LazyLock::new(|| {
    let folder = tempfile::tempdir().unwrap();
    let mut writer = Writer::create(folder.path().join("model")).unwrap();
    for (name, value) in WHOLE {
        writer.add(name, &tensor(value)).unwrap();
    }
    for (name, slice, value) in PARTS {
        writer.add_slice(name, &slice.parse().unwrap(), &tensor(value)).unwrap();
    }
    writer.finish().unwrap();
    FILES.map(|name| std::fs::read(folder.path().join(name)).unwrap())
});

/// The same in the format of the `Save` op.
static FIRST_FORMAT: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let file = tempfile::tempdir().unwrap();
    let whole = WHOLE.map(|(name, value)| (name, None, tensor(value)));
    let parts = PARTS.map(|(name, slice, value)| (name, slice.parse().ok(), tensor(value)));
    let all: Vec<_> = whole.iter().chain(&parts).map(|(name, slice, value)| (*name, slice.clone(), value)).collect();
    write_first_format(&file.path().join("model"), &all).unwrap();
    std::fs::read(file.path().join("model")).unwrap()
});

/// The one block of entries ends where the block that the footer names first begins.
fn entries_of(table: &[u8]) -> Vec<u8> {
    let block_end = varints(&table[table.len() - FOOTER_LEN..]).next().unwrap().unwrap() as usize;
    table[..block_end - 5].to_vec()
}

/// Damages a checkpoint of the `Save` op as the input says, and reads all of it.
pub fn check_first_format(input: &[u8]) {
    let (mut choices, mut block) = (Choices(input), entries_of(&FIRST_FORMAT));
    while !choices.is_spent() {
        block = choices.damaged(&block);
    }
    for file in [table(&block, 0), table(input, 0), table(input, 1)] {
        read_all([("model".into(), file.into())].into(), &[]);
    }
}

/// Damages a checkpoint as the input says, and reads all of it.
pub fn check(input: &[u8]) {
    let (mut choices, [index, mut shard]) = (Choices(input), ORIGINAL.clone());
    let mut block = entries_of(&index);
    let mut wanted = Vec::new();
    while !choices.is_spent() {
        match choices.below(8) {
            0 => shard = choices.damaged(&shard),
            1 => wanted.push(choices.damaged(b"3 2 1,1:0,2")),
            2 => {
                let at = choices.below(block.len() + 1);
                block.splice(at..at, std::iter::repeat_n(0xff, choices.below(10)));
            }
            _ => block = choices.damaged(&block),
        }
    }
    let wanted: Vec<Slice> = wanted.iter().filter_map(|text| str::from_utf8(text).ok()?.parse().ok()).collect();
    let indices = [table(&block, 0), table(input, 0), table(input, 1), input.to_vec()];
    for index in indices {
        let files = FILES.map(PathBuf::from).into_iter().zip([index, shard.clone()].map(Bytes::from));
        read_all(files.collect(), &wanted);
    }
}

fn read_all(files: BTreeMap<PathBuf, Bytes>, wanted: &[Slice]) {
    let Ok(checkpoint) = Checkpoint::from_memory(Path::new("model"), files) else { return };
    for name in checkpoint.names() {
        if let (Ok(tensor), Ok((dtype, shape))) = (checkpoint.read(name), checkpoint.header(name)) {
            assert_eq!((tensor.dtype(), tensor.shape()), (dtype, &shape[..]));
        }
        for slice in wanted {
            if let Ok(part) = checkpoint.read_slice(name, slice) {
                assert_eq!(part.shape(), &slice.shape()[..]);
            }
        }
    }
}

pub(crate) fn checksum(bytes: &[u8]) -> [u8; 4] {
    crc32c::crc32c(bytes).rotate_right(15).wrapping_add(0xa282_ead8).to_le_bytes()
}

/// A sorted table with this one block of entries.
fn table(block: &[u8], compression: u8) -> Vec<u8> {
    let mut file = Vec::new();
    let mut append = |block: &[u8], compression: u8| {
        let start = file.len();
        file.extend(block.iter().chain([&compression]));
        file.extend(checksum(&file[start..]));
        [start, block.len()].map(|n| [n as u8 | 0x80, (n >> 7) as u8 | 0x80, (n >> 14) as u8]).concat()
    };
    let entries = append(block, compression);
    let index = append(&[&[0, 0, entries.len() as u8], &entries[..], &[0; 4]].concat(), 0);
    let mut footer = index.repeat(2);
    footer.resize(FOOTER_LEN - 8, 0);
    [&file, &footer, &ORIGINAL[0][ORIGINAL[0].len() - 8..]].concat()
}
