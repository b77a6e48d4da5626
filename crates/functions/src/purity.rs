//! Which nodes and functions touch state.

use hashbrown::HashMap;
use tfgraph_graph_ir::{Library, Name, Node, Op, Properties, Role};

/// How far running a node goes beyond computing its outputs from its inputs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Purity {
    /// Not at all.
    Pure,
    /// Its results depend on state, but it may go if nothing uses them.
    Reads,
    /// It has an effect, or is an op that we do not know.
    Writes,
}

/// The purity of every function of a library, counting all that it can call.
pub(crate) struct Purities(HashMap<Name, Purity>);

impl Purities {
    pub(crate) fn new(library: &Library) -> Self {
        let mut levels = HashMap::new();
        let mut callers: HashMap<&Name, Vec<&Name>> = HashMap::new();
        for function in library.functions() {
            let nodes = || function.body.iter().map(|item| &item.node);
            let own = nodes().map(|node| own_purity(library, node)).max().unwrap_or(Purity::Pure);
            levels.insert(function.name().clone(), own);
            let gradient = library.gradient(function.name()).and_then(|name| library.get(name));
            for callee in nodes().flat_map(|node| library.named_by(node)).chain(gradient) {
                callers.entry(callee.name()).or_default().push(function.name());
            }
        }
        let mut pending: Vec<&Name> = library.functions().map(|function| function.name()).collect();
        while let Some(callee) = pending.pop() {
            for &caller in callers.get(callee).into_iter().flatten() {
                if levels[caller] < levels[callee] {
                    levels.insert(caller.clone(), levels[callee]);
                    pending.push(caller);
                }
            }
        }
        Self(levels)
    }

    pub(crate) fn of(&self, library: &Library, node: &Node) -> Purity {
        let named = library.named_by(node).into_iter().map(|function| self.0[function.name()]);
        named.fold(own_purity(library, node), Purity::max)
    }
}

/// Leaves out the library's functions.
fn own_purity(library: &Library, node: &Node) -> Purity {
    let by_name = |name: &str| if library.get(name).is_some() { Purity::Pure } else { op_purity(Op::find(name)) };
    let is_call = matches!(node.role(), Role::If | Role::While | Role::Case)
        || matches!(node.op(), "PartitionedCall" | "StatefulPartitionedCall" | "SymbolicGradient");
    match node.registered_op() {
        _ if is_call => {
            let funcs = node.attrs.iter().flat_map(|(_, value)| value.funcs());
            funcs.map(|func| by_name(&func.name)).max().unwrap_or(Purity::Pure)
        }
        None => by_name(node.op()),
        op => op_purity(op),
    }
}

fn op_purity(op: Option<&Op>) -> Purity {
    match op {
        Some(op) if op.is_pure() || op.role().is_input() || matches!(op.name(), "_Arg" | "_Retval") => Purity::Pure,
        Some(op) if op.has(Properties::ONLY_READS) => Purity::Reads,
        _ => Purity::Writes,
    }
}
