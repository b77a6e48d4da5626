//! Names, devices and control dependencies, and the adding of nodes.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use hashbrown::HashSet;
use tfgraph_graph_ir::{
    ArgType, Attrs, DType, Error, FuncRef, Function, Graph, Name, Node, NodeId, Output, PartialShape, Result, Tensor,
};

use crate::Input;
use crate::control_flow::{Region, Regions};
use crate::input::{Kind, coerce};

/// A place in a graph under construction. Clones and derived scopes add to the same graph.
#[derive(Clone)]
pub struct Scope {
    pub(crate) shared: Rc<RefCell<Shared>>,
    /// Empty, or ending in `/`.
    pub(crate) prefix: String,
    op_name: Option<String>,
    device: Option<Name>,
    pub(crate) controls: Vec<NodeId>,
    pub(crate) region: Region,
}

impl std::fmt::Debug for Scope {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Scope").field("prefix", &self.prefix).field("device", &self.device).finish_non_exhaustive()
    }
}

pub(crate) struct Shared {
    pub(crate) graph: Graph,
    pub(crate) regions: Regions,
    sub_scopes: HashSet<String>,
    first_error: Option<Error>,
}

impl Default for Scope {
    fn default() -> Self {
        Self::new()
    }
}

impl Scope {
    /// The root scope of an empty graph.
    pub fn new() -> Self {
        Self::over(Graph::new())
    }

    /// The root scope of a graph that may already have nodes.
    pub fn over(graph: Graph) -> Self {
        let in_use =
            graph.nodes().flat_map(|(_, node)| node.name().match_indices('/').map(|(end, _)| &node.name()[..end]));
        let sub_scopes = in_use.collect::<HashSet<_>>().into_iter().map(str::to_owned).collect();
        let shared =
            Rc::new(RefCell::new(Shared { graph, regions: Regions::default(), sub_scopes, first_error: None }));
        Self {
            shared,
            prefix: String::new(),
            op_name: None,
            device: None,
            controls: Vec::new(),
            region: Region::default(),
        }
    }

    /// Takes the graph, or gives the first mistake that was made in building it.
    pub fn into_graph(self) -> Result<Graph> {
        let mut shared = self.shared.borrow_mut();
        shared.first_error.take().map_or_else(|| Ok(std::mem::take(&mut shared.graph)), Err)
    }

    /// Looks at the graph as it is so far. `look` must not build on this scope.
    pub fn with_graph<T>(&self, look: impl FnOnce(&Graph) -> T) -> T {
        look(&self.shared.borrow().graph)
    }

    /// Records a mistake, unless there was an earlier one.
    pub fn fail(&self, error: Error) {
        self.shared.borrow_mut().first_error.get_or_insert(error);
    }

    /// A scope whose names begin with `name/`, or with `name_1/` and so on if that is in use.
    #[must_use]
    pub fn sub_scope(&self, name: &str) -> Self {
        let Shared { graph, sub_scopes, .. } = &mut *self.shared.borrow_mut();
        let candidates = (0..).map(|suffix| {
            if suffix == 0 { format!("{}{name}", self.prefix) } else { format!("{}{name}_{suffix}", self.prefix) }
        });
        let free = candidates
            .into_iter()
            .find(|path| graph.find(path).is_none() && sub_scopes.insert(path.clone()))
            .unwrap_or_default();
        Self { prefix: free + "/", op_name: None, ..self.clone() }
    }

    /// A scope that gives its next node this name, and not its op's. A name that is taken gets a suffix.
    #[must_use]
    pub fn with_op_name(&self, name: &str) -> Self {
        Self { op_name: Some(name.into()), ..self.clone() }
    }

    /// A scope whose nodes ask for this device.
    #[must_use]
    pub fn with_device(&self, device: &str) -> Self {
        Self { device: (!device.is_empty()).then(|| device.into()), ..self.clone() }
    }

    /// A scope whose nodes also wait for these, given as nodes or as any of their outputs.
    #[must_use]
    pub fn with_control_dependencies(&self, nodes: impl IntoIterator<Item = impl Into<Output>>) -> Self {
        let mut scope = self.clone();
        scope.controls.extend(nodes.into_iter().map(|output| output.into().node));
        scope
    }

    /// The dtype of a tensor.
    pub fn dtype(&self, output: Output) -> Option<DType> {
        self.with_graph(|graph| graph.dtype(output))
    }

    /// A placeholder; a negative size is unknown.
    pub fn input(&self, name: &str, dtype: DType, shape: impl Into<PartialShape>) -> Output {
        self.with_op_name(name)
            .op("Placeholder", [], Attrs::default().with("dtype", dtype).with("shape", shape.into()))
            .into()
    }

    /// A constant, from a number, a string, an array or a `Tensor`.
    pub fn constant(&self, value: impl Into<Tensor>) -> Output {
        self.add_node(Node::constant(self.name_for("Const"), value.into()), &[]).into()
    }

    /// Adds a function to the graph's library.
    pub fn define(&self, function: Function) {
        let added = Arc::make_mut(&mut self.shared.borrow_mut().graph.library).add(function);
        added.unwrap_or_else(|error| self.fail(error));
    }

    /// Calls a function of the library. Type attributes that follow from the inputs may be left out.
    pub fn call(&self, func: &FuncRef, inputs: impl IntoIterator<Item = impl Into<Input>>) -> Vec<Output> {
        let inputs = inputs.into_iter().map(|input| self.resolve(input.into(), None, "Const")).collect::<Vec<_>>();
        let mut node = Node::new(self.name_for(&func.name), &func.name);
        node.attrs = func.attrs.clone();
        let node = self.with_graph(|graph| graph.with_inferred_attrs(node, &inputs));
        self.outputs(self.add_node(node, &inputs))
    }

    /// Adds a node of any op, with one group of inputs for each that its signature declares. The typed methods
    /// all come down to this.
    pub fn op<const N: usize>(&self, op: &str, groups: [Vec<Input>; N], attrs: Attrs) -> NodeId {
        let mut node = Node::new(self.name_for(op), op);
        node.attrs = attrs;
        let args = node.registered_op().map_or(&[][..], |op| &op.signature().inputs);
        for (arg, group) in args.iter().zip(&groups) {
            let dtype = |input: &Input| if let Kind::Output(output) = input.0 { self.dtype(output) } else { None };
            arg.infer_attrs(&group.iter().map(dtype).collect::<Vec<_>>(), &mut node.attrs);
        }
        let mut inputs = Vec::new();
        for (index, group) in groups.into_iter().enumerate() {
            let first = inputs.len();
            for input in group {
                let wanted = args.get(index).and_then(|arg| match &arg.dtype {
                    ArgType::Fixed(dtype) => Some(*dtype),
                    ArgType::Attr(name) => node.attrs.get(name)?.get().ok(),
                    ArgType::List(_) => None,
                });
                inputs.push(self.resolve(
                    input,
                    wanted,
                    &format!("{}/in{}", &node.name()[self.prefix.len()..], inputs.len()),
                ));
            }
            let dtypes: Vec<_> = inputs[first..].iter().map(|&input| self.dtype(input)).collect();
            args.get(index).into_iter().for_each(|arg| arg.infer_attrs(&dtypes, &mut node.attrs));
        }
        self.add_node(node, &inputs)
    }

    /// Adds a node as it is, under this scope's device and control dependencies.
    pub fn add_node(&self, node: Node, inputs: &[Output]) -> NodeId {
        let id = {
            let shared = &mut *self.shared.borrow_mut();
            let device = node.device.clone().or(self.device.clone());
            let id = shared.regions.add(&mut shared.graph, self.region, node.on(device), inputs);
            self.controls.iter().for_each(|&before| shared.graph.add_control(before, id));
            id
        };
        let checked = self.with_graph(|graph| graph.signature(&graph[id]).and_then(|_| graph.verify_node(id)));
        checked.unwrap_or_else(|error| self.fail(error));
        id
    }

    /// All outputs of a node.
    pub fn outputs(&self, id: NodeId) -> Vec<Output> {
        (0..self.with_graph(|graph| graph.output_count(id)).unwrap_or(0)).map(|port| id.output(port)).collect()
    }

    /// The tensors of one output of a node's signature.
    pub(crate) fn output_group(&self, id: NodeId, group: usize) -> std::ops::Range<usize> {
        let range = self.with_graph(|graph| {
            let (signature, attrs) = (graph.signature(&graph[id])?, &graph[id].attrs);
            let start = signature.port_count(&signature.outputs[..group], attrs)?;
            Ok::<_, Error>(start..start + signature.arg_len(&signature.outputs[group], attrs)?)
        });
        range.unwrap_or_default()
    }

    /// A free name for the next node.
    pub fn name_for(&self, op: &str) -> Name {
        let wanted = format!("{}{}", self.prefix, self.op_name.as_deref().unwrap_or(op.trim_start_matches('_')));
        self.shared.borrow_mut().graph.unique_name(&wanted)
    }

    pub(crate) fn resolve(&self, input: Input, wanted: Option<DType>, name: &str) -> Output {
        match input.0 {
            Kind::Output(output) => output,
            Kind::Value(value) => {
                let value = coerce(value.clone(), wanted).unwrap_or_else(|error| {
                    self.fail(error.about(name));
                    value
                });
                Self { controls: Vec::new(), ..self.with_op_name(name) }.constant(value)
            }
        }
    }

    pub(crate) fn op_name(&self) -> Option<&str> {
        self.op_name.as_deref()
    }
}
