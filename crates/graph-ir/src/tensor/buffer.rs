//! The memory behind plain tensors, and the pool that recycles it.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::{Result, error};

/// A cache line, and the widest vector register.
const ALIGNMENT: usize = 64;
/// Below this, `malloc` is as fast as the pool and never returns pages to the system.
const SMALLEST_POOLED: usize = 8 << 10;
/// Bounds the search for a free block.
const MOST_FREE_BLOCKS: usize = 1024;

pub(super) enum Buffer {
    Owned {
        block: Box<[u8]>,
        start: usize,
        pool: Option<Arc<BufferPool>>,
    },
    /// Memory that someone else owns. It is never written.
    Borrowed(Box<dyn AsRef<[u8]> + Send + Sync>),
}

impl Buffer {
    pub(super) fn zeroed(size: usize) -> Result<Self> {
        Ok(Self::owning(zeroed_block(size)?, None))
    }

    pub(super) fn copy_of(bytes: &[u8]) -> Self {
        let mut block = vec![0; bytes.len() + ALIGNMENT].into_boxed_slice();
        let start = aligned_start(&block);
        block[start..][..bytes.len()].copy_from_slice(bytes);
        Self::Owned { block, start, pool: None }
    }

    fn owning(block: Box<[u8]>, pool: Option<Arc<BufferPool>>) -> Self {
        Self::Owned { start: aligned_start(&block), block, pool }
    }

    #[inline]
    pub(super) fn bytes(&self) -> &[u8] {
        match self {
            Self::Owned { block, start, .. } => &block[*start..],
            Self::Borrowed(owner) => (**owner).as_ref(),
        }
    }

    #[inline]
    pub(super) fn bytes_mut(&mut self) -> Option<&mut [u8]> {
        match self {
            Self::Owned { block, start, .. } => Some(&mut block[*start..]),
            Self::Borrowed(_) => None,
        }
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        if let Self::Owned { block, pool: Some(pool), .. } = self {
            pool.give_back(std::mem::take(block));
        }
    }
}

fn aligned_start(block: &[u8]) -> usize {
    block.as_ptr().addr().wrapping_neg() % ALIGNMENT
}

/// Aligned by hand, because an over-aligned zeroed allocation touches every page at once.
fn zeroed_block(size: usize) -> Result<Box<[u8]>> {
    bytemuck::try_zeroed_slice_box(size.saturating_add(ALIGNMENT))
        .map_err(|()| error!(ResourceExhausted, "cannot allocate {size} bytes of memory"))
}

/// Recycles the memory of dropped tensors, and enforces a limit on the memory in use.
///
/// The most recently freed block that fits is reused, since it is the likeliest to be in cache. The pool never
/// keeps more free memory than was once in use at the same time.
#[derive(Default)]
pub struct BufferPool {
    limit: Option<usize>,
    state: Mutex<PoolState>,
}

#[derive(Default)]
struct PoolState {
    free: VecDeque<Box<[u8]>>,
    free_bytes: usize,
    live_bytes: usize,
    peak_bytes: usize,
}

impl BufferPool {
    /// A pool that refuses to have more than `limit` bytes in use.
    pub fn new(limit: Option<usize>) -> Arc<Self> {
        Arc::new(Self { limit, state: Mutex::default() })
    }

    /// The most bytes that were in use at once.
    pub fn peak_bytes(&self) -> usize {
        self.state().peak_bytes
    }

    /// Fails if `size` more bytes would pass the limit.
    pub fn admit(&self, size: usize) -> Result<()> {
        match self.limit {
            Some(limit) if self.state().live_bytes.saturating_add(size) > limit => {
                Err(error!(ResourceExhausted, "cannot allocate {size} more bytes within the memory limit of {limit}"))
            }
            _ => Ok(()),
        }
    }

    fn state(&self) -> MutexGuard<'_, PoolState> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn take(self: &Arc<Self>, size: usize) -> Result<Buffer> {
        if size < SMALLEST_POOLED && self.limit.is_none() {
            return Buffer::zeroed(size);
        }
        self.admit(size)?;
        let fits = size.saturating_add(ALIGNMENT)..=size.saturating_mul(2).saturating_add(ALIGNMENT);
        let mut state = self.state();
        let found = state.free.iter().rposition(|block| fits.contains(&block.len()));
        let block = match found.and_then(|index| state.free.remove(index)) {
            Some(block) => {
                state.free_bytes -= block.len();
                block
            }
            None => {
                state.trim();
                zeroed_block(size)?
            }
        };
        state.live_bytes += block.len();
        state.peak_bytes = state.peak_bytes.max(state.live_bytes);
        Ok(Buffer::owning(block, Some(self.clone())))
    }

    fn give_back(&self, block: Box<[u8]>) {
        let mut state = self.state();
        state.live_bytes -= block.len();
        if block.len() >= SMALLEST_POOLED {
            state.free_bytes += block.len();
            state.free.push_back(block);
            if state.free.len() > MOST_FREE_BLOCKS {
                state.drop_oldest();
            }
        }
    }
}

impl PoolState {
    fn trim(&mut self) {
        while self.free_bytes > self.peak_bytes {
            self.drop_oldest();
        }
    }

    fn drop_oldest(&mut self) {
        self.free_bytes -= self.free.pop_front().map_or(0, |block| block.len());
    }
}
