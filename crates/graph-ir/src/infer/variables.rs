//! Which variables can lose the shape that they declare. An assignment need not keep it.

use hashbrown::{HashMap, HashSet};

use super::Shapes;
use crate::{DType, Function, Graph, Name, Node, NodeId, Output, PartialShape};

pub(super) fn declares_shape(node: &Node) -> bool {
    node.is_variable() || node.op() == "TemporaryVariable"
}

/// Nodes with equal keys may stand for one variable.
fn key(node: &Node) -> &str {
    node.attr("shared_name").ok().filter(|name: &&str| !name.is_empty()).unwrap_or(node.name())
}

fn assigns(node: &Node) -> bool {
    matches!(node.op(), "Assign" | "AssignVariableOp")
}

/// The variable nodes to which the graph may give a value that does not fit their declared shape.
///
/// A checkpoint is taken to fit the graph that restores it.
pub(super) fn reshaped(graph: &Graph, order: &[NodeId], shapes: &Shapes) -> Vec<NodeId> {
    let variables: Vec<_> = order.iter().copied().filter(|&id| declares_shape(&graph[id])).collect();
    if variables.is_empty() {
        return variables;
    }
    let mut aliases: HashMap<&str, Vec<NodeId>> = HashMap::new();
    variables.iter().for_each(|&id| aliases.entry(key(&graph[id])).or_default().push(id));
    let mut origins: HashMap<Output, &str> = variables.iter().map(|&id| (id.into(), key(&graph[id]))).collect();
    let (assigning, owning) = (callers_of(graph, assigns_freely), callers_of(graph, has_variable));
    let (mut restored, mut found) = (HashSet::new(), HashSet::new());
    for &id in order {
        let node = &graph[id];
        let first = node.inputs().first();
        if node.op() == "RestoreV2" || node.op() == "Identity" && first.is_some_and(|x| restored.contains(&x.node)) {
            restored.insert(id);
        }
        let calls = |functions: &HashSet<&Name>| {
            !functions.is_empty() && graph.library.named_by(node).iter().any(|callee| functions.contains(callee.name()))
        };
        let mut targets = Vec::new();
        match *node.inputs() {
            [variable, value] if assigns(node) && !restored.contains(&value.node) => {
                let fits = |&id: &NodeId| {
                    graph[id].attr::<PartialShape>("shape").is_ok_and(|shape| shape.relax(shapes.shape(value)) == shape)
                };
                let is_kept = origins.get(&variable).is_some_and(|&key| aliases[key].iter().all(fits));
                targets.extend((!is_kept).then_some(variable));
            }
            _ if calls(&assigning) && calls(&owning) => return variables,
            _ if calls(&assigning) => {
                targets.extend(node.inputs().iter().filter(|&&input| graph.dtype(input) == Some(DType::Resource)));
            }
            _ => {}
        }
        for target in targets {
            match origins.get(&target) {
                Some(&key) => drop(found.insert(key)),
                None if graph[target.node].op().contains("Table") => {}
                None => return variables,
            }
        }
        for (slot, input) in node.inputs().iter().enumerate() {
            let Some(&origin) = origins.get(input) else { continue };
            let ports = match node.op().trim_start_matches("Ref") {
                "IdentityN" => slot..slot + 1,
                "Switch" => 0..2,
                "Identity" | "Enter" | "Exit" => 0..1,
                op if slot == 0 && ["Assign", "Apply", "Scatter"].iter().any(|stem| op.starts_with(stem)) => 0..1,
                _ => continue,
            };
            origins.extend(ports.map(|port| (id.output(port), origin)));
        }
    }
    found.into_iter().flat_map(|key| aliases[key].iter().copied()).collect()
}

fn has_variable(function: &Function) -> bool {
    function.body.iter().any(|item| item.node.is_variable())
}

/// Whether a function assigns anything but what it restores.
fn assigns_freely(function: &Function) -> bool {
    let items: HashMap<&str, _> = function.body.iter().map(|item| (&**item.node.name(), item)).collect();
    let producer = |input: Option<&String>| items.get(input?.split(':').next()?).copied();
    function.body.iter().filter(|item| assigns(&item.node)).any(|item| {
        let value = producer(item.inputs.get(1));
        let value = value.filter(|item| item.node.op() == "Identity").map_or(value, |x| producer(x.inputs.first()));
        value.is_none_or(|item| item.node.op() != "RestoreV2")
    })
}

/// The functions that pass a test, and those that reach one that does.
fn callers_of(graph: &Graph, test: fn(&Function) -> bool) -> HashSet<&Name> {
    let library = &graph.library;
    let mut pending: Vec<&Name> = library.functions().filter(|f| test(f)).map(|f| f.name()).collect();
    let mut callers: HashMap<&Name, Vec<&Name>> = HashMap::new();
    for function in library.functions().filter(|_| !pending.is_empty()) {
        for callee in function.body.iter().flat_map(|item| library.named_by(&item.node)) {
            callers.entry(callee.name()).or_default().push(function.name());
        }
    }
    let mut found = HashSet::new();
    while let Some(name) = pending.pop() {
        if found.insert(name) {
            pending.extend(callers.get(name).into_iter().flatten());
        }
    }
    found
}
