//! The interpreter of a plan's code.

use std::sync::{Mutex, PoisonError};

use tfgraph_graph_ir::{Bytes, DType, Error, Name, Result, Tensor, error, require};
use tfgraph_kernels::{Context, Kernel, ScalarForm, Variable};

use crate::code::{Access, Action, Choice, Code, Label, NOWHERE, Operand, Place, Program, Step};
use crate::plan::{MAX_CALL_DEPTH, RunControl};
use crate::slot::Slot;
use crate::spread::{Runner, Spread};
use crate::tape::{Tape, Word};

/// Watches the kernels of a run.
pub(crate) trait Observer {
    /// Must call `run` once.
    fn kernel(
        &mut self,
        at: Position<'_>,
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

impl<'a> Activation<'a> {
    /// The node of the step that is running.
    fn label(&self) -> &'a Label {
        &self.program.nodes[self.code.steps[self.next - 1].node as usize]
    }
}

/// Where a kernel runs.
#[derive(Clone, Copy)]
pub(crate) struct Position<'a> {
    current: Activation<'a>,
    callers: &'a [Activation<'a>],
}

impl<'a> Position<'a> {
    pub(crate) fn label(&self) -> &'a Label {
        self.current.label()
    }

    /// The step's index in the code of the main program, if that is where it is.
    pub(crate) fn in_main(&self) -> Option<usize> {
        self.callers.is_empty().then_some(self.current.next - 1)
    }

    /// The node's name after those of the nodes that called it, as inlining would spell it.
    pub(crate) fn path(&self) -> Name {
        if self.callers.is_empty() {
            return self.label().name.clone();
        }
        let names: Vec<&str> = self.callers.iter().chain([&self.current]).map(|each| &*each.label().name).collect();
        names.join("/").into()
    }
}

pub(crate) struct Machine<'a> {
    programs: &'a [Program],
    context: Context<'a>,
    control: &'a RunControl,
    observer: Option<&'a mut dyn Observer>,
    /// A machine within a task starts no others, since each takes native stack.
    is_within_task: bool,
    current: Activation<'a>,
    callers: Vec<Activation<'a>>,
    slots: Vec<Slot>,
    registers: Vec<Word>,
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
        Self {
            programs,
            context,
            control,
            observer,
            is_within_task: false,
            current: Activation { program: &programs[0], code, next: 0, base: 0 },
            callers: Vec::new(),
            slots: vec![Slot::Dead; code.slot_count],
            registers: Vec::new(),
            inputs: Vec::with_capacity(4),
            outputs: Vec::new(),
        }
    }

    /// A machine for one call of a function, beside the one that runs the plan.
    pub(crate) fn within_task(Runner { programs, context, control }: Runner<'a>, program: u32) -> Self {
        let program = &programs[program as usize];
        let mut machine = Self::new(programs, &program.code, context, control, None);
        machine.current.program = program;
        machine.is_within_task = true;
        machine
    }

    pub(crate) fn run(&mut self, args: Vec<Tensor>) -> Result<Vec<Tensor>> {
        self.control.check()?;
        self.current.code.args.iter().zip(args).for_each(|(&place, arg)| self.store(place, arg));
        loop {
            while let Some(step) = self.current.code.steps.get(self.current.next) {
                self.current.next += 1;
                self.step(step)?;
            }
            let Some(&caller) = self.callers.last() else { break };
            let call = &caller.code.steps[caller.next - 1];
            self.end(|machine, index, result| machine.transfer(result, caller.base, call.outputs[index]))?;
            self.callers.pop();
            self.current = caller;
            self.mark_live(call);
        }
        let mut results = Vec::with_capacity(self.current.code.results.len());
        self.end(|machine, _, result| machine.load(result).map(|value| results.extend(value)))?;
        Ok(results)
    }

    /// Adds to an error the node that was running and the calls that led there.
    pub(crate) fn locate(&self, mut error: Error) -> Error {
        const CALLS_SHOWN: usize = 8;
        let innermost_first = [&self.current].into_iter().chain(self.callers.iter().rev());
        for (depth, activation) in innermost_first.take(CALLS_SHOWN).enumerate() {
            let step = activation.code.steps.get(activation.next.wrapping_sub(1));
            let Some(label) = step.and_then(|step| activation.program.nodes.get(step.node as usize)) else { continue };

            let relation = if depth == 0 { "at" } else { "called from" };
            let mut place = format!("{relation} node {:?} ({})", label.name, label.op);
            // An input that the kernel has taken cannot be described.
            if depth == 0 && !self.inputs.is_empty() && !self.inputs.contains(&Tensor::default()) {
                let described: Vec<_> = self.inputs.iter().take(8).map(Tensor::describe).collect();
                place += &format!(", inputs {}", described.join(", "));
            }
            if let Some(name) = &activation.program.function {
                place += &format!(", in function {name:?}");
            }
            error = error.at(place);
        }
        error
    }

    #[inline(always)]
    fn slot(&mut self, place: Place) -> &mut Slot {
        &mut self.slots[self.current.base + place as usize]
    }

    #[inline(always)]
    fn peek(&self, operand: &Operand) -> &Slot {
        match operand.access {
            Access::Constant => &self.current.program.constants[operand.place as usize],
            _ => &self.slots[self.current.base + operand.place as usize],
        }
    }

    #[inline(always)]
    fn load(&mut self, operand: &Operand) -> Result<Option<Tensor>> {
        let loaded = match operand.access {
            Access::Take => self.slot(operand.place).take_tensor(),
            _ => self.peek(operand).to_tensor(),
        };
        match loaded {
            Some(reference) if operand.reads_variable => reference.object::<Variable>()?.read().map(Some),
            loaded => Ok(loaded),
        }
    }

    /// Stores an operand's value at a place of the activation whose first slot is `base`.
    #[inline(always)]
    fn transfer(&mut self, operand: &Operand, base: usize, place: Place) -> Result<()> {
        if place == NOWHERE {
            self.release(operand);
        } else if let &Slot::Word(dtype, word) = self.peek(operand) {
            self.release(operand);
            self.slots[base + place as usize].set_word(dtype, word);
        } else {
            self.transfer_tensor(operand, base + place as usize)?;
        }
        Ok(())
    }

    #[inline(never)]
    fn transfer_tensor(&mut self, operand: &Operand, to: usize) -> Result<()> {
        self.slots[to] = match operand.access {
            _ if operand.reads_variable => self.load(operand)?.map_or(Slot::Dead, Slot::from),
            Access::Take => std::mem::take(self.slot(operand.place)),
            _ => self.peek(operand).clone(),
        };
        Ok(())
    }

    #[inline(always)]
    fn release(&mut self, operand: &Operand) {
        if operand.access == Access::Take {
            self.slot(operand.place).clear();
        }
    }

    #[inline(always)]
    fn clear(&mut self, place: Place) {
        if place != NOWHERE {
            self.slot(place).clear();
        }
    }

    #[inline(always)]
    fn store(&mut self, place: Place, value: Tensor) {
        if place != NOWHERE {
            *self.slot(place) = value.into();
        }
    }

    #[inline(always)]
    fn mark_live(&mut self, step: &Step) {
        if step.token != NOWHERE {
            *self.slot(step.token) = Slot::TOKEN;
        }
    }

    /// Says whether the step is to run. If not, its inputs are released and its outputs are dead.
    #[inline(always)]
    fn admit(&mut self, step: &Step) -> bool {
        let mut is_live = step.inputs.iter().all(|input| self.peek(input).is_live());
        for guard in &step.guards {
            is_live &= self.peek(guard).is_live();
            self.release(guard);
        }
        if !is_live {
            step.inputs.iter().for_each(|input| self.release(input));
            if !matches!(step.action, Action::Exit) {
                step.outputs.iter().for_each(|&output| self.clear(output));
                self.clear(step.token);
            }
        }
        is_live
    }

    #[inline(always)]
    fn gather(&mut self, operands: &[Operand]) -> Result<()> {
        for operand in operands {
            if let Some(value) = self.load(operand)? {
                self.inputs.push(value);
            }
        }
        Ok(())
    }

    /// Moves what a step has computed into its slots.
    #[inline(always)]
    fn finish(&mut self, step: &Step) {
        for &place in step.outputs.iter().rev() {
            if let Some(output) = self.outputs.pop() {
                self.store(place, output);
            }
        }
        self.mark_live(step);
    }

    /// Runs a step without its kernel if it is live and its inputs are words, and says whether it did.
    #[inline(always)]
    fn step_on_words(&mut self, step: &Step, form: &ScalarForm) -> bool {
        let ([first @ second] | [first, second], &[place]) = (&step.inputs[..], &step.outputs[..]) else {
            return false;
        };
        let (&Slot::Word(dtype, a), &Slot::Word(_, b)) = (self.peek(first), self.peek(second)) else { return false };
        if self.observer.is_some() || !step.guards.iter().all(|guard| self.peek(guard).is_live()) {
            return false;
        }
        let Some((dtype, word)) = form.apply(dtype, a, b) else { return false };
        self.release(first);
        self.release(second);
        step.guards.iter().for_each(|guard| self.release(guard));
        if place != NOWHERE {
            self.slot(place).set_word(dtype, word);
        }
        self.mark_live(step);
        true
    }

    /// Takes the shortcut through the next steps, and says whether it could.
    #[inline(always)]
    fn run_tape(&mut self, tape: &Tape) -> bool {
        let slots = &mut self.slots[self.current.base..];
        if self.observer.is_some() || !tape.run(&mut self.registers, |place| &slots[place as usize]) {
            return false;
        }
        for (place, value) in tape.writes(&self.registers) {
            match value {
                Some((dtype, word)) => slots[place as usize].set_word(dtype, word),
                None => slots[place as usize].clear(),
            }
        }
        self.current.next += tape.steps - 1;
        true
    }

    /// Takes the shortcut through a whole call, and says whether it could.
    #[inline(always)]
    fn call_tape(&mut self, tape: &Tape, step: &Step, args: &[Operand]) -> bool {
        let mut registers = std::mem::take(&mut self.registers);
        let is_open = self.observer.is_none() && tape.run(&mut registers, |arg| self.peek(&args[arg as usize]));
        if is_open {
            args.iter().for_each(|arg| self.release(arg));
            for (&place, (_, result)) in step.outputs.iter().zip(tape.writes(&registers)) {
                if let Some((dtype, word)) = result.filter(|_| place != NOWHERE) {
                    self.slot(place).set_word(dtype, word);
                }
            }
            self.mark_live(step);
        }
        self.registers = registers;
        is_open
    }

    /// Every loop passes here, so no run goes on unchecked for long.
    #[inline(always)]
    fn jump(&mut self, target: u32) -> Result<()> {
        self.control.check()?;
        self.current.next = target as usize;
        Ok(())
    }

    #[inline(always)]
    fn step(&mut self, step: &'a Step) -> Result<()> {
        let action = match &step.action {
            Action::Tape(shortcut) if self.run_tape(&shortcut.0) => return Ok(()),
            Action::Tape(shortcut) => &shortcut.1,
            action => action,
        };
        match action {
            Action::Tape(_) => unreachable!("a step has one tape at most"),
            Action::Kernel(_, Some(form)) if self.step_on_words(step, form) => {}
            Action::Merge => self.merge(step)?,
            Action::Clear => step.outputs.iter().for_each(|&place| self.clear(place)),
            Action::Jump(target) => self.jump(*target)?,
            Action::JumpUnless(target) => {
                if !self.holds(&step.inputs[0])? {
                    self.current.next = *target as usize;
                }
            }
            Action::Repeat(target) => {
                if step.inputs.iter().any(|input| self.peek(input).is_live()) {
                    self.jump(*target)?;
                }
            }
            Action::Fork(count) => self.fork(*count as usize)?,
            _ if !self.admit(step) => {}
            Action::Kernel(kernel, _) => self.run_kernel(&**kernel, step)?,
            Action::Move | Action::Exit => {
                // An output may reuse the slot of a later input, but only `Carried` outputs come in numbers.
                for (input, &place) in step.inputs.iter().zip(&step.outputs) {
                    self.transfer(input, self.current.base, place)?;
                }
                self.mark_live(step);
            }
            Action::Spread(spread) => self.spread(spread, step)?,
            Action::Switch => self.switch(step)?,
            Action::Call(choice, programs) => self.call(step, *choice, programs)?,
        }
        Ok(())
    }

    /// Reads a condition. A dead one is false.
    #[inline(always)]
    fn holds(&mut self, condition: &Operand) -> Result<bool> {
        if let &Slot::Word(DType::Bool, word) = self.peek(condition) {
            self.release(condition);
            return Ok(word.to_ne_bytes()[0] != 0);
        }
        self.load(condition)?.as_ref().map_or(Ok(false), is_true)
    }

    #[inline(never)]
    fn run_kernel(&mut self, kernel: &dyn Kernel, step: &Step) -> Result<()> {
        self.control.check()?;
        self.gather(&step.inputs)?;
        self.compute(kernel, step)?;
        self.inputs.clear();
        self.finish(step);
        Ok(())
    }

    #[inline(always)]
    fn compute(&mut self, kernel: &dyn Kernel, step: &Step) -> Result<()> {
        let Self { context, inputs, outputs, current, .. } = self;
        match &mut self.observer {
            None => kernel.compute(context, inputs, outputs)?,
            Some(observer) => {
                let at = Position { current: *current, callers: &self.callers };
                let run =
                    &mut |inputs: &mut [Tensor], outputs: &mut Vec<Tensor>| kernel.compute(context, inputs, outputs);
                observer.kernel(at, inputs, outputs, run)?;
            }
        }
        accept_outputs(context, outputs, step)
    }

    #[inline(always)]
    fn switch(&mut self, step: &Step) -> Result<()> {
        let (data, selector) = (&step.inputs[0], &step.inputs[1]);
        let taken = step.outputs[match self.peek(selector) {
            &Slot::Word(DType::Bool, word) => usize::from(word.to_ne_bytes()[0]),
            _ => self.selected_port(selector, step.outputs.len())?,
        }];
        self.transfer(data, self.current.base, taken)?;
        // An output may have been given the slot of an input.
        if selector.place != taken {
            self.release(selector);
        }
        step.outputs.iter().filter(|&&place| place != taken).for_each(|&place| self.clear(place));
        self.mark_live(step);
        Ok(())
    }

    #[inline(never)]
    fn selected_port(&mut self, selector: &Operand, count: usize) -> Result<usize> {
        let access = if selector.access == Access::Take { Access::Copy } else { selector.access };
        let value = self.load(&Operand { access, ..*selector })?.unwrap_or_default();
        require!(value.rank() == 0, "The second input must be a scalar, but it has shape {:?}", value.shape());
        if value.dtype() == DType::Bool { value.item::<bool>().map(usize::from) } else { branch(&value, count) }
    }

    #[inline(always)]
    fn merge(&mut self, step: &Step) -> Result<()> {
        let (inputs, [output, index_output]) = (&step.inputs[..], [step.outputs[0], step.outputs[1]]);
        let first = inputs.iter().position(|input| self.peek(input).is_live());
        match first {
            Some(index) => self.transfer(&inputs[index], self.current.base, output)?,
            None => self.clear(output),
        }
        inputs.iter().filter(|input| input.place != output).for_each(|input| self.release(input));
        match first {
            Some(index) if index_output != NOWHERE => self.store(index_output, Tensor::scalar(index as i32)),
            _ => self.clear(index_output),
        }
        Ok(())
    }

    fn call(&mut self, step: &Step, choice: Choice, programs: &[u32]) -> Result<()> {
        self.control.check()?;
        let chosen = match choice {
            Choice::Only => 0,
            Choice::If => usize::from(!self.holds(&step.inputs[0])?),
            Choice::Case => branch(&self.load(&step.inputs[0])?.unwrap_or_default(), programs.len())?,
        };
        let program = &self.programs[programs[chosen] as usize];
        let args = &step.inputs[usize::from(choice != Choice::Only)..];
        if program.tape.as_ref().is_some_and(|tape| self.call_tape(tape, step, args)) {
            return Ok(());
        }
        if self.callers.len() >= MAX_CALL_DEPTH {
            let name = program.function.as_deref().unwrap_or_default();
            return Err(error!(
                ResourceExhausted,
                "recursion of {name:?} passes the depth limit of {MAX_CALL_DEPTH} calls"
            ));
        }
        let base = self.current.base + self.current.code.slot_count;
        if self.slots.len() < base + program.code.slot_count {
            self.slots.resize(base + program.code.slot_count, Slot::Dead);
        }
        for (arg, &place) in args.iter().zip(&program.code.args) {
            self.transfer(arg, base, place)?;
        }
        self.callers
            .push(std::mem::replace(&mut self.current, Activation { program, code: &program.code, next: 0, base }));
        Ok(())
    }

    /// Calls `deliver` with each result of the program that has just ended, and then empties its slots.
    #[inline(always)]
    fn end(&mut self, mut deliver: impl FnMut(&mut Self, usize, &Operand) -> Result<()>) -> Result<()> {
        let Activation { program, code, base, .. } = self.current;
        self.current.next = 0;
        for (index, result) in code.results.iter().enumerate() {
            let is_live = self.peek(result).is_live();
            require!(is_live, "{:?} has no value: it is in a branch that was not taken", program.result_names[index]);
            deliver(self, index, result)?;
        }
        // Whatever was never taken would otherwise keep its memory, and keep others from writing in place.
        self.slots[base..][..code.slot_count].iter_mut().for_each(Slot::clear);
        Ok(())
    }

    #[inline(never)]
    fn spread(&mut self, spread: &Spread, step: &Step) -> Result<()> {
        if self.observer.is_some() || self.is_within_task || !spread.is_due() {
            return Ok(());
        }
        self.gather(&step.inputs)?;
        let runner = Runner { programs: self.programs, context: self.context, control: self.control };
        spread.run(runner, &mut self.inputs)?;
        std::mem::swap(&mut self.inputs, &mut self.outputs);
        self.finish(step);
        Ok(())
    }

    fn fork(&mut self, count: usize) -> Result<()> {
        self.control.check()?;
        let steps = &self.current.code.steps[self.current.next..][..count];
        let mut jobs = Vec::with_capacity(count);
        for step in steps {
            self.gather(&step.inputs)?;
            jobs.push(Mutex::new((std::mem::take(&mut self.inputs), Vec::new(), Ok(()))));
        }
        let context = self.context;
        context.parallel.for_each(count, &|index| {
            if let Action::Kernel(kernel, _) = &steps[index].action {
                let (inputs, outputs, result) = &mut *jobs[index].lock().unwrap_or_else(PoisonError::into_inner);
                *result = kernel
                    .compute(&context, inputs, outputs)
                    .and_then(|()| accept_outputs(&context, outputs, &steps[index]));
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

/// Checks the number of a kernel's outputs, and counts the string tensors that it built from vectors.
#[inline(always)]
fn accept_outputs(context: &Context<'_>, outputs: &mut [Tensor], step: &Step) -> Result<()> {
    if outputs.len() != step.outputs.len() {
        return Err(error!(Internal, "the kernel gave {} outputs, not {}", outputs.len(), step.outputs.len()));
    }
    outputs.iter_mut().try_for_each(|output| output.count_strings(context.environment.buffers()))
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
