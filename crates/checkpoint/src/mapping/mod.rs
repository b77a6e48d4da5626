//! Using a file's bytes where they lie.
#![allow(unsafe_code)]

#[cfg(target_os = "linux")]
mod skewed;

use std::fs::File;
use std::io;

use memmap2::MmapOptions;
use tfgraph_graph_ir::Bytes;

/// Leave to map a model's files into memory in place of reading them.
///
/// The pages of a mapped tensor are read when a run touches them, are shared between processes, and count against no
/// memory limit. Its checksum is not verified, since that would read every page. A tensor is still copied if it is
/// small or the file does not align it for its dtype, and when it is first written.
#[derive(Clone, Copy, Debug)]
pub struct Mapping(());

impl Mapping {
    /// Gives the leave.
    ///
    /// # Safety
    ///
    /// No file that is mapped by it may be written or truncated, by any process, while a graph, session or tensor
    /// that came from it lives. It may be removed or replaced by renaming, which is how tfgraph saves.
    pub unsafe fn allow() -> Self {
        Self(())
    }

    /// Bytes that lie within a regular file.
    #[doc(hidden)]
    pub fn map(self, file: &File, offset: u64, len: usize) -> io::Result<Bytes> {
        #[cfg(target_os = "linux")]
        if len >= skewed::SMALLEST {
            return skewed::Skewed::new(self, file, offset, len).map(Bytes::from_owner);
        }
        // SAFETY: whoever made `self` promised that the file does not change.
        let mapped = unsafe { MmapOptions::new().offset(offset).len(len).map(file) }?;
        Ok(Bytes::from_owner(mapped))
    }
}
