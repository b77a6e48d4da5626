//! What a run feeds, fetches and runs, and the part of the graph that this needs.

use hashbrown::HashMap;
use smallvec::SmallVec;
use tfgraph_functions::Body;
use tfgraph_graph_ir::{DType, Graph, NodeId, Output, Result, Role, invalid_argument, require, split_tensor_name};

/// What a run feeds, fetches and runs. A session compiles each request once, in whatever order it lists them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Request {
    pub(crate) feeds: SmallVec<[Output; 4]>,
    pub(crate) fetches: SmallVec<[Output; 4]>,
    pub(crate) targets: SmallVec<[NodeId; 2]>,
}

impl Request {
    /// A request for tensors and nodes of the session's graph.
    pub fn new(
        feeds: impl IntoIterator<Item = Output>,
        fetches: impl IntoIterator<Item = Output>,
        targets: impl IntoIterator<Item = NodeId>,
    ) -> Self {
        Self {
            feeds: feeds.into_iter().collect(),
            fetches: fetches.into_iter().collect(),
            targets: targets.into_iter().collect(),
        }
    }

    /// A request by names: `node` or `node:port`.
    pub fn named(graph: &Graph, feeds: &[&str], fetches: &[&str], targets: &[&str]) -> Result<Self> {
        let outputs = |names: &[&str]| names.iter().map(|name| graph.output_named(name)).collect::<Result<_>>();
        let targets = targets.iter().map(|name| graph.node_named(split_tensor_name(name).0)).collect::<Result<_>>()?;
        Ok(Self { feeds: outputs(feeds)?, fetches: outputs(fetches)?, targets })
    }

    /// The tensors that are fed.
    pub fn feeds(&self) -> &[Output] {
        &self.feeds
    }

    /// The tensors that are fetched.
    pub fn fetches(&self) -> &[Output] {
        &self.fetches
    }

    /// The nodes that are run for their effects.
    pub fn targets(&self) -> &[NodeId] {
        &self.targets
    }

    /// The nodes of the fetches, and the targets.
    pub(crate) fn roots(&self) -> impl Iterator<Item = NodeId> {
        self.fetches.iter().map(|fetch| fetch.node).chain(self.targets.iter().copied())
    }

    pub(crate) fn check(&self, graph: &Graph) -> Result<()> {
        let tensors = || self.feeds.iter().chain(&self.fetches);
        let mut nodes = tensors().map(|output| &output.node).chain(&self.targets);
        require!(nodes.all(|&id| graph.get(id).is_some()), "the run names a node that is not in the session's graph");
        require!(self.fetches.len() + self.targets.len() > 0, "Must specify at least one target to fetch or execute.");
        tensors().try_for_each(|&output| graph.check_output_in_range(output))
    }

    /// The nodes that the run needs, as a body whose arguments are the feeds, of these dtypes, and whose control
    /// results are the targets. Devices are dropped.
    pub(crate) fn extract(&self, graph: &Graph, feed_types: &[DType]) -> Result<Body> {
        self.check(graph)?;
        let mut body = Body::new(graph.without_nodes());
        let mut fed = HashMap::new();
        for (&feed, &dtype) in self.feeds.iter().zip(feed_types) {
            let name = graph.output_name(feed);
            require!(graph.dtype(feed).is_none_or(|declared| declared == dtype), "{}", wrong_dtype(graph, feed, dtype));
            let earlier =
                fed.insert(feed, body.add_arg(&format!("_feed/{}_{}", graph[feed.node].name(), feed.port), dtype));
            require!(earlier.is_none(), "Endpoint {name:?} fed more than once.");
        }
        if let Some(&both) = self.fetches.iter().find(|fetch| fed.contains_key(*fetch)) {
            return Err(invalid_argument!("{:?} is both fed and fetched.", graph.output_name(both)));
        }

        // A fed placeholder counts as having run.
        let is_replaced =
            |id: NodeId| graph[id].role() == Role::Input { has_default: false } && fed.contains_key(&id.output(0));
        let needed = graph.needed_by(self.roots(), |input| fed.contains_key(&input));
        let mut copies = vec![None; graph.id_bound()];
        let nodes: Vec<_> = graph.nodes().filter(|&(id, _)| needed[id.index()] && !is_replaced(id)).collect();
        for &(id, node) in &nodes {
            copies[id.index()] = Some(body.graph.add_unique(node.copy_as(node.name().clone()).on(None), &[]));
        }
        let copied = |output: Output| {
            fed.get(&output).copied().or_else(|| Some(Output { node: copies[output.node.index()]?, port: output.port }))
        };
        for (node, copy) in nodes.iter().filter_map(|&(id, node)| Some((node, copies[id.index()]?))) {
            require!(!matches!(node.op(), "_Arg" | "_Retval"), "{node} can only be part of a function");
            node.inputs()
                .iter()
                .filter_map(|&input| copied(input))
                .for_each(|input| body.graph.push_input(copy, input));
            node.controls()
                .iter()
                .filter_map(|control| copies[control.index()])
                .for_each(|before| body.graph.add_control(before, copy));
        }
        for (fetch, value) in self.fetches.iter().filter_map(|&fetch| Some((fetch, copied(fetch)?))) {
            // An op that we do not know is reported when the plan is compiled.
            body.add_result("_fetch", value, graph.dtype(fetch).unwrap_or(DType::Variant));
        }
        body.control_results = self.targets.iter().filter_map(|target| copies[target.index()]).collect();
        Ok(body)
    }
}

fn wrong_dtype(graph: &Graph, feed: Output, given: DType) -> String {
    let declared = graph.dtype(feed).map_or("another type", DType::name);
    format!("{:?} is {declared}, but is fed {given}", graph.output_name(feed))
}
