//! The compact text form: one node a line. `docs/text-form.md` is its manual.
//!
//! ```text
//! input x: f32[2,?]
//! init = NoOp()
//! fetch y = Transpose(x, [1, 0]) ^init on "/cpu:0"
//! ```

mod lexer;
mod omitted;
mod parse;
mod print;
mod values;

pub(crate) use self::print::write_tensor;
use crate::{Graph, NodeId};

/// A graph with the `feed` and `fetch` marks of its compact text form. Parse it from, or format it as, that text.
#[derive(Clone, Debug, Default)]
pub struct Listing {
    /// The graph.
    pub graph: Graph,
    /// Nodes marked `feed`.
    pub feeds: Vec<NodeId>,
    /// Nodes marked `fetch`.
    pub fetches: Vec<NodeId>,
}

/// The name of the `Const` that a literal written as an input stands for.
fn literal_name(consumer: &str, slot: usize) -> String {
    format!("{consumer}/in{slot}")
}
