//! TensorFlow graphs as data: tensors, op declarations, graphs and their functions, shape inference and file forms.
//!
//! This crate knows nothing of kernels or threads. Protobuf stays at its border, in [`proto`].
//!
//! ```
//! use tfgraph_graph_ir::{Graph, Shapes};
//! let graph: Graph = "
//!     input x: f32[?,3]
//!     y = Identity(x)
//! ".parse()?;
//! graph.verify()?;
//! let y = graph.output_named("y")?;
//! assert_eq!(Shapes::infer(&graph, None).shape(y).to_string(), "[?,3]");
//! assert_eq!(Graph::decode(&graph.encode()?)?.first_difference(&graph), None);
//! # Ok::<(), tfgraph_graph_ir::Error>(())
//! ```
#![forbid(unsafe_code)]
#![warn(missing_docs)]

mod attr;
mod compact;
mod constant;
mod dtype;
mod equation;
mod error;
#[doc(hidden)]
pub mod fused;
mod graph;
mod infer;
mod instantiate;
mod library;
mod op;
mod ops;
pub mod proto;
mod room;
mod shape;
mod slicing;
mod sliding;
mod tensor;
mod unwinding;

pub use bytes::Bytes;
pub use half::{bf16, f16};
pub use ndarray;
pub use num_complex::{Complex32, Complex64};

pub use self::attr::{AttrValue, Attrs, FloatBits, FromAttr, FuncRef};
pub use self::compact::Listing;
pub use self::constant::Constant;
pub use self::dtype::DType;
pub use self::error::{Code, Error, Result};
pub use self::graph::{
    Flow, FrameId, Frames, GRAPH_DEF_VERSION, Graph, ImportOptions, Imported, Node, NodeId, Output, Use,
    is_valid_node_name, split_tensor_name,
};
pub use self::infer::{Evaluator, Fact, Inference, NoEvaluator, Shapes};
pub use self::library::{Function, Library, NodeDef};
pub use self::op::{Arg, ArgType, AttrDef, Op, OpDef, PortType, Properties, Role, Signature};
pub use self::shape::{Dim, MAX_RANK, PartialShape, Shape, element_count};
pub use self::tensor::{Element, Object, Tensor};
#[doc(hidden)]
pub use self::unwinding::catching_panics;
// What tfgraph's other crates share with this one. It may change in any release.
#[doc(hidden)]
pub use self::{
    equation::Equation,
    error::suggestion,
    infer::Callee,
    instantiate::Instance,
    library::origin_of_unknown_op,
    room::{check_room, room_for},
    shape::resolve_axis,
    slicing::{Selection, SliceMasks},
    sliding::Sliding,
    tensor::{BufferPool, Reservation, Unpack, Weight, WeightStore},
};

/// The name of a node, op, function or attribute. Cloning it is cheap.
pub type Name = std::sync::Arc<str>;

/// The items' text with `separator` between them.
pub(crate) fn join<T: std::fmt::Display>(items: impl IntoIterator<Item = T>, separator: &str) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(separator)
}

/// The attribute by which a seeded random node that came from a function names its stream.
#[doc(hidden)]
pub const STREAM_ATTR: &str = "_stream";
