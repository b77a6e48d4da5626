//! Making the tensors within a graph's functions and loops ones that a run can feed and fetch.
//!
//! The calls on the way to such a tensor are inlined. Where a loop or a branch is in the way, it gets a [tap](taps).

mod callees;
mod names;
mod taps;
mod unfed;

use std::collections::BTreeSet;
use std::sync::Arc;

use hashbrown::HashMap;
use tfgraph_graph_ir::{Frames, Graph, NodeId, Output, Result, error, require, split_tensor_name};

use self::callees::Opener;
pub use self::callees::open_calls;
pub use self::names::NodeNames;
use self::names::Site;
use self::taps::{Tap, cross_loops, loops_around};
pub use self::unfed::skip_unfed;
use crate::Request;

/// How far into a graph a name may lead.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Depth {
    /// Into calls, which leaves a graph that stock TensorFlow runs.
    Calls,
    /// Into loops and branches too.
    Loops,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Access {
    Feed,
    Fetch,
}

/// Changes a graph, when a name needs it, so that it has a tensor for that name. Its nodes keep their ids.
#[derive(Debug)]
pub struct Exposer {
    depth: Depth,
    /// Of the graph as it was, from when a name was first missing.
    names: Option<(NodeNames, Opener)>,
    /// For each call that was inlined, the index of the first node that this added.
    opened: HashMap<NodeId, usize>,
    frames: Option<Frames>,
    exposed: HashMap<(String, Access), Output>,
    /// The nodes within which a tensor is fetched. No data edge leads from them to that fetch.
    tapped: Vec<NodeId>,
    has_changed: bool,
}

impl Exposer {
    /// For one graph, which every later call must be given.
    pub fn new(depth: Depth) -> Self {
        let (names, opened, frames, exposed) = Default::default();
        Self { depth, names, opened, frames, exposed, tapped: Vec::new(), has_changed: false }
    }

    /// The tensor to feed for a name. One that several nodes have means that which `outputs` need.
    pub fn feed(&mut self, graph: &mut Arc<Graph>, name: &str, outputs: &[NodeId]) -> Result<Output> {
        self.expose(graph, name, outputs, Access::Feed)
    }

    /// As [`feed`](Self::feed), the tensor to fetch. It may be the output 0 of a node that has none.
    pub fn fetch(&mut self, graph: &mut Arc<Graph>, name: &str, outputs: &[NodeId]) -> Result<Output> {
        self.expose(graph, name, outputs, Access::Fetch)
    }

    /// Ends the changes. `request` has all that will be fed, fetched and run; for [`Depth::Loops`], it then needs only
    /// the inputs that its tensors are computed from.
    pub fn finish(self, graph: &mut Arc<Graph>, mut request: Request) {
        // The readers of an inlined call were moved past the node that has its name, where they would miss a feed.
        let fed = self.exposed.iter().filter(|((_, access), _)| *access == Access::Feed).map(|(_, tensor)| *tensor);
        let mut fed_calls: Vec<_> = fed.filter(|tensor| self.opened.contains_key(&tensor.node)).collect();
        fed_calls.sort();
        for tensor in fed_calls {
            let graph = Arc::make_mut(graph);
            let result = graph[tensor.node].inputs()[tensor.port as usize];
            let readers: Vec<_> = graph.uses_of(result).filter(|reader| reader.node != tensor.node).collect();
            for reader in readers {
                graph.set_input(reader, tensor);
            }
        }
        if self.has_changed && self.depth == Depth::Loops {
            request.fetches.extend(self.tapped.iter().copied().map(Output::from));
            skip_unfed(Arc::make_mut(graph), &request);
            self.warn_of_idle_feeds(graph, &request);
        }
    }

    /// A key of another signature is often also the name of an argument of its function.
    fn warn_of_idle_feeds(&self, graph: &Graph, request: &Request) {
        let needed = graph.needed_by(request.roots(), |tensor| request.feeds.contains(&tensor));
        let is_idle = |tensor: Output| graph.uses_of(tensor).all(|reader| !needed[reader.node.index()]);
        let fed = self.exposed.iter().filter(|((_, access), _)| *access == Access::Feed);
        let inner = fed.filter(|((name, _), _)| graph.output_named(name).is_err());
        let idle: BTreeSet<_> = inner.filter(|(_, tensor)| is_idle(**tensor)).map(|((name, _), _)| name).collect();
        for name in idle {
            tracing::warn!("{name:?} is fed within a function, but nothing that is fetched depends on it");
        }
    }

    fn expose(&mut self, graph: &mut Arc<Graph>, name: &str, outputs: &[NodeId], access: Access) -> Result<Output> {
        let key = (name.to_owned(), access);
        if let Some(&tensor) = self.exposed.get(&key) {
            return Ok(tensor);
        }
        let (node, port) = split_tensor_name(name);
        let original = self.names.as_ref().map_or(&**graph, |(names, _)| &names.graph);
        let tensor = match original.find(node) {
            Some(node) => Output { node, port: port.unwrap_or(0) },
            None => self.expose_inner(graph, name, outputs, access)?,
        };
        if access == Access::Feed || port.is_some() || graph.output_count(tensor.node) != Ok(0) {
            graph.check_output(tensor)?;
        }
        let tensor = self.out_of_loops(graph, tensor, access)?;
        self.exposed.insert(key, tensor);
        Ok(tensor)
    }

    fn expose_inner(
        &mut self,
        graph: &mut Arc<Graph>,
        name: &str,
        outputs: &[NodeId],
        access: Access,
    ) -> Result<Output> {
        let (names, opener) = self.names.get_or_insert_with(|| {
            let names = NodeNames::new(graph);
            *graph = Arc::new(names.graph.clone());
            (names, Opener::new(Arc::make_mut(graph)))
        });
        let (node, port) = split_tensor_name(name);
        let port = port.unwrap_or(0);
        let needed = names.graph.needed_by(outputs.iter().copied(), |_| false);
        let found = names.find(node, |root| needed[root.index()])?;
        let graph = Arc::make_mut(graph);
        self.has_changed = true;
        self.frames = None;

        let way = &found.ways[0];
        let mut id = graph.node_named(&way[0].caller)?;
        for level in 0..way.len() {
            let first_new = graph.id_bound();
            if !self.opened.contains_key(&id) && opener.open(graph, id) {
                self.opened.insert(id, first_new);
            }
            let Some(&first_new) = self.opened.get(&id) else {
                require!(
                    self.depth == Depth::Loops,
                    "{name:?} is within {}, which stays whole in a file; name a tensor before or after it",
                    graph[id]
                );
                let ways: Vec<&[&Site]> = found.ways.iter().filter_map(|way| way.get(level..)).collect();
                if access == Access::Fetch {
                    self.tapped.push(id);
                }
                return Tap { name, node: found.node, port, access }.attach(graph, id, &ways);
            };
            let inner = way.get(level + 1).map_or(found.node, |site| &*site.caller);
            let inlined = format!("{}/{inner}", graph[id].name());
            id = graph.find(&inlined).filter(|id| id.index() >= first_new).ok_or_else(|| {
                error!(NotFound, "{name:?} cannot be reached, since another node is named {inlined:?} too")
            })?;
        }
        Ok(Output { node: id, port })
    }

    fn out_of_loops(&mut self, graph: &mut Arc<Graph>, tensor: Output, access: Access) -> Result<Output> {
        let has_no_output = graph.output_count(tensor.node) == Ok(0);
        if self.depth == Depth::Calls || graph[tensor.node].role().is_input() || has_no_output {
            return Ok(tensor);
        }
        if self.frames.is_none() {
            self.frames = Frames::analyze(graph).ok();
        }
        // A fault in the frames is for the run to report, if it needs that part.
        let loops = self.frames.as_ref().map(|frames| loops_around(graph, frames, tensor)).unwrap_or_default();
        if loops.is_empty() {
            return Ok(tensor);
        }
        self.has_changed = true;
        cross_loops(Arc::make_mut(graph), tensor, &loops, access)
    }
}
