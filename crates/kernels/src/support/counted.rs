//! A vector that outlives the kernel that fills it.

use std::ops::{Deref, DerefMut};

use tfgraph_graph_ir::Reservation;

use super::*;

/// A vector whose capacity counts against the memory limit, and whose growth fails with an error.
pub(crate) struct Counted<T> {
    items: Vec<T>,
    memory: Reservation,
}

impl<T> Counted<T> {
    pub(crate) fn with_capacity(context: &Context<'_>, capacity: usize) -> Result<Self> {
        let mut counted = Self { items: Vec::new(), memory: context.environment.buffers().reserve(0)? };
        counted.grow_to(capacity).map(|()| counted)
    }

    #[inline]
    pub(crate) fn reserve(&mut self, more: usize) -> Result<()> {
        let capacity = self.items.capacity();
        if more <= capacity - self.items.len() {
            return Ok(());
        }
        // Near the limit, smaller steps still keep the work linear.
        let needed = self.items.len().saturating_add(more);
        self.grow_to(needed.max(2 * capacity)).or_else(|_| self.grow_to(needed.max(capacity + capacity / 8)))
    }

    fn grow_to(&mut self, capacity: usize) -> Result<()> {
        let before = self.memory.bytes();
        let bytes = capacity.saturating_mul(size_of::<T>());
        self.memory.resize(bytes)?;
        if self.items.try_reserve_exact(capacity - self.items.len()).is_err() {
            self.memory.resize(before)?;
            return Err(error!(ResourceExhausted, "cannot allocate {bytes} bytes of memory"));
        }
        Ok(())
    }

    pub(crate) fn shrink_to_fit(&mut self) -> Result<()> {
        self.items.shrink_to_fit();
        self.memory.resize(size_of_val(self.items.as_slice()))
    }

    #[inline]
    pub(crate) fn push(&mut self, item: T) -> Result<()> {
        self.reserve(1).map(|()| self.items.push(item))
    }

    pub(crate) fn pop(&mut self) -> Option<T> {
        self.items.pop()
    }
}

impl<T: Clone> Counted<T> {
    #[inline]
    pub(crate) fn extend_from_slice(&mut self, items: &[T]) -> Result<()> {
        self.reserve(items.len()).map(|()| self.items.extend_from_slice(items))
    }

    pub(crate) fn resize(&mut self, len: usize, value: T) -> Result<()> {
        self.reserve(len.saturating_sub(self.items.len())).map(|()| self.items.resize(len, value))
    }

    pub(crate) fn copy(&self, context: &Context<'_>) -> Result<Self> {
        let mut copy = Self::with_capacity(context, self.items.capacity())?;
        copy.extend_from_slice(self).map(|()| copy)
    }
}

impl<T> Deref for Counted<T> {
    type Target = [T];
    fn deref(&self) -> &[T] {
        &self.items
    }
}

impl<T> DerefMut for Counted<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        &mut self.items
    }
}

impl AsRef<[u8]> for Counted<u8> {
    fn as_ref(&self) -> &[u8] {
        self
    }
}
