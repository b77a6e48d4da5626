//! Results as JSON, with `NaN` and `Infinity` as TensorFlow Serving writes them.

use std::borrow::Cow;

use base64::Engine;
use tfgraph_graph_ir::{Bytes, DType, Result, Tensor, error, invalid_argument, require};

use super::document::BASE64;
use super::read::Form;
use crate::api::Tensors;
use crate::pb::{ClassificationResult, RegressionResult};

/// No response is longer, by the estimate of [`size_of_json`].
const LARGEST: usize = 2 << 30;

/// Writes what `serde_json` knows how to.
macro_rules! plain {
    ($out:expr, $value:expr) => {
        serde_json::to_writer(&mut *$out, $value).expect("a Vec takes all bytes")
    };
}

/// Roughly. An empty tensor can have any number of empty lists.
pub(super) fn size_of_json(tensor: &Tensor) -> usize {
    let items =
        tensor.shape().iter().take_while(|&&size| size > 0).fold(1usize, |count, &size| count.saturating_mul(size));
    let text = tensor.as_slice::<Bytes>().map_or(0, |strings| strings.iter().map(Bytes::len).sum());
    items.saturating_mul(8).saturating_add(text)
}

pub(super) fn outputs(tensors: &Tensors, form: Form) -> Result<Vec<u8>> {
    if tensors.values().map(size_of_json).fold(0, usize::saturating_add) > LARGEST {
        return Err(error!(ResourceExhausted, "the outputs are too large for JSON; use gRPC"));
    }
    let columns = tensors.iter().map(|(key, tensor)| Column::new(key, tensor)).collect::<Result<Vec<_>>>()?;
    let mut out = Vec::with_capacity(256);
    match form {
        Form::Columns => {
            out.extend(b"{\"outputs\": ");
            record(&mut out, &columns, |out, column| column.write(out, column.shape, 0));
        }
        Form::Rows => {
            out.extend(b"{\"predictions\": ");
            list(&mut out, 0..batch_size(&columns)?, |out, row| {
                record(out, &columns, |out, column| column.write(out, &column.shape[1..], row));
            });
        }
    }
    out.extend(b"}\n");
    Ok(out)
}

fn batch_size(columns: &[Column]) -> Result<usize> {
    let mut batch_size = None;
    for Column { key, shape, .. } in columns {
        let size = *shape.first().ok_or_else(|| invalid_argument!("Tensor name: {key} has no shape information"))?;
        let expected = *batch_size.get_or_insert(size);
        require!(size == expected, "Tensor name: {key} has inconsistent batch size: {size} expecting: {expected}");
    }
    Ok(batch_size.unwrap_or(0))
}

pub(super) fn classifications(result: &ClassificationResult) -> Vec<u8> {
    results(&result.classifications, |out, example| {
        list(out, &example.classes, |out, class| {
            out.push(b'[');
            string(out, &class.label, false);
            out.push(b',');
            single(out, class.score);
            out.push(b']');
        });
    })
}

pub(super) fn regressions(result: &RegressionResult) -> Vec<u8> {
    results(&result.regressions, |out, regression| single(out, regression.value))
}

fn results<T>(items: &[T], write: impl FnMut(&mut Vec<u8>, &T)) -> Vec<u8> {
    let mut out = b"{\"results\": ".to_vec();
    list(&mut out, items, write);
    out.extend(b"}\n");
    out
}

fn list<T>(out: &mut Vec<u8>, items: impl IntoIterator<Item = T>, mut write: impl FnMut(&mut Vec<u8>, T)) {
    out.push(b'[');
    for (index, item) in items.into_iter().enumerate() {
        if index > 0 {
            out.push(b',');
        }
        write(out, item);
    }
    out.push(b']');
}

/// An only output goes without its key.
fn record(out: &mut Vec<u8>, columns: &[Column], write: impl Fn(&mut Vec<u8>, &Column)) {
    if let [only] = columns {
        return write(out, only);
    }
    out.push(b'{');
    for (index, column) in columns.iter().enumerate() {
        if index > 0 {
            out.push(b',');
        }
        plain!(out, column.key);
        out.push(b':');
        write(out, column);
    }
    out.push(b'}');
}

fn single(out: &mut Vec<u8>, value: f32) {
    if value.is_finite() { plain!(out, &value) } else { double(out, value.into()) }
}

fn double(out: &mut Vec<u8>, value: f64) {
    match value {
        f64::INFINITY => out.extend(b"Infinity"),
        f64::NEG_INFINITY => out.extend(b"-Infinity"),
        _ if value.is_nan() => out.extend(b"NaN"),
        _ => plain!(out, &value),
    }
}

/// Bytes that are not UTF-8 cannot stand in JSON, whatever the output's name.
fn string(out: &mut Vec<u8>, bytes: &[u8], is_binary: bool) {
    match str::from_utf8(bytes) {
        Ok(text) if !is_binary => plain!(out, text),
        _ => plain!(out, &serde_json::json!({ "b64": BASE64.encode(bytes) })),
    }
}

struct Column<'a> {
    key: &'a str,
    shape: &'a [usize],
    values: Values<'a>,
}

enum Values<'a> {
    Singles(Cow<'a, [f32]>),
    Doubles(&'a [f64]),
    Signed(Vec<i64>),
    Unsigned(&'a [u64]),
    Flags(&'a [bool]),
    Strings(&'a [Bytes]),
}

impl<'a> Column<'a> {
    fn new(key: &'a str, tensor: &'a Tensor) -> Result<Self> {
        let values = match tensor.dtype() {
            DType::F32 => Values::Singles(tensor.as_slice()?.into()),
            DType::F16 | DType::BF16 => Values::Singles(tensor.to_f64s()?.iter().map(|&it| it as f32).collect()),
            DType::F64 => Values::Doubles(tensor.as_slice()?),
            DType::U64 => Values::Unsigned(tensor.as_slice()?),
            DType::Bool => Values::Flags(tensor.as_slice()?),
            DType::String => Values::Strings(tensor.as_slice()?),
            dtype if dtype.is_integer() => Values::Signed(tensor.to_i64s()?.into_vec()),
            dtype => {
                return Err(invalid_argument!(
                    "Failed to write JSON value for tensor type: {}",
                    dtype.tensorflow_name()
                ));
            }
        };
        Ok(Self { key, shape: tensor.shape(), values })
    }

    /// Writes the `index`-th of its parts that have this shape.
    fn write(&self, out: &mut Vec<u8>, shape: &[usize], index: usize) {
        if let [size, inner @ ..] = shape {
            return list(out, 0..*size, |out, item| self.write(out, inner, index * size + item));
        }
        match &self.values {
            Values::Singles(values) => single(out, values[index]),
            Values::Doubles(values) => double(out, values[index]),
            Values::Signed(values) => plain!(out, &values[index]),
            Values::Unsigned(values) => plain!(out, &values[index]),
            Values::Flags(values) => plain!(out, &values[index]),
            Values::Strings(values) => string(out, &values[index], self.key.ends_with("_bytes")),
        }
    }
}
