//! Memory for large tensors that are filled from a file, where page faults would cost more than the copying.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use memmap2::MmapMut;

use super::buffer::{Buffer, Elements};
use super::{BufferPool, Data, Reservation, Tensor};
use crate::room::refused;
use crate::{DType, Result, Shape, element_count};

const HUGE_PAGE: usize = 2 << 20;

/// Zeros in a mapping of their own, which goes back to the system when dropped.
struct Pages {
    mapping: MmapMut,
    used: Range<usize>,
    _charge: Option<Reservation>,
}

impl Pages {
    fn new(size: usize, pool: Option<&Arc<BufferPool>>) -> Result<Self> {
        pool.map_or(Ok(()), |pool| pool.admit(size))?;
        // The slack lets the bytes start on a huge page. It is never touched.
        let mapping = MmapMut::map_anon(size.saturating_add(HUGE_PAGE)).map_err(|_| refused(size))?;
        let start = mapping.as_ptr().addr().wrapping_neg() % HUGE_PAGE;
        // The advice is only for speed, and a system may lack huge pages.
        #[cfg(target_os = "linux")]
        let _ = mapping.advise_range(memmap2::Advice::HugePage, start, size / HUGE_PAGE * HUGE_PAGE);
        let charge = pool.map(|pool| pool.reserve(size)).transpose()?;
        Ok(Self { mapping, used: start..start + size, _charge: charge })
    }
}

impl Elements for Pages {
    fn bytes(&self) -> &[u8] {
        &self.mapping[self.used.clone()]
    }

    fn bytes_mut(&mut self) -> &mut [u8] {
        &mut self.mapping[self.used.clone()]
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
        if size < HUGE_PAGE {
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
        for len in [1000, HUGE_PAGE + 3] {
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
