//! Which dependencies carry more than a value.

use tfgraph_functions::{Purity, Runtime};
use tfgraph_graph_ir::{Flow, FrameId, Frames, Graph, Node, NodeId, Output, Result};

use crate::Item;

/// For each node, whether waiting for it can be observed, and the loop that it is in.
///
/// A node that is neither conditional nor after state is always live and has nothing but arithmetic before it, so
/// a control edge from it means nothing.
pub struct Guards {
    runtime: Runtime,
    frames: Frames,
    flags: Vec<Flags>,
}

impl std::fmt::Debug for Guards {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Guards").finish_non_exhaustive()
    }
}

#[derive(Clone, Copy, Default)]
struct Flags {
    conditional: bool,
    after_state: bool,
}

impl Guards {
    /// Marks an `_Arg` that may arrive after its function has started. TensorFlow inlines functions without making
    /// them wait for all their inputs, so there a dependency on an argument can order effects.
    pub const LATE_ARGUMENT: &str = "_late";

    /// Analyses a graph, given its nodes in topological order. Fails if its frames are malformed.
    pub fn new(graph: &Graph, order: &[NodeId]) -> Result<Self> {
        let flags = vec![Flags::default(); graph.id_bound()];
        let mut guards = Self { runtime: Runtime::new(graph), frames: Frames::analyze(graph)?, flags };
        order.iter().for_each(|&id| guards.update(graph, id));
        Ok(guards)
    }

    /// Works out a node's flags from those of its predecessors.
    pub fn update(&mut self, graph: &Graph, id: NodeId) {
        let node = &graph[id];
        // State can reach a loop's Merge through its back edge, which the order has not seen yet.
        let after_state = node.flow() == Some(Flow::Enter)
            || self.purity(node) > Purity::Pure
            || node.op() == "_Arg" && node.attrs.get(Self::LATE_ARGUMENT).is_some();
        let own = Flags { conditional: node.flow().is_some(), after_state };
        self.flags.resize(graph.id_bound(), Flags::default());
        self.flags[id.index()] = node.predecessors().map(|source| self.flags[source.index()]).fold(own, |a, b| Flags {
            conditional: a.conditional || b.conditional,
            after_state: a.after_state || b.after_state,
        });
    }

    /// Takes in a new node that runs in the same frame as `sibling`.
    pub(crate) fn adopt(&mut self, graph: &Graph, id: NodeId, sibling: NodeId) {
        self.frames.set(id, self.frames.of_outputs(graph, sibling));
        self.update(graph, id);
    }

    /// What running a node can do to state.
    pub fn purity(&self, node: &Node) -> Purity {
        self.runtime.purity(node)
    }

    /// The frames.
    pub fn frames(&self) -> &Frames {
        &self.frames
    }

    /// Whether dataflow control flow comes before the node, so that it may be dead.
    pub fn is_conditional(&self, id: NodeId) -> bool {
        self.flags[id.index()].conditional
    }

    /// Whether a control edge from the node could be observed.
    pub fn matters(&self, id: NodeId) -> bool {
        self.flags[id.index()].conditional || self.flags[id.index()].after_state
    }

    /// Whether the node is inside a loop of dataflow control flow.
    pub(crate) fn is_in_loop(&self, id: NodeId) -> bool {
        self.frames.of(id) != FrameId::ROOT
    }

    /// A node, other than `avoid`, from which a control edge means what reading `output` does.
    ///
    /// A Switch is live when only one of its outputs is, and a control edge from a fed node would make it run.
    pub fn anchor(&mut self, item: &mut Item, output: Output, avoid: NodeId) -> NodeId {
        let first_new = item.graph.id_bound();
        let anchor = Self::plain_anchor(item, output, avoid);
        if anchor.index() >= first_new {
            self.adopt(&item.graph, anchor, output.node);
        }
        anchor
    }

    /// As [`anchor`](Self::anchor), for a pass that keeps no analysis up to date.
    pub fn plain_anchor(item: &mut Item, output: Output, avoid: NodeId) -> NodeId {
        const USES_SEARCHED: usize = 16;
        let (graph, producer) = (&item.graph, &item.graph[output.node]);
        if producer.flow() != Some(Flow::Switch) && !item.has_fed_output(output.node) {
            return output.node;
        }
        let mut readers =
            producer.uses().iter().rev().take(USES_SEARCHED).filter(|&&input| graph.source(input) == output);
        let is_anchor = |id: NodeId| {
            id != avoid && graph[id].op() == "Identity" && graph[id].controls().is_empty() && !item.has_fed_output(id)
        };
        if let Some(reader) = readers.find(|input| is_anchor(input.node)) {
            return reader.node;
        }
        let node =
            Node::new(format!("{}/anchor_{}", producer.name(), output.port), "Identity").on(producer.device.clone());
        let node = graph.with_inferred_attrs(node, &[output]);
        item.graph.add_unique(node, &[output])
    }
}
