//! Where encoded pages wait until their row group is complete.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::ops::Range;

use parquet::arrow::arrow_writer::{PageKey, PageStore, PageStoreArgs, PageStoreFactory};
use parquet::errors::ParquetError;
use tfgraph_graph_ir::Bytes;

/// The source decides how long a row group is, so an output's pages wait in a temporary file once there are many.
#[derive(Debug)]
pub(super) struct Spilling;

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
    const MOST_BYTES_HELD: usize = 1 << 20;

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
