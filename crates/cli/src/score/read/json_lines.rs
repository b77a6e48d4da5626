//! JSON Lines: an object on each line.

use std::collections::HashMap;
use std::io::{BufRead, Read};
use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use arrow_schema::{DataType, Schema, SchemaRef};
use jiter::{Jiter, JiterError, Peek};
use tfgraph_tables::json_field;

use super::json_types::JsonType;
use super::rows::{NOT_UTF8, TextRows};
use super::source::{Bytes, Position, Source};
use super::{Chunk, Dialect, MAX_COLUMNS, MAX_ROW_BYTES, Table};

/// Each cell keeps its JSON text, so that no number is rounded and one column may mix types.
pub(super) struct JsonLines {
    lines: Lines,
    columns: Columns,
    schema: SchemaRef,
    rows: TextRows,
}

#[derive(Default)]
struct Columns {
    positions: HashMap<String, usize>,
    names: Vec<String>,
    types: Vec<JsonType>,
}

impl Columns {
    fn add(&mut self, name: &str) -> usize {
        if let Some(&position) = self.positions.get(name) {
            return position;
        }
        self.positions.insert(name.into(), self.names.len());
        self.names.push(name.into());
        self.types.push(JsonType::default());
        self.names.len() - 1
    }

    /// Any line may bring a new key, so all are read before the first is scored.
    fn find(lines: &mut Lines, needs_types: bool) -> Result<Self> {
        let mut columns = Self::default();
        let mut first_fault = None;
        while lines.advance()? {
            let known = columns.names.len();
            match members(&lines.line, |key| Some(columns.add(key))) {
                Ok(members) if needs_types => {
                    for (position, value) in members {
                        columns.types[position].widen(value);
                    }
                }
                Ok(_) => {}
                Err(reason) => {
                    first_fault.get_or_insert((lines.number, reason));
                    columns.truncate(known);
                }
            }
            ensure!(columns.names.len() <= MAX_COLUMNS, "its objects have over {MAX_COLUMNS} different keys");
        }
        match first_fault {
            _ if !columns.names.is_empty() => Ok(columns),
            Some((line, reason)) => bail!("line {line}: {reason}"),
            None => bail!("it has no object with any key"),
        }
    }

    fn truncate(&mut self, len: usize) {
        self.types.truncate(len);
        for name in self.names.drain(len..) {
            self.positions.remove(&name);
        }
    }
}

impl JsonLines {
    pub(super) fn new(source: &Source, dialect: &Dialect, needs_types: bool) -> Result<Self> {
        let columns = Columns::find(&mut Lines::new(source, dialect)?, needs_types)?;
        let schema = Schema::new(columns.names.iter().map(|name| json_field(name)).collect::<Vec<_>>());
        let rows = TextRows::new(columns.names.len());
        Ok(Self { lines: Lines::new(source, dialect)?, columns, schema: Arc::new(schema), rows })
    }
}

impl Table for JsonLines {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn next(&mut self, rows: usize) -> Result<Option<Chunk>> {
        while self.rows.has_room(rows) && self.lines.advance()? {
            match cells(&self.lines.line, &self.columns) {
                Ok(cells) => self.rows.push(self.lines.number, cells.into_iter()),
                Err(reason) => self.rows.push_unparsed(self.lines.number, &self.lines.line, reason),
            }
        }
        self.rows.take(&self.schema, self.lines.position.fraction())
    }

    fn json_type(&self, column: &str) -> Option<DataType> {
        self.columns.types[*self.columns.positions.get(column)?].data_type()
    }
}

fn cells<'a>(line: &'a [u8], columns: &Columns) -> Result<Vec<Option<&'a str>>, String> {
    let mut cells = vec![None; columns.names.len()];
    let mut is_known = true;
    let position = |key: &str| {
        let position = columns.positions.get(key).copied();
        is_known &= position.is_some();
        position
    };
    for (position, value) in members(line, position)? {
        if cells[position].replace(value).is_some() {
            return Err(format!("it has the key {:?} twice", columns.names[position]));
        }
    }
    if is_known { Ok(cells) } else { Err("it changed while the file was read".into()) }
}

/// The text of each value, with the position that its key is given. The error says what is wrong with the line.
fn members(line: &[u8], mut position: impl FnMut(&str) -> Option<usize>) -> Result<Vec<(usize, &str)>, String> {
    let text = str::from_utf8(line).map_err(|_| NOT_UTF8)?;
    let mut json = Jiter::new(line).with_allow_inf_nan();
    if json.peek() != Ok(Peek::Object) {
        return Err("it is not an object; JSON Lines has one whole object on each line, and no list around them".into());
    }
    let mut read = || -> Result<_, JiterError> {
        let mut members = Vec::new();
        let mut next = json.known_object()?.map(&mut position);
        while let Some(column) = next {
            let first = json.peek()?;
            let start = json.current_index();
            json.known_skip(first)?;
            if let Some(column) = column {
                members.push((column, &text[start..json.current_index()]));
            }
            next = json.next_key()?.map(&mut position);
        }
        json.finish()?;
        Ok(members)
    };
    read().map_err(|error| format!("it is not one whole JSON object: {} at byte {}", error.error_type, error.index + 1))
}

/// The lines that are not blank.
struct Lines {
    text: Bytes,
    position: Position,
    skipped: u64,
    line: Vec<u8>,
    number: u64,
}

impl Lines {
    fn new(source: &Source, dialect: &Dialect) -> Result<Self> {
        let (text, position) = source.text(dialect.encoding)?;
        Ok(Self { text, position, skipped: dialect.skip_rows, line: Vec::new(), number: 0 })
    }

    /// False at the end.
    fn advance(&mut self) -> Result<bool> {
        loop {
            self.line.clear();
            self.number += 1;
            if (&mut self.text).take(MAX_ROW_BYTES as u64 + 1).read_until(b'\n', &mut self.line)? == 0 {
                return Ok(false);
            }
            ensure!(self.line.len() <= MAX_ROW_BYTES, "line {} is over {} MiB", self.number, MAX_ROW_BYTES >> 20);
            if self.number > self.skipped && !self.line.trim_ascii().is_empty() {
                return Ok(true);
            }
        }
    }
}
