//! The value that the text of a `--feed` stands for.

mod lists;
mod quoted;

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use tfgraph_graph_ir::{DType, Evaluator, Node, Output, PartialShape, Tensor};
use tfgraph_session::{KernelEvaluator, Model};
use tracing::warn;

use crate::{ending, npy};

pub(crate) fn declared_shape(model: &Model, tensor: Output) -> PartialShape {
    let node = &model.graph[tensor.node];
    if node.role().is_input() { node.attr("shape").unwrap_or_default() } else { PartialShape::unknown() }
}

/// Whether the name ends like that of a file of values.
pub(crate) fn is_data_file(name: &str) -> bool {
    matches!(ending::of(Path::new(name)).as_deref(), Some("npy" | "npz" | "json"))
}

/// The value of `--feed name=text`, where the name stands for `tensor`.
pub(crate) fn read_value(model: &Model, tensor: Output, name: &str, text: &str) -> Result<Tensor> {
    let dtype = model.graph.dtype(tensor);
    let exists = |path: &str| Path::new(path).exists();
    let is_file = match dtype {
        Some(DType::String) => !text.starts_with('@') && (text.ends_with(".npy") || is_data_file(text) && exists(text)),
        _ => is_data_file(text) || exists(text),
    };
    if let Some((path, array)) = text.find(".npz:").map(|at| text.split_at(at + ".npz".len()))
        && exists(path)
    {
        return convert(read_file(path, |bytes| npy::decode_npz(bytes, npy::Choice::Exactly(&array[1..])))?, dtype);
    }
    if is_file {
        return convert(read_file(text, |bytes| decode_file(bytes, text, name, dtype))?, dtype);
    }

    let value = match dtype {
        Some(DType::String) => strings(text)?,
        Some(dtype) if !is_typed_literal(text) => numbers(text, dtype)?,
        _ => text.parse()?,
    };
    // One value stands for a batch of one.
    let ones = vec![1; declared_shape(model, tensor).rank().unwrap_or(0)];
    convert(if value.rank() == 0 { value.reshaped(&ones)? } else { value }, dtype)
}

fn read_file(path: &str, decode: impl FnOnce(&[u8]) -> Result<Tensor>) -> Result<Tensor> {
    let bytes = std::fs::read(path).map_err(Into::into);
    bytes.and_then(|bytes| decode(&bytes)).with_context(|| format!("cannot read {path}"))
}

/// The content decides, since a pipe has no ending.
fn decode_file(bytes: &[u8], path: &str, feed: &str, dtype: Option<DType>) -> Result<Tensor> {
    if bytes.starts_with(b"PK") {
        return npy::decode_npz(bytes, npy::Choice::OnlyOr(feed));
    }
    if bytes.starts_with(b"\x93NUMPY") {
        return npy::decode(bytes);
    }
    let is_json = ending::of(Path::new(path)).as_deref() == Some("json");
    ensure!(is_json || bytes.starts_with(b"["), "its content is no .npy, .npz or .json file's");
    let text = std::str::from_utf8(bytes).context("it is not UTF-8")?;
    lists::parse(text.trim_start_matches('\u{feff}'), dtype.context("the tensor's type is unknown; feed a .npy file")?)
}

/// Whether the text starts like `f32[2]{1, 2}`.
fn is_typed_literal(text: &str) -> bool {
    text.split_once('[').is_some_and(|(dtype, _)| DType::from_name(dtype.trim()).is_some())
}

fn numbers(text: &str, dtype: DType) -> Result<Tensor> {
    let value = lists::parse(text, dtype);
    if text.trim_start().starts_with(['[', '(']) || text.parse::<f64>().is_ok() {
        return value;
    }
    value.ok().with_context(|| format!("{text:?} is neither a file nor a literal"))
}

/// Any text is a string, so what looks like a broken list is refused, and what may be a slip is warned of.
fn strings(text: &str) -> Result<Tensor> {
    const AS_ONE: &str = "to feed it as one string, put it in double quotes of its own";
    if let Some(path) = text.strip_prefix('@') {
        return read_file(path, |bytes| {
            Ok(Tensor::scalar(Tensor::copied_from(DType::U8, &[bytes.len()], bytes)?.into_bytes()))
        });
    }
    if text.trim_start().starts_with("str[") {
        return text.parse::<Tensor>().map_err(|error| error.at(AS_ONE).into());
    }
    if is_list_of_strings(text.trim()) {
        return lists::parse(text, DType::String).map_err(|error| anyhow::anyhow!("{error:#}\n  {AS_ONE}"));
    }
    if let Some(literal) = text.parse::<Tensor>().ok().filter(|literal| literal.dtype() == DType::String) {
        return Ok(literal);
    }

    if Path::new(text).is_file() {
        warn!("the name {text:?} is fed as one string; write @ before it to feed that file's bytes");
    } else if is_data_file(text) && !text.contains(' ') {
        warn!("there is no file {text:?}, so that name is fed as one string");
    } else if is_one_bracket(text.trim()) {
        warn!("{text:?} is fed as one string; the strings of a list need quotes");
    }
    Ok(Tensor::from(text))
}

/// Tells `['a', 'b']`, even if it is cut short or the shell took its quotes, from prose such as `[CLS] a [SEP]`.
fn is_list_of_strings(text: &str) -> bool {
    let first_item = text.trim_start_matches(|c: char| c.is_whitespace() || "[(".contains(c));
    let is_quoted = first_item.len() < text.len() && quoted::starts(first_item);
    let is_empty = first_item.chars().all(|c| c.is_whitespace() || "[],".contains(c));
    is_quoted || is_one_bracket(text) && (is_empty || text.contains(','))
}

/// Whether the text starts with a square bracket that closes at its very end, or never.
fn is_one_bracket(text: &str) -> bool {
    let mut depth = 0;
    for (index, c) in text.char_indices() {
        depth += i32::from(c == '[') - i32::from(c == ']');
        if depth <= 0 {
            return index > 0 && index + 1 == text.len();
        }
    }
    depth > 0
}

/// Floats are rounded to another float type; any other conversion must keep every value.
pub(crate) fn convert(value: Tensor, dtype: Option<DType>) -> Result<Tensor> {
    let Some(dtype) = dtype.filter(|&dtype| dtype != value.dtype()) else { return Ok(value) };
    // NumPy has no quantized types, so a result of one is saved as its integers.
    let is_quantized = matches!(dtype, DType::QI8 | DType::QU8 | DType::QI16 | DType::QU16 | DType::QI32);
    if is_quantized && dtype.storage() == value.dtype() {
        return Ok(value.clone().bitcast(dtype, value.shape())?);
    }
    let cast = |value: &Tensor, to: DType| {
        let node = Node::new("", "Cast").with("SrcT", value.dtype()).with("DstT", to);
        KernelEvaluator.evaluate(&node, std::slice::from_ref(value), usize::MAX).ok()?.pop()
    };
    let may_round = value.dtype().is_float() && dtype.is_float() || value.dtype().is_complex() && dtype.is_complex();
    let is_exact = |converted: &Tensor| {
        cast(converted, value.dtype()).as_ref() == Some(&value) && converted.to_f64s().ok() == value.to_f64s().ok()
    };
    match cast(&value, dtype) {
        Some(converted) if may_round || is_exact(&converted) => Ok(converted),
        _ => {
            bail!("the tensor is {dtype}, and the {} that is given cannot be converted without loss", value.describe())
        }
    }
}
