//! JSON: the lines of a JSON Lines file, and the lists within the cells of CSV.

use std::sync::Arc;

use anyhow::{Context, Result};
use arrow_array::cast::AsArray;
use arrow_array::types::{Float32Type, Float64Type};
use arrow_array::{Array, ArrayRef, Float64Array, RecordBatch, StringArray, make_array};
use arrow_cast::cast;
use arrow_json::writer::{NullableEncoder, make_encoder};
use arrow_json::{Encoder, EncoderFactory, EncoderOptions};
use arrow_schema::{ArrowError, DataType, FieldRef, SchemaRef};
use tfgraph_tables::is_json;

use super::{Out, Sink};

pub(super) struct JsonLines<'a> {
    out: Out<'a>,
    /// Each column's name, as `"name":`.
    keys: Vec<String>,
    text: Vec<u8>,
}

impl<'a> JsonLines<'a> {
    pub(super) fn new(out: Out<'a>, schema: &SchemaRef) -> Self {
        let keys = schema.fields().iter().map(|field| format!("{}:", serde_json::Value::from(&**field.name())));
        Self { out, keys: keys.collect(), text: Vec::new() }
    }
}

impl Sink for JsonLines<'_> {
    fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        let options = options();
        let mut columns = Vec::new();
        for ((key, field), array) in self.keys.iter().zip(batch.schema_ref().fields()).zip(batch.columns()) {
            columns.push((key, is_json(field), encoder(field, array, &options)?));
        }

        self.text.clear();
        for row in 0..batch.num_rows() {
            let mut separator = "";
            self.text.push(b'{');
            for (key, was_json, encoder) in &mut columns {
                // A JSON null is the text `null`, so this is a key that the row never had.
                if *was_json && encoder.is_null(row) {
                    continue;
                }
                self.text.extend_from_slice(separator.as_bytes());
                separator = ",";
                self.text.extend_from_slice(key.as_bytes());
                if encoder.is_null(row) {
                    self.text.extend_from_slice(b"null");
                } else {
                    encoder.encode(row, &mut self.text);
                }
            }
            self.text.extend_from_slice(b"}\n");
        }
        Ok(self.out.write_all(&self.text)?)
    }

    fn finish(self: Box<Self>) -> Result<()> {
        Ok(self.out.flush()?)
    }
}

pub(super) fn options() -> EncoderOptions {
    EncoderOptions::default().with_explicit_nulls(true).with_encoder_factory(Arc::new(Exceptions))
}

pub(super) fn encoder<'a>(
    field: &'a FieldRef,
    array: &'a ArrayRef,
    options: &'a EncoderOptions,
) -> Result<NullableEncoder<'a>> {
    make_encoder(field, array, options).with_context(|| format!("cannot write column {:?} as text", field.name()))
}

/// The same instants in UTC, if they have a named zone, which it would take a database to print in.
pub(super) fn in_utc(array: &dyn Array) -> Result<Option<ArrayRef>, ArrowError> {
    match array.data_type() {
        DataType::Timestamp(unit, Some(zone)) if !zone.starts_with(['+', '-']) => {
            let data = array.to_data().into_builder().data_type(DataType::Timestamp(*unit, Some("+00:00".into())));
            Ok(Some(make_array(data.build()?)))
        }
        _ => Ok(None),
    }
}

/// The columns that the library would refuse, or write with a loss.
#[derive(Debug)]
struct Exceptions;

impl EncoderFactory for Exceptions {
    fn make_default_encoder<'a>(
        &self,
        field: &'a FieldRef,
        array: &'a dyn Array,
        _: &'a EncoderOptions,
    ) -> Result<Option<NullableEncoder<'a>>, ArrowError> {
        let is_finite = match array.data_type() {
            DataType::Float32 => array.as_primitive::<Float32Type>().values().iter().all(|value| value.is_finite()),
            DataType::Float64 => array.as_primitive::<Float64Type>().values().iter().all(|value| value.is_finite()),
            other => *other != DataType::Float16,
        };
        let encoder: Box<dyn Encoder> = if is_json(field) && array.data_type().is_string() {
            Box::new(Verbatim { texts: cast(array, &DataType::Utf8)?.as_string().clone(), quote: "" })
        } else if let Some(instants) = in_utc(array)? {
            Box::new(Verbatim { texts: cast(&instants, &DataType::Utf8)?.as_string().clone(), quote: "\"" })
        } else if !is_finite {
            let values = cast(array, &DataType::Float64)?.as_primitive().clone();
            Box::new(AnyFloats { values, texts: cast(array, &DataType::Utf8)?.as_string().clone() })
        } else {
            return Ok(None);
        };
        Ok(Some(NullableEncoder::new(encoder, array.nulls().cloned())))
    }
}

/// Text that needs no escapes.
struct Verbatim {
    texts: StringArray,
    quote: &'static str,
}

impl Encoder for Verbatim {
    fn encode(&mut self, row: usize, out: &mut Vec<u8>) {
        // Valid JSON has line breaks only between its tokens.
        let text = self.texts.value(row).bytes().filter(|byte| !matches!(byte, b'\r' | b'\n'));
        out.extend(self.quote.bytes().chain(text).chain(self.quote.bytes()));
    }
}

/// Writes the floats that JSON lacks as `"NaN"`, `"inf"` and `"-inf"`, and not as null.
struct AnyFloats {
    values: Float64Array,
    texts: StringArray,
}

impl Encoder for AnyFloats {
    fn encode(&mut self, row: usize, out: &mut Vec<u8>) {
        let quote = if self.values.value(row).is_finite() { "" } else { "\"" };
        out.extend([quote, self.texts.value(row), quote].into_iter().flat_map(str::bytes));
    }
}
