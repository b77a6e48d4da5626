//! SentencePiece. The crates that read its models are bindings to C++, or give no offsets.

mod decode;
mod encode;
mod model;
mod normalize;
mod proto;

use std::ops::Range;
use std::sync::Arc;

use tfgraph_graph_ir::{Bytes, DType, Result, Tensor, error, require};
use tfgraph_kernels::{Site, kernel, kernel_with_outputs};

use self::model::Model;
use self::proto::kind;
use crate::Made;
use crate::rows::{Tokens, numbers, only, rows};

pub(crate) fn load(site: &Site<'_>) -> Made {
    let handle = Tensor::handle(DType::Resource, Arc::new(Model::decode(site.attr("model")?)?));
    kernel(move |_, _| Ok(handle.clone()))
}

pub(crate) fn vocabulary_size(_: &Site<'_>) -> Made {
    kernel(|_, inputs| Ok(Tensor::scalar(inputs[0].object::<Model>()?.pieces.len() as i32)))
}

fn texts_of(model: &Model, ids: &Tensor) -> Result<Vec<Bytes>> {
    ids.as_slice()?.iter().map(|&id| Ok(model.piece(id)?.text.clone())).collect()
}

pub(crate) fn id_to_string(_: &Site<'_>) -> Made {
    kernel(|_, inputs| Tensor::from_vec(inputs[1].shape(), texts_of(inputs[0].object()?, &inputs[1])?))
}

pub(crate) fn string_to_id(_: &Site<'_>) -> Made {
    kernel(|_, inputs| {
        let model: &Model = inputs[0].object()?;
        let ids = inputs[1].as_slice::<Bytes>()?.iter().map(|text| model.id(text) as i32);
        Tensor::from_vec(inputs[1].shape(), ids.collect())
    })
}

struct Token {
    text: Bytes,
    id: u32,
    /// Its bytes in the text before normalization.
    place: Range<usize>,
}

fn encode(model: &Model, text: &[u8]) -> Result<Vec<Token>> {
    let normalized = normalize::normalize(&model.normalizer, &model.user_defined, model.trainer.puts_spaces_last, text);
    let (text, origins) = (Bytes::from(normalized.text), normalized.origins);
    let cuts = encode::cut(model, &text)?;
    let falls_back = model.trainer.falls_back_on_bytes;

    let mut tokens = Vec::new();
    let joins = |a: u32, b: u32| a == model.unknown_id && b == model.unknown_id && !falls_back;
    for run in cuts.chunk_by(|a, b| joins(a.1, b.1)) {
        let (bytes, id) = (run[0].0.start..run[run.len() - 1].0.end, run[0].1);
        let place = origins[bytes.start]..origins[bytes.end];
        if id != model.unknown_id || !falls_back {
            tokens.push(Token { text: text.slice(bytes), id, place });
            continue;
        }
        // The last byte stands for the whole letter.
        for at in bytes.clone() {
            let piece = Bytes::from(format!("<0x{:02X}>", text[at]));
            let end = if at + 1 == bytes.end { place.end } else { place.start };
            tokens.push(Token { id: model.id(&piece), text: piece, place: place.start..end });
        }
    }
    Ok(tokens)
}

/// The piece that begins or ends a text, if the flag asks for it.
fn marker(model: &Model, flag: &Tensor, piece: &str) -> Result<Option<u32>> {
    if !only::<bool>(flag, "add_bos or add_eos")? {
        return Ok(None);
    }
    let id = model.id(piece.as_bytes());
    require!(model.kind(id) != kind::UNKNOWN, "the model has no piece {piece:?} to add");
    Ok(Some(id))
}

pub(crate) fn tokenize(site: &Site<'_>) -> Made {
    let dtype: DType = site.attr("out_type")?;
    let splits_type: DType = site.attr("Tsplits")?;
    let gives_several: bool = site.attr("return_nbest")?;
    let gives_offsets: bool = site.outputs.len() > 2;
    kernel_with_outputs(move |context, inputs, outputs| {
        let model: &Model = inputs[0].object()?;
        if gives_several || inputs[2].as_slice::<i32>()?.iter().any(|count| !matches!(count, 0 | 1)) {
            return Err(error!(
                Unimplemented,
                "only the best tokens are found: nbest_size must be 0 or 1, without return_nbest"
            ));
        }
        let begin = marker(model, &inputs[4], model.trainer.begin_piece())?;
        let end = marker(model, &inputs[5], model.trainer.end_piece())?;
        let reverses: bool = only(&inputs[6], "reverse")?;

        let tokens = Tokens::of(context, &inputs[1], |text, tokens| {
            let marker = |id: u32| Token { text: model.pieces[id as usize].text.clone(), id, place: 0..0 };
            let mut row = Vec::from_iter(begin.map(marker));
            row.extend(encode(model, text)?);
            row.extend(end.map(marker));
            if reverses {
                row.reverse();
            }
            for token in row {
                tokens.push(token.text, token.id.into(), token.place);
            }
            Ok(())
        })?;
        outputs.push(if dtype == DType::String { Tensor::vector(tokens.texts) } else { numbers(dtype, &tokens.ids)? });
        outputs.push(numbers(splits_type, &tokens.splits)?);
        if gives_offsets {
            outputs.extend([tokens.starts, tokens.ends].map(Tensor::vector));
        }
        Ok(())
    })
}

pub(crate) fn detokenize(_: &Site<'_>) -> Made {
    kernel(|_, inputs| {
        let model: &Model = inputs[0].object()?;
        let are_texts = inputs[1].dtype() == DType::String;
        let mut pieces = if are_texts { inputs[1].as_slice()?.to_vec() } else { texts_of(model, &inputs[1])? };
        let reverses: bool = only(&inputs[5], "reverse")?;

        let mut texts = Vec::new();
        for row in rows(&inputs[2], pieces.len())? {
            if reverses {
                pieces[row.clone()].reverse();
            }
            texts.push(decode::decode(model, &pieces[row]));
        }
        Ok(Tensor::vector(texts))
    })
}
