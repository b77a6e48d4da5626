//! The read-only view of the graph that rules get.

use std::cell::RefCell;
use std::ops::Deref;

use tfgraph_graph_ir::{DType, Dim, Evaluator, Fact, Flow, Node, NodeId, Output, PartialShape, Shapes, Tensor};

use crate::{Guards, Item, Skip, Target};

/// The largest constant that is expanded from its stored form for a rule to look at.
const LARGEST_EXPANDED: usize = 64 << 20;

pub(crate) struct View<'a> {
    pub(crate) item: &'a Item,
    pub(crate) shapes: &'a Shapes,
    pub(crate) guards: &'a Guards,
    pub(crate) evaluator: &'a dyn Evaluator,
    pub(crate) target: Target,
    pub(crate) root: NodeId,
    /// The nodes that the rule has looked through.
    pub(crate) opened: RefCell<Vec<NodeId>>,
}

/// A node that a rule may look at. It has passed the verifier, so its inputs and attributes fit its op.
#[derive(Clone, Copy)]
pub struct NodeRef<'a> {
    pub(crate) view: &'a View<'a>,
    pub(crate) id: NodeId,
}

impl std::fmt::Debug for NodeRef<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("NodeRef").field("id", &self.id).field("name", &self.name()).finish_non_exhaustive()
    }
}

/// A tensor that a rule may look at or use in its patch.
#[derive(Clone, Copy)]
pub struct Value<'a> {
    view: &'a View<'a>,
    pub(crate) output: Output,
}

impl std::fmt::Debug for Value<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Value").field("output", &self.output).field("fact", &self.fact()).finish_non_exhaustive()
    }
}

impl Deref for NodeRef<'_> {
    type Target = Node;

    fn deref(&self) -> &Node {
        &self.view.item.graph[self.id]
    }
}

impl PartialEq for Value<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.output == other.output
    }
}

impl<'a> NodeRef<'a> {
    /// Its id.
    pub fn id(self) -> NodeId {
        self.id
    }

    /// The node itself, for as long as the view lasts.
    pub fn node(self) -> &'a Node {
        &self.view.item.graph[self.id]
    }

    /// One of the inputs that its op declares.
    pub fn input(self, slot: usize) -> Value<'a> {
        Value { view: self.view, output: self.inputs()[slot] }
    }

    /// All its inputs.
    pub fn operands(self) -> impl ExactSizeIterator<Item = Value<'a>> + DoubleEndedIterator + Clone {
        (0..self.inputs().len()).map(move |slot| self.input(slot))
    }

    /// The values of all its inputs, if each is the same in every run.
    #[doc(hidden)]
    pub fn constant_inputs(self) -> Result<Vec<Tensor>, Skip> {
        self.operands().map(|input| input.constant().cloned()).collect()
    }

    /// One of its outputs.
    pub fn output(self, port: usize) -> Value<'a> {
        Value { view: self.view, output: self.id.output(port) }
    }

    /// How many outputs it has.
    pub fn output_count(self) -> usize {
        self.view.item.graph.output_count(self.id).unwrap_or(0)
    }

    /// For a `Transpose` with a valid, constant order: the axis of its input that each of its axes comes from.
    #[doc(hidden)]
    pub fn permutation(self) -> Result<Vec<usize>, Skip> {
        let order = self.input(1).ints()?;
        let is_vector = self.input(1).shape().rank() == Some(1);
        let fits_input = self.input(0).shape().rank().is_none_or(|rank| rank == order.len());
        let mut sorted = order.clone();
        sorted.sort_unstable();
        Skip::unless(is_vector && fits_input && sorted.into_iter().eq(0..order.len() as i64))?;
        Ok(order.into_iter().map(|axis| axis as usize).collect())
    }

    /// Tries `matches` on the two inputs of a commutative op, in one order and then the other.
    pub fn either_order<T>(self, matches: impl Fn(Value<'a>, Value<'a>) -> Result<T, Skip>) -> Result<T, Skip> {
        let (a, b) = (self.input(0), self.input(1));
        matches(a, b)
            .or_else(|first| matches(b, a).map_err(|second| if first == Skip::NoMatch { second } else { first }))
    }

    /// Whether it is fed, fetched or kept.
    pub fn is_preserved(self) -> bool {
        self.view.item.is_preserved(self.id)
    }

    /// Who will run the result.
    pub fn target(self) -> Target {
        self.view.target
    }

    /// Computes a node's outputs from constants, unless that needs more than `max_bytes`.
    pub fn evaluate(self, node: &Node, inputs: &[Tensor], max_bytes: usize) -> Result<Vec<Tensor>, Skip> {
        let mut node = node.copy_as(node.name().clone());
        let dtypes: Vec<_> = inputs.iter().map(|input| Some(input.dtype())).collect();
        node.registered_op().ok_or(Skip::NoMatch)?.signature().infer_attrs(&dtypes, &mut node.attrs);
        self.view.evaluator.evaluate(&node, inputs, max_bytes).map_err(|error| match error.code() {
            tfgraph_graph_ir::Code::ResourceExhausted => Skip::Because("the constant would be too large"),
            _ => Skip::Because("it cannot be computed ahead of a run"),
        })
    }

    /// The only output of `op` on constants, such as the product of two.
    pub fn compute(self, op: &str, inputs: &[Tensor]) -> Result<Tensor, Skip> {
        let size: usize = inputs.iter().map(|input| input.byte_len()).sum();
        self.evaluate(&Node::new("", op), inputs, 4 * size + (1 << 16))?.pop().ok_or(Skip::NoMatch)
    }
}

impl<'a> Value<'a> {
    /// Which tensor it is.
    pub fn id(self) -> Output {
        self.output
    }

    /// Its dtype; `Variant`, on which no rule acts, if its producer is an unknown op.
    pub fn dtype(self) -> DType {
        self.view.item.graph.dtype(self.output).unwrap_or(DType::Variant)
    }

    /// What is known of it.
    pub fn fact(self) -> &'a Fact {
        self.view.shapes.fact(self.output)
    }

    /// Its shape.
    pub fn shape(self) -> &'a PartialShape {
        &self.fact().shape
    }

    /// Its value, if that is the same in every run.
    pub fn constant(self) -> Result<&'a Tensor, Skip> {
        let producer = &self.view.item.graph[self.output.node];
        if self.view.item.is_fed(self.output) {
            return Err(if producer.op() == "Const" { Skip::Because("a constant may be fed") } else { Skip::NoMatch });
        }
        self.fact().value().or_else(|| producer.const_value()?.tensor_within(LARGEST_EXPANDED)).ok_or(Skip::NoMatch)
    }

    /// The elements of a constant integer tensor.
    pub fn ints(self) -> Result<Vec<i64>, Skip> {
        Ok(self.constant()?.to_i64s()?.into_vec())
    }

    /// Whether it is a constant whose every element is exactly this number.
    pub fn is_all(self, number: f64) -> bool {
        self.constant().is_ok_and(|tensor| {
            let expected = Tensor::from_f64s(tensor.dtype(), &[], &[number]);
            let is_exact =
                |value: &Tensor| value.to_f64s().map_or(value.dtype().is_complex(), |values| values == [number]);
            expected.is_ok_and(|value| is_exact(&value) && tensor.bytes().starts_with(value.bytes()))
                && tensor.is_splat()
        })
    }

    /// Whether broadcasting it with `other` is certain to succeed and to give the shape of `other`.
    pub fn broadcasts_into(self, other: Self) -> bool {
        match (self.shape().dims(), other.shape().dims()) {
            (Some([]), _) => true,
            (Some(own), Some(theirs)) => {
                own.len() <= theirs.len()
                    && own
                        .iter()
                        .rev()
                        .zip(theirs.iter().rev())
                        .all(|(&own, &theirs)| own == Dim::Known(1) || own.same_as(theirs))
            }
            _ => false,
        }
    }

    /// The constant that makes `Reshape` give its shape: one size may be unknown, if no other is zero.
    pub fn reshape_target(self) -> Result<Vec<i32>, Skip> {
        let sizes =
            self.shape().dims().ok_or(Skip::NoMatch)?.iter().map(|dim| i32::try_from(dim.known().unwrap_or(-1)));
        let sizes = sizes.collect::<Result<Vec<_>, _>>().map_err(|_| Skip::NoMatch)?;
        let unknown = sizes.iter().filter(|&&size| size < 0).count();
        Skip::unless(unknown == 0 || unknown == 1 && !sizes.contains(&0)).map(|()| sizes)
    }

    /// Whether anything reads or fetches it.
    pub fn is_used(self) -> bool {
        self.view.item.is_fetched(self.output) || self.view.item.graph.uses_of(self.output).next().is_some()
    }

    /// The nodes that read it, once for each input that does, where a rule may look at all of them.
    pub fn consumers(self) -> Result<Vec<NodeRef<'a>>, Skip> {
        Skip::unless(!self.view.item.is_fed(self.output))?;
        self.view.item.graph.uses_of(self.output).map(|input| self.view.admit(input.node)).collect()
    }

    /// The one node that reads it, if nothing else needs its producer.
    pub fn sole_consumer(self) -> Result<NodeRef<'a>, Skip> {
        self.check_unshared()?;
        // Admitting a node checks all its inputs, and each of those may ask.
        const WIDEST_CONSUMER: usize = 128;
        let graph = &self.view.item.graph;
        let consumer = graph[self.output.node].uses().first().ok_or(Skip::NoMatch)?.node;
        Skip::require(graph[consumer].inputs().len() <= WIDEST_CONSUMER, "its user has too many inputs")?;
        self.view.admit(consumer)
    }

    /// The op that computes it, as a cheap test before [`producer`](Self::producer).
    pub fn op(self) -> &'a str {
        self.view.item.graph[self.output.node].op()
    }

    /// The pure node that computes it.
    pub fn producer(self) -> Result<NodeRef<'a>, Skip> {
        let (view, graph) = (self.view, &self.view.item.graph);
        let node = &graph[self.output.node];
        Skip::unless(node.is_pure() && node.flow().is_none_or(|flow| flow == Flow::LoopCond))?;
        let producer = view.admit(self.output.node)?;
        // A variable is read when its reader runs, so that reader cannot be merged into a later node.
        Skip::require(!node.inputs().iter().any(|&input| view.is_reference(input)), "it reads a reference variable")?;
        view.opened.borrow_mut().push(self.output.node);
        Ok(producer)
    }

    /// The node that computes it, if its op is one of these.
    pub fn produced_by(self, ops: &[&str]) -> Result<NodeRef<'a>, Skip> {
        debug_assert!(ops.iter().all(|op| tfgraph_graph_ir::Op::find(op).is_some()), "one of {ops:?} is not an op");
        Skip::unless(ops.contains(&self.op()))?;
        self.producer()
    }

    /// As [`produced_by`](Self::produced_by), for a node that nothing else needs and so goes with the rewrite.
    pub fn solely_produced_by(self, ops: &[&str]) -> Result<NodeRef<'a>, Skip> {
        debug_assert!(ops.iter().all(|op| tfgraph_graph_ir::Op::find(op).is_some()), "one of {ops:?} is not an op");
        Skip::unless(ops.contains(&self.op()))?;
        self.check_unshared()?;
        self.producer()
    }

    fn check_unshared(self) -> Result<(), Skip> {
        let node = &self.view.item.graph[self.output.node];
        Skip::require(!self.view.item.is_preserved(self.output.node), "an inner node is fed or fetched")?;
        Skip::require(node.uses().len() == 1 && node.control_users().len() == 0, "an inner node has other users")
    }
}

impl<'a> View<'a> {
    fn admit(&'a self, id: NodeId) -> Result<NodeRef<'a>, Skip> {
        let graph = &self.item.graph;
        Skip::require(!self.item.has_fed_output(id), "an inner tensor may be fed")?;
        Skip::require(graph[id].op() == "Const" || graph[id].device == graph[self.root].device, "it spans devices")?;
        graph.verify_node(id)?;
        Ok(NodeRef { view: self, id })
    }

    pub(crate) fn is_reference(&self, output: Output) -> bool {
        self.guards.matters(output.node) && self.item.graph.output_type(output).is_ok_and(|port| port.is_ref)
    }
}
