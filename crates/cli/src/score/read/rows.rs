//! Gathering the rows of a text file into a chunk.

use std::sync::Arc;

use anyhow::Result;
use arrow_array::builder::StringBuilder;
use arrow_array::{ArrayRef, RecordBatch};
use arrow_schema::SchemaRef;

use super::{BadRow, Chunk, MAX_CHUNK_BYTES};

pub(super) const NOT_UTF8: &str = "it is not UTF-8; name the file's encoding with --encoding, such as windows-1252";

/// Every cell is text, so that it is written again as it was read.
pub(super) struct TextRows {
    columns: Vec<StringBuilder>,
    lines: Vec<u64>,
    bad_rows: Vec<BadRow>,
    bytes: usize,
    /// How many rows the earlier chunks had.
    offset: u64,
}

impl TextRows {
    pub(super) fn new(width: usize) -> Self {
        let columns = (0..width).map(|_| StringBuilder::with_capacity(0, 0)).collect();
        Self { columns, lines: Vec::new(), bad_rows: Vec::new(), bytes: 0, offset: 0 }
    }

    pub(super) fn has_room(&self, rows: usize) -> bool {
        self.lines.len() < rows && self.bytes < MAX_CHUNK_BYTES
    }

    /// `cells` has one item for each column.
    pub(super) fn push<'a>(&mut self, line: u64, cells: impl Iterator<Item = Option<&'a str>>) {
        self.lines.push(line);
        for (column, cell) in self.columns.iter_mut().zip(cells) {
            column.append_option(cell);
            self.bytes += size_of::<i32>() + cell.map_or(0, str::len);
        }
    }

    pub(super) fn push_unparsed(&mut self, line: u64, text: &[u8], reason: String) {
        let unparsed = String::from_utf8_lossy(text).trim_matches(['\r', '\n']).to_owned();
        self.bytes += unparsed.len();
        self.bad_rows.push(BadRow { index: self.lines.len(), reason, unparsed: Some(unparsed) });
        self.push(line, std::iter::repeat(None));
    }

    /// The rows since the last call, if there are any.
    pub(super) fn take(&mut self, schema: &SchemaRef, fraction: Option<f64>) -> Result<Option<Chunk>> {
        if self.lines.is_empty() {
            return Ok(None);
        }
        let columns = self.columns.iter_mut().map(|column| Arc::new(column.finish()) as ArrayRef).collect();
        let batch = RecordBatch::try_new(schema.clone(), columns)?;
        let offset = self.offset;
        self.offset += self.lines.len() as u64;
        self.bytes = 0;
        let lines = std::mem::take(&mut self.lines);
        let bad_rows = std::mem::take(&mut self.bad_rows);
        Ok(Some(Chunk { batch, offset, lines, bad_rows, fraction }))
    }
}
