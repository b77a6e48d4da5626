//! Writing a table, a batch of rows at a time.

mod delimited;
mod json;
mod parquet;
mod spill;
mod splice;

use std::collections::HashSet;
use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, bail, ensure};
use arrow_array::RecordBatch;
use arrow_schema::SchemaRef;

pub(super) use self::splice::Splice;
use super::format::Format;
use super::read::Table;
use crate::output;

pub(super) type Out<'a> = &'a mut (dyn Write + Send);

pub(super) trait Sink {
    fn write(&mut self, batch: &RecordBatch) -> Result<()>;

    /// Completes the file.
    fn finish(self: Box<Self>) -> Result<()>;
}

pub(super) fn is_standard_stream(path: &Path) -> bool {
    path == Path::new("-")
}

/// A file that is to be written.
pub(super) struct Target {
    path: PathBuf,
    pub(super) format: Format,
    escapes_formulas: bool,
}

impl Target {
    pub(super) fn new(path: &Path, format: Format, escapes_formulas: bool) -> Result<Self> {
        output::check_destination(path)?;
        ensure!(!path.is_dir(), "cannot write {}: it is a folder", path.display());
        let is_terminal = is_standard_stream(path) && io::stdout().is_terminal();
        ensure!(!(is_terminal && format == Format::Parquet), "a terminal cannot show Parquet; name a file with -o");
        Ok(Self { path: path.into(), format, escapes_formulas })
    }

    /// The file appears only if `fill` succeeds.
    pub(super) fn write<T>(&self, fill: impl FnOnce(Out<'_>) -> Result<T>) -> Result<T> {
        if is_standard_stream(&self.path) {
            return if io::stdout().is_terminal() { fill(&mut Terminal(Vec::new())) } else { fill(&mut io::stdout()) };
        }
        // Most faults in filling are the input's, and must not be reported as faults in writing.
        let mut filled = None;
        let written = output::write_file(&self.path, |file| {
            let result = filled.insert(fill(&mut Named { file, path: &self.path, unsynced: 0 }));
            if result.is_ok() { Ok(()) } else { Err(anyhow!("it was given up")) }
        });
        match (filled, written) {
            (Some(Err(error)), _) | (_, Err(error)) => Err(error),
            (filled, Ok(())) => filled.unwrap_or_else(|| bail!("nothing was written")),
        }
    }

    pub(super) fn sink<'a>(&self, out: Out<'a>, schema: &SchemaRef, table: &dyn Table) -> Result<Box<dyn Sink + 'a>> {
        let mut names = HashSet::new();
        let repeated = schema.fields().iter().map(|field| field.name()).find(|&name| !names.insert(name));
        Ok(match (self.format, repeated) {
            (Format::Csv, _) => Box::new(delimited::Delimited::new(out, schema, b',', self.escapes_formulas)?),
            (Format::Tsv, _) => Box::new(delimited::Delimited::new(out, schema, b'\t', self.escapes_formulas)?),
            (_, Some(name)) => {
                bail!("two columns are named {name:?}, which only CSV and TSV allow; choose with --keep")
            }
            (Format::Parquet, None) => Box::new(parquet::Parquet::new(out, schema, table)?),
            (_, None) => Box::new(json::JsonLines::new(out, schema)),
        })
    }
}

/// A file whose errors name it. It goes to the disk as it grows, so that little is left to wait for at the end.
struct Named<'a> {
    file: &'a mut std::fs::File,
    path: &'a Path,
    unsynced: usize,
}

impl Write for Named<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        const MOST_UNSYNCED: usize = 16 << 20;
        let named =
            |error: io::Error| io::Error::new(error.kind(), format!("cannot write {}: {error}", self.path.display()));
        if self.unsynced >= MOST_UNSYNCED {
            self.unsynced = 0;
            if self.file.metadata().is_ok_and(|metadata| metadata.is_file()) {
                self.file.sync_data().map_err(named)?;
            }
        }
        let count = self.file.write(bytes).map_err(named)?;
        self.unsynced += count;
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}

/// Prints whole lines, without the characters that would steer a terminal.
struct Terminal(Vec<u8>);

impl Write for Terminal {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.extend_from_slice(bytes);
        if let Some(end) = self.0.iter().rposition(|&byte| byte == b'\n') {
            let lines: Vec<u8> = self.0.drain(..=end).collect();
            output::print(String::from_utf8_lossy(&lines[..end]).replace('\t', "    ")).map_err(io::Error::other)?;
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
