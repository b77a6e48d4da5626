//! From the nodes of one body to its program.

use smallvec::{SmallVec, smallvec};
use tfgraph_functions::{Body, callee};
use tfgraph_graph_ir::{
    Constant, DType, Flow, FrameId, Frames, Graph, Name, Node, NodeId, Output, Result, Role, Tensor, error, require,
};
use tfgraph_kernels::{Site, make_kernel};

use super::Unit;
use crate::code::{Access, Action, Choice, Draft, Label, Lifetime, NOWHERE, Operand, Place, Program, Step};
use crate::layout::{Item, Layout, Loop};
use crate::plan::runs_op;
use crate::reschedule::Reorderable;
use crate::tape::{Tape, add_tapes};

/// One tensor of the graph.
#[derive(Clone, Copy)]
struct Value {
    operand: Operand,
    is_ref: bool,
    may_be_dead: bool,
    /// The constant that it equals whenever it is live.
    constant: Option<Place>,
    /// The reference variable that it was read from by an Identity.
    read_from: Option<Output>,
}

#[derive(Clone, Default)]
struct Compiled {
    outputs: SmallVec<[Value; 1]>,
    /// What is live just when the node is; none if it always is.
    liveness: Option<Operand>,
    /// Whether it or a node before it writes a reference variable.
    follows_write: bool,
}

/// What a node reads.
struct Reads {
    inputs: SmallVec<[Operand; 2]>,
    guards: SmallVec<[Operand; 2]>,
    /// The value of the first input, or of a constant.
    source: Option<Value>,
    may_be_dead: bool,
    /// Whether its one output is that value.
    is_plain_copy: bool,
}

/// Whether the node hands a loop a value that every iteration reads.
fn is_invariant(node: &Node) -> Result<bool> {
    Ok(node.flow() == Some(Flow::Enter) && node.attr("is_constant")?)
}

pub(super) struct Compiler<'a, 'u> {
    unit: &'a mut Unit<'u>,
    function: Option<Name>,
    graph: &'a Graph,
    frames: Frames,
    nodes: Vec<Compiled>,
    draft: Draft,
    constants: Vec<Tensor>,
    labels: Vec<Label>,
}

impl<'a, 'u> Compiler<'a, 'u> {
    pub(super) fn compile(
        unit: &'a mut Unit<'u>,
        function: Option<Name>,
        body: &'a Body,
    ) -> Result<(Program, Option<Reorderable>)> {
        let mut pruned = None;
        if function.is_some() {
            pruned.insert(body.graph.clone()).retain_needed(body.roots());
        }
        let graph = pruned.as_ref().unwrap_or(&body.graph);
        graph.nodes().try_for_each(|(id, _)| graph.verify_node(id))?;
        let frames = Frames::analyze(graph)?;
        let layout = Layout::of(graph, &frames)?;
        let nodes = vec![Compiled::default(); graph.id_bound()];
        let (draft, constants, labels) = Default::default();
        Compiler { unit, function, graph, frames, nodes, draft, constants, labels }.run(body, &layout)
    }

    fn run(mut self, body: &Body, layout: &Layout) -> Result<(Program, Option<Reorderable>)> {
        let graph = self.graph;
        for &id in &body.args {
            let place = self.define(id, 1, Lifetime::Local, false)[0];
            self.draft.args.push(place);
        }
        let mut heads = Vec::new();
        let mut steps_of = Vec::new();
        for &item in &layout.items {
            match item {
                Item::Node(id) => {
                    self.unit.control.check()?;
                    let first = self.draft.steps.len();
                    self.node(id).map_err(|error| error.at(format_args!("at {}", graph[id])))?;
                    steps_of.push((id, (self.draft.steps.len() > first).then_some(first)));
                }
                Item::Start(frame) => heads.push(self.start_loop(&layout.loops[frame.index()])),
                Item::End(frame) => self.end_loop(&layout.loops[frame.index()], heads.pop().unwrap_or_default()),
            }
        }
        let mut result_names = Vec::new();
        for (index, &id) in body.results.iter().enumerate() {
            result_names.push(graph.output_name(body.result(index)));
            require!(
                self.frames.of(id) == FrameId::ROOT,
                "{:?} is inside a loop, so it has no single value",
                result_names[index]
            );
            self.draft.results.push(self.operands(id)?[0]);
        }
        let _weights = self.settle_constants()?;
        let may_reorder = self.function.is_none() && self.unit.executor.threads() > 1;
        let reorderable = may_reorder.then(|| Reorderable::new(graph, &self.draft, &steps_of)).flatten();
        let Self { function, constants, labels: nodes, draft, .. } = self;
        let mut code = draft.link();
        let constants = Vec::from_iter(constants.into_iter().map(Into::into));
        let tape = function.as_ref().and_then(|_| Tape::of_function(&code, &constants));
        add_tapes(&mut code, &constants);
        Ok((Program { function, code, constants, _weights, tape, nodes, result_names }, reorderable))
    }

    /// Drops the constants that their kernels have packed, makes the others plain, and gives their weights.
    fn settle_constants(&mut self) -> Result<Vec<Tensor>> {
        let mut is_read = vec![false; self.constants.len()];
        let operands = self.draft.steps.iter().flat_map(|step| &step.inputs).chain(&self.draft.results);
        for operand in operands.filter(|operand| operand.access == Access::Constant) {
            is_read[operand.place as usize] = true;
        }

        let mut weights = Vec::new();
        for (constant, is_read) in self.constants.iter_mut().zip(is_read) {
            if !is_read {
                *constant = Tensor::default();
            } else if constant.weight().is_some() {
                let plain = constant.to_plain()?;
                weights.push(std::mem::replace(constant, plain));
            }
        }
        Ok(weights)
    }

    fn place(&mut self, lifetime: Lifetime) -> Place {
        self.draft.lifetimes.push(lifetime);
        self.draft.lifetimes.len() as Place - 1
    }

    fn constant(&mut self, value: Tensor) -> Operand {
        self.constants.push(value);
        Operand { access: Access::Constant, ..Operand::of(self.constants.len() as Place - 1) }
    }

    /// Gives a node's outputs places of their own.
    fn define(&mut self, id: NodeId, count: usize, lifetime: Lifetime, may_be_dead: bool) -> SmallVec<[Place; 4]> {
        let places: SmallVec<[Place; 4]> = (0..count).map(|_| self.place(lifetime)).collect();
        let may_be_ref = !self.graph[id].is_pure();
        let value = |(port, &place)| {
            let is_ref = may_be_ref && self.graph.output_type(id.output(port)).is_ok_and(|port| port.is_ref);
            Value { operand: Operand::of(place), is_ref, may_be_dead, constant: None, read_from: None }
        };
        self.nodes[id.index()].outputs = places.iter().enumerate().map(value).collect();
        self.nodes[id.index()].liveness = places.first().filter(|_| may_be_dead).map(|&place| Operand::of(place));
        places
    }

    fn value(&self, output: Output) -> Value {
        self.nodes[output.node.index()].outputs[output.port as usize]
    }

    /// In TensorFlow, an Identity of a reference variable shares its memory, so a node that is ordered after an
    /// update in place sees that update through it. Such a node reads the variable itself here.
    fn operands(&self, id: NodeId) -> Result<SmallVec<[Operand; 2]>> {
        let node = &self.graph[id];
        let follows_write = node.predecessors().any(|source| self.nodes[source.index()].follows_write);
        let operand = |(slot, &input): (usize, &Output)| {
            let value = self.value(input);
            let value = value.read_from.filter(|_| follows_write).map_or(value, |variable| self.value(variable));
            let wants_ref = || self.graph.signature(node).and_then(|op| op.port_type(&op.inputs, &node.attrs, slot));
            Ok(Operand { reads_variable: value.is_ref && !wants_ref()?.is_ref, ..value.operand })
        };
        node.inputs().iter().enumerate().map(operand).collect()
    }

    fn emit(&mut self, action: Action, inputs: SmallVec<[Operand; 2]>, outputs: SmallVec<[Place; 4]>) -> &mut Step {
        let node = self.labels.len().saturating_sub(1) as u32;
        self.draft.steps.push_mut(Step { action, inputs, guards: SmallVec::new(), outputs, token: NOWHERE, node })
    }

    fn here(&self) -> u32 {
        self.draft.steps.len() as u32
    }

    fn start_loop(&mut self, parts: &Loop) -> u32 {
        let mut places = SmallVec::new();
        for &id in parts.exits.iter().chain(&parts.next_iterations) {
            places.extend(self.define(id, 1, Lifetime::Carried, true));
        }
        self.emit(Action::Clear, SmallVec::new(), places);
        self.here()
    }

    fn end_loop(&mut self, parts: &Loop, head: u32) {
        let onward = parts.next_iterations.iter().map(|&id| self.value(id.into()).operand).collect();
        self.emit(Action::Repeat(head), onward, SmallVec::new());
        let entered = parts.enters.iter().map(|&id| self.value(id.into()).operand);
        let places =
            entered.filter(|operand| operand.access != Access::Constant).map(|operand| operand.place).collect();
        self.emit(Action::Clear, SmallVec::new(), places);
    }

    fn node(&mut self, id: NodeId) -> Result<()> {
        let node = &self.graph[id];
        if !runs_op(node.op()) && self.graph.library.get(node.op()).is_none() {
            return self.missing_op(id);
        }
        match node.op() {
            "_Arg" if self.nodes[id.index()].outputs.is_empty() => {
                return Err(error!(InvalidArgument, "it is not fed"));
            }
            "_Arg" | "_Retval" => return Ok(()),
            _ => {}
        }
        self.labels.push(Label { name: node.name().clone(), op: node.registered_op().map_or("call", |op| op.name()) });
        self.nodes[id.index()].follows_write = self.follows_write(id)?;

        let mut reads = self.reads(id)?;
        let needs_no_step = node.flow() == Some(Flow::ControlTrigger) || node.op() == "NoOp" && !reads.may_be_dead;
        if needs_no_step || self.alias(id, &reads) {
            return Ok(());
        }
        if node.role() == Role::While {
            return self.functional_loop(id, reads);
        }

        let (action, outputs) = self.action(id, &mut reads)?;
        if reads.is_plain_copy || matches!(node.flow(), Some(Flow::Enter | Flow::Switch)) {
            self.pass_on_origin(id, reads.source);
        }
        let token = self.liveness_token(id, &action, reads.may_be_dead);
        let step = self.emit(action, reads.inputs, outputs);
        step.guards = reads.guards;
        step.token = token.unwrap_or(NOWHERE);
        Ok(())
    }

    /// Notes the op and goes on, so that one error can list all that are missing.
    fn missing_op(&mut self, id: NodeId) -> Result<()> {
        let node = &self.graph[id];
        self.unit.missing.entry(node.op().into()).or_insert_with(|| node.name().clone());
        let ports = node.uses().iter().map(|&input| self.graph.source(input).port as usize + 1).max().unwrap_or(0);
        require!(ports <= node.uses().len() + (1 << 16), "an output with the number {ports} is read");
        self.define(id, ports, Lifetime::Local, false);
        Ok(())
    }

    fn follows_write(&self, id: NodeId) -> Result<bool> {
        let node = &self.graph[id];
        let may_write = node.flow().is_none() && !node.is_pure();
        let writes = may_write && self.graph.input_types(id)?.iter().any(|port| port.is_ref);
        Ok(writes || node.predecessors().any(|source| self.nodes[source.index()].follows_write))
    }

    fn reads(&mut self, id: NodeId) -> Result<Reads> {
        let node = &self.graph[id];
        let ignores_deadness = matches!(node.flow(), Some(Flow::Merge | Flow::ControlTrigger));
        let controls = node.controls().iter().filter(|_| !ignores_deadness);
        let guards: SmallVec<_> = controls.filter_map(|control| self.nodes[control.index()].liveness).collect();
        let may_be_dead = !guards.is_empty() || node.inputs().iter().any(|&input| self.value(input).may_be_dead);

        // A stored tensor list is for its kernel to decode.
        if node.op() == "Const" && node.attr("dtype") != Ok(DType::Variant) {
            let value = self.constant_value(node)?;
            let inputs = smallvec![value.operand];
            return Ok(Reads { inputs, guards, source: Some(value), may_be_dead, is_plain_copy: true });
        }
        let inputs = self.operands(id)?;
        let enters_constant = is_invariant(node)? && inputs[0].access == Access::Constant;
        let is_plain_copy = enters_constant || matches!(node.op(), "Identity" | "StopGradient" | "LoopCond");
        let source = node.inputs().first().map(|&input| self.value(input));
        Ok(Reads { inputs, guards, source, may_be_dead, is_plain_copy })
    }

    fn constant_value(&mut self, node: &Node) -> Result<Value> {
        let executor = self.unit.executor;
        let tensor = node.attr::<&Constant>("value")?.tensor_admitted(executor.environment().buffers())?;
        let operand = self.constant(executor.engine().weights().share(tensor)?);
        Ok(Value { operand, is_ref: false, may_be_dead: false, constant: Some(operand.place), read_from: None })
    }

    /// Lets a node that only passes its input on share that input's place, and says whether it could.
    fn alias(&mut self, id: NodeId, reads: &Reads) -> bool {
        let is_free = reads.is_plain_copy && reads.guards.is_empty() && !reads.inputs[0].reads_variable;
        let Some(source) = reads.source.filter(|_| is_free) else { return false };
        self.nodes[id.index()].outputs = smallvec![source];
        self.nodes[id.index()].liveness = source.may_be_dead.then_some(source.operand);
        true
    }

    /// What a node's step does, and where its outputs go.
    fn action(&mut self, id: NodeId, reads: &mut Reads) -> Result<(Action, SmallVec<[Place; 4]>)> {
        let node = &self.graph[id];
        let count = self.graph.output_count(id)?;
        let may_be_dead = reads.may_be_dead;
        Ok(match node.flow() {
            Some(Flow::Enter) if is_invariant(node)? => {
                (Action::Move, self.define(id, 1, Lifetime::Invariant, may_be_dead))
            }
            Some(Flow::Enter) => (Action::Move, self.define(id, 1, Lifetime::Carried, true)),
            Some(Flow::NextIteration) => (Action::Move, smallvec![self.value(id.into()).operand.place]),
            Some(Flow::Exit) => (Action::Exit, smallvec![self.value(id.into()).operand.place]),
            Some(Flow::Switch) => (Action::Switch, self.define(id, count, Lifetime::Local, true)),
            Some(Flow::Merge) => (Action::Merge, self.define(id, 2, Lifetime::Local, may_be_dead)),
            _ if reads.is_plain_copy || node.op() == "NoOp" => {
                (Action::Move, self.define(id, count, Lifetime::Local, may_be_dead))
            }
            _ => {
                let action = match self.call(id)? {
                    Some(call) => call,
                    None => self.kernel(id, &mut reads.inputs)?,
                };
                (action, self.define(id, count, Lifetime::Local, may_be_dead))
            }
        })
    }

    /// The outputs of a node that passes its input on are the same constant or variable.
    fn pass_on_origin(&mut self, id: NodeId, source: Option<Value>) {
        let constant = source.and_then(|source| source.constant);
        let read_from = source.and_then(|source| self.shared_variable(&self.graph[id], source));
        for output in &mut self.nodes[id.index()].outputs {
            output.constant = constant;
            output.read_from = read_from;
        }
    }

    /// A token, not an output, tells of a kernel's liveness: a guard would keep that output from being reused.
    fn liveness_token(&mut self, id: NodeId, action: &Action, may_be_dead: bool) -> Option<Place> {
        let has_outputs = !self.nodes[id.index()].outputs.is_empty();
        if has_outputs && !matches!(action, Action::Kernel(..) | Action::Call(..) | Action::Switch) {
            return None;
        }
        let is_awaited = may_be_dead && self.graph[id].control_users().len() > 0;
        let token = is_awaited.then(|| self.place(Lifetime::Local));
        self.nodes[id.index()].liveness = token.map(Operand::of);
        token
    }

    /// The variable whose memory an Identity would share in TensorFlow. An Assign that may change the shape
    /// replaces that memory.
    fn shared_variable(&self, node: &Node, source: Value) -> Option<Output> {
        let &input = node.inputs().first().filter(|_| node.op() == "Identity" && node.controls().is_empty())?;
        let variable = &self.graph[input.node];
        let keeps_memory =
            || variable.uses().iter().all(|input| self.graph[input.node].attr("validate_shape") != Ok(false));
        if matches!(variable.op(), "Variable" | "VariableV2") {
            keeps_memory().then_some(input)
        } else {
            source.read_from
        }
    }

    fn kernel(&mut self, id: NodeId, inputs: &mut [Operand]) -> Result<Action> {
        let (node, executor) = (&self.graph[id], self.unit.executor);
        if node.attrs.iter().any(|(name, value)| !name.starts_with('_') && value.funcs().next().is_some()) {
            let site = Site::new(node, executor.context(), Vec::new())?.with_callbacks(self.unit.callbacks);
            return Ok(Action::Kernel(make_kernel(&site)?.into(), None));
        }
        if self.graph.signature(node)?.is_stateful {
            return executor.stateful_kernel(self.function.clone(), node).map(|kernel| Action::Kernel(kernel, None));
        }
        let constant = |&input: &Output| self.value(input).constant.map(|index| self.constants[index as usize].clone());
        let site = Site::new(node, executor.context(), node.inputs().iter().map(constant).collect())?;
        let kernel = make_kernel(&site)?;
        for (slot, input) in inputs.iter_mut().enumerate().filter(|(_, input)| input.access == Access::Constant) {
            if site.is_released(slot) && !executor.shows_constants {
                *input = self.constant(Tensor::default());
            } else {
                // A later kernel that packs this weight must not give up the bytes that this one reads.
                self.constants[input.place as usize].to_plain()?;
            }
        }
        let form = kernel.scalar_form().filter(|_| inputs.iter().all(|input| !input.reads_variable));
        Ok(Action::Kernel(kernel.into(), form))
    }

    fn dtypes(&self, id: NodeId) -> Result<[Vec<DType>; 2]> {
        let ports = [self.graph.input_types(id)?, self.graph.output_types(id)?];
        Ok(ports.map(|ports| ports.into_iter().map(|port| port.dtype).collect()))
    }

    fn call(&mut self, id: NodeId) -> Result<Option<Action>> {
        let node = &self.graph[id];
        let direct = callee(&self.graph.library, node);
        let (choice, funcs) = match (node.role(), &direct) {
            (Role::If, _) => (Choice::If, vec![node.attr("then_branch")?, node.attr("else_branch")?]),
            (Role::Case, _) => (Choice::Case, node.attr("branches")?),
            (_, Some(func)) => (Choice::Only, vec![func]),
            _ => return Ok(None),
        };
        let [takes, gives] = self.dtypes(id)?;
        let takes = &takes[usize::from(choice != Choice::Only)..];
        let programs = funcs.into_iter().map(|func| self.unit.program(func, takes, Some(&gives)));
        Ok(Some(Action::Call(choice, programs.collect::<Result<_>>()?)))
    }

    fn functional_loop(&mut self, id: NodeId, Reads { inputs, guards, may_be_dead, .. }: Reads) -> Result<()> {
        let node = &self.graph[id];
        let [dtypes, _] = self.dtypes(id)?;
        let condition = self.unit.program(node.attr("cond")?, &dtypes, None)?;
        let body = self.unit.program(node.attr("body")?, &dtypes, Some(&dtypes))?;
        let state = self.define(id, dtypes.len(), Lifetime::Carried, may_be_dead);
        let started = self.place(Lifetime::Invariant);
        let proceed = self.place(Lifetime::Local);
        self.nodes[id.index()].liveness = may_be_dead.then(|| Operand::of(started));
        let read = |access| state.iter().map(|&place| Operand { access, ..Operand::of(place) }).collect();

        let start = self.emit(Action::Move, inputs, state.clone());
        start.guards = guards;
        start.token = started;
        if let Some(spread) = self.unit.spread(condition, body, node.attr("parallel_iterations").unwrap_or(1))? {
            self.emit(Action::Spread(spread), read(Access::Take), state.clone());
        }
        let head = self.here();
        let test = self.emit(Action::Call(Choice::Only, [condition].into()), read(Access::Copy), smallvec![proceed]);
        test.guards.push(Operand::of(started));
        self.emit(Action::JumpUnless(head + 4), smallvec![Operand::of(proceed)], SmallVec::new());
        self.emit(Action::Call(Choice::Only, [body].into()), read(Access::Take), state.clone());
        self.emit(Action::Jump(head), SmallVec::new(), SmallVec::new());
        Ok(())
    }
}
