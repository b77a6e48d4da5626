//! Putting a program together from idioms.

use fastrand::Rng;
use tfgraph_graph_ir::{DType, Graph, NodeId, Shapes, Tensor};
use tfgraph_session::KernelEvaluator;

use crate::idiom::{self, TEMPLATES, Value};
use crate::program::{Call, Mode, Program};
use crate::values;

/// Larger values are not passed on, so that programs stay quick.
const MOST_ELEMENTS: i64 = 4096;

#[derive(Default)]
struct Draft {
    graph: Graph,
    text: String,
    values: Vec<Value>,
    fetches: Vec<String>,
}

pub(crate) fn program(rng: &mut Rng) -> Program {
    let mut draft = Draft::default();
    let idioms = rng.usize(1..=5);
    for id in 0.. {
        let template = TEMPLATES[rng.usize(..TEMPLATES.len())];
        draft.add(rng, template, id);
        if id + 1 >= idioms && !draft.fetches.is_empty() {
            break;
        }
    }
    draft.finish(rng)
}

impl Draft {
    /// Leaves the draft as it was if the idiom does not fit, as a near miss may not.
    fn add(&mut self, rng: &mut Rng, template: &str, id: usize) {
        let idiom = idiom::write(rng, template, id, &self.values);
        let text = self.text.clone() + &idiom.text;
        let Some(graph) = text.parse::<Graph>().ok().filter(|graph| graph.verify().is_ok()) else { return };

        let shapes = Shapes::infer(&graph, Some(&KernelEvaluator));
        let ending = format!("_{id}");
        for (node_id, node) in graph.nodes() {
            let Some(name) = node.name().strip_suffix(&ending) else { continue };
            let is_result = matches!(name, "y" | "y2");
            let leaks = !idiom.is_sealed && node.role() == tfgraph_graph_ir::Role::Other && rng.u8(..16) == 0;
            let has_value = graph.dtype(node_id.into()).is_some_and(|dtype| !dtype.is_handle());
            if has_value && (is_result || leaks) {
                self.fetches.push(node.name().to_string());
                self.values.extend(value_of(&graph, &shapes, node_id));
            }
        }
        self.graph = graph;
        self.text = text;
    }

    fn finish(self, rng: &mut Rng) -> Program {
        let Self { graph, mut fetches, .. } = self;
        // A fetch is a border that no rule may cross, so most results that later idioms read are not fetched.
        let is_read = |name: &String| graph.find(name).is_some_and(|id| !graph[id].uses().is_empty());
        let last = fetches.last().cloned();
        fetches
            .retain(|name| !is_read(name) || !name.starts_with('y') || last.as_ref() == Some(name) || rng.u8(..6) == 0);

        let names = || graph.nodes().map(|(_, node)| node.name().to_string());
        let named = |start: &str| Vec::from_iter(names().filter(|name| name.starts_with(start) && !name.contains('/')));
        let mut calls = Vec::new();
        for index in 0..rng.usize(1..=3) {
            let mut before = named(if index == 0 { "setup_" } else { "step_" });
            before.retain(|_| index == 0 || rng.bool());
            calls.push(Call { before, feeds: feeds(rng, &graph) });
        }
        let mode =
            [Mode::Session, Mode::Session, Mode::Session, Mode::Threads, Mode::Strict, Mode::File][rng.usize(..6)];
        Program { graph, fetches, calls, mode, uses_optional_stages: rng.u8(..4) == 0 }
    }
}

fn value_of(graph: &Graph, shapes: &Shapes, id: NodeId) -> Option<Value> {
    let dims = shapes.shape(id.into()).dims()?;
    let elements = dims.iter().map(|dim| dim.known().unwrap_or(4)).product::<i64>();
    let sizes = dims.iter().map(|dim| dim.known().map_or("?".into(), |size| size.to_string())).collect();
    let dtype = graph.dtype(id.into())?.name().into();
    (elements <= MOST_ELEMENTS).then(|| Value { name: graph[id].name().to_string(), dtype, sizes })
}

fn feeds(rng: &mut Rng, graph: &Graph) -> Vec<(String, Tensor)> {
    let batch = [0, 1, 1, 2, 3, 7][rng.usize(..6)];
    let mut feeds = Vec::new();
    for (_, node) in graph.nodes().filter(|(_, node)| node.op() == "Placeholder") {
        let declared: tfgraph_graph_ir::PartialShape = node.attr("shape").unwrap_or_default();
        let dims = declared.dims().unwrap_or_default().iter();
        let shape: Vec<usize> = dims.map(|dim| dim.known().map_or(batch, |size| size as usize)).collect();
        feeds.push((node.name().to_string(), values::feed(rng, node.attr("dtype").unwrap_or(DType::F32), &shape)));
    }
    feeds
}

#[cfg(test)]
mod tests {
    use tfgraph_session::optimizer::Options;

    use super::*;
    use crate::compare::{Verdict, verdict};

    /// A slip in a template would only show as a program that is never compared.
    #[test]
    fn every_idiom_mostly_runs() {
        const TRIES: usize = 12;
        let rng = &mut Rng::with_seed(0);
        let mut runs = |template| {
            let mut draft = Draft::default();
            draft.add(rng, template, 0);
            !draft.fetches.is_empty() && !matches!(verdict(&draft.finish(rng), &Options::none()), Verdict::Invalid)
        };
        let rare = TEMPLATES.iter().filter(|template| (0..TRIES).filter(|_| runs(template)).count() < TRIES * 2 / 3);
        assert_eq!(Vec::from_iter(rare.filter_map(|template| template.lines().next())), [""; 0]);
    }
}
