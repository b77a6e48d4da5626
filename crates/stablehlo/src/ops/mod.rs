//! Translates operations one by one, inlining the functions that they call.

mod control;
mod conv;
mod custom;
mod dot;
mod elementwise;
mod index;
mod layout;
mod linalg;
mod reduce;
mod slices;
mod sort;
mod window;

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;

use hashbrown::HashMap;
use tfgraph_graph_ir::{FuncRef, Function, Result, error, invalid_argument, require};

pub(crate) use self::control::declared_value;
use crate::build::{Builder, Value};
use crate::module::{Module, Operation, Region, Type, ValueId};

/// Functions that each call the next one twice would otherwise take exponential time.
const MAX_OPERATIONS: usize = 1_000_000;
const MAX_NODES: usize = 1_000_000;
const MAX_DEPTH: usize = 64;

type Values = Result<Vec<Value>>;

#[derive(Clone, Copy)]
enum Lowering {
    /// Has one result and no regions.
    Plain(fn(&Builder<'_>, &Operation, &[Value]) -> Result<Value>),
    General(fn(&mut Frame<'_>, &Operation, &[Value]) -> Values),
}

fn lowering(operation: &Operation) -> Option<Lowering> {
    use Lowering::{General, Plain};
    Some(match &*operation.name {
        "constant" => Plain(layout::constant),
        "iota" | "dynamic_iota" => Plain(layout::iota),
        "broadcast" => Plain(layout::broadcast),
        "broadcast_in_dim" | "dynamic_broadcast_in_dim" => Plain(layout::broadcast_in_dim),
        "reshape" | "dynamic_reshape" => Plain(layout::reshape),
        "transpose" => Plain(layout::transpose),
        "reverse" => Plain(layout::reverse),
        "concatenate" => Plain(layout::concatenate),
        "slice" | "real_dynamic_slice" => Plain(slices::slice),
        "dynamic_slice" => Plain(slices::dynamic_slice),
        "dynamic_update_slice" => Plain(slices::dynamic_update_slice),
        "pad" | "dynamic_pad" => Plain(slices::pad),
        "get_dimension_size" => Plain(layout::dimension_size),
        "bitcast_convert" => Plain(layout::bitcast),
        "dot" | "dot_general" => Plain(dot::dot),
        "convolution" | "dynamic_conv" => Plain(conv::convolution),
        "gather" | "dynamic_gather" => Plain(index::gather),
        "fft" => Plain(linalg::fft),
        "cholesky" => Plain(linalg::cholesky),
        "triangular_solve" => Plain(linalg::triangular_solve),
        "scatter" => General(index::scatter),
        "reduce" => General(reduce::reduce),
        "reduce_window" => General(window::reduce_window),
        "select_and_scatter" => General(window::select_and_scatter),
        "sort" => General(sort::sort),
        "while" => General(control::repeat),
        "case" | "if" => General(control::branch),
        "map" => General(|frame, operation, inputs| frame.run(operation.region(0)?, inputs)),
        "call" => General(call),
        "composite" => General(custom::composite),
        "custom_call" => General(custom::lowering(operation.text("call_target_name").ok()?)?),
        "after_all" | "create_token" => Plain(|b, _, _| Ok(token(b))),
        "optimization_barrier" | "sdy.sharding_constraint" | "sdy.reshard" | "builtin.unrealized_conversion_cast" => {
            General(|_, _, inputs| Ok(inputs.to_vec()))
        }
        name => Plain(elementwise::lowering(name)?),
    })
}

/// `main` asserts that the inputs' shapes fit each other and then calls the model, which must not fail first.
fn call(frame: &mut Frame<'_>, operation: &Operation, inputs: &[Value]) -> Values {
    let checked = |input: &Value| {
        let waits = frame.depth == 1 && input.stored.iter().any(|size| size.known().is_none());
        if waits { frame.b.map(input, |tensor| frame.b.after_checks(tensor)) } else { input.clone() }
    };
    frame.call(operation.text("callee")?, &inputs.iter().map(checked).collect::<Vec<_>>())
}

/// Stands for a token, which orders effects that we do not have.
pub(crate) fn token(b: &Builder<'_>) -> Value {
    b.splat(b.constant(true), &[])
}

fn spelled(operation: &Operation) -> String {
    match operation.text("call_target_name") {
        Ok(target) => format!("custom call {target:?}"),
        Err(_) => format!("{:?}", operation.name),
    }
}

/// Fails with the names of all the operations that cannot be translated.
pub(crate) fn check_supported(module: &Module) -> Result<()> {
    let mut missing = BTreeSet::new();
    for function in module.functions.values() {
        function.walk(&mut |operation| {
            if &*operation.name != "return" && lowering(operation).is_none() {
                missing.insert(spelled(operation));
            }
        });
    }
    if missing.is_empty() {
        return Ok(());
    }
    let listed = Vec::from_iter(missing).join(", ");
    Err(error!(Unimplemented, "the StableHLO module has operations that tfgraph does not translate: {listed}"))
}

/// What the functions that are made from one module share.
pub(crate) struct Translation<'a> {
    module: &'a Module,
    /// The start of the name of each function that is made.
    name: &'a str,
    /// The functions of the graph that the module may call.
    callbacks: &'a [FuncRef],
    pub(crate) functions: RefCell<Vec<Function>>,
    operations: Cell<usize>,
}

impl<'a> Translation<'a> {
    pub(crate) fn new(module: &'a Module, name: &'a str, callbacks: &'a [FuncRef]) -> Self {
        Self { module, name, callbacks, functions: RefCell::default(), operations: Cell::new(0) }
    }
}

/// The values of one call or region, in the function that is being built.
pub(crate) struct Frame<'a> {
    translation: &'a Translation<'a>,
    b: &'a Builder<'a>,
    values: HashMap<ValueId, Value>,
    depth: usize,
}

impl<'a> Frame<'a> {
    pub(crate) fn new(translation: &'a Translation<'a>, b: &'a Builder<'a>) -> Self {
        Self { translation, b, values: HashMap::new(), depth: 0 }
    }

    fn get(&self, id: ValueId) -> Result<Value> {
        self.values.get(&id).cloned().ok_or_else(|| invalid_argument!("a value is used where it is not defined"))
    }

    fn define(&mut self, declared: &[(ValueId, Type)], values: Vec<Value>) -> Result<()> {
        require!(declared.len() == values.len(), "{} values stand where {} must", values.len(), declared.len());
        for ((id, declared), mut value) in declared.iter().zip(values) {
            if let Type::Tensor(dtype, sizes) = declared {
                require!(*dtype == value.dtype, "a value of {} stands where {dtype} must", value.dtype);
                // The region of a reduction is written for scalars, and applied to whole tensors.
                if !sizes.is_empty() {
                    let rank = value.rank();
                    require!(sizes.len() == rank, "a value of rank {rank} stands where rank {} must", sizes.len());
                    value.refine(sizes)?;
                }
            }
            self.values.insert(*id, value);
        }
        Ok(())
    }

    pub(crate) fn call(&self, function: &str, inputs: &[Value]) -> Values {
        Self { values: HashMap::new(), ..*self }.run(self.translation.module.function(function)?, inputs)
    }

    /// Adds the nodes of a region, and gives what it returns.
    fn run(&mut self, region: &Region, inputs: &[Value]) -> Values {
        require!(self.depth < MAX_DEPTH, "calls and regions are nested beyond the limit of {MAX_DEPTH}");
        let returned = region.returned()?;
        self.define(&region.args, inputs.to_vec())?;

        self.depth += 1;
        for operation in &region.operations[..region.operations.len() - 1] {
            let inputs = operation.operands.iter().map(|&id| self.get(id)).collect::<Values>()?;
            let results = self.translate(operation, &inputs);
            let defined = results.and_then(|results| self.define(&operation.results, results));
            defined.map_err(|error| located(error, operation))?;
        }
        self.depth -= 1;
        returned.iter().map(|&id| self.get(id)).collect()
    }

    pub(crate) fn translate(&mut self, operation: &Operation, inputs: &[Value]) -> Values {
        let count = &self.translation.operations;
        count.set(count.get() + 1);
        require!(count.get() <= MAX_OPERATIONS, "its calls expand beyond the limit of {MAX_OPERATIONS} operations");
        require!(self.b.len() <= MAX_NODES, "it needs more than the limit of {MAX_NODES} nodes");
        match lowering(operation) {
            Some(Lowering::Plain(lower)) => Ok(vec![lower(self.b, operation, inputs)?]),
            Some(Lowering::General(lower)) => lower(self, operation, inputs),
            None => Err(error!(Unimplemented, "tfgraph does not translate it")),
        }
    }
}

fn located(error: tfgraph_graph_ir::Error, operation: &Operation) -> tfgraph_graph_ir::Error {
    match &*operation.name {
        "call" => error,
        _ => error.at(format_args!("at the StableHLO operation {}", spelled(operation))),
    }
}

/// The first `N` operands.
fn operands<const N: usize>(inputs: &[Value]) -> Result<&[Value; N]> {
    inputs.first_chunk().ok_or_else(|| invalid_argument!("it needs {N} operands, but has {}", inputs.len()))
}

fn require_rank(value: &Value, rank: usize) -> Result<()> {
    require!(value.rank() == rank, "an operand must have rank {rank}, but has rank {}", value.rank());
    Ok(())
}

fn require_len<T>(items: Vec<T>, len: usize, what: &str) -> Result<Vec<T>> {
    require!(items.len() == len, "{what} must have {len} elements, but has {}", items.len());
    Ok(items)
}

/// A list of positive numbers, which are all 1 if it is left out.
fn factors(operation: &Operation, name: &str, len: usize) -> Result<Vec<i64>> {
    let numbers = operation.ints(name)?;
    require!(numbers.iter().all(|&number| number > 0), "{name} must be positive, but is {numbers:?}");
    require_len(if numbers.is_empty() { vec![1; len] } else { numbers }, len, name)
}
