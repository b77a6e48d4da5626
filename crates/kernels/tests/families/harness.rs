//! Runs the nodes of a small graph one by one, in the order they are written.

use std::collections::HashMap;

use tfgraph_graph_ir::{Graph, Node, NodeId, Output, Result, Shapes, Tensor};
use tfgraph_kernels::{Context, Environment, FileAccess, KernelEvaluator, Parallel, Site, Variable, make_kernel};

/// Claims three threads and runs the tasks backward, so that every way of sharing work is used, repeatably.
pub(crate) struct Backward;

impl Parallel for Backward {
    fn threads(&self) -> usize {
        3
    }

    fn for_each(&self, tasks: usize, task: &(dyn Fn(usize) + Sync)) {
        (0..tasks).rev().for_each(task);
    }
}

pub(crate) fn environment() -> Environment {
    Environment::new(FileAccess::default(), Some(16 << 20))
}

/// Statements with `; ` between them. The last needs no name.
pub(crate) fn graph(source: &str) -> Graph {
    let (before, last) = source.rsplit_once("; ").unwrap_or(("", source));
    format!("{}\nlast = {last}", before.replace("; ", "\n")).parse().unwrap_or_else(|error| panic!("{source}: {error}"))
}

pub(crate) fn run_node(environment: &Environment, node: &Node, mut inputs: Vec<Tensor>) -> Result<Vec<Tensor>> {
    let (context, mut outputs) = (Context::new(environment, &Backward), Vec::new());
    let site = Site::new(node, context, Vec::new())?;
    for (input, port) in inputs.iter_mut().zip(&site.inputs) {
        if input.dtype() != port.dtype && !port.is_ref {
            *input = input.object::<Variable>()?.read()?;
        }
    }
    make_kernel(&site)?.compute(&context, &mut inputs, &mut outputs)?;
    assert_eq!(outputs.len(), site.outputs.len(), "outputs of {node}");
    for (output, port) in outputs.iter().zip(&site.outputs) {
        assert!(port.is_ref || output.dtype() == port.dtype, "{node} gave {output:?}");
    }
    Ok(outputs)
}

/// The outputs of the last node. Every tensor must fit what shape inference said, however much that was told.
pub(crate) fn run(graph: &Graph) -> Result<Vec<Tensor>> {
    let (environment, mut values, mut last) = (environment(), HashMap::<Output, Tensor>::new(), Vec::new());
    for (id, node) in graph.nodes() {
        last = run_node(&environment, node, node.inputs().iter().map(|input| values[input].clone()).collect())?;
        values.extend(last.iter().enumerate().map(|(port, value)| (id.output(port), value.clone())));
    }
    let constants: Vec<NodeId> = graph.nodes().filter(|(_, node)| node.op() == "Const").map(|(id, _)| id).collect();
    let mut inferences = vec![Shapes::infer(graph, None), Shapes::infer(graph, Some(&KernelEvaluator))];
    for hidden in constants.chunks(1).chain([&constants[..]]) {
        for keeps_sizes in [true, false] {
            let mut shapes = Shapes::default();
            for &id in hidden {
                let shape = values[&id.into()].shape();
                let known =
                    if keeps_sizes { shape.into() } else { tfgraph_graph_ir::PartialShape::of_rank(shape.len()) };
                shapes.assume(id.into(), known.into());
            }
            shapes.infer_all(graph, None);
            inferences.push(shapes);
        }
    }
    for (&output, value) in values.iter().filter(|(_, value)| !value.dtype().is_handle()) {
        for fact in inferences.iter().map(|shapes| shapes.fact(output)) {
            let holds = fact.shape.admits(value.shape()) && fact.value().is_none_or(|known| known == value);
            assert!(holds, "{} gave {value:?}, but inference said {fact:?}", graph[output.node]);
        }
    }
    Ok(last)
}

/// The cases of a family: a graph, and after ` => ` what TensorFlow 2.22 gave for its last node.
pub(crate) fn cases(family: &str) -> impl Iterator<Item = (&'static str, &'static str)> {
    let table = match family {
        "math" => include_str!("cases/math.txt"),
        "array" => include_str!("cases/array.txt"),
        "nn" => include_str!("cases/nn.txt"),
        "linalg" => include_str!("cases/linalg.txt"),
        "media" => include_str!("cases/media.txt"),
        "state" => include_str!("cases/state.txt"),
        _ => include_str!("cases/text.txt"),
    };
    let lines =
        table.lines().filter(|line| !line.starts_with('#') && (cfg!(feature = "regex") || !line.contains("Regex")));
    lines.map(|line| line.rsplit_once(" => ").unwrap_or_else(|| panic!("{line} has no result")))
}
