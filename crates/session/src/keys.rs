//! A signature within a GraphDef, which has no field for one. Its tensors' nodes carry it in attributes that
//! TensorFlow ignores.

use std::collections::BTreeMap;

use tfgraph_graph_ir::{Graph, NodeId, PartialShape, Shapes};
use tfgraph_kernels::KernelEvaluator;

use crate::{SignatureDef, TensorInfo};

/// The signature's name.
const SIGNATURE: &str = "_signature";
/// For each key of the node, `input:PORT:KEY` or `output:PORT:KEY`.
const KEYS: &str = "_signature_keys";
/// The shape of each of those.
const SHAPES: &str = "_signature_shapes";

/// Entries that make no sense are skipped: the graph runs by its tensors' names all the same.
pub(crate) fn read(graph: &Graph) -> BTreeMap<String, SignatureDef> {
    let mut signatures = BTreeMap::<String, SignatureDef>::new();
    for (id, node) in graph.nodes().filter(|(_, node)| node.attrs.get(KEYS).is_some()) {
        let (Ok(name), Ok(entries)) = (node.attr::<&str>(SIGNATURE), node.attr::<Vec<&str>>(KEYS)) else { continue };
        let mut shapes = node.attr::<Vec<PartialShape>>(SHAPES).unwrap_or_default().into_iter();
        for entry in entries {
            let shape = shapes.next().unwrap_or_default();
            let Some((is_input, port, key)) = parse(entry) else { continue };
            let tensor = id.output(port.into());
            let info = TensorInfo {
                name: format!("{}:{port}", node.name()),
                dtype: graph.dtype(tensor),
                shape,
                default: None,
            };
            let signature = signatures.entry(name.into()).or_default();
            let side = if is_input { &mut signature.inputs } else { &mut signature.outputs };
            side.insert(key.into(), info);
        }
    }
    // Another tool may have cut the outputs away.
    signatures.retain(|_, signature| !signature.outputs.is_empty());
    signatures
}

fn parse(entry: &str) -> Option<(bool, u16, &str)> {
    let (side, rest) = entry.split_once(':')?;
    let (port, key) = rest.split_once(':')?;
    matches!(side, "input" | "output").then_some((side == "input", port.parse().ok()?, key))
}

pub(crate) fn write(graph: &mut Graph, name: &str, signature: &SignatureDef) {
    for id in graph.ids() {
        if graph[id].attrs.get(KEYS).is_some() {
            graph.attrs_mut(id).retain(|attr, _| ![SIGNATURE, KEYS, SHAPES].contains(&attr));
        }
    }
    if signature.outputs.is_empty() {
        return;
    }

    let inferred = Shapes::infer(graph, Some(&KernelEvaluator));
    let mut marks = BTreeMap::<NodeId, (Vec<String>, Vec<PartialShape>)>::new();
    for (side, infos) in [("input", &signature.inputs), ("output", &signature.outputs)] {
        for (key, info) in infos {
            let Ok(tensor) = graph.output_named(&info.name) else { continue };
            let (entries, shapes) = marks.entry(tensor.node).or_default();
            entries.push(format!("{side}:{}:{key}", tensor.port));
            shapes.push(inferred.shape(tensor).merge(&info.shape).unwrap_or_else(|_| inferred.shape(tensor).clone()));
        }
    }
    for (id, (entries, shapes)) in marks {
        let attrs = graph.attrs_mut(id);
        attrs.set(SIGNATURE, name);
        attrs.set(KEYS, entries);
        attrs.set(SHAPES, shapes);
    }
}
