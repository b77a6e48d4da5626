//! One operation of a graph.

use std::fmt;

use bytes::Bytes;
use smallvec::SmallVec;

use crate::{AttrValue, Attrs, Constant, FromAttr, Name, Op, Properties, Result, Role, Tensor, invalid_argument};

/// A node of one graph. Ids are not reused after a removal, and grow in order of creation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NodeId(pub(crate) u32);

impl NodeId {
    /// The position in side tables, below [`Graph::id_bound`](crate::Graph::id_bound).
    #[inline]
    pub fn index(self) -> usize {
        self.0 as usize
    }

    /// One of the node's outputs.
    pub fn output(self, port: usize) -> Output {
        Output { node: self, port: port as u32 }
    }
}

/// A tensor of a graph: one output of a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Output {
    /// The producer.
    pub node: NodeId,
    /// Which of its outputs.
    pub port: u32,
}

impl From<NodeId> for Output {
    fn from(node: NodeId) -> Self {
        node.output(0)
    }
}

/// One input of a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Use {
    /// The consumer.
    pub node: NodeId,
    /// Which of its inputs.
    pub slot: u32,
}

#[derive(Clone, Debug)]
enum OpName {
    Registered(&'static Op),
    /// A function of the library, or an op that we have never heard of.
    Other(Name),
}

/// An operation: its name, op, device and attributes. Its edges belong to the [`Graph`](crate::Graph).
#[derive(Clone, Debug)]
pub struct Node {
    pub(super) name: Name,
    op: OpName,
    /// The requested device, if any. It is kept and compared, but everything runs on the CPU.
    pub device: Option<Name>,
    /// The attributes that the node states. [`Node::attr`] also sees the op's defaults.
    pub attrs: Attrs,
    /// Encoded fields that we do not model.
    pub(crate) unmodelled: Bytes,
    pub(super) edges: Edges,
}

/// Each edge is stored at both ends, with its position at the far one, so removing it takes constant time.
#[derive(Clone, Debug, Default)]
pub(super) struct Edges {
    pub(super) inputs: SmallVec<[Output; 2]>,
    pub(super) input_positions: SmallVec<[u32; 4]>,
    pub(super) uses: SmallVec<[Use; 2]>,
    pub(super) controls: SmallVec<[NodeId; 4]>,
    pub(super) control_positions: SmallVec<[u32; 4]>,
    pub(super) control_uses: SmallVec<[Use; 2]>,
}

impl OpName {
    fn new(op: &str) -> Self {
        Op::find(op).map_or_else(|| Self::Other(op.into()), Self::Registered)
    }
}

impl Node {
    /// A node that is in no graph yet.
    pub fn new(name: impl Into<Name>, op: &str) -> Self {
        let (attrs, unmodelled, edges) = Default::default();
        Self { name: name.into(), op: OpName::new(op), device: None, attrs, unmodelled, edges }
    }

    /// A `Const` node.
    pub fn constant(name: impl Into<Name>, value: Tensor) -> Self {
        Self::new(name, "Const").with("dtype", value.dtype()).with("value", value)
    }

    /// Adds an attribute.
    #[must_use]
    pub fn with(mut self, name: &str, value: impl Into<AttrValue>) -> Self {
        self.attrs.set(name, value);
        self
    }

    /// Sets the device.
    #[must_use]
    pub fn on(mut self, device: Option<Name>) -> Self {
        self.device = device;
        self
    }

    /// A copy with another name and no edges.
    #[must_use]
    pub fn copy_as(&self, name: impl Into<Name>) -> Self {
        let op = self.op.clone();
        let device = self.device.clone();
        let attrs = self.attrs.clone();
        let unmodelled = self.unmodelled.clone();
        Self { name: name.into(), op, device, attrs, unmodelled, edges: Edges::default() }
    }

    /// Changes the op and keeps all else.
    pub fn set_op(&mut self, op: &str) {
        self.op = OpName::new(op);
    }

    /// Its name, unique in its graph.
    #[inline]
    pub fn name(&self) -> &Name {
        &self.name
    }

    /// The name of its op, or of the function that it calls directly.
    #[inline]
    pub fn op(&self) -> &str {
        match &self.op {
            OpName::Registered(op) => op.name(),
            OpName::Other(name) => name,
        }
    }

    /// Its op, unless that is a function or unknown.
    #[inline]
    pub fn registered_op(&self) -> Option<&'static Op> {
        if let OpName::Registered(op) = self.op { Some(op) } else { None }
    }

    /// Whether its op has any of these properties.
    pub fn has(&self, properties: Properties) -> bool {
        self.registered_op().is_some_and(|op| op.has(properties))
    }

    /// Whether its results follow from its inputs alone and it has no other effect. Calls never count as pure.
    pub fn is_pure(&self) -> bool {
        self.registered_op().is_some_and(Op::is_pure)
    }

    /// Whether it names a variable that lasts from run to run, as a resource or as a reference.
    pub fn is_variable(&self) -> bool {
        self.role() == Role::Variable
    }

    /// The part that it plays in a graph.
    pub fn role(&self) -> Role {
        self.registered_op().map_or(Role::Other, Op::role)
    }

    /// The attribute that names the function that a private table was written in. Copies of the function keep it.
    #[doc(hidden)]
    pub const OWNER: &str = "_owner_function";

    /// Whether it makes a lookup table that no other node can name, even one with the same name in another function.
    #[doc(hidden)]
    pub fn is_private_table(&self) -> bool {
        self.op().contains("HashTable")
            && self.attr("use_node_name_sharing") == Ok(false)
            && self.attr("shared_name") == Ok("")
    }

    /// An attribute as stated, or else the op's default.
    pub fn attr_value(&self, name: &str) -> Option<&AttrValue> {
        self.attrs.get(name).or_else(|| self.registered_op()?.signature().attr(name)?.default.as_ref())
    }

    /// An attribute as a Rust type: `node.attr::<Vec<i64>>("strides")`.
    pub fn attr<'a, T: FromAttr<'a>>(&'a self, name: &str) -> Result<T> {
        let value = self.attr_value(name).ok_or_else(|| invalid_argument!("missing attr '{name}' of {}", self.op()))?;
        value.get().map_err(|error| error.about(format_args!("attr '{name}'")))
    }

    /// The stated attributes that differ from the op's defaults.
    pub fn non_default_attrs(&self) -> impl Iterator<Item = (&Name, &AttrValue)> {
        let signature = self.registered_op().map(Op::signature);
        let default = move |name: &str| signature?.attr(name)?.default.as_ref();
        self.attrs.iter().filter(move |(name, value)| default(name) != Some(value))
    }

    /// The value, if this is a `Const`.
    pub fn const_value(&self) -> Option<&Constant> {
        if self.op() == "Const" { self.attrs.get("value")?.get().ok() } else { None }
    }

    /// The tensors that it reads.
    #[inline]
    pub fn inputs(&self) -> &[Output] {
        &self.edges.inputs
    }

    /// The nodes that must run before it, without repeats.
    #[inline]
    pub fn controls(&self) -> &[NodeId] {
        &self.edges.controls
    }

    /// The inputs that read any of its outputs.
    #[inline]
    pub fn uses(&self) -> &[Use] {
        &self.edges.uses
    }

    /// The nodes that wait for it through a control edge.
    pub fn control_users(&self) -> impl ExactSizeIterator<Item = NodeId> + '_ {
        self.edges.control_uses.iter().map(|edge| edge.node)
    }

    /// The source of each data and control edge into it.
    pub fn predecessors(&self) -> impl Iterator<Item = NodeId> + '_ {
        self.inputs().iter().map(|input| input.node).chain(self.controls().iter().copied())
    }

    /// The end of each data and control edge out of it.
    pub fn successors(&self) -> impl Iterator<Item = NodeId> + '_ {
        self.uses().iter().map(|edge| edge.node).chain(self.control_users())
    }

    /// Its part in dataflow control flow, if any.
    #[inline]
    pub fn flow(&self) -> Option<Flow> {
        self.registered_op()?.flow
    }
}

impl Flow {
    pub(crate) fn of(op: &str) -> Option<Self> {
        Some(match op.strip_prefix("Ref").unwrap_or(op) {
            "Switch" | "_SwitchN" => Self::Switch,
            "Merge" => Self::Merge,
            "Enter" => Self::Enter,
            "Exit" => Self::Exit,
            "NextIteration" => Self::NextIteration,
            "LoopCond" => Self::LoopCond,
            "ControlTrigger" => Self::ControlTrigger,
            _ => return None,
        })
    }
}

/// The primitives of dataflow control flow; each stands for its `Ref` form too.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
#[non_exhaustive]
pub enum Flow {
    Switch,
    Merge,
    Enter,
    Exit,
    NextIteration,
    LoopCond,
    ControlTrigger,
}

/// `node "name" (Op)`, as errors name it.
impl fmt::Display for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "node {:?} ({})", self.name, self.op().escape_debug())
    }
}
