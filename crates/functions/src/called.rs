//! The functions that a node runs, whichever op it is.

use std::sync::Arc;

use tfgraph_graph_ir::{FuncRef, Node, Role};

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

/// None if the node runs no function, or one cannot be instantiated.
pub fn bodies_of(runtime: &Runtime, node: &Node) -> Option<Called> {
    let named = |names: [&str; 2]| names.into_iter().map(|name| node.attr::<&FuncRef>(name).ok().cloned()).collect();
    let (funcs, first_argument): (Option<Vec<FuncRef>>, _) = match node.role() {
        Role::If => (named(["then_branch", "else_branch"]), 1),
        Role::Case => (Some(node.attr::<Vec<&FuncRef>>("branches").ok()?.into_iter().cloned().collect()), 1),
        Role::While => (named(["cond", "body"]), 0),
        Role::Call => (Some(vec![callee(runtime.library(), node)?]), 0),
        _ => return None,
    };
    let funcs = funcs?;
    let bodies = funcs.iter().map(|func| runtime.instantiate(func).ok()).collect::<Option<_>>()?;
    Some(Called { funcs, bodies, first_argument })
}
