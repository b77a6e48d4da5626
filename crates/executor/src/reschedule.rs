//! Running independent nodes side by side, where a measured run shows that it pays.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::time::Duration;

use smallvec::SmallVec;
use tfgraph_graph_ir::{Graph, NodeId};

use crate::code::{Action, Code, Draft, NOWHERE, Step};
use crate::mapping::{is_reader, only_computes};

/// Several times what it costs to hand a node to another thread and move its data there.
const WORTH_A_THREAD: Duration = Duration::from_micros(40);
/// Many nodes this slow are worth a thread together, as the look-ups of a model with many features are.
const WORTH_HOLDING: Duration = Duration::from_micros(2);
/// The outputs of all held nodes are alive at once.
const MOST_HELD: usize = 64;

/// Straight-line code with the order that its steps must keep.
pub(crate) struct Reorderable {
    draft: Draft,
    /// One for each node, in the order of the code.
    vertices: Vec<Vertex>,
}

#[derive(Default)]
struct Vertex {
    step: Option<usize>,
    is_pure: bool,
    waits_for: usize,
    successors: SmallVec<[u32; 4]>,
}

impl Reorderable {
    /// `steps_of` lists every node, with its step if it has one. Code with control flow or no branches gives none.
    pub(crate) fn new(graph: &Graph, draft: &Draft, steps_of: &[(NodeId, Option<usize>)]) -> Option<Self> {
        if !draft.steps.iter().all(|step| matches!(step.action, Action::Kernel(..) | Action::Move | Action::Call(..))) {
            return None;
        }
        let has_writer = !only_computes(graph);
        let mut position = vec![0; graph.id_bound()];
        let mut vertices: Vec<Vertex> = Vec::new();
        let mut last_impure = None;
        for (index, &(id, step)) in steps_of.iter().enumerate() {
            position[id.index()] = index;
            let reads_variable =
                step.is_some_and(|step| draft.steps[step].inputs.iter().any(|input| input.reads_variable));
            let is_pure = graph[id].is_pure() && !reads_variable || is_reader(&graph[id]) && !has_writer;
            // Unordered reads and writes race in TensorFlow; here they keep their order from run to run.
            let earlier = if is_pure { None } else { last_impure.replace(index) };
            let mut waits_for = 0;
            for source in graph[id].predecessors().map(|source| position[source.index()]).chain(earlier) {
                vertices[source].successors.push(index as u32);
                waits_for += 1;
            }
            vertices.push(Vertex { step, is_pure, waits_for, successors: SmallVec::new() });
        }
        Some(Self { draft: draft.clone(), vertices })
    }

    /// Holds each slow, single-threaded kernel back until others like it are ready too. None if that never pays.
    ///
    /// `times` has each step's, or zero if it shared its own work.
    pub(crate) fn reschedule(self, times: &[Duration], threads: usize) -> Option<Code> {
        let Self { mut draft, mut vertices } = self;
        let steps = std::mem::take(&mut draft.steps);
        let sources = vertices.iter().enumerate().filter(|(_, vertex)| vertex.waits_for == 0);
        let mut ready: BinaryHeap<_> = sources.map(|(index, _)| Reverse(index)).collect();
        let (mut held, mut forked) = (Vec::new(), false);
        let time_of = |vertex: &Vertex| vertex.step.map_or(Duration::ZERO, |step| times[step]);
        let mut held_time = Duration::ZERO;
        loop {
            let is_enough = held.len() >= 2 * threads && held_time >= WORTH_A_THREAD * 8 * threads as u32;
            let next = if is_enough || held.len() >= MOST_HELD.max(2 * threads) { None } else { ready.pop() };
            let (batch, saved) = match next {
                Some(Reverse(index)) if vertices[index].is_pure && time_of(&vertices[index]) > WORTH_HOLDING => {
                    held.push(index);
                    held_time += time_of(&vertices[index]);
                    continue;
                }
                Some(Reverse(index)) => (vec![index], Duration::ZERO),
                None if held.is_empty() => return forked.then(|| draft.link()),
                None => {
                    let longest = held.iter().map(|&index| time_of(&vertices[index])).max().unwrap_or_default();
                    (std::mem::take(&mut held), std::mem::take(&mut held_time) - longest)
                }
            };
            if saved > WORTH_A_THREAD {
                forked = true;
                let (inputs, guards, outputs) = Default::default();
                let action = Action::Fork(batch.len() as u32);
                draft.steps.push(Step { action, inputs, guards, outputs, token: NOWHERE, node: 0 });
            }
            for index in batch {
                draft.steps.extend(vertices[index].step.map(|step| steps[step].clone()));
                for successor in std::mem::take(&mut vertices[index].successors) {
                    vertices[successor as usize].waits_for -= 1;
                    if vertices[successor as usize].waits_for == 0 {
                        ready.push(Reverse(successor as usize));
                    }
                }
            }
        }
    }
}
