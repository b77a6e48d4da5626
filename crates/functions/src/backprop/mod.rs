//! Reverse-mode differentiation of graphs, function bodies and single ops.

mod control_flow;
mod replay;

use std::cell::OnceCell;

use hashbrown::{HashMap, HashSet};
use tfgraph_cc_ops::Scope;
use tfgraph_graph_ir::{Attrs, DType, FuncRef, Graph, Node, NodeId, Op, Output, Result, Role, Shapes, error, require};

use self::control_flow::Request;
use self::replay::variable_type;
use crate::gradients::{Backward, Grads, Rule, rule_of};
use crate::runtime::SYMBOLIC_GRADIENT;
use crate::{Body, Inliner, Runtime, callee};

/// Marks a `Sum` whose axes may count from the end. TensorFlow's gradient function refuses those, and ours has
/// its form unless this asks for the extra arithmetic.
pub(crate) const ANY_AXES: &str = "_any_axes";

/// What flows back to a variable's handle is the gradient of its value, which TensorFlow takes to be `f32`.
fn gradient_type(dtype: DType) -> DType {
    if dtype == DType::Resource { DType::F32 } else { dtype }
}

fn zeros_for(scope: &Scope, value: Output) -> Output {
    match scope.dtype(value) {
        Some(DType::Resource) => {
            let dtype = scope.with_graph(|graph| variable_type(graph, value)).unwrap_or(DType::F32);
            scope.zeros_like(scope.read_variable_op(value, dtype))
        }
        _ => scope.zeros_like(value),
    }
}

/// The gradient of each of `xs`, with zeros where it has none.
fn or_zeros(scope: &Scope, gradients: Vec<Option<Output>>, xs: &[Output]) -> Vec<Output> {
    gradients.into_iter().zip(xs).map(|(gradient, &x)| gradient.unwrap_or_else(|| zeros_for(scope, x))).collect()
}

/// Whether a tensor can have a gradient.
fn is_smooth(graph: &Graph, tensor: Output) -> bool {
    graph.dtype(tensor).is_some_and(|dtype| dtype.is_float() || dtype.is_complex() || dtype.is_handle())
}

/// Whether each node becomes a `SymbolicGradient` to be expanded later, or its gradient's own nodes at once.
enum Style {
    Symbolic(Inliner),
    Expanded,
}

struct Backprop<'a> {
    scope: &'a Scope,
    style: Style,
    pending: HashMap<Output, Vec<Output>>,
    /// The tensors that are differentiated by, and those that follow from them smoothly.
    varying: HashSet<Output>,
    /// How many functions lie around the graph.
    depth: usize,
    /// Whether a gradient reads the variables again.
    replays: bool,
}

impl<'a> Backprop<'a> {
    fn new(scope: &'a Scope, style: Style, depth: usize) -> Self {
        Self { scope, style, pending: HashMap::new(), varying: HashSet::new(), depth, replays: false }
    }

    fn note_varying(&mut self, graph: &Graph, xs: &[Output], between: &[NodeId]) {
        self.varying.extend(xs.iter().copied().filter(|&x| is_smooth(graph, x)));
        for &id in between {
            if !graph[id].inputs().iter().any(|input| self.varying.contains(input)) {
                continue;
            }
            for output in (0..graph.output_count(id).unwrap_or(0)).map(|port| id.output(port)) {
                // Of resources, such as tables, only variables have gradients.
                let is_other_resource = graph.dtype(output) == Some(DType::Resource)
                    && variable_type(graph, output).is_none_or(|dtype| dtype.is_integer());
                if is_smooth(graph, output) && !is_other_resource {
                    self.varying.insert(output);
                }
            }
        }
    }

    /// The gradient of each of `xs`; none if nothing flows there.
    fn run(&mut self, seeds: impl IntoIterator<Item = (Output, Output)>, xs: &[Output]) -> Result<Vec<Option<Output>>> {
        for (y, dy) in seeds {
            self.pending.entry(y).or_default().push(dy);
        }
        let ys: Vec<_> = self.pending.keys().map(|y| y.node).collect();
        let between = self.scope.with_graph(|graph| nodes_between(graph, xs, &ys))?;
        self.scope.with_graph(|graph| self.note_varying(graph, xs, &between));
        for id in between.into_iter().rev() {
            let node = self.scope.with_graph(|graph| graph[id].clone());
            let gradients = self.node(id, &node).map_err(|error| error.at(format_args!("at {node}")))?;
            for (&input, gradient) in node.inputs().iter().zip(gradients) {
                self.pending.entry(input).or_default().extend(gradient);
            }
        }
        Ok(xs.iter().map(|&x| self.total(x)).collect())
    }

    fn next_scope(&mut self) -> Scope {
        match &mut self.style {
            Style::Symbolic(names) => self.scope.with_op_name(&self.scope.with_graph(|graph| names.next_name(graph))),
            Style::Expanded => self.scope.clone(),
        }
    }

    fn total(&mut self, output: Output) -> Option<Output> {
        let parts = self.pending.remove(&output).filter(|parts| !parts.is_empty())?;
        let total = if let [only] = parts[..] { only } else { self.next_scope().add_n(parts) };
        self.pending.insert(output, vec![total]);
        Some(total)
    }

    fn total_or_zeros(&mut self, output: Output) -> Output {
        self.total(output).unwrap_or_else(|| zeros_for(&self.next_scope(), output))
    }

    fn node(&mut self, id: NodeId, node: &Node) -> Grads {
        let outputs = self.scope.outputs(id);
        let upstream: Vec<_> = outputs.iter().map(|&output| self.total(output)).collect();
        let function = self.scope.with_graph(|graph| callee(&graph.library, node));
        let is_smooth = |&output: &Output| self.scope.with_graph(|graph| is_smooth(graph, output));
        let stops = matches!(rule_of(node.op()), Ok(Rule::Stops));
        if stops || !outputs.iter().any(is_smooth) || upstream.iter().all(Option::is_none) {
            if stops && matches!(self.style, Style::Symbolic(_)) {
                // Unused, but TensorFlow numbers its nodes as if these were.
                for &output in &outputs {
                    self.total_or_zeros(output);
                }
            }
            return Ok(Vec::new());
        }
        if matches!(self.style, Style::Expanded) && self.runs_functions(node, function.as_ref())? {
            self.scope.with_graph(|graph| graph.verify_node(id))?;
            self.replays = true;
            let scope = &self.scope.sub_scope(&format!("{}_grad", node.name()));
            let wanted = (0..node.inputs().len()).filter(|&slot| self.varying.contains(&node.inputs()[slot])).collect();
            return Request { scope, node, wanted, upstream: &upstream, depth: self.depth }.gradients();
        }
        match (function, &self.style) {
            (Some(function), _) => Ok(self.symbolic(function, node, &outputs)),
            (None, Style::Symbolic(_)) => {
                rule_of(node.op())?;
                let op = self.scope.with_graph(|graph| op_as_function(graph, node));
                Ok(self.symbolic(op, node, &outputs))
            }
            (None, Style::Expanded) => {
                let Rule::Computes(gradient) = rule_of(node.op())? else { return Ok(Vec::new()) };
                self.scope.with_graph(|graph| graph.verify_node(id))?;
                let scope = &self.scope.sub_scope(&format!("{}_grad", node.name()));
                let marked = (node.op() == "Sum").then(|| node.clone().with(ANY_AXES, true));
                let inputs = node.inputs();
                let node = marked.as_ref().unwrap_or(node);
                gradient(&Backward { scope, node, inputs, forward: OnceCell::from(id), upstream: &upstream })
            }
        }
    }

    /// Whether the node's gradient is made from the bodies of its functions, and not left to a `SymbolicGradient`.
    fn runs_functions(&self, node: &Node, function: Option<&FuncRef>) -> Result<bool> {
        let Some(function) = function else { return Ok(matches!(node.role(), Role::If | Role::Case | Role::While)) };
        self.scope.with_graph(|graph| {
            if node.op() != SYMBOLIC_GRADIENT && graph.library.gradient(&function.name).is_none() {
                return Ok(true);
            }
            let gradient = FuncRef::new(SYMBOLIC_GRADIENT).with("f", function.clone());
            Runtime::new(graph).instantiate(&gradient).map(|_| false)
        })
    }

    fn symbolic(&mut self, function: FuncRef, node: &Node, outputs: &[Output]) -> Vec<Option<Output>> {
        let mut inputs = node.inputs().to_vec();
        let read =
            node.attr::<DType>("dtype").ok().filter(|_| matches!(node.op(), "ReadVariableOp" | "ResourceGather"));
        let dtype = |&input: &Output| match (self.scope.dtype(input), read) {
            (Some(DType::Resource), Some(read)) => read,
            (Some(dtype), _) => gradient_type(dtype),
            (None, _) => DType::F32,
        };
        let dtypes: Vec<DType> = inputs.iter().map(dtype).collect();
        inputs.extend(outputs.iter().map(|&output| self.total_or_zeros(output)));
        self.next_scope().symbolic_gradient(inputs, &dtypes, function).into_iter().map(Some).collect()
    }
}

/// A node's op with its declared attributes, as the `f` of a `SymbolicGradient`.
fn op_as_function(graph: &Graph, node: &Node) -> FuncRef {
    let declared = node.registered_op().into_iter().flat_map(|op| &op.signature().attrs);
    let mut attrs: Attrs =
        declared.filter_map(|attr| Some((attr.name.clone(), node.attr_value(&attr.name)?.clone()))).collect();
    if node.op() == "Sum" && !counts_axes_up(graph, node) {
        attrs.set(ANY_AXES, true);
    }
    FuncRef { name: node.op().into(), attrs }
}

/// Whether a reduction's axes are a `Range` that starts at or above zero and counts up.
fn counts_axes_up(graph: &Graph, node: &Node) -> bool {
    let is_natural = |input: &Output| {
        graph[input.node]
            .const_value()
            .and_then(|value| value.tensor_within(8)?.to_i64().ok())
            .is_some_and(|value| value >= 0)
    };
    let axes = node.inputs().get(1).map(|axes| &graph[axes.node]).filter(|axes| axes.op() == "Range");
    axes.is_some_and(|axes| matches!(axes.inputs(), [start, _, step] if is_natural(start) && is_natural(step)))
}

/// The nodes that read one of `xs`, directly or not, and lead to one of `ys`, in topological order.
fn nodes_between(graph: &Graph, xs: &[Output], ys: &[NodeId]) -> Result<Vec<NodeId>> {
    let leads_to_y = graph.needed_by(ys.iter().copied(), |_| false);
    let mut follows_x = vec![false; graph.id_bound()];
    let mut pending: Vec<NodeId> = xs.iter().flat_map(|&x| graph.uses_of(x)).map(|input| input.node).collect();
    while let Some(id) = pending.pop() {
        if !std::mem::replace(&mut follows_x[id.index()], true) {
            pending.extend(graph[id].uses().iter().map(|input| input.node));
        }
    }
    Ok(graph.topological_order()?.into_iter().filter(|id| leads_to_y[id.index()] && follows_x[id.index()]).collect())
}

fn require_paths(graph: &Graph, ys: &[(Output, Output)], xs: &[Output]) -> Result<()> {
    let leads_to_y = graph.needed_by(ys.iter().map(|(y, _)| y.node), |_| false);
    for &x in xs {
        let is_y = ys.iter().any(|&(y, _)| y == x);
        require!(
            is_y || graph.uses_of(x).any(|input| leads_to_y[input.node.index()]),
            "Cannot compute the partial derivative for {:?}: the outputs do not depend on it",
            graph.output_name(x)
        );
    }
    Ok(())
}

/// Adds the gradients of the sum of `ys` with respect to each of `xs`, under `scope`.
///
/// It is an error if an op on the way has no gradient, or if no path leads from one of `xs` to `ys`. The gradient of a
/// call, `If`, `Case` or `While` computes its function's values again, so it is also an error if those are random or
/// follow from a variable that the function writes.
///
/// ```
/// use tfgraph_cc_ops::Scope;
/// use tfgraph_graph_ir::DType;
/// let s = Scope::new();
/// let x = s.input("x", DType::F32, [3]);
/// let dx = tfgraph_functions::add_gradients(&s.sub_scope("gradients"), &[s.tanh(x)], &[x])?[0];
/// assert_eq!(s.into_graph()?.output_name(dx), "gradients/Tanh_grad/TanhGrad");
/// # Ok::<(), tfgraph_graph_ir::Error>(())
/// ```
pub fn add_gradients(scope: &Scope, ys: &[Output], xs: &[Output]) -> Result<Vec<Output>> {
    add_weighted_gradients(scope, &ys.iter().map(|&y| (y, scope.ones_like(y))).collect::<Vec<_>>(), xs)
}

/// As [`add_gradients`], with the gradient that arrives at each `y` given beside it.
pub fn add_weighted_gradients(scope: &Scope, ys: &[(Output, Output)], xs: &[Output]) -> Result<Vec<Output>> {
    scope.with_graph(|graph| require_paths(graph, ys, xs))?;

    let mut backprop = Backprop::new(scope, Style::Expanded, 0);
    let gradients = backprop.run(ys.iter().copied(), xs)?;
    let zeros = |x: Output| {
        let held = scope.with_graph(|graph| Shapes::infer(graph, None).fact(x).held().first().map(|held| held.0));
        held.map_or_else(|| zeros_for(scope, x), |dtype| scope.zeros_like(scope.read_variable_op(x, dtype)))
    };
    let gradients: Vec<_> =
        gradients.into_iter().zip(xs).map(|(gradient, &x)| gradient.unwrap_or_else(|| zeros(x))).collect();
    if !backprop.replays || gradients.len() == 1 {
        return Ok(gradients);
    }

    // An update by one gradient must not change a variable that another has yet to read.
    let all_done =
        scope.with_control_dependencies(gradients.clone()).add_node(Node::new(scope.name_for("NoOp"), "NoOp"), &[]);
    let scope = scope.with_control_dependencies([all_done]);
    Ok(gradients.into_iter().map(|gradient| scope.identity(gradient)).collect())
}

/// The gradient of a function: from its arguments and the gradients of its results to those of its arguments.
///
/// Each node on the way gets a `SymbolicGradient` node, which inlining or a call expands in turn.
pub fn symbolic_gradient(function: &Body) -> Result<Body> {
    function.graph.verify()?;
    let mut body = function.clone();
    let mut names = Inliner::default();
    let xs: Vec<Output> = body.args.iter().map(|&id| id.into()).collect();
    let mut seeds = Vec::new();
    for (index, dtype) in function.result_types()?.into_iter().enumerate() {
        let name = names.next_name(&body.graph);
        seeds.push((function.result(index), body.add_arg(&name, gradient_type(dtype))));
    }
    body.graph.remove(&std::mem::take(&mut body.results));

    let scope = Scope::over(std::mem::take(&mut body.graph));
    let mut backprop = Backprop::new(&scope, Style::Symbolic(names), 0);
    backprop.run(seeds, &xs)?;
    let gradients: Vec<_> = xs.iter().map(|&x| backprop.total_or_zeros(x)).collect();
    let Style::Symbolic(mut names) = backprop.style else { unreachable!("the style never changes") };
    body.graph = scope.into_graph()?;
    for gradient in gradients {
        let name = names.next_name(&body.graph);
        let dtype = body.graph.dtype(gradient).unwrap_or(DType::F32);
        body.add_result(&name, gradient, dtype);
    }
    Ok(body)
}

/// The gradient of one primitive op, as a function. `empty` supplies the library and versions.
pub(crate) fn op_gradient(of: &FuncRef, empty: &Graph) -> Result<Body> {
    let op = Op::find(&of.name).filter(|op| op.name() != SYMBOLIC_GRADIENT);
    let signature =
        op.ok_or_else(|| error!(NotFound, "Function {} is not defined.", of.name.escape_debug()))?.signature();
    let rule = rule_of(&of.name)?;
    signature.check_attrs(&of.attrs)?;
    let mut node = Node::new("", &of.name);
    node.attrs = of.attrs.clone();

    let mut body = Body::new(empty.clone());
    let mut declare = |args, prefix: &str, dtype: fn(DType) -> DType| -> Result<Vec<Output>> {
        let mut declared = Vec::new();
        for (port, kind) in signature.port_types(args, &of.attrs)?.into_iter().enumerate() {
            let name = format!("{prefix}{}", signature.locate(args, &of.attrs, port)?.0.name);
            declared.push(body.add_arg(&name, dtype(kind.dtype)));
        }
        Ok(declared)
    };
    let inputs = declare(&signature.inputs, "", |dtype| dtype)?;
    let upstream: Vec<_> = declare(&signature.outputs, "d", gradient_type)?.into_iter().map(Some).collect();
    require!(!upstream.is_empty(), "{} has no output to differentiate", of.name);

    let scope = Scope::over(std::mem::take(&mut body.graph));
    let mut gradients = match rule {
        Rule::Stops => Vec::new(),
        Rule::Computes(gradient) => gradient(&Backward {
            scope: &scope,
            node: &node,
            inputs: &inputs,
            forward: OnceCell::new(),
            upstream: &upstream,
        })?,
    };
    gradients.resize(inputs.len(), None);
    let gradients = or_zeros(&scope, gradients, &inputs);
    body.graph = scope.into_graph().map_err(|error| error.about(format_args!("the gradient of {}", of.name)))?;
    for (gradient, input) in gradients.into_iter().zip(inputs) {
        let name = format!("d{}_RetVal", body.graph[input.node].name());
        let dtype = body.graph.dtype(gradient).unwrap_or(DType::F32);
        body.add_result(&name, gradient, dtype);
    }
    Ok(body)
}
