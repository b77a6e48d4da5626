//! Branches that a constant predicate never takes, and loops that make no trip.

use hashbrown::{HashMap, HashSet};
use tfgraph_graph_ir::{DType, Evaluator, Flow, FrameId, Frames, Graph, Node, NodeId, Output, Result, Shapes, Tensor};
use tfgraph_optimizer_core::{Context, Guards, Item, Stage};

pub(crate) const DEAD_BRANCHES: Stage = Stage::exact(
    "remove-dead-branches",
    "Switch(x, constant) => x, and the other branch goes; so does the body of a loop that makes no trip",
);
pub(crate) const SINGLE_PASS: Stage =
    Stage::exact("dissolve-single-pass-loops", "Enter(x), Exit(x) => x, in a frame with no NextIteration");

pub(crate) fn remove(item: &mut Item, context: &mut Context<'_>) -> Result<()> {
    let switches =
        if context.is_enabled(&DEAD_BRANCHES) { decided_switches(item, context.evaluator) } else { Vec::new() };
    if !switches.is_empty() {
        let mut guards = Guards::new(&item.graph, &item.graph.best_effort_order())?;
        let mut deadness = Deadness { budget: 16 * item.graph.len(), ..Deadness::default() };
        let mut accepted = Vec::new();
        for (switch, live_port) in switches {
            match deadness.spread(item, switch.output(1 - live_port)) {
                Ok(()) => accepted.push((switch, live_port)),
                Err(reason) => context.refused(&DEAD_BRANCHES, item.graph[switch].name(), reason),
            }
        }
        accepted.iter().for_each(|&(switch, _)| context.fired(&DEAD_BRANCHES, item.graph[switch].name()));
        deadness.apply(item, &mut guards, &accepted);
    }
    dissolve_single_pass_loops(item, context)
}

/// Each Switch whose live output is known, with that output.
fn decided_switches(item: &mut Item, evaluator: &dyn Evaluator) -> Vec<(NodeId, usize)> {
    let (item, shapes) = item.with_shapes(evaluator);
    let mut first_trip = FirstTrip { item, shapes, evaluator, values: HashMap::new() };
    let switches =
        item.graph.nodes().filter(|(_, node)| matches!(node.op(), "Switch" | "RefSwitch") && node.inputs().len() == 2);
    let decided = switches.filter_map(|(id, node)| {
        let predicate = node.inputs()[1];
        let truth = |value: &Tensor| value.item::<bool>().ok().filter(|_| value.rank() == 0);
        let taken = match item.graph[predicate.node].flow() {
            Some(Flow::LoopCond) => truth(&first_trip.value(predicate, 0)?).filter(|&goes_on| !goes_on),
            _ => truth(shapes.fact(predicate).value()?),
        };
        Some((id, usize::from(taken?)))
    });
    decided.collect()
}

/// Evaluates a loop's condition on the initial values of its variables.
struct FirstTrip<'a> {
    item: &'a Item,
    shapes: &'a Shapes,
    evaluator: &'a dyn Evaluator,
    values: HashMap<Output, Option<Tensor>>,
}

impl FirstTrip<'_> {
    fn value(&mut self, output: Output, depth: usize) -> Option<Tensor> {
        const MAX_DEPTH: usize = 16;
        const MAX_BYTES: usize = 1 << 16;
        if let Some(known) =
            self.shapes.fact(output).value().map(|value| Some(value.clone())).or(self.values.get(&output).cloned())
        {
            return known;
        }
        let graph = &self.item.graph;
        let node = &graph[output.node];
        let value = match node.flow() {
            _ if depth > MAX_DEPTH
                || self.item.is_fed(output)
                || !node.is_pure()
                || node.op() == "PlaceholderWithDefault" =>
            {
                None
            }
            Some(Flow::LoopCond) => self.value(*node.inputs().first()?, depth + 1),
            // Only what enters this loop is taken: an outer loop's variable has other values on later trips.
            Some(Flow::Merge) if output.port == 0 => match node
                .inputs()
                .iter()
                .filter(|input| !graph.is_back_edge(input.node, output.node))
                .collect::<Vec<_>>()[..]
            {
                [&initial] => self.shapes.fact(initial).value().cloned(),
                _ => None,
            },
            Some(_) => None,
            None => {
                let inputs: Option<Vec<_>> = node.inputs().iter().map(|&input| self.value(input, depth + 1)).collect();
                inputs.and_then(|inputs| {
                    self.evaluator.evaluate(node, &inputs, MAX_BYTES).ok()?.into_iter().nth(output.port as usize)
                })
            }
        };
        self.values.entry(output).or_insert(value).clone()
    }
}

/// What is dead in every run.
#[derive(Default)]
struct Deadness {
    nodes: HashSet<NodeId>,
    /// Outputs of Switch nodes that may themselves be live.
    outputs: HashSet<Output>,
    /// Attempts that are undone could otherwise take quadratic time.
    budget: usize,
}

impl Deadness {
    fn is_dead(&self, output: Output) -> bool {
        self.nodes.contains(&output.node) || self.outputs.contains(&output)
    }

    /// Marks all that one dead output kills, or nothing if that would touch a preserved node.
    fn spread(&mut self, item: &Item, source: Output) -> Result<(), &'static str> {
        self.outputs.insert(source);
        let mut marked = Vec::new();
        let result = self.mark(item, source, &mut marked);
        if result.is_err() {
            self.outputs.remove(&source);
            marked.iter().for_each(|id| _ = self.nodes.remove(id));
        }
        result
    }

    fn mark(&mut self, item: &Item, source: Output, marked: &mut Vec<NodeId>) -> Result<(), &'static str> {
        let graph = &item.graph;
        let mut pending: Vec<NodeId> = graph.uses_of(source).map(|input| input.node).collect();
        if item.is_preserved(source.node) {
            return Err("it is fed or fetched");
        }
        while let Some(id) = pending.pop() {
            self.budget = self.budget.checked_sub(1).ok_or("too many branches are only nearly removable")?;
            let node = &graph[id];
            if item.is_preserved(id) {
                return Err("a node that it leads to is fed or fetched");
            }
            if node.flow() == Some(Flow::Merge) {
                let live = node.inputs().iter().filter(|&&input| !self.is_dead(input));
                if live.clone().count() > 1 && graph.uses_of(id.output(1)).next().is_some() {
                    return Err("a Merge would renumber its inputs");
                }
                if live.into_iter().any(|input| !graph.is_back_edge(input.node, id)) {
                    continue;
                }
            }
            if self.nodes.insert(id) {
                marked.push(id);
                pending.extend(node.uses().iter().map(|input| input.node));
                // A ControlTrigger or Merge would keep running, perhaps with nothing left to put it in its frame.
                if node.control_users().any(|user| graph[user].flow() == Some(Flow::ControlTrigger)) {
                    return Err("a ControlTrigger waits for the branch");
                }
                pending.extend(node.control_users().filter(|&user| graph[user].flow() != Some(Flow::Merge)));
            }
        }
        Ok(())
    }

    fn apply(&self, item: &mut Item, guards: &mut Guards, switches: &[(NodeId, usize)]) {
        let is_affected = |id: NodeId, node: &Node| {
            !self.nodes.contains(&id) && node.inputs().iter().any(|&input| self.is_dead(input))
        };
        let merges: Vec<_> = item.graph.nodes().filter(|&(id, node)| is_affected(id, node)).map(|(id, _)| id).collect();
        merges.into_iter().for_each(|merge| self.narrow(&mut item.graph, merge));
        let mut dead: Vec<_> = self.nodes.iter().copied().collect();
        dead.sort_unstable();
        item.remove(&dead);

        let live = || switches.iter().map(|&(switch, _)| switch).filter(|switch| !self.nodes.contains(switch));
        for switch in live() {
            let graph = &mut item.graph;
            graph.redirect_uses(switch, |_| Some(switch.into()));
            graph.redefine(switch, identity_like(&graph[switch]));
        }
        // Only now, since a predicate may itself come from one of these.
        for switch in live() {
            let (data, predicate) = (item.graph[switch].inputs()[0], item.graph[switch].inputs()[1]);
            let anchor = guards.anchor(item, predicate, switch);
            item.graph.set_inputs(switch, &[data]);
            item.graph.add_control(anchor, switch);
        }
        item.forget_shapes();
    }

    /// Drops the dead inputs of a Merge.
    fn narrow(&self, graph: &mut Graph, merge: NodeId) {
        let node = &graph[merge];
        let (slots, live): (Vec<usize>, Vec<Output>) =
            node.inputs().iter().enumerate().filter(|(_, input)| !self.is_dead(**input)).unzip();
        graph.set_inputs(merge, &live);
        graph.attrs_mut(merge).set("N", live.len());
        if let [slot] = slots[..]
            && graph.uses_of(merge.output(1)).next().is_some()
        {
            let index = Node::constant(format!("{}/index", graph[merge].name()), Tensor::scalar(slot as i32));
            let index = graph.add_unique(index.on(graph[merge].device.clone()), &[]);
            graph.add_control(merge, index);
            graph.redirect_uses(merge, |port| (port == 1).then_some(index.into()));
        }
        // An Identity would die of a dead control input, which a Merge ignores.
        if live.len() == 1 && graph[merge].controls().iter().all(|control| self.nodes.contains(control)) {
            graph.redefine(merge, identity_like(&graph[merge]));
        }
    }
}

fn identity_like(node: &Node) -> Node {
    let identity = Node::new("", if node.op().starts_with("Ref") { "RefIdentity" } else { "Identity" });
    identity.on(node.device.clone()).with("T", node.attrs.get("T").cloned().unwrap_or(DType::Bool.into()))
}

fn dissolve_single_pass_loops(item: &mut Item, context: &mut Context<'_>) -> Result<()> {
    let graph = &mut item.graph;
    let frames = Frames::analyze(graph)?;
    // A frame with nested ones waits for those: lifted out, their names could collide with others.
    let mut stays: HashSet<FrameId> = frames.ids().map(|frame| frames.parent(frame)).collect();
    stays.extend(
        graph.nodes().filter(|(_, node)| node.flow() == Some(Flow::NextIteration)).map(|(id, _)| frames.of(id)),
    );
    let has_exit: HashSet<FrameId> =
        graph.nodes().filter(|(_, node)| node.flow() == Some(Flow::Exit)).map(|(id, _)| frames.of(id)).collect();
    let is_border = |node: &Node| matches!(node.flow(), Some(Flow::Enter | Flow::Exit | Flow::LoopCond));
    let goes = |frame: FrameId| has_exit.contains(&frame) && !stays.contains(&frame);
    if context.is_enabled(&SINGLE_PASS) {
        for id in graph.ids() {
            if is_border(&graph[id]) && goes(frames.of(id)) {
                context.fired(&SINGLE_PASS, graph[id].name());
                graph.redefine(id, identity_like(&graph[id]));
            }
        }
    }
    Ok(())
}
