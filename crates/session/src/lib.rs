//! Loads TensorFlow GraphDefs and SavedModels and runs them, without TensorFlow.
//!
//! ```
//! use tfgraph_session::{Graph, Session, SessionOptions, Tensor, ndarray::array};
//!
//! // `Model::open` reads a graph from a file, and `SavedModel::load` a folder.
//! let graph: Graph = "
//!     input x: f32[?,2]
//!     y = MatMul(x, f32[2,1]{10, 1})
//! ".parse()?;
//! let session = Session::new(graph, SessionOptions::default());
//! let outputs = session.run(&[("x", array![[4.0f32, 2.0]].into())], &["y"])?;
//! assert_eq!(outputs[0].as_slice::<f32>()?, [42.0]);
//! # Ok::<(), tfgraph_session::Error>(())
//! ```
#![forbid(unsafe_code)]
#![warn(missing_docs)]

mod callable;
mod checkpoint;
mod freeze;
mod inside;
mod keys;
mod leftovers;
mod lowering;
mod meta;
mod model;
mod model_file;
mod options;
mod partial;
mod plans;
mod request;
mod runtime;
mod saved_model;
mod session;
mod sniff;
mod variables;

pub use tfgraph_checkpoint::Mapping;
#[doc(hidden)]
pub use tfgraph_executor::Computed;
pub use tfgraph_executor::{Cancellation, Engine, NodeTiming};
pub use tfgraph_graph_ir::{Bytes, Code, DType, Error, Graph, NodeId, Output, PartialShape, Result, Tensor, ndarray};
#[doc(hidden)]
pub use tfgraph_kernels::FlushDenormals;
pub use tfgraph_kernels::{FileAccess, KernelEvaluator, Precision};
pub use tfgraph_optimizer as optimizer;

pub use self::callable::Callable;
#[doc(hidden)]
pub use self::inside::{Depth, Exposer, NodeNames, open_calls, skip_unfed};
pub use self::lowering::runs_op;
pub use self::meta::{SignatureDef, TensorInfo};
pub use self::model::{Format, Model};
pub use self::options::{RunOptions, SessionOptions};
pub use self::partial::PartialRun;
pub use self::request::Request;
pub use self::saved_model::{SavedModel, TABLE_INITIALIZER};
pub use self::session::Session;
