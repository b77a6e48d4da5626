//! The gradients of calls, branches and loops, as new functions of the library.

use std::collections::BTreeSet;

use tfgraph_cc_ops::{Input, Scope};
use tfgraph_graph_ir::{Attrs, DType, FuncRef, Graph, Node, Output, Result, Role, require};

use super::replay::{Replay, call, dtypes, function_of, with_results};
use super::{Backprop, Style, is_smooth, or_zeros, zeros_for};
use crate::gradients::Grads;
use crate::{Body, callee};

/// It stops a function that calls itself.
const MAX_DEPTH: usize = 32;

/// A node that runs functions, and what is asked of it.
pub(super) struct Request<'a> {
    pub(super) scope: &'a Scope,
    pub(super) node: &'a Node,
    /// The inputs whose gradients are wanted.
    pub(super) wanted: Vec<usize>,
    pub(super) upstream: &'a [Option<Output>],
    /// How many functions lie around the node.
    pub(super) depth: usize,
}

fn picked(tensors: &[Output], places: &[usize]) -> Vec<Output> {
    places.iter().map(|&place| tensors[place]).collect()
}

impl Request<'_> {
    pub(super) fn gradients(&self) -> Grads {
        require!(self.depth < MAX_DEPTH, "functions are nested beyond the limit of {MAX_DEPTH}, or call themselves");
        if self.wanted.is_empty() {
            return Ok(Vec::new());
        }
        let (places, gradients) = match self.node.role() {
            Role::While => self.of_loop()?,
            Role::If => self.of_branches(vec![self.node.attr("then_branch")?, self.node.attr("else_branch")?])?,
            Role::Case => self.of_branches(self.node.attr("branches")?)?,
            _ => self.of_call()?,
        };
        let mut by_input = vec![None; self.node.inputs().len()];
        for (place, gradient) in places.into_iter().zip(gradients) {
            by_input[place] = Some(gradient);
        }
        Ok(by_input)
    }

    /// The outputs that have a gradient, and those gradients.
    fn seeds(&self) -> (Vec<usize>, Vec<Output>) {
        self.upstream.iter().enumerate().filter_map(|(port, gradient)| Some((port, (*gradient)?))).unzip()
    }

    /// Makes a body take the gradients of the results in `ports` too, and give those of the arguments in `places`.
    fn differentiate(&self, body: &mut Body, (ports, like): (&[usize], &[Output]), places: &[usize]) -> Result<()> {
        require!(ports.iter().all(|&port| port < body.results.len()), "a function has too few results");
        let xs: Vec<Output> = places.iter().map(|&place| body.args[place].into()).collect();
        let ys: Vec<Output> = ports.iter().map(|&port| body.result(port)).collect();
        let dys: Vec<Output> =
            dtypes(self.scope, like).into_iter().map(|dtype| body.add_arg("gradient", dtype)).collect();
        with_results(body, |scope| {
            let gradients = Backprop::new(scope, Style::Expanded, self.depth + 1).run(ys.into_iter().zip(dys), &xs)?;
            Ok(or_zeros(scope, gradients, &xs))
        })
    }

    fn gradient_function(&self, func: &FuncRef, args: &[Output], places: &[usize]) -> Result<FuncRef> {
        let (ports, seeds) = self.seeds();
        let mut replay = Replay::new(self.scope, func, args)?;
        let defined = self
            .differentiate(&mut replay.body, (&ports, &seeds), places)
            .and_then(|()| replay.define(self.scope, "gradient"));
        defined.map_err(|error| error.at(format_args!("in function {:?}", func.name)))
    }

    fn of_call(&self) -> Result<(Vec<usize>, Vec<Output>)> {
        let Some(func) = self.scope.with_graph(|graph| callee(&graph.library, self.node)) else {
            return Ok(Default::default());
        };
        let gradient = self.gradient_function(&func, self.node.inputs(), &self.wanted)?;
        Ok((self.wanted.clone(), call(self.scope, &gradient, &[self.node.inputs(), &self.seeds().1].concat())?))
    }

    /// The same choice, among the gradients of the branches.
    fn of_branches(&self, branches: Vec<&FuncRef>) -> Result<(Vec<usize>, Vec<Output>)> {
        let (scope, inputs) = (self.scope, self.node.inputs());
        let places: Vec<usize> = self.wanted.iter().filter_map(|slot| slot.checked_sub(1)).collect();
        let gradients = branches.into_iter().map(|branch| self.gradient_function(branch, &inputs[1..], &places));
        let gradients: Vec<FuncRef> = gradients.collect::<Result<_>>()?;

        let inputs = [inputs, &self.seeds().1].concat();
        let results = scope.with_graph(crate::Runtime::new).instantiate(&gradients[0])?.result_types()?;
        let node = match (self.node.role(), &gradients[..]) {
            (Role::If, [yes, no]) => Node::new(scope.name_for("If"), "If")
                .with("Tcond", dtypes(scope, &inputs[..1])[0])
                .with("then_branch", yes.clone())
                .with("else_branch", no.clone()),
            _ => Node::new(scope.name_for("Case"), "Case").with("branches", gradients),
        };
        let id = scope.add_node(node.with("Tin", dtypes(scope, &inputs[1..])).with("Tout", results), &inputs);
        Ok((places.iter().map(|place| place + 1).collect(), scope.outputs(id)))
    }

    /// One loop runs the iterations again and notes how each began; a second takes their gradients, last first.
    fn of_loop(&self) -> Result<(Vec<usize>, Vec<Output>)> {
        let (scope, inputs) = (self.scope, self.node.inputs());
        let forward = Replay::new(scope, self.node.attr("body")?, inputs)?;
        require!(forward.body.result_types()? == dtypes(scope, inputs), "its body must give what it takes");
        let active = active_variables(&forward.body, &self.wanted, &self.seeds().0);

        // The dtypes of the gradients are those of these zeros, which nothing runs.
        let like: Vec<Output> = active.iter().map(|&place| zeros_for(scope, inputs[place])).collect();
        let mut step = forward.clone();
        self.differentiate(&mut step.body, (&active, &like), &active)?;
        step.prune();
        let is_read = |place: usize| !step.body.graph[step.body.args[place]].uses().is_empty();
        let noted: Vec<usize> =
            (0..inputs.len()).filter(|&place| is_read(place) && !is_invariant(&forward.body, place)).collect();
        let step = step.define(scope, "gradient")?;

        let Tape { last, count, lists } = self.record(forward, &noted)?;
        let gradients =
            active.iter().map(|&place| self.upstream[place].unwrap_or_else(|| zeros_for(scope, last[place])));
        let state: Vec<Output> = gradients.chain([count]).chain(lists).chain(inputs.iter().copied()).collect();
        let noted_types = dtypes(scope, &picked(inputs, &noted));

        let count_at = active.len();
        let condition =
            function_of(scope, "has_steps", &state, |scope, state| Ok(vec![scope.greater(state[count_at], 0)]))?;
        let body = function_of(scope, "step_back", &state, |scope, state| {
            let (lists, inputs) = state[count_at + 1..].split_at(noted.len());
            let (mut args, mut rest) = (inputs.to_vec(), Vec::new());
            for ((&list, &place), &dtype) in lists.iter().zip(&noted).zip(&noted_types) {
                let inputs = [list, scope.constant(-1)].map(|input| vec![Input::from(input)]);
                let popped = scope.op("TensorListPopBack", inputs, Attrs::default().with("element_dtype", dtype));
                rest.push(popped.output(0));
                args[place] = popped.output(1);
            }
            let gradients = call(scope, &step, &[&args, &state[..count_at]].concat())?;
            Ok([&gradients[..], &[scope.sub(state[count_at], 1)], &rest, inputs].concat())
        })?;
        Ok((active, repeat(scope, condition, body, &state)))
    }

    fn record(&self, forward: Replay, noted: &[usize]) -> Result<Tape> {
        let (scope, inputs) = (self.scope, self.node.inputs());
        let test = Replay::new(scope, self.node.attr("cond")?, inputs)?.define(scope, "condition")?;
        let invariants: Vec<usize> = (0..inputs.len()).filter(|&place| is_invariant(&forward.body, place)).collect();
        let step = forward.define(scope, "step")?;

        let empty = |dtype: DType| {
            let unknown = [-1, -1].map(|number| vec![Input::from(number)]);
            scope.op("EmptyTensorList", unknown, Attrs::default().with("element_dtype", dtype)).into()
        };
        let lists = dtypes(scope, &picked(inputs, noted)).into_iter().map(empty);
        let state: Vec<Output> = inputs.iter().copied().chain([scope.constant(0)]).chain(lists).collect();

        let count_at = inputs.len();
        let condition = function_of(scope, "goes_on", &state, |scope, state| call(scope, &test, &state[..count_at]))?;
        let body = function_of(scope, "noted_step", &state, |scope, state| {
            let mut next = call(scope, &step, &state[..count_at])?;
            // The optimizers look for these in the body itself.
            for &place in &invariants {
                next[place] = state[place];
            }
            next.push(scope.add_v2(state[count_at], 1));
            let lists = state[count_at + 1..].iter().zip(noted);
            next.extend(lists.map(|(&list, &place)| scope.tensor_list_push_back(list, state[place])));
            Ok(next)
        })?;
        let mut last = repeat(scope, condition, body, &state);
        let lists = last.split_off(count_at + 1);
        Ok(Tape { count: last[count_at], last, lists })
    }
}

/// A loop's last values, its number of iterations, and for some variables the value at the start of each.
struct Tape {
    last: Vec<Output>,
    count: Output,
    lists: Vec<Output>,
}

fn repeat(scope: &Scope, condition: FuncRef, body: FuncRef, state: &[Output]) -> Vec<Output> {
    let node = Node::new(scope.name_for("While"), "While").with("T", dtypes(scope, state));
    scope.outputs(scope.add_node(node.with("cond", condition).with("body", body), state))
}

/// Whether a loop's body hands a variable back as it came.
fn is_invariant(body: &Body, place: usize) -> bool {
    let mut value = body.result(place);
    loop {
        let node = &body.graph[value.node];
        let passes_on =
            node.op() == "Identity" || node.role() == Role::While && body.graph.dtype(value) == Some(DType::Resource);
        if !passes_on {
            return value.node == body.args[place];
        }
        value = node.inputs()[value.port as usize];
    }
}

/// The variables of a loop that lie on a way from an input in `wanted` to an output in `seeded`, in any iteration.
fn active_variables(body: &Body, wanted: &[usize], seeded: &[usize]) -> Vec<usize> {
    let graph: &Graph = &body.graph;
    let sources_of = |result: usize| {
        let needed = graph.needed_by([body.results[result]], |input| !is_smooth(graph, input));
        Vec::from_iter((0..body.args.len()).filter(|&arg| needed[body.args[arg].index()]))
    };
    let sources: Vec<Vec<usize>> = (0..body.results.len()).map(sources_of).collect();
    let closure = |start: &[usize], is_next: &dyn Fn(usize, usize) -> bool| {
        let (mut reached, mut pending) = (BTreeSet::new(), start.to_vec());
        while let Some(place) = pending.pop() {
            if reached.insert(place) {
                pending.extend((0..sources.len()).filter(|&other| is_next(place, other)));
            }
        }
        reached
    };
    let varying = closure(wanted, &|place, other| sources[other].binary_search(&place).is_ok());
    let mattering = closure(seeded, &|place, other| sources[place].binary_search(&other).is_ok());
    varying.intersection(&mattering).copied().collect()
}
