//! Regrouping trees of one associative op, so that small operands meet before they are broadcast.

use tfgraph_graph_ir::{Dim, PartialShape};
use tfgraph_optimizer_core::{NodeRef, Patch, Rule, Skip, Source, Target, Value, offsets};

use crate::is_common;

const SUMS: &[&str] = &["Add", "AddV2", "AddN"];
const BINARY_SUMS: &[&str] = &["Add", "AddV2"];

/// Keeps the work on a long chain linear.
const MAX_TREE_NODES: usize = 64;
/// A longer sum would hold all its terms in memory at once, and could not be fused with them.
const MAX_SESSION_TERMS: usize = 16;

pub(crate) const RULES: &[Rule] = &[
    Rule::rounding("add-trees", "(a + b) + c => AddN(a, b, c), one for each symbolic shape", SUMS, add_tree),
    Rule::rounding(
        "minimize-broadcasts",
        "(small * large) * small => (small * small) * large, and so for sums",
        &["Add", "AddV2", "Mul"],
        minimize_broadcasts,
    ),
];

struct Tree<'a> {
    /// The root first.
    nodes: Vec<NodeRef<'a>>,
    /// From left to right.
    leaves: Vec<Value<'a>>,
}

impl<'a> Tree<'a> {
    /// The largest tree of `ops` that ends in `root`, unless `root` is itself part of a larger one.
    fn under(root: NodeRef<'a>, ops: &[&str]) -> Result<Self, Skip> {
        Skip::unless(root.operands().any(|operand| ops.contains(&operand.op())) && is_common(root.output(0).dtype()))?;
        Skip::unless(!root.output(0).sole_consumer().is_ok_and(|consumer| ops.contains(&consumer.op())))?;
        let mut tree = Self { nodes: vec![root], leaves: Vec::new() };
        let mut pending: Vec<_> = root.operands().rev().collect();
        while let Some(value) = pending.pop() {
            match (tree.nodes.len() < MAX_TREE_NODES).then(|| value.solely_produced_by(ops)) {
                Some(Ok(node)) => {
                    tree.nodes.push(node);
                    pending.extend(node.operands().rev());
                }
                _ => tree.leaves.push(value),
            }
        }
        Skip::unless(tree.nodes.len() > 1)?;
        Skip::require(tree.leaves.iter().all(|leaf| leaf.shape().rank().is_some()), "a shape is unknown")?;
        if root.op() != "Mul" {
            let constants: Vec<_> = tree.leaves.iter().filter_map(|leaf| leaf.constant().ok()).collect();
            offsets::require_regroupable(&constants)?;
        }
        Ok(tree)
    }

    fn work(&self) -> f64 {
        self.nodes.iter().map(|node| size(node.output(0).shape()) * (node.inputs().len() - 1) as f64).sum()
    }
}

/// The number of elements, taking an unknown size for a middling one.
fn size(shape: &PartialShape) -> f64 {
    const GUESSED_SIZE: f64 = 16.0;
    shape
        .dims()
        .unwrap_or_default()
        .iter()
        .map(|dim: &Dim| dim.known().map_or(GUESSED_SIZE, |size| size as f64))
        .product()
}

/// Joins the two smallest terms until one is left. Gives the nodes that it adds and the elements that they compute.
fn join_smallest_first(
    patch: &mut Patch,
    op: &str,
    mut terms: Vec<(Source, PartialShape)>,
) -> Result<(Vec<Source>, f64), Skip> {
    let mut added = Vec::new();
    let mut work = 0.0;
    let is_even = terms.len().is_multiple_of(2);
    while terms.len() > 1 {
        terms.sort_by(|a, b| size(&a.1).total_cmp(&size(&b.1)));
        // The op commutes; this is the order in which TensorFlow writes the operands.
        let (mut a, mut b) = (terms.remove(0), terms.remove(0));
        if is_even && added.contains(&a.0) && !added.contains(&b.0) {
            std::mem::swap(&mut a, &mut b);
        }
        let shape = a.1.broadcast(&b.1)?;
        work += size(&shape);
        terms.push((*added.push_mut(patch.op(op, [a.0, b.0])), shape));
    }
    Ok((added, work))
}

fn add_tree(root: NodeRef<'_>) -> Result<Patch, Skip> {
    let tree = Tree::under(root, SUMS)?;
    Skip::require(root.target() != Target::Session || tree.leaves.len() <= MAX_SESSION_TERMS, "the sum is too long")?;
    let mut groups: Vec<Vec<Value<'_>>> = Vec::new();
    for &leaf in &tree.leaves {
        match groups.iter_mut().find(|group| group[0].shape().same_as(leaf.shape())) {
            Some(group) => group.push(leaf),
            None => groups.push(vec![leaf]),
        }
        Skip::require(groups.len() <= MAX_TREE_NODES, "the terms have too many shapes")?;
    }
    let mut patch = Patch::new();
    let mut work: f64 = groups.iter().map(|group| size(group[0].shape()) * (group.len() - 1) as f64).sum();
    let sum_of = |group: &Vec<Value<'_>>| {
        (if let [only] = group[..] { only.into() } else { patch.op("AddN", group.clone()) }, group[0].shape().clone())
    };
    let terms: Vec<_> = groups.iter().map(sum_of).collect();
    let first = terms[0].0;
    let (joins, join_work) = join_smallest_first(&mut patch, "AddV2", terms)?;
    work += join_work;
    let node_count = joins.len() + groups.iter().filter(|group| group.len() > 1).count();
    Skip::unless(
        node_count < tree.nodes.len() && work <= tree.work() || node_count == tree.nodes.len() && work < tree.work(),
    )?;
    Ok(patch.finish(joins.last().copied().unwrap_or(first)))
}

fn minimize_broadcasts(root: NodeRef<'_>) -> Result<Patch, Skip> {
    let tree = Tree::under(root, if root.op() == "Mul" { &["Mul"] } else { BINARY_SUMS })?;
    // Constants are for constant folding to join, which checks that their product neither overflows nor vanishes.
    Skip::unless(
        root.output(0).dtype().is_integer() || tree.leaves.iter().filter(|leaf| leaf.constant().is_ok()).count() < 2,
    )?;
    let mut patch = Patch::new();
    let terms = tree.leaves.iter().map(|&leaf| (leaf.into(), leaf.shape().clone())).collect();
    let (joins, work) = join_smallest_first(&mut patch, root.op(), terms)?;
    Skip::unless(work < tree.work())?;
    joins.iter().zip(tree.nodes[1..].iter().rev()).for_each(|(&join, &old)| patch.reuse_name(join, old));
    Ok(patch.finish(joins[joins.len() - 1]))
}
