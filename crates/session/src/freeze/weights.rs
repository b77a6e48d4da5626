//! Keeps one copy of each large constant, in the outermost graph. Freezing makes one for every node that reads a
//! variable, in loops and branches too.

use std::sync::Arc;

use hashbrown::HashMap;
use tfgraph_functions::{Body, Called, Runtime, bodies_of};
use tfgraph_graph_ir::{AttrValue, DType, FuncRef, Graph, Node, NodeId, Output, PartialShape, Result, Role, Tensor};
use tfgraph_optimizer::Item;

const SMALLEST_BYTES: usize = 4096;
const DEEPEST_CALL: usize = 8;

pub(super) fn hold_once(item: &mut Item) -> Result<()> {
    // A constant cannot be moved between the frames and branches of dataflow loops.
    if has_dataflow(&item.graph) {
        return Ok(());
    }
    lift(&mut item.graph, 0, &mut 0)?;
    let mut distinct = Distinct::default();
    let mut holders = Vec::new();
    let mut constants = large_constants(&item.graph);
    constants.retain(|(id, _)| !item.is_preserved(*id));
    for (id, value) in constants {
        let index = distinct.index(value);
        if index == holders.len() {
            holders.push(id);
        }
        replace(&mut item.graph, id, holders[index].into());
    }
    item.prune();
    let reached = item.graph.library.reachable_from(item.graph.nodes().map(|(_, node)| node));
    item.graph.library = Arc::new(item.graph.library.subset(reached));
    Ok(())
}

fn has_dataflow(graph: &Graph) -> bool {
    graph.nodes().any(|(_, node)| node.flow().is_some())
}

fn large_constants(graph: &Graph) -> Vec<(NodeId, Tensor)> {
    let floats = graph.nodes().filter(|(_, node)| node.op() == "Const" && node.attr("dtype") == Ok(DType::F32));
    let values = floats.filter_map(|(id, node)| Some((id, node.const_value()?.tensor_within(0)?.clone())));
    values.filter(|(_, value)| value.byte_len() >= SMALLEST_BYTES).collect()
}

#[derive(Default)]
struct Distinct {
    values: Vec<Tensor>,
    /// Those that begin with the same bytes.
    by_start: HashMap<Vec<u8>, Vec<usize>>,
}

impl Distinct {
    fn index(&mut self, value: Tensor) -> usize {
        let alike = self.by_start.entry(value.bytes()[..SMALLEST_BYTES].to_vec()).or_default();
        let is_same = |other: &Tensor| other.shape() == value.shape() && other.bytes() == value.bytes();
        if let Some(index) = alike.iter().copied().find(|&index| is_same(&self.values[index])) {
            return index;
        }
        let index = self.values.len();
        alike.push(index);
        self.values.push(value);
        index
    }
}

/// Has the constant's readers take `source`. They go on waiting for what the constant waited for.
fn replace(graph: &mut Graph, constant: NodeId, source: Output) {
    let controls = graph[constant].controls().to_vec();
    let followers = Vec::from_iter(graph[constant].successors());
    for before in controls {
        for &after in &followers {
            graph.add_control(before, after);
        }
    }
    graph.clear_control_users(constant);
    if source.node == constant {
        return graph.clear_controls(constant);
    }
    graph.redirect_uses(constant, |_| Some(source));
    graph.redefine(constant, Node::new("", "NoOp"));
}

/// Turns the large constants of the functions that the graph's nodes run into arguments. `defined` counts the new
/// functions, to name them.
fn lift(graph: &mut Graph, depth: usize, defined: &mut usize) -> Result<()> {
    let runtime = Runtime::new(graph);
    for id in graph.ids() {
        let Some(Called { funcs, bodies, .. }) = bodies_of(&runtime, &graph[id]) else { continue };
        let has_arguments = graph[id].role() == Role::While || graph[id].attr_value("Tin").is_some();
        if !has_arguments || depth == DEEPEST_CALL || bodies.iter().any(|body| has_dataflow(&body.graph)) {
            continue;
        }

        let (mut distinct, mut inner) = (Distinct::default(), Vec::new());
        for body in bodies {
            let mut body = Arc::unwrap_or_clone(body);
            lift(&mut body.graph, depth + 1, defined)?;
            let constants = large_constants(&body.graph).into_iter().map(|(id, value)| (id, distinct.index(value)));
            inner.push((Vec::from_iter(constants), body));
        }
        if distinct.values.is_empty() {
            continue;
        }

        let mut copies = Vec::new();
        for (position, (func, (constants, mut body))) in funcs.iter().zip(inner).enumerate() {
            let arguments: Vec<Output> = distinct.values.iter().map(|_| body.add_arg("weights", DType::F32)).collect();
            for (constant, index) in constants {
                replace(&mut body.graph, constant, arguments[index]);
            }
            if graph[id].role() == Role::While && position == 1 {
                for argument in arguments {
                    body.add_result("same_weights", argument, DType::F32);
                }
            }
            copies.push(define(graph, func, &body, defined)?);
        }
        pass(graph, id, distinct.values, copies)?;
    }
    Ok(())
}

fn define(graph: &mut Graph, original: &FuncRef, body: &Body, defined: &mut usize) -> Result<FuncRef> {
    let library = Arc::make_mut(&mut graph.library);
    library.extend(&body.graph.library)?;
    let name = library.free_name_by(&format!("{}_lifted_", original.name), || {
        *defined += 1;
        *defined
    });
    library.add(body.to_function(&*name)?)?;
    Ok(FuncRef::new(name))
}

/// Gives the node these constants as further inputs, and the functions that take them.
fn pass(graph: &mut Graph, id: NodeId, values: Vec<Tensor>, funcs: Vec<FuncRef>) -> Result<()> {
    let role = graph[id].role();
    let types_attr = if role == Role::While { "T" } else { "Tin" };
    let mut types: Vec<DType> = graph[id].attr(types_attr)?;
    let mut shapes: Vec<PartialShape> = graph[id].attr("output_shapes").unwrap_or_default();
    if role == Role::While && !shapes.is_empty() {
        shapes.extend(values.iter().map(|value| PartialShape::from(value.shape())));
        graph.attrs_mut(id).set("output_shapes", shapes);
    }
    for value in values {
        types.push(value.dtype());
        let constant = graph.add_unique(Node::constant(format!("{}/weights", graph[id].name()), value), &[]);
        graph.push_input(id, constant.into());
    }

    let attrs = graph.attrs_mut(id);
    attrs.set(types_attr, types);
    attrs.retain(|name, _| !matches!(name, "_output_shapes" | "_num_original_outputs"));
    let names: &[&str] = match role {
        Role::While => &["cond", "body"],
        Role::If => &["then_branch", "else_branch"],
        Role::Case => {
            attrs.set("branches", funcs);
            return Ok(());
        }
        _ => &["f"],
    };
    for (name, func) in names.iter().zip(funcs) {
        attrs.set(name, AttrValue::from(func));
    }
    Ok(())
}
