//! From a graph to code: a program for it, and one for each function that it can reach.

mod body;

use std::collections::BTreeMap;
use std::sync::Arc;

use hashbrown::HashMap;
use tfgraph_functions::{Body, Runtime};
use tfgraph_graph_ir::{DType, Error, FuncRef, Name, Node, Op, Result, error, origin_of_unknown_op, require};
use tfgraph_kernels::{Callbacks, Site, make_kernel};

use self::body::Compiler;
use crate::callback::CallbackCompiler;
use crate::code::Program;
use crate::mapping::Mapping;
use crate::plan::{Executor, RunControl};
use crate::reschedule::Reorderable;
use crate::spread::Spread;

/// The most function instantiations in one plan.
const MAX_PROGRAMS: usize = 100_000;

/// Compiles a body and every function that it can reach. The body's program comes first.
pub(crate) fn compile(
    executor: &Executor,
    main: Body,
    control: &RunControl,
) -> Result<(Vec<Program>, Option<Reorderable>)> {
    let callbacks = CallbackCompiler::new(executor, control, &main.graph);
    compile_with(executor, (None, Arc::new(main)), control, &callbacks)
}

/// As [`compile`], for a body that has a name if it is a function's.
pub(crate) fn compile_with(
    executor: &Executor,
    main: (Option<Name>, Arc<Body>),
    control: &RunControl,
    callbacks: &dyn Callbacks,
) -> Result<(Vec<Program>, Option<Reorderable>)> {
    let mut unit = Unit {
        executor,
        control,
        callbacks,
        runtime: Runtime::new(&main.1.graph),
        bodies: Vec::new(),
        indices: HashMap::new(),
        spreads: HashMap::new(),
        missing: BTreeMap::new(),
    };
    unit.bodies.push(main);
    let mut programs = Vec::new();
    let mut reorderable = None;
    while let Some((function, body)) = unit.bodies.get(programs.len()).cloned() {
        let compiled = Compiler::compile(&mut unit, function.clone(), &body);
        let (program, order) = compiled.map_err(|error| match &function {
            Some(name) => error.at(format_args!("in function {name:?}")),
            None => error,
        })?;
        reorderable = reorderable.or(order);
        programs.push(program);
    }
    if !unit.missing.is_empty() {
        return Err(missing_kernels(&unit.missing));
    }
    Ok((programs, reorderable))
}

fn missing_kernels(missing: &BTreeMap<String, Name>) -> Error {
    let listed: Vec<_> = missing.iter().map(|(op, node)| format!("{op:?} (node {node:?})")).collect();
    let hint = missing.keys().map(|op| origin_of_unknown_op(op)).max().unwrap_or_default();
    let message = format!("the run needs ops that tfgraph has no kernel for: {}{hint}", listed.join(", "));

    let has_unknown_op = missing.keys().any(|op| Op::find(op).is_none());
    if has_unknown_op { error!(NotFound, "{message}") } else { error!(InvalidArgument, "{message}") }
}

/// What the programs of one plan share while they are compiled.
struct Unit<'a> {
    executor: &'a Executor,
    control: &'a RunControl,
    callbacks: &'a dyn Callbacks,
    runtime: Runtime,
    bodies: Vec<(Option<Name>, Arc<Body>)>,
    indices: HashMap<*const Body, u32>,
    spreads: HashMap<(u32, u32, usize), Option<Arc<Spread>>>,
    /// Each op without a kernel, and a node that has it.
    missing: BTreeMap<String, Name>,
}

impl Unit<'_> {
    /// The index of a function's program, which is compiled later. Its results are not checked if `gives` is none.
    fn program(&mut self, func: &FuncRef, takes: &[DType], gives: Option<&[DType]>) -> Result<u32> {
        let body = self.runtime.instantiate(func)?;
        let (args, results) = (body.arg_types()?, body.result_types()?);
        require!(args == takes, "function {:?} takes {args:?}, but is given {takes:?}", func.name);
        let fits = gives.map_or(results.len() == 1, |gives| results == gives);
        require!(fits, "function {:?} gives {results:?}, which is not what its caller expects", func.name);
        self.add(Some(func.name.clone()), body)
    }

    fn add(&mut self, function: Option<Name>, body: Arc<Body>) -> Result<u32> {
        require!(self.bodies.len() < MAX_PROGRAMS, "the graph needs more than {MAX_PROGRAMS} function instantiations");
        Ok(*self.indices.entry(Arc::as_ptr(&body)).or_insert_with(|| {
            self.bodies.push((function, body));
            self.bodies.len() as u32 - 1
        }))
    }

    /// What runs the iterations of a loop of these programs side by side, if they are independent.
    fn spread(&mut self, condition: u32, body: u32, parallel_iterations: usize) -> Result<Option<Arc<Spread>>> {
        if self.executor.threads() == 1 || parallel_iterations < 2 {
            return Ok(None);
        }
        let key = (condition, body, parallel_iterations);
        if let Some(known) = self.spreads.get(&key) {
            return Ok(known.clone());
        }

        let (function, whole) = self.bodies[body as usize].clone();
        let mut spread = None;
        if let Some(Mapping { advance, work, lists }) = Mapping::of(&self.bodies[condition as usize].1, &whole)? {
            let setter = |(variable, node): (usize, Node)| {
                Ok((variable, make_kernel(&Site::new(&node, self.executor.context(), Vec::new())?)?.into()))
            };
            spread = Some(Arc::new(Spread {
                lists: lists.into_iter().map(setter).collect::<Result<_>>()?,
                condition,
                advance: self.add(function.clone(), Arc::new(advance))?,
                work: self.add(function, Arc::new(work))?,
                parallel_iterations,
                runs_to_skip: 0.into(),
            }));
        }
        self.spreads.insert(key, spread.clone());
        Ok(spread)
    }
}
