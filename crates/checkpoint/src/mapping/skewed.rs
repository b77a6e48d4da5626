//! Mapping a large table so that less of it becomes resident.
//!
//! Linux caches files in blocks of up to 2 MiB, and a fault maps all of a block that one page table covers. A few
//! hundred lookups then make most of a gigabyte resident. Where the largest blocks straddle page tables, a fault in one
//! maps 64 KiB. memmap2 cannot choose an address, hence the calls to libc.

use std::ffi::c_void;
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;

use memmap2::MmapMut;

use super::Mapping;

/// Anything smaller is likely to be read whole, which takes fewer faults where the system places it.
pub(super) const SMALLEST: usize = 64 << 20;
const BLOCK: usize = 2 << 20;
/// A multiple of every page size.
const SKEW: usize = 64 << 10;

pub(super) struct Skewed {
    start: *mut c_void,
    /// The bytes that are mapped before the wanted ones.
    lead: usize,
    len: usize,
}

// SAFETY: the mapping is only read, and belongs to no thread.
unsafe impl Send for Skewed {}

impl Skewed {
    pub(super) fn new(_leave: Mapping, file: &File, offset: u64, len: usize) -> io::Result<Self> {
        let lead = (offset % BLOCK as u64) as usize;
        let from = libc::off_t::try_from(offset - lead as u64).map_err(io::Error::other)?;

        // Finds free addresses and gives them back. If another thread takes them first, the system picks others.
        let free = MmapMut::map_anon(len.saturating_add(4 * BLOCK))?.as_ptr().addr();
        let hint = std::ptr::without_provenance_mut(free.next_multiple_of(BLOCK) + SKEW);

        // SAFETY: without MAP_FIXED, the call replaces no other mapping.
        let start = unsafe { libc::mmap(hint, lead + len, libc::PROT_READ, libc::MAP_SHARED, file.as_raw_fd(), from) };
        if start == libc::MAP_FAILED { Err(io::Error::last_os_error()) } else { Ok(Self { start, lead, len }) }
    }
}

impl AsRef<[u8]> for Skewed {
    fn as_ref(&self) -> &[u8] {
        // SAFETY: these bytes are mapped until `self` is dropped, and the leave promises that they do not change.
        unsafe { std::slice::from_raw_parts(self.start.cast::<u8>().add(self.lead), self.len) }
    }
}

impl Drop for Skewed {
    fn drop(&mut self) {
        // SAFETY: this is the range that `new` mapped, and nothing borrows it any more.
        unsafe { libc::munmap(self.start, self.lead + self.len) };
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn any_range_is_mapped_as_it_is_read() {
        let content: Vec<u8> = (0..BLOCK + SKEW).map(|index| (index % 251) as u8).collect();
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(&content).unwrap();
        // SAFETY: the file has no name, and is not written again.
        let leave = unsafe { Mapping::allow() };
        for offset in [0, 4, SKEW + 1, BLOCK, BLOCK + 12] {
            let mapped = Skewed::new(leave, &file, offset as u64, content.len() - offset).unwrap();
            assert!(mapped.as_ref() == &content[offset..], "at {offset}");
        }
    }
}
