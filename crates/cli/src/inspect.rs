//! `tfgraph inspect`.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use clap::Args;
use serde_json::{Map, Value, json};
use tfgraph_graph_ir::{DType, Graph, Node, Op, Output, PartialShape, Shapes, suggestion};
use tfgraph_session::{Format, KernelEvaluator, Model, TensorInfo, runs_op};

use crate::args::SourceArgs;
use crate::output::{one_line, print, print_json};

/// Show a model's signatures or likely inputs and outputs, its variables and ops, and any op that cannot be run.
#[derive(Args)]
#[command(after_help = "Examples:
  tfgraph inspect model.pb
  tfgraph inspect saved_model/ --json")]
pub(crate) struct Inspect {
    #[command(flatten)]
    model: SourceArgs,
    /// Print JSON.
    #[arg(long)]
    json: bool,
}

fn all_nodes(graph: &Graph) -> impl Iterator<Item = &Node> {
    let in_functions = graph.library.functions().flat_map(|function| &function.body).map(|item| &item.node);
    graph.nodes().map(|(_, node)| node).chain(in_functions)
}

pub(crate) fn is_variable(node: &Node) -> bool {
    matches!(node.op(), "VarHandleOp" | "VariableV2" | "Variable")
}

/// As in TensorFlow, a run ignores an attribute that its op does not declare. It may be misspelt, or new.
pub(crate) fn warn_of_unknown_attrs(graph: &Graph) {
    let mut seen = BTreeSet::new();
    for node in all_nodes(graph) {
        let Some(signature) = node.registered_op().map(Op::signature) else { continue };
        for (name, _) in node.attrs.iter().filter(|(name, _)| !name.starts_with('_') && signature.attr(name).is_none())
        {
            if seen.insert((node.op(), name)) {
                let hint = suggestion(name, signature.attrs.iter().map(|attr| &*attr.name));
                tracing::warn!("{node} has the unknown attribute {name:?}, which is ignored{hint}");
            }
        }
    }
}

/// How many nodes have each op, in the graph and its functions. Direct calls count as `(call)`.
pub(crate) fn op_counts(graph: &Graph) -> BTreeMap<String, usize> {
    let mut counts = BTreeMap::new();
    for node in all_nodes(graph) {
        let is_call = node.registered_op().is_none() && graph.library.get(node.op()).is_some();
        *counts.entry(if is_call { "(call)" } else { node.op() }).or_default() += 1;
    }
    counts.into_iter().map(|(op, count)| (op.to_owned(), count)).collect()
}

/// A named tensor or variable.
struct Entry {
    key: String,
    tensor: Option<String>,
    dtype: Option<DType>,
    shape: PartialShape,
}

struct Interface {
    inputs: Vec<Entry>,
    outputs: Vec<Entry>,
}

struct Overview {
    signatures: Vec<(String, Interface)>,
    /// For a GraphDef, or another graph without signatures.
    likely: Option<Interface>,
    variables: Vec<Entry>,
    ops: BTreeMap<String, usize>,
    unsupported: BTreeSet<String>,
}

impl Overview {
    fn of(model: &Model) -> Self {
        let graph = &*model.graph;
        let entries = |infos: &BTreeMap<String, TensorInfo>| {
            let entry = |(key, info): (&String, &TensorInfo)| Entry {
                key: key.clone(),
                tensor: Some(info.name.clone()),
                dtype: info.dtype,
                shape: info.shape.clone(),
            };
            infos.iter().map(entry).collect()
        };
        let signatures = model.signatures().iter();
        let signatures: Vec<_> = signatures
            .map(|(key, def)| (key.clone(), Interface { inputs: entries(&def.inputs), outputs: entries(&def.outputs) }))
            .collect();
        let likely = (signatures.is_empty() || model.format() == Format::GraphDef).then(|| {
            let shapes = Shapes::infer(graph, Some(&KernelEvaluator));
            let entry = |output: Output| Entry {
                key: graph.output_name(output),
                tensor: None,
                dtype: graph.dtype(output),
                shape: shapes.shape(output).clone(),
            };
            Interface {
                inputs: model.likely_inputs().into_iter().map(entry).collect(),
                outputs: model.likely_outputs().into_iter().map(entry).collect(),
            }
        });
        let variables = graph.nodes().filter(|(_, node)| is_variable(node));
        let variable = |(_, node): (_, &Node)| Entry {
            key: node.name().to_string(),
            tensor: None,
            dtype: node.attr("dtype").ok(),
            shape: node.attr("shape").unwrap_or_default(),
        };
        Self {
            signatures,
            likely,
            variables: variables.map(variable).collect(),
            ops: op_counts(graph),
            unsupported: unsupported_ops(model),
        }
    }

    fn to_json(&self, model: &Model) -> Value {
        let entries = |entries: &[Entry]| {
            let entry = |entry: &Entry| {
                let shape = entry.shape.dims().map(|dims| dims.iter().map(|dim| dim.known()).collect::<Vec<_>>());
                (
                    entry.key.clone(),
                    json!({"tensor": entry.tensor.as_ref().unwrap_or(&entry.key), "dtype": entry.dtype.map(DType::name), "shape": shape}),
                )
            };
            entries.iter().map(entry).collect::<Map<_, _>>()
        };
        let interface = |interface: &Interface| json!({"inputs": entries(&interface.inputs), "outputs": entries(&interface.outputs)});
        json!({
            "format": format!("{:?}", model.format()),
            "tags": model.tags(),
            "tag_sets": model.tag_sets(),
            "nodes": model.graph.len(),
            "functions": model.graph.library.functions().len(),
            "signatures": self.signatures.iter().map(|(key, each)| (key.clone(), interface(each))).collect::<Map<_, _>>(),
            "likely": self.likely.as_ref().map(interface),
            "variables": entries(&self.variables),
            "ops": self.ops,
            "unsupported_ops": self.unsupported,
        })
    }

    fn print(&self, model: &Model) -> Result<()> {
        let graph = &model.graph;
        print(format_args!(
            "{:?} with {} nodes and {} functions",
            model.format(),
            graph.len(),
            graph.library.functions().len()
        ))?;
        for tags in model.tag_sets() {
            let is_shown = model.tag_sets().len() > 1 && tags == model.tags();
            print(format_args!("tags: {}{}", tags.join(","), if is_shown { " (shown)" } else { "" }))?;
        }
        let titled = self.signatures.iter().map(|(key, interface)| (format!("signature {key}"), interface));
        let likely = self.likely.iter().filter(|_| self.signatures.is_empty());
        for (title, interface) in titled.chain(likely.map(|interface| ("likely inputs and outputs".into(), interface)))
        {
            print(format_args!("\n{}", one_line(&title)))?;
            print_entries("input  ", &interface.inputs)?;
            print_entries("output ", &interface.outputs)?;
        }
        if !self.variables.is_empty() {
            print(format_args!("\n{} variables", self.variables.len()))?;
            print_entries("", &self.variables)?;
        }
        let mut ops: Vec<_> = self.ops.iter().collect();
        ops.sort_by_key(|(_, count)| std::cmp::Reverse(**count));
        print("\nops")?;
        ops.into_iter().try_for_each(|(op, count)| print(format_args!("  {count:>6} {}", one_line(op))))?;
        match Vec::from_iter(self.unsupported.iter().map(String::as_str)).join(", ") {
            listed if listed.is_empty() => print("\ntfgraph can run every op that the outputs need"),
            listed => print(format_args!("\ntfgraph cannot run these ops, which the outputs need: {listed}")),
        }
    }
}

fn print_entries(label: &str, entries: &[Entry]) -> Result<()> {
    entries.iter().try_for_each(|Entry { key, tensor, dtype, shape }| {
        let tensor = tensor.as_ref().map_or(String::new(), |tensor| format!("  ({tensor})"));
        print(one_line(&format!("  {label}{key}: {}{shape}{tensor}", dtype.map_or("?", DType::name))))
    })
}

fn unsupported_ops(model: &Model) -> BTreeSet<String> {
    let graph = &*model.graph;
    let needed = graph.needed_by(model.entry_points(), |_| false);
    let nodes = || graph.nodes().filter(|(id, _)| needed[id.index()]).map(|(_, node)| node);
    let called =
        graph.library.reachable_from(nodes()).into_iter().flat_map(|function| &function.body).map(|item| &item.node);
    let ops = nodes().chain(called).map(Node::op);
    ops.filter(|op| !runs_op(op) && graph.library.get(op).is_none()).map(str::to_owned).collect()
}

impl Inspect {
    pub(crate) fn execute(self) -> Result<()> {
        let model = self.model.open()?;
        warn_of_unknown_attrs(&model.graph);
        let overview = Overview::of(&model);
        if self.json { print_json(&overview.to_json(&model)) } else { overview.print(&model) }
    }
}
