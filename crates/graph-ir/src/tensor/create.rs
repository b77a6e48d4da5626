//! Making tensors: from values, over bytes that others own, or in fresh memory.

use std::sync::Arc;

use bytes::Bytes;

use super::buffer::Buffer;
use super::strings::Strings;
use super::{BufferPool, Data, Element, INLINE_BYTES, Object, Tensor, collected};
use crate::{DType, Result, Shape, element_count, require};

impl Tensor {
    /// A tensor of rank 0.
    #[inline]
    pub fn scalar<T: Element>(value: T) -> Self {
        Self { dtype: T::DTYPE, len: 1, shape: Shape::new(), data: T::store_one(value) }
    }

    /// The scalar whose bytes are the first of a word. The dtype is plain and has at most eight.
    #[doc(hidden)]
    #[inline]
    pub fn from_word(dtype: DType, word: u64) -> Self {
        Self { dtype, len: 1, shape: Shape::new(), data: Data::Inline([word, 0]) }
    }

    /// A tensor of rank 1. It takes over the memory of a long vector of numbers.
    pub fn vector<T: Element>(values: Vec<T>) -> Self {
        Self { dtype: T::DTYPE, len: values.len(), shape: Shape::from_slice(&[values.len()]), data: T::store(values) }
    }

    /// A tensor of the given shape, from its elements in row-major order. A long vector is not copied.
    pub fn from_vec<T: Element>(shape: &[usize], values: Vec<T>) -> Result<Self> {
        Self::vector(values).reshaped(shape)
    }

    /// A plain tensor from its bytes in native order. They are used in place if aligned, and never written.
    pub fn from_bytes(dtype: DType, shape: &[usize], owner: impl AsRef<[u8]> + Send + Sync + 'static) -> Result<Self> {
        // Boxed first: an owner that holds its bytes inline would change their alignment when moved.
        Self::borrowing(dtype, shape, Box::new(owner), false)
    }

    /// As [`from_bytes`](Self::from_bytes), for a part of a mapped file, which a variable need not copy.
    #[doc(hidden)]
    pub fn from_mapped(dtype: DType, shape: &[usize], bytes: Bytes) -> Result<Self> {
        Self::borrowing(dtype, shape, Box::new(bytes), true)
    }

    fn borrowing(
        dtype: DType,
        shape: &[usize],
        owner: Box<dyn AsRef<[u8]> + Send + Sync>,
        is_lasting: bool,
    ) -> Result<Self> {
        let (len, bytes) = (element_count(shape)?, (*owner).as_ref());
        require!(dtype.size() > 0, "a {dtype} tensor cannot be made from plain bytes");
        require!(
            len.checked_mul(dtype.size()) == Some(bytes.len()),
            "{} bytes do not make a {dtype} tensor of shape {shape:?}",
            bytes.len()
        );
        let data = if dtype == DType::Bool && bytes.iter().fold(0, |bits, byte| bits | byte) > 1 {
            let mut flags = Self::zeros(dtype, shape)?;
            flags.own_bytes().iter_mut().zip(bytes).for_each(|(flag, &byte)| *flag = byte.min(1));
            flags.data
        } else if bytes.len() <= INLINE_BYTES || !bytes.as_ptr().addr().is_multiple_of(dtype.size()) {
            Data::try_copy_of(bytes)?
        } else {
            Data::of(Buffer::Borrowed { owner, is_lasting })
        };
        Ok(Self { dtype, len, shape: Shape::from_slice(shape), data })
    }

    /// A scalar resource or variant that holds `object`.
    pub fn handle(dtype: DType, object: Object) -> Self {
        Self { dtype: if dtype.is_handle() { dtype } else { DType::Variant }, ..Self::scalar(object) }
    }

    /// Zeros, empty strings or handles to nothing.
    pub fn zeros(dtype: DType, shape: &[usize]) -> Result<Self> {
        Self::allocate(dtype, shape, None)
    }

    /// Zeros of a plain dtype that count against a pool's limit, for a value that outlives its run.
    #[doc(hidden)]
    pub fn lasting(dtype: DType, shape: &[usize], pool: &Arc<BufferPool>) -> Result<Self> {
        let len = element_count(shape)?;
        let size = len.saturating_mul(dtype.size());
        if size <= INLINE_BYTES {
            return Self::allocate(dtype, shape, Some(pool));
        }
        Ok(Self { dtype, len, shape: Shape::from_slice(shape), data: Data::of(pool.take_lasting(size)?) })
    }

    /// A tensor to be overwritten: its numbers are whatever the recycled memory held.
    #[doc(hidden)]
    #[inline]
    pub fn for_overwrite(dtype: DType, shape: &[usize], pool: &Arc<BufferPool>) -> Result<Self> {
        Self::allocate(dtype, shape, Some(pool))
    }

    #[inline]
    fn allocate(dtype: DType, shape: &[usize], pool: Option<&Arc<BufferPool>>) -> Result<Self> {
        let len = element_count(shape)?;
        let inline = dtype.size() > 0 && len.saturating_mul(dtype.size()) <= INLINE_BYTES;
        let data = if inline { Data::EMPTY } else { Self::allocate_data(dtype, shape, len, pool)? };
        Ok(Self { dtype, len, shape: Shape::from_slice(shape), data })
    }

    fn allocate_data(dtype: DType, shape: &[usize], len: usize, pool: Option<&Arc<BufferPool>>) -> Result<Data> {
        let size = len.saturating_mul(dtype.size());
        let admit = |each: usize| pool.map_or(Ok(()), |pool| pool.admit(len.saturating_mul(each)));
        let data = match (dtype, pool) {
            (DType::String, _) => admit(size_of::<Bytes>()).and_then(|()| {
                let mut strings: Strings = repeated(Bytes::new(), len)?;
                if let Some(pool) = pool {
                    strings.count_against(pool)?;
                }
                Ok(Data::Strings(Arc::new(strings)))
            }),
            (DType::Resource | DType::Variant, _) => admit(size_of::<Object>())
                .and_then(|()| repeated(Arc::new(()) as Object, len))
                .map(Arc::new)
                .map(Data::Objects),
            (_, None) => Buffer::zeroed(size).map(Data::of),
            (_, Some(pool)) => pool.take(size).map(|mut buffer| {
                // Recycled bytes need not be valid bools.
                if let (DType::Bool, Some(bytes)) = (dtype, buffer.bytes_mut()) {
                    bytes[..size].fill(0);
                }
                Data::of(buffer)
            }),
        };
        data.map_err(|error| error.about(format_args!("out of memory for a {dtype} tensor of shape {shape:?}")))
    }
}

fn repeated<T: Clone, V: From<Vec<T>>>(value: T, count: usize) -> Result<V> {
    collected(std::iter::repeat_n(value, count)).map(V::from)
}
