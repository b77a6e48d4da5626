//! From Parquet to Parquet: the kept columns are copied as they are stored, and only the outputs are encoded.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::sync::Arc;

use anyhow::{Result, ensure};
use arrow_array::RecordBatch;
use arrow_schema::Schema;
use parquet::arrow::arrow_writer::{
    ArrowColumnWriter, ArrowRowGroupWriterFactory, PageKey, PageStore, PageStoreArgs, PageStoreFactory, compute_leaves,
};
use parquet::arrow::{ArrowSchemaConverter, add_encoded_arrow_schema_to_metadata};
use parquet::column::writer::ColumnCloseResult;
use parquet::errors::ParquetError;
use parquet::file::metadata::RowGroupMetaData;
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::types::Type;
use tfgraph_graph_ir::Bytes;
use tfgraph_tables::Scorer;

use super::Sink;
use super::parquet::properties;
use crate::score::read::ParquetFile;

/// Takes the outputs alone. The result has the source's row groups.
pub(in crate::score) struct Splice<'a> {
    source: ParquetFile,
    /// The source's leaf columns to copy, in their new order.
    kept_leaves: Vec<usize>,
    writer: SerializedFileWriter<&'a mut (dyn Write + Send)>,
    factory: ArrowRowGroupWriterFactory,
    /// The source's row group that the next row belongs to, and how many of its rows have come.
    group: usize,
    rows: usize,
    outputs: Vec<ArrowColumnWriter>,
}

impl<'a> Splice<'a> {
    pub(in crate::score) fn new(source: ParquetFile, scorer: &Scorer, out: &'a mut (dyn Write + Send)) -> Result<Self> {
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
        let writer = SerializedFileWriter::new(out, Arc::new(root), properties)?;
        Ok(Self { source, kept_leaves, writer, outputs: factory.create_column_writers(0)?, factory, group: 0, rows: 0 })
    }

    /// The row group that the next row belongs to, once the empty ones are passed.
    fn current_group(&mut self) -> Option<&RowGroupMetaData> {
        let groups = self.source.metadata.row_groups();
        while groups.get(self.group)?.num_rows() <= 0 {
            self.group += 1;
        }
        groups.get(self.group)
    }

    fn encode(&mut self, outputs: &RecordBatch) -> Result<()> {
        let mut writers = self.outputs.iter_mut();
        for (field, array) in outputs.schema_ref().fields().iter().zip(outputs.columns()) {
            for (leaf, writer) in compute_leaves(field, array)?.iter().zip(&mut writers) {
                writer.write(leaf)?;
            }
        }
        self.rows += outputs.num_rows();
        Ok(())
    }

    fn close_group(&mut self) -> Result<()> {
        let stored = self.source.metadata.row_group(self.group);
        let mut group = self.writer.next_row_group()?;
        for column in self.kept_leaves.iter().map(|&leaf| stored.column(leaf)) {
            let copied = ColumnCloseResult {
                bytes_written: column.compressed_size() as u64,
                rows_written: self.rows as u64,
                metadata: column.clone(),
                bloom_filter: None,
                column_index: None,
                offset_index: None,
            };
            group.append_column(&self.source.file, copied)?;
        }
        for output in std::mem::replace(&mut self.outputs, self.factory.create_column_writers(self.group + 1)?) {
            output.close()?.append_to_row_group(&mut group)?;
        }
        group.close()?;
        (self.group, self.rows) = (self.group + 1, 0);
        Ok(())
    }
}

const MISCOUNTED: &str = "the input's columns do not have as many rows as its footer says";

impl Sink for Splice<'_> {
    fn write(&mut self, outputs: &RecordBatch) -> Result<()> {
        let mut start = 0;
        while start < outputs.num_rows() {
            let group_rows = self.current_group().map_or(0, |group| group.num_rows() as usize);
            let count = (group_rows - self.rows).min(outputs.num_rows() - start);
            ensure!(count > 0, MISCOUNTED);
            self.encode(&outputs.slice(start, count))?;
            start += count;
            if self.rows == group_rows {
                self.close_group()?;
            }
        }
        Ok(())
    }

    fn finish(mut self: Box<Self>) -> Result<()> {
        ensure!(self.current_group().is_none(), MISCOUNTED);
        Ok(self.writer.into_inner()?.flush()?)
    }
}

/// The source decides how long a row group is, so an output's pages wait in a temporary file once there are many.
#[derive(Debug)]
struct Spilling;

impl PageStoreFactory for Spilling {
    fn create(&self, _: &PageStoreArgs<'_>) -> Result<Box<dyn PageStore>, ParquetError> {
        Ok(Box::new(Pages::default()))
    }
}

#[derive(Default)]
struct Pages {
    pages: Vec<Page>,
    bytes_held: usize,
    file: Option<File>,
}

enum Page {
    Held(Bytes),
    Spilled(Range<u64>),
}

impl Pages {
    const MOST_BYTES_HELD: usize = 8 << 20;

    fn file(&mut self) -> io::Result<&mut File> {
        let file = self.file.take().map_or_else(tempfile::tempfile, Ok)?;
        Ok(self.file.insert(file))
    }
}

impl PageStore for Pages {
    fn put(&mut self, page: Bytes) -> Result<PageKey, ParquetError> {
        let page = if self.bytes_held + page.len() <= Self::MOST_BYTES_HELD {
            self.bytes_held += page.len();
            Page::Held(page)
        } else {
            let file = self.file()?;
            let start = file.seek(SeekFrom::End(0))?;
            file.write_all(&page)?;
            Page::Spilled(start..start + page.len() as u64)
        };
        self.pages.push(page);
        Ok(PageKey::new(self.pages.len() as u64 - 1))
    }

    fn take(&mut self, key: PageKey) -> Result<Bytes, ParquetError> {
        match std::mem::replace(&mut self.pages[key.get() as usize], Page::Held(Bytes::new())) {
            Page::Held(page) => Ok(page),
            Page::Spilled(range) => {
                let mut page = vec![0; (range.end - range.start) as usize];
                self.file()?.seek(SeekFrom::Start(range.start))?;
                self.file()?.read_exact(&mut page)?;
                Ok(page.into())
            }
        }
    }
}
