//! What a rule proposes.

use tfgraph_graph_ir::{Name, Node, NodeId, Output, Tensor};

use crate::{NodeRef, Value};

/// A tensor in a [`Patch`]: one of the graph, or an output of a node that the patch adds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Source(pub(crate) Origin);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Origin {
    Existing(Output),
    New { index: usize, port: u32 },
}

impl From<Value<'_>> for Source {
    fn from(value: Value<'_>) -> Self {
        Self(Origin::Existing(value.output))
    }
}

impl Source {
    /// Another output of the same node.
    #[must_use]
    pub fn port(self, port: usize) -> Self {
        Self(match self.0 {
            Origin::Existing(output) => Origin::Existing(output.node.output(port)),
            Origin::New { index, .. } => Origin::New { index, port: port as u32 },
        })
    }
}

/// New pure nodes, and the tensors that stand for the outputs of the node that a rule was tried on.
///
/// The driver names the new nodes and fills in the attributes that follow from their inputs, such as `T` and `N`.
#[derive(Debug, Default)]
pub struct Patch {
    pub(crate) nodes: Vec<(Node, Vec<Source>)>,
    pub(crate) outputs: Vec<Source>,
    pub(crate) bypassed: Vec<NodeId>,
    pub(crate) names: Vec<(Source, Name)>,
}

impl Patch {
    /// A patch with no nodes yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Replaces the node by a tensor that is already there.
    pub fn forward(value: Value<'_>) -> Self {
        Self::new().finish(value)
    }

    /// Replaces the node by a constant.
    pub fn fold(value: Tensor) -> Self {
        let mut patch = Self::new();
        let constant = patch.constant(value);
        patch.finish(constant)
    }

    /// Adds a node, whose name is ignored, and gives its first output.
    pub fn node(&mut self, node: Node, inputs: impl IntoIterator<Item = impl Into<Source>>) -> Source {
        self.nodes.push((node, inputs.into_iter().map(Into::into).collect()));
        Source(Origin::New { index: self.nodes.len() - 1, port: 0 })
    }

    /// Adds a node of an op that needs no further attributes.
    pub fn op(&mut self, op: &str, inputs: impl IntoIterator<Item = impl Into<Source>>) -> Source {
        self.node(Node::new("", op), inputs)
    }

    /// Adds a node with the op and attributes of `model`, less those that follow from its inputs.
    pub fn like(&mut self, model: NodeRef<'_>, inputs: impl IntoIterator<Item = impl Into<Source>>) -> Source {
        self.node(Self::template(&model), inputs)
    }

    /// A node with the op and attributes of `model`, less annotations and those that follow from its inputs.
    pub fn template(model: &Node) -> Node {
        let mut implied = tfgraph_graph_ir::Attrs::default();
        let any_dtype = [Some(tfgraph_graph_ir::DType::F32)];
        let args = model.registered_op().into_iter().flat_map(|op| &op.signature().inputs);
        args.for_each(|arg| arg.infer_attrs(&any_dtype, &mut implied));
        let mut node = Node::new("", model.op());
        node.attrs = model.attrs.clone();
        node.attrs.retain(|name, _| !name.starts_with('_') && implied.get(name).is_none());
        node
    }

    /// Adds a constant.
    pub fn constant(&mut self, value: impl Into<Tensor>) -> Source {
        self.node(Node::constant("", value.into()), [] as [Source; 0])
    }

    /// Gives a new node the name of an old one, if that goes with the rewrite.
    pub fn reuse_name(&mut self, new: Source, old: NodeRef<'_>) {
        self.names.push((new, old.name().clone()));
    }

    /// Also replaces a consumer of the node by that consumer's first input. The node's own outputs then change
    /// their values, so every one of its consumers must be bypassed.
    pub fn bypass(&mut self, consumer: NodeRef<'_>) {
        self.bypassed.push(consumer.id);
    }

    /// Ends with the tensor that stands for output 0. The patch is refused if another output is used.
    #[must_use]
    pub fn finish(self, output: impl Into<Source>) -> Self {
        self.finish_all([output.into()])
    }

    /// Ends with a last node, which stands for output 0.
    #[must_use]
    pub fn finish_with(mut self, node: Node, inputs: impl IntoIterator<Item = impl Into<Source>>) -> Self {
        let output = self.node(node, inputs);
        self.finish(output)
    }

    /// Ends with the tensors that stand for the first outputs. With none, the node becomes a `NoOp`.
    #[must_use]
    pub fn finish_all(mut self, outputs: impl IntoIterator<Item = impl Into<Source>>) -> Self {
        self.outputs = outputs.into_iter().map(Into::into).collect();
        self
    }
}
