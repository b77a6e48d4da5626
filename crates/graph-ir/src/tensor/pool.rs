//! A session's account of its memory, and the free lists that recycle its tensors.

use std::collections::VecDeque;
use std::fmt;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use super::buffer::{ALIGNMENT, Buffer, zeroed_block};
use crate::{Result, error};

/// Below this, `malloc` is as fast as the pool and never returns pages to the system.
const SMALLEST_POOLED: usize = 8 << 10;
/// Bounds the search for a free block.
const MOST_FREE_BLOCKS: usize = 1024;
/// More threads than this share their free lists.
const LISTS: usize = 64;
/// This much free memory is not worth returning to the system.
const ALWAYS_KEPT: usize = 32 << 20;
/// A run that needs this much more than the pool has is taken for an exception, unless another did lately.
const SPIKE: usize = 128 << 20;
/// How many runs count as lately.
const RECENT_RUNS: usize = 16;

/// Recycles the memory of dropped tensors, and enforces a limit on the memory in use.
///
/// A thread first reuses the fitting block that it got back last, since that is the likeliest to be in its cache.
/// Blocks that recent runs did not need go back to the system.
#[derive(Default)]
pub struct BufferPool {
    limit: Option<usize>,
    live_bytes: AtomicUsize,
    peak_bytes: AtomicUsize,
    free_bytes: AtomicUsize,
    lists: OnceLock<Box<[FreeList]>>,
    history: History,
}

#[derive(Default)]
struct History {
    /// Counts only the runs that ended with more than [`ALWAYS_KEPT`] free or fresh.
    runs: AtomicUsize,
    /// What was taken from the system since a run last ended.
    fresh_bytes: AtomicUsize,
    /// Before this run, a spike is no exception.
    expects_spikes_until: AtomicUsize,
    /// The last run was an exception, so its results are not kept either once they are dropped.
    is_shedding: AtomicBool,
}

/// Oldest first.
#[derive(Default)]
#[repr(align(128))]
struct FreeList(Mutex<VecDeque<FreeBlock>>);

struct FreeBlock {
    memory: Box<[u8]>,
    freed_in_run: usize,
}

impl FreeList {
    fn lock(&self) -> MutexGuard<'_, VecDeque<FreeBlock>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn own_list() -> usize {
    static THREADS: AtomicUsize = AtomicUsize::new(0);
    thread_local!(static LIST: usize = THREADS.fetch_add(1, Relaxed) % LISTS);
    LIST.with(|list| *list)
}

/// Memory that counts against a pool's limit until this is dropped.
pub struct Reservation {
    pool: Arc<BufferPool>,
    bytes: usize,
}

impl Reservation {
    /// How many bytes it stands for.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Stands for this many bytes from now on, unless that passes the limit.
    pub fn resize(&mut self, bytes: usize) -> Result<()> {
        match bytes.checked_sub(self.bytes) {
            Some(more) => self.pool.charge(more)?,
            None => self.pool.refund(self.bytes - bytes),
        }
        self.bytes = bytes;
        Ok(())
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.pool.refund(self.bytes);
    }
}

impl fmt::Debug for Reservation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Reservation").field(&self.bytes).finish()
    }
}

/// What ties a block to its pool.
pub(super) struct Lease {
    reservation: Reservation,
    /// The free list that it returns to, if it is recycled.
    list: Option<usize>,
}

impl Lease {
    pub(super) fn give_back(self, memory: Box<[u8]>) {
        if let Some(list) = self.list {
            self.reservation.pool.keep(list, memory);
        }
    }
}

impl BufferPool {
    /// A pool that refuses to have more than `limit` bytes in use.
    pub fn new(limit: Option<usize>) -> Arc<Self> {
        Arc::new(Self { limit, ..Self::default() })
    }

    /// The most bytes that were in use at once.
    pub fn peak_bytes(&self) -> usize {
        self.peak_bytes.load(Relaxed)
    }

    /// The bytes that are in use now.
    pub fn live_bytes(&self) -> usize {
        self.live_bytes.load(Relaxed)
    }

    /// Fails if `size` more bytes would pass the limit.
    pub fn admit(&self, size: usize) -> Result<()> {
        self.within_limit(self.live_bytes(), size).map(drop).ok_or_else(|| self.refusal(size))
    }

    /// Counts `bytes` as in use until the result is dropped. Fails if that would pass the limit.
    pub fn reserve(self: &Arc<Self>, bytes: usize) -> Result<Reservation> {
        self.charge(bytes).map(|()| Reservation { pool: self.clone(), bytes })
    }

    fn within_limit(&self, live: usize, size: usize) -> Option<usize> {
        live.checked_add(size).filter(|&total| total <= self.limit.unwrap_or(isize::MAX as usize))
    }

    #[cold]
    fn refusal(&self, size: usize) -> crate::Error {
        match self.limit {
            Some(limit) => {
                error!(ResourceExhausted, "cannot allocate {size} more bytes within the memory limit of {limit}")
            }
            None => error!(ResourceExhausted, "cannot allocate {size} bytes of memory"),
        }
    }

    fn charge(&self, size: usize) -> Result<()> {
        let charged = self.live_bytes.fetch_update(Relaxed, Relaxed, |live| self.within_limit(live, size));
        let live = charged.map_err(|_| self.refusal(size))? + size;
        if live > self.peak_bytes() {
            self.peak_bytes.fetch_max(live, Relaxed);
        }
        Ok(())
    }

    fn refund(&self, size: usize) {
        self.live_bytes.fetch_sub(size, Relaxed);
    }

    /// Zeros that count against the limit, and go back to the system when dropped.
    pub(super) fn take_lasting(self: &Arc<Self>, size: usize) -> Result<Buffer> {
        self.admit(size)?;
        // Untouched pages cost nothing, and a size that the system refuses must not count as a peak.
        let memory = zeroed_block(size)?;
        Ok(Buffer::owning(memory, Some(Lease { reservation: self.reserve(size)?, list: None })))
    }

    pub(super) fn take(self: &Arc<Self>, size: usize) -> Result<Buffer> {
        if size < SMALLEST_POOLED {
            return if self.limit.is_none() { Buffer::zeroed(size) } else { self.take_lasting(size) };
        }
        self.admit(size)?;
        if self.history.is_shedding.load(Relaxed) {
            self.history.is_shedding.store(false, Relaxed);
        }
        let own = own_list();
        let memory = match self.reuse(own, size) {
            Some(memory) => memory,
            None => {
                self.release_while(own, |_| self.free_bytes.load(Relaxed) > self.peak_bytes());
                self.fresh_block(size)?
            }
        };
        Ok(Buffer::owning(memory, Some(Lease { reservation: self.reserve(size)?, list: Some(own) })))
    }

    /// Takes memory from the system. If that is refused, it tries again without any free blocks.
    fn fresh_block(&self, size: usize) -> Result<Box<[u8]>> {
        let memory = zeroed_block(size).or_else(|_| {
            self.release_everywhere(|_| true);
            zeroed_block(size)
        })?;
        self.history.fresh_bytes.fetch_add(size, Relaxed);
        Ok(memory)
    }

    fn reuse(&self, own: usize, size: usize) -> Option<Box<[u8]>> {
        if self.free_bytes.load(Relaxed) < size {
            return None;
        }
        let fits = size + ALIGNMENT..=size.saturating_mul(2).saturating_add(ALIGNMENT);
        let (others, from_own) = self.lists.get()?.split_at(own);
        let block = from_own.iter().chain(others).find_map(|list| {
            let mut blocks = list.lock();
            let index = blocks.iter().rposition(|block| fits.contains(&block.memory.len()))?;
            blocks.remove(index)
        })?;
        self.free_bytes.fetch_sub(block.memory.len(), Relaxed);
        Some(block.memory)
    }

    fn keep(&self, list: usize, memory: Box<[u8]>) {
        if self.history.is_shedding.load(Relaxed) && self.free_bytes.load(Relaxed) + memory.len() > ALWAYS_KEPT {
            return;
        }
        self.free_bytes.fetch_add(memory.len(), Relaxed);
        let lists = self.lists.get_or_init(|| (0..LISTS).map(|_| FreeList::default()).collect());
        let mut blocks = lists[list].lock();
        blocks.push_back(FreeBlock { memory, freed_in_run: self.history.runs.load(Relaxed) });
        let oldest = if blocks.len() > MOST_FREE_BLOCKS { blocks.pop_front() } else { None };
        drop(blocks);
        if let Some(oldest) = oldest {
            self.free_bytes.fetch_sub(oldest.memory.len(), Relaxed);
        }
    }

    /// Frees a list's oldest blocks, outside its lock.
    fn release_while(&self, list: usize, is_unwanted: impl Fn(&FreeBlock) -> bool) {
        let Some(lists) = self.lists.get() else { return };
        let next = || lists[list].lock().pop_front_if(|block| is_unwanted(block));
        while let Some(block) = next() {
            self.free_bytes.fetch_sub(block.memory.len(), Relaxed);
        }
    }

    fn release_everywhere(&self, is_unwanted: impl Fn(&FreeBlock) -> bool) {
        for list in 0..LISTS {
            self.release_while(list, &is_unwanted);
        }
    }

    /// Returns to the system the free memory that the next runs are unlikely to need.
    pub fn end_run(&self) {
        let History { runs, fresh_bytes, expects_spikes_until, is_shedding } = &self.history;
        let has_plenty = || self.free_bytes.load(Relaxed) > ALWAYS_KEPT;
        let is_spike = fresh_bytes.load(Relaxed) > 0 && fresh_bytes.swap(0, Relaxed) > SPIKE;
        if !is_spike && !has_plenty() {
            return;
        }
        let run = runs.fetch_add(1, Relaxed);
        let is_exception = is_spike && expects_spikes_until.swap(run + RECENT_RUNS, Relaxed) <= run;
        if is_exception {
            is_shedding.store(true, Relaxed);
            self.release_everywhere(|_| has_plenty());
        } else if run.is_multiple_of(RECENT_RUNS / 2) {
            self.release_everywhere(|block| block.freed_in_run + RECENT_RUNS <= run && has_plenty());
        }
    }
}

impl fmt::Debug for BufferPool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BufferPool")
            .field("limit", &self.limit)
            .field("live_bytes", &self.live_bytes)
            .finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn free_after_run(pool: &Arc<BufferPool>, size: usize) -> usize {
        drop(pool.take(size).unwrap());
        pool.end_run();
        pool.free_bytes.load(Relaxed)
    }

    #[test]
    fn a_reservation_counts_until_it_is_dropped() {
        let pool = BufferPool::new(Some(100));
        let mut first = pool.reserve(60).unwrap();
        assert!(pool.reserve(41).is_err() && first.resize(101).is_err());
        first.resize(10).unwrap();
        let second = pool.reserve(90).unwrap();
        drop((first, second));
        assert_eq!((pool.live_bytes(), pool.peak_bytes()), (0, 100));
    }

    #[test]
    fn one_huge_run_leaves_nothing_behind() {
        let pool = BufferPool::new(None);
        assert_eq!(free_after_run(&pool, 2 * SPIKE), 0);

        let pool = BufferPool::new(None);
        let result = pool.take(2 * SPIKE).unwrap();
        pool.end_run();
        drop(result);
        assert_eq!(pool.free_bytes.load(Relaxed), 0);
    }

    #[test]
    fn huge_runs_keep_their_memory_until_they_stop_coming() {
        let pool = BufferPool::new(None);
        free_after_run(&pool, 2 * SPIKE);
        assert!((0..3 * RECENT_RUNS).all(|_| free_after_run(&pool, 2 * SPIKE) >= 2 * SPIKE));
        for _ in 0..2 * RECENT_RUNS {
            free_after_run(&pool, 1 << 20);
        }
        assert_eq!(free_after_run(&pool, 1 << 20), (1 << 20) + ALIGNMENT);
    }

    #[test]
    fn a_block_of_another_thread_is_reused_before_the_system_is_asked() {
        let pool = BufferPool::new(None);
        let first = std::thread::scope(|scope| scope.spawn(|| free_after_run(&pool, 1 << 20)).join().unwrap());
        assert_eq!(free_after_run(&pool, 1 << 20), first);
    }
}
