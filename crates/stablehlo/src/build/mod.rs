//! Builds one function of TensorFlow ops, sharing equal nodes and folding small constants as it goes.

mod idioms;
mod size;
mod view;

use std::cell::RefCell;

use hashbrown::HashMap;
use tfgraph_functions::Body;
use tfgraph_graph_ir::{Attrs, DType, Evaluator, Function, Graph, Node, NodeId, Output, Result, Tensor};

pub(crate) use self::size::Size;
pub(crate) use self::view::Value;

/// Constants up to this many elements are folded and shared here; the optimizers see to larger ones.
const SMALL: usize = 64;

/// What equal nodes share: the op, the attributes and the inputs.
type NodeKey = (&'static str, Attrs, Vec<Output>);

/// Nodes are not checked as they are added, but all at once by [`finish`](Self::finish).
pub(crate) struct Builder<'a> {
    pub(crate) evaluator: &'a dyn Evaluator,
    body: RefCell<Body>,
    shared: RefCell<HashMap<NodeKey, NodeId>>,
    /// The elements of the tensors that were put together from sizes.
    size_lists: RefCell<HashMap<Output, Vec<Size>>>,
    /// How many terms each result of a `Sum` has.
    term_counts: RefCell<HashMap<Output, i64>>,
}

impl<'a> Builder<'a> {
    pub(crate) fn new(evaluator: &'a dyn Evaluator) -> Self {
        Self {
            evaluator,
            body: RefCell::new(Body::new(Graph::new())),
            shared: RefCell::default(),
            size_lists: RefCell::default(),
            term_counts: RefCell::default(),
        }
    }

    pub(crate) fn len(&self) -> usize {
        self.body.borrow().graph.len()
    }

    pub(crate) fn arg(&self, dtype: DType) -> Output {
        self.body.borrow_mut().add_arg("arg", dtype)
    }

    /// Has a node run in every call.
    pub(crate) fn keep(&self, id: NodeId) {
        let mut body = self.body.borrow_mut();
        if !body.control_results.contains(&id) {
            body.control_results.push(id);
        }
    }

    /// The tensor, once the nodes that are kept so far have run.
    pub(crate) fn after_checks(&self, tensor: Output) -> Output {
        if self.body.borrow().control_results.is_empty() {
            return tensor;
        }
        let id = self.unshared_node("Identity", &[tensor], Attrs::default());
        let body = &mut *self.body.borrow_mut();
        for &check in &body.control_results {
            body.graph.add_control(check, id);
        }
        id.into()
    }

    /// Has a new node run in every call, after the last one that is kept.
    pub(crate) fn keep_in_order(&self, id: NodeId) {
        let body = &mut *self.body.borrow_mut();
        if let Some(&before) = body.control_results.last() {
            body.graph.add_control(before, id);
        }
        body.control_results.push(id);
    }

    /// The function that returns `results`, without the nodes that it does not need.
    pub(crate) fn finish(self, name: &str, results: &[Output]) -> Result<Function> {
        for &result in results {
            let dtype = self.dtype(result);
            let named = self.op("Identity", &[result]);
            self.body.borrow_mut().add_result("result", named, dtype);
        }
        let mut body = self.body.into_inner();
        body.graph.retain_needed([&body.args[..], &body.results, &body.control_results].concat());
        body.graph.verify()?;
        body.to_function(name)
    }

    /// That of a faulty node is a stand-in.
    pub(crate) fn dtype(&self, tensor: Output) -> DType {
        self.body.borrow().graph.dtype(tensor).unwrap_or(DType::F32)
    }

    /// The op and inputs of the node that gives a tensor.
    pub(crate) fn producer(&self, tensor: Output) -> (&'static str, Vec<Output>) {
        let node = &self.body.borrow().graph[tensor.node];
        (node.registered_op().map_or("", |op| op.name()), node.inputs().to_vec())
    }

    /// The inputs of the node that gives a tensor, if it is of this op.
    pub(crate) fn inputs_of<const N: usize>(&self, tensor: Output, op: &str) -> Option<[Output; N]> {
        let node = &self.body.borrow().graph[tensor.node];
        if node.op() == op { node.inputs().try_into().ok() } else { None }
    }

    pub(crate) fn known(&self, tensor: Output) -> Option<Tensor> {
        self.body.borrow().graph[tensor.node].const_value()?.tensor().ok().cloned()
    }

    /// The value of a real or bool constant of rank 0.
    pub(crate) fn known_number(&self, tensor: Output) -> Option<f64> {
        let value = self.known(tensor).filter(|value| value.rank() == 0 && !value.dtype().is_complex())?;
        match value.item::<bool>() {
            Ok(flag) => Some(f64::from(flag)),
            Err(_) => value.to_f64s().ok()?.pop(),
        }
    }

    pub(crate) fn constant(&self, value: impl Into<Tensor>) -> Output {
        let value: Tensor = value.into();
        if value.len() > SMALL {
            return self.body.borrow_mut().graph.add_unique(Node::constant("Const", value), &[]).into();
        }
        self.node("Const", &[], Attrs::default().with("dtype", value.dtype()).with("value", value)).into()
    }

    /// A scalar of any dtype.
    pub(crate) fn number(&self, dtype: DType, value: f64) -> Output {
        match Tensor::from_f64s(dtype, &[], &[value]) {
            Ok(tensor) => self.constant(tensor),
            Err(_) => self.cast(self.constant(value), dtype),
        }
    }

    pub(crate) fn axes(&self, axes: &[usize]) -> Output {
        self.constant(axes.iter().map(|&axis| axis as i32).collect::<Vec<_>>())
    }

    /// Adds a node, unless there is an equal one. Its dtypes follow from its inputs.
    pub(crate) fn node(&self, op: &'static str, inputs: &[Output], attrs: Attrs) -> NodeId {
        let mut shared = self.shared.borrow_mut();
        *shared.entry((op, attrs.clone(), inputs.to_vec())).or_insert_with(|| self.unshared_node(op, inputs, attrs))
    }

    pub(crate) fn unshared_node(&self, op: &'static str, inputs: &[Output], attrs: Attrs) -> NodeId {
        let graph = &mut self.body.borrow_mut().graph;
        let mut node = Node::new(op, op);
        node.attrs = attrs;
        let node = graph.with_inferred_attrs(node, inputs);
        graph.add_unique(node, inputs)
    }

    pub(crate) fn op(&self, op: &'static str, inputs: &[Output]) -> Output {
        self.op_with(op, inputs, Attrs::default())
    }

    /// The one output of an op, in the simplest form that we know for it.
    pub(crate) fn op_with(&self, op: &'static str, inputs: &[Output], attrs: Attrs) -> Output {
        if let Some(simpler) = self.idiom(op, inputs) {
            return simpler;
        }
        let id = self.node(op, inputs, attrs);
        self.folded(id).map_or(id.into(), |value| self.constant(value))
    }

    fn folded(&self, id: NodeId) -> Option<Tensor> {
        let inputs = self.producer(id.into()).1;
        let values = inputs.into_iter().map(|input| self.known(input).filter(|value| value.len() <= SMALL));
        let values: Vec<Tensor> = values.collect::<Option<_>>()?;
        self.evaluate(id, &values).filter(|value| value.len() <= SMALL)
    }

    fn evaluate(&self, id: NodeId, inputs: &[Tensor]) -> Option<Tensor> {
        let graph = &self.body.borrow().graph;
        graph.verify_node(id).ok()?;
        self.evaluator.evaluate(&graph[id], inputs, 64 * SMALL).ok()?.into_iter().next()
    }

    pub(crate) fn cast(&self, tensor: Output, dtype: DType) -> Output {
        if self.dtype(tensor) == dtype {
            return tensor;
        }
        self.op_with("Cast", &[tensor], Attrs::default().with("DstT", dtype))
    }

    pub(crate) fn bitcast(&self, tensor: Output, dtype: DType) -> Output {
        if self.dtype(tensor) == dtype {
            return tensor;
        }
        self.op_with("Bitcast", &[tensor], Attrs::default().with("type", dtype))
    }

    pub(crate) fn select(&self, condition: Output, yes: Output, no: Output) -> Output {
        self.op("SelectV2", &[condition, yes, no])
    }

    /// `op(x, number)`
    pub(crate) fn with_number(&self, op: &'static str, x: Output, number: f64) -> Output {
        self.op(op, &[x, self.number(self.dtype(x), number)])
    }

    pub(crate) fn concat(&self, parts: &[Output], axis: usize) -> Output {
        match parts {
            [only] => *only,
            _ => self.op("ConcatV2", &[parts, &[self.constant(axis as i32)]].concat()),
        }
    }

    /// A reduction that keeps its axes, whose sizes are `sizes`.
    pub(crate) fn reduce(&self, op: &'static str, x: Output, axes: &[usize], sizes: &[Size]) -> Output {
        if axes.is_empty() {
            return x;
        }
        let result = self.op_with(op, &[x, self.axes(axes)], Attrs::default().with("keep_dims", true));
        if let ("Sum", Some(count)) = (op, Size::known_product(sizes)) {
            self.term_counts.borrow_mut().insert(result, count);
        }
        result
    }
}
