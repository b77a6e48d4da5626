//! A run that is fed and fetched in stages.

use std::collections::BTreeSet;

use hashbrown::{HashMap, HashSet};
use tfgraph_graph_ir::{Graph, NodeId, Output, Result, Tensor, error, require};

use crate::{Request, RunOptions, Session};

/// A run that is fed and fetched in stages, and does each effect once.
///
/// A stage keeps the values that later ones read. What lies behind a `Switch` or `Enter` may have no value, so it is
/// computed again where needed, and a stage that would repeat an effect there is refused.
pub struct PartialRun {
    /// The session's graph, less the control edges from nodes that are done.
    graph: Graph,
    /// By node: whether the whole run needs it.
    planned: Vec<bool>,
    /// By node: whether its outputs are sure to be plain values, which can be kept.
    keepable: Vec<bool>,
    unfed: HashSet<Output>,
    unfetched: HashSet<Output>,
    unrun: HashSet<NodeId>,
    values: HashMap<Output, Tensor>,
    done: HashSet<NodeId>,
}

impl std::fmt::Debug for PartialRun {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("PartialRun").field("is_finished", &self.is_finished()).finish_non_exhaustive()
    }
}

impl PartialRun {
    /// Begins a run whose stages, together, make up `plan`.
    pub fn new(session: &Session, plan: &Request) -> Result<Self> {
        let graph = (*session.graph()).clone();
        plan.check(&graph)?;
        let unfed: HashSet<Output> = plan.feeds.iter().copied().collect();
        let planned = graph.needed_by(plan.roots(), |input| unfed.contains(&input));
        let mut certain = vec![false; graph.id_bound()];
        for id in graph.best_effort_order() {
            certain[id.index()] =
                graph[id].flow().is_none() && graph[id].predecessors().all(|before| certain[before.index()]);
        }
        let mut keepable = certain;
        for (id, _) in graph.nodes() {
            keepable[id.index()] &= graph.output_types(id).is_ok_and(|types| types.iter().all(|port| !port.is_ref));
        }
        let unfetched = plan.fetches.iter().copied().collect();
        let unrun = plan.targets.iter().copied().collect();
        Ok(Self { graph, planned, keepable, unfed, unfetched, unrun, values: HashMap::new(), done: HashSet::new() })
    }

    /// Whether all that was planned has been fed, fetched and run.
    pub fn is_finished(&self) -> bool {
        self.unfed.is_empty() && self.unfetched.is_empty() && self.unrun.is_empty()
    }

    /// Runs one stage in the session that began the run, with one value for each of the stage's feeds.
    pub fn resume(&mut self, session: &Session, stage: &Request, values: Vec<Tensor>) -> Result<Vec<Tensor>> {
        require!(
            stage.feeds.len() == values.len(),
            "{} values are given for {} feeds",
            values.len(),
            stage.feeds.len()
        );
        let is_open = stage.feeds.iter().all(|feed| self.unfed.contains(feed))
            && stage.fetches.iter().all(|fetch| self.unfetched.contains(fetch))
            && stage.targets.iter().all(|target| self.unrun.contains(target));
        require!(is_open, "a stage may only feed, fetch and run what was set up, and each thing only once");
        for (&feed, value) in stage.feeds.iter().zip(values) {
            self.unfed.remove(&feed);
            self.values.insert(feed, value);
        }
        let fetches = stage.fetches.iter().copied().filter(|fetch| !self.values.contains_key(fetch));
        let rest =
            Request::new([], fetches, stage.targets.iter().copied().filter(|target| !self.done.contains(target)));
        if rest.roots().next().is_some() {
            self.compute(session, &rest)?;
        }
        self.unfetched.retain(|fetch| !stage.fetches.contains(fetch));
        self.unrun.retain(|target| !stage.targets.contains(target));
        Ok(stage.fetches.iter().map(|fetch| self.values[fetch].clone()).collect())
    }

    fn compute(&mut self, session: &Session, rest: &Request) -> Result<()> {
        let graph = &self.graph;
        let needed =
            graph.needed_by(rest.roots(), |input| self.values.contains_key(&input) || self.unfed.contains(&input));
        let nodes: Vec<NodeId> = graph.ids().into_iter().filter(|id| needed[id.index()]).collect();
        let mut fetches: BTreeSet<Output> = rest.fetches.iter().copied().collect();
        for &id in &nodes {
            let node = &graph[id];
            if let Some(&missing) = node.inputs().iter().find(|input| self.unfed.contains(*input)) {
                return Err(error!(
                    InvalidArgument,
                    "{node} reads {:?}, which has not been fed yet",
                    graph.output_name(missing)
                ));
            }
            if self.done.contains(&id) && !node.is_pure() && node.flow().is_none() && !node.is_variable() {
                return Err(error!(Unimplemented, "{node} would run twice: fetch all that depends on it in one stage"));
            }
            if self.keepable[id.index()] {
                let is_later =
                    |user: NodeId| self.planned[user.index()] && !(needed[user.index()] && self.keepable[user.index()]);
                fetches
                    .extend(node.uses().iter().filter(|input| is_later(input.node)).map(|&input| graph.source(input)));
            }
        }
        fetches.extend(
            self.unfetched.iter().filter(|fetch| needed[fetch.node.index()] && self.keepable[fetch.node.index()]),
        );
        fetches.retain(|fetch| {
            !self.values.contains_key(fetch) && !self.unfed.contains(fetch) || rest.fetches.contains(fetch)
        });

        let (feeds, values): (Vec<Output>, Vec<Tensor>) =
            self.values.iter().map(|(feed, value)| (*feed, value.clone())).unzip();
        let request = Request::new(feeds, fetches.iter().copied(), rest.targets.iter().copied());
        self.values.extend(fetches.into_iter().zip(session.run_once_in(
            graph,
            &request,
            values,
            &RunOptions::default(),
        )?));
        for id in nodes {
            self.done.insert(id);
            if self.keepable[id.index()] {
                self.graph.clear_control_users(id);
            }
        }
        Ok(())
    }
}
