//! Checkpoints that are damaged behind valid checksums, which random bytes would never get past.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use tfgraph_checkpoint::{Checkpoint, Slice, Writer};
use tfgraph_graph_ir::{Bytes, Tensor};
use tfgraph_proto::wire::varints;

use crate::choices::Choices;

const FILES: [&str; 2] = ["model.index", "model.data-00000-of-00001"];
const FOOTER_LEN: usize = 48;

/// The index and the shard of a checkpoint with whole and sliced tensors.
static ORIGINAL: LazyLock<[Vec<u8>; 2]> = LazyLock::new(|| {
    let folder = tempfile::tempdir().unwrap();
    let mut writer = Writer::create(folder.path().join("model")).unwrap();
    let tensor = |text: &str| text.parse::<Tensor>().unwrap();
    for (name, value) in [("a", "f32[2,2]{1, 2, 3, 4}"), ("b", "true"), ("c", r#"["ab", "", "c"]"#), ("d", "i64[0]{}")]
    {
        writer.add(name, &tensor(value)).unwrap();
    }
    let parts = [
        ("e", "3 2 0,1:-", "i32[1,2]{1, 2}"),
        ("e", "3 2 1,2:-", "i32[2,2]{3, 4, 5, 6}"),
        ("f", "2 0,1", r#"["x"]"#),
        ("f", "2 1,1", r#"["y"]"#),
    ];
    for (name, slice, value) in parts {
        writer.add_slice(name, &slice.parse().unwrap(), &tensor(value)).unwrap();
    }
    writer.finish().unwrap();
    FILES.map(|name| std::fs::read(folder.path().join(name)).unwrap())
});

/// Damages a checkpoint as the input says, and reads all of it.
pub fn check(input: &[u8]) {
    let (mut choices, [index, mut shard]) = (Choices(input), ORIGINAL.clone());
    // The one block of entries ends where the block that the footer names first begins.
    let block_end = varints(&index[index.len() - FOOTER_LEN..]).next().unwrap().unwrap() as usize;
    let mut block = index[..block_end - 5].to_vec();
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
        let Ok(checkpoint) = Checkpoint::from_memory(Path::new("model"), files.collect()) else { continue };
        for name in checkpoint.names() {
            if let (Ok(tensor), Ok((dtype, shape))) = (checkpoint.read(name), checkpoint.header(name)) {
                assert_eq!((tensor.dtype(), tensor.shape()), (dtype, &shape[..]));
            }
            for slice in &wanted {
                if let Ok(part) = checkpoint.read_slice(name, slice) {
                    assert_eq!(part.shape(), &slice.shape()[..]);
                }
            }
        }
    }
}

/// A sorted table with this one block of entries.
fn table(block: &[u8], compression: u8) -> Vec<u8> {
    let mut file = Vec::new();
    let mut append = |block: &[u8], compression: u8| {
        let start = file.len();
        file.extend(block.iter().chain([&compression]));
        file.extend(crc32c::crc32c(&file[start..]).rotate_right(15).wrapping_add(0xa282_ead8).to_le_bytes());
        [start, block.len()].map(|n| [n as u8 | 0x80, (n >> 7) as u8 | 0x80, (n >> 14) as u8]).concat()
    };
    let entries = append(block, compression);
    let index = append(&[&[0, 0, entries.len() as u8], &entries[..], &[0; 4]].concat(), 0);
    let mut footer = index.repeat(2);
    footer.resize(FOOTER_LEN - 8, 0);
    [&file, &footer, &ORIGINAL[0][ORIGINAL[0].len() - 8..]].concat()
}
