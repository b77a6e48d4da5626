//! Reading a table, a chunk of rows at a time.

mod delimited;
mod json_lines;
mod json_types;
mod parquet;
mod records;
mod rows;
mod source;
mod splitter;

use std::path::Path;

use anyhow::{Context, Result, bail};
use arrow_array::RecordBatch;
use arrow_schema::{DataType, SchemaRef};
use clap::Args;
use encoding_rs::Encoding;

pub(super) use self::parquet::ParquetFile;
use self::source::Source;
use super::format::Format;

/// A chunk ends early once its text or records take this much.
const MAX_CHUNK_BYTES: usize = 16 << 20;
const MAX_ROW_BYTES: usize = 256 << 20;
/// For the formats in which each row names its columns.
const MAX_COLUMNS: usize = 1 << 14;

#[derive(Args)]
#[command(next_help_heading = "Reading text")]
pub(super) struct Dialect {
    /// What stands between the input's cells, such as ';' or tab [default: by its format].
    #[arg(long, value_name = "CHARACTER", value_parser = parse_delimiter)]
    delimiter: Option<u8>,
    /// Numbers are written as 1,5.
    #[arg(long)]
    pub(super) decimal_comma: bool,
    /// Skip this many lines above the header, such as a title.
    #[arg(long, value_name = "LINES", default_value_t = 0)]
    skip_rows: u64,
    /// Remove the spaces around the text of each cell.
    #[arg(long)]
    trim: bool,
    /// Quotation marks are ordinary characters.
    #[arg(long)]
    no_quotes: bool,
    /// The input's encoding, such as windows-1252 [default: UTF-8, or what its byte order mark says].
    #[arg(long, value_name = "NAME", value_parser = parse_encoding)]
    encoding: Option<&'static Encoding>,
}

fn parse_delimiter(text: &str) -> Result<u8> {
    match text.as_bytes() {
        b"tab" | b"\\t" => Ok(b'\t'),
        [byte] if !b"\"\r\n".contains(byte) => Ok(*byte),
        _ => bail!("it must be one ASCII character, or tab"),
    }
}

fn parse_encoding(name: &str) -> Result<&'static Encoding> {
    Encoding::for_label_no_replacement(name.as_bytes()).context("there is no such encoding")
}

pub(super) trait Table: Send {
    fn schema(&self) -> SchemaRef;

    /// Up to so many rows, or None at the end.
    fn next(&mut self, rows: usize) -> Result<Option<Chunk>>;

    /// Allows it to give nulls for all other columns, if that saves work.
    fn decode_only(&mut self, _columns: &[usize]) {}

    /// The type that holds all values of a column of JSON text, if there is one.
    fn json_type(&self, _column: &str) -> Option<DataType> {
        None
    }

    /// Its file, if it is Parquet, for a writer to copy columns from.
    fn parquet_file(&self) -> Result<Option<ParquetFile>> {
        Ok(None)
    }

    /// What may have kept its header from being read as it was meant.
    fn header_hints(&self) -> Vec<String> {
        Vec::new()
    }
}

pub(super) struct BadRow {
    pub(super) index: usize,
    pub(super) reason: String,
    /// Its text, if that could not be parsed. Its cells are null then.
    pub(super) unparsed: Option<String>,
}

pub(super) struct Chunk {
    pub(super) batch: RecordBatch,
    /// How many rows came before.
    offset: u64,
    /// The line on which each row starts, if the file has lines.
    lines: Vec<u64>,
    /// In their order.
    pub(super) bad_rows: Vec<BadRow>,
    /// How much of the file has been read, if that is known.
    pub(super) fraction: Option<f64>,
}

impl Chunk {
    /// Rows count from 1, and a header is none.
    pub(super) fn number(&self, index: usize) -> u64 {
        self.offset + index as u64 + 1
    }

    pub(super) fn place(&self, index: usize) -> String {
        match self.lines.get(index) {
            Some(line) => format!("row {} (line {line})", self.number(index)),
            None => format!("row {}", self.number(index)),
        }
    }
}

/// `needs_types` says whether [`Table::json_type`] will be asked.
pub(super) fn open(path: &Path, format: Format, dialect: &Dialect, needs_types: bool) -> Result<Box<dyn Table>> {
    let open = || -> Result<Box<dyn Table>> {
        Ok(match format {
            Format::Csv => Box::new(delimited::Delimited::new(&Source::once(path), b',', dialect)?),
            Format::Tsv => Box::new(delimited::Delimited::new(&Source::once(path), b'\t', dialect)?),
            Format::Jsonl => Box::new(json_lines::JsonLines::new(&Source::rewindable(path)?, dialect, needs_types)?),
            Format::Parquet => Box::new(parquet::Parquet::new(&Source::rewindable(path)?)?),
            Format::Tfrecord => Box::new(records::Records::new(&Source::rewindable(path)?)?),
        })
    };
    open().with_context(|| path.display().to_string())
}
