//! A program of elementwise steps.

use crate::{AttrValue, Name, Node, Result, require};

/// An elementwise function: a TensorFlow op's, `Swish`, `HardSwish` or `Gelu`.
#[derive(Clone, Debug, PartialEq)]
pub struct Function {
    /// Its name.
    pub name: Name,
    /// The slope of a `LeakyRelu`.
    pub alpha: f32,
}

impl Function {
    /// A function that has no parameter.
    pub fn named(name: &str) -> Self {
        Self { name: name.into(), alpha: 0.0 }
    }

    /// What a stock elementwise node computes.
    pub fn of(node: &Node) -> Self {
        Self { name: node.op().into(), alpha: node.attr("alpha").unwrap_or(0.0) }
    }

    /// An empty name stands for none.
    pub(super) fn optional(name: &str, alpha: f32) -> Option<Self> {
        (!name.is_empty()).then(|| Self { name: name.into(), alpha })
    }

    pub(super) fn parts(function: Option<&Self>) -> (&str, f32) {
        function.map_or(("", 0.0), |function| (&function.name, function.alpha))
    }
}

/// Steps over inputs that broadcast. The last one is the output.
#[derive(Clone, Debug)]
pub struct Elementwise {
    /// Each has two operands, which number the inputs and then the steps. A unary step ignores its second.
    pub steps: Vec<(Function, [usize; 2])>,
}

impl Elementwise {
    /// The op's name.
    pub const OP: &str = "_Elementwise";
    pub(super) const DECLARATION: &str = "_Elementwise(inputs: N*f32) -> (output: f32) [N: int >= 1, \
        ops: list(string), operands: list(int), alphas: list(float)]";

    /// Reads a node of this op.
    pub fn read(node: &Node) -> Result<Self> {
        let names: Vec<&str> = node.attr("ops")?;
        let alphas: Vec<f32> = node.attr("alphas")?;
        let operands: Vec<usize> = node.attr("operands")?;
        let is_complete = alphas.len() == names.len() && operands.len() == 2 * names.len();
        require!(is_complete, "each step needs an alpha and two operands");

        let functions = names.into_iter().zip(alphas).map(|(name, alpha)| Function { name: name.into(), alpha });
        Ok(Self { steps: functions.zip(operands.as_chunks().0.iter().copied()).collect() })
    }

    /// How many steps a node takes: one unless it is of this op.
    pub fn step_count(node: &Node) -> usize {
        node.attr::<&[AttrValue]>("ops").map_or(1, <[_]>::len)
    }

    /// A node with no name.
    pub fn to_node(&self) -> Node {
        Node::new("", Self::OP)
            .with("ops", Vec::from_iter(self.steps.iter().map(|(function, _)| &*function.name)))
            .with("alphas", Vec::from_iter(self.steps.iter().map(|(function, _)| function.alpha)))
            .with("operands", Vec::from_iter(self.steps.iter().flat_map(|&(_, operands)| operands)))
    }
}
