//! Scores tables with a TensorFlow model: Arrow batches in, Arrow batches out.
//!
//! Columns meet the model's inputs by name and take their dtypes, and each output becomes a column. This crate knows
//! nothing of files or threads.
//!
//! ```
//! use std::sync::Arc;
//!
//! use tfgraph_session::{Graph, RunOptions, SavedModel, SessionOptions};
//! use tfgraph_tables::arrow_array::{ArrayRef, Float32Array, Int64Array, RecordBatch};
//! use tfgraph_tables::{Options, Scorer};
//!
//! let graph: Graph = "input side: f32[?]; area = Square(side)".parse()?;
//! let model = Arc::new(SavedModel::start(graph.into(), SessionOptions::default())?);
//! let rows = RecordBatch::try_from_iter([("side", Arc::new(Int64Array::from(vec![2, 3])) as ArrayRef)])?;
//!
//! let scorer = Scorer::new(model, rows.schema(), &Options::default())?;
//! let scored = scorer.score(&rows, &RunOptions::default())?;
//! assert_eq!(&*scored["area"], &Float32Array::from(vec![4.0, 9.0]));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
#![forbid(unsafe_code)]
#![warn(missing_docs)]

mod batching;
mod cells;
mod examples;
mod failure;
mod input;
mod interface;
mod names;
mod options;
mod output;
mod run;
mod scorer;

pub use arrow_array;
pub use arrow_schema;

#[doc(hidden)]
pub use self::cells::{is_json, json_field};
#[doc(hidden)]
pub use self::examples::record_field;
pub use self::failure::{Failure, Remedy};
pub use self::options::Options;
pub use self::run::Scored;
pub use self::scorer::Scorer;
