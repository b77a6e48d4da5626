//! From a program that differs to the few nodes and stages that make it differ.

use std::fmt;

use tfgraph_graph_ir::{Node, NodeId, PartialShape};
use tfgraph_session::optimizer::Options;

use crate::compare::{Verdict, verdict};
use crate::program::Mode;
use crate::{Program, Tally};

/// A small program whose results optimizing changes.
#[derive(Debug)]
pub struct Finding {
    program: Program,
    difference: String,
    /// The stages without any one of which it does not differ.
    pub stages: Vec<&'static str>,
}

impl Finding {
    /// How many nodes compute something.
    pub fn op_count(&self) -> usize {
        self.program.graph.nodes().filter(|(_, node)| !matches!(node.op(), "Const" | "Placeholder")).count()
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.24}# {}\n# It takes the stages {:?}", self.program, self.difference, self.stages)
    }
}

fn difference(program: &Program, optimizer: &Options) -> Option<String> {
    match verdict(program, optimizer) {
        Verdict::Differs(difference) => Some(difference),
        _ => None,
    }
}

pub(crate) fn finding(mut program: Program, optimizer: &Options) -> Finding {
    // A tally of its own keeps these runs out of the caller's.
    let (finding, _) = Tally::during(|| {
        while let Some(smaller) = smaller_ones(&program).find(|smaller| difference(smaller, optimizer).is_some()) {
            program = smaller;
        }
        let (text, tally) = Tally::during(|| difference(&program, optimizer));
        let is_needed = |stage: &&str| {
            let mut without = optimizer.clone();
            without.switch(stage, false).is_ok() && difference(&program, &without).is_none()
        };
        let stages = tally.fired().filter(is_needed).collect();
        Finding { difference: text.unwrap_or("it does not differ every time".into()), stages, program }
    });
    finding
}

/// Each has fewer calls, fetches or nodes that compute, so shrinking ends.
fn smaller_ones(program: &Program) -> impl Iterator<Item = Program> + use<> {
    let mut smaller = Vec::new();
    let mut add = |change: &dyn Fn(&mut Program)| {
        let mut changed = program.clone();
        change(&mut changed);
        prune(&mut changed);
        if weight(&changed) < weight(program) {
            smaller.push(changed);
        }
    };
    add(&|_| {});
    if program.mode == Mode::Threads {
        add(&|program| program.mode = Mode::Session);
    }
    for index in (0..program.calls.len()).filter(|_| program.calls.len() > 1) {
        add(&|program| {
            // What was to run before it still does.
            let removed = program.calls.remove(index);
            if let Some(next) = program.calls.get_mut(index) {
                next.before.splice(..0, removed.before);
            }
        });
    }
    for index in (0..program.fetches.len()).filter(|_| program.fetches.len() > 1) {
        add(&|program| drop(program.fetches.remove(index)));
    }
    let has_value = |id: NodeId| program.graph.dtype(id.into()).is_some_and(|dtype| !dtype.is_handle());
    let computed = program.graph.nodes().filter(|(id, node)| !node.inputs().is_empty() && has_value(*id));
    for (id, node) in computed {
        add(&|program| program.fetches = vec![node.name().to_string()]);
        add(&|program| cut(program, id));
    }
    smaller.into_iter()
}

fn weight(program: &Program) -> (usize, usize, usize, usize, bool) {
    let computed = program.graph.nodes().filter(|(_, node)| !node.inputs().is_empty()).count();
    (computed, program.graph.len(), program.calls.len(), program.fetches.len(), program.mode == Mode::Threads)
}

/// Feeds a node the values that it had, if it has one output and they can be fetched.
fn cut(program: &mut Program, id: NodeId) {
    let name = program.graph[id].name().to_string();
    let results = Program { fetches: vec![name.clone()], ..program.clone() }.run_as_written();
    let values: Vec<_> = results.into_iter().flatten().flatten().collect();
    let is_whole = values.len() == program.calls.len() && program.graph.output_count(id) == Ok(1);
    if !is_whole || program.fetches.contains(&name) {
        return;
    }
    let shape = values.iter().map(|value| PartialShape::from(value.shape())).reduce(|a, b| a.relax(&b));
    let input = Node::new("", "Placeholder").with("dtype", values[0].dtype()).with("shape", shape.unwrap_or_default());
    program.graph.set_inputs(id, &[]);
    program.graph.clear_controls(id);
    program.graph.redefine(id, input);
    for (call, value) in program.calls.iter_mut().zip(values) {
        call.feeds.push((name.clone(), value));
    }
}

/// Removes what no fetch needs, with the assignments to variables that are not read.
fn prune(program: &mut Program) {
    let graph = &mut program.graph;
    let fetches: Vec<NodeId> = program.fetches.iter().filter_map(|name| graph.find(name)).collect();
    let read = graph.needed_by(fetches.iter().copied(), |_| false);
    let variable_of = |name: &str| Some(graph[graph.find(name)?].inputs().first()?.node);
    for call in &mut program.calls {
        call.before.retain(|name| variable_of(name).is_some_and(|variable| read[variable.index()]));
    }

    let targets = program.calls.iter().flat_map(|call| &call.before).filter_map(|name| graph.find(name));
    let needed = graph.needed_by(targets.chain(fetches), |_| false);
    let unneeded: Vec<NodeId> = graph.ids().into_iter().filter(|id| !needed[id.index()]).collect();
    graph.remove(&unneeded);
    graph.library = graph.library.subset(graph.library.reachable_from(graph.nodes().map(|(_, node)| node))).into();
    for call in &mut program.calls {
        call.feeds.retain(|(name, _)| graph.find(name).is_some());
    }
}
