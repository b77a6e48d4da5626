//! Finding the differences between two graphs.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::fmt::Display;

use tfgraph_graph_ir::{AttrValue, Attrs, Bytes, Constant, DType, Function, Graph, NodeDef, Tensor};
use tfgraph_session::{Model, SignatureDef, TensorInfo};

use crate::describe;

/// A file can describe a huge constant in a few bytes. Above this many bytes, such constants are compared as stored.
const LARGEST_EXPANDED: usize = 1 << 28;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Kind {
    Added,
    Removed,
    Changed,
}

pub(crate) struct Change {
    pub(crate) kind: Kind,
    /// `node`, `function`, `signature` or `graph`.
    pub(crate) subject: &'static str,
    pub(crate) name: Option<String>,
    /// A node's op.
    pub(crate) op: Option<String>,
    /// The function that a node is in.
    pub(crate) function: Option<String>,
    pub(crate) details: Vec<Detail>,
}

/// One part of something that both sides have.
pub(crate) struct Detail {
    pub(crate) part: String,
    pub(crate) before: Option<String>,
    pub(crate) after: Option<String>,
    pub(crate) note: Option<String>,
}

/// What both sides have under one name; at least one is there.
type Pair<T> = [Option<T>; 2];

/// Pairs items by name: those of the first side in its order, and then the others of the second.
fn paired<'a, T: Copy>(sides: [impl IntoIterator<Item = (&'a str, T)>; 2]) -> Vec<(&'a str, Pair<T>)> {
    let [before, after] = sides.map(Vec::from_iter);
    let (known, partners): (HashSet<_>, HashMap<_, _>) =
        (before.iter().map(|(name, _)| *name).collect(), after.iter().copied().collect());
    let added = after.iter().filter(|(name, _)| !known.contains(name)).map(|&(name, item)| (name, [None, Some(item)]));
    before.iter().map(|&(name, item)| (name, [Some(item), partners.get(name).copied()])).chain(added).collect()
}

fn change<T>(
    subject: &'static str,
    name: &str,
    pair: Pair<T>,
    compare: impl FnOnce([T; 2]) -> Vec<Detail>,
) -> Option<Change> {
    let (kind, details) = match pair {
        [Some(before), Some(after)] => (Kind::Changed, Some(compare([before, after])).filter(|all| !all.is_empty())?),
        [None, _] => (Kind::Added, Vec::new()),
        [_, None] => (Kind::Removed, Vec::new()),
    };
    Some(Change { kind, subject, name: Some(name.into()), op: None, function: None, details })
}

fn detail<T: PartialEq + Display>(part: impl Display, pair: Pair<T>) -> Option<Detail> {
    (pair[0] != pair[1]).then(|| {
        let [before, after] = pair.map(|side| side.map(|value| value.to_string()));
        Detail { part: part.to_string(), before, after, note: None }
    })
}

fn details_by_name<'a>(what: &str, sides: [impl IntoIterator<Item = (&'a str, &'a str)>; 2]) -> Vec<Detail> {
    paired(sides).into_iter().filter_map(|(name, pair)| detail(format_args!("{what} {name}"), pair)).collect()
}

pub(crate) fn compare_signatures(before: &Model, after: &Model) -> Vec<Change> {
    let sides = [before, after].map(|model| model.signatures().iter().map(|(key, signature)| (&**key, signature)));
    let describe = |info: &TensorInfo| {
        let default = info.default.as_ref().map(|value| format!(" = {value}")).unwrap_or_default();
        format!("{} {}{default}", info.name, describe::tensor_type(info.dtype, &info.shape))
    };
    let compare = |sides: [&SignatureDef; 2]| {
        let mut details = Vec::new();
        for (what, infos) in [("input", sides.map(|side| &side.inputs)), ("output", sides.map(|side| &side.outputs))] {
            for (key, pair) in paired(infos.map(|infos| infos.iter().map(|(key, info)| (&**key, info)))) {
                details.extend(detail(format_args!("{what} {key}"), pair.map(|info| info.map(describe))));
            }
        }
        details
    };
    paired(sides).into_iter().filter_map(|(key, pair)| change("signature", key, pair, compare)).collect()
}

/// Attributes whose names are in `ignored` do not count.
pub(crate) fn compare_graphs(before: &Graph, after: &Graph, ignored: &[String]) -> Vec<Change> {
    let (graphs, comparer) = ([before, after], Comparer { ignored });
    let mut details = Vec::from_iter(detail("producer version", graphs.map(|graph| Some(graph.producer_version))));
    let gradients = graphs.map(|graph| graph.library.gradients().map(|(of, gradient)| (&**of, &**gradient)));
    details.extend(details_by_name("gradient of", gradients));
    let whole = change("graph", "", graphs.map(Some), |_| details);
    let mut changes = Vec::from_iter(whole.map(|change| Change { name: None, ..change }));

    let nodes = graphs.map(|graph| graph.nodes().map(|(id, _)| graph.node_def(id)).collect::<Vec<_>>());
    changes.extend(comparer.nodes([&nodes[0], &nodes[1]], None));
    let functions = graphs.map(|graph| graph.library.functions().map(|function| (&**function.name(), &**function)));
    for (name, pair) in paired(functions) {
        changes.extend(change("function", name, pair, |sides| comparer.function(sides)));
        if let [Some(before), Some(after)] = pair {
            changes.extend(comparer.nodes([&before.body, &after.body], Some(name)));
        }
    }
    changes
}

struct Comparer<'a> {
    ignored: &'a [String],
}

impl Comparer<'_> {
    fn function(&self, sides: [&Function; 2]) -> Vec<Detail> {
        let mut details = Vec::from_iter(detail("signature", sides.map(|side| Some(side.signature.to_string()))));
        details.extend(self.stated_attrs("attr", sides.map(|side| &side.attrs)));
        let none = Attrs::default();
        for position in sides.iter().flat_map(|side| side.arg_attrs.keys()).collect::<BTreeSet<_>>() {
            let attrs = sides.map(|side| side.arg_attrs.get(position).unwrap_or(&none));
            details.extend(self.stated_attrs(&format!("argument {position} attr"), attrs));
        }
        let results = sides.map(|side| side.returns.iter().map(|(name, tensor)| (&**name, &**tensor)));
        let controls = sides.map(|side| side.control_returns.iter().map(|(name, node)| (&**name, &**node)));
        details.extend(details_by_name("result", results));
        details.extend(details_by_name("control result", controls));
        details
    }

    fn nodes(&self, sides: [&[NodeDef]; 2], function: Option<&str>) -> Vec<Change> {
        let pairs = paired(sides.map(|nodes| nodes.iter().map(|item| (&**item.node.name(), item))));
        let compare = |(name, pair): (&str, Pair<&NodeDef>)| {
            let change = change("node", name, pair, |sides| self.node(sides))?;
            let op = pair[1].or(pair[0]).map(|item| item.node.op().to_owned());
            Some(Change { op, function: function.map(str::to_owned), ..change })
        };
        pairs.into_iter().filter_map(compare).collect()
    }

    fn node(&self, sides: [&NodeDef; 2]) -> Vec<Detail> {
        let nodes = sides.map(|side| &side.node);
        let mut details = Vec::from_iter(detail("op", nodes.map(|node| Some(node.op()))));
        let is_same_op = details.is_empty();
        details.extend(detail("device", nodes.map(|node| node.device.as_deref())));

        let data = sides.map(|side| side.inputs.iter().filter(|input| !input.starts_with('^')).collect::<Vec<_>>());
        for slot in 0..data[0].len().max(data[1].len()) {
            details.extend(detail(format_args!("input {slot}"), data.each_ref().map(|inputs| inputs.get(slot))));
        }
        let controls =
            sides.map(|side| side.inputs.iter().filter_map(|input| input.strip_prefix('^')).map(|name| (name, name)));
        details.extend(paired(controls).into_iter().filter_map(|(_, pair)| detail("control input", pair)));

        let names: BTreeSet<_> = nodes.iter().flat_map(|node| node.attrs.iter()).map(|(name, _)| name).collect();
        for name in names {
            let values = nodes.map(|node| node.attr_value(name));
            // Another op has other attributes, which says nothing new.
            if is_same_op || values.iter().all(Option::is_some) {
                details.extend(self.attr("attr", name, values));
            }
        }
        details
    }

    fn stated_attrs(&self, what: &str, sides: [&Attrs; 2]) -> Vec<Detail> {
        let pairs = paired(sides.map(|attrs| attrs.iter().map(|(name, value)| (&**name, value))));
        pairs.into_iter().filter_map(|(name, pair)| self.attr(what, name, pair)).collect()
    }

    fn attr(&self, what: &str, name: &str, pair: Pair<&AttrValue>) -> Option<Detail> {
        if self.ignored.iter().any(|ignored| ignored == name) {
            return None;
        }
        let note = match pair {
            [Some(before), Some(after)] if is_same(before, after) => return None,
            [Some(AttrValue::Tensor(before)), Some(AttrValue::Tensor(after))] => {
                expanded([before, after]).map(distance)
            }
            _ => None,
        };
        let [before, after] = pair.map(|value| value.map(describe::attr));
        Some(Detail { part: format!("{what} {name}"), before, after, note })
    }
}

/// Constants are the same if their bits are, however they are stored.
fn is_same(before: &AttrValue, after: &AttrValue) -> bool {
    match (before, after) {
        _ if before == after => true,
        (AttrValue::Tensor(before), AttrValue::Tensor(after)) => expanded([before, after]).is_some_and(|[a, b]| a == b),
        (AttrValue::List(before), AttrValue::List(after)) => {
            before.len() == after.len() && before.iter().zip(after.iter()).all(|(a, b)| is_same(a, b))
        }
        _ => false,
    }
}

/// The values of two constants of one dtype and shape.
fn expanded([before, after]: [&Constant; 2]) -> Option<[&Tensor; 2]> {
    (before.header().ok()? == after.header().ok()?).then_some(())?;
    Some([before.tensor_within(LARGEST_EXPANDED)?, after.tensor_within(LARGEST_EXPANDED)?])
}

/// How many elements of two tensors of one dtype and shape differ, and by how much.
fn distance(sides: [&Tensor; 2]) -> String {
    fn unequal<T: PartialEq>([before, after]: [impl Iterator<Item = T>; 2]) -> Vec<usize> {
        before.zip(after).enumerate().filter(|(_, (a, b))| a != b).map(|(index, _)| index).collect()
    }
    let differing = match sides[0].dtype() {
        DType::String => unequal(sides.map(|side| side.as_slice::<Bytes>().unwrap_or_default().iter())),
        dtype => unequal(sides.map(|side| side.bytes().chunks(dtype.size().max(1)))),
    };
    let mut text = format!("{} of {} elements differ", differing.len(), sides[0].len());
    differing.first().inspect(|first| text += &format!(", the first at {first}"));
    if let [Ok(before), Ok(after)] = sides.map(Tensor::to_f64s) {
        let largest = differing.iter().map(|&index| (before[index] - after[index]).abs()).max_by(f64::total_cmp);
        largest.inspect(|largest| text += &format!(", by at most {largest:.2e}"));
    }
    text
}
