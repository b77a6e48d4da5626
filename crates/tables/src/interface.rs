//! The tensors of a model that scoring feeds and fetches.

use tfgraph_graph_ir::{DType, Graph, Output, PartialShape, Result, Role, Tensor, error, invalid_argument, suggestion};
use tfgraph_session::{Model, SignatureDef, TensorInfo};

use crate::names::listed;
use crate::{Failure, Options, Remedy};

/// An input or an output.
#[derive(Clone)]
pub(crate) struct Port {
    pub(crate) key: String,
    pub(crate) tensor: Output,
    pub(crate) dtype: DType,
    pub(crate) shape: PartialShape,
    pub(crate) default: Option<Tensor>,
}

impl Port {
    fn declared(graph: &Graph, key: &str, info: &TensorInfo) -> Result<Self> {
        let port = Self::of_tensor(graph, key, graph.output_named(&info.name)?)?;
        let shape = if info.shape.rank().is_some() { info.shape.clone() } else { port.shape.clone() };
        Ok(Self { shape, default: info.default.clone(), ..port })
    }

    fn of_tensor(graph: &Graph, key: &str, tensor: Output) -> Result<Self> {
        let node = &graph[tensor.node];
        let shape = if node.role().is_input() { node.attr("shape").unwrap_or_default() } else { Default::default() };
        Ok(Self { key: key.into(), tensor, dtype: graph.output_type(tensor)?.dtype, shape, default: None })
    }

    fn named_after_node(graph: &Graph, tensor: Output) -> Result<Self> {
        let name = graph.output_name(tensor);
        Self::of_tensor(graph, name.strip_suffix(":0").unwrap_or(&name), tensor)
    }

    /// Whether a run may leave it out.
    pub(crate) fn is_optional(&self, graph: &Graph) -> bool {
        self.default.is_some() || graph[self.tensor.node].role() != Role::Input { has_default: false }
    }

    /// The shape without its first axis, if that counts rows.
    pub(crate) fn row_shape(&self, has_rows: bool) -> PartialShape {
        match self.shape.dims() {
            Some([_, rest @ ..]) if has_rows => rest.iter().copied().collect(),
            _ => self.shape.clone(),
        }
    }

    /// As in `"pixels" (f32[?,64])`.
    pub(crate) fn describe(&self) -> String {
        format!("{:?} ({}{})", self.key, self.dtype, self.shape)
    }
}

pub(crate) struct Interface {
    /// All inputs, even those that the chosen outputs do not need.
    pub(crate) inputs: Vec<Port>,
    /// Each with the name of its column.
    pub(crate) outputs: Vec<(Port, String)>,
}

impl Interface {
    pub(crate) fn new(model: &Model, options: &Options) -> Result<Self, Failure> {
        let graph = &*model.graph;
        let (inputs, outputs) = match signature(model, options)? {
            Some(signature) => {
                let port = |(key, info): (&String, _)| Port::declared(graph, key, info);
                let inputs = signature.inputs.iter().map(port).collect::<Result<_>>()?;
                (inputs, signature.outputs.iter().map(port).collect::<Result<Vec<_>>>()?)
            }
            None => {
                let port = |tensor| Port::named_after_node(graph, tensor);
                let inputs = model.likely_inputs().into_iter().map(port).collect::<Result<_>>()?;
                let likely = if options.outputs.is_empty() { model.likely_outputs() } else { Vec::new() };
                (inputs, likely.into_iter().map(port).collect::<Result<_>>()?)
            }
        };

        let outputs: Vec<_> = if options.outputs.is_empty() {
            outputs.into_iter().map(|port| (port.clone(), port.key)).collect()
        } else {
            let chosen =
                options.outputs.iter().map(|(key, column)| Ok((choose(graph, &outputs, key)?, column.clone())));
            chosen.collect::<Result<_>>()?
        };
        if outputs.is_empty() {
            return Err(Remedy::Outputs.of(invalid_argument!("the model has no obvious output")));
        }
        Ok(Self { inputs, outputs })
    }

    /// For each node, whether the outputs depend on it.
    pub(crate) fn needed(&self, graph: &Graph) -> Vec<bool> {
        graph.needed_by(self.outputs.iter().map(|(port, _)| port.tensor.node), |_| false)
    }
}

fn signature<'a>(model: &'a Model, options: &Options) -> Result<Option<&'a SignatureDef>, Failure> {
    match &options.signature {
        Some(key) => Ok(Some(model.signature(key)?)),
        None if model.signatures().len() <= 1 => Ok(model.signatures().values().next()),
        None => model.signature("serving_default").map(Some).map_err(|error| Remedy::Signature.of(error)),
    }
}

/// The output with this key, or else the tensor with this name.
fn choose(graph: &Graph, outputs: &[Port], key: &str) -> Result<Port> {
    if let Some(port) = outputs.iter().find(|port| port.key == key) {
        return Ok(port.clone());
    }
    match graph.output_named(key) {
        Ok(tensor) => Port::of_tensor(graph, key, tensor),
        Err(error) if outputs.is_empty() => Err(error),
        Err(_) => {
            let keys = || outputs.iter().map(|port| &*port.key);
            let (choices, hint) = (listed(keys()), suggestion(key, keys()));
            Err(error!(NotFound, "there is no output {key:?}; the model has {choices}{hint}"))
        }
    }
}
