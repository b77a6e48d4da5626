//! CSV and TSV.

use std::sync::Arc;

use anyhow::{Result, anyhow, ensure};
use arrow_schema::{DataType, Field, Schema, SchemaRef};

use super::rows::TextRows;
use super::source::{Position, Source};
use super::splitter::Splitter;
use super::{Chunk, Dialect, Table};

pub(super) struct Delimited {
    records: Splitter,
    position: Position,
    schema: SchemaRef,
    rows: TextRows,
    trims: bool,
    has_warned_of_spaces: bool,
    has_warned_of_empty_rows: bool,
}

impl Delimited {
    pub(super) fn new(source: &Source, usual_delimiter: u8, dialect: &Dialect) -> Result<Self> {
        let (text, position) = source.text(dialect.encoding)?;
        let mut records = Splitter::new(text, dialect.delimiter.unwrap_or(usual_delimiter), !dialect.no_quotes);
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

        let rows = TextRows::new(fields.len());
        let schema = Arc::new(Schema::new(fields));
        Ok(Self {
            records,
            position,
            schema,
            rows,
            trims: dialect.trim,
            has_warned_of_spaces: false,
            has_warned_of_empty_rows: false,
        })
    }

    fn add_record(&mut self) {
        let records = &self.records;
        let cells = match cells_of(records, self.schema.fields().len()) {
            Ok(cells) => cells,
            Err(reason) => return self.rows.push_unparsed(records.line, &records.raw, reason),
        };
        if self.trims {
            return self.rows.push(records.line, cells.map(|cell| Some(cell.trim())));
        }

        if !self.has_warned_of_spaces
            && let Some(column) = cells.clone().position(is_padded_text)
        {
            let line = records.line;
            let name = self.schema.field(column).name();
            tracing::warn!("line {line}: the text in column {name:?} keeps the spaces around it; --trim removes them");
            self.has_warned_of_spaces = true;
        }
        self.rows.push(records.line, cells.map(Some));
    }
}

/// The present record's cells, of which those beyond the header's `width` are blank. The error says what is wrong with it.
fn cells_of(records: &Splitter, width: usize) -> Result<impl Iterator<Item = &str> + Clone, String> {
    let cells = records.cells()?;
    let count = records.count;
    if count < width {
        return Err(format!("it has {count} cells, but the header has {width}"));
    }
    if cells.clone().skip(width).any(|cell| !cell.trim().is_empty()) {
        let delimiter = char::from(records.delimiter);
        return Err(format!(
            "it has {count} cells, but the header has {width}; a cell with {delimiter:?} in it needs quotes"
        ));
    }
    Ok(cells)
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
            } else if self.records.count > 1 && !self.has_warned_of_empty_rows {
                // A spreadsheet saves a blank row so, but pandas a row whose values are all missing.
                tracing::warn!("line {}: rows whose cells are all empty are left out", self.records.line);
                self.has_warned_of_empty_rows = true;
            }
        }
        self.rows.take(&self.schema, self.position.fraction())
    }

    fn header_hints(&self) -> Vec<String> {
        let title = "if a title stands above the header, skip its lines with --skip-rows N";
        vec![self.records.other_delimiter().unwrap_or_else(|| title.into())]
    }
}
