//! Pictures as one HTML page. The page's scripts lay out whatever the reader unfolds.

use std::collections::{BTreeSet, HashMap};

use serde_json::{Value, json};

use super::picture::{Picture, name_parts};
use crate::describe;
use crate::output::one_line;

const PAGE: &str = include_str!("page/page.html");
const STYLE: &str = include_str!("page/page.css");
const SCRIPTS: [&str; 4] = [
    include_str!("page/scopes.js"),
    include_str!("page/layout.js"),
    include_str!("page/paint.js"),
    include_str!("page/page.js"),
];

/// A node with more outputs lists only these, and those that are read.
const MOST_LISTED_OUTPUTS: usize = 64;

pub(super) fn write(title: &str, pictures: impl Iterator<Item = Picture>) -> String {
    let mut texts = Texts::default();
    let pictures: Vec<String> = pictures.map(|picture| to_json(&picture, &mut texts)).collect();
    let data = format!(
        r#"{{"title":{},"pictures":[{}],"texts":{}}}"#,
        json!(one_line(title)),
        pictures.join(","),
        json!(texts.all)
    );
    // With no `<` in it, the data cannot end its element. It goes in last, so that no marker in it is replaced.
    PAGE.replace("/*style*/", STYLE)
        .replace("/*scripts*/", &SCRIPTS.concat())
        .replace("/*data*/", &data.replace('<', "\\u003c"))
}

/// Ops, types and attributes repeat a great deal, so nodes refer to them by number.
#[derive(Default)]
struct Texts {
    all: Vec<String>,
    numbers: HashMap<String, usize>,
}

impl Texts {
    fn number(&mut self, text: &str) -> usize {
        self.numbers.get(text).copied().unwrap_or_else(|| {
            self.all.push(one_line(text));
            self.numbers.insert(text.into(), self.all.len() - 1);
            self.all.len() - 1
        })
    }
}

/// `readNodes` in scopes.js reads this.
fn to_json(picture: &Picture, texts: &mut Texts) -> String {
    let graph = &picture.graph;
    let mut nodes = Vec::new();
    for (id, node) in graph.nodes() {
        let read = node.uses().iter().map(|&input| graph.source(input).port as usize);
        let ports: BTreeSet<_> =
            (0..graph.output_count(id).unwrap_or(0).min(MOST_LISTED_OUTPUTS)).chain(read).collect();
        let outputs: Value =
            ports.into_iter().map(|port| json!([port, texts.number(&picture.type_of(id.output(port)))])).collect();
        let device = node.device.iter().map(|device| ("device", device.to_string()));
        let attrs = node.attrs.iter().filter(|(name, _)| !matches!(&***name, "_output_shapes" | "_shape"));
        let attrs = device.chain(attrs.map(|(name, value)| (&**name, describe::attr(value))));
        let attrs: Value = attrs.map(|(name, value)| json!([texts.number(name), texts.number(&value)])).collect();
        let calls: Value = graph.library.named_by(node).iter().map(|function| texts.number(function.name())).collect();
        let name: Value = name_parts(node).into_iter().map(one_line).collect();
        let inputs: Value = node.inputs().iter().map(|input| json!([input.node.index(), input.port])).collect();
        let controls: Value = node.controls().iter().map(|control| control.index()).collect();
        let (op, is_attached) = (texts.number(node.op()), u8::from(picture.is_attached(id)));
        nodes.push(json!([name, op, inputs, controls, outputs, attrs, calls, is_attached]).to_string());
    }
    format!(r#"{{"title":{},"nodes":[{}]}}"#, json!(one_line(&picture.title)), nodes.join(","))
}
