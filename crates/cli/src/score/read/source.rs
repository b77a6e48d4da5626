//! The bytes of the input.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::{Context, Result};
use encoding_rs::Encoding;
use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::bufread::MultiGzDecoder;
use tfgraph_checkpoint::draft::Draft;

use crate::score::write::is_standard_stream;

const BUFFER_BYTES: usize = 256 << 10;
/// With the only method of compression that gzip defines.
const GZIP_MAGIC: [u8; 3] = [0x1f, 0x8b, 8];

pub(super) type Bytes = Box<dyn BufRead + Send>;

pub(super) struct Source {
    path: PathBuf,
    /// What a pipe gave, for as long as it is needed.
    _copy: Option<Draft>,
}

/// How much of a file has been read.
#[derive(Clone)]
pub(super) struct Position {
    read: Arc<AtomicU64>,
    size: u64,
}

impl Position {
    pub(super) fn fraction(&self) -> Option<f64> {
        (self.size > 0).then(|| self.read.load(Ordering::Relaxed) as f64 / self.size as f64)
    }
}

struct Counted(Box<dyn Read + Send>, Position);

impl Read for Counted {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.0.read(buffer)?;
        self.1.read.fetch_add(count as u64, Ordering::Relaxed);
        Ok(count)
    }
}

impl Source {
    /// For a format that is read once.
    pub(super) fn once(path: &Path) -> Self {
        Self { path: path.into(), _copy: None }
    }

    /// For a format that is read twice, or out of order. A pipe is copied to a temporary file.
    pub(super) fn rewindable(path: &Path) -> Result<Self> {
        let source = Self::once(path);
        if !is_standard_stream(path) && path.metadata()?.is_file() {
            return Ok(source);
        }
        let copy = || -> io::Result<Self> {
            let folder = Draft::folder(&std::env::temp_dir().join("input"))?;
            let path = folder.path().join("input");
            io::copy(&mut source.raw()?.0, &mut File::create(&path)?)?;
            Ok(Self { path, _copy: Some(folder) })
        };
        copy().context("cannot copy it to a temporary file")
    }

    pub(super) fn file(&self) -> io::Result<File> {
        File::open(&self.path)
    }

    /// With its size, or 0 if that is not known.
    fn raw(&self) -> io::Result<(Box<dyn Read + Send>, u64)> {
        if is_standard_stream(&self.path) {
            return Ok((Box::new(io::stdin()), 0));
        }
        let file = self.file()?;
        let size = file.metadata()?.len();
        Ok((Box::new(file), size))
    }

    /// From the start, and inflated if it is gzipped.
    pub(super) fn bytes(&self) -> io::Result<(Bytes, Position)> {
        let (raw, size) = self.raw()?;
        let position = Position { read: Arc::default(), size };
        let mut bytes = BufReader::with_capacity(BUFFER_BYTES, Counted(raw, position.clone()));
        if bytes.fill_buf()?.starts_with(&GZIP_MAGIC) {
            return Ok((Box::new(BufReader::with_capacity(BUFFER_BYTES, MultiGzDecoder::new(bytes))), position));
        }
        Ok((Box::new(bytes), position))
    }

    /// As [`bytes`](Self::bytes), in UTF-8. What claims to be that already is passed on unchecked.
    pub(super) fn text(&self, encoding: Option<&'static Encoding>) -> io::Result<(Bytes, Position)> {
        let (bytes, position) = self.bytes()?;
        let other = encoding.filter(|&encoding| encoding != encoding_rs::UTF_8);
        let text = DecodeReaderBytesBuilder::new().encoding(other).utf8_passthru(true).strip_bom(true).build(bytes);
        Ok((Box::new(BufReader::with_capacity(BUFFER_BYTES, text)), position))
    }
}
