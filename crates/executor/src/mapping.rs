//! Finding the loops whose iterations are independent, as those of `map_fn` are.
//!
//! Such a loop has counters, values that it only reads, and lists into which each iteration puts one item.

use tfgraph_functions::Body;
use tfgraph_graph_ir::{DType, Graph, Node, NodeId, Output, Result, Role, Use};

/// The parts of a loop's body. Both take the loop's variables.
pub(crate) struct Mapping {
    /// Gives the variables of the next iteration, with the lists unchanged.
    pub(crate) advance: Body,
    /// The whole body. It gives each list's item in that list's place, and then the index for each.
    pub(crate) work: Body,
    /// Each list's position among the variables, and the node that sets its item.
    pub(crate) lists: Vec<(usize, Node)>,
}

impl Mapping {
    pub(crate) fn of(condition: &Body, body: &Body) -> Result<Option<Self>> {
        let setter = |variable: usize| Some((variable, sole_setter(condition, body, variable)?));
        let setters: Vec<(usize, NodeId)> = (0..body.args.len()).filter_map(setter).collect();
        if setters.is_empty() || !only_computes(&condition.graph) || !only_computes(&body.graph) {
            return Ok(None);
        }
        let Some(advance) = advancing(body, &setters) else { return Ok(None) };

        let mut work = body.clone();
        for &(variable, setter) in &setters {
            let &[_, index, item] = body.graph[setter].inputs() else { return Ok(None) };
            let dtype: DType = body.graph[setter].attr("element_dtype")?;
            work.graph.redefine(setter, Node::new("", "Identity"));
            work.graph.set_inputs(setter, &[item]);
            for id in copies(&body.graph, body.result(variable)).chain([setter, body.results[variable]]) {
                work.graph.attrs_mut(id).set("T", dtype);
            }
            work.add_result("index", index, DType::I32);
        }
        let lists = setters.into_iter().map(|(variable, setter)| (variable, body.graph[setter].clone()));
        Ok(Some(Self { advance, work, lists: lists.collect() }))
    }
}

/// The `Identity` nodes that lead to a value, from the last to the first.
fn copies(graph: &Graph, value: Output) -> impl Iterator<Item = NodeId> {
    let chain = std::iter::successors(Some(value.node), |&id| Some(graph[id].inputs().first()?.node));
    chain.take(graph.len()).take_while(|&id| graph[id].op() == "Identity")
}

/// The node that puts an item into this variable, if it is a list with which the loop does nothing else.
fn sole_setter(condition: &Body, body: &Body, variable: usize) -> Option<NodeId> {
    let graph = &body.graph;
    let &[Use { node: setter, slot: 0 }] = graph[body.args[variable]].uses() else { return None };
    let is_unread = condition.graph[condition.args[variable]].uses().is_empty();
    if graph[setter].op() != "TensorListSetItem" || !is_unread {
        return None;
    }
    let mut source = body.result(variable).node;
    for copy in copies(graph, source.into()) {
        source = graph[copy].inputs().first().filter(|_| graph[copy].uses().len() == 1)?.node;
    }
    (source == setter && graph[setter].uses().len() == 1).then_some(setter)
}

/// Whether a graph and all that it calls can run in any order, and again, with the same outcome.
pub(crate) fn only_computes(graph: &Graph) -> bool {
    let functions = graph.library.reachable_from(graph.nodes().map(|(_, node)| node));
    let called = functions.iter().flat_map(|function| &function.body).map(|item| &item.node);
    graph.nodes().map(|(_, node)| node).chain(called).all(|node| {
        let is_call = matches!(node.role(), Role::Call | Role::If | Role::Case | Role::While);
        node.is_pure()
            || is_call && graph.library.named_by(node).len() == node.attrs.iter().flat_map(|(_, it)| it.funcs()).count()
            || is_reader(node)
            || matches!(node.op(), "_Arg" | "_Retval" | "Assert")
            || graph.library.get(node.op()).is_some()
    })
}

/// Whether a node only looks at a resource. A random op counts as reading too, but moves its stream on.
pub(crate) fn is_reader(node: &Node) -> bool {
    matches!(
        node.op(),
        "VarHandleOp" | "ReadVariableOp" | "ResourceGather" | "ResourceGatherNd" | "HashTableV2" | "LookupTableFindV2"
    )
}

/// The body without its lists, if what is left only counts.
fn advancing(body: &Body, setters: &[(usize, NodeId)]) -> Option<Body> {
    let mut advance = body.clone();
    advance.control_results.clear();
    for id in advance.graph.ids() {
        advance.graph.clear_controls(id);
    }
    for &(variable, _) in setters {
        advance.graph.set_inputs(body.results[variable], &[body.args[variable].into()]);
    }
    advance.graph.retain_needed([&body.args[..], &body.results].concat());

    let only_counts = advance.graph.nodes().all(|(_, node)| match node.op() {
        "_Arg" | "_Retval" | "Const" | "Identity" => true,
        "Add" | "AddV2" | "Sub" => node.attr("T").is_ok_and(DType::is_integer),
        _ => false,
    });
    only_counts.then_some(advance)
}
