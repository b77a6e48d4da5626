//! Matrix factorizations (feature `linalg`) and Fourier transforms (feature `fft`) over slices, on one thread.
//!
//! The libraries behind them are large and generic. This crate instantiates them once, for the few types that
//! kernels compute in, so that they are not compiled again with every change to the kernels.

#![forbid(unsafe_code)]
#![warn(missing_docs)]

#[cfg(feature = "linalg")]
mod eigen;
#[cfg(feature = "fft")]
mod fourier;
#[cfg(feature = "linalg")]
mod linalg;

#[cfg(feature = "linalg")]
pub use eigen::eigen;
#[cfg(feature = "fft")]
pub use fourier::Fourier;
#[cfg(feature = "linalg")]
pub use linalg::{Failure, Field, Operand, Problem};
