//! What a string input must hold, which the op that decodes it tells.

use std::collections::{HashSet, VecDeque};

use anyhow::{Context, Result};
use tfgraph_graph_ir::proto::Encoded;
use tfgraph_graph_ir::{Bytes, DType, Evaluator, Graph, Node, NodeId, Output, PartialShape, Tensor};
use tfgraph_session::{KernelEvaluator, open_calls};

use super::numbers;
use crate::request::Resolved;

const SENTENCES: [&str; 3] = [
    "the film was long, but the story is good and we would like to see it again with our friends next week",
    "What time does the first train leave for the city on Monday, and how much is a ticket for 2 people?",
    "This is one of the worst books that I have read. It has no plot, and the people in it are all the same.",
];
const PICTURE_SHAPE: [usize; 3] = [224, 224, 3];
const SAMPLE_RATE: usize = 16_000;
/// An Example's feature with more values is left out.
const MOST_FEATURE_VALUES: usize = 1 << 20;

#[derive(Clone)]
pub(super) enum Content {
    Text,
    Number,
    /// One line, with this many fields and this between them.
    Csv(usize, String),
    Jpeg,
    Png,
    Wav,
    Example(Vec<Feature>),
    Base64(Box<Content>),
}

#[derive(Clone)]
pub(super) struct Feature {
    key: Bytes,
    dtype: DType,
    count: usize,
    content: Content,
}

/// What the run needs of the graph, with its calls inlined, so that edges lead from the inputs to their decoders.
pub(super) fn opened(graph: &Graph, resolved: &Resolved) -> Graph {
    let mut graph = graph.clone();
    graph.retain_needed(resolved.fetches.iter().map(|fetch| fetch.1.node).chain(resolved.targets.iter().copied()));
    open_calls(&mut graph);
    graph
}

impl Content {
    pub(super) fn read_by(graph: &Graph, tensor: Output) -> Self {
        Self::read_within(graph, tensor, 2)
    }

    /// `depth` is how many more encodings may be around the content.
    fn read_within(graph: &Graph, tensor: Output, depth: usize) -> Self {
        let mut pending = VecDeque::from_iter(graph.uses_of(tensor).map(|reader| reader.node));
        let mut seen = HashSet::new();
        while let Some(id) = pending.pop_front() {
            let node = &graph[id];
            if !seen.insert(id) {
                continue;
            }
            match node.op() {
                "ParseExample" | "ParseExampleV2" | "ParseSingleExample" if depth > 0 => {
                    return Self::Example(features(graph, id, depth - 1).unwrap_or_default());
                }
                "DecodeBase64" if depth > 0 => {
                    return Self::Base64(Self::read_within(graph, id.into(), depth - 1).into());
                }
                // What is cut out of a text may be anything.
                op if op.starts_with("StringSplit") => continue,
                _ => {}
            }
            let functions = graph.library.reachable_from([node]);
            let within = functions.iter().flat_map(|function| &function.body).map(|item| &item.node);
            if let Some(content) = [node].into_iter().chain(within).find_map(Self::decoded_by) {
                return content;
            }
            let carries_it = |tensor| matches!(graph.dtype(tensor), Some(DType::String | DType::Variant));
            pending.extend(
                node.uses().iter().filter(|&&reader| carries_it(graph.source(reader))).map(|reader| reader.node),
            );
        }
        Self::Text
    }

    fn decoded_by(node: &Node) -> Option<Self> {
        Some(match node.op() {
            "DecodeJpeg" | "DecodeImage" | "DecodeAndCropJpeg" | "ExtractJpegShape" => Self::Jpeg,
            "DecodePng" => Self::Png,
            "DecodeWav" => Self::Wav,
            "StringToNumber" => Self::Number,
            "DecodeCSV" => Self::Csv(node.attr::<Vec<DType>>("OUT_TYPE").ok()?.len(), node.attr("field_delim").ok()?),
            op if op.starts_with("Parse") && op.contains("Example") => Self::Example(Vec::new()),
            _ => return None,
        })
    }

    pub(super) fn description(&self) -> &'static str {
        match self {
            Self::Text => "English sentences",
            Self::Number => "digits",
            Self::Csv(..) => "lines of CSV",
            Self::Jpeg => "JPEG files of 224 by 224 pixels",
            Self::Png => "PNG files of 224 by 224 pixels",
            Self::Wav => "WAV files of one second",
            Self::Example(_) => "tf.train.Example records",
            Self::Base64(_) => "in Base64",
        }
    }

    /// One or more strings.
    pub(super) fn variants(&self) -> Result<Vec<Bytes>> {
        let picture = || {
            let levels =
                numbers(DType::F64, &PICTURE_SHAPE, 0)?.to_f64s()?.into_iter().map(|level| (level * 255.0) as u8);
            anyhow::Ok(Tensor::from_vec(&PICTURE_SHAPE, levels.collect())?)
        };
        match self {
            Self::Text => Ok(SENTENCES.map(Bytes::from).into()),
            Self::Number => Ok(vec!["1".into()]),
            Self::Csv(fields, delimiter) => Ok(vec![vec!["1"; *fields].join(delimiter).into()]),
            Self::Jpeg => encode("EncodeJpeg", &[picture()?]),
            Self::Png => encode("EncodePng", &[picture()?]),
            Self::Wav => {
                encode("EncodeWav", &[numbers(DType::F32, &[SAMPLE_RATE, 1], 0)?, Tensor::scalar(SAMPLE_RATE as i32)])
            }
            Self::Example(features) => Ok(vec![example(features)?.into_vec()?.into()]),
            Self::Base64(inner) => encode("EncodeBase64", &[Tensor::vector(inner.variants()?)]),
        }
    }
}

fn encode(op: &str, inputs: &[Tensor]) -> Result<Vec<Bytes>> {
    let encoded = KernelEvaluator.evaluate(&Node::new("", op), inputs, usize::MAX)?;
    Ok(encoded.first().context("the encoder gave nothing")?.as_slice::<Bytes>()?.to_vec())
}

/// The features that a node parses: sparse ones, dense ones and ragged ones.
fn features(graph: &Graph, id: NodeId, depth: usize) -> Option<Vec<Feature>> {
    let node = &graph[id];
    let [sparse, dense, ragged] =
        ["sparse_types", "Tdense", "ragged_value_types"].map(|name| node.attr::<Vec<DType>>(name).unwrap_or_default());
    let keys: Vec<Bytes> = if node.op() == "ParseSingleExample" {
        [node.attr::<Vec<Bytes>>("sparse_keys").ok()?, node.attr("dense_keys").ok()?].concat()
    } else {
        let count = if node.op() == "ParseExample" { sparse.len() + dense.len() } else { 3 };
        let lists = node.inputs().get(2..2 + count)?.iter().map(|&input| constant_strings(graph, input));
        lists.collect::<Option<Vec<_>>>()?.concat()
    };

    // A sparse feature's values are its second output of three, and those of the others follow in order.
    let ports = (sparse.len()..2 * sparse.len()).chain(3 * sparse.len()..);
    let shapes: Vec<PartialShape> = node.attr("dense_shapes").ok()?;
    let size = |shape: &PartialShape| {
        let sizes = shape.dims().unwrap_or_default().iter().filter_map(|dim| dim.known());
        sizes.fold(1, |count: usize, size| count.saturating_mul(size as usize))
    };
    let counts = sparse.iter().map(|_| 1).chain(shapes.iter().map(size)).chain(ragged.iter().map(|_| 1));
    let dtypes = sparse.iter().chain(&dense).chain(&ragged);
    let all = keys.into_iter().zip(dtypes).zip(counts).zip(ports).map(|(((key, &dtype), count), port)| {
        let content =
            if dtype == DType::String { Content::read_within(graph, id.output(port), depth) } else { Content::Number };
        Feature { key, dtype, count, content }
    });
    Some(all.filter(|feature| feature.count <= MOST_FEATURE_VALUES).collect())
}

fn constant_strings(graph: &Graph, tensor: Output) -> Option<Vec<Bytes>> {
    let behind =
        |node: &&Node| node.inputs().first().filter(|_| node.op() == "Identity").map(|input| &graph[input.node]);
    let source = std::iter::successors(Some(&graph[tensor.node]), behind).take(graph.len()).last()?;
    Some(source.const_value()?.tensor().ok()?.as_slice::<Bytes>().ok()?.to_vec())
}

/// A `tf.train.Example`, in which every number is 1.
fn example(features: &[Feature]) -> Result<Encoded> {
    let field = |number: u32, content: Encoded| {
        let mut message = Encoded::default();
        message.put_message(number, &content).map(|()| message)
    };
    let mut entries = Encoded::default();
    for Feature { key, dtype, count, content } in features {
        // The field of `Feature` that has such a list. Numbers are packed into one item.
        let (kind, items) = match dtype {
            DType::String => (1, content.variants()?.into_iter().cycle().take(*count).map(Vec::from).collect()),
            DType::F32 => (2, vec![1f32.to_le_bytes().repeat(*count)]),
            _ => (3, vec![vec![1; *count]]),
        };
        let mut list = Encoded::default();
        items.into_iter().try_for_each(|item| list.put_message(1, &item.into()))?;
        let mut entry = field(1, key.to_vec().into())?;
        entry.put_message(2, &field(kind, list)?)?;
        entries.put_message(1, &entry)?;
    }
    Ok(field(1, entries)?)
}
