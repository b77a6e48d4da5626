//! Giving each seeded random node of a function a name that inlining and specializing keep.

use std::sync::Arc;

use hashbrown::{HashMap, HashSet};
use tfgraph_graph_ir::{AttrValue, FuncRef, Graph, Library, Name, Node, STREAM_ATTR};

/// Beyond this many copies or this depth of calls, the callers of a function share its streams.
const MAX_COPIES: usize = 1024;
const MAX_DEPTH: usize = 32;

/// As in TensorFlow, each place that calls a function draws from streams of its own. Each gets a copy of the function,
/// whose seeded nodes name their stream by the path of calls, so that it goes on whichever plan runs it.
pub fn name_random_streams(graph: &mut Graph) {
    let original = graph.library.clone();
    let seeded = seeded_functions(graph);
    if seeded.is_empty() {
        return;
    }
    let mut copier =
        Copier { original: &original, library: (*original).clone(), seeded, copies: 0, callers: Vec::new() };
    for name in &copier.seeded {
        let mut function = (**original.get(name).expect("it was found there")).clone();
        for item in &mut function.body {
            name_stream(&mut item.node, name);
        }
        copier.library.replace(function);
    }
    for id in graph.ids() {
        if let Some(node) = copier.with_own_callees(&graph[id], graph[id].name()) {
            graph.redefine(id, node);
        }
    }
    graph.library = Arc::new(copier.library);
}

fn is_seeded(node: &Node) -> bool {
    let is_set = |name| node.attrs.get(name).is_some_and(|seed| *seed != AttrValue::Int(0));
    !node.is_pure() && (is_set("seed") || is_set("seed2"))
}

fn name_stream(node: &mut Node, path: &str) {
    if is_seeded(node) {
        node.attrs.set(STREAM_ATTR, format!("{path}>{}", node.name()));
    }
}

/// The functions of the graph that have a seeded node, or reach one that does.
fn seeded_functions(graph: &Graph) -> HashSet<Name> {
    let reached = graph.library.reachable_from(graph.nodes().map(|(_, node)| node));
    let with_seed = reached.iter().filter(|function| function.body.iter().any(|item| is_seeded(&item.node)));
    let mut pending: Vec<&Name> = with_seed.map(|function| function.name()).collect();
    let mut found = HashSet::new();
    if pending.is_empty() {
        return found;
    }
    let mut callers: HashMap<&Name, Vec<&Name>> = HashMap::new();
    for function in &reached {
        for callee in function.body.iter().flat_map(|item| graph.library.named_by(&item.node)) {
            callers.entry(callee.name()).or_default().push(function.name());
        }
    }
    while let Some(name) = pending.pop() {
        if found.insert(name.clone()) {
            pending.extend(callers.get(name).into_iter().flatten());
        }
    }
    found
}

struct Copier<'a> {
    original: &'a Library,
    library: Library,
    seeded: HashSet<Name>,
    copies: usize,
    /// The functions that are being copied, outermost first.
    callers: Vec<Name>,
}

impl Copier<'_> {
    /// The node with copies in place of the seeded functions that it names, if it names any.
    fn with_own_callees(&mut self, node: &Node, path: &str) -> Option<Node> {
        if !self.original.named_by(node).iter().any(|function| self.seeded.contains(function.name())) {
            return None;
        }
        let mut changed = node.copy_as(node.name().clone());
        if node.registered_op().is_none() {
            changed.set_op(&self.copy(&node.op().into(), path));
        }
        for (name, value) in node.attrs.iter().filter(|(_, value)| value.funcs().next().is_some()) {
            changed.attrs.set(name, self.with_copies(value, &format!("{path}.{name}")));
        }
        Some(changed)
    }

    fn with_copies(&mut self, value: &AttrValue, path: &str) -> AttrValue {
        match value {
            AttrValue::Func(func) => FuncRef { name: self.copy(&func.name, path), attrs: func.attrs.clone() }.into(),
            AttrValue::List(items) => {
                let copies =
                    items.iter().enumerate().map(|(index, item)| self.with_copies(item, &format!("{path}{index}")));
                AttrValue::List(copies.collect())
            }
            other => other.clone(),
        }
    }

    /// The name of a new copy, or of the function itself if it needs or gets none.
    fn copy(&mut self, name: &Name, path: &str) -> Name {
        let has_room = self.copies < MAX_COPIES && self.callers.len() < MAX_DEPTH;
        let wanted = has_room && self.seeded.contains(name) && !self.callers.contains(name);
        let Some(function) = self.original.get(name).filter(|_| wanted) else { return name.clone() };

        let mut copy = (**function).clone();
        while self.original.get(copy.name()).is_some() {
            self.copies += 1;
            copy.signature.name = format!("{name}_site_{}", self.copies).into();
        }
        self.callers.push(name.clone());
        for item in &mut copy.body {
            name_stream(&mut item.node, path);
            if let Some(node) = self.with_own_callees(&item.node, &format!("{path}>{}", item.node.name())) {
                item.node = node;
            }
        }
        self.callers.pop();

        let copy_name = copy.name().clone();
        if let Some(gradient) = self.original.gradient(name) {
            self.library.set_gradient(copy_name.clone(), gradient.clone()).expect("the name is new");
        }
        self.library.replace(copy);
        copy_name
    }
}
