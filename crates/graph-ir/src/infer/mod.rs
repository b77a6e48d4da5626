//! Shape inference.
//!
//! A fact holds whenever its tensor is computed. Every unknown size gets a symbol, so sizes that must be equal can
//! be told from sizes that are merely both unknown; inside a loop, a symbol means one size per iteration.

mod calls;
mod fact;
mod inference;
mod sizes;
mod variables;

use hashbrown::{HashMap, HashSet};
use smallvec::SmallVec;

pub use self::calls::Callee;
use self::calls::Calls;
pub use self::fact::Fact;
use self::fact::MAX_TRACKED;
pub use self::inference::Inference;
pub(crate) use self::sizes::Sizes;
use crate::{Dim, Flow, Graph, Node, NodeId, Output, PartialShape, Result, Tensor};

/// Runs single nodes on constants. `tfgraph-kernels` implements it.
pub trait Evaluator {
    /// The outputs of a pure node. Fails if it has no kernel, or would allocate more than `max_bytes`.
    fn evaluate(&self, node: &Node, inputs: &[Tensor], max_bytes: usize) -> Result<Vec<Tensor>>;
}

/// Computes nothing, for optimizing without any kernels.
#[derive(Clone, Copy, Debug, Default)]
pub struct NoEvaluator;

impl Evaluator for NoEvaluator {
    fn evaluate(&self, node: &Node, _: &[Tensor], _: usize) -> Result<Vec<Tensor>> {
        Err(crate::error!(Unimplemented, "there is no kernel for {node}"))
    }
}

/// Sets the facts of a node's outputs from those of its inputs. An error means that no run can succeed.
pub(crate) type ShapeFn = fn(&mut Inference<'_>) -> Result<()>;

/// Nothing is inferred of a node with more. One short attribute could otherwise ask for 100 MB of facts.
const MAX_OUTPUTS: usize = 1 << 14;

type Facts = SmallVec<[Fact; 1]>;

/// The facts of a graph's tensors, in a side table that can follow edits node by node.
#[derive(Clone, Debug, Default)]
pub struct Shapes {
    facts: Vec<Facts>,
    assumed: HashMap<Output, Fact>,
    /// For a Merge with a back edge: what held of its output in every iteration.
    loop_invariants: HashMap<NodeId, Fact>,
    /// Variables whose declared shape an assignment may not keep.
    reshaped: HashSet<NodeId>,
    sizes: Sizes,
    calls: Calls,
}

impl Shapes {
    /// The facts of a whole graph. With an evaluator, small values are computed too.
    pub fn infer(graph: &Graph, evaluator: Option<&dyn Evaluator>) -> Self {
        let mut shapes = Self::default();
        shapes.infer_all(graph, evaluator);
        shapes
    }

    /// Fixes what is known of a tensor, whatever its node says: for one that is fed, at most its shape.
    pub fn assume(&mut self, output: Output, fact: Fact) {
        self.assumed.insert(output, fact);
    }

    /// What is known of a tensor.
    pub fn fact(&self, output: Output) -> &Fact {
        fact_in(&self.facts, output)
    }

    /// The shape of a tensor.
    pub fn shape(&self, output: Output) -> &PartialShape {
        &self.fact(output).shape
    }

    /// Whether a node has been inferred.
    pub fn covers(&self, id: NodeId) -> bool {
        self.facts.get(id.index()).is_some_and(|facts| !facts.is_empty())
    }

    /// Drops the facts of a node that is removed or changed, and any memory that they hold.
    pub fn forget(&mut self, id: NodeId) {
        self.facts.get_mut(id.index()).into_iter().for_each(Facts::clear);
        self.loop_invariants.remove(&id);
    }

    /// Infers every node afresh. Nothing is known of the outputs of a node that cannot succeed.
    ///
    /// A variable is taken to have its declared shape, unless this graph may assign it another.
    pub fn infer_all(&mut self, graph: &Graph, evaluator: Option<&dyn Evaluator>) {
        const TRUSTING_ROUNDS: usize = 3;
        let order = graph.best_effort_order();
        self.reshaped.clear();
        self.calls.restart();
        for _ in 0..TRUSTING_ROUNDS {
            self.infer_in_order(graph, &order, evaluator);
            let known = self.reshaped.len();
            let found = variables::reshaped(graph, &order, self);
            self.reshaped.extend(found);
            if self.reshaped.len() == known {
                return;
            }
        }
        self.reshaped.extend(order.iter().filter(|&&id| variables::declares_shape(&graph[id])));
        self.infer_in_order(graph, &order, evaluator);
    }

    /// A loop variable is first taken to keep its initial shape. Where the back edge disagrees, that guess is
    /// relaxed and inference repeats; loops that have not settled after a few rounds get no guess.
    fn infer_in_order(&mut self, graph: &Graph, order: &[NodeId], evaluator: Option<&dyn Evaluator>) {
        const GUESSING_ROUNDS: usize = 6;
        let loop_merges: Vec<_> = order.iter().copied().filter(|&id| back_edges(graph, id).next().is_some()).collect();
        self.loop_invariants = loop_merges.iter().map(|&id| (id, Fact::default())).collect();
        let mut lost: HashMap<NodeId, Vec<Fact>> = HashMap::new();
        for round in 0..=GUESSING_ROUNDS {
            self.facts.clear();
            for &id in order {
                if let Some(&initial) = graph[id].inputs().iter().find(|input| !graph.is_back_edge(input.node, id))
                    && self.loop_invariants.contains_key(&id)
                {
                    let initial = if round < GUESSING_ROUNDS { self.fact(initial) } else { Fact::UNKNOWN };
                    let guess = lost
                        .get(&id)
                        .into_iter()
                        .flatten()
                        .fold(initial.relax(initial), |guess, seen| guess.relax(seen));
                    self.loop_invariants.insert(id, guess);
                }
                // A fault is for the run to report, if it reaches the node.
                let _ = self.infer_node(graph, id, evaluator);
            }
            let mut settled = true;
            for &id in &loop_merges {
                let guess = &self.loop_invariants[&id];
                let others = graph[id].inputs().iter().map(|&input| self.fact(input));
                let seen = others.fold(guess.clone(), |seen, other| seen.relax(other));
                if seen != *guess {
                    settled = false;
                    let mut mask = seen;
                    mask.shape = mask.shape.without_symbols();
                    lost.entry(id).or_default().push(mask);
                }
            }
            if settled {
                return;
            }
        }
    }

    /// Infers one node from the present facts of its inputs. An error means that it cannot succeed.
    pub fn infer_node(&mut self, graph: &Graph, id: NodeId, evaluator: Option<&dyn Evaluator>) -> Result<()> {
        let node = &graph[id];
        let count = graph.output_count(id).unwrap_or(0);
        if count > MAX_OUTPUTS {
            self.forget(id);
            return Ok(());
        }
        let (mut outputs, result) = self.by_shape_function(graph, id, count);
        let inputs = || node.inputs().iter().map(|&input| fact_in(&self.facts, input).clone()).collect();
        if let Some(facts) = self.calls.outputs(graph, node, inputs, evaluator).filter(|facts| facts.len() == count) {
            outputs = facts.into();
        }
        if result.is_err() {
            outputs.fill(Fact::default());
        } else if let Some(values) = evaluator.and_then(|evaluator| self.evaluate(node, &outputs, evaluator)) {
            outputs = values.into_iter().map(Fact::constant).collect();
        }
        for (port, fact) in outputs.iter_mut().enumerate() {
            if let Some(assumed) = self.assumed.get(&id.output(port)) {
                *fact = assumed.clone();
            }
            fact.settle(|| graph.dtype(id.output(port)));
            self.name_sizes(&mut fact.shape);
        }
        self.facts.resize(self.facts.len().max(graph.id_bound()), Facts::new());
        self.facts[id.index()] = outputs;
        result
    }

    fn by_shape_function(&mut self, graph: &Graph, id: NodeId, count: usize) -> (Facts, Result<()>) {
        let node = &graph[id];
        let outputs = Facts::from_elem(Fact::default(), count);
        let Some(shape_fn) = node.registered_op().and_then(|op| op.shape_fn) else { return (outputs, Ok(())) };

        let sizes = std::mem::take(&mut self.sizes).into();
        let mut inference = Inference { node, graph, shapes: self, sizes, outputs };
        let result = if back_edges(graph, id).next().is_some() {
            inference.set(0, self.loop_invariants.get(&id).cloned().unwrap_or_default())
        } else if self.reshaped.is_empty() || !self.reshaped.contains(&id) {
            shape_fn(&mut inference)
        } else if let ("VarHandleOp", Ok(dtype)) = (node.op(), node.attr("dtype")) {
            inference.set(0, Fact::handle([(dtype, PartialShape::unknown())]))
        } else {
            Ok(())
        };
        let Inference { sizes, outputs, .. } = inference;
        self.sizes = sizes.into_inner();
        (outputs, result)
    }

    fn name_sizes(&mut self, shape: &mut PartialShape) {
        if shape.rank().is_some_and(|rank| rank > crate::MAX_RANK) {
            *shape = PartialShape::unknown();
        }
        for dim in shape.dims_mut().unwrap_or_default() {
            if *dim == Dim::Unknown || dim.known().is_some_and(|size| size < 0) {
                *dim = self.sizes.fresh();
            }
        }
    }

    fn evaluate(&self, node: &Node, outputs: &[Fact], evaluator: &dyn Evaluator) -> Option<Vec<Tensor>> {
        let is_small =
            |fact: &Fact| fact.shape.element_count().known().is_none_or(|count| count as usize <= MAX_TRACKED);
        let wanted = outputs.iter().all(is_small) && outputs.iter().any(|fact| fact.value().is_none());
        if !wanted || node.inputs().is_empty() || !node.is_pure() || node.flow().is_some() || node.role().is_input() {
            return None;
        }
        let input = |&input: &Output| self.fact(input).value().filter(|value| value.len() <= MAX_TRACKED).cloned();
        let inputs: Vec<Tensor> = node.inputs().iter().map(input).collect::<Option<_>>()?;
        let values = evaluator.evaluate(node, &inputs, 64 * MAX_TRACKED).ok()?;
        (values.len() == outputs.len() && values.iter().all(|value| !value.dtype().is_handle())).then_some(values)
    }
}

fn fact_in(facts: &[Facts], output: Output) -> &Fact {
    facts.get(output.node.index()).and_then(|facts| facts.get(output.port as usize)).unwrap_or(Fact::UNKNOWN)
}

fn back_edges(graph: &Graph, id: NodeId) -> impl Iterator<Item = &Output> {
    let inputs = if graph[id].flow() == Some(Flow::Merge) { graph[id].inputs() } else { &[] };
    inputs.iter().filter(move |input| graph.is_back_edge(input.node, id))
}
