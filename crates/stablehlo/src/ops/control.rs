//! Loops and branches, whose regions become functions.

use hashbrown::HashMap;
use indexmap::IndexSet;
use tfgraph_graph_ir::{Attrs, DType, FuncRef, Output, Result, require};

use super::{Frame, Values, operands, require_len, require_rank};
use crate::build::{Builder, Size, Value};
use crate::module::{Operation, Type, ValueId};

/// What the functions of one loop or branch take from outside, after their own arguments.
pub(super) struct Captures<'a> {
    outer: &'a Frame<'a>,
    /// The values that the regions use and do not define.
    free: Vec<(ValueId, Value)>,
    /// The tensors of those and of other values, with their sizes. Constants are copied instead.
    tensors: IndexSet<Output>,
}

/// A function in the making.
pub(super) struct Inner<'a> {
    pub(super) frame: Frame<'a>,
    outer: &'a Builder<'a>,
    captured: HashMap<Output, Output>,
}

impl Inner<'_> {
    fn tensor(&self, tensor: Output) -> Output {
        self.outer.known(tensor).map_or_else(|| self.captured[&tensor], |value| self.frame.b.constant(value))
    }

    fn sizes(&self, sizes: &[Size]) -> Vec<Size> {
        sizes.iter().map(|size| size.with_symbol(size.symbol.map(|symbol| self.tensor(symbol)))).collect()
    }

    /// A captured value as this function sees it.
    pub(super) fn import(&self, value: &Value) -> Value {
        let (stored, shape) = (self.sizes(&value.stored), self.sizes(&value.shape));
        Value { tensor: self.tensor(value.tensor), stored, shape, ..value.clone() }
    }
}

impl<'a> Captures<'a> {
    /// Captures what the regions of an operation use, `values`, and the shapes of `carried`.
    pub(super) fn new(outer: &'a Frame<'a>, operation: &Operation, values: &[Value], carried: &[Value]) -> Self {
        let mut used = IndexSet::new();
        for region in &operation.regions {
            region.walk(&mut |inner| used.extend(inner.operands.iter().copied()));
        }
        let free: Vec<_> = used.into_iter().filter_map(|id| Some((id, outer.get(id).ok()?))).collect();

        let whole = || free.iter().map(|(_, value)| value).chain(values);
        let sizes =
            whole().flat_map(|value| &value.stored).chain(whole().chain(carried).flat_map(|value| &value.shape));
        let tensors = whole().map(|value| value.tensor).chain(sizes.filter_map(|size| size.symbol));
        let tensors = tensors.filter(|&tensor| outer.b.known(tensor).is_none()).collect();
        Self { outer, free, tensors }
    }

    /// Makes a function of `carried` and the captures. Also says whether it is stateful.
    fn function(
        &self,
        carried: &[Value],
        returns_captures: bool,
        build: impl FnOnce(&mut Inner<'_>, Vec<Value>) -> Values,
    ) -> Result<(FuncRef, bool)> {
        let (translation, outer) = (self.outer.translation, self.outer.b);
        let b = Builder::new(outer.evaluator);
        let args: Vec<Output> = carried.iter().map(|value| b.arg(value.dtype)).collect();
        let captured: Vec<Output> = self.tensors.iter().map(|&tensor| b.arg(outer.dtype(tensor))).collect();

        let frame = Frame { depth: self.outer.depth, ..Frame::new(translation, &b) };
        let mut inner = Inner { frame, outer, captured: self.tensors.iter().copied().zip(captured.clone()).collect() };
        inner.frame.values = self.free.iter().map(|(id, value)| (*id, inner.import(value))).collect();
        let args = args.into_iter().zip(carried).map(|(arg, value)| b.value(arg, &inner.sizes(&value.shape))).collect();
        let mut results: Vec<Output> = build(&mut inner, args)?.iter().map(|result| b.tensor(result)).collect();
        if returns_captures {
            results.extend(captured);
        }

        let mut functions = translation.functions.borrow_mut();
        let function = b.finish(&format!("{}_{}", translation.name, functions.len()), &results)?;
        let made = (FuncRef::new(function.name().clone()), function.signature.is_stateful);
        functions.push(function);
        Ok(made)
    }

    /// A loop over `carried`, whose shapes never change.
    pub(super) fn repeat(
        &self,
        carried: &[Value],
        condition: impl FnOnce(&mut Inner<'_>, Vec<Value>) -> Values,
        step: impl FnOnce(&mut Inner<'_>, Vec<Value>) -> Values,
    ) -> Values {
        let b = self.outer.b;
        let (condition, condition_is_stateful) = self.function(carried, false, condition)?;
        let (body, body_is_stateful) = self.function(carried, true, step)?;
        let is_stateful = condition_is_stateful || body_is_stateful;
        let inputs: Vec<Output> = carried.iter().map(|value| b.tensor(value)).chain(self.tensors.clone()).collect();

        let attrs = Attrs::default().with("cond", condition).with("body", body);
        let id = b.node(if is_stateful { "While" } else { "StatelessWhile" }, &inputs, attrs);
        if is_stateful {
            b.keep(id);
        }
        Ok(carried.iter().enumerate().map(|(port, value)| b.value(id.output(port), &value.shape)).collect())
    }
}

pub(super) fn repeat(frame: &mut Frame<'_>, operation: &Operation, inputs: &[Value]) -> Values {
    let (condition, body) = (operation.region(0)?, operation.region(1)?);
    let returned = body.returned()?;
    require!(returned.len() == inputs.len() && body.args.len() == inputs.len(), "its body must return what it takes");
    let changing: Vec<usize> = (0..inputs.len()).filter(|&index| returned[index] != body.args[index].0).collect();
    let carried: Vec<Value> = changing.iter().map(|&index| inputs[index].clone()).collect();
    let fixed = (0..inputs.len()).filter(|index| changing.binary_search(index).is_err());
    let captures =
        Captures::new(frame, operation, &fixed.map(|index| inputs[index].clone()).collect::<Vec<_>>(), &carried);

    // Puts the carried values in their places among the others.
    let merged = |carried: Vec<Value>, other: &dyn Fn(&Value) -> Value| -> Vec<Value> {
        let value =
            |(index, input)| changing.binary_search(&index).map_or_else(|_| other(input), |at| carried[at].clone());
        inputs.iter().enumerate().map(value).collect()
    };
    let results = captures.repeat(
        &carried,
        |inner, args| {
            let args = merged(args, &|input| inner.import(input));
            require_len(inner.frame.run(condition, &args)?, 1, "the condition's results")
        },
        |inner, args| {
            let args = merged(args, &|input| inner.import(input));
            let results = inner.frame.run(body, &args)?;
            Ok(changing.iter().map(|&index| results[index].clone()).collect())
        },
    )?;
    Ok(merged(results, &Value::clone))
}

/// The dtypes of an operation's results.
pub(super) fn result_types(operation: &Operation) -> Result<Vec<DType>> {
    let dtype = |declared: &Type| if let Type::Token = declared { Ok(DType::Bool) } else { Ok(declared.tensor()?.0) };
    operation.results.iter().map(|(_, declared)| dtype(declared)).collect()
}

/// A tensor of a declared type, whose open sizes are read from it.
pub(crate) fn declared_value(b: &Builder<'_>, tensor: Output, declared: &Type) -> Value {
    let sizes = declared.tensor().map_or(&[][..], |(_, sizes)| sizes);
    let size = |(axis, size): (usize, &Option<i64>)| {
        size.map_or_else(|| b.size_at(b.op("Shape", &[tensor]), axis), Size::from)
    };
    b.value(tensor, &sizes.iter().enumerate().map(size).collect::<Vec<_>>())
}

pub(super) fn branch(frame: &mut Frame<'_>, operation: &Operation, inputs: &[Value]) -> Values {
    let b = frame.b;
    let [choice] = operands(inputs)?;
    require_rank(choice, 0)?;
    let captures = Captures::new(frame, operation, &[], &[]);
    let mut branches = Vec::new();
    let mut is_stateful = false;
    for region in &operation.regions {
        let (function, asserts) = captures.function(&[], false, |inner, _| inner.frame.run(region, &[]))?;
        branches.push(function);
        is_stateful |= asserts;
    }

    // An `if` has the branch for true first. As in a `case`, an index out of range takes the last.
    let choice = b.tensor(choice);
    let index = if b.dtype(choice) == DType::Bool { b.cast(b.op("LogicalNot", &[choice]), DType::I32) } else { choice };
    let inputs: Vec<Output> = [index].into_iter().chain(captures.tensors).collect();
    let attrs = Attrs::default().with("branches", branches).with("Tout", result_types(operation)?);
    let id = b.node(if is_stateful { "Case" } else { "StatelessCase" }, &inputs, attrs);
    if is_stateful {
        b.keep(id);
    }
    let results = operation.results.iter().enumerate();
    Ok(results.map(|(port, (_, declared))| declared_value(b, id.output(port), declared)).collect())
}
