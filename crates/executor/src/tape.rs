//! Shortcuts through scalar arithmetic, which keep their values in registers and not in slots.
//!
//! The steps that a tape stands for stay in the code. A tape changes nothing unless all that it reads is a word and
//! all its operations succeed; otherwise those steps run, and see to tensors, deadness and errors.

use std::collections::BTreeMap;

use tfgraph_graph_ir::DType;
use tfgraph_kernels::ScalarForm;

use crate::code::{Access, Action, Code, NOWHERE, Operand, Place, Step};
use crate::slot::Slot;

/// A shorter run gains nothing.
const FEWEST_STEPS: usize = 3;
/// Keeps the registers in the first cache, and their numbers small.
const MOST_STEPS: usize = 256;
const MOST_OPERANDS: usize = 16;

pub(crate) type Word = (DType, u64);

/// The registers hold the constants, then what is read, then the result of each operation.
#[derive(Clone)]
pub(crate) struct Tape {
    pub(crate) steps: usize,
    constants: Box<[Word]>,
    reads: Box<[Place]>,
    operations: Box<[(ScalarForm, [u16; 2])]>,
    /// Each place that changes, with its register unless it ends up empty.
    writes: Box<[(Place, Option<u16>)]>,
}

impl Tape {
    /// Fills the registers, and says whether it could.
    #[inline(always)]
    pub(crate) fn run<'a>(&self, registers: &mut Vec<Word>, read: impl Fn(Place) -> &'a Slot) -> bool {
        let len = self.constants.len() + self.reads.len() + self.operations.len();
        if registers.len() < len {
            registers.resize(len, (DType::Bool, 0));
        }
        let (registers, mut next) = (&mut registers[..], self.constants.len());
        for &place in &self.reads {
            let &Slot::Word(dtype, word) = read(place) else { return false };
            registers[next] = (dtype, word);
            next += 1;
        }
        registers.iter_mut().zip(&self.constants).for_each(|(register, constant)| *register = *constant);
        for &(ref form, [first, second]) in &self.operations {
            let ((dtype, a), (_, b)) = (registers[usize::from(first)], registers[usize::from(second)]);
            let Some(result) = form.apply(dtype, a, b) else { return false };
            registers[next] = result;
            next += 1;
        }
        true
    }

    /// After a [`run`](Self::run): each place that changes, with its new value.
    #[inline(always)]
    pub(crate) fn writes(&self, registers: &[Word]) -> impl Iterator<Item = (Place, Option<Word>)> {
        self.writes.iter().map(|&(place, register)| (place, register.map(|register| registers[usize::from(register)])))
    }

    /// For a function that is only scalar arithmetic. Its places are the numbers of its arguments and results.
    pub(crate) fn of_function(code: &Code, constants: &[Slot]) -> Option<Self> {
        let is_plain = |result: &Operand| may_be_word(result, constants);
        let fits = code.steps.len() <= MOST_STEPS && code.results.len() <= MOST_OPERANDS;
        if !fits || !code.steps.iter().all(|step| is_scalar(step, constants)) || !code.results.iter().all(is_plain) {
            return None;
        }
        let mut recorder = Recorder::new(constants);
        code.steps.iter().for_each(|step| recorder.step(step));
        let results: Vec<_> =
            (0..).zip(&code.results).map(|(index, result)| (index, Some(recorder.read(result)))).collect();
        for place in &mut recorder.reads {
            *place = code.args.iter().position(|arg| arg == place)? as Place;
        }
        Some(recorder.finish(code.steps.len(), results))
    }
}

/// Gives a tape to the first step of each run of scalar arithmetic.
pub(crate) fn add_tapes(code: &mut Code, constants: &[Slot]) {
    let runs = code.steps.chunk_by_mut(|a, b| is_scalar(a, constants) && is_scalar(b, constants));
    for run in runs.flat_map(|run| run.chunks_mut(MOST_STEPS)).filter(|run| run.len() >= FEWEST_STEPS) {
        let mut recorder = Recorder::new(constants);
        run.iter().for_each(|step| recorder.step(step));
        let writes = std::mem::take(&mut recorder.written).into_iter().collect();
        let first = std::mem::replace(&mut run[0].action, Action::Clear);
        run[0].action = Action::Tape(Box::new((recorder.finish(run.len(), writes), first)));
    }
}

fn may_be_word(operand: &Operand, constants: &[Slot]) -> bool {
    !operand.reads_variable
        && (operand.access != Access::Constant || matches!(constants[operand.place as usize], Slot::Word(..)))
}

fn is_scalar(step: &Step, constants: &[Slot]) -> bool {
    let computes = match step.action {
        Action::Kernel(_, Some(_)) => !step.inputs.is_empty() && step.outputs.len() == 1,
        Action::Move => step.inputs.len() == step.outputs.len(),
        _ => false,
    };
    computes
        && step.inputs.len() + step.guards.len() <= MOST_OPERANDS
        && step.inputs.iter().chain(&step.guards).all(|operand| may_be_word(operand, constants))
}

/// A register, by its number among those of its kind.
#[derive(Clone, Copy)]
enum Register {
    Constant(usize),
    Read(usize),
    Result(usize),
}

/// Follows steps as the interpreter would run them if every operand were a word.
struct Recorder<'a> {
    program_constants: &'a [Slot],
    constants: Vec<Word>,
    reads: Vec<Place>,
    operations: Vec<(ScalarForm, [Register; 2])>,
    written: BTreeMap<Place, Option<Register>>,
}

impl<'a> Recorder<'a> {
    fn new(program_constants: &'a [Slot]) -> Self {
        let (constants, reads, operations, written) = Default::default();
        Self { program_constants, constants, reads, operations, written }
    }

    fn constant(&mut self, slot: &Slot) -> Register {
        let &Slot::Word(dtype, word) = slot else { unreachable!("only steps on words are recorded") };
        Register::Constant(position_or_push(&mut self.constants, (dtype, word)))
    }

    fn read(&mut self, operand: &Operand) -> Register {
        if operand.access == Access::Constant {
            return self.constant(&self.program_constants[operand.place as usize]);
        }
        let written = self.written.get(&operand.place).copied().flatten();
        let register = written.unwrap_or_else(|| Register::Read(position_or_push(&mut self.reads, operand.place)));
        if operand.access == Access::Take {
            self.written.insert(operand.place, None);
        }
        register
    }

    fn write(&mut self, place: Place, register: Register) {
        if place != NOWHERE {
            self.written.insert(place, Some(register));
        }
    }

    fn step(&mut self, step: &Step) {
        // A guard that is a word is live.
        step.guards.iter().for_each(|guard| _ = self.read(guard));
        if let Action::Kernel(_, Some(form)) = step.action {
            let operands: Vec<_> = step.inputs.iter().map(|input| self.read(input)).collect();
            // A form of one input is given it twice.
            let others = &operands[usize::from(operands.len() > 1)..];
            let result = others.iter().fold(operands[0], |so_far, &next| {
                self.operations.push((form, [so_far, next]));
                Register::Result(self.operations.len() - 1)
            });
            self.write(step.outputs[0], result);
        } else {
            for (input, &place) in step.inputs.iter().zip(&step.outputs) {
                let register = self.read(input);
                self.write(place, register);
            }
        }
        if step.token != NOWHERE {
            let token = self.constant(&Slot::TOKEN);
            self.write(step.token, token);
        }
    }

    fn finish(self, steps: usize, writes: Vec<(Place, Option<Register>)>) -> Tape {
        let (first_read, first_result) = (self.constants.len(), self.constants.len() + self.reads.len());
        let number = |register| match register {
            Register::Constant(index) => index as u16,
            Register::Read(index) => (first_read + index) as u16,
            Register::Result(index) => (first_result + index) as u16,
        };
        Tape {
            steps,
            constants: self.constants.into(),
            reads: self.reads.into(),
            operations: self.operations.into_iter().map(|(form, operands)| (form, operands.map(number))).collect(),
            writes: writes.into_iter().map(|(place, register)| (place, register.map(number))).collect(),
        }
    }
}

fn position_or_push<T: PartialEq>(items: &mut Vec<T>, item: T) -> usize {
    items.iter().position(|other| *other == item).unwrap_or_else(|| {
        items.push(item);
        items.len() - 1
    })
}
