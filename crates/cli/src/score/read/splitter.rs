//! Cutting delimited text into records and cells.

use anyhow::{Result, ensure};
use csv_core::ReadRecordResult;

use super::MAX_ROW_BYTES;
use super::rows::NOT_UTF8;
use super::source::Bytes;

const MISQUOTED: &str = "a quotation mark opens a cell and does not close it; if those are plain text, add --no-quotes";

/// The parser's records, each with its own text and its line, which the parser does not keep.
pub(super) struct Splitter {
    text: Bytes,
    parser: csv_core::Reader,
    pub(super) delimiter: u8,
    has_quotes: bool,
    /// The record's text, after any empty lines.
    pub(super) raw: Vec<u8>,
    /// Its cells end to end, and where each of the first `count` ends.
    content: Vec<u8>,
    ends: Vec<usize>,
    pub(super) count: usize,
    pub(super) line: u64,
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

impl Splitter {
    pub(super) fn new(text: Bytes, delimiter: u8, has_quotes: bool) -> Self {
        let parser = csv_core::ReaderBuilder::new().delimiter(delimiter).quoting(has_quotes).build();
        Self {
            text,
            parser,
            delimiter,
            has_quotes,
            raw: Vec::new(),
            content: vec![0; 1024],
            ends: vec![0; 64],
            count: 0,
            line: 0,
            lines: LineCounter::default(),
        }
    }

    /// False at the end.
    pub(super) fn advance(&mut self) -> Result<bool> {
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

    pub(super) fn is_blank(&self) -> bool {
        self.content().iter().all(u8::is_ascii_whitespace)
    }

    pub(super) fn cells(&self) -> Result<impl Iterator<Item = &str> + Clone, &'static str> {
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
    pub(super) fn other_delimiter(&self) -> Option<String> {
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
