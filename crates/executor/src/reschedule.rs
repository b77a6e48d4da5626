//! Running independent nodes side by side, where a measured run shows that it pays.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::time::Duration;

use smallvec::SmallVec;
use tfgraph_graph_ir::{Graph, NodeId};

use crate::code::{Action, Code, Draft, NOWHERE, Step};

/// Several times what it costs to hand a node to another thread and move its data there.
pub(crate) const WORTH_A_THREAD: Duration = Duration::from_micros(40);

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
        let mut position = vec![0; graph.id_bound()];
        let (mut vertices, mut last_impure): (Vec<Vertex>, _) = (Vec::new(), None);
        for (index, &(id, step)) in steps_of.iter().enumerate() {
            position[id.index()] = index;
            let reads_variable =
                step.is_some_and(|step| draft.steps[step].inputs.iter().any(|input| input.reads_variable));
            let is_pure = graph[id].is_pure() && !reads_variable;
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

    /// Holds each slow, single-threaded kernel back until others like it are ready too. None if no two ever are.
    pub(crate) fn reschedule(self, is_slow: &[bool], threads: usize) -> Option<Code> {
        let Self { mut draft, mut vertices } = self;
        let steps = std::mem::take(&mut draft.steps);
        let sources = vertices.iter().enumerate().filter(|(_, vertex)| vertex.waits_for == 0);
        let mut ready: BinaryHeap<_> = sources.map(|(index, _)| Reverse(index)).collect();
        let (mut held, mut forked) = (Vec::new(), false);
        loop {
            let next = if held.len() < 2 * threads { ready.pop() } else { None };
            let batch = match next {
                Some(Reverse(index)) => {
                    let is_slow_kernel =
                        |step: usize| is_slow[step] && matches!(steps[step].action, Action::Kernel(..));
                    if vertices[index].is_pure && vertices[index].step.is_some_and(is_slow_kernel) {
                        held.push(index);
                        continue;
                    }
                    vec![index]
                }
                None if held.is_empty() => return forked.then(|| draft.link()),
                None => std::mem::take(&mut held),
            };
            if batch.len() > 1 {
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
