//! The gradient of each primitive op, one file for each family.

mod array;
mod list;
mod math;
mod nn;

use std::cell::OnceCell;
use std::sync::{LazyLock, PoisonError, RwLock};

use hashbrown::HashMap;
use tfgraph_cc_ops::{Input, Scope};
use tfgraph_graph_ir::{DType, FromAttr, Node, NodeId, Op, Output, Result, error};

/// The gradient of each input; none where nothing flows. Trailing inputs may be left out.
pub(crate) type Grads = Result<Vec<Option<Output>>>;

#[derive(Clone, Copy)]
pub(crate) enum Rule {
    /// The outputs do not vary smoothly with the inputs.
    Stops,
    Computes(fn(&Backward<'_>) -> Grads),
}

pub(crate) struct Registry(HashMap<&'static str, Rule>);

impl Registry {
    fn add(&mut self, ops: &'static str, gradient: fn(&Backward<'_>) -> Grads) {
        self.0.extend(ops.split_ascii_whitespace().map(|op| (op, Rule::Computes(gradient))));
    }

    fn stop(&mut self, ops: &'static str) {
        self.0.extend(ops.split_ascii_whitespace().map(|op| (op, Rule::Stops)));
    }
}

static GRADIENTS: LazyLock<Registry> = LazyLock::new(|| {
    let mut registry = Registry(HashMap::new());
    math::register(&mut registry);
    array::register(&mut registry);
    list::register(&mut registry);
    nn::register(&mut registry);
    registry
});

static ADDED: LazyLock<RwLock<HashMap<&'static str, Rule>>> = LazyLock::new(RwLock::default);

/// Gives an op that has no gradient one, for the whole process.
///
/// `gradient` builds the gradient of each input, or none where nothing flows. Trailing inputs may be left out.
pub fn register_gradient(op: &str, gradient: fn(&Backward<'_>) -> Result<Vec<Option<Output>>>) -> Result<()> {
    let op = Op::find(op).ok_or_else(|| error!(NotFound, "op {op:?} must be registered before its gradient"))?;
    let mut added = ADDED.write().unwrap_or_else(PoisonError::into_inner);
    if GRADIENTS.0.contains_key(op.name()) || added.contains_key(op.name()) {
        return Err(error!(AlreadyExists, "op {op:?} already has a gradient"));
    }
    added.insert(op.name(), Rule::Computes(gradient));
    Ok(())
}

fn find(op: &str) -> Option<Rule> {
    let added = || ADDED.read().unwrap_or_else(PoisonError::into_inner).get(op).copied();
    GRADIENTS.0.get(op).copied().or_else(added)
}

/// Whether gradients flow through this op. They also may stop at one, such as `Floor`, without an error.
pub fn has_gradient(op: &str) -> bool {
    matches!(find(op), Some(Rule::Computes(_)))
}

pub(crate) fn rule_of(op: &str) -> Result<Rule> {
    find(op).ok_or_else(|| error!(NotFound, "No gradient defined for op: {}", op.escape_debug()))
}

/// What a gradient is built from. It is also the [`Scope`] to build in.
pub struct Backward<'a> {
    pub(crate) scope: &'a Scope,
    /// The forward node's op and attributes.
    pub(crate) node: &'a Node,
    pub(crate) inputs: &'a [Output],
    /// The forward node, which a gradient function adds only if it needs the outputs.
    pub(crate) forward: OnceCell<NodeId>,
    /// The gradient of each output; none where nothing flows.
    pub(crate) upstream: &'a [Option<Output>],
}

impl std::fmt::Debug for Backward<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Backward").field("node", self.node.name()).finish_non_exhaustive()
    }
}

impl std::ops::Deref for Backward<'_> {
    type Target = Scope;

    fn deref(&self) -> &Scope {
        self.scope
    }
}

impl<'a> Backward<'a> {
    /// An input of the forward node.
    ///
    /// # Panics
    /// If the op has no such input.
    pub fn x(&self, slot: usize) -> Output {
        self.inputs[slot]
    }

    /// An output of the forward node.
    pub fn output(&self, port: usize) -> Output {
        self.forward
            .get_or_init(|| self.add_node(self.node.copy_as(self.name_for(self.node.op())), self.inputs))
            .output(port)
    }

    fn y(&self) -> Output {
        self.output(0)
    }

    /// The gradient of an output; zeros if nothing flows into it.
    ///
    /// # Panics
    /// If the op has no such output.
    pub fn upstream_or_zeros(&self, port: usize) -> Output {
        self.upstream[port].unwrap_or_else(|| self.zeros_like(self.output(port)))
    }

    /// The gradient of the first output.
    pub fn dy(&self) -> Output {
        self.upstream_or_zeros(0)
    }

    fn all_dy(&self) -> Vec<Output> {
        (0..self.upstream.len()).map(|port| self.upstream_or_zeros(port)).collect()
    }

    /// An attribute of the forward node, or its default.
    pub fn attr<T: FromAttr<'a>>(&self, name: &str) -> Result<T> {
        self.node.attr(name)
    }

    fn named(&self, name: &str) -> Scope {
        self.with_op_name(name)
    }

    fn dtype_of(&self, value: Output) -> DType {
        self.dtype(value).unwrap_or(DType::F32)
    }

    /// The conjugate, which for a real tensor is the tensor.
    fn conjugate(&self, value: Output) -> Output {
        if self.dtype_of(value).is_complex() { self.conj(value) } else { value }
    }

    fn as_dtype(&self, value: Output, dtype: DType) -> Output {
        if self.dtype_of(value) == dtype { value } else { self.cast(value, dtype) }
    }

    /// Sizes and axes as `i32`, the type of `Shape`.
    fn index(&self, slot: usize) -> Output {
        self.as_dtype(self.x(slot), DType::I32)
    }

    /// A node of another op, with those of the forward node's attributes that it has too, types aside.
    fn like<const N: usize>(&self, op: &str, inputs: [Output; N]) -> NodeId {
        let signature = Op::find(op).map(|op| op.signature());
        let mut attrs = self.node.attrs.clone();
        attrs.retain(|name, _| {
            signature.and_then(|signature| signature.attr(name)).is_some_and(|attr| &*attr.kind != "type")
        });
        self.op(op, inputs.map(|input| vec![Input::from(input)]), attrs)
    }
}

fn first(gradient: impl Into<Output>) -> Grads {
    Ok(vec![Some(gradient.into())])
}

fn each(gradients: impl IntoIterator<Item = Output>) -> Grads {
    Ok(gradients.into_iter().map(Some).collect())
}
