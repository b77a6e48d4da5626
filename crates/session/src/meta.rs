//! What a MetaGraphDef says about its graph: tags, signatures, how to restore and initialize it.

use std::collections::BTreeMap;

use tfgraph_graph_ir::proto::{Encoded, shape_from_proto, tensor_from_proto};
use tfgraph_graph_ir::{DType, PartialShape, Result, Tensor, check_room, error, invalid_argument, suggestion};
use tfgraph_proto::collection_def::Kind;
use tfgraph_proto::tensor_info::Encoding;
use tfgraph_proto::{self as pb, Message, wire};

const GRAPH_DEF_FIELD: u32 = 2;
const SIGNATURE_FIELD: u32 = 5;
const OBJECT_GRAPH_FIELD: u32 = 7;
// Paths of field numbers within a `SavedObjectGraph`.
const CONCRETE_FUNCTION_KEYS: [u32; 2] = [2, 1];
const CONSTANT_OPERATIONS: [u32; 3] = [1, 9, 1];
const CAPTURED_TENSOR_NAMES: [u32; 3] = [1, 12, 1];
const CAPTURED_TENSOR_FUNCTIONS: [u32; 3] = [1, 12, 2];
/// Signatures with this prefix name the init op and the train op, and are not for calling.
const INTERNAL_PREFIX: &str = "__saved_model_";
const INIT_OP_KEY: &str = "__saved_model_init_op";

/// One input or output of a signature.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TensorInfo {
    /// The tensor's name in the graph.
    pub name: String,
    /// Its dtype, if the signature states one.
    pub dtype: Option<DType>,
    /// Its shape.
    pub shape: PartialShape,
    /// The value of an input that a call may leave out.
    pub default: Option<Tensor>,
}

impl TensorInfo {
    /// A tensor of which only the name is known.
    #[doc(hidden)]
    pub fn named(name: String) -> Self {
        Self { name, dtype: None, shape: PartialShape::unknown(), default: None }
    }
}

/// One way to call a model.
///
/// A sparse tensor appears as `key.indices`, `key.values` and `key.dense_shape`, and the parts of any other
/// composite tensor as `key.0`, `key.1` and so on.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct SignatureDef {
    /// The inputs, by key.
    pub inputs: BTreeMap<String, TensorInfo>,
    /// The outputs, by key.
    pub outputs: BTreeMap<String, TensorInfo>,
}

/// A MetaGraphDef without its graph.
#[derive(Clone, Debug, Default)]
pub(crate) struct Meta {
    pub(crate) proto: pb::MetaGraphDef,
    pub(crate) signatures: BTreeMap<String, SignatureDef>,
    /// All fields but the graph, as they were read.
    encoded: Vec<u8>,
}

pub(crate) fn malformed(error: impl std::fmt::Display) -> tfgraph_graph_ir::Error {
    error!(DataLoss, "the data is truncated or corrupt ({error})")
}

impl Meta {
    /// Also gives the encoded graph.
    pub(crate) fn decode(bytes: &[u8]) -> Result<(Self, &[u8])> {
        let (mut meta, mut graph) = (Self::default(), &[][..]);
        for field in wire::fields(bytes) {
            let field = field.map_err(malformed)?;
            if field.number == GRAPH_DEF_FIELD {
                graph = field.payload;
                continue;
            }
            // The copy as it grows, and what is decoded of it.
            check_room(field.raw.len().saturating_mul(4))?;
            meta.encoded.extend_from_slice(field.raw);
            if field.number != OBJECT_GRAPH_FIELD {
                meta.proto.merge(field.raw).map_err(malformed)?;
            }
        }
        for (key, signature) in meta.proto.signature_def.iter().filter(|(key, _)| !key.starts_with(INTERNAL_PREFIX)) {
            let mut inputs = flatten(&signature.inputs);
            for (key, value) in &signature.defaults {
                inputs.get_mut(key).into_iter().for_each(|input| input.default = tensor_from_proto(value).ok());
            }
            meta.signatures.insert(key.clone(), SignatureDef { inputs, outputs: flatten(&signature.outputs) });
        }
        Ok((meta, graph))
    }

    /// The MetaGraphDef, around an encoded graph if one is given.
    pub(crate) fn encode(&self, graph: Option<&Encoded>) -> Result<Encoded> {
        let mut out = Encoded::default();
        out.put_raw(&self.encoded)?;
        if let Some(graph) = graph {
            out.put_message(GRAPH_DEF_FIELD, graph)?;
        }
        Ok(out)
    }

    /// Only the tags and the signatures that are for calling, with the node to run at load, if any.
    pub(crate) fn for_frozen_graph(&self, initializer: Option<&str>) -> Result<Self> {
        let mut proto = pb::MetaGraphDef::default();
        proto.meta_info_def.get_or_insert_default().tags = self.tags().to_vec();
        if let Some(name) = initializer {
            let info = pb::TensorInfo { encoding: Some(Encoding::Name(name.into())), ..Default::default() };
            proto.signature_def.entry(INIT_OP_KEY.into()).or_default().outputs.insert(INIT_OP_KEY.into(), info);
        }
        let mut encoded = proto.encode_to_vec();
        for field in wire::fields(&self.encoded).flatten().filter(|field| field.number == SIGNATURE_FIELD) {
            let key = wire::fields(field.payload).flatten().find(|part| part.number == 1);
            if !key.is_some_and(|key| key.payload.starts_with(INTERNAL_PREFIX.as_bytes())) {
                encoded.extend_from_slice(field.raw);
            }
        }
        Ok(Self::decode(&encoded)?.0)
    }

    pub(crate) fn tags(&self) -> &[String] {
        self.proto.meta_info_def.as_ref().map_or(&[], |info| &info.tags)
    }

    pub(crate) fn signature(&self, key: &str) -> Result<&SignatureDef> {
        self.signatures.get(key).ok_or_else(|| no_such("signature", key, self.signatures.keys()))
    }

    fn collection(&self, name: &str) -> Option<&Kind> {
        self.proto.collection_def.get(name)?.kind.as_ref()
    }

    fn node_list(&self, name: &str) -> &[String] {
        if let Some(Kind::NodeList(nodes)) = self.collection(name) { &nodes.value } else { &[] }
    }

    /// The nodes to run after restoring, which fill tables and local variables.
    pub(crate) fn init_ops(&self) -> Vec<&str> {
        let signature = self.proto.signature_def.get(INIT_OP_KEY).and_then(|it| it.outputs.get(INIT_OP_KEY));
        if let Some(Encoding::Name(name)) = signature.and_then(|info| info.encoding.as_ref()) {
            return vec![name];
        }
        let lists = ["saved_model_main_op", "legacy_init_op"].map(|name| self.node_list(name));
        lists.into_iter().find(|nodes| !nodes.is_empty()).unwrap_or_default().iter().map(String::as_str).collect()
    }

    /// The nodes that fill tables, in a MetaGraphDef that is not part of a SavedModel.
    pub(crate) fn table_initializers(&self) -> &[String] {
        self.node_list("table_initializer")
    }

    /// Each tensor that is fed an asset's path at load, and the asset's file name.
    pub(crate) fn assets(&self) -> Result<Vec<(String, String)>> {
        let mut assets = self.proto.asset_file_def.clone();
        if let (true, Some(Kind::AnyList(list))) = (assets.is_empty(), self.collection("saved_model_assets")) {
            let decoded = list.value.iter().map(|any| pb::AssetFileDef::decode(any.value.clone()).map_err(malformed));
            assets = decoded.collect::<Result<_>>()?;
        }
        let named = |asset: pb::AssetFileDef| match asset.tensor_info.and_then(|info| info.encoding) {
            Some(Encoding::Name(tensor)) => Ok((tensor, asset.filename)),
            _ => Err(invalid_argument!("asset {:?} names no tensor", asset.filename)),
        };
        assets.into_iter().map(named).collect()
    }

    /// The strings that these field numbers lead to within the object graph.
    fn object_strings(&self, path: &[u32]) -> Vec<&str> {
        let mut found = vec![&self.encoded[..]];
        for &number in [OBJECT_GRAPH_FIELD].iter().chain(path) {
            let fields = found.into_iter().flat_map(|message| wire::fields(message).flatten());
            found = fields.filter(|field| field.number == number).map(|field| field.payload).collect();
        }
        found.into_iter().filter_map(|text| std::str::from_utf8(text).ok()).collect()
    }

    /// The functions that the object graph names, which loading the model in Python needs.
    pub(crate) fn object_functions(&self) -> Vec<&str> {
        [self.object_strings(&CONCRETE_FUNCTION_KEYS), self.object_strings(&CAPTURED_TENSOR_FUNCTIONS)].concat()
    }

    /// The tensors within functions that the object graph names.
    pub(crate) fn captured_tensors(&self) -> Vec<&str> {
        self.object_strings(&CAPTURED_TENSOR_NAMES)
    }

    /// Every tensor or node that is named outside the graph, other than as a signature's input.
    pub(crate) fn referenced_names(&self) -> Vec<String> {
        let outputs = self.proto.signature_def.values().flat_map(|signature| flatten(&signature.outputs).into_values());
        let mut names: Vec<String> = outputs.map(|info| info.name).collect();
        names.extend(
            self.proto
                .saver_def
                .iter()
                .flat_map(|saver| [saver.save_tensor_name.clone(), saver.restore_op_name.clone()]),
        );
        names.extend(self.object_strings(&CONSTANT_OPERATIONS).into_iter().map(String::from));
        for collection in self.proto.collection_def.values().filter_map(|collection| collection.kind.as_ref()) {
            match collection {
                Kind::NodeList(nodes) => names.extend(nodes.value.iter().cloned()),
                Kind::BytesList(items) => items.value.iter().for_each(|item| strings_within(item, 4, &mut names)),
                _ => {}
            }
        }
        names
    }
}

/// Collections hold messages of many kinds (variables, loop contexts, queue runners) that name nodes in their
/// string fields. Any string may be such a name.
fn strings_within(message: &[u8], depth: usize, found: &mut Vec<String>) {
    for field in wire::fields(message).flatten().filter(|field| field.is_length_delimited) {
        found.extend(std::str::from_utf8(field.payload).map(str::to_owned));
        if depth > 0 {
            strings_within(field.payload, depth - 1, found);
        }
    }
}

pub(crate) fn no_such<'a>(
    kind: &str,
    key: &str,
    keys: impl Iterator<Item = &'a String> + Clone,
) -> tfgraph_graph_ir::Error {
    let choices = keys.clone().collect::<Vec<_>>();
    let hint = suggestion(key, keys.map(String::as_str));
    error!(NotFound, "there is no {kind} {key:?}; the choices are {choices:?}{hint}")
}

fn flatten(infos: &BTreeMap<String, pb::TensorInfo>) -> BTreeMap<String, TensorInfo> {
    let mut flat = BTreeMap::new();
    let mut pending: Vec<_> = infos.iter().map(|(key, info)| (key.clone(), info)).collect();
    while let Some((key, info)) = pending.pop() {
        let dtype = DType::from_number(info.dtype);
        let mut add = |key, name: &String, dtype, shape| {
            flat.insert(key, TensorInfo { name: name.clone(), dtype, shape, default: None })
        };
        match &info.encoding {
            Some(Encoding::Name(name)) => {
                add(key, name, dtype, info.tensor_shape.as_ref().map(shape_from_proto).unwrap_or_default());
            }
            Some(Encoding::CooSparse(sparse)) => {
                add(format!("{key}.indices"), &sparse.indices_tensor_name, Some(DType::I64), PartialShape::of_rank(2));
                add(format!("{key}.values"), &sparse.values_tensor_name, dtype, PartialShape::of_rank(1));
                add(
                    format!("{key}.dense_shape"),
                    &sparse.dense_shape_tensor_name,
                    Some(DType::I64),
                    PartialShape::of_rank(1),
                );
            }
            Some(Encoding::CompositeTensor(composite)) => {
                pending.extend(
                    composite.components.iter().enumerate().map(|(index, part)| (format!("{key}.{index}"), part)),
                );
            }
            None => {}
        }
    }
    flat
}
