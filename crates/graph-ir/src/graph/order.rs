//! Orders and reachability. Nothing here recurses.

use super::{Flow, Graph, NodeId, Output};
use crate::{Result, invalid_argument};

impl Graph {
    /// Whether the edge from `from` to `to` closes a loop.
    pub fn is_back_edge(&self, from: NodeId, to: NodeId) -> bool {
        self[from].flow() == Some(Flow::NextIteration) && self[to].flow() == Some(Flow::Merge)
    }

    /// Depth-first post-order, so a graph that is already sorted keeps its order. Also gives a node on a cycle.
    fn post_order(&self) -> (Vec<NodeId>, Option<NodeId>) {
        #[derive(Clone, Copy, PartialEq)]
        enum Visit {
            New,
            Open,
            Done,
        }
        let mut visits = vec![Visit::New; self.id_bound()];
        let (mut order, mut on_cycle) = (Vec::with_capacity(self.len()), None);
        let mut stack: Vec<(NodeId, usize)> = Vec::new();
        for (root, _) in self.nodes() {
            if visits[root.index()] == Visit::New {
                visits[root.index()] = Visit::Open;
                stack.push((root, 0));
            }
            while let Some((id, next)) = stack.last_mut() {
                let (inputs, controls) = (self[*id].inputs(), self[*id].controls());
                let source = inputs.get(*next).map(|input| input.node);
                let Some(source) = source.or_else(|| controls.get(*next - inputs.len()).copied()) else {
                    visits[id.index()] = Visit::Done;
                    order.push(*id);
                    stack.pop();
                    continue;
                };
                *next += 1;
                match visits[source.index()] {
                    Visit::Done => {}
                    _ if self.is_back_edge(source, *id) => {}
                    Visit::Open => on_cycle = on_cycle.or(Some(source)),
                    Visit::New => {
                        visits[source.index()] = Visit::Open;
                        stack.push((source, 0));
                    }
                }
            }
        }
        (order, on_cycle)
    }

    /// Every node after its predecessors, loop back edges aside. Any other cycle is an error.
    pub fn topological_order(&self) -> Result<Vec<NodeId>> {
        match self.post_order() {
            (order, None) => Ok(order),
            (_, Some(id)) => Err(invalid_argument!("{} is on a cycle that has no NextIteration", self[id])),
        }
    }

    /// As [`topological_order`](Self::topological_order), but a cycle is cut anywhere.
    pub fn best_effort_order(&self) -> Vec<NodeId> {
        self.post_order().0
    }

    /// For each [`NodeId::index`], whether the node is among `roots` or needed by them.
    /// Data edges that `is_cut` accepts are not followed.
    pub fn needed_by(&self, roots: impl IntoIterator<Item = NodeId>, is_cut: impl Fn(Output) -> bool) -> Vec<bool> {
        let mut needed = vec![false; self.id_bound()];
        let mut stack: Vec<_> = roots.into_iter().collect();
        while let Some(id) = stack.pop() {
            if !std::mem::replace(&mut needed[id.index()], true) {
                stack.extend(self[id].inputs().iter().filter(|&&input| !is_cut(input)).map(|input| input.node));
                stack.extend(self[id].controls());
            }
        }
        needed
    }

    /// Removes every node that `roots` do not need, and says how many went.
    pub fn retain_needed(&mut self, roots: impl IntoIterator<Item = NodeId>) -> usize {
        let needed = self.needed_by(roots, |_| false);
        let unneeded: Vec<_> = self.nodes().map(|(id, _)| id).filter(|id| !needed[id.index()]).collect();
        self.remove(&unneeded);
        unneeded.len()
    }

    /// A copy whose nodes were created in topological order, with new ids.
    #[must_use]
    pub fn sorted(&self) -> Self {
        let order = self.best_effort_order();
        let mut new_ids = vec![NodeId(0); self.id_bound()];
        let mut sorted = self.without_nodes();
        for &id in &order {
            new_ids[id.index()] = sorted.insert(self[id].copy_as(self[id].name().clone()), &[]);
        }
        for &id in &order {
            for input in self[id].inputs() {
                sorted.push_input(new_ids[id.index()], Output { node: new_ids[input.node.index()], port: input.port });
            }
            for control in self[id].controls() {
                sorted.add_control(new_ids[control.index()], new_ids[id.index()]);
            }
        }
        sorted
    }
}
