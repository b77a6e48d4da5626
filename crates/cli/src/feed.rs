//! The value that the text of a `--feed` stands for.

use std::path::Path;

use anyhow::{Context, Result, bail};
use serde_json::Value;
use tfgraph_graph_ir::{Bytes, DType, Evaluator, Node, Output, PartialShape, Tensor};
use tfgraph_session::{KernelEvaluator, Model};

use crate::npy;

pub(crate) fn declared_shape(model: &Model, tensor: Output) -> PartialShape {
    let node = &model.graph[tensor.node];
    if node.op().starts_with("Placeholder") { node.attr("shape").unwrap_or_default() } else { PartialShape::unknown() }
}

pub(crate) fn read_value(model: &Model, tensor: Output, text: &str) -> Result<Tensor> {
    let dtype = model.graph.dtype(tensor);
    let is_file = text.ends_with(".npy") || dtype != Some(DType::String) && Path::new(text).exists();
    if let Some(value) = dtype.filter(|_| !is_file).and_then(|dtype| nested_lists(text, dtype)) {
        return Ok(value);
    }
    let value = match (is_file, text.strip_prefix('@'), text.parse::<Tensor>()) {
        (true, ..) => return convert(npy::read(Path::new(text))?, dtype),
        (_, Some(path), _) if dtype == Some(DType::String) => {
            Tensor::scalar(Bytes::from(std::fs::read(path).with_context(|| format!("cannot read {path}"))?))
        }
        (_, _, Ok(literal)) if dtype != Some(DType::String) || literal.dtype() == DType::String => literal,
        _ if dtype == Some(DType::String) => Tensor::from(text),
        (.., literal) => literal.with_context(|| format!("{text:?} is neither a file nor a literal"))?,
    };
    // A bare number has the precision of the tensor that it feeds.
    let value = match dtype {
        Some(DType::F64) if value.dtype() == DType::F32 && !text.starts_with("f32") => {
            format!("f64{}{{{}}}", PartialShape::from(value.shape()), text.trim().trim_matches(['[', ']'])).parse()?
        }
        _ => value,
    };
    // One value stands for a batch of one.
    let ones = vec![1; declared_shape(model, tensor).rank().unwrap_or(0)];
    convert(if value.rank() == 0 { value.reshaped(&ones)? } else { value }, dtype)
}

/// Lists within lists, as JSON and Python write a matrix, unless they are ragged or do not fit the dtype.
fn nested_lists(text: &str, dtype: DType) -> Option<Tensor> {
    let whole: Value = text.parse().ok().filter(Value::is_array)?;
    let (mut level, mut shape) = (vec![&whole], Vec::new());
    while let Some(Value::Array(first)) = level.first() {
        let rows = level.iter().map(|row| row.as_array().filter(|row| row.len() == first.len()));
        shape.push(first.len());
        level = rows.collect::<Option<Vec<_>>>()?.into_iter().flatten().collect();
    }
    if dtype == DType::String {
        let texts = level.iter().map(|text| Some(Bytes::from(text.as_str()?.to_owned())));
        return Tensor::from_vec(&shape, texts.collect::<Option<_>>()?).ok();
    }
    // Each number is read from its own digits, so that it is rounded only once.
    let literal = format!("{dtype}{}{{{}}}", PartialShape::from(&shape[..]), text.replace(['[', ']'], ""));
    literal.parse().ok().filter(|_| !level.iter().any(|item| item.is_array()))
}

/// Floats are rounded to another float type; any other conversion must keep every value.
fn convert(value: Tensor, dtype: Option<DType>) -> Result<Tensor> {
    let Some(dtype) = dtype.filter(|&dtype| dtype != value.dtype()) else { return Ok(value) };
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
