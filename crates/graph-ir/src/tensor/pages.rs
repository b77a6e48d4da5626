//! Memory for large tensors that are filled from a file.

use std::sync::Arc;

use bytes::Bytes;
use memmap2::{MmapMut, MmapOptions};

use super::buffer::{Buffer, Elements};
use super::{BufferPool, Data, Reservation, Tensor};
use crate::room::refused;
use crate::{DType, Result, Shape, element_count};

/// A smaller tensor comes from the allocator.
const SMALLEST_PAGED: usize = 1 << 20;

/// Zeros in a mapping of their own, which goes back to the system when dropped. An allocator might keep it.
struct Pages {
    mapping: MmapMut,
    _charge: Option<Reservation>,
}

impl Pages {
    fn new(size: usize, pool: Option<&Arc<BufferPool>>) -> Result<Self> {
        pool.map_or(Ok(()), |pool| pool.admit(size))?;
        // All pages will be written, so they come in one call. Huge pages fill at half the speed in a virtual machine
        // that hands its free ones back to the host.
        let mapping = MmapOptions::new().len(size).populate().map_anon().map_err(|_| refused(size))?;
        let charge = pool.map(|pool| pool.reserve(size)).transpose()?;
        Ok(Self { mapping, _charge: charge })
    }
}

impl Elements for Pages {
    fn bytes(&self) -> &[u8] {
        &self.mapping
    }

    fn bytes_mut(&mut self) -> &mut [u8] {
        &mut self.mapping
    }
}

struct Content(Tensor);

impl AsRef<[u8]> for Content {
    fn as_ref(&self) -> &[u8] {
        self.0.bytes()
    }
}

#[doc(hidden)]
impl Tensor {
    /// Zeros that are about to be overwritten, all of them. With a pool, they count against its limit.
    pub fn for_loading(dtype: DType, shape: &[usize], pool: Option<&Arc<BufferPool>>) -> Result<Self> {
        let len = element_count(shape)?;
        let size = len.saturating_mul(dtype.size());
        if size < SMALLEST_PAGED {
            return pool.map_or_else(|| Self::zeros(dtype, shape), |pool| Self::lasting(dtype, shape, pool));
        }
        let pages = Pages::new(size, pool)
            .map_err(|error| error.about(format_args!("out of memory for a {dtype} tensor of shape {shape:?}")))?;
        Ok(Self { dtype, len, shape: Shape::from_slice(shape), data: Data::of(Buffer::Adopted(Box::new(pages))) })
    }

    /// A plain tensor with a copy of `content`, which has its size. Any byte but zero makes a bool true.
    pub fn copied_from(dtype: DType, shape: &[usize], content: &[u8]) -> Result<Self> {
        let mut tensor = Self::for_loading(dtype, shape, None)?;
        tensor.own_bytes().copy_from_slice(content);
        if dtype == DType::Bool {
            tensor.own_bytes().iter_mut().for_each(|flag| *flag = u8::from(*flag != 0));
        }
        Ok(tensor)
    }

    /// The bytes of a plain tensor, which are not copied.
    pub fn into_bytes(self) -> Bytes {
        Bytes::from_owner(Content(self))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Code;

    #[test]
    fn loaded_tensors_are_charged_while_they_live() {
        for len in [1000, SMALLEST_PAGED + 3] {
            let pool = BufferPool::new(Some(len * 3 / 2));
            let load = || Tensor::for_loading(DType::U8, &[len], Some(&pool));
            let mut tensor = load().unwrap();
            assert!(tensor.is_unique() && tensor == Tensor::zeros(DType::U8, &[len]).unwrap());
            assert_eq!(tensor.bytes_mut().unwrap().len(), len);
            assert_eq!(load().unwrap_err().code(), Code::ResourceExhausted);
            drop(tensor);
            assert_eq!(pool.live_bytes(), 0);
        }
    }
}
