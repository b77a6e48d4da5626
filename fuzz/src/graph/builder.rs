//! Grows a graph node by node. Each node is tried on sample values, and most that fail are left out, so that the
//! graph as a whole still runs.

use std::fmt;

use tfgraph_graph_ir::{DType, Graph, Node, NodeId, Output, PartialShape, Result, Tensor};
use tfgraph_kernels::{Context, Environment, FileAccess, Serial, Site, Variable, make_kernel};

use super::{MEMORY_LIMIT, SHOWS};
use crate::choices::Choices;

const MOST_STEPS: usize = 16;
const LARGEST_KEPT: usize = 1024;

/// A graph, and one run of it.
#[derive(Default)]
pub(super) struct Case {
    pub(super) graph: Graph,
    pub(super) feeds: Vec<(String, Tensor)>,
    pub(super) fetches: Vec<String>,
    pub(super) targets: Vec<String>,
    /// Whether every correct runtime gives the same results.
    pub(super) is_deterministic: bool,
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}feeds {:?}, fetches {:?}, targets {:?}", self.graph, self.feeds, self.fetches, self.targets)
    }
}

/// A tensor that later nodes may read, with a value that it could have.
#[derive(Clone)]
pub(super) struct Value {
    pub(super) output: Output,
    pub(super) dtype: DType,
    pub(super) is_ref: bool,
    pub(super) sample: Tensor,
}

/// The top of the graph, a branch or a body.
#[derive(Default)]
pub(super) struct Region {
    pub(super) values: Vec<Value>,
    /// What ties a node without inputs to its branch or loop.
    pub(super) pivot: Option<NodeId>,
    /// Nodes that touch state run in the order in which they were added.
    pub(super) last_effect: Option<NodeId>,
    pub(super) depth: usize,
}

pub(super) struct Builder<'a, 'b> {
    pub(super) choices: &'a mut Choices<'b>,
    pub(super) case: Case,
    pub(super) region: Region,
    environment: Environment,
}

impl<'a, 'b> Builder<'a, 'b> {
    pub(super) fn new(choices: &'a mut Choices<'b>) -> Self {
        let case = Case { graph: Graph::new(), is_deterministic: true, ..Case::default() };
        let environment = Environment::new(FileAccess::default(), Some(MEMORY_LIMIT));
        Self { choices, case, region: Region::default(), environment }
    }

    pub(super) fn build(mut self) -> Case {
        let damages =
            if self.choices.one_in(8) { [(); 3].map(|()| self.choices.below(1 << 16)).to_vec() } else { vec![] };
        for _ in 0..MOST_STEPS {
            if !self.choices.is_spent() {
                self.step();
            }
        }
        let graph = &self.case.graph;
        let is_result = |value: &&Value| {
            let node = &graph[value.output.node];
            graph.uses_of(value.output).next().is_none() && !node.inputs().is_empty() && !value.is_ref
        };
        self.case.fetches =
            self.region.values.iter().filter(is_result).map(|value| graph.output_name(value.output)).collect();
        self.case.targets.extend(self.region.last_effect.map(|id| graph[id].name().to_string()));
        if let ([kind, from, to], ids @ [_, ..]) = (&damages[..], &graph.ids()[..]) {
            self.damage(*kind, ids[from % ids.len()], ids[to % ids.len()]);
        }
        self.case
    }

    /// Makes a graph that may be malformed in any way.
    fn damage(&mut self, kind: usize, from: NodeId, to: NodeId) {
        let graph = &mut self.case.graph;
        let mut inputs = graph[to].inputs().to_vec();
        match kind % 5 {
            0 => graph.add_control(from, to),
            1 => graph.clear_controls(to),
            2 => graph.redefine(to, graph[from].copy_as("")),
            3 => self.case.fetches.push(graph[from].name().to_string()),
            _ => {
                let slot = kind / 5 % inputs.len().max(1);
                inputs.get_mut(slot).into_iter().for_each(|input| *input = from.output(kind / 64 % 2));
                graph.set_inputs(to, &inputs);
            }
        }
        self.case.is_deterministic = false;
    }

    pub(super) fn step(&mut self) {
        match self.choices.below(20) {
            0..=6 => self.rewritable_op(),
            16.. => (0..=self.choices.below(4)).for_each(|_| self.layer()),
            7..=10 => self.recorded_case(),
            11..=13 => self.any_op(),
            _ if self.region.depth < 3 => self.control_flow(),
            _ => {}
        }
    }

    /// Adds a node as it is, with the attributes that follow from its inputs.
    pub(super) fn insert(&mut self, node: Node, inputs: &[Output]) -> NodeId {
        let graph = &mut self.case.graph;
        let id = graph.add_unique(graph.with_inferred_attrs(node, inputs), inputs);
        if let (Some(pivot), true) = (self.region.pivot, inputs.is_empty()) {
            graph.add_control(pivot, id);
        }
        id
    }

    /// A constant or, at the top of the graph, perhaps a placeholder that is fed this value.
    pub(super) fn source(&mut self, sample: Tensor) -> Value {
        let dtype = sample.dtype();
        let id = if self.region.depth == 0 && self.choices.one_in(2) {
            let shape = match self.choices.below(4) {
                0 => PartialShape::unknown(),
                1 => PartialShape::of_rank(sample.rank()),
                _ => sample.shape().into(),
            };
            let id = self.insert(Node::new("x", "Placeholder").with("dtype", dtype).with("shape", shape), &[]);
            self.case.feeds.push((self.case.graph[id].name().to_string(), sample.clone()));
            id
        } else {
            self.insert(Node::constant("c", sample.clone()), &[])
        };
        Value { output: id.into(), dtype, is_ref: false, sample }
    }

    /// One of the last values that `fits`.
    pub(super) fn recent(&mut self, fits: impl Fn(&Value) -> bool) -> Option<Value> {
        let fitting: Vec<_> = self.region.values.iter().rev().filter(|value| fits(value)).collect();
        let age = self.choices.pick(&[0, 0, 0, 1, 1, 2, 3, 5]);
        fitting.get(age % fitting.len().max(1)).copied().cloned()
    }

    /// A recent or new value of this dtype.
    pub(super) fn operand(&mut self, dtype: DType) -> Value {
        let is_new = !dtype.is_handle() && self.choices.one_in(3);
        self.recent(|value| value.dtype == dtype && !is_new).unwrap_or_else(|| {
            let (dtype, shape) = (if dtype.is_handle() { DType::F32 } else { dtype }, self.choices.shape());
            let sample = self.choices.tensor(dtype, &shape);
            let value = self.source(sample);
            self.region.values.push(value.clone());
            value
        })
    }

    /// Adds a node, unless it fails on the samples, and gives its outputs.
    pub(super) fn try_node(&mut self, node: Node, inputs: &[Value]) -> Option<Vec<Value>> {
        let sources: Vec<_> = inputs.iter().map(|input| input.output).collect();
        let id = self.insert(node, &sources);
        let verified = self.case.graph.verify_node(id);
        let samples = verified.and_then(|()| self.evaluate(id, inputs));
        let Some(samples) = samples.ok().filter(|samples| samples.iter().all(|sample| sample.len() <= LARGEST_KEPT))
        else {
            if self.choices.one_in(16) && self.region.depth == 0 {
                self.case.targets.push(self.case.graph[id].name().to_string());
            } else {
                self.case.graph.remove(&[id]);
            }
            return None;
        };
        self.order(id, inputs);
        let ports = self.case.graph.output_types(id).unwrap().into_iter().zip(samples).enumerate();
        let values: Vec<_> = ports
            .map(|(index, (port, sample))| Value {
                output: id.output(index),
                dtype: port.dtype,
                is_ref: port.is_ref,
                sample,
            })
            .collect();
        self.region.values.extend(values.iter().take(4).cloned());
        Some(values)
    }

    fn order(&mut self, id: NodeId, inputs: &[Value]) {
        let graph = &mut self.case.graph;
        let (op, is_pure) = (graph[id].op(), graph[id].is_pure());
        let is_random = ["Random", "Multinomial", "Truncated", "Timestamp"].iter().any(|part| op.contains(part));
        // The handles of these are names with a serial number.
        let is_random = is_random || matches!(op, "TensorArray" | "TensorArrayV2" | "Stack");
        // When a reference is read, relative to later assignments, is left open.
        let reads_reference = is_pure && inputs.iter().any(|input| input.is_ref);
        self.case.is_deterministic &= is_pure && !reads_reference || !is_pure && !is_random && self.region.depth == 0;
        if !is_pure {
            self.region.last_effect.replace(id).into_iter().for_each(|before| graph.add_control(before, id));
        } else if self.choices.one_in(16) {
            let before = self.recent(|_| true).map(|value| value.output.node);
            before.into_iter().for_each(|before| self.case.graph.add_control(before, id));
        }
    }

    fn evaluate(&self, id: NodeId, inputs: &[Value]) -> Result<Vec<Tensor>> {
        let (node, context) = (&self.case.graph[id], Context::new(&self.environment, &Serial));
        let site = Site::new(node, context, Vec::new())?;
        let read = |(input, is_wanted_as_ref): (&Value, bool)| match input.is_ref && !is_wanted_as_ref {
            true => input.sample.object::<Variable>()?.read(),
            false => Ok(input.sample.clone()),
        };
        let wanted = site.inputs.iter().map(|port| port.is_ref);
        let mut samples: Vec<_> = inputs.iter().zip(wanted).map(read).collect::<Result<_>>()?;
        if *SHOWS {
            eprintln!("trying {}{samples:?} {}", node.op(), node.attrs);
        }
        let mut outputs = Vec::new();
        make_kernel(&site)?.compute(&context, &mut samples, &mut outputs)?;
        let are_declared = outputs.len() == site.outputs.len()
            && outputs.iter().zip(&site.outputs).all(|(output, port)| port.is_ref || output.dtype() == port.dtype);
        assert!(are_declared, "{} gives other outputs than it declares\n{outputs:?} {}", node.op(), node.attrs);
        Ok(outputs)
    }
}
