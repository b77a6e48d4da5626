//! Telling what kind of file a model is from its content, since names mislead.

use std::path::{Path, PathBuf};

use tfgraph_graph_ir::{Result, invalid_argument};
use tfgraph_proto::wire;

/// The message that a binary file holds, or its text form does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Message {
    Graph,
    MetaGraph,
    SavedModel,
}

impl Message {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Graph => "GraphDef",
            Self::MetaGraph => "MetaGraphDef",
            Self::SavedModel => "SavedModel",
        }
    }
}

pub(crate) enum Content<'a> {
    Binary(Message),
    TextProto(Message, &'a str),
    Compact(&'a str),
}

const ZIP: &[u8] = b"PK\x03\x04";
const EXPORT: &str = "load it in Keras and call model.export(folder) to get a SavedModel";
const UNPACK: &str = "unpack it and give the folder that holds saved_model.pb";

/// Signatures of files that people mistake for a TensorFlow graph: offset, bytes, what it is, what to do.
const FOREIGN: [(usize, &[u8], &str, &str); 14] = [
    (0, b"version https://git-lfs", "a Git LFS pointer", "fetch the real file with `git lfs pull`"),
    (0, b"\x89HDF\r\n", "a Keras HDF5 file", EXPORT),
    (0, ZIP, "a zip archive", "if it is a .keras file, export a SavedModel with model.export(folder); else unpack it"),
    (0, b"\x1f\x8b", "a gzip archive", UNPACK),
    (0, b"\xfd7zXZ\0", "an xz archive", UNPACK),
    (4, b"1AY&SY", "a bzip2 archive", UNPACK),
    (0, b"\x28\xb5\x2f\xfd", "a Zstandard archive", UNPACK),
    (0, b"7z\xbc\xaf\x27\x1c", "a 7-Zip archive", UNPACK),
    (0, b"GGUF", "a GGUF model", "run it with a program made for that format"),
    (257, b"ustar", "a tar archive", UNPACK),
    (4, b"TFL3", "a TFLite model", "use the SavedModel that it was converted from"),
    (0, b"\x93NUMPY", "a NumPy array", "give it to --feed, and a graph as the model"),
    (0, b"\xff\xfe", "UTF-16 text", "save it as UTF-8"),
    (0, b"\xfe\xff", "UTF-16 text", "save it as UTF-8"),
];

/// The last bytes of a checkpoint's index.
const TABLE_MAGIC: [u8; 8] = 0xdb47_7524_8b80_fb57_u64.to_le_bytes();

pub(crate) fn identify(bytes: &[u8]) -> Result<Content<'_>> {
    let refuse = |what: &str, advice: &str| Err(invalid_argument!("this is {what}, not a TensorFlow graph: {advice}"));
    let has = |offset: usize, magic: &[u8]| bytes.get(offset..).is_some_and(|rest| rest.starts_with(magic));
    // A .keras file is a zip archive that begins with this member, whose name follows a header of 30 bytes.
    if has(0, ZIP) && has(30, b"metadata.json") {
        return refuse("a Keras model (a zip archive)", EXPORT);
    }
    if let Some((_, _, what, advice)) = FOREIGN.iter().find(|(offset, magic, ..)| has(*offset, magic)) {
        return refuse(what, advice);
    }
    if bytes.ends_with(&TABLE_MAGIC) {
        return refuse("the index of a checkpoint", "give the SavedModel folder or the graph that it belongs to");
    }
    // Every binary graph has control characters among its first bytes: they are field keys.
    let is_binary = bytes.iter().take(4096).any(|byte| byte.is_ascii_control() && !byte.is_ascii_whitespace());
    if is_binary {
        return identify_binary(bytes).map_or_else(
            || refuse("an ONNX model", "use the TensorFlow model that it was converted from"),
            |message| Ok(Content::Binary(message)),
        );
    }
    let text = std::str::from_utf8(bytes).map_err(|error| invalid_argument!("the text is not UTF-8: {error}"))?;
    let mut lines = text.trim_start_matches('\u{feff}').split(['\n', '\r']).map(str::trim_start);
    let first = lines
        .find(|line| !line.is_empty() && !line.starts_with('#'))
        .ok_or_else(|| invalid_argument!("the file is empty"))?;
    let (word, rest) =
        first.split_at(first.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(first.len()));
    let is_field = rest.trim().is_empty() || rest.trim_start().starts_with(['{', ':', '<', '#']);
    match word {
        "" if first.starts_with('<') => refuse("an HTML or XML page", "the download probably failed"),
        "" if first.starts_with(['{', '[']) => {
            refuse("JSON", "for a Keras or TensorFlow.js model, export a SavedModel")
        }
        _ if !is_field => Ok(Content::Compact(text)),
        "saved_model_schema_version" | "meta_graphs" => Ok(Content::TextProto(Message::SavedModel, text)),
        "meta_info_def" | "graph_def" => Ok(Content::TextProto(Message::MetaGraph, text)),
        "model_checkpoint_path" => refuse("a list of checkpoints", "give the .meta file beside it"),
        _ => Ok(Content::TextProto(Message::Graph, text)),
    }
}

/// A SavedModel just above or below a folder that is not one. Servers keep theirs in numbered folders: this is the last.
pub(crate) fn saved_model_near(folder: &Path, is_saved_model: impl Fn(&Path) -> bool) -> Option<PathBuf> {
    const MOST_ENTRIES: usize = 1000;
    let below = folder.read_dir().ok()?.flatten().take(MOST_ENTRIES).map(|entry| entry.path());
    let near = below.chain(folder.parent().map(Path::to_owned)).filter(|path| is_saved_model(path));
    near.max_by_key(|path| (path.as_os_str().len(), path.clone()))
}

/// None for an ONNX model. Like a SavedModel it begins with a version number, but its graph is in field 7.
fn identify_binary(bytes: &[u8]) -> Option<Message> {
    let mut fields = wire::fields(bytes).map_while(Result::ok);
    let Some(first) = fields.next() else { return Some(Message::Graph) };
    let inner = |number: u32| wire::fields(first.payload).map_while(Result::ok).find(|field| field.number == number);
    Some(match (first.number, first.is_length_delimited) {
        (1, false) if fields.any(|field| field.number == 7) => return None,
        (1, false) => Message::SavedModel,
        // A SavedModel may omit its version; a GraphDef that begins with its library has nodes too.
        (2, true) if fields.all(|field| field.number == 2) => Message::SavedModel,
        // A node's field 2 is the name of an op; that of a MetaInfoDef is a list of messages, or absent.
        (1, true)
            if inner(2).is_none_or(|op| op.payload.first().is_none_or(u8::is_ascii_control))
                && fields.take_while(|field| field.number != 1).any(|field| field.number == 2) =>
        {
            Message::MetaGraph
        }
        _ => Message::Graph,
    })
}
