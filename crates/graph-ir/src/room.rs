//! Asking for memory whose size comes from the input, so that a refusal is an error and not an abort.

use memmap2::MmapMut;

use crate::{Error, Result, error};

pub(crate) fn refused(size: usize) -> Error {
    error!(ResourceExhausted, "cannot allocate {size} bytes of memory")
}

/// An empty vector with room for `count` items.
pub fn room_for<T>(count: usize) -> Result<Vec<T>> {
    let mut items = Vec::new();
    items.try_reserve_exact(count).map_err(|_| refused(count.saturating_mul(size_of::<T>())))?;
    Ok(items)
}

/// Fails unless the system would give `size` more bytes now. It goes before work that cannot allocate fallibly,
/// such as prost's decoding. The memory is not touched, so asking costs two system calls.
pub fn check_room(size: usize) -> Result<()> {
    const SMALLEST_CHECKED: usize = 1 << 20;
    if size < SMALLEST_CHECKED {
        return Ok(());
    }
    MmapMut::map_anon(size).map(drop).map_err(|_| refused(size))
}
