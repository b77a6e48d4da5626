//! Frozen variables whose handles pass through dataflow loops and branches, where constant folding does not follow.

use hashbrown::HashSet;
use tfgraph_graph_ir::{DType, Graph, Node, NodeId, Output, Result, Tensor};
use tfgraph_kernels::Variable;
use tfgraph_optimizer::Item;

/// Sends each frozen variable's value where its handle went, if nothing but reads get that.
pub(super) fn pass_values(item: &mut Item) -> Result<()> {
    for id in item.graph.ids() {
        let Some(value) = frozen_value(&item.graph[id]) else { continue };
        let Some(route) = Route::from(item, id) else { continue };
        let (graph, dtype) = (&mut item.graph, value.dtype());
        graph.redefine(id, Node::constant("", value));
        for carrier in route.carriers {
            let attrs = graph.attrs_mut(carrier);
            attrs.retain(|name, _| !matches!(name, "_handle_dtypes" | "_handle_shapes" | "_output_shapes"));
            attrs.set("T", dtype);
        }
        for reader in route.readers {
            read_value(graph, reader, dtype)?;
        }
    }
    Ok(())
}

fn frozen_value(node: &Node) -> Option<Tensor> {
    let constant = node.const_value().filter(|_| node.attr("dtype") == Ok(DType::Resource))?;
    constant.tensor().ok()?.object::<Variable>().ok()?.get()
}

/// All nodes that get a handle.
struct Route {
    /// Those that pass it on.
    carriers: Vec<NodeId>,
    readers: Vec<NodeId>,
}

impl Route {
    /// None if anything needs the handle itself, or if it meets another.
    fn from(item: &Item, source: NodeId) -> Option<Self> {
        let graph = &item.graph;
        let mut route = Self { carriers: Vec::new(), readers: Vec::new() };
        let mut pending = vec![Output::from(source)];
        let mut seen = HashSet::<NodeId>::from([source]);
        while let Some(handle) = pending.pop() {
            if item.is_fetched(handle) || item.is_fed(handle) {
                return None;
            }
            for user in graph.uses_of(handle).map(|input| input.node).filter(|&user| seen.insert(user)) {
                let ports = match graph[user].op() {
                    "Identity" | "Enter" | "Exit" | "Merge" | "NextIteration" => 1,
                    "Switch" => 2,
                    "ReadVariableOp" | "ResourceGather" | "ResourceGatherNd" | "VariableShape"
                    | "VarIsInitializedOp" => {
                        route.readers.push(user);
                        continue;
                    }
                    _ => return None,
                };
                route.carriers.push(user);
                pending.extend((0..ports).map(|port| user.output(port)));
            }
        }
        let merges = route.carriers.iter().map(|&id| &graph[id]).filter(|node| node.op() == "Merge");
        let meets_another = merges.flat_map(Node::inputs).any(|input| !seen.contains(&input.node));
        (!meets_another).then_some(route)
    }
}

/// Turns an op that reads through a handle into the one that takes the value.
fn read_value(graph: &mut Graph, reader: NodeId, dtype: DType) -> Result<()> {
    let old = graph[reader].clone();
    let mut inputs = old.inputs().to_vec();
    let node = match old.op() {
        "ResourceGatherNd" => Node::new("", "GatherNd"),
        "ResourceGather" => {
            let batch_dims: i64 = old.attr("batch_dims")?;
            inputs.push(constant_beside(graph, reader, batch_dims.into(), dtype));
            Node::new("", "GatherV2").with("batch_dims", batch_dims)
        }
        "VariableShape" => Node::new("", "Shape").with("out_type", old.attr::<DType>("out_type")?),
        "VarIsInitializedOp" => {
            inputs = vec![constant_beside(graph, reader, true.into(), dtype)];
            Node::new("", "Identity")
        }
        _ => Node::new("", "Identity"),
    };
    let node = graph.with_inferred_attrs(node, &inputs);
    graph.set_inputs(reader, &inputs);
    graph.redefine(reader, node);
    Ok(())
}

/// A constant in the loop and branch of the reader's first input, which has `dtype`.
fn constant_beside(graph: &mut Graph, reader: NodeId, value: Tensor, dtype: DType) -> Output {
    let (name, input) = (graph[reader].name().clone(), graph[reader].inputs()[0]);
    // A control edge from a Switch would not tell its branches apart.
    let anchor = graph.add_unique(Node::new(format!("{name}/value"), "Identity").with("T", dtype), &[input]);
    let constant = graph.add_unique(Node::constant(format!("{name}/constant"), value), &[]);
    graph.add_control(anchor, constant);
    constant.into()
}
