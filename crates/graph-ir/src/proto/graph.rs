//! `GraphDef` and `NodeDef`.

use std::sync::Arc;

use bytes::Bytes;
use hashbrown::HashMap;
use prost::Message;
use smallvec::SmallVec;
use tfgraph_proto::wire::Field;
use tfgraph_proto::{VersionDef, text};

use super::{Encoded, body, decode, fields, map_entry};
use crate::{
    AttrValue, Attrs, GRAPH_DEF_VERSION, Graph, Library, Node, NodeDef, NodeId, Output, Result, check_room,
    invalid_argument, require, room_for, split_tensor_name, suggestion,
};

/// The size limit of a protobuf message.
const MAX_BYTES: usize = i32::MAX as usize;
/// About what a node takes in many small allocations, once it is decoded and linked.
const BYTES_PER_NODE: usize = 1 << 10;

/// A decoded GraphDef whose edges are still names.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct GraphDef {
    /// The nodes, in the file's order.
    pub nodes: Vec<NodeDef>,
    /// The library and versions, in a graph with no nodes.
    pub rest: Graph,
}

/// Decodes nodes. Most share their attributes with many others, so small sets are decoded once and shared.
#[derive(Default)]
pub(super) struct NodeDecoder {
    known_attrs: HashMap<Vec<u8>, Attrs>,
    key: Vec<u8>,
    /// The mapped file that the nodes lie in.
    mapped: Option<Bytes>,
}

impl NodeDecoder {
    pub(super) fn node(&mut self, bytes: &[u8]) -> Result<NodeDef> {
        let (mut name, mut op, mut device) = ("", "", "");
        let mut inputs = Vec::new();
        let mut attrs = SmallVec::<[Field<'_>; 8]>::new();
        let mut unmodelled = Vec::new();
        for field in fields(bytes) {
            let field = field?;
            match field.number {
                1 => name = super::text(field)?,
                2 => op = super::text(field)?,
                3 => inputs.push(super::text(field)?.to_owned()),
                4 => device = super::text(field)?,
                5 => attrs.push(field),
                _ => unmodelled.extend_from_slice(field.raw),
            }
        }
        let mut node = Node::new(name, op).on((!device.is_empty()).then(|| device.into()));
        node.attrs = self.attrs(&attrs).map_err(|error| error.about(&node))?;
        node.unmodelled = unmodelled.into();
        fill_unset_lists(&mut node);
        Ok(NodeDef { node, inputs })
    }

    pub(super) fn attrs(&mut self, entries: &[Field<'_>]) -> Result<Attrs> {
        const LARGEST_SHARED: usize = 512;
        let mapped = self.mapped.as_ref();
        let decode_all = || {
            let entry = |&field| {
                map_entry(field).and_then(|(name, value)| Ok((name.into(), AttrValue::decode_in(value, mapped)?)))
            };
            entries.iter().map(entry).collect::<Result<Attrs>>()
        };
        if entries.iter().map(|field| field.raw.len()).sum::<usize>() > LARGEST_SHARED {
            return decode_all();
        }
        self.key.clear();
        entries.iter().for_each(|field| self.key.extend_from_slice(field.raw));
        if let Some(attrs) = self.known_attrs.get(&self.key) {
            return Ok(attrs.clone());
        }
        let attrs = decode_all()?;
        self.known_attrs.insert(self.key.clone(), attrs.clone());
        Ok(attrs)
    }
}

/// Early writers left the value of an empty list unset, and TensorFlow reads that in a graph of any version.
fn fill_unset_lists(node: &mut Node) {
    let is_unset = |value: &AttrValue| matches!(value, AttrValue::Opaque(bytes) if bytes.is_empty());
    let Some(op) = node.registered_op().filter(|_| node.attrs.iter().any(|(_, value)| is_unset(value))) else { return };
    for list in op.signature().attrs.iter().filter(|attr| attr.kind.starts_with("list(")) {
        if node.attrs.get(&list.name).is_some_and(is_unset) {
            node.attrs.set(&list.name, AttrValue::List(Arc::new([])));
        }
    }
}

pub(super) fn put_attrs(out: &mut Encoded, number: u32, attrs: &Attrs) -> Result<()> {
    attrs.iter().try_for_each(|(name, value)| out.put_map_entry(number, name, &value.encoded()?))
}

impl NodeDef {
    /// Decodes a `NodeDef` message.
    pub fn decode(bytes: &[u8]) -> Result<Self> {
        NodeDecoder::default().node(bytes)
    }

    /// Encodes a `NodeDef` message.
    pub fn encode(&self) -> Result<Vec<u8>> {
        self.encoded()?.into_vec()
    }

    pub(super) fn encoded(&self) -> Result<Encoded> {
        let node = &self.node;
        let mut out = Encoded::from(Vec::with_capacity(256));
        out.put_bytes(1, node.name().as_bytes())?;
        out.put_bytes(2, node.op().as_bytes())?;
        for input in &self.inputs {
            out.put_bytes(3, input.as_bytes())?;
        }
        if let Some(device) = &node.device {
            out.put_bytes(4, device.as_bytes())?;
        }
        put_attrs(&mut out, 5, &node.attrs).map_err(|error| error.about(node))?;
        out.put_raw(&node.unmodelled)?;
        Ok(out)
    }
}

impl GraphDef {
    /// Decodes a binary `GraphDef` message.
    pub fn decode(bytes: &[u8]) -> Result<Self> {
        Self::decode_in(bytes, None)
    }

    /// As [`decode`](Self::decode). If `bytes` lie in a `mapped` file, large tensors that it aligns stay there.
    #[doc(hidden)]
    pub fn decode_in(bytes: &[u8], mapped: Option<&Bytes>) -> Result<Self> {
        require!(bytes.len() <= MAX_BYTES, "a GraphDef has {} bytes, but the limit is {MAX_BYTES}", bytes.len());
        let node_count = fields(bytes).map_while(Result::ok).filter(|field| field.number == 1).count();
        check_room(node_count.saturating_mul(BYTES_PER_NODE) + if mapped.is_some() { 0 } else { bytes.len() })?;

        let mut nodes = room_for(node_count)?;
        let mut library = Library::default();
        let mut decoder = NodeDecoder { mapped: mapped.cloned(), ..NodeDecoder::default() };
        let (mut versions, mut unmodelled) = (VersionDef::default(), Vec::new());
        for field in fields(bytes) {
            let field = field?;
            match field.number {
                1 => nodes.push(decoder.node(body(field)?)?),
                2 => library.decode_into(body(field)?, &mut decoder)?,
                number => {
                    if number == 4 {
                        versions = decode(body(field)?)?;
                    }
                    unmodelled.extend_from_slice(field.raw);
                }
            }
        }
        require!(
            versions.min_consumer <= GRAPH_DEF_VERSION && !versions.bad_consumers.contains(&GRAPH_DEF_VERSION),
            "the GraphDef needs a consumer of version {} or later; tfgraph implements version {GRAPH_DEF_VERSION}",
            versions.min_consumer
        );
        let mut rest = Graph::default();
        (rest.library, rest.producer_version, rest.unmodelled) =
            (Arc::new(library), versions.producer, unmodelled.into());
        nodes.iter_mut().for_each(|item| upgrade(&mut item.node, versions.producer));
        Ok(Self { nodes, rest })
    }

    /// Turns names into edges.
    pub fn link(self) -> Result<Graph> {
        let mut graph = self.rest;
        let mut pending = Vec::with_capacity(self.nodes.len());
        for NodeDef { node, inputs } in self.nodes {
            require!(!node.name().is_empty(), "a node of op {:?} has no name", node.op());
            pending.push((graph.add(node, &[])?, inputs));
        }
        for (id, inputs) in pending {
            inputs.iter().try_for_each(|input| graph.link_input(id, input))?;
        }
        Ok(graph)
    }
}

impl From<&Graph> for GraphDef {
    fn from(graph: &Graph) -> Self {
        Self { nodes: graph.nodes().map(|(id, _)| graph.node_def(id)).collect(), rest: graph.without_nodes() }
    }
}

/// Up to version 21, a placeholder's empty shape stood for an unknown one.
fn upgrade(node: &mut Node, producer_version: i32) {
    let is_old_placeholder = producer_version <= 21 && node.op() == "Placeholder";
    if is_old_placeholder && node.attr("shape").is_ok_and(|shape: crate::PartialShape| shape.rank() == Some(0)) {
        node.attrs.set("shape", crate::PartialShape::unknown());
    }
}

impl Graph {
    /// Adds the edge that a `NodeDef` spells `node`, `node:port` or `^node`.
    pub(crate) fn link_input(&mut self, id: NodeId, input: &str) -> Result<()> {
        let control = input.strip_prefix('^');
        let (name, port) = split_tensor_name(control.unwrap_or(input));
        let Some(source) = self.find(name) else {
            let hint = suggestion(name, self.nodes().map(|(_, node)| &**node.name()));
            return Err(invalid_argument!("{} has the input {input:?}, but there is no such node{hint}", self[id]));
        };
        match control {
            Some(_) => self.add_control(source, id),
            None => self.push_input(id, Output { node: source, port: port.unwrap_or(0) }),
        }
        Ok(())
    }

    /// One node with its edges as names.
    pub fn node_def(&self, id: NodeId) -> NodeDef {
        let node = &self[id];
        let data = node.inputs().iter().map(|&input| self.output_name(input));
        let controls = node.controls().iter().map(|&control| format!("^{}", self[control].name()));
        NodeDef { node: node.copy_as(node.name().clone()), inputs: data.chain(controls).collect() }
    }

    /// Reads a binary GraphDef.
    pub fn decode(bytes: &[u8]) -> Result<Self> {
        GraphDef::decode(bytes)?.link()
    }

    /// Writes a binary GraphDef. The same graph gives the same bytes.
    pub fn encode(&self) -> Result<Vec<u8>> {
        self.encoded()?.into_vec()
    }

    /// As [`encode`](Self::encode), without copying the large tensors.
    #[doc(hidden)]
    pub fn encoded(&self) -> Result<Encoded> {
        let mut out = Encoded::default();
        for (id, _) in self.nodes() {
            out.put_message(1, &self.node_def(id).encoded()?)?;
        }
        let library = self.library.encoded()?;
        if !library.is_empty() {
            out.put_message(2, &library)?;
        }
        if self.producer_version != 0 && !fields(&self.unmodelled).flatten().any(|field| field.number == 4) {
            let versions = VersionDef { producer: self.producer_version, ..VersionDef::default() };
            out.put_bytes(4, &versions.encode_to_vec())?;
        }
        out.put_raw(&self.unmodelled)?;
        require!(out.len() <= MAX_BYTES, "the GraphDef would have {} bytes, but the limit is {MAX_BYTES}", out.len());
        Ok(out)
    }

    /// Reads a GraphDef in protobuf's text format.
    pub fn from_text_proto(source: &str) -> Result<Self> {
        Self::decode(&text::parse("GraphDef", source).map_err(|error| invalid_argument!("{error}"))?)
    }

    /// Writes a GraphDef in protobuf's text format.
    pub fn to_text_proto(&self) -> Result<String> {
        text::print("GraphDef", &self.encode()?).map_err(|error| invalid_argument!("{error}"))
    }
}
