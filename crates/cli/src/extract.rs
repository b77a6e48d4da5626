//! `tfgraph extract`.

use anyhow::{Context, Result, anyhow, ensure};
use clap::Args;
use tfgraph_graph_ir::{Flow, FrameId, Frames, Graph, MAX_RANK, Node, NodeId, Output, PartialShape, Role, Shapes};
use tfgraph_session::{Depth, KernelEvaluator, Request, open_calls, skip_unfed};

use crate::args::ModelArgs;
use crate::freeze::{FreezingArgs, Part};
use crate::request::{Feed, RequestArgs, Resolved};
use crate::{describe, output, progress};

/// Write the part of a model between some tensors, as one GraphDef that stock TensorFlow runs.
///
/// Each --feed becomes a placeholder, and what only led up to it goes. The rest is frozen and optimized, so with --shape
/// the arithmetic on those shapes folds away.
#[derive(Args)]
#[command(
    after_help = "Examples:
  tfgraph extract saved_model/ --fetch model/pool/Mean -o backbone.pb
  tfgraph extract model.pb --feed pool/Mean --fetch scores -o head.pb
  tfgraph extract saved_model/ --shape image=1,224,224,3 -o fixed.pb",
    mut_arg("feeds", |arg| arg.visible_alias("from").help("Cut the graph at this tensor. A VALUE gives it that value's shape")),
    mut_arg("fetches", |arg| arg.visible_alias("to").help("Keep what this tensor needs [default: the signature's outputs]"))
)]
pub(crate) struct Extract {
    #[command(flatten)]
    model: ModelArgs,
    #[command(flatten)]
    request: RequestArgs,
    /// Fix the shape of an input or a cut, as in image=1,224,224,3. A ? leaves a size as it is.
    #[arg(long = "shape", value_name = "NAME=SIZES", value_parser = parse_shape)]
    shapes: Vec<(String, PartialShape)>,
    #[command(flatten)]
    freezing: FreezingArgs,
}

fn parse_shape(text: &str) -> Result<(String, PartialShape)> {
    let (name, sizes) = text.rsplit_once('=').context("write it as NAME=1,224,224,3")?;
    let sizes = sizes.trim().trim_start_matches(['[', '(']).trim_end_matches([']', ')']).trim_end_matches(',');
    let size = |text: &str| match text.trim() {
        "?" | "-1" | "None" => Ok(-1),
        text => text.parse().ok().filter(|&size: &i64| size >= 0).with_context(|| format!("{text:?} is not a size")),
    };
    let sizes = sizes.split_terminator([',', 'x']).map(size).collect::<Result<Vec<_>>>()?;
    ensure!(sizes.len() <= MAX_RANK, "a tensor has at most {MAX_RANK} dimensions");
    Ok((name.into(), PartialShape::from_sizes(&sizes)))
}

/// A tensor that is to be an input.
struct Cut {
    key: String,
    tensor: Output,
    shape: PartialShape,
}

impl Extract {
    pub(crate) fn execute(mut self) -> Result<()> {
        output::check_destination(&self.freezing.output)?;
        let mut model = self.model.open()?;
        self.request.feeds.extend(self.shapes.iter().map(|(name, _)| Feed::of(name)));
        let resolved = self.request.resolve(&mut model, Depth::Calls)?;

        progress::step("cutting");
        let mut graph = (*model.graph).clone();
        let mut cuts = self.cuts(&resolved)?;
        let ends = || resolved.fetches.iter().map(|fetch| fetch.1).chain(cuts.iter().map(|cut| cut.tensor));
        graph.retain_needed(ends().map(|tensor| tensor.node).chain(resolved.targets.iter().copied()));
        check_outside_loops(&graph, ends())?;
        settle_shapes(&graph, &mut cuts)?;
        let part = cut_out(graph, &cuts, &resolved)?;
        self.freezing.write(model, part, &resolved)
    }

    /// Each tensor once, with the shape that was asked for.
    fn cuts(&self, resolved: &Resolved) -> Result<Vec<Cut>> {
        let named = self.request.feeds.len() - self.shapes.len();
        let mut cuts: Vec<Cut> = Vec::new();
        for (position, (feed, (tensor, value))) in self.request.feeds.iter().zip(&resolved.feeds).enumerate() {
            let key = &feed.name;
            ensure!(resolved.fetches.iter().all(|fetch| fetch.1 != *tensor), "{key:?} is both fed and fetched");
            let shape = match position.checked_sub(named) {
                Some(index) => self.shapes[index].1.clone(),
                None => value.as_ref().map(|value| value.shape().into()).unwrap_or_default(),
            };
            match cuts.iter_mut().find(|cut| cut.tensor == *tensor) {
                Some(cut) => cut.narrow(&shape)?,
                None => cuts.push(Cut { key: key.clone(), tensor: *tensor, shape }),
            }
        }
        Ok(cuts)
    }
}

impl Cut {
    fn narrow(&mut self, known: &PartialShape) -> Result<()> {
        let known = known.without_symbols();
        let merged = self.shape.merge(&known);
        self.shape =
            merged.map_err(|_| anyhow!("{:?} cannot have both the shapes {known} and {}", self.key, self.shape))?;
        Ok(())
    }
}

fn check_outside_loops(graph: &Graph, tensors: impl Iterator<Item = Output>) -> Result<()> {
    let frames = Frames::analyze(graph)?;
    for tensor in tensors {
        let frame = frames.of_outputs(graph, tensor.node);
        ensure!(
            frame == FrameId::ROOT,
            "{} is within the loop {:?}, which stays whole in a file; name a tensor before or after it",
            graph[tensor.node],
            frames.name(frame)
        );
    }
    Ok(())
}

/// Adds to each cut's shape what the graph tells of it, and then what follows from the shapes of the others.
fn settle_shapes(graph: &Graph, cuts: &mut [Cut]) -> Result<()> {
    let mut graph = graph.clone();
    open_calls(&mut graph);
    let mut shapes = Shapes::infer(&graph, Some(&KernelEvaluator));
    let is_narrowed: Vec<bool> = cuts.iter().map(|cut| cut.shape.rank().is_some()).collect();
    for cut in cuts.iter_mut() {
        cut.narrow(&describe::known_shape(&graph, &shapes, cut.tensor))?;
    }

    shapes = Shapes::default();
    for (cut, _) in cuts.iter().zip(is_narrowed).filter(|(_, is_narrowed)| *is_narrowed) {
        shapes.assume(cut.tensor, cut.shape.clone().into());
    }
    shapes.infer_all(&graph, Some(&KernelEvaluator));
    cuts.iter_mut().try_for_each(|cut| cut.narrow(shapes.shape(cut.tensor)))
}

fn cut_out(mut graph: Graph, cuts: &[Cut], resolved: &Resolved) -> Result<Part> {
    let names = Names::of(&graph, cuts.iter().map(|cut| cut.tensor), resolved);
    let in_branches = branch_depths(&graph);
    let mut inputs = Vec::new();
    for cut in cuts {
        let placeholder = add_placeholder(&mut graph, cut, &names)?;
        inputs.push((cut.key.clone(), Output::from(placeholder)));
    }
    open_calls(&mut graph);
    let outputs = resolved.fetches.iter().map(|(key, tensor)| (key.clone(), alone(&mut graph, *tensor, &names)));
    let outputs: Vec<_> = outputs.collect();

    let feeds = inputs.iter().map(|input| input.1);
    let fetches = outputs.iter().map(|output| output.1);
    skip_unfed(&mut graph, &Request::new(feeds, fetches.clone(), resolved.targets.iter().copied()));
    let needed = graph.needed_by(fetches.map(|tensor| tensor.node).chain(resolved.targets.iter().copied()), |_| false);
    let merges = graph.nodes().filter(|(id, node)| needed[id.index()] && node.flow() == Some(Flow::Merge));
    let before_merges = graph.needed_by(merges.map(|(id, _)| id), |_| false);
    for (cut, (key, input)) in cuts.iter().zip(&inputs) {
        // A placeholder has a value whichever branch is taken.
        ensure!(
            in_branches[cut.tensor.node.index()] == 0 || !before_merges[input.node.index()],
            "{key:?} is within a branch that the outputs choose from; cut before its Switch or after its Merge"
        );
        if !needed[input.node.index()] && !graph[cut.tensor.node].role().is_input() {
            tracing::warn!("no output depends on {key:?}");
        }
    }

    // The model's own inputs stay, under their keys, as far as they are still needed.
    inputs.retain(|(_, input)| cuts.iter().all(|cut| cut.tensor != *input));
    add_needed_inputs(&graph, &needed, resolved, &mut inputs);
    Ok(Part { graph, inputs, outputs })
}

fn add_needed_inputs(graph: &Graph, needed: &[bool], resolved: &Resolved, inputs: &mut Vec<(String, Output)>) {
    let keyed: Vec<_> = resolved.keyed_inputs(graph).collect();
    for (id, node) in graph.nodes().filter(|(id, _)| needed[id.index()]) {
        let key = keyed.iter().find(|(_, tensor)| tensor.node == id).map(|(key, _)| &**key);
        let is_input = node.role() == Role::Input { has_default: false } || key.is_some() && node.role().is_input();
        if is_input && inputs.iter().all(|(_, input)| input.node != id) {
            inputs.push((key.unwrap_or(node.name()).into(), id.into()));
        }
    }
}

/// How many conditionals of dataflow control flow are around each node.
fn branch_depths(graph: &Graph) -> Vec<usize> {
    let mut depths = vec![0; graph.id_bound()];
    for id in graph.best_effort_order() {
        let node = &graph[id];
        let around: usize = node.predecessors().map(|before| depths[before.index()]).max().unwrap_or(0);
        let starts_loop = node.inputs().iter().any(|input| graph.is_back_edge(input.node, id));
        depths[id.index()] = match node.flow() {
            Some(Flow::Switch) => around + 1,
            Some(Flow::Merge | Flow::Exit) if !starts_loop => around.saturating_sub(1),
            _ => around,
        };
    }
    depths
}

/// Makes the readers of a cut read a placeholder, which it may be already.
fn add_placeholder(graph: &mut Graph, cut: &Cut, names: &Names) -> Result<NodeId> {
    let Cut { key, tensor, shape } = cut;
    if graph[tensor.node].role() == (Role::Input { has_default: false }) {
        graph.attrs_mut(tensor.node).set("shape", shape.clone());
        return Ok(tensor.node);
    }
    let dtype = graph.output_type(*tensor).with_context(|| format!("cannot cut at {key:?}"))?.dtype;
    ensure!(
        !dtype.is_handle(),
        "cannot cut at {key:?}, since a {dtype} cannot be fed; cut at a tensor that is read from it"
    );
    let node = Node::new("", "Placeholder").with("dtype", dtype).with("shape", shape.clone());
    let placeholder = names.add_as(graph, *tensor, &node, &[]);
    graph.redirect_uses(tensor.node, |port| (port == tensor.port).then_some(placeholder.into()));
    Ok(placeholder)
}

/// An output that does not need the others of its call, whose inputs may then go.
fn alone(graph: &mut Graph, tensor: Output, names: &Names) -> Output {
    if graph[tensor.node].op() != "IdentityN" {
        return tensor;
    }
    let Some(&value) = graph[tensor.node].inputs().get(tensor.port as usize) else { return tensor };
    let node = graph.with_inferred_attrs(Node::new("", "Identity"), &[value]);
    let id = names.add_as(graph, tensor, &node, &[value]);
    for before in graph[tensor.node].controls().to_vec() {
        graph.add_control(before, id);
    }
    id.into()
}

/// The name that each end of the part had in the model, before any node gave up its own.
struct Names(Vec<(Output, String)>);

impl Names {
    fn of(graph: &Graph, cuts: impl Iterator<Item = Output>, resolved: &Resolved) -> Self {
        let ends = cuts.chain(resolved.fetches.iter().map(|fetch| fetch.1));
        Self(ends.map(|tensor| (tensor, graph.output_name(tensor).replace(':', "_"))).collect())
    }

    /// Adds a node that stands for `tensor`, under its name: `node`, or `node_1` for `node:1`.
    fn add_as(&self, graph: &mut Graph, tensor: Output, node: &Node, inputs: &[Output]) -> NodeId {
        let name = self.0.iter().find(|(end, _)| *end == tensor).map_or("", |(_, name)| name);
        if graph.find(name) == Some(tensor.node) {
            graph.rename(tensor.node, &format!("{name}/whole"));
        }
        graph.add_unique(node.copy_as(name), inputs)
    }
}
