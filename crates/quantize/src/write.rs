//! Writes a plan into the graph, with stock ops.

use std::collections::{BTreeMap, BTreeSet};

use tfgraph_graph_ir::{DType, Graph, Node, NodeId, Output, Result, Tensor};
use tfgraph_session::KernelEvaluator;
use tfgraph_session::optimizer::{Options, optimize};

use crate::Treatment;
use crate::calibrate::Range;
use crate::choose::Plan;
use crate::layers::{Kind, Network};
use crate::rounding::Rounded;
use crate::samples::Interface;

pub(crate) fn graph(network: &Network, plan: &Plan) -> Result<Graph> {
    let mut writer = Writer { graph: network.graph.clone() };
    let layers = || network.layers.iter().zip(&plan.treatments);

    let rounded = layers().filter(|(_, treatment)| **treatment > Treatment::Float).map(|(layer, _)| layer.weights);
    for weights in rounded.collect::<BTreeSet<_>>().into_iter().map(|index| &network.weights[index]) {
        if let Ok(rounded) = &weights.rounded {
            writer.store_in_bytes(weights.constant, rounded);
        }
    }

    // Layers that read one tensor in one way share its rounding.
    let mut roundings = BTreeMap::<(Output, Option<usize>), Output>::new();
    for (layer, &treatment) in layers() {
        let Some(edge) = layer.input(&network.graph) else { continue };
        let input = network.graph.source(edge);
        let rounded = match (treatment, layer.kind, layer.range) {
            (Treatment::FixedRange, _, Some(range)) => {
                *roundings.entry((input, None)).or_insert_with(|| writer.round_to(input, range))
            }
            (Treatment::RangeByRow, Kind::Dense { depth, is_matrix }, _) => {
                *roundings.entry((input, Some(depth))).or_insert_with(|| writer.round_rows(input, depth, is_matrix))
            }
            _ => continue,
        };
        writer.graph.set_input(edge, rounded);
        if layer.kind == Kind::Convolution {
            writer.share_with_residuals(input, rounded);
        }
    }
    Ok(writer.graph)
}

/// Makes lookups round only the rows that they take, which spares TensorFlow the whole table in each run.
pub(crate) fn finished(graph: Graph, interface: &Interface) -> Result<Graph> {
    let (mut item, mut options) = (interface.item(graph)?, Options::none());
    options.switch("look-up-bytes", true)?;
    optimize(&mut item, &options, &KernelEvaluator)?;
    item.prune();
    Ok(item.graph.sorted())
}

struct Writer {
    graph: Graph,
}

impl Writer {
    fn add(&mut self, beside: NodeId, suffix: &str, node: Node, inputs: &[Output]) -> Output {
        let name = format!("{}/{suffix}", self.graph[beside].name());
        let node = self.graph.with_inferred_attrs(node.copy_as(name), inputs);
        self.graph.add_unique(node, inputs).into()
    }

    fn constant(&mut self, beside: NodeId, suffix: &str, value: Tensor) -> Output {
        self.add(beside, suffix, Node::constant("", value), &[])
    }

    fn store_in_bytes(&mut self, id: NodeId, Rounded { levels, axis, tops }: &Rounded) {
        let inputs = [
            self.constant(id, "levels", levels.clone()),
            self.constant(id, "min", Tensor::vector(tops.iter().map(|top| -top).collect())),
            self.constant(id, "max", Tensor::vector(tops.clone())),
        ];
        let dequantize = Node::new("", "Dequantize").with("T", DType::QI8).with("dtype", DType::F32);
        self.graph.set_inputs(id, &inputs);
        self.graph.redefine(id, dequantize.with("mode", "SCALED").with("narrow_range", true).with("axis", *axis));
    }

    fn round_to(&mut self, x: Output, Range { top, is_signed, .. }: Range) -> Output {
        let min = self.constant(x.node, "min", if is_signed { -top } else { 0.0 }.into());
        let max = self.constant(x.node, "max", top.into());
        let node = Node::new("", "QuantizeAndDequantizeV4").with("range_given", true).with("signed_input", is_signed);
        self.add(x.node, "rounded", node.with("narrow_range", is_signed), &[x, min, max])
    }

    fn round_rows(&mut self, x: Output, depth: usize, is_matrix: bool) -> Output {
        if is_matrix {
            return self.round_matrix(x);
        }
        let sizes = self.constant(x.node, "row_sizes", Tensor::vector(vec![-1, depth as i32]));
        let rows = self.add(x.node, "rows", Node::new("", "Reshape"), &[x, sizes]);
        let rounded = self.round_matrix(rows);
        let shape = self.add(x.node, "shape", Node::new("", "Shape"), &[x]);
        self.add(x.node, "rounded", Node::new("", "Reshape"), &[rounded, shape])
    }

    fn round_matrix(&mut self, x: Output) -> Output {
        // TensorFlow ignores the given range, but wants it to have an entry for each row.
        let shape = self.add(x.node, "shape", Node::new("", "Shape"), &[x]);
        let first = self.constant(x.node, "first", Tensor::vector(vec![0]));
        let one = self.constant(x.node, "one", Tensor::vector(vec![1]));
        let count = self.add(x.node, "row_count", Node::new("", "Slice"), &[shape, first, one]);
        let zero = self.constant(x.node, "zero", 0f32.into());
        let unused = self.add(x.node, "unused_range", Node::new("", "Fill"), &[count, zero]);
        let node = Node::new("", "QuantizeAndDequantizeV4").with("narrow_range", true).with("axis", 0);
        self.add(x.node, "rounded", node, &[x, unused, unused])
    }

    /// A shortcut around convolutions takes the rounded tensor too, so that the floats need never be stored.
    fn share_with_residuals(&mut self, x: Output, rounded: Output) {
        let sums = self.graph.uses_of(x).filter(|input| matches!(self.graph[input.node].op(), "Add" | "AddV2"));
        for input in sums.collect::<Vec<_>>() {
            self.graph.set_input(input, rounded);
        }
    }
}
