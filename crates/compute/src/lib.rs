//! Matrix products, convolutions and vector maths over slices of `f32`, with weights of 32, 16 or 8 bits.
//!
//! All of tfgraph's SIMD lives here, chosen at run time among AVX-512, AVX2, NEON and portable code. The crate
//! knows nothing of graphs or tensors and starts no thread: a caller lends it a [`Parallel`]. Images are NHWC.
//!
//! Sizes that do not agree are the caller's bug and panic; no input makes a function touch memory outside its
//! slices. If the system refuses memory for scratch or packed weights, the call unwinds with that
//! [`Layout`](std::alloc::Layout) as its payload.
//!
//! ```
//! use tfgraph_compute::{Epilogue, Matrix, PackedMatrix, Serial, Unary, matmul_packed};
//!
//! let weights = PackedMatrix::new(Matrix::new(&[1.0, -1.0, 2.0, -2.0], 2, 2), None, &Serial);
//! let layer = Epilogue { bias: Some(&[0.5, 0.5]), activation: Some(Unary::Relu), ..Epilogue::default() };
//! let mut out = [0.0; 2];
//! matmul_packed(Matrix::new(&[3.0, 4.0], 1, 2), &weights, layer, &mut out, &Serial);
//! assert_eq!(out, [11.5, 0.0]);
//! ```

#![warn(missing_docs)]
#![expect(clippy::needless_range_loop, reason = "counted loops over arrays of vectors unroll into registers")]

mod attention;
mod buffer;
mod cache;
mod channels;
mod conv;
mod denormals;
mod elementwise;
mod embedding;
mod epilogue;
mod gemm;
mod math;
#[doc(hidden)]
pub mod narrow;
mod normalize;
mod parallel;
mod pool;
mod reduce;
mod search;
mod simd;
mod size;
#[cfg(test)]
mod testing;
mod transpose;
mod window;

pub use attention::{Heads, attention};
pub use buffer::Scratch;
#[doc(hidden)]
pub use cache::prefetch;
#[doc(hidden)]
pub use channels::{ChannelMap, copy_channels};
pub use conv::{Depthwise, Filter, FilterCache, Pointwise, conv2d, conv2d_direct, depthwise_conv2d, separable_conv2d};
pub use denormals::FlushDenormals;
pub use elementwise::{Binary, Operand, Unary, binary, unary, unary_in_place};
#[doc(hidden)]
pub use embedding::sum_rows;
pub use epilogue::Epilogue;
#[doc(hidden)]
pub use gemm::{COLUMN_BLOCK, matmul_columns};
pub use gemm::{Matrix, PackedMatrix, batch_matmul, matmul, matmul_add, matmul_packed};
pub use normalize::{layer_norm, log_softmax, softmax};
pub use parallel::{Parallel, Serial};
pub use pool::{Pooling, max_pool2d_gradient, pool2d, pool3d};
pub use reduce::{Reduction, reduce};
#[doc(hidden)]
pub use search::first_above;
pub use transpose::transpose;
pub use window::{Axis, Window};
