//! Dense, row-major tensors that share their memory until one is written.

mod buffer;
mod convert;
mod create;
mod element;
mod held;
mod pages;
mod pool;
mod strings;
mod weight;

use std::alloc::Layout;
use std::any::Any;
use std::fmt;
use std::ops::Range;
use std::panic::resume_unwind;
use std::sync::Arc;

use self::buffer::Buffer;
pub use self::element::{Element, Object};
use self::held::Held;
pub use self::pool::{BufferPool, Reservation};
use self::strings::Strings;
pub use self::weight::{Unpack, Weight, WeightStore};
use crate::{DType, Error, PartialShape, Result, Shape, element_count, error, invalid_argument, require};

const INLINE_BYTES: usize = 16;

/// An n-dimensional array. Cloning is cheap, and writing to a clone copies first.
///
/// ```
/// use tfgraph_graph_ir::Tensor;
/// let matrix = Tensor::from_vec(&[2, 2], vec![1.0f32, 2.0, 3.0, 4.0])?;
/// assert_eq!(matrix.to_array::<f32>()?[[1, 0]], 3.0);
/// # Ok::<(), tfgraph_graph_ir::Error>(())
/// ```
pub struct Tensor {
    dtype: DType,
    len: usize,
    shape: Shape,
    data: Data,
}

#[derive(Clone)]
#[expect(missing_debug_implementations, reason = "no user can name it")]
pub struct Shared(Arc<Buffer>);

/// Not nameable outside the crate.
#[derive(Clone)]
#[expect(missing_debug_implementations, reason = "no user can name it")]
pub enum Data {
    Inline([u64; INLINE_BYTES / 8]),
    Plain { buffer: Shared, offset: usize },
    Strings(Arc<Strings>),
    Objects(Arc<Held>),
}

impl Data {
    const EMPTY: Self = Self::Inline([0; INLINE_BYTES / 8]);

    fn of(buffer: Buffer) -> Self {
        Self::Plain { buffer: Shared(Arc::new(buffer)), offset: 0 }
    }

    /// For constructors that cannot fail. If the memory is refused, it unwinds as refused working memory does.
    #[inline]
    fn copy_of(bytes: &[u8]) -> Self {
        Self::try_copy_of(bytes).unwrap_or_else(|_| resume_unwind(Box::new(Layout::for_value(bytes))))
    }

    #[inline]
    fn try_copy_of(bytes: &[u8]) -> Result<Self> {
        if bytes.len() > INLINE_BYTES {
            return Buffer::copy_of(bytes).map(Self::of);
        }
        let mut words = [0u64; INLINE_BYTES / 8];
        bytemuck::bytes_of_mut(&mut words)[..bytes.len()].copy_from_slice(bytes);
        Ok(Self::Inline(words))
    }

    fn adopt<T: bytemuck::Pod + Send + Sync>(values: Vec<T>) -> Self {
        /// A shorter vector is copied, which aligns it and drops its spare capacity.
        const SMALLEST_ADOPTED: usize = 1 << 10;
        if size_of_val(values.as_slice()) < SMALLEST_ADOPTED {
            return Self::copy_of(bytemuck::cast_slice(&values));
        }
        Self::of(Buffer::Adopted(Box::new(values)))
    }
}

/// `collect`, but an error if the memory is refused.
#[inline]
fn collected<T>(items: impl ExactSizeIterator<Item = T>) -> Result<Vec<T>> {
    let mut values = Vec::new();
    values.try_reserve_exact(items.len()).map_err(|_| no_room(items.len()))?;
    values.extend(items);
    Ok(values)
}

#[cold]
fn no_room(count: usize) -> Error {
    error!(ResourceExhausted, "cannot allocate {count} elements")
}

fn cloned<T: Clone, V: From<Vec<T>>>(values: &[T]) -> Result<Arc<V>> {
    collected(values.iter().cloned()).map(|values| Arc::new(values.into()))
}

impl Tensor {
    /// Counts a string tensor's elements against a pool for as long as they live, unless they are shared or counted.
    #[doc(hidden)]
    #[inline]
    pub fn count_strings(&mut self, pool: &Arc<BufferPool>) -> Result<()> {
        match &mut self.data {
            Data::Strings(strings) => Arc::get_mut(strings).map_or(Ok(()), |strings| strings.count_against(pool)),
            _ => Ok(()),
        }
    }

    /// The type of the elements.
    #[inline]
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The sizes of the dimensions.
    #[inline]
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The number of dimensions.
    #[inline]
    pub fn rank(&self) -> usize {
        self.shape.len()
    }

    /// The number of elements.
    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are no elements.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The length of [`bytes`](Self::bytes).
    #[inline]
    pub fn byte_len(&self) -> usize {
        self.len * self.dtype.size()
    }

    /// The dtype and shape, as in `f32[2,3]`.
    pub fn describe(&self) -> String {
        format!("{}{}", self.dtype, PartialShape::from(self.shape()))
    }

    /// The elements, which must be of type `T`. Quantized types are read as their plain integers.
    #[inline]
    pub fn as_slice<T: Element>(&self) -> Result<&[T]> {
        let typed = self.dtype == T::DTYPE || self.dtype.storage() == T::DTYPE;
        typed.then(|| T::view(self)).flatten().ok_or_else(|| wrong_type(self.dtype, T::DTYPE))
    }

    /// The elements, to write them. Memory that is shared is copied first.
    #[inline]
    pub fn as_mut_slice<T: Element>(&mut self) -> Result<&mut [T]> {
        let dtype = self.dtype;
        if dtype != T::DTYPE && dtype.storage() != T::DTYPE {
            return Err(wrong_type(dtype, T::DTYPE));
        }
        self.make_unique()?;
        T::view_mut(self).ok_or_else(|| wrong_type(dtype, T::DTYPE))
    }

    /// The bytes of a plain tensor; none for strings and handles. Aligned for the dtype.
    #[inline]
    pub fn bytes(&self) -> &[u8] {
        let size = self.len * self.dtype.size();
        match &self.data {
            Data::Inline(words) => &bytemuck::bytes_of(words)[..size],
            Data::Plain { buffer, offset } => &buffer.0.bytes()[*offset..][..size],
            Data::Strings(_) | Data::Objects(_) => &[],
        }
    }

    /// The bytes of a plain tensor, to write them. Memory that is shared is copied first.
    #[inline]
    pub fn bytes_mut(&mut self) -> Result<&mut [u8]> {
        self.make_unique()?;
        Ok(self.own_bytes())
    }

    /// Empty unless the tensor is unique.
    #[inline]
    fn own_bytes(&mut self) -> &mut [u8] {
        let size = self.len * self.dtype.size();
        match &mut self.data {
            Data::Inline(words) => &mut bytemuck::bytes_of_mut(words)[..size],
            Data::Plain { buffer, offset } => match Arc::get_mut(&mut buffer.0).and_then(Buffer::bytes_mut) {
                Some(bytes) => &mut bytes[*offset..][..size],
                None => &mut [],
            },
            Data::Strings(_) | Data::Objects(_) => &mut [],
        }
    }

    /// Whether the tensor can be written without a copy.
    #[inline]
    pub fn is_unique(&self) -> bool {
        match &self.data {
            Data::Inline(_) => true,
            Data::Plain { buffer, .. } => Arc::strong_count(&buffer.0) == 1 && buffer.0.is_writable(),
            Data::Strings(values) => Arc::strong_count(values) == 1,
            Data::Objects(values) => Arc::strong_count(values) == 1,
        }
    }

    #[inline]
    fn make_unique(&mut self) -> Result<()> {
        if self.is_unique() { Ok(()) } else { self.copy_into_own_memory() }
    }

    #[inline(never)]
    fn copy_into_own_memory(&mut self) -> Result<()> {
        self.data = match &self.data {
            Data::Strings(values) => Data::Strings(cloned(values.as_slice())?),
            Data::Objects(values) => Data::Objects(cloned(values.as_slice())?),
            Data::Inline(_) | Data::Plain { .. } => {
                let mut copy = Self::zeros(self.dtype, &self.shape)?;
                copy.own_bytes().copy_from_slice(self.bytes());
                copy.data
            }
        };
        Ok(())
    }

    /// The inverse of [`from_word`](Self::from_word), for the tensors that it can make.
    #[doc(hidden)]
    #[inline]
    pub fn word(&self) -> Option<u64> {
        match self.data {
            Data::Inline([word, _]) if self.shape.is_empty() && self.dtype != DType::C128 => Some(word),
            _ => None,
        }
    }

    /// Whether its memory is a part of a mapped file.
    #[doc(hidden)]
    pub fn is_mapped(&self) -> bool {
        matches!(&self.data, Data::Plain { buffer, .. } if matches!(*buffer.0, Buffer::Borrowed { is_lasting: true, .. }))
    }

    /// The only element of a tensor that has exactly one, whatever its rank.
    #[inline]
    pub fn item<T: Element>(&self) -> Result<T> {
        match self.as_slice::<T>()? {
            [value] => Ok(value.clone()),
            _ => Err(invalid_argument!("expected a single value, but got {}", self.describe())),
        }
    }

    /// The `T` behind a resource or variant with one element.
    pub fn object<T: Any + Send + Sync>(&self) -> Result<&T> {
        let found = if let [object] = self.as_slice::<Object>()? { object.downcast_ref() } else { None };
        found.ok_or_else(|| {
            let wanted = std::any::type_name::<T>().rsplit("::").next().unwrap_or_default();
            invalid_argument!("expected a handle to one {wanted}, but {} holds something else", self.describe())
        })
    }

    /// The same elements in another shape.
    #[inline]
    pub fn reshaped(mut self, shape: &[usize]) -> Result<Self> {
        let len = element_count(shape)?;
        require!(len == self.len, "cannot reshape {} values into shape {shape:?}, which has {len}", self.len);
        self.shape = Shape::from_slice(shape);
        Ok(self)
    }

    /// The same bytes as another plain dtype and shape.
    pub fn bitcast(self, dtype: DType, shape: &[usize]) -> Result<Self> {
        let len = element_count(shape)?;
        require!(
            self.dtype.size() > 0 && dtype.size() > 0 && len.checked_mul(dtype.size()) == Some(self.byte_len()),
            "cannot bitcast {} to {dtype} of shape {shape:?}",
            self.describe()
        );
        if dtype == DType::Bool {
            return Self::from_bytes(dtype, shape, collected(self.bytes().iter().copied())?);
        }
        let aligned = self.bytes().as_ptr().addr().is_multiple_of(dtype.size());
        let data = if aligned { self.data } else { Data::try_copy_of(self.bytes())? };
        Ok(Self { dtype, len, shape: Shape::from_slice(shape), data })
    }

    /// Consecutive elements from the flat index `start`, in the given shape. Plain tensors share their memory.
    pub fn section(&self, start: usize, shape: &[usize]) -> Result<Self> {
        let len = element_count(shape)?;
        require!(start <= self.len && len <= self.len - start, "{shape:?} at {start} lies outside {}", self.describe());
        let size = self.dtype.size();
        let data = match &self.data {
            Data::Strings(values) => Data::Strings(cloned(&values[start..][..len])?),
            Data::Objects(values) => Data::Objects(cloned(&values[start..][..len])?),
            Data::Plain { buffer, offset } if len * size > INLINE_BYTES => {
                Data::Plain { buffer: buffer.clone(), offset: offset + start * size }
            }
            _ => Data::copy_of(&self.bytes()[start * size..][..len * size]),
        };
        Ok(Self { dtype: self.dtype, len, shape: Shape::from_slice(shape), data })
    }

    /// A range of the leading axis, sharing memory.
    pub fn rows(&self, rows: Range<usize>) -> Result<Self> {
        let inside = self.shape.first().is_some_and(|&count| rows.start <= rows.end && rows.end <= count);
        require!(inside, "rows {rows:?} lie outside {}", self.describe());
        let mut shape = self.shape.clone();
        shape[0] = rows.len();
        self.section(rows.start * shape[1..].iter().product::<usize>(), &shape)
    }
}

#[cold]
fn wrong_type(actual: DType, wanted: DType) -> Error {
    invalid_argument!("expected a tensor of {wanted}, but got {actual}")
}

impl Clone for Tensor {
    #[inline]
    fn clone(&self) -> Self {
        // Copies all four inline sizes at once; `SmallVec::clone` goes element by element.
        let shape = match *self.shape {
            [] => Shape::new(),
            [a] => Shape::from_buf_and_len([a, 0, 0, 0], 1),
            [a, b] => Shape::from_buf_and_len([a, b, 0, 0], 2),
            _ => Shape::from_slice(&self.shape),
        };
        Self { dtype: self.dtype, len: self.len, shape, data: self.data.clone() }
    }
}

/// An empty `f32` vector, which allocates nothing.
impl Default for Tensor {
    #[inline]
    fn default() -> Self {
        Self { dtype: DType::F32, len: 0, shape: Shape::from_buf_and_len([0; 4], 1), data: Data::EMPTY }
    }
}

/// Equal bit for bit, so NaN equals itself and 0.0 differs from -0.0. Handles are equal if they share an object.
impl PartialEq for Tensor {
    fn eq(&self, other: &Self) -> bool {
        self.dtype == other.dtype
            && self.shape == other.shape
            && match (&self.data, &other.data) {
                (Data::Strings(a), Data::Strings(b)) => a.as_slice() == b.as_slice(),
                (Data::Objects(a), Data::Objects(b)) => a.iter().zip(b.iter()).all(|(a, b)| Arc::ptr_eq(a, b)),
                _ => self
                    .same_weight(other)
                    .unwrap_or_else(|| std::ptr::eq(self.bytes(), other.bytes()) || self.bytes() == other.bytes()),
            }
    }
}

impl Eq for Tensor {}

/// The compact text form, such as `f32[2]{1.0, 2.5}`. A precision, as in `{:.8}`, limits the elements shown.
impl fmt::Display for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        crate::compact::write_tensor(f, self, f.precision().unwrap_or(usize::MAX))
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{self:.64}")
    }
}
