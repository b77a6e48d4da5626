//! The graph: nodes, their edges and the function library.

mod equal;
mod frames;
mod import;
mod node;
mod order;
mod verify;

use std::ops::Index;
use std::sync::Arc;

use bytes::Bytes;
use hashbrown::HashMap;

pub use self::frames::{FrameId, Frames};
pub use self::import::{ImportOptions, Imported, is_valid_node_name};
pub use self::node::{Flow, Node, NodeId, Output, Use};
use crate::{Attrs, DType, Library, Name, PortType, Result, Signature, error, invalid_argument, require, suggestion};

/// A dataflow graph. It alone edits edges, so producers and consumers always agree.
///
/// A graph may be malformed; [`Graph::verify`] says whether it can run.
#[derive(Clone, Debug, Default)]
pub struct Graph {
    nodes: Vec<Option<Node>>,
    names: HashMap<Name, NodeId>,
    /// The next suffix to try for each base name, which keeps naming many copies linear.
    suffixes: HashMap<Name, u32>,
    /// The functions that nodes may call.
    pub library: Arc<Library>,
    /// The GraphDef version of the program that wrote the graph, on which a few ops' meanings depend.
    pub producer_version: i32,
    /// Encoded fields that we do not model, and the versions as read.
    pub(crate) unmodelled: Bytes,
}

/// The GraphDef version whose semantics we implement.
pub const GRAPH_DEF_VERSION: i32 = 2474;

/// Splits `node:port` into its parts; a bare name has no port.
pub fn split_tensor_name(name: &str) -> (&str, Option<u32>) {
    let parts = name.rsplit_once(':').and_then(|(node, port)| Some((node, Some(port.parse().ok()?))));
    parts.unwrap_or((name, None))
}

impl Graph {
    /// An empty graph.
    pub fn new() -> Self {
        Self { producer_version: GRAPH_DEF_VERSION, ..Self::default() }
    }

    /// A graph with no nodes, and this one's library and versions.
    #[must_use]
    pub fn without_nodes(&self) -> Self {
        let (library, unmodelled) = (self.library.clone(), self.unmodelled.clone());
        Self { library, unmodelled, producer_version: self.producer_version, ..Self::default() }
    }

    /// The number of nodes.
    pub fn len(&self) -> usize {
        self.names.len()
    }

    /// Whether there are no nodes.
    pub fn is_empty(&self) -> bool {
        self.names.is_empty()
    }

    /// The length of a side table that every node's [`NodeId::index`] fits.
    pub fn id_bound(&self) -> usize {
        self.nodes.len()
    }

    /// The nodes, in order of creation.
    pub fn nodes(&self) -> impl DoubleEndedIterator<Item = (NodeId, &Node)> {
        self.nodes_since(0)
    }

    /// The nodes that were added since [`id_bound`](Self::id_bound) was `bound`.
    pub fn nodes_since(&self, bound: usize) -> impl DoubleEndedIterator<Item = (NodeId, &Node)> {
        (bound..self.nodes.len()).filter_map(|index| Some((NodeId(index as u32), self.nodes[index].as_ref()?)))
    }

    /// The ids of the nodes, in order of creation, for a loop that changes the graph.
    pub fn ids(&self) -> Vec<NodeId> {
        self.nodes().map(|(id, _)| id).collect()
    }

    /// The node, unless it was removed.
    #[inline]
    pub fn get(&self, id: NodeId) -> Option<&Node> {
        self.nodes.get(id.index())?.as_ref()
    }

    /// The node with this name.
    pub fn find(&self, name: &str) -> Option<NodeId> {
        self.names.get(name).copied()
    }

    /// The node with this name, or an error that suggests a near one.
    pub fn node_named(&self, name: &str) -> Result<NodeId> {
        self.find(name).ok_or_else(|| {
            error!(
                NotFound,
                "the graph has no node {name:?}{}",
                suggestion(name, self.names.keys().map(|name| &**name))
            )
        })
    }

    /// The tensor called `node` or `node:port`.
    pub fn output_named(&self, name: &str) -> Result<Output> {
        let (node, port) = split_tensor_name(name);
        let output = Output { node: self.node_named(node)?, port: port.unwrap_or(0) };
        self.check_output(output)?;
        Ok(output)
    }

    /// As [`check_output`](Self::check_output), with the status that TensorFlow gives where a caller asks for a tensor.
    #[doc(hidden)]
    pub fn check_output_in_range(&self, output: Output) -> Result<()> {
        self.check_output(output).map_err(|error| error!(OutOfRange, "{}", error.message()))
    }

    /// Fails if the node is known not to have this output.
    pub fn check_output(&self, output: Output) -> Result<()> {
        match self.output_count(output.node) {
            Ok(count) if output.port as usize >= count => {
                Err(invalid_argument!("{} has no output {}; it has {count}", self[output.node], output.port))
            }
            _ => Ok(()),
        }
    }

    /// `node` for port 0, else `node:port`.
    pub fn output_name(&self, output: Output) -> String {
        let name = self[output.node].name();
        if output.port == 0 { name.to_string() } else { format!("{name}:{}", output.port) }
    }

    /// `base` if no node has that name, else the first free one of `base_1`, `base_2` and so on.
    pub fn unique_name(&mut self, base: &str) -> Name {
        if !self.names.contains_key(base) {
            return base.into();
        }
        let suffix = self.suffixes.entry(base.into()).or_default();
        loop {
            *suffix += 1;
            let name = format!("{base}_{suffix}");
            if !self.names.contains_key(name.as_str()) {
                return name.into();
            }
        }
    }

    /// Adds a node, whose name must be new.
    pub fn add(&mut self, node: Node, inputs: &[Output]) -> Result<NodeId> {
        require!(self.find(&node.name).is_none(), "Node {:?} is not unique: two nodes have that name", node.name);
        Ok(self.insert(node, inputs))
    }

    /// Adds a node, renaming it if its name is taken.
    pub fn add_unique(&mut self, mut node: Node, inputs: &[Output]) -> NodeId {
        if self.find(&node.name).is_some() {
            node.name = self.unique_name(&node.name);
        }
        self.insert(node, inputs)
    }

    fn insert(&mut self, mut node: Node, inputs: &[Output]) -> NodeId {
        let id = NodeId(self.nodes.len() as u32);
        node.edges = Default::default();
        self.names.insert(node.name.clone(), id);
        self.nodes.push(Some(node));
        inputs.iter().for_each(|&input| self.push_input(id, input));
        id
    }

    /// Removes nodes and every edge that touches them. Only they may still read their outputs.
    pub fn remove(&mut self, ids: &[NodeId]) {
        for &id in ids {
            self.set_inputs(id, &[]);
            self.clear_controls(id);
            self.clear_control_users(id);
        }
        for &id in ids {
            if let Some(node) = self.nodes[id.index()].take() {
                debug_assert!(node.uses().is_empty(), "{node} is still read");
                self.names.remove(&node.name);
            }
        }
    }

    /// Gives a node another name, made unique if it is taken.
    pub fn rename(&mut self, id: NodeId, name: &str) {
        let old = self[id].name.clone();
        self.names.remove(&old);
        let name = self.unique_name(name);
        self.names.insert(name.clone(), id);
        self.node_mut(id).name = name;
    }

    /// Gives a node the op, device and attributes of `with`. Its name and edges stay.
    pub fn redefine(&mut self, id: NodeId, mut with: Node) {
        let node = self.node_mut(id);
        with.name = node.name.clone();
        with.edges = std::mem::take(&mut node.edges);
        *node = with;
    }

    /// A node's attributes, to change them.
    pub fn attrs_mut(&mut self, id: NodeId) -> &mut Attrs {
        &mut self.node_mut(id).attrs
    }

    /// Sets a node's device.
    pub fn set_device(&mut self, id: NodeId, device: Option<Name>) {
        self.node_mut(id).device = device;
    }

    fn node_mut(&mut self, id: NodeId) -> &mut Node {
        self.nodes[id.index()].as_mut().expect("the node was removed")
    }

    /// Appends a data input.
    pub fn push_input(&mut self, id: NodeId, source: Output) {
        let position = self.link(source.node, Use { node: id, slot: self[id].inputs().len() as u32 });
        let edges = &mut self.node_mut(id).edges;
        edges.inputs.push(source);
        edges.input_positions.push(position);
    }

    /// Makes one input read another tensor.
    pub fn set_input(&mut self, input: Use, source: Output) {
        self.unlink(input);
        let position = self.link(source.node, input);
        let edges = &mut self.node_mut(input.node).edges;
        edges.inputs[input.slot as usize] = source;
        edges.input_positions[input.slot as usize] = position;
    }

    /// Replaces all data inputs.
    pub fn set_inputs(&mut self, id: NodeId, sources: &[Output]) {
        (0..self[id].inputs().len() as u32).for_each(|slot| self.unlink(Use { node: id, slot }));
        let edges = &mut self.node_mut(id).edges;
        edges.inputs.clear();
        edges.input_positions.clear();
        sources.iter().for_each(|&source| self.push_input(id, source));
    }

    fn link(&mut self, producer: NodeId, input: Use) -> u32 {
        let uses = &mut self.node_mut(producer).edges.uses;
        uses.push(input);
        uses.len() as u32 - 1
    }

    fn unlink(&mut self, input: Use) {
        let position = self[input.node].edges.input_positions[input.slot as usize];
        let uses = &mut self.node_mut(self.source(input).node).edges.uses;
        uses.swap_remove(position as usize);
        if let Some(&moved) = uses.get(position as usize) {
            self.node_mut(moved.node).edges.input_positions[moved.slot as usize] = position;
        }
    }

    /// The tensor that an input reads.
    #[inline]
    pub fn source(&self, input: Use) -> Output {
        self[input.node].inputs()[input.slot as usize]
    }

    /// The inputs that read this tensor.
    pub fn uses_of(&self, output: Output) -> impl Iterator<Item = Use> + '_ {
        self[output.node].uses().iter().copied().filter(move |&input| self.source(input) == output)
    }

    /// Makes every reader of an output of `old` read `new(port)`, where that gives a tensor.
    pub fn redirect_uses(&mut self, old: NodeId, new: impl Fn(u32) -> Option<Output>) {
        for input in self[old].edges.uses.clone() {
            if let Some(source) = new(self.source(input).port) {
                self.set_input(input, source);
            }
        }
    }

    /// The position of `before` among the control inputs of `after`, searched from the end with fewer edges.
    fn control_slot(&self, before: NodeId, after: NodeId) -> Option<usize> {
        let (uses, controls) = (&self[before].edges.control_uses, self[after].controls());
        if uses.len() < controls.len() {
            uses.iter().find(|edge| edge.node == after).map(|edge| edge.slot as usize)
        } else {
            controls.iter().position(|&control| control == before)
        }
    }

    /// Whether there is a control edge from `before` to `after`.
    pub fn has_control(&self, before: NodeId, after: NodeId) -> bool {
        self.control_slot(before, after).is_some()
    }

    /// Makes `after` wait for `before`, unless it already has that edge.
    pub fn add_control(&mut self, before: NodeId, after: NodeId) {
        if self.has_control(before, after) {
            return;
        }
        let (slot, position) = (self[after].controls().len() as u32, self[before].edges.control_uses.len() as u32);
        self.node_mut(before).edges.control_uses.push(Use { node: after, slot });
        let edges = &mut self.node_mut(after).edges;
        edges.controls.push(before);
        edges.control_positions.push(position);
    }

    /// Removes a control edge, if it is there.
    pub fn remove_control(&mut self, before: NodeId, after: NodeId) {
        if let Some(slot) = self.control_slot(before, after) {
            self.remove_control_at(after, slot);
        }
    }

    fn remove_control_at(&mut self, after: NodeId, slot: usize) {
        let (before, position) = (self[after].controls()[slot], self[after].edges.control_positions[slot]);
        let uses = &mut self.node_mut(before).edges.control_uses;
        uses.swap_remove(position as usize);
        if let Some(&moved) = uses.get(position as usize) {
            self.node_mut(moved.node).edges.control_positions[moved.slot as usize] = position;
        }
        let edges = &mut self.node_mut(after).edges;
        edges.controls.swap_remove(slot);
        edges.control_positions.swap_remove(slot);
        if let Some(&moved) = edges.controls.get(slot) {
            let position = edges.control_positions[slot] as usize;
            self.node_mut(moved).edges.control_uses[position].slot = slot as u32;
        }
    }

    /// Removes all control edges into a node.
    pub fn clear_controls(&mut self, id: NodeId) {
        (0..self[id].controls().len()).rev().for_each(|slot| self.remove_control_at(id, slot));
    }

    /// Removes all control edges out of a node.
    pub fn clear_control_users(&mut self, id: NodeId) {
        while let Some(&edge) = self[id].edges.control_uses.last() {
            self.remove_control_at(edge.node, edge.slot as usize);
        }
    }

    /// Makes everything that waits for `old` wait for `new` instead.
    pub fn redirect_control_users(&mut self, old: NodeId, new: NodeId) {
        let users: Vec<_> = self[old].control_users().collect();
        self.clear_control_users(old);
        users.into_iter().for_each(|user| self.add_control(new, user));
    }

    /// The signature of a node's op or function.
    pub fn signature<'a>(&'a self, node: &Node) -> Result<&'a Signature> {
        self.library.signature_of(node)
    }

    /// How many outputs a node has.
    pub fn output_count(&self, id: NodeId) -> Result<usize> {
        let signature = self.signature(&self[id])?;
        signature.port_count(&signature.outputs, &self[id].attrs)
    }

    /// The type of a tensor, unless its producer is unknown or malformed.
    pub fn output_type(&self, output: Output) -> Result<PortType> {
        let node = &self[output.node];
        let signature = self.signature(node)?;
        signature.port_type(&signature.outputs, &node.attrs, output.port as usize)
    }

    /// The dtype of a tensor, unless its producer is unknown or malformed.
    pub fn dtype(&self, output: Output) -> Option<DType> {
        self.output_type(output).ok().map(|port| port.dtype)
    }

    /// The types of all outputs of a node.
    pub fn output_types(&self, id: NodeId) -> Result<Vec<PortType>> {
        let signature = self.signature(&self[id])?;
        signature.port_types(&signature.outputs, &self[id].attrs)
    }

    /// The types that a node expects of its inputs.
    pub fn input_types(&self, id: NodeId) -> Result<Vec<PortType>> {
        let signature = self.signature(&self[id])?;
        signature.port_types(&signature.inputs, &self[id].attrs)
    }

    /// Completes a node that is about to be added with the attributes that follow from its inputs, such as `T`.
    #[must_use]
    pub fn with_inferred_attrs(&self, mut node: Node, inputs: &[Output]) -> Node {
        if let Ok(signature) = self.signature(&node) {
            let dtypes: Vec<_> = inputs.iter().map(|&input| self.dtype(input)).collect();
            signature.infer_attrs(&dtypes, &mut node.attrs);
        }
        node
    }
}

impl Index<NodeId> for Graph {
    type Output = Node;

    #[inline]
    fn index(&self, id: NodeId) -> &Node {
        self.get(id).expect("the node was removed")
    }
}
