//! Machinery that the families of kernels share. Each of them imports all of it.

mod arguments;
mod cells;
mod counted;
mod delegate;
mod fallible;
mod number;
mod rows;
mod strided;
mod text;
mod threads;

pub(crate) use std::mem::take;

pub(crate) use bytes::Bytes;
pub(crate) use smallvec::SmallVec;
pub(crate) use tfgraph_graph_ir::{
    Complex32, Complex64, DType, Result, Shape, Tensor, element_count, error, invalid_argument, require, resolve_axis,
};

pub(crate) use self::arguments::*;
pub(crate) use self::cells::*;
pub(crate) use self::counted::*;
pub(crate) use self::delegate::*;
pub(crate) use self::fallible::*;
pub(crate) use self::number::*;
pub(crate) use self::rows::*;
pub(crate) use self::strided::*;
pub(crate) use self::text::*;
pub(crate) use self::threads::*;
pub(crate) use crate::kernel::{Context, Made, Site, kernel, kernel_with_outputs};
pub(crate) use crate::registry::Registry;
