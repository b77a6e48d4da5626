//! The instructions of a plan, and the assignment of values to slots.

use std::sync::Arc;

use smallvec::SmallVec;
use tfgraph_graph_ir::{Name, Tensor};
use tfgraph_kernels::{Kernel, ScalarForm};

use crate::slot::Slot;
use crate::spread::Spread;
use crate::tape::Tape;

/// Before [`Draft::link`], a value; after it, the slot that holds the value.
pub(crate) type Place = u32;

/// Where an output that nothing reads goes.
pub(crate) const NOWHERE: Place = Place::MAX;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Access {
    Constant,
    Copy,
    /// The last use: the slot is left empty, so the reader may own the memory alone.
    Take,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Operand {
    /// An index into the constants if the access is [`Access::Constant`].
    pub(crate) place: Place,
    pub(crate) access: Access,
    /// The place holds a reference to a variable, whose present value is wanted.
    pub(crate) reads_variable: bool,
}

impl Operand {
    pub(crate) fn of(place: Place) -> Self {
        Self { place, access: Access::Copy, reads_variable: false }
    }
}

/// How a call picks among its functions, by its first input.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Choice {
    Only,
    If,
    Case,
}

#[derive(Clone)]
pub(crate) enum Action {
    Kernel(Arc<dyn Kernel>, Option<ScalarForm>),
    /// Outputs are the inputs.
    Move,
    /// As `Move`, but dead inputs leave the output as it is.
    Exit,
    Switch,
    Merge,
    /// Indices of programs.
    Call(Choice, Box<[u32]>),
    /// Empties the outputs.
    Clear,
    Jump(u32),
    /// Jumps if the input is dead or false.
    JumpUnless(u32),
    /// Jumps if any input is live, and leaves them all in place.
    Repeat(u32),
    /// The next steps, this many, are independent kernels.
    Fork(u32),
    /// Takes the variables of a loop, which are its inputs and its outputs, some iterations on.
    Spread(Arc<Spread>),
    /// A shortcut through this step and the next ones, and the step's own action for when that is closed.
    Tape(Box<(Tape, Action)>),
}

/// A step runs only if all its inputs and guards are live. Otherwise its outputs and token are dead.
#[derive(Clone)]
pub(crate) struct Step {
    pub(crate) action: Action,
    pub(crate) inputs: SmallVec<[Operand; 2]>,
    /// Sources of control edges that may be dead.
    pub(crate) guards: SmallVec<[Operand; 2]>,
    pub(crate) outputs: SmallVec<[Place; 4]>,
    /// Holds an empty tensor if the step ran, for the guards of others.
    pub(crate) token: Place,
    /// An index into [`Program::nodes`].
    pub(crate) node: u32,
}

/// How long a value's slot is its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Lifetime {
    /// From the step that writes it to its last use.
    Local,
    /// Always, as it crosses a jump. Its last use takes it.
    Carried,
    /// Always, and every iteration reads it.
    Invariant,
}

/// Code over values, which can still be reordered.
#[derive(Clone, Default)]
pub(crate) struct Draft {
    pub(crate) steps: Vec<Step>,
    pub(crate) lifetimes: Vec<Lifetime>,
    pub(crate) args: Vec<Place>,
    pub(crate) results: Vec<Operand>,
}

/// Code over slots.
pub(crate) struct Code {
    pub(crate) steps: Vec<Step>,
    pub(crate) slot_count: usize,
    pub(crate) args: Vec<Place>,
    pub(crate) results: Vec<Operand>,
}

/// A node as errors and profiles name it.
pub(crate) struct Label {
    pub(crate) name: Name,
    pub(crate) op: &'static str,
}

/// The main graph or one function, compiled.
pub(crate) struct Program {
    /// The function's name; none for the main graph.
    pub(crate) function: Option<Name>,
    pub(crate) code: Code,
    pub(crate) constants: Vec<Slot>,
    /// Views of the weights among the constants, so that other plans find them.
    pub(crate) _weights: Vec<Tensor>,
    /// A shortcut through the whole call.
    pub(crate) tape: Option<Tape>,
    pub(crate) nodes: Vec<Label>,
    /// The tensor that each result returns.
    pub(crate) result_names: Vec<String>,
}

impl Draft {
    /// Marks last uses, and gives values slots; the slot freed last, being in cache, is used first.
    pub(crate) fn link(mut self) -> Code {
        let mut is_read = vec![false; self.lifetimes.len()];
        let mut mark = |operand: &mut Operand| {
            if operand.access != Access::Constant {
                let is_last = !std::mem::replace(&mut is_read[operand.place as usize], true);
                if is_last && self.lifetimes[operand.place as usize] != Lifetime::Invariant {
                    operand.access = Access::Take;
                }
            }
        };
        self.results.iter_mut().rev().for_each(&mut mark);
        for step in self.steps.iter_mut().rev().filter(|step| !matches!(step.action, Action::Repeat(_))) {
            step.inputs.iter_mut().rev().chain(step.guards.iter_mut().rev()).for_each(&mut mark);
        }

        let mut slots = Slots {
            of_value: vec![NOWHERE; is_read.len()],
            lifetimes: self.lifetimes,
            is_read,
            free: Vec::new(),
            count: 0,
        };
        self.args.iter_mut().for_each(|arg| slots.write(arg));
        for step in &mut self.steps {
            step.guards.iter_mut().chain(&mut step.inputs).for_each(|operand| slots.read(operand));
            step.outputs.iter_mut().chain([&mut step.token]).for_each(|output| slots.write(output));
        }
        self.results.iter_mut().for_each(|result| slots.read(result));
        Code { steps: self.steps, slot_count: slots.count as usize, args: self.args, results: self.results }
    }
}

struct Slots {
    of_value: Vec<Place>,
    lifetimes: Vec<Lifetime>,
    is_read: Vec<bool>,
    free: Vec<Place>,
    count: Place,
}

impl Slots {
    fn slot(&mut self, value: usize) -> Place {
        if self.of_value[value] == NOWHERE {
            let recycled = if self.lifetimes[value] == Lifetime::Local { self.free.pop() } else { None };
            self.of_value[value] = recycled.unwrap_or_else(|| {
                self.count += 1;
                self.count - 1
            });
        }
        self.of_value[value]
    }

    fn write(&mut self, place: &mut Place) {
        if *place != NOWHERE {
            let value = *place as usize;
            *place = if self.is_read[value] || self.lifetimes[value] != Lifetime::Local {
                self.slot(value)
            } else {
                NOWHERE
            };
        }
    }

    fn read(&mut self, operand: &mut Operand) {
        if operand.access != Access::Constant {
            let value = operand.place as usize;
            operand.place = self.slot(value);
            if operand.access == Access::Take && self.lifetimes[value] == Lifetime::Local {
                self.free.push(operand.place);
            }
        }
    }
}
