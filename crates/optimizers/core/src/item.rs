//! A graph together with what must survive its optimization.

use std::sync::Arc;

use hashbrown::HashSet;
use tfgraph_graph_ir::{Evaluator, Fact, Function, Graph, NodeId, Output, PartialShape, Shapes};

/// A graph to optimize. Nodes that are fed, fetched or kept keep their names and their meaning.
#[derive(Clone, Debug)]
pub struct Item {
    /// The graph. An edit must not change the value of any tensor that remains, unless it calls
    /// [`forget_shapes`](Self::forget_shapes).
    pub graph: Graph,
    feeds: HashSet<Output>,
    fetches: HashSet<Output>,
    fed_nodes: HashSet<NodeId>,
    preserved: HashSet<NodeId>,
    has_roots: bool,
    kept_functions: Vec<Arc<Function>>,
    pub(crate) shapes: Option<Shapes>,
}

impl Item {
    /// A graph with nothing to preserve yet. Without a fetch or kept node, no node goes for being unneeded.
    pub fn new(graph: Graph) -> Self {
        let (feeds, fetches, fed_nodes, preserved) = Default::default();
        Self { graph, feeds, fetches, fed_nodes, preserved, has_roots: false, kept_functions: Vec::new(), shapes: None }
    }

    /// Says that a run may feed this tensor, or may not.
    pub fn feed(&mut self, output: Output) {
        self.feeds.insert(output);
        self.fed_nodes.insert(output.node);
        self.preserved.insert(output.node);
        self.shapes = None;
    }

    /// Says that a run may fetch this tensor.
    pub fn fetch(&mut self, output: Output) {
        self.fetches.insert(output);
        self.keep(output.node);
    }

    /// Says that a run may have this node as a target.
    pub fn keep(&mut self, id: NodeId) {
        self.preserved.insert(id);
        self.has_roots = true;
    }

    /// Says that something outside the graph calls this function, so it and all that it reaches stay as they are.
    pub fn keep_function(&mut self, name: &str) {
        self.kept_functions.extend(self.graph.library.get(name).cloned());
    }

    /// The functions that were named to [`keep_function`](Self::keep_function).
    pub fn kept_functions(&self) -> &[Arc<Function>] {
        &self.kept_functions
    }

    /// Whether a run may feed this tensor.
    pub fn is_fed(&self, output: Output) -> bool {
        !self.feeds.is_empty() && self.feeds.contains(&output)
    }

    /// Whether a run may feed any output of this node.
    pub fn has_fed_output(&self, id: NodeId) -> bool {
        !self.fed_nodes.is_empty() && self.fed_nodes.contains(&id)
    }

    /// Whether a run may fetch this tensor.
    pub fn is_fetched(&self, output: Output) -> bool {
        self.fetches.contains(&output)
    }

    /// Whether the node is fed, fetched or kept.
    pub fn is_preserved(&self, id: NodeId) -> bool {
        self.preserved.contains(&id)
    }

    /// Whether anything is fetched or kept. If not, any node might be.
    pub fn has_roots(&self) -> bool {
        self.has_roots
    }

    /// Removes the nodes that no preserved node needs, and says how many went.
    pub fn prune(&mut self) -> usize {
        if !self.has_roots {
            return 0;
        }
        let needed = self.graph.needed_by(self.preserved.iter().copied(), |_| false);
        let unneeded: Vec<_> = self.graph.nodes().map(|(id, _)| id).filter(|id| !needed[id.index()]).collect();
        self.remove(&unneeded);
        unneeded.len()
    }

    /// Removes nodes whose outputs no other node reads.
    pub fn remove(&mut self, ids: &[NodeId]) {
        self.graph.remove(ids);
        ids.iter().for_each(|&id| self.forget(id));
    }

    /// Drops what is known of a node that was removed from the graph directly.
    pub fn forget(&mut self, id: NodeId) {
        self.shapes.iter_mut().for_each(|shapes| shapes.forget(id));
    }

    /// Makes the next pass infer all shapes afresh.
    pub fn forget_shapes(&mut self) {
        self.shapes = None;
    }

    /// The graph and what is known of its tensors. Of a fed one, only a placeholder's declared shape is.
    pub fn with_shapes(&mut self, evaluator: &dyn Evaluator) -> (&Self, &Shapes) {
        if self.shapes.is_none() {
            let mut shapes = Shapes::default();
            for &feed in &self.feeds {
                let node = &self.graph[feed.node];
                let declared = if node.role().is_input() { node.attr("shape").ok() } else { None };
                shapes.assume(feed, Fact::from(declared.unwrap_or_else(PartialShape::unknown)));
            }
            shapes.infer_all(&self.graph, Some(evaluator));
            self.shapes = Some(shapes);
        }
        (self, self.shapes.as_ref().expect("just inferred"))
    }
}
