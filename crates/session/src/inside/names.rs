//! What the nodes within functions are called from outside.
//!
//! A node's full name is that of each call, loop or branch that leads to it and then its own, with `/` between them,
//! as inlining would name it. The leading parts may be left out, or replaced by the name of the node's function.

use std::iter::successors;
use std::sync::Arc;

use hashbrown::{HashMap, HashSet};
use tfgraph_graph_ir::{Error, Function, Graph, Name, Node, NodeId, Result, Role, error, invalid_argument, suggestion};

use super::callees::{MAX_DEPTH, funcs_of};
use crate::lowering::lower_reached;

/// Recursive functions, and those that each call the next one twice, have no end of names.
const MAX_SITES: usize = 50_000;
const CHOICES_SHOWN: usize = 8;

/// One way to reach a function.
#[derive(Debug)]
pub(super) struct Site {
    /// The node that runs the function.
    pub(super) caller: Name,
    /// Which of that node's functions it is.
    pub(super) position: usize,
    is_loop: bool,
    function: Arc<Function>,
    /// The caller's full name.
    prefix: String,
    /// The site of the function that the caller is in.
    parent: Option<usize>,
    depth: usize,
    /// The graph's own node that leads here.
    root: NodeId,
}

/// A node within a function.
#[derive(Debug)]
pub(super) struct Found<'a> {
    /// The sites that lead to it, outermost first. There are several ways if several branches have such a node.
    pub(super) ways: Vec<Vec<&'a Site>>,
    pub(super) node: &'a str,
}

/// The names of a graph's nodes and of those that its nodes run.
#[derive(Debug)]
pub struct NodeNames {
    /// With the ops that a session translates already translated, since their parts have names too.
    pub(super) graph: Graph,
    sites: Vec<Site>,
    by_prefix: HashMap<String, Vec<usize>>,
    /// The nodes, arguments and results of each function.
    members: HashMap<Name, HashSet<Name>>,
}

impl NodeNames {
    /// Takes time in proportion to the graph and its functions.
    pub fn new(graph: &Graph) -> Self {
        let mut graph = graph.clone();
        // A node that cannot be translated is for the run that needs it to report.
        lower_reached(&mut graph);

        let sites = Site::all_in(&graph);

        let mut by_prefix = HashMap::<String, Vec<usize>>::new();
        let mut members = HashMap::new();
        for (index, site) in sites.iter().enumerate() {
            by_prefix.entry(site.prefix.clone()).or_default().push(index);
            members
                .entry(site.function.name().clone())
                .or_insert_with(|| members_of(&site.function).cloned().collect());
        }
        Self { graph, sites, by_prefix, members }
    }

    /// Whether this is the full name of a node.
    pub fn has(&self, name: &str) -> bool {
        self.graph.find(name).is_some() || self.by_full_name(name).is_some()
    }

    /// The full name of the node that an optimized graph's node is, or was made for. A rule names what it adds by
    /// appending to the name of what it replaces.
    pub fn origin<'a>(&self, path: &'a str) -> Option<&'a str> {
        let shortened = |separator| successors(Some(path), move |name: &&'a str| Some(name.rsplit_once(separator)?.0));
        shortened('/').chain(shortened('_').take(2)).find(|name| self.has(name))
    }

    fn holds(&self, site: usize, node: &str) -> bool {
        self.members[self.sites[site].function.name()].contains(node)
    }

    fn by_full_name<'a>(&self, name: &'a str) -> Option<(Vec<usize>, &'a str)> {
        splits(name).find_map(|(prefix, node)| {
            let sites: Vec<_> =
                self.by_prefix.get(prefix)?.iter().copied().filter(|&site| self.holds(site, node)).collect();
            (!sites.is_empty()).then_some((sites, node))
        })
    }

    /// The node within a function that a name stands for. Of several, those count that `is_likely` leads to.
    pub(super) fn find<'a>(&'a self, name: &'a str, is_likely: impl Fn(NodeId) -> bool) -> Result<Found<'a>> {
        if let Some((sites, node)) = self.by_full_name(name) {
            return Ok(self.found(sites, node));
        }
        let mut matches = Vec::new();
        for (index, site) in self.sites.iter().enumerate() {
            let leads_here = |start: &str| start == &**site.function.name() || self.ends_with_calls(index, start);
            let nodes = splits(name).filter(|&(start, _)| leads_here(start)).map(|(_, node)| node);
            matches.extend(nodes.chain([name]).find(|node| self.holds(index, node)).map(|node| (index, node)));
        }
        if matches.iter().any(|&(site, _)| is_likely(self.sites[site].root)) {
            matches.retain(|&(site, _)| is_likely(self.sites[site].root));
        }

        let mut choices: Vec<_> =
            matches.iter().map(|&(site, node)| format!("{}/{node}", self.sites[site].prefix)).collect();
        choices.dedup();
        match choices.len() {
            0 => Err(self.not_found(name)),
            1 => Ok(self.found(matches.iter().map(|&(site, _)| site).collect(), matches[0].1)),
            count => {
                let message = invalid_argument!("{name:?} could be any of {count} nodes; give its full name, such as");
                Err(choices.iter().take(CHOICES_SHOWN).fold(message, |error, choice| error.at(choice)))
            }
        }
    }

    /// Whether `names` are those of the last few nodes that lead to a site.
    fn ends_with_calls(&self, site: usize, names: &str) -> bool {
        let Some(before) = self.sites[site].prefix.strip_suffix(names) else { return false };
        self.outward(site).any(|outer| outer.prefix.len() + 1 == before.len())
    }

    fn outward(&self, site: usize) -> impl Iterator<Item = &Site> {
        successors(Some(&self.sites[site]), |site| Some(&self.sites[site.parent?]))
    }

    fn found<'a>(&'a self, mut sites: Vec<usize>, node: &'a str) -> Found<'a> {
        // A loop's body comes first, and hides what has the same name in its condition.
        if self.sites[sites[0]].is_loop {
            sites.truncate(1);
        }
        let way = |site| {
            let mut way: Vec<_> = self.outward(site).collect();
            way.reverse();
            way
        };
        Found { ways: sites.into_iter().map(way).collect(), node }
    }

    fn not_found(&self, name: &str) -> Error {
        let holds_it = |function: &&Arc<Function>| {
            let node = name.strip_prefix(&format!("{}/", function.name())).unwrap_or(name);
            members_of(function).any(|member| **member == *node)
        };
        if let Some(function) = self.graph.library.functions().find(holds_it) {
            return error!(NotFound, "{name:?} is in the function {:?}, which the graph never calls", function.name());
        }
        let outer = self.graph.nodes().map(|(_, node)| &**node.name());
        let mut hint = suggestion(name, outer.chain(self.members.values().flatten().map(|member| &**member)));
        for (prefix, node) in splits(name) {
            let sites = self.by_prefix.get(prefix).into_iter().flatten();
            let members = sites.flat_map(|&site| members_of(&self.sites[site].function)).map(|member| &**member);
            if let Some(nearest) = suggestion(node, members).split_once('"') {
                hint = format!("{}\"{prefix}/{}", nearest.0, nearest.1);
            }
        }
        let ending = format!("/{name}");
        if let Some((_, node)) = self.graph.nodes().find(|(_, node)| node.name().ends_with(&ending)) {
            hint = format!("; did you mean {:?}?", node.name());
        }
        error!(NotFound, "the graph has no node {name:?}{hint}")
    }
}

impl Site {
    /// Every way to reach a function, the shortest first, up to the limits.
    fn all_in(graph: &Graph) -> Vec<Self> {
        let mut sites = Vec::new();
        for (id, node) in graph.nodes() {
            sites.extend(Self::all_of(graph, node, id, None));
        }

        // For each function, the positions of its nodes that run functions.
        let mut callers = HashMap::<Name, Vec<usize>>::new();
        let mut next = 0;
        while next < sites.len() && sites.len() < MAX_SITES && sites[next].depth < MAX_DEPTH {
            let function = sites[next].function.clone();
            let runs_one = |&index: &usize| !funcs_of(&graph.library, &function.body[index].node).is_empty();
            let entry = callers.entry(function.name().clone());
            let indices = entry.or_insert_with(|| (0..function.body.len()).filter(runs_one).collect());
            for &index in indices.iter() {
                let outer = &sites[next];
                let inner = Self::all_of(graph, &function.body[index].node, outer.root, Some((next, outer)));
                sites.extend(inner);
            }
            next += 1;
        }
        sites
    }

    fn all_of(graph: &Graph, caller: &Node, root: NodeId, parent: Option<(usize, &Self)>) -> Vec<Self> {
        let funcs = funcs_of(&graph.library, caller).into_iter().enumerate();
        let sites = funcs.filter_map(|(position, func)| {
            Some(Self {
                caller: caller.name().clone(),
                position,
                is_loop: caller.role() == Role::While,
                function: graph.library.get(&func.name)?.clone(),
                prefix: match parent {
                    Some((_, outer)) => format!("{}/{}", outer.prefix, caller.name()),
                    None => caller.name().to_string(),
                },
                parent: parent.map(|(index, _)| index),
                depth: parent.map_or(1, |(_, outer)| outer.depth + 1),
                root,
            })
        });
        sites.collect()
    }
}

fn members_of(function: &Function) -> impl Iterator<Item = &Name> {
    let ports = function.signature.inputs.iter().chain(&function.signature.outputs).map(|arg| &arg.name);
    function.body.iter().map(|item| item.node.name()).chain(ports)
}

/// Each way to cut a name at a `/`.
fn splits(name: &str) -> impl Iterator<Item = (&str, &str)> {
    name.match_indices('/').map(|(at, _)| (&name[..at], &name[at + 1..]))
}
