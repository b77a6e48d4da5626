//! Memory aligned to cache lines, for packed weights and for scratch.

use std::alloc::{Layout, alloc, dealloc};
use std::cell::RefCell;
use std::mem::{MaybeUninit, take};
use std::ops::{Deref, DerefMut};
use std::panic::resume_unwind;
use std::ptr::NonNull;

const CACHE_LINE: usize = 64;
const HUGE_PAGE: usize = 2 << 20;

/// Floats that start out unwritten.
pub(crate) struct Buffer {
    start: NonNull<f32>,
    len: usize,
}

// SAFETY: it owns its memory, as a `Vec` does.
unsafe impl Send for Buffer {}
// SAFETY: shared references only read.
unsafe impl Sync for Buffer {}

impl Buffer {
    fn layout(len: usize) -> Layout {
        let bytes = len.saturating_mul(size_of::<f32>());
        let align = if bytes >= HUGE_PAGE { HUGE_PAGE } else { CACHE_LINE };
        Layout::from_size_align(bytes, align).expect("a buffer is a small multiple of an operand in memory")
    }

    pub(crate) fn new(len: usize) -> Self {
        if len == 0 {
            return Self::default();
        }
        let layout = Self::layout(len);
        // SAFETY: the size is not zero.
        let start = NonNull::new(unsafe { alloc(layout) }).unwrap_or_else(|| resume_unwind(Box::new(layout)));
        #[cfg(target_os = "linux")]
        if layout.align() == HUGE_PAGE {
            // One fault in place of 512 shortens the first run, and later ones miss the TLB less.
            // SAFETY: advice on memory that we own; it changes no content and may fail.
            unsafe { libc::madvise(start.as_ptr().cast(), layout.size() / HUGE_PAGE * HUGE_PAGE, libc::MADV_HUGEPAGE) };
        }
        Self { start: start.cast(), len }
    }

    pub(crate) fn len(&self) -> usize {
        self.len
    }

    /// The first value. Only what was written may be read.
    pub(crate) fn start(&self) -> *mut f32 {
        self.start.as_ptr()
    }

    fn zero(&mut self) {
        // SAFETY: the allocation holds `len` values.
        unsafe { std::slice::from_raw_parts_mut(self.start().cast(), self.len) }.fill(MaybeUninit::new(0f32));
    }
}

impl Default for Buffer {
    fn default() -> Self {
        Self { start: NonNull::dangling(), len: 0 }
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        if self.len > 0 {
            // SAFETY: allocated in `new` with this layout.
            unsafe { dealloc(self.start().cast(), Self::layout(self.len)) }
        }
    }
}

/// A thread keeps no scratch buffer longer than this.
const MAX_KEPT: usize = 4 << 20;

thread_local!(static SPARE: RefCell<Vec<Buffer>> = const { RefCell::new(Vec::new()) });

/// Temporary floats of arbitrary value. They return to their thread for the next call, still in its cache.
pub struct Scratch {
    buffer: Buffer,
    len: usize,
}

impl std::fmt::Debug for Scratch {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Scratch").field("len", &self.len).finish_non_exhaustive()
    }
}

impl Scratch {
    /// Takes `len` floats.
    pub fn new(len: usize) -> Self {
        let spare = SPARE.try_with(|spare| spare.borrow_mut().pop()).ok().flatten();
        let buffer = spare.filter(|buffer| buffer.len() >= len).unwrap_or_else(|| {
            let mut buffer = Buffer::new(len);
            buffer.zero();
            buffer
        });
        Self { buffer, len }
    }
}

impl Deref for Scratch {
    type Target = [f32];

    fn deref(&self) -> &[f32] {
        // SAFETY: the buffer is at least that long and was zeroed when made.
        unsafe { std::slice::from_raw_parts(self.buffer.start(), self.len) }
    }
}

impl DerefMut for Scratch {
    fn deref_mut(&mut self) -> &mut [f32] {
        // SAFETY: as in `deref`, and borrowed uniquely.
        unsafe { std::slice::from_raw_parts_mut(self.buffer.start(), self.len) }
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        if self.buffer.len() <= MAX_KEPT {
            // While the thread ends there is no list, and the buffer is freed.
            let _ = SPARE.try_with(|spare| spare.borrow_mut().push(take(&mut self.buffer)));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refused_allocation_unwinds_with_its_layout() {
        let payload = std::panic::catch_unwind(|| Scratch::new(isize::MAX as usize / 8).len()).unwrap_err();
        assert_eq!(payload.downcast_ref::<Layout>().map(Layout::size), Some(isize::MAX as usize / 8 * 4));
    }
}
