//! From pieces back to text.

use tfgraph_graph_ir::Bytes;

use super::model::{Model, Prefixes};
use super::normalize::{REPLACEMENT, SPACE, normalize};
use super::proto::kind;

/// The value of a piece such as `<0x0A>`.
fn byte_of(piece: &[u8]) -> Option<u8> {
    u8::from_str_radix(str::from_utf8(piece.strip_prefix(b"<0x")?.strip_suffix(b">")?).ok()?, 16).ok()
}

/// Moves bytes into the text, with a replacement character for each that is part of no letter.
fn flush(bytes: &mut Vec<u8>, text: &mut Vec<u8>) {
    for chunk in bytes.utf8_chunks() {
        text.extend_from_slice(chunk.valid().as_bytes());
        text.extend(REPLACEMENT.repeat(chunk.invalid().len()));
    }
    bytes.clear();
}

fn push_with_spaces(mut piece: &[u8], text: &mut Vec<u8>) {
    while let Some((&byte, rest)) = piece.split_first() {
        let after_space = piece.strip_prefix(SPACE);
        text.push(if after_space.is_some() { b' ' } else { byte });
        piece = after_space.unwrap_or(rest);
    }
}

pub(super) fn decode(model: &Model, pieces: &[Bytes]) -> Bytes {
    // Each piece before the first letter loses the space that encoding may have put first.
    let drops_space = model.normalizer.drops_extra_spaces() || model.normalizer.adds_space();
    let (mut text, mut bytes) = (Vec::new(), Vec::new());
    for piece in pieces {
        let id = model.id(piece);
        if let Some(byte) = byte_of(piece).filter(|_| model.kind(id) == kind::BYTE) {
            bytes.push(byte);
            continue;
        }
        flush(&mut bytes, &mut text);
        match (model.kind(id), piece.strip_prefix(SPACE)) {
            (kind::CONTROL, _) => {}
            (kind::UNKNOWN, _) if model.pieces[id as usize].text == piece => {
                text.extend(model.trainer.unknown_surface().bytes())
            }
            (kind::UNKNOWN, _) => text.extend_from_slice(piece),
            (_, Some(rest)) if drops_space && text.is_empty() => push_with_spaces(rest, &mut text),
            _ => push_with_spaces(piece, &mut text),
        }
    }
    flush(&mut bytes, &mut text);

    match &model.denormalizer {
        Some(spec) => normalize(spec, &Prefixes::default(), false, &text).text.into(),
        None => text.into(),
    }
}
