//! The interpreter of a plan's code.

use std::sync::{Mutex, PoisonError};

use tfgraph_graph_ir::{Bytes, DType, Error, Result, Tensor, error, invalid_argument, require};
use tfgraph_kernels::{Context, Kernel, Variable};

use crate::code::{Access, Action, Choice, Code, NOWHERE, Operand, Place, Program, Step};
use crate::plan::{MAX_CALL_DEPTH, RunControl};

/// Watches the kernels of a run.
pub(crate) trait Observer {
    /// Must call `run` once. `step` is the position in the code of the main program, if that is where it is.
    fn kernel(
        &mut self,
        program: &Program,
        step: &Step,
        position: Option<usize>,
        inputs: &mut [Tensor],
        outputs: &mut Vec<Tensor>,
        run: &mut KernelRun<'_>,
    ) -> Result<()>;
}

pub(crate) type KernelRun<'a> = dyn FnMut(&mut [Tensor], &mut Vec<Tensor>) -> Result<()> + 'a;

/// A program that is running or waiting for a call to return.
#[derive(Clone, Copy)]
struct Activation<'a> {
    program: &'a Program,
    code: &'a Code,
    /// The step to run next.
    next: usize,
    /// Its first slot.
    base: usize,
}

pub(crate) struct Machine<'a> {
    programs: &'a [Program],
    context: Context<'a>,
    control: &'a RunControl,
    observer: Option<&'a mut dyn Observer>,
    current: Activation<'a>,
    callers: Vec<Activation<'a>>,
    slots: Vec<Option<Tensor>>,
    inputs: Vec<Tensor>,
    outputs: Vec<Tensor>,
}

impl<'a> Machine<'a> {
    pub(crate) fn new(
        programs: &'a [Program],
        code: &'a Code,
        context: Context<'a>,
        control: &'a RunControl,
        observer: Option<&'a mut dyn Observer>,
    ) -> Self {
        let current = Activation { program: &programs[0], code, next: 0, base: 0 };
        let (callers, slots, inputs, outputs) =
            (Vec::new(), vec![None; code.slot_count], Vec::with_capacity(4), Vec::new());
        Self { programs, context, control, observer, current, callers, slots, inputs, outputs }
    }

    pub(crate) fn run(&mut self, args: Vec<Tensor>) -> Result<Vec<Tensor>> {
        self.current.code.args.iter().zip(args).for_each(|(&place, arg)| self.store(place, Some(arg)));
        loop {
            while let Some(step) = self.current.code.steps.get(self.current.next) {
                self.current.next += 1;
                self.control.check()?;
                self.step(step)?;
            }
            self.collect_results()?;
            let Some(caller) = self.callers.pop() else { return Ok(std::mem::take(&mut self.outputs)) };
            self.current = caller;
            self.finish(&caller.code.steps[caller.next - 1]);
        }
    }

    /// Adds to an error the node that was running and the calls that led there.
    pub(crate) fn locate(&self, mut error: Error) -> Error {
        const CALLS_SHOWN: usize = 8;
        for (depth, activation) in
            [&self.current].into_iter().chain(self.callers.iter().rev()).take(CALLS_SHOWN).enumerate()
        {
            let step = activation.code.steps.get(activation.next.wrapping_sub(1));
            let Some(label) = step.and_then(|step| activation.program.nodes.get(step.node as usize)) else { continue };
            let mut place =
                format!("{} node {:?} ({})", if depth == 0 { "at" } else { "called from" }, label.name, label.op);
            // An input that the kernel has taken cannot be described.
            if depth == 0 && !self.inputs.is_empty() && !self.inputs.contains(&Tensor::default()) {
                let described: Vec<_> = self.inputs.iter().take(8).map(Tensor::describe).collect();
                place += &format!(", inputs {}", described.join(", "));
            }
            place.extend(activation.program.function.iter().map(|name| format!(", in function {name:?}")));
            error = error.at(place);
        }
        error
    }

    #[inline(always)]
    fn is_live(&self, operand: &Operand) -> bool {
        operand.access == Access::Constant || self.slots[self.current.base + operand.place as usize].is_some()
    }

    #[inline(always)]
    fn load(&mut self, operand: &Operand) -> Option<Tensor> {
        let place = operand.place as usize;
        match operand.access {
            Access::Take => self.slots[self.current.base + place].take(),
            Access::Copy => self.slots[self.current.base + place].clone(),
            Access::Constant => Some(self.current.program.constants[place].clone()),
        }
    }

    #[inline(always)]
    fn load_value(&mut self, operand: &Operand) -> Result<Option<Tensor>> {
        match self.load(operand) {
            Some(reference) if operand.reads_variable => reference.object::<Variable>()?.read().map(Some),
            loaded => Ok(loaded),
        }
    }

    #[inline(always)]
    fn peek(&self, operand: &Operand) -> Option<&Tensor> {
        match operand.access {
            Access::Constant => Some(&self.current.program.constants[operand.place as usize]),
            _ => self.slots[self.current.base + operand.place as usize].as_ref(),
        }
    }

    /// Stores an operand's value. Here and below, tensors are swapped into place: moved by value, one is split at its
    /// one-byte tag and joined again, which stalls the processor for longer than a scalar kernel takes.
    #[inline(always)]
    fn transfer(&mut self, operand: &Operand, place: Place) -> Result<()> {
        if operand.access != Access::Take || operand.reads_variable || place == NOWHERE {
            let value = self.load_value(operand)?;
            self.store(place, value);
        } else if operand.place != place {
            let [from, to] = [operand.place, place].map(|place| self.current.base + place as usize);
            self.slots.swap(from, to);
            self.slots[from] = None;
        }
        Ok(())
    }

    #[inline(always)]
    fn release(&mut self, operand: &Operand) {
        if operand.access == Access::Take {
            self.store(operand.place, None);
        }
    }

    #[inline(always)]
    fn store(&mut self, place: Place, value: Option<Tensor>) {
        if place != NOWHERE {
            self.slots[self.current.base + place as usize] = value;
        }
    }

    /// Says whether the step is to run. If not, its inputs are released and its outputs are dead.
    #[inline(always)]
    fn admit(&mut self, step: &Step) -> bool {
        let is_live =
            step.inputs.iter().all(|input| self.is_live(input)) && step.guards.iter().all(|guard| self.is_live(guard));
        step.guards.iter().for_each(|guard| self.release(guard));
        if !is_live {
            step.inputs.iter().for_each(|input| self.release(input));
            if !matches!(step.action, Action::Exit) {
                step.outputs.iter().chain([&step.token]).for_each(|&output| self.store(output, None));
            }
        }
        is_live
    }

    #[inline(always)]
    fn gather(&mut self, operands: &[Operand]) -> Result<()> {
        for operand in operands {
            if operand.reads_variable {
                let value = self.load_value(operand)?;
                self.inputs.extend(value);
            } else if operand.access == Access::Constant {
                self.inputs.push(self.current.program.constants[operand.place as usize].clone());
            } else if let Some(value) = &mut self.slots[self.current.base + operand.place as usize] {
                if operand.access == Access::Copy {
                    self.inputs.push(value.clone());
                } else {
                    std::mem::swap(self.inputs.push_mut(Tensor::default()), value);
                    self.release(operand);
                }
            }
        }
        Ok(())
    }

    /// Moves what a step has computed into its slots.
    #[inline(always)]
    fn finish(&mut self, step: &Step) {
        for (&place, output) in step.outputs.iter().zip(&mut self.outputs).filter(|(place, _)| **place != NOWHERE) {
            std::mem::swap(self.slots[self.current.base + place as usize].get_or_insert_default(), output);
        }
        self.outputs.clear();
        if step.token != NOWHERE {
            self.store(step.token, Some(Tensor::default()));
        }
    }

    #[inline(always)]
    fn step(&mut self, step: &'a Step) -> Result<()> {
        match &step.action {
            Action::Merge => self.merge(step)?,
            Action::Clear => step.outputs.iter().for_each(|&place| self.store(place, None)),
            Action::Jump(target) => self.current.next = *target as usize,
            Action::JumpUnless(target) => {
                if !self.peek(&step.inputs[0]).map_or(Ok(false), is_true)? {
                    self.current.next = *target as usize;
                }
                self.release(&step.inputs[0]);
            }
            Action::Repeat(target) => {
                if step.inputs.iter().any(|input| self.is_live(input)) {
                    self.current.next = *target as usize;
                }
            }
            Action::Fork(count) => self.fork(*count as usize)?,
            _ if !self.admit(step) => {}
            Action::Kernel(kernel) => {
                self.gather(&step.inputs)?;
                self.compute(&**kernel, step)?;
                self.inputs.clear();
                self.finish(step);
            }
            Action::Move | Action::Exit => {
                // An output may reuse the slot of a later input, but only `Carried` outputs come in numbers.
                for (input, &place) in step.inputs.iter().zip(&step.outputs) {
                    self.transfer(input, place)?;
                }
                self.store(step.token, Some(Tensor::default()));
            }
            Action::Switch => self.switch(step)?,
            Action::Call(choice, programs) => self.call(step, *choice, programs)?,
        }
        Ok(())
    }

    #[inline(always)]
    fn compute(&mut self, kernel: &dyn Kernel, step: &Step) -> Result<()> {
        let Self { context, inputs, outputs, current, .. } = self;
        match &mut self.observer {
            None => kernel.compute(context, inputs, outputs)?,
            Some(observer) => {
                let position = self.callers.is_empty().then_some(current.next - 1);
                let run =
                    &mut |inputs: &mut [Tensor], outputs: &mut Vec<Tensor>| kernel.compute(context, inputs, outputs);
                observer.kernel(current.program, step, position, inputs, outputs, run)?;
            }
        }
        check_output_count(outputs, step)
    }

    fn switch(&mut self, step: &Step) -> Result<()> {
        let (data, selector) = (&step.inputs[0], &step.inputs[1]);
        let choose = |selector: &Tensor| {
            require!(
                selector.rank() == 0,
                "The second input must be a scalar, but it has shape {:?}",
                selector.shape()
            );
            match selector.dtype() {
                DType::Bool => selector.item::<bool>().map(usize::from),
                _ => branch(selector, step.outputs.len()),
            }
        };
        let taken = step.outputs[match self.peek(selector) {
            Some(reference) if selector.reads_variable => choose(&reference.object::<Variable>()?.read()?)?,
            Some(value) => choose(value)?,
            None => return Err(error!(Internal, "a Switch ran without its selector")),
        }];
        self.transfer(data, taken)?;
        // An output may have been given the slot of an input.
        if selector.place != taken {
            self.release(selector);
        }
        step.outputs.iter().filter(|&&place| place != taken).for_each(|&place| self.store(place, None));
        self.store(step.token, Some(Tensor::default()));
        Ok(())
    }

    fn merge(&mut self, step: &Step) -> Result<()> {
        let first = step.inputs.iter().position(|input| self.is_live(input));
        match first {
            Some(index) => self.transfer(&step.inputs[index], step.outputs[0])?,
            None => self.store(step.outputs[0], None),
        }
        step.inputs.iter().filter(|input| input.place != step.outputs[0]).for_each(|input| self.release(input));
        if step.outputs[1] != NOWHERE {
            self.store(step.outputs[1], first.map(|index| Tensor::scalar(index as i32)));
        }
        Ok(())
    }

    fn call(&mut self, step: &Step, choice: Choice, programs: &[u32]) -> Result<()> {
        let (selector, args) = step.inputs.split_at(usize::from(choice != Choice::Only));
        let chosen = match selector.first().map_or(Ok(None), |selector| self.load_value(selector))? {
            Some(condition) if choice == Choice::If => usize::from(!is_true(&condition)?),
            Some(index) => branch(&index, programs.len())?,
            None => 0,
        };
        let program = &self.programs[programs[chosen] as usize];
        if self.callers.len() >= MAX_CALL_DEPTH {
            let name = program.function.as_deref().unwrap_or_default();
            return Err(error!(
                ResourceExhausted,
                "recursion of {name:?} passes the depth limit of {MAX_CALL_DEPTH} calls"
            ));
        }
        let base = self.current.base + self.current.code.slot_count;
        if self.slots.len() < base + program.code.slot_count {
            self.slots.resize(base + program.code.slot_count, None);
        }
        for (arg, &place) in args.iter().zip(&program.code.args) {
            match place {
                NOWHERE => self.release(arg),
                _ => self.slots[base + place as usize] = self.load_value(arg)?,
            }
        }
        self.callers
            .push(std::mem::replace(&mut self.current, Activation { program, code: &program.code, next: 0, base }));
        Ok(())
    }

    fn collect_results(&mut self) -> Result<()> {
        let Activation { program, code, base, .. } = self.current;
        self.current.next = 0;
        for (result, name) in code.results.iter().zip(&program.result_names) {
            let value = self.load_value(result)?;
            self.outputs.push(
                value
                    .ok_or_else(|| invalid_argument!("{name:?} has no value: it is in a branch that was not taken"))?,
            );
        }
        // Whatever was never taken would otherwise keep its memory, and keep others from writing in place.
        self.slots[base..][..code.slot_count].iter_mut().filter(|slot| slot.is_some()).for_each(|slot| *slot = None);
        Ok(())
    }

    fn fork(&mut self, count: usize) -> Result<()> {
        let steps = &self.current.code.steps[self.current.next..][..count];
        let mut jobs = Vec::with_capacity(count);
        for step in steps {
            self.gather(&step.inputs)?;
            jobs.push(Mutex::new((std::mem::take(&mut self.inputs), Vec::new(), Ok(()))));
        }
        let context = self.context;
        context.parallel.for_each(count, &|index| {
            if let Action::Kernel(kernel) = &steps[index].action {
                let (inputs, outputs, result) = &mut *jobs[index].lock().unwrap_or_else(PoisonError::into_inner);
                *result =
                    kernel.compute(&context, inputs, outputs).and_then(|()| check_output_count(outputs, &steps[index]));
            }
        });
        for (step, job) in steps.iter().zip(jobs) {
            self.current.next += 1;
            let result;
            (self.inputs, self.outputs, result) = job.into_inner().unwrap_or_else(PoisonError::into_inner);
            result?;
            self.inputs.clear();
            self.finish(step);
        }
        Ok(())
    }
}

#[inline(always)]
fn check_output_count(outputs: &[Tensor], step: &Step) -> Result<()> {
    if outputs.len() == step.outputs.len() {
        return Ok(());
    }
    Err(error!(Internal, "the kernel gave {} outputs, not {}", outputs.len(), step.outputs.len()))
}

/// An index out of range takes the last branch.
fn branch(index: &Tensor, count: usize) -> Result<usize> {
    require!(index.rank() == 0, "the branch index must be a scalar, but it has shape {:?}", index.shape());
    Ok(usize::try_from(index.to_i64()?).unwrap_or(usize::MAX).min(count - 1))
}

/// A scalar is true unless it is zero or empty text; any other tensor is true if it has elements.
pub(crate) fn is_true(condition: &Tensor) -> Result<bool> {
    match condition.dtype() {
        _ if condition.rank() > 0 => Ok(!condition.is_empty()),
        DType::Bool => condition.item(),
        DType::String => Ok(!condition.item::<Bytes>()?.is_empty()),
        _ => Ok(condition.to_f64s()?[0] != 0.0),
    }
}
