//! CSV and TSV.

use anyhow::{Context, Result};
use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, RecordBatch, StringArray};
use arrow_cast::display::{ArrayFormatter, FormatOptions};
use arrow_json::EncoderOptions;
use arrow_json::writer::NullableEncoder;
use arrow_schema::{DataType, FieldRef, SchemaRef};
use jiter::Jiter;
use tfgraph_tables::is_json;

use super::{Out, Sink, json};

pub(super) struct Delimited<'a> {
    out: Out<'a>,
    delimiter: u8,
    formulas: Formulas,
}

/// What becomes of text that a spreadsheet would run.
#[derive(PartialEq)]
enum Formulas {
    Escape,
    /// Escaping changes the cell for every other reader, so it takes a flag.
    WarnOnce,
    Warned,
}

fn is_formula(cell: &[u8]) -> bool {
    let is_number = |text: &str| text.trim().replace(',', ".").parse::<f64>().is_ok();
    matches!(cell, [b'=' | b'+' | b'-' | b'@' | b'\t' | b'\r', _, ..]) && !str::from_utf8(cell).is_ok_and(is_number)
}

impl<'a> Delimited<'a> {
    pub(super) fn new(out: Out<'a>, schema: &SchemaRef, delimiter: u8, escapes: bool) -> Result<Self> {
        let mut this = Self { out, delimiter, formulas: if escapes { Formulas::Escape } else { Formulas::WarnOnce } };
        let mut text = this.text();
        for field in schema.fields() {
            this.put_text(&mut text, field.name().as_bytes(), field)?;
        }
        text.write_record(None::<&[u8]>)?;
        this.send(text)?;
        Ok(this)
    }

    fn text(&self) -> csv::Writer<Vec<u8>> {
        csv::WriterBuilder::new().delimiter(self.delimiter).from_writer(Vec::new())
    }

    fn send(&mut self, text: csv::Writer<Vec<u8>>) -> Result<()> {
        Ok(self.out.write_all(&text.into_inner()?)?)
    }

    /// Writes a cell that may be a formula: a column's name, or a value that is no number.
    fn put_text(&mut self, text: &mut csv::Writer<Vec<u8>>, cell: &[u8], field: &FieldRef) -> Result<()> {
        if self.formulas != Formulas::Warned && is_formula(cell) {
            if self.formulas == Formulas::Escape {
                return Ok(text.write_field([b"'", cell].concat())?);
            }
            let name = field.name();
            tracing::warn!("column {name:?} has text that a spreadsheet would run; --escape-formulas prevents that");
            self.formulas = Formulas::Warned;
        }
        Ok(text.write_field(cell)?)
    }
}

impl Sink for Delimited<'_> {
    fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        let fields = batch.schema_ref().fields();
        let arrays = batch.columns().iter().map(|array| Ok(json::in_utc(array)?.unwrap_or_else(|| array.clone())));
        let arrays = arrays.collect::<Result<Vec<_>>>()?;
        let options = json::options();
        let columns = fields.iter().zip(&arrays).map(|(field, array)| Column::new(field, array, &options));
        let mut columns = columns.collect::<Result<Vec<_>>>()?;

        let mut text = self.text();
        let mut scratch = Scratch::default();
        for row in 0..batch.num_rows() {
            for (field, column) in fields.iter().zip(&mut columns) {
                let cell = column.cell(row, &mut scratch).with_context(|| format!("column {:?}", field.name()))?;
                if field.data_type().is_numeric() {
                    text.write_field(cell)?;
                } else {
                    self.put_text(&mut text, cell, field)?;
                }
            }
            text.write_record(None::<&[u8]>)?;
        }
        self.send(text)
    }

    fn finish(self: Box<Self>) -> Result<()> {
        Ok(self.out.flush()?)
    }
}

#[derive(Default)]
struct Scratch {
    text: String,
    bytes: Vec<u8>,
}

enum Column<'a> {
    Text(&'a StringArray),
    /// JSON text, of which a string loses its quotes.
    Json(&'a StringArray),
    /// Lists and structs, written as JSON.
    Nested(NullableEncoder<'a>),
    Other(ArrayFormatter<'a>),
}

impl<'a> Column<'a> {
    fn new(field: &'a FieldRef, array: &'a ArrayRef, options: &'a EncoderOptions) -> Result<Self> {
        Ok(match array.data_type() {
            DataType::Utf8 if is_json(field) => Self::Json(array.as_string()),
            DataType::Utf8 => Self::Text(array.as_string()),
            other if other.is_nested() => Self::Nested(json::encoder(field, array, options)?),
            _ => Self::Other(
                ArrayFormatter::try_new(array, &FormatOptions::new().with_display_error(false))
                    .with_context(|| format!("cannot write column {:?} as text", field.name()))?,
            ),
        })
    }

    /// Null is empty.
    fn cell<'s>(&'s mut self, row: usize, scratch: &'s mut Scratch) -> Result<&'s [u8]> {
        scratch.text.clear();
        scratch.bytes.clear();
        match self {
            Self::Text(texts) | Self::Json(texts) if texts.is_null(row) => {}
            Self::Text(texts) => return Ok(texts.value(row).as_bytes()),
            Self::Json(texts) => match texts.value(row) {
                "null" => {}
                value if value.starts_with('"') => match Jiter::new(value.as_bytes()).next_str() {
                    Ok(text) => scratch.text.push_str(text),
                    Err(_) => return Ok(value.as_bytes()),
                },
                value => return Ok(value.as_bytes()),
            },
            Self::Nested(encoder) if encoder.is_null(row) => {}
            Self::Nested(encoder) => {
                encoder.encode(row, &mut scratch.bytes);
                return Ok(&scratch.bytes);
            }
            Self::Other(formatter) => formatter.value(row).write(&mut scratch.text)?,
        }
        Ok(scratch.text.as_bytes())
    }
}
