//! Giving each conditional, loop and remaining call its own optimized copy of its functions.
//!
//! The originals are never changed: a gradient may still need them as they were.

use std::sync::Arc;

use hashbrown::HashSet;
use tfgraph_functions::{Body, Runtime, functions_of};
use tfgraph_graph_ir::fused::holds_byte_weights;
use tfgraph_graph_ir::{
    AttrValue, DType, Fact, FuncRef, Name, Node, NodeId, Output, PartialShape, Result, Role, Shapes, Tensor,
};
use tfgraph_optimizer_core::{Context, Guards, Item, Stage, Target};

use crate::inline::{asks_for_xla, inline_calls, recursive_functions};
use crate::sequences::{HOIST_PRODUCTS, SequenceProduct};

pub(crate) const OPTIMIZE_BODIES: Stage = Stage::exact(
    "optimize-bodies",
    "The functions of each If, Case, While and call => copies that all passes have run on",
);
pub(crate) const CONSTANT_ARGUMENTS: Stage = Stage::exact(
    "specialize-constants",
    "A constant argument, or a constant that a loop never changes, moves into the copy",
);
pub(crate) const TRIM: Stage = Stage::exact("trim-signatures", "Unused arguments, results and loop variables go");

/// In a file, a larger constant is not worth storing once for each copy.
const LARGEST_PORTABLE_CONSTANT: usize = 1024;
/// Only the first so many nodes that use one function get their own copy.
const MAX_COPIES: usize = 64;

/// Runs the passes on a function's body.
pub type OptimizeBody<'a> = dyn FnMut(&mut Item, &mut Context<'_>) -> Result<()> + 'a;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Call,
    /// If or Case: input 0 is not an argument.
    Branches,
    While,
}

impl Kind {
    /// The slot of the node's first input that is an argument.
    fn first_argument(self) -> usize {
        usize::from(self == Self::Branches)
    }
}

/// What is known of an argument.
#[derive(Clone)]
struct Known {
    shape: PartialShape,
    value: Option<Tensor>,
    /// In a session, the `Dequantize` that makes it, with its constant inputs.
    bytes: Option<(Node, Vec<Tensor>)>,
}

/// Specializes and optimizes the functions that the graph's own nodes use. `optimize` may call this for theirs.
pub fn specialize(item: &mut Item, context: &mut Context<'_>, optimize: &mut OptimizeBody<'_>) -> Result<()> {
    if !context.is_enabled(&OPTIMIZE_BODIES) || item.graph.library.functions().len() == 0 {
        return Ok(());
    }
    let shapes = item.with_shapes(context.evaluator).1.clone();
    let runtime = Runtime::new(&item.graph);
    let recursive = recursive_functions(&item.graph.library);
    let mut copies = hashbrown::HashMap::<Name, usize>::new();
    let order = item.graph.best_effort_order();
    let guards = Guards::new(&item.graph, &order)?;
    let mut specializer = Specializer { item, context, optimize, shapes };
    // Users first: what they drop is then unused for the nodes before them.
    for id in order.into_iter().rev() {
        let node = &specializer.item.graph[id];
        let Some((kind, funcs)) = kind_and_functions(&runtime, node) else { continue };
        let is_left = |func: &FuncRef| {
            let count = copies.entry(func.name.clone()).and_modify(|count| *count += 1).or_default();
            *count >= MAX_COPIES
                || recursive.contains(&func.name)
                || runtime.library().get(&func.name).is_none_or(|function| asks_for_xla(&function.attrs))
        };
        if funcs.iter().any(is_left) || asks_for_xla(&node.attrs) {
            continue;
        }
        let bodies: Result<Vec<_>> =
            funcs.iter().map(|func| runtime.instantiate(func).map(Arc::unwrap_or_clone)).collect();
        // A function that does not fit is for the run to report.
        if let Some(mut bodies) = bodies.ok().filter(|bodies| specializer.fits(id, kind, bodies)) {
            if specializer.context.target == Target::Portable && guards.matters(id) {
                for Body { graph, args, .. } in &mut bodies {
                    for &arg in &*args {
                        graph.attrs_mut(arg).set(Guards::LATE_ARGUMENT, true);
                    }
                }
            }
            specializer.node(id, kind, &funcs, bodies)?;
        }
    }
    item.forget_shapes();
    Ok(())
}

fn kind_and_functions(runtime: &Runtime, node: &Node) -> Option<(Kind, Vec<FuncRef>)> {
    let kind = match node.role() {
        _ if node.is_pure() => return None,
        Role::If | Role::Case => Kind::Branches,
        Role::While => Kind::While,
        _ => Kind::Call,
    };
    Some((kind, functions_of(runtime.library(), node)?))
}

struct Specializer<'a, 'c, 'o> {
    item: &'a mut Item,
    context: &'a mut Context<'c>,
    optimize: &'a mut OptimizeBody<'o>,
    shapes: Shapes,
}

impl Specializer<'_, '_, '_> {
    fn fits(&self, id: NodeId, kind: Kind, bodies: &[Body]) -> bool {
        let dtypes = |ports: Result<Vec<tfgraph_graph_ir::PortType>>| {
            ports.map(|ports| ports.into_iter().map(|port| port.dtype).collect::<Vec<_>>())
        };
        let (Ok(takes), Ok(gives)) =
            (dtypes(self.item.graph.input_types(id)), dtypes(self.item.graph.output_types(id)))
        else {
            return false;
        };
        bodies.iter().enumerate().all(|(index, body)| {
            let gives_right = if kind == Kind::While && index == 0 {
                body.results.len() == 1
            } else {
                body.result_types().as_ref() == Ok(&gives)
            };
            gives_right
                && body.arg_types().is_ok_and(|args| args == takes[kind.first_argument()..])
                && body.graph.verify().is_ok()
        })
    }

    fn node(&mut self, id: NodeId, kind: Kind, funcs: &[FuncRef], mut bodies: Vec<Body>) -> Result<()> {
        let node = &self.item.graph[id];
        let name = node.name().clone();
        let mut known: Vec<Known> =
            node.inputs()[kind.first_argument()..].iter().map(|&input| self.known(input)).collect();
        let may_trim = self.context.is_enabled(&TRIM);
        let mut is_used = self.used_outputs(id, may_trim)?;

        for body in &mut bodies {
            keep_own_library(body);
            with_item(body, |item| inline_calls(item, self.context))?;
        }
        if kind == Kind::While {
            self.relax_to_invariants(&mut known, &bodies[1]);
        }
        for body in &mut bodies {
            bind(body, &known);
        }
        if known.iter().any(|known| known.value.is_some() || known.bytes.is_some()) {
            self.context.fired(&CONSTANT_ARGUMENTS, &name);
        }

        if kind == Kind::While {
            is_used = needed_variables(&bodies, is_used);
        }
        // A loop's condition has a result of its own.
        for body in bodies.iter_mut().skip(usize::from(kind == Kind::While)) {
            retain(&mut body.graph, &mut body.results, &is_used);
        }
        for body in &mut bodies {
            with_item(body, |item| (self.optimize)(item, self.context))?;
        }
        if let (Kind::While, [condition, body]) = (kind, &mut bodies[..]) {
            self.hoist_products(id, condition, body, &is_used)?;
        }

        let is_read = |index: usize| {
            !may_trim || bodies.iter().any(|body| body.graph[body.args[index]].successors().next().is_some())
        };
        let is_passed: Vec<bool> =
            if kind == Kind::While { is_used.clone() } else { (0..known.len()).map(is_read).collect() };
        if is_passed.iter().chain(&is_used).any(|stays| !stays) {
            self.context.fired(&TRIM, &name);
        }

        let mut copies = Vec::new();
        for (func, body) in funcs.iter().zip(&mut bodies) {
            retain(&mut body.graph, &mut body.args, &is_passed);
            copies.push(self.define(func, body)?);
        }
        self.rewire(id, kind, copies, &bodies[bodies.len() - 1], [&is_passed, &is_used])
    }

    /// Whether the node may lose outputs.
    fn is_open(&self, id: NodeId) -> bool {
        !self.item.is_preserved(id) && self.item.has_roots()
    }

    fn used_outputs(&self, id: NodeId, may_trim: bool) -> Result<Vec<bool>> {
        let graph = &self.item.graph;
        let keeps_all = !may_trim || !self.is_open(id);
        let mut is_used = vec![keeps_all; graph.output_count(id)?];
        for &input in graph[id].uses() {
            is_used[graph.source(input).port as usize] = true;
        }
        Ok(is_used)
    }

    /// The body has a result for each variable that `is_used`.
    fn hoist_products(&mut self, id: NodeId, condition: &Body, body: &mut Body, is_used: &[bool]) -> Result<()> {
        if self.context.target != Target::Session || !self.is_open(id) || !self.context.is_enabled(&HOIST_PRODUCTS) {
            return Ok(());
        }
        let outer = (&self.item.graph, &self.shapes, id);
        let variables = (0..is_used.len()).filter(|&at| is_used[at]);
        let found: Vec<_> = variables
            .zip(&body.results)
            .filter_map(|(variable, &result)| SequenceProduct::find(outer, [condition, body], variable, result))
            .collect();
        if found.is_empty() {
            return Ok(());
        }
        self.context.fired(&HOIST_PRODUCTS, self.item.graph[id].name());
        for product in found {
            product.hoist(self.item, id, &mut body.graph);
        }
        with_item(body, |item| (self.optimize)(item, self.context))
    }

    fn known(&self, input: Output) -> Known {
        let fact = self.shapes.fact(input);
        let target = self.context.target;
        let is_worth_moving = |value: &&Tensor| {
            target == Target::Session
                || value.byte_len() <= LARGEST_PORTABLE_CONSTANT && value.len() <= LARGEST_PORTABLE_CONSTANT
        };
        let value = fact.value().filter(is_worth_moving).filter(|_| self.context.is_enabled(&CONSTANT_ARGUMENTS));
        // A file cannot say that two unknown sizes are equal.
        let shape = if target == Target::Session { fact.shape.clone() } else { fact.shape.without_symbols() };
        let moves_bytes = target == Target::Session && self.context.is_enabled(&CONSTANT_ARGUMENTS) && value.is_none();
        Known { shape, value: value.cloned(), bytes: self.byte_weights(input).filter(|_| moves_bytes) }
    }

    fn byte_weights(&self, input: Output) -> Option<(Node, Vec<Tensor>)> {
        let node = &self.item.graph[input.node];
        if !holds_byte_weights(node) || self.item.is_fed(input) {
            return None;
        }
        let constants = node.inputs().iter().map(|&input| self.shapes.fact(input).value().cloned());
        Some((node.copy_as(""), constants.collect::<Option<_>>()?))
    }

    /// Keeps of the initial values and shapes what holds on every trip.
    fn relax_to_invariants(&self, known: &mut [Known], body: &Body) {
        let fact = |known: &Known| known.value.clone().map_or_else(|| known.shape.clone().into(), Fact::constant);
        let invariants = body.callee().invariants(known.iter().map(fact).collect(), Some(self.context.evaluator));
        for (index, known) in known.iter_mut().enumerate() {
            if !body.callee().passes_through(index) {
                (known.value, known.bytes) = (None, None);
            }
            known.shape = invariants.as_ref().map(|facts| facts[index].shape.clone()).unwrap_or_default();
        }
    }

    /// Adds a body, and the functions that were made for it, to the library.
    fn define(&mut self, original: &FuncRef, body: &Body) -> Result<FuncRef> {
        let library = Arc::make_mut(&mut self.item.graph.library);
        library.extend(&body.graph.library)?;
        let stem = original.name.split("_specialized_").next().unwrap_or_default();
        // The count of changes never repeats, also not among the bodies that are optimized meanwhile.
        let name = library.free_name_by(&format!("{stem}_specialized_"), || {
            self.context.fired(&OPTIMIZE_BODIES, &original.name);
            self.context.changes()
        });

        let mut function = body.to_function(name)?;
        if let Some(value) = library.get(&original.name).and_then(|original| original.attrs.get("_noinline")) {
            function.attrs.set("_noinline", value.clone());
        }
        let func = FuncRef::new(function.name().clone());
        library.add(function)?;
        Ok(func)
    }

    fn rewire(
        &mut self,
        id: NodeId,
        kind: Kind,
        copies: Vec<FuncRef>,
        model: &Body,
        [is_passed, is_used]: [&[bool]; 2],
    ) -> Result<()> {
        let takes: Vec<DType> = model.arg_types()?;
        let gives: Vec<DType> = model.result_types()?;
        let old = &self.item.graph[id];
        let mut node = old.copy_as("");
        node.attrs.retain(|name, _| {
            matches!(name, "Tcond" | "parallel_iterations" | "_lower_using_switch_merge" | "_noinline" | "_class")
        });
        let copy = |index: usize| AttrValue::from(copies[index].clone());
        node = match (kind, old.role()) {
            (Kind::While, _) => node.with("T", takes).with("cond", copy(0)).with("body", copy(1)),
            (Kind::Call, _) if old.registered_op().is_none() => {
                node.set_op(&copies[0].name);
                node
            }
            (Kind::Call, _) => node.with("Tin", takes).with("Tout", gives).with("f", copy(0)),
            (_, Role::If) => {
                node.with("Tin", takes).with("Tout", gives).with("then_branch", copy(0)).with("else_branch", copy(1))
            }
            _ => node.with("Tin", takes).with("Tout", gives).with("branches", copies),
        };
        if kind == Kind::While && self.context.target == Target::Portable {
            // Without these, TensorFlow takes each variable to keep the shape that it starts with.
            let shape = |&arg: &NodeId| model.graph[arg].attr::<PartialShape>("_shape").unwrap_or_default();
            node.attrs.set("output_shapes", Vec::from_iter(model.args.iter().map(shape)));
        }
        let (selector, args) = old.inputs().split_at(kind.first_argument());
        let (passed, dropped): (Vec<_>, Vec<_>) =
            args.iter().copied().zip(is_passed).partition(|(_, is_passed)| **is_passed);
        let inputs: Vec<Output> = selector.iter().copied().chain(passed.into_iter().map(|(input, _)| input)).collect();
        // An input that is no longer read may still be dead or late. If not, the dependency pass drops this edge.
        for (input, _) in dropped {
            let anchor = Guards::plain_anchor(self.item, input, id);
            self.item.graph.add_control(anchor, id);
        }

        let mut new_ports = Vec::with_capacity(is_used.len());
        let mut next_port = 0;
        for &stays in is_used {
            new_ports.push(next_port);
            next_port += usize::from(stays);
        }
        self.item.graph.redirect_uses(id, |port| Some(id.output(new_ports[port as usize])));
        self.item.graph.set_inputs(id, &inputs);
        self.item.graph.redefine(id, node);
        Ok(())
    }
}

/// The analyses of every pass cost time in proportion to the library.
fn keep_own_library(body: &mut Body) {
    let reached = body.graph.library.reachable_from(body.graph.nodes().map(|(_, node)| node));
    body.graph.library = Arc::new(body.graph.library.subset(reached));
}

fn with_item(body: &mut Body, change: impl FnOnce(&mut Item) -> Result<()>) -> Result<()> {
    body.control_results = body.effects();
    let roots = body.roots();
    let mut item = Item::new(std::mem::take(&mut body.graph));
    for id in roots {
        item.keep(id);
    }
    item.prune();
    change(&mut item)?;
    body.graph = item.graph;
    Ok(())
}

fn bind(body: &mut Body, known: &[Known]) {
    for (&arg, known) in body.args.iter().zip(known) {
        // Not by `into`, which would forget the symbols.
        body.graph.attrs_mut(arg).set("_shape", AttrValue::Shape(known.shape.clone().into()));
        if let Some(value) = known.value.clone() {
            let constant =
                body.graph.add_unique(Node::constant(format!("{}/value", body.graph[arg].name()), value), &[]);
            body.graph.redirect_uses(arg, |_| Some(constant.into()));
        }
        if let Some((dequantize, constants)) = &known.bytes {
            let name = format!("{}/value", body.graph[arg].name());
            let mut add = |value: &Tensor| body.graph.add_unique(Node::constant(&*name, value.clone()), &[]).into();
            let inputs: Vec<Output> = constants.iter().map(&mut add).collect();
            let weights = body.graph.add_unique(dequantize.copy_as(&*name), &inputs);
            body.graph.redirect_uses(arg, |_| Some(weights.into()));
        }
    }
}

/// The loop variables that the used results, the condition and the effects depend on. There is always one.
fn needed_variables(bodies: &[Body], mut is_needed: Vec<bool>) -> Vec<bool> {
    let (condition, body) = (&bodies[0], &bodies[1]);
    let tested = condition.graph.needed_by(condition.results.iter().copied().chain(condition.effects()), |_| false);
    for (is_needed, arg) in is_needed.iter_mut().zip(&condition.args) {
        *is_needed |= tested[arg.index()];
    }
    if !is_needed.is_empty() && !is_needed.contains(&true) {
        is_needed[0] = true;
    }

    let needed_results = body.results.iter().zip(&is_needed).filter(|(_, is_needed)| **is_needed);
    let mut pending: Vec<NodeId> = needed_results.map(|(&id, _)| id).collect();
    pending.extend(body.control_results.iter().copied());
    pending.extend(body.graph.nodes().filter(|(_, node)| body.has_effect(node)).map(|(id, _)| id));
    let mut seen = HashSet::new();
    while let Some(id) = pending.pop() {
        if seen.insert(id) {
            pending.extend(body.graph[id].predecessors());
            if let ("_Arg", Ok(index)) = (body.graph[id].op(), body.graph[id].attr::<usize>("index")) {
                is_needed[index] = true;
                pending.push(body.results[index]);
            }
        }
    }
    is_needed
}

/// Removes the `_Arg` or `_Retval` nodes that do not stay, which nothing may read, and renumbers the others.
fn retain(graph: &mut tfgraph_graph_ir::Graph, nodes: &mut Vec<NodeId>, stays: &[bool]) {
    let mut stays = stays.iter();
    let gone: Vec<_> = nodes.extract_if(.., |_| stays.next() == Some(&false)).collect();
    graph.remove(&gone);
    for (index, &id) in nodes.iter().enumerate() {
        graph.attrs_mut(id).set("index", index);
    }
}
