//! A model as it is stored, before any session runs it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tfgraph_checkpoint::{Mapping, local_path};
use tfgraph_graph_ir::proto::{Encoded, GraphDef};
use tfgraph_graph_ir::{
    Bytes, Flow, Graph, Node, NodeId, Output, Result, error, invalid_argument, require, split_tensor_name, suggestion,
};
use tfgraph_optimizer::Item;
use tfgraph_proto::{text, wire};

use crate::lowering::lower_all;
use crate::meta::{Meta, malformed};
use crate::sniff::{Content, Message, identify, saved_model_near};
use crate::{SignatureDef, TABLE_INITIALIZER, keys, model_file};

const MAIN_FILES: [&str; 2] = ["saved_model.pb", "saved_model.pbtxt"];
const META_GRAPHS_FIELD: u32 = 2;
/// A SavedModel's first field, encoded.
const SCHEMA_VERSION_ONE: [u8; 2] = [0x08, 1];

/// The kind of file that a [`Model`] came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Format {
    /// A GraphDef, in any of its forms.
    GraphDef,
    /// A MetaGraphDef, as `tf.train.Saver` writes beside a checkpoint.
    MetaGraph,
    /// A SavedModel.
    SavedModel,
}

/// A GraphDef, a MetaGraphDef or one graph of a SavedModel, as read from a file.
#[derive(Clone, Debug)]
pub struct Model {
    /// The graph.
    pub graph: Arc<Graph>,
    /// The prefix of a checkpoint to restore when the model starts, in place of a SavedModel's own.
    pub checkpoint: Option<PathBuf>,
    format: Format,
    pub(crate) folder: Option<PathBuf>,
    /// The folder that its file really lies in. Download caches lay a model out as links to one folder of blobs.
    pub(crate) real_folder: Option<PathBuf>,
    /// The other files of a SavedModel that was read from memory, by their paths within its folder.
    pub(crate) files: BTreeMap<PathBuf, Bytes>,
    /// Set if its checkpoint is to be mapped.
    pub(crate) mapping: Option<Mapping>,
    pub(crate) meta: Meta,
    tag_sets: Vec<Vec<String>>,
    /// The fields of the SavedModel before and after this MetaGraphDef, as they were read.
    around: [Encoded; 2],
}

impl From<Graph> for Model {
    fn from(graph: Graph) -> Self {
        let (files, tag_sets, around) = Default::default();
        let mut meta = Meta::default();
        meta.signatures = keys::read(&graph);
        Self {
            graph: Arc::new(graph),
            checkpoint: None,
            format: Format::GraphDef,
            folder: None,
            real_folder: None,
            files,
            mapping: None,
            meta,
            tag_sets,
            around,
        }
    }
}

impl Model {
    /// Reads a binary or text file, or a SavedModel folder. The content decides which it is, not the name.
    ///
    /// Of a SavedModel's graphs, it reads the one tagged `serve`, or else the only one.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Self::open_tagged(path, None)
    }

    /// As [`open`](Self::open), for the graph of a SavedModel that has exactly these tags, if any are given.
    pub fn open_tagged(path: impl AsRef<Path>, tags: Option<&[&str]>) -> Result<Self> {
        Self::open_with(path, tags, None)
    }

    /// As [`open_tagged`](Self::open_tagged). With a [`Mapping`], the file is mapped into memory, and so is the
    /// checkpoint when the model [starts](crate::SavedModel::start).
    ///
    /// ```no_run
    /// use tfgraph_session::{Mapping, Model, SavedModel, SessionOptions};
    ///
    /// // SAFETY: nothing writes to an exported model.
    /// let mapping = unsafe { Mapping::allow() };
    /// let model = SavedModel::start(Model::open_with("exported/", None, Some(mapping))?, SessionOptions::default())?;
    /// # Ok::<(), tfgraph_session::Error>(())
    /// ```
    pub fn open_with(path: impl AsRef<Path>, tags: Option<&[&str]>, mapping: Option<Mapping>) -> Result<Self> {
        let mut path = local_path(path.as_ref())?.to_owned();
        if path.is_dir() {
            let found = MAIN_FILES.map(|name| path.join(name)).into_iter().find(|file| file.exists());
            path = found.ok_or_else(|| {
                let near = saved_model_near(&path, |folder| MAIN_FILES.iter().any(|name| folder.join(name).exists()));
                let hint = near.map(|near| format!("; did you mean {near:?}?")).unwrap_or_default();
                error!(NotFound, "{}: the folder holds no saved_model.pb or saved_model.pbtxt{hint}", path.display())
            })?;
        }
        let file = model_file::open(&path, mapping)?;
        let mapped = file.is_mapped.then_some(&file.bytes);
        let mut model = Self::from_bytes_in(&file.bytes, tags, mapped).map_err(|error| error.about(path.display()))?;
        model.mapping = mapping;
        model.real_folder = path.canonicalize().ok().and_then(|file| Some(file.parent()?.into()));
        model.folder =
            path.parent().map(|folder| if folder.as_os_str().is_empty() { ".".into() } else { folder.into() });
        Ok(model)
    }

    /// As [`open_tagged`](Self::open_tagged), from the content of a file.
    pub fn from_bytes(bytes: &[u8], tags: Option<&[&str]>) -> Result<Self> {
        Self::from_bytes_in(bytes, tags, None)
    }

    /// `mapped` is the mapped file that `bytes` lie in, if any.
    fn from_bytes_in(bytes: &[u8], tags: Option<&[&str]>, mapped: Option<&Bytes>) -> Result<Self> {
        match identify(bytes)? {
            Content::Binary(message) => Self::decode(message, bytes, tags, mapped),
            Content::TextProto(message, source) => {
                let encoded = text::parse(message.name(), source).map_err(|error| invalid_argument!("{error}"))?;
                Self::decode(message, &encoded, tags, None)
            }
            Content::Compact(source) => source
                .parse::<Graph>()
                .map(Self::from)
                .map_err(|error| error.at("it is not a protobuf, so it was read as compact text")),
        }
    }

    /// As [`open_tagged`](Self::open_tagged), from the files of a SavedModel, each with its path within the folder.
    pub fn from_files(
        files: impl IntoIterator<Item = (impl Into<PathBuf>, Bytes)>,
        tags: Option<&[&str]>,
    ) -> Result<Self> {
        let mut files: BTreeMap<PathBuf, Bytes> =
            files.into_iter().map(|(path, content)| (path.into(), content)).collect();
        let main = MAIN_FILES.into_iter().find_map(|name| files.remove(Path::new(name)));
        let main = main.ok_or_else(|| error!(NotFound, "none of the files is saved_model.pb: {:?}", files.keys()))?;
        Ok(Self { files, ..Self::from_bytes(&main, tags)? })
    }

    fn decode(message: Message, bytes: &[u8], tags: Option<&[&str]>, mapped: Option<&Bytes>) -> Result<Self> {
        let model = match message {
            Message::Graph => Self::decode_graph(bytes, mapped)?,
            Message::MetaGraph => {
                let (meta, graph) = Meta::decode(bytes)?;
                Self { format: Format::MetaGraph, meta, ..Self::decode_graph(graph, mapped)? }
            }
            Message::SavedModel => Self::decode_saved_model(bytes, tags, mapped)?,
        };
        require!(!model.graph.is_empty(), "the graph has no nodes");
        Ok(model)
    }

    fn decode_graph(bytes: &[u8], mapped: Option<&Bytes>) -> Result<Self> {
        GraphDef::decode_in(bytes, mapped)?.link().map(Self::from)
    }

    fn decode_saved_model(bytes: &[u8], tags: Option<&[&str]>, mapped: Option<&Bytes>) -> Result<Self> {
        let fields = wire::fields(bytes).collect::<Result<Vec<_>, _>>().map_err(malformed)?;
        let mut metas = Vec::new();
        for (position, field) in fields.iter().enumerate().filter(|(_, field)| field.number == META_GRAPHS_FIELD) {
            metas.push((position, Meta::decode(field.payload)?));
        }
        let tag_sets: Vec<Vec<String>> = metas.iter().map(|(_, (meta, _))| meta.tags().to_vec()).collect();
        let (position, (meta, graph)) = metas.swap_remove(graph_tagged(&tag_sets, tags)?);

        let mut around = [Encoded::default(), Encoded::default()];
        for (side, fields) in around.iter_mut().zip([&fields[..position], &fields[position + 1..]]) {
            fields.iter().try_for_each(|field| side.put_raw(field.raw))?;
        }
        Ok(Self { format: Format::SavedModel, meta, tag_sets, around, ..Self::decode_graph(graph, mapped)? })
    }

    /// A model of a graph that was [frozen](crate::SavedModel::freeze) from this one. A SavedModel stays one, with its
    /// tags and signatures, and needs no other file. Anything else becomes a GraphDef, and one that had keys keeps them.
    #[doc(hidden)]
    pub fn with_frozen_graph(&self, graph: Graph) -> Result<Self> {
        if self.format != Format::SavedModel {
            let mut frozen = Self::from(graph);
            if let (Format::GraphDef, Some((name, signature))) = (self.format, self.signatures().first_key_value()) {
                frozen.set_keys(name, signature);
            }
            return Ok(frozen);
        }
        let meta = self.meta.for_frozen_graph(graph.find(TABLE_INITIALIZER).map(|_| TABLE_INITIALIZER))?;
        let mut model = Self { format: Format::SavedModel, tag_sets: vec![meta.tags().to_vec()], meta, ..graph.into() };
        model.around[0].put_raw(&SCHEMA_VERSION_ONE)?;
        Ok(model)
    }

    /// Makes a GraphDef carry this signature and no other, less the keys whose tensors it lacks.
    #[doc(hidden)]
    pub fn set_keys(&mut self, name: &str, signature: &SignatureDef) {
        keys::write(Arc::make_mut(&mut self.graph), name, signature);
        self.meta.signatures = keys::read(&self.graph);
    }

    /// The kind of file that it came from.
    pub fn format(&self) -> Format {
        self.format
    }

    /// The folder that it came from.
    pub fn folder(&self) -> Option<&Path> {
        self.folder.as_deref()
    }

    /// The tags of this graph.
    pub fn tags(&self) -> &[String] {
        self.meta.tags()
    }

    /// The tags of every graph in the SavedModel.
    pub fn tag_sets(&self) -> &[Vec<String>] {
        &self.tag_sets
    }

    /// The ways to call it, by key. A GraphDef has one if `tfgraph freeze` wrote it from a signature.
    pub fn signatures(&self) -> &BTreeMap<String, SignatureDef> {
        &self.meta.signatures
    }

    /// One signature, or an error that lists them.
    pub fn signature(&self, key: &str) -> Result<&SignatureDef> {
        self.meta.signature(key)
    }

    /// The placeholders, in the graph's order.
    pub fn likely_inputs(&self) -> Vec<Output> {
        self.graph.nodes().filter(|(_, node)| node.role().is_input()).map(|(id, _)| id.into()).collect()
    }

    /// The computed tensors that no node reads, less those of saving and of variable updates.
    pub fn likely_outputs(&self) -> Vec<Output> {
        let graph = &*self.graph;
        let is_result = |id: NodeId, node: &Node| {
            let is_value = graph
                .output_type(id.into())
                .map_or(graph.output_count(id).is_err(), |port| !port.is_ref && !port.dtype.is_handle());
            let is_read =
                node.op() == "ReadVariableOp" || node.op() == "VarIsInitializedOp" || node.name().starts_with("save/");
            is_value
                && !is_read
                && node.successors().next().is_none()
                && !node.inputs().is_empty()
                && node.flow() != Some(Flow::Switch)
        };
        graph.nodes().filter(|&(id, node)| is_result(id, node)).map(|(id, _)| id.into()).collect()
    }

    /// The nodes that loading and calling it run: those of its signatures, or else its likely outputs.
    pub fn entry_points(&self) -> Vec<NodeId> {
        if self.signatures().is_empty() {
            return self.likely_outputs().into_iter().map(|output| output.node).collect();
        }
        let outputs =
            self.signatures().values().flat_map(|signature| signature.outputs.values()).map(|output| &*output.name);
        let restore = self.meta.proto.saver_def.iter().map(|saver| &*saver.restore_op_name);
        outputs
            .chain(restore)
            .chain(self.meta.init_ops())
            .filter_map(|name| self.graph.find(split_tensor_name(name).0))
            .collect()
    }

    /// The encoded MetaGraphDef, with or without its graph.
    pub fn encode_meta_graph(&self, with_graph: bool) -> Result<Vec<u8>> {
        self.encoded_meta_graph(with_graph)?.into_vec()
    }

    /// As [`encode_meta_graph`](Self::encode_meta_graph), without copying the large tensors.
    #[doc(hidden)]
    pub fn encoded_meta_graph(&self, with_graph: bool) -> Result<Encoded> {
        self.meta.encode(with_graph.then(|| self.graph.encoded()).transpose()?.as_ref())
    }

    /// The binary file of the format that it came from, with its graph as it is now and all else as it was.
    pub fn encode(&self) -> Result<Vec<u8>> {
        self.encoded()?.into_vec()
    }

    /// As [`encode`](Self::encode), without copying the large tensors.
    #[doc(hidden)]
    pub fn encoded(&self) -> Result<Encoded> {
        match self.format {
            Format::GraphDef => self.graph.encoded(),
            Format::MetaGraph => self.encoded_meta_graph(true),
            Format::SavedModel => {
                let mut out = Encoded::default();
                out.append(&self.around[0])?;
                out.put_message(META_GRAPHS_FIELD, &self.encoded_meta_graph(true)?)?;
                out.append(&self.around[1])?;
                Ok(out)
            }
        }
    }

    /// As [`encode`](Self::encode), in protobuf's text format.
    pub fn to_text_proto(&self) -> Result<String> {
        let message = match self.format {
            Format::GraphDef => Message::Graph,
            Format::MetaGraph => Message::MetaGraph,
            Format::SavedModel => Message::SavedModel,
        };
        text::print(message.name(), &self.encode()?).map_err(|error| invalid_argument!("{error}"))
    }

    /// The nodes within functions that Python looks up by name when it loads the model, as custom gradients need.
    #[doc(hidden)]
    pub fn captured_nodes(&self) -> Vec<&str> {
        self.meta.captured_tensors().into_iter().map(|tensor| split_tensor_name(tensor).0).collect()
    }

    /// Moves the graph into an item that preserves whatever the signatures, saver, assets, collections and object
    /// graph name. What JAX wrote becomes plain ops.
    pub fn take_item(&mut self) -> Result<Item> {
        let mut item = Item::new(Arc::unwrap_or_clone(std::mem::take(&mut self.graph)));
        lower_all(&mut item.graph);
        let inputs = self
            .meta
            .signatures
            .values()
            // The keys of a GraphDef only name tensors: its caller says which to keep.
            .filter(|_| self.format != Format::GraphDef)
            .flat_map(|signature| signature.inputs.values())
            .map(|input| input.name.clone());
        let file_name = self.meta.proto.saver_def.iter().map(|saver| saver.filename_tensor_name.clone());
        for name in inputs.chain(file_name).chain(self.meta.assets()?.into_iter().map(|(tensor, _)| tensor)) {
            if let Ok(output) = item.graph.output_named(&name) {
                item.feed(output);
            }
        }
        for name in self.meta.object_functions() {
            item.keep_function(name);
        }
        for name in self.meta.referenced_names() {
            let (node, port) = split_tensor_name(&name);
            let Some(id) = item.graph.find(node) else { continue };
            match port {
                Some(port) => item.fetch(id.output(port as usize)),
                None if item.graph.output_count(id) == Ok(0) => item.keep(id),
                None => item.fetch(id.into()),
            }
        }
        Ok(item)
    }
}

/// The position of the graph that has exactly these tags. Without any, it is the one tagged `serve`, or the only one.
fn graph_tagged(tag_sets: &[Vec<String>], tags: Option<&[&str]>) -> Result<usize> {
    let wanted: BTreeSet<&str> = tags.unwrap_or(&["serve"]).iter().copied().collect();
    let is_wanted = |tags: &Vec<String>| tags.iter().map(String::as_str).collect::<BTreeSet<_>>() == wanted;
    if let Some(position) = tag_sets.iter().position(is_wanted) {
        return Ok(position);
    }
    if tags.is_none() && tag_sets.len() == 1 {
        return Ok(0);
    }

    let known = || tag_sets.iter().flatten().map(String::as_str);
    let misspelt = wanted.iter().find(|&&tag| known().all(|known| known != tag));
    let hint = misspelt.map(|tag| suggestion(tag, known())).unwrap_or_default();
    Err(error!(NotFound, "no graph has the tags {wanted:?}; the choices are {tag_sets:?}{hint}"))
}
