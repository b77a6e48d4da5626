//! The file of rows that could not be scored.

use std::sync::Arc;

use anyhow::Result;
use arrow_array::{ArrayRef, RecordBatch, StringArray, UInt64Array};
use arrow_schema::{DataType, Field, Schema, SchemaRef};
use arrow_select::take::take;
use tfgraph_tables::record_field;

use super::read::{Chunk, Table};
use super::write::{Out, Sink, Target};

/// It has the input's columns, and then each row's number, its fault, and its text if that could not be parsed.
pub(super) struct BadRows<'a> {
    sink: Box<dyn Sink + 'a>,
    schema: SchemaRef,
    /// How many of the columns are the input's.
    width: usize,
}

impl<'a> BadRows<'a> {
    pub(super) fn new(target: &Target, out: Out<'a>, table: &dyn Table) -> Result<Self> {
        let mut fields: Vec<Field> = table.schema().fields().iter().map(|field| Field::clone(field)).collect();
        fields.pop_if(|last| *last == record_field());
        let width = fields.len();
        for (name, data_type) in [("row", DataType::UInt64), ("error", DataType::Utf8), ("unparsed", DataType::Utf8)] {
            let mut name = name.to_owned();
            while fields.iter().any(|field| field.name().eq_ignore_ascii_case(&name)) {
                name.push('_');
            }
            fields.push(Field::new(name, data_type, true));
        }
        let schema = Arc::new(Schema::new(fields));
        Ok(Self { sink: target.sink(out, &schema, table)?, schema, width })
    }

    pub(super) fn write(&mut self, chunk: &Chunk) -> Result<()> {
        if chunk.bad_rows.is_empty() {
            return Ok(());
        }
        let bad_rows = || chunk.bad_rows.iter();
        let indices = UInt64Array::from_iter_values(bad_rows().map(|bad| bad.index as u64));
        let taken = chunk.batch.columns()[..self.width].iter().map(|column| take(column, &indices, None));
        let mut columns = taken.collect::<Result<Vec<ArrayRef>, _>>()?;
        columns.push(Arc::new(UInt64Array::from_iter_values(bad_rows().map(|bad| chunk.number(bad.index)))));
        columns.push(Arc::new(StringArray::from_iter_values(bad_rows().map(|bad| &bad.reason))));
        columns.push(Arc::new(StringArray::from_iter(bad_rows().map(|bad| bad.unparsed.as_deref()))));
        self.sink.write(&RecordBatch::try_new(self.schema.clone(), columns)?)
    }

    pub(super) fn finish(self) -> Result<()> {
        self.sink.finish()
    }
}
