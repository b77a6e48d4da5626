//! Products and convolutions whose weights have 16 or 8 bits.
//!
//! A product encodes its input as its micro-kernel wants it, sums a part of the output in the cache, and then scales
//! and finishes that part. With an input in bytes, every processor gets the same sums.
//!
//! No level stands for NaN. So each product returns `false` if it wrote levels, and a result was not finite.

mod depthwise;
mod digits;
mod encode;
mod finish;
mod grid;
mod product;
#[cfg(test)]
mod tests;
mod weights;

pub use depthwise::depthwise_conv2d;
pub use grid::Grid;
pub use product::{conv2d, matmul};
pub use weights::{Layout, Weights};

use crate::Unary;
use crate::gemm::{Encoding, Tiling};

/// The most products of bytes that one sum can hold.
pub const DEEPEST: usize = 1 << 16;

/// Whether this CPU multiplies `bfloat16` values as they are, and so faster than floats.
pub fn multiplies_bfloats() -> bool {
    Tiling::bfloats().encoding == Encoding::Bfloats
}

/// Numbers, as they are or in eight bits.
#[derive(Clone, Copy, Debug)]
pub enum Values<'a> {
    /// As they are.
    Floats(&'a [f32]),
    /// The levels of a grid.
    Levels(&'a [u8], Grid),
}

impl Values<'_> {
    fn len(self) -> usize {
        match self {
            Self::Floats(values) => values.len(),
            Self::Levels(levels, _) => levels.len(),
        }
    }
}

/// The left operand of a product.
#[derive(Clone, Copy, Debug)]
pub enum Input<'a> {
    /// Levels need weights in bytes.
    Given(Values<'a>),
    /// Each row is rounded to the 255 levels that span its own greatest magnitude. Needs weights in bytes.
    RoundedByRow(&'a [f32]),
}

/// Where results go.
#[derive(Debug)]
pub enum Output<'a> {
    /// As they are.
    Floats(&'a mut [f32]),
    /// Rounded to a grid.
    Levels(&'a mut [u8], Grid),
}

impl Output<'_> {
    fn len(&self) -> usize {
        match self {
            Self::Floats(values) => values.len(),
            Self::Levels(levels, _) => levels.len(),
        }
    }
}

/// As [`crate::Epilogue`], with a residual that may be in bytes.
#[derive(Clone, Copy, Debug, Default)]
pub struct Epilogue<'a> {
    /// A value for each column.
    pub bias: Option<&'a [f32]>,
    /// A value for each element.
    pub residual: Option<Values<'a>>,
    /// Applied before the output is rounded.
    pub activation: Option<Unary>,
}

impl<'a> From<crate::Epilogue<'a>> for Epilogue<'a> {
    fn from(crate::Epilogue { bias, residual, activation }: crate::Epilogue<'a>) -> Self {
        Self { bias, residual: residual.map(Values::Floats), activation }
    }
}
