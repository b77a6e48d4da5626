//! Tensors to and from Rust values and ndarray arrays.

use bytes::Bytes;
use half::{bf16, f16};
use ndarray::{Array, ArrayD, ArrayView, ArrayViewD, Dimension};
use smallvec::SmallVec;

use super::{Element, Tensor, collected, no_room};
use crate::{DType, Result, Shape, invalid_argument};

impl Tensor {
    /// The elements as an ndarray view.
    pub fn view<T: Element>(&self) -> Result<ArrayViewD<'_, T>> {
        ArrayViewD::from_shape(self.shape(), self.as_slice()?).map_err(|error| invalid_argument!("{error}"))
    }

    /// A copy of the elements as an ndarray array.
    pub fn to_array<T: Element>(&self) -> Result<ArrayD<T>> {
        Ok(self.view()?.to_owned())
    }

    /// The elements of any integer tensor, widened: sizes, axes, indices.
    pub fn to_i64s(&self) -> Result<SmallVec<[i64; 8]>> {
        let mut wide = SmallVec::new();
        wide.try_reserve_exact(self.len).map_err(|_| no_room(self.len))?;
        macro_rules! widen {
            ($($dtype:ident: $type:ty),*) => {
                match self.dtype {
                    $(DType::$dtype => wide.extend(self.as_slice::<$type>()?.iter().map(|&value| value as i64)),)*
                    _ => return Err(invalid_argument!("expected integers, but got {}", self.describe())),
                }
            };
        }
        widen!(I32: i32, I64: i64, I8: i8, I16: i16, U8: u8, U16: u16, U32: u32, U64: u64);
        Ok(wide)
    }

    /// The only element of an integer tensor that has exactly one, widened.
    #[inline]
    pub fn to_i64(&self) -> Result<i64> {
        match self.dtype {
            DType::I32 => self.item::<i32>().map(i64::from),
            _ if self.len == 1 => Ok(self.to_i64s()?[0]),
            _ => Err(invalid_argument!("expected a single integer, but got {}", self.describe())),
        }
    }

    /// The elements of an integer tensor as a shape; none may be negative.
    pub fn to_shape(&self) -> Result<Shape> {
        let sizes = self.to_i64s()?;
        let mut shape = Shape::new();
        shape.try_reserve_exact(sizes.len()).map_err(|_| no_room(sizes.len()))?;
        for &size in &sizes {
            shape
                .push(size.try_into().map_err(|_| invalid_argument!("sizes must not be negative, but are {sizes:?}"))?);
        }
        Ok(shape)
    }

    /// The elements of any real or bool tensor as `f64`, which rounds integers above 2^53.
    pub fn to_f64s(&self) -> Result<Vec<f64>> {
        match self.dtype {
            DType::F64 => collected(self.as_slice::<f64>()?.iter().copied()),
            DType::F32 => collected(self.as_slice::<f32>()?.iter().map(|&value| value.into())),
            DType::F16 => collected(self.as_slice::<f16>()?.iter().map(|&value| value.into())),
            DType::BF16 => collected(self.as_slice::<bf16>()?.iter().map(|&value| value.into())),
            DType::Bool => collected(self.bytes().iter().map(|&value| value.into())),
            DType::U64 => collected(self.as_slice::<u64>()?.iter().map(|&value| value as f64)),
            _ => collected(self.to_i64s()?.iter().map(|&value| value as f64)),
        }
    }

    /// A numeric or bool tensor from `f64` values, converted as by `as`.
    pub fn from_f64s(dtype: DType, shape: &[usize], values: &[f64]) -> Result<Self> {
        fn made<T: Element>(shape: &[usize], values: &[f64], convert: fn(f64) -> T) -> Result<Tensor> {
            Tensor::from_vec(shape, collected(values.iter().copied().map(convert))?)
        }
        macro_rules! narrow {
            ($($dtype:ident: $type:ty),*) => {
                match dtype {
                    $(DType::$dtype => made(shape, values, |value| value as $type),)*
                    DType::F64 => made(shape, values, |value| value),
                    DType::F16 => made(shape, values, f16::from_f64),
                    DType::BF16 => made(shape, values, bf16::from_f64),
                    DType::C64 => made(shape, values, |value| crate::Complex32::from(value as f32)),
                    DType::C128 => made(shape, values, crate::Complex64::from),
                    DType::Bool => made(shape, values, |value| value != 0.0),
                    _ => Err(invalid_argument!("{dtype} is not a numeric type")),
                }
            };
        }
        narrow!(F32: f32, I8: i8, I16: i16, I32: i32, I64: i64, U8: u8, U16: u16, U32: u32, U64: u64)
    }

    /// An `i32` or `i64` tensor; for `i32`, every value must fit.
    pub fn from_i64s(dtype: DType, shape: &[usize], values: &[i64]) -> Result<Self> {
        match dtype {
            DType::I64 => Self::from_vec(shape, collected(values.iter().copied())?),
            DType::I32 => {
                if let Some(value) = values.iter().find(|&&value| i32::try_from(value).is_err()) {
                    return Err(invalid_argument!("{value} overflows i32"));
                }
                Self::from_vec(shape, collected(values.iter().map(|&value| value as i32))?)
            }
            _ => Err(invalid_argument!("expected i32 or i64, but got {dtype}")),
        }
    }

    /// Whether there are elements and all have the same bits.
    pub fn is_splat(&self) -> bool {
        let (bytes, size) = (self.bytes(), self.dtype.size());
        !bytes.is_empty() && bytes[size..] == bytes[..bytes.len() - size]
    }
}

macro_rules! from_scalars {
    ($($type:ty),*) => {$(
        impl From<$type> for Tensor {
            fn from(value: $type) -> Self {
                Self::scalar(value)
            }
        }
    )*};
}

from_scalars!(
    bool,
    i8,
    i16,
    i32,
    i64,
    u8,
    u16,
    u32,
    u64,
    f16,
    bf16,
    f32,
    f64,
    crate::Complex32,
    crate::Complex64,
    Bytes
);

impl From<&str> for Tensor {
    fn from(text: &str) -> Self {
        Self::scalar(Bytes::copy_from_slice(text.as_bytes()))
    }
}

impl From<&[&str]> for Tensor {
    fn from(texts: &[&str]) -> Self {
        Self::vector(texts.iter().map(|text| Bytes::copy_from_slice(text.as_bytes())).collect())
    }
}

impl<const N: usize> From<[&str; N]> for Tensor {
    fn from(texts: [&str; N]) -> Self {
        Self::from(&texts[..])
    }
}

impl<T: Element, const N: usize> From<[T; N]> for Tensor {
    fn from(values: [T; N]) -> Self {
        Self::vector(values.into())
    }
}

impl<T: Element> From<Vec<T>> for Tensor {
    fn from(values: Vec<T>) -> Self {
        Self::vector(values)
    }
}

impl<T: Element, D: Dimension> From<ArrayView<'_, T, D>> for Tensor {
    fn from(array: ArrayView<'_, T, D>) -> Self {
        let values = array.as_slice().map_or_else(|| array.iter().cloned().collect(), <[T]>::to_vec);
        Self { shape: Shape::from_slice(array.shape()), ..Self::vector(values) }
    }
}

impl<T: Element, D: Dimension> From<Array<T, D>> for Tensor {
    fn from(array: Array<T, D>) -> Self {
        array.view().into()
    }
}
