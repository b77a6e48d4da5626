//! Making an optimized SavedModel's graph take less room, with the same nodes and edges.
//!
//! Python loads a SavedModel from its original functions, and may take their gradients, so those stay beside the
//! optimized graph. What pays for that copy is the names within functions, which are about half of an export.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use anyhow::Result;
use tfgraph_graph_ir::{AttrValue, Attrs, FuncRef, Function, Graph, Name, Node};
use tfgraph_session::Model;

/// Notes for building on a graph in Python. Running it needs none.
const NOTES: [&str; 3] = ["_output_shapes", "_has_manual_control_dependencies", "_acd_function_control_output"];
/// An op with one of these attributes may name a resource after its node.
const RESOURCE_NAMES: [&str; 4] = ["shared_name", "var_name", "tensor_array_name", "stack_name"];

/// Shrinks what the optimizer added to `original`, and the functions. Nodes that `original` has are left alone.
pub(crate) fn shrink(graph: &mut Graph, original: &Model, keeps_names: bool) -> Result<()> {
    let captured: HashSet<&str> = original.captured_nodes().into_iter().collect();
    let original = &*original.graph;
    let added: Vec<_> =
        graph.nodes().filter(|(_, node)| original.find(node.name()).is_none()).map(|(id, _)| id).collect();
    for &id in &added {
        drop_notes(graph.attrs_mut(id));
    }
    if !keeps_names {
        let colocated = colocated(graph.nodes().map(|(_, node)| node));
        let mut counter = 0;
        for id in added {
            if may_rename(&graph[id], &colocated) {
                let name = short_name(&mut counter, |name| graph.find(name).or(original.find(name)).is_some());
                graph.rename(id, &name);
            }
        }
    }

    for function in graph.library.clone().functions() {
        let mut function = Function::clone(function);
        if original.library.get(function.name()).is_none() {
            for item in &mut function.body {
                drop_notes(&mut item.node.attrs);
            }
        }
        if !keeps_names {
            shorten_names(&mut function, &captured);
        }
        Arc::make_mut(&mut graph.library).replace(function);
    }
    merge_equal_copies(graph, original)
}

fn drop_notes(attrs: &mut Attrs) {
    attrs.retain(|name, _| !NOTES.contains(&name));
}

/// The names of the nodes that others ask to be placed with.
fn colocated<'a>(nodes: impl Iterator<Item = &'a Node>) -> HashSet<String> {
    let groups = nodes.flat_map(|node| node.attr::<Vec<&str>>("_class").unwrap_or_default());
    groups.filter_map(|group| group.strip_prefix("loc:@")).map(String::from).collect()
}

fn may_rename(node: &Node, colocated: &HashSet<String>) -> bool {
    let names_resource = RESOURCE_NAMES.iter().any(|attr| node.attr_value(attr).is_some());
    node.registered_op().is_some() && !names_resource && !colocated.contains(&**node.name())
}

fn short_name(counter: &mut usize, is_taken: impl Fn(&str) -> bool) -> String {
    loop {
        *counter += 1;
        let name = format!("n{counter}");
        if !is_taken(&name) {
            return name;
        }
    }
}

fn shorten_names(function: &mut Function, captured: &HashSet<&str>) {
    let nodes = || function.body.iter().map(|item| &item.node);
    let ports = function.signature.inputs.iter().chain(&function.signature.outputs).map(|arg| &*arg.name);
    let ports: HashSet<&str> = ports.collect();
    let taken: HashSet<&str> = nodes().map(|node| &**node.name()).chain(ports.iter().copied()).collect();
    let colocated = colocated(nodes());

    let mut counter = 0;
    let mut renamed = HashMap::<Name, String>::new();
    let is_looked_up = |node: &Node| ports.contains(&**node.name()) || captured.contains(&**node.name());
    for node in nodes().filter(|node| may_rename(node, &colocated) && !is_looked_up(node)) {
        renamed.insert(node.name().clone(), short_name(&mut counter, |name| taken.contains(name)));
    }

    // A reference is `^node`, `node:output` or `node:output:index`.
    let respelled = |reference: &str| {
        let start = usize::from(reference.starts_with('^'));
        let end = reference.find(':').unwrap_or(reference.len());
        let name = &reference[start..end];
        [&reference[..start], renamed.get(name).map_or(name, String::as_str), &reference[end..]].concat()
    };
    for item in &mut function.body {
        item.node = item.node.copy_as(renamed.get(item.node.name()).map_or(&**item.node.name(), String::as_str));
        for input in &mut item.inputs {
            *input = respelled(input);
        }
    }
    for tensor in function.returns.values_mut() {
        *tensor = respelled(tensor);
    }
    for node in function.control_returns.values_mut() {
        *node = respelled(node).into();
    }
}

/// Each signature gets its own copies of the loops that it runs, and they often come out the same.
fn merge_equal_copies(graph: &mut Graph, original: &Graph) -> Result<()> {
    let mut first_with_content = HashMap::<Vec<u8>, Name>::new();
    let mut twins = HashMap::<Name, Name>::new();
    let library = graph.library.clone();
    // A copy comes after the copies that it uses.
    for function in library.functions().filter(|function| original.library.get(function.name()).is_none()) {
        let mut function = Function::clone(function);
        for item in &mut function.body {
            item.node = redirected(&item.node, &twins);
        }
        let mut unnumbered = function.clone();
        unnumbered.signature.name = function.name().trim_end_matches(|last: char| last.is_ascii_digit()).into();
        let first = first_with_content.entry(unnumbered.encode()?).or_insert_with(|| function.name().clone());
        if first != function.name() {
            twins.insert(function.name().clone(), first.clone());
        }
        Arc::make_mut(&mut graph.library).replace(function);
    }

    for id in graph.ids() {
        graph.redefine(id, redirected(&graph[id], &twins));
    }
    let reached = graph.library.functions().flat_map(|function| &function.body);
    let still_named: HashSet<Name> =
        reached.flat_map(|item| library.named_by(&item.node)).map(|function| function.name().clone()).collect();
    Arc::make_mut(&mut graph.library).retain(|name| !twins.contains_key(name) || still_named.contains(name));
    Ok(())
}

/// A copy of a node that names the twins of its functions.
fn redirected(node: &Node, twins: &HashMap<Name, Name>) -> Node {
    let twin_of = |value: &AttrValue| match value {
        AttrValue::Func(func) if twins.contains_key(&func.name) => {
            FuncRef { name: twins[&func.name].clone(), attrs: func.attrs.clone() }.into()
        }
        other => other.clone(),
    };
    let mut copy = node.copy_as(node.name().clone());
    if let Some(twin) = twins.get(node.op()) {
        copy.set_op(twin);
    }
    for (name, value) in node.attrs.iter().filter(|(_, value)| value.funcs().next().is_some()) {
        match value {
            AttrValue::List(items) => copy.attrs.set(name, AttrValue::List(items.iter().map(twin_of).collect())),
            _ => copy.attrs.set(name, twin_of(value)),
        }
    }
    copy
}
