//! Builds TensorFlow graphs from Rust. This crate knows nothing of execution.
//!
//! A [`Scope`] has a method for every op that tfgraph can run. Inputs are tensors or plain values, and a value takes
//! the dtype of the tensors beside it. The first mistake is kept and reported when the graph is taken, so calls nest.
//!
//! ```
//! use tfgraph_cc_ops::{Scope, options::MatMul};
//! use tfgraph_graph_ir::{DType, ndarray::array};
//!
//! let s = Scope::new();
//! let x = s.input("x", DType::F32, [-1, 2]);
//! let layer = s.sub_scope("dense");
//! let product = layer.mat_mul_with(x, array![[1.0, 2.0], [3.0, 4.0]], MatMul::default().transpose_b(true));
//! let y = s.with_op_name("y").relu(layer.add_v2(product, 0.5));
//! let graph = s.into_graph()?;
//! assert_eq!(graph.output_name(product), "dense/MatMul");
//! assert_eq!(graph.dtype(y), Some(DType::F32));
//! # Ok::<(), tfgraph_graph_ir::Error>(())
//! ```
#![forbid(unsafe_code)]
#![warn(missing_docs)]

mod control_flow;
mod input;
#[macro_use]
mod macros;
pub mod options;
mod scope;

pub use self::input::Input;
pub use self::scope::Scope;
