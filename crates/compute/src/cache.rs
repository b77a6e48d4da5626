//! Asking for memory before it is needed.

use crate::simd;

/// The hardware foresees the rest of a longer run.
const MOST_BYTES: usize = 256;
const CACHE_LINE: usize = 64;

/// Starts to bring the first of these values into the cache.
#[inline(always)]
pub fn prefetch<T>(values: &[T]) {
    let start = values.as_ptr().cast::<u8>();
    let skipped = start.addr() % CACHE_LINE;
    for offset in (0..skipped + size_of_val(values).min(MOST_BYTES)).step_by(CACHE_LINE) {
        simd::prefetch(start.wrapping_add(offset).cast());
    }
}
