//! From Parquet to Parquet: the kept columns are copied as they are stored, and only the outputs are encoded.

use std::fs::File;
use std::io;
use std::sync::Arc;
use std::thread;

use anyhow::{Context, Result, anyhow, ensure};
use arrow_array::RecordBatch;
use arrow_schema::Schema;
use parquet::arrow::arrow_writer::{ArrowColumnWriter, ArrowRowGroupWriterFactory, compute_leaves};
use parquet::arrow::{ArrowSchemaConverter, add_encoded_arrow_schema_to_metadata};
use parquet::column::writer::ColumnCloseResult;
use parquet::file::metadata::RowGroupMetaData;
use parquet::file::writer::{SerializedFileWriter, SerializedRowGroupWriter};
use parquet::schema::types::Type;
use tfgraph_tables::Scorer;

use super::Out;
use super::parquet::properties;
use super::spill::Spilling;
use crate::score::read::ParquetFile;

const MISCOUNTED: &str = "the input's columns do not have as many rows as its footer says";

/// The result has the source's row groups.
pub(in crate::score) struct Splice<'a> {
    source: ParquetFile,
    /// The source's leaf columns to copy, in their new order.
    kept_leaves: Vec<usize>,
    writer: SerializedFileWriter<Out<'a>>,
    factory: ArrowRowGroupWriterFactory,
}

impl<'a> Splice<'a> {
    pub(in crate::score) fn new(source: ParquetFile, scorer: &Scorer, out: Out<'a>) -> Result<Self> {
        let kept = scorer.kept_columns();
        let outputs = Arc::new(Schema::new(&scorer.schema().fields()[kept.len()..]));
        let stored_outputs = ArrowSchemaConverter::new().convert(&outputs)?.root_schema_ptr();
        let mut properties = properties(&outputs)?;
        add_encoded_arrow_schema_to_metadata(scorer.schema(), &mut properties);
        let properties = Arc::new(properties);

        let stored = source.metadata.file_metadata().schema_descr();
        let mut leaves = vec![Vec::new(); stored.root_schema().get_fields().len()];
        for leaf in 0..stored.num_columns() {
            leaves[stored.get_column_root_idx(leaf)].push(leaf);
        }
        let kept_leaves = kept.iter().flat_map(|&column| &leaves[column]).copied().collect();
        let fields = kept.iter().map(|&column| &stored.root_schema().get_fields()[column]);
        let fields = fields.chain(stored_outputs.get_fields()).cloned().collect();
        let root = Type::group_type_builder(stored.root_schema().name()).with_fields(fields).build()?;

        // The encoders are those of a file with the outputs alone.
        let pattern = SerializedFileWriter::new(io::sink(), stored_outputs, properties.clone())?;
        let factory =
            ArrowRowGroupWriterFactory::try_new(&pattern, outputs)?.with_page_store_factory(Arc::new(Spilling));
        Ok(Self { source, kept_leaves, writer: SerializedFileWriter::new(out, Arc::new(root), properties)?, factory })
    }

    /// Writes the whole file. `outputs` has the outputs alone, for every row of the source.
    pub(in crate::score) fn write(mut self, outputs: impl Iterator<Item = Result<RecordBatch>>) -> Result<()> {
        let mut outputs = Outputs { batches: outputs, rest: None };
        for (index, stored) in self.source.metadata.row_groups().iter().filter(|group| group.num_rows() > 0).enumerate()
        {
            let mut encoders = self.factory.create_column_writers(index)?;
            let mut group = self.writer.next_row_group()?;
            thread::scope(|scope| {
                let copy = || copy_columns(&self.source.file, stored, &self.kept_leaves, &mut group);
                let copying = thread::Builder::new().spawn_scoped(scope, copy)?;
                outputs.encode(stored.num_rows() as usize, &mut encoders)?;
                copying.join().map_err(|_| anyhow!("the input is too damaged to copy"))?
            })?;
            for encoder in encoders {
                encoder.close()?.append_to_row_group(&mut group)?;
            }
            group.close()?;
        }
        ensure!(outputs.next()?.is_none(), MISCOUNTED);
        Ok(self.writer.into_inner()?.flush()?)
    }
}

fn copy_columns(
    file: &File,
    stored: &RowGroupMetaData,
    leaves: &[usize],
    group: &mut SerializedRowGroupWriter<'_, Out<'_>>,
) -> Result<()> {
    for column in leaves.iter().map(|&leaf| stored.column(leaf)) {
        let copied = ColumnCloseResult {
            bytes_written: column.compressed_size() as u64,
            rows_written: stored.num_rows() as u64,
            metadata: column.clone(),
            bloom_filter: None,
            column_index: None,
            offset_index: None,
        };
        group.append_column(file, copied)?;
    }
    Ok(())
}

/// Batches, which may straddle row groups.
struct Outputs<I> {
    batches: I,
    rest: Option<RecordBatch>,
}

impl<I: Iterator<Item = Result<RecordBatch>>> Outputs<I> {
    fn next(&mut self) -> Result<Option<RecordBatch>> {
        self.rest.take().map(Ok).or_else(|| self.batches.next()).transpose()
    }

    fn encode(&mut self, mut rows: usize, encoders: &mut [ArrowColumnWriter]) -> Result<()> {
        while rows > 0 {
            let batch = self.next()?.context(MISCOUNTED)?;
            let count = rows.min(batch.num_rows());
            self.rest = (count < batch.num_rows()).then(|| batch.slice(count, batch.num_rows() - count));
            rows -= count;

            let mut encoders = encoders.iter_mut();
            for (field, array) in batch.schema_ref().fields().iter().zip(batch.columns()) {
                for (leaf, encoder) in compute_leaves(field, &array.slice(0, count))?.iter().zip(&mut encoders) {
                    encoder.write(leaf)?;
                }
            }
        }
        Ok(())
    }
}
