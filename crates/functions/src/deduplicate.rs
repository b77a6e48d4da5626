//! Merging nodes that compute the same.

use std::hash::{BuildHasher, Hash, Hasher};

use hashbrown::hash_table::Entry;
use hashbrown::{DefaultHashBuilder, HashTable};
use tfgraph_graph_ir::{AttrValue, Flow, Graph, Name, Node, NodeId, Output};

use crate::{Purity, Runtime};

/// How free [`deduplicate`] is with a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Protection {
    /// It may go, or take the name of an older twin.
    None,
    /// It stays as it is, but may stand in for others.
    Kept,
    /// It takes no part, as its value may be replaced.
    Isolated,
}

/// Merges pure nodes that have the same op, attributes, device, inputs and control inputs. The older name lives on.
/// Gives the nodes that went, with the name of each one's twin.
pub fn deduplicate(graph: &mut Graph, protection: impl Fn(NodeId) -> Protection) -> Vec<(NodeId, Name)> {
    let (runtime, hasher) = (Runtime::new(graph), DefaultHashBuilder::default());
    let mut seen = HashTable::<(u64, NodeId, NodeId)>::with_capacity(graph.len());
    let mut merged = Vec::new();
    for id in graph.best_effort_order() {
        let node = &graph[id];
        let is_mergeable = !matches!(node.op(), "_Arg" | "_Retval")
            && !node.role().is_input()
            && matches!(node.flow(), None | Some(Flow::Switch | Flow::Enter))
            && runtime.purity(node) == Purity::Pure;
        if !is_mergeable || protection(id) == Protection::Isolated {
            continue;
        }
        let (key, mut state) = (Key::of(node), hasher.build_hasher());
        key.hash(&mut state);
        let hash = state.finish();
        match seen.entry(hash, |&(other, twin, _)| other == hash && Key::of(&graph[twin]) == key, |entry| entry.0) {
            Entry::Vacant(entry) => drop(entry.insert((hash, id, id))),
            Entry::Occupied(_) if protection(id) == Protection::Kept => {}
            Entry::Occupied(mut entry) => {
                let ((_, twin, oldest), name) = (entry.get_mut(), node.name().clone());
                graph.redirect_uses(id, |port| Some(Output { node: *twin, port }));
                graph.redirect_control_users(id, *twin);
                graph.remove(&[id]);
                if id < *oldest && protection(*twin) == Protection::None {
                    graph.rename(*twin, &name);
                    *oldest = id;
                }
                merged.push((id, graph[*twin].name().clone()));
            }
        }
    }
    merged
}

#[derive(PartialEq, Eq, Hash)]
struct Key<'a> {
    op: &'a str,
    device: Option<&'a str>,
    attrs: Vec<(&'a Name, &'a AttrValue)>,
    inputs: Vec<Output>,
    controls: Vec<NodeId>,
}

impl<'a> Key<'a> {
    fn of(node: &'a Node) -> Self {
        let (mut inputs, mut controls) = (node.inputs().to_vec(), node.controls().to_vec());
        // The order of a longer sum decides its rounding.
        if inputs.len() == 2 && node.registered_op().is_some_and(|op| op.signature().is_commutative) {
            inputs.sort_unstable();
        }
        controls.sort_unstable();
        let attrs =
            node.non_default_attrs().filter(|(name, _)| !matches!(&***name, "_output_shapes" | "_class")).collect();
        Self { op: node.op(), device: node.device.as_deref(), attrs, inputs, controls }
    }
}
