//! Parquet.

use std::fs::File;
use std::sync::Arc;

use anyhow::{Context, Result};
use arrow_array::{ArrayRef, NullArray, RecordBatch};
use arrow_schema::{DataType, Field, Schema, SchemaRef};
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ParquetRecordBatchReader, ParquetRecordBatchReaderBuilder};
use parquet::file::metadata::ParquetMetaData;

use super::source::Source;
use super::{Chunk, MAX_CHUNK_BYTES, Table};

/// A Parquet file with a position of its own. Each of its table's columns is one field of its schema.
pub(in crate::score) struct ParquetFile {
    pub(in crate::score) file: File,
    pub(in crate::score) metadata: Arc<ParquetMetaData>,
}

pub(super) struct Parquet {
    file: File,
    /// Opened apart, so that a writer on another thread does not move the position of the first.
    second_file: File,
    metadata: ArrowReaderMetadata,
    is_decoded: Vec<bool>,
    /// Made once the columns and the size of a chunk are known.
    reader: Option<ParquetRecordBatchReader>,
    offset: u64,
}

impl Parquet {
    pub(super) fn new(source: &Source) -> Result<Self> {
        let file = source.file()?;
        let metadata =
            ArrowReaderMetadata::load(&file, Default::default()).context("it is not a whole Parquet file")?;
        let is_decoded = vec![true; metadata.schema().fields().len()];
        Ok(Self { file, second_file: source.file()?, metadata, is_decoded, reader: None, offset: 0 })
    }

    /// Whether the table's columns have the positions of the file's fields. An empty group makes no column.
    fn is_aligned(&self) -> bool {
        self.metadata.parquet_schema().root_schema().get_fields().len() == self.is_decoded.len()
    }

    fn start(&self, rows: usize) -> Result<ParquetRecordBatchReader> {
        let decoded = (0..self.is_decoded.len()).filter(|&column| self.is_decoded[column]);
        let mask = if self.is_aligned() {
            ProjectionMask::roots(self.metadata.parquet_schema(), decoded)
        } else {
            ProjectionMask::all()
        };
        let row_bytes = self.metadata.metadata().row_groups().iter().map(|group| {
            let columns = group.columns().iter().enumerate().filter(|&(leaf, _)| mask.leaf_included(leaf));
            let bytes = columns.fold(0i64, |sum, (_, column)| sum.saturating_add(column.uncompressed_size()));
            bytes / group.num_rows().max(1)
        });
        let fitting = MAX_CHUNK_BYTES / row_bytes.max().unwrap_or(0).max(1) as usize;

        let builder = ParquetRecordBatchReaderBuilder::new_with_metadata(self.file.try_clone()?, self.metadata.clone());
        Ok(builder.with_projection(mask).with_batch_size(rows.min(fitting.max(1))).build()?)
    }

    /// Puts each decoded column in its place.
    fn widened(&self, decoded: &RecordBatch) -> Result<RecordBatch> {
        let mut present = decoded.schema_ref().fields().iter().zip(decoded.columns());
        let mut fields = Vec::new();
        let mut columns: Vec<ArrayRef> = Vec::new();
        for &is_decoded in &self.is_decoded {
            if is_decoded && let Some((field, array)) = present.next() {
                fields.push(field.clone());
                columns.push(array.clone());
            } else {
                fields.push(Arc::new(Field::new("", DataType::Null, true)));
                columns.push(Arc::new(NullArray::new(decoded.num_rows())));
            }
        }
        Ok(RecordBatch::try_new(Arc::new(Schema::new(fields)), columns)?)
    }
}

impl Table for Parquet {
    fn schema(&self) -> SchemaRef {
        self.metadata.schema().clone()
    }

    fn next(&mut self, rows: usize) -> Result<Option<Chunk>> {
        if self.reader.is_none() {
            self.reader = Some(self.start(rows)?);
        }
        let Some(decoded) = self.reader.as_mut().and_then(Iterator::next) else { return Ok(None) };
        let batch = self.widened(&decoded.with_context(|| format!("cannot read from row {} on", self.offset + 1))?)?;

        let offset = self.offset;
        self.offset += batch.num_rows() as u64;
        let fraction = self.offset as f64 / self.metadata.metadata().file_metadata().num_rows() as f64;
        Ok(Some(Chunk { batch, offset, lines: Vec::new(), bad_rows: Vec::new(), fraction: Some(fraction) }))
    }

    fn decode_only(&mut self, columns: &[usize]) {
        if self.is_aligned() {
            self.is_decoded.fill(false);
            for &column in columns {
                self.is_decoded[column] = true;
            }
        }
    }

    fn parquet_file(&self) -> Result<Option<ParquetFile>> {
        let file = self.second_file.try_clone()?;
        Ok(self.is_aligned().then(|| ParquetFile { file, metadata: self.metadata.metadata().clone() }))
    }
}
