//! The memory behind plain tensors.

use super::pool::Lease;
use super::weight::View;
use crate::{Result, error};

/// A cache line, and the widest vector register.
pub(super) const ALIGNMENT: usize = 64;

pub(super) enum Buffer {
    Owned {
        block: Box<[u8]>,
        start: usize,
        lease: Option<Lease>,
    },
    /// A vector that was handed over.
    Adopted(Box<dyn Elements>),
    /// Memory that someone else owns. It is never written.
    Borrowed {
        owner: Box<dyn AsRef<[u8]> + Send + Sync>,
        /// Whether it stays as it is for as long as we hold it. A caller may reuse a feed's memory after the run.
        is_lasting: bool,
    },
    Weight(View),
}

pub(super) trait Elements: Send + Sync {
    fn bytes(&self) -> &[u8];
    fn bytes_mut(&mut self) -> &mut [u8];
}

impl<T: bytemuck::Pod + Send + Sync> Elements for Vec<T> {
    fn bytes(&self) -> &[u8] {
        bytemuck::cast_slice(self)
    }

    fn bytes_mut(&mut self) -> &mut [u8] {
        bytemuck::cast_slice_mut(self)
    }
}

impl Buffer {
    pub(super) fn zeroed(size: usize) -> Result<Self> {
        Ok(Self::owning(zeroed_block(size)?, None))
    }

    pub(super) fn copy_of(bytes: &[u8]) -> Result<Self> {
        let mut block = zeroed_block(bytes.len())?;
        let start = aligned_start(&block);
        block[start..][..bytes.len()].copy_from_slice(bytes);
        Ok(Self::Owned { block, start, lease: None })
    }

    pub(super) fn owning(block: Box<[u8]>, lease: Option<Lease>) -> Self {
        Self::Owned { start: aligned_start(&block), block, lease }
    }

    #[inline]
    pub(super) fn is_writable(&self) -> bool {
        matches!(self, Self::Owned { .. } | Self::Adopted(_))
    }

    #[inline]
    pub(super) fn bytes(&self) -> &[u8] {
        match self {
            Self::Owned { block, start, .. } => &block[*start..],
            _ => self.indirect_bytes(),
        }
    }

    #[inline(never)]
    fn indirect_bytes(&self) -> &[u8] {
        match self {
            Self::Owned { block, start, .. } => &block[*start..],
            Self::Adopted(elements) => elements.bytes(),
            Self::Borrowed { owner, .. } => (**owner).as_ref(),
            Self::Weight(view) => view.bytes(),
        }
    }

    #[inline]
    pub(super) fn bytes_mut(&mut self) -> Option<&mut [u8]> {
        match self {
            Self::Owned { block, start, .. } => Some(&mut block[*start..]),
            Self::Adopted(elements) => Some(elements.bytes_mut()),
            Self::Borrowed { .. } | Self::Weight(_) => None,
        }
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        if let Self::Owned { block, lease, .. } = self
            && let Some(lease) = lease.take()
        {
            lease.give_back(std::mem::take(block));
        }
    }
}

fn aligned_start(block: &[u8]) -> usize {
    block.as_ptr().addr().wrapping_neg() % ALIGNMENT
}

/// Aligned by hand, because an over-aligned zeroed allocation touches every page at once.
pub(super) fn zeroed_block(size: usize) -> Result<Box<[u8]>> {
    /// glibc serves blocks up to this size from a cache of the thread, but not to `calloc`.
    const LARGEST_CACHED: usize = 1 << 10;
    let len = size.saturating_add(ALIGNMENT);
    let refused = || error!(ResourceExhausted, "cannot allocate {size} bytes of memory");
    if len > LARGEST_CACHED {
        return bytemuck::try_zeroed_slice_box(len).map_err(|()| refused());
    }
    let mut block = Vec::new();
    block.try_reserve_exact(len).map_err(|_| refused())?;
    // Opaque, or the compiler would make this a `calloc` again.
    block.resize(len, std::hint::black_box(0));
    Ok(block.into_boxed_slice())
}
