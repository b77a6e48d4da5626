//! Adding gradients to a graph.

use std::ffi::{c_char, c_int};
use std::sync::Arc;

use tfgraph_cc_ops::Scope;
use tfgraph_functions::{add_gradients, add_weighted_gradients};
use tfgraph_graph_ir::{Result, require};

use crate::boundary::{array, borrow, fill, guarded, text};
use crate::graph::{TF_Graph, TF_Output};
use crate::status::TF_Status;

/// Writes to `dy` the derivative of the sum of `y` by each of `x`. `dx`, unless NULL, weights each of `y`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_AddGradients(
    graph: *mut TF_Graph,
    y: *mut TF_Output,
    ny: c_int,
    x: *mut TF_Output,
    nx: c_int,
    dx: *mut TF_Output,
    status: *mut TF_Status,
    dy: *mut TF_Output,
) {
    unsafe { TF_AddGradientsWithPrefix(graph, std::ptr::null(), y, ny, x, nx, dx, status, dy) }
}

/// As `TF_AddGradients`, with the new operations under `prefix`, which must be unused, or NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_AddGradientsWithPrefix(
    graph: *mut TF_Graph,
    prefix: *const c_char,
    y: *mut TF_Output,
    ny: c_int,
    x: *mut TF_Output,
    nx: c_int,
    dx: *mut TF_Output,
    status: *mut TF_Status,
    dy: *mut TF_Output,
) {
    unsafe {
        guarded(status, (), || {
            let graph = borrow(graph)?;
            let mut state = graph.edit();
            let tensor = |&given: &TF_Output| {
                graph.output(given).and_then(|tensor| state.graph.check_output(tensor).map(|()| tensor))
            };
            let tensors =
                |items: *mut TF_Output, count| array(items, count)?.iter().map(tensor).collect::<Result<Vec<_>>>();
            let (ys, xs) = (tensors(y, ny)?, tensors(x, nx)?);
            let name = if prefix.is_null() { "gradients" } else { text(prefix)? };
            let is_under =
                |other: &str| other.strip_prefix(name).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'));
            let is_taken = !prefix.is_null() && state.graph.nodes().any(|(_, node)| is_under(node.name()));
            require!(!is_taken, "prefix [{name}] conflicts with existing node in the graph");

            let root = Scope::over((*state.graph).clone());
            let scope = root.sub_scope(name);
            let gradients = if dx.is_null() {
                add_gradients(&scope, &ys, &xs)?
            } else {
                add_weighted_gradients(&scope, &ys.into_iter().zip(tensors(dx, ny)?).collect::<Vec<_>>(), &xs)?
            };
            state.graph = Arc::new(root.into_graph()?);
            fill(dy, nx, gradients.into_iter().map(|gradient| state.output(gradient))).map(drop)
        });
    }
}
