//! The order in which nodes run, with each loop of dataflow control flow in one piece.

use tfgraph_graph_ir::{Flow, FrameId, Frames, Graph, NodeId, Result, invalid_argument, require};

/// A loop's Enter nodes come right before its `Start`, and its NextIteration nodes right before its `End`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Item {
    Node(NodeId),
    Start(FrameId),
    End(FrameId),
}

/// The nodes of one loop, by their part in it.
#[derive(Clone, Default)]
pub(crate) struct Loop {
    pub(crate) enters: Vec<NodeId>,
    pub(crate) exits: Vec<NodeId>,
    pub(crate) next_iterations: Vec<NodeId>,
    /// The other nodes and the Exits, and the Enters of the loops nested in it.
    body: Vec<NodeId>,
}

pub(crate) struct Layout {
    pub(crate) items: Vec<Item>,
    pub(crate) loops: Vec<Loop>,
}

enum Todo {
    Visit(Unit),
    Finish(Unit),
    Emit(Item),
}

/// What is ordered within a frame: a node, or a whole nested loop.
#[derive(Clone, Copy)]
enum Unit {
    Node(NodeId),
    Loop(FrameId),
}

impl Layout {
    /// Keeps the order of creation as far as edges allow: that is the order that the graph's author had in mind,
    /// and it uses a value soon after making it.
    pub(crate) fn of(graph: &Graph, frames: &Frames) -> Result<Self> {
        let mut loops = vec![Loop::default(); frames.count()];
        for (id, node) in graph.nodes() {
            let frame = frames.of(id);
            match node.flow() {
                Some(Flow::Enter) => {
                    loops[frame.index()].enters.push(id);
                    loops[frames.parent(frame).index()].body.push(id);
                }
                Some(Flow::NextIteration) => {
                    let only_merges = node.uses().iter().all(|input| graph[input.node].flow() == Some(Flow::Merge));
                    require!(only_merges && node.control_users().len() == 0, "{node} must lead only to Merge nodes");
                    loops[frame.index()].next_iterations.push(id);
                }
                flow => {
                    loops[frame.index()].exits.extend((flow == Some(Flow::Exit)).then_some(id));
                    loops[frame.index()].body.push(id);
                }
            }
        }

        let member =
            |id: NodeId| if graph[id].flow() == Some(Flow::Enter) { Unit::Loop(frames.of(id)) } else { Unit::Node(id) };
        let needs = |id: NodeId| {
            graph[id].predecessors().filter_map(|source| match graph[source].flow() {
                Some(Flow::Enter | Flow::NextIteration) => None,
                Some(Flow::Exit) => Some(Unit::Loop(frames.of(source))),
                _ => Some(Unit::Node(source)),
            })
        };
        let index = |unit| match unit {
            Unit::Node(id) => id.index(),
            Unit::Loop(frame) => graph.id_bound() + frame.index(),
        };
        let members = |frame: FrameId| loops[frame.index()].body.iter().rev().map(|&id| Todo::Visit(member(id)));
        let mut is_open: Vec<Option<bool>> = vec![None; graph.id_bound() + frames.count()];
        let (mut items, mut stack) = (Vec::with_capacity(graph.len()), Vec::from_iter(members(FrameId::ROOT)));
        while let Some(todo) = stack.pop() {
            match todo {
                Todo::Emit(item) => items.push(item),
                Todo::Visit(unit) => match (is_open[index(unit)], unit) {
                    (Some(false), _) => {}
                    (Some(true), Unit::Node(id)) => {
                        return Err(invalid_argument!("{} is on a cycle that has no NextIteration", graph[id]));
                    }
                    (Some(true), Unit::Loop(frame)) => {
                        let (name, enter) = (frames.name(frame), &graph[loops[frame.index()].enters[0]]);
                        return Err(invalid_argument!("loop frame {name:?}, entered by {enter}, needs its own result"));
                    }
                    (None, _) => {
                        is_open[index(unit)] = Some(true);
                        stack.push(Todo::Finish(unit));
                        let first = stack.len();
                        match unit {
                            Unit::Node(id) => stack.extend(needs(id).map(Todo::Visit)),
                            Unit::Loop(frame) => {
                                stack.extend(
                                    loops[frame.index()].enters.iter().flat_map(|&id| needs(id)).map(Todo::Visit),
                                );
                            }
                        }
                        stack[first..].reverse();
                    }
                },
                Todo::Finish(unit) => {
                    is_open[index(unit)] = Some(false);
                    match unit {
                        Unit::Node(id) => items.push(Item::Node(id)),
                        Unit::Loop(frame) => {
                            let parts = &loops[frame.index()];
                            items.extend(parts.enters.iter().map(|&id| Item::Node(id)).chain([Item::Start(frame)]));
                            stack.push(Todo::Emit(Item::End(frame)));
                            stack.extend(parts.next_iterations.iter().rev().map(|&id| Todo::Emit(Item::Node(id))));
                            stack.extend(members(frame));
                        }
                    }
                }
            }
        }
        Ok(Self { items, loops })
    }
}
