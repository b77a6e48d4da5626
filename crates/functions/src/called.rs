//! The functions that a node runs, whichever op it is.

use std::sync::Arc;

use tfgraph_graph_ir::{FuncRef, Library, Node, Role};

use crate::{Body, Runtime, callee};

/// The functions of a call, a conditional or a loop.
#[derive(Debug)]
pub struct Called {
    /// A loop has its condition first.
    pub funcs: Vec<FuncRef>,
    /// The body of each.
    pub bodies: Vec<Arc<Body>>,
    /// The node's input that is their first argument.
    pub first_argument: usize,
}

/// The functions of a conditional, a loop or any kind of call, in the order of [`Called::funcs`].
pub fn functions_of(library: &Library, node: &Node) -> Option<Vec<FuncRef>> {
    let named = |names: [&str; 2]| names.into_iter().map(|name| node.attr::<&FuncRef>(name).ok().cloned()).collect();
    match node.role() {
        Role::If => named(["then_branch", "else_branch"]),
        Role::Case => Some(node.attr::<Vec<&FuncRef>>("branches").ok()?.into_iter().cloned().collect()),
        Role::While => named(["cond", "body"]),
        _ => Some(vec![callee(library, node)?]),
    }
}

/// None if the node runs no function, or one cannot be instantiated.
pub fn bodies_of(runtime: &Runtime, node: &Node) -> Option<Called> {
    let first_argument = match node.role() {
        Role::If | Role::Case => 1,
        Role::While | Role::Call => 0,
        _ => return None,
    };
    let funcs = functions_of(runtime.library(), node)?;
    let bodies = funcs.iter().map(|func| runtime.instantiate(func).ok()).collect::<Option<_>>()?;
    Some(Called { funcs, bodies, first_argument })
}
