//! Finding out whether an input is parsed as `tf.Example`s, and for which features.

use std::collections::{BTreeMap, HashSet};

use tfgraph_functions::{Runtime, bodies_of, callee};
use tfgraph_graph_ir::{Bytes, DType, Graph, Node, NodeId, Output, PartialShape, Result, Tensor, invalid_argument};

/// Bounds the search in a graph whose functions call each other without end.
const MAX_CALLS: usize = 256;
const MAX_CONSTANT_BYTES: usize = 1 << 20;

/// Ops that hand the records on as they are, in another arrangement.
const CARRIERS: [&str; 19] = [
    "Identity",
    "IdentityN",
    "EnsureShape",
    "Reshape",
    "Squeeze",
    "ExpandDims",
    "StridedSlice",
    "Gather",
    "GatherV2",
    "Pack",
    "Unpack",
    "Enter",
    "Switch",
    "Merge",
    "TensorListFromTensor",
    "TensorListGetItem",
    "TensorArrayScatterV3",
    "TensorArrayReadV3",
    "PlaceholderWithDefault",
];

pub(crate) struct Feature {
    pub(crate) dtype: DType,
    /// How many values it has, if that is fixed.
    pub(crate) len: Option<usize>,
    pub(crate) is_required: bool,
}

/// The features by name, if the needed nodes parse `input`. For `SequenceExample`s, none are listed.
pub(crate) fn features_of(graph: &Graph, needed: &[bool], input: Output) -> Result<Option<BTreeMap<String, Feature>>> {
    let mut search = Search { runtime: Runtime::new(graph), calls: 0, features: None };
    search.follow(&Frame { graph, needed: Some(needed), arguments: Vec::new() }, vec![input])?;
    Ok(search.features)
}

/// The graph, or the body of a function.
struct Frame<'a> {
    graph: &'a Graph,
    needed: Option<&'a [bool]>,
    /// The arguments that are constant.
    arguments: Vec<(NodeId, Tensor)>,
}

impl Frame<'_> {
    /// A constant's elements, whatever their shape.
    fn constant(&self, mut tensor: Output) -> Option<Tensor> {
        const MOST_STEPS: usize = 8;
        for _ in 0..MOST_STEPS {
            let node = &self.graph[tensor.node];
            if !matches!(node.op(), "Identity" | "Reshape") {
                let argument = self.arguments.iter().find(|(id, _)| *id == tensor.node).map(|(_, value)| value);
                return argument.or_else(|| node.const_value()?.tensor_within(MAX_CONSTANT_BYTES)).cloned();
            }
            tensor = *node.inputs().first()?;
        }
        None
    }

    /// The strings in some of a node's inputs.
    fn keys(&self, node: &Node, first: usize, count: usize) -> Result<Vec<Bytes>> {
        let mut keys = Vec::new();
        for &input in node.inputs().iter().skip(first).take(count) {
            let value = self.constant(input).ok_or_else(|| invalid_argument!("the keys of {node} are not constant"))?;
            keys.extend_from_slice(value.as_slice()?);
        }
        Ok(keys)
    }
}

struct Search {
    runtime: Runtime,
    calls: usize,
    features: Option<BTreeMap<String, Feature>>,
}

impl Search {
    /// Goes from tensors that hold the records to the nodes that parse them.
    fn follow(&mut self, frame: &Frame<'_>, mut pending: Vec<Output>) -> Result<()> {
        let graph = frame.graph;
        let mut seen = HashSet::new();
        while let Some(tensor) = pending.pop() {
            let readers = graph[tensor.node].successors().filter(|id| frame.needed.is_none_or(|all| all[id.index()]));
            for id in readers {
                let node = &graph[id];
                if !node.inputs().contains(&tensor) || !seen.insert((id, tensor)) {
                    continue;
                }
                match node.op() {
                    "ParseExample" | "ParseExampleV2" | "ParseSingleExample" => self.add_features(frame, node)?,
                    "ParseSequenceExampleV2" | "ParseSequenceExample" | "ParseSingleSequenceExample" => {
                        self.features.get_or_insert_default();
                    }
                    op if CARRIERS.contains(&op) => {
                        pending.extend((0..graph.output_count(id)?).map(|port| id.output(port)));
                    }
                    _ => self.enter(frame, node, tensor)?,
                }
            }
        }
        Ok(())
    }

    /// Follows `records` into the functions that a node runs, if any.
    fn enter(&mut self, frame: &Frame<'_>, node: &Node, records: Output) -> Result<()> {
        let (bodies, first_argument) = match (bodies_of(&self.runtime, node), callee(self.runtime.library(), node)) {
            (Some(called), _) => (called.bodies, called.first_argument),
            (None, Some(function)) => (vec![self.runtime.instantiate(&function)?], 0),
            (None, None) => return Ok(()),
        };
        for body in &bodies {
            self.calls += 1;
            if self.calls > MAX_CALLS {
                break;
            }
            let bound = || body.args.iter().copied().zip(node.inputs().iter().copied().skip(first_argument));
            let arguments = bound().filter_map(|(argument, value)| Some((argument, frame.constant(value)?))).collect();
            let holders = bound().filter(|(_, value)| *value == records).map(|(argument, _)| argument.into()).collect();
            self.follow(&Frame { graph: &body.graph, needed: None, arguments }, holders)?;
        }
        Ok(())
    }

    fn add_features(&mut self, frame: &Frame<'_>, node: &Node) -> Result<()> {
        let types = |name| node.attr::<Vec<DType>>(name).unwrap_or_default();
        let (sparse_types, dense_types) = (types("sparse_types"), types("Tdense"));
        let (sparse, dense, ragged) = match node.op() {
            "ParseExampleV2" => (frame.keys(node, 2, 1)?, frame.keys(node, 3, 1)?, frame.keys(node, 4, 1)?),
            "ParseExample" => {
                let sparse = frame.keys(node, 2, sparse_types.len())?;
                (sparse, frame.keys(node, 2 + sparse_types.len(), dense_types.len())?, Vec::new())
            }
            _ => (node.attr("sparse_keys")?, node.attr("dense_keys")?, Vec::new()),
        };

        let features = self.features.get_or_insert_default();
        let name = |key: &Bytes| String::from_utf8_lossy(key).into_owned();
        for (key, dtype) in sparse.iter().zip(sparse_types).chain(ragged.iter().zip(types("ragged_value_types"))) {
            features.entry(name(key)).or_insert(Feature { dtype, len: None, is_required: false });
        }

        // The defaults are the last inputs, and an empty one makes its feature required.
        let defaults = &node.inputs()[node.inputs().len().saturating_sub(dense_types.len())..];
        let shapes: Vec<PartialShape> = node.attr("dense_shapes")?;
        for (((key, dtype), shape), &default) in dense.iter().zip(dense_types).zip(shapes).zip(defaults) {
            let len = shape.element_count().known().and_then(|len| usize::try_from(len).ok());
            let is_required = len.is_some() && frame.constant(default).is_some_and(|value| value.is_empty());
            features.insert(name(key), Feature { dtype, len, is_required });
        }
        Ok(())
    }
}
