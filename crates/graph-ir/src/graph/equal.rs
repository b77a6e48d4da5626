//! Graph equality that ignores node order.

use std::collections::BTreeSet;

use super::{Graph, Node};

impl Graph {
    /// The first way in which this graph's nodes differ from those of `expected`, in words.
    ///
    /// Nodes are matched by name. Their order, the order of control inputs, attributes left at their defaults and
    /// attributes that begin with an underscore do not count.
    pub fn first_difference(&self, expected: &Self) -> Option<String> {
        self.differences(expected).next()
    }

    /// Every difference that [`first_difference`](Self::first_difference) looks for, at most one a node.
    pub fn differences<'a>(&'a self, expected: &'a Self) -> impl Iterator<Item = String> + 'a {
        let changed = expected.nodes().filter_map(move |(_, wanted)| match self.find(wanted.name()) {
            None => Some(format!("{wanted} is missing")),
            Some(id) => {
                let how = node_difference((self, &self[id]), (expected, wanted))?;
                Some(format!("node {:?} has {how}", wanted.name()))
            }
        });
        let extra = self.nodes().filter(|(_, node)| expected.find(node.name()).is_none());
        changed.chain(extra.map(|(_, node)| format!("{node} is not expected")))
    }
}

fn node_difference(actual: (&Graph, &Node), expected: (&Graph, &Node)) -> Option<String> {
    fn compare<'a, T: PartialEq + std::fmt::Debug>(
        what: &str,
        sides: [(&'a Graph, &'a Node); 2],
        part: impl Fn(&'a Graph, &'a Node) -> T,
    ) -> Option<String> {
        let [actual, expected] = sides.map(|(graph, node)| part(graph, node));
        (actual != expected).then(|| format!("{what} {actual:?}, not {expected:?}"))
    }
    let sides = [actual, expected];
    let inputs =
        |graph: &Graph, node: &Node| node.inputs().iter().map(|&input| graph.output_name(input)).collect::<Vec<_>>();
    let controls = |graph: &Graph, node: &Node| {
        node.controls().iter().map(|&control| graph[control].name().clone()).collect::<BTreeSet<_>>()
    };
    compare("op", sides, |_, node| node.op())
        .or_else(|| compare("device", sides, |_, node| node.device.as_deref().unwrap_or_default()))
        .or_else(|| compare("inputs", sides, inputs))
        .or_else(|| compare("control inputs", sides, controls))
        .or_else(|| attr_difference(actual.1, expected.1))
}

fn attr_difference(actual: &Node, expected: &Node) -> Option<String> {
    let names = expected.attrs.iter().chain(actual.attrs.iter()).map(|(name, _)| name);
    let name = names
        .filter(|name| !name.starts_with('_'))
        .find(|name| actual.attr_value(name) != expected.attr_value(name))?;
    let [actual, expected] =
        [actual, expected].map(|node| node.attr_value(name).map_or("unset".into(), |value| format!("{value:.8}")));
    Some(format!("attr {name:?} {actual}, not {expected}"))
}
