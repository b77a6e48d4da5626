//! Applies rules, and keeps what they must not break.

use std::cell::RefCell;

use hashbrown::{HashMap, HashSet};
use smallvec::SmallVec;
use tfgraph_functions::Purity;
use tfgraph_graph_ir::{Evaluator, Flow, Graph, Node, NodeId, Output, Result, Role, Shapes};

use crate::matcher::View;
use crate::patch::Origin;
use crate::{Context, Guards, Item, NodeRef, Patch, Rule, Skip, Source};

/// Rules that keep undoing each other stop after this many rewrites that began at one node.
const REWRITES_PER_NODE: usize = 64;

/// Looking at a node that no rule changes takes hardly longer than looking at the clock.
const NODES_BETWEEN_CHECKS: usize = 64;

/// Tries the enabled rules on every node, in topological order, and again on whatever a rewrite made.
pub fn rewrite(item: &mut Item, context: &mut Context<'_>, rules: &[Rule]) -> Result<()> {
    let rules: Vec<&Rule> = rules.iter().filter(|rule| context.is_enabled(&rule.stage)).collect();
    let for_op = |op: &str| -> Vec<&Rule> {
        rules.iter().copied().filter(|rule| rule.ops.is_empty() || rule.ops.contains(&op)).collect()
    };
    let by_op: HashMap<&str, Vec<&Rule>> = rules.iter().flat_map(|rule| rule.ops).map(|&op| (op, for_op(op))).collect();
    let general = for_op("");
    if general.is_empty() && !item.graph.nodes().any(|(_, node)| by_op.contains_key(node.op())) {
        return Ok(());
    }
    let order = item.graph.best_effort_order();
    let guards = Guards::new(&item.graph, &order)?;
    item.with_shapes(context.evaluator);
    let shapes = item.shapes.take().unwrap_or_default();
    let mut driver =
        Driver { item, shapes, guards, evaluator: context.evaluator, stale: HashSet::new(), pending: Vec::new() };

    let mut checked_at = context.changes();
    for (position, id) in order.into_iter().enumerate() {
        if position.is_multiple_of(NODES_BETWEEN_CHECKS) || context.changes() > checked_at {
            checked_at = context.changes();
            (context.proceed)()?;
        }
        driver.pending.push(id);
        let mut budget = REWRITES_PER_NODE + driver.item.graph.get(id).map_or(0, |node| node.inputs().len());
        while let Some(id) = driver.pending.pop() {
            if driver.item.graph.get(id).is_some() {
                driver.refresh(id);
                let rules = by_op.get(driver.item.graph[id].op()).unwrap_or(&general);
                if budget > 0 && context.changes() < context.max_changes && driver.try_rules(id, rules, context) {
                    budget -= 1;
                }
            }
        }
    }
    driver.item.shapes = Some(driver.shapes);
    Ok(())
}

struct Driver<'a> {
    item: &'a mut Item,
    shapes: Shapes,
    guards: Guards,
    evaluator: &'a dyn Evaluator,
    /// Nodes of whose inputs more is known than when they were inferred.
    stale: HashSet<NodeId>,
    pending: Vec<NodeId>,
}

impl Driver<'_> {
    fn refresh(&mut self, id: NodeId) {
        let graph = &self.item.graph;
        self.guards.update(graph, id);
        if !(self.stale.remove(&id) || !self.shapes.covers(id) && !graph[id].uses().is_empty()) {
            return;
        }
        let before = self.shapes.fact(id.into()).clone();
        let _ = self.shapes.infer_node(graph, id, Some(self.evaluator));
        let after = self.shapes.fact(id.into());
        if before != *after || graph[id].uses().iter().any(|&input| graph.source(input).port > 0) {
            self.stale.extend(graph[id].uses().iter().map(|input| input.node));
        }
    }

    fn try_rules(&mut self, id: NodeId, rules: &[&Rule], context: &mut Context<'_>) -> bool {
        let node = &self.item.graph[id];
        let is_off_limits = node.flow().is_some() || node.registered_op().is_none() || self.item.has_fed_output(id);
        if rules.is_empty() || is_off_limits || self.item.graph.verify_node(id).is_err() {
            return false;
        }
        let name = node.name().clone();
        for rule in rules {
            let Self { item, shapes, guards, evaluator, .. } = &*self;
            let view = View {
                item,
                shapes,
                guards,
                evaluator: *evaluator,
                target: context.target,
                root: id,
                opened: RefCell::default(),
            };
            let proposal = (rule.apply)(NodeRef { view: &view, id }).and_then(|patch| check(&view, patch));
            let opened = view.opened.into_inner();
            match proposal.and_then(|patch| self.apply(id, patch, opened)) {
                Ok(()) => {
                    context.fired(&rule.stage, &name);
                    return true;
                }
                Err(Skip::Because(reason)) => context.refused(&rule.stage, &name, reason),
                Err(Skip::NoMatch) => {}
            }
        }
        false
    }

    fn apply(&mut self, root: NodeId, patch: Patch, opened: Vec<NodeId>) -> Result<(), Skip> {
        let Patch { nodes, outputs, bypassed, names } = patch;
        let added = self.add_nodes(root, nodes);
        let outputs: Vec<Output> = outputs.into_iter().map(|source| resolve(source, &added)).collect();
        if let Err(skip) = self.check_types(root, &added, &outputs) {
            self.remove(&added);
            return Err(skip);
        }

        let graph = &self.item.graph;
        let is_new = |id: NodeId| added.first().is_some_and(|&first| id >= first);
        let read = added.iter().flat_map(|&id| graph[id].inputs()).chain(&outputs);
        let kept: Vec<Output> = read.copied().filter(|output| !is_new(output.node)).collect();
        let old_sources: SmallVec<[NodeId; 4]> = graph[root].predecessors().collect();
        let is_single = outputs.len() == 1
            || matches!(outputs[..], [first, ..] if is_new(first.node) && outputs.iter().enumerate().all(|(port, &output)| output == first.node.output(port)));
        // With several outputs, each must be dead when the old node was, whatever it reads.
        let waits = self.dependencies(root, if is_single { &kept } else { &[] }, &opened);
        self.make_wait(root, &added, &waits, &kept, &outputs);

        self.item.graph.clear_controls(root);
        match outputs[..] {
            [first, ..] if is_single && is_new(first.node) && self.item.graph[first.node].uses().is_empty() => {
                self.absorb(root, first.node);
            }
            [output] => self.forward(root, output, &waits),
            _ => self.dissolve(root, &outputs, &waits),
        }
        for id in bypassed {
            let source = self.item.graph[id].inputs()[0];
            self.item.graph.redirect_uses(id, |_| Some(source));
            self.remove(&[id]);
            self.stale.extend(self.item.graph[root].uses().iter().map(|input| input.node));
        }
        self.stale.insert(root);
        self.pending.push(root);
        self.pending.extend(added.iter().rev());
        self.sweep(old_sources.into_iter().chain(added.iter().copied()).chain([root]).collect(), root);
        for (source, name) in names {
            let (graph, id) = (&mut self.item.graph, resolve(source, &added).node);
            if graph.get(id).is_some() && graph.find(&name).is_none() {
                graph.rename(id, &name);
            }
        }
        Ok(())
    }

    fn add_nodes(&mut self, root: NodeId, nodes: Vec<(Node, Vec<Source>)>) -> Vec<NodeId> {
        let mut added = Vec::with_capacity(nodes.len());
        for (node, inputs) in nodes {
            let graph = &mut self.item.graph;
            let inputs: Vec<_> = inputs.into_iter().map(|source| resolve(source, &added)).collect();
            let name = format!("{}/{}", graph[root].name(), node.op().trim_start_matches('_'));
            let node = graph.with_inferred_attrs(node.copy_as(name).on(graph[root].device.clone()), &inputs);
            let id = graph.add_unique(node, &inputs);
            self.guards.adopt(graph, id, root);
            added.push(id);
        }
        added
    }

    fn check_types(&mut self, root: NodeId, added: &[NodeId], outputs: &[Output]) -> Result<(), Skip> {
        let graph = &self.item.graph;
        for &id in added {
            let is_sound = graph.verify_node(id).and_then(|()| self.shapes.infer_node(graph, id, None)).is_ok();
            Skip::require(is_sound, "the replacement does not take these types or shapes")?;
        }
        for (port, &new) in outputs.iter().enumerate() {
            let old = root.output(port);
            let agrees =
                graph.dtype(old) == graph.dtype(new) && self.shapes.shape(old).merge(self.shapes.shape(new)).is_ok();
            Skip::require(agrees, "the replacement has another dtype or shape")?;
        }
        Ok(())
    }

    /// The nodes to wait for so that a replacement that reads `kept` is dead and late whenever `root` was.
    fn dependencies(&mut self, root: NodeId, kept: &[Output], opened: &[NodeId]) -> Vec<NodeId> {
        let graph = &self.item.graph;
        if !self.guards.matters(root) && graph[root].controls().is_empty() {
            return Vec::new();
        }
        let mut seen: HashSet<Output> = kept.iter().copied().collect();
        let opened: HashSet<&NodeId> = opened.iter().collect();
        let mut waits = Vec::new();
        let mut dropped = Vec::new();
        let mut stack = vec![root];
        while let Some(id) = stack.pop() {
            for &control in graph[id].controls().iter().filter(|&&control| id == root || self.guards.matters(control)) {
                // A folded shape waits for the node that it was read from, which may be one that the patch replaces.
                if graph[id].op() != "Const" || !opened.contains(&control) {
                    waits.push(control);
                } else if seen.insert(control.into()) {
                    stack.push(control);
                }
            }
            for &input in
                graph[id].inputs().iter().filter(|&&input| self.guards.matters(input.node) && seen.insert(input))
            {
                let is_constant = graph[input.node].op() == "Const" && !self.item.has_fed_output(input.node);
                if is_constant || opened.contains(&input.node) { stack.push(input.node) } else { dropped.push(input) }
            }
        }
        waits.extend(dropped.into_iter().map(|input| self.guards.anchor(self.item, input, root)));
        waits
    }

    /// Every new node that computes or is a result waits; a constant operand only has to be in the right frame.
    fn make_wait(&mut self, root: NodeId, added: &[NodeId], waits: &[NodeId], kept: &[Output], outputs: &[Output]) {
        for &id in added {
            let is_operand = self.item.graph[id].inputs().is_empty() && !outputs.iter().any(|output| output.node == id);
            if !is_operand {
                waits.iter().for_each(|&before| self.item.graph.add_control(before, id));
            } else if self.guards.is_in_loop(root) {
                let in_frame =
                    waits.first().copied().or_else(|| Some(self.guards.anchor(self.item, *kept.first()?, root)));
                in_frame.into_iter().for_each(|before| self.item.graph.add_control(before, id));
            }
            self.guards.update(&self.item.graph, id);
        }
    }

    /// Makes `root` the new node `last`, so that it keeps its name and its users.
    fn absorb(&mut self, root: NodeId, last: NodeId) {
        let graph = &mut self.item.graph;
        let node = graph[last].clone();
        graph.set_inputs(root, node.inputs());
        node.controls().iter().for_each(|&before| graph.add_control(before, root));
        graph.redefine(root, node);
        self.remove(&[last]);
    }

    fn forward(&mut self, root: NodeId, source: Output, waits: &[NodeId]) {
        let graph = &mut self.item.graph;
        self.stale.extend(graph[root].uses().iter().map(|input| input.node));
        let node = graph.with_inferred_attrs(Node::new("", "Identity").on(graph[root].device.clone()), &[source]);
        graph.redefine(root, node);
        graph.set_inputs(root, &[source]);
        waits.iter().for_each(|&before| graph.add_control(before, root));
        if waits.is_empty() && graph[root].device == graph[source.node].device {
            graph.redirect_uses(root, |_| Some(source));
        }
    }

    /// Hands each output's users to its replacement, and leaves a `NoOp` for whatever waits for `root`.
    fn dissolve(&mut self, root: NodeId, outputs: &[Output], waits: &[NodeId]) {
        let graph = &mut self.item.graph;
        self.stale.extend(graph[root].uses().iter().map(|input| input.node));
        let mut replacements: Vec<Option<Output>> = vec![None; outputs.len()];
        for input in graph[root].uses().to_vec() {
            let port = graph.source(input).port as usize;
            let source = *replacements[port].get_or_insert_with(|| {
                let source = outputs[port];
                if waits.iter().all(|&before| graph.has_control(before, source.node)) {
                    return source;
                }
                let node =
                    Node::new(format!("{}/{port}", graph[root].name()), "Identity").on(graph[root].device.clone());
                let id = graph.add_unique(graph.with_inferred_attrs(node, &[source]), &[source]);
                waits.iter().for_each(|&before| graph.add_control(before, id));
                self.guards.adopt(graph, id, root);
                self.pending.push(id);
                id.into()
            });
            graph.set_input(input, source);
        }
        graph.redefine(root, Node::new("", "NoOp").on(graph[root].device.clone()));
        graph.set_inputs(root, &[]);
        waits.iter().for_each(|&before| graph.add_control(before, root));
    }

    fn remove(&mut self, ids: &[NodeId]) {
        self.item.graph.remove(ids);
        ids.iter().for_each(|&id| self.shapes.forget(id));
    }

    /// Removes what the rewrite left without users, so that later rules can tell which nodes are shared.
    fn sweep(&mut self, mut candidates: Vec<NodeId>, root: NodeId) {
        while let Some(id) = candidates.pop() {
            let Some(node) = self.item.graph.get(id) else { continue };
            let is_wanted = self.item.is_preserved(id) || id == root && !self.item.has_roots();
            let is_source = node.role() == Role::Input { has_default: false } || node.op() == "_Arg";
            if node.successors().next().is_none()
                && !is_wanted
                && !is_source
                && node.flow().is_none()
                && self.guards.purity(node) == Purity::Pure
            {
                candidates.extend(node.predecessors());
                self.remove(&[id]);
            }
        }
    }
}

fn resolve(source: Source, added: &[NodeId]) -> Output {
    match source.0 {
        Origin::Existing(output) => output,
        Origin::New { index, port } => Output { node: added[index], port },
    }
}

/// The refusals that need no edit to find.
fn check(view: &View<'_>, patch: Patch) -> Result<Patch, Skip> {
    let (item, graph, root) = (view.item, &view.item.graph, view.root);
    let replaced = patch.outputs.len();
    let is_unreplaced = |port: u32| port as usize >= replaced;
    let fetched = || {
        (0..graph.output_count(root).unwrap_or(0) as u32).filter(|&port| item.is_fetched(Output { node: root, port }))
    };
    let others_used =
        graph[root].uses().iter().any(|&input| is_unreplaced(graph.source(input).port)) || fetched().any(is_unreplaced);
    Skip::require(!others_used, "another of its outputs is used")?;
    Skip::require(replaced <= 1 && patch.bypassed.is_empty() || fetched().next().is_none(), "it is fetched")?;
    for &id in &patch.bypassed {
        let is_plain =
            graph[id].controls().is_empty() && graph[id].control_users().len() == 0 && !item.is_preserved(id);
        Skip::require(is_plain, "a consumer is fetched or has control edges")?;
    }
    let forwards_variable = patch
        .outputs
        .iter()
        .any(|source| matches!(source.0, Origin::Existing(output) if shares_variable(view, graph, output)));
    Skip::require(!forwards_variable, "its users would see later updates of a reference variable")?;
    Ok(patch)
}

fn shares_variable(view: &View<'_>, graph: &Graph, output: Output) -> bool {
    const LONGEST_CHAIN: usize = 8;
    let passes_on = |node: &Node| node.op() == "Identity" || matches!(node.flow(), Some(Flow::Enter | Flow::Switch));
    let chain = std::iter::successors(Some(output), |output| {
        graph[output.node].inputs().first().copied().filter(|_| passes_on(&graph[output.node]))
    });
    chain.take(LONGEST_CHAIN).any(|output| view.is_reference(output))
}
