//! Which loop each node runs in.

use std::collections::VecDeque;

use hashbrown::HashMap;

use super::{Flow, Graph, NodeId};
use crate::{Error, Name, Result, invalid_argument};

/// A loop of dataflow control flow, or the root, which is outside all loops. A parent sorts before its children.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FrameId(u32);

impl FrameId {
    /// Outside all loops.
    pub const ROOT: Self = Self(0);

    /// The position in side tables, below [`Frames::count`].
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// The frame of every node. An Enter and an Exit both belong to the loop that they enter and leave.
#[derive(Clone, Debug)]
pub struct Frames {
    of_node: Vec<Option<FrameId>>,
    /// The parent and name of each frame.
    frames: Vec<(FrameId, Name)>,
}

impl Frames {
    /// Finds the frames. Missing inputs and cycles are tolerated; a node that is fed from two frames is not.
    pub fn analyze(graph: &Graph) -> Result<Self> {
        let mut this = Self { of_node: vec![None; graph.id_bound()], frames: vec![(FrameId::ROOT, Name::default())] };
        if !graph.nodes().any(|(_, node)| matches!(node.flow(), Some(Flow::Enter | Flow::Exit | Flow::NextIteration))) {
            return Ok(this);
        }
        let mut by_name = HashMap::new();
        let mut queue = VecDeque::new();
        let sources = graph.nodes().filter(|(_, node)| node.predecessors().next().is_none());
        queue.extend(sources.map(|(id, _)| (id, FrameId::ROOT, id)));
        // A cycle that no source reaches starts from its first node.
        let mut rest = graph.nodes().map(|(id, _)| id);
        loop {
            let unreached = || rest.find(|id| this.of_node[id.index()].is_none()).map(|id| (id, FrameId::ROOT, id));
            let Some((id, incoming, source)) = queue.pop_front().or_else(unreached) else { return Ok(this) };
            let node = &graph[id];
            let frame = if node.flow() == Some(Flow::Enter) {
                let name = Name::from(node.attr::<&str>("frame_name").unwrap_or_default());
                *by_name.entry((incoming, name.clone())).or_insert_with(|| {
                    this.frames.push((incoming, name));
                    FrameId(this.frames.len() as u32 - 1)
                })
            } else {
                incoming
            };
            match this.of_node[id.index()].replace(frame) {
                Some(earlier) if earlier == frame => continue,
                Some(earlier) => return Err(this.mismatch(graph, id, source, [earlier, frame])),
                None => {}
            }
            if frame == FrameId::ROOT && matches!(node.flow(), Some(Flow::Exit | Flow::NextIteration)) {
                return Err(invalid_argument!("{node} is outside any loop frame: no Enter leads to it"));
            }
            let outgoing = this.of_outputs(graph, id);
            queue.extend(node.successors().map(|successor| (successor, outgoing, id)));
        }
    }

    fn mismatch(&self, graph: &Graph, id: NodeId, source: NodeId, frames: [FrameId; 2]) -> Error {
        let [first, second] = frames.map(|frame| self.name(frame));
        let (node, source) = (&graph[id], graph[source].name());
        invalid_argument!("{node} has inputs from different frames: {source:?} is in {second:?}, another in {first:?}")
    }

    /// The number of frames, the root included.
    pub fn count(&self) -> usize {
        self.frames.len()
    }

    /// All frames, parents before their children.
    pub fn ids(&self) -> impl DoubleEndedIterator<Item = FrameId> + use<> {
        (0..self.frames.len() as u32).map(FrameId)
    }

    /// The frame of a node; the root for a node added since the analysis and not [`set`](Self::set).
    pub fn of(&self, id: NodeId) -> FrameId {
        self.of_node.get(id.index()).copied().flatten().unwrap_or(FrameId::ROOT)
    }

    /// The frame in which a node's outputs and control edges arrive.
    pub fn of_outputs(&self, graph: &Graph, id: NodeId) -> FrameId {
        if graph[id].flow() == Some(Flow::Exit) { self.parent(self.of(id)) } else { self.of(id) }
    }

    /// Records the frame of a node that was added or moved.
    pub fn set(&mut self, id: NodeId, frame: FrameId) {
        self.of_node.resize(self.of_node.len().max(id.index() + 1), None);
        self.of_node[id.index()] = Some(frame);
    }

    /// The enclosing frame; the root is its own parent.
    pub fn parent(&self, frame: FrameId) -> FrameId {
        self.frames[frame.index()].0
    }

    /// The `frame_name` of its Enter nodes.
    pub fn name(&self, frame: FrameId) -> &str {
        &self.frames[frame.index()].1
    }

    /// The loops around a node, outermost first.
    pub fn path(&self, id: NodeId) -> Vec<FrameId> {
        let outward = std::iter::successors(Some(self.of(id)), |&frame| Some(self.parent(frame)));
        let mut path: Vec<_> = outward.take_while(|&frame| frame != FrameId::ROOT).collect();
        path.reverse();
        path
    }
}
