//! The datasets that apply a function of the graph.

use std::sync::Arc;

use tfgraph_graph_ir::Code;

use super::{Cursor, Dataset, Declared, Element, UNKNOWN, positive};
use crate::Callback;
use crate::support::*;

/// The cycle length that asks for as many as there are cores.
const AUTOTUNE: i64 = -1;

pub(super) fn register(kernels: &mut Registry) {
    kernels.add("MapDataset ParallelMapDataset ParallelMapDatasetV2", map);
    kernels.add("FilterDataset TakeWhileDataset", filter);
    kernels.add("FlatMapDataset InterleaveDataset ParallelInterleaveDatasetV4", interleave);
    kernels.add("ScanDataset", scan);
    kernels.add("ReduceDataset", reduce);
}

/// A node's function, and where the tensors that it captures are among the node's inputs.
struct Function {
    callback: Arc<dyn Callback>,
    first_capture: usize,
    captures: usize,
}

/// A function with the tensors that it captures.
#[derive(Clone)]
struct Bound {
    callback: Arc<dyn Callback>,
    captures: Vec<Tensor>,
}

impl Function {
    fn of(site: &Site<'_>, attr: &str) -> Result<Self> {
        let count = |attr| site.attr::<Vec<DType>>(attr).map_or(0, |dtypes| dtypes.len());
        Ok(Self { callback: site.function(attr)?, first_capture: 1 + count("Tstate"), captures: count("Targuments") })
    }

    fn bind(&self, inputs: &[Tensor]) -> Bound {
        Bound { callback: self.callback.clone(), captures: inputs[self.first_capture..][..self.captures].to_vec() }
    }

    fn state(&self, inputs: &[Tensor]) -> Vec<Tensor> {
        inputs[1..self.first_capture].to_vec()
    }
}

impl Bound {
    fn call(&self, context: &Context<'_>, mut args: Vec<Tensor>) -> Result<Vec<Tensor>> {
        args.extend_from_slice(&self.captures);
        self.callback.call(context, args)
    }

    fn call_for_one(&self, context: &Context<'_>, args: Vec<Tensor>) -> Result<Tensor> {
        let results = <[Tensor; 1]>::try_from(self.call(context, args)?);
        results
            .map(|[result]| result)
            .map_err(|results| invalid_argument!("the function must give 1 result, not {}", results.len()))
    }
}

/// In old graphs a function ends its dataset by `OUT_OF_RANGE`; in others that must not pass for the end.
fn ending(results: Result<Element>, keeps_count: bool) -> Result<Option<Element>> {
    match results {
        Err(error) if error.code() == Code::OutOfRange && keeps_count => Err(invalid_argument!("{}", error.message())),
        Err(error) if error.code() == Code::OutOfRange => Ok(None),
        results => results.map(Some),
    }
}

fn map(site: &Site<'_>) -> Made {
    let function = Function::of(site, "f")?;
    let keeps_count: bool = site.attr("preserve_cardinality")?;
    kernel(move |_, inputs| {
        let (source, function) = (Dataset::of(&inputs[0])?, function.bind(inputs));
        Dataset::tensor(inputs, if keeps_count { source.cardinality } else { UNKNOWN }, move || {
            let (mut cursor, function) = (source.open(), function.clone());
            Box::new(move |context| match cursor.next(context)? {
                Some(element) => ending(function.call(context, element), keeps_count),
                None => Ok(None),
            })
        })
    })
}

fn filter(site: &Site<'_>) -> Made {
    let predicate = Function::of(site, "predicate")?;
    let stops = site.node.op() == "TakeWhileDataset";
    kernel(move |_, inputs| {
        let (source, predicate) = (Dataset::of(&inputs[0])?, predicate.bind(inputs));
        Dataset::tensor(inputs, UNKNOWN, move || {
            let (mut cursor, predicate) = (source.open(), predicate.clone());
            Box::new(move |context| {
                while let Some(element) = cursor.next(context)? {
                    if scalar(&predicate.call_for_one(context, element.clone())?, "the predicate's result")? {
                        return Ok(Some(element));
                    }
                    if stops {
                        break;
                    }
                }
                Ok(None)
            })
        })
    })
}

/// Datasets that take turns to give a block of elements each.
struct Cycle {
    source: Cursor,
    function: Bound,
    /// It grows to `len` as datasets are opened.
    open: Vec<Option<Cursor>>,
    len: usize,
    block_len: usize,
    turn: usize,
    given: usize,
}

impl Cycle {
    fn pass_turn(&mut self) {
        self.turn = (self.turn + 1) % self.len;
        self.given = 0;
    }

    fn next(&mut self, context: &Context<'_>) -> Result<Option<Element>> {
        loop {
            if self.turn == self.open.len() {
                self.open.push_fallibly(None);
            }
            if self.open[self.turn].is_none() {
                match self.source.next(context)? {
                    Some(element) => {
                        let dataset = self.function.call_for_one(context, element)?;
                        self.open[self.turn] = Some(Dataset::of(&dataset)?.open());
                    }
                    None if self.open.iter().all(Option::is_none) => return Ok(None),
                    None => self.len = self.open.len(),
                }
            }

            let element = self.open[self.turn].as_mut().map_or(Ok(None), |cursor| cursor.next(context))?;
            self.given += 1;
            if element.is_none() {
                self.open[self.turn] = None;
            }
            if element.is_none() || self.given == self.block_len {
                self.pass_turn();
            }
            if element.is_some() {
                return Ok(element);
            }
        }
    }
}

fn interleave(site: &Site<'_>) -> Made {
    let function = Function::of(site, "f")?;
    kernel(move |_, inputs| {
        let (len, block_len) = match &inputs[function.first_capture + function.captures..] {
            [len, block_len, ..] if len.to_i64()? == AUTOTUNE => {
                (std::thread::available_parallelism().map_or(1, usize::from), positive(block_len, "block_length")?)
            }
            [len, block_len, ..] => (positive(len, "cycle_length")?, positive(block_len, "block_length")?),
            _ => (1, 1),
        };
        let (source, function) = (Dataset::of(&inputs[0])?, function.bind(inputs));
        Dataset::tensor(inputs, UNKNOWN, move || {
            let (source, function) = (source.open(), function.clone());
            let mut cycle = Cycle { source, function, open: Vec::new(), len, block_len, turn: 0, given: 0 };
            Box::new(move |context| cycle.next(context))
        })
    })
}

fn scan(site: &Site<'_>) -> Made {
    let function = Function::of(site, "f")?;
    let keeps_count: bool = site.attr("preserve_cardinality")?;
    kernel(move |_, inputs| {
        let source = Dataset::of(&inputs[0])?;
        let start = function.state(inputs);
        let function = function.bind(inputs);
        Dataset::tensor(inputs, if keeps_count { source.cardinality } else { UNKNOWN }, move || {
            let mut cursor = source.open();
            let mut state = start.clone();
            let function = function.clone();
            Box::new(move |context| {
                let Some(element) = cursor.next(context)? else { return Ok(None) };
                let results = ending(function.call(context, [&state[..], &element].concat()), keeps_count)?;
                let Some(mut results) = results else { return Ok(None) };
                require!(results.len() > state.len(), "the function must give a state and an element");
                let element = results.split_off(state.len());
                state = results;
                Ok(Some(element))
            })
        })
    })
}

fn reduce(site: &Site<'_>) -> Made {
    let (function, declared) = (Function::of(site, "f")?, Declared::of(site)?);
    kernel_with_outputs(move |context, inputs, outputs| {
        let mut cursor = Dataset::of(&inputs[0])?.open();
        let mut state = function.state(inputs);
        let function = function.bind(inputs);
        while let Some(element) = cursor.next(context)? {
            state.extend(element);
            state = function.call(context, state)?;
        }
        outputs.extend(declared.check(state)?);
        Ok(())
    })
}
