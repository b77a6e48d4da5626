//! Pictures as one HTML page. The page's scripts lay out whatever the reader unfolds.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use serde_json::{Value, json};
use tfgraph_graph_ir::{DType, Name, Node, NodeId, Output, PartialShape, Tensor};
use tfgraph_session::{Model, TensorInfo};

use super::picture::{Picture, name_parts};
use super::values::{Summarizer, summary};
use crate::describe;
use crate::output::one_line;

const PAGE: &str = include_str!("page/page.html");
const STYLE: &str = include_str!("page/page.css");
/// They share one scope, and only the last does anything when it is loaded.
const SCRIPTS: [&str; 11] = [
    include_str!("page/elements.js"),
    include_str!("page/model.js"),
    include_str!("page/findings.js"),
    include_str!("page/scopes.js"),
    include_str!("page/layout.js"),
    include_str!("page/paint.js"),
    include_str!("page/view.js"),
    include_str!("page/values.js"),
    include_str!("page/panel.js"),
    include_str!("page/search.js"),
    include_str!("page/page.js"),
];

/// A node with more outputs lists only these, and those that are read.
const MOST_LISTED_OUTPUTS: usize = 64;

/// The data of a page, which model.js reads.
#[derive(Default)]
pub(super) struct Page {
    /// Each in JSON.
    pictures: Vec<String>,
    signatures: Vec<Value>,
    likely_outputs: Vec<String>,
    texts: Table,
    /// The summaries of tensors, in JSON.
    values: Table,
    summarizer: Summarizer,
}

/// Ops, types, attributes and small constants repeat a great deal, so nodes refer to them by number.
#[derive(Default)]
struct Table {
    all: Vec<String>,
    numbers: HashMap<String, usize>,
}

impl Table {
    fn number(&mut self, text: &str) -> usize {
        if let Some(&number) = self.numbers.get(text) {
            return number;
        }
        let number = self.all.len();
        self.all.push(text.into());
        self.numbers.insert(text.into(), number);
        number
    }
}

/// Unlike an edge in DOT, it shows an unknown rank: `f32[*]`.
fn type_text(dtype: Option<DType>, shape: &PartialShape) -> String {
    format!("{}{shape}", dtype.map_or("?", DType::name))
}

impl Page {
    /// Adds the model's graph, which must come before any function.
    pub(super) fn add_graph(&mut self, model: &Model, variables: &BTreeMap<Name, Tensor>) {
        let picture = Picture::of_graph(&model.graph);
        let entries = |infos: &BTreeMap<String, TensorInfo>| -> Value {
            infos.iter().map(|(key, info)| signature_entry(&picture, key, info)).collect()
        };
        for (name, signature) in model.signatures() {
            let (inputs, outputs) = (entries(&signature.inputs), entries(&signature.outputs));
            self.signatures.push(json!({"name": one_line(name), "inputs": inputs, "outputs": outputs}));
        }
        if self.signatures.is_empty() {
            self.likely_outputs =
                model.likely_outputs().into_iter().map(|it| one_line(model.graph[it.node].name())).collect();
        } else {
            // The page picks its nodes from the whole graph's: a SavedModel is often mostly saving and training.
            self.pictures.push(json!({"title": "what the signatures need"}).to_string());
        }
        self.add_picture(&picture, false, variables);
    }

    pub(super) fn add_function(&mut self, picture: &Picture) {
        self.add_picture(picture, true, &BTreeMap::new());
    }

    fn add_picture(&mut self, picture: &Picture, is_function: bool, variables: &BTreeMap<Name, Tensor>) {
        let mut nodes = Vec::new();
        for (id, node) in picture.graph.nodes() {
            let value = match node.const_value() {
                Some(constant) => self.summarizer.constant(constant),
                None => variables.get(node.name()).map(summary),
            };
            let value = value.map(|value| self.values.number(&value.to_string()));
            nodes.push(self.node(picture, id, value).to_string());
        }
        let title = json!(one_line(&picture.title));
        self.pictures.push(format!(r#"{{"title":{title},"isFunction":{is_function},"nodes":[{}]}}"#, nodes.join(",")));
    }

    fn node(&mut self, picture: &Picture, id: NodeId, value: Option<usize>) -> Value {
        let (graph, texts) = (&picture.graph, &mut self.texts);
        let node = &graph[id];
        let read = node.uses().iter().map(|&input| graph.source(input).port as usize);
        let ports: BTreeSet<_> =
            (0..graph.output_count(id).unwrap_or(0).min(MOST_LISTED_OUTPUTS)).chain(read).collect();
        let type_of = |output: Output| type_text(graph.dtype(output), &picture.shape_of(output));
        let outputs: Value =
            ports.into_iter().map(|port| json!([port, texts.number(&type_of(id.output(port)))])).collect();

        let is_shown_otherwise = |name: &str| {
            matches!(name, "_output_shapes" | "_shape")
                || name.starts_with("_signature")
                || name == "value" && value.is_some()
        };
        let device = node.device.iter().map(|device| ("device", device.to_string()));
        let attrs = node.attrs.iter().filter(|(name, _)| !is_shown_otherwise(name));
        let attrs = device.chain(attrs.map(|(name, value)| (&**name, describe::attr(value))));
        let attrs: Value = attrs.map(|(name, value)| json!([texts.number(name), texts.number(&value)])).collect();
        let called = graph.library.named_by(node).into_iter().map(|function| function.name());
        let calls: Value =
            called.map(|name| json!([texts.number(name), texts.number(attr_naming(node, name))])).collect();

        let name: Value = name_parts(node).into_iter().map(one_line).collect();
        let inputs: Value = node.inputs().iter().map(|input| json!([input.node.index(), input.port])).collect();
        let controls: Value = node.controls().iter().map(|control| control.index()).collect();
        let (op, is_attached) = (texts.number(node.op()), u8::from(picture.is_attached(id)));
        json!([name, op, inputs, controls, outputs, attrs, calls, is_attached, value])
    }

    pub(super) fn write(self, title: &str, findings: &Value) -> String {
        let texts: Value = self.texts.all.iter().map(|text| one_line(text)).collect();
        let data = format!(
            r#"{{"title":{},"signatures":{},"likelyOutputs":{},"findings":{findings},"pictures":[{}],"values":[{}],"texts":{texts}}}"#,
            json!(one_line(title)),
            json!(self.signatures),
            json!(self.likely_outputs),
            self.pictures.join(","),
            self.values.all.join(","),
        );
        // With no `<` in it, the data cannot end its element. It goes in last, so that no marker in it is replaced.
        PAGE.replace("/*style*/", STYLE)
            .replace("/*scripts*/", &SCRIPTS.concat())
            .replace("/*data*/", &data.replace('<', "\\u003c"))
    }
}

fn signature_entry(picture: &Picture, key: &str, info: &TensorInfo) -> Value {
    let tensor = picture.graph.output_named(&info.name).ok();
    let known = tensor.and_then(|tensor| info.shape.merge(&picture.shape_of(tensor)).ok());
    let dtype = info.dtype.or_else(|| picture.graph.dtype(tensor?));
    json!({
        "key": one_line(key), "type": type_text(dtype, known.as_ref().unwrap_or(&info.shape)),
        "node": tensor.map(|tensor| tensor.node.index()), "port": tensor.map(|tensor| tensor.port),
    })
}

/// The attribute that names a function, such as `body`, or nothing if the node's op does.
fn attr_naming<'a>(node: &'a Node, function: &Name) -> &'a str {
    let mut attrs = node.attrs.iter();
    attrs.find(|(_, value)| value.funcs().any(|func| func.name == *function)).map_or("", |(name, _)| name)
}
