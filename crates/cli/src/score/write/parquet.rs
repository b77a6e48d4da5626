//! Parquet.

use std::sync::Arc;

use anyhow::{Context, Result};
use arrow_array::cast::AsArray;
use arrow_array::{ArrayRef, RecordBatch};
use arrow_schema::{Field, FieldRef, Schema, SchemaRef};
use parquet::arrow::{ArrowSchemaConverter, ArrowWriter};
use parquet::basic::{Compression, Type};
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use tfgraph_tables::is_json;

use super::{Out, Sink};
use crate::score::read::Table;

/// A row group is held in memory until it is complete.
const ROW_GROUP_BYTES: usize = 32 << 20;

pub(super) struct Parquet<'a> {
    writer: ArrowWriter<Out<'a>>,
    schema: SchemaRef,
}

/// Floats seldom repeat, so a dictionary or compression would take much time and save nothing. Indices of pages would
/// grow with the file.
pub(super) fn properties(schema: &Schema) -> Result<WriterProperties> {
    let mut properties = WriterProperties::builder()
        .set_compression(Compression::SNAPPY)
        .set_statistics_enabled(EnabledStatistics::Chunk)
        .set_offset_index_disabled(true)
        .set_max_row_group_bytes(Some(ROW_GROUP_BYTES));
    for column in ArrowSchemaConverter::new().convert(schema)?.columns() {
        if matches!(column.physical_type(), Type::FLOAT | Type::DOUBLE) {
            properties = properties.set_column_dictionary_enabled(column.path().clone(), false);
        }
        if column.physical_type() == Type::FLOAT {
            properties = properties.set_column_compression(column.path().clone(), Compression::UNCOMPRESSED);
        }
    }
    Ok(properties.build())
}

impl<'a> Parquet<'a> {
    pub(super) fn new(out: Out<'a>, schema: &SchemaRef, table: &dyn Table) -> Result<Self> {
        let stored = |field: &FieldRef| match table.json_type(field.name()).filter(|_| is_json(field)) {
            Some(data_type) => Arc::new(Field::new(field.name(), data_type, true)),
            None => field.clone(),
        };
        let fields: Vec<_> = schema.fields().iter().map(stored).collect();
        let schema = Arc::new(Schema::new_with_metadata(fields, schema.metadata().clone()));
        Ok(Self { writer: ArrowWriter::try_new(out, schema.clone(), Some(properties(&schema)?))?, schema })
    }
}

impl Sink for Parquet<'_> {
    fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        if batch.num_rows() == 0 {
            return Ok(());
        }
        let mut columns = batch.columns().to_vec();
        for ((column, given), stored) in columns.iter_mut().zip(batch.schema_ref().fields()).zip(self.schema.fields()) {
            if is_json(given) && !is_json(stored) {
                *column = parsed(column, stored).with_context(|| format!("column {:?}", stored.name()))?;
            }
        }
        Ok(self.writer.write(&RecordBatch::try_new(self.schema.clone(), columns)?)?)
    }

    fn finish(self: Box<Self>) -> Result<()> {
        Ok(self.writer.into_inner()?.flush()?)
    }
}

/// The values in a column of JSON text.
fn parsed(texts: &ArrayRef, field: &FieldRef) -> Result<ArrayRef> {
    let builder = arrow_json::ReaderBuilder::new_with_field(field.clone()).with_allow_non_finite_floats(true);
    let mut decoder = builder.with_batch_size(texts.len() + 1).build_decoder()?;
    for text in texts.as_string::<i32>() {
        decoder.decode(text.unwrap_or("null").as_bytes())?;
        decoder.decode(b"\n")?;
    }
    Ok(decoder.flush()?.context("it has no values")?.column(0).clone())
}
