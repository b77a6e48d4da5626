//! Finds the constant weights of a frozen graph, and the layers that read them.

use tfgraph_functions::{Runtime, bodies_of};
use tfgraph_graph_ir::fused::IntegerLayer;
use tfgraph_graph_ir::{
    DType, Dim, Equation, FrameId, Frames, Graph, Node, NodeId, Output, Result, Shapes, Tensor, Use,
};
use tfgraph_optimizer_core::Guards;
use tfgraph_session::KernelEvaluator;

use crate::calibrate::Range;
use crate::rounding::{Rounded, round};
use crate::samples::Interface;

/// Fewer weights are not worth their steps.
const FEWEST_WEIGHTS: usize = 1024;
const DEEPEST_CALL: usize = 16;

pub(crate) struct Weights {
    pub(crate) constant: NodeId,
    pub(crate) len: usize,
    /// Or why it stays in floats.
    pub(crate) rounded: Result<Rounded, &'static str>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    /// Each output sums this many inputs. Unless the input is known to be a matrix of such rows, it needs reshaping.
    Dense {
        depth: usize,
        is_matrix: bool,
    },
    Convolution,
    Lookup,
    /// It computes in floats, for this reason.
    Other(&'static str),
}

pub(crate) struct Layer {
    pub(crate) name: String,
    pub(crate) op: String,
    /// An index into the network's weights.
    pub(crate) weights: usize,
    pub(crate) kind: Kind,
    /// Its node, if it is outside any function.
    pub(crate) node: Option<NodeId>,
    /// What the samples showed of its input.
    pub(crate) range: Option<Range>,
    /// The axis of the weights along which its outputs or rows lie.
    axis: usize,
    /// Whether its input is fed or fetched.
    has_named_input: bool,
}

impl Layer {
    /// The edge on which its input is rounded. That is before any padding, which a session then leaves to the layer.
    pub(crate) fn input(&self, graph: &Graph) -> Option<Use> {
        let node = self.node?;
        let producer = graph[node].inputs()[0].node;
        let is_padded =
            self.kind == Kind::Convolution && graph[producer].op() == "Pad" && graph[producer].uses().len() == 1;
        Some(Use { node: if is_padded && !self.has_named_input { producer } else { node }, slot: 0 })
    }
}

pub(crate) struct Network {
    pub(crate) graph: Graph,
    pub(crate) weights: Vec<Weights>,
    pub(crate) layers: Vec<Layer>,
}

impl Network {
    pub(crate) fn find(graph: Graph, interface: &Interface) -> Result<Self> {
        let _span = tracing::info_span!("rounding the weights").entered();
        let mut item = interface.item(graph)?;
        let shapes = item.with_shapes(&KernelEvaluator).1.clone();
        let graph = &item.graph;
        let guards = Guards::new(graph, &graph.best_effort_order())?;
        let frames = Frames::analyze(graph)?;
        let finder = Finder { runtime: Runtime::new(graph), shapes };

        let (mut weights, mut layers) = (Vec::new(), Vec::new());
        let is_float_constant = |node: &Node| node.op() == "Const" && node.attr("dtype") == Ok(DType::F32);
        for (id, node) in graph.nodes().filter(|(_, node)| is_float_constant(node)) {
            let value: Tensor = node.attr("value")?;
            let mut own = Vec::new();
            if value.rank() >= 2 {
                finder.readers(graph, id.into(), value.shape(), 0, &mut own);
            }
            // A product decides the axis, since a lookup can do with any.
            let Some(axis) = own.iter().min_by_key(|layer| layer.kind == Kind::Lookup).map(|layer| layer.axis) else {
                continue;
            };
            for layer in &mut own {
                layer.weights = weights.len();
                layer.has_named_input = layer.node.is_some_and(|id| item.is_preserved(graph[id].inputs()[0].node));
                let is_nested = |id: NodeId| guards.is_conditional(id) || frames.of(id) != FrameId::ROOT;
                if layer.kind != Kind::Lookup && layer.node.is_none_or(is_nested) {
                    layer.kind = Kind::Other("it is inside a loop, a branch or a function");
                } else if layer.kind != Kind::Lookup && layer.axis != axis {
                    layer.kind = Kind::Other("another layer reads its weights along another axis");
                }
            }
            let rounded = if item.is_preserved(id) {
                Err("its weights are fed or fetched")
            } else if value.len() < FEWEST_WEIGHTS {
                Err("it has too few weights to gain")
            } else {
                round(&value, axis)?.ok_or("its weights are not all finite")
            };
            weights.push(Weights { constant: id, len: value.len(), rounded });
            layers.append(&mut own);
        }
        Ok(Self { graph: item.graph, weights, layers })
    }
}

struct Finder {
    runtime: Runtime,
    /// Of the outermost graph.
    shapes: Shapes,
}

impl Finder {
    /// Adds the layers that take a tensor of this shape as their weights, `depth` functions down.
    fn readers(&self, graph: &Graph, weights: Output, shape: &[usize], depth: usize, found: &mut Vec<Layer>) {
        let mut pending = vec![weights];
        while let Some(weights) = pending.pop() {
            for Use { node: id, slot } in graph.uses_of(weights) {
                let node = &graph[id];
                if matches!(node.op(), "Identity" | "Enter") {
                    pending.push(id.into());
                } else if let Some((axis, kind)) = self.classify(graph, node, slot, shape, depth == 0) {
                    let (name, op, node) = (node.name().to_string(), node.op().into(), (depth == 0).then_some(id));
                    found.push(Layer { name, op, weights: 0, kind, node, range: None, axis, has_named_input: false });
                } else if depth < DEEPEST_CALL
                    && let Some(called) = bodies_of(&self.runtime, node)
                    && let Some(index) = (slot as usize).checked_sub(called.first_argument)
                {
                    for body in called.bodies.iter().filter(|body| index < body.args.len()) {
                        self.readers(&body.graph, body.args[index].into(), shape, depth + 1, found);
                    }
                }
            }
        }
    }

    /// If the node takes weights at this slot, the axis of their outputs and what kind of layer it is.
    fn classify(
        &self,
        graph: &Graph,
        node: &Node,
        slot: u32,
        shape: &[usize],
        is_outer: bool,
    ) -> Option<(usize, Kind)> {
        const UNUSUAL: Kind = Kind::Other("its form has no integer kernel");
        let input = is_outer.then(|| self.shapes.shape(node.inputs()[0])).cloned().unwrap_or_default();
        let flag = |name| node.attr(name) == Ok(true);
        let dense = |depth: usize, is_plain: bool| {
            let is_matrix = input.rank() == Some(2) && input.dim(1) == Dim::from(depth);
            if is_plain && depth <= IntegerLayer::DEEPEST_SUM { Kind::Dense { depth, is_matrix } } else { UNUSUAL }
        };
        let has_channels = |channels: usize| input.dim(3) == channels.into() && node.attr("data_format") == Ok("NHWC");
        let last = shape.len() - 1;
        Some(match (node.op(), slot, shape) {
            ("MatMul" | "BatchMatMulV2" | "BatchMatMulV3", 1, _) => {
                let (axis, other) =
                    if flag("transpose_b") || flag("adj_y") { (last - 1, last) } else { (last, last - 1) };
                (axis, dense(shape[other], last == 1 && !flag("transpose_a") && !flag("adj_x")))
            }
            ("Einsum", 1, _) => {
                let text: String = node.attr("equation").ok()?;
                let resolve = |rank| Equation::resolve(&text, &[rank, shape.len()]).ok();
                let equation = input.rank().map_or_else(|| (1..8).find_map(resolve), resolve)?;
                let labels = &equation.inputs[1];
                let kept: Vec<usize> = (0..=last).filter(|&axis| equation.output.contains(&labels[axis])).collect();
                let summed = shape.len() - kept.len();
                let is_plain = kept.first() == Some(&summed) && equation.inputs[0].ends_with(&labels[..summed]);
                (kept.into_iter().max_by_key(|&axis| shape[axis])?, dense(shape[..summed].iter().product(), is_plain))
            }
            ("Conv2D", 1, &[rows, columns, inputs, _]) => {
                let is_plain = has_channels(inputs) && rows * columns * inputs <= IntegerLayer::DEEPEST_SUM;
                (3, if is_plain { Kind::Convolution } else { UNUSUAL })
            }
            ("DepthwiseConv2dNative", 1, &[_, _, channels, multiplier]) => {
                (2, if has_channels(channels) && multiplier == 1 { Kind::Convolution } else { UNUSUAL })
            }
            ("Conv3D", 1, _) => (last, UNUSUAL),
            ("Conv2DBackpropInput" | "Conv3DBackpropInputV2", 1, _) => (last - 1, UNUSUAL),
            ("GatherV2", 0, _) => {
                let axis = graph[node.inputs()[2].node].attr::<Tensor>("value").ok()?.to_i64().ok()?;
                (axis == 0).then_some((0, Kind::Lookup))?
            }
            _ => return None,
        })
    }
}
