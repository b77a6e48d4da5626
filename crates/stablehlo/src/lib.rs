//! Turns what JAX writes into plain TensorFlow ops. This crate knows nothing of kernels but through an `Evaluator`.
//!
//! Keras 3 on JAX and jax2tf put a whole model into one `XlaCallModule` node, as StableHLO's portable bytecode.
//! [`lower`] replaces that node by a call of an ordinary function, which stock TensorFlow runs too.
//!
//! ```
//! use tfgraph_graph_ir::{Graph, NoEvaluator};
//!
//! let mut graph: Graph = r#"
//!     input x: f32[2]
//!     y = XlaCallModule(x) version=9 module="not bytecode" Sout=[shape[2]] Tout=[f32]
//! "#.parse()?;
//! let refusals = tfgraph_stablehlo::lower(&mut graph, &NoEvaluator);
//! assert!(refusals[0].message().contains("not MLIR bytecode"));
//! # Ok::<(), tfgraph_graph_ir::Error>(())
//! ```
#![forbid(unsafe_code)]
#![warn(missing_docs)]

mod build;
mod bytecode;
mod call_module;
mod module;
mod ops;
mod single_ops;
mod write_backs;

use hashbrown::HashMap;
use tfgraph_functions::{Reach, lower_ops};
use tfgraph_graph_ir::{Attrs, Error, Evaluator, FuncRef, Graph, Shapes};

use self::single_ops::SingleOp;

const CALL_MODULE: &str = "XlaCallModule";

/// Whether [`lower`] replaces nodes of this op.
pub fn lowers(op: &str) -> bool {
    op == CALL_MODULE || single_ops::OPS.contains(&op)
}

/// Replaces each node of such an op, in the graph and in its functions, by a call with the same name, inputs and
/// outputs. A node that cannot be translated stays as it is, and its error is among those returned.
#[must_use]
pub fn lower(graph: &mut Graph, evaluator: &dyn Evaluator) -> Vec<Error> {
    lower_within(graph, Reach::Library, evaluator)
}

/// As [`lower`], perhaps without the functions that nothing calls, such as saved gradients.
#[doc(hidden)]
#[must_use]
pub fn lower_within(graph: &mut Graph, reach: Reach, evaluator: &dyn Evaluator) -> Vec<Error> {
    // An export holds a module once for each way into it.
    let mut modules: HashMap<Attrs, FuncRef> = HashMap::new();
    let refusals = lower_ops(graph, reach, lowers, &mut |mut place| {
        let (graph, id) = (place.graph, place.id);
        if graph[id].op() != CALL_MODULE {
            let shapes = place.shapes.get_or_init(|| Shapes::infer(graph, Some(evaluator)));
            return place.define(vec![SingleOp { graph, shapes, id }.translate(&place.free_name, evaluator)?]);
        }
        if let Some(function) = modules.get(&graph[id].attrs) {
            return Ok(function.clone());
        }
        let function = place.define(call_module::translate(&graph[id], &place.free_name, evaluator)?)?;
        modules.insert(graph[id].attrs.clone(), function.clone());
        Ok(function)
    });
    if !modules.is_empty() {
        write_backs::remove(graph);
    }
    refusals
}
