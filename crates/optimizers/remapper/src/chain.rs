//! Joining elementwise ops into one pass over memory.

use hashbrown::HashMap;
use tfgraph_graph_ir::fused::{Elementwise, Function};
use tfgraph_graph_ir::{DType, Dim, NodeId, Output, PartialShape};
use tfgraph_optimizer_core::{NodeRef, Patch, Rule, Skip, Value};

use crate::affine::is_plain_bias_add;

pub(crate) const RULE: Rule = Rule::exact("fuse-elementwise", "f(g(x), h(y)) => one pass over x and y", OPS, fuse);

#[rustfmt::skip]
const OPS: &[&str] = &[
    "Abs", "Neg", "Square", "Sqrt", "Rsqrt", "Reciprocal", "Exp", "Log", "Tanh", "Sigmoid", "Erf", "Erfc",
    "Relu", "Relu6", "LeakyRelu", "Elu", "Selu", "Softplus", "Softsign",
    "Add", "AddV2", "Sub", "Mul", "RealDiv", "Maximum", "Minimum", "SquaredDifference",
    "BiasAdd", "AddN", "ReluGrad", "SigmoidGrad", "TanhGrad", "_Elementwise",
];

/// A chain holds all its inputs at once, so it stops growing at this many that are not constants.
const MOST_INPUTS: usize = 24;
/// A longer chain is not copied into another, which keeps the pass linear.
const LONGEST_COPIED: usize = 32;

#[derive(Clone, Copy)]
enum Operand {
    Input(usize),
    Step(usize),
}

/// An `_Elementwise` in the making.
#[derive(Default)]
pub(crate) struct Program<'a> {
    inputs: Vec<Value<'a>>,
    steps: Vec<(Function, [Operand; 2])>,
    known: HashMap<Output, Operand>,
}

impl<'a> Program<'a> {
    pub(crate) fn unary(function: &str, x: Value<'a>) -> Self {
        Self { inputs: vec![x], steps: vec![(Function::named(function), [Operand::Input(0); 2])], ..Self::default() }
    }

    fn step(&mut self, function: Function, operands: [Operand; 2]) -> Operand {
        self.steps.push((function, operands));
        Operand::Step(self.steps.len() - 1)
    }

    /// Adds a node, after all those of the chain that it reads.
    fn push(&mut self, node: NodeRef<'a>) -> Result<(), Skip> {
        let operand = |value: Value<'a>| {
            *self.known.entry(value.id()).or_insert_with(|| {
                self.inputs.push(value);
                Operand::Input(self.inputs.len() - 1)
            })
        };
        let mut values: Vec<Operand> = node.operands().map(operand).collect();

        let result = match node.op() {
            Elementwise::OP => {
                for (function, pair) in Elementwise::read(node.node())?.steps {
                    let [a, b] = pair.map(|index| values.get(index).copied().ok_or(Skip::NoMatch));
                    values.push(self.step(function, [a?, b?]));
                }
                values[values.len() - 1]
            }
            "Add" | "BiasAdd" | "AddN" => {
                values[1..].iter().fold(values[0], |sum, &term| self.step(Function::named("AddV2"), [sum, term]))
            }
            _ => self.step(Function::of(node.node()), [values[0], values[values.len() - 1]]),
        };
        self.known.insert(node.output(0).id(), result);
        Ok(())
    }

    pub(crate) fn into_patch(self) -> Patch {
        let number = |operand| match operand {
            Operand::Input(index) => index,
            Operand::Step(index) => self.inputs.len() + index,
        };
        let steps = self.steps.into_iter().map(|(function, operands)| (function, operands.map(number)));
        let node = Elementwise { steps: steps.collect() }.to_node();
        Patch::new().finish_with(node, self.inputs)
    }
}

/// Whether a chain, in which everything broadcasts, would do what the node does.
fn can_join(node: NodeRef<'_>) -> bool {
    if !OPS.contains(&node.op()) || node.output(0).dtype() != DType::F32 {
        return false;
    }
    match node.op() {
        "BiasAdd" => is_plain_bias_add(node),
        "AddN" | "ReluGrad" | "SigmoidGrad" | "TanhGrad" => {
            (2..=MOST_INPUTS).contains(&node.inputs().len())
                && node.operands().all(|value| value.shape().same_as(node.input(0).shape()))
        }
        _ => true,
    }
}

/// Whether a value of the first shape is known to be repeated in one of the second, and so computed too often.
fn is_repeated(part: &PartialShape, whole: &PartialShape) -> bool {
    let is_one =
        |shape: &PartialShape, axis: usize| shape.rank() < Some(axis) || shape.dim(-(axis as i64)) == Dim::Known(1);
    match (part.rank(), whole.rank()) {
        (Some(_), Some(rank)) => (1..=rank).any(|axis| is_one(part, axis) && !is_one(whole, axis)),
        (Some(rank), None) => rank == 0 || is_one(part, 1),
        _ => false,
    }
}

/// Whether the node may vanish into a chain of this shape that holds all its users.
fn can_vanish(node: NodeRef<'_>, shape: &PartialShape) -> bool {
    let steps = Elementwise::step_count(&node);
    let is_free = !node.is_preserved() && node.control_users().len() == 0;
    is_free && steps <= LONGEST_COPIED && can_join(node) && !is_repeated(node.output(0).shape(), shape)
}

/// The nodes of the chain that ends at `root`, each before those that it reads.
fn members(root: NodeRef<'_>) -> Vec<NodeRef<'_>> {
    let mut members = vec![root];
    let mut reads = HashMap::<NodeId, usize>::new();
    let mut inputs = 0;
    let mut visited = 0;
    while let Some(&member) = members.get(visited) {
        visited += 1;
        for value in member.operands().filter(|value| value.op() != "Const") {
            let count = reads.entry(value.id().node).or_default();
            *count += 1;
            inputs += usize::from(*count == 1);
            if let Ok(node) = value.produced_by(OPS)
                && node.uses().len() == *count
                && inputs <= MOST_INPUTS
                && can_vanish(node, root.output(0).shape())
            {
                members.push(node);
                inputs -= 1;
            }
        }
    }
    members
}

fn fuse(root: NodeRef<'_>) -> Result<Patch, Skip> {
    // The executor computes scalars without making tensors of them.
    Skip::unless(can_join(root) && root.output(0).shape().rank() != Some(0))?;
    // A chain is gathered once, from its end.
    let next = root.output(0).sole_consumer().ok().filter(|next| next.op() != Elementwise::OP && can_join(*next));
    Skip::unless(next.is_none_or(|next| !can_vanish(root, next.output(0).shape())))?;

    let members = members(root);
    Skip::unless(members.len() > 1)?;

    let mut program = Program::default();
    for member in members.into_iter().rev() {
        program.push(member)?;
    }
    Ok(program.into_patch())
}
