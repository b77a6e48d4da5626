//! The Rust types that tensors hold.

use std::any::Any;
use std::sync::Arc;

use bytes::Bytes;
use half::{bf16, f16};
use num_complex::{Complex32, Complex64};

use super::{Data, Tensor};
use crate::DType;

/// The element of a resource or variant tensor: a variable, a table, a tensor list.
pub type Object = Arc<dyn Any + Send + Sync>;

/// A Rust type that is the element of some [`DType`]. Strings are [`Bytes`].
pub trait Element: Clone + Send + Sync + 'static + Stored {
    /// The dtype of tensors made from this type.
    const DTYPE: DType;
}

/// How elements are found in a tensor. Not nameable outside the crate, which seals [`Element`].
pub trait Stored: Sized {
    fn view(tensor: &Tensor) -> Option<&[Self]>;
    fn view_mut(tensor: &mut Tensor) -> Option<&mut [Self]>;
    fn store(values: Vec<Self>) -> Data;
    fn store_one(value: Self) -> Data {
        Self::store(vec![value])
    }
}

macro_rules! plain_elements {
    ($($type:ty => $dtype:ident),*) => {$(
        impl Element for $type {
            const DTYPE: DType = DType::$dtype;
        }

        impl Stored for $type {
            #[inline]
            fn view(tensor: &Tensor) -> Option<&[Self]> {
                bytemuck::try_cast_slice(tensor.bytes()).ok()
            }
            #[inline]
            fn view_mut(tensor: &mut Tensor) -> Option<&mut [Self]> {
                bytemuck::try_cast_slice_mut(tensor.own_bytes()).ok()
            }
            fn store(values: Vec<Self>) -> Data {
                Data::adopt(values)
            }
            #[inline]
            fn store_one(value: Self) -> Data {
                Data::copy_of(bytemuck::bytes_of(&value))
            }
        }
    )*};
}

plain_elements!(f16 => F16, bf16 => BF16, f32 => F32, f64 => F64, Complex32 => C64, Complex64 => C128);
plain_elements!(i8 => I8, i16 => I16, i32 => I32, i64 => I64, u8 => U8, u16 => U16, u32 => U32, u64 => U64);

impl Element for bool {
    const DTYPE: DType = DType::Bool;
}

impl Stored for bool {
    #[inline]
    fn view(tensor: &Tensor) -> Option<&[Self]> {
        bytemuck::checked::try_cast_slice(tensor.bytes()).ok()
    }
    #[inline]
    fn view_mut(tensor: &mut Tensor) -> Option<&mut [Self]> {
        bytemuck::checked::try_cast_slice_mut(tensor.own_bytes()).ok()
    }
    fn store(values: Vec<Self>) -> Data {
        Data::copy_of(bytemuck::cast_slice(&values))
    }
    #[inline]
    fn store_one(value: Self) -> Data {
        Data::copy_of(&[u8::from(value)])
    }
}

macro_rules! boxed_elements {
    ($($type:ty => $dtype:ident in $variant:ident),*) => {$(
        impl Element for $type {
            const DTYPE: DType = DType::$dtype;
        }

        impl Stored for $type {
            fn view(tensor: &Tensor) -> Option<&[Self]> {
                if let Data::$variant(values) = &tensor.data { Some(values.as_slice()) } else { None }
            }
            fn view_mut(tensor: &mut Tensor) -> Option<&mut [Self]> {
                if let Data::$variant(values) = &mut tensor.data { Some(Arc::get_mut(values)?.as_mut_slice()) } else { None }
            }
            fn store(values: Vec<Self>) -> Data {
                Data::$variant(Arc::new(values.into()))
            }
        }
    )*};
}

boxed_elements!(Bytes => String in Strings, Object => Variant in Objects);
