//! CSV and TSV.

use std::sync::Arc;

use anyhow::{Result, anyhow, ensure};
use arrow_schema::{DataType, Field, Schema, SchemaRef};
use csv_core::ReadRecordResult;

use super::rows::{NOT_UTF8, TextRows};
use super::source::{Bytes, Position, Source};
use super::{Chunk, Dialect, MAX_ROW_BYTES, Table};

const MISQUOTED: &str = "a quotation mark opens a cell and does not close it; if those are plain text, add --no-quotes";

pub(super) struct Delimited {
    records: Records,
    position: Position,
    schema: SchemaRef,
    rows: TextRows,
    trims: bool,
    has_warned_of_spaces: bool,
}

impl Delimited {
    pub(super) fn new(source: &Source, usual_delimiter: u8, dialect: &Dialect) -> Result<Self> {
        let (text, position) = source.text(dialect.encoding)?;
        let mut records = Records::new(text, dialect.delimiter.unwrap_or(usual_delimiter), !dialect.no_quotes);
        loop {
            ensure!(records.advance()?, "it has no header, nor any row");
            if records.line > dialect.skip_rows && !records.is_blank() {
                break;
            }
        }

        let names = records.cells().map_err(|reason| {
            let hint = records.other_delimiter().map(|hint| format!("\n  {hint}")).unwrap_or_default();
            anyhow!("the header (line {}): {reason}{hint}", records.line)
        })?;
        ensure!(
            !records.raw.contains(&0),
            "the header has NUL bytes; if it is text, name its encoding with --encoding"
        );
        let mut fields: Vec<_> = names.map(|name| Field::new(name.trim(), DataType::Utf8, true)).collect();
        // A spreadsheet also saves columns that were only formatted.
        while fields.pop_if(|last| last.name().is_empty()).is_some() {}
        ensure!(!fields.is_empty(), "the header (line {}) names no column", records.line);
        let (rows, schema) = (TextRows::new(fields.len()), Arc::new(Schema::new(fields)));
        Ok(Self { records, position, schema, rows, trims: dialect.trim, has_warned_of_spaces: false })
    }

    fn add_record(&mut self) {
        let (records, width) = (&self.records, self.schema.fields().len());
        let reason = match records.cells() {
            Ok(cells) if records.count >= width && cells.clone().skip(width).all(|cell| cell.trim().is_empty()) => {
                if self.trims {
                    return self.rows.push(records.line, cells.map(|cell| Some(cell.trim())));
                }
                if !self.has_warned_of_spaces
                    && let Some(column) = cells.clone().position(is_padded_text)
                {
                    let (line, name) = (records.line, self.schema.field(column).name());
                    tracing::warn!(
                        "line {line}: the text in column {name:?} keeps the spaces around it; --trim removes them"
                    );
                    self.has_warned_of_spaces = true;
                }
                return self.rows.push(records.line, cells.map(Some));
            }
            Ok(_) if records.count > width => format!(
                "it has {} cells, but the header has {width}; a cell with {:?} in it needs quotes",
                records.count,
                char::from(records.delimiter)
            ),
            Ok(_) => format!("it has {} cells, but the header has {width}", records.count),
            Err(reason) => reason.into(),
        };
        self.rows.push_unparsed(records.line, &records.raw, reason);
    }
}

/// To a model, ` red` is another word than `red`. Around a number, spaces do no harm.
fn is_padded_text(cell: &str) -> bool {
    let is_padded = cell.starts_with(' ') || cell.ends_with(' ');
    is_padded && !cell.trim().is_empty() && cell.trim().parse::<f64>().is_err()
}

impl Table for Delimited {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn next(&mut self, rows: usize) -> Result<Option<Chunk>> {
        while self.rows.has_room(rows) && self.records.advance()? {
            // With one column, `""` is how writers tell an empty cell from a blank line.
            let is_empty_cell = self.schema.fields().len() == 1 && self.records.raw.contains(&b'"');
            if is_empty_cell || !self.records.is_blank() {
                self.add_record();
            }
        }
        self.rows.take(&self.schema, self.position.fraction())
    }

    fn header_hints(&self) -> Vec<String> {
        let title = "if a title stands above the header, skip its lines with --skip-rows N";
        vec![self.records.other_delimiter().unwrap_or_else(|| title.into())]
    }
}

/// The parser's records, each with its own text and its line, which the parser does not keep.
struct Records {
    text: Bytes,
    parser: csv_core::Reader,
    delimiter: u8,
    has_quotes: bool,
    /// The record's text, after any empty lines.
    raw: Vec<u8>,
    /// Its cells end to end, and where each of the first `count` ends.
    content: Vec<u8>,
    ends: Vec<usize>,
    count: usize,
    line: u64,
    lines: LineCounter,
}

#[derive(Default)]
struct LineCounter {
    breaks: u64,
    follows_return: bool,
}

impl LineCounter {
    fn pass(&mut self, text: &[u8]) {
        for &byte in text {
            self.breaks += u64::from(byte == b'\r' || byte == b'\n' && !self.follows_return);
            self.follows_return = byte == b'\r';
        }
    }
}

impl Records {
    fn new(text: Bytes, delimiter: u8, has_quotes: bool) -> Self {
        let parser = csv_core::ReaderBuilder::new().delimiter(delimiter).quoting(has_quotes).build();
        let (raw, content, ends) = (Vec::new(), vec![0; 1024], vec![0; 64]);
        Self {
            text,
            parser,
            delimiter,
            has_quotes,
            raw,
            content,
            ends,
            count: 0,
            line: 0,
            lines: LineCounter::default(),
        }
    }

    /// False at the end.
    fn advance(&mut self) -> Result<bool> {
        self.raw.clear();
        self.count = 0;
        let mut filled = 0;
        loop {
            let input = self.text.fill_buf()?;
            let (result, read, written, ended) =
                self.parser.read_record(input, &mut self.content[filled..], &mut self.ends[self.count..]);
            let mut taken = &input[..read];
            if self.raw.is_empty() {
                let breaks = taken.iter().take_while(|byte| b"\r\n".contains(byte)).count();
                self.lines.pass(&taken[..breaks]);
                self.line = self.lines.breaks + 1;
                taken = &taken[breaks..];
            }
            self.lines.pass(taken);
            self.raw.extend_from_slice(taken);
            self.text.consume(read);
            filled += written;
            self.count += ended;

            let limit = MAX_ROW_BYTES >> 20;
            ensure!(
                self.raw.len() <= MAX_ROW_BYTES,
                "the row at line {} is over {limit} MiB; is a quote left open?",
                self.line
            );
            match result {
                ReadRecordResult::InputEmpty => {}
                ReadRecordResult::OutputFull => self.content.resize(2 * self.content.len(), 0),
                ReadRecordResult::OutputEndsFull => self.ends.resize(2 * self.ends.len(), 0),
                ReadRecordResult::Record => return Ok(true),
                ReadRecordResult::End => return Ok(false),
            }
        }
    }

    fn content(&self) -> &[u8] {
        &self.content[..self.ends[..self.count].last().copied().unwrap_or(0)]
    }

    fn is_blank(&self) -> bool {
        self.content().iter().all(u8::is_ascii_whitespace)
    }

    fn cells(&self) -> Result<impl Iterator<Item = &str> + Clone, &'static str> {
        // Both, since the halves of a character may lie on either side of a delimiter.
        let content = str::from_utf8(&self.raw).and_then(|_| str::from_utf8(self.content())).map_err(|_| NOT_UTF8)?;
        let ends = &self.ends[..self.count];
        let cells = std::iter::once(&0).chain(ends).zip(ends).map(|(&start, &end)| &content[start..end]);
        if self.has_quotes && self.raw.contains(&b'"') && !is_well_quoted(&self.raw, cells.clone()) {
            return Err(MISQUOTED);
        }
        Ok(cells)
    }

    /// The flag to try, if the record looks as if it had another delimiter.
    fn other_delimiter(&self) -> Option<String> {
        let count = |delimiter: &u8| self.raw.iter().filter(|&byte| byte == delimiter).count();
        let likeliest = [b';', b'\t', b',', b'|', self.delimiter].into_iter().max_by_key(count)?;
        let spelling = if likeliest == b'\t' { "tab".into() } else { format!("'{}'", char::from(likeliest)) };
        let skip = if self.raw.starts_with(b"sep=") { " and --skip-rows 1" } else { "" };
        (likeliest != self.delimiter)
            .then(|| format!("if {spelling} stands between its cells, add --delimiter {spelling}{skip}"))
    }
}

/// The parser accepts anything, so a stray quote would silently swallow the rows up to the next one. A cell that opens
/// with a quote must therefore be written exactly as it would be quoted.
fn is_well_quoted<'a>(mut raw: &[u8], cells: impl Iterator<Item = &'a str>) -> bool {
    for cell in cells {
        let mut len = cell.len();
        if raw.starts_with(b"\"") {
            let quoted = format!("\"{}\"", cell.replace('"', "\"\""));
            if !raw.starts_with(quoted.as_bytes()) {
                return false;
            }
            len = quoted.len();
        }
        raw = raw.get(len + 1..).unwrap_or_default();
    }
    true
}
