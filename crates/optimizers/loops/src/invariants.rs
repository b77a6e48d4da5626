//! Moving out of a loop what is the same on every trip.

use tfgraph_graph_ir::{DType, Dim, Flow, FrameId, Frames, Graph, Node, NodeId, Output, Properties, Result, Shapes};
use tfgraph_optimizer_core::{Context, Guards, Item, Stage};

pub(crate) const HOIST: Stage = Stage::exact(
    "hoist-invariants",
    "f(Enter(x), constants) => Enter(f(x, constants)), if f runs on every pass anyway or cannot fail",
);
pub(crate) const HOIST_UNPROVEN: Stage = Stage::exact(
    "hoist-unproven-invariants",
    "As hoist-invariants, also for float elementwise ops whose shapes might not fit",
)
.off_by_default();

pub(crate) fn hoist(item: &mut Item, context: &mut Context<'_>) -> Result<()> {
    if !context.is_enabled(&HOIST) || !item.graph.nodes().any(|(_, node)| is_invariant_enter(node)) {
        return Ok(());
    }
    let shapes = item.with_shapes(context.evaluator).1.clone();
    let (frames, order) = (Frames::analyze(&item.graph)?, item.graph.best_effort_order());
    let mut motion = Motion { item, shapes, frames, loose_constants: Vec::new() };
    for id in order {
        // A node goes as far out as it can before its users are looked at.
        while let Some(plan) = motion.item.graph.get(id).and_then(|_| motion.plan(id)) {
            let node = &motion.item.graph[id];
            let is_proven = plan.inner_controls.is_empty() || motion.cannot_fail(id);
            let is_admitted = context.is_enabled(&HOIST_UNPROVEN) && motion.is_float_elementwise(id);
            if !is_proven && !is_admitted {
                context.refused(&HOIST, node.name(), "it could fail, and the loop might not run it");
                break;
            }
            context.fired(if is_proven { &HOIST } else { &HOIST_UNPROVEN }, node.name());
            motion.lift(id, plan);
        }
    }
    motion.anchor_constants()
}

fn is_invariant_enter(node: &Node) -> bool {
    node.op() == "Enter" && node.attr("is_constant") == Ok(true) && node.inputs().len() == 1
}

/// How to move one node out of its frame.
#[derive(Default)]
struct Plan {
    /// For each input: a tensor outside, or a constant inside.
    sources: Vec<Output>,
    /// An Enter of the frame, to copy.
    enter: Option<NodeId>,
    /// What the node's inputs waited for outside the loop.
    outer_controls: Vec<NodeId>,
    /// What the node and its inputs waited for inside. Its users must still do so.
    inner_controls: Vec<NodeId>,
}

struct Motion<'a> {
    item: &'a mut Item,
    shapes: Shapes,
    frames: Frames,
    /// Constants that were moved, with nothing yet to hold them in their frame.
    loose_constants: Vec<NodeId>,
}

impl Motion<'_> {
    fn plan(&self, id: NodeId) -> Option<Plan> {
        const LONGEST_IDENTITY_CHAIN: usize = 4;
        let (graph, node) = (&self.item.graph, &self.item.graph[id]);
        let is_movable =
            self.frames.of(id) != FrameId::ROOT && node.is_pure() && node.flow().is_none() && node.op() != "Identity";
        if !is_movable || self.item.is_preserved(id) || node.control_users().len() > 0 || node.uses().is_empty() {
            return None;
        }
        let mut plan = Plan { inner_controls: node.controls().to_vec(), ..Plan::default() };
        for &input in node.inputs() {
            let mut source = input;
            for _ in 0..LONGEST_IDENTITY_CHAIN {
                if let ("Identity", &[inner], false) =
                    (graph[source.node].op(), graph[source.node].inputs(), self.item.is_fed(source))
                {
                    plan.inner_controls.extend(graph[source.node].controls());
                    source = inner;
                }
            }
            let producer = &graph[source.node];
            if self.item.is_fed(source) {
                return None;
            } else if producer.op() == "Const" {
                plan.inner_controls.extend(producer.controls());
                plan.sources.push(source);
            } else if is_invariant_enter(producer)
                && !graph.output_type(producer.inputs()[0]).is_ok_and(|port| port.is_ref)
            {
                plan.outer_controls.extend(producer.controls());
                plan.sources.push(producer.inputs()[0]);
                plan.enter = Some(source.node);
            } else {
                return None;
            }
        }
        plan.enter.map(|_| plan)
    }

    fn is_float_elementwise(&self, id: NodeId) -> bool {
        let node = &self.item.graph[id];
        node.has(Properties::UNARY_ELEMENTWISE | Properties::BINARY_ELEMENTWISE)
            && node.attr("T").is_ok_and(DType::is_float)
    }

    fn cannot_fail(&self, id: NodeId) -> bool {
        let node = &self.item.graph[id];
        let shape = |slot: usize| node.inputs().get(slot).and_then(|&input| self.shapes.shape(input).dims());
        let is_static = |output: Output| self.shapes.shape(output).to_shape().is_some();
        let is_total = self.is_float_elementwise(id)
            || matches!(node.op(), "Add" | "AddV2" | "Sub" | "Mul" | "Neg" | "Maximum" | "Minimum" | "Less");
        match (node.op(), shape(0), shape(1)) {
            _ if is_total && node.inputs().len() == 1 => true,
            (_, Some([]), _) | (_, _, Some([])) if is_total => true,
            (_, Some(a), Some(b)) if is_total => a
                .iter()
                .rev()
                .zip(b.iter().rev())
                .all(|(&a, &b)| a.same_as(b) || a == Dim::Known(1) || b == Dim::Known(1)),
            ("Shape" | "Rank" | "Size" | "ZerosLike" | "OnesLike", ..) => true,
            ("Cast", ..) => [node.attr("SrcT"), node.attr("DstT")]
                .into_iter()
                .all(|dtype| dtype.is_ok_and(|dtype: DType| dtype.is_float() || dtype.is_integer())),
            // With every shape known, inference has made all the checks that these kernels make.
            ("MatMul" | "Transpose" | "Reshape" | "ExpandDims" | "Squeeze" | "Pack" | "ConcatV2" | "BiasAdd", ..) => {
                let is_known = |input: Output| {
                    is_static(input)
                        && (self.item.graph.dtype(input) == node.attr("T").ok()
                            || self.shapes.fact(input).value().is_some())
                };
                node.inputs().iter().all(|&input| is_known(input)) && is_static(id.into())
            }
            _ => false,
        }
    }

    fn lift(&mut self, id: NodeId, plan: Plan) {
        let (frame, graph) = (self.frames.of(id), &mut self.item.graph);
        let (parent, old_inputs) = (self.frames.parent(frame), graph[id].inputs().to_vec());
        let Some(model) = plan.enter.map(|enter| graph[enter].clone()) else { return };
        let mut sources = plan.sources;
        for source in sources
            .iter_mut()
            .filter(|source| graph[source.node].op() == "Const" && self.frames.of(source.node) == frame)
            .collect::<Vec<_>>()
        {
            let constant = &graph[source.node];
            if constant.successors().count() > 1 || !old_inputs.contains(source) || constant.control_users().len() > 0 {
                *source = graph.add_unique(constant.copy_as(format!("{}/hoisted", constant.name())), &[]).into();
            }
            graph.clear_controls(source.node);
            self.loose_constants.push(source.node);
        }
        for source in sources.iter().filter(|source| self.loose_constants.contains(&source.node)) {
            self.frames.set(source.node, parent);
        }
        graph.set_inputs(id, &sources);
        graph.clear_controls(id);
        plan.outer_controls.iter().for_each(|&before| graph.add_control(before, id));
        self.frames.set(id, parent);

        let mut entered: Vec<Option<Output>> = Vec::new();
        for input in graph[id].uses().to_vec() {
            let output = graph.source(input);
            entered.resize(entered.len().max(output.port as usize + 1), None);
            let inside = *entered[output.port as usize].get_or_insert_with(|| {
                let added = enter_again(graph, &model, output, &plan.inner_controls);
                for &id in &added {
                    self.frames.set(id, frame);
                    let _ = self.shapes.infer_node(graph, id, None);
                }
                added[added.len() - 1].into()
            });
            graph.set_input(input, inside);
        }
        self.remove_unused(old_inputs.into_iter().map(|input| input.node).collect());
    }

    fn remove_unused(&mut self, mut candidates: Vec<NodeId>) {
        while let Some(id) = candidates.pop() {
            let is_plumbing = |node: &&Node| matches!(node.op(), "Identity" | "Const") || is_invariant_enter(node);
            let Some(node) = self.item.graph.get(id).filter(is_plumbing) else { continue };
            if node.successors().next().is_none() && !self.item.is_preserved(id) {
                candidates.extend(node.inputs().iter().map(|input| input.node).filter(|_| node.flow().is_none()));
                self.item.remove(&[id]);
            }
        }
    }

    /// A constant that stopped in an outer loop gets a control edge from another input of its reader.
    fn anchor_constants(self) -> Result<()> {
        let Self { item, frames, loose_constants, .. } = self;
        for constant in loose_constants {
            let graph = &item.graph;
            let Some(node) =
                graph.get(constant).filter(|node| node.controls().is_empty() && frames.of(constant) != FrameId::ROOT)
            else {
                continue;
            };
            let mut siblings = node.uses().iter().flat_map(|input| graph[input.node].inputs());
            if let Some(&sibling) = siblings.find(|sibling| graph[sibling.node].op() != "Const") {
                let anchor = Guards::plain_anchor(item, sibling, constant);
                item.graph.add_control(anchor, constant);
            }
        }
        Ok(())
    }
}

/// Brings a tensor into the frame of the Enter `model`, and gives the new nodes; the last is the one to read.
fn enter_again(graph: &mut Graph, model: &Node, output: Output, controls: &[NodeId]) -> Vec<NodeId> {
    let (name, device) = (graph[output.node].name().clone(), graph[output.node].device.clone());
    let mut enter = model.copy_as(format!("{name}/Enter")).on(device.clone());
    enter.attrs.retain(|name, _| !name.starts_with('_'));
    graph.dtype(output).into_iter().for_each(|dtype| enter.attrs.set("T", dtype));
    debug_assert_eq!(enter.flow(), Some(Flow::Enter));
    let mut added = vec![graph.add_unique(enter, &[output])];
    if !controls.is_empty() {
        let inside = [added[0].into()];
        added.push(graph.add_unique(
            graph.with_inferred_attrs(Node::new(format!("{name}/guarded"), "Identity").on(device), &inside),
            &inside,
        ));
        controls.iter().for_each(|&before| graph.add_control(before, added[1]));
    }
    added
}
