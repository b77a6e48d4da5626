//! Working memory whose size comes from the input, where the standard library would abort if it is refused.
//!
//! A size that the input merely states goes through [`room_for`] or [`repeated`], which heed the memory limit. The
//! others are for sizes bounded by tensors that exist. They unwind with a [`Layout`], which the run reports as
//! `RESOURCE_EXHAUSTED`, so they also serve in closures and on other threads.

use std::alloc::Layout;
use std::cell::Cell;
use std::panic::resume_unwind;

use super::*;

/// An empty vector with room for a number of items that comes from the input.
pub(crate) fn room_for<T>(context: &Context<'_>, count: usize) -> Result<Vec<T>> {
    context.environment.buffers().admit(count.saturating_mul(size_of::<T>()))?;
    let mut items = Vec::new();
    items.try_reserve_exact(count).map_err(|_| error!(ResourceExhausted, "out of memory for {count} elements"))?;
    Ok(items)
}

/// `vec![value; count]`, for a count that comes from the input.
pub(crate) fn repeated<T: Clone>(context: &Context<'_>, value: T, count: usize) -> Result<Vec<T>> {
    let mut items = room_for(context, count)?;
    items.resize(count, value);
    Ok(items)
}

/// Unwinds for want of room for `count` items.
#[cold]
pub(crate) fn refuse<T>(count: usize) -> ! {
    resume_unwind(Box::new(Layout::array::<T>(count).unwrap_or(Layout::new::<T>())))
}

/// `vec![value; count]`.
pub(crate) fn fallible_vec<T: Clone>(value: T, count: usize) -> Vec<T> {
    let mut items = Vec::new();
    items.resize_fallibly(count, value);
    items
}

/// `SmallVec::with_capacity`.
#[inline]
pub(crate) fn small_vec_for<T>(count: usize) -> SmallVec<[T; 8]> {
    let mut items = SmallVec::new();
    items.try_reserve_exact(count).unwrap_or_else(|_| refuse::<T>(count));
    items
}

/// The methods of a vector that allocate.
pub(crate) trait GrowFallibly<T> {
    fn reserve_fallibly(&mut self, more: usize);
    fn push_fallibly(&mut self, item: T);
    fn extend_fallibly(&mut self, items: impl IntoIterator<Item = T>);
    fn resize_fallibly(&mut self, len: usize, value: T)
    where
        T: Clone;
}

impl<T> GrowFallibly<T> for Vec<T> {
    #[inline]
    fn reserve_fallibly(&mut self, more: usize) {
        if more > self.capacity() - self.len() && self.try_reserve(more).is_err() {
            refuse::<T>(self.len().saturating_add(more));
        }
    }

    #[inline]
    fn push_fallibly(&mut self, item: T) {
        self.reserve_fallibly(1);
        self.push(item);
    }

    #[inline]
    fn extend_fallibly(&mut self, items: impl IntoIterator<Item = T>) {
        let items = items.into_iter();
        let (least, most) = items.size_hint();
        self.reserve_fallibly(least);
        if most == Some(least) {
            self.extend(items);
        } else {
            items.for_each(|item| self.push_fallibly(item));
        }
    }

    #[inline]
    fn resize_fallibly(&mut self, len: usize, value: T)
    where
        T: Clone,
    {
        self.reserve_fallibly(len.saturating_sub(self.len()));
        self.resize(len, value);
    }
}

/// `collect`, into a vector.
pub(crate) trait CollectFallibly: Iterator + Sized {
    #[inline]
    fn collect_fallibly(self) -> Vec<Self::Item> {
        let mut items = Vec::new();
        items.extend_fallibly(self);
        items
    }

    /// Stops at the first error.
    #[inline]
    fn try_collect_fallibly<T>(self) -> Result<Vec<T>>
    where
        Self: Iterator<Item = Result<T>>,
    {
        let mut items = Vec::new();
        items.reserve_fallibly(self.size_hint().0);
        for item in self {
            items.push_fallibly(item?);
        }
        Ok(items)
    }
}

impl<I: Iterator> CollectFallibly for I {}

/// Fails unless the system has this much memory now, for code that would abort without it, such as a library's.
pub(crate) fn make_sure_of(bytes: usize) -> Result<()> {
    /// A trial this small costs as much as the work, and says little.
    const LEAST_TRIED: usize = 64 << 10;
    if bytes >= LEAST_TRIED {
        let mut trial = Vec::<u8>::new();
        trial
            .try_reserve_exact(bytes)
            .map_err(|_| error!(ResourceExhausted, "the system has no {bytes} bytes to spare"))?;
        // The compiler may drop an allocation that nothing looks at.
        std::hint::black_box(&mut trial);
    }
    Ok(())
}

/// Notes that about `bytes` were taken in small pieces, and fails while the system still has some memory left.
///
/// A `Box` or an `Arc` aborts if it is refused, and so does the text of an error. Whatever piles up small pieces
/// must therefore stop before the last of them.
#[inline]
pub(crate) fn leave_headroom(bytes: usize) -> Result<()> {
    const HEADROOM: usize = 8 << 20;
    const BETWEEN_CHECKS: usize = 256 << 10;
    /// The allocator's bookkeeping and a shared header.
    const OVERHEAD: usize = 128;
    thread_local!(static UNCHECKED: Cell<usize> = const { Cell::new(0) });

    let unchecked = UNCHECKED.get().saturating_add(bytes).saturating_add(OVERHEAD);
    if unchecked < BETWEEN_CHECKS {
        UNCHECKED.set(unchecked);
        return Ok(());
    }
    make_sure_of(HEADROOM)?;
    UNCHECKED.set(0);
    Ok(())
}

/// Readies a tensor for a list, an array or a stack, which may come to hold any number of them.
#[inline]
pub(crate) fn kept(context: &Context<'_>, mut item: Tensor) -> Result<Tensor> {
    item.count_strings(context.environment.buffers())?;
    let bytes = if item.dtype().size() == 0 { item.len() * size_of::<Bytes>() } else { item.byte_len() };
    leave_headroom(bytes).map(|()| item)
}

#[cfg(test)]
mod tests {
    use tfgraph_graph_ir::{Code, catching_panics};

    use super::*;

    #[test]
    fn a_vector_that_cannot_be_had_is_an_error() {
        const HUGE: usize = usize::MAX / 32;
        let attempts: [fn() -> Vec<usize>; 2] = [|| fallible_vec(0, HUGE), || (0..HUGE).collect_fallibly()];
        for attempt in attempts {
            assert_eq!(catching_panics(|| Ok(attempt())).unwrap_err().code(), Code::ResourceExhausted);
        }
        assert_eq!((0..7).filter(|n| n % 3 == 0).collect_fallibly(), [0, 3, 6]);
    }
}
