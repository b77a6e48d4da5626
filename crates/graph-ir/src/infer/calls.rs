//! What conditionals and loops of functions give, found by inferring their bodies.

use std::sync::Arc;

use hashbrown::HashMap;

use super::{Evaluator, Fact, Shapes, Sizes};
use crate::{Dim, FuncRef, Graph, Instance, Node, NodeId, Output, Role};

/// Nothing is known of what lies deeper.
const MAX_DEPTH: usize = 8;
/// Each trial of a loop infers the loops within it several times, so the work for one graph has a bound, in nodes.
const MAX_WORK: usize = 50_000;
/// A loop whose facts have not settled after this many trials gets none.
const TRIALS: usize = 4;

/// What a graph's inference shares with that of the functions that it reaches.
#[derive(Clone, Debug, Default)]
pub(super) struct Calls {
    instances: HashMap<FuncRef, Option<Arc<Instance>>>,
    depth: usize,
    work: usize,
}

/// A function's graph, with its `_Arg` nodes and the tensors that it returns.
#[derive(Clone, Copy, Debug)]
pub struct Callee<'a> {
    /// The nodes.
    pub graph: &'a Graph,
    /// The arguments.
    pub args: &'a [NodeId],
    /// The `_Retval` nodes.
    pub results: &'a [NodeId],
}

impl Calls {
    pub(super) fn restart(&mut self) {
        if self.depth == 0 {
            self.work = 0;
        }
    }

    /// The facts of a node's outputs, if it runs functions and anything can be told of them.
    pub(super) fn outputs(
        &mut self,
        graph: &Graph,
        node: &Node,
        inputs: impl FnOnce() -> Vec<Fact>,
        evaluator: Option<&dyn Evaluator>,
    ) -> Option<Vec<Fact>> {
        let facts = match node.role() {
            Role::If | Role::Case => {
                let inputs = inputs();
                let mut either: Option<Vec<Fact>> = None;
                for branch in node.attrs.iter().flat_map(|(_, value)| value.funcs()) {
                    let results = self.call(graph, branch, inputs.get(1..)?, evaluator)?;
                    either = Some(match either {
                        Some(earlier) => earlier.iter().zip(&results).map(|(a, b)| a.relax(b)).collect(),
                        None => results,
                    });
                }
                either?
            }
            Role::While => {
                let body = self.instance(graph, node.attr("body").ok()?)?;
                self.invariants(body.callee(), inputs(), evaluator)?
            }
            // A call outside of control flow is usually a whole model, which the optimizers inline.
            Role::Call if self.depth > 0 => self.call(graph, node.attr("f").ok()?, &inputs(), evaluator)?,
            _ => return None,
        };
        // A value would let its users be folded, though the node may fail or never end.
        Some(facts.iter().map(|fact| fact.relax(fact)).collect())
    }

    fn instance(&mut self, graph: &Graph, func: &FuncRef) -> Option<Arc<Instance>> {
        if self.depth >= MAX_DEPTH || self.work >= MAX_WORK {
            return None;
        }
        let instantiate = || {
            let function = graph.library.get(&func.name)?;
            let instance = function.instantiate(&function.bind(&func.attrs).ok()?, &graph.without_nodes()).ok()?;
            // From within, nothing shows whether a caller gives such a variable another shape.
            let has_variable = instance.graph.nodes().any(|(_, node)| node.is_variable());
            (!has_variable).then(|| Arc::new(instance))
        };
        self.instances.entry(func.clone()).or_insert_with(instantiate).clone()
    }

    fn call(
        &mut self,
        graph: &Graph,
        func: &FuncRef,
        args: &[Fact],
        evaluator: Option<&dyn Evaluator>,
    ) -> Option<Vec<Fact>> {
        let instance = self.instance(graph, func)?;
        self.results(instance.callee(), args, evaluator)
    }

    /// Symbols of the arguments keep their meaning in the results, and the function's own are forgotten.
    fn results(&mut self, callee: Callee<'_>, args: &[Fact], evaluator: Option<&dyn Evaluator>) -> Option<Vec<Fact>> {
        if args.len() != callee.args.len() || self.work >= MAX_WORK {
            return None;
        }
        self.work += callee.graph.len();
        let last = args.iter().flat_map(Fact::symbols).max().unwrap_or(0);
        let mut shapes = Shapes { sizes: Sizes::after(last), calls: std::mem::take(self), ..Shapes::default() };
        for (&arg, fact) in callee.args.iter().zip(args) {
            shapes.assume(arg.into(), fact.clone());
        }

        shapes.calls.depth += 1;
        shapes.infer_all(callee.graph, evaluator);
        shapes.calls.depth -= 1;
        *self = std::mem::take(&mut shapes.calls);

        let outside = |size| if matches!(size, Dim::Symbol(symbol) if symbol > last) { Dim::Unknown } else { size };
        let returned = |&id: &NodeId| {
            let &result = callee.graph[id].inputs().first()?;
            Some(shapes.fact(result).map_sizes(outside))
        };
        callee.results.iter().map(returned).collect()
    }

    fn invariants(
        &mut self,
        body: Callee<'_>,
        mut facts: Vec<Fact>,
        evaluator: Option<&dyn Evaluator>,
    ) -> Option<Vec<Fact>> {
        for (index, fact) in facts.iter_mut().enumerate() {
            if !body.passes_through(index) {
                *fact = fact.relax(fact);
            }
        }
        for _ in 0..TRIALS {
            let results = self.results(body, &facts, evaluator).filter(|results| results.len() == facts.len())?;
            let mut is_settled = true;
            for (index, result) in results.iter().enumerate().filter(|&(index, _)| !body.passes_through(index)) {
                let relaxed = facts[index].relax(result);
                is_settled &= relaxed == facts[index];
                facts[index] = relaxed;
            }
            if is_settled {
                return Some(facts);
            }
        }
        None
    }
}

impl Callee<'_> {
    /// Whether, as a loop's body, it gives this variable back as it got it.
    pub fn passes_through(self, index: usize) -> bool {
        let (Some(&arg), Some(&result)) = (self.args.get(index), self.results.get(index)) else { return false };
        let source = |node: &Node| if let &[input] = node.inputs() { Some(input) } else { None };
        let behind =
            |output: &Output| Some(&self.graph[output.node]).filter(|node| node.op() == "Identity").and_then(source);
        let chain = std::iter::successors(source(&self.graph[result]), behind);
        chain.take(self.graph.len()).last() == Some(arg.into())
    }

    /// As a loop's body: what holds of the variables on every trip, given what holds of them at first.
    pub fn invariants(self, initial: Vec<Fact>, evaluator: Option<&dyn Evaluator>) -> Option<Vec<Fact>> {
        Calls::default().invariants(self, initial, evaluator)
    }
}
